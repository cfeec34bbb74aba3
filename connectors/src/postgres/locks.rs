//! Whose locks hold up the work on a table.

use rowtide_pipeline::Result;
use rowtide_schemas::TableName;

use super::POSTGRES;
use crate::sql::{Session, TextRow, list};

/// A session that waits for a row has a lock on its table. Between two attempts nobody waits, so the holders of the
/// table's strong locks count too. A prepared transaction has no session.
pub(super) async fn holders(session: &mut Session, table: &TableName) -> Result<Option<String>> {
    let query = format!(
        "WITH near AS (
             SELECT pid, mode, granted FROM pg_locks JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
             WHERE (nspname, relname) = ({}, {}) AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
         SELECT pid, usename, nullif(application_name, '') FROM (
             SELECT unnest(pg_blocking_pids(pid)) AS pid FROM near
             UNION SELECT coalesce(pid, 0) FROM near WHERE granted AND mode = 'AccessExclusiveLock') holders
         LEFT JOIN pg_stat_activity USING (pid) ORDER BY usename = session_user, pid LIMIT 3",
        POSTGRES.text(&table.schema),
        POSTGRES.text(&table.name)
    );
    let words = |row: &TextRow| match row.optional(1) {
        None => "a prepared transaction".to_owned(),
        Some(user) => format!("session {} ({})", row.text(0), list([user].into_iter().chain(row.optional(2)))),
    };
    let rows = session.run(query).await?.rows;
    Ok((!rows.is_empty()).then(|| list(rows.iter().map(words))))
}
