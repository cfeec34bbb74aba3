//! A server's own settings and limits change no value, and hide no difference.

use crate::support::{Flavor, World};

#[tokio::test]
async fn postgres_reads_arrays_and_xml_as_they_were_printed() {
    let world = World::on(Flavor::Postgres).await;
    let database = format!("ALTER DATABASE {}", world.target_name);
    world.target.execute(&format!("{database} SET array_nulls = off; {database} SET xmloption = document")).await;
    let table =
        "CREATE TABLE t (id int PRIMARY KEY, words text[], part xml); INSERT INTO t VALUES (1, '{NULL}', 'a<b/>')";
    world.source.execute(table).await;

    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT words::text, part::text FROM t").await, ["{NULL}|a<b/>"]);
}

#[tokio::test]
async fn postgres_has_a_batch_on_disk_before_it_counts_as_written() {
    let world = World::on(Flavor::Postgres).await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY)").await;
    world.run("sync --once").await.succeeds();
    world.target.execute("ALTER TABLE t ADD committed text DEFAULT current_setting('synchronous_commit')").await;
    world.target.execute(&format!("ALTER DATABASE {} SET synchronous_commit = off", world.target_name)).await;
    world.source.execute("INSERT INTO t VALUES (1)").await;

    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT committed FROM t").await, ["local"]);
}

#[tokio::test]
async fn text_that_outgrows_a_packet_as_utf8_arrives_whole() {
    let world = World::between(Flavor::MariaDb, Flavor::Postgres).await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, words longtext CHARACTER SET cp1251);
        INSERT INTO t VALUES (1, repeat(_cp1251 x'88', @@max_allowed_packet DIV 3 + 1))";
    world.source.execute(table).await;

    world.run("sync --once").await.succeeds();

    let length = world.source.value("SELECT char_length(words) FROM t").await;
    assert_eq!(world.target.lines("SELECT length(words), left(words, 1) FROM t").await, [format!("{length}|€")]);
}

#[tokio::test]
async fn rows_that_outgrow_a_packet_are_still_compared() {
    let world = World::between(Flavor::MariaDb, Flavor::MariaDb).await;
    world
        .source
        .execute("CREATE TABLE t (id int PRIMARY KEY, a longtext, b longtext, n int); INSERT INTO t (id) VALUES (1)")
        .await;
    world.run("sync --once").await.succeeds();
    let swell = "UPDATE t SET a = repeat('x', @@max_allowed_packet DIV 2), b = a";
    world.source.execute(&format!("{swell}, n = 1")).await;
    world.target.execute(&format!("{swell}, n = 2")).await;

    world.run("verify").await.exits_with(3);
}

#[tokio::test]
async fn a_created_timestamp_does_not_set_itself_under_old_mariadb_s_default() {
    let world = World::on(Flavor::MariaDb).await;
    let _old = world.set_global("explicit_defaults_for_timestamp", "0").await;
    world
        .source
        .execute("CREATE TABLE t (id int PRIMARY KEY, at timestamp NOT NULL); INSERT INTO t VALUES (1, '2001-02-03')")
        .await;
    world.config("[tables.t]\ncolumn.at.type = 'TIMESTAMP(6)'");
    world.run("sync --once").await.succeeds();

    world.target.execute("UPDATE t SET id = 2").await;

    assert_eq!(world.target.lines("SELECT year(at) FROM t").await, ["2001"]);
}

#[tokio::test]
async fn json_too_deep_for_postgres_parks_only_its_row() {
    let world = World::on(Flavor::Postgres).await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, doc text);
        INSERT INTO t VALUES (1, '[]'), (2, repeat('[', 100000) || repeat(']', 100000))";
    world.source.execute(table).await;
    world.config("[tables.t]\ncolumn.doc.type = 'json'");

    world.run("sync --once").await.exits_with(3);

    assert_eq!(world.target.lines("SELECT id FROM t").await, ["1"]);
    assert_eq!(world.parked("t").await.len(), 1);
}

#[tokio::test]
async fn a_value_too_long_for_a_functional_index_parks_only_its_row() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY, words text)").await;
    world.run("sync --once").await.succeeds();
    if world.target_is_mariadb().await {
        world.target.execute("ALTER TABLE t ADD short char(3) AS (words) STORED").await;
    } else {
        world.target.execute("CREATE INDEX short ON t ((CAST(words AS char(3))))").await;
    }
    world.source.execute("INSERT INTO t VALUES (1, 'abc'), (2, 'abcd')").await;

    world.run("sync --once").await.exits_with(3);

    assert_eq!(world.target.lines("SELECT id FROM t").await, ["1"]);
    assert_eq!(world.parked("t").await.len(), 1);
}
