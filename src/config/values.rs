//! Finds the config in a file of the Helm chart's values.

use super::reader::Field;

/// The keys of the chart's `values.schema.json`. A test compares the two.
const KEYS: [&str; 34] = [
    "admissionPolicy",
    "affinity",
    "apiServer",
    "config",
    "createNamespace",
    "dashboards",
    "enabled",
    "extraArgs",
    "extraEnv",
    "extraLabels",
    "extraVolumeMounts",
    "extraVolumes",
    "global",
    "image",
    "imagePullSecrets",
    "liveReload",
    "maxUnavailable",
    "metrics",
    "nodeHealth",
    "nodeSelector",
    "openshift",
    "plugins",
    "podAnnotations",
    "podLabels",
    "podMonitor",
    "port",
    "priorityClassName",
    "privileged",
    "prometheusRule",
    "resourceQuota",
    "resources",
    "shadow",
    "stateDir",
    "tolerations",
];
/// A parent chart has ours under this key.
const CHART: &str = "nodevigil";

/// Nothing if the values have no config.
pub fn read_config<T>(whole: &Field, read: impl Fn(&Field) -> Option<T>) -> Option<T> {
    let of_parent = whole.entries()?.into_iter().find(|(key, _)| key.is(CHART));
    let values = of_parent.as_ref().map_or(whole, |(_, values)| values);
    values.table_of(&KEYS)?.read("config", read)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_keys_are_those_of_the_chart() {
        let schema: serde_json::Value =
            serde_json::from_str(include_str!("../../charts/nodevigil/values.schema.json"))
                .unwrap();
        let mut keys: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
        keys.sort();
        assert_eq!(keys, super::KEYS);
    }
}
