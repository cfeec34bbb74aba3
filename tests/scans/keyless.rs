//! Tables without a key.

use super::report;
use crate::support::{Flavor, Session, World, on_every_server, on_pairs};

on_every_server!(equal_rows_are_counted_and_every_command_handles_them, a_change_to_every_row_is_no_mass_delete);
on_pairs!(finish_and_remove_leave_a_table_that_an_application_can_write, postgres: MySql -> Postgres, mysql: Postgres -> MySql, mariadb: Postgres -> MariaDb, sqlite: Postgres -> Sqlite);
on_pairs!(a_prepared_target_gets_the_key_only_while_it_is_empty, postgres: MySql -> Postgres, mariadb: Postgres -> MariaDb, sqlite: Postgres -> Sqlite);

const BAG: &str = "CREATE TABLE bag (n int, note varchar(20), more varchar(20))";
/// Rows that differ only in NULLs, in where a text ends, in letter case or in a trailing space.
const ROWS: &str = "INSERT INTO bag VALUES (1, 'a', 'b'), (1, 'a', 'b'), (1, 'a', 'b'), (1, 'ab', ''), (1, 'ab', NULL),
    (1, 'A', 'b'), (1, 'a ', 'b'), (NULL, NULL, NULL), (NULL, NULL, NULL), (2, 'é🌊', '')";

async fn synced_bag(world: &World) {
    world.source.execute(&format!("{BAG}; {ROWS}")).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("bag").await;
}

async fn equal_rows_are_counted_and_every_command_handles_them(world: World) {
    synced_bag(&world).await;
    let one_of_the_equals =
        world.source_flavor.either("ctid = (SELECT min(ctid) FROM bag WHERE n IS NULL)", "n IS NULL LIMIT 1");
    let changes = format!(
        "DELETE FROM bag WHERE {one_of_the_equals}; INSERT INTO bag VALUES (1, 'a', 'b'); UPDATE bag SET n = 3 WHERE n = 2"
    );
    world.source.execute(&changes).await;
    let found = world.run("verify --json").await.exits_with(3).json()["tables"][0].clone();
    assert_eq!([&found["missing"], &found["extra"]], [2, 2]);

    let once = report(&world, "sync --once").await;

    assert_eq!([&once["written"], &once["deleted"]], [2, 2]);
    world.assert_equal("bag").await;
    world.target.execute("UPDATE bag SET note = 'damaged' WHERE n = 3; DELETE FROM bag WHERE n IS NULL").await;
    world.run("verify").await.exits_with(3).prints("note");
    world.run("verify --repair").await.succeeds();
    world.assert_equal("bag").await;
    world.source.execute("UPDATE bag SET n = 4 WHERE n = 3").await;
    for command in ["backfill --restart", "replay --since 2020-01-01", "backfill --consistent", "check"] {
        world.run(command).await.succeeds();
        world.assert_equal("bag").await;
    }
    world.run("init").await.succeeds();
    assert_eq!(report(&world, "sync --once").await["written"], 0);
}

async fn a_change_to_every_row_is_no_mass_delete(world: World) {
    let fill = format!("INSERT INTO bag SELECT n % 700, 'first', '' FROM {}", world.source_flavor.series(1_500));
    world.source.execute(&format!("{BAG}; {fill}")).await;
    world.run("sync --once --batch-rows 400").await.succeeds();
    let changes = [
        "UPDATE bag SET note = 'second'; DELETE FROM bag WHERE n < 50",
        "ALTER TABLE bag ADD added int DEFAULT 7",
        "ALTER TABLE bag ADD id serial PRIMARY KEY",
    ];
    for change in changes {
        world.source.execute(change).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("bag").await;
    }

    world.source.execute("DELETE FROM bag WHERE n > 100").await;
    let rows = world.target.count("bag").await;
    world.run("sync --once").await.exits_with(3).prints("--allow-mass-delete");
    assert_eq!(world.target.count("bag").await, rows);
}

async fn finish_and_remove_leave_a_table_that_an_application_can_write(world: World) {
    synced_bag(&world).await;
    let write_equal_rows = async || world.target.execute("INSERT INTO bag (n) VALUES (5), (5)").await;

    let statements = world.run("finish").await.succeeds().stdout.clone();
    world.target.execute(&statements).await;
    world.assert_equal("bag").await;
    write_equal_rows().await;
    world.run("remove --yes").await.succeeds();

    world.target.execute("DROP TABLE bag").await;
    world.run("sync --once").await.succeeds();
    world.run("remove --yes").await.succeeds();
    world.assert_equal("bag").await;
    write_equal_rows().await;
    world.target.try_execute("SELECT _rowtide_key FROM bag").await.expect_err("no such column");
}

async fn a_prepared_target_gets_the_key_only_while_it_is_empty(world: World) {
    world.source.execute(&format!("{BAG}; {ROWS}")).await;
    let target = Session::open(&world.target_url).await;
    let character_set =
        if matches!(world.flavor, Flavor::MySql | Flavor::MariaDb) { " CHARACTER SET utf8mb4" } else { "" };
    target.execute(&format!("{BAG}{character_set}; INSERT INTO bag VALUES (9, 'theirs', '')")).await;
    world.run("sync --once --adopt").await.exits_with(3).prints("Empty or drop the target table");

    target.execute("DELETE FROM bag").await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("bag").await;
}

#[tokio::test]
async fn filters_large_rows_and_parked_rows_work_without_a_key() {
    let world = World::new().await;
    let create = "CREATE TABLE bag (n numeric, note text);
        INSERT INTO bag VALUES (1, repeat('x', 3000000)), (1, repeat('x', 3000000)), ('NaN', 'odd'), (2, 'hidden'), (3, '')";
    world.source.execute(create).await;
    world.config("tables.bag.filter = \"note <> 'hidden'\"");
    world.run("sync --once").await.exits_with(3);
    assert_eq!(world.target.lines("SELECT length(note) FROM bag ORDER BY 1").await, ["0", "3000000", "3000000"]);
    assert_eq!(report(&world, "status").await["parked"], 1);

    world.source.execute("UPDATE bag SET n = 4 WHERE n = 'NaN'; UPDATE bag SET note = 'shown' WHERE n = 2").await;

    world.run("sync --once").await.succeeds();
    world.assert_equal("bag").await;
}

#[tokio::test]
async fn a_setting_that_needs_a_key_and_a_key_that_was_lost_are_refused() {
    let world = World::new().await;
    world.source.execute(&format!("{BAG}; CREATE TABLE keyed (id int PRIMARY KEY)")).await;
    world.config("tables.bag.version_column = 'n'");
    world.run("sync --once").await.exits_with(3).prints("`version_column` needs a key");

    world.config("");
    world.source.execute("ALTER TABLE keyed DROP CONSTRAINT keyed_pkey").await;
    world.run("sync --once").await.exits_with(3).prints("it has no primary key");
}

#[tokio::test]
async fn with_deletes_off_a_new_column_stops_the_table_and_doubles_no_row() {
    const ONCE: &str = "sync --once --deletes off";
    let world = World::new().await;
    world.source.execute("CREATE TABLE bag (n int); INSERT INTO bag VALUES (1), (1), (2)").await;
    world.run(ONCE).await.succeeds();
    world.source.execute("ALTER TABLE bag ALTER n TYPE bigint; INSERT INTO bag VALUES (3)").await;
    world.run(ONCE).await.succeeds();
    world.source.execute("ALTER TABLE bag ADD note text DEFAULT 'new'").await;

    world.run(ONCE).await.exits_with(3).prints("every row twice");

    assert_eq!(world.target.count("bag").await, 4);
    world.target.execute("DELETE FROM bag").await;
    world.run(ONCE).await.succeeds();
    world.assert_equal("bag").await;
}
