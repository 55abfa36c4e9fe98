//! A node's file tree in a temporary folder, for tests.

use std::{env, fs, path::PathBuf, process::Command, thread};

use tempfile::TempDir;

use super::Host;

pub struct Fixture {
    pub host: Host,
    _root: TempDir,
}

impl Fixture {
    /// A tree of these node paths and contents.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let fixture = Self {
            host: Host::new(root.path()),
            _root: root,
        };
        for (path, content) in files {
            fixture.write(path, content);
        }
        fixture
    }

    /// The agent's path for one of the node's, with the folders above it in place.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.host.resolve(path).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
    }
}

/// A whole line of `/proc/PID/stat`.
pub fn stat_line(
    pid: u32,
    name: &str,
    state: char,
    parent: u32,
    flags: u32,
    start_time: u64,
) -> String {
    let rest = " 0".repeat(30);
    format!(
        "{pid} ({name}) {state} {parent} 1 1 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 1 0 {start_time}{rest}\n"
    )
}

/// Runs a shell script, which must succeed.
pub fn shell(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Runs the calling test again as root of new user, mount and network namespaces, with loopback up.
/// True in that run. In the first it is false, once the other has passed.
pub fn is_in_own_namespaces() -> bool {
    const MARK: &str = "NODEVIGIL_TEST_IS_UNSHARED";
    if env::var_os(MARK).is_some() {
        shell("ip link set lo up");
        return true;
    }
    let inner = Command::new("unshare")
        .args(["--map-root-user", "--mount", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(MARK, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&inner.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}{inner:?}");
    false
}
