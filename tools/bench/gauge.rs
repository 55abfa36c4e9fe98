//! What the kernel says of a process.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use nix::{time::clock_getcpuclockid, unistd::Pid};

use crate::support::Process;

#[derive(Clone, Copy)]
pub struct Gauge(Pid);

impl Gauge {
    pub fn of(process: &Process) -> Self {
        Self(process.pid())
    }

    /// Resident, anonymous and peak resident MiB.
    pub fn memory(self) -> [f64; 3] {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        ["VmRSS:", "RssAnon:", "VmHWM:"].map(|field| {
            let mut words = status.split_whitespace().skip_while(|word| *word != field);
            words.nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
        })
    }

    /// By thread: how often it has gone to sleep.
    pub fn sleeps(self) -> BTreeMap<PathBuf, u64> {
        let of_thread = |task: std::io::Result<fs::DirEntry>| {
            let task = task.ok()?.path();
            let status = fs::read_to_string(task.join("status")).ok()?;
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            Some((task, line?.trim().parse().ok()?))
        };
        fs::read_dir(format!("/proc/{}/task", self.0))
            .unwrap()
            .filter_map(of_thread)
            .collect()
    }

    /// The threads that have ended meanwhile are left out.
    pub fn sleeps_since(self, before: &BTreeMap<PathBuf, u64>) -> u64 {
        (self.sleeps().iter())
            .map(|(task, count)| count - before.get(task).unwrap_or(&0))
            .sum()
    }

    /// In seconds since it started.
    pub fn cpu(self) -> f64 {
        Duration::from(clock_getcpuclockid(self.0).unwrap().now().unwrap()).as_secs_f64()
    }

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0))
            .unwrap()
            .count()
    }

    /// The seconds of CPU, of all threads and in the kernel too, that it uses during `work`.
    pub fn cpu_during(self, work: impl FnOnce()) -> f64 {
        let before = self.cpu();
        work();
        self.cpu() - before
    }
}
