//! Reads and writes the state folder: the saved state, and the last good config.
//!
//! They hold log lines and a URL's headers, so only the agent's user may read them.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use nix::unistd::Uid;
use tokio::sync::{oneshot, watch};

use crate::{
    host::{self, detached::Detached},
    problems::Saved,
};

const NAME: &str = "state.json";
const DAMAGED: &str = "state.json.damaged";
const CONFIG: &str = "last-good-config.yaml";
const PRIVATE: u32 = 0o600;
const MAX_BYTES: u64 = 16 << 20;
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Stored {
    pub saved: Option<Saved>,
    pub last_good_config: Option<String>,
}

/// A folder on a hung disk must not keep the agent from reporting that disk.
pub async fn load(folder: &Path) -> Stored {
    let owned = folder.to_owned();
    let read_all = move || {
        for name in [NAME, DAMAGED] {
            let _ = fs::set_permissions(owned.join(name), Permissions::from_mode(PRIVATE));
        }
        Stored {
            saved: read(&owned),
            last_good_config: read_config(&owned),
        }
    };
    let outcome = Detached::default().run(LOAD_TIMEOUT, read_all).await;
    outcome.unwrap_or_else(|error| {
        let folder = folder.display();
        tracing::warn!("cannot read the state in {folder}, and starts without it: {error}");
        Stored::default()
    })
}

/// A config can name programs to run, so one that another user has put here is not ours.
fn read_config(folder: &Path) -> Option<String> {
    let file = host::open(&folder.join(CONFIG)).ok()?;
    let is_ours = file.metadata().ok()?.uid() == Uid::effective().as_raw();
    String::from_utf8(host::bytes_of(file, MAX_BYTES).ok()?)
        .ok()
        .filter(|_| is_ours)
}

/// A file that cannot be used is set aside, so that nothing in it is lost.
fn read(folder: &Path) -> Option<Saved> {
    let path = folder.join(NAME);
    let cause = match host::read_bytes(&path, MAX_BYTES).map(|json| Saved::parse(&json)) {
        Ok(Ok(saved)) => return Some(saved),
        Ok(Err(cause)) => cause,
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => error.to_string(),
        // The file is missing, or the first save will tell what is wrong with the folder.
        Err(_) => return None,
    };
    let aside = folder.join(DAMAGED);
    let fate = fs::rename(&path, &aside).map_or_else(
        |error| format!("cannot be set aside ({error})"),
        |()| format!("is set aside as {}", aside.display()),
    );
    tracing::warn!(
        "the state file {} is damaged and {fate}: {cause}",
        path.display()
    );
    None
}

/// Writes on a thread of its own, since the disk may be the very thing that hangs.
pub struct Saver {
    latest: watch::Sender<Snapshot>,
    ended: oneshot::Receiver<()>,
}

#[derive(Clone, Default)]
struct Snapshot {
    /// Each is empty until there is one.
    json: Vec<u8>,
    config: Arc<str>,
}

impl Saver {
    pub fn start(folder: PathBuf) -> io::Result<Self> {
        let (latest, mut snapshots) = watch::channel(Snapshot::default());
        let (end, ended) = oneshot::channel();
        let runtime = tokio::runtime::Handle::current();
        thread::Builder::new().name("state".to_owned()).spawn(move || {
            let (mut has_warned, mut kept) = (false, Arc::default());
            while runtime.block_on(snapshots.changed()).is_ok() {
                let snapshot = snapshots.borrow_and_update().clone();
                let outcome = write(&folder, &snapshot, &mut kept);
                if let (Err(error), false) = (&outcome, has_warned) {
                    let folder = folder.display();
                    tracing::warn!("cannot save the state in {folder}, so a restart may repeat or forget problems: {error}");
                }
                has_warned = outcome.is_err();
            }
            drop(end);
        })?;
        Ok(Self { latest, ended })
    }

    pub fn save(&self, saved: &Saved) {
        match serde_json::to_vec(saved) {
            Ok(json) => self.latest.send_modify(|latest| latest.json = json),
            Err(error) => tracing::warn!("cannot encode the state: {error}"),
        }
    }

    /// Keeps the text of the config in use, for a start that finds the file refused.
    pub fn keep_config(&self, text: &Arc<str>) {
        self.latest.send_if_modified(|latest| {
            !Arc::ptr_eq(&std::mem::replace(&mut latest.config, text.clone()), text)
        });
    }

    /// Waits for the last write, but no longer than `timeout`.
    pub async fn finish(self, timeout: Duration) {
        drop(self.latest);
        let _ = tokio::time::timeout(timeout, self.ended).await;
    }
}

/// `kept` is the config that was written last.
fn write(folder: &Path, snapshot: &Snapshot, kept: &mut Arc<str>) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    if !snapshot.json.is_empty() {
        replace(folder, NAME, &snapshot.json)?;
    }
    if !snapshot.config.is_empty() && snapshot.config != *kept {
        replace(folder, CONFIG, snapshot.config.as_bytes())?;
        *kept = snapshot.config.clone();
    }
    Ok(())
}

/// The new file is on the disk before it replaces the old one, so a loss of power leaves one of the two.
fn replace(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = folder.join(name).with_added_extension("new");
    // An old draft could have another mode or owner, or be open in another process.
    let _ = fs::remove_file(&draft);
    let mut file = (File::options().write(true).create_new(true).mode(PRIVATE)).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    File::open(folder)?.sync_all()
}
