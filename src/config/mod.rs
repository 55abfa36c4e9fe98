//! Reads the config file into fragments of the plan.

mod builtin;
mod custom;
mod examples;
mod gates;
mod keys;
mod policy;
mod pools;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod values;
pub mod watch;

use std::{fs::File, path::Path, sync::Arc};

use self::reader::{Field, Mistakes, Table};
pub use self::schema::json_schema;
use crate::{
    checks, host,
    model::{
        condition::KUBERNETES_TYPES,
        names,
        plan::{Fragment, NodeLabels, Settings},
        pod::PodSources,
        text::{fingerprint, one_line},
    },
    yaml,
};

const MAX_BYTES: u64 = 1 << 20;
const MAX_EXPECTED: usize = 64;
const NO_HEADER: &str =
    "write each HTTP header once, as `Name: value`, with a space after the colon";
/// A user's file, decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text {
    pub text: String,
    /// Whether some bytes could not be decoded, and stand as U+FFFD.
    is_lossy: bool,
}

impl<T: AsRef<str> + ?Sized> From<&T> for Text {
    fn from(text: &T) -> Self {
        Self {
            text: text.as_ref().to_owned(),
            is_lossy: false,
        }
    }
}

/// What a config means depends on these besides its text.
pub struct Context<'a> {
    pub is_values: bool,
    pub has_gpu: bool,
    pub labels: &'a NodeLabels,
    /// Whether this text has loaded before, so that the other pools need not be tried.
    pub is_known_good: bool,
    /// Their rules replace built-in ones of the same reason, and gates can wait on their conditions.
    pub monitors: &'a Fragment,
}

pub struct ConfigFile {
    pub settings: Settings,
    /// The built-in detectors, as the file tunes them.
    pub builtin: Fragment,
    /// The file's own rules, plugins and gates.
    pub own: Fragment,
}

/// Takes UTF-8, or what a byte-order mark says. It waits for the end of a pipe, such as `/dev/stdin`.
pub fn read(path: &Path) -> Result<Text, String> {
    let bytes = File::open(path).and_then(|file| host::bytes_of(file, MAX_BYTES));
    let bytes = bytes.map_err(|error| format!("{}: {error}", path.display()))?;
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(&bytes);
    Ok(Text {
        text: text.into_owned(),
        is_lossy,
    })
}

/// All built-in rules and checks, and no gates.
pub fn defaults(context: &Context) -> ConfigFile {
    let mut defaults = parse(&"{}".into(), Path::new("defaults"), context)
        .expect("an empty config has no mistake");
    defaults.settings.config_text = Arc::default();
    defaults
}

/// The error has a line for each mistake, as `file:line: path: cause`.
pub fn parse(
    Text { text, is_lossy }: &Text,
    file: &Path,
    context: &Context,
) -> Result<ConfigFile, String> {
    let at = |line, cause: &str| one_line(&format!("{}:{line}: {cause}", file.display()));
    let mut documents = yaml::documents(text)
        .filter(|document| !document.as_ref().is_ok_and(yaml::YamlNode::is_null));
    let root = match (documents.next(), documents.next()) {
        (Some(Err(error)), _) | (_, Some(Err(error))) => return Err(at(error.line, &error.cause)),
        (_, Some(Ok(second))) => {
            return Err(at(second.line, "the config must be one YAML document"));
        }
        (None, _) if context.is_values => return Ok(defaults(context)),
        (None, _) => return Err(at(1, "the config is empty; write {} for the defaults")),
        (Some(Ok(root)), None) => root,
    };
    let mistakes = Mistakes::default();
    let whole = Field::root(&root, &mistakes, *is_lossy);
    let read = |field: &Field| {
        Some(build_for_node(
            &field.table(keys::ROOT)?,
            text,
            context,
            &mistakes,
        ))
    };
    let config = if context.is_values {
        let without = || {
            defaults(&Context {
                is_values: false,
                ..*context
            })
        };
        Some(values::read_config(&whole, read).unwrap_or_else(without))
    } else {
        read(&whole)
    };
    refuse_tags(text, &root, &mistakes);
    let lines: Vec<_> = mistakes
        .into_sorted()
        .iter()
        .map(|(line, cause)| at(*line, cause))
        .collect();
    config
        .filter(|_| lines.is_empty())
        .ok_or_else(|| lines.join("\n"))
}

/// The keys of the config and of the chart's values whose text no error may show.
const MAY_HOLD_SECRETS: [&str; 6] = ["headers", "url", "urls", "command", "extraArgs", "extraEnv"];

/// `nodeSelector: !spot` would otherwise be an empty selector, and `pattern: !a b` the pattern `b`.
fn refuse_tags(text: &str, root: &yaml::YamlNode, mistakes: &Mistakes) {
    let secret_lines = root.lines_below(&MAY_HOLD_SECRETS);
    for yaml::UnknownTag { line, name } in yaml::unknown_tags(text) {
        let cause = if secret_lines.iter().any(|lines| lines.contains(&line)) {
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

fn build_for_node(root: &Table, text: &str, context: &Context, mistakes: &Mistakes) -> ConfigFile {
    let (layers, patterns) = (pools::read(root), custom::Patterns::default());
    let build = |table: &Table| build(table, text, context, &patterns);
    if !(layers.is_empty() || context.is_known_good) {
        pools::try_all(root, &layers, mistakes, |table| drop(build(table)));
    }
    let pools: Vec<_> = layers.iter().map(|layer| layer.pool.clone()).collect();
    let laid_pools = context.labels.choose(&pools);
    // After a mistake, another reading would only name it twice.
    let laid = (layers.iter().filter(|_| mistakes.is_empty()))
        .filter(|layer| laid_pools.iter().any(|it| it.contains(&layer.pool.name)));
    let mut config = build(&root.overlaid(laid.map(|layer| &layer.table)));
    (config.settings.pools, config.settings.laid_pools) = (pools, laid_pools);
    config
}

/// What the log rules and plugins of any pool give for this key.
fn of_pools<'a>(root: &Table<'a>, key: &str) -> Vec<&'a str> {
    let paths = [
        &["pools", "logs", "rules", key][..],
        &["pools", "plugins", key],
    ];
    paths.iter().flat_map(|path| root.texts_at(path)).collect()
}

fn build(root: &Table, text: &str, context: &Context, patterns: &custom::Patterns) -> ConfigFile {
    let kernel_log = builtin::read_kernel_log(root);
    let (mut builtin, builtin_reasons) = builtin::read(root, kernel_log.clone(), context);
    let mut own = custom::read(root, kernel_log, context.monitors, patterns);
    let own_rules = own.fragment.rules.clone();
    let rules: Vec<_> = (context
        .monitors
        .rules
        .iter()
        .chain(&builtin.rules)
        .chain(&own_rules))
    .collect();
    let reasons = policy::Reasons {
        known: (rules
            .iter()
            .map(|rule| &rule.reason)
            .chain(&builtin_reasons))
        .map(String::as_str)
        .chain(of_pools(root, "reason"))
        .collect(),
        rules,
        has_pools: root.get("pools").is_some(),
    };
    policy::read_promotions(root, &reasons, &mut own);
    let (mut own, mut kinds) = (own.fragment, own.kinds);
    let promoted = root.texts_at(&["pools", "promote", "condition"]);
    kinds.extend((of_pools(root, "condition").into_iter().chain(promoted)).map(str::to_owned));
    let settings = Settings {
        pools: Vec::new(),
        laid_pools: None,
        silences: policy::read_silences(root, &reasons),
        readiness_rules: root.read("nodeReadinessRules", policy::read_readiness_rules),
        pods: PodSources {
            runtime_socket: checks::runtime_socket(&builtin),
            ..read_pods(root)
        },
        config_text: text.into(),
        config_hash: fingerprint(&[text]),
        workload_names: root
            .read("metrics", |field| {
                field
                    .table(keys::METRICS)?
                    .read("workloadNames", Field::flag)
            })
            .unwrap_or(false),
    };
    let prefix = root
        .read("conditionPrefix", |field| {
            read_prefix(field, [&builtin, &own])
        })
        .unwrap_or_default();
    builtin.prefix_conditions(prefix);
    own.prefix_conditions(prefix);
    let conditions = [context.monitors, &builtin, &own]
        .into_iter()
        .flat_map(|it| &it.conditions);
    let users: Vec<_> = kinds.iter().map(|kind| format!("{prefix}{kind}")).collect();
    let known = gates::Known {
        conditions: (conditions.map(|condition| &*condition.kind))
            .chain(users.iter().map(String::as_str))
            .collect(),
        of_gates: (root.texts_at(&["gates", "name"]).into_iter())
            .map(crate::model::gate::condition_type)
            .collect(),
        follows_api_pods: settings.pods.api,
        prefix,
        users_conditions: &kinds,
    };
    own.gates = gates::read(root, &known);
    ConfigFile {
        settings,
        builtin,
        own,
    }
}

/// A prefix must leave each condition a name that may be written.
fn read_prefix<'a>(field: &Field<'a>, fragments: [&Fragment; 2]) -> Option<&'a str> {
    let prefix = field.text()?;
    let conditions = fragments
        .into_iter()
        .flat_map(|fragment| &fragment.conditions);
    for condition in conditions.filter(|_| !prefix.is_empty()) {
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
    let Some(table) = root.read("pods", |field| field.table(keys::PODS)) else {
        return sources;
    };
    sources.manifests = table.read("manifests", Field::node_path);
    sources.url = table.read("url", Field::url);
    sources.api = table.read("api", Field::flag).unwrap_or(true);
    sources.grace = table.read("grace", Field::span).unwrap_or(sources.grace);
    for item in table.limited_list("expected", MAX_EXPECTED) {
        let is_name = |text: &str| {
            let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
            names::is_dns_label(namespace)
                && names::is_dns_subdomain(name)
                && !Path::new(name)
                    .extension()
                    .is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
        };
        let name = item.text_that(
            is_name,
            "the metadata.name in a manifest, such as etcd or kube-system/etcd",
        );
        sources.expected.extend(name.map(str::to_owned));
    }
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
