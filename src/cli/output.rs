//! What commands print: aligned tables for people, or one JSON object a line.

use std::{
    io::{self, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::model::{condition::Status, event::Incident, text::one_line, time::show_duration};

/// A table holds no more rows than this, so endless input takes no more memory.
const PAGE: usize = 500;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const UNSURE: Style = AnsiColor::Yellow.on_default();
pub const PLAIN: Style = Style::new();

#[derive(Debug, Args)]
pub struct Format {
    /// A table, or one JSON object a line
    #[arg(
        short,
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    output: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum Kind {
    #[default]
    #[value(alias = "text")]
    Table,
    Json,
}

impl Format {
    pub fn is_json(&self) -> bool {
        self.output == Kind::Json
    }
}

pub fn json_line(object: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(object)?)
}

pub fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", one_line(text))
}

/// For a command whose exit status is its verdict, also when the reader has seen enough.
pub fn unless_closed(printed: io::Result<()>) -> io::Result<()> {
    match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Whether the reader, such as `head`, has seen enough.
pub fn is_closed(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// "1 problem" or "2 problems".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn age(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs();
    roughly(seconds.max(1).unsigned_abs())
}

/// Such as `2027-01-31 03:14:09`, in UTC.
pub fn date(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The longer the span, the coarser its last unit.
pub fn roughly(seconds: u64) -> String {
    const DAY: u64 = 24 * 3600;
    match seconds {
        ..600 => show_duration(Duration::from_secs(seconds)),
        _ if seconds < 2 * DAY => show_duration(Duration::from_mins(seconds / 60)),
        _ => format!("{}d", seconds / DAY),
    }
}

/// All of the agent's conditions are bad news when True.
pub fn style_of(status: Status) -> Style {
    match status {
        Status::True => BAD,
        Status::False => GOOD,
        Status::Unknown => UNSURE,
    }
}

/// An incident's style, and its cell in a `CONDITION` column.
pub fn condition_cell(incident: &Incident) -> (Style, String) {
    match (&incident.condition, &incident.condition_if_own) {
        (Some(kind), _) => (BAD, kind.clone()),
        (None, Some(kind)) => (UNSURE, format!("({kind})")),
        (None, None) => (UNSURE, "-".to_owned()),
    }
}

/// A row's style shows in one column, and only on a terminal.
pub struct Table<const COLUMNS: usize> {
    styled: usize,
    /// Until it is printed.
    heading: Option<[&'static str; COLUMNS]>,
    widths: [usize; COLUMNS],
    rows: Vec<(Style, [String; COLUMNS])>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&'static str; COLUMNS]) -> Self {
        Self {
            heading: Some(heading),
            widths: heading.map(str::len),
            rows: Vec::new(),
            styled: 1,
        }
    }

    /// In place of the second column.
    pub fn styling(self, styled: usize) -> Self {
        Self { styled, ..self }
    }

    pub fn row(&mut self, style: Style, cells: [&str; COLUMNS]) -> io::Result<()> {
        let cells = cells.map(one_line);
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.width().max(*width);
        }
        self.rows.push((style, cells));
        if self.rows.len() == PAGE {
            self.print()
        } else {
            Ok(())
        }
    }

    /// Prints the rest and an empty line. A table with no rows prints nothing.
    pub fn finish(mut self) -> io::Result<()> {
        if self.rows.is_empty() && self.heading.is_some() {
            return Ok(());
        }
        self.print()?;
        line("")
    }

    /// Prints the rows so far.
    pub fn print(&mut self) -> io::Result<()> {
        let mut page = Vec::new();
        if let Some(heading) = self.heading.take() {
            let bold = Style::new().bold();
            writeln!(
                page,
                "{bold}{}{bold:#}",
                self.aligned(PLAIN, &heading.map(str::to_owned))
            )?;
        }
        for (style, cells) in std::mem::take(&mut self.rows) {
            writeln!(page, "{}", self.aligned(style, &cells))?;
        }
        anstream::stdout().write_all(&page)
    }

    fn aligned(&self, style: Style, cells: &[String; COLUMNS]) -> String {
        let padded = cells
            .iter()
            .zip(self.widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                let style = if column == self.styled { style } else { PLAIN };
                format!("{style}{cell}{style:#}{}", " ".repeat(width - cell.width()))
            });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_age_is_told_more_roughly() {
        let ages = [59, 599, 659, 172_799, 1_000_000].map(roughly);
        assert_eq!(ages, ["59s", "9m59s", "10m", "47h59m", "11d"]);
    }

    #[test]
    fn wide_and_control_characters_keep_the_columns_aligned() {
        let mut table = Table::new(["FILE", "WHY"]);
        for file in ["設定.yaml", "a\tb"] {
            table.row(PLAIN, [file, "x"]).unwrap();
        }
        let lines = table
            .rows
            .iter()
            .map(|(style, cells)| table.aligned(*style, cells));
        assert_eq!(lines.collect::<Vec<_>>(), ["設定.yaml  x", r"a\tb       x"]);
    }
}
