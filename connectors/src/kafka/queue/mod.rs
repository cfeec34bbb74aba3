//! The order of the batches that share a producer: they are sent in the order in which they were admitted.
//!
//! A backfill's batches are admitted while an earlier one is being sent. Those that then wait one behind the other
//! share a transaction (group commit), because each transaction takes several round trips.

use std::sync::{Arc, Weak};

use rowtide_pipeline::{Class, Error, Result};
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::task::unconstrained;

/// The most batches in one transaction, so that it still ends in time on a slow network.
const MOST_BATCHES: usize = 3;

pub(super) struct Queue<Client, Batch> {
    admitting: Mutex<Admitting<Client, Batch>>,
    /// It serves its waiters in order.
    sending: Mutex<()>,
}

struct Admitting<Client, Batch> {
    client: Option<Client>,
    /// The transaction of the batch that was admitted last. To join any other would overtake that batch.
    last: Weak<Transaction<Batch>>,
}

/// It lives as long as the call that sends its first batch.
struct Transaction<Batch> {
    topic: OpenTopic,
    /// The further batches, and where to tell each how it ended. `None` once it is being sent.
    followers: parking_lot::Mutex<Option<Vec<Follower<Batch>>>>,
}

type Follower<Batch> = (Batch, oneshot::Sender<Result<()>>);

/// Tells apart the topics that are open at one time, and also two openings of one topic.
pub(super) type OpenTopic = usize;

/// The right to admit one batch, and then to send it.
pub(super) struct Place<'a, Client, Batch> {
    client: Client,
    queue: &'a Queue<Client, Batch>,
    admitting: MutexGuard<'a, Admitting<Client, Batch>>,
    /// Set if the batch overlaps with no other.
    sending: Option<MutexGuard<'a, ()>>,
}

impl<Client, Batch> Default for Queue<Client, Batch> {
    fn default() -> Self {
        Self { admitting: Mutex::new(Admitting { client: None, last: Weak::new() }), sending: Mutex::default() }
    }
}

impl<Client: Clone, Batch> Queue<Client, Batch> {
    /// Waits until all earlier batches have ended, unless this one `may_overlap` and the client is `usable`.
    /// A client that is not is then replaced by the one from `start`.
    pub async fn place(
        &self,
        may_overlap: bool,
        usable: impl Fn(&Client) -> bool,
        start: impl Future<Output = Result<Client>>,
    ) -> Result<Place<'_, Client, Batch>> {
        let mut admitting = self.admitting.lock().await;
        if let Some(client) = admitting.client.clone().filter(|client| may_overlap && usable(client)) {
            return Ok(Place { client, queue: self, admitting, sending: None });
        }
        let sending = Some(self.sending.lock().await);
        let client = match admitting.client.take().filter(usable) {
            Some(client) => client,
            None => start.await?,
        };
        admitting.client = Some(client.clone());
        Ok(Place { client, queue: self, admitting, sending })
    }
}

impl<Client, Batch> Place<'_, Client, Batch> {
    /// Sends `batch`, with `send` or in an earlier batch's transaction, and returns that transaction's result.
    /// The queue runs one `send` at a time.
    pub async fn send<Sending: Future<Output = Result<()>>>(
        self,
        topic: OpenTopic,
        batch: Batch,
        send: impl FnOnce(Client, Vec<Batch>) -> Sending,
    ) -> Result<()> {
        let Self { client, queue, mut admitting, sending } = self;
        if let Some(_alone) = sending {
            return send(client, vec![batch]).await;
        }
        let batch = match admitting.join(topic, batch) {
            Ok(result) => {
                drop(admitting);
                return result.await.unwrap_or_else(|_| Err(unconfirmed()));
            }
            Err(batch) => batch,
        };
        let transaction = Arc::new(Transaction { topic, followers: Some(Vec::new()).into() });
        admitting.last = Arc::downgrade(&transaction);
        // This call must be waiting for `sending` before the next batch is admitted, so it must not yield to tokio first.
        let (_sending, ()) = tokio::join!(biased; unconstrained(queue.sending.lock()), async { drop(admitting) });
        let (batches, waiting): (Vec<_>, Vec<_>) = transaction.followers.lock().take().into_iter().flatten().unzip();
        let result = send(client, [batch].into_iter().chain(batches).collect()).await;
        waiting.into_iter().for_each(|follower| drop(follower.send(result.clone())));
        result
    }
}

impl<Client, Batch> Admitting<Client, Batch> {
    /// Gives `batch` back if it cannot join the last transaction.
    fn join(&self, topic: OpenTopic, batch: Batch) -> Result<oneshot::Receiver<Result<()>>, Batch> {
        let Some(transaction) = self.last.upgrade().filter(|last| last.topic == topic) else { return Err(batch) };
        match &mut *transaction.followers.lock() {
            Some(followers) if 1 + followers.len() < MOST_BATCHES => {
                let (sender, result) = oneshot::channel();
                followers.push((batch, sender));
                Ok(result)
            }
            _ => Err(batch),
        }
    }
}

pub(super) fn unconfirmed() -> Error {
    Error::new(Class::Transient, "Kafka has not confirmed an earlier batch").next("Run it again")
}

#[cfg(test)]
mod tests;
