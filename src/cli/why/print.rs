//! The page as one screen of text.

use std::io::{self, Write};

use anstyle::Style;
use jiff::Timestamp;

use super::page::{Page, Problem, Tally};
use crate::{
    cli::output::{BAD, GOOD, PLAIN, UNSURE, counted, date, roughly},
    history::Entry,
    model::{condition::Status, text::one_line_of, time::between},
};

/// How many problems are told in full, and how many rows each list has.
pub const DETAILED: usize = 3;
const ROWS: usize = 3;
const BOLD: Style = Style::new().bold();
const LINE_BYTES: usize = 320;
const ROW_BYTES: usize = 130;

struct Screen {
    text: Vec<u8>,
    now: Timestamp,
}

pub fn page(page: &Page, now: Timestamp) -> io::Result<()> {
    anstream::stdout().write_all(&render(page, now)?)
}

pub fn render(page: &Page, now: Timestamp) -> io::Result<Vec<u8>> {
    let mut screen = Screen {
        text: Vec::new(),
        now,
    };
    screen.verdict(page)?;
    for problem in page.problems.iter().take(DETAILED) {
        screen.problem(problem, page)?;
    }
    let further: Vec<_> = page.problems.iter().skip(DETAILED).map(title).collect();
    if !further.is_empty() {
        screen.heading(BAD, &format!("Also: {}", further.join(", ")))?;
    }
    if !page.static_pods_changed.is_empty() {
        screen.heading(BOLD, "Static pods that changed just before")?;
    }
    for it in page.static_pods_changed.iter().take(2 * ROWS) {
        let place = it.file.as_deref().unwrap_or("the manifest URL");
        screen.line(
            2,
            PLAIN,
            &format!(
                "{} of {place}, {} ago: {}",
                it.pod,
                screen.age(it.time),
                it.change
            ),
        )?;
    }
    screen.list("Workloads hit in the last day", &page.workloads_hit)?;
    screen.list("Also seen in the last day", &page.recent)?;
    writeln!(screen.text)?;
    screen.last("Last NotReady", page.last_not_ready.as_ref(), None)?;
    let none = if page.has_whole_history {
        "none on record"
    } else {
        "not known"
    };
    screen.last("Last reboot", page.last_reboot.as_ref(), Some(none))?;
    for gap in &page.not_known {
        screen.line(0, UNSURE, &format!("Not known. {gap}"))?;
    }
    let node = &page.node;
    screen.line(
        0,
        PLAIN,
        &format!("More: nodevigil history --node {node} --evidence, and nodevigil explain REASON"),
    )?;
    Ok(screen.text)
}

fn title(problem: &Problem) -> String {
    let reason = &problem.reason;
    match (problem.condition.as_deref(), problem.status) {
        (Some("Ready"), _) => format!("NotReady ({reason})"),
        (Some(kind), Some(Status::Unknown)) => format!("{kind} is Unknown ({reason})"),
        (Some(kind), _) if kind != reason => format!("{kind} ({reason})"),
        _ => reason.clone(),
    }
}

impl Screen {
    fn line(&mut self, indent: usize, style: Style, text: &str) -> io::Result<()> {
        writeln!(
            self.text,
            "{:indent$}{style}{}{style:#}",
            "",
            one_line_of(text, LINE_BYTES)
        )
    }

    fn heading(&mut self, style: Style, text: &str) -> io::Result<()> {
        writeln!(self.text)?;
        self.line(0, style, text)
    }

    fn age(&self, time: Timestamp) -> String {
        roughly(between(time, self.now).as_secs().max(1))
    }

    fn verdict(&mut self, page: &Page) -> io::Result<()> {
        let mut states = Vec::from_iter(match page.ready {
            Some(Status::True) => Some("Ready"),
            Some(_) => Some("NotReady"),
            None => None,
        });
        states.extend(page.is_cordoned.then_some("cordoned"));
        let state = if states.is_empty() {
            String::new()
        } else {
            format!(" is {}, and", states.join(" and "))
        };
        let (style, verdict) = match (page.problems.len(), &page.doubt) {
            (0, None) => (GOOD, "has no problem now".to_owned()),
            (0, Some(_)) => (UNSURE, "may have problems that do not show".to_owned()),
            (count, _) => (BAD, format!("has {}", counted(count, "problem"))),
        };
        let doubt = page
            .doubt
            .as_ref()
            .map(|it| format!(": {it}"))
            .unwrap_or_default();
        self.line(
            0,
            style.bold(),
            &format!("{}{state} {verdict}{doubt}", page.node),
        )
    }

    fn problem(&mut self, problem: &Problem, page: &Page) -> io::Result<()> {
        let since = problem
            .since
            .map(|it| format!(" for {}, since {} UTC", self.age(it), date(it)));
        self.heading(
            BAD,
            &format!("{}{}", title(problem), since.unwrap_or_default()),
        )?;
        self.line(2, PLAIN, &problem.message)?;
        let before = match (problem.last_ended, page.has_whole_history) {
            _ if !problem.is_recorded() => None,
            (Some(last), _) => Some(format!(
                "{}, the last {} ago",
                counted(problem.earlier, "time"),
                self.age(last)
            )),
            (None, true) => Some("never, in up to 30 days on record".to_owned()),
            (None, false) => None,
        };
        let others =
            (problem.other_nodes_with_it.zip(page.other_nodes)).map(|counts| match counts {
                (_, 0) => "there are no other nodes".to_owned(),
                (0, all) => format!("on none of {}", counted(all, "other node")),
                (some, all) => format!(
                    "on {some} of {}, so look for a shared cause",
                    counted(all, "other node")
                ),
            });
        let unlisted = "It is not a built-in reason: see the rule or plugin in the agent's config";
        let rows = [
            (
                "What to do:",
                Some(problem.what_to_do.as_deref().unwrap_or(unlisted)),
            ),
            ("Clears:", problem.clears.as_deref()),
            ("Before:", before.as_deref()),
            ("Elsewhere:", others.as_deref()),
        ];
        (rows
            .into_iter()
            .filter_map(|(label, text)| Some((label, text?))))
        .try_for_each(|(label, text)| self.line(2, PLAIN, &format!("{label:12}{text}")))
    }

    fn list(&mut self, heading: &str, rows: &[Tally]) -> io::Result<()> {
        match rows.len() {
            0 => return Ok(()),
            1..=ROWS => self.heading(BOLD, heading)?,
            all => self.heading(BOLD, &format!("{heading} ({ROWS} of {all})"))?,
        }
        for row in rows.iter().take(ROWS) {
            let (reason, age) = (&row.reason, self.age(row.last));
            let times = match row.count {
                1 => format!("{reason}, {age} ago"),
                count => format!("{reason} {count} times, the last {age} ago"),
            };
            let text = match &row.workload {
                Some(workload) => format!("{workload}: {times}"),
                None => format!("{times}: {}", one_line_of(&row.message, ROW_BYTES)),
            };
            self.line(2, PLAIN, &text)?;
        }
        Ok(())
    }

    fn last(
        &mut self,
        label: &str,
        entry: Option<&Entry>,
        or_else: Option<&str>,
    ) -> io::Result<()> {
        let Some(entry) = entry else {
            return or_else.map_or(Ok(()), |words| {
                self.line(0, PLAIN, &format!("{label}: {words}"))
            });
        };
        let age = self.age(entry.ended.unwrap_or(entry.time));
        self.line(0, BOLD, &format!("{label}: {age} ago ({})", entry.reason))?;
        self.line(2, PLAIN, &entry.message)
    }
}
