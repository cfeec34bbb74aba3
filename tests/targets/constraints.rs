//! Second unique keys and foreign keys in the target.

use super::{STAMP, TARGET_STAMP};
use crate::support::{Proxy, World, on_both_targets};

on_both_targets!(
    a_unique_value_that_a_stale_row_holds_overwrites_nothing,
    swapped_unique_values_converge,
    a_swap_that_a_foreign_key_forbids_is_parked,
    children_that_arrive_first_wait_for_their_parents,
    no_cascade_removes_a_live_row,
    a_long_chain_of_unique_values_moves_up,
);

async fn users(world: &World) {
    let source = format!(
        "CREATE TABLE users (id int PRIMARY KEY, email text, {STAMP});
        INSERT INTO users SELECT id, 'user' || id, '2020-01-01' FROM generate_series(1, 30) id"
    );
    world.source.execute(&source).await;
    let target =
        format!("CREATE TABLE users (id int PRIMARY KEY, email varchar(20) UNIQUE, {TARGET_STAMP}, note text)");
    world.target.execute(&target).await;
    world.run("sync --once").await.succeeds();
}

async fn a_unique_value_that_a_stale_row_holds_overwrites_nothing(world: World) {
    users(&world).await;
    world.source.execute("DELETE FROM users WHERE id = 1; INSERT INTO users VALUES (50, 'user1')").await;
    world.run("sync --once --deletes off").await.exits_with(3);
    assert_eq!(world.target.value("SELECT id, YEAR(updated_at) FROM users WHERE email = 'user1'").await, "1|2020");
    world.run("sync --once").await.succeeds();
    world.assert_equal("users").await;

    let sync = world.spawn("sync --batch-rows 1");
    let handed_on = "UPDATE users SET email = 'user' || id + 1, updated_at = now() WHERE id BETWEEN 20 AND 30";
    world.source.execute(handed_on).await;
    world.wait_equal("users").await;
    world.target.wait_count("_rowtide_errors", 0).await;
    sync.stop().await.succeeds();
}

async fn swapped_unique_values_converge(world: World) {
    users(&world).await;
    world.target.execute("UPDATE users SET note = CONCAT('of ', id)").await;
    let swaps = "UPDATE users SET email = 'user' || CASE id WHEN 1 THEN 2 WHEN 2 THEN 1 WHEN 5 THEN 3 ELSE id + 1 END,
        updated_at = now() WHERE id <= 5";
    world.source.execute(swaps).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("users").await;
    assert_eq!(world.target.count("users WHERE note = CONCAT('of ', id)").await, 30);
}

async fn a_swap_that_a_foreign_key_forbids_is_parked(world: World) {
    users(&world).await;
    let child = "CREATE TABLE posts (author int, FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE);
        INSERT INTO posts VALUES (1)";
    world.target.execute(child).await;
    world.source.execute("UPDATE users SET email = 'user' || 3 - id, updated_at = now() WHERE id <= 2").await;

    world.run("sync --once").await.exits_with(3);

    assert_eq!(world.parked("users").await.iter().map(|row| &row.key).collect::<Vec<_>>(), ["1", "2"]);
    assert_eq!(world.target.lines("SELECT email FROM users WHERE id <= 2 ORDER BY id").await, ["user1", "user2"]);
    assert_eq!(world.target.count("posts").await, 1);
}

/// `a_child` is synced first, and each of its rows also refers to the next.
async fn family(world: &World) {
    let source = format!(
        "CREATE TABLE parent (id int PRIMARY KEY, {STAMP}); INSERT INTO parent SELECT generate_series(1, 30);
         CREATE TABLE a_child (id int PRIMARY KEY, parent int, next int, {STAMP});
         INSERT INTO a_child SELECT id, id, nullif(id + 1, 31) FROM generate_series(1, 30) id"
    );
    world.source.execute(&source).await;
    let target = format!(
        "CREATE TABLE parent (id int PRIMARY KEY, {TARGET_STAMP});
         CREATE TABLE a_child (id int PRIMARY KEY, parent int, next int, {TARGET_STAMP},
            FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE,
            FOREIGN KEY (next) REFERENCES a_child (id) ON DELETE CASCADE)"
    );
    world.target.execute(&target).await;
}

async fn children_that_arrive_first_wait_for_their_parents(world: World) {
    family(&world).await;
    world.run("sync --once --table a_child").await.exits_with(3);
    assert_eq!(world.parked("a_child").await.len(), 30);
    world.run("sync --once").await.succeeds();
    world.assert_equal("a_child").await;

    let sync = world.spawn("sync");
    world.source.execute("INSERT INTO a_child VALUES (40, 40)").await;
    world.target.wait_count("_rowtide_errors", 1).await;
    world.source.execute("INSERT INTO parent VALUES (40)").await;
    world.wait_equal("a_child").await;
    world.target.wait_count("_rowtide_errors", 0).await;
    sync.stop().await.succeeds();
}

async fn no_cascade_removes_a_live_row(world: World) {
    family(&world).await;
    world.run("sync --once").await.succeeds();

    // The children stay in the source, with stamps that would never send them again.
    world.source.execute("DELETE FROM parent WHERE id = 20; DELETE FROM a_child WHERE id = 30").await;
    world.run("sync --once").await.exits_with(3);
    assert_eq!(world.target.count("a_child").await, 30);
    assert!(world.parked("parent").await[0].reason.contains("a_child"));

    let mend = "UPDATE a_child SET parent = 21, updated_at = now() WHERE id = 20;
        UPDATE a_child SET next = NULL, updated_at = now() WHERE id = 29;
        DELETE FROM parent WHERE id <= 18; DELETE FROM a_child WHERE id <= 18";
    world.source.execute(mend).await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("parent").await;
    world.assert_equal("a_child").await;
}

async fn a_long_chain_of_unique_values_moves_up(world: World) {
    world
        .source
        .execute(
            "CREATE TABLE t (id int PRIMARY KEY, place int); INSERT INTO t SELECT n, n FROM generate_series(1, 400) n",
        )
        .await;
    world.target.execute("CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE); INSERT INTO t VALUES (0, 7)").await;
    world.run("sync --once --adopt").await.exits_with(3);
    assert_eq!(
        world.target.lines("SELECT id FROM t WHERE place = 7").await,
        ["0"],
        "a backfill overwrites no other row"
    );
    world.target.execute("DELETE FROM t WHERE id = 0").await;
    world.run("sync --once").await.succeeds();

    let proxy = Proxy::to(&world.target_url).await;
    world.source.execute("UPDATE t SET place = place + 1").await;
    world.rowtide("sync --once").target(&proxy.url).run().await.succeeds();
    world.assert_equal("t").await;
    // With a round for each row, the statements would number 400 squared.
    assert!(proxy.bytes() < 5_000_000, "{} bytes", proxy.bytes());
}
