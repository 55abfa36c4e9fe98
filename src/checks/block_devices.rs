//! Software RAID arrays and multipath devices that have lost members.

mod multipath;
mod raid;
#[cfg(test)]
mod tests;

use std::{io, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{Host, table_watch::TableWatch},
    model::finding::Finding,
};

pub static SPEC: CheckSpec = CheckSpec {
    name: "blockDevices",
    interval: Duration::from_secs(15),
    min_interval: Duration::ZERO,
    // A volume that is being detached loses its paths one by one.
    failures: 2,
    reasons: &[raid::FAILED, raid::DEGRADED, multipath::DEGRADED],
    keys: &[],
    build: |_| Box::new(BlockDevices(TableWatch::default())),
};

struct BlockDevices(TableWatch);

/// Findings, and what to remember for the next look.
#[derive(Default)]
struct Judged {
    findings: Vec<Finding>,
    memory: Vec<String>,
}

impl Judged {
    /// Gives each reason that has no finding its verdict.
    fn or_absent(mut self, reasons: &[Reason], why: &str) -> Self {
        if self.findings.is_empty() {
            self.findings
                .extend(reasons.iter().map(|reason| reason.absent(why)));
        }
        self
    }
}

impl Check for BlockDevices {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            const TOPICS: [&str; 2] = ["wholeArrays", "pathCounts"];
            self.0.follow(cx.host(), "/proc/mdstat");
            let [whole, counts] = TOPICS.map(|topic| cx.remembered(topic));
            let look = move |host: &Host| {
                let devices = host.list("/sys/block")?;
                io::Result::Ok([
                    raid::judge_all(host, &devices, &whole)
                        .or_absent(&[raid::FAILED, raid::DEGRADED], "there is no RAID array"),
                    multipath::judge_all(host, &devices, &counts)
                        .or_absent(&[multipath::DEGRADED], "there is no multipath device"),
                ])
            };
            let judged = cx.blocking("/sys/block", look).await?;
            let judged = judged.map_err(|error| cannot_read("/sys/block", &error))?;
            let mut findings = Vec::new();
            for (topic, judged) in TOPICS.into_iter().zip(judged) {
                cx.remember(topic, &judged.memory);
                findings.extend(judged.findings);
            }
            Ok(findings)
        })
    }

    fn woken<'a>(&'a mut self, _: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(self.0.changed())
    }
}
