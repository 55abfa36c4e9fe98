//! The config's `promote`, `silences` and `nodeReadinessRules`.

use super::{
    custom::{Own, read_meaning},
    gates::read_node_selector,
    keys::{self, MAX_FAILURES},
    reader::{Field, Table},
};
use crate::{
    history::REBOOT_REASONS,
    model::{
        max_nodes::MaxNodes,
        pattern::Searcher,
        plan::ReadinessRules,
        rule::{Initial, Promotion, Repeats, Rule},
        silence::{self, Silence, Source},
        text::show_bytes,
    },
    pods,
};

const MAX_PROMOTIONS: usize = 100;
const MAX_SILENCES: usize = 200;
const MAX_COMPILED: usize = 4 << 20;

/// What can be promoted or silenced.
pub struct Reasons<'a> {
    /// Also those that are off, and those of other pools.
    pub known: Vec<&'a str>,
    /// The rules that run here.
    pub rules: Vec<&'a Rule>,
    /// Whether a reason with no rule here may have one on other nodes.
    pub has_pools: bool,
}

impl Reasons<'_> {
    fn read(&self, field: &Field) -> Option<&str> {
        field.reason("reason", &self.known, self.rules.iter().copied())
    }
}

pub fn read_promotions(root: &Table, reasons: &Reasons, own: &mut Own) {
    own.read_each(root.limited_list("promote", MAX_PROMOTIONS), |item, own| {
        let rule = item
            .table(keys::PROMOTE)
            .and_then(|table| read_promotion(&table, reasons, own));
        own.fragment.rules.extend(rule);
    });
}

fn read_promotion(table: &Table, reasons: &Reasons, own: &mut Own) -> Option<Rule> {
    let count = (table.require("count")).and_then(|field| field.count(MAX_FAILURES));
    let within = table.require("within").and_then(|field| field.span());
    let clear_after = table.read("clearAfter", Field::span);
    let includes_workloads = table.read("includeWorkloads", Field::flag) == Some(true);
    table.require("condition").and_then(|field| field.name());
    let field = table.require("reason")?;
    let reason = reasons.read(&field)?;
    let sources: Vec<_> = (reasons.rules.iter().filter(|rule| rule.reason == reason)).collect();
    if sources.is_empty() {
        if !reasons.has_pools {
            field.complain(format_args!(
                "{reason} is disabled or its check is off, so there is nothing to count"
            ));
        }
        return None;
    }
    if pods::ROLLOUT_EVENTS.contains(&reason) {
        field.complain(format_args!("{reason} tells of no problem"));
    }
    if !includes_workloads && sources.iter().all(|rule| rule.is_pods_doing) {
        field.complain(format_args!(
            "a pod can cause {reason}, and so could give its node this condition; to count it all the same, set includeWorkloads: true"
        ));
    }
    Some(Rule {
        detector: format!("promote:{reason}").into(),
        repeats: (count.zip(within)).map(|(count, within)| Repeats { count, within }),
        clear_after: clear_after.or(within),
        clear_on_reboot: !REBOOT_REASONS.contains(&reason),
        initial: Initial::Pending,
        promotion: Some(Promotion { includes_workloads }),
        ..read_meaning(table, "promote", own)
    })
}

pub fn read_silences(root: &Table, reasons: &Reasons) -> Vec<Silence> {
    let (mut silences, mut compiled) = (Vec::new(), 0);
    for item in root.limited_list("silences", MAX_SILENCES) {
        let silence = (item.table(keys::SILENCE)).and_then(|table| read_silence(&table, reasons));
        compiled += (silence
            .iter()
            .flat_map(|it| &it.message)
            .map(Searcher::size))
        .sum::<usize>();
        if compiled > MAX_COMPILED {
            let limit = show_bytes(MAX_COMPILED as u64);
            item.complain(format_args!(
                "the silences' patterns compile to more than {limit} in all"
            ));
            break;
        }
        silences.extend(silence);
    }
    silences
}

fn read_silence(table: &Table, reasons: &Reasons) -> Option<Silence> {
    let until =
        (table.require("until")).and_then(|it| it.parsed(silence::parse_time, silence::A_TIME));
    // One that was lost on its way here must not widen the silence.
    let message = table.get_even_if_empty("message").and_then(|field| {
        match field.text()?.trim_end_matches('\n') {
            text if text.is_empty() || field.is_null() => {
                field.refuse("is empty; leave the key out to silence every message")
            }
            text => Searcher::new(text).map_or_else(|cause| field.refuse(cause), Some),
        }
    });
    Some(Silence {
        message,
        nodes: read_node_selector(table),
        comment: table
            .read("comment", Field::text)
            .unwrap_or_default()
            .to_owned(),
        source: Source::Config,
        reason: reasons.read(&table.require("reason")?)?.to_owned(),
        until: until?,
    })
}

pub fn read_readiness_rules(field: &Field) -> Option<ReadinessRules> {
    let table = field.table(keys::READINESS_RULES)?;
    let max_nodes =
        (table.get("maxNodes")).map_or(Some(MaxNodes::Percent(10)), |it| it.max_nodes());
    (table.read("enabled", Field::flag)?).then_some(ReadinessRules {
        max_nodes,
        dry_run: false,
    })
}
