//! No typo, rename or new column lets withheld values through.

use super::{assert_nothing_leaked, configure, create_users};
use crate::support::{World, on_every_server};

const MASKS: &str = "[tables.users.column]\nname.mask = 'hash'\nssn.mask = 'null'";

#[tokio::test]
async fn a_misspelt_name_is_pointed_out_and_with_a_mask_is_an_error() {
    let world = World::new().await;
    create_users(&world).await;
    configure(&world, "[tables.users.column]\nnmae.sql = 'md5(name)'");
    world.run("check").await.succeeds().prints_wrapped(r#""nmae" is a new one, and "name" is copied as it is"#);

    for section in ["tables.users", "defaults"] {
        configure(&world, &format!("[{section}.column]\nnmae.mask = 'hash'"));
        world.run("sync --once").await.exits_with(2).logs("Did you mean").logs("name");
    }
    configure(&world, "[defaults]\nexclude_columns = ['name', 'snn']");
    world.run("sync --once").await.exits_with(3).logs("snn");
    world.source.execute("CREATE TABLE other (id int PRIMARY KEY)").await;
    configure(&world, "exclude = ['usres']");
    world.run("sync --once").await.exits_with(3).logs("may be meant for this one");
    assert_nothing_leaked(&world).await;
}

on_every_server!(a_withheld_column_that_is_renamed_stops_its_table);
async fn a_withheld_column_that_is_renamed_stops_its_table(world: World) {
    create_users(&world).await;
    configure(&world, "[defaults]\nexclude_columns = ['ssn']\n[defaults.column]\nname.mask = 'redact'");
    let mut sync = world.spawn("sync");
    world.target.wait_count("users", 2).await;
    world.source.execute("ALTER TABLE users RENAME COLUMN ssn TO tax_number").await;
    sync.wait_for_log("may have been renamed").await;
    sync.stop().await.succeeds();
    world.run("sync --once").await.exits_with(3).logs("may have been renamed");

    configure(&world, "[defaults]\nexclude_columns = ['tax_number']\n[defaults.column]\nname.mask = 'redact'");
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE users RENAME COLUMN name TO full_name").await;
    world.run("sync --once").await.exits_with(3);
    world.run("backfill --restart").await.exits_with(3);
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn a_new_column_of_a_masked_table_waits_to_be_asked_for() {
    let world = World::new().await;
    create_users(&world).await;
    configure(&world, MASKS);
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE users ADD phone text DEFAULT 'private-3', ADD team text DEFAULT 'blue'").await;
    world.run("sync --once").await.succeeds().logs("phone");
    world.run("check").await.succeeds().prints_wrapped(r#"its new column "team" is not copied"#);

    configure(&world, &format!("{MASKS}\nteam.mask = 'none'"));
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SELECT team FROM users").await, ["blue", "blue"]);
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn a_run_without_the_file_copies_no_masked_column() {
    let world = World::new().await;
    create_users(&world).await;
    configure(&world, MASKS);
    world.run("sync --once").await.succeeds();
    world.config("");
    for command in ["sync --once", "backfill --restart", "verify --repair", "replay --since 1h"] {
        world.run(command).await.exits_with(3).never_mentions(super::CLEAR);
    }
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn a_masked_table_is_not_copied_under_another_name() {
    let world = World::new().await;
    create_users(&world).await;
    configure(&world, MASKS);
    world.run("sync --once").await.succeeds();
    world.source.execute("CREATE TABLE users_backup AS SELECT * FROM users").await;
    world.run("sync --once").await.exits_with(3).logs("looks like a copy of public.users");
    world.source.execute("DROP TABLE users_backup; ALTER TABLE users RENAME TO members").await;
    world.run("sync --once").await.exits_with(3).logs("under a new name");
    assert_nothing_leaked(&world).await;
}
