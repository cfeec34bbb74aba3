//! A consumer reads all its tables together, and still none holds up another.

use super::Route;
use crate::items::create_items;
use crate::support::{Flavor, eventually};

/// Changes both tables, in several batches, and waits for the one that is not held up.
async fn others_flow(route: &Route) {
    for round in 0..6 {
        let change =
            format!("UPDATE items SET note = 'round {round}', updated_at = now(); INSERT INTO others VALUES ({round})");
        route.world.source.execute(&change).await;
        route.send().await;
    }
    route.world.wait_equal("others").await;
}

async fn with_two_tables() -> Route {
    let route = Route::to(Flavor::Postgres).await;
    create_items(&route.world, 20).await;
    route.world.source.execute("CREATE TABLE others (id int PRIMARY KEY)").await;
    route.send().await;
    route
}

#[tokio::test]
async fn a_table_that_is_locked_in_the_target_holds_up_no_other() {
    let route = with_two_tables().await;
    route.consume("sync --once").await.succeeds();
    let (world, consumer) = (&route.world, route.consumer("sync --batch-rows 2").spawn());
    world.source.execute("INSERT INTO items VALUES (21, 'running')").await;
    route.send().await;
    world.wait_equal("items").await;

    let lock = world.target_session().await;
    lock.execute("BEGIN; LOCK TABLE items").await;
    others_flow(&route).await;
    lock.execute("COMMIT").await;
    world.wait_equal("items").await;
    consumer.stop().await.succeeds().logs("holding up this table").never_mentions("ERROR");
}

#[tokio::test]
async fn nor_does_it_in_a_run_that_ends() {
    let route = with_two_tables().await;
    route.consume("sync --once").await.succeeds();
    let world = &route.world;
    let change =
        "UPDATE items SET note = 'second', updated_at = now(); INSERT INTO others SELECT generate_series(1, 40)";
    world.source.execute(change).await;
    route.send().await;
    let lock = world.target_session().await;
    lock.execute("BEGIN; SELECT FROM items FOR UPDATE").await;

    let consumer = route.consumer("sync --once --batch-rows 2").spawn();
    world.wait_equal("others").await;
    lock.execute("COMMIT").await;

    consumer.wait().await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_long_index_build_holds_up_no_other_table_and_is_not_begun_again() {
    let route = with_two_tables().await;
    let world = &route.world;
    let slow_builds = "
        CREATE SEQUENCE builds; CREATE TABLE go (); GRANT ALL ON builds, go TO PUBLIC;
        CREATE FUNCTION linger() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_query() NOT LIKE '%items_cursor%' THEN RETURN; END IF;
            PERFORM nextval('public.builds');
            WHILE NOT EXISTS (SELECT FROM public.go) LOOP PERFORM pg_sleep(0.1); END LOOP;
        END $$;
        CREATE EVENT TRIGGER linger ON ddl_command_end EXECUTE FUNCTION linger()";
    world.target.execute(slow_builds).await;
    let _consumer = route.consumer("sync --batch-rows 2").spawn();
    world.target.wait_count("builds WHERE is_called", 1).await;

    others_flow(&route).await;
    world.target.execute("INSERT INTO go DEFAULT VALUES").await;
    world.wait_equal("items").await;
    eventually("the table follows", async || route.report("status").await["phase"] == "following").await;
    assert_eq!(world.target.value("SELECT last_value FROM builds").await, "1");
}
