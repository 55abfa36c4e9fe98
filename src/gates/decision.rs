//! The decision for one gate's taint.

use std::time::Duration;

use crate::model::{
    gate::{Gate, Mode, Truth},
    node::Slot,
};

/// A write that missed its deadline can still land, so a slot outlasts the last order to taint.
const LATE_WRITE: Duration = Duration::from_secs(10);

/// What a gate sees at one moment.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Situation {
    pub requirements: Truth,
    pub tainted: bool,
    /// Whether the Node records the taint as added by us.
    pub added_by_us: bool,
    pub rebooted: bool,
    /// Whether these requirements have ever held on this Node. If not, they may hold a typo.
    pub has_been_met: bool,
    pub forced: Option<Forced>,
    pub slot: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forced {
    Open,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Keep,
    Add,
    Remove,
}

/// Why a gate is as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// The requirements are unmet, and the taint is not there yet.
    Failing,
    NoSlot,
    Waiting,
    /// The requirements are met, and the taint is still there.
    Stabilizing,
    TimedOut,
    Overridden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    Opened { waited: Duration },
    Closed,
    TimedOut,
    OutOfSlots,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decision {
    pub order: Order,
    pub phase: Phase,
    pub wants_slot: bool,
    pub milestone: Option<Milestone>,
    /// When to decide again if nothing else happens.
    pub deadline: Option<Duration>,
}

/// What a gate remembers between decisions. All moments are uptimes.
#[derive(Debug, Default)]
pub struct Memory {
    /// The requirements' state, and since when it has been so.
    streak: Option<(Truth, Duration)>,
    period: Option<TaintedPeriod>,
    timed_out: bool,
    /// An order stands, and the writer keeps trying it, until the next decision.
    is_adding: bool,
    /// The last moment at which an order to taint stood, until the taint is seen.
    ordered_add_at: Option<Duration>,
    told_of_no_slot: bool,
}

/// An unbroken time with the taint on the Node.
#[derive(Clone, Copy, Debug)]
struct TaintedPeriod {
    seen_at: Duration,
    /// How long the taint had been on before this process saw it.
    earlier: Duration,
    ordered_remove: bool,
}

impl Memory {
    /// Picks up where an earlier process left off: `waited` if it had seen the taint that is there.
    pub fn resumed(waited: Option<Duration>, timed_out: bool, now: Duration) -> Self {
        let period = waited.map(|earlier| TaintedPeriod {
            seen_at: now,
            earlier,
            ordered_remove: false,
        });
        Self {
            period,
            timed_out,
            ..Self::default()
        }
    }

    /// Starts `stableFor` and `failingFor` again.
    pub fn forget_streak(&mut self) {
        self.streak = None;
    }

    /// How long the taint has been there.
    pub fn waited(&self, now: Duration) -> Duration {
        self.period.map_or(Duration::ZERO, |period| {
            period.earlier + now.saturating_sub(period.seen_at)
        })
    }

    pub fn timed_out(&self) -> bool {
        self.timed_out
    }

    /// Whether the last decision was to add the taint.
    pub fn is_adding(&self) -> bool {
        self.is_adding
    }

    pub fn decide(&mut self, gate: &Gate, seen: Situation, now: Duration) -> Decision {
        let since = match self.streak {
            Some((state, since)) if state == seen.requirements => since,
            _ => now,
        };
        self.streak = Some((seen.requirements, since));
        if self.is_adding {
            self.ordered_add_at = Some(now);
        }
        let milestone = self.follow_taint(seen, now);
        let mut decision = Decision {
            order: Order::Keep,
            phase: Phase::Open,
            wants_slot: seen.tainted && (seen.added_by_us || seen.slot == Some(Slot::Held)),
            milestone,
            deadline: None,
        };
        match seen.forced {
            Some(forced) => {
                decision.phase = Phase::Overridden;
                decision.order = match (forced, seen.tainted) {
                    (Forced::Open, true) => Order::Remove,
                    (Forced::Closed, false) => Order::Add,
                    _ => Order::Keep,
                };
            }
            None if seen.tainted => self.while_closed(gate, seen, since, now, &mut decision),
            None => self.while_open(gate, seen, since, now, &mut decision),
        }
        self.is_adding = decision.order == Order::Add;
        if let (Order::Remove, Some(period)) = (decision.order, &mut self.period) {
            period.ordered_remove = true;
        }
        let may_land_until = self
            .ordered_add_at
            .map(|at| at + LATE_WRITE)
            .filter(|until| now < *until);
        decision.wants_slot |= self.is_adding || may_land_until.is_some();
        decision.wake_by(may_land_until);
        self.told_of_no_slot &= decision.wants_slot;
        decision
    }

    /// Notices the taint coming and going. Only what we ordered is worth telling of.
    fn follow_taint(&mut self, seen: Situation, now: Duration) -> Option<Milestone> {
        match (self.period, seen.tainted) {
            (None, true) => {
                self.period = Some(TaintedPeriod {
                    seen_at: now,
                    earlier: Duration::ZERO,
                    ordered_remove: false,
                });
                self.timed_out = false;
                let ordered = self.ordered_add_at.take().is_some();
                (ordered && seen.added_by_us).then_some(Milestone::Closed)
            }
            (Some(period), false) => {
                let waited = self.waited(now);
                self.period = None;
                period
                    .ordered_remove
                    .then_some(Milestone::Opened { waited })
            }
            _ => None,
        }
    }

    fn while_closed(
        &mut self,
        gate: &Gate,
        seen: Situation,
        since: Duration,
        now: Duration,
        decision: &mut Decision,
    ) {
        decision.phase = Phase::Waiting;
        if seen.requirements == Truth::Met {
            decision.phase = Phase::Stabilizing;
            if now >= since + gate.stable_for {
                decision.order = Order::Remove;
                return;
            }
            decision.wake_by(Some(since + gate.stable_for));
        }
        let Some(timeout) = gate.timeout else { return };
        let left = timeout.after.saturating_sub(self.waited(now));
        if !left.is_zero() {
            self.timed_out = false;
            decision.wake_by(Some(now + left));
            return;
        }
        decision.phase = Phase::TimedOut;
        if !std::mem::replace(&mut self.timed_out, true) {
            decision.milestone = Some(Milestone::TimedOut);
        }
        if timeout.opens {
            decision.order = Order::Remove;
        }
    }

    fn while_open(
        &mut self,
        gate: &Gate,
        seen: Situation,
        since: Duration,
        now: Duration,
        decision: &mut Decision,
    ) {
        // A timeout that opened the gate keeps it open until the requirements have held once.
        self.timed_out &=
            seen.requirements != Truth::Met && gate.timeout.is_some_and(|timeout| timeout.opens);
        if self.timed_out {
            decision.phase = Phase::TimedOut;
        }
        match gate.mode {
            Mode::Startup { rearm_on_reboot } => {
                let proven = seen.requirements == Truth::Met && gate.stable_for.is_zero();
                if rearm_on_reboot && seen.rebooted && seen.has_been_met && !proven {
                    (decision.order, decision.phase) = (Order::Add, Phase::Failing);
                }
            }
            Mode::Continuous { .. } if seen.requirements != Truth::Unmet || self.timed_out => {}
            Mode::Continuous { failing_for, .. } if now < since + failing_for => {
                decision.phase = Phase::Failing;
                decision.wake_by(Some(since + failing_for));
            }
            Mode::Continuous { max_nodes, .. } => {
                (decision.phase, decision.wants_slot) = (Phase::Failing, true);
                if max_nodes.is_none() || seen.slot == Some(Slot::Held) {
                    decision.order = Order::Add;
                } else if seen.slot == Some(Slot::AllTaken) {
                    decision.phase = Phase::NoSlot;
                    if !std::mem::replace(&mut self.told_of_no_slot, true) {
                        decision.milestone = Some(Milestone::OutOfSlots);
                    }
                }
            }
        }
    }
}

impl Decision {
    fn wake_by(&mut self, moment: Option<Duration>) {
        self.deadline = self.deadline.into_iter().chain(moment).min();
    }
}
