//! Tables, columns and indexes, from `information_schema`.

use std::collections::BTreeMap;

use rowtide_pipeline::{Class, Result, locked_table};
use rowtide_schemas::{Column, TableName};

use super::types::Type;
use super::{MARIADB, MYSQL};
use crate::sink::TargetIndex;
use crate::sql::{Session, TextRow};

pub(super) const USER_TABLES: &str = "table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

/// The user lacks a grant on the table, or on a column.
const DENIED: &[u16] = &[1142, 1143];

#[derive(Default)]
pub(super) struct Table {
    pub is_view: bool,
    pub engine: String,
    pub columns: Vec<Listed>,
    /// The primary key first. One that is not `plain` ends at its first prefix or expression.
    pub indexes: Vec<TargetIndex>,
}

impl Table {
    /// These engines read every row as it is now, whatever the transaction.
    pub fn lacks_snapshots(&self) -> bool {
        let engines = ["MyISAM", "MRG_MyISAM", "Aria", "MEMORY", "CSV", "ARCHIVE", "FEDERATED", "CONNECT", "SPIDER"];
        engines.iter().any(|engine| engine.eq_ignore_ascii_case(&self.engine))
    }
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
    let (tables, locked) = unlocked_tables(session, condition).await?;
    locked.first().map_or(Ok(tables), |table| Err(locked_table(table)))
}

/// The rows of a query on `information_schema`, and whether it passed over a locked table.
/// MariaDB opens each table to describe it, and only warns when it cannot.
async fn describe(session: &mut Session, query: &str) -> Result<(Vec<TextRow>, bool)> {
    // A lock wait that timed out, a deadlock, an interruption, DDL under way, the statement's time limit.
    const INTERRUPTIONS: [u16; 5] = [1205, 1213, 1317, 1684, 1969];
    let impatiently = if session.dialect() == MARIADB { "SET STATEMENT lock_wait_timeout = 1 FOR " } else { "" };
    let reply = session.run(format!("{impatiently}{query}")).await?;
    if reply.warnings == 0 {
        return Ok((reply.rows, false));
    }
    let warnings = session.run("SHOW WARNINGS").await?.rows;
    let is_interruption = |warning: &TextRow| warning.number(1).is_ok_and(|code| INTERRUPTIONS.contains(&code));
    Ok((reply.rows, warnings.iter().any(is_interruption)))
}

/// As [`tables`], with the names of those that are locked apart.
pub(super) async fn unlocked_tables(
    session: &mut Session,
    condition: &str,
) -> Result<(BTreeMap<TableName, Table>, Vec<TableName>)> {
    let dialect = session.dialect();
    let name = |row: &TextRow| TableName { schema: row.text(0), name: row.text(1) };
    let mut tables = BTreeMap::new();
    let query =
        format!("SELECT table_schema, table_name, table_type, engine FROM information_schema.tables WHERE {condition}");
    let (rows, met_lock) = describe(session, &query).await?;
    let mut locked = Vec::new();
    for row in rows.iter().filter(|row| !matches!(row.cell(2), Some(b"SEQUENCE" | b"TEMPORARY"))) {
        if met_lock && row.cell(3).is_none() && row.text(2) != "VIEW" {
            locked.push(name(row));
            continue;
        }
        tables.insert(name(row), Table { is_view: row.text(2) == "VIEW", engine: row.text(3), ..Table::default() });
    }

    let query = format!(
        "SELECT table_schema, table_name, column_name, column_type, character_set_name, collation_name,
                is_nullable, column_default, extra
         FROM information_schema.columns WHERE {condition} ORDER BY ordinal_position"
    );
    let (rows, met_lock) = describe(session, &query).await?;
    for row in rows {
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
        let default = row.optional(7).filter(|default| dialect == MYSQL || default != "NULL");
        table.columns.push(Listed { column, column_type: row.text(3), default, extra: row.text(8).to_lowercase() });
    }
    locked.extend(tables.extract_if(.., |_, table| met_lock && table.columns.is_empty()).map(|(name, _)| name));

    let usable = if dialect == MYSQL { "is_visible = 'YES'" } else { "ignored = 'NO'" };
    let query = format!(
        "SELECT table_schema, table_name, index_name, non_unique, column_name, sub_part, seq_in_index
         FROM information_schema.statistics
         WHERE {condition} AND index_type IN ('BTREE', 'HASH') AND ({usable} OR non_unique = 0)
         ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"
    );
    let (rows, met_lock) = describe(session, &query).await?;
    for row in rows {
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
    // A table that was passed over looks like one without indexes.
    locked.extend(
        tables.extract_if(.., |_, table| met_lock && !table.is_view && table.indexes.is_empty()).map(|(name, _)| name),
    );
    if dialect == MARIADB {
        for (name, table) in &mut tables {
            find_json(session, name, table).await?;
        }
    }
    Ok((tables, locked))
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
        let check = format!("CHECK (json_valid({}))", MARIADB.name(&column.name));
        if definition.as_ref().is_some_and(|definition| definition.contains(&check)) {
            (column.kind, column.declared) = (Type::parse("json").kind(MARIADB), "json".into());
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

/// The name, ON DELETE action and ON UPDATE action of each of the table's foreign keys. `None` if the user may not know.
pub(super) async fn actions(session: &mut Session, table: &TableName) -> Result<Option<Vec<[String; 3]>>> {
    let dialect = session.dialect();
    if dialect == MYSQL {
        let query = format!(
            "SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints
             WHERE constraint_schema = {} AND table_name = {} ORDER BY 1",
            dialect.text(&table.schema),
            dialect.text(&table.name)
        );
        return Ok(Some(session.run(query).await?.rows.iter().map(|row| [0, 1, 2].map(|at| row.text(at))).collect()));
    }
    // MariaDB hides that view from a user who may only SELECT, and the definition from one with grants on columns.
    let definition = match definition(session, table).await {
        Err(error) if error.is_about_one_table() => return Ok(None),
        definition => definition?.unwrap_or_default(),
    };
    let key = |clause: &str| {
        let (name, rest) = clause.split_once("` FOREIGN KEY (")?;
        let (_, actions) = rest.lines().next()?.rsplit_once(')')?;
        let action = |event: &str| {
            let is_stated = |action: &&str| actions.contains(&format!("ON {event} {action}"));
            ["CASCADE", "SET NULL", "SET DEFAULT"].into_iter().find(is_stated).unwrap_or("RESTRICT").to_owned()
        };
        Some([name.replace("``", "`"), action("DELETE"), action("UPDATE")])
    };
    Ok(Some(definition.split("\n  CONSTRAINT `").skip(1).filter_map(key).collect()))
}

/// Whether the user's grants hide some of the table's columns, whose names it then cannot learn.
pub(super) async fn hides_columns(session: &mut Session, table: &TableName) -> Result<bool> {
    // An INVISIBLE column is no part of `*`, but leaves a gap in the positions unless it is the last.
    let query = format!(
        "SELECT MAX(ordinal_position) > COUNT(*) FROM information_schema.columns WHERE {};
         SELECT * FROM {} LIMIT 0",
        only(session, table),
        session.dialect().table(table)
    );
    match session.run(query).await {
        Ok(reply) => Ok(reply.only_row()?.flag(0)),
        Err(failure) if failure.has_number(DENIED) => Ok(true),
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
