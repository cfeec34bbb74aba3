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
    world.run("sync --once --table users_backup").await.exits_with(3);
    world.source.execute("DROP TABLE users_backup; CREATE TABLE admins () INHERITS (users)").await;
    world.source.execute("INSERT INTO admins (id, name) VALUES (3, 'private-c')").await;
    world.run("sync --once").await.exits_with(3).logs("inherits from public.users");
    world.source.execute("DROP TABLE admins; ALTER TABLE users RENAME TO members").await;
    world.run("sync --once").await.exits_with(3).logs("under a new name");
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn exclusions_outlast_a_missing_file_and_an_online_schema_change() {
    let world = World::new().await;
    create_users(&world).await;
    world.config("[tables.users]\nexclude_columns = ['name', 'ssn']");
    world.run("sync --once").await.succeeds();
    world.source.execute("CREATE TABLE _users_gho AS SELECT * FROM users").await;
    world.run("sync --once").await.exits_with(3).logs("looks like a copy of public.users");
    world.source.execute("DROP TABLE _users_gho").await;
    std::fs::remove_file(world.directory().join("rowtide.toml")).unwrap();
    world.run("sync --once").await.exits_with(3).logs("no configuration file is found");
    assert_nothing_leaked(&world).await;
}

on_every_server!(a_withheld_column_does_not_pass_under_the_name_of_a_copied_one);
async fn a_withheld_column_does_not_pass_under_the_name_of_a_copied_one(world: World) {
    let notes = "CREATE TABLE notes (id int PRIMARY KEY, body text, rating int, ssn text);
        INSERT INTO notes VALUES (1, 'fine', 5, 'private-1')";
    world.source.execute(notes).await;
    world.config("[defaults]\nexclude_columns = ['ssn']");
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE notes DROP COLUMN body; ALTER TABLE notes RENAME COLUMN ssn TO body").await;
    world.run("sync --once").await.exits_with(3).logs("may have been renamed");
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn a_computed_column_that_replaces_none_holds_no_new_column_back() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE sales (id int PRIMARY KEY); INSERT INTO sales VALUES (1)").await;
    world.config("[tables.sales.column]\ntotal.sql = 'id * 2'");
    world.run("sync --once").await.succeeds();
    world.source.execute("ALTER TABLE sales ADD total_tax int DEFAULT 7").await;
    world.run("sync --once").await.succeeds();
    world.assert_equal("sales").await;
}

on_every_server!(columns_that_swap_their_names_under_a_running_sync_leak_nothing);
async fn columns_that_swap_their_names_under_a_running_sync_leak_nothing(world: World) {
    create_users(&world).await;
    configure(&world, "poll = '10ms'\n[tables.users]\nexclude_columns = ['name']\ncolumn.ssn.mask = 'hash'");
    let mut sync = world.spawn("sync");
    world.target.wait_count("users", 2).await;
    let renames = ["RENAME COLUMN ssn TO other", "RENAME COLUMN city TO ssn", "RENAME COLUMN other TO city"];
    let swap = world.source_flavor.either(
        renames.map(|rename| format!("ALTER TABLE users {rename};")).concat(),
        "ALTER TABLE users RENAME COLUMN ssn TO city, RENAME COLUMN city TO ssn;".to_owned(),
    );
    world.source.execute(&format!("{swap} UPDATE users SET updated_at = CURRENT_TIMESTAMP(6)")).await;
    sync.wait_for_log("may have been renamed").await;
    sync.stop().await.succeeds();
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn tables_that_swap_their_names_leak_nothing() {
    let world = World::new().await;
    create_users(&world).await;
    world.source.execute("CREATE TABLE teams (LIKE users INCLUDING ALL)").await;
    configure(&world, MASKS);
    let mut sync = world.spawn("sync");
    world.target.wait_count("users", 2).await;
    world.wait_equal("teams").await;
    let swap =
        "ALTER TABLE users RENAME TO other; ALTER TABLE teams RENAME TO users; ALTER TABLE other RENAME TO teams;
        UPDATE teams SET updated_at = now()";
    world.source.execute(swap).await;
    sync.wait_for_log("public.users under a new name").await;
    sync.stop().await.succeeds();
    world.run("sync --once --table teams").await.exits_with(3);
    assert_nothing_leaked(&world).await;
}

#[tokio::test]
async fn a_tables_own_exclusions_add_to_the_shared_ones() {
    let world = World::new().await;
    create_users(&world).await;
    world.config("[defaults]\nexclude_columns = ['ssn']\n[tables.users]\nexclude_columns = ['name']");
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.lines("SELECT city FROM users ORDER BY id").await, ["Oslo", "Rome"]);
    assert_nothing_leaked(&world).await;
}
