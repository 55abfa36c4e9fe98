use crate::checks::tests::*;

const NONE: [&str; 0] = [];

fn node() -> Node {
    let node = Node::checking("blockDevices");
    node.write(
        "/proc/1/mountinfo",
        "1 0 253:0 / / rw - ext4 /dev/mapper/root rw\n",
    );
    node.write("/sys/block/dm-0/dm/uuid", "LVM-abc\n");
    node.write("/sys/block/dm-0/slaves/md0", "");
    node
}

/// `files` is `NAME=VALUE ...`, below the array's folder.
fn array(node: &Node, name: &str, files: &str) {
    for (file, value) in files.split(' ').filter_map(|pair| pair.split_once('=')) {
        node.write(
            &format!("/sys/block/{name}/md/{file}"),
            format!("{value}\n"),
        );
    }
}

#[tokio::test]
async fn an_array_is_degraded_while_its_level_can_spare_the_disks_and_has_failed_beyond_that() {
    for (level, disks, spare) in [
        ("raid1", 3, 2),
        ("raid5", 4, 1),
        ("raid6", 5, 2),
        ("raid10", 4, 2),
    ] {
        let mut node = node();
        array(
            &node,
            "md0",
            &format!("array_state=clean level={level} raid_disks={disks} degraded=0 layout=258"),
        );
        assert_eq!(node.raised().await, NONE);
        array(
            &node,
            "md0",
            &format!("degraded={spare} dev-sdb1/state=faulty"),
        );
        let members = format!(
            "{} of its {disks} disks are in sync, sdb1 is faulty",
            disks - spare
        );
        assert_eq!(
            node.raised().await,
            [format!(
                "RaidDegraded: md0 ({level}) is degraded: {members}"
            )]
        );
        array(&node, "md0", &format!("degraded={}", spare + 1));
        assert!(
            node.expect("RaidFailed", Raised, "it holds / (ext4)")
                .await
                .can_raise()
        );
        array(&node, "md0", "degraded=0 dev-sdb1/state=in_sync");
        assert_eq!(node.raised().await, NONE);
    }
}

#[tokio::test]
async fn a_failed_array_is_the_nodes_problem_only_below_its_own_filesystem() {
    let mut node = node();
    array(&node, "md1", "array_state=clean level=raid0 raid_disks=2");
    assert_eq!(node.raised().await, NONE);
    array(&node, "md1", "array_state=broken");
    assert!(
        !node
            .expect("RaidFailed", Raised, "md1 (raid0) has failed")
            .await
            .can_raise()
    );
    std::fs::remove_file(node.path("/proc/1/mountinfo")).unwrap();
    node.expect("RaidFailed", Unknown, "mountinfo").await;
}

#[tokio::test]
async fn a_first_build_a_growth_and_a_container_are_quiet_and_a_rebuild_is_not() {
    let mut node = node();
    array(
        &node,
        "md127",
        "array_state=inactive level=container raid_disks=0",
    );
    node.expect("RaidDegraded", NotApplicable, "no RAID array")
        .await;
    for (files, verdict) in [
        (
            "array_state=active level=raid5 raid_disks=3 degraded=1 sync_action=recover",
            Ok,
        ),
        ("degraded=0 sync_action=check", Ok),
        ("degraded=1 sync_action=recover", Raised),
        ("degraded=0 sync_action=idle", Ok),
        ("raid_disks=4 degraded=1 sync_action=reshape", Ok),
        ("degraded=many", Unknown),
    ] {
        array(&node, "md0", files);
        node.expect("RaidDegraded", verdict, "md0").await;
    }
}

#[tokio::test]
async fn a_multipath_device_is_degraded_by_a_path_that_is_down_or_removed_and_not_by_its_successor()
{
    let mut node = node();
    node.expect("MultipathDegraded", NotApplicable, "no multipath")
        .await;
    node.write("/sys/block/dm-1/dm/uuid", "mpath-3600a\n");
    node.write("/sys/block/dm-1/dm/name", "mpatha\n");
    let path = |node: &Node, disk, state| {
        node.write(
            &format!("/sys/block/dm-1/slaves/{disk}/device/state"),
            state,
        );
    };
    path(&node, "sda", "running\n");
    path(&node, "sdb", "transport-offline\n");
    let message = "1 of the 2 paths of mpatha (dm-1) work, sdb is transport-offline";
    node.expect("MultipathDegraded", Raised, message).await;
    path(&node, "sdb", "running\n");
    assert_eq!(node.raised().await, NONE);
    std::fs::remove_dir_all(node.path("/sys/block/dm-1/slaves/sdb")).unwrap();
    node.expect("MultipathDegraded", Raised, "1 of the 2").await;
    let alias = node.path("/sys/block/dm-1/dm/name");
    std::fs::remove_file(&alias).unwrap();
    std::fs::create_dir(&alias).unwrap();
    node.expect("MultipathDegraded", Unknown, "dm/name").await;
    std::fs::remove_dir(&alias).unwrap();
    node.expect("MultipathDegraded", Raised, "1 of the 2").await;
    node.write("/sys/block/dm-1/dm/uuid", "mpath-3600b\n");
    assert_eq!(node.raised().await, NONE);
}

#[tokio::test]
async fn an_nvme_subsystem_counts_only_with_several_controllers() {
    let mut node = node();
    let controller = |node: &Node, name, state| {
        node.write(
            &format!("/sys/class/nvme-subsystem/nvme-subsys0/{name}/state"),
            state,
        );
    };
    controller(&node, "nvme0", "resetting");
    controller(&node, "nvme0n1", "a namespace");
    assert_eq!(node.raised().await, NONE);
    controller(&node, "nvme1", "live");
    node.expect("MultipathDegraded", Raised, "nvme0 is resetting")
        .await;
    controller(&node, "nvme0", "live");
    assert_eq!(node.raised().await, NONE);
}
