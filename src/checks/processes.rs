//! The scan of `/proc` that the checks for stuck tasks and zombies share.

use std::time::Duration;

use super::{
    sight::Sight,
    stuck_tasks::{self, Blocked},
    zombies::{self, Zombies},
};
use crate::{
    host::{self, Host, processes},
    model::finding::Finding,
};

/// The scan is the one check whose cost grows with the node's load.
pub const MIN_INTERVAL: Duration = Duration::from_mins(2);

pub async fn run(
    sight: &mut Sight,
    blocked: &mut Blocked,
    stuck_threshold: Option<f64>,
    zombie_threshold: Option<f64>,
) -> Vec<Finding> {
    let scanned = sight.blocking("/proc", scan).await;
    let findings = match scanned {
        Ok((blocked_now, zombies)) => {
            blocked.advance(blocked_now);
            [
                stuck_threshold.map(|threshold| blocked.judge(threshold)),
                zombie_threshold.map(|threshold| zombies.judge(&sight.host, threshold)),
            ]
        }
        Err(cause) => [
            stuck_threshold.map(|_| stuck_tasks::STUCK.unknown(&cause)),
            zombie_threshold.map(|_| zombies::MANY.unknown(&cause)),
        ],
    };
    findings.into_iter().flatten().collect()
}

fn scan(host: &Host) -> Result<(Blocked, Zombies), String> {
    let (mut blocked, mut zombies) = (Blocked::at(host::uptime()), Zombies::default());
    let mut saw_any = false;
    let scanned = host.resolve("/proc").and_then(|proc| {
        processes::scan(&proc, |process| {
            saw_any = true;
            blocked.see(host, process);
            zombies.see(process);
        })
    });
    match scanned {
        Ok(()) if saw_any => Ok((blocked, zombies)),
        Ok(()) => Err("cannot read /proc: it shows no process".to_owned()),
        Err(error) => Err(format!("cannot read /proc: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    #[tokio::test]
    async fn a_proc_that_is_missing_or_empty_is_unknown() {
        for (check, reason) in [("stuckTasks", "TasksStuck"), ("zombies", "TooManyZombies")] {
            let mut node = Node::checking(check);
            node.expect(reason, Unknown, "No such file").await;
            node.write("/proc/version", "");
            node.expect(reason, Unknown, "shows no process").await;
        }
    }
}
