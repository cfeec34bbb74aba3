//! PostgreSQL targets that other tables inherit from.

use super::{STAMP, prepare};
use crate::support::{Flavor, World};

/// Puts each row into the child for its `kind`, which it creates if need be.
const ROUTING: &str = "CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('CREATE TABLE IF NOT EXISTS t_%s (PRIMARY KEY (id), CHECK (kind = %1$s)) INHERITS (t)', NEW.kind);
        EXECUTE format('INSERT INTO t_%s SELECT ($1).*', NEW.kind) USING NEW;
        RETURN NULL;
    END $$;
    CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION route()";

#[tokio::test]
async fn rows_that_a_trigger_routes_to_children_arrive_once() {
    let world = World::on(Flavor::Postgres).await;
    let table = format!("CREATE TABLE t (id int PRIMARY KEY, kind int, price money, tags text[], doc json, {STAMP})");
    let rows = "INSERT INTO t SELECT n, n % 2, n, '{a}', '{}', '2020-01-01' FROM generate_series(1, 60) n";
    world.source.execute(&format!("{table}; {rows}")).await;
    prepare(&world, &format!("{table}; ALTER TABLE t ADD note text; {ROUTING}")).await;
    // Not by a sync, which rightly reads the table again when an older transaction of another test ends.
    let copied = world.run("backfill --json").await.succeeds().json();
    assert_eq!(copied["tables"][0]["written"], 60);
    world.assert_equal("t").await;

    world.target.execute("UPDATE t SET note = 'mine'").await;
    let changes =
        "UPDATE t SET price = 1.5, kind = CASE id WHEN 1 THEN 0 ELSE kind END, updated_at = now() WHERE id < 30;
        DELETE FROM t WHERE id = 40; INSERT INTO t VALUES (61, 2)";
    world.source.execute(changes).await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("t").await;
    assert_eq!(world.target.count("ONLY t").await, 0);
    assert_eq!(world.target.value("SELECT note FROM t_0 WHERE id = 1").await, "mine");
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn adopted_rows_are_updated_in_the_child_where_they_live() {
    let world = World::on(Flavor::Postgres).await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, v text)";
    world.source.execute(&format!("{table}; INSERT INTO t SELECT n, 'new' FROM generate_series(1, 30) n")).await;
    let child = "CREATE TABLE old () INHERITS (t); INSERT INTO old VALUES (1, 'old'), (2, 'old'); INSERT INTO t VALUES (2, 'old')";
    prepare(&world, &format!("{table}; {child}")).await;

    world.run("sync --once --adopt").await.exits_with(3);
    assert!(world.parked("t").await[0].reason.contains("twice"));
    world.target.execute("DELETE FROM ONLY t WHERE id = 2").await;
    world.run("errors retry").await.succeeds();

    world.assert_equal("t").await;
    assert_eq!(world.target.count("old WHERE v = 'new'").await, 2);
}

#[tokio::test]
async fn a_child_that_is_a_target_itself_keeps_its_rows() {
    let world = World::on(Flavor::Postgres).await;
    let tables =
        "CREATE TABLE parent (id int PRIMARY KEY, v text); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent)";
    let rows =
        "INSERT INTO parent VALUES (1, 'parent'), (2, 'parent'); INSERT INTO child VALUES (2, 'child'), (3, 'child')";
    world.source.execute(&format!("{tables}; {rows}")).await;
    prepare(&world, tables).await;
    let all = "SELECT tableoid::regclass::text, id, v FROM parent ORDER BY 1, 2";

    for change in ["SELECT 1", "UPDATE ONLY parent SET v = 'changed'", "DELETE FROM ONLY parent WHERE id = 2"] {
        world.source.execute(change).await;
        world.run("sync --once").await.succeeds();
        assert_eq!(world.target.lines(all).await, world.source.lines(all).await);
    }
    world.run("verify").await.succeeds();
    world.run("remove --yes").await.succeeds();
    assert_eq!(world.target.count("pg_attribute WHERE attname = '_rowtide_version'").await, 0);
}
