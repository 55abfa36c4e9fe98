//! Reads and writes the state folder: the saved state, the last good config and the history.
//!
//! They hold log lines and a URL's headers, so only the agent's user may read them.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError, SyncSender},
    },
    thread,
    time::Duration,
};

use nix::unistd::Uid;
use tokio::sync::oneshot;

use crate::{
    history::{self, Line, Recalled, pods},
    host::{
        self,
        detached::Detached,
        state_folder::{PRIVATE, StateFolder, is_taken},
    },
    model::pod::Source,
    problems::Saved,
};

const NAME: &str = "state.json";
const DAMAGED: &str = "state.json.damaged";
const CONFIG: &str = "last-good-config.yaml";
const MAX_BYTES: u64 = 16 << 20;
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a start waits for the last agent to finish stopping.
const LOCK_WAIT: Duration = Duration::from_secs(1);
const SAVE_RETRY: Duration = Duration::from_secs(10);
/// Rarely, so as not to take the folder from an agent that is only restarting.
const LOCK_RETRY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Stored {
    pub saved: Option<Saved>,
    pub last_good_config: Option<String>,
}

/// A folder on a hung disk must not keep the agent from reporting that disk.
pub async fn load(path: PathBuf) -> (StateFolder, Stored) {
    let mut folder = StateFolder::new(path.clone());
    let read_all = move || {
        let (until, mut held) = (host::uptime() + LOCK_WAIT, folder.hold());
        while is_taken(&held) && host::uptime() < until {
            thread::sleep(LOCK_WAIT / 20);
            held = folder.hold();
        }
        // Of any other fault the first save will tell.
        if is_taken(&held) {
            held?;
        }
        for name in [NAME, DAMAGED] {
            let _ = fs::set_permissions(folder.path.join(name), Permissions::from_mode(PRIVATE));
        }
        let stored = Stored {
            saved: read(&folder.path),
            last_good_config: read_config(&folder.path),
        };
        Ok((folder, stored))
    };
    let outcome = Detached::default().run(LOAD_TIMEOUT, read_all).await;
    outcome.flatten().unwrap_or_else(|error| {
        let folder = path.display();
        tracing::warn!("cannot read the state in {folder}, and starts without it: {error}");
        let mut folder = StateFolder::new(path);
        folder.is_out_of_reach = true;
        (folder, Stored::default())
    })
}

/// After [`load`]. The history of a folder that another agent has is not ours to go on with.
pub async fn recall(history: Arc<history::Store>, folder: &StateFolder) -> Recalled {
    if folder.is_out_of_reach {
        return Recalled::default();
    }
    let read = Detached::default().run(LOAD_TIMEOUT, move || history.recall(host::now()));
    read.await.flatten().unwrap_or_else(|error| {
        let folder = folder.path.display();
        tracing::warn!("cannot read the history in {folder}, and starts without it: {error}");
        Recalled::default()
    })
}

/// The same for the pod record, which then goes on from its end. Gives each source's last snapshot.
pub async fn recall_pods(record: &Arc<pods::Record>, folder: &StateFolder) -> [pods::Snapshot; 3] {
    if folder.is_out_of_reach {
        return Default::default();
    }
    let reader = record.clone();
    let read = Detached::default().run(LOAD_TIMEOUT, move || reader.reopen());
    let recalled = read.await.flatten().inspect(|it| record.resume(it));
    recalled.map_or_else(
        |error| {
            let folder = folder.path.display();
            tracing::warn!(
                "cannot read the pod record in {folder}, and starts without it: {error}"
            );
            Default::default()
        },
        |it| it.snapshots,
    )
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
    latest: Arc<Mutex<Snapshot>>,
    pub history: Arc<history::Store>,
    pub pod_record: Arc<pods::Record>,
    changed: SyncSender<()>,
    ended: oneshot::Receiver<()>,
}

#[derive(Clone, Default)]
struct Snapshot {
    saved: Option<Arc<Saved>>,
    /// Empty until there is one.
    config: Arc<str>,
}

impl Saver {
    /// A shadow never takes over a folder that it has not had from the start.
    pub fn start(
        mut folder: StateFolder,
        history: Arc<history::Store>,
        pod_record: Arc<pods::Record>,
        is_shadow: bool,
    ) -> io::Result<Self> {
        let mut writer = history::Writer::new(history.clone(), host::now());
        let mut pod_writer = pods::Writer::new(pod_record.clone());
        let (latest, (changed, changes)) =
            (Arc::<Mutex<Snapshot>>::default(), mpsc::sync_channel(1));
        let ((end, ended), snapshots) = (oneshot::channel(), latest.clone());
        let save = move || {
            let (mut outcome, mut kept) = (Ok(()), Snapshot::default());
            let mut retry = Duration::MAX;
            while changes.recv_timeout(retry) != Err(RecvTimeoutError::Disconnected) {
                let snapshot = host::lock(&snapshots).clone();
                let had_failed = outcome.is_err();
                outcome = write(&mut folder, &mut writer, snapshot, &mut kept);
                let wait = if is_taken(&outcome) {
                    Ok(None)
                } else {
                    pod_writer.flush(&folder, host::now())
                };
                retry = wait
                    .as_ref()
                    .ok()
                    .copied()
                    .flatten()
                    .unwrap_or(Duration::MAX);
                // A write that only waits for its turn shows no recovery.
                let is_still_failing = had_failed && retry != Duration::MAX;
                outcome = outcome.and(wait.map(drop));
                if outcome.is_err() {
                    retry = retry.min(SAVE_RETRY);
                } else if is_still_failing {
                    outcome = Err(io::ErrorKind::Other.into());
                }
                if let (Err(error), false) = (&outcome, had_failed) {
                    let folder = folder.path.display();
                    tracing::warn!(
                        source = "state",
                        "cannot save the state in {folder}, so a restart may repeat or forget problems: {error}"
                    );
                }
                if is_taken(&outcome) {
                    let until = host::uptime() + LOCK_RETRY;
                    while is_shadow || host::uptime() < until {
                        if changes.recv_timeout(LOCK_RETRY) == Err(RecvTimeoutError::Disconnected) {
                            return;
                        }
                    }
                }
            }
            drop(end);
        };
        thread::Builder::new().name("state".into()).spawn(save)?;
        Ok(Self {
            latest,
            history,
            pod_record,
            changed,
            ended,
        })
    }

    pub fn save(&self, saved: Saved) {
        host::lock(&self.latest).saved = Some(saved.into());
        let _ = self.changed.try_send(());
    }

    pub fn record(&self, lines: Vec<Line>) {
        if !lines.is_empty() {
            self.history.add(lines);
            let _ = self.changed.try_send(());
        }
    }

    pub fn record_pods(&self, lines: Vec<(Source, pods::Line)>) {
        if !lines.is_empty() {
            self.pod_record.add(lines);
            let _ = self.changed.try_send(());
        }
    }

    /// Keeps the text of the config in use, for a start that finds the file refused.
    pub fn keep_config(&self, text: &Arc<str>) {
        let before = std::mem::replace(&mut host::lock(&self.latest).config, text.clone());
        if !Arc::ptr_eq(&before, text) {
            let _ = self.changed.try_send(());
        }
    }

    /// Waits for the last write, but no longer than `timeout`.
    pub async fn finish(self, timeout: Duration) {
        self.pod_record.stop();
        // One more try, if the last has failed.
        let _ = self.changed.try_send(());
        drop(self.changed);
        let _ = tokio::time::timeout(timeout, self.ended).await;
    }
}

/// `kept` is what was written last. The history goes first, so that no cursor passes an incident that it lacks.
fn write(
    folder: &mut StateFolder,
    history: &mut history::Writer,
    snapshot: Snapshot,
    kept: &mut Snapshot,
) -> io::Result<()> {
    folder.hold()?;
    let recorded = history.flush(folder, host::now());
    let is_kept = |saved: &Arc<Saved>| kept.saved.as_ref().is_some_and(|it| Arc::ptr_eq(it, saved));
    if let Some(saved) = snapshot.saved.filter(|saved| !is_kept(saved)) {
        folder.replace(NAME, |file| Ok(serde_json::to_writer(file, &saved)?))?;
        kept.saved = Some(saved);
    }
    if !snapshot.config.is_empty() && snapshot.config != kept.config {
        folder.replace(CONFIG, |file| file.write_all(snapshot.config.as_bytes()))?;
        kept.config = snapshot.config;
    }
    recorded
}
