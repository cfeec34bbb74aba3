//! Triggers, rules and policies that skip or rewrite what rowtide writes.

use super::{STAMP, TARGET_STAMP, parked_keys, prepare};
use crate::support::{Flavor, Session, World, on_both_targets};

on_both_targets!(
    a_trigger_that_writes_another_synced_table_is_refused,
    an_unseen_trigger_on_a_table_that_rowtide_made_is_seen_through,
    a_rewritten_row_is_parked_whether_or_not_the_trigger_can_be_seen
);

const COLUMNS: &str = "id int PRIMARY KEY, v text, updated_at timestamptz";

async fn forty_rows(world: &World) {
    let source = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text, {STAMP});
         INSERT INTO t SELECT n, 'first', '2020-01-01' FROM generate_series(1, 40) n"
    );
    world.source.execute(&source).await;
}

/// Skips what `v` says to skip, and shouts what it says to shout.
fn meddling_trigger(table: &str) -> String {
    format!(
        "CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF TG_OP = 'DELETE' THEN RETURN CASE WHEN OLD.id <> 9 THEN OLD END; END IF;
             IF NEW.v = 'skip' OR NEW.v = 'skip update' AND TG_OP = 'UPDATE' THEN RETURN NULL; END IF;
             IF NEW.v = 'shout' THEN NEW.v := 'SHOUT'; END IF;
             IF NEW.v = 'move' THEN NEW.id := NEW.id + 1000; END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER meddle BEFORE INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION meddle()"
    )
}

async fn what_a_trigger_skips_or_rewrites_is_parked(world: World, table_with_trigger: &str) {
    forty_rows(&world).await;
    world.target.execute(&meddling_trigger(table_with_trigger)).await;
    world.source.execute("UPDATE t SET v = (ARRAY['skip', 'shout', 'move'])[id] WHERE id <= 3").await;
    let synced = world.run("sync --once --json").await.exits_with(3).json();
    assert_eq!((&synced["tables"][0]["written"], &synced["tables"][0]["stale"]), (&37.into(), &0.into()));
    world.assert_parked("t", &["1:", "2:v", "3:"]).await;

    let changes =
        "UPDATE t SET v = (ARRAY['skip update', 'shout', 'second'])[id - 3], updated_at = now() WHERE id IN (4, 5, 6);
        DELETE FROM t WHERE id IN (8, 9, 10)";
    world.source.execute(changes).await;
    world.run("sync --once").await.exits_with(3);
    assert_eq!(parked_keys(&world, "t").await, ["1", "2", "3", "4", "5", "9"]);
    let held = world.target.lines("SELECT id, v FROM t WHERE id <= 10 ORDER BY id").await;
    assert_eq!(held, ["4|first", "5|first", "6|second", "7|first", "9|first"]);

    world.target.execute(&format!("DROP TRIGGER meddle ON {table_with_trigger}")).await;
    world.run("sync --once").await.succeeds();
    world.assert_parked("t", &[]).await;
}

#[tokio::test]
async fn a_table_s_trigger_is_seen_through() {
    let world = World::on(Flavor::Postgres).await;
    prepare(&world, &format!("CREATE TABLE t ({COLUMNS})")).await;
    what_a_trigger_skips_or_rewrites_is_parked(world, "t").await;
}

#[tokio::test]
async fn a_partition_s_trigger_is_seen_through() {
    let world = World::on(Flavor::Postgres).await;
    let target =
        format!("CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT");
    prepare(&world, &target).await;
    what_a_trigger_skips_or_rewrites_is_parked(world, "part").await;
}

#[tokio::test]
async fn a_skipped_row_is_told_from_an_outranked_one_by_the_table_s_own_version() {
    let world = World::on(Flavor::Postgres).await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, v text, revision int)";
    world.source.execute(&format!("{table}; INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 1), (3, 'a', 1)")).await;
    prepare(&world, &format!("{table}; {}", meddling_trigger("t"))).await;
    world.config("tables.t.version_column = 'revision'");
    world.run("sync --once").await.succeeds();

    world.target.execute("UPDATE t SET v = 'newer', revision = 10 WHERE id = 1").await;
    world.source.execute("UPDATE t SET v = CASE id WHEN 2 THEN 'skip' ELSE 'b' END, revision = 2").await;
    world.run("sync --once").await.exits_with(3);

    assert_eq!(parked_keys(&world, "t").await, ["2"]);
    assert_eq!(world.target.lines("SELECT v FROM t ORDER BY id").await, ["newer", "a", "b"]);
}

#[tokio::test]
async fn a_trigger_that_is_added_under_a_running_sync_is_noticed() {
    let world = World::on(Flavor::Postgres).await;
    forty_rows(&world).await;
    let sync = world.spawn("sync");
    world.wait_equal("t").await;
    world.target.execute(&meddling_trigger("t")).await;
    world.source.execute("INSERT INTO t VALUES (41, 'skip'), (42, 'shout')").await;
    world.target.wait_count("_rowtide_errors", 2).await;

    world.target.execute("DROP TRIGGER meddle ON t").await;
    world.target.wait_count("_rowtide_errors", 0).await;
    world.assert_equal("t").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn what_a_rule_skips_is_parked() {
    let world = World::on(Flavor::Postgres).await;
    forty_rows(&world).await;
    let target = format!(
        "CREATE TABLE t ({COLUMNS});
         CREATE RULE no_insert AS ON INSERT TO t WHERE NEW.id = 1 DO INSTEAD NOTHING;
         CREATE RULE no_update AS ON UPDATE TO t WHERE NEW.id = 2 DO INSTEAD NOTHING;
         CREATE RULE soft_delete AS ON DELETE TO t WHERE OLD.id = 3 DO INSTEAD UPDATE t SET v = 'gone' WHERE id = OLD.id"
    );
    prepare(&world, &target).await;
    world.run("check").await.succeeds().prints("soft_delete");
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["1:"]).await;

    world.source.execute("DELETE FROM t WHERE id IN (3, 4); UPDATE t SET v = 'second', updated_at = now()").await;
    world.run("sync --once").await.exits_with(3);
    assert_eq!(parked_keys(&world, "t").await, ["1", "2", "3"]);
    assert_eq!(
        world.target.lines("SELECT id, v FROM t WHERE id <= 5 ORDER BY id").await,
        ["2|first", "3|first", "5|second"]
    );
}

#[tokio::test]
async fn row_security_stops_the_table() {
    let world = World::on(Flavor::Postgres).await;
    forty_rows(&world).await;
    world.run("sync --once").await.succeeds();
    let policy =
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id > 5)";
    world.target.execute(policy).await;
    world.source.execute("DELETE FROM t WHERE id = 1").await;

    world.run("sync --once").await.exits_with(3).prints("BYPASSRLS");
    assert_ne!(world.run("check").await.prints("BYPASSRLS").code, Some(0));
}

async fn an_unseen_trigger_on_a_table_that_rowtide_made_is_seen_through(world: World) {
    forty_rows(&world).await;
    world.target.execute(&format!("REVOKE TRIGGER ON {0}.* FROM {0}", world.target_name)).await;
    world.run("sync --once").await.succeeds();
    world
        .target
        .execute("CREATE TRIGGER keep BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = IF(NEW.id = 2, OLD.v, NEW.v)")
        .await;
    world.run("check").await.prints("GRANT TRIGGER");

    world.source.execute("UPDATE t SET v = 'second', updated_at = now()").await;

    world.run("sync --once").await.exits_with(3);
    assert_eq!(parked_keys(&world, "t").await, ["2"]);
}

async fn a_rewritten_row_is_parked_whether_or_not_the_trigger_can_be_seen(world: World) {
    forty_rows(&world).await;
    let target = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text, {TARGET_STAMP});
         CREATE TRIGGER shout BEFORE INSERT ON t FOR EACH ROW SET NEW.v = IF(NEW.id IN (1, 41), UPPER(NEW.v), NEW.v);
         CREATE TRIGGER keep BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = IF(NEW.id = 2, OLD.v, NEW.v)"
    );
    world.target.execute(&target).await;
    world.run("sync --once").await.exits_with(3);
    world.assert_parked("t", &["1:v"]).await;

    world.target.execute(&format!("REVOKE TRIGGER ON {0}.* FROM {0}", world.target_name)).await;
    world.source.execute("UPDATE t SET v = 'second', updated_at = now(); INSERT INTO t VALUES (41, 'new')").await;
    world.run("sync --once").await.exits_with(3);
    assert_eq!(parked_keys(&world, "t").await, ["1", "2", "41"]);
    assert_eq!(world.target.count("t WHERE v = 'second'").await, 38);
}

async fn a_trigger_that_writes_another_synced_table_is_refused(world: World) {
    let tables =
        "CREATE TABLE posts (id int PRIMARY KEY, replies int); CREATE TABLE replies (id int PRIMARY KEY, post int)";
    world
        .source
        .execute(&format!("{tables}; INSERT INTO posts VALUES (1, 1); INSERT INTO replies VALUES (1, 1)"))
        .await;
    let count = "UPDATE posts SET replies = replies + 1 WHERE id = NEW.post";
    let trigger = "CREATE TRIGGER counts AFTER INSERT ON replies FOR EACH ROW";
    let trigger = world.flavor.either(
        format!(
            "CREATE FUNCTION counts() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {count}; RETURN NULL; END $$;
             {trigger} EXECUTE FUNCTION counts()"
        ),
        format!("{trigger} {count}"),
    );
    Session::open(&world.target_url).await.execute(tables).await;
    world.target.execute(&trigger).await;

    world.run("check").await.exits_with(3).prints("changes twice");
    world.run("sync --once").await.exits_with(3).logs("changes twice");

    world.run("sync --once --table posts").await.succeeds();
    world.config("[tables.posts]\nexclude_columns = ['replies']");
    world.run("sync --once").await.succeeds();
    world.assert_equal("replies").await;
}

#[tokio::test]
async fn a_postgres_trigger_that_writes_another_synced_table_is_refused() {
    a_trigger_that_writes_another_synced_table_is_refused(World::on(Flavor::Postgres).await).await;
}
