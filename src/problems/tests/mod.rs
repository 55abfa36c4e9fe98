//! The life cycle of a problem, from a config's text and a log's lines to conditions and events.

mod changes;
mod events;
mod logs;
mod polls;
mod promotion;
mod restarts;
mod silences;

use super::*;
use crate::{
    matcher::Matcher,
    model::{
        condition::Status::{self, False, True, Unknown},
        event::Event,
        finding::{Attribution, Finding, Verdict},
        input::LogBatch,
        record::{Arrival, Cursor, LogPosition, Record},
    },
    pods::Pods,
};

const READ_ONLY: &str = "EXT4-fs (vda1): Remounting filesystem read-only";
const PLUGIN: &str = "plugins: [{reason: Slow, condition: Storage, command: [x], failures: 3}]";

/// A config whose one rule raises `Pool` on "pool empty" in the kernel log, with `more` keys.
fn pool(more: &str) -> String {
    let rule = format!("{{reason: Empty, condition: Pool, pattern: pool empty, {more}}}");
    format!("logs: [{{name: ipam, kernel: true, rules: [{rule}]}}]")
}

fn plan(config: &str) -> Plan {
    crate::plan::of_text(config).unwrap()
}

fn boot(id: &str) -> Boot {
    let (id, began) = (id.to_owned(), Now::at(0).wall);
    Boot {
        id,
        began,
        ..Boot::default()
    }
}

/// One run of an agent, with the clock in the test's hands.
struct Run {
    problems: Problems,
    plan: Plan,
    now: Now,
    records: u64,
    /// Whether the tasks and devices in the log are the node's own.
    proves: bool,
    changes: Vec<Change>,
    /// The review that the next lines are part of.
    review: Option<u64>,
}

impl Run {
    /// It has read an empty backlog, 1000 s after boot.
    fn new(config: &str) -> Self {
        let mut run = Self::start(config, "first", None, Now::at(1000));
        run.catch_up();
        run
    }

    fn start(config: &str, boot_id: &str, saved: Option<Saved>, now: Now) -> Self {
        let plan = plan(config);
        Self {
            problems: Problems::new(&plan, "node", boot(boot_id), saved, true, now),
            plan,
            now,
            records: 0,
            proves: true,
            changes: Vec::new(),
            review: None,
        }
    }

    fn saved(&self) -> Saved {
        Saved::parse(&serde_json::to_vec(&self.problems.save()).unwrap()).unwrap()
    }

    fn restarted(&self, config: &str) -> Self {
        let now = Now::at(self.now.uptime.as_secs() + 10);
        Self {
            records: self.records,
            ..Self::start(config, "first", Some(self.saved()), now)
        }
    }

    fn rebooted(&self, config: &str) -> Self {
        let now = Now {
            wall: self.now.wall + Duration::from_mins(5),
            uptime: Duration::from_secs(30),
        };
        Self::start(config, "second", Some(self.saved()), now)
    }

    fn reload(&mut self, config: &str) {
        self.plan = plan(config);
        self.problems.configure(&self.plan, self.now);
    }

    /// Wakes only at the deadlines that are asked for, as the agent does.
    fn wait(&mut self, seconds: u64) {
        let (start, end) = (self.now, self.now.uptime + Duration::from_secs(seconds));
        let at = |uptime: Duration| Now {
            wall: start.wall + uptime.saturating_sub(start.uptime),
            uptime,
        };
        while let Some(deadline) = self.problems.next_deadline().filter(|due| *due <= end) {
            self.problems.tick(at(deadline));
            assert_ne!(self.problems.next_deadline(), Some(deadline));
        }
        self.now = at(end);
    }

    fn catch_up(&mut self) {
        let review = self.problems.logs["kernel"].assignment.review.id;
        for review in [Some(review), None] {
            let batch = LogBatch {
                log: "kernel".into(),
                caught_up: true,
                review,
                ..LogBatch::default()
            };
            self.problems.take_batch(&batch, &Pods::default(), self.now);
        }
        // The checks that share the kernel's conditions.
        let absent = ["FilesystemIsReadOnly", "XfsHasShutdown", "RaidFailed"].map(|reason| {
            let rule = format!("check/{reason}").into();
            Finding::new(&rule, Verdict::NotApplicable, Attribution::NODE, "")
        });
        self.problems.take_poll(&absent, &Pods::default(), self.now);
        self.publish();
    }

    fn log(&mut self, text: &str) {
        self.read(text, self.now.uptime, Arrival::Live);
    }

    fn backlog(&mut self, seconds_ago: u64, text: &str) {
        let age = Duration::from_secs(seconds_ago);
        let time = self.now.uptime.saturating_sub(age);
        self.read(text, time, Arrival::Backlog { age });
    }

    fn read(&mut self, text: &str, time: Duration, arrival: Arrival) {
        self.records += 1;
        let cursor = Cursor {
            position: self.records,
            ..Cursor::default()
        };
        let position = LogPosition {
            cursor,
            time,
            arrival,
        };
        let mut batch = LogBatch {
            log: "kernel".into(),
            cursor: Some(cursor),
            review: self.review,
            ..LogBatch::default()
        };
        let mut matcher = Matcher::new(&self.plan.logs[0].triggers);
        let record = Record {
            text,
            fields: "",
            is_fragment: false,
            is_error: false,
            position,
        };
        matcher.feed(&record, &mut batch.matches);
        matcher.flush(&mut batch.matches);
        for found in &mut batch.matches {
            if self.proves && found.finding.attribution.needs.is_proof() {
                found.finding.attribution = Attribution::NODE;
            }
        }
        self.problems.take_batch(&batch, &Pods::default(), self.now);
        self.publish();
    }

    fn finding(&self, reason: &str, verdict: Verdict, message: &str) -> Finding {
        let rule = self.plan.rules.iter().find(|rule| rule.reason == reason);
        Finding::new(&rule.unwrap().id, verdict, Attribution::NODE, message)
    }

    fn take(&mut self, findings: &[Finding]) {
        self.wait(1);
        (self.problems).take_poll(findings, &Pods::default(), self.now);
        self.publish();
    }

    fn poll(&mut self, reason: &str, verdict: Verdict, message: &str) {
        self.take(&[self.finding(reason, verdict, message)]);
    }

    /// The status of `kind` after each of a plugin's exit codes.
    fn exits(&mut self, reason: &str, kind: &str, codes: &[usize]) -> Vec<Option<Status>> {
        let verdicts = [Verdict::Ok, Verdict::Raised, Verdict::Unknown];
        let after = |code: &usize| {
            self.poll(reason, verdicts[*code], &format!("exit {code}"));
            self.status(kind)
        };
        codes.iter().map(after).collect()
    }

    fn status(&self, kind: &str) -> Option<Status> {
        self.problems.shown.get(kind).map(|shown| shown.status)
    }

    #[track_caller]
    fn condition(&self, kind: &str) -> Condition {
        self.problems.shown[kind].clone()
    }

    fn publish(&mut self) {
        self.changes.extend(self.problems.publish(self.now));
    }

    /// Delivers what is queued.
    fn events(&mut self) -> Vec<Event> {
        self.publish();
        let outbox = &mut self.problems.outbox;
        let deliver = || {
            let event = outbox.next()?.clone();
            outbox.settle(event.id, true);
            Some(event)
        };
        std::iter::from_fn(deliver).collect()
    }

    fn reasons(&mut self) -> Vec<String> {
        (self.events().into_iter().map(|event| event.reason)).collect()
    }

    fn counted(&self, reason: &str) -> u64 {
        self.problems.tally.by_reason[reason]
    }
}
