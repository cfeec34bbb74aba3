//! How long a process trusts its leases, and what it asks of the state store meanwhile.

use std::time::Duration;

use rowtide_pipeline::{CatchUp, Class, Role, TableStore, edit_pipeline};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::link::{Link, Server};
use crate::run::{Command, execute, until};
use crate::scenario::{Deleting, Scenario};
use crate::story::{arrival, beside, sync_once, tell};
use crate::workload::{commit, write_now};
use crate::world::{Shared, table_name};

const SECOND: Duration = Duration::from_secs(1);
const FOLLOW: Command = Command::Sync(Role::Follow);

/// Without a sweep, so that only capture writes.
fn scenario() -> Scenario {
    Scenario { deleting: Deleting::Logged, lease: 10 * SECOND, poll: SECOND / 4, ..Scenario::plain() }
}

fn insert(world: &Shared, id: u32) {
    write_now(&mut world.lock(), id..id + 1, Duration::ZERO);
}

fn delete(world: &Shared, id: u32) {
    let world = &mut *world.lock();
    let stamp = world.source_clock().0 / world.scenario.tick();
    commit(world, &[((0, id), stamp, true)]);
}

fn has_arrived(world: &Shared, id: u32) -> bool {
    world.lock().target.tables[0].rows.contains_key(&id)
}

/// The time between the next two renewals.
async fn beat(world: &Shared) -> Duration {
    let known = world.lock().witness.renewals.len();
    until(world, |world| world.witness.renewals.len() >= known + 2).await;
    let renewals = &world.lock().witness.renewals;
    renewals[known + 1] - renewals[known]
}

#[test]
fn a_process_that_cannot_renew_captures_for_four_fifths_of_its_lease() {
    // The last renewal was at most half a second before the silence, and a poll takes up to a quarter.
    for (wait, arrives) in [(7 * SECOND, true), (8 * SECOND, false)] {
        tell(scenario(), async |world| {
            let link = Link::new(world, CancellationToken::new());
            let story = async {
                sleep(2 * SECOND).await;
                link.cut_off(Server::Store, 10 * SECOND);
                sleep(wait).await;
                insert(world, 0);
                sleep(SECOND).await;
                assert_eq!(has_arrived(world, 0), arrives);
                arrival(world, 0).await;
            };
            link.beside(FOLLOW, story).await;
        });
    }
}

#[test]
fn a_short_lease_is_renewed_four_times_in_its_life() {
    tell(Scenario { lease: SECOND, ..scenario() }, async |world| {
        beside(world, FOLLOW, async { assert_eq!(beat(world).await, SECOND / 4) }).await;
    });
}

#[test]
fn with_many_tables_renewals_slow_down_until_there_is_news() {
    tell(Scenario { tables: 90, poll: 20 * SECOND, ..scenario() }, async |world| {
        let (quick, slow) = (SECOND / 2, 90 * Duration::from_millis(6));
        let person = Link::new(world, CancellationToken::new());
        let story = async {
            assert_eq!(beat(world).await, quick);
            sleep(10 * SECOND).await;
            assert_eq!(beat(world).await, slow);
            person.request(&table_name("table", 0), CatchUp::Changes).await.expect("a request");
            assert_eq!(beat(world).await, quick);
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn a_pause_holds_a_sync_and_refuses_a_run_that_should_end() {
    tell(Scenario { batch_rows: 1, row_time: SECOND / 10, ..scenario() }, async |world| {
        let person = Link::new(world, CancellationToken::new());
        let set_paused = async |paused| {
            sleep(SECOND / 2).await;
            edit_pipeline(&person, |pipeline| pipeline.paused = paused).await.expect("a pipeline");
            sleep(SECOND).await;
        };
        write_now(&mut world.lock(), 0..100, 3_600 * SECOND);
        let link = Link::new(world, CancellationToken::new());
        let (ended, ()) = tokio::join!(biased; execute(&link, Command::Sync(Role::Once)), set_paused(true));
        assert_eq!(ended.err().map(|error| error.class), Some(Class::Refused));

        set_paused(false).await;
        let story = async {
            set_paused(true).await;
            insert(world, 100);
            sleep(2 * SECOND).await;
            assert!(!has_arrived(world, 100));
            set_paused(false).await;
            arrival(world, 100).await;
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn an_offset_is_stored_soon_after_a_write_and_every_ten_seconds_without_one() {
    tell(scenario(), async |world| {
        let stored = || world.lock().store.state(0).offset.as_ref().map(|offset| offset.sample().time);
        let story = async {
            sleep(2 * SECOND).await;
            let at_first = stored();
            sleep(7 * SECOND).await;
            assert_eq!(stored(), at_first);
            sleep(2 * SECOND).await;
            assert!(stored() > at_first);

            let before_the_write = world.lock().source_clock();
            insert(world, 0);
            sleep(SECOND).await;
            assert!(stored() > Some(before_the_write));
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn a_table_gets_a_checkpoint_for_each_minute_in_which_rows_moved() {
    tell(Scenario { poll: 5 * SECOND, ..scenario() }, async |world| {
        insert(world, 0);
        let checkpoints_after_a_minute = async || {
            sleep(60 * SECOND).await;
            world.lock().store.checkpoints
        };
        let story = async {
            sleep(SECOND).await;
            assert_eq!(world.lock().store.checkpoints, 0);
            assert_eq!(checkpoints_after_a_minute().await, 1);
            // A delete does not cancel an insert.
            insert(world, 1);
            delete(world, 0);
            assert_eq!(checkpoints_after_a_minute().await, 2);
            assert_eq!(checkpoints_after_a_minute().await, 2);
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn a_process_that_ends_leaves_a_checkpoint_and_no_lease() {
    tell(scenario(), async |world| {
        sync_once(world).await;
        let store = &world.lock().store;
        assert_eq!((store.checkpoints, store.has_workers()), (1, false));
    });
}

#[test]
fn tables_that_are_claimed_together_share_one_look_at_the_workers() {
    tell(Scenario { tables: 5, ..scenario() }, async |world| {
        sync_once(world).await;
        assert_eq!(world.lock().witness.looks_at_workers, 1);
    });
}

#[test]
fn a_sync_waits_while_a_dump_of_its_state_is_loaded() {
    tell(scenario(), async |world| {
        let story = async {
            sleep(SECOND).await;
            world.lock().store.is_being_loaded = true;
            sleep(2 * SECOND).await;
            world.lock().store.is_being_loaded = false;
            insert(world, 0);
            arrival(world, 0).await;
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn a_table_is_bound_in_the_store_before_its_first_row_is_written() {
    tell(scenario(), async |world| {
        write_now(&mut world.lock(), 0..1, 3_600 * SECOND);
        let story = async {
            arrival(world, 0).await;
            assert!(world.lock().store.state(0).binding.is_some());
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn an_idle_table_is_opened_again_within_a_renewal_of_an_edit_from_outside() {
    tell(scenario(), async |world| {
        let stored = || world.lock().store.tables[0].stored.clone().expect("it was claimed");
        let person = Link::new(world, CancellationToken::new());
        let story = async {
            sleep(2 * SECOND).await;
            let before = stored();
            assert_eq!(person.edit(&before.lease.table, before.lease.revision, &before.state).await, Ok(true));
            sleep(SECOND).await;
            assert_eq!(stored().lease.fence, before.lease.fence + 1);
        };
        beside(world, FOLLOW, story).await;
    });
}

#[test]
fn a_worker_that_renews_after_it_was_seen_expired_keeps_its_table() {
    tell(scenario(), async |world| {
        let first = Link::new(world, CancellationToken::new());
        let story = async {
            sleep(2 * SECOND).await;
            first.cut_off(Server::Store, 12 * SECOND);
            sleep(11 * SECOND).await;
            world.lock().store.listing_time = 2 * SECOND;
            beside(world, FOLLOW, sleep(5 * SECOND)).await;
            assert!(world.lock().store.is_held_by(0, first.process));
        };
        first.beside(FOLLOW, story).await;
    });
}
