//! The last hour of vitals, and when to save some of them.

use std::{collections::VecDeque, time::Duration};

use super::format::{Line, SavedVitals};
use crate::model::{
    budget::Budget,
    time::{Now, between},
    vitals::Vitals,
};

const KEPT_FOR: Duration = Duration::from_hours(1);
/// A sample is taken when the agent is awake anyway and the last is this old.
const INTERVAL: Duration = Duration::from_secs(15);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
const INTERVAL_WHILE_NOT_READY: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 512;
const SAVED_SAMPLES: usize = 6;
const SAVES: Budget = Budget::new(10, Duration::from_mins(5));

#[derive(Debug)]
pub struct VitalsLog {
    /// Each with its uptime.
    samples: VecDeque<(Duration, Vitals)>,
    /// Of the last sample of this run.
    last: Option<Duration>,
    saved_troubles: Vec<&'static str>,
    saves: Budget,
}

impl VitalsLog {
    /// It goes on from what this boot has saved.
    pub fn new(saved: &[SavedVitals], boot_id: &str, now: Now) -> Self {
        let of_this_boot = saved.iter().filter(|it| it.boot_id == boot_id);
        let dated = |it: &Vitals| (now.uptime.saturating_sub(between(it.time, now.wall)), *it);
        let samples: VecDeque<_> = of_this_boot.flat_map(|it| &it.samples).map(dated).collect();
        Self {
            saved_troubles: samples
                .back()
                .map(|(_, it)| it.troubles())
                .unwrap_or_default(),
            samples,
            last: None,
            saves: SAVES,
        }
    }

    /// The uptime from which a sample is welcome, and that by which it is due.
    pub fn next_sample(&self, is_ready: bool) -> (Duration, Duration) {
        match self.last {
            None => Default::default(),
            Some(last) if is_ready => (last + INTERVAL, last + LONGEST_INTERVAL),
            Some(last) => (
                last + INTERVAL_WHILE_NOT_READY,
                last + INTERVAL_WHILE_NOT_READY,
            ),
        }
    }

    /// Gives a line when they turn bad, bad in another way, or good again.
    pub fn push(&mut self, vitals: Vitals, boot_id: &str, now: Duration) -> Option<Line> {
        self.samples.retain(|(uptime, _)| now < *uptime + KEPT_FOR);
        if self.samples.len() >= MAX_SAMPLES {
            // Every other one goes, so that the hour stays covered.
            let mut keeps = false;
            self.samples.retain(|_| {
                keeps = !keeps;
                keeps
            });
        }
        self.samples.push_back((now, vitals));
        self.last = Some(now);
        let troubles = vitals.troubles();
        (troubles != self.saved_troubles && self.saves.take(now)).then(|| {
            self.saved_troubles = troubles;
            let last = self.samples.iter().rev().take(SAVED_SAMPLES).rev();
            Line::Vitals(SavedVitals {
                boot_id: boot_id.to_owned(),
                samples: last.map(|(_, vitals)| *vitals).collect(),
            })
        })
    }

    pub fn since(&self, uptime: Duration) -> impl Iterator<Item = &Vitals> + Clone {
        let samples = self.samples.iter().filter(move |(at, _)| *at >= uptime);
        samples.map(|(_, vitals)| vitals)
    }
}
