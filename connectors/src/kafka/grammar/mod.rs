//! The SQL that a shape may hold. Whoever can write to the topic of shapes must not be able to run
//! statements in a target, so a consumer parses each type and definition, and uses only what it prints itself.
//!
//! The grammars are those of the servers' own catalogs, and what a catalog wrote is printed unchanged.

mod mysql;
mod postgres;
mod scanner;

use std::fmt::Display;

use rowtide_pipeline::UserType;
use rowtide_schemas::{Column, Kind};

use self::scanner::Scanner;
use crate::sql::Dialect;

/// The column with its type printed anew, or why it is not one that a server can have.
pub(super) fn column(engine: &str, column: &Column) -> Result<Column, String> {
    let declared = if engine == Dialect::Postgres.engine() {
        reprint(&column.declared, postgres::Type::parse)
    } else {
        reprint(&column.declared, mysql::Type::parse)
    };
    match declared {
        Some(declared) if is_possible(&column.kind) => Ok(Column { declared, ..column.clone() }),
        Some(_) => Err(format!("the column {:?} has the impossible kind {:?}", column.name, column.kind)),
        None => Err(format!("the column {:?} has {:?} for its type", column.name, column.declared)),
    }
}

/// The same for a type that the source's users defined. Only PostgreSQL has those.
pub(super) fn user_type(user_type: &UserType) -> Result<UserType, String> {
    let UserType { name, create, labels } = user_type;
    let statement = |text: &String| {
        reprint(text, postgres::Definition::parse).ok_or_else(|| format!("the type {name:?} is defined by {text:?}"))
    };
    Ok(UserType {
        name: reprint(name, postgres::Name::parse).ok_or_else(|| format!("a type is called {name:?}"))?,
        create: create.iter().map(statement).collect::<Result<_, _>>()?,
        labels: labels.clone(),
    })
}

/// `None` unless `parse` takes all of `text`.
fn reprint<T: Display>(text: &str, parse: fn(&mut Scanner<'_>) -> Option<T>) -> Option<String> {
    let mut scanner = Scanner::new(text);
    parse(&mut scanner).filter(|_| scanner.is_done()).map(|parsed| parsed.to_string())
}

/// A kind's numbers go into the types that a target of another engine chooses, and into sums.
fn is_possible(kind: &Kind) -> bool {
    const MOST_DIGITS: u32 = 1 << 20;
    match kind {
        Kind::Int { bits, .. } => (1..=64).contains(bits),
        Kind::Decimal(Some(digits)) => digits.whole.max(digits.fraction) <= MOST_DIGITS,
        Kind::Time { precision } | Kind::Duration { precision } | Kind::Timestamp { precision, .. } => *precision <= 6,
        Kind::Array { element, .. } => is_possible(element),
        _ => true,
    }
}

#[cfg(test)]
mod tests;
