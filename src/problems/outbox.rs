//! Events that wait for the API server, within a budget for each reason and workload.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::model::{
    budget::Budget,
    event::{Blame, Event},
    text::one_line,
};

const PER_LANE: Budget = Budget::new(10, Duration::from_mins(1));
/// How many workloads of one namespace have a budget of their own for a reason. The rest share one.
const MAX_WORKLOADS: usize = 4;
/// The same for namespaces.
const MAX_NAMESPACES: usize = 16;
pub const MAX_QUEUED: usize = 256;

#[derive(Debug, Default)]
pub struct Outbox {
    /// Without a cluster to write to, events are only logged.
    delivers: bool,
    queue: VecDeque<Event>,
    /// Room past the bound, for the events that a stop lets out and a start finds saved.
    spare: usize,
    lanes: BTreeMap<LaneKey, Lane>,
    pub dropped: BTreeMap<String, u64>,
}

#[derive(Debug)]
struct Lane {
    budget: Budget,
    /// The last event over the budget, with the count of them all.
    folded: Option<Event>,
    /// What all of those have in common.
    blame: Blame,
    /// Whether they differ in it, so that the last one's message would blame it for the others.
    is_mixed: bool,
}

/// A reason, a namespace and a workload. An empty name stands for all that have no lane of their own.
type LaneKey = (String, Option<(String, String)>);

impl Lane {
    fn fold(&mut self, mut event: Event, blame: Blame) -> Event {
        let Some(earlier) = self.folded.take() else {
            (self.blame, self.is_mixed) = (blame, false);
            return event;
        };
        event.first = earlier.first;
        event.count = event.count.saturating_add(earlier.count);
        self.is_mixed |= self.blame != blame;
        self.blame
            .workload
            .take_if(|it| Some(&*it) != blame.workload.as_ref());
        self.blame
            .pod_uid
            .take_if(|it| Some(&*it) != blame.pod_uid.as_ref());
        if self.is_mixed {
            event.pod.take_if(|_| self.blame.pod_uid.is_none());
            let whom = match (&event.pod, &self.blame.workload) {
                (Some(pod), Some((_, workload))) => {
                    format!(
                        "processes in pod {}/{} ({workload})",
                        pod.namespace, pod.name
                    )
                }
                (None, Some((namespace, workload))) => {
                    format!("pods of {workload} in namespace {namespace}")
                }
                (_, None) => "pods or processes".to_owned(),
            };
            event.message = one_line(&format!("{} incidents of several {whom}", event.count));
        }
        event
    }
}

impl Outbox {
    pub fn new(delivers: bool, saved: Vec<Event>) -> Self {
        Self {
            delivers,
            spare: saved.len(),
            queue: if delivers {
                saved.into()
            } else {
                VecDeque::new()
            },
            ..Self::default()
        }
    }

    pub fn push(&mut self, event: Event, blame: Blame, now: Duration) {
        let key = (event.reason.clone(), blame.workload.clone());
        let lane = if let Some(lane) = self.lanes.get_mut(&key) {
            lane
        } else {
            let key = self.lane_for(key, now);
            self.lanes.entry(key).or_insert_with(|| Lane {
                budget: PER_LANE,
                folded: None,
                blame: Blame::default(),
                is_mixed: false,
            })
        };
        let event = lane.fold(event, blame);
        if lane.budget.take(now) {
            self.enqueue(event);
        } else {
            lane.folded = Some(event);
        }
    }

    /// A tenant with many workloads can use up no other namespace's lanes.
    fn lane_for(&mut self, mut key: LaneKey, now: Duration) -> LaneKey {
        (self.lanes).retain(|_, lane| lane.folded.is_some() || !lane.budget.is_full(now));
        if let (reason, Some((namespace, workload))) = &mut key {
            let others = self.lanes.keys().filter(|(other, _)| other == reason);
            let mut spaces: Vec<_> = others.filter_map(|(_, it)| Some(&it.as_ref()?.0)).collect();
            let siblings = spaces.iter().filter(|other| **other == namespace).count();
            spaces.dedup();
            if siblings >= MAX_WORKLOADS {
                workload.clear();
            } else if siblings == 0 && spaces.len() >= MAX_NAMESPACES {
                (*namespace, *workload) = Default::default();
            }
        }
        key
    }

    /// Lets out the folded events whose turn has come, or all of them. Returns whether any went.
    pub fn release(&mut self, now: Duration, all: bool) -> bool {
        let due = |lane: &mut Lane| lane.folded.take_if(|_| lane.budget.take(now) || all);
        let released: Vec<_> = self.lanes.values_mut().filter_map(due).collect();
        let any = !released.is_empty();
        self.spare += if all { released.len() } else { 0 };
        for event in released {
            self.enqueue(event);
        }
        any
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.lanes
            .values()
            .filter(|lane| lane.folded.is_some())
            .map(|lane| lane.budget.free_at())
            .min()
    }

    fn enqueue(&mut self, event: Event) {
        let count = (event.count > 1).then_some(event.count);
        if event.warning {
            tracing::warn!(reason = event.reason, count, "{}", event.message);
        } else {
            tracing::info!(reason = event.reason, count, "{}", event.message);
        }
        if self.delivers {
            self.queue.push_back(event);
        }
        if self.queue.len() > MAX_QUEUED + self.spare {
            self.drop_noisiest();
        }
    }

    /// Drops the oldest event of the most frequent reason and namespace, sparing the one in flight.
    fn drop_noisiest(&mut self) {
        fn source(event: &Event) -> (&str, Option<&String>) {
            (&event.reason, event.pod.as_ref().map(|pod| &pod.namespace))
        }
        let mut shares = BTreeMap::<_, usize>::new();
        for event in &self.queue {
            *shares.entry(source(event)).or_default() += 1;
        }
        let waiting = self.queue.iter().enumerate().skip(1).rev();
        if let Some((at, _)) = waiting.max_by_key(|(_, event)| shares[&source(event)]) {
            self.remove(at, false);
        }
    }

    /// Takes back the events that should never have been given.
    pub fn withdraw(&mut self, is_unwanted: impl Fn(&Event) -> bool) {
        self.queue.retain(|event| !is_unwanted(event));
        for lane in self.lanes.values_mut() {
            lane.folded.take_if(|event| is_unwanted(event));
        }
    }

    pub fn next(&self) -> Option<&Event> {
        self.queue.front()
    }

    pub fn settle(&mut self, id: u64, delivered: bool) {
        if let Some(at) = self.queue.iter().position(|event| event.id == id) {
            self.spare = self.spare.saturating_sub(1);
            self.remove(at, delivered);
        }
    }

    fn remove(&mut self, at: usize, delivered: bool) {
        if let Some(event) = self.queue.remove(at).filter(|_| !delivered) {
            *self.dropped.entry(event.reason).or_default() += u64::from(event.count);
        }
    }

    /// All that is neither delivered nor dropped, for the state file.
    pub fn unsettled(&self) -> Vec<Event> {
        let folded = self
            .lanes
            .values()
            .filter_map(|lane| lane.folded.as_ref())
            .filter(|_| self.delivers);
        self.queue.iter().chain(folded).cloned().collect()
    }
}
