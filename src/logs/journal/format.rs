//! The objects of a journal file, by positioned reads: <https://systemd.io/JOURNAL_FILE_FORMAT>.
//!
//! Mapping the file would count its pages as our memory.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
};

use lzma_rust2::XzReader;
use ruzstd::decoding::StreamingDecoder;

use crate::model::record::MAX_LINE;

const SIGNATURE: &[u8] = b"LPKSHHRH";
/// XZ, LZ4, keyed hashes, zstd and compact.
const KNOWN_FLAGS: u32 = 0b1_1111;
const COMPACT: u32 = 1 << 4;

const PAGE: usize = 4096;
const CACHED_PAGES: usize = 16;
/// The most of a field that is read: the longest name, and enough to tell that a line is too long.
const MAX_FIELD: usize = 64 + MAX_LINE + 2;
/// The most memory that unpacking one field may take.
const MAX_UNPACKING: usize = 4 << 20;
/// journald's own limit is about a thousand.
const MAX_FIELDS_IN_ENTRY: u64 = 4096;

pub type Id = u128;

pub fn damaged(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    flags: u32,
    /// Whether a writer has it open, or died with it open.
    pub online: bool,
    pub archived: bool,
    pub id: Id,
    pub last_boot: Id,
    pub field_table: u64,
    pub field_table_size: u64,
    pub last_object: u64,
    pub fields: u64,
}

impl Header {
    pub fn read(file: &File) -> io::Result<Self> {
        let mut bytes = [0; 224];
        let length = file.read_at(&mut bytes, 0)?;
        if length < bytes.len() || !bytes.starts_with(SIGNATURE) {
            return Err(damaged("no journal header"));
        }
        Ok(Self {
            flags: u32::from_le_bytes(array(&bytes, 12)),
            online: bytes[16] == 1,
            archived: bytes[16] == 2,
            id: Id::from_be_bytes(array(&bytes, 24)),
            last_boot: Id::from_be_bytes(array(&bytes, 56)),
            field_table: u64::from_le_bytes(array(&bytes, 120)),
            field_table_size: u64::from_le_bytes(array(&bytes, 128)),
            last_object: u64::from_le_bytes(array(&bytes, 136)),
            fields: u64::from_le_bytes(array(&bytes, 216)),
        })
    }

    pub fn check_format(&self) -> io::Result<()> {
        match self.flags & !KNOWN_FLAGS {
            0 => Ok(()),
            unknown => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!("unknown journal format (incompatible flags {unknown:#x})"),
            )),
        }
    }
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

#[derive(Clone, Copy)]
enum Kind {
    Data = 1,
    Field = 2,
    Entry = 3,
    EntryArray = 6,
}

/// A field's name.
pub struct Field {
    pub name: Vec<u8>,
    pub next_in_bucket: u64,
}

/// One value of a field.
pub struct Data {
    /// The next older value of the same field.
    pub older: u64,
    pub first_entry: u64,
    pub entry_array: u64,
}

/// One link in a chain that lists entries, oldest first.
#[derive(Clone, Copy)]
pub struct EntryArray {
    pub offset: u64,
    pub capacity: u64,
}

/// All of an entry but its fields.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub sequence: u64,
    pub realtime: u64,
    pub monotonic: u64,
    pub boot: Id,
}

pub struct Objects {
    pub file: File,
    compact: bool,
    /// With their numbers, the one last used first.
    pages: Vec<(u64, Vec<u8>)>,
}

impl Objects {
    pub fn new(file: File, header: &Header) -> Self {
        Self {
            file,
            compact: header.flags & COMPACT != 0,
            pages: Vec::new(),
        }
    }

    /// Frees the cache, so that the next reads see what has been written since.
    pub fn forget(&mut self) {
        self.pages.clear();
    }

    pub fn number(&mut self, object: u64, at: u64) -> io::Result<u64> {
        self.fixed(object, at).map(u64::from_le_bytes)
    }

    pub fn field(&mut self, offset: u64) -> io::Result<Field> {
        let (_, length) = self.object(offset, Kind::Field, 40)?;
        Ok(Field {
            next_in_bucket: self.number(offset, 24)?,
            name: self.bytes(offset + 40, length, 64)?,
        })
    }

    pub fn newest_value(&mut self, field: u64) -> io::Result<u64> {
        self.number(field, 32)
    }

    pub fn data(&mut self, offset: u64) -> io::Result<Data> {
        self.object(offset, Kind::Data, 64)?;
        Ok(Data {
            older: self.number(offset, 32)?,
            first_entry: self.number(offset, 40)?,
            entry_array: self.number(offset, 48)?,
        })
    }

    /// A data object's `NAME=value`, or its start. `None` if unpacking it would take too much.
    pub fn payload(&mut self, offset: u64) -> io::Result<Option<Vec<u8>>> {
        let start = if self.compact { 72 } else { 64 };
        let (compression, length) = self.object(offset, Kind::Data, start)?;
        if compression == 0 {
            return self.bytes(offset + start, length, MAX_FIELD).map(Some);
        }
        unpack(
            compression,
            &self.bytes(offset + start, length, MAX_UNPACKING)?,
        )
    }

    pub fn entry_array(&mut self, offset: u64) -> io::Result<EntryArray> {
        let (_, length) = self.object(offset, Kind::EntryArray, 24)?;
        let capacity = length / if self.compact { 4 } else { 8 };
        Ok(EntryArray { offset, capacity })
    }

    pub fn next_array(&mut self, array: EntryArray) -> io::Result<u64> {
        self.number(array.offset, 16)
    }

    /// Zero for a slot that is not yet written.
    pub fn array_item(&mut self, array: EntryArray, index: u64) -> io::Result<u64> {
        self.item(array.offset + 24, index, 8)
    }

    pub fn stamp(&mut self, entry: u64) -> io::Result<Stamp> {
        self.object(entry, Kind::Entry, 64)?;
        Ok(Stamp {
            sequence: self.number(entry, 16)?,
            realtime: self.number(entry, 24)?,
            monotonic: self.number(entry, 32)?,
            boot: Id::from_be_bytes(self.fixed(entry, 40)?),
        })
    }

    /// The offsets of an entry's data objects.
    pub fn entry_items(&mut self, entry: u64) -> io::Result<Vec<u64>> {
        let (_, length) = self.object(entry, Kind::Entry, 64)?;
        let count = length / if self.compact { 4 } else { 16 };
        (0..count.min(MAX_FIELDS_IN_ENTRY))
            .map(|index| self.item(entry + 64, index, 16))
            .collect()
    }

    fn item(&mut self, items: u64, index: u64, regular_size: u64) -> io::Result<u64> {
        if self.compact {
            Ok(u32::from_le_bytes(self.fixed(items, index * 4)?).into())
        } else {
            self.number(items, index * regular_size)
        }
    }

    /// Checks an object's header. Returns its flags, and its length after `fixed_size` bytes.
    fn object(&mut self, offset: u64, kind: Kind, fixed_size: u64) -> io::Result<(u8, u64)> {
        let header: [u8; 16] = self.fixed(offset, 0)?;
        let length = u64::from_le_bytes(array(&header, 8)).checked_sub(fixed_size);
        match length {
            Some(length) if header[0] == kind as u8 && offset.is_multiple_of(8) => {
                Ok((header[1], length))
            }
            _ => Err(damaged(&format!("a bad object at offset {offset}"))),
        }
    }

    fn fixed<const N: usize>(&mut self, object: u64, at: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read(object.saturating_add(at), &mut bytes)?;
        Ok(bytes)
    }

    fn bytes(&mut self, offset: u64, length: u64, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).unwrap_or(limit).min(limit)];
        self.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    fn read(&mut self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            let page = self.page(offset / PAGE as u64)?;
            let within = usize::try_from(offset % PAGE as u64).unwrap_or_default();
            let length = page.get(within..).unwrap_or_default().read(into)?;
            if length == 0 {
                return Err(damaged("it ends too soon"));
            }
            into = &mut into[length..];
            offset += length as u64;
        }
        Ok(())
    }

    fn page(&mut self, number: u64) -> io::Result<&[u8]> {
        if let Some(index) = self.pages.iter().position(|(cached, _)| *cached == number) {
            self.pages[..=index].rotate_right(1);
        } else {
            let full = self.pages.len() == CACHED_PAGES;
            let (_, mut page) = self.pages.pop_if(|_| full).unwrap_or_default();
            page.resize(PAGE, 0);
            let length = self.file.read_at(&mut page, number * PAGE as u64)?;
            page.truncate(length);
            self.pages.insert(0, (number, page));
        }
        Ok(&self.pages[0].1)
    }
}

fn unpack(compression: u8, packed: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let start_of = |reader: &mut dyn Read| {
        let mut bytes = Vec::new();
        reader
            .take(MAX_FIELD as u64)
            .read_to_end(&mut bytes)
            .map(|_| Some(bytes))
    };
    match compression {
        1 => start_of(&mut XzReader::new_mem_limit(packed, false, 4096)),
        2 => {
            let (size, block) = packed
                .split_first_chunk()
                .ok_or_else(|| damaged("a bad LZ4 field"))?;
            match usize::try_from(u64::from_le_bytes(*size)) {
                Ok(size @ ..=MAX_UNPACKING) => lz4_flex::decompress(block, size)
                    .map(Some)
                    .map_err(io::Error::other),
                _ => Ok(None),
            }
        }
        4 => start_of(
            &mut StreamingDecoder::new_with_max_window_size(packed, MAX_UNPACKING as u64)
                .map_err(io::Error::other)?,
        ),
        _ => Err(damaged("an unknown compression")),
    }
}
