//! A log with partitions, as Kafka is to a consumer, and a faultless producer that sends it every commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rowtide_pipeline::{Group, Log, Message, Payload, Result, Stretch, TableSpec};
use rowtide_schemas::{Envelope, Positions, Record, Row, SourceTime, TableName, Version};
use tokio::time::sleep;

use crate::link::{Link, Server};
use crate::planted::Bug;
use crate::scenario::Scenario;
use crate::source::Committed;
use crate::world::{World, key, table_of};

/// How long a read waits when the last one brought nothing.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// By table and partition. An offset holds `None` where a mark ends a producer's transaction.
pub struct Topics(Vec<Vec<Vec<Option<Sent>>>>);

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub id: u32,
    pub version: Version,
    pub row: Committed,
    at: SourceTime,
    /// Readers no longer get it, as its key has a later message.
    is_compacted: bool,
}

impl Topics {
    pub fn new(scenario: &Scenario) -> Self {
        Self(vec![vec![Vec::new(); scenario.partitions]; scenario.tables])
    }

    /// The messages that a consumer at `positions` is past.
    pub fn before<'a>(&'a self, table: usize, positions: &'a Positions) -> impl Iterator<Item = &'a Sent> {
        let passed =
            move |(partition, next): (&i32, &i64)| self.0[table][*partition as usize].iter().take(*next as usize);
        positions.iter().flat_map(passed).flatten().filter(|sent| !sent.is_compacted)
    }

    pub fn ends(&self, table: usize) -> Positions {
        (0..).zip(self.0[table].iter().map(|messages| messages.len() as i64)).collect()
    }
}

impl World {
    pub fn produce(&mut self, table: usize, id: u32, row: Committed) {
        let at = self.source_clock();
        let (compacts, ends_transaction) = (self.mishap(100), self.mishap(300));
        let messages = &mut self.topics.0[table][id as usize % self.scenario.partitions];
        if compacts {
            messages.iter_mut().flatten().filter(|old| old.id == id).for_each(|old| old.is_compacted = true);
        }
        messages.push(Some(Sent { id, version: at.into(), row, at, is_compacted: false }));
        messages.extend(ends_transaction.then_some(None));
    }

    /// Up to `rows` messages, taken from the partitions in any order. Moves `from` past them.
    fn poll(&mut self, from: &mut [(Arc<TableSpec>, Positions)], mut rows: usize) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        for (place, (spec, positions)) in from.iter_mut().enumerate() {
            let mut stretch = Stretch { table: place, messages: Vec::new(), reached: Positions::new() };
            for (partition, next) in positions {
                let is_held_up = self.mishap(300);
                let messages = &self.topics.0[table_of(spec.name())][*partition as usize];
                while let Some(entry) = messages.get(*next as usize).filter(|_| rows > 0 && !is_held_up) {
                    if let Some(sent) = entry.filter(|sent| !sent.is_compacted) {
                        stretch.messages.push(message(&sent, *partition, *next));
                        rows -= 1;
                    }
                    *next += 1;
                    let runs_ahead = self.scenario.bug == Some(Bug::PositionAheadOfTheMessages);
                    stretch.reached.insert(*partition, if runs_ahead { messages.len() as i64 } else { *next });
                }
            }
            stretches.extend((!stretch.reached.is_empty()).then_some(stretch));
        }
        stretches
    }
}

fn message(sent: &Sent, partition: i32, offset: i64) -> Message {
    let row = sent.row.live().map(|values| {
        let cells = [i64::from(sent.id), values.stamp, values.value].map(|cell| cell.to_string());
        Row::from_cells(cells.iter().map(|cell| Some(cell.as_bytes())))
    });
    let record = Record { key: key(sent.id), version: sent.version, row };
    Message {
        // Its place stands for its bytes.
        payload: Payload { partition, offset, bytes: Some(Default::default()) },
        sent_at: sent.at,
        content: Ok(Some(Envelope { record, backfilled: sent.row.commit == 1 })),
    }
}

#[async_trait]
impl Log for Link {
    async fn extents(&self, table: &TableName) -> Result<BTreeMap<i32, Range<i64>>> {
        Ok(self.ends(table).await?.into_iter().map(|(partition, end)| (partition, 0..end)).collect())
    }

    async fn ends(&self, table: &TableName) -> Result<Positions> {
        self.call(Server::Source, |world| world.topics.ends(table_of(table))).await
    }

    async fn positions_at(&self, table: &TableName, time: SourceTime) -> Result<Positions> {
        let first = |messages: &Vec<Option<Sent>>| {
            let first = messages.iter().position(|entry| entry.is_some_and(|sent| sent.at >= time));
            first.unwrap_or(messages.len()) as i64
        };
        self.call(Server::Source, |world| (0..).zip(world.topics.0[table_of(table)].iter().map(first)).collect()).await
    }

    fn read(
        &self,
        from: Vec<(Arc<TableSpec>, Positions)>,
        rows: usize,
        _: usize,
    ) -> BoxStream<'static, Result<Vec<Stretch>>> {
        let next = move |(link, mut from): (Link, Vec<_>)| async move {
            // The client connects again by itself, and loses no message.
            let polled = link.send(Server::Source, |world| world.poll(&mut from, rows)).await;
            let stretches = polled.unwrap_or_default();
            if stretches.is_empty() {
                sleep(IDLE_WAIT).await;
            }
            Some((Ok(stretches), (link, from)))
        };
        stream::unfold((self.clone(), from), next).boxed()
    }

    async fn reread(&self, table: &Arc<TableSpec>, payload: &Payload) -> Result<Option<Message>> {
        let Payload { partition, offset, .. } = *payload;
        let entry = self.world.lock().topics.0[table_of(table.name())][partition as usize][offset as usize];
        Ok(entry.map(|sent| message(&sent, partition, offset)))
    }

    async fn group(&self, _: &str) -> Result<Arc<dyn Group>> {
        Ok(Arc::new(self.clone()))
    }
}
