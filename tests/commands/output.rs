//! What goes to which stream, and in what form.

use std::{io, process::Stdio};

use serde_json::{Value, json};

use super::{shop, synced_shop};

#[tokio::test]
async fn json_logs_are_json_to_the_last_line() {
    let world = shop().await;
    let finished = world.run("sync --once --json --log-format json").await;
    assert_eq!(finished.succeeds().json()["tables"][0]["written"], 3);
    let failed = world.run("sync --log-format json --table oders").await;
    failed.exits_with(2).logs("oders");
    for outcome in [finished, failed] {
        let events: Vec<Value> = outcome.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(!events.is_empty() && events.iter().all(|event| event["message"].is_string()), "{outcome}");
    }
}

#[tokio::test]
async fn no_command_shows_a_password_or_a_terminal_escape() {
    let world = shop().await;
    world.source.execute("CREATE TABLE \"red\u{1b}[31m\" (id int PRIMARY KEY)").await;
    let commands = ["sync --once", "backfill --restart", "replay --since 2d", "check", "status", "offsets", "verify"];
    for command in commands.into_iter().chain(["errors", "init --print", "pause", "resume"]) {
        let outcome = world.run(&format!("{command} --log-level trace")).await;
        outcome.succeeds().never_mentions(&world.password).never_mentions("\u{1b}");
    }
}

#[tokio::test]
async fn verify_lists_up_to_its_limit_and_counts_all() {
    let world = synced_shop().await;
    world.run("verify").await.succeeds().prints("2 tables compared, and all are equal");
    world.target.execute("UPDATE orders SET note = 'spoilt' WHERE id = 1; DELETE FROM orders WHERE id = 2").await;
    world.run("verify").await.exits_with(3).prints("(1) is different in note").prints("(2) is missing");
    world.run("verify --limit 1").await.exits_with(3).prints("1 row more not listed");

    let report = world.run("verify --json --table orders").await.exits_with(3).json();
    let spoilt = json!({ "key": ["1"], "problem": "different", "columns": ["note"], "parked": null });
    assert!(report["tables"][0]["rows"].as_array().unwrap().contains(&spoilt), "{report:#}");
    world.run("verify --repair").await.succeeds().prints("2 rows repaired");
}

#[tokio::test]
async fn a_reader_that_has_gone_away_is_no_failure() {
    let world = shop().await;
    for command in ["sync --once", "status --json", "completions bash", "--help"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let mut process = tokio::process::Command::from(world.rowtide(command).0);
        process.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(process.status().await.unwrap().code(), Some(0), "{command}");
    }
}

#[tokio::test]
async fn completions_cover_commands_and_flags() {
    let world = shop().await;
    for shell in ["bash", "Zsh", "fish"] {
        world.run(&format!("completions {shell}")).await.succeeds().prints("rebind").prints("max-rows-per-second");
    }
}

#[tokio::test]
async fn man_pages_cover_commands_and_flags() {
    let world = shop().await;
    world.run("man-pages .").await.succeeds();
    let page = |name: &str| std::fs::read_to_string(world.directory().join(name)).unwrap();
    assert!(page("rowtide.1").contains("Exit codes") && page("rowtide-sync.1").contains("once"));
    world.run("man-pages missing").await.exits_with(2).logs("cannot write into missing");
}

#[tokio::test]
async fn bash_completes_with_the_printed_script() {
    let script = shop().await.run("completions bash").await.succeeds().stdout.clone();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let complete = r#"source "$0"; COMP_WORDS=(rowtide "$1" "$2"); COMP_CWORD=2
        _rowtide rowtide "$2" "$1"; echo "${COMPREPLY[*]}""#;
    for (command, typed, offered) in [("offsets", "re", "rebind\n"), ("sync", "--onc", "--once\n")] {
        let mut bash = tokio::process::Command::new("bash");
        let output = bash.args(["-c", complete]).arg(file.path()).args([command, typed]).output().await.unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), offered, "{output:?}");
    }
}
