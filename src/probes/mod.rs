//! The one scheduler of all that is polled.

use std::{io, time::Duration};

use tokio::{
    task::{AbortHandle, JoinSet},
    time::{MissedTickBehavior, interval},
};

mod requirement;

use crate::{checks, kernel, plugins};
use crate::{
    host::{Host, detached::Detached},
    model::{
        gate::Target,
        input::{Input, Inputs},
        plan::{Probe, Task},
        recheck::{Claim, Recheck},
        rule::RuleId,
    },
};

const RECHECK_DEADLINE: Duration = Duration::from_secs(5);

pub struct Scheduler {
    host: Host,
    inputs: Inputs,
    plugins: plugins::Plugins,
    running: Vec<(Probe, AbortHandle)>,
}

impl Scheduler {
    pub fn new(host: Host, inputs: Inputs) -> io::Result<Self> {
        Ok(Self {
            host,
            inputs,
            plugins: plugins::Plugins::new()?,
            running: Vec::new(),
        })
    }

    /// Starts each new probe at once, stops those that are gone, and leaves the rest in their stride.
    pub fn run_only(&mut self, mut probes: Vec<Probe>, tasks: &mut JoinSet<()>) {
        self.running.retain(|(probe, task)| {
            let wanted = probes
                .iter()
                .position(|wanted| wanted == probe)
                .map(|at| probes.remove(at));
            if wanted.is_none() {
                task.abort();
            }
            wanted.is_some()
        });
        for probe in probes {
            let runner = Runner::new(&probe.task, &self.host, &self.plugins).patient();
            let task = tasks.spawn(repeat(runner, probe.interval, self.inputs.clone()));
            self.running.push((probe, task));
        }
    }
}

async fn repeat(mut runner: Runner, every: Duration, inputs: Inputs) {
    let mut ticks = interval(every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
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
    MountTable {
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
    pub fn new(task: &Task, host: &Host, plugins: &plugins::Plugins) -> Self {
        let (host, call) = (host.clone(), Detached::default());
        match task.clone() {
            Task::Check(check) => Self::Check(Box::new(checks::Runner::new(&check, &host))),
            Task::Plugin(plugin) => Self::Plugin(plugins.runner(&plugin)),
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
            Task::MountTable => Self::MountTable { host, call },
            Task::Requirement { gate, target } => Self::Requirement {
                gate,
                target,
                host,
                call,
            },
        }
    }

    fn patient(self) -> Self {
        match self {
            Self::Check(check) => Self::Check(Box::new(check.patient())),
            other => other,
        }
    }

    /// Nothing if a re-check finds the problem still there, or cannot tell.
    pub async fn run(&mut self) -> Option<Input> {
        match self {
            Self::Check(check) => Some(Input::Polled(check.run().await)),
            Self::Plugin(plugin) => Some(Input::Polled(vec![plugin.run().await])),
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
            Self::MountTable { host, call } => {
                let host = host.clone();
                let seen = call.run(RECHECK_DEADLINE, move || kernel::mount_table::look(&host));
                Some(Input::MountTable(seen.await.flatten().unwrap_or_default()))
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
