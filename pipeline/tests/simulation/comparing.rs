//! What a comparison finds and mends, and what it asks of the source, in tables larger than a seed's.

use std::ops::Range;
use std::time::Duration;

use rowtide_pipeline::{BackfillBound, Repair, Role, Verdict, backfill, verify};
use rowtide_schemas::Version;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::run::{Command, execute, start, until};
use crate::scenario::{Deleting, Scenario};
use crate::sink::Held;
use crate::story::{beside, sync_once, tell};
use crate::workload::{commit, write_now};
use crate::world::{Shared, Values, World};

const MILLISECOND: Duration = Duration::from_millis(1);

fn scenario() -> Scenario {
    Scenario { target_digests: true, key_weight: 1, batch_rows: 1_000, ..Scenario::plain() }
}

/// Gives both sides the rows `ids`, from long ago, without rowtide.
fn fill_both(world: &mut World, ids: Range<u32>) {
    commit(world, &ids.map(|id| ((0, id), 0, false)).collect::<Vec<_>>());
    let rows = world.source.tables[0].rows.iter();
    world.target.tables[0].rows =
        rows.map(|(id, row)| (*id, Held { version: Version(1), values: row.live() })).collect();
}

fn spoil(world: &Shared, ids: impl IntoIterator<Item = u32>) {
    let spoilt = Held { version: Version(1), values: Some(Values { stamp: 0, value: 0 }) };
    world.lock().target.tables[0].rows.extend(ids.into_iter().map(|id| (id, spoilt)));
}

fn delete(world: &Shared, ids: Range<u32>) {
    commit(&mut world.lock(), &ids.map(|id| ((0, id), 0, true)).collect::<Vec<_>>());
}

fn is_equal(world: &Shared) -> bool {
    world.lock().undelivered(0, |_| true).is_none()
}

async fn verdict(world: &Shared) -> Verdict {
    let engine = start(&Link::new(world, CancellationToken::new())).await.expect("an engine");
    let verdicts = Box::pin(verify(&engine, Repair::No, 0)).await;
    verdicts.and_then(|mut verdicts| verdicts.remove(0).1).expect("a verdict")
}

/// Rows in the target, and those that are missing, extra and different.
async fn counts(world: &Shared) -> [u64; 4] {
    let Verdict { target_rows, missing, extra, different, .. } = verdict(world).await;
    [target_rows, missing, extra, different]
}

/// The lengths of the ranges that were digested since the last call.
fn steps(world: &Shared) -> Vec<u64> {
    std::mem::take(&mut world.lock().witness.steps_asked)
}

#[test]
fn every_row_is_counted_once_with_digests_and_without() {
    for target_digests in [true, false] {
        tell(Scenario { target_digests, deleting: Deleting::Soft, ..scenario() }, async |world| {
            fill_both(&mut world.lock(), 0..2_100);
            delete(world, 7..8);
            world.lock().target.tables[0].rows.remove(&7);
            assert_eq!(counts(world).await, [2_099, 0, 0, 0]);
            spoil(world, [2_050, 2_200]);
            world.lock().target.tables[0].rows.remove(&3);
            assert_eq!(counts(world).await, [2_099, 1, 1, 1]);
        });
    }
}

#[test]
fn a_side_that_is_empty_differs_from_one_that_is_not() {
    tell(scenario(), async |world| {
        spoil(world, 0..3);
        assert_eq!(counts(world).await, [3, 0, 3, 0]);
        fill_both(&mut world.lock(), 0..3);
        world.lock().target.tables[0].rows.clear();
        assert_eq!(counts(world).await, [0, 3, 0, 0]);
    });
}

#[test]
fn a_range_that_differs_is_split_until_three_parts_in_a_row_differ() {
    tell(Scenario { workers: 1, ..scenario() }, async |world| {
        fill_both(&mut world.lock(), 0..4_100);
        spoil(world, [700]);
        assert_eq!(verdict(world).await.different, 1);
        assert_eq!(steps(world), [4_000, 500, 500, 500, 500, 500, 500, 500, 500, 16_000]);
        spoil(world, [1_200, 1_700]);
        assert_eq!(verdict(world).await.different, 3);
        assert_eq!(steps(world), [4_000, 500, 500, 500, 500, 16_000]);
    });
}

#[test]
fn steps_grow_while_digests_are_quick_and_shrink_while_they_are_slow() {
    let cases = [
        (124, [4_000, 16_000, 64_000]),
        (125, [4_000, 4_000, 4_000]),
        (1_000, [4_000, 4_000, 4_000]),
        (1_001, [4_000, 2_000, 1_000]),
    ];
    for (millis, expected) in cases {
        tell(Scenario { key_weight: 1_000, workers: 1, ..scenario() }, async |world| {
            fill_both(&mut world.lock(), 0..21);
            world.lock().source.digest_time = millis * MILLISECOND;
            assert!(verdict(world).await.is_equal());
            assert_eq!(steps(world)[..3], expected, "{millis} ms");
        });
    }
}

#[test]
fn workers_share_a_long_step_and_miss_no_row_of_it() {
    tell(Scenario { key_weight: 1_000, workers: 2, ..scenario() }, async |world| {
        fill_both(&mut world.lock(), 0..21);
        assert!(verdict(world).await.is_equal());
        assert_eq!(steps(world), [4_000, 8_000, 8_000, 32_000]);
        // Each is alone in differing, so a part that is passed over cannot hide behind its neighbour.
        for id in 0..21 {
            let held = world.lock().target.tables[0].rows.remove(&id).expect("a row");
            assert_eq!(counts(world).await, [20, 1, 0, 0], "row {id}");
            world.lock().target.tables[0].rows.insert(id, held);
        }
    });
}

#[test]
fn a_sweep_brings_missing_keys_and_unparks_rows_that_are_gone() {
    tell(Scenario { target_rejects: true, ..scenario() }, async |world| {
        write_now(&mut world.lock(), 0..10, 3_600_000 * MILLISECOND);
        // The second commit's value does not fit.
        write_now(&mut world.lock(), 10..11, 3_600_000 * MILLISECOND);
        assert_eq!(sync_once(world).await.parked, 1);
        world.lock().target.tables[0].rows.remove(&6);
        world.lock().witness.excused_through = 1;
        delete(world, 10..11);
        assert_eq!(sync_once(world).await.parked, 0);
        assert!(is_equal(world));
    });
}

#[test]
fn a_sweep_does_not_remove_most_of_a_large_table() {
    tell(scenario(), async |world| {
        commit(&mut world.lock(), &(0..1_000).map(|id| ((0, id), 0, false)).collect::<Vec<_>>());
        sync_once(world).await;
        delete(world, 0..501);
        steps(world);
        let error = sync_once(world).await.error.expect("a refusal");
        assert!(error.cause.starts_with("501 of the target's 1000 rows"), "{error}");
        // One key is asked for to prove the privileges, and then one walk is enough to tell.
        assert_eq!(steps(world), [1, 4_000]);
    });
}

#[test]
fn rows_that_rowtide_did_not_write_are_kept_and_counted() {
    tell(scenario(), async |world| {
        let foreign = Held { version: Version::FOREIGN, values: Some(Values { stamp: 0, value: 0 }) };
        world.lock().target.tables[0].rows.extend([(8, foreign), (9, foreign)]);
        sync_once(world).await;
        assert_eq!(world.lock().store.state(0).foreign_rows, 2);
        assert!(world.lock().target.tables[0].rows.values().all(|held| held.values.is_some()));
    });
}

#[test]
fn a_row_that_is_stamped_in_the_future_arrives() {
    tell(Scenario { deleting: Deleting::Logged, ..scenario() }, async |world| {
        sync_once(world).await;
        let tomorrow = world.lock().source_clock().plus(Duration::from_secs(86_400));
        commit(&mut world.lock(), &[((0, 0), tomorrow.0, false)]);
        // No pass reaches it, so the offset is not held to it.
        world.lock().witness.excused_through = 1;
        sync_once(world).await;
        assert!(is_equal(world));
    });
}

#[test]
fn a_comparison_is_resumed_unless_another_was_asked_for_meanwhile() {
    for is_asked_for in [false, true] {
        tell(Scenario { key_weight: 1_000, deleting: Deleting::Logged, ..scenario() }, async |world| {
            // A target that has rows at the start is compared.
            fill_both(&mut world.lock(), 0..40);
            world.lock().source.digest_time = 200 * MILLISECOND;
            let half_way = async {
                until(world, |world| world.store.is_backfilled(0)).await;
                steps(world);
                until(world, |world| world.witness.steps_asked.len() > 2).await;
            };
            beside(world, Command::Sync(Role::Follow), half_way).await;
            assert!(world.lock().store.state(0).comparison.is_some());
            spoil(world, [1]);
            world.lock().witness.excused_through = 1;
            world.lock().store.state(0).comparison_due = is_asked_for;
            sync_once(world).await;
            assert_eq!(is_equal(world), is_asked_for);
            assert!(world.lock().store.state(0).comparison.is_none());
        });
    }
}

#[test]
fn a_consistent_backfill_removes_what_an_earlier_copy_left() {
    tell(scenario(), async |world| {
        fill_both(&mut world.lock(), 0..4);
        delete(world, 2..3);
        sleep(MILLISECOND).await;
        let engine = start(&Link::new(world, CancellationToken::new())).await.expect("an engine");
        let reports = Box::pin(backfill(&engine, false, BackfillBound { consistent: true, until: None })).await;
        assert_eq!(reports.map(|reports| reports[0].error.clone()), Ok(None));
        assert!(is_equal(world));
    });
}

#[test]
fn a_repair_replaces_a_version_from_the_future() {
    tell(scenario(), async |world| {
        write_now(&mut world.lock(), 0..3, 3_600_000 * MILLISECOND);
        sync_once(world).await;
        // As if the clock had been a day ahead when the row was written.
        let day = Duration::from_secs(86_400);
        world.lock().witness.clock_lost = day;
        let tomorrow = world.lock().source_clock().plus(day);
        let spoilt = Held { version: tomorrow.into(), values: Some(Values { stamp: 0, value: 0 }) };
        world.lock().target.tables[0].rows.insert(1, spoilt);
        world.lock().witness.excused_through = 1;
        execute(&Link::new(world, CancellationToken::new()), Command::Repair).await.expect("it ends");
        assert!(is_equal(world));
    });
}
