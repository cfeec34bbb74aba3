//! Reading a table that has no key, or whose key is hashed.
//!
//! Nothing in such a table says where a page ends, or finds a row again. So it is read whole, in one statement, into a
//! local copy that gives each row a key. The engine's pages and lookups are answered from that copy, with the clock from
//! before it was taken, until the engine has it forgotten.

mod copy;
mod keying;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rowtide_pipeline::{Chunk, Fetch, Read, Result, Selection, TableSpec};
use rowtide_schemas::{KeyRange, TableName};
use tokio::sync::OnceCell;

use self::copy::LocalCopy;
use self::keying::Keying;
use super::SqlSource;

/// The engine's limit for any row.
const MOST_ROW_BYTES: u64 = 256 << 20;

type Slot = Arc<OnceCell<LocalCopy>>;

/// Each with the plan that it was taken for.
#[derive(Default)]
pub(super) struct Copies(Mutex<HashMap<TableName, (TableSpec, Slot)>>);

impl Copies {
    pub fn forget(&self, table: &TableName) {
        self.0.lock().remove(table);
    }

    fn slot(&self, table: &TableSpec) -> Slot {
        let copies = &mut *self.0.lock();
        match copies.get(table.name()) {
            Some((plan, slot)) if plan.columns == table.columns && plan.source == table.source => slot.clone(),
            _ => copies.entry(table.name().clone()).insert_entry((table.clone(), Slot::default())).get().1.clone(),
        }
    }
}

/// The table's own columns, as they are read into the copy.
pub(super) fn without_key(table: &TableSpec) -> TableSpec {
    let mut plain = TableSpec { key: Vec::new(), ..table.clone() };
    if table.is_keyless() {
        plain.columns.remove(table.key[0]);
    }
    plain
}

impl SqlSource {
    /// The table's copy, which is taken now if there is none.
    pub(super) fn copy_of(&self, table: &TableSpec) -> BoxFuture<'static, Result<LocalCopy>> {
        let slot = self.copies.slot(table);
        if let Some(copy) = slot.get() {
            return std::future::ready(Ok(copy.clone())).boxed();
        }
        let read = Read {
            selection: Selection::Range(KeyRange::default()),
            limit: None,
            fetch: Fetch::UpTo(MOST_ROW_BYTES),
            stamp: false,
            stamp_start: false,
            until: None,
            chunk_rows: usize::MAX,
            chunk_bytes: 1 << 20,
        };
        let (held, control) = (self.snapshot.get().map(|snapshot| snapshot.time), self.control.clone());
        let chunks = self.stream(Arc::new(without_key(table)), read, |queries, read| Ok(queries.select(read)));
        let keying = Keying::of(table);
        let take = async move || {
            let clock = match held {
                Some(time) => time,
                None => control.now().await?,
            };
            LocalCopy::take(clock, keying, chunks).await
        };
        async move { slot.get_or_try_init(take).await.cloned() }.boxed()
    }
}

pub(super) fn read(copy: BoxFuture<'static, Result<LocalCopy>>, read: Read) -> BoxStream<'static, Result<Chunk>> {
    stream::once(async move { copy.await?.read(read).await }).boxed()
}
