//! `finish --reverse`.

use super::grant_definitions;
use crate::support::{Flavor, Invocation, World, on_pairs};

on_pairs!(
    it_misses_nothing_and_copies_nothing_again,
    postgres_to_mysql: Postgres -> MySql,
    postgres_to_postgres: Postgres -> Postgres,
    mysql_to_postgres: MySql -> Postgres,
    mariadb_to_mysql: MariaDb -> MySql,
);

fn back(world: &World, arguments: &str) -> Invocation {
    world.rowtide(arguments).source(&world.target_url).target(world.source_admin_url())
}

fn reversing(world: &World, arguments: &str) -> Invocation {
    world.rowtide(arguments).arg(format!("--reverse={}", world.source_admin_url()))
}

async fn own_objects(world: &World) -> u64 {
    let here = world.source_flavor.either("current_schema()", "DATABASE()");
    world.source.count(&format!("information_schema.columns WHERE table_schema = {here} AND concat(table_name, column_name) LIKE '%rowtide%'")).await
}

async fn it_misses_nothing_and_copies_nothing_again(world: World) {
    let flavor = world.source_flavor;
    let source = format!(
        "CREATE TABLE t (id {} PRIMARY KEY, code varchar(9) UNIQUE, updated_at {} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         CREATE TABLE tag (id varchar(9) PRIMARY KEY, t int, FOREIGN KEY (t) REFERENCES t (id)); CREATE TABLE bag (n int);
         INSERT INTO t SELECT n, concat('c', n), '2020-01-01' FROM {}; INSERT INTO tag VALUES ('a', 1), ('b', 2); INSERT INTO bag VALUES (1), (1), (2)",
        flavor.either("serial", "int AUTO_INCREMENT"),
        flavor.instant(6),
        flavor.series(500)
    );
    world.source.execute(&source).await;
    grant_definitions(&world).await;
    world.run("sync --once").await.succeeds();
    world.run("finish --reverse").await.exits_with(2).logs("no way back");
    reversing(&world, "finish --dry-run").run().await.succeeds();
    assert_eq!(own_objects(&world).await, 0);

    let outcome = reversing(&world, "finish").run().await;
    world.target.execute(outcome.succeeds().never_mentions(&world.password).stdout.trim_end()).await;
    let changes = "INSERT INTO t (code) VALUES ('new'); UPDATE t SET code = 'changed' WHERE id = 3; DELETE FROM tag WHERE id = 'b';
                   DELETE FROM t WHERE id = 2; DELETE FROM bag WHERE n = 2";
    world.target.execute(changes).await;

    let synced = back(&world, "sync --once --json").run().await.succeeds().json();
    let of_t = synced["tables"].as_array().and_then(|tables| {
        tables.iter().find(|table| table["table"].as_str().is_some_and(|name| name.ends_with(".t")))
    });
    assert_eq!(of_t.map(|table| &table["written"]), Some(&2.into()), "{synced}");
    world.run("finish --undo").await.exits_with(1).logs("syncs back");
    world.target.execute("DELETE FROM t WHERE id IN (4, 501)").await;
    let follower = back(&world, "sync -c rowtide.reverse.toml").spawn();
    world.source.wait_count("t", 498).await;
    back(&world, "finish --apply").run().await.succeeds();
    follower.wait().await.exits_with(1).logs("sealed");

    // Neither may act on the pipeline that leads the other way.
    reversing(&world, "finish").run().await.exits_with(2).logs("moved back");
    world.run("remove --yes -c rowtide.reverse.toml").await.exits_with(2).logs("Swap");
    back(&world, "remove --yes").run().await.succeeds();
    assert_eq!(own_objects(&world).await, 0);
    for table in ["t", "tag", "bag"] {
        world.assert_equal(table).await;
    }
    world.source.execute("INSERT INTO t (code) VALUES ('back')").await;
    assert_eq!(world.source.value("SELECT max(id) FROM t").await, "502");
}

#[tokio::test]
async fn casts_and_names_are_inverted_and_untouched_rows_stay_as_they_were() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    world.config("casts = 'pgloader'\n[[cast]]\nfrom = 'char(32)'\nto = 'uuid'\n[[cast]]\nfrom = 'bigint'\nto = 'interval'\n[tables.t]\ntarget = 'u'\ncolumn.n.target = 'span'");
    let source = "SET sql_mode = ''; CREATE TABLE t (id char(32) PRIMARY KEY, is_on tinyint(1), n bigint, day date NOT NULL, at datetime, size enum('s', 'l'));
        INSERT INTO t VALUES (repeat('a', 32), 1, 5, 0, 0, 's'), (repeat('b', 32), 1, 5, 0, 0, 's')";
    world.source.execute(source).await;
    world.run("sync --once").await.succeeds();
    world.run("finish --apply").await.succeeds();
    world.target.execute("DELETE FROM u WHERE id = repeat('b', 32)::uuid; INSERT INTO u VALUES (repeat('c', 32)::uuid, false, '1 day', NULL, NULL, 'l')").await;

    // After the application has begun to write.
    reversing(&world, "finish").run().await.succeeds();
    back(&world, "sync --once -c rowtide.reverse.toml").run().await.succeeds();

    let rows = world.source.lines("SELECT left(id, 9), is_on, n, day, at, size FROM t ORDER BY 1").await;
    assert_eq!(rows, ["aaaaaaaaa|1|5|0000-00-00|0000-00-00 00:00:00|s", "ccccccccc|0|86400000000|0000-00-00|NULL|l"]);
    back(&world, "verify -c rowtide.reverse.toml").run().await.succeeds();
    world.run("finish --undo").await.exits_with(1).logs("syncs back");
}

#[tokio::test]
async fn a_table_that_would_lose_rows_has_no_way_back() {
    let world = World::new().await;
    world.config("[tables.t]\nfilter = 'id > 1'");
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    world.run("sync --once").await.succeeds();

    reversing(&world, "finish").run().await.exits_with(2).logs("has a filter");

    world.run("sync --once").await.succeeds();
    assert_eq!(own_objects(&world).await, 0);
}

on_pairs!(a_group_brings_back_parents_that_have_swapped_unique_values, mysql: MySql -> Postgres, postgres: Postgres -> MySql);

async fn a_group_brings_back_parents_that_have_swapped_unique_values(world: World) {
    let source = "
        CREATE TABLE list (id int PRIMARY KEY, place int UNIQUE); INSERT INTO list VALUES (1, 1), (2, 2);
        CREATE TABLE item (id int PRIMARY KEY, list int, FOREIGN KEY (list) REFERENCES list (id));
        INSERT INTO item VALUES (1, 1), (2, 2)";
    world.source.execute(source).await;
    world.run("sync --once").await.succeeds();
    reversing(&world, "finish --apply").run().await.succeeds();
    world.target.execute("UPDATE list SET place = -place; UPDATE list SET place = 3 + place").await;
    back(&world, "sync --once").run().await.exits_with(3);

    back(&world, "sync --once --consistent").run().await.succeeds();

    assert_eq!(world.source.lines("SELECT place FROM list ORDER BY id").await, ["2", "1"]);
    back(&world, "finish --consistent").run().await.succeeds();
}
