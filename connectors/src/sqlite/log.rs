//! A file's write-ahead log, which lets readers and the writer work without waiting for each other.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;

/// How long emptying the log waits for readers.
const READERS_GET: Duration = Duration::from_millis(200);
/// The length at which SQLite would make a checkpoint by itself.
const LONG_LOG_PAGES: c_int = 1_000;

thread_local! {
    /// The log's length after this thread's last commit.
    static PAGES: Cell<c_int> = const { Cell::new(0) };
}

static ALL: Mutex<Vec<Weak<Log>>> = Mutex::new(Vec::new());

/// Holds a connection from the first write on. That still reaches the log after the file has left its path.
pub(super) struct Log(Mutex<Option<Connection>>);

impl Log {
    pub fn new() -> Arc<Self> {
        let log = Arc::new(Self(Mutex::default()));
        let mut all = ALL.lock();
        all.retain(|log| log.strong_count() > 0);
        all.push(Arc::downgrade(&log));
        log
    }

    pub fn is_started(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Puts the file in WAL mode.
    pub fn start(&self, connection: Connection) -> rusqlite::Result<()> {
        connection.pragma_update(None, "journal_mode", "WAL")?;
        // A connection opens the log when it first reads.
        connection.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
        *self.0.lock() = Some(connection);
        Ok(())
    }

    /// Moves the log into the file that it was written for, as far as readers allow. That file is then whole by itself,
    /// and another file at the same path is not given its pages.
    pub fn empty(&self) {
        let Some(connection) = &*self.0.lock() else { return };
        let emptied = connection
            .busy_timeout(READERS_GET)
            .and_then(|()| connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())));
        if let Err(error) = emptied {
            tracing::debug!(file = connection.path(), %error, "the write-ahead log was not emptied");
        }
    }
}

/// Also waits for a log that another thread is emptying, which the process's exit would cut short.
pub(super) fn empty_all() {
    let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
    all.iter().for_each(|log| log.empty());
}

/// Keeps SQLite from making checkpoints within commits, where they could not be told from a copy over the file.
pub(super) fn take_over_checkpoints(connection: &Connection) {
    connection.wal_hook(Some(|_, pages| {
        PAGES.set(pages);
        Ok(())
    }));
}

/// For just after a commit. Says whether it has tried to move the log into the file.
pub(super) fn checkpoint_if_long(connection: &Connection) -> bool {
    let is_long = PAGES.take() >= LONG_LOG_PAGES;
    if is_long && let Err(error) = connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())) {
        tracing::debug!(file = connection.path(), %error, "the checkpoint failed");
    }
    is_long
}
