//! What the state does for the history: vitals, the last boot, and the times that the Node was not Ready.

use std::time::Duration;

use super::{KUBELET_RULE, State};
use crate::{
    history::{
        self, Failing, Line, Readiness, Recalled, Recorder, SeenReady, VitalsLog,
        reboot::{self, EarlierBoot},
    },
    model::{input::Input, last_boot::LastBoot, node::Node, time::Now, vitals::Vitals},
    problems::Unsaved,
};

const RUNTIME_RULE: &str = "check/ContainerdUnhealthy";

#[derive(Debug)]
pub struct HistoryState {
    readiness: Readiness,
    /// Absent until the history is kept.
    vitals: Option<VitalsLog>,
    is_api_lost: bool,
    /// The state file's.
    saved_boot_id: Option<String>,
    earlier_boot: Option<EarlierBoot>,
    /// Whether any rule needs vitals, which node-problem-detector's alone do not.
    pub wants_vitals: bool,
}

/// This is the first start in its boot, and [`Input::LastBoot`] is wanted.
pub struct NewBoot {
    pub earlier_id: Option<String>,
}

impl HistoryState {
    pub fn new(saved_boot_id: Option<String>, ready: Option<SeenReady>, now: Now) -> Self {
        Self {
            readiness: Readiness::new(ready, now),
            vitals: None,
            is_api_lost: false,
            saved_boot_id,
            earlier_boot: None,
            wants_vitals: false,
        }
    }

    pub fn seen_ready(&self) -> Option<SeenReady> {
        self.readiness.seen.clone()
    }

    fn next_sample(&self) -> Option<(Duration, Duration)> {
        let vitals = self.vitals.as_ref().filter(|_| self.wants_vitals)?;
        Some(vitals.next_sample(self.readiness.is_ready()))
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.next_sample().map(|(_, due)| due)
    }

    pub fn lose_node(&mut self, now: Now) {
        self.is_api_lost = true;
        self.readiness.lose_sight(now.uptime);
    }
}

impl State {
    pub fn keep_history(&mut self, recalled: Recalled, now: Now) -> Option<NewBoot> {
        let (history, boot) = (&mut self.history, &self.boot);
        history.vitals = Some(VitalsLog::new(&recalled.vitals, &boot.id, now));
        let is_new = (recalled.boot.as_ref()).is_none_or(|mark| mark.boot_id != boot.id);
        if is_new {
            history.earlier_boot =
                EarlierBoot::of(&recalled, history.saved_boot_id.as_deref(), boot);
        }
        let recorder = Recorder::new(boot.clone(), recalled.incidents, recalled.raised, now);
        self.problems.start_recording(recorder, now);
        let earlier_id = history.earlier_boot.as_ref().map(|it| it.id.clone());
        is_new.then_some(NewBoot { earlier_id })
    }

    /// Whether to call [`Self::take_vitals`] before a step with this input.
    pub fn wants_vitals(&self, input: &Input, now: Now) -> bool {
        let is_news =
            matches!(input, Input::Node(Some(node)) if self.history.readiness.is_news(node));
        (self.history.next_sample()).is_some_and(|(welcome, _)| is_news || now.uptime >= welcome)
    }

    pub fn take_vitals(&mut self, mut vitals: Vitals, now: Now) {
        vitals.is_api_lost = self.history.is_api_lost;
        if let (Some(log), Some(recorder)) = (&mut self.history.vitals, &mut self.problems.recorder)
        {
            recorder.vitals = Some(vitals);
            if let Some(line) = log.push(vitals, &self.boot.id, now.uptime) {
                recorder.add_line(line);
            }
        }
    }

    /// What the history is to gain. Counts come only with `all`.
    pub fn take_history(&mut self, all: bool) -> Vec<Line> {
        let recorder = self.problems.recorder.as_mut();
        recorder.map(|it| it.take_lines(all)).unwrap_or_default()
    }

    pub(super) fn take_last_boot(&mut self, found: &LastBoot, now: Now) {
        if let Some(earlier) = self.history.earlier_boot.take() {
            self.problems.tell(earlier.account(found, &self.boot), now);
        }
        if let Some(recorder) = &mut self.problems.recorder {
            recorder.add_line(Line::Boot(reboot::mark(found, &self.boot, now)));
        }
    }

    pub(super) fn note_failures(&mut self, now: Now) {
        let fails = |rule| self.problems.has_just_failed(rule) == Ok(true);
        let failing = [
            (Failing::Kubelet, fails(KUBELET_RULE)),
            (Failing::Runtime, fails(RUNTIME_RULE)),
            (Failing::ApiLink, self.history.is_api_lost),
        ];
        self.history.readiness.note(failing, now.uptime);
    }

    pub(super) fn observe_readiness(&mut self, node: Option<&Node>, now: Now) {
        self.history.is_api_lost = false;
        self.note_failures(now);
        let (
            HistoryState {
                readiness, vitals, ..
            },
            Some(node),
        ) = (&mut self.history, node)
        else {
            return;
        };
        let before = readiness.seen.clone();
        let outage = readiness.observe(node, &self.boot, now);
        if readiness.seen != before {
            self.problems.needs_save(Unsaved::Condition);
        }
        if let (Some(outage), Some(vitals), Some(recorder)) =
            (outage, vitals, &self.problems.recorder)
        {
            let rules = [KUBELET_RULE, RUNTIME_RULE].into_iter();
            let blind: Vec<_> = rules
                .filter_map(|it| self.problems.has_just_failed(it).err())
                .collect();
            let account = readiness.account(&outage, recorder.nodes_entries(), vitals, &blind, now);
            self.problems.tell(account, now);
        }
    }

    pub(super) fn configure_history(&mut self) {
        let rules = &self.plan.rules;
        self.history.wants_vitals = rules.iter().any(|it| *it.detector == *history::DETECTOR);
    }
}
