//! A source and a store that implement only the first release's traits still work.
#![allow(deprecated)]

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use rowtide_pipeline::*;
use rowtide_schemas::{Column, Key, KeyRange, Sample, SourceTime, TableName, Version, Window};
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::scenario::Scenario;
use crate::story::tell;
use crate::workload::{commit, write_now};

/// Passes on the old methods alone, as a program's own wrapper would.
struct Wrapper<T: ?Sized>(Arc<T>);

macro_rules! wrap {
    ($trait:ident { $($method:ident($($argument:ident: $type:ty),*) -> $output:ty;)* } $($others:tt)*) => {
        #[async_trait]
        impl $trait for Wrapper<dyn $trait> {
            $(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                self.0.$method($($argument),*).await
            })*
            $($others)*
        }
    };
}

wrap! {
    Source {
        describe() -> SourceInfo;
        catalog() -> Vec<TableInfo>;
        type_of(table: &TableName, expression: &str) -> Column;
        observe() -> Observation;
        commit_mark() -> Option<String>;
        occupied(windows: &[(Arc<TableSpec>, Window)]) -> Vec<usize>;
        pressure() -> Pressure;
        clock() -> SourceTime;
        hold_snapshot(tables: &[Arc<TableSpec>]) -> ();
        nth_key(table: &TableSpec, range: &KeyRange, n: u64) -> Option<Key>;
        last_key(table: &TableSpec, range: &KeyRange) -> Option<(Key, u64)>;
        nth_cursor(table: &TableSpec, window: &Window, n: u64) -> Option<String>;
        faulty_key(table: &TableSpec) -> Option<String>;
        digest(table: &TableSpec, range: &KeyRange, of: DigestOf) -> Option<Digest>;
        review(table: &TableSpec) -> Vec<Finding>;
        trimmings(table: &TableSpec) -> Trimmings;
        setup(table: &TableSpec, need: SourceNeed) -> Vec<String>;
    }
    fn log(&self) -> Option<&dyn Log> { self.0.log() }
    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> { self.0.read(table, read) }
}

wrap! {
    StateStore {
        pipeline() -> Option<PipelineState>;
        create() -> ();
        set_pipeline(state: &PipelineState) -> ();
        setup() -> Vec<String>;
        remove(really: bool) -> Vec<String>;
        now() -> SourceTime;
        register(worker: &WorkerInfo, lifetime: Duration) -> ();
        renew(worker: &str, lifetime: Duration, backing_off: Option<&str>) -> Option<PipelineState>;
        held(worker: &str) -> Vec<(Lease, Requests)>;
        workers() -> Vec<WorkerInfo>;
        dismiss(worker: &str, only_expired: bool) -> ();
        tables() -> Vec<StoredTable>;
        table(table: &TableName) -> Option<StoredTable>;
        claim(table: &TableName, worker: &str) -> Option<StoredTable>;
        save(states: &[(Lease, TableState)]) -> Vec<bool>;
        edit(table: &TableName, revision: u64, state: &TableState) -> bool;
        request(table: &TableName, thorough: bool) -> u64;
        add_checkpoint(samples: &[(TableName, Sample)]) -> ();
        checkpoints(id: Option<u64>, limit: u64) -> Vec<Checkpoint>;
        set_ranges(lease: &Lease, backfill: i64, ranges: &[KeyRange]) -> bool;
        claim_range(table: &TableName, backfill: i64, worker: &str) -> Option<RangeLease>;
        save_range(table: &TableName, range: &RangeLease) -> bool;
        release_ranges(table: &TableName, worker: &str) -> ();
        range_progress(table: &TableName, backfill: i64) -> RangeProgress;
        park(table: &TableName, rows: &[Rejection]) -> ();
        unpark(table: &TableName, keys: &[(Key, Version)]) -> ();
        count_parked(table: &TableName, limit: u64) -> u64;
        waiting_tables() -> Vec<TableName>;
        parked(table: &TableName, only_waiting: bool, after: Option<&Key>, limit: usize) -> Vec<ParkedRow>;
        parked_among(table: &TableName, keys: &[Key]) -> Vec<ParkedRow>;
    }
}

#[test]
fn a_table_is_copied_and_swept_through_the_old_traits() {
    tell(Scenario::plain(), async |world| {
        let sync_once = async || {
            let models = Arc::new(Link::new(world, CancellationToken::new()));
            let connectors = Connectors {
                source: Arc::new(Wrapper(as_source(models.clone()))),
                store: Arc::new(Wrapper(as_state_store(models.clone()))),
                sink: models.clone(),
                replicas: Vec::new(),
                stopwatch: Stopwatch::default(),
            };
            let settings = world.lock().scenario.settings();
            let engine = Engine::start(connectors, settings, &models.signal).await.expect("an engine");
            sync(&engine, Role::Once).await.expect("it ends").remove(0).tally
        };
        write_now(&mut world.lock(), 0..5, Duration::from_secs(3_600));
        assert_eq!(sync_once().await.written, 5);
        commit(&mut world.lock(), &[((0, 2), 0, true)]);
        assert_eq!(sync_once().await.deleted, 1);
        assert_eq!(world.lock().undelivered(0, |_| true), None);
        assert!(!world.lock().store.has_workers());
    });
}
