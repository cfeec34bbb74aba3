//! Tables that change under a running or resting pipeline.

use crate::support::{Difference, World, on_both_targets};

on_both_targets!(
    added_widened_and_dropped_columns_are_followed,
    a_nearly_full_row_makes_room_for_more,
    other_changes_stop_one_table_with_the_statement_that_mends_it,
    a_dropped_or_emptied_target_is_backfilled_again,
    an_adopted_column_keeps_its_attributes_as_it_is_widened,
);

/// Its stamps are old, so only a backfill or a comparison sends its rows again.
async fn create(world: &World, table: &str, columns: &str) {
    let sql = format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, {columns}, updated_at timestamptz NOT NULL DEFAULT now());
         INSERT INTO {table} (id, updated_at) SELECT generate_series(1, 30), '2020-01-01'"
    );
    world.source.execute(&sql).await;
}

async fn added_widened_and_dropped_columns_are_followed(world: World) {
    let columns = "name varchar(3) DEFAULT 'abc', price numeric(4,1) DEFAULT 1.5, ratio real DEFAULT 0.1,
        gone int NOT NULL DEFAULT 9, doc jsonb NOT NULL DEFAULT '{}', u uuid NOT NULL DEFAULT gen_random_uuid()";
    create(&world, "t", columns).await;
    world.source.execute("CREATE INDEX by_name ON t (name)").await;
    world.run("sync --once").await.succeeds();
    let sync = world.spawn("sync");
    for change in [
        "ALTER TABLE t ADD w int NOT NULL DEFAULT 5",
        "ALTER TABLE t ALTER id TYPE bigint, ALTER name TYPE text, ALTER price TYPE numeric(9,3), \
         ALTER ratio TYPE float8;
         INSERT INTO t (id, name, price, ratio) VALUES (1e12, repeat('x', 300), 123456.789, 0.1)",
        "ALTER TABLE t DROP gone, ALTER doc DROP NOT NULL, ALTER u DROP NOT NULL;
         INSERT INTO t (id, doc, u) VALUES (40, NULL, NULL)",
    ] {
        world.source.execute(change).await;
        world.wait_equal("t").await;
    }
    assert_eq!(world.target.lines("SELECT gone FROM t WHERE id IN (1, 40) ORDER BY id").await, ["9", "NULL"]);
    assert_eq!(world.target.lines("SHOW INDEX FROM t WHERE key_name = 'by_name'").await.len(), 1);

    world.source.execute("ALTER TABLE t ADD gone int DEFAULT 3").await;
    world.wait_equal("t").await;
    world.target.wait_count("_rowtide_errors", 0).await;
    sync.stop().await.succeeds().never_mentions("stopped;");
}

async fn a_nearly_full_row_makes_room_for_more(world: World) {
    create(&world, "t", "a varchar(15000), b varchar(10)").await;
    world.run("sync --once").await.succeeds();
    let change = "ALTER TABLE t ALTER b TYPE varchar(5000), ADD c varchar(4000) DEFAULT repeat('c', 4000);
        INSERT INTO t (id, b) VALUES (40, repeat('b', 5000))";
    world.source.execute(change).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

#[tokio::test]
async fn a_column_that_returns_with_another_type_is_not_left_in_the_old_one() {
    let world = World::new().await;
    create(&world, "t", "v int DEFAULT 1").await;
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE t DROP v").await;
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE t ADD v text DEFAULT 'words'").await;
    let stopped = world.run("sync --once").await;
    world.target.execute(statement_in(&stopped.exits_with(3).stdout)).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
}

/// The last `ALTER TABLE` in a message.
fn statement_in(text: &str) -> &str {
    let start = &text[text.rfind("ALTER TABLE").unwrap_or_else(|| panic!("no statement in {text}"))..];
    start.split_inclusive(';').next().unwrap_or(start)
}

async fn other_changes_stop_one_table_with_the_statement_that_mends_it(world: World) {
    create(&world, "t", "a int DEFAULT 1, b varchar(9) DEFAULT 'b', c text DEFAULT '[1]'").await;
    create(&world, "other", "v int").await;
    world.run("sync --once").await.succeeds();
    let mut sync = world.spawn("sync");
    let changes = [
        ("ALTER a TYPE text USING 'n' || a", "from integer to text"),
        ("RENAME b TO renamed", "was renamed"),
        ("ALTER c DROP DEFAULT, ALTER c TYPE jsonb USING c::jsonb", "from text to jsonb"),
    ];
    for (id, (change, cause)) in (50..).zip(changes) {
        world.source.execute(&format!("ALTER TABLE t {change}")).await;
        sync.wait_for_log(cause).await;
        world.source.execute(&format!("INSERT INTO t (id) VALUES ({id}); INSERT INTO other VALUES ({id})")).await;
        world.wait_equal("other").await;
        assert_eq!(world.target.count(&format!("t WHERE id = {id}")).await, 0);

        world.target.execute(statement_in(&sync.log())).await;
        world.wait_equal("t").await;
    }
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_changed_key_stops_the_table() {
    let world = World::new().await;
    create(&world, "t", "part int NOT NULL DEFAULT 1").await;
    world.run("sync --once").await.succeeds();
    world
        .source
        .execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, part); INSERT INTO t VALUES (1, 2)")
        .await;
    world.run("sync --once").await.exits_with(3).prints("key");
    assert_eq!(world.differences("t").await, [Difference::Missing { key: "1|2".into() }]);

    world.target.execute("DROP TABLE t").await;
    world.run("backfill --restart").await.succeeds();
    world.assert_equal("t").await;
}

#[tokio::test]
async fn new_tables_and_columns_are_picked_up_unless_that_is_switched_off() {
    let world = World::new().await;
    create(&world, "t", "v int").await;
    let sync = world.spawn("sync --exclude tmp_*");
    world.wait_equal("t").await;
    create(&world, "tmp_1", "v int").await;
    create(&world, "later", "v int").await;
    world.wait_equal("later").await;
    sync.stop().await.succeeds();

    world.config("new_tables = false\nexclude = ['tmp_*']\ndefaults.new_columns = false");
    let sync = world.spawn("sync");
    world.source.execute("INSERT INTO t VALUES (40)").await;
    world.wait_equal("t").await;
    create(&world, "unwanted", "v int").await;
    // Once the wider type is followed, the catalog has been read since both were added.
    world.source.execute("ALTER TABLE t ADD w int, ALTER v TYPE bigint; INSERT INTO t VALUES (41, 1e12)").await;
    world.target.wait_count("t WHERE id = 41", 1).await;
    sync.stop().await.succeeds();
    assert_eq!(world.differences("t").await, [Difference::NoColumn("w".into())]);
    for table in ["tmp_1", "unwanted"] {
        assert_eq!(world.differences(table).await, [Difference::NoTable]);
    }
}

async fn a_dropped_or_emptied_target_is_backfilled_again(world: World) {
    create(&world, "t", "v int").await;
    world.run("sync --once").await.succeeds();
    for (id, loss) in (40..).zip(["DROP TABLE t", "TRUNCATE t", "DELETE FROM t"]) {
        world.target.execute(loss).await;
        world.source.execute(&format!("INSERT INTO t VALUES ({id})")).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("t").await;
    }

    let sync = world.spawn("sync");
    for (id, loss) in (50..).zip(["TRUNCATE t", "DROP TABLE t"]) {
        world.source.execute(&format!("INSERT INTO t VALUES ({id})")).await;
        world.wait_equal("t").await;
        world.target.execute(loss).await;
        world.wait_equal("t").await;
    }
    sync.stop().await.succeeds();
}

async fn an_adopted_column_keeps_its_attributes_as_it_is_widened(world: World) {
    create(&world, "t", "v varchar(3) NOT NULL DEFAULT 'v'").await;
    let target = "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, updated_at datetime(6),
        v varchar(3) CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci NOT NULL DEFAULT ''' ,' COMMENT 'mine')";
    world.target.execute(target).await;
    world.run("sync --once").await.succeeds();
    world
        .source
        .execute("ALTER TABLE t ALTER id TYPE bigint, ALTER v TYPE varchar(9); INSERT INTO t VALUES (1e12, 'longer')")
        .await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    let table = world.target.value("SHOW CREATE TABLE t").await;
    assert!(table.contains("NOT NULL AUTO_INCREMENT"), "{table}");
    assert!(table.contains("utf8mb4_unicode_ci NOT NULL DEFAULT ''' ,' COMMENT 'mine'"), "{table}");

    world.source.execute("ALTER TABLE t ALTER v TYPE text; INSERT INTO t VALUES (50, repeat('x', 99))").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    assert_eq!(world.target.value("INSERT INTO t (id) VALUES (60); SELECT v FROM t WHERE id = 60").await, "' ,");
}

#[tokio::test]
async fn a_table_that_is_made_anew_with_another_column_has_renamed_none() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY, last text); INSERT INTO t VALUES (1, 'a')").await;
    world.run("sync --once").await.succeeds();
    let anew = "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, n int, last text); INSERT INTO t VALUES (1, 7, 'b')";
    world.source.execute(anew).await;

    assert!(!world.run("check").await.succeeds().stdout.contains("renamed"));
    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
}
