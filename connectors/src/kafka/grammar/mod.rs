//! The SQL that a shape may hold. Whoever can write to the topic of shapes must not be able to run
//! statements in a target, so a consumer parses each type and definition, and uses only what it prints itself.
//!
//! Each server's folder has the grammar of its catalog. What a catalog wrote is printed unchanged.

use rowtide_pipeline::UserType;
use rowtide_schemas::{Column, Kind};

use crate::servers::SERVERS;
use crate::source::SourceFlavor;

fn sources() -> impl Iterator<Item = &'static dyn SourceFlavor> {
    SERVERS.iter().filter_map(|server| server.source.ok())
}

/// The column with its type printed anew, or why it is not one that a server can have.
pub(super) fn column(engine: &str, column: &Column) -> Result<Column, String> {
    let Some(source) = sources().find(|source| source.engines().contains(&engine)) else {
        return Err(format!("it comes from {engine:?}, which is no source that this rowtide knows"));
    };
    match source.column_type(&column.declared) {
        Some(declared) if is_possible(&column.kind) => Ok(Column { declared, ..column.clone() }),
        Some(_) => Err(format!("the column {:?} has the impossible kind {:?}", column.name, column.kind)),
        None => Err(format!("the column {:?} has {:?} for its type", column.name, column.declared)),
    }
}

/// The same for a type that the source's users defined.
pub(super) fn user_type(user_type: &UserType) -> Result<UserType, String> {
    let UserType { name, create, labels } = user_type;
    let statement = |text: &String| {
        sources()
            .find_map(|source| source.user_type_definition(text))
            .ok_or_else(|| format!("the type {name:?} is defined by {text:?}"))
    };
    Ok(UserType {
        name: sources()
            .find_map(|source| source.user_type_name(name))
            .ok_or_else(|| format!("a type is called {name:?}"))?,
        create: create.iter().map(statement).collect::<Result<_, _>>()?,
        labels: labels.clone(),
    })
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
