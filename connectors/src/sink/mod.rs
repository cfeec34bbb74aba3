//! A SQL server as a target.
//!
//! `open` claims a table and runs its DDL. `write` applies a batch to it, and `read` serves comparisons. `group` puts
//! those of many tables into one transaction.

mod assessment;
mod bulk;
mod casts;
mod confirm;
mod constraints;
mod cross_writes;
mod delete;
mod dependencies;
mod encode;
mod evolve;
mod existing;
mod group;
mod indexes;
mod mapping;
mod migration;
mod open;
mod orphans;
mod pieces;
mod place;
mod purge;
mod read;
mod refusals;
mod rehearsals;
mod remove;
mod review;
mod row_key;
mod savepoint;
mod seed_rows;
mod statements;
mod swap;
mod table;
mod table_lock;
mod upsert;
mod write;
mod writing;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{
    Access, CastSet, ConstraintsAndDefaults, Finding, GroupSink, Incarnation, Migration, Owner, Pressure, Result, Sink,
    SinkTable, SpecColumn, TableSpec, TargetPlan, UserType, XidSnapshot,
};
use rowtide_schemas::TableName;
use tokio::sync::OnceCell;

pub use casts::cast_matches;
pub(crate) use casts::{CastRequest, CastTo, SetRule, chosen_casts, labels_of, read_to, spellings_of};
pub(crate) use cross_writes::Trigger;
pub(crate) use evolve::{Alteration, changes_key_masks, is_retyped};
pub(crate) use existing::{Existing, ParentLink, Reference, Sequence, TargetColumn, TargetForeignKey, TargetIndex};
pub(crate) use indexes::IndexColumn;
pub(crate) use mapping::{Mapping, Names, converter, merging_collation};
pub(crate) use migration::{Maker, TargetTable};
pub(crate) use place::ELSEWHERE;
pub(crate) use purge::suspects;
pub(crate) use table::SENTINEL_KEYS_AT_EACH_END;
pub(crate) use upsert::{Counting, Frame, Guard, Upsert};
pub(crate) use writing::{Behaviour, Deferral, WideRows, Writing};

use crate::Options;
use crate::claim::Claimant;
use crate::sql::{Dialect, Execution, Facts, Pool, Reply, Session, seal};

/// Holds the time at which a row was found deleted, in tables that keep such rows.
const DELETED_COLUMN: &str = "_rowtide_deleted_at";

/// What one kind of server does its own way as a target.
#[async_trait]
pub(crate) trait SinkFlavor: Writing + Send + Sync {
    async fn pressure(&self, session: &mut Session) -> Result<Pressure>;
    /// As [`SinkTable::xid_snapshot`].
    async fn xid_snapshot(&self, session: &mut Session, table: &TableName) -> Result<Option<XidSnapshot>>;
    /// The sessions whose locks hold up others' work on `table`, in words.
    async fn lock_holders(&self, session: &mut Session, table: &TableName) -> Result<Option<String>>;
    /// Findings about the server as a whole.
    async fn review(&self, session: &mut Session, ddl: bool) -> Result<Vec<Finding>>;
    /// A column's or an index's `name`, changed only if the server would refuse it.
    fn legal_name(&self, name: &str) -> String;
    fn legal_table_name(&self, name: &str) -> String;
    /// Whether the catalog's `declared` is the type `wanted`, as a person or rowtide would write that.
    fn is_same_type(&self, wanted: &str, declared: &str) -> bool;
    /// Whether the only texts that `collation` takes for equal are those that differ in trailing spaces.
    fn merges_only_padding(&self, collation: &str) -> bool;

    async fn inspect(&self, session: &mut Session, table: &TableName) -> Result<Option<Existing>>;
    /// Changes with whatever decides how rows are written. `None` if there is no such table.
    async fn signature(&self, session: &mut Session, table: &TableName) -> Result<Option<String>>;
    /// Whether [`inspect`](Self::inspect) would list the table's triggers to this user.
    async fn sees_triggers(&self, session: &mut Session, table: &TableName) -> Result<bool>;
    /// The triggers that are on `table`, or whose code holds its name, as far as this user sees them.
    async fn triggers_near(&self, session: &mut Session, table: &TableName) -> Result<Vec<Trigger>>;
    fn has_schemas(&self) -> bool;
    /// The statement that creates `schema`, unless the server has it.
    async fn missing_schema(&self, session: &mut Session, schema: &str) -> Result<Option<String>>;
    /// What must run just before `table` is created, if something else may have taken its name.
    async fn free_name(&self, session: &mut Session, table: &TableName) -> Result<String>;
    /// An expression that changes when the table is made anew.
    fn incarnation(&self, facts: &Facts, table: &TableName) -> String;
    /// The foreign keys that point at any of `tables`, or at their partitions.
    async fn references(&self, session: &mut Session, tables: &[TableName]) -> Result<Vec<Reference>>;
    async fn parent_links(&self, session: &mut Session, table: &TableName) -> Result<Vec<ParentLink>>;

    /// The type that each of the table's columns is created with, spelt as the catalog spells it.
    fn default_types(&self, facts: &Facts, table: &TableSpec) -> Result<Vec<String>>;
    /// Changes `free` types until a row of them and the `fixed` ones is within the server's limits. If that cannot be
    /// done, says how the server takes the table all the same.
    fn fit_row(&self, free: &mut [&mut String], fixed: &[&str]) -> Option<&'static WideRows>;
    /// Statements that make the types which the table's columns need and the server lacks.
    async fn missing_types(&self, session: &mut Session, table: &TableSpec) -> Result<Vec<String>>;
    /// False if a type that users defined has the name of one of the source's, and may alter its values.
    /// Fails if reading them back would not show that.
    async fn defines_types_alike(&self, session: &mut Session, table: &TableSpec) -> Result<bool>;
    /// The statements that make `alterations`, each of which is run by itself.
    fn alter(&self, names: &Names, existing: &Existing, alterations: Vec<Alteration>) -> Vec<String>;
    /// `None` if the server cannot index these columns.
    fn create_index(&self, names: &Names, name: &str, columns: &[IndexColumn<'_>]) -> Option<String>;
    /// What [`create_index`](Self::create_index) calls an index.
    fn index_name(&self, names: &Names, name: &str) -> String;

    /// The rules of a ready set, for a source of another kind: each a source type, and what it is cast to.
    fn cast_set(&self, dialect: Dialect, set: CastSet) -> &'static [SetRule];
    /// The type that a cast's `to` stands for in this server, and the user-defined type that it needs, if any.
    async fn cast_type(&self, session: &mut Session, request: &CastRequest<'_>) -> Result<(String, Option<UserType>)>;

    /// Runs one statement of DDL.
    async fn define(&self, session: &mut Session, statement: &str) -> Result<()>;
    /// The server's words, if the statement that gave `reply` changed or dropped a value without failing.
    async fn complaint(&self, session: &mut Session, reply: &Reply) -> Result<Option<String>>;
}

#[derive(Clone)]
pub(crate) struct SqlSink {
    flavor: &'static dyn SinkFlavor,
    pool: Pool,
    pipeline: String,
    ddl: bool,
    own_tables: Arc<OnceCell<()>>,
    state: StatePlace,
    /// The id of the pipeline's state, once that has been looked up.
    state_id: Arc<Mutex<Option<String>>>,
    synced: Arc<cross_writes::SyncedTables>,
    /// The target tables of the groups that this process has taken.
    grouped: Arc<Mutex<HashSet<String>>>,
    intents: Arc<Mutex<migration::Intents>>,
    /// Of each source table that has been planned or opened.
    places: Arc<Mutex<HashMap<TableName, TableName>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StatePlace {
    /// A restore of the target takes the offsets back with it.
    InTarget,
    Elsewhere,
}

impl SqlSink {
    pub fn new(flavor: &'static dyn SinkFlavor, pool: Pool, state: StatePlace, options: &Options) -> Self {
        Self {
            flavor,
            pool,
            pipeline: options.pipeline.clone(),
            ddl: options.ddl,
            own_tables: Arc::default(),
            state,
            state_id: Arc::default(),
            synced: Arc::default(),
            grouped: Arc::default(),
            intents: Arc::default(),
            places: Arc::default(),
        }
    }

    fn claimant(&self) -> Claimant {
        Claimant { pipeline: self.pipeline.clone(), state_id: self.state_id.lock().clone() }
    }

    async fn incarnation(&self, session: &mut Session, table: &TableName) -> Result<Incarnation> {
        let table = self.flavor.incarnation(&session.facts, table);
        let run = if self.state == StatePlace::Elsewhere { &session.facts.run } else { "''" };
        let reply = session.run(format!("SELECT {table}, {run}")).await?;
        Ok(Incarnation { table: reply.only_row()?.text(0), run: reply.only_row()?.text(1) })
    }

    /// A table's `name`, in a form that is equal for names which the server cannot tell apart.
    fn comparable_name(&self, name: &str) -> String {
        if self.flavor.behaviour().table_names_ignore_case { name.to_ascii_lowercase() } else { name.to_owned() }
    }
}

#[async_trait]
impl Sink for SqlSink {
    async fn describe(&self) -> Result<(String, Vec<Finding>)> {
        let mut session = self.pool.session().await?;
        Ok((session.facts.product.clone(), self.flavor.review(&mut session, self.ddl).await?))
    }

    /// About 4,000 of the benchmark's rows. Twice as many load no faster.
    fn bulk_bytes(&self) -> Option<usize> {
        Some(1_280 << 10)
    }

    async fn pressure(&self) -> Result<Pressure> {
        self.flavor.pressure(&mut self.pool.session().await?).await
    }

    async fn lock_holders(&self, table: &TableName) -> Result<Option<String>> {
        let Some(place) = self.places.lock().get(table).cloned() else { return Ok(None) };
        self.flavor.lock_holders(&mut self.pool.session().await?, &place).await
    }

    async fn own_schema(&self) -> Result<Option<String>> {
        Ok(Some(self.pool.facts().await?.schema.clone()).filter(|_| self.flavor.has_schemas()))
    }

    async fn owner(&self, table: &TableSpec) -> Result<Option<Owner>> {
        assessment::other_owner(self, table).await
    }

    async fn exposed_columns(&self, table: &TableSpec, once_clear: &[String]) -> Result<Vec<String>> {
        purge::exposed_columns(self, table, once_clear).await
    }

    async fn purge(&self, table: &TableSpec, columns: &[String], really: bool) -> Result<Vec<String>> {
        purge::purge(self, table, columns, Execution::run_if(really)).await
    }

    async fn remove_table(&self, table: &TableName, really: bool) -> Result<Vec<String>> {
        remove::remove_table(self, table, Execution::run_if(really)).await
    }

    fn groups(&self) -> Option<&dyn GroupSink> {
        Some(self)
    }

    fn migration(&self) -> Option<&dyn Migration> {
        Some(self)
    }

    async fn incarnation_of(&self, table: &TableSpec) -> Result<Option<Incarnation>> {
        let mut session = self.pool.session().await?;
        let name = self.place(&session.facts, table);
        self.incarnation(&mut session, &name).await.map(Some)
    }

    async fn remove(&self, really: bool) -> Result<Vec<String>> {
        remove::remove(self, Execution::run_if(really)).await
    }

    fn serve(&self, state: &str) {
        *self.state_id.lock() = Some(state.to_owned());
    }

    async fn name_for(&self, table: &TableSpec) -> Result<String> {
        let facts = self.pool.facts().await?;
        let place = self.place(facts, table);
        self.places.lock().insert(table.name().clone(), place.clone());
        Ok(self.comparable_name(&if place.schema == facts.schema { place.name } else { place.to_string() }))
    }

    async fn plan(&self, table: &TableSpec, before: &[SpecColumn]) -> Result<TargetPlan> {
        review::plan(self, table, before).await
    }

    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>> {
        Ok(Arc::new(open::open(self, table, access).await?))
    }

    async fn setup(&self) -> Result<Vec<String>> {
        Ok(table_lock::definitions(self.pool.dialect().await?).into_iter().map(|(_, statement)| statement).collect())
    }

    async fn grants(&self) -> Result<Vec<String>> {
        let facts = self.pool.facts().await?;
        let places = self.places.lock();
        let schemas: BTreeSet<_> = places.values().map(|place| &place.schema).chain([&facts.schema]).collect();
        Ok(schemas.into_iter().flat_map(|schema| self.flavor.grants(facts, schema)).collect())
    }

    async fn seal(&self, sealed: bool) -> Result<()> {
        let session = &mut self.pool.session().await?;
        // Either way its tables cease to be kept for rounds.
        group::give_up_all(session, &self.pipeline).await?;
        seal(session, "_rowtide_targets", &self.pipeline, sealed).await
    }

    async fn cutover(&self, tables: &[(Arc<TableSpec>, ConstraintsAndDefaults)]) -> Result<Vec<String>> {
        constraints::statements(self, tables).await
    }
}
