//! Finds the keys in pgoutput's messages, of protocol version 1. That sends a transaction whole, after its commit.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Buf;
use rowtide_pipeline::{Commit, Hint, LogEntry, TableSpec, Watched};
use rowtide_schemas::Key;

use crate::postgres::POSTGRES;
use crate::source::{UNKNOWN_ENTRY, UNREADABLE_KEY};
use crate::values::is_value_of;

pub(super) struct Decoder {
    tables: Watched,
    /// By oid: each column's name, and whether it is part of the replica identity.
    relations: HashMap<u32, Vec<(Vec<u8>, bool)>>,
    /// Set within a transaction, with the relations that it has met. Those that are not watched have `None`.
    layouts: Option<HashMap<u32, Option<Layout>>>,
}

struct Layout {
    table: Arc<TableSpec>,
    /// The place of each part of the key in a row. `None` if a column is missing.
    places: Option<Vec<usize>>,
    /// An update that changes the key comes with the old one.
    is_identified: bool,
}

pub(super) enum Decoded {
    /// A transaction has ended at this offset.
    Committed(u64),
    Other,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Text(&'a [u8]),
    /// Stored out of line, and not changed by this update.
    Unchanged,
    Null,
}

impl Decoder {
    pub fn new(tables: Watched) -> Self {
        Self { tables, relations: HashMap::new(), layouts: None }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.layouts.is_some()
    }

    pub fn decode(&mut self, message: &[u8], entries: &mut VecDeque<LogEntry>) -> Decoded {
        self.try_decode(message, entries).unwrap_or_else(|| {
            entries.extend(self.tables.doubts(UNKNOWN_ENTRY, |_| true));
            Decoded::Other
        })
    }

    fn try_decode(&mut self, mut message: &[u8], entries: &mut VecDeque<LogEntry>) -> Option<Decoded> {
        match message.try_get_u8().ok()? {
            b'B' => {
                let xid = message.get(16..)?.try_get_u32().ok()?;
                entries.push_back(LogEntry::Begin(Commit { number: xid.into(), ..Commit::default() }));
                self.layouts = Some(HashMap::new());
            }
            b'C' => {
                self.layouts = None;
                return message.get(9..)?.try_get_u64().ok().map(Decoded::Committed);
            }
            b'R' => self.describe(message)?,
            action @ (b'I' | b'U' | b'D') => {
                let oid = message.try_get_u32().ok()?;
                let Self { tables, relations, layouts } = self;
                let columns = relations.get(&oid)?;
                let layout = layouts.as_mut()?.entry(oid).or_insert_with(|| Layout::of(tables, oid, columns));
                if let Some(layout) = layout {
                    let hint = |hint| LogEntry::Hint(layout.table.name().clone(), hint);
                    match layout.keys(action, message) {
                        Some(keys) => entries.extend(keys.into_iter().flatten().map(Hint::Key).map(hint)),
                        None => entries.push_back(hint(Hint::Doubt(UNREADABLE_KEY))),
                    }
                }
            }
            b'T' => {
                let oids: Vec<_> = message.get(5..)?.chunks_exact(4).map(|mut oid| oid.get_u32().to_string()).collect();
                entries.extend(self.tables.doubts("it was truncated", |table| oids.contains(&table.source.id)));
            }
            // A type, an origin, or a message of an application's.
            b'Y' | b'O' | b'M' => {}
            _ => return None,
        }
        Some(Decoded::Other)
    }

    fn describe(&mut self, mut message: &[u8]) -> Option<()> {
        let oid = message.try_get_u32().ok()?;
        let (_schema, _name, _identity) = (string(&mut message)?, string(&mut message)?, message.try_get_u8().ok()?);
        let mut columns = Vec::new();
        for _ in 0..message.try_get_u16().ok()? {
            let is_identity = message.try_get_u8().ok()? & 1 != 0;
            columns.push((string(&mut message)?.to_vec(), is_identity));
            let _type_and_modifier = message.try_get_u64().ok()?;
        }
        self.relations.insert(oid, columns);
        self.layouts.as_mut()?.remove(&oid);
        Some(())
    }
}

impl Layout {
    fn of(tables: &Watched, oid: u32, columns: &[(Vec<u8>, bool)]) -> Option<Self> {
        let id = oid.to_string();
        let table = tables.find(|table| table.source.id == id)?;
        let place = |name: &String| columns.iter().position(|(own, _)| own == name.as_bytes());
        let places: Option<Vec<_>> = table.key_names().iter().map(place).collect();
        let is_identified = places.iter().flatten().all(|place| columns[*place].1);
        Some(Self { table, places, is_identified })
    }

    /// The row's old key and its new one. `None` if either is in doubt.
    fn keys(&self, action: u8, mut message: &[u8]) -> Option<[Option<Key>; 2]> {
        let (mut old, mut new) = (None, None);
        while let Ok(which) = message.try_get_u8() {
            *(if which == b'N' { &mut new } else { &mut old }) = Some(self.key_values(&mut message)?);
        }
        match (action, old, new) {
            (b'I', None, Some(new)) => Some([None, Some(self.key(&new)?)]),
            (b'D', Some(old), None) => Some([Some(self.key(&old)?), None]),
            (b'U', None, Some(new)) if self.is_identified => Some([None, Some(self.key(&new)?)]),
            (b'U', Some(old), Some(new)) => {
                let kept = |(old, new): (&Value<'_>, &Value<'_>)| matches!(new, Value::Unchanged) || old.is(new);
                if old.iter().zip(&new).all(kept) {
                    return Some([Some(self.key(&old)?), None]);
                }
                let whole = old.iter().zip(&new).map(|(old, new)| if let Value::Unchanged = new { *old } else { *new });
                Some([Some(self.key(&old)?), Some(self.key(&whole.collect::<Vec<_>>())?)])
            }
            _ => None,
        }
    }

    /// Reads a whole row.
    fn key_values<'m>(&self, message: &mut &'m [u8]) -> Option<Vec<Value<'m>>> {
        let places = self.places.as_ref()?;
        let mut values = vec![Value::Null; places.len()];
        for place in 0..usize::from(message.try_get_u16().ok()?) {
            let value = match message.try_get_u8().ok()? {
                b'n' => Value::Null,
                b'u' => Value::Unchanged,
                b't' => {
                    let length = message.try_get_u32().ok()? as usize;
                    Value::Text(message.split_off(..length)?)
                }
                _ => return None,
            };
            values.iter_mut().zip(places).filter(|(_, own)| **own == place).for_each(|(part, _)| *part = value);
        }
        Some(values)
    }

    fn key(&self, values: &[Value<'_>]) -> Option<Key> {
        let parts = self.table.key_columns().zip(values).map(|(column, value)| {
            let (kind, Value::Text(printed)) = (&column.source.kind, value) else { return None };
            let cell = POSTGRES.decode(kind, printed);
            is_value_of(kind, POSTGRES.limits(), &cell).then(|| kind.key_form(&cell).into_owned())
        });
        Some(Key::new(&parts.collect::<Option<Vec<_>>>()?))
    }
}

impl Value<'_> {
    fn is(&self, other: &Value<'_>) -> bool {
        matches!((self, other), (Value::Text(own), Value::Text(others)) if own == others)
    }
}

/// Takes a string that ends with a zero.
fn string<'m>(message: &mut &'m [u8]) -> Option<&'m [u8]> {
    let text = message.split_off(..memchr::memchr(0, message)?)?;
    message.advance(1);
    Some(text)
}
