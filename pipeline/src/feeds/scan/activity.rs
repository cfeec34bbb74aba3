//! Watches the source's counters for all tables of a process, and tells each when a look is worth making.
//!
//! Counters can lag or stand still, so each table also has a timer, and may ask for a look after any commit at all.
//! Nothing here moves an offset, so a wrong guess costs only time.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use crate::delivery::TableOpener;
use crate::ports::Counter;

/// Counters are read until this long after the last commit, as a session can hold its counts back for 10 s.
const COUNTERS_LAG: Duration = Duration::from_secs(12);
/// How long a costly look waits for its counter to settle, so that one change does not lead to two.
const SETTLES_WITHIN: Duration = Duration::from_millis(1_100);
const INTERVAL_PER_TABLE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct ActivityWatcher {
    waiters: Mutex<Vec<Waiter>>,
    arrivals: Notify,
}

/// When a table wants its next look.
pub(crate) struct Wish {
    pub table: TableName,
    /// `None` before its first look, which is due at once.
    pub seen: Option<Seen>,
    /// A look should wait a moment for a counter that has moved to settle.
    pub waits_to_settle: bool,
    /// From then on, after any commit in the source.
    pub doubt_at: Instant,
    /// Then at the latest, if it has a counter, and if it has none.
    pub timer_at: Instant,
    pub uncounted_at: Instant,
    /// Called as soon as the counter moves, which can be a second before the look.
    pub on_move: Option<Box<dyn FnOnce() + Send>>,
}

/// A table's counter, as it was read before a look.
#[derive(Clone)]
pub(crate) struct Seen {
    at: Instant,
    counter: Option<Counter>,
}

impl Seen {
    pub fn has_counter(&self) -> bool {
        self.counter.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Counter,
    Doubt,
    Timer,
}

struct Waiter {
    wish: Wish,
    moved_at: Option<Instant>,
    wake: oneshot::Sender<(Reason, Seen)>,
}

impl ActivityWatcher {
    pub async fn until_due(&self, wish: Wish) -> (Reason, Seen) {
        let (wake, woken) = oneshot::channel();
        self.waiters.lock().push(Waiter { wish, moved_at: None, wake });
        self.arrivals.notify_one();
        match woken.await {
            Ok(due) => due,
            Err(_) => std::future::pending().await,
        }
    }

    /// Never returns. `poll` is the least time between two readings.
    pub async fn run(&self, opener: &TableOpener, poll: Duration) {
        let (mut counters, mut schemas) = (HashMap::new(), BTreeSet::new());
        let mut costs = [Duration::ZERO; 3];
        loop {
            while self.waiters.lock().is_empty() {
                self.arrivals.notified().await;
            }
            opener.load.until_unpaused().await;
            let at = Instant::now();
            let mut has_newcomer = false;
            for Waiter { wish, .. } in self.waiters.lock().iter().filter(|waiter| waiter.wish.seen.is_none()) {
                has_newcomer = true;
                schemas.insert(wish.table.schema.clone());
            }
            let unchanged_since = opener.planner.catalog.commit_mark.unchanged_since(at).await;
            if let Some(scans) = opener.servers.source.scans()
                && (has_newcomer || unchanged_since.is_none_or(|since| since.elapsed() < COUNTERS_LAG))
            {
                let asked = Instant::now();
                let reading = scans.counters(&Vec::from_iter(schemas.iter().cloned())).await;
                // A failure is not reported here. Tables then go by their timers, and their looks meet it too.
                counters = reading.inspect_err(|error| tracing::debug!(%error, "no counters")).unwrap_or_default();
                costs = [costs[1], costs[2], asked.elapsed()];
            }
            let waiting = self.wake(Instant::now(), &counters, unchanged_since);
            // The least of a few, so that one slow reading holds nothing up.
            let cost = costs.into_iter().min().unwrap_or_default();
            let for_cost = (cost * 150).min(Duration::from_secs(3)).max(cost * 20);
            sleep(poll.max(for_cost).max((INTERVAL_PER_TABLE * waiting).min(Duration::from_secs(1)))).await;
        }
    }

    /// Gives how many tables were waiting.
    fn wake(&self, at: Instant, counters: &HashMap<TableName, Counter>, unchanged_since: Option<Instant>) -> u32 {
        let waiters = &mut *self.waiters.lock();
        waiters.retain(|waiter| !waiter.wake.is_closed());
        let waiting = waiters.len() as u32;
        for mut waiter in std::mem::take(waiters) {
            let counter = counters.get(&waiter.wish.table);
            match waiter.reason(counter, unchanged_since) {
                Some(reason) => drop(waiter.wake.send((reason, Seen { at, counter: counter.cloned() }))),
                None => waiters.push(waiter),
            }
        }
        waiting
    }
}

impl Waiter {
    fn reason(&mut self, counter: Option<&Counter>, unchanged_since: Option<Instant>) -> Option<Reason> {
        let (wish, now) = (&mut self.wish, Instant::now());
        let Some(seen) = &wish.seen else { return Some(Reason::Timer) };
        let Some(counter) = counter else { return (now >= wish.uncounted_at).then_some(Reason::Timer) };
        if seen.counter.as_ref() != Some(counter) {
            if let Some(on_move) = wish.on_move.take() {
                on_move();
            }
            let is_steady = seen.counter.as_ref().is_some_and(|then| !then.is_settled);
            let has_waited = now - *self.moved_at.get_or_insert(now) >= SETTLES_WITHIN;
            return (counter.is_settled || !wish.waits_to_settle || is_steady || has_waited).then_some(Reason::Counter);
        }
        if now >= wish.doubt_at && unchanged_since.is_some_and(|since| since > seen.at) {
            return Some(Reason::Doubt);
        }
        (now >= wish.timer_at).then_some(Reason::Timer)
    }
}
