//! The golden messages are released formats: a change that alters them breaks every stored topic.

use proptest::prelude::*;

use super::*;
use crate::{Digits, Kind, Version};

const FINGERPRINT: u64 = 0x0123_4567_89ab_cdef;
const VERSION: Version = Version(1_750_000_000_123_456);

fn shape() -> Shape {
    let kinds = [
        ("id", Kind::Int { bits: 64, unsigned: false }),
        ("name", Kind::Text { length: None, padded: false }),
        ("price", Kind::Decimal(Some(Digits { whole: 30, fraction: 2 }))),
        ("paid", Kind::Bool),
        ("ratio", Kind::Float64),
        ("blob", Kind::Bytes),
        ("at", Kind::Timestamp { precision: 6, zoned: true }),
    ];
    let columns =
        kinds.map(|(name, kind)| Column { name: name.into(), kind, declared: String::new(), nullable: true, id: None });
    Shape {
        fingerprint: FINGERPRINT,
        table: TableName { schema: "public".into(), name: "orders".into() },
        columns: columns.into(),
        key: vec![0],
    }
}

fn order() -> Record {
    let cells: [&[u8]; 7] =
        [b"9007199254740993", "é".as_bytes(), b"12.50", b"1", b"1e-05", b"\x00\xff", b"2025-06-15 15:06:40.5"];
    let row = Row::from_cells(cells.map(Some));
    Record { key: Key::new(&["9007199254740993"]), version: VERSION, row: Some(row) }
}

fn deleted() -> Record {
    Record { key: Key::new(&["7"]), version: VERSION, row: None }
}

fn encoded(format: Format, record: &Record, backfilled: bool) -> Vec<u8> {
    let mut message = Vec::new();
    shape().encode(format, record, backfilled, 1_750_000_000_200, &mut message).unwrap();
    message
}

fn decoded(message: &[u8]) -> Result<Envelope, Unreadable> {
    let shape = shape();
    decode(message, |fingerprint| (fingerprint == FINGERPRINT).then_some(&shape), &mut RowBuilder::default())
        .map(|(_, envelope)| envelope)
}

fn key(format: Format) -> Vec<u8> {
    let mut message = Vec::new();
    shape().encode_key(format, &deleted().key, &mut message).unwrap();
    message
}

#[test]
fn the_binary_format_is_pinned() {
    let head = "01 0123456789abcdef fd8084ba403b6f0c00";
    let row = "01 0110 39303037313939323534373430393933 0102 c3a9 0105 31322e3530 0101 31 0105 31652d3035 0102 00ff \
        0115 323032352d30362d31352031353a30363a34302e35";
    for (record, backfilled, golden) in [(order(), true, row), (deleted(), false, "02 0101 37")] {
        let golden = [head, golden].concat().replace(' ', "");
        assert_eq!(hex::encode(encoded(Format::Binary, &record, backfilled)), golden);
        assert_eq!(decoded(&hex::decode(golden).unwrap()), Ok(Envelope { record, backfilled }));
    }
    assert_eq!(key(Format::Binary), b"\x017");
}

#[test]
fn the_json_format_is_pinned() {
    let tail = r#""source":{"connector":"rowtide","schema":"public","table":"orders","ts_ms":1750000000123,"snapshot":"false","rowtide_version":1750000000123456,"rowtide_shape":"0123456789abcdef"},"ts_ms":1750000000200}"#;
    let row = r#"{"op":"u","before":null,"after":{"id":9007199254740993,"name":"é","price":"12.50","paid":true,"ratio":1e-05,"blob":"AP8=","at":"2025-06-15T15:06:40.5Z"},"#;
    for (record, golden) in [(order(), row), (deleted(), r#"{"op":"d","before":{"id":7},"after":null,"#)] {
        let golden = [golden, tail].concat();
        assert_eq!(String::from_utf8(encoded(Format::Json, &record, false)).unwrap(), golden);
        assert_eq!(decoded(golden.as_bytes()), Ok(Envelope { record, backfilled: false }));
    }
    assert_eq!(key(Format::Json), br#"{"id":7}"#);
}

#[test]
fn json_of_a_later_format_is_not_read() {
    let first = String::from_utf8(encoded(Format::Json, &order(), false)).unwrap();
    let numbered = |format| first.replace(r#""snapshot""#, &format!(r#""rowtide_format":{format},"snapshot""#));
    assert_eq!(decoded(numbered(1).as_bytes()), Ok(Envelope { record: order(), backfilled: false }));
    assert!(matches!(decoded(numbered(2).as_bytes()), Err(Unreadable::Malformed(why)) if why.contains("format 2")));
}

#[test]
fn a_length_beyond_the_message_is_refused_without_allocating() {
    let claims_an_exabyte = hex::decode("010123456789abcdef020001fd0000000000000010").unwrap();
    assert!(matches!(decoded(&claims_an_exabyte), Err(Unreadable::Malformed(_))));
    assert_eq!(decoded(&hex::decode("010000000000000009").unwrap()), Err(Unreadable::UnknownShape(9)));
}

fn any_record() -> impl Strategy<Value = Record> {
    let text = |pattern: &'static str| prop::option::of(pattern.prop_map(String::into_bytes));
    let cells = (
        any::<i64>(),
        text(".{0,8}"),
        text("NaN|-?[1-9][0-9]{0,29}\\.[0-9]{2}"),
        text("[01]"),
        text("NaN|-Infinity|-0|[1-9]\\.[0-9]{1,16}e[+-][0-9]{2}"),
        prop::option::of(prop::collection::vec(any::<u8>(), 0..300)),
        text("infinity|[0-9]{4,5}-01-02 03:04:05(\\.6)?( BC)?"),
    );
    (cells, any::<i64>(), any::<bool>()).prop_map(|((id, name, price, paid, ratio, blob, at), version, live)| {
        let cells = [Some(id.to_string().into_bytes()), name, price, paid, ratio, blob, at];
        let row = live.then(|| Row::from_cells(cells.iter().map(Option::as_deref)));
        Record { key: Key::new(&[id.to_string()]), version: Version(version), row }
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_record_comes_back_in_both_formats(record in any_record()) {
        for format in [Format::Binary, Format::Json] {
            prop_assert_eq!(&decoded(&encoded(format, &record, false)).unwrap().record, &record);
        }
    }

    #[test]
    fn a_damaged_message_never_panics_and_a_cut_one_is_never_read(record in any_record(), at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        for format in [Format::Binary, Format::Json] {
            let mut message = encoded(format, &record, true);
            let at = at.index(message.len());
            prop_assert!(decoded(&message[..at]).is_err());
            message[at] = byte;
            let size = decoded(&message).ok().and_then(|envelope| envelope.record.row).map_or(0, |row| row.packed().len());
            prop_assert!(size <= 4 * message.len());
        }
    }
}
