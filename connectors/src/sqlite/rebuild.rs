//! Changing a column's type or letting it be NULL. `ALTER TABLE` can do neither, so the table is copied into a new one.

use super::SQLITE;
use super::definition::Definition;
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

/// The two pragmas keep views, triggers and foreign keys pointing at the table's name, and not at the old table. A person
/// may run this in a shell that goes on after an error, so a failed copy rolls back before the old table is dropped.
fn script(names: &Names, existing: &Existing, create: &str, dependents: &[String]) -> String {
    let stored = existing.columns.iter().filter(|target| !target.generated);
    let columns = list(stored.map(|target| SQLITE.name(&target.column.name)));
    let table = &names.quoted;
    // The line break ends any comment that a statement ends with.
    let dependents: String = dependents.iter().map(|statement| format!("{statement}\n; ")).collect();
    format!(
        "PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON; SAVEPOINT rowtide_rebuild; \
         ALTER TABLE {table} RENAME TO _rowtide_rebuilt; {create}\n; \
         INSERT OR ROLLBACK INTO {table} ({columns}) SELECT {columns} FROM _rowtide_rebuilt; \
         DROP TABLE _rowtide_rebuilt; {dependents}RELEASE rowtide_rebuild; PRAGMA legacy_alter_table = OFF;"
    )
}
