//! From the binary log's events to commits, hints and positions.

use std::collections::{HashMap, VecDeque};

use bytes::Buf;
use mysql_async::binlog::events::{Event, GtidEvent, QueryEvent, RotateEvent};
use rowtide_pipeline::{Class, Commit, Error, Hint, LogEntry, LogPosition, Result, TableSpec, Watched};
use rowtide_schemas::TableName;

use super::position::Place;
use super::prepared::{Prepared, PreparedTransactions};
use super::rows::{Action, TableMap, table_id};
use super::statement::{Statement, may_name};
use crate::source::{UNKNOWN_ENTRY, UNREADABLE_KEY};

const QUERY: u8 = 2;
const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const XID: u8 = 16;
const TABLE_MAP: u8 = 19;
const HEARTBEATS: [u8; 2] = [27, 41];
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const XA_PREPARE: u8 = 38;
const TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
/// These change no row: a stop, a statement's context, its text beside its rows, lists of GTIDs, a group's own events,
/// a compressed transaction's wrapper, whose events follow, a checkpoint, and the start of encryption.
const HARMLESS: [u8; 14] = [3, 5, 13, 14, 28, 29, 35, 36, 37, 40, 160, 161, 163, 164];

pub(super) struct Decoder {
    tables: Watched,
    is_mysql: bool,
    folds_names: bool,
    /// After the last event.
    place: Place,
    /// The first file has been described.
    has_begun: bool,
    /// What comes before this offset is read only for its prepared transactions.
    known: u64,
    transaction: Option<Transaction>,
    prepared: PreparedTransactions,
}

struct Transaction {
    start: Place,
    commit: Commit,
    /// It has one statement, and no commit of its own.
    is_standalone: bool,
    /// Its `Begin` is given.
    has_hints: bool,
    /// By id. Tables that are not watched have `None`.
    maps: HashMap<u64, Option<TableMap>>,
    /// Set if its rows are logged as it is prepared, long before they are visible.
    xa: Option<Prepared>,
}

impl Decoder {
    pub fn new(start: Place, known: u64, tables: Watched, is_mysql: bool, folds_names: bool) -> Self {
        let prepared = PreparedTransactions::default();
        Self { tables, is_mysql, folds_names, place: start, has_begun: false, known, transaction: None, prepared }
    }

    /// The position of the start, once its file's first event has come.
    pub fn start(&self) -> Option<LogPosition> {
        self.has_begun.then(|| self.place.position(&self.place))
    }

    pub fn decode(&mut self, event: &Event, entries: &mut VecDeque<LogEntry>) -> Result<()> {
        let (kind, before) = (event.header().event_type_raw(), self.place.clone());
        let unreadable = |why| Error::new(Class::Changed, format!("an event of the binary log cannot be read: {why}"));
        if HEARTBEATS.contains(&kind) {
            return Ok(());
        }
        self.advance(event.header().log_pos());
        match kind {
            // The first is made up, and names the file that was asked for.
            ROTATE if !self.has_begun => {}
            ROTATE => {
                let rotate: RotateEvent<'_> = event.read_event().map_err(unreadable)?;
                // A crash can end a file in the middle of a transaction, which was then rolled back.
                (self.place, self.transaction) = (Place::new(rotate.name().into_owned(), rotate.position()), None);
            }
            FORMAT_DESCRIPTION => {
                let origin = (event.header().timestamp(), event.header().server_id());
                if self.place.origin.replace(origin).is_some_and(|stored| stored != origin) {
                    return Err(Error::new(Class::Changed, "the binary log was reset, or restored"));
                }
                if !std::mem::replace(&mut self.has_begun, true) {
                    self.place.byte = before.byte;
                }
            }
            GTID | TAGGED_GTID => {
                let gtid: GtidEvent = event.read_event().map_err(unreadable)?;
                let tag = gtid.tag().map(|tag| format!(":{}", tag.as_str())).unwrap_or_default();
                self.begin(before, Commit { origin: hex::encode(gtid.sid()) + &tag, number: gtid.gno() }, true);
            }
            ANONYMOUS_GTID => return Err(Error::new(Class::Changed, "a transaction was logged without a GTID")),
            MARIADB_GTID => self.begin_on_mariadb(before, event.data().get(12).copied().unwrap_or_default()),
            QUERY => self.query(&event.read_event().map_err(unreadable)?, entries),
            XID => self.transaction = None,
            XA_PREPARE => self.prepare(event.data().first() == Some(&1), entries),
            TABLE_MAP => self.map(event.data(), entries),
            _ if HARMLESS.contains(&kind) => {}
            _ => self.rows(kind, event.data(), entries),
        }
        if self.transaction.is_none() && self.place.origin.is_some() && self.place.offset() > self.known {
            self.known = self.place.offset();
            entries.push_back(LogEntry::Position(self.place.position(self.prepared.earliest().unwrap_or(&self.place))));
        }
        Ok(())
    }

    /// An event tells where it ends, in 32 bits. One that is made up, or is inside a compressed one, has zero.
    fn advance(&mut self, end: u32) {
        if end != 0 && self.has_begun {
            self.place.byte += u64::from(end.wrapping_sub(self.place.byte as u32));
        }
    }

    fn begin(&mut self, start: Place, commit: Commit, is_standalone: bool) {
        let maps = HashMap::new();
        self.transaction = Some(Transaction { start, commit, is_standalone, has_hints: false, maps, xa: None });
    }

    /// MariaDB has flags where MySQL logs `BEGIN` and `XA START`.
    fn begin_on_mariadb(&mut self, start: Place, flags: u8) {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 64;
        let commit = Commit { number: start.offset(), ..Commit::default() };
        self.begin(start, commit, flags & STANDALONE != 0);
        if flags & PREPARED_XA != 0 {
            self.begin_xa();
        }
    }

    fn begin_xa(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            (transaction.is_standalone, transaction.xa) = (false, Some(Prepared::at(transaction.start.clone())));
        }
    }

    fn query(&mut self, event: &QueryEvent<'_>, entries: &mut VecDeque<LogEntry>) {
        let (text, schema) = (event.query(), event.schema());
        let mut ends = self.transaction.as_ref().is_none_or(|transaction| transaction.is_standalone);
        let hints = match Statement::of(&text) {
            Statement::Begin => return self.transaction.iter_mut().for_each(|own| own.is_standalone = false),
            Statement::XaStart => return self.begin_xa(),
            Statement::XaEnd(name) => {
                return self.transaction.iter_mut().flat_map(|own| &mut own.xa).for_each(|xa| xa.name = name.into());
            }
            Statement::XaCommit(name) => {
                ends = true;
                if let Some(transaction) = self.transaction.as_mut().filter(|_| !self.is_mysql) {
                    transaction.commit.origin = name.split('\'').skip(1).step_by(2).collect::<String>().to_lowercase();
                }
                self.prepared.commit(name, &self.tables)
            }
            Statement::XaRollback(name) => {
                ends = true;
                self.prepared.forget(name);
                Vec::new()
            }
            Statement::End => {
                ends = true;
                Vec::new()
            }
            Statement::Harmless => Vec::new(),
            Statement::Definition => {
                let text = text.to_lowercase();
                self.tables.doubts("DDL names it", |table| may_name(&text, &schema, table.name()))
            }
            // It may reach any table, by a trigger, a view or a function.
            Statement::Other => self.tables.doubts("a statement was logged in place of its rows", |_| true),
        };
        self.give(hints, entries);
        if ends {
            self.transaction = None;
        }
    }

    fn prepare(&mut self, is_one_phase: bool, entries: &mut VecDeque<LogEntry>) {
        match self.transaction.as_mut().and_then(|transaction| transaction.xa.take()) {
            Some(xa) if is_one_phase => self.give(xa.hints(&self.tables), entries),
            Some(xa) => self.prepared.add(xa),
            None => {}
        }
        self.transaction = None;
    }

    fn map(&mut self, mut data: &[u8], entries: &mut VecDeque<LogEntry>) {
        let (Some(id), Some(name)) = (table_id(&mut data), table_name(&mut data)) else {
            return self.give(self.tables.doubts(UNKNOWN_ENTRY, |_| true), entries);
        };
        let folded = |name: &TableName| (name.schema.to_lowercase(), name.name.to_lowercase());
        let is_named =
            |table: &TableSpec| *table.name() == name || self.folds_names && folded(table.name()) == folded(&name);
        let map = self.tables.find(is_named).map(|table| TableMap::new(table, data));
        if let Some(transaction) = &mut self.transaction {
            if let Some(xa) = transaction.xa.as_mut().filter(|_| map.is_none()) {
                xa.pass_over(name);
            }
            transaction.maps.insert(id, map);
        }
    }

    fn rows(&mut self, kind: u8, mut data: &[u8], entries: &mut VecDeque<LogEntry>) {
        let action = Action::of(kind);
        let id = table_id(&mut data).filter(|_| action.is_some() || MARIADB_COMPRESSED_ROWS.contains(&kind));
        let hints = match id.and_then(|id| self.transaction.as_ref()?.maps.get(&id)) {
            None => self.tables.doubts(UNKNOWN_ENTRY, |_| true),
            Some(None) => Vec::new(),
            Some(Some(map)) => {
                let hint = |hint| LogEntry::Hint(map.table.name().clone(), hint);
                match action.and_then(|action| map.keys(action, data)) {
                    Some(keys) => keys.into_iter().map(Hint::Key).map(hint).collect(),
                    None => vec![hint(Hint::Doubt(UNREADABLE_KEY))],
                }
            }
        };
        self.give(hints, entries);
        // An unknown event may be the one statement of its transaction, such as MariaDB's compressed DDL.
        self.transaction.take_if(|transaction| transaction.is_standalone && id.is_none());
    }

    fn give(&mut self, hints: Vec<LogEntry>, entries: &mut VecDeque<LogEntry>) {
        match &mut self.transaction {
            Some(Transaction { xa: Some(xa), .. }) => xa.hold(hints, self.prepared.hints()),
            _ if hints.is_empty() || self.place.offset() <= self.known => {}
            Some(transaction) => {
                if !std::mem::replace(&mut transaction.has_hints, true) {
                    entries.push_back(LogEntry::Begin(transaction.commit.clone()));
                }
                entries.extend(hints);
            }
            // An incident belongs to no transaction, and so there is none to wait for.
            None => entries.extend(std::iter::once(LogEntry::Begin(Commit::default())).chain(hints)),
        }
    }
}

fn table_name(data: &mut &[u8]) -> Option<TableName> {
    let mut part = || {
        let length = usize::from(data.try_get_u8().ok()?);
        Some(String::from_utf8_lossy(&data.split_off(..=length)?[..length]).into_owned())
    };
    Some(TableName { schema: part()?, name: part()? })
}
