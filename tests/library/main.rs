//! A program that uses only what the library crates exported in their first release. It must compile and pass
//! unedited in every later one.

#![allow(deprecated)]

mod memory_sink;

use std::sync::Arc;
use std::time::Duration;

use rowtide_connectors::{Address, LEAST_CONNECTIONS, Options};
use rowtide_pipeline::{
    Backfill, Class, Connectors, Engine, Mismatch, Repair, Role, Settings, Sink, Stopwatch, TableOptions, TableReport,
    TableState, Tally, Verdict,
};
use rowtide_schemas::TableName;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::memory_sink::MemorySink;

async fn execute(url: &Url, sql: &str) {
    let mut connection = PgConnection::connect(url.as_str()).await.expect("a connection");
    sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&mut connection).await.expect(sql);
}

/// A database of one test's own.
struct Database {
    server: Url,
    name: String,
    url: Url,
}

impl Database {
    async fn create() -> Self {
        let server = std::env::var("ROWTIDE_TEST_POSTGRES").expect("the servers of scripts/test");
        let server = Url::parse(&server).expect("a URL");
        let name = format!("rowtide_library_{:012x}", fastrand::u64(..1 << 48));
        execute(&server, &format!("CREATE DATABASE {name}")).await;
        Self { url: server.join(&name).expect("a URL"), server, name }
    }

    async fn with_items() -> Self {
        let database = Self::create().await;
        let items = "
            CREATE TABLE items (id int PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT now());
            CREATE INDEX ON items (updated_at, id);
            INSERT INTO items SELECT id, 'first', now() - interval '1 day' FROM generate_series(1, 30) id";
        execute(&database.url, items).await;
        database
    }

    fn address(&self, role: &'static str) -> Address {
        Address::parse(role, self.url.as_str()).expect("an address")
    }

    async fn remove(self) {
        execute(&self.server, &format!("DROP DATABASE {} WITH (FORCE)", self.name)).await;
    }
}

fn options() -> Options {
    Options {
        pipeline: "embedded".into(),
        connections: 3,
        max_connections: LEAST_CONNECTIONS as usize + 4,
        statement_timeout: Duration::from_secs(60),
        stopwatch: Stopwatch::default(),
        ddl: true,
        into_kafka: false,
    }
}

async fn start(source: &Database, sink: Arc<dyn Sink>, state: &Address) -> Arc<Engine> {
    let options = options();
    let connectors = Connectors {
        source: rowtide_connectors::source(&source.address("source"), &options).expect("a source"),
        sink,
        store: rowtide_connectors::state_store(state, &options).expect("a state store"),
        replicas: Vec::new(),
        stopwatch: options.stopwatch.clone(),
    };
    let settings = Settings {
        include: vec!["items".into()],
        patience: Some(Duration::from_secs(30)),
        defaults: TableOptions { exclude_columns: Some(vec!["updated_at".into()]), ..TableOptions::default() },
        ..Settings::default()
    };
    Engine::start(connectors, settings, &CancellationToken::new()).await.expect("an engine")
}

async fn sync_once(engine: &Arc<Engine>) -> Tally {
    let reports = rowtide_pipeline::sync(engine, Role::Once).await.expect("a run");
    let [TableReport { name, tally, parked: 0, error: None }] = &reports[..] else { panic!("{reports:?}") };
    assert_eq!(*name, items());
    *tally
}

async fn verify(engine: &Arc<Engine>) -> Verdict {
    let mut verdicts = rowtide_pipeline::verify(engine, Repair::No, 10).await.expect("a comparison");
    verdicts.pop().expect("one table").1.expect("a verdict")
}

fn items() -> TableName {
    TableName { schema: "public".into(), name: "items".into() }
}

#[tokio::test]
async fn a_program_plans_and_syncs_into_a_sink_of_its_own_and_reads_the_status() {
    let source = Database::with_items().await;
    let directory = TempDir::new().expect("a directory");
    let state = format!("sqlite:{}", directory.path().join("state.sqlite").display());
    let state = Address::parse("state", &state).expect("an address");
    let sink = Arc::new(MemorySink::default());
    let engine = start(&source, sink.clone(), &state).await;

    let planned = engine.plan().await.expect("a plan");
    let spec = planned[0].spec.as_ref().expect("a table's plan");
    assert_eq!((planned.len(), spec.name(), spec.key_names()), (1, &items(), vec!["id".to_owned()]));
    assert_eq!(spec.cursor.as_ref().map(|cursor| cursor.column.name.as_str()), Some("updated_at"));
    assert_eq!(spec.source.engine, "postgres");
    assert!(planned[0].stored.is_none() && engine.info.product.contains("PostgreSQL"));

    assert_eq!(sync_once(&engine).await.written, 30);
    assert_eq!(sink.lines(), (1..=30).map(|id| format!("{id}|first")).collect::<Vec<_>>());

    let changes = "UPDATE items SET note = 'second', updated_at = now() WHERE id = 2; DELETE FROM items WHERE id > 2";
    execute(&source.url, changes).await;
    let engine = start(&source, sink.clone(), &state).await;
    assert_eq!(sync_once(&engine).await.deleted, 28);
    assert_eq!(sink.lines(), ["1|first", "2|second"]);

    let store = rowtide_connectors::state_store(&state, &options()).expect("a state store");
    let pipeline = store.pipeline().await.expect("an answer").expect("a pipeline");
    assert!(!pipeline.paused && pipeline.sealed_at.is_none());
    let stored = store.tables().await.expect("its tables");
    // Every field is named, so that a new one fails here.
    let TableState {
        binding: Some(_),
        columns,
        source_columns: _,
        offset: Some(offset),
        last_version: _,
        others_until: _,
        backfill: Backfill::Done,
        witnesses: _,
        witnessed_at: _,
        swept_at: Some(_),
        compared_at: Some(_),
        comparison_due: false,
        comparison: None,
        foreign_rows: 0,
        served: _,
        tally,
        last_commit: _,
        last_error: None,
        stopped: false,
    } = &stored[0].state
    else {
        panic!("{:?}", stored[0].state)
    };
    assert_eq!((&stored[0].lease.table, columns.len(), tally.deleted), (&items(), 2, 28));
    assert!(store.now().await.expect("a clock").since(offset.sample().time) < Duration::from_secs(600));
    assert_eq!(store.count_parked(&items(), u64::MAX).await.expect("a count"), 0);
    assert!(!store.workers().await.expect("its processes").iter().any(|worker| worker.is_running()));
    source.remove().await;
}

#[tokio::test]
async fn a_program_syncs_and_verifies_with_the_connectors_that_come_with_rowtide() {
    let (source, target) = (Database::with_items().await, Database::create().await);
    let address = target.address("target");
    assert!(!address.is_kafka() && address.has_password());
    let sink = || rowtide_connectors::sink(&address, &address, &options()).expect("a sink");

    assert_eq!(sync_once(&start(&source, sink(), &address).await).await.written, 30);

    execute(&target.url, "UPDATE items SET note = 'edited' WHERE id = 7").await;
    let verdict = verify(&start(&source, sink(), &address).await).await;
    assert_eq!((verdict.target_rows, verdict.missing, verdict.extra, verdict.different), (30, 0, 0, 1));
    assert_eq!(verdict.listed[0].key.texts(), ["7"]);
    assert_eq!(verdict.listed[0].mismatch, Mismatch::Different(vec!["note".into()]));
    source.remove().await;
    target.remove().await;
}

#[test]
fn a_mistake_has_a_class() {
    let refusal = Address::parse("source", "gopher://nowhere").err().map(|error| error.class);
    assert_eq!(refusal, Some(Class::Usage));
}
