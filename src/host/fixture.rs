//! A node's file tree in a temporary folder, for tests.

use std::{fs, path::PathBuf};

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
