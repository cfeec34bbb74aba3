//! Runs every group of tables in a task of its own, whatever feeds it, while the process stays registered.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use rowtide_schemas::TableName;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::hold_ups::keep_noting_waits;
use super::jobs::retry_waiting_rows;
use super::overwrite::CopyOrder;
use super::report::{TableErrors, TableReport, reports};
use super::table_group::TableGroup;
use crate::delivery::{Table, TableOpener};
use crate::error::{Class, Error, Result, first_cause};
use crate::feeds::Feed;
use crate::retry::Retry;
use crate::state::{LeaseKeeper, Role, being_restored};

/// Offsets that cannot be stored within this time on the way out are left behind, which loses nothing.
const RETIRE_WITHIN: Duration = Duration::from_secs(10);

type Tasks = JoinSet<(TableGroup, Result<Vec<Arc<Table>>>)>;

pub(super) struct Supervisor {
    pub opener: TableOpener,
    pub keeper: Arc<LeaseKeeper>,
    /// A catalog that was read after this instant is fresh enough to open the tables with.
    pub planned_at: Instant,
    /// Whether a `sync` that follows picks up tables that appear in the source.
    pub adds_new_tables: bool,
    pub order: Arc<CopyOrder>,
}

impl Supervisor {
    pub async fn run(self, feed: impl Feed, groups: Vec<TableGroup>) -> Result<Vec<TableReport>> {
        let feed = Arc::new(feed);
        let retry = &self.opener.retry;
        // The leases are kept while the tables finish their writes after a request to stop. So this work is not
        // stopped with them, but dropped once they have ended.
        let unstopped = retry.under(CancellationToken::new());
        let drained = CancellationToken::new();
        let mut errors = TableErrors::new();
        let work = async {
            let outcome = self.run_groups(&feed, groups, &mut errors).await;
            drained.cancel();
            outcome
        };
        let (kept, served, _, worked) = tokio::join!(
            self.until(&drained, self.keep_leases(&unstopped)),
            self.until(&drained, feed.serve()),
            self.until(&drained, Box::pin(keep_noting_waits(&self.opener, &*feed))),
            work
        );

        let (retired, _) =
            tokio::join!(timeout(RETIRE_WITHIN, self.keeper.retire()), timeout(RETIRE_WITHIN, feed.leave()));
        let retired = retired.unwrap_or_else(|_| Err(Error::new(Class::Transient, "the state store did not answer")));
        match first_cause([kept, served, worked]) {
            Err(error) if error.class == Class::Interrupted && self.keeper.role == Role::Follow => {
                if let Err(error) = retired {
                    tracing::warn!(%error, "the last offsets were not stored; some rows will be read again");
                }
                return Ok(Vec::new());
            }
            outcome => outcome.and(retired)?,
        }
        reports(&self.opener, &unstopped, errors).await
    }

    /// Runs `work` until `drained`. Its failure stops the tables.
    async fn until(&self, drained: &CancellationToken, work: impl Future<Output = Result<()>>) -> Result<()> {
        drained.run_until_cancelled(work).await.unwrap_or(Ok(())).inspect_err(|_| self.opener.retry.stop.cancel())
    }

    async fn keep_leases(&self, retry: &Retry) -> Result<()> {
        let load = &self.opener.load;
        let backing_off = || load.throttle.backing_off().map(|(_, why)| why);
        tokio::try_join!(self.keeper.keep_renewing(retry, &load.paused, backing_off), self.keeper.keep_saving(retry))
            .map(drop)
    }

    async fn run_groups(&self, feed: &Arc<impl Feed>, groups: Vec<TableGroup>, errors: &mut TableErrors) -> Result<()> {
        let follows = self.keeper.role == Role::Follow;
        let mut tasks = Tasks::new();
        for group in groups {
            self.spawn(feed, group, &mut tasks, errors);
        }
        let mut finished = Vec::new();
        let mut failures = Vec::new();
        let mut searched = None;
        loop {
            let searches = follows && self.adds_new_tables && failures.is_empty();
            let outcome = tokio::select! {
                biased;
                joined = tasks.join_next() => match joined {
                    None => break,
                    Some(Ok((group, Err(error)))) if group.name.is_none() && error == Error::forgotten() => {
                        tracing::info!(table = %group.tables[0], "this table has been forgotten");
                        errors.remove(&group.tables[0]);
                        Ok(())
                    }
                    Some(Ok((group, Err(error)))) if error.is_about_one_table() => {
                        for name in group.tables {
                            if follows {
                                tracing::error!(table = %name, %error, "this table is given up until the next start");
                            }
                            let own = if group.name.is_some() { error.for_member(&name) } else { error.clone() };
                            errors.insert(name, Some(own));
                        }
                        Ok(())
                    }
                    Some(Ok((_, outcome))) => outcome.map(|tables| finished.extend(tables)),
                    Some(Err(panic)) => Err(task_failed(&panic)),
                },
                found = self.new_tables(errors, &mut searched), if searches => found.map(|names| {
                    for name in names {
                        tracing::info!(table = %name, "picking up a new table");
                        self.spawn(feed, TableGroup { name: None, tables: vec![name], refusal: None }, &mut tasks, errors);
                    }
                }),
            };
            if outcome.is_err() {
                self.opener.retry.stop.cancel();
                failures.push(outcome);
            }
        }
        first_cause(failures)?;
        if follows {
            // Nobody asked it to stop, so every table was given up.
            return errors.values().flatten().next().cloned().map_or(Ok(()), Err);
        }
        retry_waiting_rows(&finished, errors).await?;
        for table in finished {
            match feed.finish(table.name()).await {
                Err(error) if error.is_about_one_table() => {
                    errors.entry(table.name().clone()).or_default().get_or_insert(error);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn spawn(&self, feed: &Arc<impl Feed>, mut group: TableGroup, tasks: &mut Tasks, errors: &mut TableErrors) {
        errors.extend(group.tables.iter().map(|name| (name.clone(), None)));
        let feed = feed.clone();
        let opener = self.opener.clone();
        let order = self.order.clone();
        let role = self.keeper.role;
        let planned_at = self.planned_at;
        tasks.spawn(
            async move {
                let outcome = match Box::pin(order.await_parents(&opener, &group.tables)).await {
                    Ok(()) => group.run(&*feed, &opener.retry, role, planned_at).await,
                    Err(error) => Err(error),
                };
                order.note_end(&group.tables);
                (group, outcome)
            }
            .in_current_span(),
        );
    }

    /// The selected tables that are not `known`. `searched` keeps one reading of the catalog from being searched twice.
    async fn new_tables(&self, known: &TableErrors, searched: &mut Option<Instant>) -> Result<Vec<TableName>> {
        let TableOpener { planner, retry, .. } = &self.opener;
        retry.sleep(Duration::from_secs(1)).await?;
        let catalog = retry.run(|| planner.catalog.recent()).await?;
        if *searched == Some(catalog.begun) {
            return Ok(Vec::new());
        }
        let selector = planner.catalog.selector();
        let selected = selector.select(&catalog.value).unwrap_or_default().into_iter().map(|table| table.name.clone());
        // A consistent group picks its own new tables up.
        let is_alone = |name: &TableName| selector.group_of(&catalog.value, name) == Ok(None);
        let new: Vec<_> = selected.filter(|name| !known.contains_key(name) && is_alone(name)).collect();
        retry.run(|| planner.take_notes(&catalog.value, &new).map_err(being_restored)).await?;
        *searched = Some(catalog.begun);
        Ok(new)
    }
}

fn task_failed(panic: &JoinError) -> Error {
    Error::bug(format!("a table's task failed: {panic}")).classed(Class::Refused)
}
