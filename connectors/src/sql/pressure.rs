//! How busy a server is, by what any user may see. More grants show more.
//!
//! What rowtide cannot have caused is left out where the server tells. Its sessions on a source are read-only, so
//! they take no row locks and give replicas nothing to apply.

use std::time::Duration;

use rowtide_pipeline::{Pressure, Result};

use super::{Dialect, Session, TextRow};

/// Counts the sessions that wait for one of rowtide's, directly or behind another. One of rowtide's that is itself
/// waiting is not the cause, and is left out. Without `pg_read_all_stats`, another role's session counts as active
/// while it is in a transaction.
const POSTGRES: &str = "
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
const POSTGRES_STANDBY_LAG: &str = "
    SELECT extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp()
        - current_setting('recovery_min_apply_delay')::interval)::bigint
    WHERE pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()";

/// Sessions that wait for a table on which one of this user's sessions holds a lock.
const MYSQL_METADATA_WAITS: &str = "
    SELECT COUNT(*) FROM performance_schema.metadata_locks
    WHERE lock_status = 'PENDING' AND (object_schema, object_name) IN (
        SELECT object_schema, object_name FROM performance_schema.metadata_locks
        WHERE object_type = 'TABLE' AND lock_status = 'GRANTED' AND owner_thread_id IN (
            SELECT PS_THREAD_ID(id) FROM information_schema.processlist
            WHERE user = SUBSTRING_INDEX(USER(), '@', 1)))";

pub(crate) async fn pressure(session: &mut Session) -> Result<Pressure> {
    if session.dialect().is_mysql() { mysql_pressure(session).await } else { postgres_pressure(session).await }
}

async fn postgres_pressure(session: &mut Session) -> Result<Pressure> {
    let reply = session.run(POSTGRES).await?;
    let row = reply.only_row()?;
    let lag = match row.flag(3) {
        true => number_if_allowed(session, POSTGRES_STANDBY_LAG).await?,
        false => row.number(2).unwrap_or_default(),
    };
    Ok(Pressure { lock_waits: row.number(0)?, active_sessions: row.number(1)?, replica_lag: Duration::from_secs(lag) })
}

async fn mysql_pressure(session: &mut Session) -> Result<Pressure> {
    let is_mariadb = session.dialect() == Dialect::MariaDb;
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
    let metadata_waits = if is_mariadb { 0 } else { number_if_allowed(session, MYSQL_METADATA_WAITS).await? };
    Ok(Pressure {
        lock_waits: row_waits + metadata_waits,
        active_sessions: value("Threads_running"),
        replica_lag: Duration::from_secs(
            mysql_channels(session).await?.iter().map(unintended).max().unwrap_or_default(),
        ),
    })
}

/// Zero if the server refuses the statement or gives no number.
async fn number_if_allowed(session: &mut Session, sql: &str) -> Result<u64> {
    let rows = session.run_if_allowed(sql).await?.unwrap_or_default();
    Ok(rows.first().and_then(|row| row.number(0).ok()).unwrap_or_default())
}

impl Session {
    /// `None` if the server refuses the statement.
    pub async fn run_if_allowed(&mut self, sql: &str) -> Result<Option<Vec<TextRow>>> {
        match self.run(sql).await {
            Ok(reply) => Ok(Some(reply.rows)),
            Err(failure) if failure.error.is_about_one_table() => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }
}

/// `None` if the server is no replica or the user may not ask; `Some(None)` if it has stopped replicating.
pub(crate) async fn mysql_replica_delay(session: &mut Session) -> Result<Option<Option<Duration>>> {
    let channels = mysql_channels(session).await?;
    let delays: Option<Vec<u64>> = channels.iter().map(|channel| channel.behind).collect();
    Ok((!channels.is_empty()).then(|| delays?.into_iter().max().map(Duration::from_secs)))
}

/// A replica's connection to a primary. Times are in seconds.
struct Channel {
    /// `None` while it is stopped.
    behind: Option<u64>,
    /// How far it is set to stay behind.
    intended: u64,
}

async fn mysql_channels(session: &mut Session) -> Result<Vec<Channel>> {
    // Each statement, and the places of the two times in its rows.
    let (status, behind, intended) = match session.dialect() {
        // Without `ALL`, it leaves out named connections.
        Dialect::MariaDb => ("SHOW ALL SLAVES STATUS", 34, 49),
        _ if session.facts.version < (8, 0, 22) => ("SHOW SLAVE STATUS", 32, 42),
        _ => ("SHOW REPLICA STATUS", 32, 42),
    };
    let channel =
        |row: &TextRow| Channel { behind: row.number(behind).ok(), intended: row.number(intended).unwrap_or_default() };
    Ok(session.run_if_allowed(status).await?.unwrap_or_default().iter().map(channel).collect())
}
