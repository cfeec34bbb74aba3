//! Cursors of each type and precision, in each zone, and stamps that no pass reaches.

use crate::items::{CAPTURE_ONLY, capture_once, more_items_than, synced_items};
use crate::support::{OwnServers, World, eventually};

async fn create_stamped(world: &World, cursor: &str) {
    let table = format!("CREATE TABLE items (id int PRIMARY KEY, note text, updated_at {cursor})");
    world.source.execute(&format!("{table}; CREATE INDEX ON items (updated_at, id)")).await;
}

#[tokio::test]
async fn timestamp_timestamptz_and_date_cursors_are_followed_in_the_database_s_zone() {
    let world = World::new().await;
    let zone = "America/Los_Angeles";
    world
        .source
        .execute(&format!("ALTER DATABASE {} SET timezone = '{zone}'; SET timezone = '{zone}'", world.name))
        .await;
    let tables = [("zoned", "timestamptz"), ("local", "timestamp"), ("millis", "timestamp(3)"), ("daily", "date")];
    for (table, cursor) in tables {
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, note text, updated_at {cursor} NOT NULL)");
        world.source.execute(&format!("{create}; INSERT INTO {table} VALUES (1, 'first', '2020-01-01')")).await;
    }
    capture_once(&world).await;

    for (table, _) in tables {
        let update = format!("UPDATE {table} SET note = 'second', updated_at = now()");
        world.source.execute(&format!("{update}; INSERT INTO {table} VALUES (2, 'new', now())")).await;
    }
    capture_once(&world).await;

    world.source.execute("SET timezone = 'UTC'").await;
    for (table, _) in tables {
        world.assert_equal(table).await;
    }
}

#[tokio::test]
async fn a_zoneless_cursor_is_followed_in_the_server_s_zone_however_that_is_spelt() {
    let servers = OwnServers::new();
    let server = servers.start("postgres").await;
    let world = servers.world(&server, &server).await;
    create_stamped(&world, "timestamp NOT NULL").await;
    world.source.execute("INSERT INTO items VALUES (1, 'first', '2020-01-01')").await;
    capture_once(&world).await;

    let on_server = ["America/New_York", "+03:00", "<-07>7", "WIN9SUM"].map(|zone| ("SYSTEM".to_owned(), zone));
    let on_database = ["+02:00", "-6", "asia/tokyo"].map(|zone| (format!("DATABASE {}", world.name), zone));
    for (scope, zone) in on_server.into_iter().chain(on_database) {
        let offset = "SELECT extract(timezone FROM now())";
        let expected = world.source.value(&format!("SET LOCAL timezone = '{zone}'; {offset}")).await;
        world.source.execute(&format!("ALTER {scope} SET timezone = '{zone}'")).await;
        world.source.execute("SELECT pg_reload_conf()").await;
        // psql, unlike the tests' own sessions, leaves the zone to the server.
        let psql = |sql: &str| world.psql().env_remove("PGTZ").args(["-Atc", sql]).output().expect("psql runs").stdout;
        eventually("the zone is the default", async || psql(offset).trim_ascii() == expected.as_bytes()).await;
        // This run compares the table, so only capture can bring the update.
        capture_once(&world).await;
        psql(&format!("UPDATE items SET note = '{zone}', updated_at = now()"));

        capture_once(&world).await;

        assert_eq!(world.target.value("SELECT note FROM items").await, zone);
    }

    let in_a_former_zone = "UPDATE items SET note = 'old session', updated_at = now() AT TIME ZONE 'America/New_York'";
    world.source.execute(in_a_former_zone).await;
    capture_once(&world).await;
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_default_zone_that_cannot_be_read_is_a_finding() {
    const UNREAD: &str = "default time zone cannot be read";
    let world = World::new().await;
    create_stamped(&world, "timestamp NOT NULL").await;
    world.run("check").await.succeeds().never_mentions(UNREAD);

    // The account's own setting hides the server's from it.
    world.source.execute(&format!("ALTER ROLE {0} IN DATABASE {0} SET timezone = 'UTC'", world.name)).await;

    world.run("check").await.succeeds().prints(UNREAD);
    world.config("[defaults]\ncursor_zone = 'UTC'");
    world.run("check").await.succeeds().never_mentions(UNREAD);
    world.config("");
    world.run("sync --once").await.succeeds().logs(UNREAD);
}

#[tokio::test]
async fn instants_are_kept_when_server_session_and_process_are_in_three_zones() {
    let world = World::new().await;
    world.source.execute(&format!("ALTER ROLE {} SET timezone = 'Asia/Kathmandu'", world.name)).await;
    world.source.execute("CREATE TABLE items (id int PRIMARY KEY, due timestamptz, updated_at timestamptz)").await;
    capture_once(&world).await;

    let writer = world.source_session().await;
    writer.execute("SET timezone = 'America/Denver'").await;
    writer.execute("INSERT INTO items VALUES (1, '2024-07-01 06:00:00', now())").await;
    capture_once(&world).await;

    assert_eq!(world.target.value("SELECT due FROM items").await, "2024-07-01 12:00:00.000000");
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_zoneless_cursor_is_followed_across_both_clock_changes() {
    let world = World::new().await;
    create_stamped(&world, "timestamp NOT NULL").await;
    // A POSIX zone in which it is about noon, and whose summer time begins in 2 s and lasts 2 s.
    let rule = "WITH clock AS (SELECT date_trunc('second', now()) AS t, extract(hour FROM now())::int - 12 AS behind)
        SELECT t + interval '4 s', format('WIN%sSUM,%2$s/%3$s,%2$s/%4$s', behind, extract(doy FROM t) - 1,
            (t + make_interval(hours => -behind, secs => 2))::time, (t + make_interval(hours => 1 - behind, \
            secs => 4))::time)
        FROM clock";
    let rule = world.source.value(rule).await;
    let (winter, zone) = rule.split_once('|').unwrap();
    world.config(&format!("[tables.items]\ncursor_zone = '{zone}'"));
    let sync = world.spawn(&format!("sync {CAPTURE_ONLY}"));

    let mut id = 0;
    eventually("winter is back", async || {
        id += 1;
        let write = format!(
            "INSERT INTO items SELECT id, 'write {id}', now() AT TIME ZONE '{zone}' FROM unnest(ARRAY[0, {id}]) id
             ON CONFLICT (id) DO UPDATE SET note = excluded.note, updated_at = excluded.updated_at;
             SELECT now() > timestamptz '{winter}' + interval '0.5 s'"
        );
        world.source.value(&write).await == "t"
    })
    .await;

    world.wait_equal("items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_lower_key_and_an_update_arrive_within_the_second_of_the_last_poll() {
    let world = World::new().await;
    create_stamped(&world, "timestamptz(0) NOT NULL").await;
    capture_once(&world).await;
    // Begun now, so that it stamps this second however long the poll takes.
    let same_second = world.begin("SELECT 1").await;
    let second = same_second.value("SELECT date_trunc('second', now())").await;
    world.source.execute(&format!("INSERT INTO items VALUES (5, 'first', '{second}')")).await;
    world.run("sync --once --lag 0").await.succeeds();
    world.assert_equal("items").await;

    let writes =
        format!("INSERT INTO items VALUES (1, 'lower', '{second}'); UPDATE items SET note = 'second' WHERE id = 5");
    same_second.execute(&format!("{writes}; COMMIT")).await;
    world.run("sync --once --lag 0").await.succeeds();

    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_stamp_that_is_rounded_up_past_the_clock_arrives() {
    let world = World::new().await;
    create_stamped(&world, "timestamptz(0) NOT NULL").await;
    capture_once(&world).await;
    for id in 1..=3 {
        world.source.execute(&format!("INSERT INTO items VALUES ({id}, 'new', now() + interval '0.499 s')")).await;
        world.run("sync --once --lag 0").await.succeeds();
        world.assert_equal("items").await;
    }
}

#[tokio::test]
async fn stamps_under_a_millisecond_apart_survive_a_restart_between_pages() {
    let world = World::new().await;
    synced_items(&world, 0).await;
    let close = "SELECT 5 - n, 'close', now() + n * interval '800 microseconds' FROM generate_series(1, 4) n";
    world.source.execute(&format!("INSERT INTO items {close}")).await;

    let mut rows = 0;
    while rows < 4 {
        let sync = world.spawn(&format!("sync {CAPTURE_ONLY} --batch-rows 1 --max-rows-per-second 1"));
        more_items_than(&world, rows).await;
        sync.stop().await.succeeds();
        rows = world.target.count("items").await;
    }

    world.run("sync --once --batch-rows 1 --lag 1h").await.succeeds();
    world.assert_equal("items").await;
}

const STRAY_STAMPS: [&str; 4] = [
    "INSERT INTO items VALUES (1, 'unstamped', NULL), (2, 'future', '2099-01-01')",
    "UPDATE items SET note = 'changed'; INSERT INTO items VALUES (4, 'ordinary', now())",
    "UPDATE items SET note = 'corrected', updated_at = now() WHERE id = 2",
    "UPDATE items SET note = 'later', updated_at = now()",
];

#[tokio::test]
async fn null_and_future_stamps_arrive_with_each_single_run() {
    let world = World::new().await;
    create_stamped(&world, "timestamptz").await;
    capture_once(&world).await;
    for sql in STRAY_STAMPS {
        world.source.execute(sql).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("items").await;
    }
}

#[tokio::test]
async fn null_and_future_stamps_arrive_while_following() {
    let world = World::new().await;
    create_stamped(&world, "timestamptz").await;
    world.config("[defaults]\nsweep_every = '200ms'");
    capture_once(&world).await;
    let sync = world.spawn("sync");
    for sql in STRAY_STAMPS {
        world.source.execute(sql).await;
        world.wait_equal("items").await;
    }
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_clock_that_is_found_behind_the_offset_hides_no_row() {
    let world = World::new().await;
    synced_items(&world, 2).await;
    // What a run would have left while the source's clock was a day ahead.
    let (day, time) = (86_400_000_000_i64, "'$.offset.polled.sample.time'");
    let later = format!("JSON_SET(state, {time}, CAST(JSON_EXTRACT(state, {time}) AS SIGNED) + {day})");
    world.target.execute(&format!("UPDATE _rowtide_tables SET state = {later}")).await;
    world.target.execute(&format!("UPDATE items SET _rowtide_version = _rowtide_version + {day}")).await;
    world
        .source
        .execute("UPDATE items SET note = 'second', updated_at = now(); INSERT INTO items VALUES (3, 'new')")
        .await;

    world.run("sync --once").await.succeeds().logs("clock is behind the offset");

    world.assert_equal("items").await;
}
