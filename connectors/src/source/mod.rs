//! A SQL server as a source.

mod catalog;
mod change_log;
mod chunks;
mod encoding;
mod heap;
mod introspection;
mod keyless;
mod masks;
mod pin;
mod query;
mod reading;
mod review;
mod rounds;
mod rows;
mod scans;
mod snapshot;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use parking_lot::RwLock;
use rowtide_pipeline::{
    ChangeLog, ChangeProbe, Class, ConstraintsAndDefaults, Error, Expressions, Finding, Heap, Introspection, Lineage,
    MaskKey, Masking, Observation, Pressure, Result, RowSource, Scans, SnapshotSource, Snapshots, SourceConnector,
    SourceInfo, SourceNeed, TableInfo, TableSpec, UntrackedChange, locked_table,
};
use rowtide_schemas::{Column, SourceTime, TableName, Window};
use tokio::sync::OnceCell;

use catalog::CatalogDetails;
pub(crate) use catalog::{Catalog, NamedEncoding, TableDetails};
pub(crate) use change_log::{LogAccess, LogReading, UNKNOWN_ENTRY, UNREADABLE_KEY, hindrance, untested_key};
pub(crate) use chunks::ChunkBuilder;
pub(crate) use encoding::Encoding;
pub(crate) use heap::HeapReading;
pub(crate) use introspection::foreign_key_change;
pub(crate) use pin::Pin;
pub(crate) use query::{Queries, enclosed};
pub(crate) use reading::{Part, Reading};

use self::keyless::Copies;
use self::snapshot::{HeldFor, Snapshot};
use crate::sql::{Facts, Pool, Reply, Session, TypeGrammar};

/// What one kind of server does its own way as a source.
#[async_trait]
pub(crate) trait SourceFlavor: Reading + TypeGrammar + Send + Sync {
    async fn pressure(&self, session: &mut Session) -> Result<Pressure>;
    /// The sessions whose locks hold up others' work on `table`, in words.
    async fn lock_holders(&self, session: &mut Session, table: &TableName) -> Result<Option<String>>;
    /// A query for the table's columns in order: each one's name, and the table's id, or NULL if it has none.
    fn column_names(&self, session: &Session, table: &TableName) -> String;
    async fn describe(&self, session: &mut Session) -> Result<Described>;
    async fn catalog(&self, session: &mut Session, known: Option<NamedEncoding>) -> Result<Catalog>;
    async fn untracked_changes(&self, session: &mut Session, table: &TableSpec) -> Result<Vec<UntrackedChange>>;
    /// What is not copied, besides the columns that may not be read.
    async fn omissions(&self, session: &mut Session, table: &TableSpec, details: &TableDetails)
    -> Result<Vec<Finding>>;
    /// A cheap expression that changes with the server's identity and role.
    fn identity_and_role(&self, facts: &Facts) -> String;
    async fn lineage(&self, session: &mut Session, catalog: &[TableInfo]) -> Result<Lineage>;
    async fn type_of(&self, session: &mut Session, table: &TableName, expression: &str) -> Result<Column>;
    async fn observe(&self, session: &mut Session, described: &Described) -> Result<Observation>;
    async fn constraints_and_defaults(
        &self,
        session: &mut Session,
        table: &TableSpec,
    ) -> Result<ConstraintsAndDefaults>;
    /// The server's plan for `query`, and whether it reads an index range.
    async fn explain(&self, session: &mut Session, query: &str) -> Result<(String, bool)>;
    /// Whether a trigger or the column's definition sets the cursor on every update.
    async fn keeps_cursor_current(&self, session: &mut Session, table: &TableSpec, cursor: &str) -> Result<bool>;
    /// The delete log's table and triggers.
    fn delete_log(&self, facts: &Facts, table: &TableSpec, log: &TableName) -> Vec<String>;
}

#[derive(Clone)]
pub(crate) struct Described {
    pub info: SourceInfo,
    pub visibility: TransactionVisibility,
    /// Whether the server's text is UTF-8, as digests assume.
    pub can_digest: bool,
}

/// How open transactions are seen, and whether prepared ones are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionVisibility {
    Locks {
        prepared: bool,
    },
    /// In the storage engine's own list.
    Engine {
        prepared: bool,
    },
    /// The user may see none.
    Hidden,
    Replica,
}

pub(crate) struct SqlSource {
    flavor: &'static dyn SourceFlavor,
    rows: Pool,
    /// For the clock and the catalog, so that they never wait behind pages.
    control: Pool,
    pin: Arc<Pin>,
    /// How far a replica has been seen to be.
    replayed: AtomicI64,
    snapshot: OnceCell<Snapshot>,
    details: RwLock<CatalogDetails>,
    copies: Copies,
    mask_key: RwLock<Option<MaskKey>>,
    pipeline_name: String,
}

impl SqlSource {
    pub fn new(
        flavor: &'static dyn SourceFlavor,
        pin: Arc<Pin>,
        rows: Pool,
        control: Pool,
        pipeline_name: String,
    ) -> Self {
        Self {
            flavor,
            rows,
            control,
            pin,
            replayed: AtomicI64::new(i64::MIN),
            snapshot: OnceCell::new(),
            details: RwLock::default(),
            copies: Copies::default(),
            mask_key: RwLock::default(),
            pipeline_name,
        }
    }

    /// Runs a query about a table's rows.
    async fn ask(&self, query: String) -> Result<Reply> {
        match self.snapshot.get() {
            Some(snapshot) => snapshot.run(query).await,
            None => self.rows.run(query).await,
        }
    }

    async fn described(&self) -> Result<Arc<Described>> {
        self.pin.described(&self.control).await
    }

    async fn queries<'a>(&self, table: &'a TableSpec) -> Result<Queries<'a>> {
        Ok(Queries::new(self.flavor, self.control.dialect().await?, table, self.details_of(table.name())))
    }

    /// As of the last catalog that had the table.
    fn details_of(&self, table: &TableName) -> Arc<TableDetails> {
        self.details.read().tables.get(table).cloned().unwrap_or_default()
    }

    async fn grant(&self, table: &TableName) -> Result<String> {
        let facts = self.control.facts().await?;
        Ok(format!("GRANT SELECT ON {} TO {};", facts.dialect.table(table), facts.grantee))
    }
}

#[async_trait]
impl SourceConnector for SqlSource {
    async fn describe(&self) -> Result<SourceInfo> {
        if self.pin.has_changed() {
            self.pin.forget();
            self.rows.close_idle();
            self.control.close_idle();
            self.replayed.store(i64::MIN, Ordering::Relaxed);
        }
        Ok(self.described().await?.info.clone())
    }

    async fn catalog(&self) -> Result<Vec<TableInfo>> {
        let listing = self.list_tables().await?;
        listing.locked.first().map_or(Ok(listing.tables), |table| Err(locked_table(table)))
    }

    async fn clock(&self) -> Result<SourceTime> {
        if let Some(snapshot) = self.snapshot.get() {
            return Ok(snapshot.time);
        }
        let mut session = self.control.session().await?;
        let reply = session.run(format!("{}, {}", self.pin.question(&session.facts), session.dialect().now())).await?;
        self.pin.require(&reply.only_row()?.text(0))?;
        reply.only_row()?.number(1).map(SourceTime)
    }

    async fn review(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        review::review(self, table).await
    }

    async fn setup(&self, table: &TableSpec, need: SourceNeed) -> Result<Vec<String>> {
        let (facts, queries) = (self.control.facts().await?, self.queries(table).await?);
        Ok(match (need, &table.delete_log) {
            (SourceNeed::Grant, _) => vec![self.grant(table.name()).await?],
            (SourceNeed::CursorIndex, _) => queries.cursor_index().into_iter().collect(),
            (SourceNeed::DeleteLog, Some(log)) => {
                [self.flavor.delete_log(facts, table, &log.name), vec![self.grant(&log.name).await?]].concat()
            }
            (SourceNeed::DeleteLog, None) => Vec::new(),
        })
    }

    fn has_changed(&self) -> bool {
        self.pin.has_changed()
    }

    async fn lineage(&self, catalog: &[TableInfo]) -> Result<Lineage> {
        let session = &mut self.control.session().await?;
        let lineage = self.flavor.lineage(session, catalog).await?;
        self.pin.check(session).await.map(|()| lineage)
    }

    async fn pressure(&self) -> Result<Pressure> {
        self.flavor.pressure(&mut self.control.session().await?).await
    }

    async fn lock_holders(&self, table: &TableName) -> Result<Option<String>> {
        self.flavor.lock_holders(&mut self.control.session().await?, table).await
    }

    fn masking(&self) -> Option<&dyn Masking> {
        Some(self)
    }

    fn rows(&self) -> Option<&dyn RowSource> {
        Some(self)
    }

    fn expressions(&self) -> Option<&dyn Expressions> {
        Some(self)
    }

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        Some(self)
    }

    fn snapshot_source(&self) -> Option<&dyn SnapshotSource> {
        Some(self)
    }

    fn change_probe(&self) -> Option<&dyn ChangeProbe> {
        Some(self)
    }

    fn introspection(&self) -> Option<&dyn Introspection> {
        Some(self)
    }

    fn scans(&self) -> Option<&dyn Scans> {
        Some(self)
    }

    fn heap(&self) -> Option<&dyn Heap> {
        self.flavor.heap().and(Some(self))
    }

    fn change_log(&self) -> Option<&dyn ChangeLog> {
        Some(self)
    }
}

#[async_trait]
impl Expressions for SqlSource {
    async fn type_of(&self, table: &TableName, expression: &str) -> Result<Column> {
        self.flavor.type_of(&mut self.rows.session().await?, table, expression).await.map_err(|error| {
            match error.class {
                Class::Transient | Class::Usage => error,
                _ => Error::usage(
                    format!("the SQL {expression:?} does not work: {}", error.cause),
                    "Correct it in the configuration",
                ),
            }
        })
    }
}

#[async_trait]
impl Snapshots for SqlSource {
    async fn hold_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<()> {
        let time = self.clock().await?;
        let begin = || async {
            Snapshot::begin(self.flavor, self.rows.session().await?, time, tables, HeldFor::Backfill).await
        };
        self.snapshot.get_or_try_init(begin).await.map(drop)
    }
}

#[async_trait]
impl ChangeProbe for SqlSource {
    async fn commit_mark(&self) -> Result<Option<String>> {
        let Some(query) = self.flavor.commit_mark() else { return Ok(None) };
        // A standby's snapshot moves ahead of the clock that is sampled there.
        if self.described().await?.visibility == TransactionVisibility::Replica {
            return Ok(None);
        }
        Ok(self.control.run(query).await?.only_row()?.optional(0))
    }

    async fn occupied(&self, windows: &[(Arc<TableSpec>, Window)]) -> Result<Vec<usize>> {
        let reply = self
            .ask(query::occupied(self.flavor, self.control.dialect().await?, windows, |table| self.details_of(table)))
            .await?;
        reply.rows.iter().map(|row| row.number(0)).collect()
    }
}
