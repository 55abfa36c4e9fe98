//! Slows a gate down while another controller keeps undoing what it does to its taint.

use std::time::Duration;

/// A person, or a tool that retries, can undo a change this often without it being a fight.
const FREE_ROUNDS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// So that the gate has its way within a minute of the fight's end, even behind a slow webhook.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// A fight is over once nothing has been undone for this long.
const CALM: Duration = Duration::from_mins(2);

#[derive(Debug, Default)]
pub struct Fight {
    rounds: u32,
    last_round: Duration,
}

impl Fight {
    /// Takes note that a change has been undone. Returns whether that makes it a fight.
    pub fn undone(&mut self, now: Duration) -> bool {
        let earlier = self.rounds * u32::from(now < self.last_round + CALM);
        (self.rounds, self.last_round) = (earlier.saturating_add(1), now);
        self.rounds == FREE_ROUNDS + 1
    }

    /// The uptime before which the taint is left as it is, if that is still to come.
    pub fn paused_until(&self, now: Duration) -> Option<Duration> {
        let doublings = self.rounds.checked_sub(FREE_ROUNDS + 1)?;
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings));
        Some(self.last_round + pause.min(LONGEST_PAUSE)).filter(|until| now < *until)
    }
}
