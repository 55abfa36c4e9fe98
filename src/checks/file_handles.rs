//! Whether the node can still open files.

use std::time::Duration;

use super::{
    sight::read,
    spec::{RESOURCE_EXHAUSTED, Reason, Spec, Threshold},
};
use crate::{host::Host, model::finding::Finding};

const LOW: Reason = Reason {
    name: "FileHandlesLow",
    condition: Some(&RESOURCE_EXHAUSTED),
};

pub const SPEC: Spec = Spec {
    name: "fileHandles",
    interval: Duration::from_secs(30),
    failures: 3,
    threshold: Some(Threshold::percent(90.0)),
    reasons: &[LOW],
};

/// What systemd sets `fs.file-max` to, to turn the limit off.
const UNLIMITED: u64 = i64::MAX.cast_unsigned();

pub fn run(host: &Host, threshold: f64) -> Finding {
    let counts = read(host, "/proc/sys/fs/file-nr", |text| {
        let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
        Some((numbers.next()??, numbers.nth(1)??))
    });
    match counts {
        Ok((used, UNLIMITED..)) => {
            LOW.raised_if(false, &format!("{used} file handles in use, with no limit"))
        }
        Ok((used, limit)) => LOW.usage("file handles (fs.file-max)", used, limit, threshold),
        Err(cause) => LOW.unknown(&cause),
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
