//! What the node's own mounts show of two faults, for a node whose kernel log cannot be read.

use std::{io, path::Path};

use nix::libc::EIO;

use super::{
    ID_PREFIX,
    rules::storage::{READ_ONLY, XFS_SHUT_DOWN},
};
use crate::{
    host::{Host, mounts::mounts_of},
    model::finding::{Attribution, Finding, Verdict},
};

/// Gives a finding for each rule and folder. It can hang on a dead mount.
pub fn look(host: &Host) -> io::Result<Vec<Finding>> {
    let kubelet = &host.facts().kubelet;
    let mut findings = Vec::new();
    for dir in kubelet.own_dirs() {
        let status = host.resolve(&dir).and_then(|path| path.metadata());
        if dir != kubelet.root_dir && !host.may_have(&dir) {
            continue;
        }
        for mount in mounts_of(host, &[host.real_path(&dir)])? {
            let is_read_only = if dir == Path::new("/") {
                // An image-based system mounts its root read-only. An error sets only the superblock's flag.
                mount.superblock_read_only && !mount.read_only
            } else {
                mount.superblock_read_only || mount.read_only
            };
            let has_shut_down = mount.kind == "xfs"
                && (status.as_ref()).is_err_and(|error| error.raw_os_error() == Some(EIO));
            for (reason, is_raised, fault) in [
                (READ_ONLY, is_read_only, "is read-only"),
                (XFS_SHUT_DOWN, has_shut_down, "gives I/O errors"),
            ] {
                let verdict = if is_raised {
                    Verdict::Raised
                } else {
                    Verdict::Ok
                };
                let message = format!("the filesystem of {} {fault}", dir.display());
                let mut finding = Finding::new(
                    &format!("{ID_PREFIX}{reason}").into(),
                    verdict,
                    Attribution::NODE,
                    message,
                );
                finding.subject.key.clone_from(&mount.number);
                finding.subject.device = mount.device(host);
                findings.push(finding);
            }
        }
    }
    Ok(findings)
}
