//! The life of a group of tables: claimed, run, and after a failure opened again or stopped for a while.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::{join_all, select_all};
use rowtide_schemas::TableName;
use tokio::time::Instant;

use crate::delivery::Table;
use crate::error::{Class, Error, Result, first_cause};
use crate::feeds::Feed;
use crate::retry::Retry;
use crate::state::Role;

/// After this many `Changed` errors in a row, each right after opening, the next counts as a failure.
const MOST_QUICK_REOPENS: u32 = 8;
const QUICK: Duration = Duration::from_secs(1);
const SHORTEST_STOP: Duration = Duration::from_secs(1);
const LONGEST_STOP: Duration = Duration::from_secs(30);

/// Tables that are opened, reopened and stopped together.
pub(super) struct TableGroup {
    /// Set if they are kept consistent with each other. Any other table is a group by itself.
    pub name: Option<String>,
    pub tables: Vec<TableName>,
    /// A reason not to open them at all.
    pub refusal: Option<Error>,
}

impl TableGroup {
    /// Returns the open tables that this process has finished itself.
    /// The first attempt may use any catalog that was read after `planned_at`.
    pub async fn run<F: Feed>(
        &mut self,
        feed: &F,
        retry: &Retry,
        role: Role,
        planned_at: Instant,
    ) -> Result<Vec<Arc<Table>>> {
        let mut catalog_after = planned_at;
        let mut failures = Failures::default();
        loop {
            let claims = self.claim(feed).await?;
            let opened_at = Instant::now();
            let own_retry = retry.under(retry.stop.child_token()).on_behalf_of(&self.tables);
            let error = match self.attempt(feed, &claims, &own_retry, catalog_after).await {
                Err(error) if error.is_about_one_table() => error,
                outcome => return outcome,
            };
            let stop = failures.stop_after(&error, opened_at.elapsed());
            let names = self.tables.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            match stop {
                None => tracing::info!(table = %names, reason = error.cause, "opening the table again"),
                Some(Stop { is_news: true, .. }) => match &self.name {
                    Some(group) => tracing::error!(group, %error, "this group is stopped; other tables go on"),
                    None => tracing::error!(table = %names, %error, "this table is stopped; the others go on"),
                },
                Some(_) => {}
            }
            for (position, claim) in claims.iter().enumerate() {
                let own = self.name.as_ref().map(|_| error.for_member(&self.tables[position]));
                feed.close(claim, stop.map(|_| own.as_ref().unwrap_or(&error))).await?;
            }
            if let Some(Stop { time, .. }) = stop {
                if role != Role::Follow {
                    return Err(error);
                }
                // A person may mend the cause at any time, so the tables are tried again.
                tokio::select! {
                    biased;
                    slept = retry.sleep(time) => slept?,
                    _ = select_all(claims.iter().map(|claim| feed.until_revoked(claim))) => {}
                }
            }
            catalog_after = Instant::now();
        }
    }

    async fn claim<F: Feed>(&mut self, feed: &F) -> Result<Vec<F::Claim>> {
        if let Some((name, feed)) = self.name.as_ref().zip(feed.together()) {
            return feed.claim_all(name, &mut self.tables).await;
        }
        let mut claims = Vec::with_capacity(self.tables.len());
        for table in &self.tables {
            claims.extend(feed.claim(table).await?);
        }
        Ok(claims)
    }

    /// When one table fails, the others finish what they have begun and stop.
    async fn attempt<F: Feed>(
        &self,
        feed: &F,
        claims: &[F::Claim],
        retry: &Retry,
        catalog_after: Instant,
    ) -> Result<Vec<Arc<Table>>> {
        if let Some(refusal) = self.refusal.as_ref().filter(|_| !claims.is_empty()) {
            return Err(refusal.clone());
        }
        if let Some((name, feed)) = self.name.as_ref().zip(feed.together()).filter(|_| !claims.is_empty()) {
            // A round leaves no row that waits, so there is nothing left to finish.
            return feed.run_all(name, claims, retry, catalog_after).await.map(|()| Vec::new());
        }
        let mut runs = Vec::with_capacity(claims.len());
        for claim in claims {
            runs.push(feed.run(claim, retry, catalog_after).inspect_err(|_| retry.stop.cancel()));
        }
        let outcomes = join_all(runs).await;
        first_cause(outcomes.iter().map(|outcome| outcome.as_ref().map(drop).map_err(Error::clone)))?;
        outcomes.into_iter().collect()
    }
}

/// A group's failures so far.
#[derive(Default)]
struct Failures {
    quick_reopens: u32,
    /// The cause of the last stop, and its length.
    last_stop: Option<(Error, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stop {
    time: Duration,
    /// Its cause is not that of the stop before.
    is_news: bool,
}

impl Failures {
    /// What follows an attempt that `lasted` until `error`. `None` if the tables are opened again at once.
    fn stop_after(&mut self, error: &Error, lasted: Duration) -> Option<Stop> {
        self.quick_reopens = if lasted > QUICK { 0 } else { self.quick_reopens + 1 };
        // After so long a run the table had recovered, and the same cause is news again.
        self.last_stop.take_if(|_| lasted > LONGEST_STOP);
        if error.class == Class::Changed && self.quick_reopens <= MOST_QUICK_REOPENS {
            return None;
        }
        let repeated = self.last_stop.take().filter(|(cause, _)| cause == error).map(|(_, time)| time);
        let time = repeated.map_or(SHORTEST_STOP, |time| LONGEST_STOP.min(time * 3 / 2));
        self.last_stop = Some((error.clone(), time));
        Some(Stop { time, is_news: repeated.is_none() })
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use parking_lot::Mutex;
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// The table `failing` fails with each of `errors` in turn. Any other runs until it is stopped.
    struct Scripted {
        errors: Mutex<Vec<Error>>,
        events: Mutex<Vec<String>>,
    }

    #[async_trait]
    impl Feed for Scripted {
        type Claim = String;

        async fn claim(&self, table: &TableName) -> Result<Option<String>> {
            Ok(Some(table.name.clone()))
        }

        async fn run(&self, table: &String, retry: &Retry, _: Instant) -> Result<Arc<Table>> {
            self.events.lock().push(format!("run {table}"));
            if table == "failing" {
                return Err(self.errors.lock().remove(0));
            }
            retry.stop.cancelled().await;
            Err(Error::interrupted())
        }

        async fn close(&self, table: &String, stopped_by: Option<&Error>) -> Result<()> {
            self.events.lock().push(format!("{} {table}", if stopped_by.is_some() { "stop" } else { "close" }));
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_tables_of_a_group_are_reopened_and_stopped_together() {
        let errors = vec![Error::new(Class::Changed, "altered"), Error::new(Class::NeedsPerson, "no key")];
        let feed = Scripted { errors: Mutex::new(errors.clone()), events: Mutex::default() };
        let tables = ["sound", "failing"].map(|name| TableName { schema: "shop".into(), name: name.into() });
        let mut group = TableGroup { name: None, tables: tables.into(), refusal: None };
        let retry = Retry::new(CancellationToken::new(), None);

        let outcome = group.run(&feed, &retry, Role::Once, Instant::now()).await;

        assert_eq!(outcome.err().as_ref(), errors.last());
        let expected =
            "run sound, run failing, close sound, close failing, run sound, run failing, stop sound, stop failing";
        assert_eq!(feed.events.lock().join(", "), expected);
        assert!(!retry.stop.is_cancelled(), "other groups go on");
    }

    #[test]
    fn a_table_that_changes_each_time_it_is_opened_is_stopped() {
        let changed = Error::new(Class::Changed, "altered");
        let mut failures = Failures::default();
        let reopens = (0..20).take_while(|_| failures.stop_after(&changed, Duration::ZERO).is_none()).count();
        assert_eq!(reopens, 8);
        assert_eq!(failures.stop_after(&changed, 2 * QUICK), None);
    }

    #[test]
    fn stops_grow_while_their_cause_stays() {
        let mut failures = Failures::default();
        let mut stop = |cause| failures.stop_after(&Error::new(Class::NeedsPerson, cause), Duration::ZERO).unwrap();
        assert_eq!(stop("no key"), Stop { time: SHORTEST_STOP, is_news: true });
        assert_eq!(stop("no key"), Stop { time: Duration::from_millis(1_500), is_news: false });
        assert_eq!((0..20).map(|_| stop("no key").time).max(), Some(LONGEST_STOP));
        assert_eq!(stop("no grant"), Stop { time: SHORTEST_STOP, is_news: true });
        let after_recovering = failures.stop_after(&Error::new(Class::NeedsPerson, "no grant"), 2 * LONGEST_STOP);
        assert_eq!(after_recovering, Some(Stop { time: SHORTEST_STOP, is_news: true }));
    }
}
