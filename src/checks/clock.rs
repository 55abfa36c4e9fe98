//! Whether the node's time daemon, chronyd or systemd-timesyncd, keeps the clock synchronized,
//! whether the clock agrees with the API server's, and whether it has jumped.

mod steps;

use std::{
    io::ErrorKind,
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{self, Host, chrony, network},
    model::{
        builtin_conditions::CLOCK_UNSYNCHRONIZED,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
        time::{Now, show_duration},
    },
};

const UNSYNCHRONIZED: Reason =
    Reason::new("ClockUnsynchronized", Attribution::NODE).raises(&CLOCK_UNSYNCHRONIZED);
const SKEWED: Reason = Reason::new("ClockSkewed", Attribution::NODE).raises(&CLOCK_UNSYNCHRONIZED);
const THRESHOLD: CheckOption<f64> = CheckOption::hours("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "clock",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[UNSYNCHRONIZED, SKEWED, steps::JUMPED],
    keys: &[THRESHOLD.key],
    build: |options| {
        // About when the kernel stops calling a clock that is left alone synchronized.
        let hours = options.get(&THRESHOLD).unwrap_or(9.0);
        Box::new(Clock {
            hours,
            memory: Memory::default(),
            steps: steps::Steps::default(),
            has_date: false,
        })
    },
};

const CHRONY_PID_FILES: [&str; 2] = ["/run/chrony/chronyd.pid", "/run/chronyd.pid"];
/// A synchronized chronyd slews a larger error away over hours, unless `makestep` lets it jump.
const MAX_OFFSET: Duration = Duration::from_mins(1);
/// At this bound on its error, the kernel calls the clock unsynchronized.
const KERNEL_GIVES_UP: Duration = Duration::from_secs(16);
/// The kernel adds 500 µs to that bound for each second without an update.
const SECONDS_PER_SECOND_OF_ERROR: u32 = 2000;
/// Both daemons ask their servers more often than this.
const LONGEST_POLL: Duration = Duration::from_hours(2);
/// The mark of a boot in which the API server has told its time.
const HAD_DATE: &str = "apiDate";
const TIMESYNCD_FOLDER: &str = "/run/systemd/timesync";
const TIMESYNCD_STAMP: &str = "/run/systemd/timesync/synchronized";

/// A daemon that stops or restarts forgets, while the clock stays good for hours.
#[derive(Debug, Default)]
struct Memory {
    daemon: Option<&'static str>,
    synchronized: Option<SystemTime>,
    /// As of its last report.
    has_source: bool,
}

#[derive(Debug, PartialEq)]
enum Report {
    /// When the daemon last set the clock, if it ever did.
    LastSync(Option<SystemTime>),
    /// The correction that it has yet to make, in seconds by which the clock is slow.
    Offset(f64),
    /// The kernel's bound on the error, which chronyd keeps up to date.
    MaxError(Duration),
}

struct Clock {
    hours: f64,
    memory: Memory,
    steps: steps::Steps,
    /// Whether the API server had told its time at the last run.
    has_date: bool,
}

impl Check for Clock {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let was_set = self.memory.synchronized.is_some();
            let daemon = self.judge_daemon(cx).await;
            let daemon = daemon.unwrap_or_else(|why| UNSYNCHRONIZED.without_result(&why));
            let is_first_sync = !was_set && self.memory.synchronized.is_some();
            let jump = self.steps.judge(cx, is_first_sync);
            let now = host::now();
            // A daemon that cannot be asked may well be right.
            let daemon_vouches = daemon.verdict == Verdict::Unknown
                || (daemon.verdict == Verdict::Ok && self.memory.is_fresh(now.wall.into()));
            let skew = self.judge_skew(cx, now, daemon_vouches);
            Ok(vec![daemon, skew, jump])
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            tokio::select! {
                () = cx.cluster_until(|cluster| cluster.api_date.is_some() != self.has_date) => {}
                () = self.steps.next() => {}
            }
        })
    }
}

impl Clock {
    async fn judge_daemon(&mut self, cx: &mut CheckContext) -> Result<Finding, NoResult> {
        let timeout = cx.read_timeout / 2;
        let ask = move |host: &Host| ask_daemon(host, timeout);
        let report = match cx.blocking("the time daemon's state", ask).await? {
            Some((daemon, report)) => {
                self.memory.daemon = Some(daemon);
                report.map_err(NoResult::CannotCheck)?
            }
            None => Report::LastSync(None),
        };
        let absent =
            || NoResult::NotApplicable("neither chronyd nor systemd-timesyncd runs".into());
        let daemon = self.memory.daemon.ok_or_else(absent)?;
        self.memory.has_source = !matches!(report, Report::LastSync(None));
        Ok((self.memory).judge(daemon, &report, SystemTime::now(), self.hours))
    }

    fn judge_skew(&mut self, cx: &mut CheckContext, now: Now, daemon_vouches: bool) -> Finding {
        let (date, api_time) = (cx.cluster().api_date, cx.cluster().api_time(now));
        self.has_date = date.is_some();
        // Before a jump the machine may have been paused, and the uptime then says too little has passed.
        if date.is_none_or(|(_, received)| received < self.steps.last) {
            let why = "the API server has not told its time yet";
            return if cx.has_seen(HAD_DATE) {
                SKEWED.undecided(why)
            } else {
                SKEWED.absent(why)
            };
        }
        cx.note_seen(HAD_DATE);
        // A `Date` is cut to whole seconds.
        let skew = now.wall.duration_since(api_time).as_secs_f64() - 0.5;
        let (seconds, limit) = (skew.abs().round(), MAX_OFFSET.as_secs_f64());
        let message = format!(
            "the clock is {} {} the API server's (limit {})",
            show_duration(Duration::from_secs_f64(seconds)),
            if skew > 0.0 { "ahead of" } else { "behind" },
            show_duration(MAX_OFFSET)
        );
        let mut finding = SKEWED.judge(seconds, limit + 1.0, &message);
        if daemon_vouches && finding.verdict == Verdict::Raised {
            finding.attribution = Attribution::UNVERIFIED;
            finding.detail =
                Some("the node has a time daemon, so the API server may be wrong".into());
        }
        finding
    }
}

impl Memory {
    /// A success that lies in the future, or hours back, was before the clock was set.
    fn is_fresh(&self, now: SystemTime) -> bool {
        let age = |time: SystemTime| (now + MAX_OFFSET).duration_since(time).ok();
        self.has_source
            && self
                .synchronized
                .and_then(age)
                .is_some_and(|age| age < LONGEST_POLL)
    }

    fn judge(&mut self, daemon: &str, report: &Report, now: SystemTime, hours: f64) -> Finding {
        match *report {
            Report::LastSync(time) => self.synchronized = time.or(self.synchronized),
            Report::MaxError(bound) if bound < KERNEL_GIVES_UP => {
                self.synchronized = now.checked_sub(bound * SECONDS_PER_SECOND_OF_ERROR);
            }
            Report::MaxError(_) => {
                let message = format!(
                    "{daemon} does not keep the clock within {}, by the kernel's maxerror",
                    show_duration(KERNEL_GIVES_UP)
                );
                return UNSYNCHRONIZED.raised_if(true, &message);
            }
            Report::Offset(seconds) => {
                let offset = Duration::try_from_secs_f64(seconds.abs()).unwrap_or(Duration::MAX);
                let message = format!(
                    "the clock is {} {}, which {daemon} has yet to correct (limit {})",
                    show_duration(offset),
                    if seconds > 0.0 { "slow" } else { "fast" },
                    show_duration(MAX_OFFSET)
                );
                return UNSYNCHRONIZED.raised_if(true, &message);
            }
        }
        let Some(synchronized) = self.synchronized else {
            let message = format!("{daemon} has not synchronized the clock since it started");
            return UNSYNCHRONIZED.raised_if(true, &message);
        };
        let age = now.duration_since(synchronized).unwrap_or_default();
        let message = format!(
            "{daemon} last synchronized the clock {} ago (threshold {hours}h)",
            show_duration(age)
        );
        UNSYNCHRONIZED.raised_if(age.as_secs_f64() >= hours * 3600.0, &message)
    }
}

fn ask_daemon(host: &Host, timeout: Duration) -> Option<(&'static str, Result<Report, String>)> {
    if CHRONY_PID_FILES.iter().any(|file| host.may_have(file)) {
        Some(("chronyd", ask_chronyd(host, timeout)))
    } else if host.may_have(TIMESYNCD_FOLDER) {
        Some(("systemd-timesyncd", ask_timesyncd(host)))
    } else {
        None
    }
}

fn ask_timesyncd(host: &Host) -> Result<Report, String> {
    let stamp = host.resolve(TIMESYNCD_STAMP);
    match stamp.and_then(|stamp| stamp.metadata()?.modified()) {
        Ok(time) => Ok(Report::LastSync(Some(time))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Report::LastSync(None)),
        Err(error) => Err(format!("cannot read {TIMESYNCD_STAMP}: {error}")),
    }
}

fn ask_chronyd(host: &Host, timeout: Duration) -> Result<Report, String> {
    // chronyd's Unix socket would need a socket of ours in the node's `/run`, which the agent only reads.
    let Some(address) = chrony::command_address(host) else {
        let bound = chrony::kernel_max_error();
        return (bound.map(Report::MaxError))
            .map_err(|error| format!("cannot read the kernel's maxerror: {error}"));
    };
    let failed = |cause: &str| format!("cannot ask chronyd on {address}: {cause}");
    network::require_hosts_namespace(host).map_err(|error| failed(&error.to_string()))?;
    let tracking =
        chrony::tracking(address, timeout).map_err(|error| failed(&error.to_string()))?;
    Ok(if tracking.correction.abs() > MAX_OFFSET.as_secs_f64() {
        Report::Offset(tracking.correction)
    } else {
        Report::LastSync(tracking.synchronized)
    })
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File},
        time::{Duration, SystemTime},
    };

    use tokio::net::UdpSocket;

    use super::{Memory, Report, TIMESYNCD_FOLDER, TIMESYNCD_STAMP};
    use crate::checks::tests::*;

    const REASON: &str = "ClockUnsynchronized";
    /// Recorded from chronyd 4.3: with no source, and with a local reference.
    const CHRONY_UNSYNCHRONIZED: &[u8] =
        include_bytes!("../../tests/data/chrony/unsynchronized.bin");
    const CHRONY_LOCAL: &[u8] = include_bytes!("../../tests/data/chrony/synchronized.bin");

    fn synchronize(node: &Node, hours_ago: u64) {
        let stamp = File::create(node.path(TIMESYNCD_STAMP)).unwrap();
        stamp
            .set_modified(SystemTime::now() - Duration::from_hours(hours_ago))
            .unwrap();
    }

    #[tokio::test]
    async fn timesyncd_is_judged_by_the_age_of_its_last_success() {
        let mut node = Node::checking("clock");
        node.expect(REASON, NotApplicable, "neither").await;
        fs::create_dir(node.path(TIMESYNCD_FOLDER)).unwrap();
        node.expect(REASON, Raised, "systemd-timesyncd has not synchronized")
            .await;
        synchronize(&node, 10);
        node.expect(REASON, Raised, "ago (threshold 9h)").await;
        synchronize(&node, 1);
        node.expect(REASON, Ok, "the clock 1h").await;
    }

    #[tokio::test]
    async fn a_daemon_that_stops_leaves_its_last_success_to_age() {
        let mut node = Node::checking("clock");
        synchronize(&node, 1);
        node.expect(REASON, Ok, "the clock 1h").await;
        fs::remove_dir_all(node.path(TIMESYNCD_FOLDER)).unwrap();
        node.expect(REASON, Ok, "the clock 1h").await;
    }

    fn set_api_clock(node: &Node, seconds_behind: i64) {
        let date =
            jiff::Timestamp::now() - jiff::SignedDuration::from_millis(seconds_behind * 1000 + 500);
        let now = crate::host::uptime();
        node.cluster
            .send_modify(|view| view.api_date = Some((date, now)));
    }

    #[tokio::test]
    async fn a_clock_is_skewed_past_a_minute_from_the_api_servers_once_that_is_known() {
        let mut node = Node::checking("clock");
        node.expect("ClockSkewed", NotApplicable, "not told").await;
        for (behind, verdict, text) in [
            (60, Ok, "1m ahead of"),
            (61, Raised, "1m1s ahead of"),
            (-10_800, Raised, "the clock is 3h behind the API server's"),
            (0, Ok, ""),
        ] {
            set_api_clock(&node, behind);
            assert!(node.expect("ClockSkewed", verdict, text).await.can_raise());
        }
        let mut restarted = node.reloaded("clock");
        assert!(
            restarted
                .expect("ClockSkewed", Ok, "not told")
                .await
                .keeps_problem
        );
    }

    #[tokio::test]
    async fn a_skew_is_an_event_only_while_the_daemon_has_lately_set_the_clock() {
        let mut node = Node::checking("clock");
        set_api_clock(&node, 10_800);
        for (hours_ago, can_raise) in [(0, false), (3, true)] {
            synchronize(&node, hours_ago);
            assert_eq!(
                node.expect("ClockSkewed", Raised, "3h").await.can_raise(),
                can_raise
            );
        }
    }

    #[tokio::test]
    async fn a_jump_is_told_once_unless_it_is_small_or_the_first_synchronization_after_boot() {
        for (step, uptime, expected) in [
            (7200, "900", "forward by 2h"),
            (-7200, "900", "back by 2h"),
            (5, "900", ""),
            (7200, "60", ""),
        ] {
            let mut node = Node::checking("clock");
            node.write("/proc/uptime", uptime);
            node.expect("ClockJumped", NotApplicable, "").await;
            let boot: i64 = node.runner.cx.remembered("bootTime")[0].parse().unwrap();
            node.runner
                .cx
                .remember("bootTime", &[(boot - step).to_string()]);
            synchronize(&node, 0);
            let verdict = if expected.is_empty() { Ok } else { Raised };
            node.expect("ClockJumped", verdict, expected).await;
            node.expect("ClockJumped", Ok, "").await;
        }
    }

    #[tokio::test]
    async fn chronyd_is_asked_on_the_port_of_its_config() {
        let chronyd = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let port = chronyd.local_addr().unwrap().port();
        let mut node = Node::checking("clock");
        node.write("/run/chrony/chronyd.pid", "7\n");
        node.write(
            "/etc/chrony.conf",
            format!("# cmdport 1\r\ncmdport {port}\r\n"),
        );
        let mut fresh = CHRONY_LOCAL.to_vec();
        fresh[56..64].copy_from_slice(&jiff::Timestamp::now().as_second().to_be_bytes());
        let local = fresh.clone();
        fresh[28..32].copy_from_slice(&[192, 0, 2, 123]);
        // chrony's own floats: 7 bits of exponent, and 25 of a coefficient that counts 2^-25.
        let off_by = |exponent: i32, coefficient: i32| {
            let (mut reply, float) = (fresh.clone(), exponent << 25 | coefficient & 0x1ff_ffff);
            reply[68..72].copy_from_slice(&float.to_be_bytes());
            reply
        };
        let (slow, fast, close) = (off_by(25, 10_800), off_by(25, -90), off_by(-3, 1 << 23));
        for (reply, verdict, message) in [
            (
                CHRONY_UNSYNCHRONIZED,
                Raised,
                "chronyd has not synchronized",
            ),
            (&local, Raised, "chronyd has not synchronized"),
            (&slow, Raised, "the clock is 3h slow"),
            (&fast, Raised, "the clock is 1m30s fast"),
            (&close, Ok, "chronyd last synchronized"),
            (&fresh, Ok, "chronyd last synchronized"),
            (&fresh[..50], Unknown, "unknown format"),
        ] {
            let answer = async {
                let (_, asker) = chronyd.recv_from(&mut [0; 200]).await.unwrap();
                chronyd.send_to(reply, asker).await.unwrap();
            };
            tokio::join!(answer, node.expect(REASON, verdict, message));
        }
    }

    #[tokio::test]
    async fn a_chronyd_with_no_command_port_is_judged_by_the_kernels_bound() {
        let mut node = Node::checking("clock");
        node.write("/run/chrony/chronyd.pid", "7\n");
        node.write("/etc/chrony.conf", "cmdport 0");
        assert_ne!(node.findings(REASON).await[0].verdict, Unknown);
        let verdicts = [20, 16_000, 20].map(|millis| {
            let report = Report::MaxError(Duration::from_millis(millis));
            (Memory::default().judge("chronyd", &report, SystemTime::now(), 9.0)).verdict
        });
        assert_eq!(verdicts, [Ok, Raised, Ok]);
    }
}
