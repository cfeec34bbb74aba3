//! The types of MySQL and MariaDB as `information_schema` prints them, with their character sets.

use std::fmt::{self, Display, Formatter};

use super::{MARIADB, MYSQL, MySql};
use crate::sql::{Scanner, TypeGrammar};

/// In the order in which they are printed. The comments are how a catalog marks a way of storing values.
const ATTRIBUTES: [&str; 6] = [
    " unsigned",
    " zerofill",
    " /*M!100301 COMPRESSED*/",
    " /*!100301 COMPRESSED*/",
    " /* mariadb-5.3 */",
    " /* 5.5 binary format */",
];
/// The letter after a backslash, and the character that the two stand for.
const ESCAPES: [(char, char); 4] = [('\\', '\\'), ('0', '\0'), ('n', '\n'), ('r', '\r')];
const CHARACTER_SET: &str = " CHARACTER SET ";

impl TypeGrammar for MySql {
    fn engines(&self) -> Vec<&'static str> {
        vec![MYSQL.engine(), MARIADB.engine()]
    }

    fn column_type(&self, declared: &str) -> Option<String> {
        Scanner::reprint(declared, Type::parse)
    }

    /// Users cannot define types.
    fn user_type_name(&self, _: &str) -> Option<String> {
        None
    }

    fn user_type_definition(&self, _: &str) -> Option<String> {
        None
    }
}

enum Argument {
    Number(i64),
    Label(String),
    /// A label that is not text.
    Bytes(Vec<u8>),
}

impl Argument {
    fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        let bytes = |rest: &mut Scanner<'_>| hex::decode(rest.quoted('\'', &[])?).ok();
        (scanner.number().map(Self::Number))
            .or_else(|| scanner.quoted('\'', &ESCAPES).map(Self::Label))
            .or_else(|| scanner.after("x", bytes).map(Self::Bytes))
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Bytes(bytes) => write!(f, "x'{}'", hex::encode_upper(bytes)),
            Self::Label(label) => {
                let escaped = |c: char| match ESCAPES.iter().find(|(_, meaning)| *meaning == c) {
                    Some((letter, _)) => format!("\\{letter}"),
                    None if c == '\'' => "''".into(),
                    None => c.into(),
                };
                write!(f, "'{}'", label.chars().map(escaped).collect::<String>())
            }
        }
    }
}

struct Type {
    name: String,
    arguments: Vec<Argument>,
    attributes: Vec<&'static str>,
    character_set: Option<String>,
    collation: Option<String>,
}

impl Type {
    pub fn parse(scanner: &mut Scanner<'_>) -> Option<Self> {
        let parsed = Self {
            name: scanner.word()?,
            arguments: scanner.bracketed(",", Argument::parse).unwrap_or_default(),
            attributes: ATTRIBUTES.into_iter().filter(|attribute| scanner.takes(attribute)).collect(),
            character_set: scanner.after(CHARACTER_SET, Scanner::word),
            collation: scanner.after(" COLLATE ", Scanner::word),
        };
        // A target cuts a type at the last of these words, which must not lie within a label.
        let has_the_words = |argument: &Argument| argument.to_string().contains(CHARACTER_SET);
        (parsed.character_set.is_some() || !parsed.arguments.iter().any(has_the_words)).then_some(parsed)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if !self.arguments.is_empty() {
            write!(f, "({})", self.arguments.iter().map(Argument::to_string).collect::<Vec<_>>().join(","))?;
        }
        f.write_str(&self.attributes.concat())?;
        self.character_set.iter().try_for_each(|set| write!(f, "{CHARACTER_SET}{set}"))?;
        self.collation.iter().try_for_each(|collation| write!(f, " COLLATE {collation}"))
    }
}
