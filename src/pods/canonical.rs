//! One spelling for pods that mean the same, and a name for each of their fields and flags.

use serde_json::{Map, Value};

use super::slim::{hash, is_set_by_kubelet};
use crate::model::quantity::{self, ONE};

/// The field or list that holds it, its name, and what Kubernetes fills in. An empty holder is any.
const DEFAULTS: [(&str, &str, &str); 18] = [
    ("spec", "dnsPolicy", "ClusterFirst"),
    ("spec", "restartPolicy", "Always"),
    ("spec", "schedulerName", "default-scheduler"),
    ("spec", "terminationGracePeriodSeconds", "30"),
    ("spec", "enableServiceLinks", "true"),
    ("", "terminationMessagePath", "/dev/termination-log"),
    ("", "terminationMessagePolicy", "File"),
    ("ports", "protocol", "TCP"),
    ("", "timeoutSeconds", "1"),
    ("", "periodSeconds", "10"),
    ("", "successThreshold", "1"),
    ("", "failureThreshold", "3"),
    ("httpGet", "path", "/"),
    ("httpGet", "scheme", "HTTP"),
    ("fieldRef", "apiVersion", "v1"),
    ("resourceFieldRef", "divisor", "0"),
    ("", "defaultMode", "420"),
    ("iscsi", "iscsiInterface", "default"),
];
/// For these, and in a `securityContext`, `false` and 0 are not the same as leaving the field out.
const WITH_OWN_ZERO: [&str; 7] = [
    "automountServiceAccountToken",
    "defaultMode",
    "enableServiceLinks",
    "hostUsers",
    "mode",
    "terminationGracePeriodSeconds",
    "tolerationSeconds",
];
const OF_OWN_KEYS: [&str; 5] = [
    "annotations",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
];
/// The kubelet and the API server's own admission set these in a mirror.
const SET_IN_MIRRORS: [&str; 3] = ["tolerations", "priority", "preemptionPolicy"];
/// What follows such a flag is its value, whatever it looks like.
const SECRET_WORDS: [&str; 4] = ["pass", "token", "secret", "key"];

/// A pod's labels, annotations and spec, without what is the same when it is left out.
pub fn without_defaults(mut pod: Value) -> Value {
    let mut take = |pointer| {
        pod.pointer_mut(pointer)
            .map(Value::take)
            .unwrap_or_default()
    };
    let (mut annotations, mut spec) = (take("/metadata/annotations"), take("/spec"));
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.retain(|key, _| !is_set_by_kubelet(key));
    }
    if let Some(spec) = spec.as_object_mut() {
        spec.remove("nodeName");
        if let Some(account) = spec.remove("serviceAccount") {
            spec.entry("serviceAccountName").or_insert(account);
        }
    }
    let is_on_host = spec["hostNetwork"] == true;
    let object = |fields: [(&str, Value); 2]| Value::from_iter(fields);
    let metadata = object([
        ("labels", take("/metadata/labels")),
        ("annotations", annotations),
    ]);
    let mut pod = object([("metadata", metadata), ("spec", spec)]);
    prune(&mut pod, "", is_on_host);
    pod
}

/// Takes what [`without_defaults`] gives.
pub fn mirrored_hash(pod: &Value) -> u64 {
    let fields = pod["spec"].as_object().into_iter().flatten();
    let kept = fields.filter(|(name, _)| !SET_IN_MIRRORS.contains(&name.as_str()));
    hash(&kept.collect::<Vec<_>>())
}

fn prune(value: &mut Value, holder: &str, is_on_host: bool) {
    let fields = match value {
        Value::Array(items) => {
            for item in items {
                prune(item, holder, is_on_host);
            }
            return;
        }
        Value::Object(fields) if !OF_OWN_KEYS.contains(&holder) => fields,
        _ => return,
    };
    for (name, field) in &mut *fields {
        if matches!(holder, "limits" | "requests") || name == "sizeLimit" {
            *field = spell_quantity(field).map_or_else(|| field.take(), Value::from);
        }
        prune(field, name, is_on_host);
    }
    remove_derived(fields, is_on_host);
    let keeps_zero = |name: &str| holder == "securityContext" || WITH_OWN_ZERO.contains(&name);
    fields.retain(|name, field| {
        let is_default = |(within, known, default): &(&str, &str, &str)| {
            let is_spelled = || {
                field
                    .as_str()
                    .map_or_else(|| field.to_string(), str::to_owned)
                    == *default
            };
            known == name && (within.is_empty() || *within == holder) && is_spelled()
        };
        let is_empty = match &*field {
            Value::Null => true,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            zero => (*zero == false || *zero == 0) && !keeps_zero(name),
        };
        !is_empty && !DEFAULTS.iter().any(is_default)
    });
}

/// The defaults that follow from another field.
fn remove_derived(fields: &mut Map<String, Value>, is_on_host: bool) {
    if let Some(image) = fields.get("image").and_then(Value::as_str) {
        let last = image.rsplit('/').next().unwrap_or_default();
        let is_latest = !last.contains(':')
            || last
                .split('@')
                .next()
                .is_some_and(|it| it.ends_with(":latest"));
        let policy = if is_latest { "Always" } else { "IfNotPresent" };
        fields.retain(|name, field| name != "imagePullPolicy" || field != policy);
    }
    if is_on_host && fields.get("hostPort") == fields.get("containerPort") {
        fields.remove("hostPort");
    }
    if let Some(limits) = fields.get("limits").cloned()
        && let Some(Value::Object(requests)) = fields.get_mut("requests")
    {
        requests.retain(|name, amount| limits.get(name) != Some(amount));
    }
}

fn spell_quantity(written: &Value) -> Option<String> {
    let nanos = quantity::nanos(written.as_str()?)?;
    if nanos % ONE != 0 {
        return Some(format!("{}m", nanos.saturating_add(999_999) / 1_000_000));
    }
    let whole = nanos / ONE;
    let mut units = [(30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter();
    let (bits, unit) =
        (units.find(|(bits, _)| whole > 0 && whole % (1 << bits) == 0)).unwrap_or((0, ""));
    Some(format!("{}{unit}", whole >> bits))
}

/// Makes maps of the lists, with keys such as `[etcd]` and `[--data-dir]`, so that nothing is known by its place.
pub fn with_named_items(value: Value, name: &str) -> Value {
    match value {
        Value::Object(fields) => (fields.into_iter())
            .map(|(name, field)| {
                let field = with_named_items(field, &name);
                (name, field)
            })
            .collect(),
        Value::Array(words) if is_command(name) => by_flag(&words).into(),
        Value::Array(items) if items.iter().all(Value::is_object) => {
            let mut named = Map::new();
            for (at, item) in items.into_iter().enumerate() {
                let mut names = ["mountPath", "name"]
                    .iter()
                    .filter_map(|it| item[it].as_str());
                let key = names.next().map(|name| format!("[{name}]"));
                let key = key.filter(|key| !named.contains_key(key));
                named.insert(
                    key.unwrap_or_else(|| format!("[{at}]")),
                    with_named_items(item, ""),
                );
            }
            named.into()
        }
        other => other,
    }
}

pub fn is_command(name: &str) -> bool {
    matches!(name, "command" | "args")
}

/// The words that belong to no flag go under the empty key.
fn by_flag(words: &[Value]) -> Map<String, Value> {
    let (mut flags, mut has_ended) = (Map::new(), false);
    let mut words = words.iter().filter_map(Value::as_str).peekable();
    while let Some(word) = words.next() {
        has_ended |= word == "--";
        let (key, value) = match flag_name(word).filter(|_| !has_ended) {
            Some(name) if name == word => {
                let is_secret = SECRET_WORDS.iter().any(|it| name.contains(it));
                let value = words.next_if(|next| is_secret || flag_name(next).is_none());
                (format!("[{name}]"), value.unwrap_or("true"))
            }
            Some(name) => (format!("[{name}]"), &word[name.len() + 1..]),
            None => (String::new(), word),
        };
        match flags.get_mut(&key) {
            Some(Value::String(earlier)) => earlier.extend([" ", value]),
            _ => drop(flags.insert(key, value.into())),
        }
    }
    flags
}

/// Only what cannot be a value counts, so `-pSECRET` is no flag.
fn flag_name(word: &str) -> Option<&str> {
    let (name, has_value) = word
        .split_once('=')
        .map_or((word, false), |(name, _)| (name, true));
    let is_word = |text: &str, is_letter: &dyn Fn(char) -> bool| {
        text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.len() <= 80
            && text.chars().all(|it| is_letter(it) || "-_.".contains(it))
    };
    let is_flag = match name.strip_prefix("--") {
        Some(long) if has_value => is_word(long, &|it| it.is_ascii_alphanumeric()),
        Some(long) => is_word(long, &|it| it.is_ascii_lowercase() || it.is_ascii_digit()),
        None => {
            let short = name.strip_prefix('-')?;
            is_word(short, &|it| it.is_ascii_lowercase()) && (has_value || short.len() == 1)
        }
    };
    is_flag.then_some(name)
}

/// Such as `spec.containers[etcd].command[--data-dir]`.
pub fn join(path: &str, name: &str) -> String {
    let has_dot = !(path.is_empty() || name.is_empty() || name.starts_with('['));
    [path, if has_dot { "." } else { "" }, name].concat()
}

/// The flag that a path ends in.
pub fn flag_in(path: &str) -> Option<&str> {
    let (holder, flag) = path.strip_suffix(']')?.rsplit_once('[')?;
    is_command(holder.rsplit('.').next()?).then_some(flag)
}
