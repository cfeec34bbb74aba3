//! How busy a server is, by what any user may see. More grants show more.
//!
//! What rowtide cannot have caused is left out where the server tells. Its sessions on a source are read-only, so
//! they take no row locks.

use std::time::Duration;

use rowtide_pipeline::{Pressure, Result};

use super::MARIADB;
use super::replication::{Channel, channels};
use crate::sql::Session;

/// Sessions that wait for a table on which one of this user's sessions holds a lock.
const METADATA_WAITS: &str = "
    SELECT COUNT(*) FROM performance_schema.metadata_locks
    WHERE lock_status = 'PENDING' AND (object_schema, object_name) IN (
        SELECT object_schema, object_name FROM performance_schema.metadata_locks
        WHERE object_type = 'TABLE' AND lock_status = 'GRANTED' AND owner_thread_id IN (
            SELECT PS_THREAD_ID(id) FROM information_schema.processlist
            WHERE user = SUBSTRING_INDEX(USER(), '@', 1)))";

pub(super) async fn pressure(session: &mut Session) -> Result<Pressure> {
    let is_mariadb = session.dialect() == MARIADB;
    let read_only =
        if is_mariadb && session.facts.version < (11, 1, 0) { "@@tx_read_only" } else { "@@transaction_read_only" };
    let status = format!(
        "SELECT 'read only', {read_only};
         SHOW GLOBAL STATUS WHERE variable_name IN ('Innodb_row_lock_current_waits', 'Threads_running')"
    );
    let rows = session.run(status).await?.rows;
    // The count of row lock waits is known to wrap below zero.
    let value = |name: &str| {
        rows.iter().find(|row| row.text(0) == name).and_then(|row| row.number::<u32>(1).ok()).map_or(0, u64::from)
    };
    let unintended = |channel: &Channel| channel.behind.unwrap_or_default().saturating_sub(channel.intended);
    let row_waits = if value("read only") == 0 { value("Innodb_row_lock_current_waits") } else { 0 };
    let metadata_waits = if is_mariadb { 0 } else { session.number_if_allowed(METADATA_WAITS).await? };
    Ok(Pressure {
        lock_waits: row_waits + metadata_waits,
        active_sessions: value("Threads_running"),
        replica_lag: Duration::from_secs(channels(session).await?.iter().map(unintended).max().unwrap_or_default()),
    })
}
