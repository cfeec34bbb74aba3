//! Tables, columns and indexes. These queries lock no table, so a migration elsewhere cannot stall them.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_pipeline::{Index, Result, TableInfo};
use rowtide_schemas::{Column, TableName};

use super::types::Types;
use super::{POSTGRES, encoding};
use crate::source::{Catalog, NamedEncoding, TableDetails};
use crate::sql::{Session, TextRow};

/// Tables that users made, and that are not partitions or an extension's own.
const USER_TABLES: &str = "c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition \
    AND c.relpersistence <> 't' AND n.nspname <> 'information_schema' AND n.nspname NOT LIKE 'pg!_%' ESCAPE '!' \
    AND NOT EXISTS (SELECT FROM pg_depend d \
        WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')";

/// True of an index `i` that keeps apart values which its columns' own `=` takes for equal. Pages would skip those.
const HAS_FINER_EQUALITY: &str = "EXISTS (
    SELECT FROM unnest(i.indkey::int2[], i.indclass::oid[], i.indcollation::oid[]) k(number, class, collated)
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = number JOIN pg_opclass o ON o.oid = class
    WHERE o.opcname = 'record_image_ops'
       OR collated <> a.attcollation AND NOT (SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation)
       OR a.atttypid >= 16384 AND o.opcintype <> a.atttypid
          AND EXISTS (SELECT FROM pg_opclass WHERE opcintype = a.atttypid AND opcdefault AND opcmethod = o.opcmethod))";

/// The table and the column of each default that only calls for the next number of a sequence. To print a default
/// would lock its table.
const NUMBERED: &str = "SELECT adrelid, adnum FROM pg_attrdef d
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid JOIN pg_sequence ON seqrelid = refobjid
    WHERE seqincrement = 1 AND adbin LIKE '{FUNCEXPR :funcid %' AND adbin NOT LIKE '%OPEXPR%'";

/// The users' tables, by name. `known` is the encoding that the last reading found.
pub(super) async fn read(session: &mut Session, known: Option<NamedEncoding>) -> Result<Catalog> {
    let tables = format!("pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {USER_TABLES}");
    let columns = session
        .run(format!(
            "SELECT t.oid, t.nspname, t.relname, t.relkind, a.attname, a.atttypid, a.atttypmod,
                    format_type(a.atttypid, a.atttypmod),
                    a.attnotnull AND (t.oid, a.attnum) NOT IN (
                        SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated),
                    a.attnum, t.is_granted, t.is_granted OR has_column_privilege(t.oid, a.attnum, 'SELECT'),
                    a.attidentity <> '' OR a.atthasdef AND (t.oid, a.attnum) IN ({NUMBERED})
             FROM (SELECT c.oid, n.nspname, c.relname, c.relkind, has_table_privilege(c.oid, 'SELECT') is_granted
                   FROM {tables} OFFSET 0) t
             JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY t.oid, a.attnum"
        ))
        .await?;
    let types =
        Types::load(session, columns.rows.iter().filter_map(|row| row.number(5).ok()).collect::<Vec<_>>()).await?;
    // This is read again and again, beside the last reading. So each answer is dropped once it has been taken in.
    let by_table = || columns.rows.chunk_by(|left, right| left.cell(0) == right.cell(0));
    let (mut found, mut places) = (Vec::with_capacity(by_table().count()), HashMap::new());
    for rows in by_table() {
        places.insert(rows[0].number::<u32>(0)?, found.len());
        found.push(table_of(rows, &types)?);
    }
    drop(columns);
    let place_of = |row: &TextRow, cell| places.get(&row.number(cell).ok()?).copied();

    // A unique index that is no B-tree is that of a key WITHOUT OVERLAPS.
    let indexes = session
        .run(format!(
            "SELECT i.indrelid, x.relname, i.indisunique AND NOT {HAS_FINER_EQUALITY}, i.indisprimary,
                    i.indnkeyatts, i.indkey, i.indoption
             FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_am am ON am.oid = x.relam
             WHERE i.indrelid IN (SELECT c.oid FROM {tables}) AND (am.amname = 'btree' OR i.indisunique) AND i.indisvalid
                 AND i.indpred IS NULL AND i.indexprs IS NULL
             ORDER BY i.indisprimary DESC, x.relname"
        ))
        .await?;
    for row in indexes.rows {
        let Some((table, _)) = place_of(&row, 0).map(|place| &mut found[place]) else { continue };
        let (unique, numbers, directions) = (row.flag(2), row.text(5), row.text(6));
        // Past a change of direction, an index gives no order that a page can use.
        let same_direction = directions.split(' ').take_while(|direction| directions.starts_with(direction)).count();
        let length = if unique { row.number(4)? } else { same_direction };
        let named =
            |number: &str| Some(table.columns.iter().find(|column| column.id == number.parse().ok())?.name.clone());
        if let Some(columns) = numbers.split(' ').take(length).map(named).collect() {
            table.indexes.reserve_exact(1);
            table.indexes.push(Index { name: row.text(1), columns, unique, primary: row.flag(3) });
        }
    }

    let mut catalog = Catalog::default();
    let rest = session
        .run(
            "SELECT 'encoding', getdatabaseencoding()::text, NULL UNION ALL
             SELECT 'child', inhparent::text, inhrelid::text FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
             WHERE NOT relispartition AND relpersistence <> 't' UNION ALL
             SELECT 'foreign', coalesce(pg_partition_root(ftrelid), ftrelid)::oid::text, NULL FROM pg_foreign_table UNION ALL
             SELECT 'no heap', coalesce(pg_partition_root(oid), oid)::oid::text, NULL FROM pg_class
             WHERE relkind = 'r' AND relam <> (SELECT oid FROM pg_am WHERE amname = 'heap') UNION ALL
             SELECT 'sharded', tgrelid::text, NULL FROM pg_trigger
             WHERE tgfoid = (SELECT min(oid) FROM pg_proc WHERE proname = 'citus_truncate_trigger')
                 AND EXISTS (SELECT FROM pg_proc WHERE proname = 'citus_truncate_trigger')",
        )
        .await?;
    for row in &rest.rows {
        match (row.text(0).as_str(), place_of(row, 1).map(|place| &mut found[place].1)) {
            ("encoding", _) => {
                catalog.details.encoding = match known.clone().filter(|(name, _)| *name == row.text(1)) {
                    None => Some((row.text(1), encoding::limits(session, &row.text(1)).await?.map(Arc::new))),
                    known => known,
                };
            }
            ("child", parent) => {
                parent.into_iter().for_each(|parent| parent.has_children = true);
                catalog.listing.inheritance.push((row.text(1), row.text(2)));
            }
            // Some of its rows are not in blocks of this server.
            (what, Some(table)) => {
                table.hides_writers = true;
                if what != "no heap" {
                    table.outside_snapshots = Some(format!("a {what} table, or has such a part"));
                }
            }
            (_, None) => {}
        }
    }
    let encoding = catalog.details.encoding.as_ref().and_then(|(_, limits)| limits.clone());
    catalog.listing.tables.reserve_exact(found.len());
    catalog.details.tables.reserve(found.len());
    for (table, details) in found {
        let details = Arc::new(TableDetails { encoding: encoding.clone(), ..details });
        catalog.details.tables.insert(table.name.clone(), details);
        catalog.listing.tables.push(table);
    }
    catalog.listing.tables.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    Ok(catalog)
}

/// `rows` are those of one table's columns.
fn table_of(rows: &[TextRow], types: &Types) -> Result<(TableInfo, TableDetails)> {
    let first = &rows[0];
    let mut table = TableInfo {
        name: TableName { schema: first.text(1), name: first.text(2) },
        id: first.text(0),
        engine: POSTGRES.engine().into(),
        is_view: !matches!(first.cell(3), Some(b"r" | b"p")),
        is_partitioned: first.cell(3) == Some(b"p"),
        columns: Vec::with_capacity(rows.len()),
        indexes: Vec::new(),
        types: Vec::new(),
    };
    let mut details = TableDetails { hides_writers: !first.flag(10), ..TableDetails::default() };
    for row in rows {
        let type_oid = row.number(5)?;
        table.columns.push(Column {
            name: row.text(4),
            kind: types.kind(type_oid, row.number(6)?),
            declared: row.text(7),
            nullable: !row.flag(8),
            id: Some(row.number(9)?),
        });
        types.collect_user_types(type_oid, &mut table.types);
        details.unreadable.extend((!row.flag(11)).then(|| row.text(4)));
        details.numbered.extend(row.flag(12).then(|| row.text(4)));
        details.orders.extend(types.order(type_oid).map(|order| (row.text(4), order)));
        details.large_objects.extend(types.holds_oids(type_oid).then(|| row.text(4)));
    }
    // With no grant at all, reading it fails and names the grant.
    if details.unreadable.len() == table.columns.len() {
        details.unreadable.clear();
    }
    Ok((table, details))
}

/// SQL for the oids of the tables whose rows are read as `table`'s.
pub(super) fn family(table: &TableInfo) -> String {
    let oid = format!("{}::oid", POSTGRES.text(table.own_id()));
    if !table.is_partitioned {
        return oid;
    }
    let apart: Vec<_> = table.children_apart().collect();
    format!(
        "WITH RECURSIVE family(member) AS (SELECT {oid} UNION SELECT inhrelid FROM pg_inherits, family \
         WHERE inhparent = member AND inhrelid <> ALL ({}::oid[])) SELECT member FROM family",
        POSTGRES.text(&format!("{{{}}}", apart.join(",")))
    )
}

/// SQL for a JSON array of the names of the columns of `table` that the array `numbers` lists.
pub(super) fn names_of(table: &str, numbers: &str) -> String {
    format!(
        "(SELECT json_agg(attname ORDER BY place) FROM unnest({numbers}) WITH ORDINALITY k(number, place) \
         JOIN pg_attribute ON attrelid = {table} AND attnum = number)"
    )
}
