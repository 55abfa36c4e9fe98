//! Finds the entries that have one `NAME=value` through a file's own lists, reading no others.
//!
//! The value is found among those of its field and not by its hash, which spares us both of the
//! journal's hash functions. Every chain must lead one way through the file, so none can loop.

use std::io;

use super::format::{EntryArray, Header, Objects, damaged};

/// journald's table has about a thousand.
const MAX_BUCKETS: u64 = 1 << 16;

#[derive(Clone)]
pub struct Index {
    term: String,
    state: State,
    /// The next entry, once it is known.
    head: Option<u64>,
}

#[derive(Clone, Copy)]
enum State {
    /// The field was not among this many.
    NoField {
        fields: u64,
    },
    /// The value was not this one or an older one.
    NoValue {
        field: u64,
        newest: u64,
    },
    BeforeFirst {
        data: u64,
    },
    BeforeArrays {
        data: u64,
    },
    InArray {
        array: EntryArray,
        next: u64,
    },
}

impl Index {
    pub fn new(term: &str) -> Self {
        Self {
            term: term.to_owned(),
            state: State::NoField { fields: 0 },
            head: None,
        }
    }

    /// The offset of the first entry past `after`, if it has been written.
    pub fn first_after(&mut self, after: u64, objects: &mut Objects) -> io::Result<Option<u64>> {
        while self.head.is_none_or(|head| head <= after) {
            self.head = self.next(objects)?;
            if self.head.is_none() {
                break;
            }
        }
        Ok(self.head)
    }

    /// Looks for the term among what the file has gained, unless it was found before.
    pub fn search(&mut self, header: &Header, objects: &mut Objects) -> io::Result<()> {
        if matches!(self.state, State::NoField { fields } if fields != header.fields) {
            let name = self.term.split('=').next().unwrap_or_default();
            self.state = match find_field(name, header, objects)? {
                Some(field) => State::NoValue { field, newest: 0 },
                None => State::NoField {
                    fields: header.fields,
                },
            };
        }
        if let State::NoValue {
            field,
            newest: searched,
        } = self.state
        {
            let newest = objects.newest_value(field)?;
            let mut data = newest;
            while data > searched {
                if objects.payload(data)?.as_deref() == Some(self.term.as_bytes()) {
                    self.state = State::BeforeFirst { data };
                    return Ok(());
                }
                data = in_order(objects.data(data)?.older, |older| older < data)?;
            }
            self.state = State::NoValue { field, newest };
        }
        Ok(())
    }

    fn next(&mut self, objects: &mut Objects) -> io::Result<Option<u64>> {
        loop {
            let array = match self.state {
                State::NoField { .. } | State::NoValue { .. } => return Ok(None),
                State::BeforeFirst { data } => {
                    let entry = objects.data(data)?.first_entry;
                    return Ok(self.step(entry, State::BeforeArrays { data }));
                }
                State::InArray { array, next } if next < array.capacity => {
                    let entry = objects.array_item(array, next)?;
                    return Ok(self.step(
                        entry,
                        State::InArray {
                            array,
                            next: next + 1,
                        },
                    ));
                }
                State::BeforeArrays { data } => objects.data(data)?.entry_array,
                State::InArray { array, .. } => {
                    in_order(objects.next_array(array)?, |next| next > array.offset)?
                }
            };
            if array == 0 {
                return Ok(None);
            }
            let array = objects.entry_array(array)?;
            self.state = State::InArray { array, next: 0 };
        }
    }

    fn step(&mut self, entry: u64, then: State) -> Option<u64> {
        (entry != 0).then(|| {
            self.state = then;
            entry
        })
    }
}

fn find_field(name: &str, header: &Header, objects: &mut Objects) -> io::Result<Option<u64>> {
    for bucket in 0..MAX_BUCKETS.min(header.field_table_size / 16) {
        let mut offset = objects.number(header.field_table, bucket * 16)?;
        while offset != 0 {
            let field = objects.field(offset)?;
            if field.name == name.as_bytes() {
                return Ok(Some(offset));
            }
            offset = in_order(field.next_in_bucket, |next| next > offset)?;
        }
    }
    Ok(None)
}

fn in_order(link: u64, leads_on: impl Fn(u64) -> bool) -> io::Result<u64> {
    if link == 0 || leads_on(link) {
        Ok(link)
    } else {
        Err(damaged("a list runs in a circle"))
    }
}
