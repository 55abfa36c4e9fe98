//! The kubelet's settings: its flags over its drop-ins, and those over its config file.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
};

use super::{flags::Flags, platforms::Layout};
use crate::{
    host::{Host, is_absent},
    yaml::{self, Value, YamlNode},
};

const DEFAULT_HEALTHZ_PORT: u16 = 10248;
const MAX_DROP_INS: usize = 100;
const MAX_DROP_IN_DEPTH: usize = 4;

pub struct Config {
    pub flags: Flags,
    files: Vec<(PathBuf, YamlNode)>,
    /// Whether there is a config file, readable or not.
    pub has_file: bool,
    /// Why a file that counts could not be read.
    pub doubt: Option<String>,
}

impl Config {
    /// Where no flag names a file, those of `layout` stand in.
    pub fn read(host: &Host, flags: Flags, layout: Option<&Layout>) -> Self {
        let candidates = |flag, usual: Option<Vec<PathBuf>>| match flags.path(flag) {
            Some(named) => vec![named],
            None => usual.unwrap_or_default(),
        };
        let mut mains = candidates("config", layout.map(Layout::configs)).into_iter();
        let folders = candidates("config-dir", layout.map(Layout::drop_in_folders));
        let mut config = Self {
            flags,
            files: Vec::new(),
            has_file: false,
            doubt: None,
        };
        mains.find(|path| config.add(host, path));
        for folder in folders {
            for path in conf_files(host, &folder, MAX_DROP_IN_DEPTH) {
                config.add(host, &path);
            }
        }
        config
    }

    /// Returns whether there is such a config file.
    fn add(&mut self, host: &Host, path: &Path) -> bool {
        let content = match host.read_config(path) {
            Err(error) if is_absent(&error) => return false,
            Err(error) => Err(error.to_string()),
            Ok(text) => (yaml::documents(&text).next().transpose()).map_err(|it| it.to_string()),
        };
        match content {
            // OpenShift's config has the path of kubeadm's kubeconfig.
            Ok(Some(root)) if root.get("clusters").is_some() => return false,
            Ok(root) => self.files.extend(root.map(|root| (path.to_owned(), root))),
            Err(cause) => self.doubt = Some(format!("cannot read {}: {cause}", path.display())),
        }
        self.has_file = true;
        true
    }

    fn values(&self, key: &str) -> impl Iterator<Item = (&PathBuf, &YamlNode)> {
        (self.files.iter()).filter_map(move |(path, root)| Some((path, root.get(key)?)))
    }

    pub fn text(&self, flag: &str, key: &str) -> Option<&str> {
        let in_files = || {
            let (_, value) = self.values(key).last()?;
            value.text().filter(|_| !value.is_null())
        };
        let text = self.flags.last(flag).or_else(in_files);
        text.filter(|text| !text.is_empty() && !self.flags.is_unresolved(flag))
    }

    pub fn static_pod_path(&self) -> Option<PathBuf> {
        if self.flags.has("pod-manifest-path") {
            return self.flags.path("pod-manifest-path");
        }
        let path = self.text("pod-manifest-path", "staticPodPath")?;
        let (file, _) = self.values("staticPodPath").last()?;
        Some(file.parent()?.join(path))
    }

    pub fn static_pod_url_headers(&self) -> Vec<(String, String)> {
        if self.flags.has("manifest-url-header") {
            return (self.flags.all("manifest-url-header"))
                .flat_map(|pairs| pairs.split(','))
                .filter_map(|pair| pair.split_once(':'))
                .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
                .collect();
        }
        let mut headers: Vec<(String, String)> = Vec::new();
        for (_, map) in self.values("staticPodURLHeader") {
            let Value::Map(entries) = &map.value else {
                continue;
            };
            for (name, values) in entries.iter() {
                let name = name.text().unwrap_or_default();
                headers.retain(|header| header.0 != name);
                if let Value::List(values) = &values.value {
                    let values = values.iter().filter_map(YamlNode::text);
                    headers.extend(values.map(|value| (name.to_owned(), value.to_owned())));
                }
            }
        }
        headers
    }

    pub fn cluster_dns(&self) -> Vec<IpAddr> {
        let mut texts: Vec<_> = (self.flags.all("cluster-dns"))
            .flat_map(|list| list.split(','))
            .collect();
        let in_files = self.values("clusterDNS").last().map(|(_, it)| &it.value);
        if let (true, Some(Value::List(items))) = (texts.is_empty(), in_files) {
            texts.extend(items.iter().filter_map(YamlNode::text));
        }
        texts
            .iter()
            .filter_map(|it| it.trim().parse().ok())
            .collect()
    }

    /// Nothing if the port is turned off.
    pub fn healthz(&self) -> Result<Option<SocketAddr>, String> {
        let port = match self.text("healthz-port", "healthzPort") {
            Some(port) => {
                (port.parse()).map_err(|_| format!("the kubelet's health port is {port:?}"))?
            }
            None => DEFAULT_HEALTHZ_PORT,
        };
        let address = self.text("healthz-bind-address", "healthzBindAddress");
        let address = match address.and_then(|address| address.parse::<IpAddr>().ok()) {
            Some(address) if !address.is_unspecified() => address,
            Some(IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        Ok((port != 0).then(|| SocketAddr::new(address, port)))
    }
}

/// The `.conf` files below a folder, in the order that they apply.
fn conf_files(host: &Host, folder: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = host.resolve(folder).and_then(fs::read_dir);
    let mut entries: Vec<_> = entries.into_iter().flatten().flatten().collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = folder.join(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && depth > 1 {
            files.extend(conf_files(host, &path, depth - 1));
        } else if path.extension().is_some_and(|ending| ending == "conf") {
            files.push(path);
        }
    }
    files.truncate(MAX_DROP_INS);
    files
}
