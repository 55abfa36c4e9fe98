//! What the kernel says of a process.

use std::{fs, time::Duration};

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

    /// How often its threads have gone to sleep. Those that have ended are left out.
    pub fn sleeps(self) -> u64 {
        let of_thread = |task: std::io::Result<fs::DirEntry>| {
            let status = fs::read_to_string(task.ok()?.path().join("status")).ok()?;
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            line?.trim().parse::<u64>().ok()
        };
        fs::read_dir(format!("/proc/{}/task", self.0))
            .unwrap()
            .filter_map(of_thread)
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
