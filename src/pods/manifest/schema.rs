//! The fields of a Pod, kept as text because code for each of its types would stay in memory for good.

const TABLE: &str = include_str!("schema.txt");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    String,
    Bool,
    Int32,
    Int64,
    Quantity,
    /// A number or a name.
    Port,
    Time,
    Any,
    /// With the shape of its items, as [`Shape::named`] takes it.
    List(&'static str),
    Map(&'static str),
    Struct(&'static str),
}

impl Shape {
    pub fn named(name: &'static str) -> Self {
        match name {
            "string" => Self::String,
            "bool" => Self::Bool,
            "int32" => Self::Int32,
            "int64" => Self::Int64,
            "quantity" => Self::Quantity,
            "port" => Self::Port,
            "time" => Self::Time,
            "any" => Self::Any,
            _ => match name.split_at_checked(2) {
                Some(("[]", item)) => Self::List(item),
                Some(("{}", item)) => Self::Map(item),
                _ => Self::Struct(name),
            },
        }
    }

    /// Completes "must be".
    pub fn described(self) -> &'static str {
        match self {
            Self::String => "a string",
            Self::Bool => "true or false",
            Self::Int32 => "a whole number that fits 32 bits",
            Self::Int64 => "a whole number that fits 64 bits",
            Self::Quantity => {
                "a quantity, which is a number with an optional suffix such as m or Mi"
            }
            Self::Port => "a port's number or name",
            Self::Time => "an RFC 3339 time",
            Self::List(_) => "a list",
            Self::Any | Self::Map(_) | Self::Struct(_) => "a map",
        }
    }
}

/// The fields of the type `name` that Kubernetes 1.`minor` knows.
pub fn fields(name: &str, minor: u32) -> Vec<(&'static str, Shape)> {
    let row = TABLE
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let known = |field: &'static str| {
        let (field, versions) = field.split_once('@').unwrap_or((field, ""));
        let (first, last) = versions.split_once('-').unwrap_or((versions, ""));
        let (name, shape) = field.split_once(':').unwrap_or((field, "string"));
        (first.parse().unwrap_or(0)..=last.parse().unwrap_or(u32::MAX))
            .contains(&minor)
            .then(|| (name, Shape::named(shape)))
    };
    row.unwrap_or_default()
        .split(' ')
        .filter_map(known)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::{
        collections::{BTreeMap, BTreeSet},
        fs,
        path::Path,
        process::Command,
    };

    use k8s_openapi::api::core::v1::Pod;
    use regex::Regex;
    use serde_json::{Value as Json, json};

    use super::*;

    /// The version that k8s-openapi is built for. When it moves, the table must know the new one's fields.
    const BUILT_FOR: u32 = 33;

    /// Has every field. Each 32-bit number comes from `int32`.
    fn sample(shape: Shape, minor: u32, int32: &mut dyn FnMut() -> i64) -> Json {
        match shape {
            Shape::String => json!("text"),
            Shape::Bool => json!(true),
            Shape::Int32 => json!(int32()),
            Shape::Int64 => json!(i64::MAX),
            Shape::Quantity => json!("1Mi"),
            Shape::Port => json!("port"),
            Shape::Time => json!("2024-01-02T03:04:05Z"),
            Shape::Any => json!({}),
            Shape::List(item) => json!([sample(Shape::named(item), minor, int32)]),
            Shape::Map(item) => json!({"key": sample(Shape::named(item), minor, int32)}),
            Shape::Struct(name) => {
                let fields = fields(name, minor);
                assert!(!fields.is_empty(), "{name} has no fields in 1.{minor}");
                fields
                    .into_iter()
                    .map(|(field, shape)| (field, sample(shape, minor, int32)))
                    .collect()
            }
        }
    }

    fn full_pod(int32: &mut dyn FnMut() -> i64) -> Json {
        let mut pod = sample(Shape::Struct("Pod"), BUILT_FOR, int32);
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod
    }

    #[test]
    fn the_table_has_exactly_the_fields_and_types_of_the_published_api() {
        let ours = full_pod(&mut || 1);
        let theirs: Pod = serde_json::from_value(ours.clone()).unwrap();
        assert_eq!(serde_json::to_value(&theirs).unwrap(), ours);
        let (theirs, ours) = (format!("{theirs:?}"), ours.to_string());
        assert!(!theirs.contains("None"), "a field is missing: {theirs}");
        // All of these are strings in JSON.
        for (kind, text) in [("Quantity(", ":\"1Mi\""), ("String(\"", ":\"port\"")] {
            assert_eq!(
                theirs.matches(kind).count(),
                ours.matches(text).count(),
                "{kind}"
            );
        }
        assert_eq!(
            theirs.matches("Quantity(\"1Mi").count(),
            theirs.matches("Quantity(").count()
        );
    }

    #[test]
    fn no_32_bit_field_is_wider_in_the_published_api() {
        let mut all = 0..;
        full_pod(&mut || all.next().unwrap());
        for wide in 0..all.start {
            let mut seen = 0..;
            let pod = full_pod(&mut || {
                if seen.next() == Some(wide) {
                    i64::MAX
                } else {
                    1
                }
            });
            assert!(serde_json::from_value::<Pod>(pod).is_err(), "number {wide}");
        }
    }

    /// k8s-openapi builds for one version at a time, so the others are read from its source.
    #[test]
    fn each_version_has_the_fields_that_its_published_api_has() {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "metadata",
            "--offline",
            "--format-version=1",
            "--filter-platform=host-tuple",
        ]);
        let metadata: Json = serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap();
        let mut packages = metadata["packages"].as_array().unwrap().iter();
        let package = packages
            .find(|package| package["name"] == "k8s-openapi")
            .unwrap();
        let source = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src");
        let written = Regex::new(r#"serialize_field\(&mut state, "(\w+)""#).unwrap();
        for minor in 33..=37 {
            let mut published = BTreeMap::new();
            for group in ["api/core/v1", "apimachinery/pkg/apis/meta/v1"] {
                for file in fs::read_dir(source.join(format!("v1_{minor}/{group}")))
                    .unwrap()
                    .flatten()
                {
                    let name = file.file_name().into_string().unwrap().replace('_', "");
                    published.insert(name, file.path());
                }
            }
            let mut ahead = vec![Shape::Struct("Pod")];
            while let Some(shape) = ahead.pop() {
                match shape {
                    Shape::List(item) | Shape::Map(item) => ahead.push(Shape::named(item)),
                    Shape::Struct(name) => {
                        let code =
                            fs::read_to_string(&published[&format!("{}.rs", name.to_lowercase())])
                                .unwrap();
                        let theirs: BTreeSet<_> = written
                            .captures_iter(&code)
                            .map(|found| found.extract::<1>().1[0])
                            .collect();
                        let ours = fields(name, minor);
                        assert_eq!(
                            ours.iter().map(|field| field.0).collect::<BTreeSet<_>>(),
                            theirs,
                            "{name} in 1.{minor}"
                        );
                        ahead.extend(ours.into_iter().map(|(_, shape)| shape));
                    }
                    _ => {}
                }
            }
        }
    }
}
