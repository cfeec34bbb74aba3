//! Finding, within a statement, the values that have no exact UTF-8 text. See [`Inexact`](crate::sql::Inexact).

use rowtide_schemas::{Column, Kind};

use super::MYSQL;
use crate::sql::Dialect;

/// A column's character set, unless all its values convert to UTF-8 and back.
pub(super) fn legacy_character_set(column: &Column) -> Option<&str> {
    let (_, rest) = column.declared.rsplit_once(" CHARACTER SET ")?;
    let set = rest.split(' ').next().filter(|set| set.bytes().all(|byte| byte.is_ascii_alphanumeric()))?;
    (!set.starts_with("utf") && !matches!(set, "ucs2" | "latin1")).then_some(set)
}

pub(super) fn has_labels(column: &Column) -> bool {
    column.declared.starts_with("enum(") || column.declared.starts_with("set(")
}

/// How the server tells whether a value's text is exact.
pub(super) struct Exactness<'a> {
    value: &'a str,
    /// True of a value whose text is exact.
    condition: String,
    has_bytes: bool,
}

impl<'a> Exactness<'a> {
    /// `None` if every value of `column` is exact. `value` is its SQL.
    pub fn of(dialect: Dialect, column: &Column, value: &'a str) -> Option<Self> {
        let by_bytes = Self::of_characters(column, value);
        let by_type = match column.kind {
            Kind::Json { .. } if dialect == MYSQL => Some(json_is_exact(value)),
            Kind::Text { .. } => label_is_exact(column, value),
            _ => None,
        };
        match (by_bytes, by_type) {
            (Some(own), Some(label)) => Some(Self { condition: format!("{} AND {label}", own.condition), ..own }),
            (by_bytes, by_type) => by_bytes.or(by_type.map(|condition| Self { value, condition, has_bytes: false })),
        }
    }

    /// As [`of`](Self::of), but only for what rowtide can write, which is all that a target must read back.
    pub fn of_characters(column: &Column, value: &'a str) -> Option<Self> {
        let set = legacy_character_set(column)?;
        let there_and_back = format!("CONVERT(CONVERT({value} USING utf8mb4) USING {set})");
        Some(Self { value, condition: format!("{} = {}", binary(&there_and_back), binary(value)), has_bytes: true })
    }

    /// What to select: the value's text, or else its inexact cell.
    pub fn printed(&self) -> String {
        let Self { value, condition, .. } = self;
        let converted = format!("CONVERT({value} USING utf8mb4)");
        let text = binary(&converted);
        let rest = if self.has_bytes {
            // A byte that is no character converts to a question mark.
            let unmarked = |text: &str| format!("CHAR_LENGTH(REPLACE({text}, '?', ''))");
            let is_whole = format!("{} >= {}", unmarked(&converted), unmarked(value));
            format!("HEX({value}), IF({is_whole}, CONCAT(':', {text}), '')")
        } else {
            format!("':', {text}")
        };
        // Past `max_allowed_packet` CONCAT gives NULL, which must not pass for the value.
        format!(
            "CASE WHEN {value} IS NULL THEN NULL WHEN {condition} THEN {text} \
             ELSE COALESCE(CONCAT(x'ff', {rest}), x'ff') END"
        )
    }

    /// What to digest, so that an inexact value never passes for its text.
    pub fn digested(&self) -> String {
        let Self { value, condition, .. } = self;
        format!("IF({condition}, CONVERT({value} USING utf8mb4), CONCAT('inexact ', HEX({value})))")
    }
}

/// Past `max_allowed_packet`, MariaDB's CAST to BINARY gives NULL.
fn binary(text: &str) -> String {
    format!("CONVERT({text} USING binary)")
}

/// Some doubles also come back changed from MySQL's parser, but their text is exact. So a document that fails
/// the quick test has its scalars tested one by one.
fn json_is_exact(value: &str) -> String {
    let survives = |json: &str| format!("{json} = CAST(CAST({json} AS CHAR) AS JSON)");
    format!(
        "({} OR (SELECT COUNT(*) FROM JSON_TABLE(JSON_EXTRACT(JSON_ARRAY({value}), '$**[*]', '$**.*'), \
         '$[*]' COLUMNS (rowtide_part JSON PATH '$')) rowtide_parts \
         WHERE JSON_TYPE(rowtide_part) NOT IN ('OBJECT', 'ARRAY', 'DOUBLE') AND NOT {}) = 0)",
        survives(value),
        survives("rowtide_part")
    )
}

/// An empty label prints like an ENUM's error value, and in a SET it can print as nothing.
fn label_is_exact(column: &Column, value: &str) -> Option<String> {
    let (name, labels) = column.declared.split_once('(').filter(|_| has_labels(column))?;
    let mut quoted = false;
    let labels = labels.split(|c| {
        quoted ^= c == '\'';
        !quoted && matches!(c, ',' | ')')
    });
    let position = labels.take(usize::from(u16::MAX)).position(|label| label == "''")?;
    Some(if name == "enum" { format!("{value} + 0 <> 0") } else { format!("({value} + 0) >> {position} & 1 = 0") })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::POSTGRES;

    fn column(declared: &str) -> Column {
        let kind = Kind::Text { length: None, padded: false };
        Column { name: "c".into(), kind, declared: declared.into(), nullable: true, id: None }
    }

    #[test]
    fn only_hexadecimal_digits_reach_a_literal() {
        let cp932 = column("text CHARACTER SET cp932 COLLATE cp932_bin");
        assert_eq!(MYSQL.literal(&cp932, b"\xff8790:x"), "_cp932 x'8790'");
        assert_eq!(POSTGRES.literal(&column("text"), b"\xff6181"), r"E'\x61\x81'");
        assert_eq!(MYSQL.literal(&cp932, b"\xff')"), "_utf8mb4 x'ff2729'");
    }

    #[test]
    fn an_empty_label_is_found_among_quotes_and_commas() {
        let test = |declared| label_is_exact(&column(declared), "c");
        assert_eq!(test("set('a''',')','')").as_deref(), Some("(c + 0) >> 2 & 1 = 0"));
        assert_eq!(test("enum('','a')").as_deref(), Some("c + 0 <> 0"));
        assert_eq!(test("enum('a,'',b','''')"), None);
    }
}
