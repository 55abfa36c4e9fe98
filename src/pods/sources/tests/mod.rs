//! The sources on real folders and a loopback server, feeding a real tracker.

mod folder;
mod offline;
mod url;

use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::{Progress, Setup, StaticSources, Timing, judge::Judge, relay};
use crate::{
    host::fixture::Fixture,
    model::{
        input::Input,
        pod::{Listing, PodInput, PodSources},
    },
    pods::fixture::{NODE, Tracker},
};

/// Longer than any test waits, so that what happens sooner did not come from this timer.
const NEVER: Duration = Duration::from_hours(1);
const SOON: Duration = Duration::from_millis(50);

fn timing(period: Duration, settle: Duration) -> Timing {
    Timing {
        period,
        settle,
        open_file: NEVER,
        version_known_by: Instant::now(),
    }
}

fn from_the_kubelet() -> PodSources {
    PodSources {
        static_pods: true,
        ..PodSources::default()
    }
}

fn at(path: &str) -> PodSources {
    PodSources {
        manifests: Some(path.into()),
        ..from_the_kubelet()
    }
}

struct Agent {
    tracker: Tracker,
    sources: Option<StaticSources>,
    inputs: mpsc::Receiver<Input>,
    /// Since they were last asked for.
    operations: Vec<String>,
}

impl Agent {
    /// Returns after the first scan.
    async fn start(node: &Fixture, sources: &PodSources, timing: Timing) -> Self {
        let mut agent = Self {
            tracker: Tracker::following(sources),
            sources: None,
            inputs: mpsc::channel(1).1,
            operations: Vec::new(),
        };
        agent.restart(node, sources, timing, None).await;
        agent
    }

    async fn restart(
        &mut self,
        node: &Fixture,
        sources: &PodSources,
        timing: Timing,
        minor: Option<u32>,
    ) {
        let inputs;
        (inputs, self.inputs) = mpsc::channel(1);
        let judge = Judge::new(NODE, minor);
        self.sources =
            Some(StaticSources::start_timed(sources, judge, &node.host, timing, inputs).unwrap());
        self.step().await;
    }

    async fn step(&mut self) {
        let next = tokio::time::timeout(Duration::from_secs(30), self.inputs.recv());
        let Ok(Some(Input::Pods(input))) = next.await else {
            panic!("no further input, after {:?}", self.operations);
        };
        self.operations.extend(self.tracker.step(input));
    }

    async fn until(&mut self, holds: impl Fn(&Tracker) -> bool) {
        while !holds(&self.tracker) {
            self.step().await;
        }
    }

    /// Waits for as many operations as are expected, and checks that they are those.
    async fn expect(&mut self, expected: &[&str]) {
        while self.operations.len() < expected.len() {
            self.step().await;
        }
        assert_eq!(std::mem::take(&mut self.operations), expected);
    }
}

/// A real folder hangs only on a dead mount, so the test plays the thread.
#[tokio::test(start_paused = true)]
async fn a_look_that_hangs_is_unreadable_until_it_ends_and_a_sleep_is_not() {
    let report = Setup::undiscovered(&at("/pods")).report(Listing::Missing);
    let ((thread, progress), (inputs, mut sent)) = (mpsc::channel(1), mpsc::channel(1));
    let (judge, timing) = (Judge::new(NODE, None), timing(NEVER, NEVER));
    tokio::spawn(relay(
        Fixture::with(&[]).host,
        progress,
        report.hung(),
        judge,
        timing,
        inputs,
    ));
    let mut next = async || match tokio::time::timeout(NEVER, sent.recv()).await {
        Ok(Some(Input::Pods(PodInput::Scanned(scan)))) => Some(scan.listing),
        _ => None,
    };
    for _ in 0..2 {
        let hung = Listing::Unreadable("no answer within 30s".to_owned());
        assert_eq!(next().await, Some(hung));
        thread
            .send(Progress::Found(report.clone().into()))
            .await
            .unwrap();
        assert_eq!(next().await, Some(Listing::Missing));
        assert_eq!(next().await, None);
        thread.send(Progress::Looking).await.unwrap();
    }
}
