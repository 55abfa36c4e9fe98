//! Label selectors, in the syntax of `kubectl get -l`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{labels::Labels, names};

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    text: String,
    terms: Vec<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Takes the form that objects hold.
    pub fn of_object(selector: &LabelSelector) -> Result<Self, String> {
        let term = |key: &str, operator: &str, values: &[String]| {
            if !names::is_qualified_name(key) {
                return Err(format!("{key:?} is not a label key"));
            }
            if let Some(bad) = values.iter().find(|it| !names::is_label_value(it)) {
                return Err(format!("{bad:?} is not a label value"));
            }
            match (operator, values.is_empty()) {
                ("In", false) => Ok(format!("{key} in ({})", values.join(","))),
                ("NotIn", false) => Ok(format!("{key} notin ({})", values.join(","))),
                ("Exists", true) => Ok(key.to_owned()),
                ("DoesNotExist", true) => Ok(format!("!{key}")),
                _ => Err(format!(
                    "for {key}, the operator must be In or NotIn with values, or Exists or DoesNotExist with none"
                )),
            }
        };
        let labels = (selector.match_labels.iter().flatten())
            .map(|(key, value)| term(key, "In", std::slice::from_ref(value)));
        let expressions = (selector.match_expressions.iter().flatten()).map(|it| {
            term(
                &it.key,
                &it.operator,
                it.values.as_deref().unwrap_or_default(),
            )
        });
        let terms: Vec<_> = labels.chain(expressions).collect::<Result<_, _>>()?;
        terms.join(",").parse()
    }

    pub fn selects_all(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        (self.terms.iter()).all(|(key, test)| test.passes(labels.get(key).map(String::as_str)))
    }

    /// Nothing if it turns on a label that may have been left out.
    pub fn matches_pod(&self, labels: &Labels) -> Option<bool> {
        let mut matches = Some(true);
        for (key, test) in &self.terms {
            match labels.get(key) {
                None if labels.is_cut => matches = None,
                value if test.passes(value) => {}
                _ => return Some(false),
            }
        }
        matches
    }
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        let is_among = |values: &[String]| values.iter().any(|it| Some(&**it) == value);
        match self {
            Self::Present => value.is_some(),
            Self::Absent => value.is_none(),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let ends_term = |character| {
            in_set = character == '(' || (in_set && character != ')');
            character == ',' && !in_set
        };
        let terms = text
            .split(ends_term)
            .map(|term| parse_term(term.trim()))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            text: text.to_owned(),
            terms,
        })
    }
}

fn parse_term(term: &str) -> Result<(String, Test), String> {
    let (key, test) = if let Some(key) = term.strip_prefix('!') {
        (key.trim_start(), Test::Absent)
    } else {
        let ends_key = |character: char| character.is_whitespace() || "!=<>(".contains(character);
        let (key, rest) = term.split_at(term.find(ends_key).unwrap_or(term.len()));
        (
            key,
            parse_test(rest.trim_start()).map_err(|cause| format!("in {term:?}, {cause}"))?,
        )
    };
    if !names::is_qualified_name(key) {
        return Err(format!("{key:?} is not a label key"));
    }
    Ok((key.to_owned(), test))
}

fn parse_test(text: &str) -> Result<Test, String> {
    let value = |text: &str| match text.trim() {
        value if names::is_label_value(value) => Ok(value.to_owned()),
        value => Err(format!("{value:?} is not a label value")),
    };
    let set = |text: &str| {
        let inside = text
            .trim()
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'));
        inside
            .ok_or("the values belong in parentheses")?
            .split(',')
            .map(value)
            .collect::<Result<_, String>>()
    };
    let number = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| format!("{text:?} is not a whole number"))
    };
    let operators = ["==", "=", "!=", "in", "notin", ">", "<"];
    match operators
        .iter()
        .find_map(|operator| Some((*operator, text.strip_prefix(operator)?)))
    {
        Some(("==" | "=", rest)) => Ok(Test::In(vec![value(rest)?])),
        Some(("!=", rest)) => Ok(Test::NotIn(vec![value(rest)?])),
        Some(("in", rest)) => set(rest).map(Test::In),
        Some(("notin", rest)) => set(rest).map(Test::NotIn),
        Some((">", rest)) => number(rest).map(Test::Above),
        Some((_, rest)) => number(rest).map(Test::Below),
        None if text.is_empty() => Ok(Test::Present),
        None => Err("the key must be followed by =, !=, in, notin, > or <".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn matches(selector: &str) -> bool {
        let labels = [("app", "web"), ("example.com/tier", "3"), ("empty", "")];
        let labels = labels
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        selector.parse::<Selector>().unwrap().matches(&labels)
    }

    #[test]
    fn every_operator_selects_as_kubectl_does() {
        let matching = [
            "",
            "app",
            "!gone",
            "app=web",
            "app == web",
            "empty=",
            "app!=db",
            "gone!=x",
            "app in (db, web)",
            "app notin (db),gone notin (x)",
            "example.com/tier>2, example.com/tier<4",
        ];
        let others = [
            "gone",
            "!app",
            "app=db",
            "gone=",
            "app!=web",
            "app in (db)",
            "app=web,gone",
            "app>1",
        ];
        assert_eq!(
            matching.into_iter().find(|selector| !matches(selector)),
            None
        );
        assert_eq!(others.into_iter().find(|selector| matches(selector)), None);
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in [
            "app: web",
            "app in web",
            "app in (a",
            "=web",
            "a=b,",
            "a=b c",
            "!a=b",
            "a>x",
            "a web",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn an_accepted_selector_reads_back_from_how_it_is_shown(text in "(a|b/c|in|notin|[ ,()!=<>1\u{e9}]){0,10}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }
}
