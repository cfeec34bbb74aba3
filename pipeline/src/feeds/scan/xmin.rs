//! Scans a table's blocks for the rows that `xmin_rule` asks for, and sends them.
//!
//! A scan is many short statements, each with a snapshot of its own. A row that the pass must deliver keeps its address
//! until it is written again, and then the next pass delivers it. Only a rewrite of the table moves rows without that,
//! so a pass counts only if the table's files are the same at its end.

use std::ops::Range;
use std::sync::Arc;

use rowtide_schemas::{Key, SourceTime};

use super::block_manifest::BlockManifest;
use super::look::{Look, next_size};
use super::xmin_rule::xids_between;
use crate::delivery::{Flow, Route, Table};
use crate::error::{Class, Error, Result};
use crate::feeds::cursor::CaptureReader;
use crate::ports::{Layout, Surveyed, Wanted, XidSnapshot};
use crate::state::{HeldLease, Urgency, XminOffset, XminPass};

/// In all files together: 64 MiB.
const MOST_BLOCKS_AT_ONCE: u32 = 8_192;
/// A survey can give the address of every row in it, so narrow rows get shorter steps.
const MOST_ROWS_AT_ONCE: f64 = 250_000.0;
/// Assumed of a table with no statistics.
const NARROW_ROWS_PER_BLOCK: f64 = 200.0;
/// Updated rows gather at the table's end, so one step can find all that changed since the last look. They are sent in so
/// many pages, which keeps the memory of a large table's rare looks near that of a small table's frequent ones.
const PAGES_IN_A_STEP: usize = 16;
const LEAST_PAGE_ROWS: usize = 250;

pub(super) struct HeapScan<'a> {
    pub table: &'a Arc<Table>,
    pub lease: &'a HeldLease,
    pub reader: &'a CaptureReader,
    /// The source's clock before the scan.
    pub began: SourceTime,
}

/// What one pass goes over.
struct Stretch<'a> {
    from: &'a XidSnapshot,
    to: &'a XidSnapshot,
    layout: &'a Layout,
    first_block: u32,
}

/// Goes over a table's blocks in statements that each take a short time.
pub(crate) struct Steps<'a> {
    layout: &'a Layout,
    /// Of a manifest's segments.
    width: Option<u32>,
    start: u32,
    end: u32,
    most_blocks: u32,
    /// What `most_blocks` can grow to.
    ceiling: u32,
}

impl<'a> Steps<'a> {
    pub fn over(layout: &'a Layout, start: u32, manifest: Option<&mut BlockManifest>) -> Self {
        let (width, end) = match manifest.map(|manifest| manifest.cover(layout)) {
            Some((width, end)) => (Some(width), end),
            None => (None, layout.blocks.iter().copied().max().unwrap_or(0)),
        };
        let by_rows = MOST_ROWS_AT_ONCE / layout.rows_per_block.unwrap_or(NARROW_ROWS_PER_BLOCK);
        let ceiling = (by_rows as u32).clamp(MOST_BLOCKS_AT_ONCE / 8, MOST_BLOCKS_AT_ONCE);
        Self { layout, width, start, end, most_blocks: MOST_BLOCKS_AT_ONCE / 8, ceiling }
    }

    pub fn is_done(&self) -> bool {
        self.start >= self.end
    }

    /// The next segments, and what their survey shows.
    pub async fn survey_next(
        &mut self,
        look: &mut Look<'_>,
        wanted: &Wanted,
    ) -> Result<(Vec<Range<u32>>, Vec<Surveyed>)> {
        let (table, start) = (look.table, self.start);
        let heap = table.source.require_heap()?;
        let files = self.layout.blocks.iter().filter(|blocks| **blocks > start).count().max(1);
        let step = (table.load.throttle.scan_step(self.most_blocks) / files as u32).max(1);
        let width = self.width.unwrap_or(step);
        let stop = start.saturating_add(step.next_multiple_of(width)).min(self.end);
        let segments: Vec<_> =
            (start..stop).step_by(width as usize).map(|first| first..first.saturating_add(width)).collect();
        let (surveyed, took) = look.ask(|| heap.survey(&table.spec, &segments, wanted)).await?;
        (self.start, self.most_blocks) = (stop, next_size(self.most_blocks, self.ceiling, took));
        look.rows += surveyed.iter().map(|segment| segment.rows).sum::<u64>();
        Ok((segments, surveyed))
    }
}

impl HeapScan<'_> {
    /// Takes the table's xmin offset, if it has one, and the `manifest` to a fresh snapshot.
    pub async fn run(&self, look: &mut Look<'_>, mut manifest: Option<&mut BlockManifest>) -> Result<()> {
        let (to, layout) = self.layout(look).await?;
        let offset = self.lease.read(|state| state.scanning()?.xmin.clone()).filter(|_| self.table.tracking.by_xmin);
        let seen = manifest.as_ref().and_then(|manifest| manifest.seen.clone());
        let mut from = offset.as_ref().map(|offset| offset.snapshot.clone()).or(seen).unwrap_or_else(|| to.clone());
        if let Some(unfinished) = offset.and_then(|offset| offset.pass).filter(|pass| pass.files == layout.files) {
            let stretch = Stretch { from: &from, to: &unfinished.to, layout: &layout, first_block: unfinished.block };
            self.pass(look, stretch, None).await?;
            from = unfinished.to;
        }
        self.pass(look, Stretch { from: &from, to: &to, layout: &layout, first_block: 0 }, manifest.as_deref_mut())
            .await?;
        if let Some(manifest) = manifest {
            manifest.seen = Some(to);
        }
        Ok(())
    }

    async fn layout(&self, look: &mut Look<'_>) -> Result<(XidSnapshot, Layout)> {
        let heap = self.table.source.require_heap()?;
        Ok(look.ask(|| heap.layout(&self.table.spec)).await?.0)
    }

    async fn pass(
        &self,
        look: &mut Look<'_>,
        stretch: Stretch<'_>,
        manifest: Option<&mut BlockManifest>,
    ) -> Result<()> {
        let Stretch { from, to, layout, .. } = stretch;
        let xids = xids_between(from, to).ok_or_else(xids_tell_nothing)?;
        let is_listed = manifest.as_ref().is_none_or(|manifest| manifest.seen.is_some());
        let read_before = self.table.tally().read;
        // Without a transaction that has ended, nothing can have changed.
        if !xids.is_empty() || !is_listed {
            self.scan(look, &stretch, xids, manifest).await?;
            let (now, layout_now) = self.layout(look).await?;
            xids_between(from, &now).ok_or_else(xids_tell_nothing)?;
            if layout_now.files != layout.files {
                return Err(Error::new(Class::Changed, "the source table was rewritten"));
            }
        }
        if self.table.tracking.by_xmin {
            let urgency = if self.table.tally().read == read_before { Urgency::Idle } else { Urgency::Soon };
            self.store(urgency, XminOffset::at(to.clone()));
            let mut turn = self.table.retry.unless_stopped(self.reader.turn()).await?;
            turn.raise_xmin_floor(to.xmin);
            if !self.table.tracking.by_cursor {
                turn.forget_before(self.began);
            }
            turn.end();
        }
        Ok(())
    }

    async fn scan(
        &self,
        look: &mut Look<'_>,
        stretch: &Stretch<'_>,
        xids: Range<u64>,
        mut manifest: Option<&mut BlockManifest>,
    ) -> Result<()> {
        let (table, layout) = (self.table, stretch.layout);
        let mut steps = Steps::over(layout, stretch.first_block, manifest.as_deref_mut());
        let mut wanted = Wanted { xids, addresses: table.tracking.by_xmin, delivered: Vec::new() };
        while !steps.is_done() {
            if wanted.addresses {
                let turn = table.retry.unless_stopped(self.reader.turn()).await?;
                wanted.delivered = turn.delivered();
                turn.end();
            }
            let (segments, surveyed) = steps.survey_next(look, &wanted).await?;
            self.send_rows(&surveyed).await?;
            if let Some(manifest) = &mut manifest {
                manifest.update(look, &segments, &surveyed).await?;
            }
            if wanted.addresses && !steps.is_done() {
                let pass = Some(XminPass { to: stretch.to.clone(), files: layout.files.clone(), block: steps.start });
                self.store(Urgency::Idle, XminOffset { snapshot: stretch.from.clone(), pass });
            }
        }
        Ok(())
    }

    /// Returns once all are acknowledged. Every few pages, the cursor gets a turn.
    async fn send_rows(&self, surveyed: &[Surveyed]) -> Result<()> {
        let table = self.table;
        let addresses: String = surveyed.iter().map(|segment| segment.addresses.as_str()).collect();
        let page_rows = (addresses.split_whitespace().count() / PAGES_IN_A_STEP).max(LEAST_PAGE_ROWS);
        let mut addresses = addresses.split_whitespace().peekable();
        while addresses.peek().is_some() {
            let mut turn = table.retry.unless_stopped(self.reader.turn()).await?;
            let mut flow = Flow::for_capture(table, self.lease);
            let read: Result<()> = async {
                for _ in 0..table.load.workers * 2 {
                    if addresses.peek().is_none() {
                        break;
                    }
                    let some = addresses.by_ref().take(table.sizing.rows(&table.load).min(page_rows));
                    let mut pager =
                        flow.pager(Route::Keys(some.map(|address| Key::new(&[address])).collect())).by_address();
                    while let Some(mut page) = pager.next().await? {
                        turn.rows.retain_unsent(&mut page.rows, self.began, None);
                        flow.forward(page, pager.rest(), |_| ()).await?;
                    }
                }
                Ok(())
            }
            .await;
            flow.settle().await.and(read)?;
            turn.end();
        }
        Ok(())
    }

    fn store(&self, urgency: Urgency, offset: XminOffset) {
        self.lease.update(urgency, |state| state.edit_scanning(|scanning| scanning.xmin = Some(offset)));
    }
}

/// Opening the table again makes a comparison due.
pub(crate) fn xids_tell_nothing() -> Error {
    Error::new(Class::Changed, "the source's transaction ids no longer follow on from the offset")
}
