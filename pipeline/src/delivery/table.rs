//! An open table: its plan, its target, and the reason to stop working on it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rowtide_schemas::{Key, KeyRange, SourceTime, TableName};
use tokio::sync::{Mutex, Notify, RwLock};
use tokio::time::Instant;

use super::budget::Pace;
use super::forward::faulty_key;
use super::lanes::Lane;
use super::load_control::LoadControl;
use super::progress::ProgressTracker;
use super::sizing::Sizing;
use super::written_keys::WrittenKeys;
use super::{KEYS_AT_ONCE, SIMPLE_KEYS_AT_ONCE};
use crate::config::TableSpec;
use crate::error::{Class, Error, Result};
use crate::lineage::Incarnation;
use crate::planning::{CatalogCache, Planner, Tracking};
use crate::ports::{Access, RowSource, SinkTable, SourceConnector, UntrackedChange};
use crate::retry::{LogLimiter, Retry};
use crate::servers::Servers;
use crate::state::{HeldLease, Store, TableState, Tally, Urgency, edit};

/// How far ahead a process without the lease announces its reads. Each announcement makes the holder reopen the table.
const ANNOUNCE_AHEAD: Duration = Duration::from_secs(5 * 60);

pub(crate) struct Table {
    pub spec: Arc<TableSpec>,
    pub tracking: Tracking,
    pub source: Arc<dyn SourceConnector>,
    pub target: Arc<dyn SinkTable>,
    pub store: Arc<dyn Store>,
    pub catalog: Arc<CatalogCache>,
    pub load: Arc<LoadControl>,
    pub progress: ProgressTracker,
    /// Set in the process that holds the table's lease.
    pub lease: Option<HeldLease>,
    pub retry: Retry,
    pub sizing: Sizing,
    pub parking_warnings: LogLimiter,
    /// Notified when rows are rejected.
    pub rejections: Notify,
    /// Each repair holds a read lock from its read to its write, so that a write lock waits for all of them.
    pub repairing: RwLock<()>,
    pub written_keys: WrittenKeys,
    /// The source has a counter for it, which is being watched.
    pub is_counted: AtomicBool,
    /// That counter has moved since the cursor's last pass.
    pub has_counter_moved: AtomicBool,
    announced_until: Mutex<SourceTime>,
    untracked: Vec<UntrackedChange>,
    /// The state store's incarnation when a writer without the lease opened the table.
    store_incarnation: Option<String>,
}

/// Opens the tables of one process.
#[derive(Clone)]
pub(crate) struct TableOpener {
    pub servers: Servers,
    pub planner: Arc<Planner>,
    pub load: Arc<LoadControl>,
    pub progress: ProgressTracker,
    /// Stopping this stops every table that was opened here.
    pub retry: Retry,
}

impl TableOpener {
    /// An opener whose tables are stopped through `retry`.
    pub fn under(&self, retry: &Retry) -> Self {
        Self { retry: retry.clone(), ..self.clone() }
    }

    pub async fn tracking(&self, spec: &TableSpec) -> Result<Tracking> {
        self.planner.tracking(&self.retry.run(|| self.planner.catalog.any()).await?.value, spec)
    }

    pub async fn open(&self, spec: Arc<TableSpec>, access: Access<'_>, lease: Option<HeldLease>) -> Result<Arc<Table>> {
        let tracking = self.tracking(&spec).await?;
        self.open_tracked(spec, tracking, access, lease).await
    }

    pub async fn open_tracked(
        &self,
        spec: Arc<TableSpec>,
        tracking: Tracking,
        access: Access<'_>,
        lease: Option<HeldLease>,
    ) -> Result<Arc<Table>> {
        let Servers { source, sink, store, .. } = &self.servers;
        let retry = self.retry.for_table(self.load.lanes.slow_turns.clone());
        let untracked = retry.run(|| self.planner.untracked_changes(&spec, tracking)).await?;
        let mut spec = if untracked.is_empty() { spec } else { Arc::new(spec.following(&untracked)) };
        // A replay still goes by a cursor that the holder does not poll.
        if lease.is_some() && !tracking.by_cursor && spec.cursor.is_some() {
            Arc::make_mut(&mut spec).cursor = None;
        }
        let store_incarnation = match (&lease, access) {
            // A lease ends by itself when the incarnation does, and a reader stores nothing.
            (Some(_), _) | (_, Access::Read) => None,
            _ => Some(retry.run(|| store.incarnation()).await?),
        };
        for finding in self.planner.setting_findings(&spec).await? {
            tracing::warn!(table = %spec.name(), fix = finding.fix, "{}", finding.message);
        }
        let target = retry.run(|| sink.open(spec.clone(), access)).await?;
        Ok(Arc::new(Table {
            spec,
            tracking,
            written_keys: WrittenKeys::new(self.load.noted_keys.clone()),
            source: source.clone(),
            target,
            store: store.clone(),
            catalog: self.planner.catalog.clone(),
            load: self.load.clone(),
            progress: self.progress.clone(),
            lease,
            retry,
            sizing: Sizing::default(),
            parking_warnings: LogLimiter::default(),
            rejections: Notify::new(),
            repairing: RwLock::default(),
            is_counted: AtomicBool::default(),
            has_counter_moved: AtomicBool::default(),
            announced_until: Mutex::new(SourceTime::BEGINNING),
            untracked,
            store_incarnation,
        }))
    }
}

impl Table {
    pub fn name(&self) -> &TableName {
        self.spec.name()
    }

    /// The same table within a round's snapshot and transaction. Nothing is retried there, as a failure ends both.
    pub fn in_round(
        &self,
        source: Arc<dyn SourceConnector>,
        target: Arc<dyn SinkTable>,
        tracking: Tracking,
        load: Arc<LoadControl>,
    ) -> Arc<Self> {
        Arc::new(Self {
            spec: self.spec.clone(),
            tracking,
            written_keys: WrittenKeys::new(load.noted_keys.clone()),
            source,
            target,
            store: self.store.clone(),
            catalog: self.catalog.clone(),
            load,
            progress: self.progress.clone(),
            lease: None,
            retry: Retry::new(self.retry.stop.clone(), Some(Duration::ZERO)),
            sizing: Sizing::default(),
            parking_warnings: LogLimiter::default(),
            rejections: Notify::new(),
            repairing: RwLock::default(),
            is_counted: AtomicBool::default(),
            has_counter_moved: AtomicBool::default(),
            announced_until: Mutex::new(SourceTime::BEGINNING),
            untracked: Vec::new(),
            store_incarnation: None,
        })
    }

    pub fn rows(&self) -> Result<&dyn RowSource> {
        self.source.require_rows()
    }

    /// How many rows one statement reads by their keys.
    pub fn keys_at_once(&self) -> usize {
        let most = if self.spec.key.len() == 1 { SIMPLE_KEYS_AT_ONCE } else { KEYS_AT_ONCE };
        most.min(self.sizing.rows(&self.load))
    }

    /// Whether the source tells which transaction wrote each row of `spec`.
    pub fn names_writers(&self, spec: &TableSpec) -> bool {
        self.source.rows().is_some_and(|rows| rows.names_writers(&spec.source))
    }

    /// Whether catching up takes a full comparison, because nothing else follows the table or some updates escape that.
    pub fn relies_on_comparison(&self) -> bool {
        let Tracking { by_log, by_cursor, by_xmin, .. } = self.tracking;
        !(by_log || by_cursor || by_xmin) || self.untracked.iter().any(|change| change.updates)
    }

    /// Whether catching up takes a sweep. The log shows deletes, but not that a row has ceased to meet a condition.
    pub fn relies_on_sweep(&self) -> bool {
        self.spec.rules.sweep && (!self.tracking.by_log || self.spec.has_conditions())
    }

    /// Whether xmin shows all that its cursor misses. SQL of the user's can read more than the row.
    pub fn is_covered_by_xmin(&self) -> bool {
        self.tracking.by_xmin && !(self.tracking.by_cursor && self.spec.has_expressions())
    }

    /// Makes what is read from now on no older than this call. Only a table that is read whole has a copy.
    pub fn read_afresh(&self) {
        if let Some(scans) = self.source.scans().filter(|_| self.spec.is_read_whole()) {
            scans.forget_copy(self.name());
        }
    }

    /// Fails if two rows share a key that the source does not keep unique. The target would hold only one of them.
    pub async fn require_distinct_keys(&self, pace: &mut Pace<'_>) -> Result<()> {
        const ROWS_AT_ONCE: u64 = 100_000;
        let spec = &*self.spec;
        let Some(introspection) = self.source.introspection().filter(|_| !spec.key_is_enforced()) else {
            return Ok(());
        };
        let source = self.rows()?;
        let mut rest = KeyRange::default();
        loop {
            let step = || async {
                let end = source.nth_key(spec, &rest, ROWS_AT_ONCE).await?;
                let head = end.as_ref().map_or_else(|| rest.clone(), |end| rest.up_to(end));
                Ok((introspection.faulty_key_in(spec, &head).await?, end))
            };
            let (found, took) = self.ask_timed(step).await?;
            self.retry.unless_stopped(pace.rest(took)).await?;
            match found {
                (Some(key), _) => return Err(faulty_key(&key)),
                (None, Some(end)) => rest = rest.past(&end),
                (None, None) => return Ok(()),
            }
        }
    }

    /// Runs `record`, which tells the state store of rows that were written, unless the store has restarted since the
    /// table was opened. It may then be an older copy of the target, which lacks those rows.
    pub async fn unless_restored<T>(&self, record: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some(opened) = &self.store_incarnation
            && *opened != self.store.incarnation().await?
        {
            return Err(
                Error::new(Class::Changed, "the server that holds its state has restarted").next("Run it again")
            );
        }
        record.await
    }

    pub async fn clock(&self) -> Result<SourceTime> {
        self.retry.run(|| self.source.clock()).await
    }

    /// Tells capture that rows are about to be read, and written at version `clock`. Where rows name
    /// no writer, capture skips an unchanged row only if its last send outranks every announced read.
    pub async fn announce_read(&self, clock: SourceTime) -> Result<()> {
        if self.names_writers(&self.spec) || self.spec.cursor.is_none() {
            return Ok(());
        }
        let raise = |until| move |state: &mut TableState| state.announce_reader(until);
        if let Some(lease) = &self.lease {
            lease.update(Urgency::Idle, raise(clock));
            // The next holder's versions are then all later.
            return lease.confirm().await;
        }
        let mut announced = self.announced_until.lock().await;
        if *announced < clock {
            let until = clock.plus(ANNOUNCE_AHEAD);
            edit(&*self.store, self.name(), raise(until)).await?;
            *announced = until;
        }
        Ok(())
    }

    /// Asks the source a question that reads many rows, taking a turn among the bulk readers.
    pub async fn ask<T, F: Future<Output = Result<T>>>(&self, question: impl FnMut() -> F) -> Result<T> {
        Ok(self.ask_timed(question).await?.0)
    }

    /// As [`ask`](Self::ask), also giving the time that the answer took.
    pub async fn ask_timed<T, F: Future<Output = Result<T>>>(
        &self,
        mut question: impl FnMut() -> F,
    ) -> Result<(T, Duration)> {
        let in_turn = || {
            let answer = question();
            async {
                self.load.until_unpaused().await;
                let _reader = self.load.lanes.get(Lane::Bulk).reader().await?;
                let asked = Instant::now();
                Ok((answer.await?, asked.elapsed()))
            }
        };
        self.retry.run(in_turn).await
    }

    /// The target's sentinel keys now, and whether most of the `old` ones are gone without a tombstone.
    pub async fn read_sentinel_keys(&self, old: &[Key]) -> Result<(Vec<Key>, bool)> {
        // The new ones first: a table that is emptied between the two statements must not go unnoticed.
        let new = self.retry.run(|| self.target.witnesses()).await?;
        let left = if new == old { old.len() } else { self.retry.run(|| self.target.versions(old)).await?.len() };
        Ok((new, left * 2 < old.len()))
    }

    /// Fails as `Changed` if `was_replaced` says so of the target table's incarnation.
    pub async fn require_same_target(&self, was_replaced: impl FnOnce(&Incarnation) -> bool) -> Result<()> {
        if was_replaced(&self.retry.run(|| self.target.incarnation()).await?) {
            return Err(Error::new(Class::Changed, "the target table was made anew, or its server has restarted"));
        }
        Ok(())
    }

    /// Rows are read by names, and a change of those is noticed only a moment later. Where values are withheld, that is
    /// too late, so this comes between reading rows and writing them.
    pub async fn require_same_names(&self) -> Result<()> {
        let masking = self.source.masking().filter(|_| self.catalog.selector().settings.withholds_columns());
        match masking {
            Some(masking) if !self.retry.drain(|| masking.has_same_names(&self.spec.source)).await? => {
                Err(Error::new(Class::Changed, "it or its columns were renamed or dropped").next("Run it again"))
            }
            _ => Ok(()),
        }
    }

    /// What this process has done for the table.
    pub fn tally(&self) -> Tally {
        self.progress.of(self.name()).tally
    }

    pub fn count(&self, tally: Tally) {
        self.progress.update(self.name(), |progress| progress.tally += tally);
        self.note(Urgency::Idle, |state| state.tally += tally);
        if tally.rejected > 0 {
            self.rejections.notify_one();
        }
    }

    /// Changes the stored state, if this process holds the lease.
    pub fn note(&self, urgency: Urgency, change: impl FnOnce(&mut TableState)) {
        if let Some(lease) = &self.lease {
            lease.update(urgency, change);
        }
    }
}
