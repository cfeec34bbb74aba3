//! Mistakes on the command line are named, write nothing, and show no password.

use super::{assert_target_is_untouched, copied_tables, shop};
use crate::support::Proxy;

#[tokio::test]
async fn wrong_flags_are_refused_before_anything_is_written() {
    let world = shop().await;
    for (arguments, cause) in [
        ("sync --once --workers 0", "from 1 to 256"),
        ("sync --once --batch-rows 1,000", "plain digits"),
        ("sync --once --max-rows-per-second 0", "from 1 to"),
        ("sync --once --poll 0", "at least 1ms"),
        ("sync --once --lag 5", "a number and a unit"),
        ("sync --once --deletes maybe", "not one of sweep, off"),
        (&format!("sync --once --name {}", "n".repeat(65)), "1 to 64"),
        ("sync --once --table oders", "no table \"oders\""),
        ("sync --once --exclude *", "no table is selected"),
        ("sync --once --cursor changed", "cursor column \"changed\""),
        ("sync --once --cursor note", "is a text"),
        ("sync --once -c absent.toml", "absent.toml"),
        ("--exclude orders sync --once --exclude tags", "after the command"),
        ("replay", "--since"),
        ("replay --since 01/02/2025", "year first"),
        ("verify --remove-foreign-rows", "--repair"),
    ] {
        world.run(arguments).await.exits_with(2).logs(cause);
    }
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn commands_that_need_state_say_when_there_is_none() {
    let world = shop().await;
    for arguments in ["status", "offsets list", "errors list", "errors retry", "replay --since 1h", "pause", "finish"] {
        world.run(arguments).await.exits_with(2).logs("no stored state");
    }
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn a_missing_or_malformed_url_is_named_by_its_role() {
    let world = shop().await;
    world.rowtide("sync").without_env("ROWTIDE_SOURCE").run().await.exits_with(2).logs("Pass --source");
    world.rowtide("sync").target("").run().await.exits_with(2).logs("Pass --target");
    let url = world.source_url.as_str();
    for malformed in
        [url.replacen("postgres", "oracle", 1), url.replacen("://", ":", 1), format!("{url}?sslmod=require")]
    {
        let outcome = world.rowtide("sync").source(malformed).run().await;
        outcome.exits_with(2).logs("the source URL").never_mentions(&world.password);
    }
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn a_wrong_password_or_database_ends_even_a_continuous_sync() {
    let world = shop().await;
    for (role, url) in [("source", &world.source_url), ("target", &world.target_url)] {
        let (mut wrong_password, mut wrong_database) = (url.clone(), url.clone());
        wrong_password.set_password(Some("not-the-secret")).unwrap();
        wrong_database.set_path("absent");
        for url in [wrong_password, wrong_database] {
            let outcome = world.run(&format!("sync --{role} {url}")).await;
            outcome.exits_with(2).logs(&format!("the {role}")).never_mentions(url.password().unwrap());
        }
    }
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn a_report_does_not_retry_a_server_that_is_down() {
    let world = shop().await;
    let proxy = Proxy::to(&world.source_url).await;
    proxy.go_down();
    let outcome = world.rowtide("check").source(&proxy.url).run().await;
    outcome.exits_with(1).logs("cannot reach the source").never_mentions(&world.password);
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
async fn a_url_in_the_wrong_place_is_not_echoed() {
    let world = shop().await;
    for before in
        ["", "sync", "sync --workers", "sync --lag", "sync --table", "sync --name", "sync -c", "replay --since"]
    {
        world.rowtide(before).arg(world.source_url.as_str()).run().await.exits_with(2).never_mentions(&world.password);
    }
    world.run("sync --help").await.succeeds().prints("ROWTIDE_SOURCE").never_mentions(&world.password);
}

#[tokio::test]
async fn a_table_that_lacks_the_key_it_needs_is_named_and_the_others_arrive() {
    let world = shop().await;
    world.source.execute("CREATE TABLE notes (body text, revision int NOT NULL)").await;
    world.config("tables.notes.version_column = 'revision'");
    world.run("sync --once").await.exits_with(3).prints("needs a key: it has no primary key").prints("--exclude");
    assert_eq!(copied_tables(&world).await, ["orders", "tags"]);
    world.run("sync --once --exclude NOTES").await.succeeds();
}
