//! Whether the node can still open files.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{
    context::CheckContext,
    holders::Holders,
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::holders::Resource,
    model::{builtin_conditions::RESOURCE_EXHAUSTED, finding::Attribution, options::CheckOption},
};

const LOW: Reason = Reason::new("FileHandlesLow", Attribution::NODE).raises(&RESOURCE_EXHAUSTED);
/// What systemd sets `fs.file-max` to, to turn the limit off.
const UNLIMITED: u64 = i64::MAX.cast_unsigned();
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "fileHandles",
    interval: Duration::from_secs(30),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[LOW],
    keys: &[THRESHOLD.key],
    build: |options| {
        let threshold = options.get(&THRESHOLD).unwrap_or(90.0);
        Box::new(FileHandles {
            threshold,
            holders: Holders::default(),
        })
    },
};

struct FileHandles {
    threshold: f64,
    holders: Holders,
}

impl Check for FileHandles {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (used, limit) = cx.parse("/proc/sys/fs/file-nr", |text| {
                let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
                Some((numbers.next()??, numbers.nth(1)??))
            })?;
            let finding = match limit {
                UNLIMITED.. => {
                    LOW.raised_if(false, &format!("{used} file handles in use, with no limit"))
                }
                _ => LOW.usage("file handles (fs.file-max)", used, limit, self.threshold),
            };
            Ok(vec![
                self.holders.name(cx, Resource::Descriptors, finding).await,
            ])
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    #[tokio::test]
    async fn the_verdict_follows_the_handles_in_use() {
        let mut node = Node::checking("fileHandles");
        for (counts, verdict, message) in [
            ("10\t0\t1000\n", Ok, "10 of 1000 file handles"),
            ("990\t0\t1000\n", Raised, "(99%, threshold 90%)"),
            ("990\t0\t2000\n", Ok, "49.5%"),
            ("990\t0\t9223372036854775807\n", Ok, "with no limit"),
            ("990\n", Unknown, "cannot read /proc/sys/fs/file-nr"),
        ] {
            node.write("/proc/sys/fs/file-nr", counts);
            node.expect("FileHandlesLow", verdict, message).await;
        }
    }
}
