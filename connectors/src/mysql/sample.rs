//! The clock and the open transactions, by the best means that the user's grants allow.

use std::collections::BTreeMap;
use std::time::Duration;

use rowtide_pipeline::{Class, Error, Observation, Result};
use rowtide_schemas::SourceTime;

use super::MARIADB;
use crate::source::TransactionVisibility;
use crate::sql::{Session, TextRow};

/// Each lock's kind, thread and event:
///
/// - `write`: a writer asks for it before it touches a row, and keeps it until its transaction ends. The event that
///   took a thread's first tells its transactions apart.
/// - `statement`: a writing statement holds it from before it asks for its tables.
/// - `waiting`: a statement that has its `NOW()` waits for it, in whatever scope, and may write afterwards.
/// - `own`: this statement's, which proves the instrument.
const LOCKS: &str = "
    SELECT * FROM (
        SELECT CASE
            WHEN object_schema = 'performance_schema' AND object_name = 'metadata_locks' THEN 'own'
            WHEN object_type = 'TABLE' AND lock_type IN ('SHARED_WRITE', 'SHARED_WRITE_LOW_PRIO', 'SHARED_NO_READ_WRITE')
                THEN 'write'
            WHEN lock_status = 'PENDING' AND object_type NOT IN ('USER LEVEL LOCK', 'LOCKING SERVICE') THEN 'waiting'
            WHEN object_type = 'GLOBAL' AND lock_type = 'INTENTION_EXCLUSIVE' THEN 'statement'
            END AS kind, owner_thread_id, owner_event_id
        FROM performance_schema.metadata_locks) locks
    WHERE kind IS NOT NULL";

/// `innodb_trx` is a cache, which stays stale while anyone reads it often. This is made afresh.
const TRANSACTIONS: &str = "SHOW ENGINE INNODB STATUS";

/// What this user can see.
pub(super) async fn visibility(session: &mut Session) -> Result<TransactionVisibility> {
    let latest_own_event = |rows: Option<Vec<TextRow>>| {
        rows?.iter().filter(|row| is_own(row)).filter_map(|row| row.number::<u64>(2).ok()).collect::<Vec<_>>().into()
    };
    let (first, second): (Option<Vec<u64>>, Option<Vec<u64>>) = (
        latest_own_event(session.run_if_allowed(LOCKS).await?),
        latest_own_event(session.run_if_allowed(LOCKS).await?),
    );
    // Without statement events, one connection's transactions would all look like one.
    let by_locks = first.zip(second).is_some_and(|(first, second)| second.iter().any(|event| !first.contains(event)));
    let prepared = session.run_if_allowed("XA RECOVER").await?.is_some();
    Ok(match by_locks {
        true => TransactionVisibility::Locks { prepared },
        false if session.run_if_allowed(TRANSACTIONS).await?.is_some() => TransactionVisibility::Engine { prepared },
        false => TransactionVisibility::Hidden,
    })
}

pub(super) async fn observe(session: &mut Session, visibility: TransactionVisibility) -> Result<Observation> {
    let time = SourceTime(session.run(format!("SELECT {}", session.dialect().now())).await?.only_row()?.number(0)?);
    let mut observed = Observation { time, open: Vec::new(), prepared: Vec::new(), grown_from: Vec::new() };
    match visibility {
        TransactionVisibility::Locks { .. } => lock_holders(session, &mut observed).await?,
        TransactionVisibility::Engine { .. } => engine_transactions(session, &mut observed).await?,
        TransactionVisibility::Replica => {
            let stopped = || {
                Error::new(Class::Transient, "the source is a replica that has stopped replicating")
                    .next("Start its replication. If it has been promoted, run RESET REPLICA ALL on it")
            };
            // Without the grant to ask, only the lag window covers the delay.
            let delay = super::replication::replica_delay(session)
                .await?
                .unwrap_or(Some(Duration::ZERO))
                .ok_or_else(stopped)?;
            observed.time = time.minus(delay);
        }
        TransactionVisibility::Hidden => {}
    }
    if let TransactionVisibility::Locks { prepared: true } | TransactionVisibility::Engine { prepared: true } =
        visibility
    {
        let name = |row: &TextRow| {
            format!("xa {} {} {}", row.text(0), row.text(1), hex::encode(row.cell(3).unwrap_or_default()))
        };
        observed.prepared = session.run("XA RECOVER").await?.rows.iter().map(name).collect();
    }
    Ok(observed)
}

fn is_own(lock: &TextRow) -> bool {
    lock.cell(0) == Some(b"own")
}

/// A thread's wait passes its bound on to its statement, and either to its transaction.
async fn lock_holders(session: &mut Session, observed: &mut Observation) -> Result<()> {
    let locks = session.run(LOCKS).await?.rows;
    if !locks.iter().any(is_own) {
        return Err(Error::new(Class::Refused, "the source's metadata lock instrument was switched off")
            .next("Switch wait/lock/metadata/sql/mdl on again, or restart rowtide to do without it"));
    }
    let mut first_events = BTreeMap::new();
    for lock in locks.iter().filter(|lock| !is_own(lock)) {
        let event = lock.number::<u64>(2).unwrap_or_default();
        let first = first_events.entry((lock.text(1), lock.text(0))).or_insert(event);
        *first = event.min(*first);
    }
    for ((thread, kind), event) in first_events {
        let statement = format!("thread {thread} statement ");
        let waiting = format!("{statement}waiting");
        let (id, former) = match kind.as_str() {
            "write" => (format!("thread {thread} event {event}"), Some(statement)),
            "statement" => (format!("{statement}{event}"), Some(waiting)),
            _ => (waiting, None),
        };
        observed.grown_from.extend(former.map(|former| (id.clone(), former)));
        observed.open.push(id);
    }
    Ok(())
}

/// A statement has its `NOW()` before InnoDB knows of it, as while it waits for a metadata lock. So
/// running statements are listed first, and a transaction takes over from its connection's statement.
///
/// Any statement counts, as the list shows the innermost: a trigger's SELECT, and not the INSERT that fired it.
/// The time shown is the outermost's, so a statement that is not young takes over from its connection's last.
async fn engine_transactions(session: &mut Session, observed: &mut Observation) -> Result<()> {
    let (statement, is_old) =
        if session.dialect() == MARIADB { ("query_id", "time_ms >= 100") } else { ("CRC32(info)", "time >= 1") };
    let running = format!(
        "SELECT id, {statement}, {is_old} FROM information_schema.processlist
         WHERE id <> CONNECTION_ID() AND (info IS NOT NULL OR command IN ('Query', 'Execute'))"
    );
    let statement_of = |connection: &str| format!("connection {connection} statement ");
    for row in session.run(running).await?.rows {
        let former = statement_of(&row.text(0));
        let id = format!("{former}{}", row.text(1));
        observed.grown_from.extend(row.flag(2).then(|| (id.clone(), former)));
        observed.open.push(id);
    }

    let status = session.run(TRANSACTIONS).await?.only_row()?.text(2);
    if status.contains("\n... truncated...\n") {
        return Err(Error::new(Class::Transient, "the source has too many open transactions to list")
            .next("Grant SELECT on performance_schema.metadata_locks"));
    }
    for (id, connection) in writing_transactions(&status) {
        observed.open.push(format!("transaction {id}"));
        observed
            .grown_from
            .extend(connection.map(|connection| (format!("transaction {id}"), statement_of(connection))));
    }
    Ok(())
}

/// Each active transaction that has an id, as those that write do, and its connection if it has one.
fn writing_transactions(status: &str) -> impl Iterator<Item = (u64, Option<&str>)> {
    /// Transactions without an id are numbered from here.
    const NO_ID: u64 = 1 << 48;
    status.split("\n---TRANSACTION ").skip(1).filter_map(|entry| {
        let (id, rest) = entry.split_once(", ")?;
        let connection = rest.split_once(" thread id ").and_then(|(_, rest)| rest.split(',').next());
        id.parse().ok().filter(|id| *id < NO_ID && rest.starts_with("ACTIVE")).map(|id| (id, connection))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_transactions_that_write_are_listed() {
        let status = "LIST OF TRANSACTIONS FOR EACH SESSION:
---TRANSACTION 421875, ACTIVE (PREPARED) 9 sec
---TRANSACTION (0x7f01), ACTIVE 3 sec
MariaDB thread id 4, OS thread handle 1
---TRANSACTION 421937468456000, not started
---TRANSACTION 77, ACTIVE 2 sec
1 lock struct(s), undo log entries 1
MySQL thread id 12, OS thread handle 2";
        assert_eq!(writing_transactions(status).collect::<Vec<_>>(), [(421_875, None), (77, Some("12"))]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_statement_s_text_hides_a_transaction(statement in "(\n---TRANSACTION |, |ACTIVE| thread id |9|é|\n){0,12}") {
            let entry = |id| format!("\n---TRANSACTION {id}, ACTIVE 2 sec\nMySQL thread id {id}, query id 5\n{statement}");
            let status = entry(1) + &entry(2);
            let listed: Vec<_> = writing_transactions(&status).collect();
            prop_assert!(listed.contains(&(1, Some("1"))) && listed.contains(&(2, Some("2"))));
        }
    }
}
