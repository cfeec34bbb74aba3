//! How busy a server is, by what any role may see. More grants show more.
//!
//! What rowtide cannot have caused is left out. Its sessions on a source are read-only, and give standbys nothing to
//! apply.

use std::time::Duration;

use rowtide_pipeline::{Pressure, Result};

use crate::sql::Session;

/// Counts the sessions that wait for one of rowtide's, directly or behind another. One of rowtide's that is itself
/// waiting is not the cause, and is left out. Without `pg_read_all_stats`, another role's session counts as active
/// while it is in a transaction.
const SESSIONS: &str = "
    WITH RECURSIVE sessions AS MATERIALIZED (
        SELECT l.pid, bool_or(NOT l.granted) AS waits,
            bool_or(l.waitstart < clock_timestamp() - interval '100 ms' AND a.datname = current_database()) AS is_stuck,
            bool_or(a.usename = session_user AND a.application_name = current_setting('application_name')) AS is_own,
            bool_or(l.virtualxid = l.virtualtransaction AND a.usesysid IS NOT NULL
                AND coalesce(a.state, 'active') = 'active' AND a.wait_event IS DISTINCT FROM 'PgSleep') AS is_active
        FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE pid <> pg_backend_pid() GROUP BY l.pid),
    waits AS MATERIALIZED (SELECT pid, pg_blocking_pids(pid) AS blockers FROM sessions WHERE is_stuck AND NOT is_own),
    chain AS (
        SELECT pid FROM sessions WHERE is_own AND NOT waits
        UNION SELECT waits.pid FROM waits JOIN chain ON chain.pid = ANY (blockers))
    SELECT (SELECT count(*) FROM chain JOIN waits USING (pid)), (SELECT count(*) FROM sessions WHERE is_active),
        coalesce(extract(epoch FROM CASE
            WHEN pg_is_in_recovery() THEN NULL
            WHEN NOT current_setting('transaction_read_only')::bool THEN (SELECT max(replay_lag) FROM pg_stat_replication)
        END), 0)::bigint,
        pg_is_in_recovery()";

/// By itself, as some hosted servers refuse these functions.
const STANDBY_LAG: &str = "
    SELECT extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp()
        - current_setting('recovery_min_apply_delay')::interval)::bigint
    WHERE pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()";

pub(super) async fn pressure(session: &mut Session) -> Result<Pressure> {
    let reply = session.run(SESSIONS).await?;
    let row = reply.only_row()?;
    let lag = match row.flag(3) {
        true => session.number_if_allowed(STANDBY_LAG).await?,
        false => row.number(2).unwrap_or_default(),
    };
    Ok(Pressure { lock_waits: row.number(0)?, active_sessions: row.number(1)?, replica_lag: Duration::from_secs(lag) })
}
