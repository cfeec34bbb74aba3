//! A process's one reader of the log. It reads while some table wants it to.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::gate::Gate;
use super::inbox::{Mark, Reached};
use super::inboxes::{Inboxes, Session};
use crate::delivery::TableOpener;
use crate::error::{Class, Error, Result};
use crate::feeds::cursor::Sampler;
use crate::ports::{ChangeLog, LogPosition, LogRequest, LogStream, Watched};
use crate::retry::LogLimiter;
use crate::state::LeaseKeeper;

/// Entries are gathered for this long, so that one question to the source serves many commits.
const GATHER: Duration = Duration::from_millis(4);
const MOST_GATHERED: usize = 10_000;
/// With more hints at the gate, the log is not read on.
const MOST_HELD: usize = 100_000;
const LONGEST_RECHECK: Duration = Duration::from_millis(100);
const CONFIRM_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(500);
/// The time between two marks that nobody has asked for.
pub(super) const MARK_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct LogReader {
    pub(super) opener: TableOpener,
    pub(super) keeper: Arc<LeaseKeeper>,
    sampler: Arc<Sampler>,
    pub(super) pipeline: String,
    /// The most bytes of log that the slot may retain.
    pub(super) limit: u64,
    /// As of the last time that the source was asked.
    pub(super) lacks_slot: AtomicBool,
    pub(super) watched: Watched,
    pub(super) inboxes: Mutex<Inboxes>,
    /// A table has come to want the log, or has ceased to.
    pub(super) demand: Notify,
    pub(super) mark_wanted: Notify,
    /// Each is posted once the log has been read to the offset beside it.
    marks: Mutex<VecDeque<(u64, Mark)>>,
    new_mark: Notify,
    /// Not part of the task that reads, so that the last position can be confirmed after that has been dropped.
    stream: tokio::sync::Mutex<Option<Box<dyn LogStream>>>,
    warnings: LogLimiter,
}

impl LogReader {
    pub fn new(
        opener: TableOpener,
        keeper: Arc<LeaseKeeper>,
        sampler: Arc<Sampler>,
        pipeline: String,
        limit: u64,
    ) -> Self {
        Self {
            opener,
            keeper,
            sampler,
            pipeline,
            limit,
            lacks_slot: AtomicBool::default(),
            watched: Watched::default(),
            inboxes: Mutex::default(),
            demand: Notify::new(),
            mark_wanted: Notify::new(),
            marks: Mutex::default(),
            new_mark: Notify::new(),
            stream: tokio::sync::Mutex::default(),
            warnings: LogLimiter::default(),
        }
    }

    pub(super) fn log(&self) -> Result<&dyn ChangeLog> {
        self.opener.servers.source.require_change_log()
    }

    /// Ends only with an error that stops the process. Tables do without a log that fails in any other way.
    pub async fn run(&self) -> Result<Infallible> {
        let read = async {
            loop {
                self.until_wanted(true).await;
                let failure = tokio::select! {
                    biased;
                    () = self.until_wanted(false) => None,
                    Err(error) = self.read_session() => Some(error),
                };
                self.inboxes.lock().end();
                *self.stream.lock().await = None;
                match failure {
                    Some(error) if matches!(error.class, Class::Refused | Class::Interrupted) => return Err(error),
                    Some(error) => self.after_failure(&error).await,
                    None => {}
                }
            }
        };
        tokio::select! { biased; ended = read => ended, never = self.keep_tending_slot() => match never {} }
    }

    async fn until_wanted(&self, is_wanted: bool) {
        while self.inboxes.lock().is_wanted() != is_wanted {
            self.demand.notified().await;
        }
    }

    async fn after_failure(&self, error: &Error) {
        if self.warnings.is_due() {
            tracing::warn!(%error, "the log cannot be read; trying again");
        }
        sleep(if error.class == Class::Transient { RECONNECT_AFTER } else { RECONNECT_AFTER * 4 }).await;
    }

    async fn read_session(&self) -> Result<Infallible> {
        self.begin_session().await?;
        let read = async {
            loop {
                let Err(mut error) = self.read_connection().await;
                self.note_connection(false);
                while error.class == Class::Transient {
                    self.after_failure(&error).await;
                    match self.reconnect().await {
                        Ok(()) => break,
                        Err(next) => error = next,
                    }
                }
                if !self.inboxes.lock().is_connected() {
                    return error;
                }
            }
        };
        let error = tokio::select! { biased; error = read => error, Err(error) = self.keep_marking() => error };
        if error.class == Class::Changed {
            self.give_up_position(&error).await?;
        }
        Err(error)
    }

    /// Starts from the lowest position that the tables have stored. If the log no longer reaches so far back, the highest
    /// may still save some tables a comparison. Failing that too, a new history begins.
    async fn begin_session(&self) -> Result<()> {
        let store = &self.opener.servers.store;
        // A sealed pipeline must not get its slot back.
        store.pipeline().await?.unwrap_or_default().admit(self.keeper.role)?;
        self.tend_slot().await?;
        let own = |name: &_| self.inboxes.lock().tables.contains_key(name);
        let mut stored = store.tables().await?;
        stored.retain(|table| own(&table.lease.table) && table.state.log_offset().is_some());
        // The others would be sent all their changes since a table stopped, again at every start.
        let is_any_running = stored.iter().any(|table| !table.state.stopped);
        let starts = stored.iter().filter(|table| !table.state.stopped || !is_any_running);
        let mut usable: Vec<_> = starts.filter_map(|table| table.state.log_offset()).collect();
        let latest = usable.iter().max_by_key(|offset| offset.as_of).map(|offset| &offset.history);
        usable.retain(|offset| Some(&offset.history) == latest);
        usable.sort_by_key(|offset| offset.position.offset);
        let mut opened = None;
        let mut lost = None;
        for offset in usable.first().into_iter().chain(usable.last()) {
            match self.connect(Some(&offset.position)).await {
                Err(error) if error.class == Class::Changed => lost = Some(error),
                outcome => {
                    opened = Some((offset.history.clone(), outcome?));
                    break;
                }
            }
        }
        let (history, start) = match opened {
            Some(opened) => opened,
            None => {
                if let Some(error) = lost {
                    self.give_up_position(&error).await?;
                }
                (format!("{:016x}", fastrand::u64(..)), self.connect(None).await?)
            }
        };
        tracing::info!(position = start.name, "reading the source's log");
        self.marks.lock().clear();
        let reached = Reached { position: Arc::new(start), mark: None };
        self.inboxes.lock().begin(
            Session { history, began: Instant::now(), reached, held: Vec::new(), disconnected_at: None },
            &stored,
        );
        self.note_connection(true);
        Ok(())
    }

    async fn give_up_position(&self, error: &Error) -> Result<()> {
        tracing::warn!(reason = error.cause, "the log is lost; starting anew, and comparing the tables");
        *self.stream.lock().await = None;
        self.log()?.drop_slot(&self.pipeline).await
    }

    async fn connect(&self, from: Option<&LogPosition>) -> Result<LogPosition> {
        let mut stream = self.stream.lock().await;
        *stream = None;
        self.free_slot().await?;
        let worker = self.keeper.trusted_id().await;
        let request = LogRequest { pipeline: &self.pipeline, worker: &worker, from, tables: self.watched.clone() };
        let (start, opened) = self.log()?.open(request).await?;
        *stream = Some(opened);
        Ok(start)
    }

    async fn reconnect(&self) -> Result<()> {
        let from = self.position();
        if self.connect(Some(&from)).await?.offset > from.offset {
            return Err(Error::new(Class::Changed, "somebody else has moved the slot on"));
        }
        self.note_connection(true);
        Ok(())
    }

    fn note_connection(&self, is_connected: bool) {
        let now = Instant::now();
        if let Some(session) = &mut self.inboxes.lock().session {
            session.disconnected_at = (!is_connected).then_some(now);
        }
        self.opener.planner.catalog.note_log_moved(is_connected.then_some(now));
    }

    fn position(&self) -> LogPosition {
        let session = &self.inboxes.lock().session;
        session.as_ref().map(|session| (*session.reached.position).clone()).unwrap_or_default()
    }

    async fn read_connection(&self) -> Result<Infallible> {
        let mut stream = self.stream.lock().await;
        let stream = stream.as_deref_mut().ok_or_else(|| Error::bug("the log was read before it was opened"))?;
        let (mut gate, worker) = (Gate::at(self.position()), self.keeper.id());
        let (mut confirm_at, mut recheck) = (Instant::now(), None::<Duration>);
        loop {
            let offset_before = gate.offset();
            let wake_at = recheck.map_or(confirm_at, |wait| confirm_at.min(Instant::now() + wait));
            self.gather(stream, &mut gate, wake_at).await?;
            if gate.offset() > offset_before {
                self.opener.planner.catalog.note_log_moved(Some(Instant::now()));
            }
            // Before the question below, so that a commit which stays held was hidden at the mark's sample too.
            let is_read = |(end, _): &&(u64, Mark)| *end <= gate.offset();
            let due = self.marks.lock().iter().take_while(is_read).count();
            let commits = gate.held_commits();
            let answers = if commits.is_empty() { Vec::new() } else { self.log()?.are_visible(&commits).await? };
            let hints = gate.release(answers);
            let mark = self.marks.lock().drain(..due).next_back().map(|(_, mark)| Arc::new(mark));
            let held = mark.is_some().then(|| gate.copy_held());
            self.inboxes.lock().post(hints, held, Reached { position: Arc::new(gate.cleared().clone()), mark });
            recheck = (gate.held_hints() > 0).then(|| recheck.map_or(GATHER, |wait| LONGEST_RECHECK.min(wait * 2)));

            if Instant::now() >= confirm_at {
                if self.keeper.id() != worker {
                    return Err(Error::new(Class::Transient, "this process has registered anew"));
                }
                self.confirm(stream).await?;
                confirm_at = Instant::now() + CONFIRM_EVERY;
            }
        }
    }

    /// Brings entries to the gate, until a moment after the first, or until `wake_at` or a new mark.
    async fn gather(&self, stream: &mut dyn LogStream, gate: &mut Gate, wake_at: Instant) -> Result<()> {
        if gate.held_hints() >= MOST_HELD {
            sleep_until(wake_at).await;
            return Ok(());
        }
        tokio::select! {
            biased;
            entry = stream.next() => gate.take(entry?),
            () = self.new_mark.notified() => return Ok(()),
            () = sleep_until(wake_at) => return Ok(()),
        }
        let until = Instant::now() + GATHER;
        for _ in 0..MOST_GATHERED {
            let Ok(entry) = timeout_at(until, stream.next()).await else { break };
            gate.take(entry?);
        }
        Ok(())
    }

    async fn confirm(&self, stream: &mut dyn LogStream) -> Result<()> {
        let needed = self.inboxes.lock().tidy();
        if let Some(offset) = needed { stream.confirm(offset).await } else { Ok(()) }
    }

    /// A table that has delivered its hints up to a mark is known to be current as of the mark's sample.
    async fn keep_marking(&self) -> Result<Infallible> {
        const MOST_MARKS: usize = 100;
        let retry = &self.opener.retry;
        loop {
            let asked = Instant::now();
            let sample = retry.run(|| self.sampler.since(asked)).await?;
            let read = self.position().offset;
            let end = retry.run(|| async { self.log()?.end().await }).await?;
            if end < read && self.log()?.can_be_reset() {
                return Err(Error::new(Class::Changed, "it ends before what was read of it, as after a reset"));
            }
            {
                // The latest mark stands for those before it.
                let marks = &mut *self.marks.lock();
                marks.truncate(MOST_MARKS);
                marks.push_back((end, Mark { sample: sample.value.clone(), begun: sample.begun }));
            }
            self.new_mark.notify_one();
            timeout(MARK_EVERY, self.mark_wanted.notified()).await.ok();
        }
    }

    /// Lets the slot move to what the tables have stored, or drops it if they no longer need it.
    pub async fn leave(&self) -> Result<()> {
        if !self.may_have_slot() {
            return Ok(());
        }
        self.keeper.save_all().await?;
        let stream = self.stream.lock().await.take();
        if let Some(mut stream) = stream {
            self.confirm(&mut *stream).await?;
            stream.close().await?;
        }
        self.inboxes.lock().tables.clear();
        self.tend_slot().await
    }
}
