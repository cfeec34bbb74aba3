//! How busy a server is, by what any user may see. More grants show more.

use std::time::Duration;

use rowtide_pipeline::{Pressure, Result};

use super::Session;

/// Without `pg_read_all_stats`, another role's session counts as active while it is in a transaction.
const POSTGRES: &str = "
    SELECT count(*) FILTER (WHERE NOT l.granted AND l.waitstart < clock_timestamp() - interval '100 ms'
        AND a.datname = current_database()),
           count(*) FILTER (WHERE l.granted AND l.virtualxid = l.virtualtransaction AND a.usesysid IS NOT NULL
               AND coalesce(a.state, 'active') = 'active'),
           coalesce(extract(epoch FROM CASE
               WHEN NOT pg_is_in_recovery() THEN (SELECT max(replay_lag) FROM pg_stat_replication)
               WHEN pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()
                   THEN clock_timestamp() - pg_last_xact_replay_timestamp() END), 0)::bigint
    FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE pid <> pg_backend_pid()";

const MYSQL: &str = "
    SELECT 'metadata', COUNT(*) FROM information_schema.processlist
    WHERE state LIKE 'Waiting for table metadata lock' AND db = DATABASE();
    SHOW GLOBAL STATUS WHERE variable_name IN ('Innodb_row_lock_current_waits', 'Threads_running')";

pub(crate) async fn pressure(session: &mut Session) -> Result<Pressure> {
    if !session.dialect().is_mysql() {
        let reply = session.run(POSTGRES).await?;
        let (row, lag) = (reply.only_row()?, reply.only_row()?.number(2).unwrap_or_default());
        return Ok(Pressure {
            lock_waits: row.number(0)?,
            active_sessions: row.number(1)?,
            replica_lag: Duration::from_secs(lag),
        });
    }
    let rows = session.run(MYSQL).await?.rows;
    // The count of row lock waits is known to wrap below zero.
    let value = |name: &str| {
        rows.iter().find(|row| row.text(0) == name).and_then(|row| row.number::<u32>(1).ok()).map_or(0, u64::from)
    };
    let replica_lag = mysql_replica_delay(session).await?.flatten().unwrap_or_default();
    Ok(Pressure {
        lock_waits: value("metadata") + value("Innodb_row_lock_current_waits"),
        active_sessions: value("Threads_running"),
        replica_lag,
    })
}

/// `None` if the server is no replica or the user may not ask; `Some(None)` if it has stopped replicating.
pub(crate) async fn mysql_replica_delay(session: &mut Session) -> Result<Option<Option<Duration>>> {
    /// The place of `Seconds_Behind_Source`, in every version of both servers.
    const SECONDS_BEHIND: usize = 32;
    let is_old = !session.facts.product.contains("MariaDB") && session.facts.version < (8, 0, 22);
    let channels = match session.run(if is_old { "SHOW SLAVE STATUS" } else { "SHOW REPLICA STATUS" }).await {
        Err(failure) if failure.error.is_about_one_table() => return Ok(None),
        reply => reply?.rows,
    };
    let delays: Option<Vec<u64>> = channels.iter().map(|channel| channel.number(SECONDS_BEHIND).ok()).collect();
    Ok((!channels.is_empty()).then(|| delays?.into_iter().max().map(Duration::from_secs)))
}
