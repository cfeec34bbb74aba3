//! How a table comes to be captured from the log, and ceases to be.
//!
//! It goes on from its stored position if its inbox has every hint since. Otherwise it starts at the reader's position,
//! once all that was logged before is visible, and a backfill or a comparison brings what came earlier.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{SourceTime, TableName};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::inbox::{Inbox, Taken};
use super::inboxes::Inboxes;
use super::reader::LogReader;
use crate::config::TableSpec;
use crate::error::{Class, Error, Result};
use crate::finding::Finding;
use crate::ports::Coverage;
use crate::retry::Retry;
use crate::state::{HeldLease, LogOffset};

const CHECK_EVERY: Duration = Duration::from_millis(20);

/// A table's hints, for the time that it is open.
pub(crate) struct Subscription<'a> {
    pub(super) reader: &'a LogReader,
    pub(super) table: TableName,
    /// When the reader's session began.
    session: Instant,
    pub(super) arrivals: Arc<Notify>,
    pub start: LogOffset,
    /// Changes before `start` may have been missed.
    pub has_gap: bool,
}

impl LogReader {
    /// A table that has waited so long for the log is followed in other ways meanwhile.
    pub const PATIENCE: Duration = Duration::from_secs(10);

    /// Has the table's hints kept from now on, if the log covers it. Otherwise gives the reason.
    pub async fn watch(&self, spec: &Arc<TableSpec>, retry: &Retry) -> Result<Option<Finding>> {
        let coverage = retry.run(|| self.opener.planner.log_coverage(spec)).await?;
        let revision = match coverage {
            Coverage::Covered { revision } => revision,
            Coverage::Uncovered(why) => {
                self.forget(spec.name());
                return Ok(Some(why));
            }
        };
        let inboxes = &mut *self.inboxes.lock();
        let table = inboxes.tables.entry(spec.name().clone()).or_default();
        if table.revision != revision {
            table.revision = revision;
            // No stored position will do, as the hints since may have been read by another definition.
            table.start_over(u64::MAX);
        }
        self.watched.insert(spec.clone());
        Ok(None)
    }

    pub fn forget(&self, table: &TableName) {
        self.watched.remove(table);
        self.inboxes.lock().tables.remove(table);
        self.demand.notify_one();
    }

    pub fn is_watching(&self, table: &TableName) -> bool {
        self.inboxes.lock().tables.contains_key(table)
    }

    pub fn is_connected(&self) -> bool {
        self.inboxes.lock().is_connected()
    }

    /// Says whether this process holds the table or is about to. If not, the table no longer keeps the slot back.
    pub fn set_wanted(&self, table: &TableName, is_wanted: bool) {
        if let Some(table) = self.inboxes.lock().tables.get_mut(table) {
            table.is_wanted = is_wanted;
        }
        if !is_wanted {
            self.release(table);
        }
        self.demand.notify_one();
    }

    /// The table no longer keeps the slot back. Its hints are still kept, as long as this process runs.
    pub fn release(&self, table: &TableName) {
        if let Some(table) = self.inboxes.lock().tables.get_mut(table) {
            table.release();
        }
    }

    /// For a table that is watched. `None` if the log is not ready for it within `patience`.
    pub async fn subscribe(
        &self,
        spec: &TableSpec,
        lease: &HeldLease,
        patience: Duration,
        retry: &Retry,
    ) -> Result<Option<Subscription<'_>>> {
        self.set_wanted(spec.name(), true);
        let subscribe = async {
            loop {
                if let Some(subscription) = self.try_subscribe(spec.name(), lease) {
                    return Ok(subscription);
                }
                self.prepare(spec, retry).await?;
            }
        };
        let subscription = timeout(patience, subscribe).await.ok().transpose();
        if !matches!(subscription, Ok(Some(_))) {
            self.release(spec.name());
        }
        subscription
    }

    /// Returns once the table could subscribe, unless the log fails again before it does.
    pub async fn prepare(&self, spec: &TableSpec, retry: &Retry) -> Result<()> {
        let session =
            |inboxes: &Inboxes| inboxes.session.as_ref().filter(|_| inboxes.is_connected()).map(|own| own.began);
        let Some(began) = session(&self.inboxes.lock()) else {
            let until_connected = async {
                while !self.is_connected() {
                    sleep(CHECK_EVERY).await;
                }
            };
            return retry.unless_stopped(until_connected).await;
        };
        retry.run(|| async { self.log()?.await_writers(spec).await }).await?;
        let inboxes = &mut *self.inboxes.lock();
        let is_same = session(inboxes) == Some(began);
        let table = inboxes.tables.get_mut(spec.name()).ok_or_else(unsubscribed)?;
        table.is_complete |= is_same;
        Ok(())
    }

    pub fn is_prepared(&self, table: &TableName) -> bool {
        let inboxes = self.inboxes.lock();
        inboxes.is_connected() && inboxes.tables.get(table).is_some_and(|table| table.is_complete)
    }

    fn try_subscribe(&self, name: &TableName, lease: &HeldLease) -> Option<Subscription<'_>> {
        let Inboxes { tables, session, .. } = &mut *self.inboxes.lock();
        let session = session.as_ref().filter(|session| session.disconnected_at.is_none())?;
        let table = tables.get_mut(name)?;
        let stored = lease.read(|state| state.log_offset().cloned()).filter(|stored| table.resumes(stored, session));
        let has_gap = stored.is_none();
        if has_gap && !table.is_complete {
            return None;
        }
        let start = stored.unwrap_or_else(|| LogOffset {
            history: session.history.clone(),
            revision: table.revision.clone(),
            position: (*session.reached.position).clone(),
            as_of: SourceTime::BEGINNING,
        });
        if has_gap {
            table.inbox = Inbox::since(start.position.offset);
        }
        table.inbox.rewind();
        (table.pin, table.holder) = (Some(start.position.offset), Some((lease.clone(), start.position.offset)));
        let arrivals = table.arrivals.clone();
        Some(Subscription { reader: self, table: name.clone(), session: session.began, arrivals, start, has_gap })
    }
}

impl Subscription<'_> {
    /// Fails as `Changed` once the log is lost, or has been out of reach for long.
    pub(super) fn take(&self, most: usize) -> Result<Taken> {
        let inboxes = &mut *self.reader.inboxes.lock();
        let is_alive = inboxes.is_alive(self.session, LogReader::PATIENCE);
        match (inboxes.tables.get_mut(&self.table), &inboxes.session) {
            (Some(table), Some(session)) if is_alive => Ok(table.inbox.take(most, &session.reached)),
            _ => Err(unsubscribed()),
        }
    }

    /// Has a mark follow all that is visible now.
    pub fn request_mark(&self) {
        self.reader.mark_wanted.notify_one();
    }
}

fn unsubscribed() -> Error {
    Error::new(Class::Changed, "the source's log is no longer being read")
}
