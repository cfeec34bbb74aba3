//! What messages hold, and what becomes of those that do not fit.

use std::process::Command;

use serde_json::{Value, json};

use super::Route;
use crate::support::{Flavor, World};

const VALUES: &str = r#"
    CREATE TABLE things (
        id bigint, at timestamptz, price numeric(30, 10), ratio float8, flag boolean, raw bytea, doc jsonb, tags text[],
        day date, note text DEFAULT 'unsaid', PRIMARY KEY (id, at));
    INSERT INTO things VALUES
        (9007199254740993, '2024-02-29 12:00:00.5+00', 12345678901234567890.0000000001, 0.1, true, '\x00ff', '{"n": 9007199254740993}',
         '{"x,y",NULL,""}', '1955-11-05', NULL),
        (2, '2040-01-01 00:00:00+00', 0, -1e300, false, '', 'null', '{}', NULL, ''),
        (3, '1955-01-01 00:00:00+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, E'"😀\\\n')"#;

#[tokio::test]
async fn values_and_explicit_nulls_arrive_exactly_in_both_formats() {
    for (format, flavor) in [("binary", Flavor::MySql), ("JSON", Flavor::MySql), ("json", Flavor::Postgres)] {
        let route = Route::to(flavor).await.with(&format!("format={format}"));
        let world = &route.world;
        world.source.execute(VALUES).await;
        if flavor == Flavor::Postgres {
            let odd = "(4, 'infinity', 'NaN', '-Infinity'), (5, '0044-03-15 BC', 1, 'NaN')";
            world.source.execute(&format!("INSERT INTO things (id, at, price, ratio) VALUES {odd}")).await;
        }
        route.sync().await;
        world.assert_equal("things").await;
        let default = flavor.either("ALTER note SET DEFAULT 'unsaid'", "MODIFY note VARCHAR(20) DEFAULT 'unsaid'");
        world.target.execute(&format!("ALTER TABLE things {default}")).await;
        world.source.execute("UPDATE things SET id = -id, note = NULL").await;
        route.sync().await;
        world.assert_equal("things").await;
        assert_eq!(world.target.count("things WHERE note IS NOT NULL").await, 0);
    }
}

#[tokio::test]
async fn kcat_reads_the_json_format() {
    let route = Route::to(Flavor::MySql).await.with("format=json&partitions=1&topic-config.cleanup.policy=delete");
    let source = &route.world.source;
    source.execute(&format!("{VALUES}; DELETE FROM things WHERE id < 9")).await;
    route.send().await;
    source.execute("UPDATE things SET flag = false").await;
    route.send().await;
    source.execute("DELETE FROM things").await;
    route.sync().await;

    let mut kcat = Command::new("kcat");
    kcat.args(["-C", "-e", "-q", "-b", route.topics.broker(), "-t", &route.topics.name("things"), "-f", "[%k,%s]\n"]);
    let output = kcat.output().expect("kcat, which scripts/test puts on PATH");
    assert!(output.status.success(), "{output:?}");
    let lines: Vec<(Value, Value)> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>().expect("JSON");
    assert_eq!(lines.iter().map(|(_, message)| &message["op"]).collect::<Vec<_>>(), ["r", "u", "d"]);

    let key = json!({"id": 9_007_199_254_740_993_i64, "at": "2024-02-29T12:00:00.5Z"});
    let after = json!({
        "id": key["id"], "at": key["at"], "price": "12345678901234567890.0000000001", "ratio": 0.1, "flag": true, "raw": "AP8=",
        "doc": r#"{"n": 9007199254740993}"#, "tags": r#"{"x,y",NULL,""}"#, "day": "1955-11-05", "note": null,
    });
    assert!(lines.iter().all(|(own, message)| *own == key && message["ts_ms"].is_i64()), "{lines:?}");
    assert_eq!((&lines[0].1["after"], &lines[0].1["source"]["table"]), (&after, &json!("things")));
    assert_eq!((&lines[2].1["before"], &lines[2].1["after"]), (&key, &Value::Null));
}

#[tokio::test]
async fn a_message_that_cannot_be_read_is_parked_with_its_position() {
    let route = Route::synced(Flavor::MySql, "partitions=1", 1).await;
    let (_, sound) = route.topics.messages("items").remove(0);
    let first = route.report("offsets list").await["partitions"]["0"].as_u64().expect("an offset");
    let unknown_shape = [&[1][..], &[0xff; 8], &sound[9..]].concat();
    let faulty: [(&[u8], _); 6] = [
        (b"hello", "format byte"),
        (b"", "empty"),
        (br#"{"op": "u"}"#, "not rowtide's JSON"),
        (&sound[..sound.len() - 1], "cut short"),
        (&unknown_shape, "ffffffffffffffff"),
        (&[0; 300_000], "format byte"),
    ];
    for (value, _) in faulty {
        route.topics.publish("items", Some(value)).await;
    }
    route.topics.publish("items", None).await;
    route.topics.publish("_rowtide_shapes", Some(b"no shape")).await;
    route.world.source.execute("INSERT INTO items VALUES (2, 'later')").await;
    route.send().await;

    route.consume("sync --once").await.exits_with(3);
    route.world.assert_equal("items").await;
    route.consume("errors retry").await.exits_with(3);
    let parked = route.consume("errors list --json").await.succeeds().json();
    assert_eq!(parked["parked"], faulty.len());
    for ((row, (_, reason)), offset) in parked["rows"].as_array().expect("rows").iter().zip(faulty).zip(first..) {
        assert_eq!((&row["key"], &row["attempts"]), (&json!(["partition 0", format!("offset {offset}")]), &json!(2)));
        assert!(row["reason"].as_str().is_some_and(|text| text.contains(reason)), "{row}");
    }
    route.consume("errors drop").await.succeeds();
    route.consume("sync --once").await.succeeds();
}

/// Adds a row that no compression shrinks.
async fn add_noise(world: &World, id: u32, bytes: u32) {
    let noise = format!("SELECT string_agg(decode(md5(n::text), 'hex'), '') FROM generate_series(1, {bytes} / 16) n");
    world.source.execute(&format!("INSERT INTO files VALUES ({id}, ({noise}))")).await;
}

#[tokio::test]
async fn a_row_that_is_too_long_for_the_topic_is_parked_by_its_key() {
    let route = Route::to(Flavor::MySql).await.with("partitions=1");
    let world = &route.world;
    world.source.execute("CREATE TABLE files (id int PRIMARY KEY, body bytea)").await;
    for (id, bytes) in [(1, 200_000), (2, 1_045_000), (3, 1_600_000), (4, 16)] {
        add_noise(world, id, bytes).await;
    }
    route.produce("sync --once").await.exits_with(3);
    let parked = route.produce("errors list --json").await.succeeds().prints("max.message.bytes").json();
    assert_eq!((&parked["parked"], &parked["rows"][0]["key"]), (&json!(1), &json!(["3"])));
    route.consume("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SELECT id FROM files ORDER BY id").await, ["1", "2", "4"]);

    route.topics.configure("files", "max.message.bytes", "2000000").await;
    route.produce("errors retry").await.succeeds();
    route.consume("sync --once").await.succeeds();
    world.assert_equal("files").await;
}

#[tokio::test]
async fn a_topic_with_a_low_limit_gets_batches_that_fit() {
    let route = Route::to(Flavor::MySql).await.with("partitions=1&topic-config.max.message.bytes=50000");
    route.world.source.execute("CREATE TABLE files (id int PRIMARY KEY, body bytea)").await;
    let noise = "SELECT string_agg(decode(md5(id || ' ' || n), 'hex'), '') FROM generate_series(1, 1000) n";
    route.world.source.execute(&format!("INSERT INTO files SELECT id, ({noise}) FROM generate_series(1, 30) id")).await;
    route.sync().await;
    route.world.assert_equal("files").await;
}

#[tokio::test]
async fn a_row_that_the_target_refuses_is_parked_with_its_message() {
    let route = Route::synced(Flavor::MySql, "partitions=1&topic-config.cleanup.policy=delete", 5).await;
    let world = &route.world;
    world.config("[defaults]\ntombstone_retention = '1ms'");
    world.target.execute("ALTER TABLE items MODIFY note VARCHAR(5)").await;
    let parked = async || {
        let list = route.consume("errors list --json").await.succeeds().json();
        list["rows"].as_array().expect("rows").iter().map(|row| row["key"][0].clone()).collect::<Vec<_>>()
    };
    let change = async |sql| {
        world.source.execute(sql).await;
        route.send().await;
        route.consume("sync --once").await.exits_with(3);
    };
    change("INSERT INTO items SELECT id, 'too long' FROM generate_series(6, 8) id").await;
    assert_eq!(parked().await, ["6", "7", "8"]);
    change("UPDATE items SET note = 'fits', updated_at = now() WHERE id = 6; DELETE FROM items WHERE id = 7").await;
    assert_eq!(parked().await, ["8"]);

    // The error table now has the only copy of row 8. Row 9 is too long to keep there.
    route.topics.expire("items").await;
    change("INSERT INTO items VALUES (9, repeat('x', 300000))").await;
    world.target.execute("ALTER TABLE items MODIFY note LONGTEXT").await;
    route.consume("errors retry").await.succeeds();
    world.assert_equal("items").await;
}
