//! Looks at a gate's `file` and `http` requirements.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use glob::{MatchOptions, Pattern};

use crate::{
    host::{Failure, Host, detached::Detached, http, is_absent},
    model::gate::{Answer, Target},
};

const DEADLINE: Duration = Duration::from_secs(3);
/// Whatever is in these is of this boot, whichever time it bears.
const EMPTY_AT_BOOT: [&str; 5] = ["/run", "/var/run", "/dev", "/proc", "/sys"];

pub async fn look(target: &Target, host: &Host, call: &mut Detached) -> Answer {
    match target {
        Target::Http(url) => {
            match http::get(host, url, &::http::HeaderMap::new(), DEADLINE, 1 << 20).await {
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
                find(&host, Path::new("/"), &steps)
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

/// The last written of the node's paths below `folder` that `steps` match. Each step is resolved by the
/// host, since the node's absolute symlinks would lead a plain glob out of its root.
fn find(host: &Host, folder: &Path, steps: &[&str]) -> io::Result<Option<(SystemTime, PathBuf)>> {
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
        return find(host, &folder.join(step), rest);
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
        let name = entry?.file_name();
        if pattern.matches_with(&name.to_string_lossy(), options) {
            match find(host, &folder.join(name), rest) {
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
    async fn a_missing_folder_and_a_hidden_draft_are_unmet() {
        let node = Fixture::with(&[("/etc/cni/.draft.conflist", "")]);
        assert_eq!(state(&node, "/etc/cni/*.conflist").await, Truth::Unmet);
        assert_eq!(state(&node, "/opt/*/ready").await, Truth::Unmet);
    }
}
