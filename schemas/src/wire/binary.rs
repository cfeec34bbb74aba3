//! The format byte, the shape's fingerprint in eight big-endian bytes, and then in bincode's standard
//! encoding: the version, the operation, and an optional byte string for each column (a delete: for each
//! part of the key).

use bincode::config::standard;
use bincode::{BorrowDecode, Encode};

use super::{Envelope, Shape, Unreadable};
use crate::{Cell, Key, Record, RowBuilder, Version};

pub(super) const FORMAT: u8 = 1;

const CHANGED: u8 = 0;
const BACKFILLED: u8 = 1;
const DELETED: u8 = 2;

fn put(value: impl Encode, message: &mut Vec<u8>) -> Result<(), String> {
    bincode::encode_into_std_write(value, message, standard()).map(drop).map_err(|why| why.to_string())
}

/// Byte strings are borrowed, so no length in a message can make this allocate.
fn take<'a, T: BorrowDecode<'a, ()>>(rest: &mut &'a [u8]) -> Result<T, String> {
    let (value, read) =
        bincode::borrow_decode_from_slice(rest, standard()).map_err(|_| "it is cut short or damaged")?;
    *rest = &rest[read..];
    Ok(value)
}

pub(super) fn encode_key(key: &Key, message: &mut Vec<u8>) -> Result<(), String> {
    key.parts().try_for_each(|part| put(part, message))
}

pub(super) fn encode(shape: &Shape, record: &Record, backfilled: bool, message: &mut Vec<u8>) -> Result<(), String> {
    message.push(FORMAT);
    message.extend(shape.fingerprint.to_be_bytes());
    match &record.row {
        Some(row) => {
            put((record.version.0, if backfilled { BACKFILLED } else { CHANGED }), message)?;
            row.cells().try_for_each(|cell| put(cell, message))
        }
        None => {
            put((record.version.0, DELETED), message)?;
            record.key.parts().try_for_each(|part| put(Some(part), message))
        }
    }
}

pub(super) fn decode<'s>(
    message: &[u8],
    find: impl FnOnce(u64) -> Result<&'s Shape, Unreadable>,
    buffer: &mut RowBuilder,
) -> Result<(&'s Shape, Envelope), Unreadable> {
    let mut rest = message;
    let (_format, fingerprint): (u8, [u8; 8]) = take(&mut rest)?;
    let shape = find(u64::from_be_bytes(fingerprint))?;
    let (version, operation): (i64, u8) = take(&mut rest)?;
    let cells = if operation == DELETED { shape.key.len() } else { shape.columns.len() };
    for _ in 0..cells {
        let cell: Cell<'_> = take(&mut rest)?;
        buffer.push(cell.or_else(|| (operation == DELETED).then_some(&[])));
    }
    if operation > DELETED || !rest.is_empty() {
        return Err("it does not match its shape".to_owned().into());
    }
    let row = (operation != DELETED).then(|| buffer.finish());
    let key = match &row {
        Some(row) => shape.key_of(row, buffer)?,
        None => Key::built(buffer),
    };
    Ok((
        shape,
        Envelope { record: Record { key, version: Version(version), row }, backfilled: operation == BACKFILLED },
    ))
}
