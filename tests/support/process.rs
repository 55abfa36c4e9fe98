//! Child processes, folders and ports, none of which outlives this process.

use std::{
    env,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use super::wait_for;

/// Waits for its input to close, which happens however this process ends, and then cleans up.
const JANITOR: &str = r#"
read -r _
for pid in $(ls "$1/running"); do kill -s KILL -- "-$pid"; done
for _ in 1 2 3 4 5; do chmod -R u+rwx "$1"; rm -rf "$1" && break; sleep 1; done
"#;

/// Holds every temporary folder and, in `running`, a file named for each live child.
static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("nodevigil-").unwrap().keep();
    fs::create_dir(root.join("running")).unwrap();
    let janitor = Command::new("sh")
        .args(["-c", JANITOR, "janitor"])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of Ctrl-C's reach.
        .process_group(0)
        .spawn();
    (root, janitor.unwrap())
});

pub fn temp_dir() -> TempDir {
    TempDir::with_prefix_in("", &SCRATCH.0).unwrap()
}

/// A command for a program in `KUBEBUILDER_ASSETS` or on the `PATH`.
pub fn program(name: &str) -> Command {
    let search = ["KUBEBUILDER_ASSETS", "PATH"].map(env::var_os);
    let found = (search.iter().flatten().flat_map(env::split_paths))
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    Command::new(found.unwrap_or_else(|| {
        panic!("{name} is neither in KUBEBUILDER_ASSETS nor on the PATH: scripts/test installs it")
    }))
}

/// A child with a process group of its own, which is killed when this is dropped.
pub struct Process {
    child: Child,
    marker: PathBuf,
}

impl Process {
    /// Starts a server whose output is appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null());
        Self::guard(command.stdout(log.try_clone().unwrap()).stderr(log))
    }

    fn guard(command: &mut Command) -> Self {
        let running = SCRATCH.0.join("running");
        let child = (command.process_group(0).spawn())
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let marker = running.join(child.id().to_string());
        File::create(&marker).unwrap();
        Self { child, marker }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.marker.exists(), "the process has ended");
        kill(self.pid(), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        // From now on its ID may be another process's.
        fs::remove_file(&self.marker).ok();
        Some(status)
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.exit_status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.marker.exists() {
            killpg(self.pid(), Signal::SIGKILL).ok();
            fs::remove_file(&self.marker).ok();
            self.child.wait().ok();
        }
    }
}

/// The start of a command line that runs the rest as root in namespaces of its own, such as
/// `--mount`, after the shell command `setup`.
pub fn unshared(namespaces: &[&str], setup: &str) -> Vec<String> {
    let script = format!(r#"{setup} && exec "$@""#);
    let words = [
        &["unshare", "--map-root-user"],
        namespaces,
        &["sh", "-c", &script, "sh"],
    ];
    words.concat().into_iter().map(String::from).collect()
}

/// As [`unshared`], to be given its program and arguments.
pub fn unshared_command(namespaces: &[&str], setup: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(&unshared(namespaces, setup)[1..]);
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a command to its end, with `stdin` as its input.
#[track_caller]
pub fn run(command: &mut Command, stdin: impl AsRef<[u8]>) -> Outcome {
    let folder = temp_dir();
    let [input, stdout, stderr] = ["in", "out", "err"].map(|name| folder.path().join(name));
    fs::write(&input, stdin).unwrap();
    command
        .stdin(File::open(input).unwrap())
        .stdout(File::create(&stdout).unwrap())
        .stderr(File::create(&stderr).unwrap());
    Outcome {
        code: Process::guard(command).wait().code(),
        stdout: read_log(&stdout),
        stderr: read_log(&stderr),
    }
}

pub fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// A loopback port for a server that is yet to start, or to start again.
///
/// Its socket is bound but never listens. So the kernel gives the port to nobody else, while a
/// server that sets `SO_REUSEADDR`, as Rust's and Go's do, can still listen on it.
pub struct Port {
    pub number: u16,
    _reservation: TcpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        socket.set_reuseaddr(true).unwrap();
        Self {
            number: socket.local_addr().unwrap().port(),
            _reservation: socket,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number)
    }
}
