//! `init`.

use std::fs;

use super::{assert_target_is_untouched, copied_tables, shop};
use crate::support::World;

fn written(world: &World) -> String {
    fs::read_to_string(world.directory().join("rowtide.toml")).expect("the file")
}

#[tokio::test]
async fn the_file_has_no_password_and_works_as_written() {
    let world = shop().await;
    let odd = r#"CREATE TABLE "a.b ""c"" é" ("${ID}" int PRIMARY KEY, "two
lines" text)"#;
    world.source.execute(odd).await;
    world.run("init --exclude tags --name shop").await.succeeds().never_mentions(&world.password);
    assert_target_is_untouched(&world).await;
    let text = written(&world);
    assert!(!text.contains(&world.password), "{text}");
    assert!(text.contains("[tables.\"public.orders\"]\nkey = [\"id\"]\ncursor = \"updated_at\""), "{text}");

    // The password goes where the file's comment says.
    world.config(&text.replace(&format!("{}@", world.name), &format!("{}:${{PASSWORD}}@", world.name)));
    let sync = world.rowtide("sync --once").without_env("ROWTIDE_SOURCE").without_env("ROWTIDE_TARGET");
    sync.env("PASSWORD", &world.password).run().await.succeeds();
    assert_eq!(copied_tables(&world).await, ["a.b \"c\" é", "orders"]);
    world.run("status").await.succeeds().prints("Pipeline shop");
}

#[tokio::test]
async fn every_commented_setting_is_a_real_one() {
    let world = shop().await;
    let outcome = world.rowtide("init --print --table orders").without_env("ROWTIDE_TARGET").run().await;
    let is_setting = |line: &&str| line.split(' ').nth(1) == Some("=");
    let lines =
        outcome.succeeds().stdout.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    let uncommented = lines.collect::<Vec<_>>().join("\n");
    assert!(uncommented.contains("\nworkers = 4"), "{uncommented}");
    world.config(&uncommented);
    world.run("check").await.succeeds();
}

#[tokio::test]
async fn an_existing_file_is_replaced_only_on_request() {
    let world = shop().await;
    world.config("my own notes");
    world.run("init").await.exits_with(2).logs("--force");
    assert_eq!(written(&world), "my own notes");
    world.run("init -c other.toml").await.succeeds().prints("other.toml");
    world.run("init --force").await.succeeds();
    assert!(written(&world).contains("[tables.\"public.tags\"]"));
}
