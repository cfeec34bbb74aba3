//! Joins the batches that wait for one table into one insert. Each insert makes a part, which the server must merge.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rowtide_pipeline::Result;
use tokio::sync::Notify;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout;

/// A backfill's insert waits until it has this many batches, or until none has come for this long.
const BULK_BATCHES: usize = 20;
const BULK_PATIENCE: Duration = Duration::from_millis(80);

#[derive(Default)]
pub(super) struct Inserter {
    waiting: Mutex<Vec<(Bytes, oneshot::Sender<Result<()>>)>>,
    arrivals: Notify,
    /// Held while an insert runs.
    pub turn: tokio::sync::Mutex<()>,
}

impl Inserter {
    /// Gives the result of the insert that `rows` were part of. Whoever gets the turn sends all that wait, by `send`.
    pub async fn insert<F: Future<Output = Result<()>>>(
        &self,
        rows: Bytes,
        is_bulk: bool,
        send: impl Fn(Vec<Bytes>) -> F,
    ) -> Result<()> {
        loop {
            let (done, mut result) = oneshot::channel();
            self.waiting.lock().push((rows.clone(), done));
            self.arrivals.notify_waiters();
            let _turn = self.turn.lock().await;
            match result.try_recv() {
                Ok(result) => return result,
                // The writer that took them was cancelled.
                Err(TryRecvError::Closed) => continue,
                Err(TryRecvError::Empty) => {}
            }
            while is_bulk && self.waiting.lock().len() < BULK_BATCHES {
                let Ok(()) = timeout(BULK_PATIENCE, self.arrivals.notified()).await else { break };
            }
            let waiting = std::mem::take(&mut *self.waiting.lock());
            let (pieces, writers): (Vec<_>, Vec<_>) = waiting.into_iter().filter(|(_, done)| !done.is_closed()).unzip();
            let result = send(pieces).await;
            writers.into_iter().for_each(|done| drop(done.send(result.clone())));
            return result;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::{join_all, pending};

    use super::*;

    #[tokio::test]
    async fn batches_that_wait_go_together_also_when_the_writer_that_took_them_is_cancelled() {
        let (inserter, sent) = (Inserter::default(), Mutex::new(Vec::new()));
        let send = |pieces: Vec<Bytes>| {
            sent.lock().push(pieces.concat());
            async { Ok(()) }
        };
        let turn = inserter.turn.lock().await;
        let mut cancelled = Box::pin(inserter.insert("a".into(), false, |_| pending()));
        let mut others = Box::pin(join_all(["b", "c"].map(|rows| inserter.insert(rows.into(), false, send))));
        assert!((&mut cancelled).now_or_never().is_none() && (&mut others).now_or_never().is_none());
        drop(turn);
        assert!(cancelled.now_or_never().is_none());

        assert_eq!(others.await, [Ok(()), Ok(())]);
        assert_eq!(*sent.lock(), [b"bc"]);
    }
}
