//! Puts the messages of several partitions back into about the order in which they were sent.
//!
//! A broker gives a long run of one partition, and then one of the next. A backfill's keys are spread over all of them, so
//! each run holds scattered keys from the same range. Batches of those would have the target fill the same pages several times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use rowtide_schemas::{Positions, SourceTime};

use super::reader::{Amount, Polled, Raw};

/// How many batches are read ahead. Partitions that drift further apart than this are no longer put in order.
const WINDOW: usize = 4;
/// A message that has waited for this many batches goes first in its table. So no backlog or wrong clock holds it for long.
/// It is twice what a full window takes to go out in batches that are half full.
const LONGEST_WAIT: usize = 4 * WINDOW;

pub(super) struct Merge {
    batch: Amount,
    held: Amount,
    /// By table and partition. Only those that have moved since they were last reported.
    queues: BTreeMap<(usize, i32), Queue>,
    batches_taken: usize,
    /// Tables take turns, from this one on, so that none waits behind another's backlog.
    next_table: usize,
}

#[derive(Default)]
struct Queue {
    /// Each with the number of batches that had been taken when it came.
    messages: VecDeque<(usize, Raw)>,
    /// Where the partition goes on from after all of them.
    end: i64,
}

impl Queue {
    /// The lowest goes first. `None` if it is empty.
    fn rank(&self, batches_taken: usize) -> Option<SourceTime> {
        let (came, raw) = self.messages.front()?;
        Some(if came + LONGEST_WAIT <= batches_taken { SourceTime::BEGINNING } else { raw.sent_at })
    }
}

impl Merge {
    pub fn new(batch: Amount) -> Self {
        Self { batch, held: Amount::default(), queues: BTreeMap::new(), batches_taken: 0, next_table: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// How much more to read before the next batch is taken.
    pub fn room(&self) -> Amount {
        let Amount { rows, bytes } = self.batch;
        Amount { rows: rows.saturating_mul(WINDOW), bytes: bytes.saturating_mul(WINDOW) }.without(self.held)
    }

    pub fn add(&mut self, polled: Polled) {
        for (table, raws, reached) in polled {
            for raw in raws {
                self.held.add(&raw);
                let queue = self.queues.entry((table, raw.partition)).or_default();
                queue.end = raw.offset + 1;
                queue.messages.push_back((self.batches_taken, raw));
            }
            for (partition, next) in reached {
                self.queues.entry((table, partition)).or_default().end = next;
            }
        }
    }

    /// The next batch. Each partition keeps its order, and no position passes a message that is still held.
    pub fn take(&mut self) -> Polled {
        let (now, first_table) = (self.batches_taken, self.next_table);
        let in_line = |(table, partition), queue: &Queue| {
            Some(Reverse((table < first_table, table, queue.rank(now)?, partition)))
        };
        let mut next: BinaryHeap<_> = self.queues.iter().filter_map(|(place, queue)| in_line(*place, queue)).collect();
        let (mut taken, mut tables) = (Amount::default(), BTreeMap::<usize, (Vec<Raw>, Positions)>::new());
        let (half, mut last) = (Amount { rows: self.batch.rows / 2, bytes: self.batch.bytes / 2 }, None);
        while taken.is_below(self.batch)
            && let Some(Reverse((_, table, rank, partition))) = next.pop()
        {
            // One millisecond can have thousands of a backfill's keys, in no order between partitions. So a batch that
            // is half full does not begin a millisecond that it cannot finish.
            let is_new = last.replace((table, rank)) != Some((table, rank));
            if is_new && !taken.is_below(half) && !self.has_room_for(taken, table, rank) {
                break;
            }
            let Some(queue) = self.queues.get_mut(&(table, partition)) else { continue };
            let (raws, reached) = tables.entry(table).or_default();
            while taken.is_below(self.batch)
                && queue.rank(now) == Some(rank)
                && let Some((_, raw)) = queue.messages.pop_front()
            {
                taken.add(&raw);
                raws.push(raw);
            }
            reached.extend(queue.messages.front().map(|(_, held)| (partition, held.offset)));
            next.extend(in_line((table, partition), queue));
            self.next_table = table + 1;
        }
        for ((table, partition), queue) in self.queues.extract_if(.., |_, queue| queue.messages.is_empty()) {
            tables.entry(table).or_default().1.insert(partition, queue.end);
        }
        self.held = self.held.without(taken);
        self.batches_taken += 1;
        tables.into_iter().map(|(table, (raws, reached))| (table, raws, reached)).collect()
    }

    /// Whether a batch that has `taken` can also take the messages of `table` that are next and were sent at `time`.
    fn has_room_for(&self, mut taken: Amount, table: usize, time: SourceTime) -> bool {
        let queues = self.queues.range((table, i32::MIN)..=(table, i32::MAX));
        let mut next = queues.flat_map(|(_, queue)| queue.messages.iter().take_while(|(_, raw)| raw.sent_at == time));
        next.all(|(_, raw)| {
            let has_room = taken.is_below(self.batch);
            taken.add(raw);
            has_room
        })
    }
}

#[cfg(test)]
mod tests;
