//! The node's uplink, default routes, loopback and forwarding, and the health of its NICs.

mod allowances;
mod bonds;
mod nic_errors;
mod outages;
mod snapshot;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures_util::future::BoxFuture;

use self::{allowances::Allowances, nic_errors::NicErrors, outages::Outages, snapshot::Memory};
use super::{
    context::{CheckContext, NoResult, cannot_read},
    spec::{Check, CheckResult, CheckSpec},
};
use crate::{
    host::{
        self, Host,
        netlink::{Changes, Link},
    },
    model::input::Timing,
};

pub static SPEC: CheckSpec = CheckSpec {
    name: "network",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[
        outages::UPLINK_DOWN,
        outages::ROUTE_LOST,
        outages::LOOPBACK_DOWN,
        outages::FORWARDING_OFF,
        outages::FLAPPING,
        bonds::DEGRADED,
        nic_errors::ERRORS,
        allowances::EXCEEDED,
    ],
    keys: &[],
    build: |_| Box::new(Network::default()),
};

const LINKS: &str = "the links and routes";

#[derive(Default)]
struct Network {
    changes: Option<Changes>,
    uplinks: Vec<Link>,
    outages: Outages,
    nic_errors: NicErrors,
    allowances: Allowances,
}

impl Check for Network {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            self.outages.next_due = None;
            (cx.require_hosts_network()).map_err(|it| NoResult::CannotCheck(it.to_string()))?;
            match &self.changes {
                Some(changes) => changes.clear(),
                // Without it, the interval remains.
                None => self.changes = Changes::subscribe().ok(),
            }
            let (mut memory, has_ipv6) = (Memory::load(cx), cx.cluster().has_ipv6);
            // Counters are read at even intervals, whatever the links do.
            let reads_counters = cx.timing == Timing::Scheduled;
            let look = move |host: &Host| {
                let snapshot = snapshot::take(host, &mut memory, has_ipv6)?;
                let bonds = bonds::judge(host, &mut memory.bond_members);
                let counters = reads_counters.then(|| {
                    (
                        nic_errors::read(host, &snapshot.uplinks()),
                        allowances::read(host),
                    )
                });
                std::io::Result::Ok((memory, snapshot, bonds, counters))
            };
            let seen = cx.blocking(LINKS, look).await?;
            let (memory, snapshot, bonds, counters) = seen.map_err(|it| cannot_read(LINKS, &it))?;
            memory.save(cx);
            self.uplinks = snapshot.uplinks();
            let now = host::uptime();
            let mut findings = self.outages.judge(&snapshot, now, cx.is_one_look);
            findings.extend(bonds);
            if let Some((errors, allowances)) = counters {
                findings.extend(self.nic_errors.judge(errors));
                findings.extend(self.allowances.judge(allowances, now));
            }
            Ok(findings)
        })
    }

    fn woken<'a>(&'a mut self, _: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let due = host::sleep_until(self.outages.next_due);
            match &self.changes {
                Some(changes) => tokio::select! {
                    () = changes.next(&self.uplinks) => {}
                    () = due => {}
                },
                None => due.await,
            }
        })
    }
}
