//! `sync`, `sync --once` and `backfill`: choosing the feed that the source allows, and handing it to the supervisor.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::engine::Engine;
use super::overwrite::{CopyOrder, remove_seed_rows};
use super::report::TableReport;
use super::supervisor::Supervisor;
use super::table_group::TableGroup;
use crate::error::Result;
use crate::feeds::{
    BackfillBound, LogReader, OpeningOrder, Poller, PollingFeed, TopicFeed, await_producer, prepare_polling,
};
use crate::planning::Planned;
use crate::state::{LeaseKeeper, Role};

/// How often a run that is meant to end starts over.
const MOST_RESTARTS: u32 = 3;

/// With `Role::Follow` it returns only when the engine is told to stop, or cannot go on.
pub async fn sync(engine: &Arc<Engine>, role: Role) -> Result<Vec<TableReport>> {
    sync_within(engine, role, BackfillBound::default()).await
}

pub(super) async fn sync_within(engine: &Arc<Engine>, role: Role, bound: BackfillBound) -> Result<Vec<TableReport>> {
    let mut engine = engine.clone();
    let mut restarts = 0;
    loop {
        let outcome = Box::pin(sync_until_source_changes(&engine, role, bound, restarts == 0)).await;
        // Plans, lags and offsets all rest on what was known of the source, so everything starts over.
        let may_restart = role == Role::Follow || restarts < MOST_RESTARTS && bound == BackfillBound::default();
        match outcome {
            Err(error) if may_restart && engine.servers.source.has_changed() => {
                tracing::warn!(reason = error.cause, "the source has changed; opening every table again");
            }
            outcome => return outcome,
        }
        engine = engine.successor().await?;
        restarts += 1;
    }
}

async fn sync_until_source_changes(
    engine: &Engine,
    role: Role,
    bound: BackfillBound,
    is_first: bool,
) -> Result<Vec<TableReport>> {
    let Engine { servers, settings, retry, opener, sampler, .. } = engine;
    let log = servers.source.log();
    if settings.has_groups() && role != Role::Backfill {
        opener.planner.require_rounds()?;
    }
    if log.is_some() {
        await_producer(&opener.planner.catalog, retry, role).await?;
    }
    let planned_at = Instant::now();
    let mut planned = engine.plan().await?;
    let had_plans: Vec<_> = planned.iter().map(|table| table.spec.is_ok()).collect();
    engine.refuse_shared_targets(&mut planned).await?;
    let order = Arc::new(CopyOrder::of(engine, &planned).await?);
    if bound == BackfillBound::default()
        && let Some(settings) = order.with_circles_grouped(engine, &planned).await
    {
        // Only a round can write a circle, and a backfill has none.
        let role = if role == Role::Backfill { Role::Once } else { role };
        let grouping = engine.sibling(settings).await?;
        let _stop_with_this_engine = grouping.retry.stop.clone().drop_guard();
        return Box::pin(sync_until_source_changes(&grouping, role, bound, is_first)).await;
    }
    // Once a process runs, its tables do without a log that fails.
    if is_first {
        engine.require_usable_log(&planned).await?;
    }
    // A backfill only copies, and leaves the promise to the first round.
    let consistent = if role == Role::Backfill { BTreeMap::new() } else { engine.require_groups(&planned).await? };
    let pipeline = engine.admit(role).await?;
    let catalog = retry.run(|| opener.planner.catalog.any()).await?;
    let selected: Vec<_> = planned.iter().map(|table| table.name.clone()).collect();
    retry.run(|| opener.planner.take_notes(&catalog.value, &selected)).await?;
    remove_seed_rows(engine, &planned).await?;
    // A table without a plan is planned again when it is opened, as a person may have added its key by then.
    let refusal = |(table, had_plan): (&Planned, &bool)| table.spec.clone().err().filter(|_| *had_plan);
    let mut groups = Vec::new();
    for (name, tables) in &consistent {
        let mut members = planned.iter().zip(&had_plans).filter(|(table, _)| tables.contains(&table.name));
        let refusal = members.find_map(|member| refusal(member).map(|error| error.about(&member.0.name)));
        groups.push(TableGroup { name: Some(name.clone()), tables: tables.clone(), refusal });
    }
    let is_alone = |name| consistent.values().all(|tables| !tables.contains(name));
    for member @ (table, _) in planned.iter().zip(&had_plans) {
        if is_alone(&table.name) {
            groups.push(TableGroup { name: None, tables: vec![table.name.clone()], refusal: refusal(member) });
        }
    }
    let register = || async {
        retry.run(|| LeaseKeeper::register(servers.store.clone(), role, settings.lease)).await.map(Arc::new)
    };
    let supervisor =
        |keeper| Supervisor { opener: opener.clone(), keeper, planned_at, adds_new_tables: settings.new_tables, order };

    if let Some(log) = log {
        let consumers = retry.run(|| log.group(&pipeline.id)).await?;
        let keeper = register().await?;
        let feed = TopicFeed::new(opener.clone(), keeper.clone(), consumers, &planned);
        supervisor(keeper).run(feed, groups).await
    } else {
        servers.source.require_rows()?;
        prepare_polling(opener, sampler, settings, role, &planned).await?;
        let keeper = register().await?;
        let poller = Poller::new(servers.source.clone(), sampler.clone(), settings.poll_interval());
        let reader = servers.source.change_log().map(|_| {
            LogReader::new(opener.clone(), keeper.clone(), sampler.clone(), pipeline.id, settings.max_retained_wal)
        });
        let opening_order = OpeningOrder::of(planned.iter().filter(|table| is_alone(&table.name)));
        let feed = PollingFeed::new(opener.clone(), keeper.clone(), poller, reader, bound, opening_order);
        feed.watch_log(&planned).await?;
        // Each table is planned anew when it is opened.
        drop((planned, catalog));
        supervisor(keeper).run(feed, groups).await
    }
}
