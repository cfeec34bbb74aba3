//! A pipeline's replication slot, as ordinary connections see it.

use std::time::Duration;

use rowtide_pipeline::{Class, Result, Slot};

use super::{offset_of, stem};
use crate::postgres::POSTGRES;
use crate::source::LogAccess;

/// Begins the `application_name` of a slot's reader. The worker's id follows.
pub(super) const READER: &str = "rowtide log ";
pub(super) const IN_USE: &str = "55006";

/// With the pipeline's id, as pipelines into different targets often share a name.
pub(super) fn name(access: LogAccess<'_>, pipeline: &str) -> String {
    format!("{}_{}", stem(access.pipeline_name), pipeline.replace(|c: char| !c.is_ascii_alphanumeric(), ""))
}

pub(super) fn removal(name: &str) -> String {
    format!("SELECT pg_drop_replication_slot({});", POSTGRES.text(name))
}

fn own(access: LogAccess<'_>, pipeline: &str) -> String {
    format!(
        "pg_replication_slots LEFT JOIN pg_stat_activity a ON a.pid = active_pid WHERE slot_name = {}",
        POSTGRES.text(&name(access, pipeline))
    )
}

pub(super) async fn read(access: LogAccess<'_>, pipeline: &str) -> Result<Option<Slot>> {
    let query = format!(
        "SELECT application_name, {}, greatest(pg_current_wal_lsn() - restart_lsn, 0) FROM {} AND NOT pg_is_in_recovery()",
        offset_of("confirmed_flush_lsn"),
        own(access, pipeline)
    );
    Ok(access.pool.run(query).await?.rows.first().map(|row| Slot {
        reader: row.text(0).strip_prefix(READER).map(str::to_owned),
        // One that is still being made has none.
        confirmed: row.number(1).unwrap_or(u64::MAX),
        retained_bytes: row.number(2).unwrap_or_default(),
        removal: format!(
            "{}\n-- This is left to an administrator, once no pipeline of this name needs it: DROP PUBLICATION {};",
            removal(&name(access, pipeline)),
            stem(access.pipeline_name)
        ),
    }))
}

pub(super) async fn evict(access: LogAccess<'_>, pipeline: &str, worker: &str) -> Result<()> {
    let reader = POSTGRES.text(&format!("{READER}{worker}"));
    let end = format!(
        "SELECT pg_terminate_backend(pid, 2000) FROM {} AND application_name = {reader}",
        own(access, pipeline)
    );
    access.pool.run(end).await.map(drop)
}

pub(super) async fn remove(access: LogAccess<'_>, pipeline: &str) -> Result<()> {
    const ATTEMPTS: u32 = 10;
    const GONE: &str = "42704";
    let own = own(access, pipeline);
    let statements = format!(
        "SELECT pg_terminate_backend(pid, 2000) FROM {own} AND active; SELECT pg_drop_replication_slot(slot_name) FROM {own}"
    );
    let mut attempts = 0;
    loop {
        attempts += 1;
        match access.pool.session().await?.run(&statements).await {
            Err(failure) if failure.has_state(&[IN_USE]) && attempts < ATTEMPTS => {}
            Err(failure) if failure.error.class != Class::Transient && !failure.has_state(&[GONE]) => {
                let statement = removal(&name(access, pipeline));
                return Err(failure
                    .error
                    .about("the replication slot was not dropped")
                    .next(format!("Run: {statement}")));
            }
            Err(failure) if failure.error.class == Class::Transient => return Err(failure.error),
            _ => return Ok(()),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
