//! What all of this process's connections to one file share: their turn to write, and what they have seen of the file.
//!
//! No server restarts when the file is restored, so the file itself is watched before each transaction:
//!
//! - Another file is at its path, or none. Writes would go to a file that nobody reads, so the process stops.
//! - Another process has changed the schema. SQLite's own restore looks like that. In a file that holds the state, an
//!   addition is let pass: if it came from a restore, the state's own guard notices.
//! - The file has changed, and no write-ahead log explains it. Something was copied over it.
//!
//! The last two are *disturbances*. Each starts a new [run](DatabaseFile::run), after which the state is read anew and
//! every table is compared. A false alarm, as from `VACUUM`, costs only that.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rowtide_pipeline::{Class, Error, Result};
use rusqlite::Connection;

use super::log::Log;

/// How long after its commit another process may still be moving pages from the log into the file.
const CHECKPOINT_TAKES: Duration = Duration::from_secs(5);

static OPEN: Mutex<BTreeMap<PathBuf, Weak<DatabaseFile>>> = Mutex::new(BTreeMap::new());

pub(super) struct DatabaseFile {
    /// Absolute, so that SQLite never takes it for a URI.
    pub path: PathBuf,
    /// SQLite has one writer at a time, and no queue. Without this one, batches could starve the lease's renewals.
    pub writer: Arc<tokio::sync::Mutex<()>>,
    pub log: Arc<Log>,
    seen: Mutex<Seen>,
    process: u64,
}

#[derive(Default)]
struct Seen {
    identity: Option<Identity>,
    is_replaced: bool,
    holds_state: bool,
    contents: Option<Contents>,
    /// When another process last wrote to the log.
    foreign_write: Option<SystemTime>,
    schema: Option<Schema>,
    disturbances: u64,
}

/// The inode, and when it was made, as its number can be used again.
type Identity = (u64, Option<SystemTime>);

/// When the file and its log were last written, and their lengths. `None` for one that is missing or empty.
#[derive(Clone, Copy)]
struct Contents {
    file: Option<(SystemTime, u64)>,
    log: Option<(SystemTime, u64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Schema {
    version: i64,
    objects: i64,
}

impl Schema {
    pub fn of(connection: &Connection) -> rusqlite::Result<Self> {
        let query = "SELECT schema_version, (SELECT COUNT(*) FROM sqlite_schema) FROM pragma_schema_version";
        connection.prepare_cached(query)?.query_row([], |row| Ok(Self { version: row.get(0)?, objects: row.get(1)? }))
    }
}

/// Who may have written to the log since it was last looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LogWriter {
    Others,
    ThisProcess,
}

impl DatabaseFile {
    pub fn at(path: &Path) -> std::io::Result<Arc<Self>> {
        let path = std::path::absolute(path)?;
        let mut open = OPEN.lock();
        let known = open.entry(resolved(&path)).or_default();
        let file = known.upgrade().unwrap_or_else(|| {
            let process = fastrand::u64(..);
            Arc::new(Self { path, writer: Arc::default(), log: Log::new(), seen: Mutex::default(), process })
        });
        *known = Arc::downgrade(&file);
        Ok(file)
    }

    pub fn note_state(&self) {
        self.seen.lock().holds_state = true;
    }

    /// Stands for a server's run. Nothing tells what happened to the file before this process, so each has its own.
    pub fn run(&self) -> String {
        format!("{:016x}.{}", self.process, self.disturbances())
    }

    pub fn disturbances(&self) -> u64 {
        self.seen.lock().disturbances
    }

    /// Fails for good once the path leads to another file than it first did, or to none.
    pub fn require_same_file(&self) -> Result<()> {
        let mut seen = self.seen.lock();
        let now = fs::metadata(&self.path).ok().map(|metadata| identity(&metadata));
        seen.is_replaced |= seen.identity.is_some() && seen.identity != now;
        seen.identity = now;
        if !seen.is_replaced {
            return Ok(());
        }
        Err(Error::new(Class::Refused, format!("the file {:?} was deleted or replaced while it was open", self.path)).next(
            "Run it again, which goes on from what is there now. If it was restored, first restore it once more while \
             nothing has it open, and remove its -wal and -shm files",
        ))
    }

    /// Notes a disturbance if something was copied over the file. Needs the turn to write.
    pub fn check_contents(&self, writer: LogWriter) {
        let now = self.contents();
        let mut seen = self.seen.lock();
        let before = seen.contents.replace(now);
        let log_has_changed = before.is_none_or(|before| before.log != now.log);
        let others_wrote = writer == LogWriter::Others && log_has_changed;
        if others_wrote {
            seen.foreign_write = now.log.map(|(at, _)| at);
        }
        let is_recent = |at: SystemTime| at.elapsed().unwrap_or_default() < CHECKPOINT_TAKES;
        let is_explained = others_wrote || seen.foreign_write.is_some_and(is_recent);
        if !is_explained && before.is_some_and(|before| before.file.is_some() && before.file != now.file) {
            self.disturb(&mut seen, "was overwritten");
        }
    }

    /// Notes a disturbance if another process has changed the schema. Needs the turn to write.
    pub fn check_schema(&self, now: Schema) {
        let mut seen = self.seen.lock();
        let Some(before) = seen.schema.replace(now) else { return };
        let is_harmless = seen.holds_state && now.objects > before.objects;
        if before.version != now.version && !is_harmless {
            self.disturb(&mut seen, "was restored, vacuumed or altered");
        }
    }

    fn disturb(&self, seen: &mut Seen, how: &str) {
        seen.disturbances += 1;
        tracing::warn!(file = ?self.path, "the SQLite file {how} by another process, or seems so");
    }

    /// After this process has written.
    pub fn accept_contents(&self) {
        self.seen.lock().contents = Some(self.contents());
    }

    pub fn accept_schema(&self, now: Schema) {
        self.seen.lock().schema = Some(now);
    }

    fn contents(&self) -> Contents {
        let written = |path: &Path| {
            let metadata = fs::metadata(path).ok().filter(|metadata| metadata.len() > 0)?;
            Some((metadata.modified().ok()?, metadata.len()))
        };
        let mut log = resolved(&self.path).into_os_string();
        log.push("-wal");
        Contents { file: written(&self.path), log: written(log.as_ref()) }
    }

    /// Needs the turn to write.
    pub fn start_log(&self, open: impl FnOnce() -> rusqlite::Result<Connection>) -> rusqlite::Result<()> {
        if !self.log.is_started() {
            self.log.start(open()?)?;
            self.accept_contents();
        }
        Ok(())
    }
}

/// SQLite empties the log by itself only if no other process has the file open.
impl Drop for DatabaseFile {
    fn drop(&mut self) {
        self.log.empty();
    }
}

/// `path` without symbolic links, also before the file exists.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    fs::canonicalize(path).ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}

fn identity(metadata: &Metadata) -> Identity {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    let inode = 0;
    (inode, metadata.created().ok())
}
