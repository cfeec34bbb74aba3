//! `[groups]`, and what the other commands say of a group and do to it.

use super::{ONCE, SYNC, assert_round_lands, await_promise, create_family, promise};
use crate::{
    operations::metrics::{get, metrics_address},
    support::{Flavor, World, eventually},
};

#[tokio::test]
async fn groups_are_held_apart_and_other_tables_go_on() {
    let world = World::new().await;
    create_family(&world, 3).await;
    let others =
        "CREATE TABLE sums (id int PRIMARY KEY, n numeric); CREATE TABLE alone (id int PRIMARY KEY, n numeric)";
    world.source.execute(others).await;
    world.config("[groups]\nfamily = ['Parents', 'public.child*']\n\"it's\" = ['sums']");
    world.run("sync --once").await.succeeds();
    let changes =
        "INSERT INTO sums VALUES (1, 1), (2, 'NaN'); INSERT INTO alone TABLE sums; DELETE FROM children WHERE id = 1";
    world.source.execute(changes).await;

    world.run("sync --once").await.exits_with(3);

    world.assert_equal("children").await;
    assert_eq!((world.target.count("sums").await, world.target.count("alone").await), (0, 1));
    let status = world.run("status --json").await.succeeds().json();
    let groups: Vec<_> = status["tables"].as_array().unwrap().iter().map(|table| table["group"].as_str()).collect();
    assert_eq!(groups, [None, Some("family"), Some("family"), Some("it's")]);
    world.run("sync --once --table alone").await.exits_with(3);
    assert_eq!(promise(&world, "family").await, (true, 0));
}

#[tokio::test]
async fn a_mistake_in_the_groups_is_refused_before_anything_is_written() {
    let world = World::new().await;
    create_family(&world, 1).await;
    let mistakes = [
        ("a = ['parents', 'childs']", "", "has no table \"childs\""),
        ("a = ['parents']\nb = ['*']", "", "in both of the groups"),
        ("a = []", "", "names no table"),
        ("a = ['parents', 'children']", "--table parents", "is not selected"),
    ];
    for (groups, flags, message) in mistakes {
        world.config(&format!("[groups]\n{groups}"));
        world.run(&format!("sync --once {flags}")).await.exits_with(2).logs(message);
    }
    assert!(world.target.lines("SHOW TABLES").await.is_empty());
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn kafka_is_refused_with_the_reason() {
    let world = World::new().await;
    create_family(&world, 1).await;
    let topics = format!("{}/{}", std::env::var("ROWTIDE_TEST_KAFKA").expect("a broker"), world.name);
    world.rowtide(ONCE).target(&topics).run().await.exits_with(2).logs("no transaction over several tables");
    world.rowtide(ONCE).source(&topics).run().await.exits_with(2).logs("no snapshot that covers several tables");
}

#[tokio::test]
async fn a_table_cannot_drop_out_of_a_group_unnoticed() {
    let world = World::new().await;
    create_family(&world, 3).await;
    world.run(ONCE).await.succeeds();
    let narrower = format!("{ONCE} --table parents");
    world.run(&narrower).await.exits_with(2).logs("has been in the group");

    world.run("sync --once --table children").await.succeeds();
    assert_eq!(promise(&world, "default").await, (false, 0));
    world.run(&narrower).await.succeeds();
    assert_eq!(world.target.value("SELECT consistent, table_names FROM _rowtide_groups").await, r#"1|["parents"]"#);
}

#[tokio::test]
async fn the_target_status_and_the_metrics_tell_the_same_moment() {
    let world = World::on(Flavor::Postgres).await;
    create_family(&world, 3).await;
    let before = world.source.value("SELECT clock_timestamp()").await;
    let mut sync = world.spawn(&format!("{SYNC} --metrics 0"));
    await_promise(&world).await;
    world.run("pause").await.succeeds();
    world.run("sync --once --consistent").await.exits_with(1);
    sync.wait_for_log("the group is consistent").await;
    let told = "SELECT extract(epoch FROM source_time)::float8, rounds FROM _rowtide_groups";
    let address = metrics_address(&sync);
    eventually("the three agree", async || {
        let (line, metrics) = (world.target.value(told).await, get(&address, "/metrics").await.1);
        let (seconds, rounds) = line.split_once('|').unwrap();
        let status = &world.run("status --json").await.succeeds().json()["groups"][0];
        let labels = r#"{group="default",pipeline="default"}"#;
        let lines = [("source_time_seconds", seconds), ("consistent", "1"), ("snapshot_age_seconds", "0")];
        lines.iter().all(|(name, value)| metrics.contains(&format!("rowtide_group_{name}{labels} {value}\n")))
            && status["consistent"] == true
            && status["rounds"] == rounds.parse::<u64>().unwrap()
    })
    .await;
    assert_eq!(world.target.count(&format!("_rowtide_groups WHERE source_time BETWEEN '{before}' AND now()")).await, 1);

    world.run("resume").await.succeeds();
    let lock = world.target_session().await;
    lock.execute("BEGIN; SELECT FROM parents FOR UPDATE").await;
    world.source.execute("UPDATE parents SET name = 'second'").await;
    eventually("a snapshot is held", async || {
        let metrics = get(&address, "/metrics").await.1;
        metrics.lines().any(|line| line.starts_with("rowtide_group_snapshot_age_seconds") && !line.ends_with(" 0"))
    })
    .await;
    lock.execute("ROLLBACK").await;
    world.run(ONCE).await.succeeds();
    world.assert_equal("parents").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_single_run_is_refused_beside_a_sync_that_keeps_no_group() {
    let world = World::new().await;
    create_family(&world, 3).await;
    let sync = world.spawn("sync");
    world.wait_equal("parents").await;
    world.wait_equal("children").await;
    world.run(ONCE).await.exits_with(1).logs("Restart that sync with the same --consistent");
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn it_needs_no_ddl_and_ends_with_finish_and_remove() {
    let world = World::new().await;
    create_family(&world, 3).await;
    let script = world.run("schema --consistent --json").await.succeeds().json();
    for statement in script["target"].as_array().unwrap().iter().filter_map(|statement| statement.as_str()) {
        world.target.execute(statement).await;
    }
    world.config("ddl = false\nconsistent = true");
    world.run("sync --once").await.succeeds();
    assert_eq!(promise(&world, "default").await, (true, 0));

    world.config("consistent = true");
    world.run("finish").await.succeeds();
    assert_eq!(promise(&world, "default").await, (false, 0));
    world.run("finish --undo").await.succeeds();
    assert_round_lands(&world, &["parents", "children"]).await;
    world.run("remove --yes").await.succeeds();
    assert_eq!(world.target.lines("SHOW TABLES").await, ["children", "parents"]);
}

/// A command knows the group only from the state, which lacks the tables that have been in no round yet.
#[tokio::test]
async fn only_a_sync_makes_a_group_consistent_that_was_not() {
    let world = World::new().await;
    create_family(&world, 3).await;
    world.run(ONCE).await.succeeds();
    world.target.execute("UPDATE _rowtide_groups SET consistent = false").await;
    world.run("replay --since 1h").await.succeeds();
    assert_eq!(promise(&world, "default").await, (false, 0));
    world.run(ONCE).await.succeeds();
    world.run("replay --since 1h").await.succeeds();
    assert_eq!(promise(&world, "default").await, (true, 0));
}
