//! Splits a stream of bytes into lines of bounded length, wherever its reads happen to end.

use std::{
    borrow::Cow,
    io::{self, Read},
    mem,
};

use memchr::{memchr, memchr_iter, memrchr};

use crate::model::record::MAX_LINE;

/// More than the kernel's longest record, which it refuses to hand out in parts.
pub const READ_SIZE: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// A line that begins with a space belongs to the one before it.
    KernelRecords,
}

#[derive(Debug)]
pub struct Line<'a> {
    /// Without the line end.
    pub bytes: &'a [u8],
    /// Where in the stream it begins.
    pub offset: u64,
    pub cut: bool,
}

impl Line<'_> {
    pub fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode_with_bom_removal(self.bytes).0
    }
}

pub struct Lines {
    framing: Framing,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Where in the stream `start` is.
    offset: u64,
    /// Whether the bytes up to the next line end are the rest of a line that was cut.
    in_cut_line: bool,
}

impl Lines {
    pub fn new(framing: Framing, offset: u64) -> Self {
        Self {
            framing,
            buffer: vec![0; MAX_LINE + 2 + READ_SIZE],
            start: 0,
            end: 0,
            offset,
            in_cut_line: false,
        }
    }

    /// The next whole line, or `None` once `input` reads nothing.
    pub fn next(&mut self, input: &mut impl Read) -> io::Result<Option<Line<'_>>> {
        loop {
            self.drop_filler();
            if let Some(length) = self.first_line_end() {
                return Ok(Some(self.take(length, 1)));
            }
            let waiting = self.end - self.start;
            if waiting > MAX_LINE + 1 {
                self.in_cut_line = self.buffer[self.end - 1] != b'\n';
                return Ok(Some(self.take(waiting, 0)));
            }
            if self.fill(input)? == 0 {
                // A record does not wait for continuation lines that may never come.
                let length = memrchr(b'\n', self.waiting());
                return Ok(length.map(|length| self.take(length, 1)));
            }
        }
    }

    /// The last line of a stream that is over, if it lacks its line end.
    pub fn unfinished(&mut self) -> Option<Line<'_>> {
        let waiting = self.end - self.start;
        (waiting > 0).then(|| self.take(waiting, 0))
    }

    fn waiting(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    fn first_line_end(&self) -> Option<usize> {
        let waiting = self.waiting();
        memchr_iter(b'\n', waiting).find(|at| {
            self.framing == Framing::Lines || waiting.get(at + 1).is_some_and(|next| *next != b' ')
        })
    }

    fn drop_filler(&mut self) {
        if self.in_cut_line {
            let line_end = memchr(b'\n', self.waiting());
            self.in_cut_line = line_end.is_none();
            self.consume(line_end.map_or(self.end - self.start, |at| at + 1));
        }
        // A writer that keeps its offset when its file is truncated leaves a hole of zeros.
        self.consume(self.waiting().iter().take_while(|byte| **byte == 0).count());
    }

    fn consume(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    fn take(&mut self, length: usize, line_end: usize) -> Line<'_> {
        let (start, offset) = (self.start, self.offset);
        self.consume(length + line_end);
        let bytes = &self.buffer[start..start + length];
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        Line {
            bytes: &bytes[..bytes.len().min(MAX_LINE)],
            offset,
            cut: bytes.len() > MAX_LINE,
        }
    }

    fn fill(&mut self, input: &mut impl Read) -> io::Result<usize> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= mem::take(&mut self.start);
        let room = &mut self.buffer[self.end..];
        // Most files never touch the rest of the buffer, which then takes no memory.
        let read = match self.framing {
            Framing::Lines => input.read(&mut room[..READ_SIZE])?,
            Framing::KernelRecords => input.read(room)?,
        };
        self.end += read;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::{super::testing::seeded, *};

    /// Each line with whether it was cut. The stream runs dry after each of `parts`.
    fn split<'a>(
        framing: Framing,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Vec<(String, bool)> {
        let mut lines = Lines::new(framing, 0);
        let mut found = Vec::new();
        for mut part in parts {
            while let Some(line) = lines.next(&mut part).unwrap() {
                found.push((line.text().into_owned(), line.cut));
            }
        }
        found
    }

    #[test]
    fn continuation_lines_stay_with_their_record() {
        let found = split(Framing::KernelRecords, [&b"a\n X=1\n Y=2\nb\nc"[..]]);
        assert_eq!(
            found,
            [("a\n X=1\n Y=2".into(), false), ("b".into(), false)]
        );
    }

    #[test]
    fn only_a_line_past_the_limit_is_cut_and_the_next_is_whole() {
        let full = "x".repeat(MAX_LINE);
        for framing in [Framing::Lines, Framing::KernelRecords] {
            let text = format!("{full}\r\n{full}y\n{full}{full}{full}\nnext\n");
            let expected = [
                (&*full, false),
                (&full, true),
                (&full, true),
                ("next", false),
            ];
            let expected = expected.map(|(text, cut)| (text.to_owned(), cut));
            assert!(split(framing, [text.as_bytes()]) == expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lines_do_not_depend_on_where_reads_end(
            lines in vec("[a-z\u{e9};][ -~\u{e9}]{0,30}", 0..20),
            line_end in "\r?\n",
            size in 1..40usize,
        ) {
            let text: String = lines.iter().map(|line| line.clone() + &line_end).collect();
            let expected: Vec<_> = lines.into_iter().map(|line| (line, false)).collect();
            for framing in [Framing::Lines, Framing::KernelRecords] {
                prop_assert_eq!(&split(framing, text.as_bytes().chunks(size)), &expected);
            }
        }
    }
}
