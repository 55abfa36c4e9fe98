//! `log-counter` and `health-checker`. No daemon here is the machine's: each is a test's own.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use nix::time::ClockId;
use tempfile::TempDir;

use crate::support::{Journal, Outcome, Port, nodevigil, run, temp_dir};

#[track_caller]
fn assert_ends(outcome: &Outcome, code: i32, output: &str) {
    assert!(
        outcome.code == Some(code) && outcome.stdout.contains(output),
        "{outcome:?}"
    );
    assert_eq!(outcome.stdout.is_empty(), code == 0, "{outcome:?}");
}

#[test]
fn the_counter_goes_on_past_a_line_from_before_the_clock_was_set_back() {
    let journal = Journal::new();
    journal.log_ahead(jiff::SignedDuration::from_hours(8), "app", "started");
    journal.log("app", &["started"; 2]);
    let flags = "log-counter --journald-source=app --lookback=1h --pattern=started --log-path";
    let outcome = run(nodevigil().args(flags.split(' ')).arg(journal.path()), "");
    assert_ends(&outcome, 1, "Found 2 matching");
}

#[test]
fn the_counter_adds_and_reverts_to_the_journals_real_end() {
    let journal = Journal::new();
    journal.log("app", &["started"].repeat(3000));
    journal.log("app", &["stopped", "started early"]);
    journal.log("other", &["started"]);
    for (flags, code, output) in [
        (
            "--count=3000",
            1,
            "Found 3000 matching logs, which meets the threshold of 3000\n",
        ),
        ("--count 3000 --revert-pattern stopped", 0, ""),
        (r"--pattern=stopped\nstarted.*", 1, "Found 1 matching"),
        ("--lookback=", 0, ""),
        ("--delay=876000h", 0, ""),
        ("--pattern=(", 2, "--pattern: not a regular expression"),
        ("--journald-source=", 2, "--journald-source is required"),
        (
            "--log-path=/nonexistent",
            2,
            "no journal files in /nonexistent",
        ),
        ("--lookback=1d", 255, "--lookback"),
    ] {
        let mut counter = nodevigil();
        counter.args([
            "log-counter",
            "--journald-source=app",
            "--lookback=1h",
            "--pattern=started",
            "--log-path",
        ]);
        assert_ends(
            &run(counter.arg(journal.path()).args(flags.split(' ')), ""),
            code,
            output,
        );
    }
}

/// Answers for units that have run for a second, and notes the signals that they are to get.
struct Systemd {
    folder: TempDir,
    kills: Arc<Mutex<Vec<(String, u8)>>>,
}

impl Systemd {
    fn start(state: &'static str) -> Self {
        let (folder, kills) = (temp_dir(), Arc::new(Mutex::new(Vec::new())));
        let (listener, noted) = (
            UnixListener::bind(folder.path().join("bus")).unwrap(),
            Arc::clone(&kills),
        );
        let started = Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap())
            .saturating_sub(Duration::from_secs(1));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                Self::serve(&stream, state, started, &noted);
            }
        });
        Self { folder, kills }
    }

    fn serve(
        mut stream: &UnixStream,
        state: &str,
        started: Duration,
        kills: &Mutex<Vec<(String, u8)>>,
    ) {
        let mut input = BufReader::new(stream);
        input.skip_until(b'\n').unwrap();
        stream.write_all(b"OK 0123\r\n").unwrap();
        input.skip_until(b'\n').unwrap();
        let word = |number: usize| u32::try_from(number).unwrap().to_le_bytes();
        let mut head = [[0; 4]; 4];
        while input.read_exact(head.as_flattened_mut()).is_ok() {
            let [_, body, _, fields] = head.map(|word| u32::from_le_bytes(word) as usize);
            let mut call = vec![0; fields.next_multiple_of(8) + body];
            input.read_exact(&mut call).unwrap();
            let (words, body) = (String::from_utf8_lossy(&call), &call[call.len() - body..]);
            let mut reply = Vec::new();
            if words.contains("InactiveExitTimestampMonotonic") {
                reply = [
                    b"\x01t\0\0\0\0\0\0",
                    &started.as_micros().to_le_bytes()[..8],
                ]
                .concat();
            } else if words.contains("ActiveState") {
                reply = [b"\x01s\0\0", &word(state.len()), state.as_bytes(), b"\0"].concat();
            } else if words.contains("KillUnit") && words.contains("main") {
                let unit = String::from_utf8_lossy(&body[4..4 + usize::from(body[0])]);
                kills
                    .lock()
                    .unwrap()
                    .push((unit.into_owned(), body[body.len() - 4]));
            }
            stream
                .write_all(
                    &[
                        b"l\x02\0\x01",
                        &word(reply.len()),
                        &word(1),
                        &word(0),
                        &reply[..],
                    ]
                    .concat(),
                )
                .unwrap();
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives the checker an address of the test's own for everything that it might call.
    fn check(&self, mut checker: Command, port: u16, flags: &str) -> Outcome {
        checker
            .env(
                "DBUS_SYSTEM_BUS_ADDRESS",
                format!("unix:path={}", self.file("bus").display()),
            )
            .env(
                "DOCKER_HOST",
                format!("unix://{}", self.file("daemon").display()),
            )
            .env("HOST_ADDRESS", "127.0.0.1")
            .envs(["KUBELET_PORT", "KUBEPROXY_PORT"].map(|name| (name, port.to_string())))
            .args(["health-checker", "--cooldown-time=0", "--cri-socket-path"])
            .arg(self.file("daemon"));
        run(checker.args(flags.split_terminator(' ')), "")
    }

    fn take_kills(&self) -> Vec<(String, u8)> {
        std::mem::take(&mut self.kills.lock().unwrap())
    }
}

/// Answers 200 to a GET of `route`, and 500 to all else.
fn serve_http<S: Read + Write>(
    route: &'static str,
    mut accept: impl FnMut() -> S + Send + 'static,
) {
    thread::spawn(move || {
        loop {
            let mut stream = accept();
            let head: Vec<_> = BufReader::new(&mut stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let status = if head[0].starts_with(&format!("GET {route} ")) {
                200
            } else {
                500
            };
            write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
}

fn endpoint(route: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    serve_http(route, move || listener.accept().unwrap().0);
    port
}

#[test]
fn an_unhealthy_daemon_is_killed_only_as_configured() {
    let (systemd, port) = (Systemd::start("active"), endpoint("/livez"));
    assert_ends(
        &systemd.check(nodevigil(), port, "--component kube-proxy"),
        0,
        "",
    );
    let found = "kubelet:kubelet was found unhealthy; repair flag :";
    assert_ends(
        &systemd.check(nodevigil(), port, "--enable-repair=false"),
        1,
        &format!("{found} false\n"),
    );
    assert_ends(
        &systemd.check(nodevigil(), port, "--cooldown-time=1h"),
        1,
        &format!("{found} true\n"),
    );
    assert_eq!(systemd.take_kills(), []);
    assert_ends(
        &systemd.check(nodevigil(), port, "--systemd-service=k3s"),
        1,
        "kubelet:k3s was found",
    );
    assert_eq!(systemd.take_kills(), [("k3s.service".to_owned(), 15)]);
}

#[test]
fn docker_and_the_runtime_are_asked_on_their_sockets() {
    let unused = Port::reserve();
    let docker = |route| {
        let systemd = Systemd::start("active");
        let listener = UnixListener::bind(systemd.file("daemon")).unwrap();
        serve_http(route, move || listener.accept().unwrap().0);
        let outcome = systemd.check(nodevigil(), unused.number, "--component=docker");
        (
            outcome.code,
            systemd.take_kills().iter().map(|kill| kill.1).collect(),
        )
    };
    assert_eq!(docker("/containers/json"), (Some(0), vec![]));
    assert_eq!(docker("/other"), (Some(1), vec![10, 15]));

    let systemd = Systemd::start("active");
    let _hung = UnixListener::bind(systemd.file("daemon")).unwrap();
    let outcome = systemd.check(
        nodevigil(),
        unused.number,
        "--component=cri --cri-timeout=50ms --crictl-path=/nonexistent",
    );
    assert_ends(&outcome, 1, "cri:containerd was found unhealthy");
    assert_eq!(
        systemd.take_kills(),
        [("containerd.service".to_owned(), 15)]
    );
}

#[test]
fn nothing_is_repaired_when_the_check_could_not_be_made() {
    let unused = Port::reserve();
    let (running, stopped) = (Systemd::start("active"), Systemd::start("inactive"));
    let outcome = running.check(nodevigil(), unused.number, "--component=cri");
    assert_ends(
        &outcome,
        2,
        "does not exist, although containerd.service is running",
    );
    assert_ends(
        &running.check(nodevigil(), unused.number, "--component=docker"),
        2,
        "error checking docker health",
    );
    assert_ends(
        &stopped.check(nodevigil(), unused.number, "--component=cri"),
        1,
        "was found unhealthy",
    );
    for flag in [
        "--component=etcd",
        "--log-pattern=0:x",
        "--log-pattern=1:[",
        "--enable-repair=yes",
    ] {
        assert_eq!(
            running.check(nodevigil(), unused.number, flag).code,
            Some(2),
            "{flag}"
        );
    }
    assert_eq!([running.take_kills(), stopped.take_kills()], [[], []]);
}

#[test]
fn log_patterns_count_the_units_lines_and_no_shell_reads_them() {
    let (systemd, port, journal) = (
        Systemd::start("active"),
        endpoint("/healthz"),
        Journal::new(),
    );
    journal.log(
        "kubelet",
        &["PLEG is not healthy", "pleg is slow", "said \"$(id)\""],
    );
    journal.log("other", &["PLEG is elsewhere"]);
    for (flags, code) in [
        ("--log-pattern=3:pleg", 0),
        (r"--log-pattern=9:x,2:kubelet\[7\]:.pleg", 1),
        ("--log-pattern=1:\"$(id)\"", 1),
        ("--log-pattern=1:pleg --loopback-time=1ns", 0),
    ] {
        // The checker reads the usual folders, so it gets mounts of its own.
        let mounts = format!(
            "mount -n -t tmpfs none /run && mount -n -t tmpfs none /var/log && ln -s '{}' /var/log/journal",
            journal.path().display()
        );
        let mut checker = crate::support::unshared_command(&["--mount"], &mounts);
        checker.arg(nodevigil().get_program());
        assert_ends(&systemd.check(checker, port, flags), code, "");
        assert_eq!(systemd.take_kills().is_empty(), code == 0, "{flags}");
    }
}
