//! `check`.

use serde_json::{Value, json};

use super::{assert_target_is_untouched, shop, synced_shop};
use crate::support::World;

/// The findings of this severity, each as its message and its fix.
fn findings(report: &Value, table: &str, severity: &str) -> String {
    let table =
        report["tables"].as_array().expect("a list").iter().find(|entry| entry["table"] == table).expect("the table");
    let chosen = table["findings"].as_array().expect("a list").iter().filter(|finding| finding["severity"] == severity);
    let text = |value: &Value| value.as_str().expect("a string").to_owned();
    chosen.map(|finding| format!("{}: {}\n", text(&finding["message"]), text(&finding["fix"]))).collect()
}

#[tokio::test]
async fn it_states_each_contract_and_changes_nothing() {
    let world = shop().await;
    let outcome = world.run("check").await;
    outcome.succeeds().prints("Source: PostgreSQL").prints("2 tables checked: 0 errors");
    outcome.prints("every row, with all columns").prints("by a sweep").prints("about 200ms after its commit");
    outcome.prints("leaves updated_at alone").prints("it has no cursor column");

    let report = world.run("check --json --table orders --deletes off --compare-every off").await.succeeds().json();
    let contract = &report["tables"][0]["contract"];
    assert_eq!(contract["key"], json!(["id"]));
    assert_eq!(contract["deletes"], "not followed: deleted rows stay in the target");
    assert!(contract["can_miss"].as_str().unwrap().starts_with("nothing: xmin"), "{contract}");
    world.run("check --capture cursor --compare-every off").await.succeeds().prints("comparison is off");
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn a_weak_cursor_is_described_with_its_fixes() {
    let world = World::new().await;
    world.source.execute("CREATE TABLE notes (id int PRIMARY KEY, amount numeric, modified_at timestamptz(0))").await;
    let report = world.run("check --json").await.succeeds().json();
    let cursor = &report["tables"][0]["contract"]["cursor"];
    assert_eq!(
        (&cursor["nullable"], &cursor["indexed"], &cursor["precision"]),
        (&json!(true), &json!(false), &json!("1s"))
    );
    let warnings = findings(&report, "public.notes", "warning");
    for expected in ["can be NULL", "CREATE INDEX", "keeps \"modified_at\" current"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[tokio::test]
async fn a_cursor_that_is_written_in_another_zone_is_spotted() {
    let world = World::new().await;
    let notes = "CREATE TABLE notes (id int PRIMARY KEY, updated_at timestamp NOT NULL);
                 INSERT INTO notes VALUES (1, now() AT TIME ZONE 'Asia/Tokyo')";
    world.source.execute(notes).await;
    world.run("check").await.succeeds().prints("time zone may be wrong").prints("UTC+09:00").prints("cursor_zone");
    world.config("[defaults]\ncursor_zone = \"Asia/Tokyo\"");
    world.run("check").await.succeeds().prints("read as time in Asia/Tokyo").never_mentions("may be wrong");
}

#[tokio::test]
async fn what_would_stop_a_table_is_an_error_with_its_fix() {
    let world = shop().await;
    let tables = format!(
        "CREATE TABLE keyless (id int);
         CREATE TABLE doubled (id int); INSERT INTO doubled VALUES (7), (7);
         CREATE TABLE hidden (id int PRIMARY KEY); REVOKE SELECT ON hidden FROM {};
         CREATE TABLE taken (id int PRIMARY KEY)",
        world.name
    );
    world.source.execute(&tables).await;
    world.target.execute("CREATE TABLE taken (id int PRIMARY KEY); INSERT INTO taken VALUES (1)").await;
    world.config("[tables.doubled]\nkey = [\"id\"]\n[tables.orders]\ndelete_log = \"orders_gone\"");

    let report = world.run("check --json").await.exits_with(3).json();
    for (table, expected) in [
        ("public.doubled", "(7)"),
        ("public.hidden", "GRANT SELECT"),
        ("public.taken", "--adopt"),
        ("public.orders", "schema --for source"),
    ] {
        assert!(findings(&report, table, "error").contains(expected), "{table}: {report:#}");
    }
    assert_eq!(findings(&report, "public.tags", "error"), "");
    assert!(findings(&report, "public.keyless", "warning").contains("it has no key"));
}

#[tokio::test]
async fn a_setting_that_the_stored_offset_was_not_made_for_is_an_error() {
    let world = synced_shop().await;
    world.run("check").await.succeeds();
    world.config("[tables.orders]\nfilter = \"id > 1\"");
    world.run("check").await.exits_with(3).prints("the filter was none and is now id > 1").prints("--restart");
}
