//! GPUs, InfiniBand and drivers' lines in the running agent.

use crate::support::{Agent, HostRoot, Node, nodevigil, run, text, wait_until};

const GPU: &str = "0000:3b:00.0";
const XID: &str = "NVRM: Xid (PCI:0000:3b:00):";

fn plug_gpu(host: &HostRoot) {
    host.write(&format!("/sys/bus/pci/devices/{GPU}/vendor"), "0x10de\n");
    host.write(&format!("/sys/bus/pci/devices/{GPU}/class"), "0x030200\n");
    host.write(&format!("/proc/driver/nvidia/gpus/{GPU}/information"), "");
}

#[test]
fn a_programs_xid_names_its_workload_and_the_drivers_verdict_moves_the_condition() {
    let node = Node::new();
    let pod = node.pod("train").deployment("train").create();
    let mut agent = Agent::new(&node, "");
    plug_gpu(&agent.host);
    agent.host.process(
        77,
        "python3",
        'R',
        &format!("/kubepods/pod{}/{}", pod.uid(), "c".repeat(64)),
    );
    agent.start();
    node.wait_for_condition("GpuProblem", "False");
    agent.wait_for_pod(&pod);

    agent
        .kmsg
        .log(format!("{XID} 31, pid=77, name=python3, MMU Fault"));
    let event = pod.wait_for_event("GpuXid");
    assert!(
        text(&event["message"]).ends_with("(Deployment/train)"),
        "{event}"
    );
    assert_eq!(node.condition("GpuProblem")["status"], "False");

    agent.kmsg.log(format!(
        "{XID} 95, pid=77, name=python3, Uncontained: FBHUB"
    ));
    let message = node.wait_for_condition("GpuProblem", "True")["message"].take();
    assert!(!text(&message).contains("train"), "{message}");
    agent.stop();
    agent.start();
    agent.kmsg.log(format!(
        "{XID} 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
    ));
    node.wait_for_condition("GpuProblem", "False");
}

#[test]
fn a_gpu_and_a_port_that_are_lost_while_the_agent_is_down_are_missed_until_a_reboot() {
    let node = Node::new();
    let config = "checks: {gpu: {interval: 50ms}, infiniband: {interval: 50ms}}";
    let (mut agent, state) = (
        Agent::new(&node, config),
        "/sys/class/infiniband/mlx5_0/ports/1/state",
    );
    plug_gpu(&agent.host);
    agent.host.write(state, "4: ACTIVE\n");
    agent.start();
    for kind in ["GpuProblem", "NetworkProblem"] {
        node.wait_for_condition(kind, "False");
    }
    agent.stop();
    agent.host.remove(&format!("/sys/bus/pci/devices/{GPU}"));
    agent.host.remove("/proc/driver/nvidia");
    agent.host.write(state, "1: DOWN\n");
    agent.start();
    let gpu = node.wait_for_condition("GpuProblem", "True");
    assert!(
        gpu["reason"] == "GpuMissing" && text(&gpu["message"]).contains(GPU),
        "{gpu}"
    );
    assert_eq!(
        node.wait_for_condition("NetworkProblem", "True")["reason"],
        "InfinibandPortDown"
    );
    agent.stop();
    agent.host.new_boot_id();
    agent.start();
    node.wait_for_condition("NetworkProblem", "False");
    wait_until("the GPU's condition to go", || {
        node.condition("GpuProblem").is_null()
    });
}

#[test]
fn check_finds_too_few_gpus_and_nothing_with_enough() {
    let host = HostRoot::new();
    plug_gpu(&host);
    for (expected, is_missing) in [(1, false), (2, true)] {
        host.write(
            "/config.yaml",
            format!("checks: {{gpu: {{expected: {expected}}}}}"),
        );
        let mut check = nodevigil();
        check
            .args(["check", "--config"])
            .arg(host.path("/config.yaml"));
        let outcome = run(check.arg("--host-root").arg(host.path("/")), "");
        assert_eq!(
            outcome.stdout.contains("1 of the 2 expected GPUs"),
            is_missing,
            "{outcome:?}"
        );
        assert_eq!(outcome.code == Some(1), is_missing, "{outcome:?}");
    }
}

#[test]
fn a_fatal_pcie_error_raises_only_when_no_recovery_follows() {
    let node = Node::new();
    let agent = Agent::new(&node, "").started();
    node.wait_for_condition("HardwareProblem", "False");
    let fatal = |bus| {
        format!(
            "ice 0000:{bus}:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible"
        )
    };
    agent.kmsg.log(fatal("81"));
    // Another finding in between ends no wait.
    agent
        .kmsg
        .log("nvme nvme0: frozen state error detected, reset controller");
    node.wait_for_event("NvmeReset");
    agent
        .kmsg
        .log("pcieport 0000:80:03.1: AER: device recovery successful");
    node.wait_for_event("PcieErrorUncorrected");
    assert!(!agent.log().contains("HardwareProblem"));
    agent.kmsg.log(fatal("17"));
    assert_eq!(
        node.wait_for_condition("HardwareProblem", "True")["message"],
        fatal("17")
    );
    agent
        .kmsg
        .log("pcieport 0000:16:02.0: AER: device recovery successful");
    node.wait_for_condition("HardwareProblem", "False");
}

#[test]
fn a_degraded_array_that_the_check_has_told_of_is_no_second_incident_in_the_log() {
    let mut agent = Agent::standalone("checks: {blockDevices: {interval: 50ms}}");
    for (file, value) in [
        ("array_state", "clean"),
        ("level", "raid1"),
        ("raid_disks", "2"),
        ("degraded", "1"),
        ("dev-sda1/state", "in_sync"),
        ("dev-sdb1/state", "faulty"),
    ] {
        agent
            .host
            .write(&format!("/sys/block/md0/md/{file}"), value);
    }
    agent.start();
    let counter = r#"problem_counter{reason="RaidDegraded"}"#;
    agent.wait_for_metric(counter, 1);
    agent
        .kmsg
        .log("md/raid1:md0: Disk failure on sdb1, disabling device.");
    agent.kmsg.log("VFS: file-max limit 512 reached");
    agent.wait_for_metric(r#"problem_counter{reason="FileHandlesExhausted"}"#, 1);
    assert_eq!(agent.metric(counter), Some(1.0));
}
