//! One of the two programs, on a Node of its own, and all that it has reported.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    path::Path,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::stat::Mode,
    time::ClockId,
    unistd::mkfifo,
};
use tempfile::TempDir;

use crate::support::{Node, Port, Process, Value, http, items, npd, temp_dir, text};

/// Values by what they describe, such as `condition KernelDeadlock`.
pub type Facts = BTreeMap<String, String>;

pub struct Contender {
    node: Node,
    kmsg: File,
    records: u64,
    ports: [Port; 2],
    _process: Process,
    folder: TempDir,
}

impl Contender {
    pub fn start(binary: &OsStr, flags: &[String], proc: &Path) -> Self {
        let (node, folder, ports) = (Node::new(), temp_dir(), [Port::reserve(), Port::reserve()]);
        let pipe = folder.path().join("kmsg");
        mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        let kmsg = File::options().read(true).write(true).open(&pipe).unwrap();
        // One record a read, as from the device.
        fcntl(&kmsg, FcntlArg::F_SETFL(OFlag::O_DIRECT)).unwrap();
        let mut command = npd::command(binary, &pipe, &node, folder.path());
        command
            .args(flags)
            .arg(npd::access(&node, folder.path()))
            .arg(format!("--port={}", ports[0].number))
            .arg(format!("--prometheus-port={}", ports[1].number))
            .env("TZ", "UTC")
            .env("HOST_PROC", proc);
        Self {
            _process: Process::spawn(&mut command, &folder.path().join("log")),
            node,
            kmsg,
            records: 0,
            ports,
            folder,
        }
    }

    pub fn log_in_kernel(&mut self, message: &str) {
        self.records += 1;
        let micros = Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap()).as_micros();
        let record = format!("3,{},{micros},-;{message}\n", self.records);
        self.kmsg.write_all(record.as_bytes()).unwrap();
    }

    /// On the Node, and at `/conditions`.
    pub fn conditions(&self) -> Facts {
        let served = http(&format!("{}/conditions", self.ports[0].url())).body;
        let served = serde_json::from_str(&served).unwrap_or_default();
        let mut facts = Facts::new();
        for (place, list) in [
            ("condition", &self.node.read()["status"]["conditions"]),
            ("/conditions", &served),
        ] {
            for condition in items(list) {
                let fields: Vec<_> = condition.as_object().unwrap().keys().collect();
                let [kind, status, reason, message] =
                    ["type", "status", "reason", "message"].map(|name| text(&condition[name]));
                facts.insert(
                    format!("{place} {kind}"),
                    format!("{status} {reason} {} {fields:?}", as_one_line(message)),
                );
            }
        }
        facts
    }

    /// With their counts, since a repeat may be a new object or a higher count.
    pub fn events(&self) -> Facts {
        let (node, mut counts) = (self.node.read(), BTreeMap::<_, u64>::new());
        let path = format!(
            "/api/v1/events?fieldSelector=involvedObject.name={}",
            self.node.name
        );
        for mut event in self.node.cluster.api.list(&path) {
            let count = event["count"].as_u64().unwrap();
            event["message"] = as_one_line(text(&event["message"])).into();
            event["metadata"] = event["metadata"]["namespace"].take();
            for varying in ["count", "firstTimestamp", "lastTimestamp"] {
                event[varying] = Value::Bool(event[varying].is_null());
            }
            let event = event
                .to_string()
                .replace(text(&node["metadata"]["uid"]), "UID");
            *counts
                .entry(format!("event {}", event.replace(&self.node.name, "NODE")))
                .or_default() += count;
        }
        counts
            .into_iter()
            .map(|(event, count)| (event, count.to_string()))
            .collect()
    }

    /// Each series and each family's type, but for the agent's own additions.
    pub fn metrics(&self) -> Facts {
        let page = http(&format!("{}/metrics", self.ports[1].url())).body;
        let lines = page
            .lines()
            .filter(|line| !line.starts_with("# HELP") && !line.contains("nodevigil_"));
        let fact = |(series, value): (&str, &str)| {
            let value = value
                .parse::<f64>()
                .map_or(value.to_owned(), |number| format!("{number:.3}"));
            (series.to_owned(), value)
        };
        lines
            .filter_map(|line| line.rsplit_once(' '))
            .map(fact)
            .collect()
    }
}

fn as_one_line(message: &str) -> String {
    message.trim().replace('\n', r"\n")
}

impl Drop for Contender {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}
