//! Debezium's envelope, without schemas. No value passes through a double: integers and floats are
//! written with their own digits, and decimals as strings.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Envelope, Shape, Unreadable};
use crate::{Cell, Column, Key, Kind, Record, RowBuilder, Version};

#[derive(Serialize, Deserialize)]
struct Message<'a, Values> {
    op: &'a str,
    /// A deleted row's key.
    before: Option<Values>,
    after: Option<Values>,
    #[serde(borrow)]
    source: Source<'a>,
    #[serde(default)]
    ts_ms: i64,
}

#[derive(Serialize, Deserialize)]
struct Source<'a> {
    connector: Cow<'a, str>,
    schema: Cow<'a, str>,
    table: Cow<'a, str>,
    ts_ms: i64,
    snapshot: Cow<'a, str>,
    rowtide_version: i64,
    rowtide_shape: Cow<'a, str>,
    /// Left out by the first format.
    #[serde(skip_serializing)]
    rowtide_format: Option<u64>,
    /// The columns whose value is only the nearest text, each with the source's bytes in hexadecimal if they help.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    rowtide_inexact: BTreeMap<String, String>,
}

/// Splits a cell that stands for a value with no exact text: the byte `0xff`, hexadecimal digits, a colon and the nearest text.
fn split_inexact<'c>(kind: &Kind, cell: &'c [u8]) -> Option<(&'c str, &'c str)> {
    str::from_utf8(cell.strip_prefix(b"\xff").filter(|_| *kind != Kind::Bytes)?).ok()?.split_once(':')
}

struct Object<'a>(Vec<(&'a Column, Cell<'a>)>);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(Some(self.0.len()))?;
        for (Column { name, kind, .. }, cell) in &self.0 {
            let Some(cell) = cell else {
                object.serialize_entry(name, &())?;
                continue;
            };
            if *kind == Kind::Bytes {
                object.serialize_entry(name, &BASE64_STANDARD.encode(cell))?;
                continue;
            }
            let text =
                str::from_utf8(cell).map_err(|_| S::Error::custom(format!("the column {name:?} is not UTF-8 text")))?;
            let number =
                || serde_json::from_str::<&RawValue>(text).ok().filter(|raw| raw.get() == text && is_number(text));
            match kind {
                Kind::Bool => object.serialize_entry(name, &(text == "1")),
                Kind::Int { .. } | Kind::Float32 | Kind::Float64 if let Some(number) = number() => {
                    object.serialize_entry(name, number)
                }
                Kind::Timestamp { zoned, .. } if is_ordinary(text, b' ') => object
                    .serialize_entry(name, &[&text[..10], "T", &text[11..], if *zoned { "Z" } else { "" }].concat()),
                _ => object.serialize_entry(name, text),
            }?;
        }
        object.end()
    }
}

fn is_number(json: &str) -> bool {
    json.starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

/// Whether a timestamp has a four-digit year of this era, with `separator` after its date.
fn is_ordinary(timestamp: &str, separator: u8) -> bool {
    timestamp.as_bytes().get(10) == Some(&separator) && !timestamp.ends_with("BC")
}

fn key_object<'a>(shape: &'a Shape, key: &'a Key) -> Object<'a> {
    Object(shape.key_columns().zip(key.parts().map(Some)).collect())
}

pub(super) fn encode_key(shape: &Shape, key: &Key, message: &mut Vec<u8>) -> Result<(), String> {
    serde_json::to_writer(message, &key_object(shape, key)).map_err(|why| why.to_string())
}

pub(super) fn encode(
    shape: &Shape,
    record: &Record,
    backfilled: bool,
    ts_ms: i64,
    message: &mut Vec<u8>,
) -> Result<(), String> {
    let mut after = record.row.as_ref().map(|row| Object(shape.columns.iter().zip(row.cells()).collect()));
    let mut rowtide_inexact = BTreeMap::new();
    for (position, (column, cell)) in after.iter_mut().flat_map(|values| &mut values.0).enumerate() {
        // Two keys with one text would be one message's key, so such a key is refused.
        let inexact =
            cell.and_then(|cell| split_inexact(&column.kind, cell)).filter(|_| !shape.key.contains(&position));
        if let Some((hex, text)) = inexact {
            rowtide_inexact.insert(column.name.clone(), hex.to_owned());
            *cell = Some(text.as_bytes());
        }
    }
    let source = Source {
        connector: "rowtide".into(),
        schema: (&*shape.table.schema).into(),
        table: (&*shape.table.name).into(),
        ts_ms: record.version.0 / 1_000,
        snapshot: if backfilled { "true" } else { "false" }.into(),
        rowtide_version: record.version.0,
        rowtide_shape: format!("{:016x}", shape.fingerprint).into(),
        rowtide_format: None,
        rowtide_inexact,
    };
    // A poller cannot tell an insert from an update.
    let op = match after {
        None => "d",
        Some(_) if backfilled => "r",
        Some(_) => "u",
    };
    let before = after.is_none().then(|| key_object(shape, &record.key));
    serde_json::to_writer(message, &Message { op, before, after, source, ts_ms }).map_err(|why| why.to_string())
}

pub(super) fn decode<'s>(
    message: &[u8],
    find: impl FnOnce(u64) -> Result<&'s Shape, Unreadable>,
    buffer: &mut RowBuilder,
) -> Result<(&'s Shape, Envelope), Unreadable> {
    let message: Message<'_, HashMap<String, &RawValue>> =
        serde_json::from_slice(message).map_err(|why| format!("it is not rowtide's JSON ({why})"))?;
    if let Some(format) = message.source.rowtide_format.filter(|format| *format > 1) {
        return Err(format!("its JSON has format {format}, which needs a later rowtide").into());
    }
    let fingerprint = u64::from_str_radix(&message.source.rowtide_shape, 16)
        .map_err(|_| "its `rowtide_shape` is no fingerprint".to_owned())?;
    let shape = find(fingerprint)?;
    let (key, row) = match (message.op, &message.before, &message.after) {
        ("d", Some(before), _) => {
            for column in shape.key_columns() {
                buffer.push(Some(&column.kind.key_form(&cell(before, column)?.unwrap_or_default())));
            }
            (Key::built(buffer), None)
        }
        ("c" | "u" | "r", _, Some(after)) => {
            for column in &shape.columns {
                let cell = cell(after, column)?.map(|text| match message.source.rowtide_inexact.get(&column.name) {
                    Some(hex) => [b"\xff", hex.as_bytes(), b":", &text].concat(),
                    None => text,
                });
                buffer.push(cell.as_deref());
            }
            let row = buffer.finish();
            (shape.key_of(&row, buffer)?, Some(row))
        }
        _ => return Err("its `op` does not go with its `before` and `after`".to_owned().into()),
    };
    let record = Record { key, version: Version(message.source.rowtide_version), row };
    Ok((shape, Envelope { record, backfilled: message.op == "r" }))
}

fn cell(values: &HashMap<String, &RawValue>, Column { name, kind, .. }: &Column) -> Result<Option<Vec<u8>>, String> {
    let wrong = || format!("its value for {name:?} is missing or of the wrong type");
    let json = values.get(name).ok_or_else(wrong)?.get();
    let text = || serde_json::from_str::<String>(json).map_err(|_| wrong());
    Ok(Some(match kind {
        _ if json == "null" => return Ok(None),
        Kind::Bool if matches!(json, "true" | "false") => vec![b'0' + u8::from(json == "true")],
        Kind::Int { .. } | Kind::Float32 | Kind::Float64 if is_number(json) => json.into(),
        Kind::Bytes => BASE64_STANDARD.decode(text()?).map_err(|_| wrong())?,
        Kind::Timestamp { .. } => match text()? {
            text if is_ordinary(&text, b'T') => [&text[..10], " ", text[11..].trim_end_matches('Z')].concat().into(),
            text => text.into(),
        },
        _ => text()?.into(),
    }))
}
