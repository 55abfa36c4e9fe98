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

    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0))
            .unwrap()
            .count()
    }

    /// The seconds of CPU, of all threads and in the kernel too, that it uses during `work`.
    pub fn cpu_during(self, work: impl FnOnce()) -> f64 {
        let used = || Duration::from(clock_getcpuclockid(self.0).unwrap().now().unwrap());
        let before = used();
        work();
        used().saturating_sub(before).as_secs_f64()
    }
}
