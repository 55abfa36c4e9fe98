//! Space and inodes of the node's own filesystems, of `/run` and `/var/log`, and of the config's paths.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::BoxFuture;
use nix::sys::statvfs::statvfs;

use super::{
    context::{CheckContext, NoResult, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Delay, Reason, percent},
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

/// Five minutes, in which the kubelet measures the volumes and evicts the pod that fills the disk.
const EVICTION: Delay = Delay::ConditionAfter(30);
const SPACE: Reason = Reason::new("DiskSpaceLow", Attribution::NODE)
    .raises(&RESOURCE_EXHAUSTED)
    .delay(EVICTION);
const INODES: Reason = Reason::new("InodesLow", Attribution::NODE)
    .raises(&RESOURCE_EXHAUSTED)
    .delay(EVICTION);
const PATHS: CheckOption<Vec<PathBuf>> = CheckOption::paths("paths");
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "diskSpace",
    interval: Duration::from_secs(10),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[SPACE, INODES],
    keys: &[THRESHOLD.key, PATHS.key],
    build: |options| {
        // Past the kubelet's own limit of 90%, where it evicts the pod that fills the disk.
        let threshold = options.get(&THRESHOLD).unwrap_or(95.0);
        let mut paths = vec!["/run".into(), "/var/log".into()];
        paths.extend(options.get(&PATHS).unwrap_or_default());
        Box::new(DiskSpace { threshold, paths })
    },
};

struct DiskSpace {
    threshold: f64,
    /// Besides the node's own folders.
    paths: Vec<PathBuf>,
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
            let mut dirs = cx.recent_facts().await?.kubelet.own_dirs();
            dirs.extend(self.paths.iter().cloned());
            let (mut devices, mut findings) = (Vec::new(), Vec::new());
            for (dir, seen) in dirs
                .iter()
                .zip(look_at_all(cx, &dirs, self.threshold).await)
            {
                let name = dir.display().to_string();
                let what = format!("the filesystem of {name}");
                let pair = match seen.map_err(|error| cannot_read(&what, &error)) {
                    Ok(Some((device, pair))) if !devices.contains(&device) => {
                        devices.push(device);
                        pair
                    }
                    Ok(_) => continue,
                    Err(why) => [SPACE.without_result(&why), INODES.without_result(&why)],
                };
                findings.extend(pair.map(|finding| finding.about(&name)));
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

/// A folder's device and findings. Nothing if it does not exist, or is full by design.
type Seen = io::Result<Option<(u64, [Finding; 2])>>;

/// One thread does for all, until a folder hangs. Then each gets its own.
async fn look_at_all(cx: &mut CheckContext, dirs: &[PathBuf], threshold: f64) -> Vec<Seen> {
    let all = dirs.to_vec();
    let together = move |host: &Host| all.iter().map(|dir| look(host, dir, threshold)).collect();
    if let Ok(seen) = cx.blocking("all filesystems", together).await {
        return seen;
    }
    let apart = dirs.iter().cloned().enumerate().map(|(at, dir)| {
        (format!("{at} {}", dir.display()), move |host: &Host| {
            look(host, &dir, threshold)
        })
    });
    let apart = apart.collect();
    cx.blocking_each(apart)
        .await
        .into_iter()
        .map(Result::flatten)
        .collect()
}

fn look(host: &Host, dir: &Path, threshold: f64) -> Seen {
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
    [SPACE.judge(full, threshold, &space), inodes]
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
    use crate::{
        checks::tests::*,
        host::fixture::{is_in_own_namespaces, shell},
    };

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
    async fn run_the_logs_and_the_configs_paths_are_judged_each_on_its_own_filesystem() {
        if !is_in_own_namespaces() {
            return;
        }
        let mut node = Node::configured("diskSpace", "threshold: 100%, paths: [/data, /absent]");
        for dir in ["/run", "/var/log", "/data"] {
            let path = node.path(dir).display().to_string();
            shell(&format!(
                "mkdir {path}; mount -n -t tmpfs -o size=64k,nr_inodes=3 none {path}"
            ));
            shell(&format!("head -c 64k /dev/zero >{path}/a; touch {path}/b"));
            assert_eq!(
                node.raised().await,
                [
                    format!("DiskSpaceLow: {dir} is 100% full, with 0 B free (threshold 100%)"),
                    format!("InodesLow: 3 of 3 inodes of {dir} in use (100%, threshold 100%)"),
                ]
            );
            shell(&format!("rm {path}/a"));
            assert_eq!(node.raised().await, [""; 0]);
            shell(&format!("umount -n {path}"));
        }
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
