//! What the reader and the tables share: whether the log is being read, how far, and each table's inbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::TableName;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::gate::Hints;
use super::inbox::{Inbox, Reached};
use crate::feeds::key_file::KeyFile;
use crate::state::{HeldLease, LogOffset, StoredTable};

#[derive(Default)]
pub(super) struct Inboxes {
    /// Those that the log covers.
    pub tables: BTreeMap<TableName, Recipient>,
    /// `None` while the log is not read.
    pub session: Option<Session>,
    file: Arc<KeyFile>,
}

/// One unbroken reading of the log, through any number of connections.
pub(super) struct Session {
    /// Positions can be compared only within one history. A new one begins whenever the log was lost.
    pub history: String,
    pub began: Instant,
    pub reached: Reached,
    /// The hints that were left at the gate at the last mark.
    pub held: Hints,
    pub disconnected_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Recipient {
    pub revision: String,
    pub inbox: Inbox,
    pub arrivals: Arc<Notify>,
    /// This process holds the table or is about to, and so needs the log.
    pub is_wanted: bool,
    /// The commits that were logged before this inbox began are all visible, so a backfill or comparison will see them.
    pub is_complete: bool,
    /// The offset that the table will go on from. The slot must keep the log after it.
    pub pin: Option<u64>,
    /// The holder's lease, and the offset that it began with.
    pub holder: Option<(HeldLease, u64)>,
}

impl Inboxes {
    pub fn is_wanted(&self) -> bool {
        self.tables.values().any(|table| table.is_wanted)
    }

    pub fn is_connected(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.disconnected_at.is_none())
    }

    /// Whether the session that `began` then goes on, with no outage longer than `patience`.
    pub fn is_alive(&self, began: Instant, patience: Duration) -> bool {
        let goes_on = |session: &Session| session.disconnected_at.is_none_or(|at| at.elapsed() < patience);
        self.session.as_ref().is_some_and(|session| session.began == began && goes_on(session))
    }

    pub fn begin(&mut self, session: Session, stored: &[StoredTable]) {
        let start = session.reached.position.offset;
        for (name, table) in &mut self.tables {
            table.start_over(start);
            let own = stored.iter().find(|own| own.lease.table == *name).and_then(|own| own.state.log_offset());
            table.pin = own.filter(|own| table.resumes(own, &session)).map(|own| own.position.offset);
        }
        self.session = Some(session);
    }

    pub fn end(&mut self) {
        self.session = None;
        self.tables.values_mut().for_each(|table| table.start_over(u64::MAX));
    }

    /// Hands out the hints that have passed the gate, with which the log has `reached` so far. With a mark come those
    /// that are still `held`.
    pub fn post(&mut self, hints: Hints, held: Option<Hints>, reached: Reached) {
        let Some(session) = &mut self.session else { return };
        for (name, hint) in hints {
            if let Some(table) = self.tables.get_mut(&name) {
                table.inbox.push(hint, &session.reached, &self.file);
                table.arrivals.notify_one();
            }
        }
        if let Some(held) = held {
            session.held = held;
            self.tables.values().for_each(|table| table.arrivals.notify_one());
        }
        session.reached = Reached { mark: reached.mark.or(session.reached.mark.take()), ..reached };
    }

    /// Forgets the hints that stored positions have passed. Gives the offset before which no table needs the log.
    pub fn tidy(&mut self) -> Option<u64> {
        let session = self.session.as_ref()?;
        for table in self.tables.values_mut() {
            let Some((lease, start)) = &table.holder else { continue };
            let stored = lease.stored_log_offset().filter(|stored| table.resumes(stored, session));
            if let Some(offset) = stored.map(|stored| stored.position.offset).filter(|offset| offset > start) {
                table.inbox.forget_before(offset);
                table.pin = Some(offset);
            }
        }
        self.tables.values().filter_map(|table| table.pin).chain([session.reached.position.offset]).min()
    }
}

impl Recipient {
    /// Drops its hints. It gets those after `offset`, but for the rest of a transaction that is being read.
    pub fn start_over(&mut self, offset: u64) {
        (self.inbox, self.is_complete) = (Inbox::since(offset), false);
        self.release();
    }

    pub fn release(&mut self) {
        (self.pin, self.holder) = (None, None);
        self.arrivals.notify_one();
    }

    /// Whether it has every hint after `stored`.
    pub fn resumes(&self, stored: &LogOffset, session: &Session) -> bool {
        stored.history == session.history
            && stored.revision == self.revision
            && stored.position.offset >= self.inbox.since
    }
}
