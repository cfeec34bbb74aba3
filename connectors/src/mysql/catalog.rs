//! Tables, columns and indexes, from `information_schema`.

use std::collections::BTreeMap;

use rowtide_pipeline::{Class, Result};
use rowtide_schemas::{Column, TableName};

use super::types::Type;
use crate::sql::{Dialect, Session, TextRow};
use crate::target::TargetIndex;

pub(super) const USER_TABLES: &str = "table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

#[derive(Default)]
pub(super) struct Table {
    pub is_view: bool,
    pub engine: String,
    pub columns: Vec<Listed>,
    /// The primary key first. One that is not `plain` ends at its first prefix or expression.
    pub indexes: Vec<TargetIndex>,
}

pub(super) struct Listed {
    pub column: Column,
    /// The type as the server spells it, without its character set.
    pub column_type: String,
    pub default: Option<String>,
    /// In lower case, such as `auto_increment` or `on update current_timestamp`.
    pub extra: String,
}

pub(super) fn only(session: &Session, table: &TableName) -> String {
    format!(
        "table_schema = {} AND table_name = {}",
        session.dialect().text(&table.schema),
        session.dialect().text(&table.name)
    )
}

/// The tables that meet `condition`, which names `table_schema` and `table_name`.
pub(super) async fn tables(session: &mut Session, condition: &str) -> Result<BTreeMap<TableName, Table>> {
    let dialect = session.dialect();
    let name = |row: &TextRow| TableName { schema: row.text(0), name: row.text(1) };
    let mut tables = BTreeMap::new();
    let query =
        format!("SELECT table_schema, table_name, table_type, engine FROM information_schema.tables WHERE {condition}");
    for row in
        session.run(query).await?.rows.iter().filter(|row| !matches!(row.cell(2), Some(b"SEQUENCE" | b"TEMPORARY")))
    {
        tables.insert(name(row), Table { is_view: row.text(2) == "VIEW", engine: row.text(3), ..Table::default() });
    }

    let query = format!(
        "SELECT table_schema, table_name, column_name, column_type, character_set_name, collation_name,
                is_nullable, column_default, extra
         FROM information_schema.columns WHERE {condition} ORDER BY ordinal_position"
    );
    for row in session.run(query).await?.rows {
        let Some(table) = tables.get_mut(&name(&row)) else { continue };
        let characters = row.optional(4).zip(row.optional(5)).filter(|(set, _)| set != "binary");
        let declared = row.text(3)
            + &characters
                .map(|(set, collation)| format!(" CHARACTER SET {set} COLLATE {collation}"))
                .unwrap_or_default();
        let column = Column {
            name: row.text(2),
            kind: Type::parse(&declared).kind(dialect),
            declared,
            nullable: row.text(6) == "YES",
            id: None,
        };
        let default = row.optional(7).filter(|default| dialect == Dialect::MySql || default != "NULL");
        table.columns.push(Listed { column, column_type: row.text(3), default, extra: row.text(8).to_lowercase() });
    }

    let usable = if dialect == Dialect::MySql { "is_visible = 'YES'" } else { "ignored = 'NO'" };
    let query = format!(
        "SELECT table_schema, table_name, index_name, non_unique, column_name, sub_part, seq_in_index
         FROM information_schema.statistics
         WHERE {condition} AND index_type IN ('BTREE', 'HASH') AND ({usable} OR non_unique = 0)
         ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
    );
    for row in session.run(query).await?.rows {
        let Some(Table { indexes, .. }) = tables.get_mut(&name(&row)) else { continue };
        if row.flag(6) {
            indexes.push(TargetIndex { name: row.text(2), columns: Vec::new(), unique: !row.flag(3), plain: true });
        }
        let Some(index) = indexes.last_mut() else { continue };
        index.columns.extend(row.optional(4).filter(|_| index.plain || index.unique));
        index.plain &= row.cell(4).is_some() && row.cell(5).is_none();
        // With an expression in it, its columns alone are not unique.
        index.unique &= row.cell(4).is_some();
    }
    if dialect == Dialect::MariaDb {
        for (name, table) in &mut tables {
            find_json(session, name, table).await?;
        }
    }
    Ok(tables)
}

/// MariaDB's JSON is text with a check, which only the table's definition shows to every user.
async fn find_json(session: &mut Session, name: &TableName, table: &mut Table) -> Result<()> {
    let might_be = |listed: &Listed| listed.column.declared == "longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin";
    if table.is_view || !table.columns.iter().any(might_be) {
        return Ok(());
    }
    let definition = definition(session, name)
        .await
        .or_else(|error| if error.is_about_one_table() { Ok(None) } else { Err(error) })?;
    for Listed { column, .. } in table.columns.iter_mut().filter(|listed| might_be(listed)) {
        let check = format!("CHECK (json_valid({}))", Dialect::MariaDb.name(&column.name));
        if definition.as_ref().is_some_and(|definition| definition.contains(&check)) {
            (column.kind, column.declared) = (Type::parse("json").kind(Dialect::MariaDb), "json".into());
        }
    }
    Ok(())
}

/// The table's `CREATE TABLE`, if it exists.
pub(super) async fn definition(session: &mut Session, table: &TableName) -> Result<Option<String>> {
    match session.run(format!("SHOW CREATE TABLE {}", session.dialect().table(table))).await {
        Ok(reply) => Ok(Some(reply.only_row()?.text(1))),
        Err(failure) if failure.error.class == Class::Changed => Ok(None),
        Err(failure) => Err(failure.error),
    }
}

pub(super) struct Link {
    pub name: String,
    pub child: TableName,
    pub parent: TableName,
    /// Each of the child's columns, with the parent's.
    pub columns: Vec<(String, String)>,
}

/// The foreign keys that meet `condition` on `key_column_usage`.
pub(super) async fn links(session: &mut Session, condition: &str) -> Result<Vec<Link>> {
    let query = format!(
        "SELECT table_schema, table_name, constraint_name, referenced_table_schema, referenced_table_name,
                column_name, referenced_column_name
         FROM information_schema.key_column_usage WHERE {condition} AND referenced_table_name IS NOT NULL
         ORDER BY 1, 2, 3, ordinal_position"
    );
    let rows = session.run(query).await?.rows;
    let same_key = rows.chunk_by(|left, right| (0..3).all(|position| left.cell(position) == right.cell(position)));
    let link = |rows: &[TextRow]| Link {
        name: rows[0].text(2),
        child: TableName { schema: rows[0].text(0), name: rows[0].text(1) },
        parent: TableName { schema: rows[0].text(3), name: rows[0].text(4) },
        columns: rows.iter().map(|row| (row.text(5), row.text(6))).collect(),
    };
    Ok(same_key.map(link).collect())
}

/// The name, timing, event and body of each trigger. They show only to a user with the TRIGGER privilege.
pub(super) async fn triggers(session: &mut Session, table: &TableName) -> Result<Vec<[String; 4]>> {
    let (schema, name) = (session.dialect().text(&table.schema), session.dialect().text(&table.name));
    let query = format!(
        "SELECT trigger_name, action_timing, event_manipulation, action_statement FROM information_schema.triggers
         WHERE event_object_schema = {schema} AND event_object_table = {name}"
    );
    Ok(session.run(query).await?.rows.iter().map(|row| [0, 1, 2, 3].map(|position| row.text(position))).collect())
}
