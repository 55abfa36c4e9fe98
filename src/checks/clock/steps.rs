//! Steps of the wall clock. Slewing moves the clock since boot just as much, so it is no step.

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
/// Holds [`Origins::boot`], so that a jump while the agent was down is seen too.
const BOOT_TIME: &str = "bootTime";

#[derive(Default)]
pub struct Steps {
    origins: Option<Origins>,
    /// The uptime at which a step or a suspension was last noticed.
    pub last: Duration,
}

/// When two clocks began, in seconds by the wall clock as it is now.
#[derive(Clone, Copy)]
struct Origins {
    boot: i64,
    /// This one also moves when the machine is suspended.
    uptime: i64,
}

impl Origins {
    fn now() -> Self {
        let (now, since_boot) = (host::now(), host::time_since_boot());
        Self {
            boot: now.ago(since_boot).as_second(),
            uptime: now.ago(now.uptime).as_second(),
        }
    }

    fn have_moved(self) -> bool {
        self.uptime.abs_diff(Self::now().uptime) >= SMALLEST_JUMP
    }
}

impl Steps {
    /// `is_first_sync` says that the time daemon has just set the clock for the first time.
    pub fn judge(&mut self, cx: &mut CheckContext, is_first_sync: bool) -> Finding {
        let (origins, saved) = (Origins::now(), cx.remembered(BOOT_TIME));
        let saved = saved.first().and_then(|text| text.parse::<i64>().ok());
        let earlier = self.origins.replace(origins);
        if earlier.is_some_and(Origins::have_moved) {
            self.last = host::uptime();
        }
        // Saved only when it has moved, since each change is a write of the state file.
        if saved.is_none_or(|saved| saved.abs_diff(origins.boot) > 1) {
            cx.remember(BOOT_TIME, &[origins.boot.to_string()]);
        }
        let Some(before) = saved else {
            return JUMPED.absent("there is no earlier time to compare with");
        };
        let step = origins.boot.abs_diff(before);
        let is_start_up = is_first_sync && cx.uptime().is_some_and(|up| up < BOOT_GRACE);
        if step < SMALLEST_JUMP || is_start_up {
            return JUMPED.finding(Verdict::Ok, "the clock has not jumped");
        }
        let way = if origins.boot > before {
            "forward"
        } else {
            "back"
        };
        let message = format!(
            "the clock jumped {way} by {}",
            show_duration(Duration::from_secs(step))
        );
        JUMPED
            .finding(Verdict::Raised, &message)
            .about(origins.boot.to_string())
    }

    /// Ends soon after the next step.
    pub async fn next(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.origins.is_some_and(Origins::have_moved) {
                return;
            }
        }
    }
}
