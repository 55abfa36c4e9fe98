//! The agent's own log. It never waits for stderr, and says little of what repeats.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    mem, panic, process,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};

use clap::ValueEnum;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use crate::{
    host::{self, lock},
    model::budget::Budget,
};

/// Past this many bytes that stderr has not taken, lines are dropped.
const MAX_UNWRITTEN: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
/// Lines that agree in one of these fields share a [`Budget::LOG_LINES`].
const SUBJECTS: [&str; 4] = ["condition", "log", "plugin", "source"];

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Dropping it waits a moment for the last lines to be written.
pub struct Logging(Arc<Queue>);

pub fn start(format: Format, level: LevelFilter) -> io::Result<Logging> {
    let queue = Arc::new(Queue::default());
    // The libraries' logs repeat each failed request, which the agent tells of once.
    let registry = tracing_subscriber::registry()
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level))
        .with(Limiter(queue.clone()));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(queue.clone())
        .with_target(false)
        .log_internal_errors(false);
    match format {
        Format::Text => registry.with(lines).init(),
        Format::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    let [writer, dying] = [queue.clone(), queue.clone()];
    (thread::Builder::new().name("stderr".into())).spawn(move || writer.write_for_ever())?;
    // A thread that died alone would leave an agent that looks healthy and detects nothing.
    panic::set_hook(Box::new(move |panic| {
        tracing::error!("the agent stops to be restarted: {panic}");
        dying.wait_until_written();
        process::exit(101);
    }));
    Ok(Logging(queue))
}

impl Drop for Logging {
    fn drop(&mut self) {
        self.0.summarize(Duration::MAX);
        self.0.wait_until_written();
    }
}

#[derive(Default)]
struct Queue {
    pending: Mutex<Pending>,
    changed: Condvar,
}

#[derive(Default)]
struct Pending {
    text: Vec<u8>,
    is_writing: bool,
    dropped: u64,
    subjects: BTreeMap<String, Subject>,
}

struct Subject {
    budget: Budget,
    left_out: u64,
    last_message: String,
}

impl Queue {
    fn write_for_ever(&self) {
        loop {
            self.summarize(host::uptime());
            let mut pending = lock(&self.pending);
            pending.is_writing = !pending.text.is_empty();
            if pending.is_writing {
                let (text, dropped) = (
                    mem::take(&mut pending.text),
                    mem::take(&mut pending.dropped),
                );
                drop(pending);
                let _ = io::stderr().write_all(&text);
                if dropped > 0 {
                    tracing::warn!("dropped {dropped} lines, since stderr took no more");
                }
            } else {
                self.changed.notify_all();
                let waiting = pending.subjects.values().filter(|it| it.left_out > 0);
                let due = waiting.map(|it| it.budget.free_at()).min();
                let pause = due.map_or(Duration::MAX, |at| at.saturating_sub(host::uptime()));
                drop(self.changed.wait_timeout(pending, pause));
            }
        }
    }

    /// Tells of the lines that were left out, for each subject whose turn has come by `due`.
    fn summarize(&self, due: Duration) {
        let (mut summaries, now) = (Vec::new(), host::uptime());
        lock(&self.pending).subjects.retain(|name, subject| {
            if subject.left_out > 0 && subject.budget.free_at() <= due {
                subject.budget.take(now);
                summaries.push(format!(
                    "left out {} lines on {name}, of which the last was: {}",
                    mem::take(&mut subject.left_out),
                    subject.last_message
                ));
            }
            subject.left_out > 0 || !subject.budget.is_full(now)
        });
        for summary in summaries {
            tracing::info!("{summary}");
        }
    }

    fn wait_until_written(&self) {
        let is_busy = |pending: &mut Pending| pending.is_writing || !pending.text.is_empty();
        drop((self.changed).wait_timeout_while(lock(&self.pending), FLUSH_TIMEOUT, is_busy));
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut pending = lock(&self.pending);
        if pending.text.len() < MAX_UNWRITTEN {
            pending.text.extend(line);
        } else {
            pending.dropped += 1;
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Limiter(Arc<Queue>);

impl<S: Subscriber> Layer<S> for Limiter {
    fn event_enabled(&self, event: &Event, _: Context<S>) -> bool {
        let has_subject = event.fields().any(|it| SUBJECTS.contains(&it.name()));
        if !has_subject || *event.metadata().level() >= Level::DEBUG {
            return true;
        }
        let mut line = Line::default();
        event.record(&mut line);
        let mut pending = lock(&self.0.pending);
        let subject = pending.subjects.entry(line.subject).or_insert(Subject {
            budget: Budget::LOG_LINES,
            left_out: 0,
            last_message: String::new(),
        });
        if subject.left_out == 0 && subject.budget.take(host::uptime()) {
            return true;
        }
        (subject.left_out, subject.last_message) = (subject.left_out + 1, line.message);
        if subject.left_out == 1 {
            self.0.changed.notify_all();
        }
        false
    }
}

#[derive(Default)]
struct Line {
    subject: String,
    message: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name if SUBJECTS.contains(&name) => self.subject = format!("{name} {value:?}"),
            _ => {}
        }
    }
}
