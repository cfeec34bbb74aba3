//! The clock and the open transactions, as any role can see them.

use rowtide_pipeline::{Observation, Result};
use rowtide_schemas::SourceTime;

use super::POSTGRES;
use crate::sql::Session;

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

/// A subscription that is stopped or behind is like an open transaction: rows with old stamps are still to come.
/// A publisher sends a keepalive once it has sent everything, so it is quiet if that was the last message.
const SUBSCRIPTIONS: &str = "
    SELECT 'subscription', s.oid || ' ' || CASE
        WHEN NOT coalesce(isfinite(w.keepalive), false) THEN 'stopped'
        WHEN w.keepalive < w.message THEN 'behind'
        ELSE 'quiet ' || extract(epoch FROM w.keepalive) END
    FROM pg_subscription s, LATERAL (
        SELECT max(latest_end_time) AS keepalive, max(last_msg_send_time) AS message
        FROM pg_stat_get_subscription(s.oid) WHERE relid IS NULL) w
    WHERE s.subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// A standby has everything that the primary committed before the last commit that it replayed.
const REPLAYED: &str = "
    SELECT (extract(epoch FROM CASE WHEN pg_is_in_recovery()
        THEN coalesce(pg_last_xact_replay_timestamp(), (pg_control_checkpoint()).checkpoint_time)
        ELSE clock_timestamp() END) * 1000000)::bigint";

/// How far a standby has replayed. `None` if it refuses to tell, as Aurora's readers do.
pub(super) async fn replayed(session: &mut Session) -> Result<Option<SourceTime>> {
    let rows = session.run_if_allowed(REPLAYED).await?.unwrap_or_default();
    rows.first().map(|row| row.number(0).map(SourceTime)).transpose()
}

pub(super) async fn observe(session: &mut Session, is_replica: bool) -> Result<Observation> {
    if is_replica && let Some(time) = replayed(session).await? {
        return Ok(Observation { time, open: Vec::new(), prepared: Vec::new(), grown_from: Vec::new() });
    }
    let clock = POSTGRES.now();
    let reply = session.run(format!("SELECT 'clock', {clock}; {SUBSCRIPTIONS}; {OPEN}; {PREPARED}")).await?;
    let ids = |kind: &str| reply.rows.iter().filter(|row| row.text(0) == kind).map(|row| row.text(1)).collect();
    let time = SourceTime(reply.only_row()?.number(1)?);
    let mut observed = Observation { time, open: ids("open"), prepared: ids("prepared"), grown_from: Vec::new() };
    for state in ids("subscription") {
        note_subscription(&mut observed, &state);
    }
    Ok(observed)
}

/// A publisher also sends a keepalive as it starts, before what it has held back. So a subscription that was stopped
/// keeps its bound through its first quiet spell.
fn note_subscription(observed: &mut Observation, oid_and_state: &str) {
    let (oid, state) = oid_and_state.split_once(' ').unwrap_or_default();
    let id = format!("subscription {oid_and_state}");
    if state.starts_with("quiet") {
        observed.grown_from.push((id, format!("subscription {oid} stopped")));
    } else {
        observed.grown_from.push((id.clone(), format!("subscription {oid} ")));
        observed.open.push(id);
    }
}
