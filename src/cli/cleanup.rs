//! `nodevigil cleanup`: after an uninstall, takes all that the agent wrote off the cluster.

use std::io;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use super::{
    Outcome, Shared,
    output::{self, Format, GOOD, Table, UNSURE, counted},
};
use crate::{
    cluster::{
        self,
        marks::{self, MarkedNode},
        nodes::{self, Slots},
    },
    model::{
        gate::Gate,
        names,
        node::{Taint, annotation},
    },
};

#[derive(Debug, Args)]
pub struct Flags {
    /// The Node to clean
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Clean every Node, and delete every slot
    #[arg(long, short = 'A', conflicts_with = "node")]
    all_nodes: bool,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Remove the taints with this key too, whoever added them. May be repeated
    #[arg(long = "taint", value_name = "KEY", value_parser = taint_key)]
    taints: Vec<String>,
    /// The namespace that the agent ran in, which holds its slots
    #[arg(long, short, env = "POD_NAMESPACE", default_value = cluster::DEFAULT_NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    format: Format,
}

fn taint_key(text: &str) -> Result<String, &'static str> {
    if names::is_kubernetes_taint(text) {
        return Err("that taint belongs to Kubernetes itself");
    }
    names::is_qualified_name(text)
        .then(|| text.to_owned())
        .ok_or("give the key alone, such as example.com/not-ready")
}

/// What was done, as it is printed.
struct Report {
    /// Absent for JSON.
    table: Option<Table<4>>,
    done: &'static str,
    removed: usize,
    left: usize,
    skipped: usize,
    /// The first failure to print. The work goes on without its reader.
    printed: io::Result<()>,
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let name = if flags.all_nodes {
        None
    } else {
        Some(
            flags
                .node
                .as_deref()
                .or(shared.given_node_name())
                .context("say what to clean: --node NAME or --all-nodes")?,
        )
    };
    ensure!(
        names::is_dns_label(&flags.namespace),
        "{:?} cannot be a namespace's name",
        flags.namespace
    );
    let gates = shared.plan(crate::model::plan::NodeLabels::NoNode)?.gates;
    let api = shared.operators_api().await?;
    let mut report = Report {
        table: (!flags.format.is_json()).then(|| Table::new(["NODE", "ACTION", "KIND", "NAME"])),
        done: if flags.dry_run {
            "would remove"
        } else {
            "removed"
        },
        removed: 0,
        left: 0,
        skipped: 0,
        printed: Ok(()),
    };

    let nodes = nodes::read_nodes(&api, name, MarkedNode::decode).await?;
    let agents = marks::agent_pods(&api, name, &flags.namespace).await;
    let agents = agents.context("cannot list pods, to tell whether the agents have gone")?;
    let (mut failures, mut unclean) = (Vec::new(), Vec::new());
    for marked in nodes {
        let name = marked
            .as_ref()
            .map_or_else(|bad| &bad.name, |it| &it.node.metadata.name);
        let name = name.clone();
        if let Some(pod) = agents.get(&name) {
            report.skipped += 1;
            report.add([&name, "skipped", "pod", pod]);
            unclean.push(name);
            continue;
        }
        let cleaned = async {
            let marked = marked?;
            if !flags.dry_run {
                marked.clone().remove_marks(&api, &flags.taints).await?;
            }
            report.node(&marked, &flags.taints, &gates);
            anyhow::Ok(())
        };
        if let Err(error) = cleaned.await {
            failures.push(format!("cannot clean {name}: {error}"));
            unclean.push(name);
        }
    }
    // A slot goes after its taint. One that is free still times the cooldown of the agents that run.
    let is_clean = |holder: Option<&str>| match holder {
        Some(holder) => {
            name.is_none_or(|name| name == holder) && !unclean.iter().any(|it| it == holder)
        }
        None => name.is_none() && agents.is_empty(),
    };
    let slots = Slots::new(api, &flags.namespace);
    let swept = async {
        for lease in slots
            .list()
            .await?
            .iter()
            .filter(|lease| is_clean(lease.holder()))
        {
            if !flags.dry_run {
                slots.delete(lease).await?;
            }
            report.removed(lease.holder().unwrap_or("-"), "lease", &lease.metadata.name);
        }
        anyhow::Ok(())
    };
    failures.extend((swept.await.err()).map(|error| format!("cannot delete the slots: {error}")));
    let outcome = Outcome::of(report.skipped > 0);
    let printed = output::unless_closed(report.finish());
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    printed?;
    Ok(outcome)
}

impl Report {
    fn node(&mut self, marked: &MarkedNode, also: &[String], gates: &[Gate]) {
        let (node, marks) = (&marked.node, marked.marks(also));
        let name = &node.metadata.name;
        let taints = marks.taints.iter().map(ToString::to_string).collect();
        for (kind, marks) in [
            ("condition", &marks.conditions),
            ("taint", &taints),
            ("label", &marks.labels),
            ("annotation", &marks.annotations),
        ] {
            for mark in marks {
                self.removed(name, kind, mark);
            }
        }
        for kind in marked.overwritten() {
            self.add([name, "left", "condition", kind]);
        }
        for key in node.metadata.annotations.keys() {
            if key.starts_with(annotation::PREFIX) && !marks.annotations.contains(key) {
                self.add([name, "left", "annotation", key]);
            }
        }
        let recorded = node.listed(annotation::GATE_TAINTS);
        let is_a_gates = |taint: &Taint| {
            recorded.contains(&*taint.key)
                || taint.key.starts_with(annotation::PREFIX)
                || gates.iter().any(|gate| gate.taint.covers(taint))
        };
        for taint in node
            .spec
            .taints
            .iter()
            .filter(|taint| is_a_gates(taint) && !marks.taints.contains(taint))
        {
            self.left += 1;
            self.add([name, "left", "taint", &taint.to_string()]);
        }
    }

    fn removed(&mut self, node: &str, kind: &str, name: &str) {
        self.removed += 1;
        self.add([node, self.done, kind, name]);
    }

    fn add(&mut self, cells: [&str; 4]) {
        let [node, action, kind, name] = cells;
        if self.printed.is_ok() {
            self.printed = match &mut self.table {
                Some(table) => table.row(if action == self.done { GOOD } else { UNSURE }, cells),
                None => output::json_line(
                    &json!({"node": node, "action": action, "kind": kind, "name": name}),
                ),
            };
        }
    }

    fn finish(self) -> io::Result<()> {
        self.printed?;
        let Some(table) = self.table else {
            return Ok(());
        };
        table.finish()?;
        output::line(&format!("{} {}", self.done, counted(self.removed, "item")))?;
        if self.skipped > 0 {
            let skipped = counted(self.skipped, "node");
            output::line(&format!(
                "skipped {skipped} with an agent's pod; run this again once the agents have gone"
            ))?;
        }
        if self.left > 0 {
            let left = counted(self.left, "gate taint");
            output::line(&format!(
                "left {left} that the agent did not add and that nothing will now remove; --taint KEY removes one"
            ))?;
        }
        Ok(())
    }
}
