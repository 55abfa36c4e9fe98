//! Pods whose containers still run long after their deletion deadline.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host,
    model::{
        cluster_view::{ApiPods, ClusterView},
        finding::{Attribution, ContainerRef, Finding, Verdict},
        options::CheckOption,
        pod::Pod,
        time::show_duration,
    },
};

/// A pod can do this to itself, as by hanging on its own volume.
const STUCK: Reason = Reason {
    name: "PodStuckTerminating",
    condition: None,
    attribution: Attribution::UNVERIFIED,
};
const THRESHOLD: CheckOption<Duration> = CheckOption::duration("threshold");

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
        })
    },
};

struct StuckPods {
    threshold: Duration,
    /// The [`deadlines`] of the last run.
    judged: Option<Vec<Timestamp>>,
    /// The uptime at which the next pod passes the threshold.
    next_due: Option<Duration>,
}

impl Check for StuckPods {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (cluster, now) = (cx.cluster(), host::now());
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
            let mut findings: Vec<_> = pods
                .iter()
                .filter_map(|pod| self.judge(pod, api_time))
                .collect();
            if findings.is_empty() {
                findings.push(STUCK.finding(Verdict::Ok, "no pod is stuck terminating"));
            }
            Ok(findings)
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
    fn judge(&self, pod: &Pod, now: Timestamp) -> Option<Finding> {
        let overdue = Duration::try_from(now.duration_since(deadline(pod)?)).ok();
        let overdue = overdue.filter(|overdue| *overdue >= self.threshold)?;
        let container = pod.containers.iter().find(|container| container.is_running);
        let mut finding = STUCK.finding(Verdict::Raised, "Termination is overdue");
        finding.detail = Some(format!(
            "it still runs {} after the deletion deadline (threshold {})",
            show_duration(overdue),
            show_duration(self.threshold)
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

/// Nothing for a pod that only a finalizer keeps, or for a mirror, whose deletion stops no container.
fn deadline(pod: &Pod) -> Option<Timestamp> {
    let runs = || pod.containers.iter().any(|container| container.is_running);
    (pod.deletion_deadline).filter(|_| pod.mirror.is_none() && !pod.has_finished() && runs())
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
