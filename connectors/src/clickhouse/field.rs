//! A source column paired with its ClickHouse column. The server alters a value that does not fit without a word, so
//! every such value is refused here.

use std::borrow::Cow;

use rowtide_pipeline::{Misfit, SpecColumn};
use rowtide_schemas::{Cell, Column, Kind};

use super::binary::{self, NOT_NULL, NULL};
use super::server::Server;
use super::types::{Base, Type};
use crate::postgres::POSTGRES;
use crate::values::{
    Calendar, ColumnCapacity, ColumnConverter, Fitted, Limits, Token, Unfit, ValueRules, shown, tokens,
};

const LIMITS: Limits = Limits {
    nan: true,
    infinity: true,
    negative_zero: true,
    may_alter_tiny_floats: false,
    nul_in_text: true,
    surrogates_in_text: false,
    prints_padding: false,
    calendar: Calendar::FourDigitYears,
    json_levels: None,
    parses_json_scalars: false,
    reparses_own_values: false,
    lookups_parse_strictly: false,
};

struct Rules;

impl ValueRules for Rules {
    fn limits(&self) -> &'static Limits {
        &LIMITS
    }

    fn has_legacy_characters(&self, _: &Column) -> bool {
        false
    }

    fn has_labels(&self, _: &Column) -> bool {
        false
    }

    fn short_type<'a>(&self, declared: &'a str) -> &'a str {
        declared
    }
}

pub(super) struct Field {
    pub of: Type,
    pub converter: ColumnConverter,
    /// The first and the last second that the server shows correctly in this type.
    span: Option<[&'static str; 2]>,
    /// For an array.
    element: Option<Box<Field>>,
    /// The source's cells need no respelling, so one that the encoder takes needs no other check.
    is_direct: bool,
}

impl Field {
    /// Fails with the reason if no value of `source` could be put into the type.
    pub fn new(server: &Server, source: &SpecColumn, of: Type, is_key: bool) -> Result<Self, String> {
        let from = &source.source.kind;
        let element = match (&of.base, from) {
            (Base::Array(_), _) if is_key => {
                return Err("an array cannot be a key, unless it is kept as a String".into());
            }
            (Base::Array(inner), Kind::Array { element, .. }) => {
                let mut part = SpecColumn { misfit: Misfit::Park, ..source.clone() };
                if !matches!(inner.base, Base::Array(_)) {
                    part.source.kind = (**element).clone();
                }
                Some(Box::new(Self::new(server, &part, (**inner).clone(), false)?))
            }
            (Base::Array(_), _) => return Err("only an array can fill an array".into()),
            _ => None,
        };
        let zone = of.zone().unwrap_or(&server.zone);
        let is_instant = matches!(from, Kind::Timestamp { zoned: true, .. });
        if of.base.has_time_of_day() && !is_instant && !matches!(zone, "UTC" | "Etc/UTC") {
            return Err(format!(
                "its values have no time zone, and would be shifted to {zone}; name 'UTC' in the type"
            ));
        }
        let kind = of.base.kind(from);
        let capacity = match of.base {
            Base::Array(_) => ColumnCapacity::Everything,
            Base::FixedString(bytes) => ColumnCapacity::Bytes { most: bytes as u64, fixed: true },
            _ => ColumnCapacity::of(&kind),
        };
        let target =
            Column { name: source.target.clone(), kind, declared: of.to_string(), nullable: of.nullable, id: None };
        let converter = ColumnConverter::between(&Rules, source, &target, capacity, is_key);
        if is_key && (!converter.can_be_key() || of.nullable) {
            return Err("it cannot identify the source's rows".into());
        }
        let is_natural = matches!(
            (from, &of.base),
            (Kind::Bool, Base::Bool)
                | (Kind::Int { .. }, Base::Int { .. })
                | (Kind::Decimal(_), Base::Decimal(_))
                | (Kind::Text { .. } | Kind::Json { .. } | Kind::Bytes | Kind::Other, Base::String)
                | (Kind::Uuid, Base::Uuid)
                | (Kind::Date, Base::Date32)
                | (Kind::Timestamp { .. }, Base::DateTime64 { .. })
        );
        Ok(Self {
            span: server.span_of(&of.base),
            element,
            is_direct: is_natural && converter.conversion.is_none(),
            of,
            converter,
        })
    }

    /// Appends what to store for `cell`, after the column's rule for values that do not fit.
    /// After a failure, `out` may end in part of a value.
    pub fn push(&self, out: &mut Vec<u8>, cell: Cell<'_>) -> Result<(), String> {
        let start = out.len();
        let is_whole = |cell: &&[u8]| {
            self.of.base != Base::String
                || self.converter.source == Kind::Bytes
                || cell.is_ascii()
                || str::from_utf8(cell).is_ok()
        };
        if cell.filter(|_| self.is_direct).filter(is_whole).is_some_and(|cell| self.push_exactly(out, cell).is_ok()) {
            return Ok(());
        }
        let mut fitted = match cell {
            None if self.element.is_some() => self
                .converter
                .substitute(Unfit::because("the array is NULL, which no ClickHouse array can be").near("{}")),
            cell => self.converter.fit(cell),
        }?;
        // The nearest value of a type is always within it, so this ends.
        loop {
            out.truncate(start);
            let Some(value) = &fitted else {
                out.push(NULL);
                return Ok(());
            };
            match self.push_checked(out, value) {
                Ok(()) => return Ok(()),
                Err(unfit) => fitted = self.converter.substitute(unfit)?,
            }
        }
    }

    /// As [`push`](Self::push), for a part of a key. That must come back as the same key, or two rows could become one.
    pub fn push_key(&self, out: &mut Vec<u8>, part: &[u8]) -> Result<(), String> {
        let start = out.len();
        self.push(out, Some(part))?;
        if self.is_direct {
            return Ok(());
        }
        let back = self.key_part(&out[start..]);
        let is_float = matches!(self.of.base, Base::Float32 | Base::Float64);
        if back != *self.converter.source.key_form(part) || is_float && matches!(&back[..], b"NaN" | b"-0e0") {
            let part = shown(&String::from_utf8_lossy(part));
            return Err(self.converter.refusal(&format!("the key {part:?} could not be told from others")));
        }
        Ok(())
    }

    /// The part of a key that the stored `value` stands for.
    pub fn key_part(&self, value: &[u8]) -> Vec<u8> {
        self.converter.key_part(&binary::cell_of(&self.of, value).unwrap_or_default())
    }

    /// Whether the source and ClickHouse put its values in one order.
    pub fn keeps_order(&self) -> bool {
        // ClickHouse sorts a UUID by its second half first.
        self.converter.keeps_order() && !matches!(self.of.base, Base::Uuid | Base::Enum { .. })
    }

    fn push_checked(&self, out: &mut Vec<u8>, Fitted { value, doubtful }: &Fitted<'_>) -> Result<(), Unfit> {
        let start = out.len();
        self.push_exactly(out, value)?;
        if *doubtful && binary::cell_of(&self.of, &out[start..]).is_none_or(|back| back != **value) {
            let value = shown(&String::from_utf8_lossy(value));
            return Err(Unfit::because(format!("{value:?} would be stored in another spelling")));
        }
        Ok(())
    }

    fn push_exactly(&self, out: &mut Vec<u8>, cell: &[u8]) -> Result<(), Unfit> {
        let unfit = |why: &str| Unfit::because(format!("{:?} {why}", shown(&String::from_utf8_lossy(cell))));
        if let Kind::Array { delimiter, .. } = self.converter.source
            && self.element.is_some()
        {
            let text = str::from_utf8(cell).map_err(|_| unfit("is not UTF-8 text"))?;
            let mut tokens = tokens(text, delimiter);
            if tokens.next() != Some(Token::Open) {
                return Err(unfit("does not start at index 1, as every ClickHouse array does"));
            }
            return self.push_elements(out, &mut tokens).map_err(Unfit::because);
        }
        if let Some([first, last]) = self.span {
            let second = &cell[..cell.len().min(last.len())];
            let bound =
                if second < first.as_bytes() { Some(first) } else { (second > last.as_bytes()).then_some(last) };
            if let Some(bound) = bound {
                return Err(unfit("is out of range").near(bound));
            }
        }
        out.extend(self.of.nullable.then_some(NOT_NULL));
        binary::push_value(out, &self.of.base, cell).ok_or_else(|| unfit("is no value of the column's type"))
    }

    /// Appends the array whose opening brace has just been taken from `tokens`.
    fn push_elements(&self, out: &mut Vec<u8>, tokens: &mut impl Iterator<Item = Token>) -> Result<(), String> {
        const DIMENSIONS: &str = "the array has another number of dimensions than its column";
        let element = self.element.as_ref().ok_or(DIMENSIONS)?;
        let (mut count, mut values) = (0, Vec::new());
        loop {
            match tokens.next().ok_or("the array is not closed")? {
                Token::Close => break,
                Token::Delimiter => continue,
                Token::Open => element.push_elements(&mut values, tokens)?,
                _ if element.element.is_some() => return Err(DIMENSIONS.into()),
                Token::Null if element.of.nullable => values.push(NULL),
                Token::Null => return Err("the array holds a NULL".into()),
                Token::Element(text) => {
                    let cell: Cow<'_, [u8]> = POSTGRES.decode(&element.converter.source, text.as_bytes());
                    let fitted = element.converter.fit_exactly(&cell);
                    fitted.and_then(|fitted| element.push_checked(&mut values, &fitted)).map_err(|unfit| unfit.why)?;
                }
            }
            count += 1;
        }
        binary::push_length(out, count);
        out.append(&mut values);
        Ok(())
    }
}
