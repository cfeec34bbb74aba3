//! The order in which a process with many tables first opens them.
//!
//! Opening a table takes some dozen statements, and all tables share a few connections. So they take turns, and one that
//! has a change waiting skips the queue. Nothing here moves an offset, so a wrong guess costs only time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::{SourceTime, TableName, Window};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::config::TableSpec;
use crate::delivery::TableOpener;
use crate::error::Result;
use crate::feeds::cursor::{TABLES_IN_A_PROBE, windows};
use crate::planning::Planned;
use crate::ports::Counter;

const TURNS: usize = 16;
/// Fewer tables are opened all at once.
const LEAST_TABLES: usize = 3 * TURNS;
/// A table that takes longer to open is probably locked, and gives its turn up.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const SEARCH_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct OpeningOrder {
    /// The tables that have not had their turn.
    waiting: Mutex<BTreeMap<TableName, Waiter>>,
    turns: Arc<Semaphore>,
    started: Once,
}

struct Waiter {
    skip_queue: Arc<Notify>,
    /// Its plan and the time of its offset, if its cursor can be probed cheaply.
    polled: Option<(Arc<TableSpec>, SourceTime)>,
}

/// Dropping it ends the turn.
pub(super) type Turn = oneshot::Sender<()>;

impl OpeningOrder {
    /// `tables` are those that are opened by themselves, and not with a group.
    pub fn of<'a>(tables: impl Iterator<Item = &'a Planned>) -> Self {
        let polled = |table: &Planned| {
            let (spec, offset) = (table.spec.as_ref().ok()?, table.stored.as_ref()?.state.offset.as_ref()?);
            let is_quick = spec.cursor.as_ref().is_some_and(|cursor| !cursor.is_costly() && !cursor.is_serial());
            (is_quick && !spec.source.is_view).then(|| (spec.clone(), offset.sample().time))
        };
        let waiter = |table| Waiter { skip_queue: Arc::default(), polled: polled(table) };
        let mut waiting: BTreeMap<_, _> = tables.map(|table| (table.name.clone(), waiter(table))).collect();
        if waiting.len() < LEAST_TABLES {
            waiting.clear();
        }
        Self { waiting: Mutex::new(waiting), turns: Arc::new(Semaphore::new(0)), started: Once::new() }
    }

    /// Waits until `table` may be opened. Only its first opening waits.
    pub(super) async fn turn(&self, table: &TableName) -> Option<Turn> {
        let skip_queue = self.waiting.lock().get(table)?.skip_queue.clone();
        let permit = tokio::select! {
            biased;
            () = skip_queue.notified() => {
                tracing::debug!(%table, "it has changed, and is opened out of turn");
                None
            }
            permit = self.turns.clone().acquire_owned() => permit.ok(),
        };
        self.waiting.lock().remove(table);
        let (permit, (turn, ended)) = (permit?, oneshot::channel());
        tokio::spawn(async move {
            timeout(LONGEST_TURN, ended).await.ok();
            drop(permit);
        });
        Some(turn)
    }

    /// Hands out the turns. With `minds_changes`, also lets the tables that have changed skip the queue.
    pub(super) async fn run(&self, opener: &TableOpener, minds_changes: bool) {
        let (mut counters, mut searched_at) = (None, None);
        while minds_changes && !self.waiting.lock().is_empty() {
            let began = Instant::now();
            let unchanged_since = opener.planner.catalog.commit_mark.unchanged_since(began).await;
            let may_have_changed = searched_at.is_none_or(|at| unchanged_since.is_none_or(|since| since > at));
            searched_at = Some(Instant::now());
            // A failure is not reported here, as the tables meet it too.
            let search = async {
                self.admit_counted(opener, &mut counters).await.ok();
                if may_have_changed {
                    self.admit_stamped(opener).await.ok();
                }
            };
            // The first search has the source to itself, unless it is stuck.
            let start_anyway = async {
                sleep(2 * LONGEST_TURN).await;
                self.start();
                std::future::pending().await
            };
            tokio::select! { biased; () = search => self.start(), () = start_anyway => {} }
            sleep(began.elapsed().clamp(SEARCH_EVERY, 4 * SEARCH_EVERY)).await;
            opener.load.until_unpaused().await;
        }
        self.start();
    }

    fn start(&self) {
        self.started.call_once(|| self.turns.add_permits(TURNS));
    }

    /// Admits the tables whose counters have moved since the `first` reading.
    async fn admit_counted(&self, opener: &TableOpener, first: &mut Option<HashMap<TableName, Counter>>) -> Result<()> {
        let Some(scans) = opener.servers.source.scans() else { return Ok(()) };
        let schemas: BTreeSet<_> = self.waiting.lock().keys().map(|table| table.schema.clone()).collect();
        let now = scans.counters(&Vec::from_iter(schemas)).await?;
        let first = first.get_or_insert_with(|| now.clone());
        let has_moved = |table, counter: &Counter| first.get(table).is_some_and(|then| then.value != counter.value);
        let moved: Vec<_> = now.iter().filter(|(table, counter)| has_moved(*table, counter)).collect();
        // On a standby, any commit moves them all, which tells nothing.
        if moved.len() < first.len() {
            moved.into_iter().for_each(|(table, _)| self.admit(table));
        }
        Ok(())
    }

    /// Admits the tables that have a stamp past their offset.
    async fn admit_stamped(&self, opener: &TableOpener) -> Result<()> {
        let source = &opener.servers.source;
        let Some(probe) = source.change_probe() else { return Ok(()) };
        let polled: Vec<_> = self.waiting.lock().values().filter_map(|waiter| waiter.polled.clone()).collect();
        for tables in polled.chunks(TABLES_IN_A_PROBE) {
            let now = source.clock().await?;
            let since_offset = |(spec, offset): &(Arc<TableSpec>, SourceTime)| {
                let windows = spec.cursor.iter().flat_map(|cursor| windows(cursor, Duration::ZERO, *offset, now));
                windows.map(|window| (spec.clone(), window)).collect::<Vec<(_, Window)>>()
            };
            let asked: Vec<_> = tables.iter().flat_map(since_offset).collect();
            // One locked table fails its whole statement, but not the others.
            for position in probe.occupied(&asked).await.unwrap_or_default() {
                asked.get(position).inspect(|(spec, _)| self.admit(spec.name()));
            }
        }
        Ok(())
    }

    fn admit(&self, table: &TableName) {
        self.waiting.lock().get(table).inspect(|waiter| waiter.skip_queue.notify_one());
    }
}
