//! Finds, within a round's snapshot, a superset of the keys that have changed in one table since the last round.
//!
//! Inserts and updates come by the table's `RoundMethod`. Deletes come from the log, or from a manifest, which is exact
//! here as each of its looks has one snapshot. Without a manifest of the last round, the target is asked: once all
//! inserts are in, it holds a superset of the keys, so equal counts prove that none is gone.

use std::collections::VecDeque;
use std::sync::Arc;

use rowtide_schemas::{Edge, Key, KeyRange, Sample, SourceTime, Version};

use super::member::Owed;
use super::writer::{Attempt, Writer};
use crate::delivery::{Lane, Pace, Pager, Route, Table};
use crate::error::{Error, Result};
use crate::feeds::compare::{Comparison, Foreign, LARGE_TABLE_ROWS, mass_delete, present_among};
use crate::feeds::cursor::{low, windows};
use crate::feeds::key_file::{KeyFile, no_room};
use crate::feeds::scan::{BlockManifest, Hurry, Look, RangeManifest, Steps, xids_between, xids_tell_nothing};
use crate::planning::RoundMethod;
use crate::ports::{DigestOf, Mismatch, Scope, Wanted, XidSnapshot};

pub(super) enum Manifest {
    Blocks(BlockManifest),
    Ranges(RangeManifest),
}

/// The two ends of a round, for one table.
pub(super) struct Span<'a> {
    pub samples: Option<(Sample, &'a Sample)>,
    pub xids: Option<(XidSnapshot, &'a XidSnapshot)>,
    /// The source's clock after the snapshot was taken.
    pub clock: SourceTime,
}

pub(super) struct Search<'a> {
    /// Within the round.
    table: &'a Arc<Table>,
    writer: &'a mut Writer,
    pub look: Look<'a>,
    method: RoundMethod,
    file: &'a Arc<KeyFile>,
    /// Rows that were found to be gone, other than by the log.
    removed: u64,
    /// Set once every row has been compared: how many only the target has.
    pub foreign_rows: Option<u64>,
}

impl<'a> Search<'a> {
    pub fn new(
        table: &'a Arc<Table>,
        writer: &'a mut Writer,
        method: RoundMethod,
        hurry: &'a Hurry,
        file: &'a Arc<KeyFile>,
    ) -> Self {
        let look = Look::new(table, Pace::flat_out(), hurry);
        Self { table, writer, look, method, file, removed: 0, foreign_rows: None }
    }

    /// Sends what has changed. Takes the last round's manifest, and gives this one's.
    pub async fn run(&mut self, span: &Span<'_>, owed: Owed, last: Option<Manifest>) -> Result<Option<Manifest>> {
        let (table, is_known) = (self.table, last.is_some());
        let mut manifest = if is_known { last } else { self.new_manifest().await? };
        let follows = owed == Owed::Nothing;
        match (self.method, &mut manifest) {
            (RoundMethod::Xmin, Some(Manifest::Blocks(blocks))) => self.scan(span, follows, Some(blocks)).await?,
            (RoundMethod::Xmin, _) if follows => self.scan(span, follows, None).await?,
            (RoundMethod::Stamps, _) if follows => self.read_stamps(span).await?,
            _ => {}
        }
        if let Some(Manifest::Ranges(ranges)) = &mut manifest {
            ranges.update(&mut self.look).await?;
        }
        self.look.failure.take().map_or(Ok(()), |why| Err(no_room(why)))?;

        let is_listed = is_known && !self.look.has_overflowed;
        let shows_deletes = self.method == RoundMethod::Log && !table.spec.has_conditions();
        match (owed, self.method) {
            (Owed::Copy, _) => {
                self.writer.send_pages(table, Pager::new(table, Lane::Live, Route::Range(KeyRange::default()))).await?;
                self.reconcile_keys().await?;
            }
            (Owed::Comparison(foreign), _) => self.compare(Scope::Rows, foreign).await?,
            _ if is_listed => self.send_moved_keys().await?,
            (_, RoundMethod::Hashes | RoundMethod::Comparison) => self.compare(Scope::Rows, Foreign::Keep).await?,
            _ if shows_deletes => {}
            _ => self.reconcile_keys().await?,
        }
        self.refuse_mass_delete().await.map(|()| manifest)
    }

    async fn new_manifest(&self) -> Result<Option<Manifest>> {
        let spec = &self.table.spec;
        // A row can come to meet a condition, or cease to, without being written.
        let scope = match self.method {
            RoundMethod::Xmin if !spec.has_conditions() => {
                return Ok(Some(Manifest::Blocks(BlockManifest::new(self.file.clone()))));
            }
            RoundMethod::Log if !spec.has_conditions() => return Ok(None),
            RoundMethod::Comparison => return Ok(None),
            RoundMethod::Hashes => Scope::Rows,
            _ => Scope::Keys,
        };
        let (Some(scans), of) = (self.table.source.scans(), DigestOf { scope, salt: fastrand::u32(..1 << 30) }) else {
            return Ok(None);
        };
        let can_digest = scans.can_digest_ranges(spec, of).await?;
        Ok(can_digest.then(|| Manifest::Ranges(RangeManifest::new(self.file.clone(), of))))
    }

    /// Goes over the table's blocks. If it `follows` changes, it sends the rows that were written in the span.
    async fn scan(&mut self, span: &Span<'_>, follows: bool, mut manifest: Option<&mut BlockManifest>) -> Result<()> {
        let table = self.table;
        let (from, to) = span.xids.as_ref().ok_or_else(|| Error::bug("a table that follows xmin has no offset"))?;
        let xids = xids_between(from, to).ok_or_else(xids_tell_nothing)?;
        if xids.is_empty() && manifest.as_ref().is_none_or(|manifest| manifest.seen.is_some()) {
            return Ok(());
        }
        let heap = table.source.require_heap()?;
        let ((_, layout), _) = self.look.ask(|| heap.layout(&table.spec)).await?;
        let wanted = Wanted { xids, addresses: follows, delivered: Vec::new() };
        let mut steps = Steps::over(&layout, 0, manifest.as_deref_mut());
        while !steps.is_done() {
            let (segments, surveyed) = steps.survey_next(&mut self.look, &wanted).await?;
            let addresses: String = surveyed.iter().map(|segment| segment.addresses.as_str()).collect();
            let mut addresses = addresses.split_whitespace().peekable();
            while addresses.peek().is_some() {
                let some = addresses.by_ref().take(table.sizing.rows(&table.load)).map(|address| Key::new(&[address]));
                let pager = Pager::new(table, Lane::Live, Route::Keys(some.collect())).by_address();
                self.writer.send_pages(table, pager).await?;
            }
            if let Some(manifest) = &mut manifest {
                manifest.update(&mut self.look, &segments, &surveyed).await?;
            }
        }
        manifest.into_iter().for_each(|manifest| manifest.seen = Some((*to).clone()));
        Ok(())
    }

    async fn read_stamps(&mut self, span: &Span<'_>) -> Result<()> {
        let table = self.table;
        let (Some(cursor), Some((from, to))) = (table.spec.stamp(), &span.samples) else {
            return Err(Error::bug("a table that follows its stamps has no offset"));
        };
        let mut stretch = VecDeque::from(windows(cursor, table.spec.rules.lag, low(from, to), span.clock));
        // A row that is stamped ahead is in the snapshot too, and cannot wait for its time.
        stretch.back_mut().into_iter().for_each(|last| last.to = Edge::Open);
        self.writer.send_pages(table, Pager::new(table, Lane::Live, Route::Windows(stretch, cursor.paging))).await
    }

    async fn send_moved_keys(&mut self) -> Result<()> {
        let in_order = |mut keys: Vec<Key>| {
            keys.sort_unstable_by(|left, right| left.packed().cmp(right.packed()));
            keys
        };
        let mut gone = in_order(self.look.gone.drain().collect());
        // A key also leaves its segment when its row moves to another block.
        let (present, busy) = present_among(self.table, &gone).await?;
        gone.retain(|key| !present.contains_key(key));
        self.writer.busy += busy;
        self.removed += gone.len() as u64;
        self.writer.send_keys(&gone, Attempt::First).await?;
        self.writer.send_keys(&in_order(self.look.changed.drain().collect()), Attempt::First).await
    }

    /// Makes the target's keys the source's, without a manifest.
    async fn reconcile_keys(&mut self) -> Result<()> {
        let has_superset = !self.writer.is_behind() && !self.table.spec.has_conditions();
        if has_superset && self.counts().await?.is_some_and(|(source, target)| source == target) {
            return Ok(());
        }
        self.compare(Scope::Keys, Foreign::Keep).await?;
        // Postponed and parked rows would explain a difference, and only a condition can hide a missing row from xmin.
        if self.writer.is_behind() && !self.table.spec.has_conditions() {
            return Ok(());
        }
        if self.counts().await?.is_none_or(|(source, target)| source != target) {
            self.compare(Scope::Rows, Foreign::Keep).await?;
        }
        Ok(())
    }

    /// The source's rows, and the target's.
    async fn counts(&mut self) -> Result<Option<(u64, u64)>> {
        let table = self.table;
        let source = table.rows()?;
        let both = || async { tokio::try_join!(source.count(&table.spec), table.target.count()) };
        let ((source, target), _) = self.look.ask(both).await?;
        Ok(source.zip(target))
    }

    /// Both sides stand still but for this round's own writes, so what differs is sent at once.
    pub async fn compare(&mut self, scope: Scope, foreign: Foreign) -> Result<()> {
        let mut pace = Pace::flat_out();
        self.table.require_distinct_keys(&mut pace).await?;
        let (mut comparison, mut foreign_rows, mut removed) = (Comparison::new(self.table, scope), 0, 0);
        while let Some((differences, busy)) = comparison.next().await? {
            self.writer.busy += busy;
            let mut keys = Vec::new();
            for found in differences {
                let is_extra = found.mismatch == Mismatch::Extra;
                if is_extra && found.seen == Version::FOREIGN && foreign == Foreign::Keep {
                    foreign_rows += 1;
                } else {
                    removed += u64::from(is_extra);
                    keys.push(found.key);
                }
            }
            self.writer.send_keys(&keys, Attempt::First).await?;
        }
        self.writer.busy += pace.spent();
        // A delete that was postponed is found again by a second comparison.
        self.removed = self.removed.max(removed);
        self.foreign_rows = (scope == Scope::Rows).then_some(foreign_rows);
        Ok(())
    }

    async fn refuse_mass_delete(&mut self) -> Result<()> {
        let table = self.table;
        if self.removed * 2 <= LARGE_TABLE_ROWS || table.spec.rules.allow_mass_delete {
            return Ok(());
        }
        let source = table.rows()?;
        let left = self.look.ask(|| source.count(&table.spec)).await?.0.unwrap_or(0);
        let before = self.removed + left;
        if self.removed > left && before >= LARGE_TABLE_ROWS { Err(mass_delete(self.removed, before)) } else { Ok(()) }
    }
}
