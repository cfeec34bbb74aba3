//! How the rows of a local copy get their keys, and how it stores those.

use rowtide_pipeline::TableSpec;
use rowtide_schemas::{Key, KeyRange, Kind, Row};
use rusqlite::types::Value;

#[derive(Clone)]
pub(super) enum Keying {
    /// By a hash of their cells. The key is one more cell.
    Numbered,
    /// By the cells at these positions.
    Own(Vec<(usize, Kind)>),
}

impl Keying {
    pub fn of(table: &TableSpec) -> Self {
        if table.is_keyless() {
            return Self::Numbered;
        }
        Self::Own(table.key.iter().map(|&position| (position, table.columns[position].source.kind.clone())).collect())
    }

    /// `None` if its rows are numbered, or if a part of the key is NULL.
    pub fn own_key(&self, row: &Row) -> Option<Value> {
        let Self::Own(parts) = self else { return None };
        let parts = parts.iter().map(|(position, kind)| Some(kind.key_form(row.cells().nth(*position)??)));
        self.stored(&Key::new(&parts.collect::<Option<Vec<_>>>()?))
    }

    pub fn stored(&self, key: &Key) -> Option<Value> {
        match self {
            Self::Numbered => str::from_utf8(key.parts().next()?).ok()?.parse().ok().map(Value::Integer),
            Self::Own(_) => Some(Value::Blob(key.packed().to_vec())),
        }
    }

    /// SQLite sorts numbers before bytes, and no packed key begins with the length that stands for NULL.
    pub fn bounds(&self, range: &KeyRange) -> (Value, Value) {
        let stored = |key: &Option<Key>| self.stored(key.as_ref()?);
        (
            stored(&range.after).unwrap_or(Value::Integer(-1)),
            stored(&range.through).unwrap_or(Value::Blob(vec![0xff; 4])),
        )
    }
}

pub(super) fn key_of(stored: Value) -> Key {
    match stored {
        Value::Integer(number) => Key::new(&[itoa::Buffer::new().format(number)]),
        Value::Blob(packed) => Key::unpack(packed),
        Value::Null | Value::Real(_) | Value::Text(_) => Key::unpack(Vec::new()),
    }
}
