//! What any target says of a table that is missing, or no longer fits its source. Each supplies its own SQL.

use rowtide_pipeline::{Class, Error};

pub(crate) fn no_table(table: &str) -> Error {
    Error::needs_person(format!("the target has no table {table:?}"), "Run `rowtide sync`, which creates it")
}

pub(crate) fn dropped_or_altered() -> Error {
    Error::new(Class::Changed, "the target table was dropped or altered")
}

pub(crate) fn renamed_column(old: &str, new: &str, rename: &str) -> Error {
    Error::needs_person(format!("the column {old:?} was renamed to {new:?}"), format!("Run on the target: {rename}"))
}

/// Of a table that rowtide may not add the column to.
pub(crate) fn no_column(column: &str, add: &str) -> Error {
    Error::needs_person(
        format!("the target table has no column {column:?}"),
        format!("Leave it out with `exclude_columns`, name its `target`, or run: {add}"),
    )
}

/// `statements` are those that are due, if the message is to show them.
pub(crate) fn ddl_is_off(statements: &[String]) -> Error {
    Error::needs_person(
        "the target needs DDL, which is switched off",
        format!("Have an administrator run what `rowtide schema` prints{}", quoted(&statements.join(" "))),
    )
}

pub(crate) fn ddl_failed(error: Error, statement: &str) -> Error {
    match error.class {
        Class::Transient | Class::Usage => error,
        class => {
            let next_step =
                "Mend that or the column's `type`, or have an administrator run what `rowtide schema` prints";
            let failed = Error::needs_person(error.cause, format!("{next_step}{}", quoted(statement)));
            if class == Class::Changed { failed.classed(class) } else { failed }
        }
    }
}

/// The end of a message that shows `sql`, unless it is too long to read there.
fn quoted(sql: &str) -> String {
    if sql.is_empty() || sql.len() > 1_000 {
        String::new()
    } else {
        format!(": {}", sql.replace("\n  ", " ").replace("\n)", ")"))
    }
}
