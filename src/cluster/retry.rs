//! When to try a failed request again, and how to tell of it once.

use std::time::Duration;

use super::api::Failure;
use crate::host;
use crate::model::{
    budget::Budget,
    event::Notice,
    input::{Input, Inputs},
};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
const LONGEST_WAIT_IF_REFUSED: Duration = Duration::from_secs(14);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

/// Between half of `longest` and all of it, so that a fleet does not move in step.
pub fn jittered(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub fn wait_after(failures: u32, failure: &Failure) -> Duration {
    let longest = if failure.is_refusal() {
        LONGEST_WAIT_IF_REFUSED
    } else {
        LONGEST_WAIT
    };
    let backoff = jittered(
        FIRST_WAIT
            .saturating_mul(2_u32.saturating_pow(failures))
            .min(longest),
    );
    failure.retry_after.map_or(backoff, |asked| {
        backoff.max(asked.min(LONGEST_RETRY_AFTER) + jittered(FIRST_WAIT))
    })
}

/// After an outage, the agents with nothing to report each come back at a moment of their own in this span.
const RETURN_SPAN: Duration = Duration::from_secs(45);
/// Fewer failures in a row are a dropped connection, and no outage.
const FAILURES_OF_AN_OUTAGE: u32 = 3;

/// One moment in each [`RETURN_SPAN`]. Unlike a random wait, it spreads a fleet evenly whatever the outage's length.
#[derive(Clone, Copy, Debug)]
pub struct Turn(Duration);

impl Turn {
    pub fn draw() -> Self {
        Self(RETURN_SPAN.mul_f64(fastrand::f64()))
    }

    /// How long a resting agent waits at this uptime, if the failures make an outage.
    pub fn wait(self, failures: u32, failure: &Failure, now: Duration) -> Option<Duration> {
        let past = (now + self.0).as_secs_f64() % RETURN_SPAN.as_secs_f64();
        (failures >= FAILURES_OF_AN_OUTAGE && !failure.is_refusal())
            .then(|| RETURN_SPAN.saturating_sub(Duration::from_secs_f64(past)))
    }
}

/// The run of failures of one job, such as "watch the node's pods".
#[derive(Debug)]
pub struct Retry {
    job: &'static str,
    inputs: Inputs,
    pub failures: u32,
    /// The status codes that have been told of in this run, each with whether a webhook gave it.
    told: Vec<(u16, bool)>,
    /// For a server that fails and recovers all the time.
    warnings: Budget,
    has_warned: bool,
}

impl Retry {
    pub fn new(job: &'static str, inputs: &Inputs) -> Self {
        Self {
            job,
            inputs: inputs.clone(),
            failures: 0,
            told: Vec::new(),
            warnings: Budget::LOG_LINES,
            has_warned: false,
        }
    }

    /// Returns how long to wait.
    pub async fn failed(&mut self, failure: &Failure) -> Duration {
        // A lost race is no news, and one failure of these kinds can be just that.
        let routine =
            matches!(failure.code, 409 | 410) || (failure.code == 422 && self.failures < 2);
        if !routine || failure.is_by_webhook() {
            self.tell(failure, ", and will keep trying").await;
        }
        self.failures = self.failures.saturating_add(1);
        wait_after(self.failures - 1, failure)
    }

    /// Tells of a failure, unless its kind has been told of in this run.
    pub async fn tell(&mut self, failure: &Failure, outlook: &str) {
        let kind = (failure.code, failure.is_by_webhook());
        if self.told.contains(&kind) {
            return;
        }
        self.told.push(kind);
        let message = format!("cannot {}{outlook}: {failure}", self.job);
        if matches!(kind, (400 | 403 | 413 | 422, _) | (_, true)) {
            let notice = Notice {
                warning: true,
                reason: "RequestRefused",
                message,
            };
            let _ = self.inputs.send(Input::Notice(notice)).await;
            self.has_warned = self.warnings.take(host::uptime());
        } else if self.warnings.take(host::uptime()) {
            self.has_warned = true;
            tracing::warn!("{message}");
        }
    }

    pub fn succeeded(&mut self) {
        if std::mem::take(&mut self.has_warned) {
            tracing::info!("can {} again", self.job);
        }
        self.failures = 0;
        self.told.clear();
    }
}

#[cfg(test)]
mod tests {
    /// A fleet whose watches all fail at once, with a node in 50 that has something to report.
    /// Gives the requests in the busiest second after the outage, and when the last of each kind is back.
    fn fleet_after(outage: Duration, nodes: usize) -> (u32, Duration, Duration) {
        // The lists and watches of the Node and the pods, and a heartbeat.
        const REQUESTS: u32 = 5;
        fastrand::seed(1);
        let (failure, mut by_second) = (Failure::new(0, "connection refused"), [0; 60]);
        let mut last = [Duration::ZERO; 2];
        for node in 0..nodes {
            let (turn, is_resting) = (Turn::draw(), node % 50 != 0);
            let (mut now, mut failures) = (Duration::ZERO, 0);
            while now < outage {
                now += wait_after(failures, &failure);
                failures += 1;
                now +=
                    (turn.wait(failures, &failure, now).filter(|_| is_resting)).unwrap_or_default();
            }
            let late = now.saturating_sub(outage);
            by_second[usize::try_from(late.as_secs()).unwrap()] += REQUESTS;
            last[usize::from(is_resting)] = late.max(last[usize::from(is_resting)]);
        }
        (by_second.into_iter().max().unwrap(), last[0], last[1])
    }

    #[test]
    fn five_thousand_agents_come_back_at_under_a_thousand_requests_a_second() {
        for seconds in [2, 5, 10, 30, 60, 600] {
            let outage = Duration::from_secs(seconds);
            let (busiest, urgent, resting) = fleet_after(outage, 5000);
            println!(
                "{seconds} s: {busiest}, {urgent:?}, {resting:?}; of 200: {:?}",
                fleet_after(outage, 200)
            );
            assert!(busiest < 1000 && urgent <= LONGEST_WAIT && resting < Duration::from_mins(1));
        }
    }

    use super::*;

    #[test]
    fn waits_grow_to_eight_seconds_and_no_further() {
        let waits =
            [0, 3, 40, u32::MAX].map(|failures| wait_after(failures, &Failure::new(500, "")));
        assert!(
            waits[0] <= FIRST_WAIT && waits[0] < waits[1] && waits[1] < waits[2],
            "{waits:?}"
        );
        assert!(
            waits[2..]
                .iter()
                .all(|wait| (LONGEST_WAIT / 2..=LONGEST_WAIT).contains(wait)),
            "{waits:?}"
        );
    }

    #[test]
    fn the_servers_retry_after_is_honoured() {
        let failure = Failure {
            retry_after: Some(Duration::from_secs(20)),
            ..Failure::new(429, "")
        };
        assert!(wait_after(0, &failure) >= Duration::from_secs(20));
    }
}
