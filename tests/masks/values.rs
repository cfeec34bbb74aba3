//! What each mask writes.

use super::{CLEAR, KEY, assert_nothing_leaked, configure, create_users, hmac};
use crate::support::{Flavor, OwnServers, World, on_every_server, on_pairs};

on_every_server!(each_mask_does_what_it_says_and_verifies);
async fn each_mask_does_what_it_says_and_verifies(world: World) {
    create_users(&world).await;
    configure(&world, "[tables.users.column]\nname.mask = 'hash'\nssn.mask = 'Redact'\ncity.mask = 'null'");
    world.run("sync --once --log-level debug").await.succeeds().never_mentions(CLEAR).never_mentions(KEY);
    let users = "SELECT name, ssn, city FROM users ORDER BY id";
    let [first, second] = ["private-é", "private-b"].map(|name| hmac(KEY, name));
    assert_eq!(world.target.lines(users).await, [format!("{first}|[redacted]|NULL"), format!("{second}|NULL|NULL")]);
    world.run("verify").await.succeeds();

    // No stamp shows the first change, so only a comparison of the masked values finds it.
    world.source.execute("UPDATE users SET name = 'private-c' WHERE id = 1").await;
    world.target.execute("UPDATE users SET ssn = '[redacted]' WHERE id = 2").await;
    let report = world.run("verify --json").await.exits_with(3).never_mentions(CLEAR).json();
    assert_eq!(report["tables"][0]["different"], 2);
    world.run("verify --repair").await.succeeds().never_mentions(CLEAR);
    let first = hmac(KEY, "private-c");
    assert_eq!(world.target.lines(users).await, [format!("{first}|[redacted]|NULL"), format!("{second}|NULL|NULL")]);
    assert_nothing_leaked(&world).await;
}

on_pairs!(joins_and_keys_survive_a_hash, postgres_to_mysql: Postgres -> MySql, mariadb_to_postgres: MariaDb -> Postgres);
async fn joins_and_keys_survive_a_hash(world: World) {
    let sql = "CREATE TABLE people (email varchar(40) PRIMARY KEY, age int);
         CREATE TABLE orders (id int PRIMARY KEY, email char(20));
         CREATE TABLE visits (email varchar(40), page int);
         INSERT INTO people VALUES ('private-a', 30), ('private-b', 40), ('private-c', 50);
         INSERT INTO orders VALUES (1, 'private-a'), (2, 'private-b');
         INSERT INTO visits VALUES ('private-a', 7), ('private-a', 7)";
    world.source.execute(sql).await;
    configure(&world, "[defaults.column]\nemail.mask = 'hash'");
    world.run("sync --once").await.succeeds();
    world.source.execute("DELETE FROM people WHERE age = 50; UPDATE people SET age = 41 WHERE age = 40").await;
    world.run("sync --once --log-level debug").await.succeeds().never_mentions(CLEAR);

    let joined = "SELECT age, id FROM people LEFT JOIN orders USING (email) ORDER BY age";
    assert_eq!(world.target.lines(joined).await, ["30|1", "41|2"]);
    assert_eq!(world.target.count("visits JOIN people USING (email)").await, 2);
    world.run("verify").await.succeeds();
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn another_key_hashes_every_row_anew() {
    let world = World::on(Flavor::Sqlite).await;
    create_users(&world).await;
    world.config("mask_key = '${UNSET}'\n[tables.users.column]\nname.mask = 'hash'");
    world.run("sync --once").await.exits_with(2).logs("ROWTIDE_MASK_KEY");
    for key in [KEY, "another-long-secret-of-the-same-kind"] {
        world.rowtide("sync --once").env("ROWTIDE_MASK_KEY", key).run().await.succeeds();
        assert_eq!(world.target.value("SELECT name FROM users WHERE id = 2").await, hmac(key, "private-b"));
    }
    world.rowtide("verify --repair").env("ROWTIDE_MASK_KEY", KEY).run().await.exits_with(3).prints("another mask key");
    world.run("status").await.succeeds();
    world.config("mask_key = 1234567890123456");
    world.run("sync --once").await.exits_with(2).never_mentions("1234567890123456");
}

#[tokio::test]
async fn masks_hold_in_a_group_that_is_captured_from_the_log() {
    let servers = OwnServers::new();
    let source = servers.start(&format!("postgres {}", Flavor::Postgres.log_settings())).await;
    let world = servers.world_into(Flavor::Postgres, &source, Flavor::MySql).await;
    create_users(&world).await;
    let masks = "[tables.users.column]\nname.mask = 'hash'\nssn.mask = 'null'";
    configure(&world, &format!("consistent = true\n[defaults]\ncapture = 'log'\n{masks}"));
    world.set_up_log().await;
    let sync = world.spawn("sync --log-level debug");
    world.target.wait_count("users", 2).await;
    world.source.execute("UPDATE users SET name = 'private-c', ssn = 'private-2' WHERE id = 2").await;
    world.target.wait_count(&format!("users WHERE name = '{}'", hmac(KEY, "private-c")), 1).await;
    sync.stop().await.succeeds().never_mentions(CLEAR);
    assert_nothing_leaked(&world).await;
}
