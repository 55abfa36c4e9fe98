//! The running agent: wires the edges to the one task that owns the state.

mod detectors;
mod planner;
mod state_file;

use std::{future::pending, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Error, Result, anyhow};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{mpsc, watch},
    task::JoinSet,
};

use self::{
    detectors::Detectors,
    planner::{Planner, Reach},
    state_file::{Saver, Stored},
};
use crate::{
    cluster::{Api, Cluster, Reporting},
    history,
    host::{self, Host, detached::Detached, wait::StopHandle},
    model::{
        input::{Input, Inputs},
        plan::NodeLabels,
        series::Family,
        time::{Boot, Now},
    },
    npd::stats,
    plan::Loader,
    serve::{self, Port, Query, Surroundings},
    state::{NewBoot, RunContext, State},
};

/// Together under the five seconds that a stop may take.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const SAVE_TIMEOUT: Duration = Duration::from_secs(1);
const MACHINE_TIMEOUT: Duration = Duration::from_secs(2);
/// A long boot's journal is large, and a node that has just booted is busy.
const LAST_BOOT_TIMEOUT: Duration = Duration::from_mins(2);

/// All that the agent needs, checked already.
pub struct Launch {
    pub node_name: String,
    pub host: Host,
    pub loader: Loader,
    pub stats: Vec<stats::Settings>,
    pub state_dir: PathBuf,
    /// Absent when it runs standalone.
    pub cluster: Option<(Api, Reporting)>,
    pub ports: Vec<Port>,
    pub hang_up: Signal,
}

struct Agent {
    planner: Planner,
    is_shadow: bool,
    state: State,
    host: Host,
    tasks: JoinSet<()>,
    /// Absent once the agent is stopping.
    detectors: Option<Detectors>,
    cluster: Option<Cluster>,
    samples: Vec<watch::Receiver<Vec<Family>>>,
    saver: Saver,
    /// Shared with the task of each port that is not open yet.
    unopened_ports: Arc<()>,
    /// When to try again to start a detector that could not be started.
    retry_at: Option<Duration>,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(launch: Launch) -> Result<()> {
    let Launch {
        node_name,
        host,
        stats,
        loader,
        state_dir,
        cluster,
        ports,
        hang_up,
    } = launch;
    let signals = Signals {
        hang_up,
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
    };
    let (inputs, inbox) = mpsc::channel(16);
    let (queries, asked) = mpsc::channel::<Query>(8);
    let mut tasks = JoinSet::new();
    let unopened_ports = Arc::new(());
    for port in ports {
        tasks.spawn(serve::listen(port, unopened_ports.clone(), queries.clone()));
    }

    let reporting = cluster.as_ref().map(|(_, reporting)| reporting);
    let reach = Reach {
        reads: reporting.is_some(),
        taints: reporting.is_some_and(|reporting| reporting.taints),
    };
    let sends_events = reporting.is_some_and(|reporting| reporting.events);
    let is_shadow = reach.is_shadow();
    let ((folder, stored), boot) = tokio::join!(state_file::load(state_dir), boot_of(&host));
    let history = Arc::new(history::Store::new(&folder.path, &node_name, &boot));
    let pod_record = Arc::new(history.pod_record(host::now()));
    let (recalled, snapshots) = tokio::join!(
        state_file::recall(history.clone(), &folder),
        state_file::recall_pods(&pod_record, &folder)
    );
    let context = RunContext {
        node_name: node_name.clone(),
        boot: boot.clone(),
        reads_cluster: reach.reads,
        sends_events,
    };
    let cluster = cluster.map(|(api, how)| {
        Cluster::start(
            api,
            &node_name,
            &context.boot,
            how,
            inputs.clone(),
            &mut tasks,
        )
    });
    let (mut state, planner, config_watch) = first_state(loader, stored, context, reach, &inputs)?;
    state.pods.recall(snapshots, host::now());
    if let Some(new) = state.keep_history(recalled, host::now()) {
        tokio::spawn(look_at_last_boot(host.clone(), new, boot, inputs.clone()));
    }
    for mark in &state.seen_this_boot {
        host.note_seen(mark);
    }
    let agent = Agent {
        planner,
        is_shadow,
        state,
        unopened_ports,
        samples: stats
            .into_iter()
            .map(|settings| stats::start(settings, &host, &mut tasks))
            .collect(),
        detectors: Some(Detectors::new(host.clone(), &node_name, inputs.clone())?),
        saver: Saver::start(folder, history, pod_record, is_shadow)?,
        host,
        retry_at: None,
        tasks,
        cluster,
    };

    run_until_stopped(agent, inbox, asked, signals, config_watch).await
}

/// SIGHUP reloads the config. The other two stop the agent.
struct Signals {
    hang_up: Signal,
    terminate: Signal,
    interrupt: Signal,
}

async fn run_until_stopped(
    mut agent: Agent,
    mut inbox: mpsc::Receiver<Input>,
    mut asked: mpsc::Receiver<Query>,
    Signals {
        mut hang_up,
        mut terminate,
        mut interrupt,
    }: Signals,
    config_watch: Option<StopHandle>,
) -> Result<()> {
    let mut stop_by = None;
    let mut input = Input::Tick;
    loop {
        agent.step(input);
        if stop_by.is_some_and(|at| {
            host::uptime() >= at || (agent.state.is_flushed() && inbox.is_empty())
        }) {
            break;
        }
        let deadline = [agent.state.next_deadline(), agent.retry_at, stop_by]
            .into_iter()
            .flatten()
            .min();
        input = loop {
            tokio::select! {
                Some(input) = inbox.recv() => if agent.needs_step(&input) { break input },
                () = host::sleep_until(deadline) => break Input::Tick,
                Some(query) = asked.recv() => agent.answer(query),
                Some(()) = hang_up.recv() => config_watch.iter().for_each(StopHandle::nudge),
                () = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                    // A second signal ends the wait for the API server.
                    stop_by = Some(host::uptime() + if stop_by.is_some() { Duration::ZERO } else { FLUSH_TIMEOUT });
                    agent.stop_detecting(&mut inbox);
                    break Input::Stopping;
                }
                error = lost_task(&mut agent.tasks) => return Err(error),
            }
        };
    }
    agent.tasks.shutdown().await;
    agent.saver.finish(SAVE_TIMEOUT).await;
    Ok(())
}

impl Agent {
    /// The vitals are read along with a poll, so that they need no wake-up of their own.
    fn needs_step(&mut self, input: &Input) -> bool {
        let now = host::now();
        self.state.wants_vitals(input, now) || !self.state.take_if_known(input, now)
    }

    /// Moves the state on, and hands the edges what it now wants of them.
    fn step(&mut self, input: Input) {
        let now = host::now();
        if self.state.wants_vitals(&input, now) {
            (self.state).take_vitals(host::vitals::read(&self.host, now.wall), now);
        }
        let input = self.follow_pools(input, now);
        self.state.step(input, now);
        let saved = self.state.take_save(now);
        self.saver.record(self.state.take_history(saved.is_some()));
        self.saver.record_pods(self.state.pods.take_lines());
        if let Some(saved) = saved {
            self.saver.save(saved);
        }
        self.saver
            .keep_config(&self.state.plan.settings.config_text);
        if let Some(cluster) = &mut self.cluster {
            cluster.follow(&self.state, &mut self.tasks);
        }
        let api_date = self
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.api().date());
        let detectors = self
            .detectors
            .as_mut()
            .filter(|_| !self.state.awaits_labels());
        let started = detectors.map_or(Ok(()), |detectors| {
            detectors.show_cluster(&self.state, api_date);
            detectors.follow(&self.state, &mut self.tasks)
        });
        if let (Err(error), None) = (&started, self.retry_at) {
            tracing::warn!("cannot start a detector, and will keep trying: {error}");
        }
        self.retry_at = started.err().map(|_| now.uptime + Duration::from_secs(1));
    }

    /// The pools change before the state sees the labels, so that nothing is decided by the wrong ones.
    fn follow_pools(&mut self, input: Input, now: Now) -> Input {
        match &input {
            Input::Reloaded(Ok(plan)) => self.planner.refit(plan).map_or(input, Input::Reloaded),
            Input::Node(Some(node)) => {
                if self.planner.see(node) {
                    (self.state).take_pools(self.planner.refit(&self.state.plan), now);
                }
                input
            }
            _ => input,
        }
    }

    fn answer(&mut self, query: Query) {
        if query.is_for_history() {
            self.saver.record(self.state.take_history(true));
        }
        query.answer(
            &self.state,
            &Surroundings {
                api: self.cluster.as_ref().map(Cluster::api),
                has_all_ports: Arc::strong_count(&self.unopened_ports) == 1,
                is_shadow: self.is_shadow,
                samples: &self.samples,
                history: &self.saver.history,
                pod_record: &self.saver.pod_record,
            },
            host::now(),
        );
    }

    /// Stops the detectors, and takes in what they had found already.
    fn stop_detecting(&mut self, inbox: &mut mpsc::Receiver<Input>) {
        if let Some(detectors) = self.detectors.take() {
            tracing::info!("stopping");
            detectors.stop(&mut self.tasks);
        }
        for _ in 0..inbox.len() {
            if let Ok(input) = inbox.try_recv() {
                self.step(input);
            }
        }
    }
}

async fn boot_of(host: &Host) -> Boot {
    let (node, mut thread) = (host.clone(), Detached::default());
    let machine = thread.run(MACHINE_TIMEOUT, move || node.machine()).await;
    Boot {
        machine: machine.unwrap_or_default(),
        ..host.boot()
    }
}

/// A disk that does not answer tells nothing, and the reboot is told all the same.
async fn look_at_last_boot(host: Host, new: NewBoot, boot: Boot, inputs: Inputs) {
    let look = move || history::reboot::look(&host, new.earlier_id.as_deref(), &boot);
    let found = Detached::default().run(LAST_BOOT_TIMEOUT, look).await;
    let _ = inputs
        .send(Input::LastBoot(found.unwrap_or_default().into()))
        .await;
}

/// Waits for a task to end that nobody has stopped, which would leave the agent unable to detect or to report.
async fn lost_task(tasks: &mut JoinSet<()>) -> Error {
    while let Some(ended) = tasks.join_next().await {
        if !ended.is_err_and(|error| error.is_cancelled()) {
            return anyhow!(
                "one of the agent's tasks has ended, so the agent stops to be restarted"
            );
        }
    }
    pending().await
}

/// Also returns what keeps the config file watched.
fn first_state(
    loader: Loader,
    stored: Stored,
    context: RunContext,
    reach: Reach,
    inputs: &Inputs,
) -> Result<(State, Planner, Option<StopHandle>)> {
    let saved = (stored.saved.as_ref()).and_then(|saved| {
        saved
            .marks_on(&context.node_name, &context.boot)?
            .labels
            .clone()
    });
    let labels = match saved {
        _ if !reach.reads => NodeLabels::NoNode,
        Some(labels) => NodeLabels::Known(labels),
        None => NodeLabels::Awaited,
    };
    let planner = Planner::new(loader, reach, labels);
    let last_good = stored.last_good_config.as_deref().map(Into::into);
    let (plan, refusals, watch) = planner.start(last_good.as_ref(), inputs.clone())?;
    let mut state = State::new(plan, context, stored.saved, host::now());
    for refusal in refusals {
        state.start_refused(refusal.to_string(), host::now());
    }
    Ok((state, planner, watch))
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_ends_by_itself_ends_the_agent_and_one_that_is_stopped_does_not() {
        let (mut tasks, day) = (JoinSet::new(), Duration::from_hours(24));
        tasks.spawn(pending()).abort();
        assert!(timeout(day, lost_task(&mut tasks)).await.is_err());
        tasks.spawn(async {});
        assert!(timeout(day, lost_task(&mut tasks)).await.is_ok());
        tasks.spawn(async { panic!("a bug") });
        assert!(timeout(day, lost_task(&mut tasks)).await.is_ok());
    }
}
