//! Claiming and opening the tables of a group together, and watching them while its rounds run.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::feed::{PollingClaim, PollingFeed};
use super::runner::TableRunner;
use crate::config::TableSpec;
use crate::delivery::TableOpener;
use crate::error::{Class, Error, Result, first_cause};
use crate::feeds::feed::{Feed, Together};
use crate::feeds::rounds::{Group, Guard, Member};
use crate::planning::{CatalogReading, Planner, RoundMethod};
use crate::ports::TargetGroup;
use crate::retry::Retry;
use crate::state::{StoredTable, being_restored};

#[async_trait]
impl Together<PollingClaim> for PollingFeed {
    async fn claim_all(&self, group: &str, tables: &mut Vec<TableName>) -> Result<Vec<PollingClaim>> {
        let TableOpener { planner, retry, .. } = &self.opener;
        let mut stood_by_until = None;
        loop {
            let asked = Instant::now();
            let catalog = retry.run(|| planner.catalog.since(asked)).await?;
            // No reader relies on a table that was never copied, so it may vanish.
            let stored = retry.run(|| self.opener.servers.store.tables().map_err(being_restored)).await?;
            tables.retain(|name| {
                catalog.value.iter().any(|table| table.name == *name)
                    || stored.iter().any(|table| table.lease.table == *name && table.state.binding.is_some())
            });
            *tables = retry.run(|| members_now(planner, &catalog, group, tables)).await?;
            // Two processes that each held a part would wait for each other. So none is taken while another has any.
            let mut held = Vec::new();
            for table in tables.iter() {
                if retry.run(|| self.is_held_elsewhere(table, asked).map_err(being_restored)).await? {
                    held.push(table);
                }
            }
            if held.is_empty() {
                break;
            }
            let stand_by = |table| retry.run(move || self.stand_by(table).map_err(being_restored));
            let served: Result<Vec<_>> = join_all(held.iter().copied().map(stand_by)).await.into_iter().collect();
            if served?.into_iter().all(|is_served| is_served) {
                return self.require_served_as(group, tables).await.map(|()| Vec::new());
            }
            stood_by_until = Some(Instant::now());
        }
        let mut claims = Vec::new();
        for table in tables.iter() {
            let Some(mut claim) = self.claim(table).await? else {
                return Err(
                    Error::new(Class::Refused, format!("another process has taken {table}")).next("Run it again")
                );
            };
            claim.took_over_at = claim.took_over_at.max(stood_by_until);
            claims.push(claim);
        }
        Ok(claims)
    }

    async fn run_all(&self, group: &str, claims: &[PollingClaim], retry: &Retry, catalog_after: Instant) -> Result<()> {
        let opener = &self.opener.under(retry);
        let planner = &*opener.planner;
        let catalog_after = claims.iter().filter_map(|claim| claim.took_over_at).fold(catalog_after, Instant::max);
        let catalog = retry.run(|| planner.catalog.since(catalog_after)).await?;
        let specs = plan_group(opener, &catalog, group, claims).await?;
        let target = retry.run(|| async { planner.require_rounds()?.1.take(group, &specs).await }).await?;

        let catalog = &catalog;
        let opened = join_all(claims.iter().map(|PollingClaim { lease, .. }| {
            TableRunner::open(opener, &self.shared, lease, catalog, true)
                .map_err(|error| error.about(&lease.lease.table))
        }));
        let runners = opened.await.into_iter().collect::<Result<Vec<_>>>()?;
        let mut members = Vec::new();
        for runner in &runners {
            members.push(join(runner, &*target).await.map_err(|error| error.about(runner.table.name()))?);
        }
        let guard = &Runners { group, planner, runners: &runners, checked_mark: Mutex::default() };
        let (settings, sampler, file) = (planner.settings(), &*self.shared.poller.sampler, &self.shared.key_file);
        let rounds = Group { name: group, members, target: &*target, opener, settings, sampler, file, guard };

        let done = CancellationToken::new();
        let work = rounds.run(self.shared.keeper.role).inspect(|_| done.cancel());
        let watches = runners.iter().map(|runner| {
            let watch = async {
                let watched = tokio::try_join!(runner.watch(), runner.keep_checking_coverage(), keep_purging(runner));
                watched.map(drop).map_err(|error| error.about(runner.table.name()))
            };
            done.run_until_cancelled(watch).map(|ended| ended.unwrap_or(Ok(()))).boxed()
        });
        retry.together(watches.chain([work.boxed()]).collect::<Vec<_>>()).await?;
        guard.require_same_targets().await
    }
}

impl PollingFeed {
    /// A running `sync` has caught up for this process. That must have been by a round of the same group.
    async fn require_served_as(&self, group: &str, tables: &[TableName]) -> Result<()> {
        let stored = self.opener.retry.run(|| self.opener.servers.store.tables()).await?;
        let is_member = |name: &&TableName| {
            stored.iter().any(|stored| stored.lease.table == **name && stored.state.group() == Some(group))
        };
        let Some(table) = tables.iter().find(|name| !is_member(name)) else { return Ok(()) };
        Err(Error::new(
            Class::Refused,
            format!("a running sync holds these tables, and has no {table} in the group {group:?}"),
        )
        .next("Restart that sync with the same --consistent or [groups]"))
    }
}

/// The group's tables, given those that it has had. One that vanishes stays, and so stops the group, unless it was
/// made by an online schema change.
async fn members_now(
    planner: &Planner,
    catalog: &CatalogReading,
    group: &str,
    had: &[TableName],
) -> Result<Vec<TableName>> {
    let mut tables = planner
        .catalog
        .selector()
        .groups(&catalog.value)
        .map_err(Error::for_one_table)?
        .remove(group)
        .unwrap_or_default();
    tables.retain(|table| planner.settings().new_tables || had.contains(table));
    for table in had {
        if !tables.contains(table) && !planner.was_temporary(table).await? {
            tables.push(table.clone());
        }
    }
    tables.sort();
    Ok(tables)
}

async fn plan_group(
    opener: &TableOpener,
    catalog: &CatalogReading,
    group: &str,
    claims: &[PollingClaim],
) -> Result<Vec<Arc<TableSpec>>> {
    let TableOpener { planner, retry, servers, .. } = opener;
    let stored: Vec<StoredTable> = retry.run(|| servers.store.tables()).await?;
    planner.require_whole_group(&catalog.value, &stored, group).map_err(Error::for_one_table)?;
    let mut specs = Vec::new();
    for PollingClaim { lease, .. } in claims {
        let (name, state) = (&lease.lease.table, lease.read(Clone::clone));
        let planned = retry.run(|| planner.plan_one(catalog, name, &state)).await;
        let checked = planned.and_then(|spec| planner.require_groupable(&spec).map(|()| spec));
        specs.push(checked.map_err(|error| error.for_one_table().about(name))?);
    }
    Ok(specs)
}

async fn join<'a>(runner: &'a TableRunner<'a>, group: &dyn TargetGroup) -> Result<Member<'a>> {
    let table = &runner.table;
    let method = table.retry.run(|| runner.planner.round_method(&table.spec, table.tracking)).await?;
    if method == RoundMethod::Stamps {
        tracing::warn!(
            table = %table.name(), fix = "Use --capture log, or `capture = \"compare\"`",
            "its group is consistent only as far as every change moves this table's stamp"
        );
    }
    Ok(Member {
        table: table.clone(),
        lease: runner.lease,
        hints: runner.hints.as_ref(),
        target: table.retry.run(|| group.open(table.spec.clone())).await?,
        method,
        suspects: Default::default(),
    })
}

async fn keep_purging(runner: &TableRunner<'_>) -> Result<()> {
    let table = &runner.table;
    loop {
        runner.purge_tombstones(table.clock().await?).await?;
        table.retry.sleep((table.spec.rules.tombstone_retention / 24).max(table.spec.rules.sweep_every)).await?;
    }
}

struct Runners<'a> {
    group: &'a str,
    planner: &'a Planner,
    runners: &'a [TableRunner<'a>],
    /// The source's mark before the last check that passed.
    checked_mark: Mutex<Option<String>>,
}

#[async_trait]
impl Guard for Runners<'_> {
    async fn require_same_targets(&self) -> Result<()> {
        first_cause(join_all(self.runners.iter().map(TableRunner::require_target)).await)
    }

    async fn require_unchanged(&self) -> Result<()> {
        let mark = self.planner.require_rounds()?.0.catalog_mark().await?;
        if mark.is_some() && mark == *self.checked_mark.lock() {
            return Ok(());
        }
        let (catalog, lineage) = self.planner.catalog.current().await?;
        for runner in self.runners {
            let about = |error: Error| error.about(runner.table.name());
            runner
                .require_catalog(&catalog.value)
                .and_then(|()| runner.require_lineage(&lineage.value))
                .map_err(about)?;
            runner.require_coverage().await.map_err(about)?;
        }
        let had: Vec<_> = self.runners.iter().map(|runner| runner.table.name().clone()).collect();
        if members_now(self.planner, &catalog, self.group, &had).await? != had {
            return Err(Error::new(Class::Changed, "a table has joined the group"));
        }
        *self.checked_mark.lock() = mark;
        Ok(())
    }
}
