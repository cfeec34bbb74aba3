//! Taking over a table that has rows, and refusing one that is not safe.

use super::{STAMP, TARGET_STAMP, definition};
use crate::support::{Difference, World, on_both_targets};

on_both_targets!(
    adoption_adds_one_hidden_column_and_keeps_the_target_s_own_rows,
    a_source_version_column_guards_writes_and_nothing_is_added,
    unsafe_tables_are_refused_before_anything_is_written,
    check_names_what_a_write_sets_off,
);

async fn adoption_adds_one_hidden_column_and_keeps_the_target_s_own_rows(world: World) {
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text, {STAMP}); CREATE INDEX ON t (v);
        INSERT INTO t SELECT generate_series(1, 40), 'new'"
    );
    world.source.execute(&source).await;
    let target = format!(
        "CREATE TABLE t (ID int PRIMARY KEY, v varchar(20), {TARGET_STAMP}, note varchar(9) DEFAULT 'none');
        INSERT INTO t VALUES (1, 'old', NULL, 'mine'), (99, 'foreign', NULL, 'mine')"
    );
    world.target.execute(&target).await;
    let before = definition(&world, "t").await;

    world.run("check").await.exits_with(3).prints("--adopt");
    world.run("sync --once").await.exits_with(3).prints("--adopt");
    assert_eq!(definition(&world, "t").await, before);

    world.run("sync --once --adopt").await.succeeds().logs("rows that the source lacks");
    let after = definition(&world, "t").await;
    assert_eq!(after.lines().filter(|line| !line.contains("_rowtide_version")).collect::<Vec<_>>().join("\n"), before);

    world.source.execute("DELETE FROM t WHERE id > 2").await;
    world.run("sync --once").await.succeeds();
    let rows = "SELECT id, v, note FROM t ORDER BY id";
    assert_eq!(world.target.lines(rows).await, ["1|new|mine", "2|new|none", "99|foreign|mine"]);
    assert_eq!(world.target.rows("SELECT * FROM t").await[0].len(), 4);
    world.run("verify --repair").await.exits_with(3).prints("99");
    world.run("verify --repair --remove-foreign-rows").await.succeeds();
    assert_eq!(world.target.count("t").await, 2);
}

async fn a_source_version_column_guards_writes_and_nothing_is_added(world: World) {
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, revision int NOT NULL, v text, {STAMP});
        INSERT INTO t SELECT generate_series(1, 30), 5, 'source', '2020-01-01'"
    );
    world.source.execute(&source).await;
    let target = format!(
        "CREATE TABLE t (id int PRIMARY KEY, revision int, v text, {TARGET_STAMP});
        INSERT INTO t VALUES (1, 4, 'older', NULL), (2, 6, 'newer', NULL), (3, NULL, 'unknown', NULL)"
    );
    world.target.execute(&target).await;
    let before = definition(&world, "t").await;
    world.config("[tables.t]\nadopt = true\nversion_column = 'revision'");

    let report = world.run("backfill --json").await.succeeds().json();
    assert_eq!((&report["tables"][0]["written"], &report["tables"][0]["stale"]), (&29.into(), &1.into()));
    let rows = world.target.lines("SELECT revision, v FROM t WHERE id < 5 ORDER BY id").await;
    assert_eq!(rows, ["5|source", "6|newer", "5|source", "5|source"]);

    world
        .source
        .execute("UPDATE t SET revision = 7, v = 'latest', updated_at = now(); DELETE FROM t WHERE id = 4")
        .await;
    world.run("sync --once").await.succeeds();
    assert_eq!(world.differences("t").await, [Difference::Extra { key: "4".into() }]);
    world.run("sync --once --deletes sweep").await.succeeds();
    world.assert_equal("t").await;
    assert_eq!(definition(&world, "t").await, before);
}

async fn unsafe_tables_are_refused_before_anything_is_written(world: World) {
    let exact = if world.target_is_mariadb().await { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
    let id = format!("id varchar(9) COLLATE {exact}");
    let cases = [
        ("(id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v int)".to_owned(), "would merge keys"),
        ("(id varchar(9) COLLATE utf8mb4_bin PRIMARY KEY, v int)".to_owned(), exact),
        (format!("({id}, v int)"), "no primary or unique key"),
        (format!("({id}, v int, PRIMARY KEY (id, v))"), "no primary or unique key"),
        (format!("({id}, v int, PRIMARY KEY (id(3)))"), "no primary or unique key"),
        (format!("({id} PRIMARY KEY, v int) ENGINE=MyISAM"), "ENGINE=InnoDB"),
        (format!("({id} PRIMARY KEY)"), "has no column"),
        (format!("({id} PRIMARY KEY, v int, needed int NOT NULL)"), "without a default"),
    ];
    let mut before = Vec::new();
    for (number, (target, _)) in cases.iter().enumerate() {
        let source =
            format!("CREATE TABLE t{number} (id text PRIMARY KEY, v int); INSERT INTO t{number} VALUES ('a', 1)");
        world.source.execute(&source).await;
        world.target.execute(&format!("CREATE TABLE t{number} {target}")).await;
        before.push(definition(&world, &format!("t{number}")).await);
    }
    world.source.execute("CREATE TABLE sound (id int PRIMARY KEY); INSERT INTO sound VALUES (1)").await;

    for command in ["check --adopt --json", "sync --once --adopt --json"] {
        let report = world.run(command).await.exits_with(3).json();
        for (number, (_, cause)) in cases.iter().enumerate() {
            let (name, mut tables) = (format!("t{number}"), report["tables"].as_array().expect("tables").iter());
            let said = tables.find(|table| table["table"] == format!("public.{name}")).expect("the table").to_string();
            assert!(said.contains(cause), "{said}");
            assert_eq!(definition(&world, &name).await, before[number]);
            assert_eq!(world.target.count(&name).await, 0);
        }
    }
    world.assert_equal("sound").await;
}

#[tokio::test]
async fn a_table_that_another_pipeline_wrote_is_refused() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    world.run("sync --once --name first").await.succeeds();
    world.run("sync --once --name second").await.exits_with(3).prints("\"first\"").prints("--adopt");
}

async fn check_names_what_a_write_sets_off(world: World) {
    let source =
        "CREATE TABLE t (id int PRIMARY KEY, amount numeric, name text, ratio float8, email varchar(9), parent int)";
    world.source.execute(source).await;
    let target =
        "CREATE TABLE t (id int PRIMARY KEY, amount decimal(6,2), name longtext CHARACTER SET utf8mb4 NOT NULL,
            ratio double, email varchar(9) CHARACTER SET utf8mb4, parent int, UNIQUE by_email (email),
            FOREIGN KEY (parent) REFERENCES t (id), touched timestamp NULL ON UPDATE CURRENT_TIMESTAMP);
        CREATE TRIGGER audit AFTER UPDATE ON t FOR EACH ROW SET @changed = 1";
    world.target.execute(target).await;

    let check = world.run("check").await;
    for finding in [
        "triggers (audit) fire on every write",
        "\"touched\" is set ON UPDATE",
        "not every numeric of \"amount\" fits the target's decimal(6,2)",
        "\"name\" is NOT NULL in the target only",
        "NaN or infinity in \"ratio\"",
        "second unique key, \"by_email\"",
        "foreign keys",
    ] {
        check.succeeds().prints(finding);
    }
    check.never_mentions("of \"email\"").never_mentions("of \"name\"");
    assert_eq!(world.target.lines("SHOW TABLES").await, ["t"]);
}
