//! The host checks: what can be polled of a node without any other program.

mod clock;
mod conntrack;
mod disk_space;
mod endpoint;
mod file_handles;
mod kubelet;
mod pids;
mod pressure;
mod processes;
mod restarts;
mod runtime;
mod sight;
mod spec;
mod stuck_tasks;
#[cfg(test)]
mod tests;
mod zombies;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use self::{endpoint::Endpoint, sight::Sight, spec::Spec};
use crate::{
    host::{Host, detached::Detached},
    model::{
        check::Check,
        finding::{Finding, Verdict},
        plan::{Plan, Probe, Task},
        rule::{ConditionSpec, Rule, RuleId},
        time::show_duration,
    },
};

const SPECS: [&Spec; 11] = [
    &pids::SPEC,
    &file_handles::SPEC,
    &conntrack::SPEC,
    &disk_space::SPEC,
    &pressure::SPEC,
    &clock::SPEC,
    &kubelet::SPEC,
    &runtime::SPEC,
    &restarts::SPEC,
    &stuck_tasks::SPEC,
    &zombies::SPEC,
];

pub const NAMES: [&str; 11] = {
    let mut names = [""; SPECS.len()];
    let mut at = 0;
    while at < SPECS.len() {
        names[at] = SPECS[at].name;
        at += 1;
    }
    names
};

/// For this long after boot, what has not worked yet is Unknown and not a problem.
const BOOT_GRACE: Duration = Duration::from_mins(5);
/// A first run is all that `nodevigil check` makes, and someone waits for it. What is slower is
/// Unknown. The kubelet and the runtime always get [`TIMEOUT`], since their silence is a problem.
const FIRST_PATIENCE: Duration = Duration::from_millis(700);
/// A busy node is slow without being broken.
const TIMEOUT: Duration = Duration::from_secs(5);

/// What a user may set of one check. The rest has the check's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// For `kubelet`: its health port.
    pub address: Option<SocketAddr>,
    /// For `runtime`: its CRI socket.
    pub socket: Option<PathBuf>,
    pub interval: Option<Duration>,
    pub threshold: Option<f64>,
    pub failures: Option<u32>,
}

/// Reads a threshold of the check `name`.
pub fn parse_threshold(name: &str, text: &str) -> Result<f64, String> {
    let spec = SPECS.iter().find(|spec| spec.name == name);
    let threshold = spec.and_then(|spec| spec.threshold);
    threshold
        .ok_or_else(|| format!("the check {name} has no threshold"))?
        .parse(text)
}

/// The rules, conditions and probes of the checks that have an entry in `settings`.
pub fn plan(settings: &BTreeMap<&str, Settings>) -> Plan {
    let mut plan = Plan::default();
    for spec in SPECS {
        let Some(settings) = settings.get(spec.name) else {
            continue;
        };
        for reason in spec.reasons {
            plan.rules.push(Rule {
                condition: reason.condition.map(|condition| condition.kind.to_owned()),
                failures: settings.failures.unwrap_or(spec.failures),
                ..Rule::new(&reason.id(), spec.name, reason.name)
            });
            let condition = reason.condition.map(ConditionSpec::from);
            let new = condition.filter(|condition| !plan.conditions.contains(condition));
            plan.conditions.extend(new);
        }
    }
    plan.probes = probes(settings);
    plan
}

fn probes(settings: &BTreeMap<&str, Settings>) -> Vec<Probe> {
    let interval = |spec: &Spec| Some(settings.get(spec.name)?.interval.unwrap_or(spec.interval));
    let threshold = |spec: &Spec| {
        let default = spec.threshold?.default;
        Some(settings.get(spec.name)?.threshold.unwrap_or(default))
    };
    let probe = |spec: &Spec, check: &dyn Fn(f64) -> Check| {
        Some(Probe {
            name: spec.name.into(),
            interval: interval(spec)?,
            task: Task::Check(check(threshold(spec).unwrap_or_default())),
        })
    };
    let scan_intervals = [&stuck_tasks::SPEC, &zombies::SPEC].map(interval);
    let scan = scan_intervals
        .into_iter()
        .flatten()
        .min()
        .map(|request| Probe {
            name: "processes".into(),
            interval: request.max(processes::MIN_INTERVAL),
            task: Task::Check(Check::Processes {
                stuck: threshold(&stuck_tasks::SPEC),
                zombies: threshold(&zombies::SPEC),
            }),
        });
    let probes = [
        probe(&pids::SPEC, &|percent| Check::Pids { percent }),
        probe(&file_handles::SPEC, &|percent| Check::FileHandles {
            percent,
        }),
        probe(&conntrack::SPEC, &|percent| Check::Conntrack { percent }),
        probe(&disk_space::SPEC, &|percent| Check::DiskSpace { percent }),
        probe(&pressure::SPEC, &|percent| Check::Pressure { percent }),
        probe(&clock::SPEC, &|hours| Check::Clock { hours }),
        probe(&kubelet::SPEC, &|_| Check::Kubelet {
            address: settings[kubelet::SPEC.name].address,
            registered: false,
        }),
        probe(&runtime::SPEC, &|_| Check::Runtime {
            socket: settings[runtime::SPEC.name].socket.clone(),
            registered: false,
        }),
        probe(&restarts::SPEC, &|starts| Check::Restarts { starts }),
        scan,
    ];
    probes.into_iter().flatten().collect()
}

/// One check, and what it remembers from run to run.
pub struct Runner {
    check: Check,
    sight: Sight,
    /// The rules that have been Ok, which ends their boot grace.
    passed: Vec<RuleId>,
    endpoint: Endpoint,
    clock: clock::Memory,
    starts: restarts::Memory,
    blocked: stuck_tasks::Blocked,
}

impl Runner {
    pub fn new(check: &Check, host: &Host) -> Self {
        Self {
            check: check.clone(),
            sight: Sight {
                host: host.clone(),
                timeout: match check {
                    Check::Kubelet { .. } | Check::Runtime { .. } => TIMEOUT,
                    _ => FIRST_PATIENCE,
                },
                detached: Detached::default(),
            },
            passed: Vec::new(),
            endpoint: Endpoint::default(),
            clock: clock::Memory::default(),
            starts: restarts::Memory::default(),
            blocked: stuck_tasks::Blocked::default(),
        }
    }

    /// Gives the first run as long as later ones, for an agent that nobody waits on.
    pub fn patient(mut self) -> Self {
        self.sight.timeout = TIMEOUT;
        self
    }

    /// Gives at least one finding for each of the check's rules.
    pub async fn run(&mut self) -> Vec<Finding> {
        let sight = &mut self.sight;
        let mut findings = match self.check {
            Check::Pids { percent } => vec![pids::run(&sight.host, percent)],
            Check::FileHandles { percent } => vec![file_handles::run(&sight.host, percent)],
            Check::Conntrack { percent } => vec![conntrack::run(&sight.host, percent)],
            Check::DiskSpace { percent } => disk_space::run(sight, percent).await,
            Check::Pressure { percent } => pressure::run(&sight.host, percent),
            Check::Clock { hours } => vec![clock::run(sight, &mut self.clock, hours).await],
            Check::Kubelet {
                address,
                registered,
            } => {
                vec![kubelet::run(sight, &mut self.endpoint, address, registered).await]
            }
            Check::Runtime {
                ref socket,
                registered,
            } => {
                vec![runtime::run(sight, &mut self.endpoint, socket.clone(), registered).await]
            }
            Check::Restarts { starts } => restarts::run(sight, &self.starts, starts).await,
            Check::Processes { stuck, zombies } => {
                processes::run(sight, &mut self.blocked, stuck, zombies).await
            }
        };
        sight.timeout = sight.timeout.max(TIMEOUT);
        for finding in &mut findings {
            self.allow_for_boot(finding);
        }
        for finding in &findings {
            if finding.verdict == Verdict::Ok && !self.passed.contains(&finding.rule) {
                self.passed.push(finding.rule.clone());
            }
        }
        findings
    }

    fn allow_for_boot(&self, finding: &mut Finding) {
        if finding.verdict == Verdict::Raised
            && !self.passed.contains(&finding.rule)
            && let Some(uptime) = self.sight.host.uptime().filter(|up| *up < BOOT_GRACE)
        {
            let uptime = show_duration(uptime);
            finding.verdict = Verdict::Unknown;
            finding.message = format!("the node booted only {uptime} ago: {}", finding.message);
        }
    }
}
