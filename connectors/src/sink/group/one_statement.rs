//! Deletes, updates and inserts in many tables as one statement, at whose end the server checks their foreign keys.
//!
//! New values wait in temporary tables. The rows that they are for are marked by versions that no record has.

use std::sync::Arc;

use rowtide_pipeline::{Class, Result, VERSION_COLUMN};
use rowtide_schemas::Record;

use super::deferred::{Link, links_to};
use crate::sink::encode::{Form, Misfits};
use crate::sink::table::SqlTable;
use crate::sink::{Counting, Frame};
use crate::sql::{Ident, Session, all_of, in_statements, list};

const TO_UPDATE: i64 = -1;
const TO_DELETE: i64 = -2;

/// `number` is the table's place among those that [`apply`] will be given.
pub(super) async fn stage(table: &SqlTable, number: usize, is_first: bool, records: &[Record]) -> Result<()> {
    let (mapping, session) = (&table.mapping, &mut table.session().await?);
    if is_first {
        let columns = list(mapping.column_names());
        let create = format!("CREATE TEMPORARY TABLE _rowtide_stage_{number} ON COMMIT DROP");
        session.run(format!("{create} AS SELECT {columns} FROM {} WITH NO DATA", mapping.table)).await?;
    }
    let (upserts, deletes): (Vec<_>, Vec<_>) = records.iter().partition(|record| record.row.is_some());
    for (records, mark) in [(&upserts, TO_UPDATE), (&deletes, TO_DELETE)] {
        for records in in_statements(records, |record| &record.key) {
            let rows = mapping.among(&mapping.table, records.iter().map(|record| &record.key));
            session.run(format!("UPDATE {} SET {VERSION_COLUMN} = {mark} WHERE {rows}", mapping.table)).await?;
        }
    }
    // A row that does not fit is refused again when it is next written.
    let encoded = table.encode(&upserts, Form::Tuples, &Misfits::new(), &mut Vec::new());
    if !encoded.rows.is_empty() {
        let head = format!("INSERT INTO _rowtide_stage_{number} VALUES ");
        let insert = Frame { head, tail: String::new(), counting: Counting::Once };
        session.run_joined(&insert.around(&encoded, &[&encoded.rows.iter().collect::<Vec<_>>()])).await?;
    }
    Ok(())
}

/// Why the statement was refused or not run, if so.
pub(super) async fn apply(session: &mut Session, tables: &[Arc<SqlTable>]) -> Result<Option<String>> {
    let refusal = try_statements(session, tables).await?;
    if !tables.is_empty() {
        session
            .run(format!("DROP TABLE {}", list((0..tables.len()).map(|number| format!("_rowtide_stage_{number}")))))
            .await?;
    }
    Ok(refusal)
}

async fn try_statements(session: &mut Session, tables: &[Arc<SqlTable>]) -> Result<Option<String>> {
    if let Some(reason) = find_cascade(session, tables).await? {
        return Ok(Some(reason));
    }
    let Some(refusal) = run(session, &statement(tables, &[])).await? else { return Ok(None) };
    // Rows that have swapped unique values get past each other only by leaving and coming back.
    let mut replaced = Vec::new();
    for table in tables.iter().filter(|table| table.mapping.extras.is_empty()) {
        if links_to(session, table).await?.iter().all(|link| !link.may_act_on_delete) {
            replaced.push(&table.mapping.table);
        }
    }
    if replaced.is_empty() { Ok(Some(refusal)) } else { run(session, &statement(tables, &replaced)).await }
}

/// In the `replaced` tables, a row is deleted and inserted in place of being updated.
fn statement(tables: &[Arc<SqlTable>], replaced: &[&Ident]) -> String {
    let mut steps = Vec::new();
    // Each step reads the one before it, which fixes their order. Deletes free unique values, so they come first.
    let after = |steps: &[String]| match steps.len() {
        0 => "TRUE".to_owned(),
        count => format!("(SELECT count(*) FROM step_{}) >= 0", count - 1),
    };
    for mapping in tables.iter().map(|table| &table.mapping) {
        let (table, also) = (&mapping.table, replaced.contains(&&mapping.table).then_some(TO_UPDATE));
        let marks = list([TO_DELETE].into_iter().chain(also));
        let doomed = format!("{VERSION_COLUMN} IN ({marks}) AND {}", mapping.own_rows(table));
        steps.push(format!("DELETE FROM {table} WHERE {doomed} AND {}", after(&steps)));
    }
    for (number, mapping) in tables.iter().map(|table| &table.mapping).enumerate() {
        let (table, old, new) = (&mapping.table, mapping.dialect.name("old"), mapping.dialect.name("new"));
        let key = list(mapping.key_columns().map(|column| &column.name));
        let staged = format!("(SELECT DISTINCT ON ({key}) * FROM _rowtide_stage_{number}) {new}");
        let mut is_new = "TRUE".to_owned();
        if !replaced.contains(&table) {
            let same_row = mapping.same_row(&old, &new);
            let changing = mapping.written().filter(|(_, column)| !column.insert_only).map(|(_, column)| &column.name);
            let assigned = changing.chain(&mapping.version).map(|name| format!("{name} = {new}.{name}"));
            let assigned = list(assigned.chain(mapping.deleted_at.iter().map(|name| format!("{name} = NULL"))));
            let rows = format!("{same_row} AND {}", after(&steps));
            steps.push(format!("UPDATE {table} {old} SET {assigned} FROM {staged} WHERE {rows}"));
            is_new = format!("NOT EXISTS (SELECT FROM {table} {old} WHERE {same_row})");
        }
        let (columns, overriding) = (list(mapping.column_names()), mapping.flavor.behaviour().overriding);
        let rows = format!("SELECT * FROM {staged} WHERE {is_new} AND {}", after(&steps));
        steps.push(format!("INSERT INTO {table} ({columns}){overriding} {rows}"));
    }
    let named = list(steps.iter().enumerate().map(|(number, step)| format!("step_{number} AS ({step} RETURNING 1)")));
    format!("WITH {named} SELECT {}", after(&steps))
}

/// Why the server has refused `statement`, of which nothing then stays.
async fn run(session: &mut Session, statement: &str) -> Result<Option<String>> {
    session.begin("SELECT 1").await?;
    match session.run(statement).await {
        Ok(_) => Ok(session.commit().await.map(|()| None)?),
        Err(failure) if matches!(failure.error.class, Class::Row | Class::NeedsPerson) => {
            session.rollback().await.map(|()| Some(failure.error.cause))
        }
        Err(failure) => Err(failure.error),
    }
}

/// A delete may cascade only to rows that are themselves about to be written or deleted.
async fn find_cascade(session: &mut Session, tables: &[Arc<SqlTable>]) -> Result<Option<String>> {
    for table in tables {
        for Link { child, parent, columns, .. } in
            links_to(session, table).await?.into_iter().filter(|link| link.may_act_on_delete)
        {
            let is_staged = tables.iter().any(|other| other.mapping.table == child);
            let stays = is_staged.then(|| format!("c.{VERSION_COLUMN} NOT IN ({TO_UPDATE}, {TO_DELETE})"));
            let refers = all_of(columns.iter().map(|(own, other)| format!("c.{own} = p.{other}")).chain(stays));
            let kept = format!("p.{VERSION_COLUMN} = {TO_DELETE} AND EXISTS (SELECT FROM {child} c WHERE {refers})");
            if !session.run(format!("SELECT 1 FROM {parent} p WHERE {kept} LIMIT 1")).await?.rows.is_empty() {
                return Ok(Some(format!("a row of {child} still refers to one that is deleted")));
            }
        }
    }
    Ok(None)
}
