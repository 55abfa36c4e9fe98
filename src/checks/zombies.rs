//! Processes that have ended and that their parent does not reap. Each keeps a PID.

use super::{
    processes::MIN_INTERVAL,
    spec::{Reason, Spec, Threshold, Unit},
};
use crate::{
    host::{Host, processes::Process},
    model::finding::Finding,
};

pub const MANY: Reason = Reason {
    name: "TooManyZombies",
    condition: None,
};

pub const SPEC: Spec = Spec {
    name: "zombies",
    interval: MIN_INTERVAL,
    failures: 2,
    threshold: Some(Threshold {
        default: 1000.0,
        // The kernel's highest `pid_max`.
        max: 4_194_304.0,
        unit: Unit::Count("processes"),
    }),
    reasons: &[MANY],
};

#[derive(Debug, Default)]
pub struct Zombies {
    count: u32,
    /// A majority vote: if one parent has most of the zombies, it is this one.
    parent: u32,
    lead: u32,
}

impl Zombies {
    pub fn see(&mut self, process: &Process) {
        if process.state != 'Z' {
            return;
        }
        self.count += 1;
        if self.lead == 0 {
            self.parent = process.parent;
        }
        if self.parent == process.parent {
            self.lead += 1;
        } else {
            self.lead -= 1;
        }
    }

    pub fn judge(&self, host: &Host, threshold: f64) -> Finding {
        let Self { count, parent, .. } = *self;
        let message = format!("zombie processes: {count} (threshold {threshold})");
        if f64::from(count) < threshold {
            return MANY.raised_if(false, &message);
        }
        let name = host.read(format!("/proc/{parent}/comm"));
        let name = name.as_deref().map_or("a process", str::trim);
        MANY.raised_if(
            true,
            &format!("{message}, such as the children of {name} (PID {parent})"),
        )
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    #[tokio::test]
    async fn zombies_are_counted_and_the_parent_of_most_is_named() {
        let mut node = Node::with_threshold("zombies", 4.0);
        node.write("/proc/7/comm", "java\n");
        let write = |node: &Node, pid: u32, state: char, parent: u32| {
            let stat = format!("{pid} (sh) {state} {parent} 1 1 0 -1 0");
            node.write(&format!("/proc/{pid}/stat"), stat);
        };
        for (pid, parent) in [(10, 1), (11, 7), (12, 7)] {
            write(&node, pid, 'Z', parent);
        }
        node.expect("TooManyZombies", Ok, "processes: 3 (threshold 4)")
            .await;
        write(&node, 13, 'Z', 7);
        node.expect("TooManyZombies", Raised, "children of java (PID 7)")
            .await;
        write(&node, 13, 'S', 7);
        node.expect("TooManyZombies", Ok, "processes: 3").await;
    }
}
