//! Steps of the wall clock, as when it is set or the machine was suspended. Slewing moves the
//! uptime just as much, so it is no step.

use std::time::Duration;

use crate::{
    checks::{
        context::CheckContext,
        runner::BOOT_GRACE,
        spec::{Delay, Reason},
    },
    host,
    model::{
        finding::{Attribution, Finding, Verdict},
        time::show_duration,
    },
};

pub const JUMPED: Reason = Reason::new("ClockJumped", Attribution::NODE)
    .delay(Delay::None)
    .without_boot_grace();

/// In seconds. A leap second and a daemon's small steps stay below it.
const SMALLEST_JUMP: u64 = 10;
const LOOK_EVERY: Duration = Duration::from_secs(20);
/// Holds [`boot_time`], so that a jump while the agent was down is seen too.
const BOOT_TIME: &str = "bootTime";

#[derive(Default)]
pub struct Steps {
    /// As of the last run.
    boot_time: Option<i64>,
    /// The uptime at which a step was last noticed.
    pub last: Duration,
}

/// When the uptime began, in seconds by the wall clock as it is now.
fn boot_time() -> i64 {
    let now = host::now();
    now.ago(now.uptime).as_second()
}

fn has_moved(earlier: i64) -> bool {
    earlier.abs_diff(boot_time()) >= SMALLEST_JUMP
}

impl Steps {
    /// `is_first_sync` says that the time daemon has just set the clock for the first time.
    pub fn judge(&mut self, cx: &mut CheckContext, is_first_sync: bool) -> Finding {
        let (boot, saved) = (boot_time(), cx.remembered(BOOT_TIME));
        let saved = saved.first().and_then(|text| text.parse::<i64>().ok());
        let earlier = self.boot_time.replace(boot);
        if earlier.is_some_and(has_moved) {
            self.last = host::uptime();
        }
        // Saved only when it has moved, since each change is a write of the state file.
        if saved.is_none_or(|saved| saved.abs_diff(boot) > 1) {
            cx.remember(BOOT_TIME, &[boot.to_string()]);
        }
        let Some(before) = saved else {
            return JUMPED.absent("there is no earlier time to compare with");
        };
        let step = boot.abs_diff(before);
        let is_start_up = is_first_sync && cx.uptime().is_some_and(|up| up < BOOT_GRACE);
        if step < SMALLEST_JUMP || is_start_up {
            return JUMPED.finding(Verdict::Ok, "the clock has not jumped");
        }
        let way = if boot > before { "forward" } else { "back" };
        let message = format!(
            "the clock jumped {way} by {}",
            show_duration(Duration::from_secs(step))
        );
        JUMPED
            .finding(Verdict::Raised, &message)
            .about(boot.to_string())
    }

    /// Ends soon after the next step.
    pub async fn next(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.boot_time.is_some_and(has_moved) {
                return;
            }
        }
    }
}
