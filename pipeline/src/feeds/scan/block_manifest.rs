//! The manifest of a table whose rows have an `xmin`, and need meet no condition. Its segments are ranges of blocks.
//!
//! A row enters a segment only by being written. So one with as many rows as before, none of them written since, has
//! the same keys, and nothing need be hashed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::look::Look;
use crate::error::Result;
use crate::feeds::key_file::{Extent, KeyFile};
use crate::ports::{Layout, Surveyed, XidSnapshot};

/// A segment with a change is listed whole, and each one costs a little in every survey.
const SEGMENT_ROWS: f64 = 128.0;
/// The keys of this many segments are in memory together.
const LISTED_AT_ONCE: usize = 32;

pub(crate) struct BlockManifest {
    file: Arc<KeyFile>,
    /// The snapshot before the last look. `None` until the first has ended.
    pub seen: Option<XidSnapshot>,
    /// Blocks in a segment. Zero until the first look.
    width: u32,
    segments: Vec<Segment>,
}

#[derive(Default)]
struct Segment {
    rows: u32,
    keys: Option<Extent>,
}

impl BlockManifest {
    pub fn new(file: Arc<KeyFile>) -> Self {
        Self { file, seen: None, width: 0, segments: Vec::new() }
    }

    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.rows)).sum()
    }

    /// Gives the width of a segment, and the blocks to survey. Those that the table has given back count too.
    pub fn cover(&mut self, layout: &Layout) -> (u32, u32) {
        let longest = layout.blocks.iter().copied().max().unwrap_or(0);
        if self.width == 0 {
            let files = layout.blocks.iter().map(|blocks| f64::from(*blocks)).sum::<f64>() / f64::from(longest.max(1));
            let rows = layout.rows_per_block.unwrap_or(SEGMENT_ROWS / 4.0) * files.max(1.0);
            self.width = ((SEGMENT_ROWS / rows).round() as u32).clamp(1, 64);
        }
        let count = self.segments.len().max(longest.div_ceil(self.width) as usize);
        self.segments.reserve_exact(count - self.segments.len());
        self.segments.resize_with(count, Segment::default);
        (self.width, (count as u32).saturating_mul(self.width))
    }

    /// Lists those of `segments` that their survey shows to have moved.
    pub async fn update(&mut self, look: &mut Look<'_>, segments: &[Range<u32>], surveyed: &[Surveyed]) -> Result<()> {
        let table = look.table;
        let heap = table.source.require_heap()?;
        let width = self.width;
        let position = |blocks: &Range<u32>| (blocks.start / width) as usize;
        let has_moved = |(blocks, now): &(&Range<u32>, &Surveyed)| {
            now.is_written || now.rows != u64::from(self.segments[position(blocks)].rows)
        };
        let moved: Vec<_> = segments.iter().zip(surveyed).filter(has_moved).map(|(blocks, _)| blocks.clone()).collect();
        for moved in moved.chunks(LISTED_AT_ONCE) {
            if look.failure.is_some() {
                break;
            }
            let (listed, _) = look.ask(|| heap.keys_in(&table.spec, moved)).await?;
            for (blocks, keys) in moved.iter().zip(listed) {
                let entries: Vec<_> = keys.into_iter().map(|key| (key, 0)).collect();
                let segment = &mut self.segments[position(blocks)];
                let extent = segment.keys.take();
                if self.seen.is_some() {
                    let old = extent.as_ref().and_then(|extent| look.unless_failed(self.file.read(extent)));
                    let mut old = HashMap::from_iter(old.unwrap_or_default());
                    look.note_changed(&mut old, &entries);
                    look.note_gone(old);
                }
                extent.inspect(|extent| self.file.free(extent));
                *segment = Segment { rows: entries.len() as u32, keys: look.unless_failed(self.file.write(&entries)) };
            }
        }
        Ok(())
    }
}

impl Drop for BlockManifest {
    fn drop(&mut self) {
        self.segments.iter().filter_map(|segment| segment.keys.as_ref()).for_each(|extent| self.file.free(extent));
    }
}
