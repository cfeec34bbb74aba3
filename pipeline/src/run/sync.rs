//! `sync`, `sync --once` and `backfill`: a task for each table, under one worker's leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::TableName;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::table_task::{Crew, run_table};
use super::{TableReport, first_cause};
use crate::consume::consume;
use crate::latest::Latest;
use crate::state::Worker;
use crate::table::Table;
use crate::{Class, Cut, Engine, Error, Paging, Planned, Result, Role, SourceNeed};

/// Offsets that cannot be stored within this time on the way out are left behind, which loses nothing.
const RETIRE_WITHIN: Duration = Duration::from_secs(10);

/// How often a run that is meant to end starts over.
const MOST_RESTARTS: u32 = 3;

type Tasks = JoinSet<(TableName, Result<Option<Arc<Table>>>)>;

/// With `Role::Follow` it returns only when the engine is told to stop, or cannot go on.
pub async fn sync(engine: &Arc<Engine>, role: Role) -> Result<Vec<TableReport>> {
    let (mut engine, mut restarts) = (engine.clone(), 0);
    loop {
        let outcome = Box::pin(sync_as_described(&engine, role)).await;
        // Plans, lags and offsets all rest on what was known of the source, so everything starts over.
        let may_restart = role == Role::Follow || restarts < MOST_RESTARTS && engine.cut() == Cut::default();
        match outcome {
            Err(error) if may_restart && engine.source.has_changed() => {
                tracing::warn!(reason = error.cause, "the source has changed; opening every table again");
            }
            outcome => return outcome,
        }
        (engine, restarts) = (engine.successor().await?, restarts + 1);
    }
}

async fn sync_as_described(engine: &Arc<Engine>, role: Role) -> Result<Vec<TableReport>> {
    if let Some(log) = engine.source.log() {
        return Box::pin(consume(engine, log, role)).await;
    }
    let planned_at = Instant::now();
    let mut planned = engine.plan().await?;
    let had_plans: Vec<_> = planned.iter().map(|table| table.spec.is_ok()).collect();
    engine.refuse_shared_targets(&mut planned).await?;
    prepare(engine, role, &planned).await?;

    let worker = engine.retry.run(|| Worker::register(engine.store.clone(), role, engine.settings.lease)).await?;
    let crew =
        Arc::new(Crew { engine: engine.clone(), worker: Arc::new(worker), planned_at, stored: Latest::default() });
    let (mut tasks, mut errors) = (Tasks::new(), BTreeMap::new());
    for (table, had_plan) in planned.into_iter().zip(had_plans) {
        errors.insert(table.name.clone(), None);
        // A table without a plan is planned again by its task, as a person may have added its key by then.
        spawn(&crew, &mut tasks, table.name, table.spec.err().filter(|_| had_plan));
    }

    // Leases are kept alive while the tables drain.
    let drained = CancellationToken::new();
    // Dropped once they have, not stopped: an `Interrupted` from here would fail a run that is done.
    let until_drained = engine.retry.under(CancellationToken::new());
    let keep_leases = async {
        let ended = tokio::try_join!(crew.worker.beat(&until_drained, engine), crew.worker.keep_saving(&until_drained));
        engine.retry.stop.cancel();
        ended.map(drop)
    };
    let work = async {
        let outcome = run_tables(&crew, &mut tasks, &mut errors).await;
        drained.cancel();
        outcome
    };
    let (kept, worked) = tokio::join!(drained.run_until_cancelled(keep_leases), work);
    let retired = timeout(RETIRE_WITHIN, crew.worker.retire())
        .await
        .unwrap_or_else(|_| Err(Error::new(Class::Transient, "the state store did not answer")));
    match first_cause([kept.unwrap_or(Ok(())), worked]) {
        Err(error) if error.class == Class::Interrupted && role == Role::Follow => {
            retired.unwrap_or_else(
                |error| tracing::warn!(%error, "the last offsets were not stored; some rows will be read again"),
            );
            return Ok(Vec::new());
        }
        outcome => outcome.and(retired)?,
    }
    super::jobs::reports(&engine.retry.under(CancellationToken::new()), engine, errors).await
}

async fn prepare(engine: &Engine, role: Role, planned: &[Planned]) -> Result<()> {
    let retry = &engine.retry;
    engine.admit(role).await?;
    let states = planned.iter().filter_map(|table| Some(&table.stored.as_ref()?.state));
    let of_this_source = states.filter(|state| {
        state.binding.as_ref().is_some_and(|binding| binding.fingerprint.source == engine.info.identity)
    });
    engine.sampler.resume(of_this_source.filter_map(|state| Some(state.offset.as_ref()?.sample())));

    if let Some(blind) = &engine.info.blind {
        tracing::warn!(
            why = blind.message,
            fix = blind.fix,
            "the guarantee is weaker: a transaction that outlasts the lag is found only by comparison"
        );
    }
    if let Some(gap) = engine.info.blind_to_prepared.as_ref().filter(|_| engine.settings.track_transactions) {
        tracing::warn!(fix = gap.fix, "{}", gap.message);
    }
    for spec in planned
        .iter()
        .filter(|table| table.stored.is_none() || role == Role::Follow)
        .filter_map(|table| table.spec.as_ref().ok())
    {
        if let Some(gap) = spec.cursor.as_ref().and_then(|cursor| engine.info.zone_finding(cursor)) {
            tracing::warn!(table = %spec.name(), fix = gap.fix, "{}", gap.message);
        }
        match &spec.cursor {
            None => tracing::info!(table = %spec.name(), "no cursor column; changes are found by comparison"),
            Some(cursor) if cursor.paging == Paging::Stream && !spec.source.is_view => {
                let fix = retry.run(|| engine.source.setup(spec, SourceNeed::CursorIndex)).await?.join(" ");
                tracing::info!(table = %spec.name(), fix, "no index on the cursor; each poll reads the whole table");
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn spawn(crew: &Arc<Crew>, tasks: &mut Tasks, name: TableName, refusal: Option<Error>) {
    let crew = crew.clone();
    tasks.spawn(async move {
        let outcome = run_table(&crew, &name, refusal).await;
        (name, outcome)
    });
}

async fn run_tables(
    crew: &Arc<Crew>,
    tasks: &mut Tasks,
    errors: &mut BTreeMap<TableName, Option<Error>>,
) -> Result<()> {
    let engine = &crew.engine;
    let (mut finished, mut failures, mut searched) = (Vec::new(), Vec::new(), None);
    let picks_up = crew.worker.role == Role::Follow && engine.settings.new_tables;
    loop {
        let outcome = tokio::select! {
            biased;
            joined = tasks.join_next() => match joined {
                None => break,
                Some(Ok((name, Err(error)))) if error.is_about_one_table() => {
                    if crew.worker.role == Role::Follow {
                        tracing::error!(table = %name, %error, "this table is given up until the next start");
                    }
                    errors.insert(name, Some(error));
                    Ok(())
                }
                Some(Ok((_, outcome))) => outcome.map(|table| finished.extend(table)),
                Some(Err(panic)) => Err(task_failed(&panic)),
            },
            found = new_tables(engine, errors, &mut searched), if picks_up && failures.is_empty() => found.map(|names| {
                for name in names {
                    tracing::info!(table = %name, "picking up a new table");
                    errors.insert(name.clone(), None);
                    spawn(crew, tasks, name, None);
                }
            }),
        };
        if outcome.is_err() {
            engine.retry.stop.cancel();
            failures.push(outcome);
        }
    }
    first_cause(failures)?;
    super::jobs::retry_waiting_rows(&finished, errors).await
}

fn task_failed(panic: &JoinError) -> Error {
    Error::bug(format!("a table's task failed: {panic}")).classed(Class::Refused)
}

/// `searched` tells the catalog that the last call went through.
async fn new_tables(
    engine: &Engine,
    known: &BTreeMap<TableName, Option<Error>>,
    searched: &mut Option<Instant>,
) -> Result<Vec<TableName>> {
    engine.retry.sleep(Duration::from_secs(1)).await?;
    let catalog = engine.retry.run(|| engine.recent_catalog()).await?;
    if searched.replace(catalog.begun) == Some(catalog.begun) {
        return Ok(Vec::new());
    }
    let selected = engine.selector().select(&catalog.value).unwrap_or_default();
    Ok(selected.into_iter().map(|table| table.name.clone()).filter(|name| !known.contains_key(name)).collect())
}
