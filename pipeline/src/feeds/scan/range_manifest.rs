//! The manifest of a table that its blocks cannot stand for. Its segments are ranges of keys, in the source's own order.
//!
//! Its digests are only ever compared with earlier ones of the same server, so the kind of key makes no difference.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rowtide_schemas::{Key, KeyRange};

use super::listing_choice::ListingChoice;
use super::look::{Look, next_size};
use crate::error::Result;
use crate::feeds::compare::{Entries, KeyListing, PageSize};
use crate::feeds::key_file::{KeyFile, StoredKeys};
use crate::ports::{DigestOf, Scope};

const SEGMENT_ROWS: usize = 1_000;
/// The old keys of this many segments are in memory while they are listed again.
const MOST_SEGMENTS_AT_ONCE: u32 = 32;

pub(crate) struct RangeManifest {
    file: Arc<KeyFile>,
    pub of: DigestOf,
    /// Empty until the first look.
    segments: Vec<Segment>,
    page_size: PageSize,
    segments_at_once: u32,
    choice: ListingChoice,
}

struct Segment {
    /// It begins after the one before it. The last has no end.
    through: Option<Key>,
    rows: u64,
    /// `None` if no digest is known to match its keys.
    hash: Option<u64>,
    keys: Option<StoredKeys>,
}

impl RangeManifest {
    pub fn new(file: Arc<KeyFile>, of: DigestOf) -> Self {
        let (page_size, choice) = Default::default();
        Self { file, of, segments: Vec::new(), page_size, segments_at_once: 4, choice }
    }

    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| segment.rows).sum()
    }

    pub async fn update(&mut self, look: &mut Look<'_>) -> Result<()> {
        let is_first = self.segments.is_empty();
        if is_first {
            self.segments = self.list(look, KeyRange::default(), None).await?.0;
        }
        let mut first = 0;
        while first < self.segments.len() && look.failure.is_none() {
            let count = look.table.load.throttle.scan_step(self.segments_at_once) as usize;
            let group = first..self.segments.len().min(first + count);
            let segments_after = self.segments.len() - group.end;
            let moved = if self.choice.lists_all() {
                if first == 0 {
                    tracing::debug!(table = %look.table.name(), "listing its segments without their digests");
                }
                self.list_again(look, group.clone()).await?
            } else {
                self.digest_and_list(look, group.clone(), is_first).await?
            };
            self.choice.note_moved(moved, group.len());
            first = self.segments.len() - segments_after;
        }
        // An empty segment's range passes to the next, whose digest that leaves as it is.
        self.segments.retain(|segment| segment.rows > 0 || segment.through.is_none());
        look.rows += self.rows();
        Ok(())
    }

    fn range_of(&self, segments: Range<usize>) -> KeyRange {
        let after = segments.start.checked_sub(1).and_then(|before| self.segments[before].through.clone());
        KeyRange { after, through: self.segments[segments.end - 1].through.clone() }
    }

    /// Gives how many segments have moved.
    async fn digest_and_list(&mut self, look: &mut Look<'_>, group: Range<usize>, is_first: bool) -> Result<usize> {
        let table = look.table;
        let scans = table.source.require_scans()?;
        let ranges: Vec<_> = group.clone().map(|position| self.range_of(position..position + 1)).collect();
        let of = self.of;
        let (digests, took) = look.ask(|| scans.digest_ranges(&table.spec, &ranges, of)).await?;
        self.segments_at_once = next_size(self.segments_at_once, MOST_SEGMENTS_AT_ONCE, took);
        self.choice.digests.add(took, digests.iter().map(|(rows, _)| rows).sum());
        let mut moved = 0;
        // From the last, as a segment that is listed may become several.
        for (position, (rows, hash)) in group.zip(digests).rev() {
            let segment = &mut self.segments[position];
            if is_first && segment.rows == rows {
                // It has just been listed. What has changed since then is the first sweep's to find.
                segment.hash.get_or_insert(hash);
            }
            if (segment.rows, segment.hash) == (rows, Some(hash)) {
                continue;
            }
            let count = self.segments.len();
            moved += usize::from(self.list_again(look, position..position + 1).await? > 0);
            let is_whole = self.segments.len() == count;
            let segment = &mut self.segments[position];
            // The digest is older than the listing. If they differ after all, the next digest differs too.
            if is_whole && segment.rows == rows {
                segment.hash.get_or_insert(hash);
            }
        }
        Ok(moved)
    }

    /// Gives how many keys have come, gone or changed.
    async fn list_again(&mut self, look: &mut Look<'_>, segments: Range<usize>) -> Result<usize> {
        let mut old = HashMap::new();
        for stored in self.segments[segments.clone()].iter_mut().filter_map(|segment| segment.keys.take()) {
            old.extend(look.unless_failed(stored.load()).unwrap_or_default());
        }
        let (listed, moved) = self.list(look, self.range_of(segments.clone()), Some(old)).await?;
        self.segments.splice(segments, listed);
        Ok(moved)
    }

    /// Cuts `range` into segments anew, and notes how its keys differ from the `old` ones.
    async fn list(
        &mut self,
        look: &mut Look<'_>,
        range: KeyRange,
        mut old: Option<HashMap<Key, u64>>,
    ) -> Result<(Vec<Segment>, usize)> {
        let mut listing = KeyListing::new(range.clone(), self.page_size);
        let (mut segments, mut pending, mut moved) = (Vec::new(), Entries::new(), 0);
        while !listing.is_done() && look.failure.is_none() {
            let page = match &old {
                Some(old) => listing.next_among(look.table, self.of, old).await?,
                None => listing.next_in_source(look.table, self.of).await?,
            };
            let Some((entries, busy)) = page else {
                look.failure = Some(std::io::Error::other("the source cannot hash its rows"));
                break;
            };
            self.choice.listings.add(busy, entries.len() as u64);
            look.rest(busy).await?;
            moved += old.as_mut().map_or(0, |old| look.note_changed(old, &entries));
            pending.extend(entries);
            // A segment may grow by half before it is cut, so that one insert does not do it.
            while pending.len() > SEGMENT_ROWS * 3 / 2 {
                let entries: Entries = pending.drain(..SEGMENT_ROWS).collect();
                segments.push(self.segment(look, &entries, entries.last().map(|(key, _)| key.detached())));
            }
        }
        segments.push(self.segment(look, &pending, range.through));
        self.page_size = listing.page_size();
        let gone = old.unwrap_or_default();
        moved += gone.len();
        look.note_gone(gone);
        Ok((segments, moved))
    }

    fn segment(&self, look: &mut Look<'_>, entries: &[(Key, u64)], through: Option<Key>) -> Segment {
        Segment {
            through,
            rows: entries.len() as u64,
            hash: (self.of.scope == Scope::Rows).then(|| entries.iter().fold(0, |all, (_, hash)| all ^ hash)),
            keys: look.unless_failed(self.file.store(entries)),
        }
    }
}
