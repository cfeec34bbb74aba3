//! A pass takes a table from its offset to a fresh sample, and only then makes that the offset.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Edge, Offset, Pass, Sample, SourceTime, Window};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::recent::Recent;
use super::rule::low;
use super::{Stamper, windows};
use crate::flow::{Flow, KEYS_AT_ONCE, Lane, Pager, Route, refresh};
use crate::state::Urgency;
use crate::table::Table;
use crate::{Paging, Purpose, Result};

pub(crate) struct Capture<'a> {
    table: &'a Arc<Table>,
    stamper: Stamper,
    recent: Recent,
    recent_deletes: Recent,
    /// Everything committed before this instant has been delivered.
    caught_up: &'a watch::Sender<Option<Instant>>,
}

impl<'a> Capture<'a> {
    pub fn new(table: &'a Arc<Table>, stamper: Stamper, caught_up: &'a watch::Sender<Option<Instant>>) -> Self {
        Self { table, stamper, recent: Recent::default(), recent_deletes: Recent::default(), caught_up }
    }

    /// Makes a pass at every poll, and between passes gives way to `enough`.
    pub async fn follow(&mut self, enough: &CancellationToken) -> Result<()> {
        let engine = &self.table.engine;
        let spec = &self.table.spec;
        let log = spec.delete_log.iter().filter_map(|log| log.spec.as_ref());
        let cursors: Vec<_> = log.chain([spec]).filter_map(|spec| spec.cursor.as_ref()).collect();
        let mut requests = self.stamper.ledger.requests.subscribe();
        let mut pace = engine.budget.pace();
        let (mut due, mut changed, mut read) = (Instant::now(), Instant::now(), 0);
        loop {
            let (begun, busy) = self.pass(due).await?;
            if std::mem::replace(&mut read, self.table.tally().read) != read {
                changed = begun;
            }
            let doze = doze(changed.elapsed(), self.stamper.worker.held()).saturating_sub(engine.settings.poll);
            let wait = async {
                if cursors.is_empty() {
                    // Nothing to poll, and so no share of the budget to take.
                    requests.changed().await.ok();
                } else if cursors.iter().any(|cursor| cursor.is_costly()) {
                    // Somebody who is waiting for this table cuts the rest short.
                    tokio::select! { biased; _ = requests.changed() => {}, () = pace.rest(busy) => {} }
                } else if !doze.is_zero() {
                    timeout(doze, requests.changed()).await.ok();
                }
                // After a long pass, the poll that has just gone by.
                let due =
                    engine.sampler.poll_after(begun.max(Instant::now() - engine.settings.poll.min(begun.elapsed())));
                sleep_until(due).await;
                due
            };
            match self.table.retry.unless_stopped(enough.run_until_cancelled(wait)).await? {
                Some(next) => due = next,
                None => return Ok(()),
            }
        }
    }

    /// Delivers all that was committed before `not_before`. Returns when its sample was begun, and the source's time spent.
    pub async fn pass(&mut self, not_before: Instant) -> Result<(Instant, Duration)> {
        let (table, ledger) = (self.table, self.stamper.ledger.clone());
        let Some(Offset::Polled { sample: mut from, pass }) = ledger.read(|state| state.offset.clone()) else {
            self.caught_up.send_replace(Some(Instant::now()));
            return Ok((Instant::now(), Duration::ZERO));
        };
        if let Some(unfinished) = pass {
            self.run(&from, &unfinished.to, unfinished.remaining).await?;
            from = unfinished.to;
        }
        let to = table.retry.run(|| table.engine.sampler.since(not_before)).await?;
        if to.value.time < from.time {
            tracing::warn!(table = %table.name(), offset = %from.time, clock = %to.value.time, "the source's clock is behind the offset; rewinding to read the table again");
            ledger.update(Urgency::Soon, |state| state.comparison_due = true);
        }
        let stretch = table
            .spec
            .cursor
            .as_ref()
            .map(|cursor| windows(cursor, table.spec.rules.lag, low(&from, &to.value), to.value.time));
        let busy = self.run(&from, &to.value, stretch.unwrap_or_default()).await?;
        self.caught_up.send_replace(Some(to.begun));
        table.engine.board.update(table.name(), |progress| progress.caught_up = Some(to.begun));
        Ok((to.begun, busy))
    }

    async fn run(&mut self, from: &Sample, to: &Sample, remaining: Vec<Window>) -> Result<Duration> {
        let (table, ledger) = (self.table, self.stamper.ledger.clone());
        let paging = table.spec.cursor.as_ref().map_or(Paging::Stream, |cursor| cursor.paging);
        let mut flow = Flow::new(table, Lane::Live, Purpose::Change, Some(&self.stamper));
        let mut pager = flow.pager(Route::Windows(remaining.into(), paging));
        let checkpoint = |released: Option<Option<Vec<Window>>>| {
            if let Some(remaining) = released.flatten().filter(|remaining| !remaining.is_empty()) {
                let pass = Some(Pass { to: to.clone(), remaining });
                ledger
                    .update(Urgency::Idle, |state| state.offset = Some(Offset::Polled { sample: from.clone(), pass }));
            }
        };
        let mut sent = false;
        let read: Result<()> = async {
            while let Some(mut page) = pager.next().await? {
                let others_until = ledger.read(|state| state.others_until).unwrap_or(SourceTime::BEGINNING);
                let announced = !table.spec.source.names_writers();
                self.recent.retain_unsent(&mut page.rows, to.time, announced.then_some(others_until));
                sent |= !page.rows.is_empty();
                let remaining = |route: &Route| {
                    if let Route::Windows(windows, _) = route { Some(windows.clone().into()) } else { None }
                };
                flow.forward(page, pager.resting_at(), remaining).await?;
                checkpoint(flow.take_released());
            }
            Ok(())
        }
        .await;
        // Also after a failure or a signal, what was sent is seen through and kept.
        let settled = flow.settle().await;
        checkpoint(flow.take_released());
        settled.and(read)?;
        let busy =
            pager.take_busy() + follow_delete_log(table, low(from, to), to.time, &mut self.recent_deletes).await?;

        let urgency = if sent { Urgency::Soon } else { Urgency::Idle };
        ledger.update(urgency, |state| state.offset = Some(Offset::at(to.clone())));
        // A row is met again only while a later pass can reach back to its stamp.
        let tick = table.spec.cursor.as_ref().map_or(Duration::ZERO, |cursor| cursor.tick());
        let out_of_reach = to.floor().minus((table.spec.rules.lag + tick) * 2);
        self.recent.forget_before(out_of_reach);
        self.recent_deletes.forget_before(out_of_reach);
        Ok(busy)
    }
}

/// The time between polls of a table that has been idle for `idle`, in a process that holds `tables`.
/// It keeps hundreds of idle tables to a few hundred statements a second.
fn doze(idle: Duration, tables: usize) -> Duration {
    const EACH_TABLE: Duration = Duration::from_millis(3);
    const LONGEST: Duration = Duration::from_millis(1_500);
    (EACH_TABLE * tables as u32).min(idle / 2).min(LONGEST)
}

/// An entry is only a hint: the key may be back by now. So each is read afresh.
async fn follow_delete_log(
    table: &Arc<Table>,
    low: SourceTime,
    high: SourceTime,
    recent: &mut Recent,
) -> Result<Duration> {
    let log = table.spec.delete_log.as_ref().and_then(|log| log.spec.as_ref());
    let Some((log, cursor)) = log.and_then(|log| Some((log, log.cursor.as_ref()?))) else { return Ok(Duration::ZERO) };
    let route = Route::Windows(windows(cursor, table.spec.rules.lag, low, high).into(), Paging::Keyset);
    let mut pager = Pager::new(table, Lane::Live, route).of(log.clone()).keys_only();
    while let Some(page) = pager.next().await? {
        let mut entries = page.rows;
        drop(page.memory);
        recent.retain_unsent(&mut entries, high, None);
        let mut keys: Vec<_> = entries.into_iter().map(|entry| entry.key).collect();
        // Entries can share stamp and key, and the next page starts past all such twins of this one's last.
        if let Some(Route::Windows(windows, _)) = pager.resting_at()
            && let Some(Window { from: Edge::AfterRow(_, key), .. }) = windows.front()
            && keys.last() != Some(key)
        {
            keys.push(key.clone());
        }
        for keys in keys.chunks(KEYS_AT_ONCE) {
            // After a jump of the clock, the row's version may be higher than that of its delete.
            let seen = table.retry.run(|| table.target.versions(keys)).await?;
            let keys = keys.iter().map(|key| (key.clone(), seen.get(key).copied()));
            refresh(table, Lane::Live, Purpose::Change, keys).await?;
        }
    }
    Ok(pager.take_busy())
}

/// Sends again the rows stamped from `low` to `high`, without a lease and without touching the offset.
pub(crate) async fn resend(
    table: &Arc<Table>,
    low: SourceTime,
    high: SourceTime,
    stretch: Vec<Window>,
    paging: Paging,
) -> Result<()> {
    let mut flow = Flow::new(table, Lane::Bulk, Purpose::Change, None);
    let mut pager = flow.pager(Route::Windows(stretch.into(), paging));
    while let Some(page) = pager.next().await? {
        flow.forward(page, pager.resting_at(), |_| ()).await?;
    }
    flow.settle().await?;
    follow_delete_log(table, low, high, &mut Recent::default()).await.map(drop)
}
