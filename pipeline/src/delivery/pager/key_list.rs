//! Pages through a window that no index gives in `(cursor, key)` order, such as a million rows with one stamp.
//!
//! Keyset paging would have the server sort the rest of the window for each page. Here it sorts once for as many
//! keys as memory allows, and the rows are then fetched by key. A row that has changed since it was listed comes in
//! its newer state. The place to resume from is a `(cursor, key)`, as in keyset paging.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::StreamExt;
use rowtide_schemas::{Edge, Key, Window};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{cut_short, edge_after};
use crate::config::TableSpec;
use crate::delivery::KEYS_AT_ONCE;
use crate::delivery::lanes::PAGE_BYTES;
use crate::delivery::table::Table;
use crate::error::Result;
use crate::ports::{Fetch, Read, Selection};
use crate::stopwatch::Activity;

/// The bytes of all tables' lists together. Each takes half of what is free, so none waits for another.
static MEMORY: Semaphore = Semaphore::const_new(32 << 20);
/// About what a short key takes in a list.
const KEY_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct KeyList {
    groups: VecDeque<Group>,
    /// The window has no keys beyond `groups`.
    is_complete: bool,
    _memory: Option<SemaphorePermit<'static>>,
}

/// The keys of about one page.
struct Group {
    keys: Vec<Key>,
    end: Option<Edge>,
}

impl KeyList {
    /// The next keys of `window`, which must start where [`pass`](Self::pass) last said. `None` after the last.
    pub async fn next_keys(
        &mut self,
        table: &Table,
        spec: &Arc<TableSpec>,
        window: &Window,
        page_rows: usize,
    ) -> Result<Option<&[Key]>> {
        if self.groups.is_empty() && !self.is_complete {
            // Frees the last list's share of memory first.
            *self = Self::default();
            *self = Self::read(table, spec, window, page_rows.min(KEYS_AT_ONCE)).await?;
        }
        Ok(self.groups.front().map(|group| &*group.keys))
    }

    /// Drops the first `count` of the next keys. Gives the window's new start, if that was all of them.
    pub fn pass(&mut self, count: usize) -> Option<Edge> {
        let keys = &mut self.groups.front_mut()?.keys;
        keys.drain(..count);
        if keys.is_empty() { self.groups.pop_front()?.end } else { None }
    }

    pub fn is_finished(&self) -> bool {
        self.is_complete && self.groups.is_empty()
    }

    async fn read(table: &Table, spec: &Arc<TableSpec>, window: &Window, group_keys: usize) -> Result<Self> {
        let _reading = table.load.stopwatch.time(Activity::Reading);
        let memory = MEMORY.try_acquire_many(MEMORY.available_permits() as u32 / 2).ok();
        let most_bytes = memory.as_ref().map_or(0, SemaphorePermit::num_permits);
        let limit = (most_bytes / KEY_BYTES).max(group_keys);
        let read = Read {
            selection: Selection::Keyset(window.clone()),
            limit: Some(limit),
            fetch: Fetch::KeyOnly,
            stamp: false,
            stamp_start: false,
            until: None,
            chunk_rows: group_keys,
            chunk_bytes: PAGE_BYTES,
        };
        let mut chunks = table.rows()?.read(spec.clone(), read);
        let mut list = Self { _memory: memory, ..Self::default() };
        let (mut listed, mut bytes) = (0, 0);
        loop {
            let chunk = chunks.next().await.ok_or_else(cut_short)??;
            let end = edge_after(&chunk);
            let keys: Vec<_> = chunk.rows.iter().map(|found| found.key.clone()).collect();
            listed += keys.len();
            bytes += size_of::<Group>() + keys.iter().map(|key| size_of::<Key>() + key.packed().len()).sum::<usize>();
            if !keys.is_empty() {
                list.groups.push_back(Group { keys, end });
            }
            if chunk.last || bytes > most_bytes {
                list.is_complete = chunk.last && listed < limit;
                return Ok(list);
            }
        }
    }
}
