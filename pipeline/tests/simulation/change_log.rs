//! The source's log and its one slot. The log can show a commit long before a snapshot does, or only after.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{
    ChangeLog, Class, Commit, Coverage, Error, Finding, Hint, LogEntry, LogPosition, LogRequest, LogStream, Result,
    Slot, TableSpec, Watched,
};
use tokio::time::{Instant, sleep};

use crate::link::{Link, Server, unmodelled};
use crate::planted::Bug;
use crate::world::{Shared, World, key, table_name, table_of};

#[derive(Default)]
pub struct ChangeLogModel {
    /// The offset after an entry is its number, counting from one.
    entries: Vec<Logged>,
    slot: Option<SlotModel>,
    readers: u32,
}

struct Logged {
    rows: Vec<(usize, u32)>,
    /// It is logged as a statement.
    hides_keys: bool,
    is_visible: bool,
    readable_at: Instant,
}

struct SlotModel {
    confirmed: u64,
    /// The stream's number, its worker and its process.
    reader: Option<(u32, String, Link)>,
}

impl World {
    /// Logs a commit that is not visible yet, and gives its place.
    pub fn log_commit(&mut self, rows: Vec<(usize, u32)>) -> usize {
        let delay = if self.mishap(200) { self.millis(1..600) } else { Duration::ZERO };
        let logged =
            Logged { rows, hides_keys: self.mishap(10), is_visible: false, readable_at: Instant::now() + delay };
        let offset = self.change_log.entries.len() + 1;
        self.note(format_args!(
            "  logged {:?} before offset {offset}, hiding keys: {}",
            logged.rows, logged.hides_keys
        ));
        self.change_log.entries.push(logged);
        offset - 1
    }

    pub fn show_commit(&mut self, place: usize) {
        self.change_log.entries[place].is_visible = true;
    }

    /// How many entries a stream can read.
    fn readable(&self) -> u64 {
        self.change_log.entries.iter().take_while(|logged| logged.readable_at <= Instant::now()).count() as u64
    }

    /// The server notices at once that a process has crashed.
    fn slot(&mut self) -> Option<&mut SlotModel> {
        let slot = self.change_log.slot.as_mut()?;
        slot.reader.take_if(|(.., link)| link.crash.is_cancelled());
        Some(slot)
    }
}

pub async fn drop_the_slot(world: Shared) {
    if crate::run::during_the_storm(&world, |world| world.change_log.slot.is_some()).await {
        world.lock().note(format_args!("somebody drops the slot"));
        world.lock().change_log.slot = None;
    }
}

fn position(offset: u64) -> LogPosition {
    LogPosition { offset, ..LogPosition::default() }
}

#[async_trait]
impl ChangeLog for Link {
    async fn review(&self, _: &str) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn coverage(&self, _: &TableSpec) -> Result<Coverage> {
        self.call(Server::Source, |_| Coverage::Covered { revision: "first".into() }).await
    }

    async fn setup(&self, _: &[Arc<TableSpec>]) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn open(&self, request: LogRequest<'_>) -> Result<(LogPosition, Box<dyn LogStream>)> {
        let open = |world: &mut World| {
            // As in the binary log, a new start does not wait for the commits before it.
            let end = world.change_log.entries.len() as u64;
            world.change_log.readers += 1;
            let number = world.change_log.readers;
            match world.slot() {
                Some(SlotModel { reader: Some(_), .. }) => {
                    return Err(Error::new(Class::Transient, "the slot is in use"));
                }
                None if request.from.is_some() => return Err(Error::new(Class::Changed, "the slot is gone")),
                _ => {}
            }
            let slot = world.change_log.slot.get_or_insert(SlotModel { confirmed: end, reader: None });
            slot.reader = Some((number, request.worker.into(), self.clone()));
            let offset = slot.confirmed.max(request.from.map_or(0, |from| from.offset));
            world.note(format_args!("process {} reads the log from {offset}", self.process));
            Ok((number, offset))
        };
        let (number, offset) = self.call(Server::Source, open).await??;
        let stream = Stream { link: self.clone(), number, offset, tables: request.tables, entries: VecDeque::new() };
        Ok((position(offset), Box::new(stream)))
    }

    async fn end(&self) -> Result<u64> {
        let end = |world: &mut World| match world.scenario.bug {
            Some(Bug::LogEndsAtWhatIsFlushed) => world.readable(),
            _ => world.change_log.entries.len() as u64,
        };
        self.call(Server::Source, end).await
    }

    async fn are_visible(&self, commits: &[Commit]) -> Result<Vec<bool>> {
        let answer = |world: &mut World| {
            let is_open = world.scenario.bug == Some(Bug::NoGate);
            commits
                .iter()
                .map(|commit| is_open || world.change_log.entries[commit.number as usize].is_visible)
                .collect()
        };
        self.call(Server::Source, answer).await
    }

    async fn await_writers(&self, _: &TableSpec) -> Result<()> {
        let logged = self.call(Server::Source, |world| world.change_log.entries.len()).await?;
        let is_over = |world: &World| {
            world.scenario.bug == Some(Bug::StartsBeforeAllIsVisible)
                || world.change_log.entries[..logged].iter().all(|logged| logged.is_visible)
        };
        crate::run::until(&self.world, is_over).await;
        Ok(())
    }

    async fn slot(&self, _: &str) -> Result<Option<Slot>> {
        let read = |world: &mut World| {
            let SlotModel { confirmed, reader } = world.slot()?;
            let reader = reader.as_ref().map(|(_, worker, _)| worker.clone());
            Some(Slot { reader, confirmed: *confirmed, retained_bytes: 0, removal: String::new() })
        };
        self.call(Server::Source, read).await
    }

    async fn evict(&self, _: &str, worker: &str) -> Result<()> {
        let evict = |world: &mut World| drop(world.slot().map(|slot| slot.reader.take_if(|(_, own, _)| own == worker)));
        self.call(Server::Source, evict).await
    }

    async fn drop_slot(&self, _: &str) -> Result<()> {
        self.call(Server::Source, |world| world.change_log.slot = None).await
    }
}

struct Stream {
    link: Link,
    number: u32,
    offset: u64,
    tables: Watched,
    entries: VecDeque<LogEntry>,
}

impl Stream {
    fn own_slot<'w>(&self, world: &'w mut World) -> Result<&'w mut SlotModel> {
        let is_own = |slot: &&mut SlotModel| slot.reader.as_ref().is_some_and(|(number, ..)| *number == self.number);
        world.slot().filter(is_own).ok_or_else(|| Error::new(Class::Transient, "the stream was ended"))
    }

    fn has_news(&self) -> Result<bool> {
        let world = &mut *self.link.world.lock();
        self.own_slot(world)?;
        Ok(world.readable() > self.offset)
    }
}

#[async_trait]
impl LogStream for Stream {
    async fn next(&mut self) -> Result<LogEntry> {
        loop {
            if let Some(entry) = self.entries.pop_front() {
                return Ok(entry);
            }
            while !self.has_news()? {
                sleep(Duration::from_millis(15)).await;
            }
            self.link.step(Server::Source).await?;
            let logged = &self.link.world.lock().change_log.entries[self.offset as usize];
            self.entries.push_back(LogEntry::Begin(Commit { number: self.offset, ..Commit::default() }));
            for (table, id) in &logged.rows {
                let hint = if logged.hides_keys { Hint::Doubt("a statement") } else { Hint::Key(key(*id)) };
                let is_watched = self.tables.find(|own| table_of(own.name()) == *table).is_some();
                self.entries.extend(is_watched.then(|| LogEntry::Hint(table_name("table", *table), hint)));
            }
            self.offset += 1;
            self.entries.push_back(LogEntry::Position(position(self.offset)));
        }
    }

    async fn confirm(&mut self, offset: u64) -> Result<()> {
        let confirm = |world: &mut World| self.own_slot(world).map(|slot| slot.confirmed = slot.confirmed.max(offset));
        self.link.call(Server::Source, confirm).await?
    }

    async fn close(self: Box<Self>) -> Result<()> {
        let close = |world: &mut World| self.own_slot(world).map(|slot| slot.reader = None);
        self.link.call(Server::Source, close).await?
    }
}
