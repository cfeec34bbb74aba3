//! Time limits and strain, on a table large enough to feel them.

use std::time::Duration;

use rowtide_pipeline::{Paging, Pressure, Role};
use tokio::time::{Instant, sleep};

use crate::checks::Violation;
use crate::planted::Bug;
use crate::run::Command;
use crate::scenario::{Deleting, Scenario};
use crate::story::{beside, outcome_of, tell, until_equal};
use crate::workload::write_now;
use crate::world::Shared;

const SECOND: Duration = Duration::from_secs(1);
const LAGGING_REPLICA: Pressure = Pressure { lock_waits: 0, active_sessions: 0, replica_lag: Duration::from_secs(600) };
const ONE_WAITING_SESSION: Pressure = Pressure { lock_waits: 1, active_sessions: 1, replica_lag: Duration::ZERO };

fn scenario(bug: Option<Bug>) -> Scenario {
    Scenario {
        bug,
        deleting: Deleting::Logged,
        batch_rows: 20,
        row_time: Duration::from_millis(2),
        time_limit: Some(Duration::from_millis(50)),
        ..Scenario::plain()
    }
}

/// 200 rows with one stamp, of which a statement may read 25, under a rate limit that makes them take seconds.
fn large_update(paging: Paging, bug: Option<Bug>) -> Option<Violation> {
    let scenario = Scenario { paging, rate_limit: Some(100), ..scenario(bug) };
    let story = async |world: &Shared| {
        sleep(SECOND).await;
        write_now(&mut world.lock(), 0..200, Duration::ZERO);
        until_equal(world).await;
        sleep(5 * SECOND).await;
        assert_eq!(world.lock().witness.rows_sent(), 200, "each row is written once");
    };
    let outcome = outcome_of(scenario, async |world| beside(world, Command::Sync(Role::Follow), story(world)).await);
    outcome.map(|(violation, _)| violation)
}

#[test]
fn an_update_that_no_one_statement_can_read_arrives_once() {
    for paging in [Paging::Keyset, Paging::TimeWindow, Paging::Stream] {
        assert_eq!(large_update(paging, None), None, "{paging:?}");
    }
}

#[test]
fn a_statement_that_cannot_be_resumed_is_caught() {
    assert_eq!(large_update(Paging::TimeWindow, Some(Bug::WholeWindowInOneStatement)), Some(Violation::NeverEqual));
}

/// The longest delay of 200 inserts a second, beside a backfill that has backed off as far as it can.
fn delay_under_strain(bug: Option<Bug>) -> Duration {
    let mut longest = Duration::ZERO;
    tell(scenario(bug), async |world| {
        write_now(&mut world.lock(), 0..1_000, 3_600 * SECOND);
        world.lock().source.pressure = LAGGING_REPLICA;
        let story = async {
            let (mut waiting, mut next) = (Vec::new(), 1_000);
            for _ in 0..40 {
                sleep(SECOND / 4).await;
                write_now(&mut world.lock(), next..next + 50, Duration::ZERO);
                next += 50;
                waiting.push((next - 1, Instant::now()));
                waiting.retain(|(id, _)| !world.lock().target.tables[0].rows.contains_key(id));
                longest = longest.max(waiting[0].1.elapsed());
            }
        };
        beside(world, Command::Sync(Role::Follow), story).await;
    });
    longest
}

#[test]
fn capture_keeps_up_while_bulk_work_backs_off() {
    assert!(delay_under_strain(None) < SECOND);
    assert!(delay_under_strain(Some(Bug::CaptureRests)) > SECOND);
}

/// The rows that a backfill copies in its seconds 4 to 6 and 20 to 22, with the source's pressure at `at_first`
/// for a second, at `later` until the sixth, and then gone.
fn backfill_pace(at_first: Pressure, later: Pressure, bug: Option<Bug>) -> [usize; 2] {
    let mut copied = [0; 2];
    tell(Scenario { workers: 1, row_time: SECOND / 100, time_limit: None, ..scenario(bug) }, async |world| {
        write_now(&mut world.lock(), 0..2_400, 3_600 * SECOND);
        let copied_in = async |seconds: u32, pressure| {
            world.lock().source.pressure = pressure;
            let before = world.lock().witness.rows_sent();
            sleep(seconds * SECOND).await;
            world.lock().witness.rows_sent() - before
        };
        let story = async {
            copied_in(1, at_first).await;
            copied_in(3, later).await;
            copied[0] = copied_in(2, later).await;
            copied_in(14, Pressure::default()).await;
            copied[1] = copied_in(2, Pressure::default()).await;
        };
        beside(world, Command::Sync(Role::Follow), story).await;
    });
    copied
}

/// Two seconds at 100 rows a second, less a page.
const FULL_SPEED: usize = 180;

#[test]
fn a_backfill_yields_to_sessions_that_begin_to_wait_and_then_recovers() {
    let [strained, afterwards] = backfill_pace(Pressure::default(), ONE_WAITING_SESSION, None);
    assert!(strained <= FULL_SPEED / 3 && afterwards >= FULL_SPEED, "{strained} and {afterwards}");
    let [heedless, _] = backfill_pace(Pressure::default(), ONE_WAITING_SESSION, Some(Bug::NoBackingOff));
    assert!(heedless >= FULL_SPEED, "{heedless}");
}

#[test]
fn a_session_that_was_waiting_before_a_backfill_does_not_slow_it() {
    let [copied, _] = backfill_pace(ONE_WAITING_SESSION, ONE_WAITING_SESSION, None);
    assert!(copied >= FULL_SPEED, "{copied}");
}
