//! `rowtide.toml`, as people really save it and as they get it wrong.

use std::fs;

use super::{assert_target_is_untouched, copied_tables, shop};
use crate::support::World;

fn save(world: &World, bytes: impl AsRef<[u8]>) {
    fs::write(world.directory().join("rowtide.toml"), bytes).expect("a writable working directory");
}

#[tokio::test]
async fn any_usual_encoding_and_line_end_means_the_same() {
    let world = shop().await;
    let clean = "# Café\ninclude = [\"orders\"]\n[tables.orders]\ntarget = \"bestellübersicht\"\nfilter = \"\"\"id > 1\n  AND id < 3\"\"\"\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    // Each run would refuse the stored offset if it read the target or the filter differently.
    for bytes in [clean.as_bytes(), windows.as_bytes(), &little, &big] {
        save(&world, bytes);
        world.run("sync --once").await.succeeds();
        assert_eq!(copied_tables(&world).await, ["bestellübersicht"]);
        assert_eq!(world.target.lines("SELECT id FROM bestellübersicht").await, ["2"]);
    }
}

#[tokio::test]
async fn a_mistake_is_named_by_its_line_and_the_line_is_not_shown() {
    let world = shop().await;
    let url = world.source_url.as_str();
    for (text, line, cause) in [
        (format!("\nsource = \"{url}"), 2, "string"),
        (format!("source = {url}"), 1, "quoted"),
        (format!("# a\r\n\r\nsorce = \"{url}\""), 3, "unknown key `sorce`"),
        (format!("password = \"{}\"", world.password), 1, "unknown key `password`"),
        (format!("include = \"{url}\""), 1, "expected a sequence"),
        ("[tables.orders]\nlag = \"1s\"\ncursr = \"x\"".into(), 3, "unknown key `cursr`"),
        ("[tables.orders.column.note]\ntyp = \"TEXT\"".into(), 2, "unknown key `typ`"),
        ("[tables.public.orders]".into(), 1, "needs quotes"),
        ("[defaults]\nlag = \"soon\"".into(), 2, "not a length of time"),
        ("name = “shop”".into(), 1, "curly quote"),
        ("\nname =\u{a0}\"shop\"".into(), 2, "no-break space"),
        ("workers = 2\nworkers = 3".into(), 2, "duplicate key"),
        ("\nworkers = 0".into(), 2, "from 1 to 256"),
        ("lease = \"10ms\"".into(), 1, "at least 1s"),
        ("name = \"\"".into(), 1, "1 to 64"),
        ("\nname = \"${ROWTIDE_UNSET}\"".into(), 2, "ROWTIDE_UNSET is not set"),
    ] {
        world.config(&text);
        let outcome = world.run("sync --once").await;
        outcome.exits_with(2).logs(&format!("rowtide.toml, line {line}:")).logs(cause).never_mentions(&world.password);
    }
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn other_encodings_and_huge_files_are_refused() {
    let world = shop().await;
    save(&world, b"workers = 2\nname = \"caf\xe9\"\n");
    world.run("sync --once").await.exits_with(2).logs("line 2: this is not UTF-8");
    save(&world, "# padding\n".repeat(500_000));
    world.run("sync --once").await.exits_with(2).logs("larger than the 4 MiB");
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn names_that_the_source_lacks_are_refused() {
    let world = shop().await;
    for (text, cause) in [
        ("[tables.oders]", "no table \"oders\""),
        ("[tables.orders]\n[tables.\"public.orders\"]", "both about public.orders"),
        ("[tables.orders]\nkey = [\"idd\"]", "column \"idd\""),
        ("[tables.orders.column.nte]\ntarget = \"n\"", "column \"nte\""),
        ("[tables.orders]\nfilter = \"nte = 1\"", "nte"),
    ] {
        world.config(text);
        world.run("sync --once").await.exits_with(2).logs(cause);
    }
    assert_target_is_untouched(&world).await;
}

#[tokio::test]
async fn variables_are_expanded_as_data_and_only_where_needed() {
    let world = shop().await;
    let source = world.source_url.as_str().replace(&world.password, "${SHOP_PASSWORD}");
    world.config(&format!("source = \"{source}\"\nname = \"${{SHOP_NAME}}\"\nworkers = \"${{SHOP_WORKERS}}\""));
    let name = "it's \"${A}\" \\";
    let run = |arguments| {
        world.rowtide(arguments).without_env("ROWTIDE_SOURCE").env("SHOP_NAME", name).env("SHOP_WORKERS", "2")
    };

    run("sync --once").run().await.exits_with(2).logs("line 1: the environment variable SHOP_PASSWORD is not set");
    run("sync --once").env("SHOP_PASSWORD", &world.password).run().await.succeeds();
    world.assert_equal("orders").await;
    assert_eq!(run("status --json").run().await.succeeds().json()["pipeline"], name);
}

#[tokio::test]
async fn flags_beat_the_environment_which_beats_the_file() {
    let world = shop().await;
    world.config("source = \"from the file\"\n[defaults]\nlag = \"7s\"\n[tables.orders]\nlag = \"8s\"");
    world.rowtide("check").without_env("ROWTIDE_SOURCE").run().await.exits_with(2).logs("source URL is not valid");
    world.run("check").await.succeeds().prints("over 8s");
    let flagged =
        world.rowtide(&format!("check --lag 9s --source {}", world.source_url)).source("from the environment");
    flagged.run().await.succeeds().prints("over 9s");
}

#[tokio::test]
async fn an_exclusion_in_the_file_holds_until_its_table_is_named() {
    let world = shop().await;
    world.source.execute("CREATE TABLE salaries (id int PRIMARY KEY)").await;
    world.config("exclude = [\"salaries\"]");
    world.run("backfill --table * --exclude tags").await.succeeds();
    assert_eq!(copied_tables(&world).await, ["orders"]);
    world.run("backfill --table salaries").await.succeeds();
    assert_eq!(copied_tables(&world).await, ["orders", "salaries"]);
}
