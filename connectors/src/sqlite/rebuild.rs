//! Changing a column's type or letting it be NULL. `ALTER TABLE` can do neither, so the table is copied into a new one.

use super::SQLITE;
use super::definition::{Definition, has_keyword, has_row_ids, on_one_line};
use crate::sink::{Alteration, Existing, Names};
use crate::sql::list;

/// One script makes all changes to columns. It comes first, as it is written from the table's present definition.
pub(super) fn statements(names: &Names, existing: &Existing, alterations: Vec<Alteration>) -> Vec<String> {
    let (create, dependents) = existing.definition.split_first().map_or(("", &[][..]), |(sql, rest)| (sql, rest));
    let definition = Definition::parse(create);
    let position = |name: &str| existing.columns.iter().take_while(|found| found.column.name != name).count();
    let mut edits = Vec::new();
    let mut statements = Vec::new();
    for alteration in alterations {
        match alteration {
            Alteration::Statement(statement) => statements.push(statement),
            Alteration::Retype(target, to) => edits.extend(definition.retype(position(&target.column.name), &to)),
            Alteration::MakeNullable(target) => edits.extend(definition.make_nullable(position(&target.column.name))),
        }
    }
    if !edits.is_empty() {
        statements.insert(0, script(names, existing, &definition.edited(edits), dependents));
    }
    statements
}

/// The two pragmas keep views, triggers and foreign keys pointing at the table's name, and not at the old table.
///
/// A person may paste this into SQLite's shell, which after an error goes on with the next line. So it is one line, and
/// the old table is never dropped after a failed copy.
fn script(names: &Names, existing: &Existing, create: &str, dependents: &[String]) -> String {
    let stored = existing.columns.iter().filter(|target| !target.generated);
    // A full-text index knows rows by their ids. Listed first, the id gives way to a column that is its alias.
    let is_free = |name: &&str| existing.column(SQLITE, name).is_none();
    let row_id = ["_rowid_", "rowid", "oid"].into_iter().find(is_free).filter(|_| has_row_ids(create));
    let columns =
        list(row_id.into_iter().chain(stored.map(|target| &*target.column.name)).map(|name| SQLITE.name(name)));
    let table = &names.quoted;
    let counter = if has_keyword(create, "AUTOINCREMENT") { keep_counter(&names.table) } else { String::new() };
    let dependents: String = dependents.iter().map(|statement| format!("{}; ", on_one_line(statement))).collect();
    format!(
        "PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON; SAVEPOINT rowtide_rebuild; \
         ALTER TABLE {table} RENAME TO _rowtide_rebuilt; {}; \
         INSERT OR ROLLBACK INTO {table} ({columns}) SELECT {columns} FROM _rowtide_rebuilt; {counter}\
         DROP TABLE _rowtide_rebuilt; {dependents}RELEASE rowtide_rebuild; PRAGMA legacy_alter_table = OFF;",
        on_one_line(create)
    )
}

/// Hands the old table's highest number to the new one, so that a deleted row's id is not used again.
fn keep_counter(table: &str) -> String {
    let is_table = format!("name = {} COLLATE NOCASE", SQLITE.text(table));
    format!(
        "DELETE FROM sqlite_sequence WHERE {is_table}; \
         UPDATE sqlite_sequence SET name = (SELECT name FROM sqlite_schema WHERE type = 'table' AND {is_table}) \
         WHERE name = '_rowtide_rebuilt'; "
    )
}
