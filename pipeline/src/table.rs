//! An open table: its plan, its target, and the reason to stop working on it.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Key, KeyRange, Offset, SourceTime, TableName};
use tokio::sync::{Mutex, Notify, RwLock};
use tokio::time::Instant;

use crate::capture::Stamper;
use crate::flow::{Lane, Pace, Sizing, faulty_key};
use crate::retry::{Retry, Sparingly};
use crate::state::{Fingerprint, Urgency, edit};
use crate::{Access, Class, Engine, Error, Planned, Result, SinkTable, TableSpec, TableState, Tally, UntrackedChange};

/// How far ahead a process without the lease announces its reads. Each announcement makes the holder reopen the table.
const ANNOUNCE_AHEAD: Duration = Duration::from_secs(5 * 60);

pub(crate) struct Table {
    pub engine: Arc<Engine>,
    pub spec: Arc<TableSpec>,
    pub target: Arc<dyn SinkTable>,
    /// Set in the process that holds the table's lease.
    pub held: Option<Stamper>,
    pub retry: Retry,
    pub sizing: Sizing,
    pub parking_warnings: Sparingly,
    /// Told when rows are rejected.
    pub rejections: Notify,
    /// Shared by each repair from its read to its write.
    pub mending: RwLock<()>,
    announced_until: Mutex<SourceTime>,
    untracked: Vec<UntrackedChange>,
    /// The state store's, when a writer without the lease opened the table. A lease ends with the incarnation.
    store_incarnation: Option<String>,
}

impl Table {
    pub async fn open(
        engine: &Arc<Engine>,
        spec: Arc<TableSpec>,
        access: Access<'_>,
        held: Option<Stamper>,
    ) -> Result<Arc<Self>> {
        let retry = engine.retry.for_table(engine.lanes.slow_turns.clone());
        let untracked = retry.run(|| engine.untracked_changes(&spec)).await?;
        let spec = if untracked.is_empty() { spec } else { Arc::new(spec.following(&untracked)) };
        let store_incarnation = match (&held, access) {
            (Some(_), _) | (_, Access::Read) => None,
            _ => Some(retry.run(|| engine.store.incarnation()).await?),
        };
        let target = retry.run(|| engine.sink.open(spec.clone(), access)).await?;
        Ok(Arc::new(Self {
            engine: engine.clone(),
            spec,
            target,
            held,
            retry,
            sizing: Sizing::default(),
            parking_warnings: Sparingly::default(),
            rejections: Notify::new(),
            mending: RwLock::default(),
            announced_until: Mutex::new(SourceTime::BEGINNING),
            untracked,
            store_incarnation,
        }))
    }

    /// Opens a table for writing without its lease, which is safe for readers that stamp before they read.
    pub async fn visit(engine: &Arc<Engine>, spec: Arc<TableSpec>, state: &TableState) -> Result<Arc<Self>> {
        let binding = state.binding.as_ref().ok_or_else(not_synced)?;
        binding.fingerprint.admit(&Fingerprint::of(&spec, &engine.info.identity))?;
        let kinship = binding.admit_lineage(spec.name(), &engine.retry.run(|| engine.recent_lineage()).await?.value)?;
        let table = Self::open(engine, spec, Access::Write, None).await?;
        table.require_rows_if(kinship).await?;
        if table.target.identity().id != binding.target_table {
            return Err(Error::needs_person(
                "its state belongs to another target table",
                "Run `rowtide sync`, which backfills it",
            ));
        }
        Ok(table)
    }

    pub async fn visit_planned(engine: &Arc<Engine>, planned: &Planned) -> Result<Arc<Self>> {
        match &planned.stored {
            Some(stored) => Self::visit(engine, planned.spec.clone()?, &stored.state).await,
            None => Self::visit_consumers(engine, planned.spec.clone()?).await,
        }
    }

    /// Opens a target table that this pipeline fills from a log, whose messages also have this source's versions.
    async fn visit_consumers(engine: &Arc<Engine>, spec: Arc<TableSpec>) -> Result<Arc<Self>> {
        let is_consumers = |state: &TableState| {
            matches!(state.offset, Some(Offset::Logged { .. }))
                && state.binding.as_ref().is_some_and(|binding| binding.fingerprint.target == spec.target)
        };
        if !engine.retry.run(|| engine.store.tables()).await?.iter().any(|stored| is_consumers(&stored.state)) {
            return Err(not_synced());
        }
        Self::open(engine, spec, Access::Write, None).await
    }

    pub fn name(&self) -> &TableName {
        self.spec.name()
    }

    /// Whether catching up takes a full comparison, because there is no cursor or some updates never move it.
    pub fn relies_on_comparison(&self) -> bool {
        self.spec.cursor.is_none() || self.untracked.iter().any(|change| change.updates)
    }

    /// Fails if two rows share a key that the source does not keep unique. The target would hold only one of them.
    pub async fn require_distinct_keys(&self, pace: &mut Pace<'_>) -> Result<()> {
        const ROWS_AT_ONCE: u64 = 100_000;
        let (source, spec) = (&self.engine.source, &*self.spec);
        let Some(introspection) = source.introspection().filter(|_| !spec.key_is_enforced()) else { return Ok(()) };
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
            && *opened != self.engine.store.incarnation().await?
        {
            return Err(
                Error::new(Class::Changed, "the server that holds its state has restarted").next("Run it again")
            );
        }
        record.await
    }

    pub async fn clock(&self) -> Result<SourceTime> {
        self.retry.run(|| self.engine.source.clock()).await
    }

    /// Tells capture that rows are about to be read, and written at version `clock`. Where rows name
    /// no writer, capture may not otherwise skip a row for being as it last sent it.
    pub async fn announce_read(&self, clock: SourceTime) -> Result<()> {
        if self.engine.source.names_writers(&self.spec.source) || self.spec.cursor.is_none() {
            return Ok(());
        }
        let raise = |until| move |state: &mut TableState| state.others_until = state.others_until.max(Some(until));
        if let Some(held) = &self.held {
            held.ledger.update(Urgency::Idle, raise(clock));
            // The next holder's versions are then all later.
            return held.worker.confirm(&held.ledger).await;
        }
        let mut announced = self.announced_until.lock().await;
        if *announced < clock {
            let until = clock.plus(ANNOUNCE_AHEAD);
            edit(&*self.engine.store, self.name(), raise(until)).await?;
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
                self.engine.paused.subscribe().wait_for(|paused| !paused).await.ok();
                let _reader = self.engine.lanes.get(Lane::Bulk).reader().await?;
                let asked = Instant::now();
                Ok((answer.await?, asked.elapsed()))
            }
        };
        self.retry.run(in_turn).await
    }

    /// The target's witnesses now, and whether most of the `old` ones are gone without a tombstone.
    pub async fn look_at_witnesses(&self, old: &[Key]) -> Result<(Vec<Key>, bool)> {
        // The new ones first: a table that is emptied between the two looks must not lose its witnesses.
        let new = self.retry.run(|| self.target.witnesses()).await?;
        let left = if new == old { old.len() } else { self.retry.run(|| self.target.versions(old)).await?.len() };
        Ok((new, left * 2 < old.len()))
    }

    /// Fails as `Changed` if `was_replaced` says so of the target table's incarnation.
    pub async fn require_same_target(&self, was_replaced: impl FnOnce(&crate::Incarnation) -> bool) -> Result<()> {
        if was_replaced(&self.retry.run(|| self.target.incarnation()).await?) {
            return Err(Error::new(Class::Changed, "the target table was made anew, or its server has restarted"));
        }
        Ok(())
    }

    /// What this process has done for the table.
    pub fn tally(&self) -> Tally {
        self.engine.board.of(self.name()).tally
    }

    pub fn count(&self, tally: Tally) {
        self.engine.board.update(self.name(), |progress| progress.tally += tally);
        self.note(Urgency::Idle, |state| state.tally += tally);
        if tally.rejected > 0 {
            self.rejections.notify_one();
        }
    }

    /// Changes the stored state, if this process holds the lease.
    pub fn note(&self, urgency: Urgency, change: impl FnOnce(&mut TableState)) {
        if let Some(held) = &self.held {
            held.ledger.update(urgency, change);
        }
    }
}

fn not_synced() -> Error {
    Error::needs_person(
        "this pipeline has not synced it yet",
        "Run `rowtide sync` first, with --adopt if the target table has rows",
    )
}
