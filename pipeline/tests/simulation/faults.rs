//! Faults that the simulation found, each brought about on purpose.

use std::time::Duration;

use rowtide_pipeline::{CursorUnit, Role};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::restore::{Method, Restore};
use crate::run::{Command, PATIENCE, execute, play, until};
use crate::scenario::{Deleting, Scenario};
use crate::story::{arrival, beside, tell, until_equal};
use crate::workload::{commit, populate, write_now};
use crate::world::Shared;

/// Ranges that are claimed under a lapsed registration count as free, and copiers would take them from each other.
#[test]
fn a_process_that_freezes_as_it_registers_still_finishes_its_backfill() {
    for seed in 0..12 {
        let faultless = Scenario { target_rejects: false, ..Scenario::of(seed).undisturbed() };
        let scenario = Scenario { tables: 1, keys: 12, workers: 2, batch_rows: 1, ..faultless };
        let ending = play(&scenario, false, PATIENCE, async |world| {
            populate(&mut world.lock());
            let link = Link::new(world, CancellationToken::new());
            let freeze = async {
                while !world.lock().store.has_workers() {
                    sleep(Duration::from_millis(1)).await;
                }
                link.freeze(scenario.lease * 2);
                sleep(scenario.lease).await;
                world.lock().store.dismiss_process(link.process);
                world.lock().stormy = false;
            };
            let (reports, ()) = tokio::join!(biased; execute(&link, Command::Sync(Role::Backfill)), freeze);
            assert_eq!(reports.map(|reports| reports[0].error.clone()), Ok(None));
            assert_eq!(world.lock().undelivered(0, |_| true), None);
        });
        assert_eq!(ending.violation, None, "seed {seed}");
    }
}

/// Deleting a key twice in one tick leaves two entries that paging cannot tell apart.
#[test]
fn a_delete_arrives_when_its_log_entry_has_a_twin_at_the_end_of_a_page() {
    let scenario = Scenario {
        deleting: Deleting::Logged,
        unit: CursorUnit::Seconds,
        lag: Duration::from_secs(60),
        names_writers: true,
        indexed: true,
        batch_rows: 1,
        target_rejects: false,
        compares: false,
        ..Scenario::of(0).undisturbed()
    };
    let ending = play(&scenario, false, PATIENCE, async |world| {
        world.lock().stormy = false;
        let link = Link::new(world, CancellationToken::new());
        let stamp = world.lock().source_clock().0 / scenario.tick();
        let write = async {
            for deleted in [false, true, false, true] {
                commit(&mut world.lock(), &[((0, 0), stamp, deleted)]);
                until(world, |world| world.undelivered(0, |_| true).is_none()).await;
            }
            link.signal.cancel();
        };
        let (stopped, ()) = tokio::join!(biased; execute(&link, Command::Sync(Role::Follow)), write);
        assert_eq!(stopped.err(), None);
    });
    assert_eq!(ending.violation, None);
}

const MOMENT: Duration = Duration::from_millis(1);
const FAILOVER: Restore = Restore { method: Method::Files, with_state: true };

fn insert(world: &Shared, id: u32) {
    write_now(&mut world.lock(), id..id + 1, Duration::ZERO);
}

/// The end of a backfill accepts the target table's incarnation, and did so without a look at the one before.
#[test]
fn a_target_that_is_restored_alone_just_before_its_backfill_ends_is_filled_again() {
    let scenario = Scenario { deleting: Deleting::Logged, batch_rows: 1, row_time: 10 * MOMENT, ..Scenario::plain() };
    tell(scenario, async |world| {
        commit(&mut world.lock(), &(0..12).map(|id| ((0, id), 0, false)).collect::<Vec<_>>());
        let backup = world.lock().back_up();
        let story = async {
            arrival(world, 1).await;
            world.lock().restore(backup, Restore { with_state: false, ..FAILOVER });
            until_equal(world).await;
        };
        beside(world, Command::Sync(Role::Follow), story).await;
    });
}

/// The backup has the offsets that the consumer stored last, so they do not show the restore.
#[test]
fn a_consumer_brings_back_a_row_that_a_restore_took_before_its_offset_was_stored() {
    let restores =
        [Method::Files, Method::Dump].map(|method| [true, false].map(|with_state| Restore { method, with_state }));
    for restore in restores.concat() {
        tell(Scenario { partitions: 1, ..Scenario::plain() }, async |world| {
            // Rows at both ends, which the restore leaves.
            (0..8).for_each(|id| insert(world, id));
            let story = async {
                sleep(Duration::from_secs(3)).await;
                let backup = world.lock().back_up();
                insert(world, 8);
                arrival(world, 8).await;
                world.lock().restore(backup, restore);
                until_equal(world).await;
            };
            beside(world, Command::Sync(Role::Follow), story).await;
        });
    }
}

/// `errors retry` holds no lease, so nothing kept it from clearing a row whose write a failover had taken back.
#[test]
fn a_row_stays_parked_when_a_restore_takes_its_retry_back() {
    tell(Scenario { target_rejects: true, ..Scenario::plain() }, async |world| {
        // The second commit's value does not fit.
        insert(world, 0);
        insert(world, 1);
        let parked = until(world, |world| !world.store.tables[0].parked.is_empty() && world.store.is_backfilled(0));
        beside(world, Command::Sync(Role::Follow), parked).await;
        world.lock().target.is_narrow = false;
        let backup = world.lock().back_up();

        let link = Link::new(world, CancellationToken::new());
        let restore = async {
            world.lock().target.reply_time = 10 * MOMENT;
            arrival(world, 1).await;
            world.lock().restore(backup, FAILOVER);
        };
        let (reports, ()) = tokio::join!(biased; execute(&link, Command::Retry), restore);
        assert!(reports.is_ok_and(|reports| reports[0].error.is_some() && reports[0].parked == 1));
    });
}

/// Until its next renewal the process trusts a registration that the backup lacks, so its ranges count as free.
#[test]
fn copiers_do_not_spin_when_a_restore_has_taken_their_registration() {
    tell(Scenario { batch_rows: 1, lease: Duration::from_secs(10), ..Scenario::plain() }, async |world| {
        commit(&mut world.lock(), &(0..12).map(|id| ((0, id), 0, false)).collect::<Vec<_>>());
        world.lock().target.reply_time = 10 * MOMENT;
        let story = async {
            arrival(world, 0).await;
            // What a restore leaves of the workers, if the backup is older than this process.
            world.lock().store.dismiss_process(1);
            world.lock().target.reply_time = Duration::ZERO;
            until(world, |world| world.store.is_backfilled(0)).await;
        };
        beside(world, Command::Sync(Role::Follow), story).await;
    });
}
