//! What `scripts/compare-npd` runs. It exits 1 on any difference that it does not allow for.
//!
//! It allows for these, which `docs/migration.md` lists: times, white space in a message, how a
//! repeated event is stored, events past the rate limits, the delay of a reworded condition, and
//! the agent's own metrics.

#![allow(clippy::unwrap_used, reason = "a broken comparison should stop")]

mod contender;
mod inputs;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread,
    time::{Duration, Instant},
};

use jiff::SignedDuration;

use self::{
    contender::{Contender, Facts},
    inputs::Inputs,
    support::{nodevigil, repo, run, wait_until},
};

/// Longer than node-problem-detector takes to poll a file and then write to the Node.
const QUIET: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(20);
/// Read from the running machine, a moment apart.
const LIVE_SERIES: [&str; 4] = [
    "memory_",
    "host_uptime",
    "disk_bytes_used",
    "disk_percent_used",
];

const KERNEL: [&str; 7] = [
    "Out of memory: Killed process 7 (java) total-vm:9kB, anon-rss:8kB, file-rss:0kB, shmem-rss:0kB",
    "EXT4-fs error (device sda1): caf\\xc3\\xa9",
    "EXT4-fs error (device sda1): caf\\xc3\\xa9",
    "  INFO: task docker:20744 blocked for more than 120 seconds.  ",
    "INFO: task docker:20745 blocked for more than 120 seconds.",
    "{1}[Hardware Error]: event severity: fatal, or so it seemed",
    "XFS (sdb): Log I/O Error Detected. Shutting down filesystem",
];
const APP: [&str; 9] = [
    "retry 1",
    "retry 1",
    "retry 2 was fine",
    "panic: no \"fan\"",
    "at main.go:7",
    "fan 1 stopped: \"caf\u{e9}\" \\",
    "fan 2 stopped",
    "pump dry",
    "fan 3 stopped",
];
const DIALECT: [&str; 12] = [
    "7", "\u{667}", "a\u{e9}", "\u{e9}x", "a.*", "a{1, 2}", "aa", "<a>", "&", ",", "-", "A",
];

struct Comparison {
    pair: [Contender; 2],
    differences: usize,
}

fn main() -> ExitCode {
    let mut arguments = env::args_os().skip(1).map(PathBuf::from);
    let peer = arguments.next().expect("the path of node-problem-detector");
    let inputs = Inputs::new(
        &arguments
            .next()
            .unwrap_or_else(|| repo("image/config/kernel-monitor.json")),
    );
    let pair = [peer.as_os_str(), nodevigil().get_program()]
        .map(|binary| Contender::start(binary, &inputs.flags, inputs.proc()));
    wait_until("both to report", || {
        pair.iter()
            .all(|one| one.conditions().contains_key("condition Steady"))
    });
    let mut comparison = Comparison {
        pair,
        differences: 0,
    };
    let all = |one: &Contender| {
        [one.conditions(), one.events(), one.metrics()]
            .into_iter()
            .flatten()
            .collect()
    };
    comparison.settle("start, backlog and system stats", all);

    for line in KERNEL {
        comparison.log_in_kernel(line);
    }
    inputs.log_in_file(
        SignedDuration::ZERO,
        &[&APP[..], &["DEBUG retry 3"]].concat(),
    );
    inputs.journal.log("app", &APP);
    inputs.journal.log("other", &["retry 4"]);
    comparison.settle("kernel records, log file and journal", all);

    for (status, output) in [
        ("1", "down"),
        ("1", "still\ndown"),
        ("3", "cannot look"),
        ("0", "up"),
        ("hang", "partial"),
        ("1", "down again"),
    ] {
        inputs.plugin.set(status, output);
        comparison.settle(&format!("plugin result {status} {output:?}"), |one| {
            let mut facts: Facts = all(one);
            // A new message alone may take a minute to reach the Node.
            facts.retain(|name, _| name != "condition Wordy" || !output.starts_with("still"));
            facts
        });
    }

    let but_events = |one: &Contender| one.conditions().into_iter().chain(one.metrics()).collect();
    for text in DIALECT {
        inputs.log_in_file(SignedDuration::ZERO, &[&format!("dialect {text}")]);
    }
    for capture in glob::glob(repo("tests/data/kmsg/*.kmsg").to_str().unwrap()).unwrap() {
        for record in fs::read_to_string(capture.unwrap())
            .unwrap()
            .replace("\n ", "\0 ")
            .lines()
        {
            comparison.log_in_kernel(&record.split_once(';').unwrap().1.replace('\0', "\n"));
        }
    }
    comparison.settle("Go's patterns and every captured kernel log", but_events);

    comparison.count_logs(&peer.with_file_name("log-counter"), inputs.journal.path());
    ExitCode::from(u8::from(comparison.differences > 0))
}

impl Comparison {
    fn log_in_kernel(&mut self, message: &str) {
        self.pair
            .iter_mut()
            .for_each(|one| one.log_in_kernel(message));
    }

    /// Gives both time to act, and longer while they differ.
    fn settle(&mut self, step: &str, facts: impl Fn(&Contender) -> Facts) {
        let began = Instant::now();
        loop {
            thread::sleep(QUIET);
            let both = self.pair.each_ref().map(&facts);
            if differences(&both).is_empty() || began.elapsed() > TIMEOUT {
                return self.report(step, &both);
            }
        }
    }

    fn report(&mut self, step: &str, both: &[Facts; 2]) {
        let found = differences(both);
        println!("{step}: {} facts, {} differ", both[0].len(), found.len());
        for name in &found {
            let [theirs, ours] = both
                .each_ref()
                .map(|facts| facts.get(*name).map_or("absent", String::as_str));
            println!(
                "  {name}\n    node-problem-detector: {theirs}\n    nodevigil:             {ours}"
            );
        }
        self.differences += found.len();
    }

    fn count_logs(&mut self, peer: &Path, journal: &Path) {
        if !peer.exists() {
            return println!(
                "log-counter: not compared, since there is no {}",
                peer.display()
            );
        }
        let cases = [
            r"--pattern=retry.\d",
            "--pattern=retry",
            r"--pattern=retry.\d --count=4",
            "--pattern=fan.* --revert-pattern=dry",
            r"--pattern=panic.*\n.*",
            "--pattern=fan.* --lookback=",
            "--pattern=fan.* --delay=100000h",
            "--count=0 --pattern=none",
            "--v=0",
        ];
        let outcome = |is_ours: bool, flags: &str| {
            let mut counter = if is_ours {
                nodevigil()
            } else {
                Command::new(peer)
            };
            // To its peer, this word is a stray one.
            counter.args([
                "log-counter",
                "--journald-source=app",
                "--lookback=1h",
                "--log-path",
            ]);
            let ended = run(counter.arg(journal).args(flags.split(' ')), "");
            (
                flags.to_owned(),
                format!("{:?} {:?}", ended.code, ended.stdout),
            )
        };
        let both = [false, true]
            .map(|is_ours| cases.iter().map(|flags| outcome(is_ours, flags)).collect());
        self.report("log-counter", &both);
    }
}

fn differences([theirs, ours]: &[Facts; 2]) -> BTreeSet<&str> {
    let agree = |name: &str| match (theirs.get(name), ours.get(name)) {
        (Some(a), Some(b)) if LIVE_SERIES.iter().any(|live| name.starts_with(live)) => {
            let [a, b] = [a, b].map(|value| value.parse::<f64>().unwrap());
            let drift = if name.contains("percent") || name.contains("uptime") {
                5.0
            } else {
                256e6
            };
            (a - b).abs() <= drift
        }
        (a, b) => a == b,
    };
    theirs
        .keys()
        .chain(ours.keys())
        .map(String::as_str)
        .filter(|name| !agree(name))
        .collect()
}
