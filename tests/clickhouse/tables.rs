//! The tables' layout: their keys, their views, and how they follow the source's schema.

use super::{types_of, world_with};

const EVENTS: &str = "CREATE TABLE events (id int, day date, kind text, PRIMARY KEY (id, day));
    INSERT INTO events SELECT n, date '2020-01-01' + n * 20, 'first' FROM generate_series(1, 200) n";

#[tokio::test]
async fn the_sort_key_and_partitions_can_be_set_but_not_so_that_a_row_could_be_there_twice() {
    let world = world_with(EVENTS).await;
    for refused in ["order_by = ['kind', 'id']", "partition_by = 'length(kind)'"] {
        world.config(&format!("[tables.events]\n{refused}"));
        world.run("sync --once").await.exits_with(3).logs("a row would be there twice");
    }
    world.config("[tables.events]\nkey = ['id', 'day', 'kind']\norder_by = ['kind']\ndeletes = 'off'");
    world.run("sync --once").await.exits_with(3).logs("a row would be there twice");
    world.config("[tables.events]\norder_by = ['toYear( day )', 'day']\npartition_by = 'toYYYYMM(day)'");
    world.run("sync --once").await.succeeds();
    world.source.execute("UPDATE events SET day = day + 40 WHERE id % 9 = 0; UPDATE events SET kind = 'second'").await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("events").await;
    let keys =
        "SELECT sorting_key, partition_key FROM system.tables WHERE database = currentDatabase() AND name = 'events'";
    assert_eq!(world.target.value(keys).await, "toYear(day), day, id|toYYYYMM(day)");
    world.config("[tables.events]\npartition_by = 'toYear(day)'");
    world.run("sync --once").await.exits_with(3).logs("DROP TABLE");
}

#[tokio::test]
async fn a_table_that_a_person_made_is_used_only_if_it_keeps_one_version_of_each_row() {
    let world = world_with(EVENTS).await;
    let create = async |kind: &str, engine: &str| {
        let columns = format!("id Int32, day Date, kind {kind}, _rowtide_version UInt64, _rowtide_deleted UInt8");
        world.target.execute(&format!("CREATE OR REPLACE TABLE events ({columns}) ENGINE = {engine}")).await;
    };
    let replacing = "ReplacingMergeTree(_rowtide_version, _rowtide_deleted)";
    for (kind, engine, why) in [
        ("String", "MergeTree ORDER BY (id, day)".into(), "rowtide needs a ReplacingMergeTree"),
        (
            "String",
            "ReplacingMergeTree(_rowtide_version) ORDER BY (id, day)".into(),
            "rowtide needs a ReplacingMergeTree",
        ),
        ("String", format!("{replacing} ORDER BY id"), "would merge or duplicate"),
        ("String", format!("{replacing} ORDER BY (id, day, kind)"), "would merge or duplicate"),
        ("String", format!("{replacing} PARTITION BY kind ORDER BY (id, day)"), "would merge or duplicate"),
        ("IPv4", format!("{replacing} ORDER BY (id, day)"), "cannot be sure"),
    ] {
        create(kind, &engine).await;
        world.run("sync --once").await.exits_with(3).logs(why);
    }
    create("String", &format!("{replacing} ORDER BY (day, id)")).await;
    world.target.execute("INSERT INTO events (id, day) VALUES (-1, '2020-01-01')").await;
    world.run("sync --once").await.exits_with(3).logs("--overwrite");

    world.run("sync --once --overwrite").await.succeeds();

    world.assert_equal("events").await;
    assert!(world.target.value("SHOW CREATE TABLE events").await.contains("fsync_after_insert = 1"));
}

#[tokio::test]
async fn a_view_needs_no_final_and_yields_its_name_to_a_table() {
    let world = world_with(EVENTS).await;
    world.run("sync --once").await.succeeds();
    world.target.execute("SYSTEM STOP MERGES events").await;
    world.source.execute("DELETE FROM events WHERE id > 2; UPDATE events SET kind = 'second' WHERE id = 1").await;
    world.run("sync --once").await.succeeds();

    assert!(world.target.count("events SETTINGS final = 0").await > 200);
    let current = world.target.lines("SELECT * FROM events_current ORDER BY id SETTINGS final = 0").await;
    assert_eq!(current, ["1|2020-01-21|second", "2|2020-02-10|first"]);

    world
        .source
        .execute("CREATE TABLE events_current (id int PRIMARY KEY); INSERT INTO events_current VALUES (7)")
        .await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("events_current").await;
    world.run("check").await.succeeds().prints_wrapped("gets no view");
}

#[tokio::test]
async fn columns_follow_the_source_and_a_change_that_would_lose_values_stops_the_table() {
    let world = world_with(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, price numeric(5,1) NOT NULL, gone int NOT NULL, code text);
         INSERT INTO t VALUES (1, 1, 1.5, 1, '07'), (2, 2, 2.5, 2, '8')",
    )
    .await;
    world.run("sync --once").await.succeeds();
    let changes =
        "ALTER TABLE t ALTER n TYPE bigint, ALTER price TYPE numeric(20,3), ALTER price DROP NOT NULL, DROP gone,
        ADD added int NOT NULL DEFAULT 7; INSERT INTO t VALUES (3, 1e12, NULL, '9', 8)";
    world.source.execute(changes).await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    let expected = [
        "id Int32",
        "n Int64",
        "price Nullable(Decimal(20, 3))",
        "gone Nullable(Int32)",
        "code Nullable(String)",
        "added Int32",
    ];
    assert_eq!(types_of(&world, "t").await, expected);
    assert_eq!(types_of(&world, "t_current").await, expected);

    // Each stop names a statement, after which the table goes on.
    for change in ["ALTER code TYPE int USING code::int", "RENAME n TO m", "ALTER id TYPE bigint"] {
        world.source.execute(&format!("ALTER TABLE t {change}")).await;
        let stopped = world.run("sync --once").await;
        let log = &stopped.exits_with(3).stderr;
        let advice = &log[log.rfind("ALTER TABLE").or(log.rfind("DROP TABLE")).expect("a statement")..];
        world.target.execute(advice.split(';').next().expect("its end")).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("t").await;
    }
}

#[tokio::test]
async fn sources_share_a_table_by_constants_and_schemas_become_databases() {
    let (first, second) = (world_with(EVENTS).await, world_with(EVENTS).await);
    second.source.execute("DELETE FROM events WHERE id > 50").await;
    for (world, name) in [(&first, "north"), (&second, "south")] {
        world.config(&format!("name = '{name}'\n[tables.events]\ncolumn.region.constant = '{name}'"));
        for command in ["sync --once", "verify"] {
            world.rowtide(command).target(&first.target_url).run().await.succeeds();
        }
    }
    let counts = first.target.lines("SELECT region, count() FROM events_current GROUP BY 1 ORDER BY 1").await;
    assert_eq!(counts, ["north|200", "south|50"]);
    first.source.execute("ALTER TABLE events ADD price int NOT NULL DEFAULT 0").await;
    first.run("sync --once").await.succeeds();
    assert_eq!(first.target.count("events WHERE price = 0").await, 200, "the other source has no prices");

    let elsewhere = format!("{}_elsewhere", second.name);
    second.config(&format!("name = 'placed'\n[tables.events]\ntarget_schema = '{elsewhere}'"));
    second.run("sync --once").await.succeeds();
    assert_eq!(second.target.count(&format!("{elsewhere}.events_current")).await, 50);
    second.target.execute(&format!("DROP DATABASE {elsewhere}")).await;
}

#[tokio::test]
async fn too_many_partitions_stop_the_table_with_advice() {
    let world = world_with("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 2000)").await;
    world.config("tables.t.partition_by = 'id'");
    world.run("sync --once").await.exits_with(3).logs("with fewer partitions, and drop");
}
