//! Commands that run once and take no lease: replay, retry, verify and repair. They stamp before
//! they read, so they are safe beside a running `sync`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rowtide_schemas::{Edge, SourceTime, TableName};

use super::{TableReport, checkpoint_sample, require_past};
use crate::capture::{cursor_value, resend, windows};
use crate::compare::{self, Comparison, Foreign, compare_in_full, reconcile};
use crate::consume;
use crate::engine::never_run;
use crate::flow::{Pace, retry_parked};
use crate::retry::Retry;
use crate::table::Table;
use crate::{Access, Engine, Error, Planned, Result, Scope, Verdict};

type Errors = BTreeMap<TableName, Option<Error>>;

#[derive(Clone, Copy, Debug)]
pub enum ReplayFrom {
    Time(SourceTime),
    Checkpoint(u64),
    /// In a log: in one partition, or in each.
    Offset {
        partition: Option<i32>,
        offset: i64,
    },
}

/// Sends again the rows stamped since `from`. `announce` is told where each table starts.
pub async fn replay(
    engine: &Arc<Engine>,
    from: ReplayFrom,
    until: Option<SourceTime>,
    announce: impl Fn(&TableName, Option<SourceTime>),
) -> Result<Vec<TableReport>> {
    engine.require_running_order().await?;
    let planned = engine.plan().await?;
    let now = engine.retry.run(|| engine.source.clock()).await?;
    let checkpoint = match from {
        ReplayFrom::Checkpoint(id) => engine.retry.run(|| engine.store.checkpoints(Some(id), 1)).await?,
        ReplayFrom::Time(time) => require_past(time, now).map(|()| Vec::new())?,
        ReplayFrom::Offset { .. } if engine.source.log().is_none() => {
            return Err(Error::usage("only a Kafka source has partitions and offsets", "Use --since or --checkpoint"));
        }
        ReplayFrom::Offset { .. } => Vec::new(),
    };
    let (announce, checkpoint) = (&announce, &checkpoint);
    let replay_table = |table: Arc<Table>| async move {
        let low = match from {
            ReplayFrom::Time(time) => time,
            ReplayFrom::Checkpoint(id) => checkpoint_sample(checkpoint, id, table.name())?.floor(),
            ReplayFrom::Offset { .. } => SourceTime::BEGINNING,
        };
        if let Some(log) = engine.source.log() {
            if let ReplayFrom::Time(_) = from {
                announce(table.name(), Some(low.minus(table.spec.rules.lag)));
            }
            return consume::replay(&table, log, from, checkpoint, until).await;
        }
        let Some(cursor) = &table.spec.cursor else {
            announce(table.name(), None);
            return compare_in_full(&table, &mut Pace::flat_out(), false).await;
        };
        announce(table.name(), Some(low.minus(table.spec.rules.lag)));
        let mut stretch = windows(cursor, table.spec.rules.lag, low, until.unwrap_or(now));
        if let Some(last) = stretch.last_mut() {
            last.to = until.and_then(|until| cursor_value(cursor, until)).map_or(Edge::Open, Edge::Including);
        }
        resend(&table, low, until.unwrap_or(now), stretch, cursor.paging).await
    };
    let errors = visit_each(engine, &planned, replay_table).await?;
    reports(&engine.retry, engine, errors).await
}

/// Reads every parked row afresh and sends it again.
pub async fn retry_parked_rows(engine: &Arc<Engine>) -> Result<Vec<TableReport>> {
    engine.require_running_order().await?;
    let mut with_parked = Vec::new();
    for table in engine.plan().await? {
        if engine.retry.run(|| engine.store.count_parked(&table.name, 1)).await? > 0 {
            with_parked.push(table);
        }
    }
    let errors =
        visit_each(engine, &with_parked, |table| async move { retry_parked(&table, false).await.map(drop) }).await?;
    reports(&engine.retry, engine, errors).await
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    No,
    /// In a table that was adopted, rows that rowtide did not write are kept.
    Yes,
    AlsoForeignRows,
}

/// Compares every selected table, and lists up to `list` rows of each.
pub async fn verify(engine: &Arc<Engine>, repair: Repair, list: usize) -> Result<Vec<(TableName, Result<Verdict>)>> {
    let planned = engine.plan().await?;
    let mut failed = Errors::new();
    if repair != Repair::No {
        engine.require_running_order().await?;
        let mend = |table: Arc<Table>| async move {
            let keeps = repair == Repair::Yes && table.target.identity().adopted;
            let foreign = if keeps { Foreign::Keep } else { Foreign::Remove };
            reconcile(&table, Comparison::new(&table, Scope::Rows, None), foreign, &mut Pace::flat_out(), |_| ())
                .await?;
            retry_parked(&table, false).await.map(drop)
        };
        failed = visit_each(engine, &planned, mend).await?;
    }
    let failed = &failed;
    let compare = |table: Planned| async move {
        let verdict = async {
            failed.get(&table.name).cloned().flatten().map_or(Ok(()), Err)?;
            let has_state = table.stored.is_some_and(|stored| stored.state.binding.is_some());
            let open = Table::open(engine, table.spec?, Access::Read, None).await?;
            let repaired = engine.board.update(&table.name, |progress| progress.tally.written + progress.tally.deleted);
            Ok(Verdict { repaired, ..compare::verify(&open, has_state, list).await? })
        };
        match verdict.await {
            Err::<_, Error>(error) if !error.is_about_one_table() => Err(error),
            verdict => Ok((table.name, verdict)),
        }
    };
    let verdicts: Vec<_> = stream::iter(planned).map(compare).buffered(4 * engine.settings.workers).collect().await;
    verdicts.into_iter().collect()
}

/// Seals the pipeline, in the state and in the target, or opens it again.
pub async fn seal(engine: &Engine, sealed: bool) -> Result<()> {
    let (store, retry) = (&engine.store, &engine.retry);
    let mut pipeline = retry.run(|| store.pipeline()).await?.ok_or_else(never_run)?;
    pipeline.sealed_at = if sealed { Some(retry.run(|| store.now()).await?) } else { None };
    retry.run(|| engine.sink.seal(sealed)).await?;
    retry.run(|| store.set_pipeline(&pipeline)).await
}

/// Runs `job` on each table, a few at a time, and then settles the rows that were waiting for each other.
async fn visit_each<F: Future<Output = Result<()>>>(
    engine: &Arc<Engine>,
    planned: &[Planned],
    job: impl Fn(Arc<Table>) -> F,
) -> Result<Errors> {
    let job = &job;
    let visit = |planned| async move {
        let table = Table::visit_planned(engine, planned).await?;
        job(table.clone()).await.map(|()| table)
    };
    let outcomes: Vec<Result<_>> = stream::iter(planned).map(visit).buffered(engine.settings.workers).collect().await;
    let (mut errors, mut finished) = (Errors::new(), Vec::new());
    for (table, outcome) in planned.iter().zip(outcomes) {
        match outcome {
            Err(error) if !error.is_about_one_table() => return Err(error),
            outcome => errors.insert(table.name.clone(), outcome.map(|table| finished.push(table)).err()),
        };
    }
    retry_waiting_rows(&finished, &mut errors).await?;
    Ok(errors)
}

/// A row may be waiting for one of another table. Goes round until a round lands nothing.
pub(crate) async fn retry_waiting_rows(tables: &[Arc<Table>], errors: &mut Errors) -> Result<()> {
    let mut landed = 1;
    while std::mem::take(&mut landed) > 0 {
        for table in tables {
            if errors.get(table.name()).is_some_and(Option::is_some) {
                continue;
            }
            match retry_parked(table, true).await {
                Ok(rows) => landed += rows,
                Err(error) if error.is_about_one_table() => drop(errors.insert(table.name().clone(), Some(error))),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

pub(crate) async fn reports(retry: &Retry, engine: &Engine, errors: Errors) -> Result<Vec<TableReport>> {
    let mut reports = Vec::new();
    for (name, error) in errors {
        let parked = retry.run(|| engine.store.count_parked(&name, u64::MAX)).await?;
        reports.push(TableReport { tally: engine.board.update(&name, |progress| progress.tally), name, parked, error });
    }
    Ok(reports)
}
