//! Mounts that hang or are frozen, and filesystems of the node's own that take no more writes.

mod frozen;
mod hung;
mod own;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, io, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{
        Host, is_absent,
        mounts::{Holding, Mount, TABLE, each_mount},
        table_watch::TableWatch,
    },
    model::{
        finding::{Attribution, ContainerRef, Finding, Verdict},
        input::Timing,
    },
};

/// One server's fault hits many nodes, and a pod can hang its own volume.
const HUNG: Reason = Reason::new("MountHung", Attribution::UNVERIFIED);

pub static SPEC: CheckSpec = CheckSpec {
    name: "mounts",
    // The kernel does not announce that it has made a superblock read-only.
    interval: Duration::from_secs(15),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[own::READ_ONLY, own::SHUT_DOWN, HUNG],
    keys: &[],
    build: |_| Box::new(Mounts::default()),
};

const MAX_REMOTE: usize = 1024;
const FREEZABLE: [&str; 5] = ["ext4", "ext3", "xfs", "btrfs", "f2fs"];

#[derive(Default)]
struct Mounts {
    changes: TableWatch,
    frozen: frozen::Watch,
}

/// What matters of the mount table.
struct Table {
    /// The mount of each of the node's own folders.
    own: Vec<Option<Mount>>,
    remote: Vec<Mount>,
    /// The pods that have a disk of their own.
    pods_with_disks: BTreeSet<String>,
}

impl Check for Mounts {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            self.changes.follow(cx.host(), TABLE);
            let facts = cx.recent_facts().await?;
            let dirs = facts.own_dirs.clone();
            let table = match cx
                .blocking(TABLE, move |host| Table::read(host, &dirs))
                .await?
            {
                Ok(table) => table,
                Err(error) => {
                    let why = cannot_read(TABLE, &error);
                    // Where the agent has never had a table, the kernel's log alone decides the conditions.
                    let never_had = is_absent(&error) && !cx.has_seen(&HUNG.id());
                    let own = [own::READ_ONLY, own::SHUT_DOWN].map(|it| {
                        if never_had {
                            it.absent("there is no mount table")
                        } else {
                            it.without_result(&why)
                        }
                    });
                    return Ok(own.into_iter().chain([HUNG.without_result(&why)]).collect());
                }
            };
            let mut findings = own::judge(cx, facts, table.own).await;
            // A change of the table is no cause to ask every server again.
            if cx.timing == Timing::Scheduled {
                let mut hung = hung::judge(cx, &table.remote).await;
                hung.extend(self.frozen.judge(cx, table.pods_with_disks).await);
                findings.extend(HUNG.or_ok(hung, "no mount hangs"));
            }
            Ok(findings)
        })
    }

    fn woken<'a>(&'a mut self, _: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(self.changes.changed())
    }
}

impl Table {
    fn read(host: &Host, own_dirs: &[std::path::PathBuf]) -> io::Result<Self> {
        let (mut own, mut remote, mut disks) =
            (Holding::new(own_dirs), Vec::new(), BTreeSet::new());
        each_mount(host, |mount| {
            own.see(&mount);
            if FREEZABLE.contains(&&*mount.kind) && mount.root == *"/" {
                disks.extend(mount.pod_uid().map(str::to_owned));
            } else if mount.is_remote() && remote.len() < MAX_REMOTE {
                remote.push(mount);
            }
        })?;
        if own.mounts.iter().all(Option::is_none) {
            return Err(io::Error::other("it lists no root"));
        }
        Ok(Self {
            own: own.mounts,
            remote,
            pods_with_disks: disks,
        })
    }
}

/// `pod` is the one that it hits, if that is not the one that it is mounted for.
fn hung_finding(mount: &Mount, state: &str, detail: String, pod: Option<ContainerRef>) -> Finding {
    let mut finding = HUNG.finding(Verdict::Raised, &format!("{mount} {state}"));
    finding.detail = Some(detail);
    finding.subject.container = pod.or_else(|| {
        Some(ContainerRef {
            pod_uid: mount.pod_uid()?.to_owned(),
            container_id: None,
        })
    });
    let pod_uid = finding
        .subject
        .container
        .as_ref()
        .map_or("", |it| &it.pod_uid);
    let key = format!("{} {pod_uid}", mount.point.display());
    finding.about(key.trim_end())
}
