//! `nodevigil drift`: where nodes' static pods differ, by their mirrors.

mod compare;

use anyhow::{Result, ensure};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use self::compare::{Difference, NodePods};
use super::{
    Outcome, Shared,
    output::{self, BAD, Format, PLAIN, Table, counted},
    remote::needing,
};
use crate::{
    cluster::nodes,
    model::{selector::Selector, text::one_line_of},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const AT_ONCE: usize = 8;
const NODES_SHOWN: usize = 5;
const VALUE_BYTES: usize = 200;

#[derive(Debug, Args)]
pub struct Flags {
    /// The nodes to compare, as `kubectl get -l` takes them [default: the control plane's, or else all]
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<Selector>,
    /// Skip this flag, field or pod, such as --v, image or spec.volumes
    #[arg(
        long,
        value_delimiter = ',',
        allow_hyphen_values = true,
        value_name = "NAME"
    )]
    ignore: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let api = shared.operators_api().await?;
    let listed = nodes::select_nodes(&api, flags.selector.as_ref(), nodes::decode_node).await;
    let mut chosen = (listed.map_err(|it| needing("list nodes", it))?.into_iter())
        .collect::<Result<Vec<_>, _>>()?;
    let has_role =
        |node: &crate::model::node::Node| node.metadata.labels.contains_key(CONTROL_PLANE);
    if flags.selector.is_none() && chosen.iter().any(has_role) {
        chosen.retain(has_role);
    }
    ensure!(!chosen.is_empty(), "no Node matches the selector");
    let read = chosen.iter().map(async |node| {
        let pods = nodes::read_pods_on(&api, &node.metadata.name, mirror).await;
        let pods = pods.map_err(|it| needing("list pods in all namespaces", it))?;
        anyhow::Ok(NodePods::new(node, pods.into_iter().flatten().collect()))
    });
    let all: Vec<_> = stream::iter(read).buffered(AT_ONCE).try_collect().await?;
    let (pods, differences) = compare::differences(&all, &flags.ignore);
    output::unless_closed(if flags.format.is_json() {
        differences.iter().try_for_each(output::json_line)
    } else {
        print(&differences, pods, all.len())
    })?;
    Ok(Outcome::of(!differences.is_empty()))
}

fn mirror(json: &str) -> Option<Value> {
    let pod: Value = serde_json::from_str(json).ok()?;
    pod["metadata"]["annotations"].get("kubernetes.io/config.mirror")?;
    Some(pod)
}

fn print(differences: &[Difference], pods: usize, nodes: usize) -> std::io::Result<()> {
    let mut table = Table::new(["POD", "FIELD", "NODES", "", "VALUE"]).styling(3);
    for difference in differences {
        for (at, group) in difference.groups.iter().enumerate() {
            let mut names = group.nodes[..group.nodes.len().min(NODES_SHOWN)].join(", ");
            if group.nodes.len() > NODES_SHOWN {
                names = format!("{names} and {} more", group.nodes.len() - NODES_SHOWN);
            }
            let (style, side) = if group.odd {
                (BAD, "odd")
            } else {
                (PLAIN, "agree")
            };
            let value = match &group.value {
                Value::Null => "(absent)".to_owned(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            let field = difference.flag.as_ref().unwrap_or(&difference.field);
            let [pod, field] = if at == 0 {
                [&*difference.pod, field]
            } else {
                ["", ""]
            };
            table.row(
                style,
                [pod, field, &names, side, &one_line_of(&value, VALUE_BYTES)],
            )?;
        }
    }
    table.finish()?;
    output::line(&format!(
        "{} in {} on {}",
        counted(differences.len(), "difference"),
        counted(pods, "static pod"),
        counted(nodes, "node")
    ))
}
