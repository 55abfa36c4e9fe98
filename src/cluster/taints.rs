//! The JSON patch that changes our taints and nobody else's.

use serde_json::{Value, json};

use crate::model::node::{Node, TaintChange, annotation};

/// `spec.taints` is one atomic list, so each step tests what it relies on and no more: another
/// writer's change fails the patch only if it moves a taint that we remove.
pub fn patch(node: &Node, change: &TaintChange) -> Option<Value> {
    if *change == TaintChange::default() {
        return None;
    }
    let step = |op: &str, path: &str, value: Value| json!({"op": op, "path": path, "value": value});
    let remove = |path: &str| json!({"op": "remove", "path": path});
    let mut steps = vec![step("test", "/metadata/uid", json!(node.metadata.uid))];
    if change.needs_same_version {
        let version = json!(node.metadata.resource_version);
        steps.push(step("replace", "/metadata/resourceVersion", version));
    }
    if change.granted_until.is_some() {
        let orders = json!(node.annotation(annotation::WANTED_SLOTS));
        let path = pointer("annotations", annotation::WANTED_SLOTS);
        steps.push(step("test", &path, orders));
    }
    for (at, taint) in node
        .spec
        .taints
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, taint)| change.remove.contains(taint))
    {
        let path = format!("/spec/taints/{at}");
        steps.push(step("test", &format!("{path}/key"), json!(taint.key)));
        steps.push(step("test", &format!("{path}/effect"), json!(taint.effect)));
        steps.push(remove(&path));
    }
    if node.spec.taints.is_empty() && !change.add.is_empty() {
        steps.extend([
            step("test", "/spec/taints", Value::Null),
            step("add", "/spec/taints", json!([])),
        ]);
    }
    // The server refuses a second taint of the same key and effect.
    for taint in &change.add {
        steps.push(step(
            "add",
            "/spec/taints/-",
            json!({"key": taint.key, "value": taint.value, "effect": taint.effect}),
        ));
    }
    for (field, present, changed) in [
        (
            "annotations",
            &node.metadata.annotations,
            &change.annotations,
        ),
        ("labels", &node.metadata.labels, &change.labels),
    ] {
        if present.is_empty() && !changed.is_empty() {
            let path = format!("/metadata/{field}");
            steps.extend([
                step("test", &path, Value::Null),
                step("add", &path, json!({})),
            ]);
        }
        for (key, value) in changed {
            let path = pointer(field, key);
            let set = |value| step("add", &path, json!(value));
            steps.push(value.as_ref().map_or_else(|| remove(&path), set));
        }
    }
    Some(steps.into())
}

fn pointer(field: &str, key: &str) -> String {
    format!(
        "/metadata/{field}/{}",
        key.replace('~', "~0").replace('/', "~1")
    )
}

/// Whether a patch for `before` can fail on `after`.
pub fn has_moved(before: &Node, after: &Node) -> bool {
    let tested = |node: &Node| {
        let own = annotation::OWN.map(|key| node.annotation(key).map(str::to_owned));
        let labels: Vec<_> = node.taint_labels().cloned().collect();
        let metadata = &node.metadata;
        let empty = [metadata.annotations.is_empty(), metadata.labels.is_empty()];
        (metadata.uid.clone(), own, labels, empty)
    };
    before.spec.taints != after.spec.taints || tested(before) != tested(after)
}

/// Whether `node` shows all of `change`.
pub fn is_applied(node: &Node, change: &TaintChange) -> bool {
    let has = |taint| node.spec.taints.contains(taint);
    change.add.iter().all(has)
        && !change.remove.iter().any(has)
        && (change.labels.iter())
            .all(|(key, value)| node.metadata.labels.get(key) == value.as_ref())
        && (change.annotations.iter()).all(|(key, value)| node.annotation(key) == value.as_deref())
}
