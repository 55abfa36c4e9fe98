//! Reads the config again when it changes.

use std::{
    fs, io,
    path::{self, Path, PathBuf},
    thread,
    time::Duration,
};

use super::Text;
use crate::host::{
    self,
    own_inotify::OwnInotify,
    wait::{StopHandle, Waiter, Wake, stop_handle},
};

/// A writer has this long between two writes before the file counts as whole.
const QUIET: Duration = Duration::from_millis(200);
/// Changes to the file's neighbours put off reading it no longer than this.
const MAX_DELAY: Duration = Duration::from_secs(1);
const RESCAN: Duration = Duration::from_mins(1);

/// Calls `changed` with the file's text, or why it cannot be read, whenever that differs from the
/// last one, starting from `last`. A nudge on the handle reads it at once, changed or not.
pub fn start(
    path: &Path,
    mut last: Result<Text, String>,
    changed: impl Fn(&Result<Text, String>) + Send + 'static,
) -> io::Result<StopHandle> {
    let path = path::absolute(path)?;
    let (stop_handle, waiter) = stop_handle()?;
    thread::Builder::new()
        .name("config".to_owned())
        .spawn(move || {
            let mut changes = OwnInotify::new();
            let mut wake = Wake::TimedOut;
            while wake != Wake::Stop {
                let rescan = if changes.watch(&places(&path)) {
                    RESCAN
                } else {
                    MAX_DELAY
                };
                let text = super::read(&path);
                if text != last || wake == Wake::Nudged {
                    changed(&text);
                    last = text;
                }
                wake = until_quiet(&waiter, &changes, &path, rescan);
            }
        })?;
    Ok(stop_handle)
}

/// The file, its folder, where a ConfigMap's `..data` link is swapped, and its target's folder.
fn places(path: &Path) -> Vec<PathBuf> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    [Some(path), path.parent(), target.parent()]
        .into_iter()
        .flatten()
        .map(Path::to_owned)
        .collect()
}

fn until_quiet(waiter: &Waiter, changes: &OwnInotify, path: &Path, rescan: Duration) -> Wake {
    let mut wake = waiter.wait(changes.fd(), Some(rescan));
    let mut since = host::uptime();
    while wake == Wake::Readable {
        // Events of the watch on the file itself have no name.
        if changes
            .take()
            .iter()
            .any(|change| change.name.is_none() || change.name.as_deref() == path.file_name())
        {
            since = host::uptime();
        }
        if host::uptime() > since + MAX_DELAY {
            break;
        }
        wake = waiter.wait(changes.fd(), Some(QUIET));
    }
    wake
}
