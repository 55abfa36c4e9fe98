//! Names who is behind a shortage.

use std::time::Duration;

use super::context::CheckContext;
use crate::{
    host::{
        self,
        holders::{Resource, largest},
    },
    model::finding::{Finding, Holder, Origin, Verdict},
};

/// A scan's result stands for this many times as long as it took, since the node is in trouble already.
const REST_PER_WORK: u32 = 100;

#[derive(Default)]
pub struct Holders {
    /// With the uptime until which it stands.
    last: Option<(Resource, Vec<Holder>, Duration)>,
}

impl Holders {
    /// A scan that fails names nobody, and leaves the verdict as it is.
    pub async fn name(
        &mut self,
        cx: &mut CheckContext,
        resource: Resource,
        mut finding: Finding,
    ) -> Finding {
        let began = host::uptime();
        let is_raised = finding.verdict == Verdict::Raised;
        (self.last).take_if(|(of, _, until)| !is_raised || *of != resource || *until <= began);
        if is_raised && self.last.is_none() {
            let found = cx
                .blocking("/proc", move |host| largest(host, resource))
                .await;
            let until = began + host::uptime().saturating_sub(began) * REST_PER_WORK;
            self.last = Some((
                resource,
                found.ok().and_then(Result::ok).unwrap_or_default(),
                until,
            ));
        }
        if let Some((_, holders, _)) = &self.last {
            finding.holders.clone_from(holders);
            if holders.first().is_some_and(|it| it.pod_uid.is_some()) {
                finding.attribution.origin = Origin::Workload;
            }
        }
        finding
    }
}
