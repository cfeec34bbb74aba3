//! What the first release exported and the engine no longer uses, with adapters in both directions.
#![allow(deprecated)]

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rowtide_schemas::{Column, Key, KeyRange, Sample, SourceTime, TableName, Version, Window};

use crate::catalog::{ConstraintsAndDefaults, SourceInfo, TableInfo};
use crate::config::TableSpec;
use crate::delivery::ProgressTracker;
use crate::error::Result;
use crate::feeds::BackfillBound;
use crate::finding::Finding;
use crate::ports::{
    ChangeProbe, Chunk, Digest, DigestOf, Expressions, Log, Observation, Pressure, Read, Rejection, RowSource, Sink,
    Snapshots, SourceConnector, SourceNeed,
};
use crate::servers::Servers;
use crate::state::{
    CatchUp, Checkpoint, CheckpointStore, Dismissal, ErrorTable, Lease, Parked, ParkedRow, PipelineState,
    PipelineStore, RangeLease, RangeProgress, RangeStore, Requests, Store, StoredTable, TableState, TableStore,
    WorkerInfo, WorkerRegistry, move_offset,
};
use crate::stopwatch::Stopwatch;

#[deprecated = "renamed to `ProgressTracker`"]
pub type Board = ProgressTracker;
#[deprecated = "renamed to `BackfillBound`"]
pub type Cut = BackfillBound;
#[deprecated = "renamed to `ConstraintsAndDefaults`"]
pub type Trimmings = ConstraintsAndDefaults;

#[deprecated = "use `move_offset`"]
pub async fn set_offset(store: &dyn StateStore, table: &TableName, sample: Sample) -> Result<()> {
    match store.as_store() {
        Some(store) => move_offset(&*store, table, sample).await,
        None => move_offset(&FromOld(store), table, sample).await,
    }
}

#[deprecated = "use `Servers`"]
pub struct Connectors {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn StateStore>,
    pub replicas: Vec<Arc<dyn Source>>,
    pub stopwatch: Stopwatch,
}

impl From<Connectors> for Servers {
    fn from(Connectors { source, sink, store, replicas, stopwatch }: Connectors) -> Self {
        let connector = |source: Arc<dyn Source>| source.as_connector().unwrap_or_else(|| Arc::new(FromOld(source)));
        let store = store.as_store().unwrap_or_else(|| Arc::new(FromOld(store)));
        Self {
            source: connector(source),
            sink,
            store,
            replicas: replicas.into_iter().map(connector).collect(),
            stopwatch,
        }
    }
}

#[doc(hidden)]
pub fn as_source(source: Arc<dyn SourceConnector>) -> Arc<dyn Source> {
    Arc::new(FromNew(source))
}

#[doc(hidden)]
pub fn as_state_store(store: Arc<dyn Store>) -> Arc<dyn StateStore> {
    Arc::new(FromNew(store))
}

/// Gives an implementation of an old trait the new ones.
struct FromOld<T>(T);
/// Gives an implementation of the new traits the old one.
struct FromNew<T>(T);

/// Implements a trait's listed methods by calling those of the same name on the adapter's content.
macro_rules! forward {
    (impl[$($generics:tt)*] $trait:ident for $adapter:ty {
        $(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*
    } $($others:tt)*) => {
        #[async_trait]
        impl<$($generics)*> $trait for $adapter {
            $(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                self.0.$method($($argument),*).await
            })*
            $($others)*
        }
    };
}

#[deprecated = "implement `SourceConnector`, and the capabilities that the source has"]
#[async_trait]
pub trait Source: Send + Sync {
    async fn describe(&self) -> Result<SourceInfo>;
    fn log(&self) -> Option<&dyn Log>;
    async fn catalog(&self) -> Result<Vec<TableInfo>>;
    async fn type_of(&self, table: &TableName, expression: &str) -> Result<Column>;
    async fn observe(&self) -> Result<Observation>;
    async fn commit_mark(&self) -> Result<Option<String>>;
    async fn occupied(&self, windows: &[(Arc<TableSpec>, Window)]) -> Result<Vec<usize>>;
    async fn pressure(&self) -> Result<Pressure>;
    async fn clock(&self) -> Result<SourceTime>;
    async fn hold_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<()>;
    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>>;
    async fn nth_key(&self, table: &TableSpec, range: &KeyRange, n: u64) -> Result<Option<Key>>;
    async fn last_key(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<(Key, u64)>>;
    async fn nth_cursor(&self, table: &TableSpec, window: &Window, n: u64) -> Result<Option<String>>;
    async fn faulty_key(&self, table: &TableSpec) -> Result<Option<String>>;
    async fn digest(&self, table: &TableSpec, range: &KeyRange, of: DigestOf) -> Result<Option<Digest>>;
    async fn review(&self, table: &TableSpec) -> Result<Vec<Finding>>;
    async fn trimmings(&self, table: &TableSpec) -> Result<Trimmings>;
    async fn setup(&self, table: &TableSpec, need: SourceNeed) -> Result<Vec<String>>;

    /// The connector behind this source, so that the engine keeps the capabilities which this trait cannot express.
    #[doc(hidden)]
    fn as_connector(&self) -> Option<Arc<dyn SourceConnector>> {
        None
    }
}

forward! {
    impl[] SourceConnector for FromOld<Arc<dyn Source>> {
        fn describe() -> SourceInfo;
        fn catalog() -> Vec<TableInfo>;
        fn clock() -> SourceTime;
        fn review(table: &TableSpec) -> Vec<Finding>;
        fn setup(table: &TableSpec, need: SourceNeed) -> Vec<String>;
        fn pressure() -> Pressure;
    }
    fn log(&self) -> Option<&dyn Log> { self.0.log() }
    fn rows(&self) -> Option<&dyn RowSource> { Some(self) }
    fn expressions(&self) -> Option<&dyn Expressions> { Some(self) }
    fn snapshots(&self) -> Option<&dyn Snapshots> { Some(self) }
    fn change_probe(&self) -> Option<&dyn ChangeProbe> { Some(self) }
}

forward! {
    impl[] RowSource for FromOld<Arc<dyn Source>> {
        fn observe() -> Observation;
        fn nth_key(table: &TableSpec, range: &KeyRange, n: u64) -> Option<Key>;
        fn last_key(table: &TableSpec, range: &KeyRange) -> Option<(Key, u64)>;
        fn nth_cursor(table: &TableSpec, window: &Window, n: u64) -> Option<String>;
        fn faulty_key(table: &TableSpec) -> Option<String>;
        fn digest(table: &TableSpec, range: &KeyRange, of: DigestOf) -> Option<Digest>;
    }
    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> { self.0.read(table, read) }
    async fn constraints_and_defaults(&self, table: &TableSpec) -> Result<Trimmings> { self.0.trimmings(table).await }
}

forward! {
    impl[] Expressions for FromOld<Arc<dyn Source>> {
        fn type_of(table: &TableName, expression: &str) -> Column;
    }
}

forward! {
    impl[] Snapshots for FromOld<Arc<dyn Source>> {
        fn hold_snapshot(tables: &[Arc<TableSpec>]) -> ();
    }
}

forward! {
    impl[] ChangeProbe for FromOld<Arc<dyn Source>> {
        fn commit_mark() -> Option<String>;
        fn occupied(windows: &[(Arc<TableSpec>, Window)]) -> Vec<usize>;
    }
}

forward! {
    impl[] Source for FromNew<Arc<dyn SourceConnector>> {
        fn describe() -> SourceInfo;
        fn catalog() -> Vec<TableInfo>;
        fn clock() -> SourceTime;
        fn review(table: &TableSpec) -> Vec<Finding>;
        fn setup(table: &TableSpec, need: SourceNeed) -> Vec<String>;
        fn pressure() -> Pressure;
        fn type_of(table: &TableName, expression: &str) -> Column;
        fn hold_snapshot(tables: &[Arc<TableSpec>]) -> ();
    }
    fn as_connector(&self) -> Option<Arc<dyn SourceConnector>> { Some(self.0.clone()) }
    fn log(&self) -> Option<&dyn Log> { self.0.log() }
    async fn observe(&self) -> Result<Observation> { self.0.require_rows()?.observe().await }
    async fn commit_mark(&self) -> Result<Option<String>> {
        match self.0.change_probe() {
            Some(probe) => probe.commit_mark().await,
            None => Ok(None),
        }
    }
    async fn occupied(&self, windows: &[(Arc<TableSpec>, Window)]) -> Result<Vec<usize>> {
        match self.0.change_probe() {
            Some(probe) => probe.occupied(windows).await,
            None => self.0.require_rows().map(|_| (0..windows.len()).collect()),
        }
    }
    fn read(&self, table: Arc<TableSpec>, read: Read) -> BoxStream<'static, Result<Chunk>> {
        self.0.require_rows().map_or_else(|error| stream::iter([Err(error)]).boxed(), |rows| rows.read(table, read))
    }
    async fn nth_key(&self, table: &TableSpec, range: &KeyRange, n: u64) -> Result<Option<Key>> {
        self.0.require_rows()?.nth_key(table, range, n).await
    }
    async fn last_key(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<(Key, u64)>> {
        self.0.require_rows()?.last_key(table, range).await
    }
    async fn nth_cursor(&self, table: &TableSpec, window: &Window, n: u64) -> Result<Option<String>> {
        self.0.require_rows()?.nth_cursor(table, window, n).await
    }
    async fn faulty_key(&self, table: &TableSpec) -> Result<Option<String>> {
        self.0.require_rows()?.faulty_key(table).await
    }
    async fn digest(&self, table: &TableSpec, range: &KeyRange, of: DigestOf) -> Result<Option<Digest>> {
        self.0.require_rows()?.digest(table, range, of).await
    }
    async fn trimmings(&self, table: &TableSpec) -> Result<Trimmings> {
        self.0.require_rows()?.constraints_and_defaults(table).await
    }
}

/// Declares `StateStore` and both its adapters from one list of the methods that the new traits have unchanged.
/// The three that took a boolean are written out.
macro_rules! state_store {
    ($($job:ident { $(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)* } { $($others:tt)* })*) => {
        #[deprecated = "implement the traits that make up `Store`"]
        #[async_trait]
        pub trait StateStore: Send + Sync {
            $($(async fn $method(&self, $($argument: $type),*) -> Result<$output>;)*)*
            async fn dismiss(&self, worker: &str, only_expired: bool) -> Result<()>;
            async fn request(&self, table: &TableName, thorough: bool) -> Result<u64>;
            async fn parked(&self, table: &TableName, only_waiting: bool, after: Option<&Key>, limit: usize)
                -> Result<Vec<ParkedRow>>;

            /// The store behind this one, so that the engine keeps the checks which this trait cannot express.
            #[doc(hidden)]
            fn as_store(&self) -> Option<Arc<dyn Store>> {
                None
            }
        }

        #[async_trait]
        impl StateStore for FromNew<Arc<dyn Store>> {
            $($(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                self.0.$method($($argument),*).await
            })*)*
            async fn dismiss(&self, worker: &str, only_expired: bool) -> Result<()> {
                self.0.dismiss(worker, if only_expired { Dismissal::IfExpired } else { Dismissal::Now }).await
            }
            async fn request(&self, table: &TableName, thorough: bool) -> Result<u64> {
                self.0.request(table, if thorough { CatchUp::Thorough } else { CatchUp::Changes }).await
            }
            async fn parked(&self, table: &TableName, only_waiting: bool, after: Option<&Key>, limit: usize)
                -> Result<Vec<ParkedRow>> {
                self.0.parked(table, if only_waiting { Parked::Waiting } else { Parked::All }, after, limit).await
            }
            fn as_store(&self) -> Option<Arc<dyn Store>> {
                Some(self.0.clone())
            }
        }

        $(forward! {
            impl['s, T: Deref<Target = dyn StateStore + 's> + Send + Sync] $job for FromOld<T> {
                $(fn $method($($argument: $type),*) -> $output;)*
            }
            $($others)*
        })*
    };
}

state_store! {
    PipelineStore {
        fn pipeline() -> Option<PipelineState>;
        fn create() -> ();
        fn set_pipeline(state: &PipelineState) -> ();
        fn setup() -> Vec<String>;
        fn remove(really: bool) -> Vec<String>;
        fn now() -> SourceTime;
    } {}
    WorkerRegistry {
        fn register(worker: &WorkerInfo, lifetime: Duration) -> ();
        fn renew(worker: &str, lifetime: Duration, backing_off: Option<&str>) -> Option<PipelineState>;
        fn held(worker: &str) -> Vec<(Lease, Requests)>;
        fn workers() -> Vec<WorkerInfo>;
    } {
        async fn dismiss(&self, worker: &str, when: Dismissal) -> Result<()> {
            self.0.dismiss(worker, when == Dismissal::IfExpired).await
        }
    }
    TableStore {
        fn tables() -> Vec<StoredTable>;
        fn table(table: &TableName) -> Option<StoredTable>;
        fn claim(table: &TableName, worker: &str) -> Option<StoredTable>;
        fn save(states: &[(Lease, TableState)]) -> Vec<bool>;
        fn edit(table: &TableName, revision: u64, state: &TableState) -> bool;
    } {
        async fn request(&self, table: &TableName, depth: CatchUp) -> Result<u64> {
            self.0.request(table, depth == CatchUp::Thorough).await
        }
    }
    CheckpointStore {
        fn add_checkpoint(samples: &[(TableName, Sample)]) -> ();
        fn checkpoints(id: Option<u64>, limit: u64) -> Vec<Checkpoint>;
    } {}
    RangeStore {
        fn set_ranges(lease: &Lease, backfill: i64, ranges: &[KeyRange]) -> bool;
        fn claim_range(table: &TableName, backfill: i64, worker: &str) -> Option<RangeLease>;
        fn save_range(table: &TableName, range: &RangeLease) -> bool;
        fn release_ranges(table: &TableName, worker: &str) -> ();
        fn range_progress(table: &TableName, backfill: i64) -> RangeProgress;
    } {}
    ErrorTable {
        fn park(table: &TableName, rows: &[Rejection]) -> ();
        fn unpark(table: &TableName, keys: &[(Key, Version)]) -> ();
        fn count_parked(table: &TableName, limit: u64) -> u64;
        fn waiting_tables() -> Vec<TableName>;
        fn parked_among(table: &TableName, keys: &[Key]) -> Vec<ParkedRow>;
    } {
        async fn parked(&self, table: &TableName, which: Parked, after: Option<&Key>, limit: usize)
            -> Result<Vec<ParkedRow>> {
            self.0.parked(table, which == Parked::Waiting, after, limit).await
        }
    }
}
