//! The order of acknowledgement.
//!
//! Writers finish in any order, but a position is released only when every batch that was sent
//! before it has been acknowledged. A batch that fails, or whose writer vanishes, releases nothing after it.

use std::collections::VecDeque;

use crate::error::Result;

enum Entry<R, P> {
    Batch(R),
    Position(P),
}

pub(crate) struct InFlight<R, P> {
    queue: VecDeque<Entry<R, P>>,
    batches: usize,
    released: Option<P>,
}

impl<R: Future<Output = Result<()>>, P> InFlight<R, P> {
    pub fn new() -> Self {
        Self { queue: VecDeque::new(), batches: 0, released: None }
    }

    pub fn sent(&mut self, ack: R) {
        self.batches += 1;
        self.queue.push_back(Entry::Batch(ack));
    }

    /// Records that all rows before `position` have been sent.
    pub fn reached(&mut self, position: P) {
        self.queue.push_back(Entry::Position(position));
    }

    /// Waits until at most `keep` batches are unacknowledged.
    pub async fn settle(&mut self, keep: usize) -> Result<()> {
        while let Some(entry) = self.queue.pop_front() {
            match entry {
                Entry::Position(position) => self.released = Some(position),
                Entry::Batch(_) if self.batches <= keep => {
                    self.queue.push_front(entry);
                    break;
                }
                Entry::Batch(ack) => {
                    // Taken out while waiting, so that neither a failure nor a drop leaves later positions behind.
                    let later = std::mem::take(&mut self.queue);
                    let batches = std::mem::take(&mut self.batches);
                    ack.await?;
                    (self.queue, self.batches) = (later, batches - 1);
                }
            }
        }
        Ok(())
    }

    /// The furthest position that has become safe to store since the last call.
    pub fn take_released(&mut self) -> Option<P> {
        self.released.take()
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::error::Error;

    #[tokio::test]
    async fn a_position_waits_for_every_earlier_batch() {
        let mut in_flight = InFlight::new();
        for position in 1..=3 {
            in_flight.sent(ready(Ok(())));
            in_flight.reached(position);
        }
        in_flight.settle(3).await.unwrap();
        assert_eq!(in_flight.take_released(), None);
        in_flight.settle(1).await.unwrap();
        assert_eq!(in_flight.take_released(), Some(2));
    }

    #[tokio::test]
    async fn nothing_past_a_failed_batch_is_ever_released() {
        let mut in_flight = InFlight::new();
        for (position, outcome) in [(1, Ok(())), (2, Err(Error::interrupted())), (3, Ok(()))] {
            in_flight.sent(ready(outcome));
            in_flight.reached(position);
        }
        assert!(in_flight.settle(0).await.is_err());
        in_flight.settle(0).await.unwrap();
        assert_eq!(in_flight.take_released(), Some(1));
    }
}
