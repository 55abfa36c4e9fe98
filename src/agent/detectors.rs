//! Keeps the log readers, probes and static pod sources that the state asks for running.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::task::{AbortHandle, JoinSet};

use crate::{
    host::Host,
    logs::Follower,
    model::{
        input::Inputs,
        plan::{LogSource, Plan},
        pod::PodSources,
    },
    pods::sources::StaticSources,
    probes::Scheduler,
    state::State,
};

pub struct Detectors {
    host: Host,
    node_name: String,
    inputs: Inputs,
    /// The plan that the readers follow.
    plan: Option<Arc<Plan>>,
    /// Each with its watchdog.
    followers: BTreeMap<Arc<str>, (LogSource, Follower, AbortHandle)>,
    scheduler: Scheduler,
    /// The version of the pods that the checks have.
    pods_version: Option<u64>,
    /// With the kubelet's minor version, by which manifests are judged.
    static_pods: Option<((PodSources, Option<u32>), StaticSources)>,
}

impl Detectors {
    pub fn new(host: Host, node_name: &str, inputs: Inputs) -> io::Result<Self> {
        let scheduler = Scheduler::new(&host, node_name, inputs.clone())?;
        Ok(Self {
            host,
            node_name: node_name.to_owned(),
            inputs,
            plan: None,
            followers: BTreeMap::new(),
            scheduler,
            static_pods: None,
            pods_version: None,
        })
    }

    /// Tells the checks of the cluster. Of the API server's `Date`s, only the first wakes any.
    pub fn show_cluster(&mut self, state: &State, api_date: Option<(Timestamp, Duration)>) {
        let has_kubelet = state.node().is_some_and(|node| node.has_kubelet());
        let version = Some(state.pods.api_version());
        let has_new_pods = std::mem::replace(&mut self.pods_version, version) != version;
        self.scheduler.cluster.send_if_modified(|view| {
            let had_date = std::mem::replace(&mut view.api_date, api_date).is_some();
            view.has_ipv6 = state.node().is_some_and(|node| node.has_ipv6());
            if has_new_pods {
                view.pods = state.pods.for_checks();
            }
            std::mem::replace(&mut view.has_kubelet, has_kubelet) != has_kubelet
                || has_new_pods
                || had_date != api_date.is_some()
        });
    }

    /// Fails only if a thread or a pipe cannot be had. The next call tries again.
    pub fn follow(&mut self, state: &State, tasks: &mut JoinSet<()>) -> io::Result<()> {
        self.scheduler.run_only(&state.probes(), tasks);
        if !self
            .plan
            .as_ref()
            .is_some_and(|plan| Arc::ptr_eq(plan, &state.plan))
        {
            self.follow_logs(state, tasks)?;
            self.plan = Some(state.plan.clone());
        }
        let sources = &state.plan.settings.pods;
        let running = self.static_pods.as_ref().map(|(setup, _)| setup);
        let minor = state
            .node()
            .and_then(|node| node.kubelet_minor())
            .or(running.and_then(|(_, minor)| *minor));
        if !sources.static_pods {
            self.static_pods = None;
        } else if running
            .is_none_or(|(old_sources, old_minor)| (old_sources, *old_minor) != (sources, minor))
        {
            let started = StaticSources::start(
                sources,
                &self.node_name,
                minor,
                &self.host,
                self.inputs.clone(),
            )?;
            self.static_pods = Some(((sources.clone(), minor), started));
        }
        Ok(())
    }

    fn follow_logs(&mut self, state: &State, tasks: &mut JoinSet<()>) -> io::Result<()> {
        let logs = &state.plan.logs;
        let is_gone = |name: &Arc<str>, (source, ..): &mut (LogSource, _, _)| {
            !(logs.iter()).any(|log| log.name == *name && log.source == *source)
        };
        for (_, (.., watchdog)) in self.followers.extract_if(.., is_gone) {
            watchdog.abort();
        }
        for log in logs {
            let assignment = &state.problems.logs[&log.name].assignment;
            if let Some((_, follower, _)) = self.followers.get(&log.name) {
                follower.update(log, &assignment.review);
            } else {
                let (follower, watchdog) =
                    Follower::start(log, assignment, &self.host, self.inputs.clone())?;
                let running = (log.source.clone(), follower, tasks.spawn(watchdog));
                self.followers.insert(log.name.clone(), running);
            }
        }
        Ok(())
    }

    /// Plugins are killed as their tasks are dropped.
    pub fn stop(mut self, tasks: &mut JoinSet<()>) {
        self.scheduler.run_only(&[], tasks);
        for (.., watchdog) in self.followers.values() {
            watchdog.abort();
        }
    }
}
