//! Whose locks hold up the work on a table, as far as the user's grants show that.

use rowtide_pipeline::Result;
use rowtide_schemas::TableName;

use super::MARIADB;
use crate::sql::{Session, TextRow, list};

pub(super) async fn holders(session: &mut Session, table: &TableName) -> Result<Option<String>> {
    let dialect = session.dialect();
    let is_table =
        format!("(object_schema, object_name) = ({}, {})", dialect.text(&table.schema), dialect.text(&table.name));
    let session_of = |thread: &str, from: String| {
        format!(
            "SELECT DISTINCT processlist_id, processlist_user FROM performance_schema.threads WHERE thread_id IN (SELECT {thread} FROM {from})"
        )
    };
    let of_table = session_of(
        "owner_thread_id",
        format!(
            "performance_schema.metadata_locks WHERE {is_table} AND lock_status = 'GRANTED' \
             AND lock_type NOT IN ('SHARED', 'SHARED_HIGH_PRIO', 'SHARED_READ', 'SHARED_WRITE')"
        ),
    );
    let of_rows = if dialect == MARIADB {
        format!(
            "SELECT DISTINCT trx_mysql_thread_id, (SELECT user FROM information_schema.processlist WHERE id = trx_mysql_thread_id)
             FROM information_schema.innodb_lock_waits JOIN information_schema.innodb_trx ON trx_id = blocking_trx_id
             JOIN information_schema.innodb_locks ON lock_id = requested_lock_id WHERE lock_table = {}",
            dialect.text(&dialect.table(table).to_string())
        )
    } else {
        session_of(
            "blocking_thread_id",
            format!(
                "performance_schema.data_lock_waits JOIN performance_schema.data_locks \
                 ON engine_lock_id = requesting_engine_lock_id WHERE {is_table}"
            ),
        )
    };
    let words = |row: &TextRow| {
        format!("session {}{}", row.text(0), row.optional(1).map(|user| format!(" ({user})")).unwrap_or_default())
    };
    for query in [of_table, of_rows] {
        if let Some(rows) = session.run_if_allowed(&format!("{query} LIMIT 3")).await?.filter(|rows| !rows.is_empty()) {
            return Ok(Some(list(rows.iter().map(words))));
        }
    }
    Ok(None)
}
