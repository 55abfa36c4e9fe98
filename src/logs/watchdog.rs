//! Reports a reader that hangs, as on a dead mount. Its own thread cannot.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::{
    host::lock,
    model::{
        input::{Input, Inputs},
        time::show_duration,
    },
};

const INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub struct Watchdog(Arc<Mutex<Read>>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Read {
    #[default]
    None,
    Begun,
    Seen,
    Reported,
}

impl Watchdog {
    pub fn read_begins(&self) {
        *lock(&self.0) = Read::Begun;
    }

    /// Returns whether it was reported as hung.
    pub fn read_ends(&self) -> bool {
        std::mem::take(&mut *lock(&self.0)) == Read::Reported
    }

    pub async fn run(self, log: Arc<str>, reader: u64, inputs: Inputs) {
        // With no drift, it shares its wake-ups with the checks.
        let mut ticks = interval_at(Instant::now() + INTERVAL, INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            // Sent under the lock, so that the batch of a read that ends after all comes later.
            let Ok(room) = inputs.reserve().await else {
                continue;
            };
            let mut read = lock(&self.0);
            if *read == Read::Begun {
                *read = Read::Seen;
            } else if *read == Read::Seen {
                *read = Read::Reported;
                room.send(Input::LogFailed {
                    log: log.clone(),
                    reader,
                    error: format!("a read has hung for over {}", show_duration(INTERVAL)),
                });
            }
        }
    }
}
