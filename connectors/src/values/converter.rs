//! A source column paired with its target column.

use std::borrow::Cow;

use rowtide_pipeline::{Misfit, SpecColumn, ZeroDateCast};
use rowtide_schemas::{Cell, Column, Kind, Number};

use super::capacity::is_number;
use super::json::{self, Json};
use super::{
    ColumnCapacity, Conversion, Fit, Fitted, Unfit, ValueRules, array, exact, json_numbers, numbers, respelt, text,
    times,
};
use crate::sql::Inexact;

#[derive(Debug)]
pub(crate) struct ColumnConverter {
    pub rules: &'static dyn ValueRules,
    pub source: Kind,
    pub target: Column,
    pub capacity: ColumnCapacity,
    pub misfit: Misfit,
    pub is_key: bool,
    /// The server converts all text to an encoding of its own, which may refuse a character or take it for another.
    pub is_transcoded: bool,
    pub conversion: Option<Conversion>,
    pub zero_dates: ZeroDateCast,
}

impl ColumnConverter {
    pub fn between(
        rules: &'static dyn ValueRules,
        source: &SpecColumn,
        target: &Column,
        capacity: ColumnCapacity,
        is_key: bool,
    ) -> Self {
        let conversion = Conversion::between(source, target, &capacity);
        let kind = source.source.kind.clone();
        let plain = Self::new(rules, kind, target.clone(), capacity.clone(), source.misfit, is_key);
        Self {
            capacity: if conversion.is_some() { capacity } else { plain.capacity.clone() },
            conversion,
            zero_dates: source.zero_date_cast(),
            ..plain
        }
    }

    fn new(
        rules: &'static dyn ValueRules,
        source: Kind,
        mut target: Column,
        capacity: ColumnCapacity,
        misfit: Misfit,
        is_key: bool,
    ) -> Self {
        let capacity = match capacity {
            _ if capacity.takes_own_type_of(&source) => {
                target.kind = ColumnCapacity::stored_kind(&source);
                ColumnCapacity::of(&target.kind)
            }
            _ if capacity.understands(&source) => capacity,
            _ => ColumnCapacity::Parsed,
        };
        Self {
            rules,
            source,
            target,
            capacity,
            misfit,
            is_key,
            is_transcoded: false,
            conversion: None,
            zero_dates: ZeroDateCast::None,
        }
    }

    /// What to write for `cell`, after the column's rule for values that do not fit. `None` is NULL.
    pub fn fit<'a>(&self, cell: Cell<'a>) -> Result<Option<Fitted<'a>>, String> {
        let cell = cell.filter(|cell| self.zero_dates != ZeroDateCast::ToNull || !times::is_zero_date(cell));
        match cell.map(|cell| self.fit_exactly(cell)) {
            None if self.target.nullable => Ok(None),
            None if self.zero_dates == ZeroDateCast::FromNull => self.fit(Some(times::ZERO_DATE)),
            None => Err("the value is NULL, and the target column is NOT NULL".into()),
            Some(Ok(fitted)) => Ok(Some(fitted)),
            Some(Err(unfit)) => self.substitute(unfit),
        }
    }

    /// What the column's rule writes in place of a value that does not fit.
    pub fn substitute<'a>(&self, unfit: Unfit) -> Result<Option<Fitted<'a>>, String> {
        match (self.misfit, unfit.nearest) {
            (Misfit::Clamp, Some(nearest)) => Ok(Some(Fitted { value: Cow::Owned(nearest), doubtful: false })),
            _ if self.nulls_misfits() => Ok(None),
            _ => Err(self.refusal(&unfit.why)),
        }
    }

    /// `fitted`, in the spelling that the server is likeliest to keep.
    pub fn for_sending<'a>(&self, fitted: Fitted<'a>) -> Fitted<'a> {
        if !fitted.doubtful
            || !self.rules.limits().parses_json_scalars
            || !matches!(self.capacity, ColumnCapacity::Json { .. })
        {
            return fitted;
        }
        Fitted { value: json_numbers::respelt(&String::from_utf8_lossy(&fitted.value)).into_bytes().into(), ..fitted }
    }

    pub fn nulls_misfits(&self) -> bool {
        self.misfit == Misfit::Null && self.target.nullable
    }

    pub fn refusal(&self, why: &str) -> String {
        let rule = if self.is_key { "" } else { " or a `misfit` rule" };
        let bare = self.rules.short_type(&self.target.declared);
        format!("{why} (the target column is {bare}). Mend the value, or give the column another `type`{rule}")
    }

    pub fn fit_exactly<'a>(&self, cell: &'a [u8]) -> Fit<'a> {
        let fitted = self.fit_type(cell)?;
        // JSON can spell any character in ASCII.
        let is_beyond_ascii = |text: &[u8]| !text.is_ascii() || memchr::memmem::find(text, b"\\u").is_some();
        let may_change = self.is_transcoded && self.target.kind != Kind::Bytes && is_beyond_ascii(&fitted.value);
        Ok(fitted.doubted(may_change))
    }

    fn fit_type<'a>(&self, cell: &'a [u8]) -> Fit<'a> {
        let (kind, server) = (&self.source, self.rules.limits());
        let cell = Inexact::parse(kind, cell).map_or(Ok(cell), |inexact| {
            inexact
                .cell_for(self.rules, &self.target, self.capacity == ColumnCapacity::Everything, self.is_key)
                .map_err(Unfit::because)
        })?;
        if let Some(conversion) = self.conversion {
            return conversion.apply(cell, &self.capacity, self.is_key);
        }
        let text = match self.capacity {
            ColumnCapacity::Everything => return exact(cell),
            // A key is looked up by its one spelling, so a column that keeps any spelling must be given that one.
            _ if self.is_key && self.keeps_spelling() && *kind.key_form(cell) != *cell => {
                let form = kind.key_form(cell);
                let Fitted { value, doubtful } = self.fit_type(&form)?;
                return Ok(Fitted { value: Cow::Owned(value.into_owned()), doubtful });
            }
            ColumnCapacity::Bytes { most, fixed } => return text::bytes(cell, most, fixed),
            _ => std::str::from_utf8(cell).map_err(|_| Unfit::because("the bytes are not UTF-8 text"))?,
        };
        match &self.capacity {
            ColumnCapacity::Int(range) => numbers::int(text, range),
            ColumnCapacity::Year => numbers::year(text),
            ColumnCapacity::Decimal(digits) => numbers::decimal(text, *digits, server),
            ColumnCapacity::Float { single, rounds } => {
                Ok(numbers::float(text, kind, *single, server)?.doubted(*rounds))
            }
            ColumnCapacity::Text(limits) => text::text(text, kind, *limits, server),
            ColumnCapacity::Uuid => text::uuid(text),
            ColumnCapacity::Date => times::date(text, server),
            ColumnCapacity::Timestamp { precision, narrow } => times::timestamp(text, *precision, *narrow, server),
            ColumnCapacity::Time { precision } => times::time_of_day(text, *precision),
            ColumnCapacity::Duration { precision } => times::duration(text, *precision),
            ColumnCapacity::Json { verbatim } => self.json(text, *verbatim).map_err(Unfit::because),
            ColumnCapacity::Array { element, delimiter } => {
                Ok(respelt(array::from_json(text, element, *delimiter).map_err(Unfit::because)?)?.doubted(true))
            }
            ColumnCapacity::NumberOrText if is_number(kind) => numbers::integer_or_double(text, kind, server),
            ColumnCapacity::NumberOrText => exact(text),
            ColumnCapacity::Everything
            | ColumnCapacity::Bytes { .. }
            | ColumnCapacity::Untyped
            | ColumnCapacity::Parsed => Ok(exact(text)?.doubted(true)),
        }
    }

    fn keeps_spelling(&self) -> bool {
        match self.capacity {
            ColumnCapacity::Text(_) | ColumnCapacity::Bytes { .. } | ColumnCapacity::Parsed => true,
            ColumnCapacity::NumberOrText => !is_number(&self.source),
            _ => false,
        }
    }

    fn json<'a>(&self, text: &'a str, verbatim: bool) -> Result<Fitted<'a>, String> {
        let (text, kind) = match &self.source {
            Kind::Array { element, delimiter } => (Cow::Owned(array::to_json(text, element, *delimiter)?), &**element),
            kind => (Cow::Borrowed(text), kind),
        };
        let is_plain_text = matches!(self.source, Kind::Text { .. });
        if !verbatim && (is_plain_text || *kind == Kind::Json { verbatim: true }) {
            Json::parse(&text)?;
        } else if is_plain_text {
            json::read::<serde::de::IgnoredAny>(&text)?;
        }
        let doubtful = json_numbers::admit(&text, self.rules.limits())?;
        let value = match text {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        };
        Ok(Fitted { value, doubtful })
    }

    /// Whether `held`, read from the target, is what writing `cell` should have left there.
    pub fn agrees(&self, cell: Cell<'_>, held: Cell<'_>) -> bool {
        match (self.fit(cell), held) {
            (Ok(None), None) => true,
            (Ok(Some(fitted)), Some(held)) => *fitted.value == *held || self.means(cell, &fitted.value, held),
            (Ok(Some(fitted)), None) => fitted.doubtful && self.nulls_misfits(),
            (Ok(None), Some(held)) => self.zero_dates == ZeroDateCast::FromNull && times::is_zero_date(held),
            (Err(_), _) => false,
        }
    }

    fn means(&self, cell: Cell<'_>, written: &[u8], held: &[u8]) -> bool {
        if let Some(conversion @ Conversion::ToInterval { .. }) = self.conversion {
            return conversion.undo(held).as_deref() == cell;
        }
        let (Ok(written), Ok(held)) = (std::str::from_utf8(written), std::str::from_utf8(held)) else { return false };
        let form = |text: &str| self.target.kind.key_form(text.as_bytes()).into_owned();
        match &self.capacity {
            ColumnCapacity::Int(_)
            | ColumnCapacity::Year
            | ColumnCapacity::Decimal(_)
            | ColumnCapacity::NumberOrText => {
                Number::parse(written).is_some_and(|written| Number::parse(held) == Some(written))
            }
            ColumnCapacity::Float { .. } => form(written) == form(held),
            ColumnCapacity::Text(limits) => limits.pads && written.trim_end_matches(' ') == held.trim_end_matches(' '),
            ColumnCapacity::Json { .. } if self.source_holds_floats() => json::has_the_same_floats(written, held),
            ColumnCapacity::Json { verbatim } => {
                let kept_as_typed = *verbatim && self.source == Kind::Json { verbatim: true };
                !kept_as_typed && json::means_the_same(written, held)
            }
            ColumnCapacity::Array { element, delimiter } => array::to_json(held, element, *delimiter)
                .is_ok_and(|held| json::means_the_same(&String::from_utf8_lossy(cell.unwrap_or_default()), &held)),
            _ => false,
        }
    }

    fn source_holds_floats(&self) -> bool {
        matches!(&self.source, Kind::Array { element, .. } if matches!(**element, Kind::Float32 | Kind::Float64))
    }

    /// Whether [`key_part`](Self::key_part) undoes [`fit_exactly`](Self::fit_exactly).
    pub fn can_be_key(&self) -> bool {
        match (&self.capacity, &self.source) {
            _ if self.conversion.is_some() => true,
            (ColumnCapacity::Float { .. }, kind) => matches!(kind, Kind::Float32 | Kind::Float64),
            (ColumnCapacity::Date, kind) => *kind == Kind::Date,
            (ColumnCapacity::Timestamp { .. }, kind) => *kind != Kind::Date,
            (ColumnCapacity::Text(limits), Kind::Text { padded, .. }) => {
                *padded || !limits.pads || !self.rules.limits().prints_padding
            }
            (ColumnCapacity::Json { .. } | ColumnCapacity::Array { .. }, _) => false,
            (ColumnCapacity::Parsed, kind) => {
                !self.rules.limits().lookups_parse_strictly || matches!(kind, Kind::Bits { .. } | Kind::Duration { .. })
            }
            _ => true,
        }
    }

    /// The part of a [`Key`](rowtide_schemas::Key) that the target's value `held` stands for.
    pub fn key_part(&self, held: &[u8]) -> Vec<u8> {
        if let Some(conversion) = self.conversion {
            return conversion.undo(held).unwrap_or_else(|| held.to_vec());
        }
        match (&self.source, &self.capacity) {
            (Kind::Text { length: Some(length), padded: true }, ColumnCapacity::Text(limits)) if limits.pads => {
                let (text, width) = (String::from_utf8_lossy(held), *length as usize);
                let text = text.trim_end_matches(' ');
                [text, &" ".repeat(width.saturating_sub(text.chars().count()))].concat().into_bytes()
            }
            _ => self.source.key_form(&self.target.kind.key_form(held)).into_owned(),
        }
    }

    /// Whether the two servers put this column's values in one order.
    pub fn keeps_order(&self) -> bool {
        match self.capacity {
            // MariaDB orders its own type in another way.
            _ if self.conversion.is_some() && self.target.kind == Kind::Other => false,
            ColumnCapacity::Text(_) | ColumnCapacity::Bytes { .. } => matches!(self.source, Kind::Uuid | Kind::Bytes),
            ColumnCapacity::NumberOrText | ColumnCapacity::Parsed => false,
            _ => self.source.has_one_order(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rowtide_schemas::Digits;

    use super::*;
    use crate::mysql::{MARIADB, MYSQL};
    use crate::postgres::POSTGRES;
    use crate::values::{TextLimits, is_value_of};

    const LIMITS: TextLimits = TextLimits { chars: 3, bytes: 5, pads: true, unicode: false };

    fn converters() -> Vec<ColumnConverter> {
        let kinds = [
            Kind::Bool,
            Kind::Int { bits: 64, unsigned: true },
            Kind::Decimal(None),
            Kind::Decimal(Some(Digits { whole: 2, fraction: 1 })),
            Kind::Float32,
            Kind::Float64,
            Kind::Text { length: Some(3), padded: true },
            Kind::Bytes,
            Kind::Uuid,
            Kind::Date,
            Kind::Time { precision: 0 },
            Kind::Duration { precision: 2 },
            Kind::Timestamp { precision: 6, zoned: true },
            Kind::Json { verbatim: true },
            Kind::Json { verbatim: false },
            Kind::Array { element: Box::new(Kind::Float64), delimiter: ',' },
            Kind::Other,
        ];
        let special = [
            ColumnCapacity::Everything,
            ColumnCapacity::Year,
            ColumnCapacity::NumberOrText,
            ColumnCapacity::Untyped,
            ColumnCapacity::Text(LIMITS),
            ColumnCapacity::Bytes { most: 16, fixed: true },
            ColumnCapacity::Timestamp { precision: 0, narrow: true },
            ColumnCapacity::Timestamp { precision: 2, narrow: false },
            ColumnCapacity::Int(1..=99),
        ];
        let mut converters = Vec::new();
        for capacity in kinds.iter().map(ColumnCapacity::of).chain(special) {
            for kind in kinds.iter().filter(|kind| capacity.understands(kind)) {
                for (dialect, is_key) in [(POSTGRES, true), (MYSQL, false), (MARIADB, true)] {
                    let target = Column {
                        name: "c".into(),
                        kind: kind.clone(),
                        declared: String::new(),
                        nullable: true,
                        id: None,
                    };
                    converters.push(ColumnConverter::new(
                        dialect.0,
                        kind.clone(),
                        target,
                        capacity.clone(),
                        Misfit::Clamp,
                        is_key,
                    ));
                }
            }
        }
        converters
    }

    fn any_cell() -> impl Strategy<Value = Vec<u8>> {
        let texts = prop_oneof![
            r"-?[09]{0,3}\.?[09é]{0,3}(e-?(9|400|2000000000))?|NaN|-?Infinity",
            r"(2024-02-29|0000-00-00|2024-02-2é|12000-1|-?infinity)?( ?24:00:00| ?1é:)?(\.[05é]{0,8})?( BC)?",
            r#"(NULL|null|1e9|[\[\]{}",:\\ \x00é🌊]){0,10}"#,
        ];
        prop_oneof![4 => texts.prop_map(String::into_bytes), 1 => prop::collection::vec(any::<u8>(), 0..20)]
    }

    fn nearly_plain() -> impl Strategy<Value = Vec<u8>> {
        let texts = prop_oneof![
            r"[0-9]{0,3}(\.[05]{0,2})?|[19]{17,21}",
            r"[a \\\t\x00é]{0,4}",
            r"2024-02-29[ T]23:59:5[09](\.[05]{0,7})?( BC)?",
        ];
        texts.prop_map(String::into_bytes)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_plain_value_passes_every_check(cell in prop_oneof![any_cell(), nearly_plain()]) {
            for converter in converters().iter().filter(|converter| converter.is_plain(&cell)) {
                prop_assert_eq!(converter.fit_exactly(&cell), exact(&cell), "{:?}", converter);
                prop_assert!(!cell.iter().any(|byte| b"\\\t\n\r".contains(byte)));
            }
        }

        #[test]
        fn any_cell_in_any_column_neither_panics_nor_swells(cell in any_cell()) {
            for converter in converters() {
                is_value_of(&converter.source, converter.rules.limits(), &cell);
                converter.agrees(Some(&cell), Some(&cell));
                let sent = converter.fit(Some(&cell)).ok().flatten().map_or(0, |fitted| converter.for_sending(fitted).value.len());
                prop_assert!(sent.max(converter.key_part(&cell).len()) <= 32 + 20 * cell.len(), "{converter:?}");
            }
        }
    }
}
