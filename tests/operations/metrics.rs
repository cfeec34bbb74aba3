//! `--metrics`, and the alert rules and the dashboard that go with it.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::create_items;
use crate::support::{Process, Proxy, World, eventually};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn metrics_address(sync: &Process) -> String {
    let log = sync.log();
    log.split_once("http://").and_then(|(_, rest)| rest.split_once('/')).expect("the address is logged").0.to_owned()
}

/// The status and the body.
pub async fn get(address: &str, path: &str) -> (u16, String) {
    let (mut stream, mut response) =
        (TcpStream::connect(address).await.expect("the metrics server listens"), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.expect("the request is sent");
    stream.read_to_string(&mut response).await.expect("a response");
    let (head, body) = response.split_once("\r\n\r\n").expect("a header");
    (head[9..12].parse().expect("a status"), body.to_owned())
}

fn assert_promtool_accepts(arguments: &str) {
    let script =
        format!(r#"source scripts/packages.sh; "$(from_debian prometheus)"/usr/bin/promtool check {arguments}"#);
    let output = Command::new("bash").args(["-ec", &script]).current_dir(ROOT).output().expect("bash runs");
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn metrics_count_rows_follow_outages_and_suit_prometheus_and_the_alert_rules() {
    let world = World::new().await;
    world.config("metrics = 0\n[defaults]\nsweep_every = '200ms'");
    create_items(&world, 3).await;
    world.source.execute("CREATE TABLE \"é \"\"a\\b\"\"\n{c}\" (id int PRIMARY KEY, n numeric)").await;
    world.source.execute("CREATE TABLE odd (id int PRIMARY KEY, n numeric); INSERT INTO odd VALUES (1, 'NaN')").await;
    let source = Proxy::to(&world.source_url).await;
    source.go_down();
    let mut sync = world.rowtide("sync").source(&source.url).spawn();
    sync.wait_for_log("retrying").await;
    let address = &metrics_address(&sync);
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    assert_eq!((get(address, "/healthz").await.0, get(address, "/readyz").await.0), (200, 503));

    source.restore();
    world.wait_equal("items").await;
    world.source.execute("DELETE FROM items WHERE id = 1").await;
    let expected = [
        r#"rowtide_rows_written_total{pipeline="default",table="public.items"} 3"#,
        r#"rowtide_rows_deleted_total{pipeline="default",table="public.items"} 1"#,
        r#"rowtide_parked_rows{pipeline="default",table="public.odd"} 1"#,
        r#"rowtide_ready{pipeline="default"} 1"#,
    ];
    let mut metrics = String::new();
    for line in expected {
        eventually(line, async || {
            metrics = get(address, "/metrics").await.1;
            metrics.lines().any(|found| found == line)
        })
        .await;
    }
    // An age has no value until the first look or offset is stored.
    let [rules, dashboard] =
        ["alerts.yml", "dashboard.json"].map(|file| fs::read_to_string(format!("{ROOT}/deploy/{file}")).unwrap());
    let words = [&rules, &dashboard].into_iter().flat_map(|text| text.split([' ', '(', ')', '{', ',']));
    let used: BTreeSet<_> = words.filter(|word| word.starts_with("rowtide_")).collect();
    for name in used {
        eventually(&format!("{name}, which deploy/ uses, is served"), async || {
            metrics = get(address, "/metrics").await.1;
            metrics.contains(&format!("\n{name}{{"))
        })
        .await;
    }
    assert!(metrics.contains("{c}") && !metrics.contains(&world.password), "{metrics}");
    assert_eq!(get(address, "/readyz").await.0, 200);

    source.go_down();
    eventually("it is not ready", async || get(address, "/readyz").await == (503, "waiting for a server\n".into()))
        .await;
    assert_eq!(get(address, "/healthz").await.0, 200);
    sync.stop().await.succeeds();

    let scrape = world.directory().join("metrics");
    fs::write(&scrape, &metrics).unwrap();
    assert_promtool_accepts(&format!("metrics <'{}'", scrape.display()));
    assert_promtool_accepts("rules deploy/alerts.yml");

    // As recording rules, the dashboard's queries are parsed by Prometheus itself.
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let queries = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, query): (usize, &Value)| {
        let query = query["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("panel:{number}"), "expr": query})
    };
    let rules = json!({"groups": [{"name": "dashboard", "rules": queries.enumerate().map(rule).collect::<Vec<_>>()}]});
    fs::write(&scrape, rules.to_string()).unwrap();
    assert_promtool_accepts(&format!("rules '{}'", scrape.display()));
}
