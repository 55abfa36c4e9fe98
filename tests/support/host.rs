//! A folder that stands in for a node's root: a healthy machine with no kubelet or runtime.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempDir};

use super::{Journal, temp_dir};

const HEALTHY: [(&str, &str); 6] = [
    ("/proc/loadavg", "0.10 0.10 0.10 1/200 4000\n"),
    ("/proc/uptime", "1000.00 1900.00\n"),
    (
        "/proc/meminfo",
        "MemTotal: 8000000 kB\nMemFree: 4000000 kB\nMemAvailable: 6000000 kB\n",
    ),
    ("/proc/sys/kernel/pid_max", "4194304\n"),
    ("/proc/sys/kernel/threads-max", "60000\n"),
    ("/proc/sys/fs/file-nr", "1000\t0\t1000000\n"),
];

pub struct HostRoot(TempDir);

impl HostRoot {
    pub fn new() -> Self {
        let host = Self(temp_dir());
        for (path, content) in HEALTHY {
            host.write(path, content);
        }
        fs::create_dir_all(host.path("/etc/kubernetes/manifests")).unwrap();
        host.new_boot_id();
        host.process(1, "systemd", 'S', "/init.scope");
        host.mounts(&[("/dev/vda1", "/", "ext4")]);
        host
    }

    /// Where one of the node's paths really is.
    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path.trim_start_matches('/'))
    }

    /// Replaces a file in one step, and makes its folders.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        replace_file(&path, content);
    }

    /// Removes a file or a folder.
    pub fn remove(&self, path: &str) {
        let path = self.path(path);
        (fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))).unwrap();
    }

    pub fn new_boot_id(&self) {
        let id = format!(
            "00000000-0000-4000-8000-{:012x}\n",
            fastrand::u64(..1 << 48)
        );
        self.write("/proc/sys/kernel/random/boot_id", id);
    }

    /// Gives it this journal as it is now, and with it this machine's boot ID.
    pub fn journal(&self, journal: &Journal) {
        let boot_id = "/proc/sys/kernel/random/boot_id";
        self.write(boot_id, fs::read(boot_id).unwrap());
        let file = fs::read(journal.path().join("system.journal")).unwrap();
        self.write(&format!("/var/log/journal/{:032}/system.journal", 1), file);
    }

    /// Replaces the mount table with these devices, mount points and filesystem types.
    pub fn mounts(&self, mounts: &[(&str, &str, &str)]) {
        let lines = mounts.iter().zip(21..).map(|((device, point, kind), id)| {
            fs::create_dir_all(self.path(point)).unwrap();
            format!("{id} 1 254:{id} / {point} rw,relatime shared:{id} - {kind} {device} rw\n")
        });
        self.write("/proc/1/mountinfo", lines.collect::<Vec<_>>().concat());
    }

    /// Adds a process to `/proc`, or changes it. `state` is a letter such as `S`, `D` or `Z`.
    /// With a kubelet here the agent probes its health port, so configure one that the test owns.
    pub fn process(&self, pid: u32, name: &str, state: char, cgroup: &str) {
        // Up to the start time; the 30 fields after it are of no interest.
        let stat =
            format!("{pid} ({name}) {state} 1 {pid} {pid} 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 100");
        let files = [
            ("cgroup", format!("0::{cgroup}\n")),
            ("comm", format!("{name}\n")),
            (
                "status",
                format!("Name:\t{name}\nState:\t{state}\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t1\n"),
            ),
            ("stat", format!("{stat}{}\n", " 0".repeat(30))),
        ];
        for (file, content) in files {
            self.write(&format!("/proc/{pid}/{file}"), &content);
            self.write(&format!("/proc/{pid}/task/{pid}/{file}"), &content);
        }
    }
}

/// No reader ever sees half of the new content.
pub(super) fn replace_file(path: &Path, content: impl AsRef<[u8]>) {
    let draft = NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    fs::write(&draft, content).unwrap();
    draft.persist(path).unwrap();
}
