//! A condition needs proof that the task or device is the node's own.

use std::{fs, os::unix::fs::symlink};

use super::*;
use crate::{
    host::{
        self,
        fixture::{Fixture, stat_line},
    },
    model::{finding::Origin, record::Arrival},
};

const MOUNTS: &str = "\
21 1 259:2 / / rw,relatime shared:1 - ext4 /dev/nvme0n1p2 rw,errors=remount-ro
30 21 253:4 / /var/lib/kubelet rw shared:9 master:2 - xfs /dev/mapper/vg-kubelet rw
31 21 8:17 / /var/lib/containerd rw - ext4 /dev/sdb1 rw
32 21 8:48 / /var/lib/kube rw - ext4 /dev/sdd rw
40 30 254:32 / /var/lib/kubelet/pods/a/volumes/kubernetes.io~csi/pv/mount rw - ext4 /dev/vdc rw
";
const SERVICE: &str = "/system.slice/containerd.service";

fn examined_as(node: &Fixture, line: &str, arrival: Arrival) -> Finding {
    let mut found = matches(line).remove(0);
    found.position.arrival = arrival;
    OwnershipCheck::new(node.host.clone()).examine(&mut found);
    found.finding
}

fn examined(node: &Fixture, line: &str) -> Finding {
    examined_as(node, line, Arrival::Live)
}

fn stat(name: &str, state: char, start_time: u64) -> String {
    stat_line(77, name, state, 1, 0, start_time)
}

fn with_task(name: &str, cgroup: &str) -> Fixture {
    Fixture::with(&[
        ("/proc/77/stat", &stat(name, 'D', 500)),
        (
            "/proc/77/cgroup",
            &format!("3:rdma:/\n1:name=systemd:{cgroup}\n0::/\n"),
        ),
    ])
}

fn hung(name: &str) -> String {
    format!("INFO: task {name}:77 blocked for more than 120 seconds.")
}

fn read_only(device: &str) -> String {
    format!("2,77,8000000,-;EXT4-fs ({device}): Remounting filesystem read-only")
}

fn is_own_disk(node: &Fixture, device: &str) -> bool {
    examined(
        node,
        &format!("I/O error, dev {device}, sector 8 op 0x0:(READ)"),
    )
    .can_raise()
}

fn is_own_controller(node: &Fixture, name: &str) -> bool {
    examined(
        node,
        &format!("nvme {name}: Disabling device after reset failure: -19"),
    )
    .can_raise()
}

#[test]
fn the_hung_runtime_is_a_deadlock_until_it_runs_or_goes() {
    let node = with_task("containerd", SERVICE);
    let finding = examined(&node, &hung("containerd"));
    assert!(finding.can_raise());
    let recheck = finding.subject.recheck.unwrap();
    for (state, start_time, over) in [('D', 500, false), ('S', 500, true), ('D', 900, true)] {
        node.write("/proc/77/stat", stat("containerd", state, start_time));
        assert_eq!(is_over(&node.host, &recheck).unwrap(), over);
    }
    fs::remove_file(node.path("/proc/77/stat")).unwrap();
    assert!(is_over(&node.host, &recheck).unwrap());
    assert!(is_over(&Fixture::with(&[]).host, &recheck).is_err());
}

#[test]
fn a_pods_task_named_containerd_gives_an_event_that_names_the_pod() {
    let finding = examined(
        &with_task("containerd", &container_path()),
        &hung("containerd"),
    );
    assert!(!finding.can_raise() && finding.attribution.origin == Origin::Workload);
    assert_eq!(finding.subject.container.unwrap().pod_uid, UID);
}

#[test]
fn tasks_that_work_for_one_pod_are_no_deadlock() {
    for name in ["runc", "runc:[2:INIT]", "containerd-shim", "jbd2/vdc-8"] {
        assert!(
            !examined(&with_task(name, SERVICE), &hung(name)).can_raise(),
            "{name}"
        );
    }
}

#[test]
fn a_task_that_has_gone_or_recovered_or_whose_pid_was_reused_proves_nothing() {
    let line = hung("containerd");
    assert!(!examined(&Fixture::with(&[]), &line).can_raise());
    assert!(!examined(&with_task("kubelet", SERVICE), &line).can_raise());
    assert_eq!(
        examined(&with_task("java", &container_path()), &line)
            .subject
            .container,
        None
    );

    let node = with_task("containerd", SERVICE);
    let logged_at = |second| Arrival::Backlog {
        age: host::time_since_boot().saturating_sub(Duration::from_secs(second)),
    };
    node.write("/proc/77/stat", stat("containerd", 'D', 50));
    assert!(examined_as(&node, &line, logged_at(1)).can_raise());
    node.write("/proc/77/stat", stat("containerd", 'D', 360_000));
    assert!(!examined_as(&node, &line, logged_at(1)).can_raise());
    node.write("/proc/77/stat", stat("containerd", 'S', 50));
    assert!(!examined(&node, &line).can_raise());
}

#[test]
fn a_crashed_task_is_traced_to_its_container() {
    let node = with_task("a) S (b", &container_path());
    let finding = examined(&node, "a) S (b[77]: segfault at 0 ip 1 sp 2 error 6");
    assert_eq!(
        finding.subject.container.unwrap().container_id.as_deref(),
        Some(ID)
    );
    assert_eq!(finding.subject.recheck, None);
}

#[test]
fn only_the_nodes_own_filesystems_raise_a_condition() {
    let node = Fixture::with(&[("/proc/1/mountinfo", MOUNTS)]);
    for device in ["nvme0n1p2", "dm-4", "sdb1"] {
        assert!(examined(&node, &read_only(device)).can_raise(), "{device}");
    }
    for device in ["vdc", "sdd", "sdb", "sdb2", "dm-40"] {
        assert!(!examined(&node, &read_only(device)).can_raise(), "{device}");
    }
    assert!(!examined(&Fixture::with(&[]), &read_only("sdb1")).can_raise());
}

#[test]
fn a_read_only_filesystem_stays_so_while_the_table_says_rw_and_ends_with_its_mount() {
    let node = Fixture::with(&[("/proc/1/mountinfo", MOUNTS)]);
    let recheck = examined(&node, &read_only("sdb1")).subject.recheck.unwrap();
    assert!(!is_over(&node.host, &recheck).unwrap());
    for later in [
        MOUNTS.replace("31 21", "55 21"),
        MOUNTS.replace("8:17", "0:90"),
    ] {
        node.write("/proc/1/mountinfo", later);
        assert!(is_over(&node.host, &recheck).unwrap());
    }
    assert!(is_over(&Fixture::with(&[]).host, &recheck).is_err());
}

#[test]
fn a_symlinked_kubelet_folder_makes_its_targets_filesystem_the_nodes() {
    let mounts =
        "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n22 21 8:32 / /big\\040disk rw - ext4 /dev/sdc rw\n";
    let node = Fixture::with(&[("/proc/1/mountinfo", mounts)]);
    assert!(!examined(&node, &read_only("sdc")).can_raise());
    symlink("/big disk/kubelet", node.path("/var/lib/kubelet")).unwrap();
    assert!(examined(&node, &read_only("sdc")).can_raise());
}

#[test]
fn disks_are_traced_by_name_when_there_is_only_a_mount_table() {
    let node = Fixture::with(&[("/proc/1/mountinfo", MOUNTS)]);
    for device in ["nvme0n1", "nvme0n1p2", "dm-4", "sdb"] {
        assert!(is_own_disk(&node, device), "{device}");
    }
    for device in ["vdc", "nvme0n2", "nvme1n1", "sdb2", "sdba"] {
        assert!(!is_own_disk(&node, device), "{device}");
    }
    assert!(is_own_controller(&node, "nvme0") && !is_own_controller(&node, "nvme1"));
}

#[test]
fn disks_are_traced_through_volumes_arrays_and_controllers() {
    let node = Fixture::with(&[
        (
            "/proc/1/mountinfo",
            "21 1 253:0 / / rw - ext4 /dev/root rw\n",
        ),
        ("/sys/block/dm-0/slaves/md127p1", ""),
        ("/sys/block/dm-0/slaves/dm-7", ""),
        ("/sys/block/dm-7/dm/uuid", "mpath-3600\n"),
        ("/sys/block/dm-7/slaves/sdx", ""),
        ("/sys/block/md127/slaves/sdp3", ""),
        ("/sys/block/md127/slaves/nvme2n1", ""),
        ("/sys/devices/virtual/nvme-subsys2/nvme5", ""),
    ]);
    symlink(
        "../../devices/virtual/block/dm-0",
        node.path("/sys/dev/block/253:0"),
    )
    .unwrap();
    symlink(
        "/sys/devices/virtual/nvme-subsys2",
        node.path("/sys/block/nvme2n1/device"),
    )
    .unwrap();
    for device in ["dm-0", "md127", "sdp", "nvme2n1", "dm-7"] {
        assert!(is_own_disk(&node, device), "{device}");
    }
    assert!(!is_own_disk(&node, "sdx"));
    assert!(is_own_controller(&node, "nvme5") && !is_own_controller(&node, "nvme2"));
}

#[test]
fn a_read_only_device_with_two_of_the_nodes_mounts_stays_so_until_the_last_ends() {
    let (kubelet, runtime) = (
        "30 21 8:17 /k /var/lib/kubelet rw - ext4 /dev/sdb1 rw\n",
        "31 21 8:17 /c /var/lib/containerd rw - ext4 /dev/sdb1 rw\n",
    );
    let root = "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    let node = Fixture::with(&[("/proc/1/mountinfo", &[root, kubelet, runtime].concat())]);
    let recheck = examined(&node, &read_only("sdb1")).subject.recheck.unwrap();
    for (left, is_ended) in [(runtime, false), (kubelet, false), ("", true)] {
        node.write("/proc/1/mountinfo", [root, left].concat());
        assert_eq!(is_over(&node.host, &recheck).unwrap(), is_ended, "{left}");
    }
}

#[test]
fn the_folder_of_a_kubelet_that_starts_after_the_agent_is_the_nodes_own() {
    let mounts = "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n22 21 8:32 / /data rw - ext4 /dev/sdc rw\n";
    let node = Fixture::with(&[("/proc/1/mountinfo", mounts)]);
    let mut check = OwnershipCheck::new(node.host.clone());
    let mut is_own = || {
        let mut found = matches(read_only("sdc")).remove(0);
        check.examine(&mut found);
        found.finding.can_raise()
    };
    assert!(!is_own());
    node.write(
        "/sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs",
        "9\n",
    );
    node.write("/proc/9/cmdline", "kubelet\0--root-dir=/data/kubelet\0");
    assert!(is_own());
}
