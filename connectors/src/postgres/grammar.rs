//! PostgreSQL's types as `format_type` prints them, and the statements that define a user's types.

use std::fmt::{self, Display, Formatter};

use super::{POSTGRES, Postgres};
use crate::sql::{Scanner, TypeGrammar, list};

/// Of two that begin alike, the longer comes first.
const NAMES_OF_SEVERAL_WORDS: [&str; 16] = [
    "bit varying",
    "character varying",
    "double precision",
    "interval year to month",
    "interval day to hour",
    "interval day to minute",
    "interval day to second",
    "interval hour to minute",
    "interval hour to second",
    "interval minute to second",
    "interval year",
    "interval month",
    "interval day",
    "interval hour",
    "interval minute",
    "interval second",
];
const ZONES: [&str; 2] = [" with time zone", " without time zone"];

impl TypeGrammar for Postgres {
    fn engines(&self) -> Vec<&'static str> {
        vec![POSTGRES.engine()]
    }

    fn column_type(&self, declared: &str) -> Option<String> {
        Scanner::reprint(declared, Type::parse)
    }

    fn user_type_name(&self, name: &str) -> Option<String> {
        Scanner::reprint(name, Name::parse)
    }

    fn user_type_definition(&self, statement: &str) -> Option<String> {
        Scanner::reprint(statement, Definition::parse)
    }
}

enum Identifier {
    Bare(String),
    Quoted(String),
}

impl Identifier {
    fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        scanner.word().map(Self::Bare).or_else(|| scanner.quoted('"', &[]).map(Self::Quoted))
    }
}

impl Display for Identifier {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bare(word) => f.write_str(word),
            Self::Quoted(name) => POSTGRES.name(name).fmt(f),
        }
    }
}

enum Name {
    Words(&'static str),
    Plain(Identifier),
    InSchema(Identifier, Identifier),
}

impl Name {
    pub fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        if let Some(words) = scanner.one_of(&NAMES_OF_SEVERAL_WORDS) {
            return Some(Self::Words(words));
        }
        let first = Identifier::parse(scanner)?;
        Some(match scanner.after(".", Identifier::parse) {
            Some(name) => Self::InSchema(first, name),
            None => Self::Plain(first),
        })
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Words(words) => f.write_str(words),
            Self::Plain(name) => name.fmt(f),
            Self::InSchema(schema, name) => write!(f, "{schema}.{name}"),
        }
    }
}

/// As in `numeric(6,-2)` and `geometry(Point,4326)`.
enum Modifier {
    Number(i64),
    Word(Identifier),
}

impl Modifier {
    fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        scanner.number().map(Self::Number).or_else(|| Identifier::parse(scanner).map(Self::Word))
    }
}

impl Display for Modifier {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Word(word) => word.fmt(f),
        }
    }
}

struct Type {
    name: Name,
    modifiers: Vec<Modifier>,
    zone: &'static str,
    is_array: bool,
}

impl Type {
    pub fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        Some(Self {
            name: Name::parse(scanner)?,
            modifiers: scanner.bracketed(",", Modifier::parse).unwrap_or_default(),
            zone: scanner.one_of(&ZONES).unwrap_or_default(),
            is_array: scanner.takes("[]"),
        })
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        if !self.modifiers.is_empty() {
            write!(f, "({})", self.modifiers.iter().map(Modifier::to_string).collect::<Vec<_>>().join(","))?;
        }
        write!(f, "{}{}", self.zone, if self.is_array { "[]" } else { "" })
    }
}

/// None of these holds an expression or names a function, so none runs code that the message chose.
enum Definition {
    Schema(Identifier),
    Extension { name: Identifier, schema: Option<Identifier> },
    Domain { name: Name, base: Type },
    Enum { name: Name, labels: Vec<String> },
    Composite { name: Name, fields: Vec<(Identifier, Type)> },
    Range { name: Name, subtype: Type, collation: Option<Name>, multirange: Option<Name> },
}

impl Definition {
    pub fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        let definition = scanner
            .after("CREATE SCHEMA IF NOT EXISTS ", |rest| Identifier::parse(rest).map(Self::Schema))
            .or_else(|| scanner.after("CREATE EXTENSION IF NOT EXISTS ", Self::extension))
            .or_else(|| scanner.after("CREATE DOMAIN ", Self::domain))
            .or_else(|| scanner.after("CREATE TYPE ", Self::user_type))?;
        scanner.expect(";").map(|()| definition)
    }

    fn extension(scanner: &mut Scanner<'_>) -> Option<Self> {
        let name = Identifier::parse(scanner)?;
        let schema = scanner.after(" SCHEMA ", Identifier::parse);
        scanner.expect(" CASCADE").map(|()| Self::Extension { name, schema })
    }

    fn domain(scanner: &mut Scanner<'_>) -> Option<Self> {
        Some(Self::Domain { name: Name::parse(scanner)?, base: scanner.after(" AS ", Type::parse)? })
    }

    fn user_type(scanner: &mut Scanner<'_>) -> Option<Self> {
        let name = Name::parse(scanner)?;
        scanner.expect(" AS ")?;
        if scanner.takes("ENUM ") {
            let label = |rest: &mut Scanner<'_>| rest.after("E", |rest| rest.quoted('\'', &[('\\', '\\')]));
            return Some(Self::Enum { name, labels: scanner.bracketed(", ", label)? });
        }
        if let Some(subtype) = scanner.after("RANGE (subtype = ", Type::parse) {
            let collation = scanner.after(", collation = ", Name::parse);
            let multirange = scanner.after(", multirange_type_name = ", Name::parse);
            return scanner.expect(")").map(|()| Self::Range { name, subtype, collation, multirange });
        }
        let field = |rest: &mut Scanner<'_>| Some((Identifier::parse(rest)?, rest.after(" ", Type::parse)?));
        Some(Self::Composite { name, fields: scanner.bracketed(", ", field)? })
    }
}

impl Display for Definition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schema(name) => write!(f, "CREATE SCHEMA IF NOT EXISTS {name};"),
            Self::Extension { name, schema } => {
                let schema = schema.as_ref().map(|schema| format!(" SCHEMA {schema}")).unwrap_or_default();
                write!(f, "CREATE EXTENSION IF NOT EXISTS {name}{schema} CASCADE;")
            }
            Self::Domain { name, base } => write!(f, "CREATE DOMAIN {name} AS {base};"),
            Self::Enum { name, labels } => {
                let labels = list(labels.iter().map(|label| POSTGRES.text(label)));
                write!(f, "CREATE TYPE {name} AS ENUM ({labels});")
            }
            Self::Composite { name, fields } => {
                let fields = list(fields.iter().map(|(field, of)| format!("{field} {of}")));
                write!(f, "CREATE TYPE {name} AS ({fields});")
            }
            Self::Range { name, subtype, collation, multirange } => {
                write!(f, "CREATE TYPE {name} AS RANGE (subtype = {subtype}")?;
                collation.iter().try_for_each(|collation| write!(f, ", collation = {collation}"))?;
                multirange.iter().try_for_each(|multirange| write!(f, ", multirange_type_name = {multirange}"))?;
                f.write_str(");")
            }
        }
    }
}
