//! Runs users' check programs. Exit status 0 is healthy, 1 a problem, and all else unknown.

mod children;
mod strays;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    io,
    process::Command,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use nix::sys::wait::WaitStatus;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{ChildStderr, ChildStdout},
    sync::Semaphore,
    time::{sleep, timeout},
};

use self::children::{Children, Started, TIME_TO_DIE};
use crate::{
    host::{self, detached::Detached},
    model::{
        finding::{Attribution, Finding, Verdict},
        plugin::{Plugin, Pool},
        rule::RuleId,
        text::one_line,
    },
};

pub use self::children::StartError;

/// How long output may follow the exit, from a filter such as `tee`.
const LATE_OUTPUT: Duration = Duration::from_millis(250);
/// How much is kept of stderr, and of stdout beyond the message, for white space before it.
const SPARE_OUTPUT: usize = 4096;
/// Word for word node-problem-detector's, since alerts match on it.
const START_FAILED: &str = "Error in starting plugin. Please check the error log";

/// What all plugins share. Make one for the process, and keep it across reloads.
///
/// As PID 1 or a subreaper it reaps every child, so nothing else in the process may wait for one.
#[derive(Clone, Debug)]
pub struct Plugins {
    children: Arc<Children>,
    pools: Arc<Mutex<HashMap<Pool, Weak<Semaphore>>>>,
}

impl Plugins {
    /// Call it inside the runtime.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            children: Children::new()?,
            pools: Arc::default(),
        })
    }

    pub fn runner(&self, plugin: &Plugin) -> Runner {
        Runner {
            plugin: plugin.clone(),
            children: Arc::clone(&self.children),
            slots: plugin.pool.as_ref().map(|pool| self.slots(pool)),
            starter: Detached::default(),
        }
    }

    /// Runs a check's helper as a plugin is run. It keeps `limit` bytes of stdout.
    pub async fn run_helper(
        &self,
        name: &str,
        command: Command,
        timeout: Duration,
        limit: usize,
    ) -> Result<Ran, StartError> {
        let started = start(
            &self.children,
            &mut Detached::default(),
            name.into(),
            command,
            timeout,
        )
        .await?;
        Ok(watch(started, timeout, limit).await?)
    }

    fn slots(&self, pool: &Pool) -> Arc<Semaphore> {
        let mut pools = host::lock(&self.pools);
        pools.retain(|_, slots| slots.strong_count() > 0);
        pools.get(pool).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slots = Arc::new(Semaphore::new(pool.size.clamp(1, Semaphore::MAX_PERMITS)));
            pools.insert(pool.clone(), Arc::downgrade(&slots));
            slots
        })
    }
}

#[derive(Debug)]
pub struct Runner {
    plugin: Plugin,
    children: Arc<Children>,
    slots: Option<Arc<Semaphore>>,
    starter: Detached,
}

impl Runner {
    /// Runs the program once. Dropping the future kills it and all that it has started.
    pub async fn run(&mut self) -> Finding {
        let _slot = match self.slots.clone() {
            Some(slots) => slots.acquire_owned().await.ok(),
            None => None,
        };
        let outcome = self.start_and_watch().await;
        let program = program(&self.plugin);
        let (verdict, message) = outcome.unwrap_or_else(|error| {
            tracing::warn!(
                plugin = &*self.plugin.rule,
                "cannot start the plugin {program:?}: {error}"
            );
            let message = match error {
                StartError::StillRunning => format!("Plugin {program:?} was not started: {error}"),
                StartError::Io(_) => START_FAILED.to_owned(),
            };
            (Verdict::Unknown, message)
        });
        Finding::new(&self.plugin.rule, verdict, Attribution::BY_CONFIG, message)
    }

    async fn start_and_watch(&mut self) -> Result<(Verdict, String), StartError> {
        let plugin = &self.plugin;
        let mut command = Command::new(program(plugin));
        command.args(plugin.command.iter().skip(1));
        let started = start(
            &self.children,
            &mut self.starter,
            plugin.rule.clone(),
            command,
            plugin.timeout,
        )
        .await?;
        let kept = plugin.max_output.saturating_add(SPARE_OUTPUT);
        Ok(judge(plugin, &watch(started, plugin.timeout, kept).await?))
    }
}

pub struct Ran {
    pub end: End,
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    Signalled,
    TimedOut,
}

async fn start(
    children: &Arc<Children>,
    starter: &mut Detached,
    rule: RuleId,
    command: Command,
    timeout: Duration,
) -> Result<Started, StartError> {
    let (children, deadline) = (
        Arc::clone(children),
        timeout.saturating_add(2 * TIME_TO_DIE),
    );
    starter
        .run(deadline, move || children.start(&rule, command))
        .await?
}

fn program(plugin: &Plugin) -> &str {
    plugin.command.first().map_or("", String::as_str)
}

async fn watch(started: Started, limit: Duration, kept: usize) -> io::Result<Ran> {
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let stdout = ChildStdout::from_std(started.stdout)?;
    let stderr = ChildStderr::from_std(started.stderr)?;
    let ended = {
        let mut pipes = std::pin::pin!(async {
            tokio::join!(
                drain(stdout, &mut output, kept),
                drain(stderr, &mut errors, SPARE_OUTPUT)
            )
        });
        let mut exit = started.exit;
        let mut deadline = std::pin::pin!(sleep(limit));
        let mut closed = false;
        let ended = loop {
            tokio::select! {
                biased;
                status = &mut exit => break Some(status.ok()),
                () = &mut deadline => break None,
                _ = &mut pipes, if !closed => closed = true,
            }
        };
        if ended.is_some() && (closed || timeout(LATE_OUTPUT, pipes).await.is_ok()) {
            started.group.spare();
        }
        ended
    };
    let end = match ended {
        Some(Some(WaitStatus::Exited(_, status))) => End::Exited(status),
        Some(_) => End::Signalled,
        None => End::TimedOut,
    };
    Ok(Ran {
        end,
        output,
        errors,
    })
}

fn judge(
    plugin: &Plugin,
    Ran {
        end,
        output,
        errors,
    }: &Ran,
) -> (Verdict, String) {
    let program = program(plugin);
    let (output, _) = encoding_rs::UTF_8.decode_with_bom_removal(output);
    let output = output.trim();
    let verdict = match end {
        End::Exited(0) => Verdict::Ok,
        End::Exited(1) => Verdict::Raised,
        _ => Verdict::Unknown,
    };
    if verdict != Verdict::Ok && !errors.is_empty() {
        let errors = one_line(&String::from_utf8_lossy(errors));
        tracing::info!(
            plugin = &*plugin.rule,
            "the plugin {program:?} failed, and wrote to stderr: {errors}"
        );
    }
    let mut message = match end {
        End::Exited(_) | End::Signalled => output.to_owned(),
        End::TimedOut => format!(
            "Timeout when running plugin {program:?}: state - signal: killed. output - {output:?}"
        ),
    };
    message.truncate(message.floor_char_boundary(plugin.max_output));
    (verdict, message)
}

/// Keeps the first `limit` bytes and reads on, so that the writer never blocks.
async fn drain(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>, limit: usize) {
    let mut chunk = vec![0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        kept.extend_from_slice(&chunk[..length.min(limit - kept.len())]);
    }
}
