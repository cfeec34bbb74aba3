//! One table's trouble is that table's: a drop, a rename or a lock.

use serde_json::Value;

use super::metrics::{get, metrics_address};
use super::{change, change_and_await, create_items};
use crate::support::{Flavor, World, eventually, on_every_server};

async fn create_notes(world: &World) {
    world.source.execute("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'a')").await;
}

async fn status_of(world: &World, table: &str) -> Value {
    world.run(&format!("status --json --table {table}")).await.succeeds().json()["tables"][0].clone()
}

on_every_server!(a_start_goes_on_without_a_table_that_its_section_no_longer_fits);
async fn a_start_goes_on_without_a_table_that_its_section_no_longer_fits(world: World) {
    create_items(&world, 3).await;
    create_notes(&world).await;
    world.config("[tables.notes]\nfilter = \"body <> ''\"\ncolumn.body.target = 'words'");
    world.run("sync --once").await.succeeds();
    for (id, harm) in [(1, "ALTER TABLE notes RENAME COLUMN body TO other"), (2, "DROP TABLE notes")] {
        world.source.execute(&format!("{harm}; {}", change(id, "later"))).await;
        world.run("sync --once").await.exits_with(3).logs("notes");
        world.assert_equal("items").await;
        assert_eq!(status_of(&world, "notes").await["phase"], "stopped");
    }
    let sync = world.spawn("sync");
    change_and_await(&world, 3, "running").await;
    sync.stop().await.succeeds();

    world.run("remove --table notes --yes").await.succeeds();
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.value("SELECT * FROM notes").await, "1|a");
    world.config("[tables.never_there]");
    world.run("sync --once").await.exits_with(2);
}

#[tokio::test]
async fn a_dropped_table_is_forgotten_under_a_running_process() {
    let world = World::new().await;
    create_items(&world, 3).await;
    create_notes(&world).await;
    let mut sync = world.spawn("sync --metrics 0");
    world.wait_equal("notes").await;
    world.wait_equal("items").await;
    world.source.execute("DROP TABLE notes").await;
    sync.wait_for_log("rowtide remove --table public.notes --yes").await;
    let address = &metrics_address(&sync);
    eventually("it is not ready", async || get(address, "/readyz").await.1.contains("stopped")).await;

    world.run("remove --table items --yes").await.exits_with(1).logs("a running process is syncing");
    world.run("remove --table notes").await.succeeds().prints("Nothing was changed");
    world.run("remove --table notes --yes").await.succeeds();
    eventually("it is ready", async || get(address, "/readyz").await.0 == 200).await;
    change_and_await(&world, 1, "later").await;
    sync.stop().await.succeeds();
    world.run("status").await.succeeds().never_mentions("notes");
}

#[tokio::test]
async fn an_error_that_is_mended_is_dated_and_marked_as_over() {
    let world = World::new().await;
    create_notes(&world).await;
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE notes RENAME body TO other").await;
    world.run("sync --once").await.exits_with(3);
    let stopped = status_of(&world, "notes").await;
    assert!(stopped["last_error_at"].is_string() && stopped["last_error_over"] == false, "{stopped}");

    world.source.execute("ALTER TABLE notes RENAME other TO body").await;
    world.run("sync --once").await.succeeds();
    let mended = status_of(&world, "notes").await;
    assert!(mended["last_error_over_at"].is_string() && mended["last_error_over"] == true, "{mended}");
    assert_eq!(mended["last_error_at"], stopped["last_error_at"]);
    world.run("status").await.succeeds().prints_wrapped("notes: an error of 20").prints_wrapped("is over since 20");
}

on_every_server!(status_names_the_table_the_server_and_the_session_of_a_lock);
async fn status_names_the_table_the_server_and_the_session_of_a_lock(world: World) {
    if world.flavor != Flavor::Postgres {
        let sight = if world.target_is_mariadb().await { "PROCESS ON *.*" } else { "SELECT ON performance_schema.*" };
        world.target.execute(&format!("GRANT {sight} TO {}", world.target_name)).await;
    }
    create_items(&world, 3).await;
    create_notes(&world).await;
    let sync = world.spawn("sync");
    world.wait_equal("items").await;
    eventually("its indexes are made", async || status_of(&world, "items").await["phase"] == "following").await;
    let holder = world.target_session().await;
    let id = holder.value(world.flavor.either("SELECT pg_backend_pid()", "SELECT connection_id()")).await;
    holder.execute("BEGIN; SELECT * FROM items WHERE id = 1 FOR UPDATE").await;
    world.source.execute(&change(1, "later")).await;

    let expected = format!("on the target, the lock is held by session {id}");
    let reason = async || status_of(&world, "items").await["waiting_for"].as_str().map(str::to_owned);
    eventually(&expected, async || reason().await.is_some_and(|reason| reason.contains(&expected))).await;
    world.run("status").await.succeeds().prints_wrapped("items: waiting since").prints_wrapped(&expected);
    assert_eq!(status_of(&world, "notes").await["waiting_for"], Value::Null);

    holder.execute("ROLLBACK").await;
    world.wait_equal("items").await;
    eventually("it waits no more", async || reason().await.is_none()).await;
    sync.stop().await.succeeds();
}
