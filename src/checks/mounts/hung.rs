//! Asks each remote filesystem for its size, which its server or daemon has to answer.

use std::{collections::BTreeMap, io};

use nix::{
    libc::{ECONNABORTED, ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EIO, ENOTCONN, ESTALE, ETIMEDOUT},
    sys::statfs::statfs,
};

use super::{CheckContext, Finding, HUNG, Host, Mount, hung_finding};

/// Each that hangs keeps a thread.
const MAX_ASKED: usize = 256;
/// Of a soft mount that has given up, a stale export, or a FUSE daemon that has ended.
const DEAD: [i32; 8] = [
    EIO,
    ESTALE,
    ENOTCONN,
    ETIMEDOUT,
    EHOSTDOWN,
    EHOSTUNREACH,
    ECONNABORTED,
    ECONNREFUSED,
];

pub async fn judge(cx: &mut CheckContext, remote: &[Mount]) -> Vec<Finding> {
    // A volume is mounted once for the node and again for each of its pods.
    let mut volumes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for mount in remote {
        volumes
            .entry((&mount.number, &mount.root))
            .or_default()
            .push(mount);
    }
    let volumes: Vec<_> = volumes.into_values().take(MAX_ASKED).collect();
    let looks = volumes.iter().map(|mounts| {
        let (first, point) = (mounts[0], mounts[0].point.clone());
        let look = move |host: &Host| io::Result::Ok(statfs(&host.resolve(point)?).map(drop)?);
        (format!("{} {}", first.number, first.root.display()), look)
    });
    let looks = looks.collect();
    let mut findings = Vec::new();
    for (mounts, answer) in volumes.iter().zip(cx.blocking_each(looks).await) {
        let error = match answer {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => error,
            Err(error) => {
                findings.push(HUNG.unknown(&format!("cannot ask {}: {error}", mounts[0])));
                continue;
            }
            Ok(Err(error)) if error.raw_os_error().is_some_and(|it| DEAD.contains(&it)) => error,
            // It may have been unmounted meanwhile, or be another user's.
            Ok(_) => continue,
        };
        let mut named: Vec<_> = mounts.iter().filter(|it| it.pod_uid().is_some()).collect();
        named.sort_by_key(|mount| mount.pod_uid());
        named.dedup_by_key(|mount| mount.pod_uid());
        named.extend(mounts.first().filter(|_| named.is_empty()));
        findings.extend(
            named
                .iter()
                .map(|mount| hung_finding(mount, "hangs", error.to_string(), None)),
        );
    }
    findings
}
