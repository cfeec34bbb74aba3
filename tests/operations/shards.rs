//! Several sources in one file and one process.

use super::metrics::{get, metrics_address};
use super::reload::reload;
use super::{change, create_items};
use crate::support::{Flavor, Invocation, World, eventually};

const ROWS: &str = "SELECT shard, id, note FROM items ORDER BY shard, id";

/// Two worlds, of which only the first one's target is used.
async fn two_sources(target: Flavor) -> [World; 2] {
    let worlds = [World::on(target).await, World::on(target).await];
    for world in &worlds {
        create_items(world, 2).await;
    }
    worlds
}

fn section(name: &str, world: &World) -> String {
    format!("[shards.{name}]\nsource = '{}'\n", world.source_url)
}

fn from_file(world: &World, arguments: &str) -> Invocation {
    world.rowtide(arguments).without_env("ROWTIDE_SOURCE")
}

#[tokio::test]
async fn one_process_follows_each_shard_and_takes_a_new_one_at_a_reload() {
    let [east, west] = &two_sources(Flavor::MySql).await;
    east.config(&section("east", east));
    let mut sync = from_file(east, "sync --metrics 0").spawn();
    east.target.wait_count("items", 2).await;
    east.config(&(section("east", east) + &section("west", west)));
    reload(&mut sync, "reloaded the configuration").await;
    east.target.wait_count("items", 4).await;

    east.source.execute("DELETE FROM items WHERE id = 1").await;
    west.source.execute(&change(2, "later")).await;
    let expected = ["east|2|first", "west|1|first", "west|2|later"];
    eventually("both changes arrive", async || east.target.lines(ROWS).await == expected).await;
    for world in [east, west] {
        world.source.execute("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)").await;
    }
    east.target.wait_count("notes", 2).await;
    let metrics = get(&metrics_address(&sync), "/metrics").await.1;
    assert!(["east", "west"].iter().all(|name| metrics.contains(&format!("rowtide_ready{{pipeline=\"{name}\"}}"))));
    sync.stop().await.succeeds().never_mentions(&west.password);

    let verdicts = from_file(east, "verify --json").run().await.succeeds().json();
    assert!(verdicts["shards"]["east"]["equal"] == true && verdicts["shards"]["west"]["equal"] == true);
    east.config("");
    let all = east.run("status --all --json").await.succeeds().json();
    assert_eq!([0, 1].map(|at| all["pipelines"][at]["pipeline"].clone()), ["east", "west"]);
}

#[tokio::test]
async fn a_command_goes_through_every_shard_and_exits_with_the_worst_outcome() {
    let [east, west] = &two_sources(Flavor::Postgres).await;
    east.config(&(section("east", east) + &section("west", west)));
    from_file(east, "sync --once").run().await.succeeds();
    east.source.execute("ALTER TABLE items RENAME note TO other").await;
    west.source.execute("DELETE FROM items WHERE id = 1").await;
    from_file(east, "sync --once").run().await.exits_with(3).prints("Shard west");
    assert_eq!(east.target.lines(ROWS).await, ["east|1|first", "east|2|first", "west|2|first"]);
    from_file(east, "verify --name west").run().await.succeeds();
    east.run("sync --once").await.exits_with(2).logs("the file has [shards]");

    let alike = |name, world, value| section(name, world) + &format!("constant.region = '{value}'\n");
    east.config(&(alike("east", east, "eu") + &alike("west", west, "EU")));
    from_file(east, "sync --once").run().await.exits_with(2).logs("the values of an earlier shard's");
}

#[tokio::test]
async fn a_table_that_another_source_feeds_is_not_adopted() {
    let [east, west] = &two_sources(Flavor::MySql).await;
    west.source.execute("DELETE FROM items WHERE id = 1").await;
    east.run("sync --once --name east").await.succeeds();
    for flags in ["", "--adopt", "--overwrite"] {
        let rival = east.rowtide(&format!("sync --once --name west {flags}")).source(&west.source_url).run().await;
        rival.exits_with(3).logs("`constant`");
        assert!(!rival.stderr.contains("--adopt"), "{rival}");
    }
    east.assert_equal("items").await;
    east.run("sync --once --name east").await.succeeds();
}

#[tokio::test]
async fn the_cut_over_of_one_shard_leaves_a_shared_table_with_no_key_to_the_others() {
    let [east, west] = &two_sources(Flavor::Postgres).await;
    for world in [east, west] {
        world.source.execute("CREATE TABLE visits (page int); INSERT INTO visits VALUES (1)").await;
    }
    east.config(&(section("east", east) + &section("west", west)));
    from_file(east, "sync --once").run().await.succeeds();
    from_file(east, "finish --name east --apply").run().await.succeeds();
    west.source.execute("INSERT INTO visits VALUES (2)").await;
    from_file(east, "sync --once --name west").run().await.succeeds();
    assert_eq!(east.target.lines("SELECT shard, page FROM visits ORDER BY 1, 2").await, ["east|1", "west|1", "west|2"]);
}
