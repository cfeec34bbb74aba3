use std::ops::Range;

use super::*;

const BATCH: Amount = Amount { rows: 10, bytes: 1 << 20 };

fn raw(partition: i32, offset: i64, sent_at: i64, bytes: usize) -> Raw {
    Raw { partition, offset, sent_at: SourceTime(sent_at), value: Some(vec![0; bytes].into()) }
}

/// One partition's messages, as a poll gives them.
fn run(table: usize, partition: i32, offsets: Range<i64>, sent_at: impl Fn(i64) -> i64) -> Polled {
    let reached = Positions::from([(partition, offsets.end)]);
    vec![(table, offsets.map(|offset| raw(partition, offset, sent_at(offset), 1)).collect(), reached)]
}

#[test]
fn runs_of_partitions_come_out_in_the_order_of_sending() {
    let mut merge = Merge::new(BATCH);
    for partition in 0..4 {
        merge.add(run(0, partition, 0..10, |offset| offset * 4 + i64::from(partition)));
    }
    let times: Vec<_> = (0..4).flat_map(|_| merge.take().remove(0).1).map(|raw| raw.sent_at.0).collect();
    assert_eq!(times, Vec::from_iter(0..40));
    assert!(merge.is_empty());
}

#[test]
fn a_batch_ends_between_two_times_of_sending() {
    let mut merge = Merge::new(BATCH);
    for partition in 0..4 {
        merge.add(run(0, partition, 0..4, |offset| offset));
    }
    let mut times = || Vec::from_iter(merge.take().remove(0).1.iter().map(|raw| raw.sent_at.0));
    assert_eq!([times(), times()], [[0, 0, 0, 0, 1, 1, 1, 1], [2, 2, 2, 2, 3, 3, 3, 3]]);
}

#[test]
fn a_time_with_more_messages_than_a_batch_leaves_no_batch_under_half_full() {
    let mut merge = Merge::new(BATCH);
    merge.add(run(0, 0, 0..30, |offset| offset.min(2)));
    assert_eq!([(); 3].map(|()| merge.take()[0].1.len()), [BATCH.rows; 3]);
}

/// The batch in which a message comes out that is newer than an endless backlog in table 0, partition 0.
fn batch_beside_backlog(table: usize, partition: i32) -> Option<usize> {
    let mut merge = Merge::new(BATCH);
    merge.add(run(table, partition, 0..1, |_| i64::MAX));
    (0..100).position(|batch| {
        merge.add(run(0, 0, batch * 10..batch * 10 + 10, |offset| offset));
        merge.take().iter().flat_map(|(_, raws, _)| raws).any(|raw| raw.sent_at.0 == i64::MAX)
    })
}

#[test]
fn a_backlog_holds_up_another_partition_only_for_a_while() {
    assert_eq!(batch_beside_backlog(0, 1), Some(LONGEST_WAIT));
}

#[test]
fn a_backlog_holds_up_another_table_for_one_batch() {
    assert_eq!(batch_beside_backlog(1, 0), Some(1));
}

#[test]
fn a_large_message_fills_the_window_and_its_batch() {
    let mut merge = Merge::new(BATCH);
    merge.add(vec![(0, vec![raw(0, 0, 0, WINDOW * BATCH.bytes), raw(0, 1, 0, 1)], Positions::from([(0, 2)]))]);
    assert_eq!(merge.room().bytes, 0);
    assert_eq!(merge.take()[0].1.len(), 1);
    assert!(merge.room().bytes > BATCH.bytes);
}

/// Times are random, and offsets have gaps, as the marks of transactions leave them.
#[test]
fn a_position_passes_exactly_the_messages_that_were_handed_out() {
    for seed in 0..200 {
        let (mut random, mut merge) = (fastrand::Rng::with_seed(seed), Merge::new(BATCH));
        let mut waiting = BTreeMap::<(usize, i32), VecDeque<i64>>::new();
        let (mut ends, mut reported) = (BTreeMap::<_, i64>::new(), BTreeMap::new());
        for step in 0..100 {
            if step < 50 {
                let place @ (table, partition) = (random.usize(..2), random.i32(0..3));
                let (end, mut raws) = (ends.entry(place).or_default(), Vec::new());
                for _ in 0..random.usize(..=merge.room().rows) {
                    raws.push(raw(partition, *end, random.i64(0..20), 1));
                    waiting.entry(place).or_default().push_back(*end);
                    *end += random.i64(1..3);
                }
                *end += random.i64(0..2);
                merge.add(vec![(table, raws, Positions::from([(partition, *end)]))]);
            }
            let batch = merge.take();
            assert!(batch.iter().map(|(_, raws, _)| raws.len()).sum::<usize>() <= BATCH.rows, "seed {seed}");
            for (table, raws, reached) in batch {
                for raw in raws {
                    let next = waiting.get_mut(&(table, raw.partition)).and_then(VecDeque::pop_front);
                    assert_eq!(next, Some(raw.offset), "seed {seed}");
                    assert!(reached[&raw.partition] > raw.offset, "seed {seed}");
                }
                for (partition, next) in reached {
                    let first_held = waiting.get(&(table, partition)).and_then(VecDeque::front);
                    assert!(first_held.is_none_or(|held| next <= *held), "seed {seed}");
                    reported.insert((table, partition), next);
                }
            }
        }
        assert_eq!(reported, ends, "seed {seed}");
    }
}
