//! Clear values that arrived before their column was withheld.

use serde_json::json;

use super::{CLEAR, KEY, assert_nothing_leaked, configure, create_users, hmac, holds};
use crate::support::{Signal, World, eventually, on_every_server};

on_every_server!(values_that_were_copied_earlier_are_named_and_purged);
async fn values_that_were_copied_earlier_are_named_and_purged(world: World) {
    create_users(&world).await;
    world.run("sync --once").await.succeeds();
    configure(&world, "[tables.users]\nexclude_columns = ['ssn']\ncolumn.name.mask = 'hash'");
    let exposed =
        async || world.run("verify --json").await.exits_with(3).json()["tables"][0]["exposed_columns"].clone();
    world.run("check").await.succeeds().prints_wrapped(r#"keeps clear values in "ssn", "name""#);

    // A sync masks the rows anew, but never touches an excluded column.
    world.run("sync --once").await.succeeds().logs("rowtide purge");
    assert_eq!(exposed().await, json!(["ssn"]));
    world.run("purge").await.succeeds().prints("UPDATE").prints("--yes");
    assert!(holds(&world.target.dump().await, CLEAR));

    world.run("purge --yes").await.succeeds().prints("Erased");
    world.run("verify").await.succeeds();
    world.run("check").await.succeeds().never_mentions("clear values");
    let expected = format!("{}|NULL|Oslo", hmac(KEY, "private-é"));
    assert_eq!(world.target.value("SELECT name, ssn, city FROM users WHERE id = 1").await, expected);
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn rows_that_only_the_target_keeps_are_purged_too() {
    let world = World::new().await;
    create_users(&world).await;
    world.run("sync --once --deletes off").await.succeeds();
    world.source.execute("DELETE FROM users WHERE id = 1").await;
    configure(&world, "[tables.users]\ndeletes = 'off'\ncolumn = { name.mask = 'hash', ssn.mask = 'redact' }");
    world.run("sync --once").await.succeeds();
    world.run("verify").await.exits_with(3).prints("rowtide purge");
    world.run("purge --yes").await.succeeds();
    let expected = ["NULL".to_owned(), hmac(KEY, "private-b")];
    assert_eq!(world.target.lines("SELECT name FROM users ORDER BY id").await, expected);
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn an_old_error_that_quotes_a_value_goes_and_the_applications_own_rows_stay() {
    let world = World::new().await;
    let cards = |pin, row| {
        format!(
            "CREATE TABLE cards (id int PRIMARY KEY, name varchar(64), pin {pin}); INSERT INTO cards VALUES ({row})"
        )
    };
    world.source.execute(&cards("bigint", "1, 'Ada', 424242424242")).await;
    world.target.execute(&cards("smallint", "9, 'own', 7")).await;
    let table = "[tables.cards]\nadopt = true\non_error = 'stop'\ncolumn.name.mask = 'hash'";
    configure(&world, table);
    world.run("sync --once").await.exits_with(3);
    configure(&world, &format!("{table}\ncolumn.pin.mask = 'null'"));
    world.run("sync --once").await.succeeds();
    assert!(holds(&world.target.dump().await, "424242424242"));
    world.run("purge --yes").await.succeeds();
    assert!(!holds(&world.target.dump().await, "424242424242"));
    assert_eq!(world.target.value("SELECT name, pin FROM cards WHERE id = 9").await, "own|7");
}

#[tokio::test]
async fn it_is_refused_while_a_running_sync_would_bring_the_values_back() {
    let world = World::new().await;
    create_users(&world).await;
    let mut sync = world.spawn("sync");
    world.wait_equal("users").await;
    world.run("purge --yes").await.exits_with(2).logs("mask or exclude no column");
    world.config("[tables.users]\nexclude_columns = ['name', 'ssn']");
    world.run("purge --yes").await.exits_with(3).prints("a running sync still copies");
    sync.signal(Signal::HUP);
    eventually("it is purged", async || world.run("purge --yes").await.code == Some(0)).await;
    sync.stop().await.succeeds();
    assert_nothing_leaked(&world).await;
}
