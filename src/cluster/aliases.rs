//! Leaves a condition's type to another program that writes it, such as a provider's own detector.
//! Ours then appears as `nodevigil.io/TYPE`.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::model::{
    condition::Status,
    node::{ALIAS_PREFIX, DesiredConditions, Node, NodeCondition},
};

/// Two missed heartbeats of a program that beats every five minutes.
pub const RIVAL_GONE: Duration = Duration::from_mins(11);

#[derive(Debug, Default)]
pub struct Aliases {
    /// Each condition of another program, with the uptime at which it last changed.
    theirs: BTreeMap<String, (NodeCondition, Duration)>,
    /// The types that were taken over from a silent program. If it writes again, it keeps them.
    taken_over: BTreeSet<String>,
}

impl Aliases {
    /// `is_written` picks the types that this run writes. Their overwrites are given to [`Self::leave`].
    pub fn observe(&mut self, node: &Node, is_written: impl Fn(&str) -> bool, now: Duration) {
        self.theirs.retain(|kind, _| node.condition(kind).is_some());
        let own_types = node.own_types();
        for condition in node
            .status
            .conditions
            .iter()
            .filter(|it| !is_written(&it.kind))
        {
            let is_news = match self.theirs.get(&condition.kind) {
                Some((seen, _)) => seen != condition,
                None => node.is_anothers(&condition.kind, &own_types),
            };
            if is_news {
                self.leave(condition, now);
            }
        }
    }

    pub fn leave(&mut self, condition: &NodeCondition, now: Duration) {
        self.theirs
            .insert(condition.kind.clone(), (condition.clone(), now));
    }

    pub fn note_written(&mut self, kind: &str) {
        self.taken_over
            .extend(self.theirs.remove_entry(kind).map(|(kind, _)| kind));
    }

    pub fn is_anothers(&self, kind: &str) -> bool {
        self.theirs.contains_key(kind)
    }

    /// A True stays its writer's, however long that has been silent.
    fn is_taken(&self, kind: &str, now: Duration) -> bool {
        self.theirs.get(kind).is_some_and(|(condition, changed)| {
            condition.status == Status::True
                || now < *changed + RIVAL_GONE
                || self.taken_over.contains(kind)
        })
    }

    /// With each problem's type as it is to be written.
    pub fn apply<'a>(
        &self,
        desired: &'a DesiredConditions,
        now: Duration,
    ) -> Cow<'a, DesiredConditions> {
        let needs_alias =
            |kind: &String| self.is_taken(kind, now) && !desired.of_monitors.contains_key(kind);
        let mut kinds = desired
            .problems
            .iter()
            .map(|it| &it.kind)
            .chain(&desired.undecided);
        if !kinds.any(needs_alias) {
            return Cow::Borrowed(desired);
        }
        let mut named = desired.clone();
        let kinds = named
            .problems
            .iter_mut()
            .map(|it| &mut it.kind)
            .chain(&mut named.undecided);
        for kind in kinds.filter(|kind| needs_alias(kind)) {
            kind.insert_str(0, ALIAS_PREFIX);
        }
        Cow::Owned(named)
    }
}
