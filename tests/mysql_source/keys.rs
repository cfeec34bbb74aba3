//! Keys of any type are paged, looked up and deleted by.

use super::into_every_target;
use crate::support::{Flavor, World};

into_every_target!(a_key_may_have_any_type, a_key_that_changes_only_its_case_is_replaced);

#[rustfmt::skip]
const KEYS: &[(&str, [&str; 4])] = &[
    ("bigint unsigned", ["18446744073709551615", "18446744073709551614", "0", "9223372036854775808"]),
    ("int(6) zerofill", ["7", "0", "10", "100"]),
    ("decimal(30,10)", ["10000000000000000000.0000000001", "10000000000000000000", "-0.5", "0"]),
    ("float", ["0.1", "1.0000001", "1", "-3e38"]),
    ("double", ["0.1", "0.30000000000000004e0", "0.3", "1e300"]),
    ("bit(64)", ["18446744073709551615", "48", "0", "9223372036854775808"]),
    ("year", ["0", "2000", "1901", "2155"]),
    ("date", ["'2020-01-01'", "'0001-01-01'", "'9999-12-31'", "'2020-01-02'"]),
    ("time(3)", ["'-00:00:00.5'", "'100:00:00'", "'20:00:00'", "'-838:59:59'"]),
    ("datetime(6)", ["'2020-01-01 00:00:00.000001'", "'2020-01-01'", "'2020-01-01 00:00:10'", "'1000-01-01'"]),
    ("timestamp(1) DEFAULT '2000-01-01'", ["'2020-10-25 00:30:00'", "'2020-10-25 01:30:00'", "'2020-01-01 00:00:00.5'", "'2038-01-01'"]),
    ("enum('z','10','a','2')", ["'a'", "'z'", "'2'", "'10'"]),
    ("set('z','a')", ["'a'", "'z,a'", "''", "'z'"]),
    ("char(3)", ["'a'", "'B'", "''", "'c d'"]),
    ("varchar(9) CHARACTER SET latin1", ["'ä'", "'Z'", "'å'", r"'''\\'"]),
    ("varchar(9) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", ["'e'", "'E'", "'é'", "'🌊'"]),
    ("varchar(9) CHARACTER SET utf16", ["'b'", "'A'", "'潮'", "'0'"]),
    ("binary(2)", ["x'00'", "x'ff'", "x'0001'", "x'20'"]),
    ("varbinary(4)", ["x'61'", "x'6100'", "x'6120'", "''"]),
];

async fn a_key_may_have_any_type(world: World) {
    let long = ["'b'", "'d'", "'a'", "'c'"].map(|end| format!("concat(repeat('x', 1500), {end})"));
    let keys = KEYS.iter().map(|(declared, values)| (*declared, "k", values.map(String::from)));
    // Longer than the servers sort by default. Between MySQL and MariaDB it becomes utf8mb4, and too long for a key.
    let long = Some(("text CHARACTER SET latin1", "k(2000)", long))
        .filter(|_| [Flavor::Postgres, world.source_flavor].contains(&world.flavor));
    let keys: Vec<_> = keys.chain(long).collect();
    for (table, (declared, part, values)) in keys.iter().enumerate() {
        let rows: Vec<_> = values.iter().enumerate().map(|(n, key)| format!("({key}, {n}, '2020-01-01')")).collect();
        let sql = format!(
            "CREATE TABLE t{table} (k {declared} NOT NULL, n int, updated_at datetime(6), PRIMARY KEY ({part}),
                                    INDEX (updated_at, {part}));
             INSERT INTO t{table} VALUES {}",
            rows.join(", ")
        );
        world.source.execute(&sql).await;
    }
    let sync = async || {
        world.run("sync --once --batch-rows 1").await.succeeds();
        for table in 0..keys.len() {
            world.assert_equal(&format!("t{table}")).await;
        }
    };
    sync().await;

    for table in 0..keys.len() {
        let sql = format!("DELETE FROM t{table} WHERE n = 0; UPDATE t{table} SET n = -n, updated_at = NOW(6)");
        world.source.execute(&sql).await;
    }
    sync().await;
    world.run("verify").await.succeeds();
}

async fn a_key_that_changes_only_its_case_is_replaced(world: World) {
    let sql =
        "CREATE TABLE t (k varchar(9) COLLATE utf8mb4_general_ci, n int, updated_at datetime(6), PRIMARY KEY (k, n));
               INSERT INTO t VALUES ('ada', 1, '2020-01-01'), ('Bob', 1, '2020-01-01'), ('eve', 2, '2020-01-01')";
    world.source.execute(sql).await;
    world.run("sync --once").await.succeeds();

    world.source.execute("UPDATE t SET k = upper(k), updated_at = NOW(6) WHERE n = 1").await;
    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT k FROM t ORDER BY k").await, ["ADA", "BOB", "eve"]);
    world.run("verify").await.succeeds();
}
