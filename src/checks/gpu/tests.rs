//! The trees and reports are shaped after public samples. No GPU was read.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{
    checks::tests::Node,
    host::pci::{DEVICES, NVIDIA_GPUS},
    model::finding::Verdict::{NotApplicable, Ok, Raised, Unknown},
};

const NONE: [&str; 0] = [];
const FIRST: &str = "0000:3b:00.0";
const SECOND: &str = "0000:86:00.0";
const HEALTHY: &str = include_str!("../../../tests/data/nvidia-smi.xml");

fn plug(node: &Node, address: &str, [vendor, class, model]: [&str; 3]) {
    let files = [
        ("vendor", vendor),
        ("class", class),
        ("device", model),
        ("current_link_width", "8"),
        ("max_link_width", "16"),
    ];
    for (file, value) in files {
        node.write(&format!("{DEVICES}/{address}/{file}"), format!("{value}\n"));
    }
}

fn plug_gpu(node: &Node, address: &str) {
    plug(node, address, ["0x10de", "0x030200", "0x2330"]);
}

fn hold(node: &Node, address: &str) {
    node.write(
        &format!("{NVIDIA_GPUS}/{address}/information"),
        "Model: NVIDIA H100\n",
    );
}

fn remove(node: &Node, path: &str) {
    fs::remove_dir_all(node.path(path)).unwrap();
}

fn with_two_gpus(keys: &str) -> Node {
    let node = Node::configured("gpu", keys);
    for address in [FIRST, SECOND] {
        plug_gpu(&node, address);
        hold(&node, address);
    }
    node
}

#[tokio::test]
async fn other_devices_of_the_same_makers_and_virtual_functions_are_no_gpus() {
    let mut node = Node::checking("gpu");
    plug(&node, "0000:00:01.0", ["0x10de", "0x060400", "0x22b1"]);
    plug(&node, "0000:00:02.0", ["0x1002", "0x030000", "0x515e"]);
    plug(&node, "0000:00:03.0", ["0x1a03", "0x030000", "0x2000"]);
    plug_gpu(&node, "0000:3b:00.4");
    node.link(&format!("{DEVICES}/0000:3b:00.4/physfn"), FIRST);
    node.expect("GpuMissing", NotApplicable, "there is no GPU")
        .await;
    plug(&node, "0000:05:00.0", ["0x1002", "0x120000", "0x74a1"]);
    node.expect("GpuMissing", Ok, "GPUs on the PCI bus: 1")
        .await;
    plug(&node, "0000:06:00.0", ["0x10de", "VGA", "0x2330"]);
    node.expect("GpuMissing", Unknown, "0000:06:00.0: its class")
        .await;
}

#[tokio::test]
async fn a_gpu_or_switch_that_vanishes_or_falls_silent_is_missing_until_it_is_back() {
    let mut node = with_two_gpus("");
    plug(&node, "0000:c5:00.0", ["0x10de", "0x068000", "0x22a3"]);
    assert_eq!(node.raised().await, NONE);
    remove(&node, &format!("{DEVICES}/{SECOND}"));
    remove(&node, &format!("{DEVICES}/0000:c5:00.0"));
    node.write(&format!("{DEVICES}/{FIRST}/config"), [0xff; 64]);
    let mut node = node.reloaded("gpu");
    let expected = [
        "GpuMissing: GPU 0000:3b:00.0 has fallen off the PCI bus",
        "GpuMissing: GPU 0000:86:00.0 has vanished from the PCI bus",
        "GpuMissing: NVSwitch 0000:c5:00.0 has vanished from the PCI bus",
    ];
    assert_eq!(node.raised().await, expected);
    plug_gpu(&node, SECOND);
    node.write(
        &format!("{DEVICES}/{FIRST}/power/runtime_status"),
        "suspended\n",
    );
    assert_eq!(node.raised().await, expected[2..]);
}

#[tokio::test]
async fn the_loaded_driver_must_hold_each_gpu_that_is_not_meant_for_another() {
    let mut node = Node::checking("gpu");
    plug_gpu(&node, FIRST);
    plug_gpu(&node, SECOND);
    plug(&node, "0000:01:00.0", ["0x10de", "0x030000", "0x128b"]);
    assert_eq!(node.raised().await, NONE);
    hold(&node, FIRST);
    node.expect(
        "GpuMissing",
        Raised,
        "0000:86:00.0 is on the PCI bus, and NVIDIA's driver does not hold it",
    )
    .await;
    node.link(
        &format!("{DEVICES}/{SECOND}/driver"),
        "../../drivers/vfio-pci",
    );
    assert_eq!(node.raised().await, NONE);
    // As during an upgrade of the driver.
    remove(&node, "/proc/driver/nvidia");
    assert_eq!(node.raised().await, NONE);
}

#[tokio::test]
async fn fewer_gpus_than_expected_raise_from_the_start() {
    let mut node = Node::configured("gpu", "expected: 2");
    node.expect("GpuMissing", Raised, "0 of the 2 expected GPUs")
        .await;
    plug_gpu(&node, FIRST);
    hold(&node, FIRST);
    node.expect("GpuMissing", Raised, "1 of the 2 expected GPUs")
        .await;
    plug(&node, SECOND, ["0x10de", "0x030200", "0x20b2"]);
    node.expect("GpuMissing", Raised, "does not hold it").await;
    hold(&node, SECOND);
    assert_eq!(node.raised().await, NONE);
}

#[tokio::test]
async fn a_link_is_degraded_when_it_loses_lanes_and_not_in_a_narrow_slot() {
    let mut node = with_two_gpus("");
    for (lanes, verdict) in [("8", Ok), ("2", Raised), ("255", Ok), ("8", Ok)] {
        node.write(&format!("{DEVICES}/{FIRST}/current_link_width"), lanes);
        node.expect("GpuLinkDegraded", verdict, "lanes").await;
    }
}

fn install(node: &Node, path: &str, script: &str) {
    // A file that this process has written may still be open in another test's child.
    node.write("/script", format!("#!/bin/sh\n{script}\n"));
    let (from, to) = (node.path("/script"), node.path(path));
    fs::set_permissions(&from, fs::Permissions::from_mode(0o755)).unwrap();
    crate::host::fixture::shell(&format!("cp {} {}", from.display(), to.display()));
}

#[tokio::test]
async fn each_element_of_the_report_gives_its_reason_or_none() {
    let mut node = with_two_gpus("nvidiaSmi: true");
    install(
        &node,
        "/usr/bin/nvidia-smi",
        &format!(
            "[ \"$*\" = '-q -x' ] && cat {}",
            node.path("/report").display()
        ),
    );
    for (element, value, expected) in [
        ("gpu_recovery_action", "None", ""),
        ("gpu_recovery_action", "Drain P2P", ""),
        ("gpu_recovery_action", "Drain and Reset", "GpuNeedsReset!"),
        ("gpu_recovery_action", "Reboot", "GpuNeedsReset!"),
        ("reset_required", "Yes", "GpuNeedsReset!"),
        ("drain_and_reset_recommended", "Yes", "GpuNeedsReset!"),
        ("remapped_row_pending", "Yes", "GpuNeedsReset!"),
        ("pending_retirement", "Yes", "GpuNeedsReset!"),
        ("tpc_repair_pending", "Yes", "GpuNeedsReset!"),
        ("remapped_row_failure", "Yes", "GpuMemoryFailed!"),
        ("sram_threshold_exceeded", "Yes", "GpuMemoryFailed!"),
        ("unrepairable_memory", "Yes", "GpuMemoryFailed!"),
        ("dram_uncorrectable", "2", "GpuMemoryFailed"),
        ("dram_correctable", "900", ""),
        (
            "clocks_event_reason_hw_thermal_slowdown",
            "Active",
            "GpuThrottled",
        ),
        (
            "clocks_throttle_reason_hw_power_brake_slowdown",
            "Active",
            "GpuThrottled",
        ),
        ("clocks_event_reason_sw_power_cap", "Active", ""),
        ("summary", "Unhealthy", "GpuLinkDegraded"),
        ("process_name", "&lt;gpu_recovery_action&gt;Reset", ""),
    ] {
        let (before, rest) = HEALTHY.split_once(&format!("<{element}>")).unwrap();
        let after = &rest[rest.find('<').unwrap()..];
        node.write("/report", format!("{before}<{element}>{value}{after}"));
        let findings = node.runner.run().await.findings;
        assert!(
            findings.iter().all(|it| [Ok, Raised].contains(&it.verdict)),
            "{findings:?}"
        );
        let raised = findings.iter().filter(|it| it.verdict == Raised).map(|it| {
            assert!(
                [FIRST, SECOND]
                    .iter()
                    .any(|address| it.message.contains(&format!("GPU {address} "))),
                "{it:?}"
            );
            it.rule.replace("check/", "") + if it.can_raise() { "!" } else { "" }
        });
        assert_eq!(raised.collect::<String>(), expected, "{element}: {value}");
    }
}

#[tokio::test]
async fn an_nvidia_smi_that_fails_is_unknown_and_leaves_the_bus_its_verdict() {
    let mut node = with_two_gpus("nvidiaSmi: /opt/tools/smi");
    node.expect(
        "GpuNeedsReset",
        Unknown,
        "cannot run nvidia-smi: No such file",
    )
    .await;
    for (script, cause) in [
        (
            "echo 'Failed to initialize NVML'; exit 18",
            "exited with 18: Failed to initialize NVML",
        ),
        ("echo '<nvidia_smi_log><gpu id=\"a\">'", "it is cut short"),
        (
            "echo '<nvidia_smi_log></nvidia_smi_log>'",
            "it lists no GPU",
        ),
        ("head -c 9000000 /dev/zero", "over 8 MiB"),
        ("kill -9 $$", "died of a signal"),
    ] {
        install(&node, "/opt/tools/smi", script);
        node.expect("GpuMemoryFailed", Unknown, cause).await;
    }
    let findings = node.findings("GpuLinkDegraded").await;
    let verdicts: Vec<_> = findings.iter().map(|it| it.verdict).collect();
    assert_eq!(verdicts, [Ok, Unknown], "an NVLink fault must not end");
    node.expect("GpuMissing", Ok, "2").await;
    remove(&node, "/proc/driver/nvidia");
    node.expect("GpuNeedsReset", NotApplicable, "not loaded")
        .await;
}

#[tokio::test]
async fn an_nvidia_smi_that_hangs_is_given_up() {
    let mut node = with_two_gpus("nvidiaSmi: true");
    install(&node, "/usr/bin/nvidia-smi", "exec sleep 600");
    node.expect("GpuNeedsReset", Unknown, "no answer within 20s")
        .await;
}

#[tokio::test]
async fn nvidia_smi_runs_in_the_root_of_its_driver_and_only_if_it_is_turned_on() {
    if !crate::host::fixture::is_in_own_namespaces() {
        return;
    }
    let mut node = with_two_gpus("nvidiaSmi: true");
    let root = node.path("/run/nvidia/driver");
    install(
        &node,
        "/run/nvidia/driver/usr/bin/nvidia-smi",
        "while read -r line; do echo \"$line\"; done </report",
    );
    node.write(
        "/run/nvidia/driver/report",
        HEALTHY.replace(">None<", ">Reset<"),
    );
    crate::host::fixture::shell(&format!(
        "cp --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') {}",
        root.display()
    ));
    node.expect("GpuNeedsReset", Raised, FIRST).await;
    let mut off = with_two_gpus("nvidiaSmi: false");
    off.expect("GpuNeedsReset", NotApplicable, "`nvidiaSmi` is not set")
        .await;
}
