//! One read of a log, whose messages are handed to the streams of their tables.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::stream::TableStream;
use crate::delivery::{Lane, LoadControl, PAGE_BYTES};
use crate::error::{Class, Error, Result};
use crate::ports::{Log, Message, Payload, Stretch};
use crate::retry::Retry;

const SAVE_EVERY: Duration = Duration::from_millis(500);
/// The least time for which the other tables wait for one table's batch.
const SHORTEST_STALL: Duration = Duration::from_secs(1);

pub(super) struct Pump<'a> {
    pub log: &'a dyn Log,
    pub load: &'a LoadControl,
    pub retry: &'a Retry,
    /// How many tables depend on this read, with those that may join the next one.
    pub tables: usize,
}

impl Pump<'_> {
    /// Reads for all `streams` until each is at its end, one fails or stalls, or `enough` is cancelled.
    /// What was sent is then seen through. Only a read for several tables lets one stall.
    pub async fn run(&self, streams: &mut [TableStream], enough: &CancellationToken) -> Result<()> {
        let read = self.read(streams, enough).await;
        for stream in streams {
            stream.save(0).await;
        }
        read
    }

    async fn read(&self, streams: &mut [TableStream], enough: &CancellationToken) -> Result<()> {
        let Self { log, load, retry, tables } = *self;
        let from = streams.iter().map(|stream| (stream.table.spec.clone(), stream.unread())).collect();
        let (rows, bytes) = (load.batch_rows.min(load.throttle.burst()), PAGE_BYTES.min(load.throttle.burst_bytes()));
        let mut deliveries = log.read(from, rows, bytes);
        let mut next_flush = None;
        let (mut saved, mut moved) = (Instant::now(), Instant::now());
        let is_over = |streams: &[TableStream]| {
            streams.iter().all(TableStream::is_finished) || streams.iter().any(TableStream::has_ended)
        };
        while !is_over(streams) {
            let stall_after = set_stall_time(streams, tables);
            let next = async {
                load.until_unpaused().await;
                OptionFuture::from(next_flush.take().map(sleep_until)).await;
                let Ok(memory) = timeout(stall_after, load.lanes.get(Lane::Bulk).page()).await else { return Ok(None) };
                Ok::<_, Error>(Some((deliveries.next().await.ok_or_else(Error::interrupted)??, memory?)))
            };
            let Some(next) = retry.unless_stopped(enough.run_until_cancelled(next)).await? else { break };
            let Some((stretches, mut memory)) = next? else {
                // Batches that have stalled may be holding all the memory.
                for stream in streams.iter_mut() {
                    stream.save(0).await;
                }
                moved = Instant::now();
                continue;
            };
            if !load.flush_interval.is_zero() && is_small(&stretches, rows, bytes) {
                next_flush = Some(Instant::now() + load.flush_interval);
            }
            let (busy, messages): (Vec<_>, Vec<_>) =
                stretches.iter().map(|stretch| (stretch.table, stretch.messages.len())).unzip();
            for stretch in stretches {
                let permit = memory.split(PAGE_BYTES * stretch.messages.len() / messages.iter().sum::<usize>().max(1));
                let stream = &mut streams[stretch.table];
                let taken = stream.take(stretch, permit).await;
                stream.fail_on(taken);
                moved = Instant::now();
            }
            if retry.patience().is_some_and(|patience| moved.elapsed() > patience + load.flush_interval) {
                return Err(Error::new(Class::Transient, "the log has stopped answering")
                    .next("Check that its brokers are running"));
            }
            if saved.elapsed() >= SAVE_EVERY {
                for (number, stream) in streams.iter_mut().enumerate() {
                    stream.save(if busy.contains(&number) { load.workers } else { 0 }).await;
                }
                saved = Instant::now();
            }
        }
        Ok(())
    }
}

/// Whether a read has brought something, but far less than it may. The reader has then caught up.
fn is_small(stretches: &[Stretch], most_rows: usize, most_bytes: usize) -> bool {
    let messages = || stretches.iter().flat_map(|stretch| &stretch.messages);
    let size = |message: &Message| {
        message.payload.bytes.as_ref().map_or(most_bytes, |bytes| bytes.len() + Payload::OVERHEAD_BYTES)
    };
    (1..most_rows / 2).contains(&messages().count()) && messages().map(size).sum::<usize>() < most_bytes / 2
}

/// Sets how long a batch may take. That follows the slowest table, so a target that is slow for all stalls none.
fn set_stall_time(streams: &mut [TableStream], tables: usize) -> Duration {
    let usual = streams.iter().map(|stream| stream.table.sizing.last_write()).max().unwrap_or_default();
    let stall_after = SHORTEST_STALL.max(usual * 4);
    let is_shared = tables > 1;
    for stream in streams {
        stream.stall_after = is_shared.then_some(stall_after);
    }
    stall_after
}

#[cfg(test)]
mod tests {
    use rowtide_schemas::SourceTime;

    use super::*;

    #[test]
    fn a_read_that_is_half_full_with_its_overhead_has_not_caught_up() {
        let message = |offset| Message {
            payload: Payload { partition: 0, offset, bytes: Some(vec![0; 1_000 - Payload::OVERHEAD_BYTES].into()) },
            sent_at: SourceTime::BEGINNING,
            content: Ok(None),
        };
        let read = |rows| [Stretch { table: 0, messages: (0..rows).map(message).collect(), reached: [].into() }];
        assert_eq!([49, 50].map(|rows| is_small(&read(rows), 10_000, 100_000)), [true, false]);
    }
}
