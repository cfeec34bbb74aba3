//! Tables, columns and indexes. These queries lock no table, so a migration elsewhere cannot stall them.

use std::collections::BTreeMap;

use rowtide_pipeline::{Index, Result, TableInfo};
use rowtide_schemas::{Column, TableName};

use super::types::Types;
use crate::sql::{Dialect, Session};

/// Tables that users made, and that are not partitions or an extension's own.
pub(super) const USER_TABLES: &str = "c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition \
    AND c.relpersistence <> 't' AND n.nspname <> 'information_schema' AND n.nspname NOT LIKE 'pg!_%' ESCAPE '!' \
    AND NOT EXISTS (SELECT FROM pg_depend d \
        WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')";

/// The tables `c` in schemas `n` that meet `condition`, by name.
pub(super) async fn tables(session: &mut Session, condition: &str) -> Result<Vec<TableInfo>> {
    let tables = format!("pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {condition}");
    let columns = session
        .run(format!(
            "SELECT t.oid, t.nspname, t.relname, t.relkind, a.attname, a.atttypid, a.atttypmod,
                    format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attnum
             FROM (SELECT c.oid, n.nspname, c.relname, c.relkind FROM {tables}) t
             JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY t.oid, a.attnum"
        ))
        .await?;
    let types =
        Types::load(session, columns.rows.iter().filter_map(|row| row.number(5).ok()).collect::<Vec<_>>()).await?;
    let mut by_oid = BTreeMap::<String, TableInfo>::new();
    for row in &columns.rows {
        let is_view = !matches!(row.cell(3), Some(b"r" | b"p"));
        let table = by_oid.entry(row.text(0)).or_insert_with(|| TableInfo {
            name: TableName { schema: row.text(1), name: row.text(2) },
            id: row.text(0),
            engine: Dialect::Postgres.engine().into(),
            is_view,
            is_partitioned: row.cell(3) == Some(b"p"),
            columns: Vec::new(),
            indexes: Vec::new(),
            types: Vec::new(),
        });
        let kind = types.kind(row.number(5)?, row.number(6)?);
        table.columns.push(Column {
            name: row.text(4),
            kind,
            declared: row.text(7),
            nullable: !row.flag(8),
            id: Some(row.number(9)?),
        });
        types.collect_user_types(row.number(5)?, &mut table.types);
    }

    let indexes = session
        .run(format!(
            "SELECT i.indrelid, x.relname, i.indisunique, i.indisprimary, i.indnkeyatts, i.indkey, i.indoption
             FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am am ON am.oid = x.relam
             WHERE i.indrelid IN (SELECT c.oid FROM {tables}) AND am.amname = 'btree' AND i.indisvalid
                 AND i.indpred IS NULL AND i.indexprs IS NULL
             ORDER BY i.indisprimary DESC, x.relname"
        ))
        .await?;
    for row in &indexes.rows {
        let Some(table) = by_oid.get_mut(&row.text(0)) else { continue };
        let (unique, numbers, directions) = (row.flag(2), row.text(5), row.text(6));
        // Past a change of direction, an index gives no order that a page can use.
        let same_direction = directions.split(' ').take_while(|direction| directions.starts_with(direction)).count();
        let length = if unique { row.number(4)? } else { same_direction };
        let named =
            |number: &str| Some(table.columns.iter().find(|column| column.id == number.parse().ok())?.name.clone());
        if let Some(columns) = numbers.split(' ').take(length).map(named).collect() {
            table.indexes.push(Index { name: row.text(1), columns, unique, primary: row.flag(3) });
        }
    }
    let mut tables: Vec<_> = by_oid.into_values().collect();
    tables.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(tables)
}

/// SQL for a JSON array of the names of the columns of `table` that the array `numbers` lists.
pub(super) fn names_of(table: &str, numbers: &str) -> String {
    format!(
        "(SELECT json_agg(attname ORDER BY place) FROM unnest({numbers}) WITH ORDINALITY k(number, place) \
         JOIN pg_attribute ON attrelid = {table} AND attnum = number)"
    )
}
