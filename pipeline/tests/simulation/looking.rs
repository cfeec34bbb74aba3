//! Looks find what no cursor shows soon, without asking the target, and cost nothing while a table is quiet.

use std::time::Duration;

use rowtide_pipeline::Role;
use tokio::time::{Instant, sleep};

use crate::run::Command;
use crate::scans::COUNTERS_LAG;
use crate::scenario::{Counting, Scenario, Stamping};
use crate::story::{beside, sync_once, tell, until_equal};
use crate::workload::{commit, populate};
use crate::world::{Shared, World};

const SECOND: Duration = Duration::from_secs(1);

/// With xmin and without, and with a cursor and without.
fn scenarios(counting: Counting, keys: u32) -> impl Iterator<Item = Scenario> {
    let kinds = [true, false].into_iter().flat_map(|xmin| [(xmin, Stamping::Mostly), (xmin, Stamping::NoCursor)]);
    kinds.map(move |(names_writers, stamping)| Scenario {
        scans: true,
        names_writers,
        stamping,
        counting,
        keys,
        key_weight: 1,
        batch_rows: 1_000,
        ..Scenario::plain()
    })
}

/// Inserts, updates or deletes a row, and gives it a stamp from long ago.
fn change_unstamped(world: &mut World, keys: u32) {
    let (id, is_deleted) = (world.rng.u32(..keys), world.rng.u8(..3) == 0);
    commit(world, &[((0, id), 0, is_deleted)]);
}

/// Runs `story` beside a `sync` that has copied the table and made its first audit.
async fn once_followed(world: &Shared, story: impl Future<Output = ()>) {
    populate(&mut world.lock());
    let later = async {
        until_equal(world).await;
        sleep(SECOND).await;
        story.await;
    };
    beside(world, Command::Sync(Role::Follow), later).await;
}

async fn time_until_equal(world: &Shared) -> Duration {
    let began = Instant::now();
    until_equal(world).await;
    began.elapsed()
}

#[test]
fn changes_arrive_soon_and_the_target_is_not_searched_for_them() {
    for counting in [Counting::Exactly, Counting::BySeconds] {
        for scenario in scenarios(counting, 2_600) {
            tell(scenario.clone(), async |world| {
                let story = async {
                    let searches = world.lock().witness.target_searches;
                    for changes in [1, 1, 20] {
                        (0..changes).for_each(|_| change_unstamped(&mut world.lock(), scenario.keys + 50));
                        assert!(time_until_equal(world).await < 2 * SECOND, "{scenario:?}");
                    }
                    assert_eq!(world.lock().witness.target_searches, searches, "{scenario:?}");
                };
                once_followed(world, story).await;
            });
        }
    }
}

#[test]
fn in_a_large_table_without_xmin_keys_that_come_and_go_are_found_as_soon() {
    let scenario =
        scenarios(Counting::Exactly, 2_600).find(|scenario| !scenario.names_writers).expect("one with a cursor");
    tell(Scenario { key_weight: 100, ..scenario }, async |world| {
        let story = async {
            let searches = world.lock().witness.target_searches;
            // The second leaves the number of rows as it is.
            for changes in [vec![((0, 2_700), 0, false)], vec![((0, 2_700), 0, true), ((0, 2_701), 0, false)]] {
                commit(&mut world.lock(), &changes);
                assert!(time_until_equal(world).await < SECOND);
            }
            assert_eq!(world.lock().witness.target_searches, searches);
        };
        once_followed(world, story).await;
    });
}

#[test]
fn a_row_that_is_copied_and_deleted_between_two_looks_is_removed() {
    for scenario in scenarios(Counting::Late, 12)
        .filter(|scenario| !scenario.names_writers && scenario.stamping == Stamping::Mostly)
    {
        tell(scenario, async |world| {
            let story = async {
                let searches = world.lock().witness.target_searches;
                for is_deleted in [false, true] {
                    let now = world.lock().source_clock().0;
                    commit(&mut world.lock(), &[((0, 99), now, is_deleted)]);
                    until_equal(world).await;
                }
                assert_eq!(world.lock().witness.target_searches, searches);
            };
            once_followed(world, story).await;
        });
    }
}

#[test]
fn counters_that_lag_or_stand_still_only_delay_a_change() {
    for (counting, most) in [(Counting::Late, COUNTERS_LAG + SECOND), (Counting::Never, 11 * SECOND)] {
        for scenario in scenarios(counting, 12) {
            // A source that tells of every commit needs no counter.
            let most = if scenario.names_writers { SECOND } else { most };
            tell(scenario.clone(), async |world| {
                let story = async {
                    for _ in 0..5 {
                        change_unstamped(&mut world.lock(), 12);
                        assert!(time_until_equal(world).await < most, "{scenario:?}");
                    }
                };
                once_followed(world, story).await;
            });
        }
    }
}

#[test]
fn among_many_tables_the_end_of_a_burst_does_not_wait_for_a_late_counter() {
    let scenario = scenarios(Counting::Late, 40).next().expect("one with xmin");
    tell(Scenario { tables: 100, row_time: Duration::from_millis(1), ..scenario }, async |world| {
        let story = async {
            // Each commit leads every other table to a look that finds nothing, until the savings are spent.
            for _ in 0..60 {
                commit(&mut world.lock(), &[((1, 0), 0, false)]);
                sleep(SECOND).await;
            }
            commit(&mut world.lock(), &Vec::from_iter((0..40).map(|id| ((0, id), 0, false))));
            until_equal(world).await;
            commit(&mut world.lock(), &[((0, 0), 0, true)]);
            let delay = time_until_equal(world).await;
            assert!(delay < COUNTERS_LAG - SECOND / 2, "{delay:?}");
        };
        once_followed(world, story).await;
    });
}

#[test]
fn a_quiet_table_is_scanned_only_by_its_timer() {
    for scenario in scenarios(Counting::Exactly, 12) {
        tell(scenario.clone(), async |world| {
            let story = async {
                let surveys = world.lock().witness.surveys;
                sleep(60 * SECOND).await;
                // Without a commit there are no xids to scan for.
                let expected = if scenario.names_writers { 0..1 } else { 5..7 };
                assert!(expected.contains(&(world.lock().witness.surveys - surveys)), "{scenario:?}");
            };
            once_followed(world, story).await;
        });
    }
}

/// Without xmin, and with a counter that tells only the second of the last write.
fn counted_by_seconds(stamping: Stamping, keys: u32) -> Scenario {
    let mut all = scenarios(Counting::BySeconds, keys);
    all.find(|scenario| !scenario.names_writers && scenario.stamping == stamping).expect("one of each kind")
}

fn stamp_row(world: &mut World, id: u32) {
    let now = world.source_clock().0;
    commit(world, &[((0, id), now, false)]);
}

#[test]
fn steady_writes_do_not_keep_a_costly_look_waiting_for_its_counter_to_settle() {
    let row_time = Duration::from_micros(50);
    tell(Scenario { poll: 3 * SECOND, row_time, ..counted_by_seconds(Stamping::Mostly, 12_000) }, async |world| {
        let story = async {
            sleep(5 * SECOND).await;
            let write = async {
                loop {
                    stamp_row(&mut world.lock(), 0);
                    sleep(SECOND / 50).await;
                }
            };
            let delete = async {
                sleep(SECOND).await;
                let id = *world.lock().target.tables[0].rows.keys().max().expect("it has rows");
                commit(&mut world.lock(), &[((0, id), 0, true)]);
                let surveys = world.lock().witness.surveys;
                sleep(15 * SECOND).await;
                // Without a look, an audit by the timer would find it too.
                assert!(world.lock().witness.surveys > surveys);
                assert_eq!(world.lock().undelivered(0, |row| row.deleted), None);
            };
            tokio::select! { biased; () = write => {}, () = delete => {} }
        };
        once_followed(world, story).await;
    });
}

#[test]
fn among_many_tables_changes_that_the_counter_misses_just_after_it_moved_do_not_wait_long() {
    let scenario = Scenario { tables: 250, key_weight: 100_000, ..counted_by_seconds(Stamping::Mostly, 12) };
    tell(scenario, async |world| {
        let story = async {
            for id in 0..4 {
                // Each round falls elsewhere between two probes.
                sleep((20 + id) * SECOND).await;
                commit(&mut world.lock(), &[((0, id), 0, true)]);
                sleep(2 * SECOND).await;
                stamp_row(&mut world.lock(), 11);
                // As in MariaDB, if its transaction began in the same second as the delete's.
                world.lock().source.tables[0].written_at.pop();
                assert!(time_until_equal(world).await < 2 * SECOND, "round {id}");
            }
            commit(&mut world.lock(), &[((0, 11), 0, true)]);
            world.lock().source.tables[0].written_at.pop();
            assert!(time_until_equal(world).await < 12 * SECOND);
        };
        once_followed(world, story).await;
    });
}

#[test]
fn a_table_whose_first_look_outlasts_every_process_is_still_compared() {
    let row_time = Duration::from_millis(20);
    let scenario =
        Scenario { row_time, compares: true, target_digests: true, ..counted_by_seconds(Stamping::NoCursor, 2_600) };
    tell(scenario, async |world| {
        populate(&mut world.lock());
        sync_once(world).await;
        commit(&mut world.lock(), &[((0, 0), 0, false)]);
        for _ in 0..3 {
            beside(world, Command::Sync(Role::Follow), sleep(25 * SECOND)).await;
        }
        assert_eq!(world.lock().undelivered(0, |_| true), None);
    });
}
