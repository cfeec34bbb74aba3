//! A target user with SELECT, INSERT, UPDATE and DELETE alone.

use super::STAMP;
use crate::support::{World, on_both_targets};

on_both_targets!(
    everything_works_once_an_administrator_has_run_the_schema,
    foreign_keys_are_seen_with_these_privileges,
    a_missing_privilege_is_named,
);

async fn grant_only(world: &World, privileges: &str) {
    let name = &world.name;
    world
        .target
        .execute(&format!("REVOKE ALL ON {name}.* FROM {name}; GRANT {privileges} ON {name}.* TO {name}"))
        .await;
}

async fn run_schema(world: &World) {
    world.target.execute(&world.run("schema").await.succeeds().stdout).await;
}

async fn everything_works_once_an_administrator_has_run_the_schema(world: World) {
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v float8, doc jsonb, {STAMP}); CREATE INDEX by_v ON t (v);
        INSERT INTO t SELECT id, id, '[1.50]' FROM generate_series(1, 50) id"
    );
    world.source.execute(&source).await;
    world.config("ddl = false");
    // With every privilege, so that only the setting keeps it from creating anything.
    world.run("sync --once").await.exits_with(2).logs("rowtide schema");
    world.run("check").await.exits_with(3).prints("rowtide schema");
    assert!(world.target.lines("SHOW TABLES").await.is_empty());

    grant_only(&world, "SELECT").await;
    run_schema(&world).await;
    world.run("check").await.succeeds();
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SHOW INDEX FROM t WHERE key_name = 'by_v'").await.len(), 1);

    world.source.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (60, 'NaN')").await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["60:v"]).await;
    world.source.execute("UPDATE t SET v = 0 WHERE id = 60").await;
    for command in
        ["errors retry", "replay --since 1h", "backfill --restart", "verify --repair", "status", "pause", "resume"]
    {
        world.run(command).await.succeeds();
    }

    world.source.execute("ALTER TABLE t ADD w int NOT NULL DEFAULT 5, ALTER id TYPE bigint").await;
    world.run("sync --once").await.exits_with(3).prints("ADD COLUMN `w`");
    run_schema(&world).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;

    world.target.execute("DROP TABLE t").await;
    world.run("sync --once").await.exits_with(3).prints("CREATE TABLE");
    run_schema(&world).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    world.run("finish").await.succeeds();
}

async fn foreign_keys_are_seen_with_these_privileges(world: World) {
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    grant_only(&world, "SELECT").await;
    run_schema(&world).await;
    world.run("sync --once --no-ddl").await.succeeds();
    let child =
        "CREATE TABLE child (t int, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)";
    world.target.execute(child).await;
    world.source.execute("DELETE FROM t WHERE id = 1").await;
    world.run("sync --once --no-ddl").await.exits_with(3);
    assert_eq!(world.target.count("child").await, 1);
}

async fn a_missing_privilege_is_named(world: World) {
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    grant_only(&world, "SELECT, INSERT, UPDATE, DELETE").await;
    world.run("check").await.prints("cannot create tables");
    world.run("sync --once").await.exits_with(1).logs("rowtide schema");

    run_schema(&world).await;
    world.run("sync --once").await.succeeds();
    grant_only(&world, "SELECT, INSERT, UPDATE").await;
    world.run("check").await.exits_with(3).prints("DELETE command denied");
}
