//! The flags that the kubelet is started with, by whatever starts it.

use std::{cmp::Reverse, path::Path};

use super::{
    flags::Flags,
    platforms::{Launcher, Layout, PLATFORMS, Platform},
    process::{self, Process},
};
use crate::{
    host::{
        Host, is_absent,
        systemd::{self, Environment, service},
    },
    yaml::{self, Value, YamlNode},
};

/// kubeadm's package gives these to a host that may never join a cluster.
const PACKAGED_FLAGS: [&str; 3] = ["bootstrap-kubeconfig", "kubeconfig", "config"];
const SNAP_VARIABLES: [(&str, &str); 3] = [
    ("SNAP", "/snap/microk8s/current"),
    ("SNAP_DATA", "/var/snap/microk8s/current"),
    ("SNAP_COMMON", "/var/snap/microk8s/common"),
];

#[derive(Debug)]
pub struct Launch {
    pub layout: Layout,
    /// The likeliest first.
    pub units: Vec<String>,
    pub flags: Flags,
    pub running: bool,
    /// Whether `flags` are all that the kubelet gets, so that no usual path stands in for one.
    pub is_complete: bool,
    /// Whether the node is meant to have a kubelet.
    pub is_proven: bool,
    /// Why flags may be missing.
    pub doubt: Option<String>,
}

impl Launch {
    pub fn find(host: &Host) -> Self {
        let [k3s, .., plain] = &PLATFORMS;
        match process::find(host) {
            Some(live) if live.is_k3s => Self::by_files(host, k3s, Some(&live)),
            Some(live) => {
                let is_its = |platform: &&Platform| {
                    (live.unit.as_deref()).is_some_and(|unit| platform.units.contains(&unit))
                };
                let platform = PLATFORMS.iter().find(is_its).unwrap_or(plain);
                Self {
                    flags: Flags::parse(&live.words),
                    running: true,
                    is_complete: true,
                    is_proven: true,
                    doubt: None,
                    ..Self::by_files(host, platform, Some(&live))
                }
            }
            // A node that has changed its distribution keeps the old one's files.
            None => (PLATFORMS.iter().rev())
                .filter(|platform| platform.may_be_installed(host))
                .map(|platform| Self::by_files(host, platform, None))
                .filter(|launch| launch.is_proven)
                .max_by_key(|launch| systemd::presence(host, &launch.units[0]))
                .unwrap_or_else(|| Self::by_files(host, plain, None)),
        }
    }

    fn by_files(host: &Host, platform: &'static Platform, live: Option<&Process>) -> Self {
        let mut units: Vec<_> = platform.units.iter().map(|&unit| unit.to_owned()).collect();
        units.sort_by_cached_key(|unit| Reverse(systemd::presence(host, unit)));
        if let Some(unit) = live.and_then(|live| live.unit.clone()) {
            units = vec![unit];
        }
        let mut command = service::command(host, &units[0]);
        if let Some(live) = live.filter(|live| live.is_k3s && live.words.len() > 2) {
            let (words, doubt) = (live.words.clone(), None);
            command = Some(service::Command { words, doubt });
        }
        let mut launch = Self {
            layout: Layout::new(platform, None),
            units,
            flags: Flags::default(),
            running: false,
            is_complete: false,
            is_proven: false,
            doubt: None,
        };
        match (platform.launcher, command) {
            (Launcher::Unit, Some(command)) => launch.take_unit(command),
            (Launcher::Unit | Launcher::Snap, _) => launch.take_args_files(host),
            (Launcher::Rancher(name), command) => {
                launch.take_rancher(host, name, command.unwrap_or_default());
            }
            (Launcher::K0s, command) => launch.take_k0s(command.unwrap_or_default()),
        }
        launch.is_proven |= launch.layout.has_files(host);
        launch
    }

    fn take_unit(&mut self, command: service::Command) {
        let service::Command { words, doubt } = command;
        // A wrapper that is given the kubelet's path passes the rest on.
        let is_kubelet =
            |word: &String| !word.starts_with('-') && Path::new(word).ends_with("kubelet");
        let start = words.iter().position(is_kubelet);
        self.flags = Flags::parse(&words[start.unwrap_or(0)..]);
        self.doubt = doubt.or_else(|| {
            let program = words.first().filter(|_| start.is_none())?;
            Some(format!(
                "{} runs {program}, which may add flags",
                self.units[0]
            ))
        });
        self.is_complete = self.doubt.is_none();
        self.is_proven = start.is_none()
            || (self.flags.0.iter()).any(|(name, _)| !PACKAGED_FLAGS.contains(&name.as_str()));
    }

    fn take_args_files(&mut self, host: &Host) {
        let platform = self.layout.platform;
        for path in platform.args_files {
            let text = match host.read_config(path) {
                Ok(text) => text,
                Err(error) if is_absent(&error) => continue,
                Err(error) => {
                    self.doubt = Some(format!("cannot read {path}: {error}"));
                    self.is_proven = true;
                    continue;
                }
            };
            let words: Vec<_> = if platform.launcher == Launcher::Snap {
                let snap = SNAP_VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned()));
                let snap = Environment(snap.into());
                let words = text.lines().flat_map(systemd::words);
                words.flat_map(|word| snap.expand_in_shell(&word)).collect()
            } else {
                let mut variables = Environment::default();
                variables.read_file(&text);
                variables
                    .0
                    .values()
                    .flat_map(|value| systemd::words(value))
                    .collect()
            };
            self.flags.0.extend(Flags::parse(&words).0);
            // The kubelet's package brings a file of variables that sets no flag.
            self.is_proven |= platform.launcher == Launcher::Snap || !self.flags.0.is_empty();
        }
    }

    /// A flag of k3s or RKE2 wins over the same key in its config files.
    fn take_rancher(&mut self, host: &Host, name: &str, command: service::Command) {
        let long = |word: String| match &*word {
            "-d" => "--data-dir".to_owned(),
            "-c" => "--config".to_owned(),
            _ => word,
        };
        let given = Flags::parse(&command.words.into_iter().map(long).collect::<Vec<_>>());
        let file = given.path("config");
        let file = file.unwrap_or_else(|| format!("/etc/rancher/{name}/config.yaml").into());
        let (mut own, doubt) = rancher_config(host, &file);
        own.0.retain(|(key, _)| !given.has(key));
        own.0.extend(given.0);

        self.layout = Layout::new(self.layout.platform, own.path("data-dir"));
        self.doubt = command.doubt.or(doubt);
        let docker = own.last("docker").filter(|value| *value != "false");
        let docker = docker.map(|_| "/run/k3s/cri-dockerd/cri-dockerd.sock");
        self.add(
            "container-runtime-endpoint",
            own.last("container-runtime-endpoint").or(docker),
        );
        let words: Vec<_> = (own.all("kubelet-arg"))
            .map(|arg| format!("--{}", arg.trim_start_matches('-')))
            .collect();
        self.flags.0.extend(Flags::parse(&words).0);
        let is_off = own.last("disable-agent").is_some_and(|it| it != "false");
        self.is_proven = !is_off && !self.flags.0.is_empty();
    }

    fn take_k0s(&mut self, command: service::Command) {
        let own = Flags::parse(&command.words);
        self.layout = Layout::new(self.layout.platform, own.path("data-dir"));
        self.doubt = command.doubt;
        self.add("root-dir", own.last("kubelet-root-dir"));
        let socket = own.last("cri-socket").and_then(|it| it.split_once(':'));
        self.add(
            "container-runtime-endpoint",
            socket.map(|(_kind, socket)| socket),
        );
        let extra = systemd::words(own.last("kubelet-extra-args").unwrap_or_default());
        self.flags.0.extend(Flags::parse(&extra).0);
        self.is_proven = command.words.iter().any(|word| word == "worker");
    }

    fn add(&mut self, flag: &str, value: Option<&str>) {
        (self.flags.0).extend(value.map(|value| (flag.to_owned(), value.to_owned())));
    }
}

/// A later file replaces a key's values, or with `KEY+` adds to them.
fn rancher_config(host: &Host, file: &Path) -> (Flags, Option<String>) {
    let folder = file.with_added_extension("d");
    let paths = (host.list(&folder).unwrap_or_default().into_iter())
        .map(|name| folder.join(name))
        .filter(|path| (path.extension()).is_some_and(|it| it == "yaml" || it == "yml"));
    let (mut flags, mut doubt) = (Flags::default(), None);
    for path in [file.to_owned()].into_iter().chain(paths) {
        let root = match host.read_config(&path) {
            Err(error) if is_absent(&error) => continue,
            Err(error) => Err(error.to_string()),
            Ok(text) => (yaml::documents(&text).next().transpose()).map_err(|it| it.to_string()),
        };
        let root = root.unwrap_or_else(|cause| {
            doubt = Some(format!("cannot read {}: {cause}", path.display()));
            None
        });
        let Some(Value::Map(entries)) = root.map(|root| root.value) else {
            continue;
        };
        for (key, value) in entries.iter() {
            let key = key.text().unwrap_or_default();
            flags.0.retain(|(name, _)| name != key);
            let values = match &value.value {
                Value::List(values) => values,
                _ => std::slice::from_ref(value),
            };
            let flag = |text: &str| (key.trim_end_matches('+').to_owned(), text.to_owned());
            (flags.0).extend(values.iter().filter_map(YamlNode::text).map(flag));
        }
    }
    (flags, doubt)
}
