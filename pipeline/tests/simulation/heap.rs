//! The source's xids and blocks, as PostgreSQL has them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_pipeline::{
    Chunk, Heap, Layout, Read, Result, RowSource, Selection, Surveyed, TableSpec, Wanted, XidSnapshot,
};
use rowtide_schemas::{Key, KeyRange};

use crate::failover::Standing;
use crate::link::{Link, Server};
use crate::planted::Bug;
use crate::source::Committed;
use crate::world::{World, key, table_of};

/// Enough for a scan to take several statements, between which a row can move.
pub const BLOCKS: u32 = 5_000;

/// Where a row is stored, and who wrote it.
#[derive(Clone, Copy, Debug)]
pub struct Tuple {
    pub xid: u64,
    pub block: u32,
    pub is_stamped: bool,
}

#[derive(Clone, Default)]
pub struct Xids {
    next: u64,
    /// One past the highest that has ended.
    xmax: u64,
    /// By session: its transaction's own xid, and then those of its subtransactions.
    open: BTreeMap<usize, Vec<u64>>,
}

impl Xids {
    pub fn starting_at(next: u64) -> Self {
        Self { next, xmax: next, open: BTreeMap::new() }
    }

    /// The xid for a write of `session`, which is perhaps made after a savepoint.
    pub fn for_write(&mut self, session: usize, in_savepoint: bool) -> u64 {
        let xids = self.open.entry(session).or_default();
        for _ in 0..usize::from(xids.is_empty()) + usize::from(in_savepoint) {
            xids.push(self.next);
            self.next += 1;
        }
        if in_savepoint { self.next - 1 } else { xids[0] }
    }

    pub fn end(&mut self, session: usize) {
        self.xmax = self.open.remove(&session).into_iter().flatten().fold(self.xmax, |xmax, xid| xmax.max(xid + 1));
    }

    fn age(&self, xid: u64) -> i32 {
        (self.next as u32).wrapping_sub(xid as u32).cast_signed()
    }
}

impl World {
    fn xid_snapshot(&self) -> XidSnapshot {
        let Xids { xmax, open, .. } = &self.source.xids;
        let mut open: Vec<_> = open.values().map(|xids| xids[0]).filter(|xid| xid < xmax).collect();
        open.retain(|_| self.scenario.bug != Some(Bug::OpenXidsNotListed));
        XidSnapshot {
            history: self.runs.source.to_string(),
            xmin: open.iter().copied().min().unwrap_or(*xmax),
            xmax: *xmax,
            open: (self.source.standing == Standing::Primary).then_some(open),
        }
    }

    fn is_among(&self, xid: u64, xids: &Range<u64>) -> bool {
        let age = |xid| self.source.xids.age(xid);
        match self.scenario.bug {
            Some(Bug::XidsComparedAsNumbers) => (xids.start as u32..xids.end as u32).contains(&(xid as u32)),
            _ => age(xid) <= age(xids.start) && age(xid) > age(xids.end),
        }
    }

    /// The rows in each of `segments`.
    fn tuples(&self, spec: &TableSpec, segments: &[Range<u32>]) -> Vec<Vec<(u32, Committed, Tuple)>> {
        let mut found = vec![Vec::new(); segments.len()];
        for (id, row) in self.select(spec, &Selection::Range(KeyRange::default())) {
            let Some(tuple) = self.source.tables[table_of(spec.name())].tuples.get(&id) else { continue };
            let segment = segments.partition_point(|blocks| blocks.end <= tuple.block);
            if segments.get(segment).is_some_and(|blocks| blocks.contains(&tuple.block)) {
                found[segment].push((id, row, *tuple));
            }
        }
        found
    }

    /// The id in a key. For an address, only if its row is still there.
    pub fn id_under(&self, table: usize, key: &Key) -> Option<u32> {
        let text = key.texts().remove(0);
        let Some((block, id)) = text.split_once(',') else { return text.parse().ok() };
        let id = id.parse().ok()?;
        (self.source.tables[table].tuples.get(&id)?.block.to_string() == block).then_some(id)
    }
}

#[async_trait]
impl Heap for Link {
    fn has_xmin(&self, _: &TableSpec) -> bool {
        true
    }

    async fn xid_snapshot(&self) -> Result<XidSnapshot> {
        self.call(Server::Source, |world| world.xid_snapshot()).await
    }

    async fn layout(&self, _: &TableSpec) -> Result<(XidSnapshot, Layout)> {
        let layout = Layout { files: String::new(), blocks: vec![BLOCKS], rows_per_block: Some(1.0) };
        Ok((self.xid_snapshot().await?, layout))
    }

    async fn survey(&self, table: &TableSpec, segments: &[Range<u32>], wanted: &Wanted) -> Result<Vec<Surveyed>> {
        let survey = |world: &mut World| {
            world.note(format_args!(
                "process {} surveys from block {} for {:?}",
                self.process, segments[0].start, wanted.xids
            ));
            world.witness.surveys += 1;
            let of_segment = |rows: Vec<(u32, Committed, Tuple)>| {
                let written: Vec<_> =
                    rows.iter().filter(|(.., tuple)| world.is_among(tuple.xid, &wanted.xids)).collect();
                let addresses = written.iter().filter(|_| wanted.addresses);
                Surveyed {
                    rows: rows.iter().filter(|(_, row, _)| !row.deleted).count() as u64,
                    is_written: !written.is_empty(),
                    addresses: addresses.map(|(id, _, tuple)| format!("{},{id} ", tuple.block)).collect(),
                }
            };
            world.tuples(table, segments).into_iter().map(of_segment).collect()
        };
        let found: Vec<Surveyed> = self.call(Server::Source, survey).await?;
        self.go_over(found.iter().map(|segment| segment.rows).sum()).await;
        Ok(found)
    }

    async fn keys_in(&self, table: &TableSpec, segments: &[Range<u32>]) -> Result<Vec<Vec<Key>>> {
        let tuples = self.call(Server::Source, |world| world.tuples(table, segments)).await?;
        let keys = |rows: Vec<(u32, Committed, Tuple)>| {
            rows.iter().filter(|(_, row, _)| !row.deleted).map(|row| key(row.0)).collect()
        };
        Ok(tuples.into_iter().map(keys).collect())
    }

    fn read_at(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> {
        self.read(table, read)
    }
}
