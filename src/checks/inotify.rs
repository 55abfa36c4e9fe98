//! Whether root can still watch files. The kubelet, the runtime and most pods share its limits.

use std::time::Duration;

use futures_util::future::BoxFuture;
use nix::{
    errno::Errno,
    sys::{
        eventfd::EventFd,
        inotify::{AddWatchFlags, InitFlags, Inotify},
    },
};

use super::{
    context::{CheckContext, NoResult},
    holders::Holders,
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::holders::Resource,
    model::finding::{Attribution, Verdict},
};

const EXHAUSTED: Reason = Reason::new("InotifyExhausted", Attribution::UNVERIFIED);

pub static SPEC: CheckSpec = CheckSpec {
    name: "inotify",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[EXHAUSTED],
    keys: &[],
    build: |_| Box::new(InotifyLimits(Holders::default())),
};

struct InotifyLimits(Holders);

impl Check for InotifyLimits {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            // Closing an instance waits for the kernel for some milliseconds.
            let Some(resource) = cx
                .blocking("inotify's limits", |_| what_is_used_up())
                .await??
            else {
                let finding = EXHAUSTED.finding(Verdict::Ok, "a new inotify watch can be set up");
                return Ok(vec![
                    self.0.name(cx, Resource::InotifyWatches, finding).await,
                ]);
            };
            let what = match resource {
                Resource::InotifyInstances => "instances",
                _ => "watches",
            };
            let limit = cx.read_number(&format!("/proc/sys/fs/inotify/max_user_{what}"));
            let limit = limit
                .map(|limit| format!(" is {limit}"))
                .unwrap_or_default();
            let message = format!("no inotify {what} are left (fs.inotify.max_user_{what}{limit})");
            let finding = EXHAUSTED.finding(Verdict::Raised, &message);
            Ok(vec![self.0.name(cx, resource, finding).await])
        })
    }
}

/// No file tells what a user has in use, so it tries for one more of each.
fn what_is_used_up() -> Result<Option<Resource>, NoResult> {
    let own = |error| NoResult::CannotCheck(format!("cannot try inotify: {error}"));
    let inotify = match Inotify::init(InitFlags::IN_CLOEXEC) {
        Ok(inotify) => inotify,
        Err(Errno::ENOSYS) => {
            return Err(NoResult::NotApplicable("the kernel has no inotify".into()));
        }
        // The agent's own limit on descriptors gives the same error. A spare one rules that out.
        Err(Errno::EMFILE) => {
            let _spare = [EventFd::new().map_err(own)?, EventFd::new().map_err(own)?];
            return Ok(Some(Resource::InotifyInstances));
        }
        Err(error) => return Err(own(error)),
    };
    match inotify.add_watch("/", AddWatchFlags::IN_DELETE_SELF) {
        Ok(_) => Ok(None),
        Err(Errno::ENOSPC) => Ok(Some(Resource::InotifyWatches)),
        Err(error) => Err(own(error)),
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        checks::tests::*,
        host::fixture::{is_in_own_namespaces, shell},
    };

    #[tokio::test]
    async fn each_limit_is_raised_while_it_is_used_up_and_names_roots_holders() {
        if !is_in_own_namespaces() {
            return;
        }
        let mut node = Node::checking("inotify");
        for (pid, uid, pod) in [(10, 0, Some(POD)), (11, 1000, None)] {
            node.process(pid, "watcher", 'S', 1, pod);
            node.write(
                &format!("/proc/{pid}/status"),
                format!("Uid:\t0\t{uid}\t0\t0\n"),
            );
            node.link(&format!("/proc/{pid}/fd/3"), "anon_inode:inotify");
            node.link(&format!("/proc/{pid}/fd/4"), "socket:[7]");
            node.write(
                &format!("/proc/{pid}/fdinfo/3"),
                "pos:\t0\ninotify wd:2\ninotify wd:1\n",
            );
        }
        for (what, amount) in [("instances", 1), ("watches", 2)] {
            // These are the limits of this user namespace alone.
            shell(&format!("echo 0 >/proc/sys/user/max_inotify_{what}"));
            let message = format!("no inotify {what} are left");
            let holders = node
                .expect("InotifyExhausted", Raised, &message)
                .await
                .holders;
            let holders: Vec<_> = (holders.iter())
                .map(|it| (it.pod_uid.as_deref(), it.amount))
                .collect();
            assert_eq!(holders, [(Some(POD), amount)]);
            shell(&format!("echo 1 >/proc/sys/user/max_inotify_{what}"));
            node.expect("InotifyExhausted", Ok, "").await;
        }
        shell(&format!(
            "prlimit --pid={} --nofile=64:",
            std::process::id()
        ));
        let all: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/").ok()).collect();
        node.expect("InotifyExhausted", Unknown, "cannot try inotify")
            .await;
        drop(all);
    }
}
