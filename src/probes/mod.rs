//! The one scheduler of all that is polled.

use std::{collections::BTreeMap, io, time::Duration};

use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::{MissedTickBehavior, interval},
};

mod requirement;

use crate::{checks, kernel, plugins, pods::sources::Runtime};
use crate::{
    host::{self, Host, detached::Detached},
    model::{
        cluster_view::ClusterView,
        gate::Target,
        input::{Input, Inputs, Poll},
        plan::{Probe, Task},
        recheck::{Claim, Recheck},
        rule::RuleId,
    },
};

const RECHECK_DEADLINE: Duration = Duration::from_secs(5);

pub struct Scheduler {
    inputs: Inputs,
    plugins: plugins::Plugins,
    running: Vec<(Probe, AbortHandle)>,
    /// What the checks read of the cluster.
    pub cluster: watch::Sender<ClusterView>,
    shared: checks::Shared,
}

impl Scheduler {
    pub fn new(host: &Host, node_name: &str, inputs: Inputs) -> io::Result<Self> {
        let (cluster, plugins) = (watch::Sender::default(), plugins::Plugins::new()?);
        Ok(Self {
            shared: checks::Shared::new(host, node_name, cluster.subscribe(), &plugins),
            inputs,
            plugins,
            running: Vec::new(),
            cluster,
        })
    }

    /// Starts each new probe at once, stops those that are gone, and leaves the rest on their schedule.
    pub fn run_only(&mut self, probes: &[Probe], tasks: &mut JoinSet<()>) {
        let mut new: BTreeMap<_, _> = probes.iter().map(|probe| (&probe.name, probe)).collect();
        self.running.retain(|(probe, task)| {
            let is_wanted = new.get(&probe.name) == Some(&probe);
            if is_wanted {
                new.remove(&probe.name);
            } else {
                task.abort();
            }
            is_wanted
        });
        for probe in probes.iter().filter(|probe| new.contains_key(&probe.name)) {
            let runner = Runner::new(probe, &self.shared, &self.plugins);
            let task = tasks.spawn(repeat(runner, probe.interval, self.inputs.clone()));
            self.running.push((probe.clone(), task));
        }
    }
}

async fn repeat(mut runner: Runner, every: Duration, inputs: Inputs) {
    let mut ticks = interval(every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick() => {}
            () = runner.woken() => {}
        }
        // Boxed, so that a probe at rest does not hold the memory of its largest run.
        if let Some(input) = Box::pin(runner.run()).await {
            let _ = inputs.send(input).await;
        }
    }
}

/// A probe, with what it remembers between runs.
pub enum Runner {
    Check(Box<checks::Runner>),
    Plugin(plugins::Runner),
    Sandboxes(Runtime),
    Recheck {
        rule: RuleId,
        key: String,
        what: Recheck,
        host: Host,
        call: Detached,
    },
    Judge {
        rule: RuleId,
        key: String,
        claim: Claim,
        host: Host,
        call: Detached,
    },
    Requirement {
        gate: String,
        target: Target,
        host: Host,
        call: Detached,
    },
}

impl Runner {
    pub fn new(probe: &Probe, shared: &checks::Shared, plugins: &plugins::Plugins) -> Self {
        let (host, call) = (shared.host.clone(), Detached::sharing(&shared.host));
        match probe.task.clone() {
            Task::Check { name, options } => {
                let spec = checks::find(name).expect("a plan has only checks of the registry");
                let cx = checks::CheckContext::new(shared.clone(), probe.interval);
                Self::Check(Box::new(checks::Runner::new(spec, &options, cx)))
            }
            Task::Plugin(plugin) => Self::Plugin(plugins.runner(&plugin)),
            Task::Sandboxes { socket, pods } => Self::Sandboxes(Runtime::new(host, socket, pods)),
            Task::Recheck { rule, key, what } => Self::Recheck {
                rule,
                key,
                what,
                host,
                call,
            },
            Task::Judge { rule, key, claim } => Self::Judge {
                rule,
                key,
                claim,
                host,
                call,
            },
            Task::Requirement { gate, target } => Self::Requirement {
                gate,
                target,
                host,
                call,
            },
        }
    }

    /// Ends when the probe asks to run before its interval is over.
    async fn woken(&mut self) {
        match self {
            Self::Check(check) => check.woken().await,
            _ => std::future::pending().await,
        }
    }

    /// Nothing if a re-check finds the problem still there, or cannot tell.
    pub async fn run(&mut self) -> Option<Input> {
        match self {
            Self::Check(check) => Some(Input::Polled(check.run().await)),
            Self::Sandboxes(runtime) => Some(Input::Pods(runtime.look().await)),
            Self::Plugin(plugin) => {
                let began = host::uptime();
                let findings = vec![plugin.run().await];
                let took = host::uptime().saturating_sub(began);
                Some(Input::Polled(Poll {
                    findings,
                    took,
                    ..Poll::default()
                }))
            }
            Self::Recheck {
                rule,
                key,
                what,
                host,
                call,
            } => {
                let (host, what) = (host.clone(), what.clone());
                let over = call
                    .run(RECHECK_DEADLINE, move || kernel::is_over(&host, &what))
                    .await;
                matches!(over, Ok(Ok(true))).then(|| Input::Recovered {
                    rule: rule.clone(),
                    key: key.clone(),
                })
            }
            Self::Judge {
                rule,
                key,
                claim,
                host,
                call,
            } => {
                let (host, claim) = (host.clone(), claim.clone());
                let judged = call.run(RECHECK_DEADLINE, move || kernel::judge(&host, &claim));
                Some(Input::Judged {
                    ownership: judged.await.ok()?.ok()?,
                    rule: rule.clone(),
                    key: key.clone(),
                })
            }
            Self::Requirement {
                gate,
                target,
                host,
                call,
            } => {
                let answer = requirement::look(target, host, call).await;
                Some(Input::Answered {
                    gate: gate.clone(),
                    target: target.clone(),
                    answer,
                })
            }
        }
    }
}
