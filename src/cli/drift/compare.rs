//! Compares nodes' mirror pods, field by field and flag by flag.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;
use serde_json::Value;

use crate::{
    model::node::Node,
    pods::canonical::{self, flag_in, join},
};

/// kubeadm writes these anew for each member that joins, and etcd reads them only at its first start.
const PER_MEMBER: [&str; 2] = ["--initial-cluster", "--initial-cluster-state"];
/// They hold the address that kubeadm was given, which need not be one of the Node's.
const ADVERTISED: [&str; 2] = [
    "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint",
    "kubeadm.kubernetes.io/etcd.advertise-client-urls",
];
const WHOLE_POD: &str = "(pod)";

pub struct NodePods {
    name: String,
    /// The node's own names and addresses, the longest first, each with what stands for it.
    own_words: Vec<(String, &'static str)>,
    /// By `namespace/name`, without the node's name.
    pods: BTreeMap<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub pod: String,
    pub field: String,
    pub flag: Option<String>,
    /// The largest first.
    pub groups: Vec<Group>,
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub nodes: Vec<String>,
    /// Null where it is absent.
    pub value: Value,
    /// False only for a group that is larger than each other one.
    pub odd: bool,
}

impl NodePods {
    pub fn new(node: &Node, mirrors: Vec<Value>) -> Self {
        let name = &node.metadata.name;
        let mut words = BTreeSet::from([name.clone()]);
        words.extend(node.status.addresses.iter().map(|it| it.address.clone()));
        let mut pods = BTreeMap::new();
        for pod in mirrors {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let metadata = &pod["metadata"];
            let urls = ADVERTISED.iter().filter_map(|key| {
                text(&metadata["annotations"][key])
                    .parse::<http::Uri>()
                    .ok()
            });
            words.extend(
                urls.filter_map(|url| Some(url.host()?.trim_matches(['[', ']']).to_owned())),
            );
            let full = format!(
                "{}/{}",
                text(&metadata["namespace"]),
                text(&metadata["name"])
            );
            // Any tenant can make a pod look like a mirror, and a real one's name ends so.
            if let Some(key) = full.strip_suffix(&format!("-{name}")) {
                pods.insert(
                    key.to_owned(),
                    canonical::with_named_items(canonical::without_defaults(pod), ""),
                );
            }
        }
        let mask = |word: String| {
            let is_address = word.parse::<std::net::IpAddr>().is_ok();
            (word, if is_address { "<address>" } else { "<node>" })
        };
        let mut own_words: Vec<_> = words
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(mask)
            .collect();
        own_words.sort_by_key(|(word, _)| Reverse(word.len()));
        Self {
            name: name.clone(),
            own_words,
            pods,
        }
    }

    fn masked(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => {
                let words = self.own_words.iter();
                words
                    .fold(text.clone(), |text, (word, mask)| {
                        replace_whole(&text, word, mask)
                    })
                    .into()
            }
            Value::Array(items) => items.iter().map(|it| self.masked(it)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, it)| (name, self.masked(it)))
                .collect(),
            other => other.clone(),
        }
    }
}

/// So that `10.0.0.1` is not found in `10.0.0.10`.
fn replace_whole(text: &str, word: &str, mask: &str) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !text[..at].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            result.extend([&text[done..at], mask]);
            done = end;
        }
    }
    result + &text[done..]
}

struct Walk<'a> {
    pod: &'a str,
    ignored: &'a [String],
    found: Vec<Difference>,
}

/// Also gives how many pods there are.
pub fn differences(nodes: &[NodePods], ignored: &[String]) -> (usize, Vec<Difference>) {
    let names: BTreeSet<_> = nodes.iter().flat_map(|it| it.pods.keys()).collect();
    let is_ignored = |pod: &str| {
        ignored
            .iter()
            .any(|it| it == pod || Some(&**it) == pod.rsplit('/').next())
    };
    let mut found = Vec::new();
    for pod in names.iter().filter(|it| !is_ignored(it)) {
        let mut walk = Walk {
            pod,
            ignored,
            found,
        };
        let present = Value::from("present");
        let has_it = |node: &NodePods| {
            if node.pods.contains_key(*pod) {
                &present
            } else {
                &Value::Null
            }
        };
        walk.compare_values(
            WHOLE_POD,
            &nodes.iter().map(|it| (it, has_it(it))).collect::<Vec<_>>(),
        );
        walk.compare(
            "",
            &nodes
                .iter()
                .filter_map(|it| Some((it, it.pods.get(*pod)?)))
                .collect::<Vec<_>>(),
        );
        found = walk.found;
    }
    (names.len(), found)
}

impl Walk<'_> {
    fn is_ignored(&self, path: &str) -> bool {
        let flag = flag_in(path);
        let steps = |path: &str| {
            path.split(['.', '[', ']'])
                .filter(|it| !it.is_empty())
                .collect::<Vec<_>>()
                .join(".")
        };
        let unnamed: String = path
            .split('[')
            .map(|it| it.split_once(']').map_or(it, |(_, rest)| rest))
            .collect();
        let names_it = |given: &String| {
            let end = format!(".{}", steps(given));
            flag.is_some_and(|it| it.trim_start_matches('-') == given.trim_start_matches('-'))
                || [path, &unnamed]
                    .iter()
                    .any(|it| format!(".{}", steps(it)).ends_with(&end))
        };
        self.ignored.iter().any(names_it) || flag.is_some_and(|it| PER_MEMBER.contains(&it))
    }

    fn compare(&mut self, path: &str, values: &[(&NodePods, &Value)]) {
        if self.is_ignored(path) {
            return;
        }
        let names: BTreeSet<_> = values
            .iter()
            .filter_map(|(_, it)| it.as_object())
            .flat_map(|it| it.keys())
            .collect();
        // An item that some nodes lack, such as a volume, is one difference and not one for each of its fields.
        let is_lacking = path.ends_with(']') && values.iter().any(|(_, it)| it.is_null());
        if names.is_empty() || is_lacking {
            return self.compare_values(path, values);
        }
        for name in names {
            self.compare(
                &join(path, name),
                &values
                    .iter()
                    .map(|(node, it)| (*node, &it[name]))
                    .collect::<Vec<_>>(),
            );
        }
    }

    /// A value that all nodes share can name one of them, such as a list of etcd's members.
    fn compare_values(&mut self, path: &str, values: &[(&NodePods, &Value)]) {
        let plain = groups(values.iter().map(|(node, it)| (*node, (*it).clone())));
        let masked = groups(values.iter().map(|(node, it)| (*node, node.masked(it))));
        let groups = if masked.len() < plain.len() {
            masked
        } else {
            plain
        };
        if groups.len() > 1 {
            self.found.push(Difference {
                pod: self.pod.to_owned(),
                field: path.to_owned(),
                flag: flag_in(path).map(str::to_owned),
                groups,
            });
        }
    }
}

fn groups<'a>(values: impl Iterator<Item = (&'a NodePods, Value)>) -> Vec<Group> {
    let mut by_value = BTreeMap::new();
    for (node, value) in values {
        let group = by_value.entry(value.to_string()).or_insert(Group {
            nodes: Vec::new(),
            value,
            odd: true,
        });
        group.nodes.push(node.name.clone());
    }
    let mut groups: Vec<_> = by_value.into_values().collect();
    groups.sort_by_key(|it| (Reverse(it.nodes.len()), it.nodes[0].clone()));
    if let [first, second, ..] = &mut groups[..] {
        first.odd = first.nodes.len() == second.nodes.len();
    }
    groups
}
