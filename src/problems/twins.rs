//! Which rule of a new plan goes on with the state of an earlier one.
//!
//! Twins are rules with one log, reason and condition. Their IDs end in their position, which an
//! edit can shift. So state follows the pattern, and else the position.

use std::collections::BTreeMap;

use crate::model::rule::{Rule, RuleId};

/// What a rule's ID has in common with its twins'.
pub fn family(id: &str) -> &str {
    id.rsplit_once('/').map_or(id, |(family, _)| family)
}

/// By earlier ID: its heir's. Each earlier rule comes with its [`Rule::pattern_hash`].
pub fn heirs(
    earlier: impl Iterator<Item = (RuleId, Option<u64>)>,
    rules: &[Rule],
) -> BTreeMap<RuleId, RuleId> {
    let mut unclaimed: BTreeMap<_, _> = rules.iter().map(|rule| (&rule.id, rule)).collect();
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for rule in rules.iter().filter(|rule| rule.pattern_hash.is_some()) {
        families.entry(family(&rule.id)).or_default().push(rule);
    }
    let mut earlier: Vec<_> = earlier.collect();
    let mut heirs = BTreeMap::new();
    for by in [By::PatternAndId, By::Pattern, By::Id, By::Order] {
        earlier.retain(|(id, pattern)| {
            let in_place = unclaimed.get(id).copied();
            let twins = pattern.and_then(|_| families.get(family(id)));
            let mut twins = (twins.into_iter().flatten().copied())
                .filter(|twin| unclaimed.contains_key(&twin.id));
            let heir = match by {
                By::PatternAndId => in_place.filter(|rule| rule.pattern_hash == *pattern),
                By::Pattern => twins.find(|twin| twin.pattern_hash == *pattern),
                By::Id => in_place,
                By::Order => twins.next(),
            };
            if let Some(heir) = heir {
                unclaimed.remove(&heir.id);
                heirs.insert(id.clone(), heir.id.clone());
            }
            heir.is_none()
        });
    }
    heirs
}

#[derive(Clone, Copy)]
enum By {
    PatternAndId,
    Pattern,
    Id,
    Order,
}
