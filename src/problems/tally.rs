//! What has happened so far, for `/problems` and the metrics.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::model::{change::Report, event::Incident};

const MAX_RECENT: usize = 200;
const MAX_WORKLOAD_SERIES: usize = 200;
const WORKLOAD_SERIES_LIFE: Duration = Duration::from_hours(6);

#[derive(Debug, Default)]
pub struct Tally {
    pub recent: VecDeque<Incident>,

    pub by_reason: BTreeMap<String, u64>,
    pub silenced: BTreeMap<String, u64>,
    /// The sums of `by_workload` by reason, which no expiry lowers.
    pub of_workloads: BTreeMap<String, u64>,
    /// By reason, namespace and workload: the count, and the uptime of the last one.
    by_workload: BTreeMap<[String; 3], (u64, Duration)>,
}

impl Tally {
    pub fn count(&mut self, report: &Report, now: Duration) {
        let Some(incident) = &report.incident else {
            return;
        };
        if report.is_silenced {
            *self.silenced.entry(incident.reason.clone()).or_default() += 1;
            return;
        }
        if let Some(count) =
            (self.by_reason.get_mut(&incident.reason)).filter(|_| report.in_metrics)
        {
            *count += 1;
        }
        if let Some((namespace, workload)) = report.blame.workload.clone() {
            self.count_workload([incident.reason.clone(), namespace, workload], now);
        }
    }

    pub fn remember(&mut self, incident: Incident) {
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(incident);
    }

    pub fn count_workload(&mut self, labels: [String; 3], now: Duration) {
        *self.of_workloads.entry(labels[0].clone()).or_default() += 1;
        let (count, last) = self.by_workload.entry(labels).or_default();
        *count = if now < *last + WORKLOAD_SERIES_LIFE {
            *count + 1
        } else {
            1
        };
        *last = now;
        if self.by_workload.len() > MAX_WORKLOAD_SERIES {
            let stalest = self.by_workload.iter().min_by_key(|(_, (_, last))| *last);
            if let Some(labels) = stalest.map(|(labels, _)| labels.clone()) {
                self.by_workload.remove(&labels);
            }
        }
    }

    pub fn workloads(&self, now: Duration) -> impl Iterator<Item = (&[String; 3], u64)> {
        let alive = self
            .by_workload
            .iter()
            .filter(move |(_, (_, last))| now < *last + WORKLOAD_SERIES_LIFE);
        alive.map(|(labels, (count, _))| (labels, *count))
    }
}
