//! Records as messages. A message names its table's shape by fingerprint, and is read with that shape.

mod binary;
mod json;

use serde::{Deserialize, Serialize};

use crate::{Column, Key, Record, Row, RowBuilder, TableName};

/// Longer messages are refused unread. It is above the largest row, also as JSON.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// What gives a message's cells their meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub fingerprint: u64,
    /// In the source.
    pub table: TableName,
    pub columns: Vec<Column>,
    /// Positions in `columns`.
    pub key: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Binary,
    /// In Debezium's envelope.
    Json,
}

/// A record, and whether a backfill read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub record: Record,
    pub backfilled: bool,
}

impl Shape {
    pub fn new(table: TableName, columns: Vec<Column>, key: Vec<usize>) -> Self {
        let described = serde_json::to_vec(&(&table, &columns, &key)).unwrap_or_default();
        Self { fingerprint: xxhash_rust::xxh3::xxh3_64(&described), table, columns, key }
    }

    /// Whether its key lies within its columns, which a shape from outside need not.
    pub fn is_sound(&self) -> bool {
        !self.key.is_empty() && self.key.iter().all(|position| *position < self.columns.len())
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&position| &self.columns[position])
    }

    /// The message's key. It depends on the key's values alone, so that compaction outlasts other changes of shape.
    pub fn encode_key(&self, format: Format, key: &Key, message: &mut Vec<u8>) -> Result<(), String> {
        match format {
            Format::Binary => binary::encode_key(key, message),
            Format::Json => json::encode_key(self, key, message),
        }
    }

    /// Appends the message's value. `sent_at_millis` is for other consumers; rowtide reads the version alone.
    pub fn encode(
        &self,
        format: Format,
        record: &Record,
        backfilled: bool,
        sent_at_millis: i64,
        message: &mut Vec<u8>,
    ) -> Result<(), String> {
        match format {
            Format::Binary => binary::encode(self, record, backfilled, message),
            Format::Json => json::encode(self, record, backfilled, sent_at_millis, message),
        }
    }

    fn key_of(&self, row: &Row, buffer: &mut RowBuilder) -> Result<Key, String> {
        let parts = || self.key.iter().map(|&position| Some((position, row.cells().nth(position)??)));
        if parts().any(|part| part.is_none()) {
            return Err("its key holds a NULL".into());
        }
        parts().flatten().for_each(|(position, cell)| buffer.push(Some(&self.columns[position].kind.key_form(cell))));
        Ok(Key::built(buffer))
    }
}

/// Why a message could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    UnknownShape(u64),
    Malformed(String),
}

impl From<String> for Unreadable {
    fn from(why: String) -> Self {
        Self::Malformed(why)
    }
}

/// Reads a message of either format, with the shape that `find` gives for its fingerprint.
pub fn decode<'s>(
    message: &[u8],
    find: impl FnOnce(u64) -> Option<&'s Shape>,
    buffer: &mut RowBuilder,
) -> Result<(&'s Shape, Envelope), Unreadable> {
    let find = |fingerprint| find(fingerprint).ok_or(Unreadable::UnknownShape(fingerprint));
    let decoded = match message.first() {
        _ if message.len() > MAX_MESSAGE_BYTES => {
            Err(format!("it has {} bytes, and the limit is {MAX_MESSAGE_BYTES}", message.len()).into())
        }
        Some(&binary::FORMAT) => binary::decode(message, find, buffer),
        Some(b'{') => json::decode(message, find, buffer),
        Some(byte) => {
            Err(format!("its format byte is {byte:#04x}, so rowtide did not write it, or a newer rowtide did").into())
        }
        None => Err("it is empty".to_owned().into()),
    };
    // Half a row must not start the next one.
    decoded.inspect_err(|_| drop(buffer.finish()))
}

#[cfg(test)]
mod tests;
