//! Pods that still have a container or a volume long after their deletion deadline, and what holds them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{
        self, Host,
        blocked::{self, Task},
        cgroup,
        mounts::{Mount, each_mount},
    },
    model::{
        cluster_view::{ApiPods, ClusterView},
        finding::{Attribution, ContainerRef, Finding, Verdict},
        options::CheckOption,
        pod::{Container, Pod},
        time::show_duration,
    },
};

/// A pod can do this to itself, as by hanging on its own volume.
const STUCK: Reason = Reason::new("PodStuckTerminating", Attribution::UNVERIFIED);
const THRESHOLD: CheckOption<Duration> = CheckOption::duration("threshold");
const MAX_VOLUMES: usize = 256;

pub static SPEC: CheckSpec = CheckSpec {
    name: "stuckPods",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[STUCK],
    keys: &[THRESHOLD.key],
    build: |options| {
        Box::new(StuckPods {
            threshold: options.get(&THRESHOLD).unwrap_or(Duration::from_mins(3)),
            judged: None,
            next_due: None,
            holders: BTreeMap::new(),
        })
    },
};

struct StuckPods {
    threshold: Duration,
    /// The [`deadlines`] of the last run.
    judged: Option<Vec<Timestamp>>,
    /// The uptime at which the next pod passes the threshold.
    next_due: Option<Duration>,
    /// By pod: the words for what holds it. They take a scan of `/proc`, so they are found once.
    holders: BTreeMap<String, String>,
}

impl Check for StuckPods {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (cluster, now) = (cx.cluster().clone(), host::now());
            (self.judged, self.next_due) = (deadlines(&cluster), None);
            let pods = match &cluster.pods {
                ApiPods::Listed(pods) => pods,
                ApiPods::Awaited => return Ok(Vec::new()),
                ApiPods::WatchIsDown => {
                    return Err(NoResult::CannotCheck(
                        "the watch of the node's pods is down".into(),
                    ));
                }
                ApiPods::NotFollowed => {
                    return Err(NoResult::NotApplicable(
                        "the API's pods are not followed".into(),
                    ));
                }
            };
            let api_time = cluster.api_time(now);
            let waits = (pods.iter().filter_map(|pod| deadline(pod))).filter_map(|deadline| {
                let due = deadline.checked_add(self.threshold).ok()?;
                Duration::try_from(due.duration_since(api_time)).ok()
            });
            self.next_due = waits.min().map(|wait| now.uptime + wait);
            let overdue = |pod: &Arc<Pod>| {
                let overdue = Duration::try_from(api_time.duration_since(deadline(pod)?)).ok();
                Some((pod.clone(), overdue.filter(|it| *it >= self.threshold)?))
            };
            let overdue: Vec<_> = pods.iter().filter_map(overdue).collect();
            if !overdue.is_empty() {
                let pods: Vec<_> = overdue.iter().map(|(pod, _)| pod.clone()).collect();
                let known = self.holders.clone();
                let look = move |host: &Host| find_holders(host, &pods, &known);
                if let Ok(holders) = cx.blocking("what holds the pods", look).await {
                    self.holders = holders;
                }
            }
            let stuck = overdue
                .iter()
                .filter_map(|(pod, overdue)| self.judge(pod, *overdue));
            Ok(STUCK.or_ok(stuck, "no pod is stuck terminating"))
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            tokio::select! {
                () = cx.cluster_until(|cluster| deadlines(cluster) != self.judged) => {}
                () = host::sleep_until(self.next_due) => {}
            }
        })
    }
}

impl StuckPods {
    /// Each pod gets a finding of its own, since its event must name no other tenant's pod.
    fn judge(&self, pod: &Pod, overdue: Duration) -> Option<Finding> {
        let (container, holder) = (running_container(pod), self.holders.get(&pod.uid));
        let state = match (container, holder) {
            (Some(_), _) => "it still runs",
            (None, Some(_)) => "it still has a volume",
            // Only a finalizer keeps it.
            (None, None) => return None,
        };
        let mut finding = STUCK.finding(Verdict::Raised, "Termination is overdue");
        finding.detail = Some(format!(
            "{state} {} after the deletion deadline (threshold {}){}",
            show_duration(overdue),
            show_duration(self.threshold),
            holder.map_or("", String::as_str)
        ));
        finding.subject.key.clone_from(&pod.uid);
        finding.subject.container = Some(ContainerRef {
            pod_uid: pod.uid.clone(),
            container_id: container
                .map(|it| it.id.clone())
                .filter(|id| !id.is_empty()),
        });
        Some(finding)
    }
}

fn running_container(pod: &Pod) -> Option<&Container> {
    (pod.containers.iter()).find(|container| container.is_running && !pod.has_finished())
}

/// Nothing for a mirror, whose deletion stops no container.
fn deadline(pod: &Pod) -> Option<Timestamp> {
    pod.deletion_deadline.filter(|_| pod.mirror.is_none())
}

/// For each of these pods that has a running container or a mounted volume. It blocks.
fn find_holders(
    host: &Host,
    pods: &[Arc<Pod>],
    known: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut volumes: BTreeMap<_, Vec<Mount>> =
        pods.iter().map(|it| (&*it.uid, Vec::new())).collect();
    // With no table, a running container still tells.
    let _ = each_mount(host, |mount| {
        let of_pod = mount.pod_uid().and_then(|uid| volumes.get_mut(uid));
        if let Some(all) = of_pod.filter(|all| all.len() < MAX_VOLUMES) {
            all.push(mount);
        }
    });
    let stuck = (pods.iter())
        .filter(|pod| running_container(pod).is_some() || !volumes[&*pod.uid].is_empty());
    let stuck: Vec<_> = stuck.map(|pod| &*pod.uid).collect();
    let new: Vec<_> = stuck
        .iter()
        .copied()
        .filter(|uid| !known.contains_key(*uid))
        .collect();
    let mut tasks: BTreeMap<String, Task> = BTreeMap::new();
    if !new.is_empty() {
        // The sandbox's process stays for as long as any container does.
        let rank = |task: &Task| (task.state == 'D', task.state != 'Z', task.name != "pause");
        blocked::each_thread(host, &new, |uid, task| {
            if tasks.get(uid).is_none_or(|best| rank(&task) > rank(best)) {
                tasks.insert(uid.to_owned(), task);
            }
        });
    }
    let words = |uid: &str| {
        (known.get(uid).cloned())
            .unwrap_or_else(|| describe(host, uid, tasks.get(uid), &volumes[uid]))
    };
    stuck
        .iter()
        .map(|uid| ((*uid).to_owned(), words(uid)))
        .collect()
}

fn describe(host: &Host, uid: &str, task: Option<&Task>, volumes: &[Mount]) -> String {
    // Every pod has a token in a tmpfs, which is seldom what hangs.
    let volume = volumes
        .iter()
        .min_by_key(|it| (!it.is_remote(), it.kind == "tmpfs"));
    if let Some(Task { id, name, state }) = task {
        let waited_on = (*state == 'D')
            .then(|| blocked::mount_of(host, *id))
            .flatten();
        let mount = match (waited_on, volume.filter(|it| it.kind != "tmpfs")) {
            (Some(mount), _) => format!(" on {mount}"),
            (None, Some(volume)) => format!(", and {volume} is still mounted"),
            (None, None) => String::new(),
        };
        return format!("; {name} (PID {id}) is in state {state}{mount}");
    }
    let points: Vec<_> = volumes.iter().map(|it| &*it.point).collect();
    match (blocked::user_of(host, &points), volume) {
        (Some((user, at)), _) => {
            let who = match cgroup::container_of(host, user.id) {
                Some(other) if other.pod_uid != uid => "a process of another pod",
                _ => &user.name,
            };
            format!("; {who} (PID {}) keeps {} busy", user.id, volumes[at])
        }
        (None, Some(volume)) => format!("; {volume} is still mounted"),
        (None, None) => String::new(),
    }
}

/// Of the pods that should be stopping. Nothing while the pods are not known.
fn deadlines(cluster: &ClusterView) -> Option<Vec<Timestamp>> {
    match &cluster.pods {
        ApiPods::Listed(pods) => Some(pods.iter().filter_map(|pod| deadline(pod)).collect()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use jiff::{SignedDuration, Timestamp};
    use serde_json::{Value, json};

    use super::STUCK;
    use crate::{checks::tests::*, host, model::cluster_view::ApiPods, pods};

    fn list(node: &Node, seconds_overdue: i64, state: &Value) {
        let deadline = Timestamp::now() - SignedDuration::from_secs(seconds_overdue);
        let pod = json!({
            "metadata": {"name": "web", "uid": "u", "deletionTimestamp": deadline},
            "status": {"containerStatuses": [{"name": "main", "containerID": "cri://c", "state": state}]},
        });
        let pod = Arc::new(pods::decode(&pod.to_string()).unwrap());
        node.cluster
            .send_modify(|view| view.pods = ApiPods::Listed(vec![pod]));
    }

    #[tokio::test]
    async fn a_pod_is_stuck_only_while_a_container_runs_well_past_its_deadline() {
        let mut node = Node::checking("stuckPods");
        node.expect(STUCK.name, NotApplicable, "not followed").await;
        let (running, stopped) = (json!({"running": {}}), json!({"terminated": {}}));
        for (overdue, state, verdict) in [
            (-3600, &running, Ok),
            (100, &running, Ok),
            (200, &running, Raised),
            (200, &stopped, Ok),
        ] {
            list(&node, overdue, state);
            node.expect(STUCK.name, verdict, "").await;
        }
        node.cluster
            .send_modify(|view| view.pods = ApiPods::WatchIsDown);
        node.expect(STUCK.name, Unknown, "is down").await;
    }

    const VOLUME: &str = "/var/lib/kubelet/pods/u/volumes/kubernetes.io~nfs/data";

    fn node_with_volume() -> Node {
        let node = Node::checking("stuckPods");
        let table = format!(
            "1 0 8:1 / / rw - ext4 a rw\n2 1 0:9 / /var/lib/kubelet/pods/other/volumes/a/b rw - nfs4 s:/ rw\n\
             3 1 0:8 / /var/lib/kubelet/pods/u/volumes/a/token rw - tmpfs t rw\n4 1 0:9 / {VOLUME} rw - nfs4 s:/ rw\n"
        );
        node.write("/proc/1/mountinfo", table);
        node
    }

    #[tokio::test]
    async fn a_stuck_pod_names_its_blocked_process_and_the_mount_of_the_path_in_its_call() {
        let mut node = node_with_volume();
        node.process(20, "pause", 'S', 1, Some("u"));
        node.process(21, "app", 'D', 1, Some("u"));
        node.process(22, "neighbour", 'D', 1, Some("other"));
        node.write(
            "/proc/21/mountinfo",
            "7 1 0:50 / / rw - overlay a rw\n8 7 0:9 / /data rw - nfs4 s:/ rw\n",
        );
        node.write(
            "/proc/21/syscall",
            "257 0xffffff9c 0x4 0x241 0x0 0x0 0x0 0x7ffd 0x7f00\n",
        );
        node.write("/proc/21/mem", "....data/file\0");
        node.link("/proc/21/cwd", "/");
        list(&node, 200, &json!({"running": {}}));
        let detail = node.expect(STUCK.name, Raised, "").await.detail.unwrap();
        assert!(
            detail.ends_with(&format!("; app (PID 21) is in state D on {VOLUME} (nfs4)")),
            "{detail}"
        );
    }

    #[tokio::test]
    async fn a_pod_whose_volume_cannot_be_unmounted_names_its_user_unless_that_is_another_tenant() {
        for (pod, who) in [
            (None, "backup"),
            (Some("other"), "a process of another pod"),
        ] {
            let mut node = node_with_volume();
            node.process(30, "backup", 'S', 1, pod);
            node.link("/proc/30/fd/5", &format!("{VOLUME}/file"));
            list(&node, 200, &json!({"terminated": {}}));
            let detail = node.expect(STUCK.name, Raised, "").await.detail.unwrap();
            assert!(
                detail.ends_with(&format!("; {who} (PID 30) keeps {VOLUME} (nfs4) busy")),
                "{detail}"
            );
            node.write("/proc/1/mountinfo", "1 0 8:1 / / rw - ext4 a rw\n");
            node.expect(STUCK.name, Ok, "").await;
        }
    }

    #[tokio::test]
    async fn the_deadline_is_read_on_the_api_servers_clock() {
        let mut node = Node::checking("stuckPods");
        list(&node, 3600, &json!({"running": {}}));
        let behind = Timestamp::now() - Duration::from_hours(1);
        node.cluster
            .send_modify(|view| view.api_date = Some((behind, host::uptime())));
        node.expect(STUCK.name, Ok, "").await;
    }
}
