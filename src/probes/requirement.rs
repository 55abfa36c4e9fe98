//! Looks at a gate's `file` and `http` requirements.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use glob::{MatchOptions, Pattern};

use crate::{
    host::{Failure, Host, detached::Detached, http, is_absent},
    model::gate::{Answer, Target},
};

const DEADLINE: Duration = Duration::from_secs(3);
/// How many names one search reads, and how many of them it follows.
const MAX_ENTRIES: u32 = 100_000;
const MAX_PATHS: u32 = 5000;
/// Whatever is in these is of this boot, whichever time it bears.
const EMPTY_AT_BOOT: [&str; 5] = ["/run", "/var/run", "/dev", "/proc", "/sys"];

pub async fn look(target: &Target, host: &Host, call: &mut Detached) -> Answer {
    match target {
        Target::Http(url) => {
            match http::get(host, url, &::http::HeaderMap::new(), DEADLINE, 0).await {
                Ok(reply) => Answer::new(
                    reply.status().is_success(),
                    format!("it answers {}", reply.status()),
                ),
                Err(Failure::Unhealthy(cause)) => Answer::new(false, cause),
                Err(Failure::CannotAsk(cause)) => Answer::unknown(format!("cannot ask: {cause}")),
            }
        }
        Target::File(pattern) => {
            let (host, pattern) = (host.clone(), pattern.clone());
            let search = move || {
                let steps: Vec<_> = pattern.split('/').collect();
                let mut effort = Effort {
                    entries: 0,
                    paths: 0,
                    began: Instant::now(),
                };
                find(&host, Path::new("/"), &steps, &mut effort)
            };
            match call.run(DEADLINE, search).await.flatten() {
                Ok(Some((written, path))) => Answer {
                    written: (!EMPTY_AT_BOOT.iter().any(|folder| path.starts_with(folder)))
                        .then(|| written.try_into().unwrap_or_default()),
                    ..Answer::new(true, format!("{} exists", path.display()))
                },
                Ok(None) => Answer::new(false, "no file matches"),
                Err(error) => Answer::unknown(format!("cannot look: {error}")),
            }
        }
    }
}

/// What a search has cost so far. Links in a circle make the paths countless.
struct Effort {
    entries: u32,
    paths: u32,
    began: Instant,
}

impl Effort {
    fn check(&self) -> io::Result<()> {
        let limit = if self.entries > MAX_ENTRIES {
            format!("{MAX_ENTRIES} names read")
        } else if self.paths > MAX_PATHS {
            format!("{MAX_PATHS} names matched")
        } else if self.began.elapsed() > DEADLINE {
            return Err(io::ErrorKind::TimedOut.into());
        } else {
            return Ok(());
        };
        let cause = format!("the search passes nodevigil's limit of {limit}");
        Err(io::Error::other(cause))
    }
}

/// The last written of the node's paths below `folder` that `steps` match. Each step is resolved by the
/// host, since the node's absolute symlinks would lead a plain glob out of its root.
fn find(
    host: &Host,
    folder: &Path,
    steps: &[&str],
    effort: &mut Effort,
) -> io::Result<Option<(SystemTime, PathBuf)>> {
    let absent_is_none = |error: io::Error| {
        if is_absent(&error) {
            Ok(None)
        } else {
            Err(error)
        }
    };
    let Some((step, rest)) = steps.split_first() else {
        return fs::metadata(host.resolve(folder)?).map_or_else(absent_is_none, |file| {
            Ok(Some((file.modified()?, folder.to_owned())))
        });
    };
    if Pattern::escape(step) == *step {
        return find(host, &folder.join(step), rest, effort);
    }
    let pattern = Pattern::new(step).map_err(io::Error::other)?;
    let entries = match fs::read_dir(host.resolve(folder)?) {
        Ok(entries) => entries,
        Err(error) => return absent_is_none(error),
    };
    // As in a shell, `*` passes over hidden files, which is where half-written ones are kept.
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    let (mut newest, mut failure) = (None, None);
    for entry in entries {
        effort.entries += 1;
        if let Err(error) = effort.check() {
            failure = Some(error);
            break;
        }
        let name = entry?.file_name();
        if pattern.matches_with(&name.to_string_lossy(), options) {
            effort.paths += 1;
            match find(host, &folder.join(name), rest, effort) {
                Ok(found) => newest = newest.max(found),
                Err(error) => failure = Some(error),
            }
        }
    }
    // What cannot be read counts only if nothing else matches.
    failure.filter(|_| newest.is_none()).map_or(Ok(newest), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{host::fixture::Fixture, model::gate::Truth};

    async fn state(node: &Fixture, pattern: &str) -> Truth {
        look(
            &Target::File(pattern.to_owned()),
            &node.host,
            &mut Detached::default(),
        )
        .await
        .state
    }

    #[tokio::test]
    async fn wildcards_match_through_the_nodes_absolute_symlinks() {
        let node = Fixture::with(&[("/run/cni/10-calico.conflist", "")]);
        std::os::unix::fs::symlink("/run/cni", node.path("/etc/cni/net.d")).unwrap();
        assert_eq!(state(&node, "/etc/*/net.d/*.conflist").await, Truth::Met);
        assert_eq!(state(&node, "/etc/cni/net.d/*.conf").await, Truth::Unmet);
    }

    #[tokio::test]
    async fn a_link_to_itself_counts_only_if_nothing_else_matches() {
        let node = Fixture::with(&[]);
        for name in ["a.conf", "z.conf"] {
            std::os::unix::fs::symlink(name, node.path(&format!("/cni/{name}"))).unwrap();
        }
        assert_eq!(state(&node, "/cni/*.conf").await, Truth::Unknown);
        fs::write(node.path("/cni/m.conf"), "").unwrap();
        assert_eq!(state(&node, "/cni/*.conf").await, Truth::Met);
    }

    #[tokio::test]
    async fn a_missing_folder_and_a_hidden_draft_are_unmet() {
        let node = Fixture::with(&[("/etc/cni/.draft.conflist", "")]);
        assert_eq!(state(&node, "/etc/cni/*.conflist").await, Truth::Unmet);
        assert_eq!(state(&node, "/opt/*/ready").await, Truth::Unmet);
    }
}
