//! One table's life in a process: hold it, or stand by and help whoever does.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::TableName;
use tokio::time::Instant;

use super::holder::Holder;
use crate::backfill::copy_free_ranges;
use crate::compare::await_catch_up;
use crate::latest::Latest;
use crate::state::{Ledger, Urgency, Worker, being_restored};
use crate::table::Table;
use crate::{Backfill, Class, Cut, Engine, Error, Result, Role, StoredTable, WorkerInfo};

const STANDBY_GLANCE: Duration = Duration::from_millis(500);
/// A table that keeps changing as soon as it is opened is not really changing.
const MOST_QUICK_REOPENS: u32 = 5;
const LONGEST_STOP: Duration = Duration::from_secs(30);

/// What the tables of one `sync` or `backfill` share.
pub(super) struct Crew {
    pub engine: Arc<Engine>,
    pub worker: Arc<Worker>,
    /// The catalog has been read since.
    pub planned_at: Instant,
    pub stored: Latest<Vec<StoredTable>>,
}

/// Returns the open table if this process finished it itself. `refusal` is a reason not to open it at all.
pub(super) async fn run_table(crew: &Crew, name: &TableName, refusal: Option<Error>) -> Result<Option<Arc<Table>>> {
    let (worker, retry) = (&crew.worker, &crew.engine.retry);
    let (mut catalog_after, mut reopens, mut stopped_for) = (crew.planned_at, 0, Duration::ZERO);
    let mut logged = None;
    loop {
        let Some(ledger) = retry.run(|| worker.claim(name)).await? else {
            if retry.run(|| async { stand_by(crew, name).await.map_err(being_restored) }).await? {
                return Ok(None);
            }
            catalog_after = Instant::now();
            continue;
        };
        let opened_at = Instant::now();
        let outcome = match &refusal {
            Some(refusal) => Err(refusal.clone()),
            None => hold(crew, &ledger, catalog_after).await,
        };
        let error = match outcome {
            Ok(table) => return Ok(Some(table)),
            Err(error) if error.is_about_one_table() => error,
            Err(error) => return Err(error),
        };
        let lasted = opened_at.elapsed() > Duration::from_secs(1);
        reopens = if lasted { 0 } else { reopens + 1 };
        if error.class == Class::Changed && reopens <= MOST_QUICK_REOPENS {
            tracing::info!(table = %name, reason = error.cause, "opening the table again");
            retry.drain(|| worker.put_down(&ledger)).await?;
        } else {
            if logged.replace(error.clone()).as_ref() != Some(&error) {
                tracing::error!(table = %name, %error, "this table is stopped; the others go on");
                stopped_for = Duration::ZERO;
            }
            ledger.update(Urgency::Soon, |state| (state.stopped, state.last_error) = (true, Some(error.to_string())));
            retry.drain(|| worker.put_down(&ledger)).await?;
            if worker.role != Role::Follow {
                return Err(error);
            }
            // A person may mend it at any time.
            stopped_for = (stopped_for * 3 / 2).clamp(Duration::from_secs(1), LONGEST_STOP);
            ledger.revoked.run_until_cancelled(retry.sleep(stopped_for)).await.transpose()?;
        }
        catalog_after = Instant::now();
    }
}

async fn hold(crew: &Crew, ledger: &Arc<Ledger>, catalog_after: Instant) -> Result<Arc<Table>> {
    let engine = &crew.engine;
    let catalog = engine.retry.run(|| engine.catalog_since(catalog_after)).await?;
    let holder = Holder::open(engine, &crew.worker, ledger, &catalog).await?;
    holder.run().await?;
    Ok(holder.table)
}

/// Waits while another process holds the table. True if that process has done this one's job.
async fn stand_by(crew: &Crew, name: &TableName) -> Result<bool> {
    let (engine, worker, retry) = (&crew.engine, &crew.worker, &crew.engine.retry);
    let (mut first_seen, since) = (None::<WorkerInfo>, Instant::now());
    retry.run(|| crew.stored.since(since, |_| engine.store.tables())).await?;
    loop {
        let tables = retry.run(|| crew.stored.recent(STANDBY_GLANCE, |_| engine.store.tables())).await?;
        let stored = tables.value.iter().find(|stored| stored.lease.table == *name);
        let workers = retry.run(|| worker.roster()).await?;
        let owner = stored.and_then(|stored| workers.iter().find(|worker| Some(&worker.id) == stored.owner.as_ref()));
        let (Some(stored), Some(owner)) = (stored, owner.filter(|owner| owner.id != worker.id())) else {
            retry.sleep(STANDBY_GLANCE / 10).await?;
            return Ok(false);
        };
        if first_seen.is_none() {
            tracing::info!(table = %name, "another process holds this table; standing by");
        }
        // Until it has renewed its lease, the holder may be a process that died on another host.
        let alive = first_seen.get_or_insert_with(|| owner.clone()).renewals != owner.renewals;
        let state = &stored.state;
        match (worker.role, owner.role) {
            (Role::Once, Role::Once) if alive && owner.id < worker.id() => {
                return Err(Error::new(Class::Refused, format!("{name} is held by another `sync --once`"))
                    .next("Run this again when that has finished"));
            }
            (Role::Once, Role::Once) => {}
            (Role::Once | Role::Backfill, _) if alive && state.stopped => {
                return Err(Error::new(Class::NeedsPerson, state.last_error.clone().unwrap_or_default()));
            }
            (Role::Backfill, _) if state.binding.is_some() && state.backfill == Backfill::Done => return Ok(true),
            (Role::Once, Role::Follow) if await_catch_up(engine, name, true).await? => return Ok(true),
            // The holder's offset would not cover the rows that a cut leaves out.
            _ if engine.cut() != Cut::default() => {}
            _ => help(crew, stored).await?,
        }
        retry.sleep(STANDBY_GLANCE).await?;
    }
}

/// Copies the backfill ranges that the holder has not got to.
async fn help(crew: &Crew, stored: &StoredTable) -> Result<()> {
    let (engine, state, name) = (&crew.engine, &stored.state, &stored.lease.table);
    let (Backfill::Copying { id, rows }, false) = (&state.backfill, state.stopped) else { return Ok(()) };
    let helped = async {
        let catalog = engine.retry.run(|| engine.recent_catalog()).await?;
        let spec = engine.retry.run(|| engine.plan_one(&catalog, name, &state.columns)).await?;
        if spec.columns == state.columns {
            copy_free_ranges(&Table::visit(engine, spec, state).await?, &crew.worker, *id, *rows).await?;
        }
        Ok(())
    };
    // The holder meets the same trouble, and reports it.
    helped.await.or_else(|error: Error| if error.is_about_one_table() { Ok(()) } else { Err(error) })
}
