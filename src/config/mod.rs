//! Builds a plan from the config file.

mod builtin;
mod custom;
mod gates;
mod reader;
#[cfg(test)]
mod tests;
pub mod watch;

use std::{fs::File, path::Path, sync::Arc};

use self::reader::{Field, Mistakes, Table};
use crate::{
    host,
    model::{
        condition::KUBERNETES_TYPES,
        names,
        plan::Plan,
        pod::PodSources,
        text::{fingerprint, one_line},
    },
    yaml,
};

const MAX_BYTES: u64 = 1 << 20;
const NO_HEADER: &str =
    "write each HTTP header once, as `Name: value`, with a space after the colon";
const KEYS: [&str; 9] = [
    "kernelLog",
    "disable",
    "conditionPrefix",
    "checks",
    "logs",
    "plugins",
    "pods",
    "gates",
    "metrics",
];

/// What a plan depends on besides the config's text.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub has_gpu: bool,
    /// Detectors that run beside the config's. Their rules replace built-in ones of the same reason.
    pub beside: Plan,
}

/// It waits for the end of a pipe, such as `/dev/stdin`.
pub fn read(path: &Path) -> Result<String, String> {
    File::open(path)
        .and_then(|file| host::text_of(file, MAX_BYTES))
        .map_err(|error| format!("{}: {error}", path.display()))
}

/// Without a file: all built-in rules and checks, and no gates.
pub fn load(path: Option<&Path>, context: &Context) -> Result<Plan, String> {
    match path {
        Some(path) => parse(&read(path)?, path, context),
        None => Ok(defaults(context)),
    }
}

fn defaults(context: &Context) -> Plan {
    let plan = parse("{}", Path::new("defaults"), context);
    Plan {
        config_text: Arc::default(),
        ..plan.expect("an empty config has no mistake")
    }
}

/// The plan that an agent starts with, and the mistakes in `text` if it had to be another.
pub fn first_plan(
    text: &Result<String, String>,
    last_good: Option<String>,
    file: &Path,
    context: &Context,
) -> (Plan, Option<String>) {
    let mistakes = match text.clone().and_then(|text| parse(&text, file, context)) {
        Ok(plan) => return (plan, None),
        Err(mistakes) => mistakes,
    };
    let plan = last_good.and_then(|text| parse(&text, file, context).ok());
    let plan = plan.unwrap_or_else(|| Plan {
        config_pending: true,
        ..defaults(context)
    });
    (plan, Some(mistakes))
}

/// The error has a line for each mistake, as `file:line: path: cause`.
pub fn parse(text: &str, file: &Path, context: &Context) -> Result<Plan, String> {
    let at = |line, cause: &str| one_line(&format!("{}:{line}: {cause}", file.display()));
    let mut documents = yaml::documents(text)
        .filter(|document| !document.as_ref().is_ok_and(yaml::YamlNode::is_null));
    let root = match (documents.next(), documents.next()) {
        (Some(Err(error)), _) | (_, Some(Err(error))) => return Err(at(error.line, &error.cause)),
        (_, Some(Ok(second))) => {
            return Err(at(second.line, "the config must be one YAML document"));
        }
        (None, _) => return Err(at(1, "the config is empty; write {} for the defaults")),
        (Some(Ok(root)), None) => root,
    };
    let mistakes = Mistakes::default();
    let plan = Field::root(&root, &mistakes)
        .table(&KEYS)
        .map(|root| build(&root, context));
    refuse_tags(text, &root, &mistakes);
    let lines: Vec<_> = mistakes
        .into_sorted()
        .iter()
        .map(|(line, cause)| at(*line, cause))
        .collect();
    match plan {
        Some(plan) if lines.is_empty() => Ok(Plan {
            config_text: text.into(),
            config_hash: fingerprint(&[text]),
            ..plan
        }),
        _ => Err(lines.join("\n")),
    }
}

/// `nodeSelector: !spot` would otherwise be an empty selector, and `pattern: !a b` the pattern `b`.
fn refuse_tags(text: &str, root: &yaml::YamlNode, mistakes: &Mistakes) {
    let headers = root.get("pods").and_then(|pods| pods.get("headers"));
    for yaml::UnknownTag { line, name } in yaml::unknown_tags(text) {
        let cause = if headers.is_some_and(|headers| headers.lines().contains(&line)) {
            "YAML reads a word that starts with ! as a tag; put the text in quotes".to_owned()
        } else {
            format!(
                "{name} can be read two ways: to YAML it is a tag, which is dropped from the value; \
                 if it is text, as in a selector, write the value in quotes: \"{name}\""
            )
        };
        mistakes.replace(line, cause);
    }
}

fn build(root: &Table, context: &Context) -> Plan {
    let (mut plan, builtin_conditions) = builtin::read(root, context);
    custom::read_logs(root, &mut plan, &context.beside);
    custom::read_plugins(root, &mut plan);
    plan.logs.retain(|log| !log.triggers.is_empty());
    plan.pods = read_pods(root);

    let prefix = root
        .read("conditionPrefix", |field| read_prefix(field, &plan))
        .unwrap_or_default();
    let kinds = plan
        .rules
        .iter_mut()
        .filter_map(|rule| rule.condition.as_mut());
    for kind in kinds.chain(
        plan.conditions
            .iter_mut()
            .map(|condition| &mut condition.kind),
    ) {
        kind.insert_str(0, prefix);
    }
    let own = std::mem::replace(&mut plan, context.beside.clone());
    plan.pods = own.pods.clone();
    plan.add_detectors(own);
    plan.workload_names = root
        .read("metrics", |field| {
            (field.table(&["workloadNames"])?).read("workloadNames", Field::flag)
        })
        .unwrap_or(false);
    plan.gates = gates::read(
        root,
        &gates::Known {
            plan: &plan,
            prefix,
            builtin_conditions: &builtin_conditions,
        },
    );
    plan
}

/// It must leave each of the plan's conditions a name that may be written.
fn read_prefix<'a>(field: &Field<'a>, plan: &Plan) -> Option<&'a str> {
    let prefix = field.text()?;
    for condition in plan.conditions.iter().filter(|_| !prefix.is_empty()) {
        let kind = format!("{prefix}{}", condition.kind);
        if KUBERNETES_TYPES.contains(&kind.as_str()) {
            return field.refuse(format_args!(
                "gives {kind}, which belongs to Kubernetes itself"
            ));
        }
        if !names::is_qualified_name(&kind) {
            return field.refuse(format_args!(
                "gives {kind:?}, which is no condition type; use a short prefix such as Vigil or example.com/"
            ));
        }
    }
    Some(prefix)
}

fn read_pods(root: &Table) -> PodSources {
    let mut sources = PodSources {
        static_pods: true,
        api: true,
        ..PodSources::default()
    };
    let Some(table) = root.read("pods", |field| {
        field.table(&["manifests", "url", "headers", "api"])
    }) else {
        return sources;
    };
    sources.manifests = table.read("manifests", Field::node_path);
    sources.url = table.read("url", Field::url);
    sources.api = table.read("api", Field::flag).unwrap_or(true);
    if table.get("url").is_none() {
        table.forbid(
            &["headers"],
            "needs pods.url; the kubelet's own URL gets the kubelet's headers",
        );
    }
    let headers = table.read("headers", |field| field.secret(NO_HEADER).entries());
    for (key, value) in headers.unwrap_or_default() {
        let name = key
            .text()
            .and_then(|text| text.parse::<http::HeaderName>().ok());
        match name.zip(value.text().and_then(|text| text.parse().ok())) {
            Some((name, text)) => drop(sources.url_headers.append(name, text)),
            None => value.complain(NO_HEADER),
        }
    }
    sources
}
