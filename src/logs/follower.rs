//! The thread that follows one log: when it reads, reports, retries and sleeps.

use std::{
    io,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{Progress, Source, pipeline::Pipeline, review::Reviewer, watchdog::Watchdog};
use crate::{
    host::{
        Host,
        wait::{StopHandle, Waiter, Wake, stop_handle},
    },
    model::{
        input::{Assignment, Input, Inputs, LogBatch, Review},
        plan::Log,
    },
};

/// The least time before a batch that has no match.
const CURSOR_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(3);

/// Follows a log until it is dropped.
#[derive(Debug)]
pub struct Follower {
    stop_handle: StopHandle,
    settings: watch::Sender<(Log, Review)>,
}

impl Follower {
    /// Fails only if there is no thread or descriptor to be had. A log that cannot be read is an
    /// [`Input::LogFailed`]. The future is its watchdog, which never ends.
    pub fn start(
        log: &Log,
        assignment: &Assignment,
        host: &Host,
        inputs: Inputs,
    ) -> io::Result<(Self, impl Future<Output = ()> + use<>)> {
        let (stop_handle, waiter) = stop_handle()?;
        let (settings, mut updates) = watch::channel((log.clone(), assignment.review.clone()));
        if !assignment.review.rules.is_empty() {
            updates.mark_changed();
        }
        let (log, host) = (log.clone(), host.clone());
        let (reader, resume, watchdog) =
            (assignment.reader, assignment.cursor, Watchdog::default());
        let watching = (watchdog.clone()).run(log.name.clone(), reader, inputs.clone());
        thread::Builder::new().name("log".into()).spawn(move || {
            let mut worker = Worker {
                source: super::source(&log, resume, &host),
                pipeline: Pipeline::new(&log, resume, &host),
                reviewer: None,
                reader,
                host,
                watchdog,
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
        let follower = Self {
            stop_handle,
            settings,
        };
        Ok((follower, watching))
    }

    /// Swaps in the rules and settings of `log`, whose source must be the same. The answer is a
    /// batch or a failure, from which new rules learn the log's state.
    pub fn update(&self, log: &Log, review: &Review) {
        self.settings.send_replace((log.clone(), review.clone()));
        self.stop_handle.nudge();
    }
}

/// The follower was dropped, or nobody listens any more.
struct Stopped;

struct Worker {
    source: Box<dyn Source>,
    pipeline: Pipeline,
    reviewer: Option<Reviewer>,
    /// [`Assignment::reader`].
    reader: u64,
    host: Host,
    watchdog: Watchdog,
    inputs: Inputs,
    waiter: Waiter,
    updates: watch::Receiver<(Log, Review)>,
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
            let (log, review) = self.updates.borrow_and_update().clone();
            self.pipeline.update(log);
            self.reviewer = (!review.rules.is_empty())
                .then(|| Reviewer::new(&review, &self.pipeline, &self.host));
            self.owes_answer = true;
        }
        let records = self.pipeline.records();
        self.watchdog.read_begins();
        let progress = match &mut self.reviewer {
            Some(reviewer) => reviewer.read().map(|()| Progress::More),
            None => self.source.read(&mut self.pipeline),
        };
        if self.watchdog.read_ends() {
            (self.failure, self.owes_answer) = (None, true);
        }
        if self.pipeline.records() != records {
            self.last_record = Instant::now();
        }
        match progress {
            Ok(Progress::More) if self.reviewer.is_some() => self.report_review(),
            Ok(Progress::More) => self.report(),
            Ok(Progress::End) => {
                self.settle();
                self.report()?;
                let flush = self
                    .pipeline
                    .flush_after()
                    .map(|quiet| quiet.saturating_sub(self.last_record.elapsed()));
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
        } else if Some(self.last_record.elapsed()) >= self.pipeline.flush_after() {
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
        let is_large = self.pipeline.is_large();
        let batch = self.pipeline.take();
        self.owes_answer = false;
        self.send_matches(batch, is_large)
    }

    fn report_review(&mut self) -> Result<(), Stopped> {
        let has_news = |it: &&mut Reviewer| it.pipeline.has_matches() || it.pipeline.is_caught_up();
        let Some(batch) = self.reviewer.as_mut().filter(has_news).map(Reviewer::take) else {
            return Ok(());
        };
        self.reviewer.take_if(|_| batch.caught_up);
        self.send_matches(batch, true)
    }

    /// Waits until a large batch has been taken in, so that the queue never holds many.
    fn send_matches(&self, batch: LogBatch, is_large: bool) -> Result<(), Stopped> {
        let (receipt, taken) = is_large.then(mpsc::channel).unzip();
        self.send(Input::Log(LogBatch {
            reader: self.reader,
            receipt,
            ..batch
        }))?;
        let _ = taken.map(|taken| taken.recv());
        Ok(())
    }

    fn report_failure(&mut self, error: String) -> Result<(), Stopped> {
        self.pipeline.flush();
        if self.pipeline.has_news() {
            self.send_batch()?;
        }
        if self.owes_answer || self.failure.as_ref() != Some(&error) {
            self.failure = Some(error.clone());
            let (log, reader) = (self.pipeline.log().name.clone(), self.reader);
            self.owes_answer = false;
            self.send(Input::LogFailed { log, reader, error })?;
        }
        Ok(())
    }

    fn send(&self, input: Input) -> Result<(), Stopped> {
        self.inputs.blocking_send(input).map_err(|_| Stopped)
    }

    fn sleep(&self, at_most: Option<Duration>) -> Result<(), Stopped> {
        let wait = self.source.how_to_wait();
        let mut wake = self.waiter.wait(None, Some(wait.pause));
        if wake == Wake::TimedOut {
            let timeout = at_most.into_iter().chain(wait.timeout).min();
            // A review that has failed leaves the log's own input unread, and so always ready.
            let input = wait.input.filter(|_| self.reviewer.is_none());
            wake = self.waiter.wait(input, timeout);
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
