//! How long things took, in the buckets of a Prometheus histogram.

use std::time::Duration;

pub const BOUNDS: [f64; 10] = [1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Histogram {
    /// How many took no longer than each of [`BOUNDS`], in seconds.
    pub within: [u64; BOUNDS.len()],
    pub count: u64,
    pub seconds: f64,
}

impl Histogram {
    pub fn observe(&mut self, took: Duration) {
        for (count, bound) in self.within.iter_mut().zip(BOUNDS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
        self.count += 1;
        self.seconds += took.as_secs_f64();
    }
}
