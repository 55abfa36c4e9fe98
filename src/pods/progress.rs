//! How far the kubelet has come with one static pod, by its mirror and its sandbox.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::model::{
    pod::{Manifest, Pod, Trouble},
    rollout::{KnownUid, Rollout, RolloutKind},
    sandbox::Sandbox,
    time::{Now, between},
};

/// How long after the kubelet we may see an edit: a rescan, and a wait for the writer.
const MAX_LAG: Duration = Duration::from_secs(30);
/// The kubelet can read a file before the last step of saving it.
const SAVING: Duration = Duration::from_secs(1);
const MAX_UIDS: usize = 8;
/// A container that crashes as it starts is Ready for a moment, so readiness must last.
const FIRST_RUN_HOLD: Duration = Duration::from_secs(2);
/// The same after a restart, and in place of the probes that the runtime knows nothing of.
const LONG_HOLD: Duration = Duration::from_secs(10);
/// With both. A busy runtime can take over 10 s to learn that a container has exited again.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// What can be seen of one static pod just now.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    /// `Unknown` while the API cannot be seen.
    pub mirror: Seen<'a, Pod>,
    pub sandbox: Seen<'a, Sandbox>,
    /// The uptime of the runtime's last answer.
    pub sandbox_seen: Duration,
    pub may_kubelet_work: bool,
    pub grace: Duration,
}

#[derive(Debug)]
pub enum Seen<'a, T> {
    Unknown,
    Absent,
    Present(&'a T),
}

impl<T> Copy for Seen<'_, T> {}

impl<T> Clone for Seen<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, T> Seen<'a, T> {
    pub fn of(is_known: bool, found: Option<&'a T>) -> Self {
        if is_known {
            found.map_or(Self::Absent, Self::Present)
        } else {
            Self::Unknown
        }
    }

    fn get(self) -> Option<&'a T> {
        if let Self::Present(found) = self {
            Some(found)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Unknown,
    /// The kubelet has not taken what the manifest holds.
    Written,
    /// As that, and the runtime has nothing of the pod that is up.
    NotStarted,
    NotReady(Option<Trouble>),
    Ready,
    Completed,
}

/// Which content a UID stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    Current,
    Earlier,
    Unsure,
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Progress {
    pub rollout: Rollout,
    /// Absent while no source has it.
    pub pod: Option<Arc<Pod>>,
    /// When it was first missed.
    pub gone_since: Option<Now>,
    /// Whether this run of the agent saw the content before.
    pub was_watched: bool,
    pub health: Health,
    /// Whether the health rests on a mirror, and so on the pod's probes.
    pub is_mirrored: bool,
    /// As of the last sight of the API.
    pub has_stale_mirror: bool,
    pub has_stale_sandbox: bool,
    /// Since when it has looked Ready, and until when that must last.
    pub hold: Option<(Timestamp, Duration)>,
    /// The UID of a pod that ran, and that its mirror showed as not Ready.
    fails_probes: Option<String>,
}

impl Progress {
    pub fn new(rollout: Rollout) -> Self {
        Self {
            rollout,
            ..Self::default()
        }
    }

    /// Whether its mirror differs from a manifest of whose past nothing is known.
    pub fn is_unexplained(&self) -> bool {
        self.rollout.kind == RolloutKind::Initial
            && self.rollout.uids.last().is_some_and(|it| !it.is_proven)
    }

    pub fn observe(&mut self, sight: Sight, now: Now) {
        let Some(pod) = self.pod.clone() else {
            (self.health, self.hold) = (Health::Unknown, None);
            return;
        };
        let Some(manifest) = &pod.manifest else {
            return;
        };
        let (mirror, sandbox) = (sight.mirror.get(), sight.sandbox.get());
        let of_mirror = mirror.and_then(|it| it.mirror.as_deref());
        let mut version = |uid: &str, seen| {
            let is_same = of_mirror
                .filter(|it| it.static_uid == uid)
                .map(|it| it.mirrored_hash == manifest.mirrored_hash);
            if manifest.gives_uid {
                self.version_by_containers(uid == pod.uid, is_same, sandbox)
            } else {
                self.version_of(uid, seen, is_same, sight.may_kubelet_work, now)
            }
        };
        let mirror_version = of_mirror.map(|it| version(&it.static_uid, it.seen));
        let sandbox_version = sandbox.map(|it| version(&it.uid, it.seen));
        let is_up = sandbox.is_some_and(|it| it.is_up);
        if !matches!(sight.mirror, Seen::Unknown) {
            self.has_stale_mirror = mirror_version == Some(Version::Earlier);
        }
        self.has_stale_sandbox = is_up && sandbox_version == Some(Version::Earlier);

        // What the runtime runs outweighs a mirror of anything else.
        let is_of_sandbox = sandbox.map(|it| &it.uid) == of_mirror.map(|it| &it.static_uid);
        let mirror = mirror
            .filter(|_| mirror_version == Some(Version::Current) && (is_of_sandbox || !is_up));
        let sandbox = sandbox.filter(|_| {
            sandbox_version == Some(Version::Current) && (is_of_sandbox || mirror.is_none())
        });
        self.is_mirrored = mirror.is_some();
        let health = match (mirror, sandbox, sight.mirror, sight.sandbox) {
            (None, None, Seen::Unknown, Seen::Unknown) => Health::Unknown,
            (None, None, Seen::Unknown, _) if !is_up => Health::NotStarted,
            (None, None, ..) => Health::Written,
            _ => {
                let began = sandbox
                    .map(|it| it.created)
                    .or(mirror.and_then(|it| it.started));
                let rollout = &mut self.rollout;
                if rollout.is_under_way() && rollout.taken.is_none() {
                    rollout.taken = Some(plausible(began, rollout.changed, now));
                }
                self.judge_run(&pod, manifest, mirror, sandbox)
            }
        };
        if health != Health::Ready || self.health == Health::Ready {
            (self.health, self.hold) = (health, None);
            return;
        }
        let has_restarted = mirror.is_some_and(|it| it.has_restarted)
            || sandbox.is_some_and(|it| it.containers.iter().any(|run| run.has_restarted));
        let began = match mirror {
            Some(mirror) => mirror.ready_since,
            None => sandbox.and_then(|it| it.containers.iter().map(|run| run.created).max()),
        };
        let has_unseen_probes = mirror.is_none() && manifest.startup_budget.is_some();
        let hold = match (has_restarted, has_unseen_probes) {
            (false, false) => FIRST_RUN_HOLD,
            (true, true) => LONGEST_HOLD,
            _ => LONG_HOLD,
        };
        // A watch tells of each change, and the runtime only of the moment when it answers.
        let seen = mirror.map_or(sight.sandbox_seen, |_| now.uptime);
        self.hold_ready(began, hold.min(sight.grace / 4), seen, now);
    }

    fn hold_ready(&mut self, began: Option<Timestamp>, hold: Duration, seen: Duration, now: Now) {
        let rollout = &mut self.rollout;
        let is_old_news = self.health == Health::Unknown
            && !rollout.is_under_way()
            && began.is_none_or(|time| between(time, now.wall) >= hold);
        let since = plausible(began, rollout.taken.unwrap_or(rollout.changed), now);
        let (since, until) = *self.hold.get_or_insert((since, now.uptime + hold));
        if is_old_news || until <= seen {
            if rollout.is_under_way() {
                rollout.ready = Some(since);
            }
            (self.health, self.hold) = (Health::Ready, None);
        } else if !matches!(self.health, Health::NotReady(_)) {
            self.health = Health::NotReady(None);
        }
    }

    fn judge_run(
        &mut self,
        pod: &Pod,
        manifest: &Manifest,
        mirror: Option<&Pod>,
        sandbox: Option<&Sandbox>,
    ) -> Health {
        let of_runtime = sandbox.and_then(|sandbox| trouble_in(sandbox, pod));
        let Some(mirror) = mirror else {
            let has_failed_probes = self.fails_probes.as_ref() == sandbox.map(|it| &it.uid);
            return match of_runtime {
                Some(Trouble {
                    exit_code: Some(0), ..
                }) if manifest.runs_once => Health::Completed,
                None if !has_failed_probes => Health::Ready,
                trouble => Health::NotReady(trouble),
            };
        };
        let trouble = mirror.trouble.as_deref().cloned().or(of_runtime.clone());
        let fails = !mirror.ready && trouble.is_none() && manifest.startup_budget.is_some();
        self.fails_probes = mirror
            .mirror
            .as_ref()
            .filter(|_| fails)
            .map(|it| it.static_uid.clone());
        if mirror.phase == "Succeeded" && manifest.runs_once {
            Health::Completed
        } else if mirror.ready && !mirror.has_finished() && of_runtime.is_none() {
            Health::Ready
        } else {
            Health::NotReady(trouble)
        }
    }

    /// `is_same` tells whether its mirror equals the manifest. One that differs proves nothing,
    /// since admission may have rewritten it.
    fn version_of(
        &mut self,
        uid: &str,
        seen: Option<Timestamp>,
        is_same: Option<bool>,
        may_kubelet_work: bool,
        now: Now,
    ) -> Version {
        let rollout = &mut self.rollout;
        let (content, is_proven) = (rollout.outline.1, is_same == Some(true));
        if let Some(known) = rollout.uids.iter_mut().find(|it| it.uid == uid) {
            if is_proven && !known.is_proven {
                (known.content, known.is_proven) = (content, true);
            }
            return if known.content == content {
                Version::Current
            } else {
                Version::Earlier
            };
        }
        let is_from_before = rollout.kind != RolloutKind::Initial
            && rollout.file.is_some()
            && seen.is_some_and(|seen| between(seen, rollout.changed) > SAVING);
        // While the agent was down, a later edit of a comment can have moved the file's time.
        let is_likely = is_same.is_none() && !self.was_watched && may_kubelet_work;
        if is_from_before && !is_proven && !is_likely {
            return Version::Unsure;
        }
        let is_second = rollout.uids.iter().any(|it| it.content == content);
        (rollout.uids).drain(..(rollout.uids.len() + 1).saturating_sub(MAX_UIDS));
        rollout.uids.push(KnownUid {
            uid: uid.to_owned(),
            content,
            is_proven,
            in_doubt_until: now.wall.checked_add(MAX_LAG).ok().filter(|_| is_second),
        });
        Version::Current
    }

    /// A manifest with a UID of its own keeps its sandbox and its mirror over a change.
    fn version_by_containers(
        &self,
        is_its_uid: bool,
        is_same: Option<bool>,
        sandbox: Option<&Sandbox>,
    ) -> Version {
        let rollout = &self.rollout;
        let mut runs = sandbox.iter().flat_map(|it| &it.containers);
        let is_taken = rollout.kind != RolloutKind::Changed
            || rollout.taken.is_some()
            || is_same == Some(true)
            || runs.any(|run| run.created >= rollout.changed);
        if is_its_uid && is_taken {
            Version::Current
        } else {
            Version::Unsure
        }
    }
}

/// `time` if it lies between `earliest` and now, and else now. The API keeps whole seconds.
fn plausible(time: Option<Timestamp>, earliest: Timestamp, now: Now) -> Timestamp {
    let fits = |time: &Timestamp| between(*time, earliest) < SAVING && *time <= now.wall;
    time.filter(fits).unwrap_or(now.wall).max(earliest)
}

fn trouble_in(sandbox: &Sandbox, pod: &Pod) -> Option<Trouble> {
    let own = |container: &str, reason: &str| Trouble {
        container: container.to_owned(),
        reason: reason.to_owned(),
        exit_code: None,
    };
    // Init containers come last, and the others wait for them.
    let mut troubles = pod.images.iter().rev().filter_map(|image| {
        match sandbox
            .containers
            .iter()
            .find(|run| *run.name == *image.container)
        {
            Some(run) => run
                .trouble
                .clone()
                .filter(|it| !(image.is_init && it.exit_code == Some(0))),
            // The runtime forgets an init container that has ended.
            None => (!image.is_init).then(|| own(&image.container, "ContainerCreating")),
        }
    });
    troubles
        .next()
        .or_else(|| (!sandbox.is_up).then(|| own("", "SandboxStopped")))
}
