//! Raises a loss that has lasted, and counts shorter ones as flaps.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::snapshot::{Route, Snapshot};
use crate::{
    checks::spec::Reason,
    host::netlink::{Link, LinkState},
    model::{
        builtin_conditions::NETWORK_PROBLEM,
        finding::{Attribution, Finding, Verdict},
        time::show_duration,
    },
};

pub const UPLINK_DOWN: Reason = loss("UplinkDown");
pub const ROUTE_LOST: Reason = loss("DefaultRouteLost");
pub const LOOPBACK_DOWN: Reason = loss("LoopbackDown");
pub const FORWARDING_OFF: Reason = loss("IpForwardingOff");
pub const FLAPPING: Reason = Reason::new("UplinkFlapping", Attribution::NODE);

const HOLD: Duration = Duration::from_secs(10);
/// A DHCP client that renews its lease may take the route away for a moment.
const SHORTEST_ROUTE_LOSS: Duration = Duration::from_millis(500);
const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_mins(10);
const MAX_FLAPS: usize = 1000;

/// Only what has worked in this boot can be lost, so no start-up explains it.
const fn loss(name: &'static str) -> Reason {
    Reason::new(name, Attribution::NODE)
        .raises(&NETWORK_PROBLEM)
        .without_boot_grace()
}

#[derive(Default)]
pub struct Outages {
    /// By reason and subject: the uptime at which it was first found.
    since: BTreeMap<(&'static str, String), Duration>,
    /// By uplink.
    flaps: BTreeMap<String, Flaps>,
    /// When the next loss will have lasted.
    pub next_due: Option<Duration>,
}

#[derive(Default)]
struct Flaps {
    /// Its index and its count of carrier losses, when it last worked.
    counted: Option<(u32, u32)>,
    lost_since: Option<Duration>,
    times: VecDeque<Duration>,
}

impl Outages {
    /// With `at_once`, a loss need not have lasted.
    pub fn judge(&mut self, snapshot: &Snapshot, now: Duration, at_once: bool) -> Vec<Finding> {
        let before = std::mem::take(&mut self.since);
        let mut hold = |reason: &Reason, key: &str, message: &str| {
            let id = (reason.name, key.to_owned());
            let since = *(self.since.entry(id.clone())).or_insert(*before.get(&id).unwrap_or(&now));
            if at_once || now >= since + HOLD {
                reason.finding(Verdict::Raised, message).about(key)
            } else {
                reason.undecided(message).about(key)
            }
        };
        let (mut uplinks, mut routes) = (Vec::new(), Vec::new());
        let is_cut_off = |route: &Route| {
            !route.links.is_empty() && route.links.iter().all(|it| fault(it).is_some())
        };
        for link in snapshot.uplinks() {
            let own = || {
                (snapshot.routes.iter()).filter(|it| it.links.iter().any(|it| it.name == link.name))
            };
            if let Some(fault) = fault(&link) {
                let finding = hold(
                    &UPLINK_DOWN,
                    &link.name,
                    &format!("the uplink {} {fault}", link.name),
                );
                // Another of the route's links still works.
                uplinks.push(if own().any(is_cut_off) {
                    finding
                } else {
                    finding.event_only()
                });
            }
        }
        for route in snapshot.routes.iter().filter(|route| route.is_lost) {
            let (key, names) = (
                route.family.to_string(),
                route.links.iter().map(|it| &*it.name),
            );
            let over: String = names.clone().flat_map(|name| [" over ", name]).collect();
            let message = format!("the {key} default route{over} is gone");
            if is_cut_off(route) {
                routes.push(ROUTE_LOST.undecided(&message).about(key));
                continue;
            }
            let finding = hold(&ROUTE_LOST, &key, &message);
            // A link that is back has not recovered until its route is.
            if finding.verdict != Verdict::Raised {
                uplinks.extend(names.map(|name| UPLINK_DOWN.undecided(&message).about(name)));
            }
            routes.push(finding);
        }
        let loopback = (snapshot.loopback.as_ref())
            .filter(|link| link.state == LinkState::SetDown)
            .map(|link| {
                hold(
                    &LOOPBACK_DOWN,
                    &link.name,
                    &format!("the loopback link {} is down", link.name),
                )
            });
        let forwarding = snapshot.forwarding_off.iter().map(|sysctl| match sysctl {
            Ok(name) => hold(
                &FORWARDING_OFF,
                name,
                &format!("{name} was on, and is now 0"),
            ),
            Err(why) => FORWARDING_OFF.without_result(why),
        });
        let forwarding: Vec<_> = forwarding.collect();
        let waiting = self.since.values().map(|since| *since + HOLD);
        self.next_due = waiting.filter(|due| *due > now).min();

        let names: Vec<_> = snapshot
            .uplinks()
            .into_iter()
            .map(|link| link.name)
            .collect();
        let (link_is_fine, route_is_fine) = match &names[..] {
            [] => (
                "there is no default route yet".to_owned(),
                "there is no default route yet",
            ),
            names => (
                format!("the uplink {} is up", names.join(" and ")),
                "no default route is lost",
            ),
        };
        [
            UPLINK_DOWN.or_ok(uplinks, &link_is_fine),
            ROUTE_LOST.or_ok(routes, route_is_fine),
            LOOPBACK_DOWN.or_ok(loopback, "the loopback link has not gone down"),
            FORWARDING_OFF.or_ok(forwarding, "forwarding has not been turned off"),
            FLAPPING.or_ok(self.judge_flaps(snapshot, now), "no uplink flaps"),
        ]
        .concat()
    }

    fn judge_flaps(&mut self, snapshot: &Snapshot, now: Duration) -> Vec<Finding> {
        let (mut before, mut findings) = (std::mem::take(&mut self.flaps), Vec::new());
        for link in snapshot.uplinks() {
            let mut flaps = before.remove(&link.name).unwrap_or_default();
            let mut lost = snapshot.routes.iter().filter(|route| route.is_lost);
            let has_routes = !lost.any(|route| route.links.iter().any(|it| it.name == link.name));
            flaps.see(&link, link.state == LinkState::Up && has_routes, now);
            let (name, count, window) = (&link.name, flaps.times.len(), show_duration(FLAP_WINDOW));
            let message = format!(
                "short losses of the uplink {name} in the last {window}: {count} (threshold {FLAPS})"
            );
            findings.extend(match count {
                0 => None,
                FLAPS.. => Some(FLAPPING.finding(Verdict::Raised, &message).about(name)),
                _ => Some(FLAPPING.undecided(&message).about(name)),
            });
            self.flaps.insert(link.name, flaps);
        }
        findings
    }
}

impl Flaps {
    fn see(&mut self, link: &Link, works: bool, now: Duration) {
        self.times.retain(|time| now < *time + FLAP_WINDOW);
        if !works {
            self.lost_since.get_or_insert(now);
            return;
        }
        // The kernel's count has the losses that came and went between two looks.
        let earlier = self.counted.replace((link.index, link.carrier_losses));
        let earlier = earlier.filter(|(index, _)| *index == link.index);
        let losses = earlier.map_or(0, |(_, count)| link.carrier_losses.saturating_sub(count));
        let flaps = match self
            .lost_since
            .take()
            .map(|since| now.saturating_sub(since))
        {
            Some(span) if span >= HOLD => losses.saturating_sub(1),
            Some(span) if span >= SHORTEST_ROUTE_LOSS => losses.max(1),
            _ => losses,
        };
        let room = MAX_FLAPS - self.times.len();
        self.times
            .extend(std::iter::repeat_n(now, room.min(flaps as usize)));
    }
}

fn fault(link: &Link) -> Option<&'static str> {
    match link.state {
        LinkState::Up => None,
        LinkState::NoCarrier => Some("has no carrier"),
        LinkState::SetDown | LinkState::NeverUp => Some("is set down"),
        LinkState::Gone => Some("is gone"),
    }
}
