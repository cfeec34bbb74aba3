//! Wide tables and large rows.

use crate::support::{Session, World, on_both_targets};

on_both_targets!(
    long_varchars_become_text_where_the_row_would_not_fit,
    a_table_as_wide_as_innodb_allows_is_synced,
    a_table_of_many_texts_parks_only_rows_that_outgrow_a_page,
    values_that_are_sent_in_pieces_arrive_whole,
);

fn columns(count: usize, declared: &str) -> String {
    (1..=count).map(|number| format!(", c{number} {declared}")).collect()
}

async fn long_varchars_become_text_where_the_row_would_not_fit(world: World) {
    let tables = format!(
        "CREATE TABLE two (id int PRIMARY KEY{}); INSERT INTO two VALUES (1, repeat('😀', 9000), repeat('é', 9000));
         CREATE TABLE longest (id int PRIMARY KEY{}); INSERT INTO longest VALUES (1, 'a');
         CREATE TABLE short (id int PRIMARY KEY{}); INSERT INTO short VALUES (1{})",
        columns(2, "varchar(9000)"),
        columns(110, "varchar(10485760)"),
        columns(100, "varchar(60)"),
        ", repeat('😀', 60)".repeat(100),
    );
    world.source.execute(&tables).await;
    world.run("sync --once").await.succeeds();
    for table in ["two", "longest", "short"] {
        world.assert_equal(table).await;
    }
}

async fn a_table_as_wide_as_innodb_allows_is_synced(world: World) {
    let tables = format!(
        "CREATE TABLE t (id int PRIMARY KEY{}); INSERT INTO t SELECT n{} FROM generate_series(1, 25) n;
         CREATE TABLE widest (id int PRIMARY KEY{}); INSERT INTO widest VALUES (1, 2, 3)",
        columns(1015, "int"),
        ", n".repeat(1015),
        columns(1599, "int"),
    );
    world.source.execute(&tables).await;
    world.run("sync --once").await.exits_with(3).prints("allows 1017").prints("exclude_columns");

    world.source.execute("UPDATE t SET c1015 = 0 WHERE id = 2").await;
    world.config("tables.widest.columns = ['c2']");
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    assert_eq!(world.target.value("SELECT * FROM widest").await, "1|3");
}

async fn a_table_of_many_texts_parks_only_rows_that_outgrow_a_page(world: World) {
    let table = format!(
        "CREATE TABLE t (id int PRIMARY KEY{}); INSERT INTO t VALUES (1{}), (2{})",
        columns(440, "text"),
        ", 'short'".repeat(440),
        ", repeat('x', 3000)".repeat(440),
    );
    world.source.execute(&table).await;
    world.run("check").await.succeeds().prints("InnoDB page");
    if !world.target_is_mariadb().await {
        world.run("sync --once").await.exits_with(3).prints("SESSION_VARIABLES_ADMIN");
        world.target.execute(&format!("GRANT SESSION_VARIABLES_ADMIN ON *.* TO {}", world.name)).await;
    }
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["2:"]).await;

    world.reset_target().await;
    world.target.execute(&world.run("schema").await.succeeds().stdout).await;
    world.run("sync --once --no-ddl").await.exits_with(3);
    world.assert_parked("t", &["2:"]).await;
}

/// The text repeats every 11 bytes, so pieces would end within its characters and escapes.
async fn values_that_are_sent_in_pieces_arrive_whole(world: World) {
    let table = r"CREATE TABLE t (id int PRIMARY KEY, words text, bytes bytea, doc jsonb, updated_at timestamptz DEFAULT now());
        INSERT INTO t VALUES (1, repeat('😀''\é_x ', 400000), decode(repeat('00275cff0a', 900000), 'hex')), (2, '', '')";
    world.source.execute(table).await;
    let digests = async |session: &Session, columns: [String; 3]| {
        session.lines(&format!("SELECT {} FROM t ORDER BY id", columns.join(", "))).await
    };
    let in_source = ["convert_to(words, 'UTF8')", "bytes", "convert_to(doc #>> '{}', 'UTF8')"];
    let in_target = ["words", "bytes", "json_unquote(doc)"];
    for change in ["id = id", "words = 'y' || words, bytes = NULL, doc = to_jsonb(repeat('é', 2200000))"] {
        world.source.execute(&format!("UPDATE t SET {change}, updated_at = now() WHERE id = 1")).await;
        world.run("sync --once").await.succeeds();
        assert_eq!(
            digests(&world.source, in_source.map(|value| format!("encode(sha256({value}), 'hex')"))).await,
            digests(&world.target, in_target.map(|value| format!("sha2({value}, 256)"))).await
        );
    }
}

#[tokio::test]
async fn huge_rows_after_narrow_ones_arrive_and_one_past_the_limit_is_parked() {
    let world = World::new().await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, v text, doc jsonb, updated_at timestamptz DEFAULT now());
        INSERT INTO t SELECT generate_series(1, 2000), 'narrow';
        INSERT INTO t SELECT id, repeat(id::text, 500000) FROM generate_series(2001, 2006) id;
        INSERT INTO t VALUES (2007, NULL, to_jsonb(repeat('j', 3000000))), (2008, 'narrow', NULL)";
    world.source.execute(table).await;
    world.run("sync --once --max-row-size 1GB").await.exits_with(2).logs("256MiB");
    world.run("sync --once --max-row-size 2MiB").await.exits_with(3);
    assert!(world.assert_parked("t", &["2007:"]).await[0].reason.contains("raise `max_row_size`"));
    world.run("errors retry").await.succeeds();
    world.assert_equal("t").await;

    world.source.execute("INSERT INTO t VALUES (3000, repeat(repeat('x', 1 << 20), 257)), (3001, 'after')").await;
    world.run("sync --once").await.exits_with(3);
    let parked = world.parked("t").await;
    assert!(parked.len() == 1 && parked[0].key == "3000" && parked[0].reason.contains("256 MiB"), "{parked:?}");
    assert_eq!(world.target.lines("SELECT id FROM t WHERE id >= 3000").await, ["3001"]);
}

#[tokio::test]
async fn a_partitioned_table_is_one_target_table() {
    let world = World::new().await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, updated_at timestamptz DEFAULT now()) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO t SELECT generate_series(1, 30)";
    world.source.execute(table).await;
    world.run("sync --once").await.succeeds();
    world.source.execute("UPDATE t SET id = 50, updated_at = now() WHERE id = 1").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("t").await;
    assert!(world.target.lines("SHOW TABLES").await.iter().all(|table| table == "t" || table.starts_with("_rowtide_")));
}
