//! The config's `gates`.

mod requirements;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

pub use self::requirements::read_node_selector;
use self::requirements::read_requirements;
use super::{
    keys,
    reader::{Field, Table},
};
use crate::model::{
    gate::{EFFECTS, Gate, GateTaint, MAX_NAME, Mode, NO_EXECUTE, Need, Requirement, Timeout},
    names,
};

const MAX_GATES: usize = 64;
const MAX_REQUIREMENTS: usize = 64;
/// Each `file` and `http` requirement is polled every second or two.
const MAX_POLLED: usize = 256;

/// What a gate can wait on.
pub struct Known<'a> {
    /// The types that the agent writes, here or in a pool, with the prefix.
    pub conditions: BTreeSet<&'a str>,
    pub of_gates: Vec<String>,
    pub follows_api_pods: bool,
    pub prefix: &'a str,
    /// The types of the user's own rules and plugins, without the prefix.
    pub users_conditions: &'a BTreeSet<String>,
}

/// Returns each gate after those that it waits on.
pub fn read(root: &Table, known: &Known) -> Vec<Gate> {
    let (mut gates, mut polled) = (Vec::<(Gate, Field)>::new(), 0);
    for item in root.limited_list("gates", MAX_GATES) {
        let Some(gate) = read_gate(&item, known) else {
            continue;
        };
        let (needs, before) = (gate.needs().into_iter(), polled);
        polled += needs.filter(|it| matches!(it, Need::Polled(_))).count();
        if (before..polled).contains(&MAX_POLLED) {
            item.complain(format_args!(
                "passes nodevigil's limit of {MAX_POLLED} file and http requirements in all"
            ));
        }
        let kind = gate.condition_type();
        if known.conditions.contains(&*kind) {
            item.complain(format_args!("its condition {kind} is also that of a rule"));
        }
        for (other, _) in &gates {
            if other.condition_type() == kind {
                item.complain(format_args!(
                    "the gate {:?} has the same name or condition",
                    other.name
                ));
            } else if gate.taint.overlaps(&other.taint) {
                item.complain(format_args!(
                    "the gate {:?} has the same taint; put all requirements in one gate",
                    other.name
                ));
            }
        }
        gates.push((gate, item));
    }
    let kinds: Vec<_> = gates
        .iter()
        .map(|(gate, _)| gate.condition_type())
        .collect();
    for (gate, _) in &mut gates {
        claim_gate_conditions(&mut gate.requires, &kinds);
    }
    in_order_of_waiting(gates)
}

fn claim_gate_conditions(requirements: &mut [Requirement], kinds: &[String]) {
    for Requirement { need, .. } in requirements {
        match need {
            Need::AnyOf(alternatives) => claim_gate_conditions(alternatives, kinds),
            Need::NodeCondition {
                kind,
                status,
                met_if_absent,
                ..
            } if kinds.contains(kind) => {
                *need = Need::OwnCondition {
                    kind: kind.clone(),
                    status: *status,
                    met_if_absent: *met_if_absent,
                };
            }
            _ => {}
        }
    }
}

fn in_order_of_waiting(mut ahead: Vec<(Gate, Field)>) -> Vec<Gate> {
    let waits_on = |gate: &Gate, other: &Gate| {
        let awaited = other.condition_type();
        gate.needs()
            .iter()
            .any(|need| matches!(need, Need::OwnCondition { kind, .. } if *kind == awaited))
    };
    let mut ordered = Vec::new();
    while let Some(at) = ahead
        .iter()
        .position(|(gate, _)| !ahead.iter().any(|(other, _)| waits_on(gate, other)))
    {
        ordered.push(ahead.remove(at).0);
    }
    if let Some((_, field)) = ahead.first() {
        let names: Vec<_> = ahead.iter().map(|(gate, _)| gate.name.as_str()).collect();
        field.complain(format_args!(
            "gates wait on each other in a cycle, so these can never open: {}",
            names.join(", ")
        ));
    }
    ordered
}

/// A gate with mistakes is still returned where it can be, so that its clashes are named too.
fn read_gate(item: &Field, known: &Known) -> Option<Gate> {
    let table = item.table(keys::GATE)?;
    let is_name = |text: &str| names::is_dns_label(text) && text.len() <= MAX_NAME;
    let wanted = format!("a name of at most {MAX_NAME} lower-case letters, digits and '-'");
    let name = table
        .require("name")
        .and_then(|field| field.text_that(is_name, &wanted));
    let mode = read_mode(&table);
    let adds = mode
        != Mode::Startup {
            rearm_on_reboot: false,
        };
    let taint = table
        .require("taint")
        .and_then(|field| read_taint(&field, adds));
    let usual_stability = if matches!(mode, Mode::Startup { .. }) {
        Duration::ZERO
    } else {
        Duration::from_mins(1)
    };
    let gate = Gate {
        name: String::new(),
        taint: GateTaint::default(),
        mode,
        nodes: read_node_selector(&table),
        requires: table
            .require("requires")
            .map(|field| read_requirements(&field, known))
            .unwrap_or_default(),
        stable_for: table
            .read("stableFor", Field::duration)
            .unwrap_or(usual_stability),
        timeout: table.read("timeout", read_timeout),
        dry_run: table.read("dryRun", Field::flag).unwrap_or(false),
        rule: None,
    };
    let is_driver = |need: &&Need| matches!(need, Need::CsiDriver { .. });
    if gate.rearms() && !gate.requires.is_empty() && gate.needs().iter().all(is_driver) {
        table.forbid(
            &["rearmOnReboot"],
            "a CSINode lists its drivers over a reboot, so nothing here can show the new boot; require the driver's pod too",
        );
    }
    if gate.needs().len() > MAX_REQUIREMENTS {
        item.complain(format_args!(
            "a gate can have at most {MAX_REQUIREMENTS} requirements"
        ));
    }
    Some(Gate {
        name: name?.to_owned(),
        taint: taint?,
        ..gate
    })
}

fn read_mode(table: &Table) -> Mode {
    let mode = table.read("mode", |field| field.one_of("mode", keys::MODES));
    if mode != Some("continuous") {
        if mode.is_some() || table.get("mode").is_none() {
            table.forbid(
                &["maxNodes", "failingFor", "cooldown"],
                "is only for mode: continuous",
            );
        }
        return Mode::Startup {
            rearm_on_reboot: table.read("rearmOnReboot", Field::flag).unwrap_or(false),
        };
    }
    table.forbid(&["rearmOnReboot"], "is only for mode: startup");
    let cap = table.get("maxNodes").or_else(|| {
        table.get("mode")?.refuse("a continuous gate needs maxNodes (a number, a percentage or unlimited), so that it cannot taint a whole cluster")
    });
    Mode::Continuous {
        max_nodes: cap.and_then(|field| field.max_nodes()),
        failing_for: table
            .read("failingFor", Field::duration)
            .unwrap_or(Duration::from_mins(1)),
        cooldown: table
            .read("cooldown", Field::duration)
            .unwrap_or(Duration::from_mins(5)),
    }
}

fn read_taint(field: &Field, adds: bool) -> Option<GateTaint> {
    let table = field.table(keys::TAINT)?;
    let value = table.read("value", |field| {
        field.text_that(names::is_label_value, "a taint's value")
    });
    let effect = table.read("effect", |field| match field.one_of("effect", EFFECTS)? {
        NO_EXECUTE if adds => field.refuse("this gate adds its taint, and NoExecute would evict pods past their disruption budgets"),
        effect => Some(effect),
    });
    let field = table.require("key")?;
    let key = field.text_that(
        names::is_qualified_name,
        "a taint's key, such as example.com/not-ready",
    )?;
    if names::is_kubernetes_taint(key) {
        field.complain(format_args!("{key} belongs to Kubernetes itself"));
    }
    Some(GateTaint {
        key: key.to_owned(),
        value: value.unwrap_or_default().to_owned(),
        effect,
        has_stand_in: false,
    })
}

fn read_timeout(field: &Field) -> Option<Timeout> {
    let table = field.table(keys::TIMEOUT)?;
    let opens = table.read("action", |field| {
        field.one_of("action", keys::TIMEOUT_ACTIONS)
    }) == Some("open");
    Some(Timeout {
        after: table.require("after")?.span()?,
        opens,
    })
}
