//! The real binary, on a fixture host, under the RBAC and the admission policy that we ship.

use std::{
    env, fs,
    io::Write,
    path::PathBuf,
    process::{Command, ExitStatus},
    sync::Arc,
    thread,
};

use tempfile::TempDir;

use super::{
    Cluster, HostRoot, KernelLog, Node, Pod, Port, Process, Reply, Signal, Value,
    host::replace_file, http, items, process::read_log, temp_dir, wait_until,
};

/// A command for our binary that finds no cluster unless it is given one.
pub fn nodevigil() -> Command {
    wrapped(&[])
}

fn wrapped(wrapper: &[String]) -> Command {
    // Cargo tells a test where the binary is. An example is one folder below it.
    let beside_examples = || env::current_exe().unwrap().with_file_name("../nodevigil");
    let binary = (env::var_os("NODEVIGIL_BINARY").map(PathBuf::from))
        .or(option_env!("CARGO_BIN_EXE_nodevigil").map(PathBuf::from))
        .unwrap_or_else(beside_examples);
    let mut words = wrapper.iter().map(PathBuf::from).chain([binary]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command.env_clear().env("HOME", "/nonexistent");
    command.envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "LLVM_PROFILE_FILE"));
    command
}

/// An agent and its machine. It does not run until `start` or `started`.
pub struct Agent {
    process: Option<Process>,
    pub host: HostRoot,
    pub kmsg: KernelLog,
    /// Flags beside those for the ports and the host root. A change holds from the next start.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// A command that is given the agent's command line, and becomes the agent.
    pub wrapper: Vec<String>,
    pub port: Port,
    pub metrics_port: Port,
    folder: TempDir,
    /// The cluster whose ConfigMap is given the keys of this agent's gates.
    pub cluster: Option<Arc<Cluster>>,
}

impl Agent {
    /// The agent of `node`. See `write_config` for `config`.
    pub fn new(node: &Node, config: &str) -> Self {
        let agent = Self::unconnected(&node.name, config, Some(node.cluster.clone()));
        let kubeconfig = (node.cluster).write_kubeconfig(agent.folder.path(), &node.agent_token());
        agent.arg(format!("--kubeconfig={}", kubeconfig.display()))
    }

    /// An agent with no cluster, on a node named `standalone`.
    pub fn standalone(config: &str) -> Self {
        Self::unconnected("standalone", config, None)
    }

    fn unconnected(node_name: &str, config: &str, cluster: Option<Arc<Cluster>>) -> Self {
        let agent = Self {
            process: None,
            host: HostRoot::new(),
            kmsg: KernelLog::pipe(),
            args: Vec::new(),
            env: Vec::new(),
            wrapper: Vec::new(),
            port: Port::reserve(),
            metrics_port: Port::reserve(),
            folder: temp_dir(),
            cluster,
        };
        agent.write_config(config);
        let [config, state] = ["config.yaml", "state"].map(|name| agent.file(name));
        agent
            .arg(format!("--config={}", config.display()))
            .env("NODEVIGIL_STATE_DIR", state.to_str().unwrap())
            .env("NODE_NAME", node_name)
            .env("POD_NAMESPACE", "nodevigil")
    }

    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// One of the agent's own files: `config.yaml`, `state`, `kubeconfig`, `token`, or a new one.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the config with this block-style YAML. Unless it has a `kernelLog` of its own, in
    /// which `$KMSG` stands for the path of `kmsg`, it gets one as its last line.
    pub fn write_config(&self, config: &str) {
        if let Some(cluster) = &self.cluster {
            let lines = config
                .lines()
                .filter(|line| !line.trim_start().starts_with('#'));
            let after_key = lines.flat_map(|line| line.split("key: ").skip(1));
            let keys: Vec<_> = after_key
                .filter_map(|rest| rest.split([',', '}']).next())
                .collect();
            cluster.allow_taints(&keys);
        }
        let mut config = config.to_owned();
        if !config.contains("kernelLog:") {
            config.push_str("\nkernelLog: {path: $KMSG}\n");
        }
        let config = config.replace("$KMSG", self.file("kmsg").to_str().unwrap());
        replace_file(&self.file("config.yaml"), config);
    }

    /// Starts the process and waits for nothing. The config's kernel log is now `kmsg`, which a
    /// test may have replaced.
    pub fn spawn(&mut self) {
        fs::remove_file(self.file("kmsg")).ok();
        fs::hard_link(&self.kmsg.path, self.file("kmsg")).unwrap();
        let mut command = wrapped(&self.wrapper);
        command
            .arg(format!("--host-root={}", self.host.path("/").display()))
            .arg(format!("--port={}", self.port.number))
            .arg(format!("--prometheus-port={}", self.metrics_port.number))
            .args(&self.args)
            .envs(self.env.iter().cloned());
        self.process = Some(Process::spawn(&mut command, &self.file("log")));
    }

    /// Starts the process and waits until it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_for_route("/readyz");
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    pub fn wait_for_route(&mut self, route: &str) {
        wait_until(&format!("{route} to succeed"), || {
            assert!(self.is_running(), "the agent has ended");
            self.request(route).is_ok()
        });
    }

    pub fn is_running(&mut self) -> bool {
        (self.process.as_mut()).is_some_and(|process| process.exit_status().is_none())
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the agent should be running")
    }

    /// The most that it has ever had resident, in MiB, less its code, which the kernel can drop.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process().pid())).unwrap();
        let kib = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.unwrap()
                .trim_end_matches("kB")
                .trim()
                .parse::<u64>()
                .unwrap()
        };
        (kib("VmHWM:") - kib("RssFile:")) >> 10
    }

    /// Holds every system call on these paths for an hour, as a dead NFS server does. A real dead mount
    /// could hang the machine that runs the tests. strace also holds up an exit, so none is tested.
    pub fn hanging(self, paths: &[PathBuf]) -> Self {
        let paths = paths.iter().map(|path| format!("-P{}", path.display()));
        self.delaying("%file:delay_enter=3600s", paths)
    }

    /// Runs it under strace, with this `inject`.
    pub fn delaying(mut self, inject: &str, flags: impl Iterator<Item = String>) -> Self {
        let strace = format!("strace -D -f -qq -o /dev/null -e inject={inject}");
        self.wrapper = strace.split(' ').map(String::from).chain(flags).collect();
        self
    }

    /// Runs it with a wall clock that `set_clock` moves.
    pub fn with_own_clock(self) -> Self {
        let mut faketime = super::program("faketime");
        let library =
            super::run(faketime.args(["-m", "now", "printenv", "LD_PRELOAD"]), "").success();
        self.set_clock("+0");
        let offset = self.file("offset");
        (self.env("LD_PRELOAD", library.trim()))
            .env("FAKETIME_TIMESTAMP_FILE", offset.to_str().unwrap())
            .env("FAKETIME_NO_CACHE", "1")
            .env("DONT_FAKE_MONOTONIC", "1")
    }

    /// `offset` is from the real time, such as `-30d`.
    pub fn set_clock(&self, offset: &str) {
        replace_file(&self.file("offset"), offset);
    }

    /// Adds to one of the node's files.
    pub fn append(&self, path: &str, line: &str) {
        let file = fs::File::options().append(true).open(self.host.path(path));
        (file.unwrap().write_all(format!("{line}\n").as_bytes())).unwrap();
    }

    /// With fewer than it has open, it can open no other.
    pub fn limit_descriptors(&self, soft: u32) {
        let mut prlimit = Command::new("prlimit");
        prlimit.args([
            format!("--pid={}", self.process().pid()),
            format!("--nofile={soft}:"),
        ]);
        super::run(&mut prlimit, "").success();
    }

    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        (self.process.take().expect("the agent was never started")).wait()
    }

    /// SIGTERM.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait_for_exit()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    #[track_caller]
    pub fn restart(&mut self) {
        assert!(self.stop().success(), "the agent did not stop cleanly");
        self.start();
    }

    /// All that the agent has printed, over all its starts.
    pub fn log(&self) -> String {
        read_log(&self.file("log"))
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_until(&format!("{part:?} in the log"), || {
            self.log().contains(part)
        });
    }

    pub fn request(&self, route: &str) -> Reply {
        let port = match route {
            "/metrics" => &self.metrics_port,
            _ => &self.port,
        };
        http(&format!("{}{route}", port.url()))
    }

    /// The JSON of a route that must succeed.
    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.request(route).json()
    }

    #[track_caller]
    pub fn wait_for_pod(&self, pod: &Pod) {
        wait_until(&format!("{} in /pods", pod.name()), || {
            (items(&self.get("/pods")).iter()).any(|known| known["uid"] == pod.uid())
        });
    }

    /// One of our commands, run on its node.
    pub fn command(&self, args: &[&str]) -> super::Outcome {
        let port = format!("--port={}", self.port.number);
        super::run(nodevigil().args(args).arg(port), "")
    }

    /// The entries of `/history` with this reason.
    #[track_caller]
    pub fn history(&self, reason: &str) -> Vec<Value> {
        items(&self.get(&format!("/history?reason={reason}")))
    }

    /// Plays a real report of a hung containerd, and shows that task in `/proc` to match.
    pub fn hang_containerd(&self) {
        (self.host).process(109, "containerd", 'D', "/system.slice/containerd.service");
        self.kmsg.play("hung_containerd.6.1");
    }

    /// The sum of the series that match, such as `problem_counter{reason="OOMKilling"}`. Labels
    /// that are left out match anything. `None` if there is no such series.
    pub fn metric(&self, selector: &str) -> Option<f64> {
        let (name, wanted) = split_series(selector);
        let scrape = self.request("/metrics").text();
        (scrape.lines().filter_map(|line| line.rsplit_once(' ')))
            .filter(|(series, _)| {
                let (found, labels) = split_series(series);
                found == name && wanted.iter().all(|label| labels.contains(label))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, value: u32) {
        wait_until(&format!("{selector} to be {value}"), || {
            self.metric(selector) == Some(value.into())
        });
    }
}

/// The name, and each `label="value` up to its closing quote.
fn split_series(series: &str) -> (&str, Vec<&str>) {
    match series.split_once('{') {
        Some((name, labels)) => (name, labels.trim_end_matches("\"}").split("\",").collect()),
        None => (series, Vec::new()),
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the agent's log ----\n{}", self.log());
        }
    }
}
