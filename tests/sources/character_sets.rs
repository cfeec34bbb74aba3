//! MySQL and MariaDB values whose text does not tell them from another value.

use crate::support::{Flavor, World, from_both_mysql_sources, on_pairs};

on_pairs!(the_bytes_of_any_character_stay, mysql: MySql -> MySql, mariadb: MariaDb -> MariaDb);
on_pairs!(an_empty_label_never_becomes_another_value, mysql: MySql -> MySql, mariadb: MariaDb -> MariaDb);
from_both_mysql_sources!(keys_that_would_merge_are_parked_and_other_text_is_converted);

async fn the_bytes_of_any_character_stay(world: World) {
    // In each set, the first two codes are one character of Unicode.
    let sets = [
        ("cp932", ["8790", "81E0", "FA5C", "ED40"]),
        ("sjis", ["5C", "815F", "61", "955C"]),
        ("eucjpms", ["ADF0", "A2E2", "61", "A4A2"]),
        ("armscii8", ["A4", "29", "A9", "B2"]),
    ];
    for (set, codes) in sets {
        let rows = codes.map(|code| format!("(x'{code}', x'61{code}', '2020-01-01')")).join(", ");
        let sql = format!(
            "CREATE TABLE {set} (k varchar(9) PRIMARY KEY, v text, updated_at datetime(6), INDEX (updated_at, k))
             CHARSET {set} COLLATE {set}_bin; INSERT INTO {set} VALUES {rows}"
        );
        world.source.execute(&sql).await;
    }
    let sync = async || {
        world.run("sync --once --batch-rows 1").await.succeeds();
        for (set, _) in sets {
            let bytes = format!("SELECT hex(k), hex(v) FROM {set} ORDER BY 1");
            assert_eq!(world.target.lines(&bytes).await, world.source.lines(&bytes).await, "{set}");
        }
    };
    sync().await;

    for (set, [first, second, ..]) in sets {
        let sql = format!(
            "DELETE FROM {set} WHERE hex(k) = '{first}'; UPDATE {set} SET updated_at = NOW(6);
             UPDATE {set} SET v = x'{first}' WHERE hex(k) = '{second}'"
        );
        world.source.execute(&sql).await;
    }
    sync().await;
    world.run("verify").await.succeeds();

    world.target.execute("UPDATE cp932 SET v = x'81E0' WHERE hex(v) = '8790'").await;
    world.run("verify").await.exits_with(3).prints("different in v");
}

async fn keys_that_would_merge_are_parked_and_other_text_is_converted(world: World) {
    let sql = "CREATE TABLE t (k varchar(9) PRIMARY KEY, v text) CHARSET cp932;
        INSERT INTO t VALUES (x'81E0', x'8790'), (x'8790', 'twin'), (x'9F40', 'last');
        CREATE TABLE u (k varchar(9) PRIMARY KEY) CHARSET cp1251 COLLATE cp1251_bin;
        INSERT INTO u VALUES ('?'), (x'98'), (x'ff')";
    world.source.execute(sql).await;

    for _ in 0..2 {
        world.run("sync --once --batch-rows 1").await.exits_with(3).prints("2 rows parked");
    }

    assert_eq!(world.target.lines("SELECT k, v FROM t ORDER BY ascii(k)").await, ["≒|≒", "檗|last"]);
    assert_eq!(world.target.lines("SELECT k FROM u ORDER BY ascii(k)").await, ["?", "я"]);
    world.run("finish").await.exits_with(3);
    world.source.execute("DELETE FROM t WHERE v = 'twin'; DELETE FROM u WHERE hex(k) = '98'").await;
    world.run("finish").await.succeeds();
}

async fn an_empty_label_never_becomes_another_value(world: World) {
    let sql = "SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, one enum('', 'a'), some_of set('', 'a'));
        INSERT INTO t VALUES (1, '', 'a'), (2, 'no such', 'a'), (3, 'a', 3), (4, NULL, 0)";
    world.source.execute(sql).await;

    world.run("sync --once").await.exits_with(3).prints("2 rows parked");

    assert_eq!(world.target.lines("SELECT id, one + 0, some_of + 0 FROM t ORDER BY id").await, ["1|1|2", "4|NULL|0"]);
}

const TYPED_JSON: &str = r#"CREATE TABLE t (id int PRIMARY KEY, doc json); INSERT INTO t VALUES
    (1, '{"at": "2020-01-01", "n": [1, null]}'), (2, json_array(0.21291890726713458e0, 1.10)), (3, NULL),
    (4, json_object('at', json_array(DATE '2020-01-01'))), (5, CAST(TIME '10:00:00' AS JSON)),
    (6, json_array(x'ff')), (7, json_array(0.12345678901234567890123))"#;

#[tokio::test]
async fn json_that_would_lose_a_type_is_parked_in_mysql() {
    let world = World::between(Flavor::MySql, Flavor::MySql).await;
    if world.source.is_mariadb().await {
        return;
    }
    world.source.execute(TYPED_JSON).await;

    world.run("sync --once").await.exits_with(3).prints("4 rows parked");

    let equal = format!("SELECT id FROM t JOIN {}.t s USING (id) WHERE t.doc <=> s.doc ORDER BY id", world.name);
    assert_eq!(world.target.lines(&equal).await, ["1", "2", "3"]);
    assert_eq!(world.target.count("t").await, 3);
    world.config("tables.t.column.doc.type = \"longtext\"");
    world.run("sync --once").await.succeeds();
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn json_with_typed_scalars_arrives_as_its_text_elsewhere() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    if world.source.is_mariadb().await {
        return;
    }
    world.source.execute(TYPED_JSON).await;

    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    world.run("verify").await.succeeds();
}
