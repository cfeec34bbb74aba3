//! Which tables are followed, by which keys, and what their offsets are good for.

use crate::items::{CAPTURE_ONLY, capture_once, create_items, more_items_than, synced_items, versions};
use crate::support::{Difference, Proxy, World, on_both_targets};

on_both_targets!(composite_text_and_uuid_keys_are_paged_in_backfill_and_capture);

async fn composite_text_and_uuid_keys_are_paged_in_backfill_and_capture(world: World) {
    let tables = [
        ("pairs", "a int, b text", "a, b", "n % 7 - 3, 'b' || n"),
        ("words", r#"a text COLLATE "und-x-icu""#, "a", r"(ARRAY['e', 'E', 'é', 'e ', '''', '\'])[n % 6 + 1] || n / 6"),
        ("uuids", "a uuid", "a", "md5(n::text)::uuid"),
        ("moments", "a timestamptz, b numeric(8, 2)", "b, a", "to_timestamp(n / 8.0), n % 5 / 2.0"),
    ];
    let fill = |table, values, from| {
        format!("INSERT INTO {table} SELECT {values} FROM generate_series({from}, {from} + 99) n")
    };
    for (table, columns, key, values) in tables {
        let rest = "note text, updated_at timestamptz NOT NULL DEFAULT now()";
        let create = format!("CREATE TABLE {table} ({columns}, {rest}, PRIMARY KEY ({key}))");
        world
            .source
            .execute_fitted(&format!(
                "{create}; CREATE INDEX ON {table} (updated_at, {key}); {}",
                fill(table, values, 0)
            ))
            .await;
    }
    world.run("backfill --batch-rows 17").await.succeeds();
    for (table, _, _, values) in tables {
        world.assert_equal(table).await;
        world
            .source
            .execute(&format!("UPDATE {table} SET note = 'second', updated_at = now(); {}", fill(table, values, 100)))
            .await;
    }

    world.run(&format!("sync --once {CAPTURE_ONLY} --batch-rows 17")).await.succeeds();

    for (table, ..) in tables {
        world.assert_equal(table).await;
    }
}

#[tokio::test]
async fn a_partitioned_table_is_one_table_also_when_partitions_are_added_and_dropped() {
    let world = World::new().await;
    let create =
        "CREATE TABLE events (id int, year int, updated_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (id, year))
            PARTITION BY LIST (year);
        CREATE INDEX ON events (updated_at, id, year);
        CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
        CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
        INSERT INTO events SELECT n, n % 2 + 1 FROM generate_series(1, 50) n";
    world.source.execute(create).await;
    world.run("sync --once --batch-rows 7").await.succeeds();
    assert_eq!(world.target.lines("SHOW TABLES LIKE 'events%'").await, ["events"]);
    world.assert_equal("events").await;

    let rotate = "CREATE TABLE events_3 PARTITION OF events FOR VALUES IN (3);
        UPDATE events SET year = 3, updated_at = now() WHERE id < 20;
        DROP TABLE events_1";
    world.source.execute(rotate).await;
    world.run("sync --once --batch-rows 7").await.succeeds();

    world.assert_equal("events").await;
}

#[tokio::test]
async fn a_table_added_later_is_backfilled_without_touching_the_others() {
    let world = World::new().await;
    synced_items(&world, 10).await;
    let before = versions(&world, "items").await;
    let copy = |table| format!("CREATE TABLE {table} (LIKE items INCLUDING ALL); INSERT INTO {table} TABLE items");

    world.source.execute(&copy("while_stopped")).await;
    let sync = world.spawn("sync");
    world.wait_equal("while_stopped").await;
    world.source.execute(&copy("while_running")).await;
    world.wait_equal("while_running").await;

    sync.stop().await.succeeds();
    assert_eq!(versions(&world, "items").await, before);
}

#[tokio::test]
async fn a_table_without_a_key_can_be_excluded_or_given_one() {
    let world = World::new().await;
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE keyless AS TABLE items").await;

    world.run("sync --once --exclude key*").await.succeeds();
    world.assert_equal("items").await;
    assert_eq!(world.differences("keyless").await, [Difference::NoTable]);

    world.config("[tables.keyless]\nkey = ['note']");
    world.run("sync --once").await.exits_with(3).logs("does not identify rows");
    world.target.execute("DROP TABLE keyless").await;

    world.config("[tables.keyless]\nkey = ['id']");
    world.run("backfill --restart --table keyless").await.succeeds();
    world.source.execute("UPDATE keyless SET note = 'second', updated_at = now() WHERE id = 2").await;
    capture_once(&world).await;
    world.assert_equal("keyless").await;
}

#[tokio::test]
async fn hundreds_of_tables_share_a_few_connections() {
    const TABLES: u32 = 200;
    let world = World::new().await;
    let for_each = |sql: &str| (0..TABLES).map(|number| sql.replace('#', &number.to_string())).collect::<Vec<_>>();
    let create =
        "CREATE TABLE t# (id int PRIMARY KEY, updated_at timestamptz DEFAULT now()); INSERT INTO t# VALUES (#)";
    world.source.execute(&for_each(create).join(";")).await;
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);

    world.rowtide("sync --once --workers 2").source(&source.url).target(&target.url).run().await.succeeds();

    let all = format!("({}) rows_of_all", for_each("SELECT id FROM t# WHERE id = #").join(" UNION ALL "));
    assert_eq!(world.target.count(&all).await, u64::from(TABLES));
    let opened = [source.connections(), target.connections()];
    assert!(opened.iter().all(|connections| *connections <= 20), "{opened:?} connections were opened");
}

#[tokio::test]
async fn a_big_table_s_backfill_does_not_starve_a_small_table() {
    let world = World::new().await;
    create_items(&world, 50_000).await;
    let sync = world.spawn("sync --workers 1 --max-rows-per-second 200");
    more_items_than(&world, 0).await;

    world.source.execute("CREATE TABLE small (LIKE items INCLUDING ALL); INSERT INTO small VALUES (1, 'first')").await;
    world.wait_equal("small").await;
    world.source.execute("UPDATE small SET note = 'second', updated_at = now()").await;
    world.wait_equal("small").await;

    assert!(world.target.count("items").await < 50_000);
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn an_offset_is_not_reused_under_other_settings() {
    let world = World::new().await;
    create_items(&world, 4).await;
    world.source.execute("ALTER TABLE items ADD touched timestamptz NOT NULL DEFAULT now()").await;
    world.config("[tables.items]\nfilter = 'id > 2'");
    capture_once(&world).await;
    let before = versions(&world, "items").await;
    world.source.execute("UPDATE items SET note = 'second', updated_at = now() WHERE id = 4").await;

    for (settings, part) in [
        ("filter = 'id > 2'\ncursor = 'touched'", "cursor"),
        ("filter = 'id > 2'\nkey = ['id', 'touched']", "key"),
        ("filter = 'id <> 3'", "filter"),
    ] {
        world.config(&format!("[tables.items]\n{settings}"));
        world.run("sync --once").await.exits_with(3).logs(&format!("no longer matches: the {part} was"));
        assert_eq!(versions(&world, "items").await, before);
    }

    world.run("backfill --restart").await.succeeds();
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SELECT id, note FROM items ORDER BY id").await, ["1|first", "2|first", "4|second"]);
}

#[tokio::test]
async fn an_offset_is_not_reused_for_another_source_until_it_is_rebound() {
    let (world, other) = (World::new().await, World::new().await);
    synced_items(&world, 3).await;
    create_items(&other, 2).await;
    other.source.execute("UPDATE items SET note = 'other'").await;
    let from_other = async |arguments| world.rowtide(arguments).source(&other.source_url).run().await;

    from_other("sync --once").await.exits_with(3).logs("another source database");
    world.assert_equal("items").await;

    from_other("offsets rebind").await.succeeds();
    from_other("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SELECT id, note FROM items ORDER BY id").await, ["1|other", "2|other"]);
}

#[tokio::test]
async fn a_table_that_appears_later_may_not_take_another_s_target() {
    let world = World::new().await;
    synced_items(&world, 3).await;
    let mut sync = world.spawn("sync --table *.items");
    world.source.execute("INSERT INTO items VALUES (4, 'new')").await;
    world.wait_equal("items").await;

    let twin = "CREATE SCHEMA other; CREATE TABLE other.items (LIKE items INCLUDING ALL)";
    world.source.execute(&format!("{twin}; INSERT INTO other.items VALUES (1, 'other')")).await;

    sync.wait_for_log("would share the target table").await;
    sync.stop().await.succeeds();
    world.assert_equal("items").await;
}
