//! A table with no cursor and one with no key, and writes to both.

use std::{cell::Cell, time::Duration};

use tokio::time::sleep;

use crate::support::{Flavor, World};

pub const TABLES: [&str; 2] = ["no_cursor", "no_key"];
/// So that a look follows soon after the last also on a slow machine.
pub const SYNC: &str = "sync --poll 50ms --source-budget 50% --batch-rows 100";

pub async fn create_tables(world: &World) {
    let series = world.source_flavor.series(300);
    let sql = format!(
        "CREATE TABLE no_cursor (code varchar(20) PRIMARY KEY, n int, amount int);
         INSERT INTO no_cursor SELECT concat(substr('aB', 1 + n % 2, 1), n), n, 0 FROM {series};
         CREATE TABLE no_key (n int, note varchar(20));
         INSERT INTO no_key SELECT n % 40, CASE WHEN n % 3 = 0 THEN 'first' END FROM {series}"
    );
    world.source.execute(&sql).await;
}

/// Runs `work` while rows are inserted, updated, given other keys and deleted, some in slow transactions.
pub async fn under_live_writes(world: &World, work: impl Future<Output = ()>) {
    let (done, mut random) = (Cell::new(false), fastrand::Rng::with_seed(15));
    let writer = world.source_session().await;
    let write = async {
        for round in (1_000..).take_while(|_| !done.get()) {
            let [changed, moved, gone] = [(); 3].map(|()| random.u32(1..=300));
            let one_of = |n: u32| match world.source_flavor {
                Flavor::Postgres => format!("ctid = (SELECT min(ctid) FROM no_key WHERE n = {})", n % 40),
                _ => format!("n = {} LIMIT 1", n % 40),
            };
            let writes = format!(
                "BEGIN; UPDATE no_cursor SET amount = 1 - amount WHERE n = {changed};
                 UPDATE no_cursor SET code = 'c{round}' WHERE n = {moved}; SAVEPOINT later;
                 DELETE FROM no_cursor WHERE n = {gone}; INSERT INTO no_cursor VALUES ('D{round}', {gone}, 0);
                 UPDATE no_key SET note = 'second' WHERE {}; DELETE FROM no_key WHERE {};
                 INSERT INTO no_key VALUES ({moved} % 40, NULL)",
                one_of(changed),
                one_of(gone),
            );
            writer.execute(&writes).await;
            sleep(Duration::from_millis(if round % 10 == 0 { 300 } else { 1 })).await;
            writer.execute(if round % 7 == 0 { "ROLLBACK" } else { "COMMIT" }).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let work = async {
        work.await;
        done.set(true);
    };
    tokio::join!(write, work);
}

/// Returns at some moment soon after both target tables have been written to.
pub async fn await_writes(world: &World, random: &mut fastrand::Rng) {
    for table in TABLES {
        let newest = format!("SELECT COALESCE(MAX(_rowtide_version), 0) FROM {table}");
        let exists = world.target.try_execute(&newest).await.is_ok();
        let before = if exists { world.target.value(&newest).await } else { "0".into() };
        world
            .target
            .wait_count(&format!("(SELECT 1 FROM {table} WHERE _rowtide_version > {before} LIMIT 1) written"), 1)
            .await;
    }
    sleep(Duration::from_millis(random.u64(..300))).await;
}
