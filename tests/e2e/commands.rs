//! `replay`, `validate`, `check` and `status`, as a person runs them.

use std::{
    fs,
    io::{self, Write},
    process::{Command, Stdio},
};

use crate::support::{
    Agent, Cluster, HostRoot, Journal, KernelLog, Node, Outcome, Port, Value, items, json,
    nodevigil, program, repo, run, text, wait_until,
};

const FAN_RULE: &str = "\
logs:
- name: fans
  kernel: true
  rules:
  - {reason: FanStalled, condition: FanProblem, pattern: fan stalled, clearPattern: no more}
";
const READ_ONLY: &str = "EXT4-fs (vda1): Remounting filesystem read-only";

fn command(words: &str) -> Command {
    let mut command = nodevigil();
    command
        .args(words.split(' '))
        .current_dir(repo("tests/data"));
    command
}

/// Also gives it `host` as its root, with `config` in a file there.
fn command_on(host: &HostRoot, config: &str, words: &str) -> Command {
    host.write("/config.yaml", config);
    let mut command = command(words);
    command.arg("--config").arg(host.path("/config.yaml"));
    command.arg("--host-root").arg(host.path("/"));
    command
}

fn objects(lines: &str) -> Vec<Value> {
    (lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap()))
    .collect()
}

/// Asserts that one line has all the parts, in their order.
#[track_caller]
fn assert_row(output: &str, parts: &[&str]) {
    let has_all = |line: &str| {
        let rest = (parts.iter()).try_fold(line, |rest, part| Some(rest.split_once(part)?.1));
        rest.is_some()
    };
    assert!(output.lines().any(has_all), "no {parts:?} in:\n{output}");
}

#[track_caller]
fn assert_could_not_run(outcome: &Outcome, cause: &str) {
    assert_eq!(outcome.code, Some(2), "{outcome:?}");
    assert_row(&outcome.stderr, &["error: ", cause]);
}

#[test]
fn replay_prints_an_aligned_table_with_colour_only_where_it_is_wanted() {
    let log =
        format!("[1.0] {READ_ONLY}\n[2.0] a[7]: segfault at 0 ip 1 sp 2 error 4\n[3.0] calm\n");
    let expected = format!(
        "RECORD  REASON                CONDITION             MESSAGE\n\
         1       FilesystemIsReadOnly  (ReadonlyFilesystem)  {READ_ONLY}\n\
         2       ProcessCrashed        -                     Process a crashed: segfault at 0\n\
         \n\
         2 incidents in 3 records\n"
    );
    let plain = run(&mut command("replay -"), &log).success();
    assert!(plain.starts_with(&expected), "{plain}");
    let coloured = run(command("replay -").env("CLICOLOR_FORCE", "1"), &log).success();
    assert!(
        coloured.contains("\x1b[33mProcessCrashed\x1b[0m"),
        "{coloured:?}"
    );
}

#[test]
fn replay_gives_each_capture_as_many_incidents_as_really_happened() {
    let truth = serde_json::from_slice(&fs::read(repo("tests/data/kmsg/truth.json")).unwrap());
    let captures = items(&truth.unwrap());
    assert!(captures.len() > 60);
    for capture in captures {
        let words = format!("replay --output json kmsg/{}", text(&capture["file"]));
        let found = objects(&run(&mut command(&words), "").success());
        let expected = items(&capture["expect"]);
        let count = expected
            .iter()
            .map(|incident| incident["count"].as_u64().unwrap());
        assert_eq!(found.len() as u64, count.sum::<u64>(), "{words}: {found:?}");
    }
}

#[test]
fn replay_reads_each_form_of_a_line_alike_and_proves_it_with_a_host_root() {
    let host = HostRoot::new();
    let expected = json!({
        "reason": "FilesystemIsReadOnly", "message": READ_ONLY,
        "condition": "ReadonlyFilesystem", "device": "vda1",
    });
    for prefix in [
        "",
        "2,77,8000000,-;",
        "[    8.000000] ",
        "[Tue Mar  3 10:00:00 2026] ",
        "Mar 03 10:00:00 node-a kernel: ",
        "\x1b[32m[    8.000000] \x1b[0m\x1b[33m",
    ] {
        let mut replay = command_on(&host, "{}", "replay -o json -");
        let output = run(&mut replay, format!("{prefix}{READ_ONLY}\r\n")).success();
        assert_eq!(json!(objects(&output)), json!([expected]), "{prefix:?}");
    }
}

#[test]
fn replay_explains_near_misses_and_keeps_them_out_of_its_json() {
    let host = HostRoot::new();
    let log = "Fan Stalled\nfan stalled no more\nfan stalled in bay 2\n";
    let table = run(&mut command_on(&host, FAN_RULE, "replay --explain -"), log).success();
    assert_row(&table, &["1", "nearly FanStalled", "(?i)", "Fan Stalled"]);
    assert_row(&table, &["3", "FanStalled", "FanProblem", "in bay 2"]);
    assert_row(&table, &["1 incident in 3 records"]);
    let json = run(
        &mut command_on(&host, FAN_RULE, "replay --explain -o json -"),
        log,
    );
    assert_eq!(objects(&json.stderr)[0]["nearly"], "FanStalled");
    assert_eq!(objects(&json.success()).len(), 1);
}

#[test]
fn replay_refuses_what_is_no_log_and_does_not_call_it_healthy() {
    let refuses =
        |words, input: &[u8], cause| assert_could_not_run(&run(&mut command(words), input), cause);
    refuses("replay nothing.log", b"", "nothing.log: No such file");
    refuses("replay kmsg", b"", "Is a directory");
    refuses("replay journal/system.journal.xz", b"", "it is compressed");
    refuses("replay -", b"LPKSHHRH\0\0\0\0", "journalctl -k --file");
    refuses("replay -", b"", "no line was understood, since it is empty");
    refuses("replay -", b"-- No entries --\n", "no line was understood");
    refuses(
        "replay -",
        b"{\n  \"kind\": \"Node\"\n}\n",
        "no line was understood",
    );
    refuses(
        "replay -o json -",
        b"08h15|node-c|all is well\n",
        "no line was understood",
    );
    let prefixed = format!("node-c 08.15 eth0: up\nnode-c 08.15 {READ_ONLY}\n");
    refuses(
        "replay -",
        prefixed.as_bytes(),
        "prefix that is not known in 1 of the lines, first in record 2",
    );
    refuses("replay -", b"one\rtwo\rthree\r", "CR alone");
    refuses("replay -", &[0, 1, 2, 3, b'\n'].repeat(20), "not text");
    refuses("replay --log ipam -", b"", "[kernel]");
}

#[test]
fn replay_calls_a_log_clean_that_it_could_read_and_warns_of_a_line_that_it_could_not() {
    for log in [
        "[1.0] all is well\n",
        "eth0: link up\n",
        "Mar  3 10:00:00 node-a app[9]: hello\n",
    ] {
        let outcome = run(&mut command("replay -"), log);
        assert_eq!(outcome.stderr, "");
        assert_row(&outcome.success(), &["0 incidents in 1 record"]);
    }
    let outcome = run(
        &mut command("replay -"),
        format!("[1.0] up\n08h15|{READ_ONLY}\n"),
    );
    assert_row(&outcome.stderr, &["warning: ", "first in record 2"]);
    outcome.success();
}

#[test]
fn replay_reads_each_output_mode_of_journalctl() {
    let journal = Journal::new();
    let of_kernel = |text| {
        format!("_TRANSPORT=kernel\nSYSLOG_IDENTIFIER=kernel\n_HOSTNAME=node-c\nMESSAGE{text}")
    };
    let hang = "e1000e 0000:02:00.0 eno1: Detected Hardware Unit Hang:\n  TDH <1>";
    let length =
        String::from_utf8(u64::try_from(hang.len()).unwrap().to_le_bytes().into()).unwrap();
    let entries = [
        of_kernel(format!("={READ_ONLY}")),
        of_kernel(format!("\n{length}{hang}")),
        "_TRANSPORT=stdout\nSYSLOG_IDENTIFIER=app\n_PID=9\n_HOSTNAME=node-c\nMESSAGE=VFS: file-max limit 5 reached".into(),
        of_kernel(r"=cgroup: fork rejected by pids controller in /a\x2db.slice".into()),
    ];
    Journal::write(journal.path(), "/".as_ref(), entries.into_iter());
    let modes = run(program("journalctl").arg("--output=help"), "").success();
    assert!(modes.lines().count() >= 15, "{modes}");
    for mode in modes.lines() {
        let mut journalctl = program("journalctl");
        journalctl
            .args(["--output", mode, "--directory"])
            .arg(journal.path());
        // That mode does not say whose a line is.
        journalctl.args((mode == "cat").then_some("_TRANSPORT=kernel"));
        let log = run(&mut journalctl, "").success();
        let found = objects(&run(&mut command("replay -o json -"), &log).success());
        let reasons: Vec<_> = found.iter().map(|it| text(&it["reason"])).collect();
        assert_eq!(
            reasons,
            [
                "FilesystemIsReadOnly",
                "NicTransmitTimeout",
                "PidLimitReached"
            ],
            "{mode}:\n{log}"
        );
        assert!(
            text(&found[2]["message"]).ends_with(r"/a\x2db.slice"),
            "{mode}"
        );
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_with_its_verdict() {
    for (words, code) in [
        ("replay kmsg/oom_storm.6.1.kmsg", 0),
        ("replay -o json kmsg/oom_storm.6.1.kmsg", 0),
        ("validate --manifests manifests", 1),
        ("validate --config manifests/plain.yaml", 1),
    ] {
        let (_, closed) = io::pipe().unwrap();
        let output = command(words).stdout(closed).output().unwrap();
        assert_eq!(
            (output.status.code(), output.stderr),
            (Some(code), vec![]),
            "{words}"
        );
    }
}

#[test]
fn validate_tells_a_good_a_bad_and_an_unreadable_config_apart() {
    let validate =
        |words: &str, config| run(&mut command(&format!("validate --config {words}")), config);
    assert_row(
        &validate("/dev/stdin", FAN_RULE).success(),
        &["is valid", "0 gates"],
    );
    let bad = FAN_RULE.replace("pattern:", "patern:");
    let table = validate("/dev/stdin", &bad);
    assert_row(
        &table.stdout,
        &["/dev/stdin:5: ", "patern", r#"the nearest is "pattern""#],
    );
    let json = validate("/dev/stdin -o json", &bad);
    assert_eq!(objects(&json.stdout)[0]["valid"], false);
    assert_eq!([table.code, json.code], [Some(1); 2]);
    assert_could_not_run(&validate("nothing.yaml", ""), "nothing.yaml: No such file");
}

#[test]
fn validate_reads_a_config_from_a_pipe_to_its_end() {
    let mut validate = command("validate --config /dev/stdin");
    let mut child = validate
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // More than a pipe holds, so the reader finds it empty on the way.
    let config = "# note\n".repeat(100_000) + FAN_RULE;
    child
        .stdin
        .take()
        .unwrap()
        .write_all(config.as_bytes())
        .unwrap();
    assert!(child.wait_with_output().unwrap().status.success());
}

#[test]
fn validate_gives_the_real_kubelets_verdict_on_each_manifest() {
    let outcome = run(&mut command("validate -o json --manifests manifests"), "");
    let verdicts = objects(&outcome.stdout).into_iter();
    let accepted: Value = verdicts
        .map(|verdict| {
            (
                text(&verdict["file"]).to_owned(),
                verdict["accepted"].clone(),
            )
        })
        .collect();
    let truth = fs::read(repo("tests/data/manifests.accepted.json")).unwrap();
    assert_eq!(accepted, serde_json::from_slice::<Value>(&truth).unwrap());
    assert_eq!(outcome.code, Some(1));

    let words = "validate --manifests manifests/service-account.yaml";
    assert_row(
        &run(&mut command(words), "").stdout,
        &["refused", "line 7", "serviceAccountName"],
    );
    let older = run(command(words).arg("--kubelet-version=v1.33.2"), "");
    assert_row(&older.success(), &["service-account.yaml", "accepted"]);
    assert_could_not_run(
        &run(&mut command("validate --manifests nothing"), ""),
        "No such file",
    );
}

#[test]
fn check_exits_0_when_all_is_well_1_on_findings_and_2_without_the_kernel_log() {
    let (host, kmsg) = (HostRoot::new(), KernelLog::file());
    let config = format!(
        "disable: [diskSpace]\nkernelLog: {{path: {}}}",
        kmsg.path.display()
    );
    let check = |words| run(&mut command_on(&host, &config, words), "");
    let healthy = check("check").success();
    assert_row(&healthy, &["pids", "ok", "200 of 60000"]);
    assert_row(&healthy, &["kubelet", "n/a"]);
    assert_eq!(check("check -o json").success(), "");
    let blind = run(
        &mut command_on(&host, &config.replace("path: ", "path: /nothing"), "check"),
        "",
    );
    assert_row(&blind.stdout, &["kernel", "unknown", "/nothing"]);
    assert_could_not_run(&blind, "the kernel log was not checked");

    // Logged at boot, however long ago that was.
    kmsg.write(format!("2,1,0,-;{READ_ONLY}\n").as_bytes());
    host.write("/proc/sys/fs/file-nr", "99 0 100\n");
    host.write("/etc/kubernetes/manifests/web.yaml", "kind: Deployment");
    let (table, json) = (check("check"), check("check -o json"));
    assert_eq!([table.code, json.code], [Some(1); 2]);
    assert_row(&table.stdout, &["fileHandles", "problem", "99 of 100"]);
    assert_row(
        &table.stdout,
        &["ManifestRefused", "StaticPodProblem", "web.yaml"],
    );
    assert_row(&table.stdout, &["3 problems"]);
    let found = objects(&json.stdout);
    let conditions: Vec<_> = found
        .iter()
        .map(|incident| text(&incident["condition"]))
        .collect();
    assert_eq!(
        conditions,
        [
            "StaticPodProblem",
            "ReadonlyFilesystem",
            "ResourceExhausted"
        ]
    );
}

#[test]
fn check_exits_2_when_it_finds_nothing_and_a_check_could_not_look() {
    let (host, kmsg, port) = (HostRoot::new(), KernelLog::file(), Port::reserve());
    host.write("/proc/uptime", "60.00 60.00\n");
    host.write(
        "/var/lib/kubelet/config.yaml",
        format!("healthzPort: {}", port.number),
    );
    let config = format!(
        "disable: [diskSpace]\nkernelLog: {{path: {}}}",
        kmsg.path.display()
    );
    let outcome = run(&mut command_on(&host, &config, "check"), "");
    assert_row(&outcome.stdout, &["kubelet", "unknown"]);
    assert_eq!(outcome.code, Some(2), "{outcome:?}");
}

#[test]
fn check_knows_a_hung_task_that_started_after_a_long_hibernation() {
    const SLEPT: u64 = 300_000_000;
    let (host, kmsg) = (HostRoot::new(), KernelLog::file());
    host.process(109, "containerd", 'D', "/system.slice/containerd.service");
    let stat = fs::read_to_string(host.path("/proc/109/stat")).unwrap();
    host.write(
        "/proc/109/stat",
        stat.replace(" 0 100 ", &format!(" 0 {} ", SLEPT * 100)),
    );
    kmsg.play("hung_containerd.6.1");
    let config = format!(
        "disable: [diskSpace]\nkernelLog: {{path: {}}}",
        kmsg.path.display()
    );
    let check = command_on(&host, &config, "check -o json");
    let mut after_sleep = Command::new("unshare");
    after_sleep.args([
        "--map-root-user",
        "--fork",
        "--time",
        &format!("--boottime={SLEPT}"),
    ]);
    after_sleep.arg(check.get_program()).args(check.get_args());
    let found = objects(&run(&mut after_sleep, "").stdout);
    assert!(
        found.iter().any(|it| it["condition"] == "KernelDeadlock"),
        "{found:?}"
    );
}

#[test]
fn each_command_refuses_the_flags_that_it_would_ignore_and_its_help_hides_them() {
    for (words, flag) in [
        ("cleanup -A", "--shadow"),
        ("cleanup -A", "--state-dir=/a"),
        ("check", "--kubeconfig=/a"),
        ("check", "--port=1"),
        ("validate", "--shadow"),
        ("replay -", "--node-name=a"),
        ("status", "--config=/a"),
    ] {
        let name = flag.split('=').next().unwrap();
        for line in [format!("{words} {flag}"), format!("{flag} {words}")] {
            assert_could_not_run(
                &run(&mut command(&line), ""),
                &format!("does not obey {name}"),
            );
        }
        let help = run(command(words).arg("--help"), "").success();
        assert!(
            !help
                .lines()
                .any(|line| line.split_whitespace().next() == Some(name)),
            "{help}"
        );
    }
}

#[test]
fn status_shows_conditions_problems_gates_sources_and_what_is_wrong_with_the_agent() {
    let node = Node::new();
    node.taint("example.com/cni");
    let config = format!(
        "{FAN_RULE}- {{name: ipam, file: /ipam.log, rules: [{{reason: A, pattern: a}}]}}\n\
         gates: [{{name: cni, taint: {{key: example.com/cni}}, requires: [file: /etc/cni/a.conf]}}]"
    );
    let agent = Agent::new(&node, &config).started();
    agent.kmsg.log("fan stalled in bay 2");
    agent.write_config("gate: []");
    node.wait_for_event("ConfigRefused");
    node.wait_for_condition("FanProblem", "True");
    wait_until("the gate's answer", || {
        agent.get("/gates")[0]["requirements"][0]["state"] == "unmet"
    });

    let words = format!("status --port {}", agent.port.number);
    let table = run(&mut command(&words), "").success();
    for row in [
        &["FanProblem", "True", "FanStalled", "in bay 2"][..],
        &["KernelDeadlock", "False"],
        &["cni", "closed for", "example.com/cni"],
        &["unmet", "/etc/cni/a.conf"],
        &["api", "ready", "1"],
        &["ipam", "blind", "/ipam.log"],
        &["config is refused", "config.yaml:1"],
    ] {
        assert_row(&table, row);
    }
    assert!(
        table.find("FanProblem") < table.find("KernelDeadlock"),
        "{table}"
    );
    let json = run(command(&words).arg("--output=json"), "").success();
    assert_eq!(objects(&json)[0]["problems"][0]["reason"], "FanStalled");
}

#[test]
fn status_says_so_when_no_agent_answers() {
    let port = Port::reserve();
    let outcome = run(&mut command(&format!("status --port {}", port.number)), "");
    assert_could_not_run(
        &outcome,
        &format!("no agent answers at 127.0.0.1:{}", port.number),
    );
}

#[test]
fn the_fleets_status_lists_sick_nodes_closed_gates_and_silent_or_missing_agents() {
    let [sick, closed, silent, bare] = [(); 4].map(|()| Node::new());
    let agent = Agent::new(&sick, FAN_RULE).started();
    agent.kmsg.log("fan stalled");
    sick.wait_for_condition("FanProblem", "True");
    for (node, kind, status, beat) in [
        (&closed, "GateCniClosed", "True", jiff::Timestamp::now()),
        (
            &silent,
            "DiskProblem",
            "False",
            jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_hours(1),
        ),
    ] {
        node.annotate("nodevigil.io/conditions", kind);
        node.patch_status(
            &json!({"conditions": [{"type": kind, "status": status, "lastHeartbeatTime": beat}]}),
        );
    }
    let status = |words: &str| {
        run(
            command(words).env("KUBECONFIG", Cluster::shared().kubeconfig()),
            "",
        )
    };

    let fleet = status("status --all-nodes").success();
    let name = |node: &Node| format!("{} ", node.name);
    assert_row(
        &fleet,
        &[
            &name(&sick),
            "sick",
            "FanProblem",
            "FanStalled",
            "fan stalled",
        ],
    );
    assert_row(&fleet, &[&name(&closed), "closed", "GateCniClosed"]);
    assert_row(&fleet, &[&name(&silent), "silent"]);
    assert_row(&fleet, &[&name(&bare), "no agent"]);
    assert!(!fleet.contains("KernelHasNoDeadlock"), "{fleet}");

    let words = format!("status --node {}", sick.name);
    let one = status(&words).success();
    assert_row(&one, &["ok", "KernelDeadlock"]);
    assert_row(&one, &["1 node: 1 sick, 0 with a closed gate"]);
    assert_eq!(
        objects(&status(&(words + " -o json")).success())[0]["agent"],
        "alive"
    );
    assert_could_not_run(
        &status("status --node nowhere"),
        r#"there is no Node "nowhere""#,
    );
}
