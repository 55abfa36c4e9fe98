//! The decision for one gate's taint.

use std::time::Duration;

use super::fight::Fight;
use crate::{
    cap::SlotNeed,
    model::{
        gate::{Gate, Mode, Truth},
        slot::Slot,
    },
};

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
    /// Another controller keeps undoing the gate's changes, so the next one waits.
    Contested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    Opened {
        waited: Duration,
    },
    Closed,
    TimedOut,
    OutOfSlots,
    /// The taint has been taken off again, since it passed the cap.
    Withdrawn,
    Contested,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decision {
    pub order: Order,
    pub phase: Phase,
    pub slot: SlotNeed,
    pub milestones: Vec<Milestone>,
    /// When to decide again if nothing else happens.
    pub deadline: Option<Duration>,
}

/// What a gate remembers between decisions. All moments are uptimes.
#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Memory {
    /// The requirements' state, and since when it has been so.
    streak: Option<(Truth, Duration)>,
    period: Option<TaintedPeriod>,
    timed_out: bool,
    /// An order stands, and the writer keeps trying it, until the next decision.
    is_adding: bool,
    /// Whether the taint has been ordered since it was last seen. A write can outlast its order.
    ordered_add: bool,
    told_of_no_slot: bool,
    /// Whether the taint last came or went by our order, with the requirements as they are now.
    moved_last: bool,
    fight: Fight,
}

/// An unbroken time with the taint on the Node.
#[derive(Clone, Copy, Debug)]
struct TaintedPeriod {
    seen_at: Duration,
    /// How long the taint had been on before this process saw it.
    earlier: Duration,
    ordered_remove: bool,
    is_over_cap: bool,
}

impl Memory {
    /// Picks up where an earlier process left off: `waited` if it had seen the taint that is there.
    pub fn resumed(waited: Option<Duration>, timed_out: bool, now: Duration) -> Self {
        let period = waited.map(|earlier| TaintedPeriod {
            seen_at: now,
            earlier,
            ordered_remove: false,
            is_over_cap: false,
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
        let before = self.streak.replace((seen.requirements, since));
        // Once the requirements have changed, another's move may agree with the gate.
        self.moved_last &= before.is_some_and(|(state, _)| state == seen.requirements);
        let is_ours = seen.tainted && seen.added_by_us;
        let mut decision = Decision {
            order: Order::Keep,
            phase: Phase::Open,
            slot: if is_ours {
                SlotNeed::ToKeep
            } else {
                SlotNeed::Nothing
            },
            milestones: self.follow_taint(seen, now).into_iter().collect(),
            deadline: None,
        };
        match seen.forced {
            Some(forced) => {
                decision.phase = Phase::Overridden;
                decision.order = match (forced, seen.tainted) {
                    (Forced::Open, true) => Order::Remove,
                    (Forced::Closed, false) => {
                        decision.slot = SlotNeed::ToKeep;
                        Order::Add
                    }
                    _ => Order::Keep,
                };
            }
            None if is_ours && seen.slot == Some(Slot::OverCap) => {
                (decision.order, decision.phase) = (Order::Remove, Phase::NoSlot);
            }
            None if seen.tainted => self.while_closed(gate, seen, since, now, &mut decision),
            None => self.while_open(gate, seen, since, now, &mut decision),
        }
        if let Some(until) =
            (self.fight.paused_until(now)).filter(|_| decision.order != Order::Keep)
        {
            (decision.order, decision.phase) = (Order::Keep, Phase::Contested);
            decision.wake_by(Some(until));
        }
        self.is_adding = decision.order == Order::Add;
        self.ordered_add |= self.is_adding;
        if let (Order::Remove, Some(period)) = (decision.order, &mut self.period) {
            (period.ordered_remove, period.is_over_cap) = (true, decision.phase == Phase::NoSlot);
        }
        self.told_of_no_slot &= decision.slot == SlotNeed::ToAdd;
        decision
    }

    /// Notices the taint coming and going. Only what we ordered, or a fight over it, is worth telling of.
    fn follow_taint(&mut self, seen: Situation, now: Duration) -> Option<Milestone> {
        let ours = match (self.period, seen.tainted) {
            (None, true) => {
                self.period = Some(TaintedPeriod {
                    seen_at: now,
                    earlier: Duration::ZERO,
                    ordered_remove: false,
                    is_over_cap: false,
                });
                self.timed_out = false;
                let ordered = std::mem::take(&mut self.ordered_add);
                (ordered && seen.added_by_us).then_some(Milestone::Closed)
            }
            (Some(period), false) => {
                let waited = self.waited(now);
                (self.period, self.told_of_no_slot) = (None, period.is_over_cap);
                period.ordered_remove.then_some(if period.is_over_cap {
                    Milestone::Withdrawn
                } else {
                    Milestone::Opened { waited }
                })
            }
            _ => return None,
        };
        let is_undone = std::mem::replace(&mut self.moved_last, ours.is_some()) && ours.is_none();
        ours.or((is_undone && self.fight.undone(now)).then_some(Milestone::Contested))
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
            decision.milestones.push(Milestone::TimedOut);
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
                (decision.phase, decision.slot) = (Phase::Failing, SlotNeed::ToAdd);
                if max_nodes.is_none() || seen.slot == Some(Slot::Granted) {
                    decision.order = Order::Add;
                } else if seen.slot == Some(Slot::AllTaken) {
                    decision.phase = Phase::NoSlot;
                    if !std::mem::replace(&mut self.told_of_no_slot, true) {
                        decision.milestones.push(Milestone::OutOfSlots);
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
