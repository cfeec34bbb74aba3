//! MySQL's types as `Kind`s, and what each can hold.

use mysql_async::consts::{ColumnFlags, ColumnType};
use rowtide_schemas::{Digits, Kind};

use super::MARIADB;
use crate::sql::Dialect;
use crate::values::{ColumnCapacity, TextLimits};

/// A type as the catalog spells it: `decimal(12,2) unsigned`, `char(2) CHARACTER SET ascii COLLATE ascii_bin`.
pub(super) struct Type<'a> {
    pub name: &'a str,
    numbers: Vec<u32>,
    unsigned: bool,
    /// Its character set and collation.
    pub characters: Option<(&'a str, &'a str)>,
}

impl<'a> Type<'a> {
    pub fn parse(declared: &'a str) -> Self {
        let (name, rest) = declared.split_at(declared.find(['(', ' ']).unwrap_or(declared.len()));
        let (arguments, rest) = rest.rsplit_once(')').unwrap_or(("", rest));
        Self {
            name,
            numbers: arguments
                .trim_start_matches('(')
                .split(',')
                .map_while(|number| number.trim().parse().ok())
                .collect(),
            unsigned: rest.contains(" unsigned"),
            characters: rest
                .split_once(" CHARACTER SET ")
                .and_then(|(_, characters)| characters.split_once(" COLLATE ")),
        }
    }

    pub fn length(&self) -> u32 {
        self.numbers.first().copied().unwrap_or_default()
    }

    /// The bytes that a TEXT or BLOB type holds.
    pub fn long_bytes(&self) -> Option<u64> {
        match self.name.strip_suffix("text").or_else(|| self.name.strip_suffix("blob"))? {
            "tiny" => Some(0xff),
            "" => Some(0xffff),
            "medium" => Some(0xff_ffff),
            _ => Some(0xffff_ffff),
        }
    }

    pub fn is_spatial(&self) -> bool {
        let shapes = ["geometry", "point", "linestring", "polygon", "geomcollection", "geometrycollection"];
        shapes.contains(&self.name.trim_start_matches("multi"))
    }

    pub fn kind(&self, dialect: Dialect) -> Kind {
        let (length, precision) = (self.length(), self.length().min(6) as u8);
        let int = |bits| Kind::Int { bits, unsigned: self.unsigned };
        match self.name {
            "tinyint" => int(8),
            "smallint" | "year" => int(16),
            "mediumint" => int(24),
            "int" => int(32),
            "bigint" => int(64),
            "decimal" => {
                let fraction = self.numbers.get(1).copied().unwrap_or_default();
                Kind::Decimal(Some(Digits { whole: length.saturating_sub(fraction), fraction }))
            }
            "float" => Kind::Float32,
            "double" => Kind::Float64,
            "bit" => Kind::Bits { length },
            // CHAR is read without its padding.
            "char" | "varchar" => Kind::Text { length: Some(length), padded: false },
            "enum" | "set" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                Kind::Text { length: None, padded: false }
            }
            "date" => Kind::Date,
            "time" => Kind::Duration { precision },
            "datetime" | "timestamp" => Kind::Timestamp { precision, zoned: self.name == "timestamp" },
            "json" => Kind::Json { verbatim: dialect == MARIADB },
            "binary" | "varbinary" | "vector" => Kind::Bytes,
            _ if self.long_bytes().is_some() || self.is_spatial() => Kind::Bytes,
            _ => Kind::Other,
        }
    }

    pub fn capacity(&self, dialect: Dialect) -> ColumnCapacity {
        let length = u64::from(self.length());
        let unicode = self.characters.is_none_or(|(set, _)| set == "utf8mb4");
        match (self.name, ColumnCapacity::of(&self.kind(dialect))) {
            ("year", _) => ColumnCapacity::Year,
            ("enum" | "set", _) => ColumnCapacity::Parsed,
            ("uuid", _) => ColumnCapacity::Uuid,
            ("binary" | "varbinary", _) => ColumnCapacity::Bytes { most: length, fixed: self.name == "binary" },
            ("timestamp", ColumnCapacity::Timestamp { precision, .. }) => {
                ColumnCapacity::Timestamp { precision, narrow: true }
            }
            (_, ColumnCapacity::Float { single, .. }) => {
                ColumnCapacity::Float { single, rounds: self.numbers.len() == 2 }
            }
            (_, ColumnCapacity::Bytes { most, fixed }) => {
                ColumnCapacity::Bytes { most: self.long_bytes().unwrap_or(most), fixed }
            }
            (_, ColumnCapacity::Text(limits)) => {
                // In another character set the server counts the bytes, and refuses too many.
                let bytes = self.long_bytes().filter(|_| unicode).unwrap_or(limits.bytes);
                ColumnCapacity::Text(TextLimits {
                    chars: self.long_bytes().unwrap_or(limits.chars),
                    bytes,
                    pads: self.name == "char",
                    unicode,
                })
            }
            (_, capacity) => capacity,
        }
    }

    /// Its collation, unless that keeps all texts apart.
    pub fn merging_collation(&self) -> Option<&'a str> {
        self.characters
            .map(|(_, collation)| collation)
            .filter(|name| !name.ends_with("_0900_bin") && !name.ends_with("_nopad_bin"))
    }
}

/// A type that holds every value of a result's column.
pub(super) fn of_result(column: &mysql_async::Column) -> String {
    const BINARY: u16 = 63;
    let sign = if column.flags().contains(ColumnFlags::UNSIGNED_FLAG) { " unsigned" } else { "" };
    match column.column_type() {
        ColumnType::MYSQL_TYPE_TINY
        | ColumnType::MYSQL_TYPE_SHORT
        | ColumnType::MYSQL_TYPE_INT24
        | ColumnType::MYSQL_TYPE_LONG
        | ColumnType::MYSQL_TYPE_YEAR => "bigint".into(),
        ColumnType::MYSQL_TYPE_LONGLONG => format!("bigint{sign}"),
        ColumnType::MYSQL_TYPE_NEWDECIMAL => format!("decimal(65,{})", column.decimals().min(30)),
        ColumnType::MYSQL_TYPE_FLOAT | ColumnType::MYSQL_TYPE_DOUBLE => "double".into(),
        ColumnType::MYSQL_TYPE_DATE => "date".into(),
        ColumnType::MYSQL_TYPE_TIME => "time(6)".into(),
        ColumnType::MYSQL_TYPE_DATETIME | ColumnType::MYSQL_TYPE_TIMESTAMP => "datetime(6)".into(),
        ColumnType::MYSQL_TYPE_JSON => "json".into(),
        ColumnType::MYSQL_TYPE_BIT => format!("bit({})", column.column_length()),
        _ if column.character_set() == BINARY => "longblob".into(),
        _ => "longtext".into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_enum_s_labels_are_not_taken_for_its_attributes() {
        let parsed =
            Type::parse("enum('a) unsigned',' CHARACTER SET x COLLATE y') CHARACTER SET latin1 COLLATE latin1_bin");
        assert_eq!((parsed.name, parsed.unsigned, parsed.characters), ("enum", false, Some(("latin1", "latin1_bin"))));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_label_changes_how_an_enum_is_read(label in "( unsigned| CHARACTER SET x| COLLATE y|''|[(),9é]){0,6}") {
            let declared = format!("enum('{label}') CHARACTER SET latin1 COLLATE latin1_bin");
            let parsed = Type::parse(&declared);
            prop_assert_eq!((parsed.name, parsed.unsigned, parsed.characters), ("enum", false, Some(("latin1", "latin1_bin"))));
        }
    }
}
