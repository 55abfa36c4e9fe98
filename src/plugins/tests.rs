use std::{env, fs, path::Path, process::Command};

use futures_util::future::join_all;

use super::*;
use crate::host::processes;

fn script(rule: &str, body: &str) -> Plugin {
    Plugin {
        rule: rule.into(),
        command: ["/bin/sh", "-c", body].map(str::to_owned).into(),
        timeout: Duration::from_mins(1),
        max_output: 200,
        pool: None,
    }
}

async fn run(plugin: &Plugin) -> (Verdict, String) {
    let mut runner = Plugins::new().unwrap().runner(plugin);
    let finding = tokio::spawn(async move { runner.run().await });
    let finding = finding.await.unwrap();
    (finding.verdict, finding.message)
}

async fn until(mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(20), waiting).await.unwrap();
}

fn is_alive(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn the_exit_status_is_the_verdict_and_trimmed_stdout_the_message() {
    for (ending, verdict) in [
        ("exit 0", Verdict::Ok),
        ("exit 1", Verdict::Raised),
        ("exit 2", Verdict::Unknown),
        ("kill -TERM $$", Verdict::Unknown),
        ("kill -40 $$", Verdict::Unknown),
    ] {
        let body = format!(r"printf ' one\ntwo\r\n'; echo noise >&2; {ending}");
        let expected = (verdict, "one\ntwo".to_owned());
        assert_eq!(run(&script("a", &body)).await, expected, "{ending}");
    }
}

#[tokio::test]
async fn no_shell_reads_the_arguments() {
    let mut plugin = script("a", "");
    plugin.command = vec!["echo".into(), "$HOME; *".into()];
    assert_eq!(run(&plugin).await.1, "$HOME; *");
}

#[tokio::test]
async fn a_missing_program_is_unknown_until_it_is_there() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("check");
    let mut plugin = script("a", "exit 0");
    plugin.command[0] = program.display().to_string();
    let mut runner = Plugins::new().unwrap().runner(&plugin);
    let expected = Finding::new(
        &plugin.rule,
        Verdict::Unknown,
        Attribution::BY_CONFIG,
        START_FAILED,
    );
    assert_eq!(runner.run().await, expected);
    std::os::unix::fs::symlink("/bin/sh", program).unwrap();
    assert_eq!(runner.run().await.verdict, Verdict::Ok);
}

#[tokio::test]
async fn a_flood_is_drained_and_cut_between_characters_at_any_setting() {
    let flood = "yes \u{e9} | tr -d '\\n' | head -c 1000000";
    let mut plugin = script("a", &format!("{flood}; {flood} >&2; exit 1"));
    for max_output in [81, 10_001] {
        plugin.max_output = max_output;
        let expected = (Verdict::Raised, "\u{e9}".repeat(max_output / 2));
        assert_eq!(run(&plugin).await, expected);
    }
}

#[tokio::test]
async fn endless_output_does_not_put_off_the_timeout() {
    let mut plugin = script("a", "exec yes");
    (plugin.timeout, plugin.max_output) = (Duration::from_millis(50), 7);
    assert_eq!(run(&plugin).await, (Verdict::Unknown, "Timeout".into()));
}

#[tokio::test]
async fn a_timeout_kills_the_child_that_holds_the_pipe() {
    let mut plugin = script("a", "sleep 300 & echo $!; wait");
    plugin.timeout = Duration::from_secs(1);
    let (verdict, message) = run(&plugin).await;
    assert_eq!(verdict, Verdict::Unknown);
    let start = r#"Timeout when running plugin "/bin/sh": state - signal: killed. output - ""#;
    let child = message.strip_prefix(start).unwrap().trim_end_matches('"');
    assert!(child.parse::<u32>().is_ok(), "{message}");
    until(|| !is_alive(child)).await;
}

#[tokio::test]
async fn a_child_that_keeps_the_pipe_after_the_exit_is_killed_and_the_status_stands() {
    let (verdict, child) = run(&script("a", "sleep 300 & echo $!; exit 0")).await;
    assert_eq!(verdict, Verdict::Ok);
    until(|| !is_alive(&child)).await;
}

#[tokio::test]
async fn a_child_that_leaves_the_group_with_the_pipe_holds_up_no_run() {
    // It ends by itself, when a write finds that the pipe has no reader.
    let body = "setsid sh -c 'while echo; do sleep 0.1; done' & exit 1";
    let mut runner = Plugins::new().unwrap().runner(&script("a", body));
    for _ in 0..2 {
        assert_eq!(runner.run().await.verdict, Verdict::Raised);
    }
}

#[tokio::test]
async fn a_timeout_kills_what_has_left_the_group_the_session_or_its_parent() {
    let sleeper = "sh -c 'echo $$; exec sleep 300'";
    for body in [
        format!("timeout 300 {sleeper}; exit"),
        format!("env -i setsid {sleeper} & wait"),
        format!("(setsid {sleeper} &); sleep 300"),
    ] {
        let mut plugin = script("a", &body);
        plugin.timeout = Duration::from_secs(1);
        let (_, message) = run(&plugin).await;
        let child = message.rsplit('"').nth(1).unwrap();
        assert!(child.parse::<u32>().is_ok(), "{message}");
        until(|| !is_alive(child)).await;
    }
}

#[tokio::test]
async fn what_a_finished_run_has_left_in_the_background_outlives_a_later_kill() {
    let (_, daemon) = run(&script("a", "setsid sleep 20 >/dev/null 2>&1 & echo $!")).await;
    let mut plugin = script("a", "sleep 300");
    plugin.timeout = Duration::from_millis(50);
    assert_eq!(run(&plugin).await.0, Verdict::Unknown);
    assert!(is_alive(&daemon));
}

#[tokio::test]
async fn a_dropped_run_is_killed_and_its_successor_starts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let body = format!("sleep 300 & echo $! > {}; wait", file.path().display());
    let plugins = Plugins::new().unwrap();
    let mut runner = plugins.runner(&script("a", &body));
    let child = || fs::read_to_string(file.path()).unwrap();
    tokio::select! {
        finding = runner.run() => panic!("it ended early: {finding:?}"),
        () = until(|| !child().is_empty()) => {}
    }
    let mut successor = plugins.runner(&script("a", "exit 0"));
    assert_eq!(successor.run().await.verdict, Verdict::Ok);
    until(|| !is_alive(&child())).await;
}

#[tokio::test]
async fn a_run_that_will_not_die_gets_no_second_copy_and_holds_up_no_other_rule() {
    let pool = Some(Pool {
        name: "shared".into(),
        size: 1,
    });
    let [stuck, healthy] = ["stuck", "healthy"].map(|rule| Plugin {
        pool: pool.clone(),
        ..script(rule, "exit 0")
    });
    let plugins = Plugins::new().unwrap();
    // No test can put a process into uninterruptible sleep, so this one's kill is held back.
    let mut command = Command::new("sleep");
    command.arg("300");
    let undying = Arc::clone(&plugins.children).start(&stuck.rule, command);
    let undying = undying.unwrap();

    let (mut stuck, mut healthy) = (plugins.runner(&stuck), plugins.runner(&healthy));
    let (refused, passed) = tokio::join!(stuck.run(), healthy.run());
    assert_eq!(refused.verdict, Verdict::Unknown);
    assert!(refused.message.ends_with("cannot be killed"));
    assert_eq!(passed.verdict, Verdict::Ok);

    drop(undying);
    assert_eq!(stuck.run().await.verdict, Verdict::Ok);
}

#[tokio::test]
async fn plugins_of_one_pool_take_turns() {
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("lock");
    let body = format!("mkdir {0} && sleep 0.1 && rmdir {0}", lock.display());
    let plugins = Plugins::new().unwrap();
    let mut runners = ["a", "b", "c"].map(|rule| {
        let (name, size) = ("shared".into(), 1);
        plugins.runner(&Plugin {
            pool: Some(Pool { name, size }),
            ..script(rule, &body)
        })
    });
    let findings = join_all(runners.iter_mut().map(Runner::run)).await;
    assert!(findings.iter().all(|found| found.verdict == Verdict::Ok));
}

#[tokio::test]
async fn a_subreaper_leaves_no_zombies_and_loses_no_exit_status() {
    // A subreaper would take the children of other tests, so this one gets a process to itself.
    const ALONE: &str = "NODEVIGIL_TEST_ALONE";
    if env::var_os(ALONE).is_none() {
        let alone = Command::new(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(ALONE, "1")
            .output();
        let report = String::from_utf8(alone.unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    let plugins = Plugins::new().unwrap();
    let rules = (0..20).map(|rule| script(&rule.to_string(), "(sleep 0.1 &); exit 0"));
    let mut runners: Vec<_> = rules.map(|plugin| plugins.runner(&plugin)).collect();
    for _ in 0..10 {
        for finding in join_all(runners.iter_mut().map(Runner::run)).await {
            assert_eq!(finding.verdict, Verdict::Ok, "{finding:?}");
        }
    }
    until(|| {
        let mut children = 0;
        processes::scan(Path::new("/proc"), |process| {
            children += u32::from(process.ppid.cast_unsigned() == std::process::id());
        })
        .unwrap();
        children == 0
    })
    .await;
}
