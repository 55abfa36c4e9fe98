//! Every read of the node's files and clocks, below `--host-root`.

pub mod blocked;
pub mod certificates;
pub mod cgroup;
pub mod chrony;
pub mod cri;
pub mod detached;
pub mod dns;
pub mod ethtool;
pub mod facts;
#[cfg(test)]
pub mod fixture;
pub mod holders;
pub mod http;
pub mod inotify;
pub mod kubelet;
pub mod line_file;
pub mod mounts;
pub mod netlink;
pub mod network;
pub mod own_inotify;
pub mod panics;
pub mod pci;
pub mod peer;
pub mod processes;
pub mod state_folder;
pub mod systemd;
pub mod table_watch;
pub mod vitals;
pub mod wait;
pub mod wtmp;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use jiff::Timestamp;
use nix::{errno::Errno, libc, time::ClockId};

use crate::model::{
    machine::Machine,
    plan::Place,
    text::fingerprint,
    time::{Boot, Now},
};

/// The kernel's own limit on symlinks in one path.
const MAX_SYMLINKS: usize = 40;
const MAX_FILE: u64 = 1 << 20;

/// The node's filesystem, as the agent sees it.
#[derive(Clone, Debug)]
pub struct Host {
    root: Arc<Path>,
    cache: Arc<Cache>,
}

/// What is known of the node. Every clone of a [`Host`] shares it, for the agent's whole life.
#[derive(Debug, Default)]
struct Cache {
    idle_threads: Arc<detached::IdleThreads>,
    inotify: Mutex<Weak<inotify::SharedInotify>>,
    facts: Mutex<Option<Arc<facts::NodeFacts>>>,
    seen_this_boot: Mutex<BTreeSet<String>>,
    kubelet_search: Mutex<kubelet::Search>,
    last_survey: Mutex<Option<Arc<processes::Survey>>>,
    authorities: tokio::sync::Mutex<http::Authorities>,
}

/// Why a daemon or an endpoint gave no answer. The text is the cause, without the address.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It is stopped, hangs or answers with an error.
    #[error("{0}")]
    Unhealthy(String),
    /// The trouble is the agent's own, such as a lack of descriptors. Taint and repair nothing on this.
    #[error("{0}")]
    CannotAsk(String),
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Host {
    pub fn new(root: impl AsRef<Path>) -> Self {
        Self {
            root: root.as_ref().into(),
            cache: Arc::default(),
        }
    }

    /// The agent's path for one of the node's. Symlinks and `..` resolve as they would on the
    /// node, so the result never leaves the root. It need not exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let mut resolved = PathBuf::with_capacity(256);
        resolved.push(&self.root);
        self.walk(&mut resolved, path.as_ref(), &mut 0)?;
        Ok(resolved)
    }

    /// Moves `resolved` along `path`, and counts the `symlinks` on the way.
    fn walk(&self, resolved: &mut PathBuf, path: &Path, symlinks: &mut usize) -> io::Result<()> {
        let mut exists = true;
        for step in path.components() {
            match step {
                Component::Normal(name) => resolved.push(name),
                Component::ParentDir if *resolved != *self.root => {
                    resolved.pop();
                    exists = true;
                    continue;
                }
                _ => continue,
            }
            // Most paths that discovery tries are missing, and no link lies below a missing folder.
            match exists.then(|| fs::read_link(&resolved)) {
                Some(Ok(_)) if *symlinks == MAX_SYMLINKS => return Err(Errno::ELOOP.into()),
                Some(Ok(target)) => {
                    *symlinks += 1;
                    resolved.pop();
                    if target.is_absolute() {
                        self.root.as_ref().clone_into(resolved);
                    }
                    self.walk(resolved, &target, symlinks)?;
                }
                Some(Err(error)) => exists = !is_absent(&error),
                None => {}
            }
        }
        Ok(())
    }

    /// The node's own path for where `path` leads.
    pub fn real_path(&self, path: &Path) -> PathBuf {
        let resolved = self.resolve(path).ok();
        let inside = resolved
            .as_deref()
            .and_then(|it| it.strip_prefix(&self.root).ok());
        inside.map_or_else(|| path.to_owned(), |inside| Path::new("/").join(inside))
    }

    /// False only if the path is known not to exist.
    pub fn may_have(&self, path: impl AsRef<Path>) -> bool {
        let metadata = self.resolve(path).and_then(fs::metadata);
        !metadata.is_err_and(|error| is_absent(&error))
    }

    /// The files that a path with wildcards in its last part names, in order, or else that path.
    pub fn matching(&self, path: &str) -> Vec<String> {
        let matches = || {
            let (folder, name) = path.rsplit_once('/')?;
            let pattern =
                glob::Pattern::new(name.contains(['*', '?', '[']).then_some(name)?).ok()?;
            let entries = self.resolve(folder).and_then(fs::read_dir).ok()?.flatten();
            let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            let mut paths: Vec<_> = (names.filter(|name| pattern.matches(name)))
                .map(|name| format!("{folder}/{name}"))
                .collect();
            paths.sort();
            Some(paths)
        };
        matches().unwrap_or_else(|| vec![path.to_owned()])
    }

    /// The names in a folder, in order. One that does not exist has none.
    pub fn list(&self, folder: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let mut names = match self.resolve(folder).and_then(fs::read_dir) {
            Err(error) if is_absent(&error) => Vec::new(),
            entries => (entries?.flatten())
                .map(|entry| entry.file_name().to_string_lossy().into_owned())
                .collect(),
        };
        names.sort();
        Ok(names)
    }

    pub fn locate(&self, place: &Place) -> io::Result<PathBuf> {
        match place {
            Place::Node(path) => self.resolve(path),
            Place::Agent(path) => Ok(path.clone()),
        }
    }

    /// Reads a small file of the kernel's.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        read_text(&self.resolve(path)?, MAX_FILE)
    }

    /// Reads a small file that a person may have saved, as UTF-8 or as its byte-order mark says.
    pub fn read_config(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let bytes = read_bytes(&self.resolve(path)?, MAX_FILE)?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    /// The time since the node booted.
    pub fn uptime(&self) -> Option<Duration> {
        let uptime = self.read("/proc/uptime").ok()?;
        Duration::try_from_secs_f64(uptime.split_whitespace().next()?.parse().ok()?).ok()
    }

    /// A root that has no `/proc` is on the agent's own kernel.
    pub fn boot(&self) -> Boot {
        let id = self.boot_id().or_else(|_| Self::new("/").boot_id());
        Boot {
            id: id.unwrap_or_default(),
            machine: Machine::default(),
            began: now().ago(self.uptime().unwrap_or_else(uptime)),
        }
    }

    /// It reads the node's disk, and so can hang.
    pub fn machine(&self) -> Machine {
        let hash = |path| {
            let id = self.read(path).ok()?.trim().to_lowercase();
            // systemd writes "uninitialized" during a first boot.
            let is_id = id.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
            (is_id && !id.is_empty()).then(|| fingerprint(&["nodevigil", &id]))
        };
        Machine {
            machine_id: hash("/etc/machine-id"),
            product_uuid: hash("/sys/class/dmi/id/product_uuid"),
        }
    }

    pub fn boot_id(&self) -> io::Result<String> {
        Ok(self
            .read("/proc/sys/kernel/random/boot_id")?
            .trim()
            .to_owned())
    }
}

/// Whether the error says that there is no such path, and not that it could not be looked at.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

/// Opens a file for reading without waiting for a writer, should it be a pipe.
pub fn open(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

/// Reads a file of at most `limit` bytes. A larger one is `FileTooLarge`.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    bytes_of(open(path)?, limit)
}

pub fn bytes_of(file: File, limit: u64) -> io::Result<Vec<u8>> {
    // The kernel's files state no size, and without room one is read 32 bytes at a time.
    let mut bytes = Vec::with_capacity(1024);
    let stated_size = file.metadata()?.len();
    if stated_size > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let cause = format!("larger than {}", crate::model::text::show_bytes(limit));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_bytes(path, limit)?).into_owned())
}

pub fn host_name() -> io::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

pub fn now() -> Now {
    Now {
        wall: Timestamp::now(),
        uptime: uptime(),
    }
}

pub fn uptime() -> Duration {
    ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has a monotonic clock")
        .into()
}

/// As [`uptime`], with the time spent suspended. Tasks' start times count on this clock.
pub fn time_since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME
        .now()
        .expect("Linux has a boot clock")
        .into()
}

/// Sleeps until that [`uptime`], or for ever.
pub async fn sleep_until(moment: Option<Duration>) {
    match moment {
        Some(moment) => tokio::time::sleep(moment.saturating_sub(uptime())).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn absolute_symlinks_and_parent_steps_stay_below_the_root() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("var")).unwrap();
        symlink("/run", root.path().join("var/run")).unwrap();
        symlink("../../../etc", root.path().join("var/up")).unwrap();
        let host = Host::new(root.path());
        assert_eq!(
            host.resolve("/var/run/x").unwrap(),
            root.path().join("run/x")
        );
        assert_eq!(
            host.resolve("/var/up/x").unwrap(),
            root.path().join("etc/x")
        );
    }

    #[test]
    fn a_symlink_loop_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        symlink("/loop", root.path().join("loop")).unwrap();
        assert!(Host::new(root.path()).resolve("/loop").is_err());
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read_bytes(Path::new("/dev/zero"), 1024).unwrap_err();
        assert_eq!(error.to_string(), "larger than 1.0 KiB");
    }
}
