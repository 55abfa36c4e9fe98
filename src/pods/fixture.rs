//! Pods as the API server writes them, and a tracker to feed them to, for tests.

use serde_json::{Value, json};

use super::{Pods, decode};
use crate::{
    history::pods::{Line, Operation, Snapshot},
    model::{
        finding::{Finding, Verdict},
        pod::{Pod, PodInput, PodSources, Source},
        time::Now,
    },
};

pub const NODE: &str = "node-a";

/// A running pod that is not Ready, with the UID `uid-NAME`.
pub fn api_pod(name: &str) -> Value {
    json!({
        "metadata": {"namespace": "default", "name": name, "uid": format!("uid-{name}")},
        "spec": {"nodeName": NODE, "containers": [{"name": "c", "image": "example.com/demo:1"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]},
    })
}

/// The mirror of the static pod `name`, whose manifest the kubelet hashed to `hash`.
pub fn mirror_pod(name: &str, hash: &str, image: &str) -> Value {
    let mut pod = api_pod(&format!("{name}-{NODE}"));
    pod["metadata"]["uid"] = json!(format!("mirror-{hash}"));
    pod["metadata"]["ownerReferences"] =
        json!([{"kind": "Node", "name": NODE, "controller": true}]);
    pod["metadata"]["annotations"] = json!({
        "kubernetes.io/config.mirror": hash,
        "kubernetes.io/config.hash": hash,
        "kubernetes.io/config.source": "file",
    });
    pod["spec"]["containers"][0]["image"] = json!(image);
    pod["status"]["conditions"][0]["status"] = json!("True");
    pod
}

/// A copy of `pod` with `value` at `path`, whose steps are separated by spaces.
pub fn with(pod: &Value, path: &str, value: Value) -> Value {
    let mut pod = pod.clone();
    let place = path
        .split(' ')
        .fold(&mut pod, |at, step| match step.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[step],
        });
    *place = value;
    pod
}

pub fn slim(pod: &Value) -> Pod {
    decode(&pod.to_string()).unwrap()
}

/// It ends inside the container, so that a test can add fields to that or to the spec.
pub fn manifest(name: &str, image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\n\
         spec:\n  containers:\n  - name: c\n    image: {image}\n"
    )
}

pub struct Tracker {
    pub pods: Pods,
    pub now: Now,
    pub kubelet_healthy: bool,
    /// Each rule's last result, as the owner of the state keeps them.
    pub results: Vec<Finding>,
    /// All that the record has been given.
    pub lines: Vec<(Source, Line)>,
}

impl Tracker {
    pub fn following(sources: &PodSources) -> Self {
        let now = Now::at(1000);
        let mut pods = Pods::new(NODE, super::MirrorMemory::default());
        pods.configure(sources, now);
        Self {
            pods,
            now,
            kubelet_healthy: true,
            results: Vec::new(),
            lines: Vec::new(),
        }
    }

    pub fn new() -> Self {
        Self::following(&PodSources {
            static_pods: true,
            api: true,
            ..PodSources::default()
        })
    }

    /// Returns the input's operations, such as `ADD web`.
    pub fn step(&mut self, input: PodInput) -> Vec<String> {
        let before = self.operations().len();
        self.pods.step(input, self.now);
        self.review();
        let new = self.operations().into_iter().skip(before);
        new.map(|it| format!("{} {}", it.op, it.pod.name)).collect()
    }

    pub fn operations(&self) -> Vec<&Operation> {
        let entries = self.lines.iter().filter_map(|(_, line)| match line {
            Line::Operation(stored) => Some(&stored.entry),
            _ => None,
        });
        entries.collect()
    }

    /// The agent starts again, with what it has saved.
    pub fn restarted(&self) -> Self {
        self.restarted_following(&self.pods.sources)
    }

    pub fn restarted_following(&self, sources: &PodSources) -> Self {
        let mut snapshots: [Snapshot; 3] = Default::default();
        for (source, line) in &self.lines {
            snapshots[*source as usize].take(serde_json::from_slice(&line.to_json()).unwrap());
        }
        let mut next = Self {
            now: self.now,
            lines: self.lines.clone(),
            ..Self::following(sources)
        };
        next.pods.memory = serde_json::from_value(json!(self.pods.memory())).unwrap();
        next.pods.recall(snapshots, self.now);
        next
    }

    /// Those since the last call, each as `REASON: MESSAGE`.
    pub fn events(&mut self) -> Vec<String> {
        let notices = self.pods.take_notices().into_iter();
        notices
            .map(|it| format!("{}: {}", it.reason, it.message))
            .collect()
    }

    pub fn list(&mut self, pods: &[&Value]) -> Vec<String> {
        self.step(PodInput::ApiListed {
            pods: pods.iter().copied().map(slim).collect(),
            undecodable: Vec::new(),
        })
    }

    pub fn change(&mut self, pod: &Value) -> Vec<String> {
        self.step(PodInput::ApiChanged(Box::new(slim(pod))))
    }

    pub fn delete(&mut self, pod: &Value) -> Vec<String> {
        let uid = slim(pod).uid;
        self.step(PodInput::ApiGone { uid })
    }

    pub fn review(&mut self) {
        if let Some(findings) = self.pods.review(Some(self.kubelet_healthy), self.now) {
            self.results
                .retain(|old| findings.iter().all(|new| new.rule != old.rule));
            self.results.extend(findings);
        }
        self.lines.extend(self.pods.take_lines());
    }

    /// Lets time pass, with a review at each deadline and at no other moment.
    pub fn wait(&mut self, seconds: u64) {
        let end = Now::at(self.now.uptime.as_secs() + seconds);
        while let Some(deadline) = self.pods.next_deadline().filter(|at| *at <= end.uptime) {
            assert!(deadline > self.now.uptime, "a deadline that has passed");
            self.now = Now::at(deadline.as_secs());
            self.review();
        }
        self.now = end;
    }

    /// Each raised rule and key, such as `ManifestRefused a.yaml`.
    pub fn raised(&self) -> Vec<String> {
        (self.results.iter())
            .filter(|finding| finding.verdict == Verdict::Raised)
            .map(|finding| format!("{} {}", rule_name(finding), finding.subject.key))
            .collect()
    }

    pub fn result(&self, rule: &str) -> Option<&Finding> {
        self.results
            .iter()
            .find(|finding| rule_name(finding) == rule)
    }

    pub fn verdict(&self, rule: &str) -> Option<Verdict> {
        self.result(rule).map(|finding| finding.verdict)
    }

    pub fn rows(&self) -> Vec<Value> {
        serde_json::from_value(json!(self.pods.list())).unwrap()
    }
}

fn rule_name(finding: &Finding) -> &str {
    finding.rule.trim_start_matches("staticPods/")
}

pub const NOTHING: [&str; 0] = [];
