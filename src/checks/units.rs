//! systemd's units that have failed or keep restarting, and those that the config calls critical.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use glob::Pattern;

use super::{
    context::CheckContext,
    spec::{Check, CheckResult, CheckSpec, Reason},
    unit_journal::{Unit, UnitJournal},
};
use crate::{
    host::{self, Host, mounts, systemd},
    model::{
        builtin_conditions::UNIT_PROBLEM,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
        time::{Now, show_duration},
    },
};

const DOWN: Reason = Reason::new("CriticalUnitDown", Attribution::NODE)
    .raises(&UNIT_PROBLEM)
    .only_with(CRITICAL.key.name);
const FAILED: Reason = Reason::new("UnitFailed", Attribution::NODE).without_boot_grace();
const RESTARTING: Reason = Reason::new("UnitRestarting", Attribution::NODE);
const CRITICAL: CheckOption<Vec<Pattern>> = CheckOption::units("critical");
const IGNORE: CheckOption<Vec<Pattern>> = CheckOption::units("ignore");

pub static SPEC: CheckSpec = CheckSpec {
    name: "units",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[DOWN, FAILED, RESTARTING],
    keys: &[CRITICAL.key, IGNORE.key],
    build: |options| {
        Box::new(Units {
            lists: Arc::new(Lists {
                critical: options.get(&CRITICAL).unwrap_or_default(),
                ignore: options.get(&IGNORE).unwrap_or_default(),
            }),
            judged: None,
            version: 0,
        })
    },
};

/// A loop is this many automatic restarts within the window, of which the last is recent.
const LOOP_RESTARTS: usize = 4;
const LOOP_WINDOW: Duration = Duration::from_mins(10);
const LOOP_RECENT: Duration = Duration::from_mins(3);
/// A critical unit in a loop is up once it has lasted this long.
const STABLE_AFTER: Duration = Duration::from_mins(1);
/// A restart by hand begins with a stop.
const STOP_SETTLES: Duration = Duration::from_secs(5);

struct Lists {
    critical: Vec<Pattern>,
    ignore: Vec<Pattern>,
}

struct Units {
    lists: Arc<Lists>,
    judged: Option<Judged>,
    /// The log's version at the last run.
    version: u64,
}

#[derive(Clone, Copy)]
struct Judged {
    /// How many failures the log had.
    failures: u64,
    /// The uptime at which a verdict changes with no new entry.
    next_due: Option<Duration>,
}

impl Check for Units {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (journal, lists) = (cx.unit_journal(), self.lists.clone());
            let told = self.judged.map(|judged| judged.failures);
            let look = move |host: &Host| {
                journal.catch_up(Some(&lists.critical), host::now)?;
                Ok(lists.judge(host, &journal, told, host::now()))
            };
            let seen = cx.blocking("the journal", look).await.flatten();
            let Ok((findings, judged, version)) = seen else {
                self.version = cx.unit_journal().log().version;
                self.judged
                    .iter_mut()
                    .for_each(|judged| judged.next_due = None);
                return seen.map(|(findings, ..)| findings);
            };
            (self.judged, self.version) = (Some(judged), version);
            Ok(findings)
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            tokio::select! {
                () = cx.unit_journal().until(|log| log.version != self.version) => {}
                () = host::sleep_until(self.judged.and_then(|judged| judged.next_due)) => {}
            }
        })
    }
}

impl Lists {
    /// A failure after the first `told` is reported even if its unit runs again. With the log's version.
    fn judge(
        &self,
        host: &Host,
        journal: &UnitJournal,
        told: Option<u64>,
        now: Now,
    ) -> (Vec<Finding>, Judged, u64) {
        let is_in = |patterns: &[Pattern], name: &str| patterns.iter().any(|it| it.matches(name));
        let log = journal.log();
        let (failures, version) = (log.failures, log.version);
        let matters = |(name, unit): &(&String, &Unit)| {
            let has_trouble = unit.last_failure.is_some() || !unit.restarts.is_empty();
            is_in(&self.critical, name) || (has_trouble && !is_in(&self.ignore, name))
        };
        let units = log.units.iter().filter(matters);
        let mut units: Vec<_> = units
            .map(|(name, unit)| (name.clone(), unit.clone()))
            .collect();
        drop(log);

        let (mut down, mut failed, mut restarting) = (Vec::new(), Vec::new(), Vec::new());
        let mut waits = Vec::new();
        for (name, unit) in &mut units {
            forget_what_is_over(host, name, unit, now);
            failed.extend(judge_failure(name, unit, told).map(|it| it.about(&*name)));
            restarting.extend(judge_restarts(name, unit, now).map(|it| it.about(&*name)));
            if is_in(&self.critical, name) {
                down.extend(judge_critical(name, unit, now, &mut waits).map(|it| it.about(&*name)));
            }
        }
        let unlogged = (self.critical.iter().map(Pattern::as_str))
            .filter(|name| units.iter().all(|(known, _)| known != name));
        for name in unlogged.filter(|name| systemd::is_enabled_and_inactive(host, name)) {
            let message = format!("{name} is enabled, and is not running");
            down.push(DOWN.finding(Verdict::Raised, &message).about(name));
        }
        if self.critical.is_empty() {
            down.push(DOWN.absent("no unit is listed as critical"));
        }
        let findings = [
            DOWN.or_ok(down, "no critical unit is down"),
            FAILED.or_ok(failed, "no unit has failed"),
            RESTARTING.or_ok(restarting, "no unit keeps restarting"),
        ];
        let next_due = waits.into_iter().min().map(|wait| now.uptime + wait);
        (findings.concat(), Judged { failures, next_due }, version)
    }
}

/// Takes in what the journal does not tell.
fn forget_what_is_over(host: &Host, name: &String, unit: &mut Unit, now: Now) {
    if unit.is_failed || unit.stopped.is_some() {
        // A mount that is made by hand gets no entry.
        let is_mounted = systemd::mount_point(name).is_some_and(|point| {
            let holders = mounts::mounts_of(host, std::slice::from_ref(&point));
            holders.is_ok_and(|all| all.iter().any(|mount| mount.point == point))
        });
        if is_mounted || (systemd::invocation(host, name).is_some() && !systemd::keeps_info(host)) {
            (unit.is_failed, unit.stopped) = (false, None);
        }
    }
    unit.restarts.retain(|it| it.age(now) < LOOP_WINDOW);
    if !unit.restarts.is_empty() {
        let kubelet = &host.last_facts().unwrap_or_else(|| host.facts()).kubelet;
        let joined = kubelet
            .joined(host)
            .filter(|_| kubelet.units.contains(name));
        unit.restarts.retain(|it| Some(it.wall) >= joined);
    }
}

fn judge_failure(name: &str, unit: &Unit, told: Option<u64>) -> Option<Finding> {
    let failure = unit.last_failure.as_ref()?;
    let message = format!("{name} failed with result '{}'", failure.result);
    if unit.is_failed {
        Some(FAILED.finding(Verdict::Raised, &message))
    } else if told.is_some_and(|told| failure.number > told) {
        Some(FAILED.finding(
            Verdict::Raised,
            &format!("{message}, and was started again"),
        ))
    } else {
        // All the failures of a loop are one incident.
        (!unit.restarts.is_empty()).then(|| FAILED.undecided(&format!("{name} runs again")))
    }
}

fn judge_restarts(name: &str, unit: &Unit, now: Now) -> Option<Finding> {
    let (count, window) = (unit.restarts.len(), show_duration(LOOP_WINDOW));
    let message =
        format!("restarts of {name} in the last {window}: {count} (threshold {LOOP_RESTARTS})");
    Some(
        if count >= LOOP_RESTARTS && unit.restarts.back()?.age(now) < LOOP_RECENT {
            RESTARTING.finding(Verdict::Raised, &message)
        } else {
            (count > 1).then(|| RESTARTING.undecided(&message))?
        },
    )
}

/// Adds to `waits` how long its verdict stands, if time alone will change it.
fn judge_critical(name: &str, unit: &Unit, now: Now, waits: &mut Vec<Duration>) -> Option<Finding> {
    let mut is_within = |span: Duration, age| {
        let left = span.checked_sub(age).filter(|left| !left.is_zero());
        waits.extend(left);
        left.is_some()
    };
    let message = match (&unit.last_failure, unit.stopped) {
        (Some(failure), _) if unit.is_failed => {
            format!("{name} failed with result '{}'", failure.result)
        }
        (_, Some(time)) if unit.is_starting() || is_within(STOP_SETTLES, time.age(now)) => {
            return Some(DOWN.undecided(&format!("{name} may be restarting")));
        }
        (_, Some(_)) => format!("{name} has stopped"),
        (Some(failure), None)
            if unit.restarts.len() >= LOOP_RESTARTS
                && is_within(STABLE_AFTER, failure.time.age(now)) =>
        {
            format!("{name} keeps failing with result '{}'", failure.result)
        }
        _ => return None,
    };
    Some(DOWN.finding(Verdict::Raised, &message))
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    const NONE: [&str; 0] = [];
    const LOOP: [&str; 3] = [
        "failed a.service signal",
        "restart a.service",
        "started a.service",
    ];

    #[tokio::test]
    async fn a_unit_of_any_type_that_failed_before_the_first_run_is_named_until_it_starts() {
        let mut node = Node::checking("units");
        node.write("/proc/uptime", "40.00 1.00");
        log_units(
            &node,
            7200,
            &[
                "start-failed dev-sdb.device timeout",
                "start-failed var-lib-containerd.mount dependency",
                "start-failed local-fs.target dependency",
                "starting iscsid.service",
                "failed iscsid.service",
                "start-failed iscsid.service",
            ],
        );
        let failed = [
            "UnitFailed: dev-sdb.device failed with result 'timeout'",
            "UnitFailed: iscsid.service failed with result 'exit-code'",
            "UnitFailed: var-lib-containerd.mount failed with result 'dependency'",
        ];
        assert_eq!(node.raised().await, failed);
        log_units(
            &node,
            0,
            &["started dev-sdb.device", "starting iscsid.service"],
        );
        // Mounted by hand, of which systemd logs nothing.
        let table = "1 0 8:1 / / rw - ext4 a rw\n2 1 8:2 / /var/lib/containerd rw - xfs b rw\n";
        node.write("/proc/1/mountinfo", table);
        assert_eq!(node.raised().await, [failed[1]]);
        log_units(&node, 0, &["started iscsid.service"]);
        assert_eq!(node.raised().await, NONE);
        node.expect("CriticalUnitDown", NotApplicable, "`critical` is not set")
            .await;
    }

    #[tokio::test]
    async fn what_is_over_ignored_or_a_pods_or_logins_raises_nothing() {
        let mut node = Node::configured("units", "ignore: [motd-news, 'apt-*']");
        log_units(&node, 400, &LOOP.repeat(6));
        log_units(
            &node,
            0,
            &[
                "starting b.service",
                "exited b.service",
                "started b.service",
            ]
            .repeat(9),
        );
        log_units(
            &node,
            0,
            &[
                "failed motd-news.service",
                "failed apt-daily.service",
                "start-failed c.service canceled",
                "failed cri-containerd-0123.scope oom-kill",
                "failed kubepods-burstable-pod01_23.slice oom-kill",
                r"failed var-lib-kubelet-pods-01\x2d23-volumes-kubernetes.io\x7enfs-data.mount",
                "failed session-7.scope timeout",
                "failed sshd@3-192.0.2.1:22-192.0.2.9:4000.service",
            ],
        );
        assert_eq!(node.raised().await, NONE);
    }

    #[tokio::test]
    async fn a_crash_is_told_although_the_unit_runs_again_and_a_loop_is_one_incident() {
        let mut node = Node::checking("units");
        log_units(&node, 9, &["started a.service"]);
        assert_eq!(node.raised().await, NONE);
        log_units(&node, 0, &LOOP.repeat(3));
        let crash = "UnitFailed: a.service failed with result 'signal', and was started again";
        assert_eq!(node.raised().await, [crash]);
        assert!(
            node.expect("UnitFailed", Ok, "runs again")
                .await
                .keeps_problem
        );
        log_units(&node, 0, &LOOP);
        let looping = "UnitRestarting: restarts of a.service in the last 10m: 4 (threshold 4)";
        assert_eq!(node.raised().await, [crash, looping]);
    }

    #[tokio::test]
    async fn a_loop_is_over_once_its_restarts_have_left_the_window() {
        let mut node = Node::checking("units");
        log_units(&node, 601, &LOOP.repeat(8));
        for reason in ["UnitFailed", "UnitRestarting"] {
            assert!(!node.expect(reason, Ok, "no unit").await.keeps_problem);
        }
    }

    #[tokio::test]
    async fn a_kubelet_that_looped_until_it_joined_is_in_no_loop() {
        let mut node = Node::checking("units");
        log_units(
            &node,
            30,
            &["restart kubelet.service", "started kubelet.service"].repeat(8),
        );
        node.expect("UnitRestarting", Raised, "kubelet.service")
            .await;
        node.write("/etc/kubernetes/kubelet.conf", "");
        node.host.facts();
        assert_eq!(node.raised().await, NONE);
    }

    #[tokio::test]
    async fn a_critical_unit_is_down_when_it_fails_stops_or_loops_and_not_when_it_restarts() {
        for (seconds_ago, entries, down) in [
            (60, &["started a.service"][..], ""),
            (
                60,
                &["failed a.service", "starting a.service"],
                "a.service failed with result 'exit-code'",
            ),
            (60, &["failed a.service", "started a.service"], ""),
            (
                60,
                &["started a.service", "stopped a.service"],
                "a.service has stopped",
            ),
            (
                60,
                &["started a.service", "exited a.service"],
                "a.service has stopped",
            ),
            (60, &["stopped a.service", "starting a.service"], ""),
            (
                60,
                &[
                    "starting a.service",
                    "exited a.service",
                    "started a.service",
                ],
                "",
            ),
            (
                0,
                &LOOP.repeat(4),
                "a.service keeps failing with result 'signal'",
            ),
            (61, &LOOP.repeat(4), ""),
            (
                60,
                &["failed osd@3.service"],
                "osd@3.service failed with result 'exit-code'",
            ),
            (60, &["failed other.service", "stopped more.service"], ""),
        ] {
            let mut node = Node::configured("units", "critical: [a, 'osd@*'], ignore: ['*']");
            log_units(&node, seconds_ago, entries);
            let verdict = if down.is_empty() { Ok } else { Raised };
            node.expect("CriticalUnitDown", verdict, down).await;
        }
    }

    #[tokio::test]
    async fn a_critical_service_that_the_journal_lacks_is_down_only_if_it_is_enabled_and_does_not_run()
     {
        let mut node = Node::configured("units", "critical: [a]");
        log_units(&node, 0, &["started b.service"]);
        node.link("/run/systemd/units/invocation:b.service", "1");
        assert_eq!(node.raised().await, NONE);
        node.write("/etc/systemd/system/multi-user.target.wants/a.service", "");
        node.write("/lib/systemd/system/a.service", "[Service]\nType=oneshot");
        assert_eq!(node.raised().await, NONE);
        node.write(
            "/lib/systemd/system/a.service",
            "[Service]\nExecStart=/bin/a",
        );
        node.expect("CriticalUnitDown", Raised, "a.service is enabled")
            .await;
        node.link("/run/systemd/units/invocation:a.service", "2");
        assert_eq!(node.raised().await, NONE);
    }

    #[tokio::test]
    async fn a_missing_or_damaged_journal_is_unknown_only_under_systemd() {
        let mut node = Node::checking("units");
        node.expect("UnitFailed", NotApplicable, "no journal").await;
        node.write("/run/systemd/system/unit", "");
        node.expect("UnitFailed", Unknown, "no journal files").await;
        node.write("/var/log/journal/system.journal", [7; 999]);
        node.expect("UnitFailed", Unknown, "system.journal").await;
        node.expect("CriticalUnitDown", NotApplicable, "is not set")
            .await;
    }
}
