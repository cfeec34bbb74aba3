//! Faults that the simulation found, each brought about on purpose.

use std::time::Duration;

use rowtide_pipeline::Role;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::run::{Command, execute, play};
use crate::scenario::Scenario;
use crate::workload::populate;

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
