//! ClickHouse as a target, over its HTTP interface.
//!
//! Each table is a `ReplacingMergeTree` whose version column guards its rows, and whose deletes are tombstones. So a
//! write is one insert, which can be repeated or come late. `open` claims a table and runs its DDL, `write` applies a
//! batch, and `table` serves comparisons. `field` decides what fits, as the server refuses nothing.

mod assessment;
mod binary;
mod casts;
mod catalog;
mod client;
mod design;
mod digest;
mod engine;
mod errors;
mod evolve;
mod field;
mod http;
mod inserter;
mod mapping;
mod names;
mod open;
mod own_tables;
mod purge;
mod reply;
mod review;
mod server;
mod sorting;
mod syntax;
mod table;
mod types;
mod view;
mod write;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{
    Access, Arrangement, Error, Finding, Incarnation, Intent, Migration, Owner, Pressure, Result, Sink, SinkTable,
    SpecColumn, TableSpec, TargetPlan,
};
use rowtide_schemas::TableName;

use self::client::Client;
use self::design::Design;
use self::engine::Engine;
use crate::claim::Claimant;
use crate::{Address, Options};

pub(crate) const SCHEMES: &[&str] = &["clickhouse", "clickhouses"];

pub(crate) fn sink(address: &Address, options: &Options) -> Result<Arc<dyn Sink>> {
    address.refuse_parameters_other_than(&[http::AUTHORITY_PARAMETERS, engine::PARAMETERS].concat())?;
    Ok(Arc::new(ClickHouseSink {
        client: Arc::new(Client::new(address, options)?),
        engine: Arc::new(Engine::of(address)?),
        pipeline: options.pipeline.clone(),
        ddl: options.ddl,
        state_id: Arc::default(),
        wishes: Arc::default(),
        databases: Arc::default(),
        defining: Arc::default(),
    }))
}

pub(crate) fn no_cutover() -> Error {
    Error::usage(
        "an application cannot be cut over to ClickHouse, which has no transactions and cannot refuse a late write",
        "Stop the source's writers, run `rowtide sync --once` and `rowtide verify`, and then `rowtide remove`",
    )
}

#[derive(Clone)]
struct ClickHouseSink {
    client: Arc<Client>,
    engine: Arc<Engine>,
    pipeline: String,
    ddl: bool,
    /// The id of the pipeline's state, once that has been looked up.
    state_id: Arc<Mutex<Option<String>>>,
    /// By source table.
    wishes: Arc<Mutex<HashMap<TableName, Wishes>>>,
    /// Those of the tables that have been planned.
    databases: Arc<Mutex<BTreeSet<String>>>,
    /// Held from looking at a table until its DDL has run.
    defining: Arc<tokio::sync::Mutex<()>>,
}

/// What the settings say of a table, beyond its spec.
#[derive(Clone, Default)]
struct Wishes {
    arrangement: Arrangement,
    overwrite: bool,
}

impl ClickHouseSink {
    fn claimant(&self) -> Claimant {
        Claimant { pipeline: self.pipeline.clone(), state_id: self.state_id.lock().clone() }
    }

    fn wishes(&self, spec: &TableSpec) -> Wishes {
        self.wishes.lock().get(spec.name()).cloned().unwrap_or_default()
    }

    /// Gives the statements back, after running them if `really`.
    async fn run_all(&self, statements: Vec<String>, really: bool) -> Result<Vec<String>> {
        for statement in statements.iter().filter(|_| really) {
            self.client.run(statement).await?;
        }
        Ok(statements)
    }

    async fn find(&self, spec: &TableSpec) -> Result<Option<catalog::Existing>> {
        let found = catalog::without_columns(&self.client, &names::place(&self.client.database, spec)).await?;
        Ok(found.filter(|found| !view::is_ours(found)))
    }
}

#[async_trait]
impl Sink for ClickHouseSink {
    async fn describe(&self) -> Result<(String, Vec<Finding>)> {
        let product = format!("ClickHouse {}", self.client.server().await?.version);
        self.engine.require_one_shard(&self.client).await?;
        Ok((product, Vec::new()))
    }

    async fn name_for(&self, table: &TableSpec) -> Result<String> {
        let place = names::place(&self.client.database, table);
        self.databases.lock().insert(place.schema.clone());
        Ok(if place.schema == self.client.database { place.name } else { place.to_string() })
    }

    async fn plan(&self, table: &TableSpec, before: &[SpecColumn]) -> Result<TargetPlan> {
        Design::new(self, table).await?.plan(before).await
    }

    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>> {
        Ok(Arc::new(open::open(self, table, access).await?))
    }

    async fn seal(&self, sealed: bool) -> Result<()> {
        if sealed { Err(no_cutover()) } else { Ok(()) }
    }

    async fn pressure(&self) -> Result<Pressure> {
        self.client.pressure().await
    }

    fn gathers(&self) -> bool {
        true
    }

    async fn own_schema(&self) -> Result<Option<String>> {
        Ok(Some(self.client.database.clone()))
    }

    fn arrange(&self, table: &TableName, arrangement: Arrangement) -> Result<()> {
        self.wishes.lock().entry(table.clone()).or_default().arrangement = arrangement;
        Ok(())
    }

    async fn owner(&self, table: &TableSpec) -> Result<Option<Owner>> {
        let owner = self.claim_on(table).await?.and_then(|claim| self.claimant().other_owner(&claim, table));
        // A claim outlasts a table that is dropped.
        Ok(if owner.is_some() && self.find(table).await?.is_some() { owner } else { None })
    }

    async fn exposed_columns(&self, table: &TableSpec, once_clear: &[String]) -> Result<Vec<String>> {
        Design::new(self, table).await?.exposed_columns(once_clear).await
    }

    async fn purge(&self, table: &TableSpec, columns: &[String], really: bool) -> Result<Vec<String>> {
        self.run_all(Design::new(self, table).await?.purge(columns).await?, really).await
    }

    async fn remove_table(&self, table: &TableName, really: bool) -> Result<Vec<String>> {
        self.remove_claims(Some(table), really).await
    }

    async fn remove(&self, really: bool) -> Result<Vec<String>> {
        self.remove_claims(None, really).await
    }

    fn migration(&self) -> Option<&dyn Migration> {
        Some(self)
    }

    async fn incarnation_of(&self, table: &TableSpec) -> Result<Option<Incarnation>> {
        self.incarnation(self.find(table).await?.as_ref(), false).await.map(Some)
    }

    fn serve(&self, state: &str) {
        *self.state_id.lock() = Some(state.to_owned());
    }

    async fn setup(&self) -> Result<Vec<String>> {
        Ok(self.own_tables().map(|(_, statement)| statement).into())
    }

    async fn grants(&self) -> Result<Vec<String>> {
        let (user, cluster) = (syntax::name(&self.client.http.user()), self.engine.on_cluster());
        let mut databases = self.databases.lock().clone();
        databases.insert(self.client.database.clone());
        let on_tables =
            |database: &String| format!("SELECT, INSERT, ALTER DELETE, ALTER UPDATE ON {}.*", syntax::name(database));
        // Some servers ask for the first before they read the lists of keys in a query.
        let others = ["CREATE TEMPORARY TABLE ON *.*", "SELECT ON system.metrics", "SELECT ON system.clusters"]
            .map(String::from);
        Ok(databases
            .iter()
            .map(on_tables)
            .chain(others)
            .map(|grant| format!("GRANT{cluster} {grant} TO {user};"))
            .collect())
    }
}

/// Only for casts and `overwrite`. ClickHouse has no foreign keys, and no application moves to it.
#[async_trait]
impl Migration for ClickHouseSink {
    async fn settle(&self, table: &mut TableSpec, intent: &Intent<'_>) -> Result<()> {
        self.wishes.lock().entry(table.name().clone()).or_default().overwrite = intent.overwrite;
        casts::apply(table, intent)
    }

    async fn links(&self, _: &[Arc<TableSpec>]) -> Result<Vec<(TableName, TableName)>> {
        Ok(Vec::new())
    }

    async fn remove_seed_rows(&self, _: &[Arc<TableSpec>]) -> Result<()> {
        Ok(())
    }

    async fn take_back(&self, _: &TableSpec) -> Result<()> {
        Err(no_cutover())
    }

    async fn keep_checksums(&self, _: &TableName, _: &[u64]) -> Result<bool> {
        Ok(false)
    }

    async fn kept_checksums(&self, _: &TableName) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }
}
