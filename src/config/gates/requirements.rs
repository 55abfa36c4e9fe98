//! A gate's `requires`.

use super::Known;
use crate::{
    config::{
        keys,
        reader::{Field, Table},
    },
    model::{
        builtin_conditions::MAINTENANCE_PLANNED,
        condition::Status,
        gate::{Need, Requirement, Target},
        names,
        node::without_alias,
        quantity,
        selector::Selector,
    },
};

/// The built-in types that a gate has always meant by their bare names. A type that a later release
/// adds is not listed, so that a gate on another program's condition of that name stays on it.
const CLAIMED_TYPES: [&str; 13] = [
    "KernelDeadlock",
    "ReadonlyFilesystem",
    "XfsShutdown",
    "DiskProblem",
    "HardwareProblem",
    "GpuProblem",
    "ResourceExhausted",
    "ClockUnsynchronized",
    "KubeletUnhealthy",
    "ContainerRuntimeUnhealthy",
    "FrequentKubeletRestart",
    "FrequentContainerdRestart",
    "StaticPodProblem",
];

/// All nodes if the key is left out. An empty one is a selector that was lost on its way here.
pub fn read_node_selector(table: &Table) -> Selector {
    let advice = "is empty, so it would select every node; leave the key out for that, \
                  and put a selector that starts with ! in quotes";
    let field = table.get_even_if_empty("nodeSelector");
    (field.and_then(|field| read_selector(&field, advice))).unwrap_or_default()
}

fn read_selector(field: &Field, if_empty: &str) -> Option<Selector> {
    if field.is_map() {
        return field
            .refuse("must be text as `kubectl get -l` takes it, such as pool=gpu,zone in (a,b)");
    }
    let selector: Selector = if field.is_null() {
        Selector::default()
    } else {
        field.parse()?
    };
    if selector.selects_all() {
        return field.refuse(if_empty);
    }
    Some(selector)
}

pub fn read_requirements(field: &Field, known: &Known) -> Vec<Requirement> {
    let requirement = |item: &Field| {
        let table = item.table(keys::REQUIREMENT)?;
        let nodes = read_node_selector(&table);
        let (kind, field) = table.choice(&keys::names(&keys::REQUIREMENT[1..]))?;
        Some(Requirement {
            nodes,
            need: read_need(kind, &field, known)?,
        })
    };
    field
        .non_empty_list("must be a list of at least one requirement")
        .iter()
        .filter_map(requirement)
        .collect()
}

fn read_need(kind: &str, field: &Field, known: &Known) -> Option<Need> {
    if matches!(kind, "pod" | "daemonSet") && !known.follows_api_pods {
        field.complain("needs the API's pods, and pods.api is false");
    }
    match kind {
        "pod" => {
            let table = field.table(keys::POD)?;
            let namespace = table.get("namespace").or_else(|| {
                field.refuse(
                    "needs a namespace, or any tenant's pod with these labels would open the gate",
                )
            });
            let namespace =
                namespace.and_then(|field| field.text_that(names::is_dns_label, "a namespace"));
            let selector = read_selector(
                &table.require("selector")?,
                "an empty selector would match every pod",
            )?;
            Some(Need::Pod {
                namespace: namespace?.to_owned(),
                selector,
            })
        }
        "daemonSet" => {
            let is_reference = |text: &str| {
                text.split_once('/').is_some_and(|(space, name)| {
                    names::is_dns_label(space) && names::is_dns_subdomain(name)
                })
            };
            let (namespace, name) = field
                .text_that(is_reference, "of the form namespace/name")?
                .split_once('/')?;
            Some(Need::DaemonSet {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
            })
        }
        "condition" => read_condition(field, known),
        "csiDriver" => {
            let table = field
                .is_map()
                .then(|| field.table(keys::CSI_DRIVER))
                .flatten();
            let volume_limit = table
                .as_ref()
                .and_then(|table| table.read("volumeLimit", Field::flag))
                .unwrap_or(false);
            let name = table.map_or(Some(field.clone()), |table| table.require("name"))?;
            let name = name.text_that(
                |text| names::is_dns_subdomain(&text.to_lowercase()),
                "a CSI driver's name",
            )?;
            Some(Need::CsiDriver {
                name: name.to_owned(),
                volume_limit,
            })
        }
        "resource" => {
            let table = field.table(keys::RESOURCE)?;
            let is_amount = |text: &str| quantity::nanos(text).is_some_and(|amount| amount > 0);
            let min = table.read("min", |field| {
                field.text_that(is_amount, "a quantity above zero, such as 8 or 2Gi")
            });
            let name = table
                .require("name")?
                .text_that(names::is_qualified_name, "a resource's name")?;
            Some(Need::Resource {
                name: name.to_owned(),
                min: min.unwrap_or("1").to_owned(),
            })
        }
        "file" => {
            let is_pattern = |text: &str| {
                text.starts_with('/') && !text.contains("**") && glob::Pattern::new(text).is_ok()
            };
            let pattern = field.text_that(
                is_pattern,
                "an absolute path, with at most the wildcards *, ? and [a-z]",
            )?;
            Some(Need::Polled(Target::File(pattern.to_owned())))
        }
        "http" => {
            let url = field.url()?;
            if url.authority()?.as_str().contains('@') {
                return field.refuse("must not hold a user or password: a gate sends none, and shows its URL on the Node");
            }
            Some(Need::Polled(Target::Http(url)))
        }
        _ => Some(Need::AnyOf(read_requirements(field, known))),
    }
}

fn read_condition(field: &Field, known: &Known) -> Option<Need> {
    let table = field.table(keys::CONDITION)?;
    let max_age = table.read("maxAge", Field::span);
    let met_if_absent = table
        .read("ifAbsent", |field| field.one_of("value", keys::IF_ABSENT))
        .map(|text| text == "met");
    let status = table.require("status").and_then(|field| {
        // Unquoted, YAML makes a boolean of what Kubernetes spells True and False.
        let spelled = Status::ALL
            .into_iter()
            .find(|status| field.is(status.name()) || field.is(&status.name().to_lowercase()));
        spelled.or_else(|| field.refuse("must be True, False or Unknown"))
    });
    let field = table.require("type")?;
    let kind = field.name()?;
    let prefixed = format!("{}{kind}", known.prefix);
    let is_claimed = CLAIMED_TYPES.contains(&kind) || known.users_conditions.contains(kind);
    let mut names = [
        Some(kind),
        is_claimed.then_some(&*prefixed),
        Some(without_alias(kind)),
    ]
    .into_iter()
    .flatten();
    if let Some(own) = names.find(|kind| known.conditions.contains(kind)) {
        return Some(Need::OwnCondition {
            kind: own.to_owned(),
            status: status?,
            met_if_absent,
        });
    }
    let bare = kind.strip_prefix(known.prefix).unwrap_or(kind);
    if CLAIMED_TYPES.contains(&bare) {
        field.complain(format_args!("all that raises {kind} is disabled"));
    } else if let Some(ours) = near_miss(kind, known).filter(|_| met_if_absent.is_none()) {
        field.complain(format_args!(
            "the agent writes no {kind}, and the nearest is {ours:?}; if another program writes {kind}, set ifAbsent"
        ));
    }
    Some(Need::NodeCondition {
        kind: kind.to_owned(),
        status: status?,
        met_if_absent,
        max_age,
    })
}

/// One of the agent's types that `kind` looks like a slip for.
fn near_miss<'a>(kind: &str, known: &'a Known) -> Option<&'a str> {
    let ours = (known.conditions.iter().copied())
        .chain(known.of_gates.iter().map(String::as_str))
        .chain([&*MAINTENANCE_PLANNED.kind])
        .flat_map(|ours| [Some(ours), ours.strip_prefix(known.prefix)])
        .flatten();
    if ours.clone().any(|ours| ours == kind) {
        return None;
    }
    let slips = |ours: &'a str| {
        Some((
            count_slips(&kind.to_lowercase(), &ours.to_lowercase())?,
            ours,
        ))
    };
    Some(ours.filter_map(slips).min()?.1)
}

/// Nothing if they are too many, or if it is another name: `cpuproblem` for `gpuproblem`,
/// `kubelethealthy` for `kubeletunhealthy`, or `port2down` for `port1down`.
fn count_slips(typed: &str, ours: &str) -> Option<usize> {
    let slips = strsim::damerau_levenshtein(typed, ours);
    let digits = |text: &str| text.replace(|letter: char| !letter.is_ascii_digit(), "");
    let is_another_name = typed.get(1..) == ours.get(1..)
        || ours.replacen("un", "", 1) == typed
        || digits(typed) != digits(ours);
    (slips == 0 || (slips <= (ours.len() / 7).min(2) && !is_another_name)).then_some(slips)
}
