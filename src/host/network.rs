//! Whether the agent's loopback and `/proc/sys/net` are the node's.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};

use super::Host;

#[derive(Debug, thiserror::Error)]
#[error("the agent is not in the host's network namespace; its pod needs hostNetwork: true")]
pub struct OutsideHostNetwork;

/// Fails if the agent is known to be in another network namespace than the node's PID 1.
pub fn require_hosts_namespace(host: &Host) -> Result<(), OutsideHostNetwork> {
    let init = host.resolve("/proc/1").ok();
    match init.and_then(|init| same_link(&init).or_else(|| same_inode(&init))) {
        Some(false) => Err(OutsideHostNetwork),
        _ => Ok(()),
    }
}

/// Reading the link takes the right to trace the process.
fn same_link(process: &Path) -> Option<bool> {
    let namespace = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    Some(namespace(process)? == namespace(Path::new("/proc/self"))?)
}

/// Takes no right: each namespace has files of its own in `net`.
fn same_inode(process: &Path) -> Option<bool> {
    let inode = |process: &Path| Some(process.join("net/dev").metadata().ok()?.ino());
    let is_procfs = statfs(process).ok()?.filesystem_type() == PROC_SUPER_MAGIC;
    let theirs = inode(process).filter(|_| is_procfs)?;
    Some(theirs == inode(Path::new("/proc/self"))?)
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_real_namespace_is_told_from_ours_by_its_inodes() {
        let mut child = Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c", "echo; read end"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let of = |pid: u32| same_inode(&Path::new("/proc").join(pid.to_string()));
        assert_eq!(of(child.id()), Some(false));
        assert_eq!(of(std::process::id()), Some(true));
        child.wait().unwrap();
    }
}
