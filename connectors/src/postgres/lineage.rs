//! What shows that a server was replaced or restarted, or that a table's rows were rewritten. Any role may read it.

use std::collections::HashMap;

use rowtide_pipeline::{Identifies, Lineage, Result, Revision, TableInfo};
use rowtide_schemas::TableName;

use super::POSTGRES;
use crate::sql::Session;

const DATABASE: &str = "(SELECT oid FROM pg_database WHERE datname = current_database())";

pub(super) fn identity_and_role() -> String {
    format!("concat_ws('/', (SELECT system_identifier FROM pg_control_system()), {DATABASE}, pg_is_in_recovery())")
}

/// A database that is restored beside the old one, and renamed, has a new oid.
pub(super) fn run() -> String {
    format!("concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), {DATABASE})")
}

/// Every rewrite gives a table a new file. A table's rows also change with its children, its virtual columns, the
/// columns that may be read, and the attributes of its row types, also under an array, a domain or a range. A view's
/// change with its rule and with what that reads.
///
/// A child can leave and return between two readings, and so can a table's name. The writers of their rows in
/// `pg_inherits` and `pg_type` show that.
const REVISIONS: &str = "
    WITH RECURSIVE used_types(whole, type) AS (
        SELECT objid, refobjid FROM pg_depend
        WHERE refclassid = 'pg_type'::regclass AND refobjid >= 16384 AND classid = 'pg_class'::regclass AND objsubid > 0
        UNION SELECT whole, refobjid FROM used_types JOIN pg_depend
        ON classid = 'pg_type'::regclass AND objid = type AND refclassid = 'pg_type'::regclass
    ), row_types(whole, part) AS (
        SELECT whole, typrelid FROM used_types JOIN pg_type ON oid = type WHERE typrelid <> 0
    ), edges(whole, part) AS (
        SELECT inhparent, inhrelid FROM pg_inherits UNION ALL
        SELECT r.ev_class, d.refobjid FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
        WHERE r.ev_class >= 16384 UNION ALL
        SELECT whole, part FROM row_types
    ), parts(whole, part) AS (
        SELECT oid, oid FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
        UNION SELECT parts.whole, edges.part FROM parts JOIN edges ON edges.whole = parts.part
    )
    SELECT n.nspname, t.relname, t.oid, string_agg(concat(c.oid, ':', c.relfilenode, ':', r.xmin,
        CASE WHEN c.oid = t.oid THEN (SELECT ARRAY[xmin] FROM pg_type WHERE oid = c.reltype)
            ELSE ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhparent) END,
        CASE WHEN c.oid <> t.oid AND c.oid IN (SELECT part FROM row_types)
            THEN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped ORDER BY 1)
        WHEN c.oid = t.oid AND NOT has_table_privilege(c.oid, 'SELECT')
            THEN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
                       AND has_column_privilege(c.oid, attnum, 'SELECT') ORDER BY 1) END,
        (SELECT string_agg(adbin::text, '' ORDER BY adnum) FROM pg_attrdef JOIN pg_attribute
         ON attrelid = adrelid AND attnum = adnum WHERE adrelid = c.oid AND attgenerated = 'v')),
        ' ' ORDER BY c.oid)
    FROM parts JOIN pg_class t ON t.oid = whole JOIN pg_namespace n ON n.oid = t.relnamespace
    JOIN pg_class c ON c.oid = part LEFT JOIN pg_rewrite r ON r.ev_class = c.oid AND r.rulename = '_RETURN'
    GROUP BY 1, 2, 3";

pub(super) async fn lineage(session: &mut Session, catalog: &[TableInfo]) -> Result<Lineage> {
    let reply = session.run(format!("SELECT {}; {REVISIONS}", run())).await?;
    let mut revisions: HashMap<_, _> = (reply.rows.iter().skip(1))
        .map(|row| ((row.text(0), row.text(1)), Revision { created: row.text(2), changed: row.text(3) }))
        .collect();
    let revision = |table: &TableInfo| {
        Some((table.name.clone(), revisions.remove(&(table.name.schema.clone(), table.name.name.clone()))?))
    };
    Ok(Lineage {
        run: reply.only_row()?.text(0),
        identifies: Identifies::Database,
        tables: catalog.iter().filter_map(revision).collect(),
    })
}

/// DDL writes or removes a row in one of these catalogs, and each row names the transaction that wrote it.
pub(super) fn catalog_mark() -> String {
    let catalogs = [
        "pg_class WHERE oid >= 16384",
        "pg_attribute WHERE attrelid >= 16384",
        "pg_type WHERE oid >= 16384",
        "pg_rewrite WHERE oid >= 16384",
        "pg_index WHERE indexrelid >= 16384",
        "pg_constraint WHERE oid >= 16384",
        "pg_attrdef",
        "pg_enum",
        "pg_inherits",
        "pg_namespace",
        "pg_publication",
        "pg_publication_rel",
    ];
    let writers = catalogs.map(|rows| format!("SELECT xmin FROM {rows}")).join(" UNION ALL ");
    format!("SELECT concat_ws('/', {}, count(*), sum(hashtextextended(xmin::text, 0))) FROM ({writers}) own", run())
}

/// An expression that changes when `table` is made anew or truncated.
pub(super) fn incarnation(table: &TableName) -> String {
    format!(
        "(SELECT concat(oid, ':', relfilenode) FROM pg_class WHERE oid = to_regclass({}))",
        POSTGRES.text(&POSTGRES.table(table).to_string())
    )
}
