//! The monitors that both programs run, and the files that those read.

use std::{fs, io::Write, path::Path};

use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use crate::support::{
    Journal, Value, json,
    npd::{Plugin, condition, permanent, temporary, with},
    repo, temp_dir,
};

const MODULES: &str = "odd 1 0 - Live 0x0 (OE)\nnvidia 1 0 - Live 0x0 (PO)\nxfs 1 0 - Live 0x0\n";
/// Patterns that Go and the `regex` crate would read differently.
const DIALECT: [&str; 10] = [
    r"\d",
    r"\w\W",
    r"\bx",
    r"\Qa.*\E",
    "a{1, 2}",
    r"\<a\>",
    "[a&&b]",
    "[+--]",
    r"[\w-.]",
    r"(?ii)\101",
];

pub struct Inputs {
    pub journal: Journal,
    pub plugin: Plugin,
    pub flags: Vec<String>,
    folder: TempDir,
}

impl Inputs {
    pub fn new(kernel_monitor: &Path) -> Self {
        let folder = temp_dir();
        let mut inputs = Self {
            journal: Journal::new(),
            plugin: Plugin::new(folder.path()),
            flags: vec![format!(
                "--config.system-log-monitor={}",
                kernel_monitor.display()
            )],
            folder,
        };
        inputs.add_logs();
        inputs.add_plugins();
        inputs.add_stats();
        inputs
    }

    /// It holds still copies of some files of `/proc`, so that both programs read the same figures.
    pub fn proc(&self) -> &Path {
        self.folder.path()
    }

    pub fn log_in_file(&self, ago: SignedDuration, lines: &[&str]) {
        let mut options = fs::File::options();
        let mut file = options
            .create(true)
            .append(true)
            .open(self.folder.path().join("app.log"))
            .unwrap();
        for line in lines {
            writeln!(
                file,
                "{} app: {line}",
                (Timestamp::now() - ago).strftime("%b %e %T")
            )
            .unwrap();
        }
    }

    fn add(&mut self, kind: &str, config: &Value) {
        let file = self
            .folder
            .path()
            .join(format!("{}.json", self.flags.len()));
        fs::write(&file, config.to_string()).unwrap();
        self.flags
            .push(format!("--config.{kind}-monitor={}", file.display()));
    }

    fn add_logs(&mut self) {
        self.log_in_file(SignedDuration::from_hours(1), &["fan 0 stopped"]);
        self.log_in_file(SignedDuration::ZERO, &["retry 0"]);
        self.journal.log("app", &["retry 0"]);
        let file = json!({
            "plugin": "filelog", "logPath": self.folder.path().join("app.log"), "skipList": ["DEBUG"], "LookBack": "5m",
            "pluginConfig": {"timestamp": "^.{15}", "timestampFormat": "Jan _2 15:04:05", "message": "(app): (.*)"},
        });
        let journal = json!({"plugin": "journald", "logPath": self.journal.path(), "pluginConfig": {"source": "app"}, "lookback": "5m"});
        for (name, reader) in [("File", &file), ("Journal", &journal)] {
            let reason = |word: &str| format!("{name}{word}");
            let rules = [
                temporary(&reason("Retry"), r"retry \d"),
                with(
                    temporary(&reason("Trace"), r"panic: .*\n\s*at \S+"),
                    json!({"patternGeneratedMessageSuffix": "see the manual"}),
                ),
                temporary(&reason("Caret"), "^retry.*"),
                permanent(name, &reason("Fan"), r"fan \d stopped.*"),
                permanent(name, &reason("Pump"), "pump dry"),
                permanent("Undeclared", &reason("Lost"), "pump dry"),
            ];
            let more = json!({"source": name, "conditions": [condition(name), condition(&reason("Idle"))], "rules": rules});
            self.add("system-log", &with(reader.clone(), more));
        }
        let rules: Vec<_> = (DIALECT.iter().enumerate())
            .map(|(at, pattern)| {
                temporary(&format!("Dialect{at}"), &format!("dialect .*{pattern}"))
            })
            .collect();
        self.add(
            "system-log",
            &with(file, json!({"source": "dialect", "rules": rules})),
        );
    }

    fn add_plugins(&mut self) {
        let monitor = |source: &str, settings, rules: Vec<Value>| json!({"plugin": "custom", "source": source, "pluginConfig": settings, "conditions": [condition(source)], "rules": rules});
        for (name, message_too) in [("Steady", false), ("Wordy", true)] {
            let settings = json!({
                "invoke_interval": "200ms", "timeout": "1s", "max_output_length": 120,
                "enable_message_change_based_condition_update": message_too,
            });
            self.add(
                "custom-plugin",
                &monitor(
                    name,
                    settings,
                    vec![self.plugin.rule(name, &format!("{name}Down"))],
                ),
            );
        }
        let once = ["0", "1", "7"].map(|status| {
            let plugin = Plugin::new(self.folder.path());
            plugin.set(status, &format!("  {}", "long ".repeat(30)));
            plugin.rule("", &format!("Exit{status}"))
        });
        let unstartable = json!({"type": "permanent", "condition": "Once", "reason": "Unstartable", "path": "/etc/passwd"});
        let rules = once.into_iter().chain([unstartable]).collect();
        self.add(
            "custom-plugin",
            &monitor("Once", json!({"invoke_interval": "1h"}), rules),
        );
    }

    fn add_stats(&mut self) {
        for name in [
            "stat",
            "loadavg",
            "diskstats",
            "filesystems",
            "cmdline",
            "net/dev",
            "1/mountinfo",
        ] {
            let copy = self.proc().join(name);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(
                copy,
                fs::read(format!("/proc/{}", name.replace("1/", "self/"))).unwrap(),
            )
            .unwrap();
        }
        fs::write(self.proc().join("modules"), MODULES).unwrap();
        for name in ["system-stats-monitor", "net-cgroup-system-stats-monitor"] {
            let shipped = serde_json::from_slice(
                &fs::read(repo(&format!("image/config/{name}.json"))).unwrap(),
            );
            // One sample, since node-problem-detector adds up the kernel's totals from the second on.
            self.add(
                "system-stats",
                &with(
                    shipped.unwrap(),
                    json!({"invokeInterval": "1h", "procPath": self.proc()}),
                ),
            );
        }
    }
}
