//! Finds the keys in row events.
//!
//! The driver's own decoding is not used: it misreads some values, panics on others, and would decode every column.

use std::sync::Arc;

use bytes::Buf;
use rowtide_pipeline::TableSpec;
use rowtide_schemas::Key;

use super::values::{Stored, cell};

#[derive(Clone, Copy)]
pub(super) struct Action {
    is_update: bool,
    /// The event's second version has a further header.
    has_extras: bool,
    /// Its new rows say which JSON values are only differences.
    is_partial: bool,
}

impl Action {
    pub fn of(event: u8) -> Option<Self> {
        let is_update = matches!(event, 24 | 31 | 39);
        matches!(event, 23..=25 | 30..=32 | 39).then_some(Self {
            is_update,
            has_extras: event >= 30,
            is_partial: event == 39,
        })
    }
}

/// Takes the id that a table has in this part of the log, and the flags after it.
pub(super) fn table_id(data: &mut &[u8]) -> Option<u64> {
    let id = data.try_get_uint_le(6).ok()?;
    data.try_get_u16().ok().map(|_| id)
}

/// How a table's rows are laid out in the events that follow.
pub(super) struct TableMap {
    pub table: Arc<TableSpec>,
    /// `None` if a column has an unknown type, and so an unknown length.
    columns: Option<Vec<Stored>>,
    /// The place of each part of the key. The log names no columns, so DDL since can make these wrong. That is
    /// harmless, as the DDL follows in the log and has the table compared.
    places: Vec<usize>,
}

type Image<'a> = Vec<Option<&'a [u8]>>;

impl TableMap {
    /// `data` is the table map event from after the table's name.
    pub fn new(table: Arc<TableSpec>, mut data: &[u8]) -> Self {
        let place = |name: &String| table.source.columns.iter().position(|column| column.name == *name);
        let places = table.key_names().iter().map(|name| place(name).unwrap_or(usize::MAX)).collect();
        let mut columns = || {
            let count = length(&mut data)?;
            let types = data.split_off(..count)?;
            length(&mut data)?;
            types.iter().map(|code| Stored::of(*code, &mut data)).collect()
        };
        Self { columns: columns(), places, table }
    }

    /// The old and new keys of an event's rows. `None` if any is in doubt.
    pub fn keys(&self, action: Action, mut data: &[u8]) -> Option<Vec<Key>> {
        let columns = self.columns.as_ref()?;
        if action.has_extras {
            let with_own_length = usize::from(data.try_get_u16_le().ok()?);
            data.split_off(..with_own_length.checked_sub(2)?)?;
        }
        let count = length(&mut data).filter(|count| *count == columns.len())?;
        let first = data.split_off(..count.div_ceil(8))?;
        let second = if action.is_update { data.split_off(..count.div_ceil(8))? } else { &[] };
        let mut keys = Vec::new();
        loop {
            let row = self.image(columns, first, &mut data)?;
            keys.push(self.key(columns, &row)?);
            if action.is_partial && length(&mut data)? & 1 != 0 {
                data.split_off(..columns.iter().filter(|column| column.is_json()).count().div_ceil(8))?;
            }
            if action.is_update {
                // With a minimal image, the new row has only what was set.
                let new = self.image(columns, second, &mut data)?;
                let new: Image<'_> = new.into_iter().zip(&row).map(|(new, old)| new.or(*old)).collect();
                if new != row {
                    keys.push(self.key(columns, &new)?);
                }
            }
            if data.is_empty() {
                return Some(keys);
            }
        }
    }

    /// Takes one row, which has the columns whose bits are set in `present`. Gives the parts of its key.
    fn image<'a>(&self, columns: &[Stored], present: &[u8], data: &mut &'a [u8]) -> Option<Image<'a>> {
        let is_set = |bits: &[u8], at: usize| bits[at / 8] >> (at % 8) & 1 != 0;
        let present = || columns.iter().enumerate().filter(|(place, _)| is_set(present, *place));
        let nulls = data.split_off(..present().count().div_ceil(8))?;
        let mut parts = vec![None; self.places.len()];
        for (_, (place, column)) in present().enumerate().filter(|(at, _)| !is_set(nulls, *at)) {
            let value = column.take(data)?;
            parts
                .iter_mut()
                .zip(&self.places)
                .filter(|(_, own)| **own == place)
                .for_each(|(part, _)| *part = Some(value));
        }
        Some(parts)
    }

    fn key(&self, columns: &[Stored], image: &Image<'_>) -> Option<Key> {
        let parts = self.table.key_columns().zip(&self.places).zip(image);
        let parts = parts.map(|((column, place), value)| cell(&column.source, *columns.get(*place)?, (*value)?));
        Some(Key::new(&parts.collect::<Option<Vec<_>>>()?))
    }
}

/// Takes a number in the protocol's packed form.
fn length(data: &mut &[u8]) -> Option<usize> {
    let bytes = match data.try_get_u8().ok()? {
        small @ ..=250 => return Some(small.into()),
        252 => 2,
        253 => 3,
        _ => 8,
    };
    data.try_get_uint_le(bytes).ok()?.try_into().ok()
}
