//! A rate limit: a burst at once, then one at a time.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    burst: u32,
    every: Duration,
    /// When the whole burst is available again.
    full_at: Duration,
}

impl Budget {
    /// For the lines of the agent's own log about one thing.
    pub const LOG_LINES: Self = Self::new(10, Duration::from_mins(1));

    pub const fn new(burst: u32, every: Duration) -> Self {
        Self {
            burst,
            every,
            full_at: Duration::ZERO,
        }
    }

    /// The earliest moment at which [`Self::take`] succeeds.
    pub fn free_at(&self) -> Duration {
        self.full_at.saturating_sub(self.every * (self.burst - 1))
    }

    /// Whether it is as good as new.
    pub fn is_full(&self, now: Duration) -> bool {
        now >= self.full_at
    }

    pub fn take(&mut self, now: Duration) -> bool {
        let free = now >= self.free_at();
        if free {
            self.full_at = self.full_at.max(now) + self.every;
        }
        free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_at_a_time() {
        let mut budget = Budget::new(3, Duration::from_secs(5));
        let taken =
            [1, 1, 1, 1, 5, 6, 6, 99, 99, 99, 99].map(|at| budget.take(Duration::from_secs(at)));
        assert_eq!(taken.map(u8::from), [1, 1, 1, 0, 0, 1, 0, 1, 1, 1, 0]);
    }
}
