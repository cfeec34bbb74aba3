//! Settings that choose names, types and what becomes of a value that does not fit.

use crate::support::{World, on_both_targets};

on_both_targets!(
    another_type_holds_what_the_default_cannot,
    misfit_rules_change_only_the_values_that_do_not_fit,
    source_indexes_are_carried_over_as_plain_ones,
    the_null_rule_covers_what_only_the_server_refuses,
    a_changed_type_or_rule_lets_parked_rows_in,
);

#[tokio::test]
async fn tables_and_columns_are_renamed_and_left_out() {
    let world = World::new().await;
    let tables = "CREATE TABLE a (id int PRIMARY KEY, name text, secret text); INSERT INTO a VALUES (1, 'Ada', 'x');
        CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b TABLE a";
    world.source.execute(tables).await;
    world.config(
        "[tables.a]\ntarget = 'people'\nexclude_columns = ['secret']\ncolumn.id.target = 'person'\n\
         [tables.b]\ncolumns = ['name']",
    );
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.value("SELECT *, person FROM people").await, "1|Ada|1");
    assert_eq!(world.target.value("SELECT * FROM b").await, "1|Ada");
    world.run("verify").await.succeeds();
}

async fn another_type_holds_what_the_default_cannot(world: World) {
    let table = "CREATE TABLE t (id uuid PRIMARY KEY, n numeric, at timestamptz, doc jsonb, price numeric);
        INSERT INTO t VALUES ('00112233-4455-6677-8899-aabbccddeeff', 'NaN', 'infinity', \
        '[0.12345678901234567890123]', 1.5),
                             ('00000000-0000-0000-0000-000000000000', 1, now(), '1', 1.505)";
    world.source.execute(table).await;
    world.config(
        "[tables.t.column]\nid.type = 'BINARY(16)'\nn.type = 'TEXT'\nat.type = 'varchar(40)'\ndoc.type = 'LONGTEXT'\n\
         price.type = 'DECIMAL(12,2)'",
    );
    world.run("sync --once").await.exits_with(3);
    let row = world.target.value("SELECT HEX(id), n, at, doc, price FROM t").await;
    assert_eq!(row, "00112233445566778899AABBCCDDEEFF|NaN|infinity|[0.12345678901234567890123]|1.50");
    assert_eq!(world.parked("t").await[0].column, "price");

    world.source.execute("UPDATE t SET price = 2").await;
    world.run("sync --once").await.succeeds();
    world.run("verify").await.succeeds();
}

async fn misfit_rules_change_only_the_values_that_do_not_fit(world: World) {
    let rows = |first: u32| {
        format!(
            "VALUES ({first} + 1, 1.5, 0.5, '2020-01-01', 'abc', '[1]'),
             ({first} + 2, 1e70, '-Infinity', 'infinity', 'abcdé', '[2]'),
             ({first} + 3, 1.239, 1, '0044-03-15 BC', 'a', '[3]'),
             ({first} + 4, 'NaN', 1, '2020-01-01', 'a', (repeat('[', 200) || repeat(']', 200))::jsonb)"
        )
    };
    let mut config = String::new();
    for (table, rule) in [("nulled", "null"), ("clamped", "clamp")] {
        let create = format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, n numeric NOT NULL, f float8, d date, s text, j jsonb);
             INSERT INTO {table} SELECT generate_series(100, 130), 0; INSERT INTO {table} {}",
            rows(0)
        );
        world.source.execute(&create).await;
        config += &format!("[tables.{table}.column]\nn.type = 'decimal(4,2)'\ns.type = 'varchar(3)'\n");
        config.extend(["n", "f", "d", "s", "j"].map(|column| format!("{column}.misfit = '{rule}'\n")));
    }
    world.config(&config);
    world.run("sync --once").await.exits_with(3);
    world.source.execute(&format!("INSERT INTO nulled {0}; INSERT INTO clamped {0}", rows(10))).await;
    world.run("sync --once").await.exits_with(3);

    for first in [0, 10] {
        let values =
            |table| format!("SELECT n, f, d, s, j FROM {table} WHERE id - {first} BETWEEN 1 AND 4 ORDER BY id");
        let fitting = "1.50|0.5|2020-01-01|abc|[1]";
        assert_eq!(
            world.target.lines(&values("nulled")).await,
            [fitting, "NULL|NULL|NULL|NULL|[2]", "NULL|1|NULL|a|[3]", "NULL|1|2020-01-01|a|NULL"]
        );
        assert_eq!(
            world.target.lines(&values("clamped")).await,
            [fitting, "99.99|-1.7976931348623157e308|9999-12-31|abc|[2]", "1.23|1|0001-01-01|a|[3]"]
        );
    }
    let parked: Vec<_> = world.parked("clamped").await.into_iter().map(|row| row.key).collect();
    assert_eq!(parked, ["4", "14"], "NaN has no nearest number");
    world.run("verify --table nulled").await.succeeds();
}

#[tokio::test]
async fn a_key_takes_no_misfit_rule_and_a_wrong_type_is_named() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id numeric PRIMARY KEY, v int)").await;
    world.config("tables.t.column.id.misfit = 'clamp'");
    world.run("sync --once").await.exits_with(2).logs("could merge");
    world.config("tables.t.column.v.type = 'NUMBERS'");
    world.run("sync --once").await.exits_with(3).prints("NUMBERS").prints("`type`");
    world.config("tables.t.column.v.type = 'bigint unsigned'");
    world.run("sync --once").await.succeeds();
}

async fn source_indexes_are_carried_over_as_plain_ones(world: World) {
    let table = "CREATE TABLE t (id int PRIMARY KEY, email text, a int, b varchar(2000), u uuid, doc jsonb);
        CREATE UNIQUE INDEX by_email ON t (email); CREATE INDEX by_three ON t (a, b, u); CREATE INDEX by_doc ON t (doc);
        CREATE INDEX \"BY_EMAIL\" ON t (u);
        CREATE INDEX by_lower ON t (lower(email)); CREATE INDEX by_part ON t (a) WHERE a > 0;
        INSERT INTO t VALUES (1, 'a@example.com')";
    world.source.execute(table).await;
    let indexes = "SELECT index_name, non_unique, column_name, sub_part FROM information_schema.statistics
        WHERE table_schema = DATABASE() AND table_name = 't' AND index_name <> 'PRIMARY' ORDER BY 1, seq_in_index";

    world.run("sync --once").await.succeeds();
    let carried =
        ["BY_EMAIL|1|u|NULL", "by_email_2|1|email|191", "by_three|1|a|NULL", "by_three|1|b|191", "by_three|1|u|NULL"];
    assert_eq!(world.target.lines(indexes).await, carried);

    world.reset_target().await;
    world.run("sync --once --indexes none").await.succeeds();
    assert!(world.target.lines(indexes).await.is_empty());
}

async fn the_null_rule_covers_what_only_the_server_refuses(world: World) {
    let table =
        "CREATE TABLE t (id int PRIMARY KEY, n text, e text, l text); INSERT INTO t SELECT generate_series(11, 40);
        INSERT INTO t VALUES (1, '7', 'on', 'é'), (2, 'seven', 'ON', '😀'), (3, '07', 'of', 'x')";
    world.source.execute(table).await;
    world.config(
        r#"[tables.t.column]
        n = { type = "int", misfit = "null" }
        e = { type = "enum('on', 'off') COLLATE utf8mb4_general_ci", misfit = "null" }
        l = { type = "varchar(3) CHARACTER SET latin1", misfit = "null" }"#,
    );
    world.run("sync --once").await.succeeds();
    let rows = world.target.lines("SELECT * FROM t WHERE id < 4 ORDER BY id").await;
    assert_eq!(rows, ["1|7|on|é", "2|NULL|NULL|NULL", "3|NULL|NULL|x"]);
    world.run("verify").await.succeeds();
}

async fn a_changed_type_or_rule_lets_parked_rows_in(world: World) {
    let table = "CREATE TABLE t (id int PRIMARY KEY, n numeric NOT NULL, d date NOT NULL, updated_at timestamptz);
        CREATE INDEX ON t (n); INSERT INTO t SELECT generate_series(1, 30), 'NaN', 'infinity', '2020-01-01'";
    world.source.execute(table).await;
    world.run("sync --once").await.exits_with(3).prints("30 rows parked");
    world.config("[tables.t.column]\nn.type = 'TEXT'\nd.misfit = 'null'");
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.count("t WHERE n = 'NaN' AND d IS NULL").await, 30);
}

#[tokio::test]
async fn a_narrower_type_names_the_stored_rows_that_no_longer_fit() {
    let world = World::new().await;
    world
        .source
        .execute("CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 1.5), (2, 1.255)")
        .await;
    world.run("sync --once").await.succeeds();
    world.config("tables.t.column.n.type = 'decimal(4,2)'");
    world.run("sync --once").await.exits_with(3);
    assert_eq!(world.parked("t").await.iter().map(|row| &row.key).collect::<Vec<_>>(), ["2"]);
}
