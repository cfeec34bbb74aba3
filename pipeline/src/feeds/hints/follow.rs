//! Delivers a table's hints, as its one capture reader.
//!
//! Each key is read after its commit became visible, and what is read is stamped after that statement's snapshot. A key
//! without a row is deleted. The position moves only over acknowledged batches, and past a doubt only together with the
//! note that a comparison is due.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Key, Offset};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::inbox::{Reached, Taken};
use super::subscription::Subscription;
use crate::delivery::{Flow, Route, SIMPLE_KEYS_AT_ONCE, Table};
use crate::error::Result;
use crate::state::{HeldLease, TableState, Urgency};

/// Under steady changes, rounds begin this far apart, so that each carries many.
const ROUND: Duration = Duration::from_millis(10);
/// How long a table sleeps without a hint or a mark, as while the log is out of reach.
const LONGEST_SLEEP: Duration = Duration::from_secs(6);

/// What a table's runner is told as the hints are delivered.
pub(crate) trait Listener: Sync {
    /// Everything that was committed before `instant` is delivered, but for what a comparison is due for.
    fn caught_up(&self, instant: Instant);
    fn request_comparison(&self);
}

impl Subscription<'_> {
    /// Returns between two rounds once `enough` is cancelled.
    pub async fn follow(
        &self,
        table: &Arc<Table>,
        lease: &HeldLease,
        listener: &impl Listener,
        enough: &CancellationToken,
    ) -> Result<()> {
        let mut recorder = Recorder { table, lease, listener, marked: Instant::now(), has_sent: false };
        let mut flow = Flow::for_capture(table, lease);
        self.request_mark();
        let outcome = self.deliver(&mut flow, &mut recorder, enough).await;
        // Also after a failure or a signal, wait for the batches already sent, and record how far they got.
        let settled = flow.settle().await;
        recorder.record(flow.take_released());
        settled.and(outcome)
    }

    async fn deliver(
        &self,
        flow: &mut Flow<'_, Reached>,
        recorder: &mut Recorder<'_, impl Listener>,
        enough: &CancellationToken,
    ) -> Result<()> {
        let table = recorder.table;
        while !enough.is_cancelled() {
            let began = Instant::now();
            let most = table.sizing.rows(&table.load);
            let Taken { keys, doubt, reached, is_all } = self.take(most.min(SIMPLE_KEYS_AT_ONCE) * 3 / 4 + 1)?;
            let has_keys = !keys.is_empty();
            recorder.has_sent |= has_keys;
            send(table, flow, keys).await?;
            if let Some(reason) = doubt {
                // A write that landed after the comparison had passed its row could undo a change that no hint names.
                flow.settle().await?;
                tracing::info!(table = %table.name(), reason, "the log does not name the changed rows; comparing");
                recorder.listener.request_comparison();
            }
            flow.reach(reached);
            if is_all {
                flow.settle().await?;
            }
            recorder.record(flow.take_released());
            let rest = async {
                if has_keys {
                    sleep_until(began + ROUND.max(table.load.flush_interval)).await;
                }
                timeout(LONGEST_SLEEP, self.arrivals.notified()).await.ok();
            };
            table
                .retry
                .unless_stopped(enough.run_until_cancelled(async {
                    if is_all {
                        rest.await
                    }
                }))
                .await?;
        }
        Ok(())
    }
}

async fn send(table: &Table, flow: &mut Flow<'_, Reached>, mut keys: Vec<Key>) -> Result<()> {
    keys.sort_unstable_by(|left, right| left.packed().cmp(right.packed()));
    keys.dedup();
    for keys in keys.chunks(table.keys_at_once()) {
        let mut pager = flow.pager(Route::Keys(keys.to_vec())).reporting_absent();
        while let Some(page) = pager.next().await? {
            flow.send_page(page).await?;
            flow.send_large_rows().await?;
        }
    }
    Ok(())
}

/// Notes in the table's state how far its hints are acknowledged.
struct Recorder<'a, L> {
    table: &'a Arc<Table>,
    lease: &'a HeldLease,
    listener: &'a L,
    /// A mark from before this is no news.
    marked: Instant,
    has_sent: bool,
}

impl<L: Listener> Recorder<'_, L> {
    fn record(&mut self, reached: Option<Reached>) {
        let Some(Reached { position, mark }) = reached else { return };
        let Self { table, lease, listener, .. } = *self;
        if lease.read(|state| state.log_offset().is_some_and(|own| own.position.offset < position.offset)) {
            let urgency = if std::mem::take(&mut self.has_sent) { Urgency::Soon } else { Urgency::Idle };
            lease.update(urgency, |state| state.advance_in_log(&position));
        }
        let Some(mark) = mark.filter(|mark| mark.begun >= self.marked) else { return };
        self.marked = mark.begun + Duration::from_nanos(1);
        let time = mark.sample.time;
        if lease.read(|state| state.offset.as_ref().is_some_and(|offset| time < offset.sample().time)) {
            tracing::warn!(table = %table.name(), clock = %time, "the source's clock is behind the offset; comparing");
            listener.request_comparison();
        }
        let is_whole = !table.spec.has_expressions();
        lease.update(Urgency::Idle, |state: &mut TableState| {
            state.offset = Some(Offset::at(mark.sample.clone()));
            state.note_log_mark(time, is_whole);
        });
        table.progress.update(table.name(), |progress| progress.caught_up = Some(mark.begun));
        listener.caught_up(mark.begun);
    }
}
