use std::cell::{Cell, RefCell};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::*;

/// Batches and clients are numbers. A transaction ends only when the test says so.
#[derive(Default)]
struct Broker {
    queue: Queue<u32, u32>,
    /// The number of the client that is usable.
    client: Cell<u32>,
    admitted: RefCell<Vec<u32>>,
    transactions: RefCell<Vec<Vec<u32>>>,
    /// The client that sent each transaction.
    senders: RefCell<Vec<u32>>,
    open: RefCell<Option<oneshot::Sender<Result<()>>>>,
}

type Write<'a> = LocalBoxFuture<'a, Result<()>>;

impl Broker {
    /// Runs it until it waits.
    fn write(&self, topic: OpenTopic, batch: u32, may_overlap: bool) -> Write<'_> {
        let write = async move {
            let usable = |client: &u32| *client == self.client.get();
            let place = self.queue.place(may_overlap, usable, async { Ok(self.client.get()) }).await?;
            self.admitted.borrow_mut().push(batch);
            place.send(topic, batch, |client, batches| self.transact(client, batches)).await
        };
        let mut write = write.boxed_local();
        assert!(has_ended(&mut write).is_none());
        write
    }

    async fn transact(&self, client: u32, batches: Vec<u32>) -> Result<()> {
        let (end, ended) = oneshot::channel();
        assert!(self.open.replace(Some(end)).is_none_or(|earlier| earlier.is_closed()), "two at once");
        self.transactions.borrow_mut().push(batches);
        self.senders.borrow_mut().push(client);
        ended.await.expect("an end")
    }

    fn end(&self, result: Result<()>) {
        self.open.take().map(|end| end.send(result));
    }

    /// Commits transactions until all `writes` have succeeded. The latest is polled first, to let it overtake.
    fn finish(&self, mut writes: Vec<Write<'_>>) {
        writes.reverse();
        for _ in 0..100 {
            self.end(Ok(()));
            writes.retain_mut(|write| has_ended(write).map(Result::unwrap).is_none());
        }
        assert!(writes.is_empty());
    }

    /// Starts the client, and leaves the transaction of batch 1 open.
    fn busy(&self) -> Write<'_> {
        self.finish(vec![self.write(0, 0, true)]);
        self.transactions.take();
        self.senders.take();
        self.write(0, 1, true)
    }
}

fn has_ended(write: &mut Write<'_>) -> Option<Result<()>> {
    write.now_or_never()
}

#[test]
fn waiting_batches_share_a_transaction_up_to_the_limit() {
    let broker = Broker::default();
    broker.finish([broker.busy()].into_iter().chain((2..7).map(|batch| broker.write(0, batch, true))).collect());
    assert_eq!(broker.transactions.take(), [vec![1], vec![2, 3, 4], vec![5, 6]]);
}

#[test]
fn no_batch_joins_a_transaction_past_another_topic() {
    let broker = Broker::default();
    broker.finish(vec![broker.busy(), broker.write(0, 2, true), broker.write(1, 3, true), broker.write(0, 4, true)]);
    assert_eq!(broker.transactions.take(), [[1], [2], [3], [4]]);
}

#[test]
fn a_change_is_admitted_only_when_all_earlier_batches_have_ended() {
    let broker = Broker::default();
    let writes = vec![broker.busy(), broker.write(0, 2, true), broker.write(0, 3, false), broker.write(0, 4, true)];
    assert_eq!(*broker.admitted.borrow(), [0, 1, 2]);
    broker.finish(writes);
    assert_eq!(broker.transactions.take(), [[1], [2], [3], [4]]);
}

#[test]
fn no_batch_is_admitted_while_a_change_is_being_sent() {
    let broker = Broker::default();
    let writes = vec![broker.write(0, 1, false), broker.write(0, 2, true)];
    assert_eq!(*broker.admitted.borrow(), [1]);
    broker.finish(writes);
}

#[tokio::test]
async fn a_task_that_tokio_would_pause_is_not_overtaken() {
    let broker = Broker::default();
    let first = broker.busy();
    let place = broker.queue.place(true, |_| true, async { Ok(0) }).await.unwrap();
    while tokio::task::coop::consume_budget().now_or_never().is_some() {}
    let mut paused = place.send(0, 2, |client, batches| broker.transact(client, batches)).boxed_local();
    assert!(has_ended(&mut paused).is_none());
    unconstrained(async { broker.finish(vec![first, paused, broker.write(1, 3, true)]) }).await;
    assert_eq!(broker.transactions.take(), [[1], [2], [3]]);
}

#[test]
fn a_client_is_replaced_only_when_its_batches_have_ended() {
    let broker = Broker::default();
    let mut writes = vec![broker.busy(), broker.write(0, 2, true)];
    broker.client.set(1);
    writes.push(broker.write(0, 3, true));
    assert_eq!(*broker.admitted.borrow(), [0, 1, 2]);
    broker.finish(writes);
    assert_eq!(broker.transactions.take(), [[1], [2], [3]]);
    assert_eq!(broker.senders.take(), [0, 0, 1]);
}

#[test]
fn every_batch_of_a_failed_transaction_fails() {
    let broker = Broker::default();
    let (first, mut leader, mut follower) = (broker.busy(), broker.write(0, 2, true), broker.write(0, 3, true));
    broker.finish(vec![first]);
    assert!(has_ended(&mut leader).is_none() && has_ended(&mut follower).is_none());
    broker.end(Err(Error::new(Class::Changed, "lost")));
    for write in [&mut leader, &mut follower] {
        assert_eq!(has_ended(write).unwrap().unwrap_err().class, Class::Changed);
    }
}

#[test]
fn a_batch_fails_when_the_first_of_its_transaction_is_dropped() {
    for is_being_sent in [false, true] {
        let broker = Broker::default();
        let (first, mut leader, mut follower) = (broker.busy(), broker.write(0, 2, true), broker.write(0, 3, true));
        broker.finish(vec![first]);
        if is_being_sent {
            assert!(has_ended(&mut leader).is_none());
        }
        drop(leader);
        assert_eq!(has_ended(&mut follower).unwrap().unwrap_err().class, Class::Transient);
    }
}
