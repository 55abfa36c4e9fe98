//! Packets that EC2 has queued or dropped because the instance passed one of its limits.

use std::{collections::BTreeMap, io, time::Duration};

use crate::{
    checks::spec::Reason,
    host::{Host, ethtool},
    model::finding::{Attribution, Finding, Verdict},
};

/// The pods' traffic uses the allowances up.
pub const EXCEEDED: Reason = Reason::new("NetworkAllowanceExceeded", Attribution::UNVERIFIED);
const DRIVER: &str = "/sys/bus/pci/drivers/ena";
/// Each counter, with the packets of a burst that does no harm.
const BURSTS: [(&str, f64); 5] = [
    ("bw_in_allowance_exceeded", 180.0),
    ("bw_out_allowance_exceeded", 100.0),
    ("pps_allowance_exceeded", 320.0),
    ("conntrack_allowance_exceeded", 100.0),
    ("linklocal_allowance_exceeded", 100.0),
];
/// A burst is forgotten within this time.
const DRAINS_IN: Duration = Duration::from_mins(10);

pub type Readings = Vec<(String, io::Result<Vec<(String, u64)>>)>;

/// Of each ENA link, since pods' packets take other links than the uplink.
pub fn read(host: &Host) -> Readings {
    let list = |folder: &str| host.list(folder).unwrap_or_default();
    let devices = list(DRIVER).into_iter().filter(|name| name.contains(':'));
    let links = devices.flat_map(|device| list(&format!("{DRIVER}/{device}/net")));
    links
        .map(|link| (link.clone(), ethtool::counters(&link)))
        .collect()
}

/// By link and counter.
#[derive(Default)]
pub struct Allowances(BTreeMap<String, Bucket>);

#[derive(Clone, Copy)]
struct Bucket {
    count: u64,
    time: Duration,
    level: f64,
}

impl Allowances {
    pub fn judge(&mut self, readings: Readings, now: Duration) -> Vec<Finding> {
        let (before, mut findings) = (std::mem::take(&mut self.0), Vec::new());
        for (link, counters) in readings {
            let counters = match counters {
                Ok(counters) => counters,
                // An interface that is detached meanwhile is no fault.
                Err(error) if error.raw_os_error() == Some(nix::libc::ENODEV) => continue,
                Err(error) => {
                    findings.push(
                        EXCEEDED.unknown(&format!("cannot read the counters of {link}: {error}")),
                    );
                    continue;
                }
            };
            for (name, burst) in BURSTS {
                let Some(&(_, count)) = counters.iter().find(|(known, _)| known == name) else {
                    continue;
                };
                let key = format!("{link} {name}");
                let earlier = before.get(&key).copied();
                let added = earlier.map_or(0, |it| count.saturating_sub(it.count));
                let left = earlier.map_or(0.0, |it| {
                    it.level - burst * now.saturating_sub(it.time).div_duration_f64(DRAINS_IN)
                });
                let level = left.max(0.0) + added as f64;
                let message = format!("{name} of {link} has grown by {added}, to {count}");
                let finding = if level > burst {
                    EXCEEDED.finding(Verdict::Raised, &message)
                } else if level > 0.0 || earlier.is_none() {
                    EXCEEDED.undecided(&message)
                } else {
                    EXCEEDED.finding(Verdict::Ok, &format!("{link} is within its allowances"))
                };
                findings.push(finding.about(&key));
                let level = level.min(burst);
                self.0.insert(
                    key,
                    Bucket {
                        count,
                        time: now,
                        level,
                    },
                );
            }
        }
        if findings.is_empty() {
            findings.push(EXCEEDED.absent("no link has EC2's allowances"));
        }
        findings
    }
}
