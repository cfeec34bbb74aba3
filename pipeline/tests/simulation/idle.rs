//! Idle tables skip their passes while nothing is committed, and not a moment longer.

use std::time::Duration;

use rowtide_pipeline::Role;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::run::{Command, PATIENCE, execute, play};
use crate::scenario::Scenario;
use crate::workload::commit;

#[test]
fn idle_tables_take_no_sample_until_a_commit_wakes_them() {
    const SECOND: Duration = Duration::from_secs(1);
    for seed in 0..8 {
        // The poll is so short that two tables count as many.
        let scenario = Scenario {
            tables: 2,
            poll: Duration::from_millis(3),
            names_writers: true,
            indexed: true,
            target_rejects: false,
            compares: false,
            ..Scenario::of(seed).undisturbed()
        };
        let ending = play(&scenario, false, PATIENCE, async |world| {
            world.lock().stormy = false;
            let link = Link::new(world, CancellationToken::new());
            let write = async {
                for table in [0, 1, 1, 0] {
                    sleep(2 * SECOND).await;
                    let samples = world.lock().witness.samples.len();
                    sleep(SECOND).await;
                    assert_eq!(world.lock().witness.samples.len(), samples, "seed {seed}");

                    let stamp = world.lock().source_clock().0 / scenario.tick();
                    commit(&mut world.lock(), &[((table, 0), stamp, false)]);
                    sleep(SECOND).await;
                    assert_eq!(world.lock().undelivered(table, |_| true), None, "seed {seed}");
                }
                link.signal.cancel();
            };
            let (stopped, ()) = tokio::join!(biased; execute(&link, Command::Sync(Role::Follow)), write);
            assert_eq!(stopped.err(), None);
        });
        assert_eq!(ending.violation, None, "seed {seed}");
    }
}
