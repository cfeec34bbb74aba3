//! Telling what each held-up table waits for, and whose locks are in its way.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use rowtide_schemas::TableName;
use tokio::time::{sleep, timeout};

use crate::delivery::TableOpener;
use crate::error::Result;
use crate::feeds::Feed;
use crate::servers::Servers;
use crate::waits::Wait;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// So many tables are asked about at each look, in turn.
const TABLES_AT_ONCE: usize = 4;

/// Never ends, as a failure here shows in the work itself.
pub(super) async fn keep_noting_waits(opener: &TableOpener, feed: &impl Feed) -> Result<()> {
    let mut noted = BTreeMap::<TableName, Wait>::new();
    // Between two attempts nobody waits for the lock, and the server may not name its holder. So the last answer stands.
    let mut holders = BTreeMap::new();
    let _cleared = scopeguard::guard((), |()| opener.progress.waits.lock().clear());
    for look in 0.. {
        let mut waits = opener.retry.waits.by_table();
        if waits.is_empty() && noted.is_empty() {
            opener.retry.waits.begun.notified().await;
            continue;
        }
        holders.retain(|table, _| waits.contains_key(table));
        let first = look * TABLES_AT_ONCE % waits.len().max(1);
        let asked = waits.keys().cycle().skip(first).take(TABLES_AT_ONCE.min(waits.len()));
        holders.extend(join_all(asked.map(|table| lock_holders(&opener.servers, table))).await.into_iter().flatten());
        for (table, wait) in &mut waits {
            wait.is_locked = holders.contains_key(table);
            wait.reason.extend(holders.get(table).map(|holders| format!("; {holders}")));
        }
        opener.progress.waits.lock().clone_from(&waits);
        let ended = noted.keys().filter(|table| !waits.contains_key(table));
        let changed = waits.keys().filter(|table| noted.get(table) != waits.get(table));
        for table in ended.chain(changed).cloned().collect::<Vec<_>>() {
            let wait = waits.get(&table);
            if !matches!(timeout(LOOK_EVERY, feed.note_wait(&table, wait)).await, Ok(Ok(()))) {
                break;
            }
            if let Some(wait) = wait.filter(|wait| wait.is_locked) {
                tracing::warn!(%table, reason = wait.reason, "this table is held up");
            }
            match wait {
                Some(wait) => noted.insert(table, wait.clone()),
                None => noted.remove(&table),
            };
        }
        sleep(LOOK_EVERY).await;
    }
    Ok(())
}

async fn lock_holders(servers: &Servers, table: &TableName) -> Option<(TableName, String)> {
    let (in_source, in_target) = tokio::join!(
        timeout(LOOK_EVERY, servers.source.lock_holders(table)),
        timeout(LOOK_EVERY, servers.sink.lock_holders(table))
    );
    let answers = [("source", in_source), ("target", in_target)];
    let (server, sessions) = answers.into_iter().find_map(|(server, answer)| Some((server, answer.ok()?.ok()??)))?;
    Some((table.clone(), format!("on the {server}, the lock is held by {sessions}")))
}
