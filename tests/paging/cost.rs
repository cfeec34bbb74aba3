//! What a page deep in a large table costs, by the server's own counters.

use std::time::Duration;

use futures_util::TryStreamExt;
use rowtide_connectors::{Address, Options};
use rowtide_pipeline::{Engine, Fetch, Read, Selection, Servers, Settings, TableOptions};
use rowtide_schemas::{Edge, Key, Window};
use tokio_util::sync::CancellationToken;

use crate::conformance::orders::seconds_into_2020;
use crate::support::{Flavor, World, on_every_server};

on_every_server!(a_page_deep_in_a_million_rows_reads_about_a_page);

const ROWS: u64 = 1_000_000;
const PAGE: u64 = 100;
/// Ten rows share each second, so these times hold 3,000 rows, nine tenths of the way through the table.
const STRETCH: &str = "--since 2020-01-02T01:00:00 --until 2020-01-02T01:04:59 --lag 0s";
const STRETCH_ROWS: u64 = 3_000;

/// One test, because filling the table takes longer than all that is done with it.
async fn a_page_deep_in_a_million_rows_reads_about_a_page(world: World) {
    let flavor = world.source_flavor;
    let create = format!(
        "CREATE TABLE t (id int PRIMARY KEY, other int, updated_at {} NULL, one_stamp date)",
        flavor.instant(0)
    );
    world.source.execute(&create).await;
    // While the table is empty, so that only the stretch is ever copied.
    world.run("backfill --indexes none").await.succeeds();
    let stamp = seconds_into_2020(&world, "floor(n / 10)");
    let fill = format!("INSERT INTO t SELECT n, -n, {stamp}, '2020-01-01' FROM {} ORDER BY n", flavor.series(ROWS));
    world
        .source
        .execute(&format!("{}{fill}", flavor.either("", "SET unique_checks = 0, foreign_key_checks = 0; ")))
        .await;
    if world.source.is_mariadb().await {
        // It counts each table's reads only when asked. Other tests notice nothing of that.
        world.source.execute("SET GLOBAL userstat = 1").await;
    }

    for columns in ["updated_at, id", "updated_at", "updated_at, other"] {
        world.source.execute(&format!("CREATE INDEX by_stamp ON t ({columns})")).await;
        for paging in ["keyset", "time-window"] {
            world.config(&format!("[tables.t]\npaging = \"{paging}\""));
            let before = entries_read(&world).await;
            let replay = world.run(&format!("replay {STRETCH} --batch-rows {PAGE} --json")).await;
            let rows = replay.succeeds().json()["tables"][0]["read"].as_u64().expect("a count");
            let entries = entries_read(&world).await - before;

            assert!((STRETCH_ROWS..STRETCH_ROWS + PAGE).contains(&rows), "{rows} rows by {paging} on ({columns})");
            // A page may take two rounds, and each may run on to the end of a tick.
            assert!((rows..rows * 5 / 2).contains(&entries), "{entries} entries by {paging} on ({columns})");
        }
        world.source.execute(flavor.either("DROP INDEX by_stamp", "DROP INDEX by_stamp ON t")).await;
    }

    world.source.execute("CREATE INDEX by_one_stamp ON t (one_stamp, id)").await;
    let before = entries_read(&world).await;
    let keys = page_within_one_stamp(&world, 999_000).await;
    let entries = entries_read(&world).await - before;
    assert_eq!(keys, (999_001..=999_000 + PAGE).map(key).collect::<Vec<_>>());
    assert!((PAGE..PAGE * 3 / 2).contains(&entries), "{entries} entries within one stamp");
}

fn key(id: u64) -> Key {
    Key::new(&[id.to_string().into_bytes()])
}

/// No command starts in the middle of a stamp, so this asks the source itself.
async fn page_within_one_stamp(world: &World, after: u64) -> Vec<Key> {
    let options = Options {
        pipeline: "default".into(),
        connections: 1,
        max_connections: 4,
        statement_timeout: Duration::from_secs(120),
        stopwatch: Default::default(),
        ddl: false,
        into_kafka: false,
    };
    let address = |url| Address::parse("test", &format!("{url}?{}", without_tls(url))).expect("a URL");
    let (source, target) = (address(&world.source_url), address(&world.target_url));
    let connectors = Servers::new(
        rowtide_connectors::open_source(&source, &options).expect("a connector"),
        rowtide_connectors::sink(&target, &target, &options).expect("a connector"),
        rowtide_connectors::open_store(&target, &options).expect("a connector"),
    );
    let flags = TableOptions { cursor: Some("one_stamp".into()), ..TableOptions::default() };
    let settings = Settings { flags, ..Settings::default() };
    let engine = Engine::connect(connectors, settings, &CancellationToken::new()).await.expect("an engine");
    let table = engine.plan_over(Vec::new()).await.expect("a plan").remove(0).spec.expect("the table's plan");
    let window =
        Window { from: Edge::AfterRow("2020-01-01".into(), key(after)), to: Edge::Including("2021-01-01".into()) };
    let read = Read {
        stamp_start: false,
        selection: Selection::Keyset(window),
        limit: Some(PAGE as usize),
        fetch: Fetch::UpTo(1_000),
        stamp: true,
        until: None,
        chunk_rows: usize::MAX,
        chunk_bytes: usize::MAX,
    };
    let chunks: Vec<_> =
        engine.servers.source.rows().expect("a database").read(table, read).try_collect().await.expect("a page");
    chunks.into_iter().flat_map(|chunk| chunk.rows).map(|found| found.key).collect()
}

fn without_tls(url: &url::Url) -> &'static str {
    if url.scheme() == "postgres" { "sslmode=disable" } else { "ssl-mode=disabled" }
}

/// Index entries and rows of scans that the server has read from the table so far.
async fn entries_read(world: &World) -> u64 {
    let (name, source) = (&world.name, &world.source);
    let sql = if world.source_flavor == Flavor::Postgres {
        // A session reports its counts as it ends.
        source.wait_count(&format!("pg_stat_activity WHERE usename = '{name}'"), 0).await;
        source.execute_fitted("SELECT pg_stat_force_next_flush()").await;
        "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) FROM pg_stat_user_tables".into()
    } else if source.is_mariadb().await {
        source.wait_count(&format!("information_schema.processlist WHERE user = '{name}'"), 0).await;
        format!(
            "SELECT coalesce(sum(rows_read), 0) FROM information_schema.table_statistics WHERE table_schema = '{name}'"
        )
    } else {
        format!(
            "SELECT count_fetch FROM performance_schema.table_io_waits_summary_by_table WHERE object_schema = '{name}'"
        )
    };
    source.value(&sql).await.parse().expect("a count")
}
