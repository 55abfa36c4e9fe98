//! Feeds [`Pods`](super::Pods) with the static pods of the manifest path and the manifest URL.

mod folder;
pub(super) mod judge;
mod offline;
mod reader;
mod runtime;
mod setup;
#[cfg(test)]
mod tests;
mod url;

use std::{
    io, thread,
    time::{Duration, Instant},
};

use tokio::{sync::mpsc, task::JoinSet};

use self::{
    folder::{Follower, Progress},
    judge::Judge,
    reader::Reader,
    setup::{Report, Setup},
};
use crate::{
    host::{
        Host,
        wait::{self, StopHandle},
    },
    model::{
        input::{Input, Inputs},
        pod::{Listing, PodInput, PodSources},
        time::no_answer_within,
    },
};

pub use self::{
    offline::{FileVerdict, look_once, verdicts},
    runtime::Runtime,
};

/// The kubelet's own default for both sources.
const PERIOD: Duration = Duration::from_secs(20);
const SETTLE: Duration = Duration::from_secs(3);
const OPEN_FILE: Duration = Duration::from_secs(10);
/// A look at the manifest path that takes longer is on a dead mount or disk.
const HUNG: Duration = Duration::from_secs(30);
/// How long after our start the Node may take to say which kubelet it runs.
const VERSION_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
struct Timing {
    /// Between rescans, and between requests.
    period: Duration,
    /// How long a file must stay broken to count as broken and not as half-written.
    settle: Duration,
    /// How long a file that is still open for writing must stay unchanged to count.
    open_file: Duration,
    version_known_by: Instant,
}

impl Timing {
    /// How much longer refusals and warnings wait, since the kubelet's version is only a guess
    /// and the sources are about to be restarted with the true one.
    fn doubt(self) -> Duration {
        (self.version_known_by).saturating_duration_since(Instant::now())
    }
}

/// The `file` and `http` sources. Once it is dropped, they send nothing more.
#[derive(Debug)]
pub struct StaticSources {
    _running: Option<(StopHandle, JoinSet<()>)>,
}

impl StaticSources {
    /// Call inside the tokio runtime. With `static_pods` off, it starts nothing.
    pub fn start(
        sources: &PodSources,
        node_name: &str,
        kubelet_minor: Option<u32>,
        host: &Host,
        inputs: Inputs,
    ) -> io::Result<Self> {
        let guessing = sources.api && kubelet_minor.is_none();
        let timing = Timing {
            period: PERIOD,
            settle: SETTLE,
            open_file: OPEN_FILE,
            version_known_by: Instant::now() + VERSION_WAIT * u32::from(guessing),
        };
        let judge = Judge::new(node_name, kubelet_minor);
        Self::start_timed(sources, judge, host, timing, inputs)
    }

    fn start_timed(
        sources: &PodSources,
        judge: Judge,
        host: &Host,
        timing: Timing,
        inputs: Inputs,
    ) -> io::Result<Self> {
        if !sources.static_pods {
            return Ok(Self { _running: None });
        }
        let (stop_handle, waiter) = wait::stop_handle()?;
        let (report, reports) = mpsc::channel(1);
        let unseen = Setup::undiscovered(sources).report(Listing::Missing).hung();
        let relaying = relay(host.clone(), reports, unseen, judge.clone(), timing, inputs);
        let (sources, host) = (sources.clone(), host.clone());
        let reader = Reader::new(host.clone(), judge);
        let follow = move || {
            let follower = Follower {
                setup: Setup::discover(&sources, &host),
                host,
                reader,
                timing,
                waiter,
            };
            follower.run(&report);
        };
        (thread::Builder::new().name("manifests".to_owned())).spawn(follow)?;
        let mut task = JoinSet::new();
        task.spawn(relaying);
        Ok(Self {
            _running: Some((stop_handle, task)),
        })
    }
}

impl Report {
    /// What stands in for the next report if that does not come.
    fn hung(&self) -> Self {
        let mut report = self.clone();
        report.scan.listing = Listing::Unreadable(no_answer_within(HUNG));
        report
    }
}

/// Passes on each of the thread's scans that differs, and follows the URL that they name.
///
/// A task ends when it is dropped and a thread does not, so no old scan can overtake a new one.
async fn relay(
    host: Host,
    mut progress: mpsc::Receiver<Progress>,
    mut if_hung: Report,
    judge: Judge,
    timing: Timing,
    inputs: Inputs,
) {
    let (mut followed, mut last) = (None, None);
    let mut polling = JoinSet::new();
    // The thread's first look begins with its start.
    let mut looking = true;
    loop {
        let report = tokio::select! {
            next = progress.recv() => match next {
                Some(Progress::Found(report)) => *report,
                Some(Progress::Looking) => {
                    looking = true;
                    continue;
                }
                None => return,
            },
            () = tokio::time::sleep(HUNG), if looking => if_hung.clone(),
        };
        looking = false;
        if last.as_ref() == Some(&report) {
            continue;
        }
        (if_hung, last) = (report.hung(), Some(report.clone()));
        let Report { scan, endpoint } = report;
        let scanned = Input::Pods(PodInput::Scanned(scan));
        if inputs.send(scanned).await.is_err() {
            return;
        }
        if endpoint != followed {
            polling.shutdown().await;
            followed.clone_from(&endpoint);
            if let Some(endpoint) = endpoint {
                polling.spawn(url::follow(
                    host.clone(),
                    endpoint,
                    judge.clone(),
                    timing,
                    inputs.clone(),
                ));
            }
        }
    }
}
