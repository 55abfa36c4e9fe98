//! `nodevigil explain`: a reason's rows in the manual's tables, which the binary holds.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;

use super::{
    Outcome,
    output::{self, Format},
};
use crate::model::{names, node::without_alias};

const PAGE: &str = include_str!("../../docs/detections.md");

#[derive(Debug, Args)]
pub struct Flags {
    /// A reason such as TaskHung, or a condition's type. Without one, all are listed
    reason: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Runbook {
    pub reason: String,
    pub source: String,
    pub means: String,
    pub condition: Option<String>,
    pub clears: Option<String>,
    pub what_to_do: String,
}

pub fn runbooks() -> impl Iterator<Item = Runbook> {
    let rows = PAGE.lines().filter(|line| line.starts_with("| `"));
    rows.filter_map(|row| {
        let cells: Vec<_> = row.trim_matches('|').split('|').map(plain).collect();
        let (reason, source, means, condition, clears, what_to_do) = match &cells[..] {
            [reason, source, means, condition, clears, what] => {
                (reason, &**source, means, &**condition, &**clears, what)
            }
            [reason, means, what] => (reason, "`agent`", means, "`none`", "", what),
            _ => return None,
        };
        let name = |cell: &str| cell.trim_matches('`').to_owned();
        Some(Runbook {
            reason: name(reason),
            source: name(source),
            means: means.clone(),
            condition: Some(name(condition)).filter(|it| it != "none"),
            clears: Some(clears.to_owned()).filter(|it| !it.is_empty()),
            what_to_do: what_to_do.clone(),
        })
    })
}

/// A cell with each link's text in place of the link.
fn plain(cell: &str) -> String {
    let (mut text, mut rest) = (String::new(), cell.trim());
    while let Some((before, link)) = rest.split_once("](") {
        let (head, words) = before.rsplit_once('[').unwrap_or((before, ""));
        text.extend([head, words]);
        rest = link.split_once(')').map_or("", |(_, after)| after);
    }
    text + rest
}

/// Of a reason's rows, one that raises this condition comes first.
pub fn runbook(reason: &str, condition: Option<&str>) -> Option<Runbook> {
    let rows = runbooks().filter(|row| row.reason == reason);
    rows.min_by_key(|row| row.condition.as_deref() != condition.map(without_alias))
}

pub fn run(flags: &Flags) -> Result<Outcome> {
    let asked = flags.reason.as_deref().map(|it| without_alias(it.trim()));
    let named = |name: fn(&Runbook) -> Option<&String>| -> Vec<_> {
        let is_asked = |it: &String| asked.is_none_or(|asked| it.eq_ignore_ascii_case(asked));
        runbooks()
            .filter(|row| name(row).is_some_and(is_asked))
            .collect()
    };
    let mut rows = named(|row| Some(&row.reason));
    if rows.is_empty() {
        rows = named(|row| row.condition.as_ref());
    }
    if let (Some(asked), []) = (asked, &rows[..]) {
        let nearest = names::nearest(asked, runbooks().map(|row| row.reason)).unwrap_or_default();
        bail!("{asked:?} is no built-in reason or condition; the nearest is {nearest}");
    }
    if flags.format.is_json() {
        rows.iter().try_for_each(output::json_line)?;
    } else if asked.is_none() {
        let mut table = output::Table::new(["REASON", "SOURCE", "CONDITION"]);
        for row in &rows {
            table.row(
                output::PLAIN,
                [
                    &row.reason,
                    &row.source,
                    row.condition.as_deref().unwrap_or("-"),
                ],
            )?;
        }
        table.finish()?;
    } else {
        let pages: Vec<_> = rows.iter().map(Runbook::page).collect();
        write!(std::io::stdout(), "{}", pages.join("\n"))?;
    }
    Ok(Outcome::Fine)
}

impl Runbook {
    fn page(&self) -> String {
        let Self {
            reason,
            source,
            means,
            what_to_do,
            ..
        } = self;
        let condition = self
            .condition
            .as_deref()
            .unwrap_or("none, it is an event only");
        let clears = self
            .clears
            .as_deref()
            .unwrap_or("There is no condition to clear");
        format!(
            "{reason} (source: {source})\n  Means:       {means}\n  Condition:   {condition}\n  \
             Clears:      {clears}\n  What to do:  {what_to_do}\n"
        )
    }
}
