//! The thread that follows one log: when it reads, reports, retries and sleeps.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{Progress, Source, pipeline::Pipeline};
use crate::{
    host::{
        Host,
        wait::{StopHandle, Waiter, Wake, stop_handle},
    },
    model::{
        input::{Input, Inputs},
        plan::Log,
        record::Cursor,
    },
};

/// After this much quiet, an incident has printed all of its lines.
const INCIDENT_QUIET: Duration = Duration::from_millis(50);
/// The least time before a batch that has no match.
const CURSOR_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(3);

/// Follows a log until it is dropped.
#[derive(Debug)]
pub struct Follower {
    stop_handle: StopHandle,
    settings: watch::Sender<Log>,
}

impl Follower {
    /// Fails only if there is no thread or descriptor to be had. A log that cannot be read is an
    /// [`Input::LogFailed`].
    pub fn start(
        log: &Log,
        resume: Option<Cursor>,
        host: &Host,
        inputs: Inputs,
    ) -> io::Result<Self> {
        let (stop_handle, waiter) = stop_handle()?;
        let (settings, updates) = watch::channel(log.clone());
        let (log, host) = (log.clone(), host.clone());
        thread::Builder::new().name("log".into()).spawn(move || {
            let mut worker = Worker {
                source: super::source(&log, resume, &host),
                pipeline: Pipeline::new(&log, resume, &host),
                inputs,
                waiter,
                updates,
                failure: None,
                retry: FIRST_RETRY,
                owes_answer: false,
                last_batch: Instant::now(),
                last_record: Instant::now(),
            };
            while worker.turn().is_ok() {}
        })?;
        Ok(Self {
            stop_handle,
            settings,
        })
    }

    /// Swaps in the rules and settings of `log`, whose source must be the same. The answer is a
    /// batch or a failure, from which new rules learn the log's state.
    pub fn update(&self, log: &Log) {
        self.settings.send_replace(log.clone());
        self.stop_handle.nudge();
    }
}

/// The follower was dropped, or nobody listens any more.
struct Stopped;

struct Worker {
    source: Box<dyn Source>,
    pipeline: Pipeline,
    inputs: Inputs,
    waiter: Waiter,
    updates: watch::Receiver<Log>,
    /// The error that was sent, unless a batch has followed it.
    failure: Option<String>,
    retry: Duration,
    owes_answer: bool,
    last_batch: Instant,
    last_record: Instant,
}

impl Worker {
    fn turn(&mut self) -> Result<(), Stopped> {
        if self.updates.has_changed().map_err(|_| Stopped)? {
            let log = self.updates.borrow_and_update().clone();
            self.pipeline.update(log);
            self.owes_answer = true;
        }
        let records = self.pipeline.records();
        let progress = self.source.read(&mut self.pipeline);
        if self.pipeline.records() != records {
            self.last_record = Instant::now();
        }
        match progress {
            Ok(Progress::More) => self.report(),
            Ok(Progress::End) => {
                self.settle();
                self.report()?;
                let flush = self
                    .pipeline
                    .is_holding()
                    .then(|| INCIDENT_QUIET.saturating_sub(self.last_record.elapsed()));
                let batch = self
                    .pipeline
                    .has_news()
                    .then(|| CURSOR_INTERVAL.saturating_sub(self.last_batch.elapsed()));
                self.sleep(flush.into_iter().chain(batch).min())
            }
            Err(error) => {
                self.report_failure(error.to_string())?;
                let retry = self.retry;
                self.retry = SLOWEST_RETRY.min(retry * 2);
                self.sleep(Some(retry))
            }
        }
    }

    /// Draws the conclusions from having reached the log's end.
    fn settle(&mut self) {
        self.retry = FIRST_RETRY;
        self.owes_answer |= self.failure.is_some() || !self.pipeline.is_caught_up();
        if !self.pipeline.is_caught_up() {
            self.pipeline.end_backlog();
        } else if self.last_record.elapsed() >= INCIDENT_QUIET {
            self.pipeline.flush();
        }
    }

    fn report(&mut self) -> Result<(), Stopped> {
        let due = self.pipeline.has_news() && self.last_batch.elapsed() >= CURSOR_INTERVAL;
        if due || self.owes_answer || self.pipeline.has_matches() {
            self.send_batch()?;
        }
        Ok(())
    }

    fn send_batch(&mut self) -> Result<(), Stopped> {
        self.failure = None;
        self.last_batch = Instant::now();
        let batch = self.pipeline.take();
        self.send(Input::Log(batch))
    }

    fn report_failure(&mut self, error: String) -> Result<(), Stopped> {
        self.pipeline.flush();
        if self.pipeline.has_news() {
            self.send_batch()?;
        }
        if self.owes_answer || self.failure.as_ref() != Some(&error) {
            self.failure = Some(error.clone());
            let log = self.pipeline.log().name.clone();
            self.send(Input::LogFailed { log, error })?;
        }
        Ok(())
    }

    fn send(&mut self, input: Input) -> Result<(), Stopped> {
        self.owes_answer = false;
        self.inputs.blocking_send(input).map_err(|_| Stopped)
    }

    fn sleep(&self, at_most: Option<Duration>) -> Result<(), Stopped> {
        let rest = self.source.rest();
        let mut wake = self.waiter.wait(None, Some(rest.pause));
        if wake == Wake::TimedOut {
            let timeout = at_most.into_iter().chain(rest.timeout).min();
            wake = self.waiter.wait(rest.input, timeout);
        }
        if wake == Wake::Stop {
            Err(Stopped)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests;
