//! Joins an uncorrected PCIe error with what came of it.
//!
//! A fatal error means only that the link needs a reset. The device logs the error, and its port
//! logs a second or two later whether the reset has worked.

use std::time::Duration;

use crate::model::finding::{Attribution, Match, Verdict};

/// A fatal error with no outcome by then raises its condition, which a later success ends.
pub const OUTCOME_WAIT: Duration = Duration::from_secs(5);
/// A later outcome is that of another error.
const LONGEST_RECOVERY: Duration = Duration::from_mins(3);
const MAX_ERRORS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    NonFatal,
    Fatal,
    /// The port has cut the link.
    Contained,
    Recovered,
    /// After an error that was not fatal, it may mean only that the driver has no handler.
    NotRecovered,
    /// The device is gone, whatever the error was.
    Lost,
}

#[derive(Default)]
pub struct PcieErrors(Vec<PcieError>);

struct PcieError {
    found: Match,
    /// The worst that has been said of it.
    step: Step,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Event,
    /// A condition, for lack of an outcome.
    Overdue,
    Failed,
}

impl PcieErrors {
    pub fn is_waiting(&self) -> bool {
        self.0.iter().any(|error| error.stage == Stage::Waiting)
    }

    /// Gives up on the outcomes that are due at `now` by the log's clock, or with no time on all.
    pub fn expire(&mut self, now: Option<Duration>, out: &mut Vec<Match>) {
        self.0.retain_mut(|error| {
            let age = now.map(|now| now.abs_diff(error.found.position.time));
            if error.stage == Stage::Waiting && age.is_none_or(|age| age > OUTCOME_WAIT) {
                out.push(error.tell_without_outcome());
            }
            age.is_none_or(|age| age < LONGEST_RECOVERY)
        });
    }

    pub fn feed(&mut self, step: Step, found: Match, out: &mut Vec<Match>) {
        match step {
            Step::NonFatal | Step::Fatal | Step::Contained => self.take_error(step, found, out),
            Step::Recovered | Step::NotRecovered | Step::Lost => {
                self.take_outcome(step, found, out);
            }
        }
    }

    fn take_error(&mut self, step: Step, found: Match, out: &mut Vec<Match>) {
        let is_the_same = |error: &&mut PcieError| {
            let (earlier, this) = (address(&error.found), address(&found));
            error.stage == Stage::Waiting
                && (slot(earlier) == slot(this)
                    || (error.step == Step::Contained && may_be_below(this, earlier))
                    || (step == Step::Contained && may_be_below(earlier, this)))
        };
        if let Some(error) = self.0.iter_mut().find(is_the_same) {
            // The device's own line says more than its port's.
            if error.step == Step::Contained && step != Step::Contained {
                error.found.finding = found.finding;
            }
            if step == Step::Fatal {
                error.step = step;
            }
            return;
        }
        self.0
            .retain(|error| address(&error.found) != address(&found));
        let mut error = PcieError {
            found,
            step,
            stage: Stage::Waiting,
        };
        if step == Step::NonFatal || self.0.len() == MAX_ERRORS {
            out.push(error.tell_without_outcome());
        }
        if self.0.len() < MAX_ERRORS {
            self.0.push(error);
        }
    }

    fn take_outcome(&mut self, step: Step, outcome: Match, out: &mut Vec<Match>) {
        let port = address(&outcome);
        let is_its = |error: &&mut PcieError| {
            address(&error.found) == port || may_be_below(address(&error.found), port)
        };
        let fit =
            |error: &&mut PcieError| (error.stage == Stage::Waiting, address(&error.found) == port);
        let Some(error) = self.0.iter_mut().filter(is_its).max_by_key(fit) else {
            if step != Step::Recovered {
                // The rest of this outcome's lines belong to it.
                let mut error = PcieError {
                    found: outcome,
                    step: Step::NonFatal,
                    stage: Stage::Waiting,
                };
                out.push(error.tell(if step == Step::Lost {
                    Stage::Failed
                } else {
                    Stage::Event
                }));
                self.0.extend((self.0.len() < MAX_ERRORS).then_some(error));
            }
            return;
        };
        let stage = match (step, error.stage) {
            (_, Stage::Failed) | (Step::Recovered, Stage::Event) => return,
            (Step::NotRecovered, _) if error.step == Step::NonFatal => return,
            (Step::Recovered, _) => Stage::Event,
            _ => Stage::Failed,
        };
        if error.stage != Stage::Waiting {
            error.found.position = outcome.position;
        }
        error.found.finding.detail = Some(outcome.finding.message);
        if (error.stage, stage) == (Stage::Overdue, Stage::Event) {
            let mut recovery = error.tell(Stage::Overdue);
            (recovery.finding.verdict, error.stage) = (Verdict::Ok, stage);
            out.push(recovery);
        } else {
            out.push(error.tell(stage));
        }
    }
}

impl PcieError {
    fn tell_without_outcome(&mut self) -> Match {
        self.tell(if self.step == Step::Fatal {
            Stage::Overdue
        } else {
            Stage::Event
        })
    }

    fn tell(&mut self, stage: Stage) -> Match {
        self.stage = stage;
        let mut found = self.found.clone();
        if stage == Stage::Event {
            found.finding.attribution = Attribution::NODE_EVENT;
        } else {
            found.finding.subject.key += " fatal";
        }
        found
    }
}

fn address(found: &Match) -> &str {
    found.finding.subject.device.as_deref().unwrap_or_default()
}

fn slot(address: &str) -> Option<&str> {
    address.split('.').next()
}

/// The buses below a port have higher numbers than its own. The log does not tell the last of them.
fn may_be_below(device: &str, port: &str) -> bool {
    let bus = |address: &str| {
        let mut numbers = address
            .split(':')
            .map(|it| u32::from_str_radix(it, 16).ok());
        numbers.next()?.zip(numbers.next()?)
    };
    (bus(device).zip(bus(port)))
        .is_some_and(|(device, port)| device.0 == port.0 && device.1 > port.1)
}
