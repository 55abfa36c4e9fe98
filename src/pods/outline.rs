//! Tells which fields and flags of a manifest have changed, from hashes alone.

use serde_json::Value;

use super::{
    canonical::{flag_in, is_command, join, with_named_items},
    slim::short_hash,
};
use crate::model::{pod::Image, rollout::Outline, text::one_line_of};

const MAX_NAME: usize = 100;
/// What a field takes in the record, besides its name.
const FIELD_BYTES: usize = 18;
const MAX_DIFFERENCES: usize = 64;
/// How many fields or flags of one sort are named in words.
const MAX_NAMED: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sort {
    Changed,
    Added,
    Removed,
}

#[derive(Debug, Default)]
pub struct Differences(Vec<(Sort, String)>);

/// Takes a pod without its defaults. Past `max_bytes`, a field stands for all that is in it.
pub fn of(pod: Value, mut max_bytes: usize) -> Outline {
    // The order of a list counts to the kubelet.
    let whole = short_hash(&pod);
    Outline(
        Box::default(),
        whole,
        fields(&with_named_items(pod, ""), &mut max_bytes),
    )
}

fn fields(value: &Value, room: &mut usize) -> Vec<Outline> {
    let Some(named) = value.as_object() else {
        return Vec::new();
    };
    let size = named
        .keys()
        .map(|name| name.len().min(MAX_NAME) + FIELD_BYTES)
        .sum();
    let Some(left) = room.checked_sub(size) else {
        return Vec::new();
    };
    *room = left;
    let outline = |(name, field): (&String, _)| {
        Outline(
            one_line_of(name, MAX_NAME).into(),
            short_hash(field),
            fields(field, room),
        )
    };
    named.iter().map(outline).collect()
}

impl Differences {
    pub fn between(old: &Outline, new: &Outline) -> Self {
        let mut all = Self::default();
        all.compare(old, new, "");
        all.0.truncate(MAX_DIFFERENCES);
        all
    }

    fn compare(&mut self, Outline(_, _, old): &Outline, Outline(_, _, new): &Outline, path: &str) {
        for field @ Outline(name, hash, parts) in new {
            match old.iter().find(|it| it.0 == *name) {
                None => self.only_in_one(Sort::Added, field, path),
                Some(Outline(_, before, _)) if before == hash => {}
                Some(before) if before.2.is_empty() || parts.is_empty() => {
                    self.0.push((Sort::Changed, join(path, name)));
                }
                Some(before) => self.compare(before, field, &join(path, name)),
            }
        }
        for gone in old
            .iter()
            .filter(|it| new.iter().all(|other| other.0 != it.0))
        {
            self.only_in_one(Sort::Removed, gone, path);
        }
    }

    /// A first volume or flag is named, and not just its list.
    fn only_in_one(&mut self, sort: Sort, Outline(name, _, parts): &Outline, path: &str) {
        let path = join(path, name);
        let holds_only = matches!(
            &**name,
            "metadata" | "labels" | "annotations" | "securityContext"
        );
        match parts.first() {
            Some(first) if holds_only || is_command(name) || first.0.starts_with('[') => {
                for part in parts {
                    self.only_in_one(sort, part, &path);
                }
            }
            _ => self.0.push((sort, path)),
        }
    }

    pub fn into_paths(self) -> Vec<String> {
        self.0.into_iter().map(|(_, path)| path).collect()
    }

    /// Such as `image 3.5 to 3.6; --snapshot-count; added --a, removed --b`. A brief one gives only tags.
    pub fn in_words(&self, old: &[Image], new: &[Image], is_brief: bool) -> String {
        let mut clauses = new
            .iter()
            .filter_map(|image| {
                let before = old
                    .iter()
                    .find(|it| it.container == image.container && it.name != image.name)?;
                let (from, to) = match (before.name.rsplit_once(':'), image.name.rsplit_once(':')) {
                    (Some((one, from)), Some((other, to)))
                        if is_brief && one == other && !one.contains('@') =>
                    {
                        (from, to)
                    }
                    _ => (&*before.name, &*image.name),
                };
                Some(format!("image {from} to {to}"))
            })
            .collect::<Vec<_>>();
        let has_images = !clauses.is_empty();
        let named = |sort, lead: &str| {
            let paths = self
                .0
                .iter()
                .filter(|it| it.0 == sort)
                .map(|(_, path)| &**path);
            let names: Vec<_> = paths
                .filter(|path| !(has_images && path.ends_with("].image")))
                .map(|path| flag_in(path).unwrap_or(path))
                .collect();
            let more = names.len().checked_sub(MAX_NAMED + 1);
            let more = more
                .map(|count| format!(" and {} more", count + 1))
                .unwrap_or_default();
            (!names.is_empty()).then(|| {
                format!(
                    "{lead}{}{more}",
                    names[..names.len().min(MAX_NAMED)].join(", ")
                )
            })
        };
        clauses.extend(named(Sort::Changed, ""));
        let sorts = [
            named(Sort::Added, "added "),
            named(Sort::Removed, "removed "),
        ];
        clauses.extend(
            sorts
                .into_iter()
                .flatten()
                .reduce(|one, other| format!("{one}, {other}")),
        );
        if clauses.is_empty() {
            return "the order of a list".to_owned();
        }
        clauses.join("; ")
    }
}
