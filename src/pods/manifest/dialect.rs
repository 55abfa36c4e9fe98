//! Where the kubelet's YAML parser, which is older than YAML 1.2, parts ways with ours.
//!
//! What only it refuses is refused here. What only it accepts is respelled, on the same line, and read again.

use std::{borrow::Cow, ops::Range};

use granit_parser::{ErrorKind, Event, ScalarStyle, ScanError, Span, StructureStyle};

use crate::yaml::{self, Precedence, SyntaxError, Tree, YamlNode};

/// Respelling ends once this much text has been read in vain.
const MAX_REREAD_BYTES: usize = 2 << 20;
/// How far to look for a later document among empty ones.
const MAX_LATER_EVENTS: usize = 100;

/// The first document, and the line of a later one that is not empty.
type First = Option<(YamlNode, Option<usize>)>;

struct Stop {
    error: SyntaxError,
    /// Text to replace, and with what, so that our parser reads what the kubelet's would.
    respelling: Option<(Range<usize>, String)>,
}

pub fn first_document(mut text: Cow<str>, max_values: usize) -> Result<First, SyntaxError> {
    let mut reread = 0;
    loop {
        match read(&text, max_values) {
            Ok(first) => return Ok(first),
            Err(Stop {
                respelling: Some((range, spelling)),
                ..
            }) if reread < MAX_REREAD_BYTES => {
                reread += text.len();
                text.to_mut().replace_range(range, &spelling);
            }
            Err(stop) => return Err(stop.error),
        }
    }
}

fn read(text: &str, max_values: usize) -> Result<First, Stop> {
    let mut parser = yaml::parser(text);
    let mut tree = Tree::new(Precedence::LastWritten, max_values);
    let mut watch = Watch {
        text,
        brackets: 0,
        gap: 0,
        columns: Vec::new(),
        tolerated_past: None,
    };
    while let Some(event) = parser.next() {
        let (event, span) = event.map_err(|error| Stop {
            respelling: respell(text, &error),
            error: error.into(),
        })?;
        let line = span.start.line();
        watch.see(&event, span)?;
        let document = tree.take(event, line).map_err(|error| Stop {
            error,
            respelling: None,
        })?;
        if let Some(root) = document {
            let later = parser.take(MAX_LATER_EVENTS).find_map(|event| match event {
                Ok((event, span)) => {
                    (event.is_node() && !is_empty(&event)).then(|| span.start.line())
                }
                Err(error) => Some(error.marker().line()),
            });
            return Ok(Some((root, later)));
        }
    }
    Ok(None)
}

/// Our parser gives a value that was left out as `~`.
fn is_empty(event: &Event) -> bool {
    matches!(event.scalar(), Some(("" | "~", ScalarStyle::Plain)))
}

fn respell(text: &str, error: &ScanError) -> Option<(Range<usize>, String)> {
    let at = error.marker().byte_offset()?;
    let rest = text.get(at..)?;
    match error.kind() {
        ErrorKind::CommentNotSeparated if rest.starts_with('#') => Some((at..at, " ".to_owned())),
        ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => {
            Some((at..at + 1, "'-'".to_owned()))
        }
        ErrorKind::TabInBlockIndentation => {
            let (above, rest) = (text.get(..at)?.trim_ascii_end(), rest.trim_ascii_start());
            let space = above.len()..text.len() - rest.len();
            let in_brackets = above.ends_with(['[', '{', ',']) || rest.starts_with([']', '}']);
            in_brackets.then(|| (space.clone(), text[space].replace('\t', " ")))
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            let (offset, _) = escapes(rest).find(|(_, escaped)| escaped.starts_with('\''))?;
            Some((at + offset..at + offset + 1, String::new()))
        }
        _ => None,
    }
}

/// Where each escape is in the string that `text` starts with, in double quotes, and what follows its backslash.
fn escapes(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut characters = text.char_indices().skip(1);
    std::iter::from_fn(move || {
        let (at, found) = characters.find(|(_, next)| matches!(next, '\\' | '"'))?;
        characters.next();
        (found == '\\').then(|| (at, &text[at + 1..]))
    })
}

/// Follows the events of a document that our parser accepts.
struct Watch<'a> {
    text: &'a str,
    /// How many `[` and `{` are open.
    brackets: usize,
    /// Where the space, comments and punctuation since the last value begin.
    gap: usize,
    /// The column of each open map.
    columns: Vec<usize>,
    /// After a value without quotes, a tab beyond this column is taken for more of its space.
    tolerated_past: Option<usize>,
}

impl Watch<'_> {
    fn see(&mut self, event: &Event, span: Span) -> Result<(), Stop> {
        let (line, column, span) = (
            span.start.line(),
            span.start.col(),
            span.byte_range().unwrap_or_default(),
        );
        let rest = self.text.get(span.start..).unwrap_or_default();
        let opens = matches!(
            event,
            Event::SequenceStart(StructureStyle::Flow, ..)
                | Event::MappingStart(StructureStyle::Flow, ..)
        );
        let closes = self.brackets > 0 && matches!(event, Event::SequenceEnd | Event::MappingEnd);
        let is_value = matches!(event, Event::Scalar(..) | Event::Alias(_))
            && (!is_empty(event) || rest.starts_with('~'));
        if self.brackets == 0 && (opens || is_value || matches!(event, Event::DocumentEnd)) {
            self.no_tabs_until(span.start)?;
        }
        self.brackets = self.brackets + usize::from(opens) - usize::from(closes);
        if is_value || closes {
            self.gap = span.end;
            self.tolerated_past = None;
        }
        match event {
            Event::MappingStart(..) => self.columns.push(column),
            Event::MappingEnd => drop(self.columns.pop()),
            Event::Scalar(_, ScalarStyle::Plain, ..) if is_value => {
                self.tolerated_past = self.columns.last().copied();
            }
            Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..) => {
                // Its span takes in the spaces that start the next line.
                let above = self
                    .text
                    .get(..span.end)
                    .unwrap_or_default()
                    .trim_end_matches(' ');
                self.gap = above.strip_suffix('\n').unwrap_or(above).len();
            }
            _ => {}
        }

        match event {
            Event::DocumentStart(_, Some(version)) if version.minor != 1 => {
                Err(stop(line, "only version 1.1 is read"))
            }
            Event::Scalar(_, ScalarStyle::DoubleQuoted, ..)
                if escapes(rest).any(|(_, next)| is_json_escape(next)) =>
            {
                Err(stop(
                    line,
                    "a slash cannot be escaped, nor a character written as a surrogate pair",
                ))
            }
            Event::Scalar(value, ScalarStyle::Plain, ..) if self.brackets > 0 && is_value => {
                self.bracketed(value, span, line)
            }
            _ => Ok(()),
        }
    }

    fn bracketed(&self, value: &str, span: Range<usize>, line: usize) -> Result<(), Stop> {
        if value.starts_with(':') || value.rfind('?').is_some_and(|at| at > 0) {
            return Err(stop(
                line,
                "inside brackets, a value with '?' in it or ':' at its start needs quotes",
            ));
        }
        // In `[a:]` the colon is part of the text.
        if matches!(
            self.text.get(span.end..span.end + 2),
            Some(":," | ":]" | ":}")
        ) {
            let quoted = format!("'{}:'", value.replace('\'', "''"));
            let stop = stop(line, "a colon needs a space after it");
            return Err(Stop {
                respelling: Some((span.start..span.end + 1, quoted)),
                ..stop
            });
        }
        Ok(())
    }

    /// Even a line with nothing else on it, or just a comment, may not be indented with a tab.
    fn no_tabs_until(&self, end: usize) -> Result<(), Stop> {
        let (mut start, mut tolerated_past) = (self.gap, self.tolerated_past);
        for line in self.text.get(self.gap..end).unwrap_or_default().split('\n') {
            let content = line.trim_start_matches(' ');
            let tolerated =
                tolerated_past.is_some_and(|column| line.len() - content.len() > column);
            let after_dash = content
                .strip_prefix('-')
                .is_some_and(|rest| rest.trim_start_matches(' ').starts_with('\t'));
            let is_whole = start > self.gap || start == 0;
            if is_whole && (after_dash || content.starts_with('\t') && !tolerated) {
                return Err(stop(
                    line_of(self.text, start),
                    "a tab cannot indent, even on an empty line",
                ));
            }
            tolerated_past = tolerated_past.filter(|_| line.trim_ascii().is_empty());
            start += line.len() + 1;
        }
        Ok(())
    }
}

fn is_json_escape(escaped: &str) -> bool {
    matches!(
        escaped.as_bytes(),
        [b'/', ..] | [b'u', b'd' | b'D', b'8'..=b'f', ..]
    )
}

fn stop(line: usize, cause: &str) -> Stop {
    Stop {
        error: SyntaxError::new(line, cause),
        respelling: None,
    }
}

pub fn line_of(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', text.as_bytes())
        .take_while(|at| *at < offset)
        .count()
}
