use crate::checks::tests::*;

const NONE: [&str; 0] = [];
const READ_ONLY: &str = "FilesystemIsReadOnly";

/// Each is `POINT MOUNT_FLAG TYPE SUPERBLOCK_FLAGS`. The devices are `vda`, `vdb` and so on.
fn mount(node: &Node, mounts: &[&str]) {
    let lines = mounts.iter().zip('a'..).zip(1..).map(|((mount, letter), id)| {
        let [point, flag, kind, superblock] = mount.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{mount}");
        };
        format!("{id} 1 254:{id} / {point} {flag},relatime shared:9 - {kind} /dev/vd{letter} {superblock}\n")
    });
    node.write("/proc/1/mountinfo", lines.collect::<Vec<_>>().concat());
}

#[tokio::test]
async fn the_kubelets_or_runtimes_filesystem_is_read_only_by_either_flag_until_it_is_writable() {
    for point in ["/var/lib/kubelet", "/var/lib/containerd"] {
        for flags in ["rw xfs ro", "ro xfs rw", "rw xfs rw,emergency_ro"] {
            let mut node = Node::checking("mounts");
            mount(&node, &["/ rw ext4 rw", &format!("{point} {flags}")]);
            let message = format!("{point} (xfs) on vdb is read-only");
            assert!(node.expect(READ_ONLY, Raised, &message).await.can_raise());
            mount(
                &node,
                &[
                    "/ rw ext4 rw,errors=remount-ro",
                    &format!("{point} rw xfs rw"),
                ],
            );
            assert_eq!(node.raised().await, NONE);
        }
    }
}

#[tokio::test]
async fn a_root_is_read_only_after_an_error_or_a_remount_or_if_it_holds_the_kubelet() {
    let mut node = Node::checking("mounts");
    mount(&node, &["/ rw ext4 ro"]);
    node.expect(READ_ONLY, Raised, "/ (ext4) on vda is read-only")
        .await;
    mount(&node, &["/ ro ext4 ro"]);
    node.expect(READ_ONLY, Raised, "/ (ext4)").await;

    let mut node = Node::checking("mounts");
    mount(&node, &["/ ro ext4 ro"]);
    node.write(KUBELET_CONFIG, "healthzPort: 0");
    node.expect(READ_ONLY, Raised, "which holds /var/lib/kubelet,")
        .await;
}

#[tokio::test]
async fn what_is_read_only_by_design_or_is_not_the_nodes_own_is_quiet() {
    let mut node = Node::checking("mounts");
    node.write(KUBELET_CONFIG, "healthzPort: 0");
    std::fs::create_dir_all(node.path("/var/lib/docker")).unwrap();
    let others = [
        "/var/lib/kubelet rw ext4 rw",
        "/var/lib/kubelet/pods/u/volumes/a/b ro ext4 ro",
        "/mnt rw ext4 ro",
    ];
    // The third is an update.
    for root in [
        "/ ro ext2 ro",
        "/ rw squashfs ro",
        "/ rw ext2 rw",
        "/ ro ext2 ro",
    ] {
        mount(&node, &[&[root][..], &others].concat());
        assert_eq!(node.raised().await, NONE, "{root}");
    }
    let mut node = Node::checking("mounts");
    node.write(
        "/etc/fstab",
        "# root\r\nLABEL=root\t/ ext4 noatime,ro 0 1\r\n",
    );
    for root in ["/ rw ext4 rw", "/ ro ext4 ro"] {
        mount(&node, &[root]);
        assert_eq!(node.raised().await, NONE);
    }
}

#[tokio::test]
async fn a_table_that_is_malformed_or_has_gone_is_unknown() {
    let mut node = Node::checking("mounts");
    node.expect("MountHung", Unknown, "mountinfo").await;
    node.expect(READ_ONLY, NotApplicable, "").await;
    node.write(
        "/proc/1/mountinfo",
        "1 0 8:1 / / rw - ext4 a rw\n2 1 8:2 / /var/lib/kub",
    );
    node.expect(READ_ONLY, Unknown, "line 2 is malformed").await;
    mount(&node, &["/ rw ext4 rw"]);
    assert_eq!(node.raised().await, NONE);
    std::fs::remove_file(node.path("/proc/1/mountinfo")).unwrap();
    node.expect(READ_ONLY, Unknown, "No such file").await;
}

#[tokio::test]
async fn a_frozen_volume_is_named_with_its_pod_once_a_writer_has_waited_for_a_whole_interval() {
    let mut node = Node::checking("mounts");
    let point = format!("/var/lib/kubelet/pods/{POD}/volumes/kubernetes.io~csi/pv/mount");
    mount(&node, &["/ rw ext4 rw", &format!("{point} rw ext4 rw")]);
    node.process(10, "db", 'S', 2, Some(POD));
    node.process(11, "db-writer", 'D', 2, Some(POD));
    node.write(
        "/proc/10/task/11/stat",
        std::fs::read(node.path("/proc/11/stat")).unwrap(),
    );
    std::fs::remove_file(node.path("/proc/11/stat")).unwrap();
    node.write(
        "/proc/11/mountinfo",
        "70 1 0:50 / / rw - overlay a rw\n71 70 254:2 / /data rw - ext4 b rw\n",
    );
    node.write(
        "/proc/11/syscall",
        "1 0x7 0x7ffc 0x200 0x0 0x0 0x0 0x7ffd 0x7f00\n",
    );
    node.write("/proc/11/fdinfo/7", "pos:\t0\nmnt_id:\t71\n");
    node.write("/proc/11/wchan", "percpu_rwsem_wait");
    for sleeps in 1..4 {
        node.write(
            "/proc/11/status",
            format!("voluntary_ctxt_switches:\t{sleeps}\n"),
        );
        assert_eq!(node.raised().await, NONE);
    }
    let finding = node
        .expect("MountHung", Raised, &format!("{point} (ext4) is frozen"))
        .await;
    assert_eq!(finding.subject.container.unwrap().pod_uid, POD);
    assert_eq!(
        finding.detail.unwrap(),
        "db-writer (PID 11) waits to write to it"
    );
    node.write("/proc/11/wchan", "0");
    node.expect("MountHung", Ok, "no mount hangs").await;
}
