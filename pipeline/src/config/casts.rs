//! Casts: rules that choose a column's target type by its source type. The pair of types then implies the conversion.

use rowtide_schemas::TableName;
use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::{CastSet, SpecColumn, ZeroDates};

/// Gives the columns of one source type another type in the target.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CastRule {
    /// The source's type, or a glob. Without a length, it matches any length.
    pub from: String,
    /// A type in the target's SQL; or "enum", or "case-insensitive". Without it, the usual type stays.
    pub to: Option<String>,
    /// Only in the tables that match this name or glob.
    pub table: Option<String>,
    /// Only for the columns that match this name or glob, and for those that refer to them.
    pub column: Option<String>,
    /// What becomes of 0000-00-00.
    pub zero_dates: Option<ZeroDates>,
}

impl CastRule {
    /// Whether its patterns allow it for this column, whatever the column's type.
    pub fn admits(&self, table: &TableName, column: &str) -> bool {
        let matches = |pattern: &str, name: &str| WildMatch::new_case_insensitive(pattern.trim()).matches(name);
        let is_table = |pattern: &String| {
            matches(pattern, &table.name) || pattern.contains('.') && matches(pattern, &table.to_string())
        };
        self.table.as_ref().is_none_or(is_table) && self.column.as_ref().is_none_or(|pattern| matches(pattern, column))
    }

    /// Whether `from` names a type that has one of these `spellings`, which are in lower case.
    pub fn names_type(&self, spellings: &[String]) -> bool {
        let words: Vec<_> = self.from.split_whitespace().collect();
        let from = words.join(" ").to_lowercase().replace(" (", "(").replace("( ", "(").replace(" )", ")");
        let pattern = WildMatch::new(&from.replace(", ", ","));
        spellings.iter().any(|spelling| pattern.matches(spelling))
    }
}

/// An application framework, which is known by the table in which it lists its migrations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Framework {
    pub name: &'static str,
    pub casts: CastSet,
    /// How `casts` is spelt in the settings.
    pub keyword: &'static str,
    pub migrations_table: &'static str,
}

impl Framework {
    const DJANGO: Self =
        Self { name: "Django", casts: CastSet::Django, keyword: "django", migrations_table: "django_migrations" };
    const RAILS: Self =
        Self { name: "Rails", casts: CastSet::Rails, keyword: "rails", migrations_table: "schema_migrations" };

    pub fn of<'t>(tables: impl Iterator<Item = &'t TableName> + Clone) -> Option<Self> {
        let has = |name: &str| tables.clone().any(|table| table.name == name);
        if has(Self::DJANGO.migrations_table) {
            return Some(Self::DJANGO);
        }
        // Other tools have a table named `schema_migrations` too.
        (has(Self::RAILS.migrations_table) && has("ar_internal_metadata")).then_some(Self::RAILS)
    }
}

/// What the rules have settled for one column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cast {
    /// In the target's SQL.
    pub to: Option<String>,
    pub zero_dates: ZeroDateCast,
    /// It undoes another pipeline's cast, and no rule replaces it.
    pub is_inverse: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ZeroDateCast {
    #[default]
    None,
    ToNull,
    FromNull,
}

const MARK: &str = "/* cast";
const TO_NULL: &str = " zero-to-null";
const FROM_NULL: &str = " null-to-zero";
const INVERSE: &str = " inverse";

/// A cast is kept in `target_type`, as the type and an SQL comment. So it is stored with the table's columns, and a
/// change to it is noticed like that of any `type`.
impl SpecColumn {
    pub fn set_cast(&mut self, cast: &Cast) {
        let zero_dates = match cast.zero_dates {
            ZeroDateCast::None => "",
            ZeroDateCast::ToNull => TO_NULL,
            ZeroDateCast::FromNull => FROM_NULL,
        };
        let inverse = if cast.is_inverse { INVERSE } else { "" };
        self.target_type = Some(format!("{}{MARK}{zero_dates}{inverse} */", cast.to.as_deref().unwrap_or_default()));
    }

    pub fn cast(&self) -> Option<Cast> {
        let (_, words) = self.split_at_mark()?;
        let zero_dates = [(TO_NULL, ZeroDateCast::ToNull), (FROM_NULL, ZeroDateCast::FromNull)];
        Some(Cast {
            to: self.chosen_type().map(str::to_owned),
            zero_dates: zero_dates
                .iter()
                .find(|(word, _)| words.contains(word))
                .map_or_else(Default::default, |found| found.1),
            is_inverse: words.contains(INVERSE),
        })
    }

    /// The type that its `type` setting or a cast has chosen.
    pub fn chosen_type(&self) -> Option<&str> {
        match self.split_at_mark() {
            Some((to, _)) => Some(to).filter(|to| !to.is_empty()),
            None => self.target_type.as_deref(),
        }
    }

    pub fn zero_date_cast(&self) -> ZeroDateCast {
        self.cast().unwrap_or_default().zero_dates
    }

    fn split_at_mark(&self) -> Option<(&str, &str)> {
        self.target_type.as_ref()?.strip_suffix(" */")?.rsplit_once(MARK)
    }
}

#[cfg(test)]
mod tests {
    use rowtide_schemas::{Column, Kind};

    use super::*;
    use crate::config::columns::plain;

    #[test]
    fn a_cast_reads_back_whatever_its_type_holds() {
        let source = Column { name: "c".into(), kind: Kind::Date, declared: "date".into(), nullable: true, id: None };
        let mut column = plain(source);
        for to in [None, Some("enum('/* cast inverse */')".to_owned())] {
            for zero_dates in [ZeroDateCast::None, ZeroDateCast::ToNull, ZeroDateCast::FromNull] {
                let cast = Cast { to: to.clone(), zero_dates, is_inverse: false };
                column.set_cast(&cast);
                assert_eq!(column.cast(), Some(cast));
            }
        }
        column.target_type = Some("TEXT".into());
        assert_eq!((column.cast(), column.chosen_type()), (None, Some("TEXT")));
    }

    #[test]
    fn a_type_is_matched_as_people_type_it() {
        let spellings = ["decimal(10,2)".to_owned(), "decimal".to_owned()];
        let matches = |from: &str| CastRule { from: from.into(), ..CastRule::default() }.names_type(&spellings);
        assert!(matches(" DECIMAL ( 10, 2 ) ") && matches("Decimal") && matches("decimal(*,2)"));
        assert!(!matches("decimal(10,3)") && !matches("dec"));
    }
}
