//! What becomes of a page of rows on its way to the target.

use std::time::Duration;

use rowtide_pipeline::{Role, Tally};
use tokio::time::{Instant, sleep};

use crate::run::Command;
use crate::scenario::{Deleting, Scenario};
use crate::story::{arrival, beside, sync_once, tell};
use crate::workload::{commit, write_now};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);

#[test]
fn a_backfill_leaves_no_tombstone_for_a_row_that_never_belonged() {
    tell(Scenario { deleting: Deleting::Soft, ..Scenario::plain() }, async |world| {
        commit(&mut world.lock(), &[((0, 0), 0, false), ((0, 1), 0, true)]);
        sync_once(world).await;
        assert!(world.lock().target.tables[0].rows.keys().eq([&0]));
    });
}

#[test]
fn a_row_beyond_the_largest_size_is_parked_and_counted_as_read() {
    tell(Scenario { large_rows: true, ..Scenario::plain() }, async |world| {
        world.lock().source.large_row_bytes = 1 << 30;
        // The first commit's row is the large one.
        write_now(&mut world.lock(), 0..1, HOUR);
        write_now(&mut world.lock(), 1..3, HOUR);
        world.lock().witness.excused_through = 1;
        let report = sync_once(world).await;
        assert_eq!((report.parked, report.tally), (1, Tally { read: 3, written: 2, rejected: 1, ..Tally::default() }));
    });
}

#[test]
fn two_rows_with_one_key_stop_the_table() {
    tell(Scenario { key_is_enforced: false, ..Scenario::plain() }, async |world| {
        write_now(&mut world.lock(), 0..2, HOUR);
        assert_eq!(sync_once(world).await.error, None);
        world.lock().source.twin = Some(1);
        write_now(&mut world.lock(), 1..2, Duration::ZERO);
        let error = sync_once(world).await.error.expect("a refusal");
        assert!(error.cause.contains("(1) is repeated"), "{error}");
    });
}

#[test]
fn a_backfill_range_has_one_batch_in_flight_and_capture_one_for_each_worker() {
    let scenario =
        Scenario { workers: 3, batch_rows: 1, key_weight: 1, deleting: Deleting::Logged, ..Scenario::plain() };
    tell(scenario, async |world| {
        write_now(&mut world.lock(), 0..3, HOUR);
        world.lock().target.reply_time = SECOND;
        let seconds_between = async |first, last| {
            arrival(world, first).await;
            let began = Instant::now();
            arrival(world, last).await;
            began.elapsed().as_secs_f64().round()
        };
        let story = async {
            assert_eq!(seconds_between(0, 2).await, 2.0);
            sleep(2 * SECOND).await;
            write_now(&mut world.lock(), 3..6, Duration::ZERO);
            assert_eq!(seconds_between(3, 5).await, 0.0);
        };
        beside(world, Command::Sync(Role::Follow), story).await;
    });
}

#[test]
fn captures_versions_rise_when_the_clock_goes_back() {
    tell(Scenario { deleting: Deleting::Logged, ..Scenario::plain() }, async |world| {
        let story = async {
            sleep(SECOND).await;
            write_now(&mut world.lock(), 0..1, Duration::ZERO);
            arrival(world, 0).await;
            world.lock().step_source_clock(-10_000_000);
            write_now(&mut world.lock(), 1..2, Duration::ZERO);
            arrival(world, 1).await;
            let [before, after] = [0, 1].map(|id| world.lock().target.tables[0].rows[&id].version);
            assert!(after > before, "{before:?} and {after:?}");
        };
        beside(world, Command::Sync(Role::Follow), story).await;
    });
}
