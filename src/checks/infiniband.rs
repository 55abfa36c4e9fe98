//! InfiniBand, RoCE and EFA ports that were active in this boot and are not, or that flap.
//! Ports with no cable are down all along, and raise nothing.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, NoResult, attribute, entries, malformed},
    spec::{Check, CheckResult, CheckSpec, Delay, Reason},
};
use crate::{
    host::{self, Host, pci},
    model::{
        builtin_conditions::NETWORK_PROBLEM,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
        time::show_duration,
    },
};

const DOWN: Reason = Reason::new("InfinibandPortDown", Attribution::NODE).raises(&NETWORK_PROBLEM);
const FLAPPING: Reason =
    Reason::new("InfinibandPortFlapping", Attribution::NODE).delay(Delay::None);
const EXPECTED: CheckOption<f64> = CheckOption::count("expected", "ports", 1000);
const CLASS: &str = "/sys/class/infiniband";
/// Holds each port that has been active, as `DEVICE NUMBER PCI-ADDRESS`.
const WAS_ACTIVE: &str = "infiniband";
const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_mins(10);
const MAX_FLAPS: usize = 1000;

pub static SPEC: CheckSpec = CheckSpec {
    name: "infiniband",
    interval: Duration::from_secs(15),
    min_interval: Duration::ZERO,
    // A link takes up to half a minute to train and to be given its address.
    failures: 4,
    reasons: &[DOWN, FLAPPING],
    keys: &[EXPECTED.key],
    build: |options| {
        Box::new(Infiniband {
            expected: options.get(&EXPECTED),
            histories: BTreeMap::new(),
        })
    },
};

struct Infiniband {
    expected: Option<f64>,
    /// By port's mark.
    histories: BTreeMap<String, History>,
}

#[derive(Default)]
struct History {
    was_down: bool,
    /// Its `link_downed` when it was last active.
    downs: Option<u64>,
    /// The uptimes at which it came back.
    returns: VecDeque<Duration>,
}

struct Port {
    mark: String,
    /// Such as `DOWN (Polling)`. Nothing while it is active.
    trouble: Option<String>,
    downs: Option<u64>,
    /// A pod that holds it can set it down.
    is_lent: bool,
}

impl Check for Infiniband {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let mut known = cx.remembered(WAS_ACTIVE);
            // Each read of a restricted function's counters puts an error in the kernel's log.
            let uncounted = self.histories.iter().filter(|(_, it)| it.downs.is_none());
            let uncounted: BTreeSet<_> = uncounted.map(|(mark, _)| mark.clone()).collect();
            let look = move |host: &Host| {
                let ports = read_ports(host, &uncounted)?;
                known.retain(|mark| is_still_the_nodes(host, mark, &ports));
                Ok((ports, known))
            };
            let (ports, mut known) = cx.blocking(CLASS, look).await.flatten()?;
            let active = ports
                .iter()
                .filter(|it| it.trouble.is_none() && !it.is_lent);
            let new: Vec<_> = active
                .map(|it| it.mark.clone())
                .filter(|it| !known.contains(it))
                .collect();
            known.extend(new);
            cx.remember(WAS_ACTIVE, &known);
            if ports.is_empty() && known.is_empty() && self.expected.is_none() {
                return Err(NoResult::NotApplicable(
                    "there is no InfiniBand port".into(),
                ));
            }
            Ok(self.judge(&ports, &known, host::uptime()))
        })
    }
}

impl Infiniband {
    fn judge(&mut self, ports: &[Port], known: &[String], now: Duration) -> Vec<Finding> {
        self.histories.retain(|mark, _| known.contains(mark));
        let (mut down, mut flapping) = (Vec::new(), Vec::new());
        for mark in known {
            let (name, port) = (name(mark), ports.iter().find(|port| port.mark == *mark));
            let trouble = port.map_or(Some("gone"), |port| port.trouble.as_deref());
            if let Some(trouble) = trouble {
                let message = format!("{name} was active, and is {trouble}");
                down.push(DOWN.finding(Verdict::Raised, &message).about(&name));
                self.histories
                    .get_mut(mark)
                    .into_iter()
                    .for_each(|it| it.was_down = true);
            }
            let history = match port.filter(|_| trouble.is_none()) {
                Some(port) => Some(
                    self.histories
                        .entry(mark.clone())
                        .or_default()
                        .note_active(port.downs, now),
                ),
                None => self.histories.get_mut(mark),
            };
            let flaps = history.map_or(0, |it| it.flaps(now));
            let message = format!(
                "{name} went down and came back {flaps} times in {}",
                show_duration(FLAP_WINDOW)
            );
            flapping.extend((flaps > 0).then(|| {
                FLAPPING
                    .judge(flaps as f64, FLAPS as f64, &message)
                    .about(&name)
            }));
        }
        let working = ports
            .iter()
            .filter(|it| it.trouble.is_none() || it.is_lent)
            .count();
        if let Some(expected) = self
            .expected
            .filter(|it| ((working + down.len()) as f64) < *it)
        {
            let idle = ports
                .iter()
                .filter_map(|it| Some(format!("; {} is {}", name(&it.mark), it.trouble.as_ref()?)));
            let message = format!(
                "{working} of the {expected} expected InfiniBand ports are active{}",
                idle.collect::<String>()
            );
            down.push(DOWN.finding(Verdict::Raised, &message).about("expected"));
        }
        [
            DOWN.or_ok(down, &format!("active ports: {working}")),
            FLAPPING.or_ok(flapping, "no port flaps"),
        ]
        .concat()
    }
}

impl History {
    /// The counter has the losses that came and went between two looks. It may have been reset.
    fn note_active(&mut self, downs: Option<u64>, now: Duration) -> &mut Self {
        let counted = downs
            .zip(self.downs)
            .map_or(0, |(new, old)| new.saturating_sub(old));
        let returns = usize::try_from(counted)
            .unwrap_or(MAX_FLAPS)
            .max(self.was_down.into());
        let room = MAX_FLAPS - self.returns.len();
        self.returns
            .extend(std::iter::repeat_n(now, returns.min(room)));
        (self.was_down, self.downs) = (false, downs);
        self
    }

    fn flaps(&mut self, now: Duration) -> usize {
        self.returns.retain(|time| now < *time + FLAP_WINDOW);
        self.returns.len()
    }
}

fn name(mark: &str) -> String {
    let mut parts = mark.split(' ');
    let mut next = || parts.next().unwrap_or_default();
    format!("{} port {}", next(), next())
}

/// A device that is still on the bus was renamed, bonded or given to a pod, or its driver is being replaced.
fn is_still_the_nodes(host: &Host, mark: &str, ports: &[Port]) -> bool {
    if let Some(port) = ports.iter().find(|port| port.mark == mark) {
        return !port.is_lent;
    }
    let address = mark.rsplit(' ').next().unwrap_or_default();
    address.is_empty() || !host.may_have(format!("{}/{address}", pci::DEVICES))
}

fn read_ports(host: &Host, uncounted: &BTreeSet<String>) -> Result<Vec<Port>, NoResult> {
    let mut ports = Vec::new();
    for device in entries(host, CLASS)? {
        let folder = format!("{CLASS}/{device}");
        let hardware = format!("{folder}/device");
        // Virtual functions are the pods', and a device with a `parent` is made in software.
        if pci::is_virtual_function(host, &hardware) || host.may_have(format!("{folder}/parent")) {
            continue;
        }
        let address = pci::link_name(host, &folder, "device").unwrap_or_default();
        let interfaces = format!("{hardware}/net");
        let has_lost_its_interface =
            host.may_have(&interfaces) && entries(host, &interfaces)?.is_empty();
        for number in entries(host, &format!("{folder}/ports"))? {
            let path = |name| format!("{folder}/ports/{number}/{name}");
            let Some(state) = state(host, &path("state"))? else {
                continue;
            };
            let mark = format!("{device} {number} {address}");
            let is_active = state.starts_with("ACTIVE");
            let trouble = (!is_active).then(|| match self::state(host, &path("phys_state")) {
                Ok(Some(physical)) => format!("{state} ({physical})"),
                _ => state,
            });
            let downs = || {
                attribute(host, &path("counters/link_downed"))
                    .ok()??
                    .parse()
                    .ok()
            };
            ports.push(Port {
                downs: (is_active && !uncounted.contains(&mark))
                    .then(downs)
                    .flatten(),
                is_lent: has_lost_its_interface
                    && attribute(host, &path("link_layer"))?.is_some_and(|it| it == "Ethernet"),
                mark,
                trouble,
            });
        }
    }
    Ok(ports)
}

/// The word of a file such as `4: ACTIVE`.
fn state(host: &Host, path: &str) -> Result<Option<String>, NoResult> {
    let word = |text: String| {
        let (_, word) = text
            .split_once(": ")
            .filter(|(number, _)| number.parse::<u8>().is_ok())?;
        (word.len() < 32).then(|| word.to_owned())
    };
    attribute(host, path)?
        .map(|text| word(text).ok_or_else(|| malformed(path)))
        .transpose()
}
