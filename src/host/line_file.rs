//! A file of lines in the state folder that only grows, until it is written anew.

use std::{
    fs::{File, Permissions},
    io::{self, BufRead, BufReader, Read, Seek, Write},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use super::state_folder::PRIVATE;

/// Anything longer is damage.
const MAX_LINE: u64 = 64 << 10;

/// Where a line is, without its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    offset: u32,
    pub length: u32,
}

/// What has been opened stays readable when the file is replaced.
pub struct LineFile(File);

impl LineFile {
    /// Nothing if there is no such file.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        match (File::options()
            .read(true)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK))
        .open(path)
        {
            Err(error) if super::is_absent(&error) => Ok(None),
            opened => Ok(Some(Self(opened?))),
        }
    }

    pub fn open_to_append(path: &Path) -> io::Result<Self> {
        let file = (File::options().read(true).append(true).create(true))
            .mode(PRIVATE)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(path)?;
        if file.metadata()?.permissions().mode() & 0o777 != PRIVATE {
            file.set_permissions(Permissions::from_mode(PRIVATE))?;
        }
        Ok(Self(file))
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    /// `lines` are on the disk when it returns. A torn line before them spoils none of them.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let mut last = [b'\n'];
        if let Some(end) = self.size()?.checked_sub(1) {
            self.0.read_exact_at(&mut last, end)?;
        }
        if last != [b'\n'] {
            self.0.write_all(b"\n")?;
        }
        self.0.write_all(lines)?;
        self.0.sync_data()
    }

    /// Shows the lines of the first `limit` bytes.
    pub fn scan(&self, limit: u32, each: &mut dyn FnMut(Span, &[u8])) -> io::Result<()> {
        (&self.0).rewind()?;
        let mut reader = BufReader::new((&self.0).take(limit.into()));
        let (mut line, mut offset) = (Vec::new(), 0);
        loop {
            line.clear();
            let read = (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line)?;
            if read == 0 {
                return Ok(());
            }
            let size = |bytes: usize| u32::try_from(bytes).unwrap_or(limit);
            // After a loss of power, a write that was under way can read as zeros.
            let zeros = line.iter().take_while(|byte| **byte == 0).count();
            let text = line[zeros..].trim_ascii_end();
            let span = Span {
                offset: offset + size(zeros),
                length: size(text.len()),
            };
            each(span, text);
            offset += size(read);
        }
    }

    pub fn read(&self, span: Span) -> io::Result<Vec<u8>> {
        let mut line = vec![0; span.length as usize];
        self.0.read_exact_at(&mut line, span.offset.into())?;
        Ok(line)
    }
}
