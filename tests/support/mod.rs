//! Runs the real agent against a real API server. The end-to-end tests, the demo and the benchmark
//! share it. Whatever goes wrong here panics, and a panic prints the log of each agent in use.
//!
//! ```ignore
//! let node = Node::new();
//! let agent = Agent::new(&node, "disable: [zombies]").started();
//! agent.kmsg.play("ext4_remount_ro.6.1");
//! node.wait_for_event("Ext4Error");
//! ```

#![allow(dead_code, unused_imports, reason = "each program uses a part")]
#![allow(clippy::unwrap_used, reason = "a broken harness should stop the test")]

mod agent;
mod api;
mod cluster;
mod host;
mod journal;
mod kmsg;
pub mod kubeadm;
pub mod kubelet;
mod node;
pub mod npd;
mod pod;
mod process;
mod proxy;
mod webhook;

use std::{
    io::{Read, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

pub use nix::sys::signal::Signal;
pub use serde_json::{Value, json};

pub use self::{
    agent::{Agent, nodevigil},
    api::{Api, JSON_PATCH, MERGE_PATCH, Reply, STRATEGIC_PATCH, http},
    cluster::Cluster,
    host::HostRoot,
    journal::Journal,
    kmsg::KernelLog,
    node::Node,
    pod::Pod,
    process::{Outcome, Port, Process, program, run, temp_dir, unshared, unshared_command},
    proxy::Proxy,
    webhook::Webhook,
};

pub const NOT_READY: &str = "nodevigil.io/not-ready";
/// Holds [`NOT_READY`] until the pod of [`Node::cni_pod`] is Ready.
pub const NETWORK_GATE: &str = "\
gates:
- name: network
  taint: {key: nodevigil.io/not-ready, effect: NoSchedule}
  requires:
  - pod: {namespace: kube-system, selector: k8s-app=cni}
";

/// Long enough for a busy machine. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_mins(1);

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < TIMEOUT, "waited {TIMEOUT:?} in vain for {what}");
        thread::sleep((waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// A name that no other test of this process has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Answers every request on a new loopback port with these bytes, and keeps its connections open.
/// Returns its URL.
pub fn serve_bytes(reply: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(&reply);
            open.push(stream);
            open.drain(..open.len().saturating_sub(8));
        }
    });
    url
}

/// A path in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The items of a JSON array. The API leaves an empty one out.
pub fn items(array: &Value) -> Vec<Value> {
    array.as_array().cloned().unwrap_or_default()
}

/// The content of a JSON string, or "" for a field that was left out.
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

pub fn example_configs() -> Vec<PathBuf> {
    let files = std::fs::read_dir(repo("examples"))
        .unwrap()
        .map(|file| file.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|it| it == "yaml"))
        .collect()
}
