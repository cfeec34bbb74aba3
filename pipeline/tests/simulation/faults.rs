//! Faults that the simulation found, each brought about on purpose.

use std::time::Duration;

use rowtide_pipeline::{CursorUnit, Role};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::run::{Command, execute, play, until};
use crate::scenario::{Deleting, Scenario};
use crate::workload::{commit, populate};

/// Ranges that are claimed under a lapsed registration count as free, and copiers would take them from each other.
#[test]
fn a_process_that_freezes_as_it_registers_still_finishes_its_backfill() {
    for seed in 0..12 {
        let faultless = Scenario { losses: 0, holdups: 0, accidents: 0, target_rejects: false, ..Scenario::of(seed) };
        let scenario = Scenario { tables: 1, keys: 12, workers: 2, batch_rows: 1, ..faultless };
        let ending = play(&scenario, false, async |world| {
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
        ..Scenario::of(0)
    };
    let ending = play(&scenario, false, async |world| {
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
