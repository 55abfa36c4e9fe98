//! The share of an uplink's packets that are errors. Drops do not count: they include unknown protocols.

use std::collections::BTreeMap;

use crate::{
    checks::{
        context::{NoResult, cannot_read, malformed},
        spec::{Reason, percent},
    },
    host::{Host, is_absent, netlink::Link},
    model::finding::{Attribution, Finding},
};

pub const ERRORS: Reason = Reason::new("NicErrors", Attribution::NODE);
const THRESHOLD_PERCENT: f64 = 1.0;
/// On a quiet link, a stray error or two would pass the threshold.
const FEWEST_ERRORS: u64 = 10;
const MAX_LINKS: usize = 32;

/// Packets and errors: those received, and those sent.
type Counters = [[u64; 2]; 2];
pub type Readings = Vec<(String, Result<Counters, NoResult>)>;

/// Of the uplinks, and of the NICs below those that are bonds, VLANs or bridges.
pub fn read(host: &Host, uplinks: &[Link]) -> Readings {
    let mut names: Vec<_> = uplinks.iter().map(|link| link.name.clone()).collect();
    let (mut readings, mut next) = (Vec::new(), 0);
    while let Some(name) = names.get(next).filter(|_| next < MAX_LINKS).cloned() {
        next += 1;
        let files = host
            .list(format!("/sys/class/net/{name}"))
            .unwrap_or_default();
        let lower = files.iter().filter_map(|file| file.strip_prefix("lower_"));
        let lower: Vec<_> = lower
            .filter(|it| !it.starts_with("veth"))
            .map(str::to_owned)
            .collect();
        if lower.is_empty() {
            readings.extend(counters(host, &name).transpose().map(|it| (name, it)));
        }
        names.extend(
            lower
                .into_iter()
                .filter(|it| !names.contains(it))
                .collect::<Vec<_>>(),
        );
    }
    readings
}

fn counters(host: &Host, link: &str) -> Result<Option<Counters>, NoResult> {
    let mut counters = Counters::default();
    let files = ["rx_packets", "rx_errors", "tx_packets", "tx_errors"];
    for (file, counter) in files.iter().zip(counters.as_flattened_mut()) {
        let path = format!("/sys/class/net/{link}/statistics/{file}");
        *counter = match host.read(&path) {
            Err(error) if is_absent(&error) => return Ok(None),
            Err(error) => return Err(cannot_read(&path, &error)),
            Ok(text) => (text.trim().parse()).map_err(|_| malformed(&path))?,
        };
    }
    Ok(Some(counters))
}

/// By link: its last reading.
#[derive(Default)]
pub struct NicErrors(BTreeMap<String, Counters>);

impl NicErrors {
    pub fn judge(&mut self, readings: Readings) -> Vec<Finding> {
        if readings.is_empty() {
            return vec![ERRORS.absent("no uplink has counters")];
        }
        let before = std::mem::take(&mut self.0);
        let judge = |(name, reading): (String, Result<Counters, NoResult>)| {
            let finding = match (reading, before.get(&name)) {
                (Err(why), _) => ERRORS.without_result(&why),
                (Ok(now), earlier) => {
                    self.0.insert(name.clone(), now);
                    compare(&name, earlier, &now)
                }
            };
            finding.about(name)
        };
        readings.into_iter().map(judge).collect()
    }
}

fn compare(link: &str, earlier: Option<&Counters>, now: &Counters) -> Finding {
    let Some(earlier) = earlier else {
        return ERRORS.undecided(&format!("the errors of {link} count from now on"));
    };
    // A counter that has been reset adds nothing.
    let ways = [(0, "received"), (1, "sent")].map(|(way, word)| {
        let [packets, errors] = [0, 1].map(|at| now[way][at].saturating_sub(earlier[way][at]));
        let all = packets.saturating_add(errors);
        let share = if errors < FEWEST_ERRORS {
            0.0
        } else {
            percent(errors, all)
        };
        (share, errors, all, word)
    });
    let (share, errors, all, word) = ways[usize::from(ways[1].0 > ways[0].0)];
    let message = format!(
        "{errors} of the last {all} packets that {link} {word} were errors (threshold {THRESHOLD_PERCENT}%)"
    );
    // The share is in tenths, so the usual margin would be none.
    if (THRESHOLD_PERCENT * 0.8..THRESHOLD_PERCENT).contains(&share) {
        return ERRORS.undecided(&message);
    }
    ERRORS.raised_if(share >= THRESHOLD_PERCENT, &message)
}
