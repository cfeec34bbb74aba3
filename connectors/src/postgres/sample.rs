//! The clock and the open transactions, as any role can see them.

use rowtide_pipeline::{Observation, Result};
use rowtide_schemas::SourceTime;

use crate::sql::{Dialect, Session};

/// Every transaction holds a lock on its virtual id from its start, also before it has written.
/// Backends that are missing from `pg_stat_activity` count. Virtual ids repeat after a restart or
/// a crash, so the server's start time and the process id are part of the name.
const OPEN: &str = "
    SELECT 'open', concat_ws(' ', extract(epoch FROM pg_postmaster_start_time())::bigint, l.pid, l.virtualxid)
    FROM pg_locks l LEFT JOIN pg_stat_get_activity(NULL) a ON a.pid = l.pid
    WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid()
      AND (a.pid IS NULL OR a.usesysid IS NOT NULL
        AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database()))";

const PREPARED: &str = "
    SELECT 'prepared', concat_ws(' ', 'prepared', transaction, extract(epoch FROM prepared))
    FROM pg_prepared_xacts WHERE database = current_database()";

/// A standby has everything that the primary committed before the last commit that it replayed.
const REPLAYED: &str = "
    SELECT 'clock', (extract(epoch FROM CASE WHEN pg_is_in_recovery()
        THEN coalesce(pg_last_xact_replay_timestamp(), (pg_control_checkpoint()).checkpoint_time)
        ELSE clock_timestamp() END) * 1000000)::bigint";

pub(super) async fn observe(session: &mut Session, is_replica: bool) -> Result<Observation> {
    let sql = if is_replica {
        REPLAYED.to_owned()
    } else {
        format!("SELECT 'clock', {}; {OPEN}; {PREPARED}", Dialect::Postgres.now())
    };
    let reply = session.run(sql).await?;
    let ids = |kind: &str| reply.rows.iter().filter(|row| row.text(0) == kind).map(|row| row.text(1)).collect();
    Ok(Observation {
        time: SourceTime(reply.only_row()?.number(1)?),
        open: ids("open"),
        prepared: ids("prepared"),
        grown_from: Vec::new(),
    })
}
