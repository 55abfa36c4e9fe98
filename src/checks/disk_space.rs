//! Space and inodes of the root, kubelet and runtime filesystems.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use futures_util::future::BoxFuture;
use nix::sys::statvfs::statvfs;

use super::{
    context::{CheckContext, NoResult, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Reason, percent},
};
use crate::{
    host::{Host, mounts::mounts_of},
    model::{
        builtin_conditions::RESOURCE_EXHAUSTED,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
        text::show_bytes,
    },
};

const SPACE: Reason = Reason {
    name: "DiskSpaceLow",
    condition: Some(&RESOURCE_EXHAUSTED),
    attribution: Attribution::NODE,
};
const INODES: Reason = Reason {
    name: "InodesLow",
    condition: Some(&RESOURCE_EXHAUSTED),
    attribution: Attribution::NODE,
};
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "diskSpace",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[SPACE, INODES],
    keys: &[THRESHOLD.key],
    build: |options| {
        // Past the kubelet's own limit of 90%, where it evicts the pod that fills the disk.
        let threshold = options.get(&THRESHOLD).unwrap_or(95.0);
        Box::new(DiskSpace { threshold })
    },
};

struct DiskSpace {
    threshold: f64,
}

struct Usage {
    device: u64,
    bytes_used: u64,
    /// Without the blocks that are kept for root, as `df` counts.
    bytes_free: u64,
    inodes: u64,
    inodes_free: u64,
}

impl Check for DiskSpace {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (mut devices, mut findings) = (Vec::new(), Vec::new());
            for dir in cx.facts().await?.kubelet.own_dirs() {
                let (name, threshold) = (dir.display().to_string(), self.threshold);
                let what = format!("the filesystem of {name}");
                let seen = cx
                    .blocking(&what, move |host| look(host, &dir, threshold))
                    .await;
                let pair =
                    match seen.and_then(|seen| seen.map_err(|error| cannot_read(&what, &error))) {
                        Ok(Some((device, pair))) if !devices.contains(&device) => {
                            devices.push(device);
                            pair
                        }
                        Ok(_) => continue,
                        Err(why) => [SPACE.without_result(&why), INODES.without_result(&why)],
                    };
                findings.extend(pair.map(|mut finding| {
                    finding.subject.key.clone_from(&name);
                    finding
                }));
            }
            if findings.is_empty() {
                return Err(NoResult::NotApplicable(
                    "the node's filesystems are read-only".into(),
                ));
            }
            Ok(findings)
        })
    }
}

/// The folder's device and findings. Nothing if it does not exist, or is full by design.
fn look(host: &Host, dir: &Path, threshold: f64) -> io::Result<Option<(u64, [Finding; 2])>> {
    let usage = match measure(host, dir) {
        Err(error) if error.kind() == ErrorKind::NotFound && dir != Path::new("/") => {
            return Ok(None);
        }
        usage => usage?,
    };
    let pair = judge(&dir.display().to_string(), &usage, threshold);
    let is_full = pair
        .iter()
        .any(|finding| finding.verdict == Verdict::Raised);
    // An image-based system's root is full and read-only.
    Ok((!(is_full && is_read_only(host, dir))).then_some((usage.device, pair)))
}

fn measure(host: &Host, dir: &Path) -> io::Result<Usage> {
    let path = host.resolve(dir)?;
    let stats = statvfs(&path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(stats.fragment_size());
    Ok(Usage {
        device: path.metadata()?.dev(),
        bytes_used: bytes(stats.blocks().saturating_sub(stats.blocks_free())),
        bytes_free: bytes(stats.blocks_available()),
        inodes: stats.files(),
        inodes_free: stats.files_free(),
    })
}

fn judge(dir: &str, usage: &Usage, threshold: f64) -> [Finding; 2] {
    let full = percent(
        usage.bytes_used,
        usage.bytes_used.saturating_add(usage.bytes_free),
    );
    let free = show_bytes(usage.bytes_free);
    let space = format!("{dir} is {full}% full, with {free} free (threshold {threshold}%)");
    let inodes = match usage.inodes {
        0 => INODES.raised_if(false, &format!("{dir} has no limit on inodes")),
        limit => {
            let used = limit.saturating_sub(usage.inodes_free);
            INODES.usage(&format!("inodes of {dir}"), used, limit, threshold)
        }
    };
    [SPACE.raised_if(full >= threshold, &space), inodes]
}

/// By the node's mount table, since the agent's own mounts of the node are all read-only.
fn is_read_only(host: &Host, dir: &Path) -> bool {
    let mounts = mounts_of(host, &[host.real_path(dir)]);
    mounts.is_ok_and(|mounts| mounts.iter().any(|mount| mount.read_only))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::{Usage, judge};
    use crate::checks::tests::*;

    /// Below what any real filesystem holds.
    const ANY_USE: f64 = 0.0;

    #[test]
    fn space_and_inodes_are_judged_apart() {
        let verdicts = |bytes_free, inodes, inodes_free| {
            let bytes_used = 95 << 30;
            let usage = Usage {
                device: 0,
                bytes_used,
                bytes_free,
                inodes,
                inodes_free,
            };
            judge("/var", &usage, 95.0).map(|finding| (finding.verdict, finding.message))
        };
        let [space, inodes] = verdicts(5 << 30, 1000, 900);
        assert_eq!(
            space,
            (
                Raised,
                "/var is 95% full, with 5.0 GiB free (threshold 95%)".into()
            )
        );
        assert_eq!(inodes.0, Ok);
        let [space, inodes] = verdicts(6 << 30, 1000, 0);
        assert_eq!(space.0, Ok);
        let message = "1000 of 1000 inodes of /var in use (100%, threshold 95%)";
        assert_eq!(inodes, (Raised, message.into()));
        assert_eq!(
            verdicts(0, 0, 0)[1],
            (Ok, "/var has no limit on inodes".into())
        );
    }

    #[tokio::test]
    async fn folders_on_one_filesystem_are_reported_once() {
        let mut node = Node::with_threshold("diskSpace", 100.0);
        node.write("/var/lib/kubelet/pods", "");
        node.write("/var/lib/containerd/meta", "");
        node.expect("DiskSpaceLow", Ok, "% full, with").await;
    }

    #[tokio::test]
    async fn a_full_filesystem_is_a_problem_unless_the_node_mounts_it_read_only() {
        let mut node = Node::with_threshold("diskSpace", ANY_USE);
        let mounts =
            |root| format!("1 0 8:1 / / {root} - ext4 a b\n2 1 8:2 / /usr ro - ext4 a b\n");
        node.write("/proc/1/mountinfo", mounts("rw,relatime"));
        node.expect("DiskSpaceLow", Raised, "/ is").await;
        node.write("/proc/1/mountinfo", mounts("ro,relatime"));
        node.expect("DiskSpaceLow", NotApplicable, "read-only")
            .await;
    }

    #[tokio::test]
    async fn a_folder_that_cannot_be_reached_is_unknown_and_hides_no_other() {
        let mut node = Node::with_threshold("diskSpace", 100.0);
        symlink("/var/lib/kubelet", node.path("/var/lib/kubelet")).unwrap();
        let findings = node.findings("DiskSpaceLow").await;
        let verdicts = findings.iter().map(|f| (&*f.subject.key, f.verdict));
        assert_eq!(
            verdicts.collect::<Vec<_>>(),
            [("/", Ok), ("/var/lib/kubelet", Unknown)]
        );
    }

    #[tokio::test]
    async fn a_folder_that_only_the_kubelets_process_names_is_still_looked_at_when_that_stops() {
        let mut node = Node::with_threshold("diskSpace", 100.0);
        symlink("/data", node.path("/data")).unwrap();
        node.start_kubelet("--root-dir=/data");
        let running = node.findings("DiskSpaceLow").await;
        node.stop_kubelet();
        assert_eq!(running[1].subject.key, "/data");
        assert_eq!(node.findings("DiskSpaceLow").await[1], running[1]);
    }
}
