//! `--labels`: the Node's labels, for the commands that have no cluster to ask.

use clap::Args;

use crate::model::{names, plan::NodeLabels};

#[derive(Debug, Args)]
pub struct LabelsFlag {
    /// Use the pools and silences of a node with these labels, as `kubectl get nodes --show-labels` prints them
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse)]
    pub labels: Option<NodeLabels>,
}

impl LabelsFlag {
    pub fn get(&self) -> NodeLabels {
        self.labels.clone().unwrap_or_default()
    }
}

fn parse(text: &str) -> Result<NodeLabels, String> {
    let label = |item: &str| {
        let pair = item
            .split_once('=')
            .map(|(key, value)| (key.trim(), value.trim()));
        pair.filter(|(key, value)| names::is_qualified_name(key) && names::is_label_value(value))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .ok_or_else(|| format!("{item:?} is not a label such as pool=gpu"))
    };
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    items
        .map(label)
        .collect::<Result<_, _>>()
        .map(NodeLabels::Known)
}
