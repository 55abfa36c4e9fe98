//! An operator's word that a reason gives no event or condition until some time.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{names, pattern::Searcher, selector::Selector};

/// The reason of a condition that is False only by a silence.
pub const SILENCED: &str = "Silenced";
pub const A_TIME: &str = "a time such as 2027-02-01T00:00:00Z";
const MAX_ANNOTATED: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Silence {
    pub reason: String,
    pub message: Option<Searcher>,
    pub nodes: Selector,
    pub until: Timestamp,
    pub comment: String,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Config,
    Annotation,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Annotation => "annotation",
        }
    }
}

/// Serializes as `/status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SilenceView {
    pub reason: String,
    pub message: Option<String>,
    pub until: Timestamp,
    pub comment: String,
    pub source: Source,
}

/// What silences and pools need of the Node before it is seen again. It is part of the state file's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeMarks {
    /// Kept only for a config that selects by them.
    pub labels: Option<BTreeMap<String, String>>,
    /// The annotation's value.
    pub silence: String,
}

impl NodeMarks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Silence {
    pub fn covers(&self, reason: &str, message: &str) -> bool {
        self.reason == reason && (self.message.as_ref()).is_none_or(|it| it.is_in(message))
    }

    pub fn view(&self) -> SilenceView {
        SilenceView {
            reason: self.reason.clone(),
            message: self.message.as_ref().map(|it| it.source.clone()),
            until: self.until,
            comment: self.comment.clone(),
            source: self.source,
        }
    }
}

/// A date alone is its first moment in UTC. A time of day needs its zone, since nodes' zones differ.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let midnight = || {
        let date = Date::strptime("%Y-%m-%d", text).ok()?;
        Some(date.to_zoned(TimeZone::UTC).ok()?.timestamp())
    };
    text.parse().ok().or_else(midnight)
}

/// Each item of the annotation, with its silence or its mistake.
pub fn of_annotation(text: &str) -> impl Iterator<Item = (&str, Result<Silence, String>)> {
    let read = |item: &str| {
        let (reason, time) = (item.split_once('='))
            .filter(|(reason, _)| names::is_qualified_name(reason.trim()))
            .ok_or_else(|| format!("write REASON=TIME, with {A_TIME}"))?;
        Ok(Silence {
            reason: reason.trim().to_owned(),
            message: None,
            nodes: Selector::default(),
            until: parse_time(time.trim()).ok_or_else(|| format!("its end is not {A_TIME}"))?,
            comment: String::new(),
            source: Source::Annotation,
        })
    };
    let items = text.split(',').map(str::trim).filter(|it| !it.is_empty());
    (items.enumerate().take(MAX_ANNOTATED + 1)).map(move |(at, item)| match at {
        MAX_ANNOTATED => (item, Err(format!("only the first {MAX_ANNOTATED} count"))),
        _ => (item, read(item)),
    })
}
