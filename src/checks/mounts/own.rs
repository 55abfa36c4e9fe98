//! Whether the root, the kubelet's and the runtime's filesystems still take writes, whatever the
//! kernel's log says or has lost.

use std::{path::Path, sync::Arc};

use nix::libc::EIO;

use super::{Attribution, CheckContext, Finding, Host, Mount, Reason, Verdict};
use crate::{
    host::facts::NodeFacts,
    model::builtin_conditions::{READONLY_FILESYSTEM, XFS_SHUTDOWN},
};

pub const READ_ONLY: Reason = Reason::new("FilesystemIsReadOnly", Attribution::NODE)
    .raises(&READONLY_FILESYSTEM)
    .without_boot_grace();
pub const SHUT_DOWN: Reason = Reason::new("XfsHasShutdown", Attribution::NODE)
    .raises(&XFS_SHUTDOWN)
    .without_boot_grace();

/// The formats of a system's image, which cannot be written at all.
const IMAGES: [&str; 5] = ["squashfs", "erofs", "iso9660", "cramfs", "composefs"];
/// Holds `ro` or `rw`: how the root was mounted when the agent first saw it in this boot.
const FIRST_ROOT: &str = "firstRoot";

pub async fn judge(
    cx: &mut CheckContext,
    facts: Arc<NodeFacts>,
    mounts: Vec<Option<Mount>>,
) -> Vec<Finding> {
    if let (Some(Some(root)), true) = (mounts.first(), cx.remembered(FIRST_ROOT).is_empty()) {
        cx.remember(
            FIRST_ROOT,
            &[if root.read_only { "ro" } else { "rw" }.to_owned()],
        );
    }
    let root_was_writable = cx.remembered(FIRST_ROOT) == ["rw"];
    let own: Vec<_> = facts
        .own_dirs
        .iter()
        .cloned()
        .zip(mounts)
        .filter_map(|(dir, it)| Some((dir, it?)))
        .collect();
    let flagged: Vec<_> = (own.iter())
        .filter(|(_, it)| (it.read_only || it.superblock_read_only) && !IMAGES.contains(&&*it.kind))
        .cloned()
        .collect();
    let read_only = look_at(
        cx,
        &READ_ONLY,
        flagged,
        "is read-only",
        move |host, dir, mount| {
            if dir == Path::new("/") {
                // An error sets only the superblock's flag. An image-based system sets the mount's.
                !mount.read_only || (root_was_writable && !fstab_wants_read_only_root(host))
            } else if mount.point == dir {
                true
            } else {
                // An image can hold the empty folders of programs that it does not run.
                let is_kubelets = facts.own_dirs.get(1).is_some_and(|it| it == dir);
                (is_kubelets && facts.kubelet.configured && host.may_have(dir))
                    || host.list(dir).is_ok_and(|names| !names.is_empty())
            }
        },
    );
    let mut findings = READ_ONLY.or_ok(read_only.await, "the node's filesystems take writes");
    // An XFS that has shut down keeps its flags.
    let xfs = own.into_iter().filter(|(_, mount)| mount.kind == "xfs");
    let shut_down = look_at(
        cx,
        &SHUT_DOWN,
        xfs.collect(),
        "gives I/O errors",
        |host, _, mount| {
            let status = host.resolve(&mount.point).and_then(|path| path.metadata());
            status.is_err_and(|error| error.raw_os_error() == Some(EIO))
        },
    );
    findings.extend(SHUT_DOWN.or_ok(shut_down.await, "no XFS of the node has shut down"));
    findings
}

/// Gives one finding for each filesystem with a folder that `has_fault`.
async fn look_at(
    cx: &mut CheckContext,
    reason: &'static Reason,
    folders: Vec<(std::path::PathBuf, Mount)>,
    fault: &'static str,
    has_fault: impl Fn(&Host, &Path, &Mount) -> bool + Send + 'static,
) -> Vec<Finding> {
    if folders.is_empty() {
        return Vec::new();
    }
    let look = move |host: &Host| {
        let mut findings: Vec<Finding> = Vec::new();
        for (dir, mount) in folders
            .iter()
            .filter(|(dir, mount)| has_fault(host, dir, mount))
        {
            let device = mount.device(host);
            // The kernel's log has the same subject, so that one fault is one incident.
            let key = device.clone().unwrap_or_else(|| mount.number.clone());
            if findings.iter().all(|known| known.subject.key != key) {
                let below = if *dir == mount.point {
                    String::new()
                } else {
                    format!(", which holds {},", dir.display())
                };
                let message = format!("{mount} on {key}{below} {fault}");
                let mut finding = reason.finding(Verdict::Raised, &message).about(key);
                finding.subject.device = device;
                findings.push(finding);
            }
        }
        findings
    };
    let seen = cx
        .blocking(&format!("whether a filesystem {fault}"), look)
        .await;
    seen.unwrap_or_else(|why| vec![reason.without_result(&why)])
}

/// Such a root is made writable for an update, and read-only again after it.
fn fstab_wants_read_only_root(host: &Host) -> bool {
    let fstab = host.read_config("/etc/fstab").unwrap_or_default();
    fstab.lines().any(|line| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], [source, "/", _, options, ..]
            if !source.starts_with('#') && options.split(',').any(|it| it == "ro"))
    })
}
