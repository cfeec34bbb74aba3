//! A group of tables that change in one transaction, and its row in `_rowtide_groups`, which readers may query.
//!
//! Every round locks that row first. Its `holder` is the one opening of the group whose rounds count, so a process that
//! has lost its leases cannot commit an older state over a newer one.

mod deferred;
mod foreign_keys;
mod one_statement;
mod round;
mod unique_values;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{Access, Error, GroupSink, GroupStatus, Result, SinkTable, TableSpec, TargetGroup, TargetRound};
use rowtide_schemas::{SourceTime, TableName};

pub(super) use self::foreign_keys::GroupReferences;
use self::foreign_keys::Parents;
use self::round::SqlRound;
use super::place::label;
use super::table::SqlTable;
use super::table_lock::{GROUPED, TableLock};
use super::{SqlSink, open};
use crate::sql::{Dialect, Ident, Pool, Session, TextRow, create_missing, existing, list, own_tables};

const GROUPS: &str = "_rowtide_groups";

#[derive(Clone)]
struct SqlGroup {
    sink: SqlSink,
    /// For the tables' statements within a round.
    nested: Pool,
    /// True of its row.
    row: String,
    /// As a literal.
    holder: String,
    tables: Arc<Mutex<BTreeMap<TableName, Arc<SqlTable>>>>,
    /// The target's names of all its tables, be they open or not.
    members: Arc<[Ident]>,
    parents: Arc<Mutex<Parents>>,
    references: Arc<GroupReferences>,
}

impl SqlSink {
    fn definitions(&self, dialect: Dialect) -> Vec<(&'static str, String)> {
        let columns = format!(
            "pipeline VARCHAR(64) NOT NULL, group_name VARCHAR(64) NOT NULL, consistent BOOLEAN NOT NULL, \
             source_time {}, source_micros BIGINT, parked_rows BIGINT NOT NULL, rounds BIGINT NOT NULL, \
             table_names {} NOT NULL, holder VARCHAR(16) NOT NULL, PRIMARY KEY (pipeline, group_name)",
            self.flavor.behaviour().instant,
            dialect.long_text()
        );
        own_tables(dialect, [(GROUPS, columns)])
    }

    /// Must come before a table that has been in a round is opened by its owner. Unless it `is_unchanged` and stays in a
    /// group, the group that `pipeline` has it in ceases to be consistent.
    pub(super) async fn leave_group(
        &self,
        session: &mut Session,
        pipeline: &str,
        lock: &TableLock,
        is_unchanged: bool,
    ) -> Result<()> {
        let stays = pipeline == self.pipeline && self.grouped.lock().contains(&lock.table);
        if stays && is_unchanged {
            return Ok(());
        }
        for statement in
            withdrawals_by(session, pipeline, &lock.table, if stays { "" } else { ", holder = ''" }).await?
        {
            session.run(statement).await?;
        }
        if stays { Ok(()) } else { allow_other_writes(session, [&lock.id]).await }
    }
}

/// The statements after which no group that has `table` is consistent, or has a holder.
pub(super) async fn withdrawals(session: &mut Session, pipeline: &str, table: &String) -> Result<Vec<String>> {
    withdrawals_by(session, pipeline, table, ", holder = ''").await
}

async fn withdrawals_by(session: &mut Session, pipeline: &str, table: &String, holder: &str) -> Result<Vec<String>> {
    if existing(session, &[GROUPS]).await?.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect();
    let own = format!("pipeline = {}", dialect.text(pipeline));
    let groups = session.run(format!("SELECT group_name, table_names FROM {GROUPS} WHERE {own}")).await?.rows;
    let names = groups.iter().filter(|row| lists(row, table)).map(|row| dialect.text(&row.text(0)));
    Ok(names
        .map(|name| format!("UPDATE {GROUPS} SET consistent = FALSE{holder} WHERE {own} AND group_name = {name};"))
        .collect())
}

/// No group of the pipeline is consistent any longer, and none has a holder.
pub(super) async fn give_up_all(session: &mut Session, pipeline: &str) -> Result<()> {
    if !existing(session, &[GROUPS]).await?.is_empty() {
        let pipeline = session.dialect().text(pipeline);
        session.run(format!("UPDATE {GROUPS} SET consistent = FALSE, holder = '' WHERE pipeline = {pipeline}")).await?;
    }
    Ok(())
}

async fn allow_other_writes(session: &mut Session, ids: impl IntoIterator<Item = &String>) -> Result<()> {
    let ids = list(ids);
    if !ids.is_empty() {
        session
            .run(format!("UPDATE _rowtide_targets SET sealed = 0 WHERE id IN ({ids}) AND sealed = {GROUPED}"))
            .await?;
    }
    Ok(())
}

#[async_trait]
impl GroupSink for SqlSink {
    async fn setup(&self) -> Result<Vec<String>> {
        Ok(self.definitions(self.pool.dialect().await?).into_iter().map(|(_, statement)| statement).collect())
    }

    async fn take(&self, group: &str, tables: &[Arc<TableSpec>]) -> Result<Box<dyn TargetGroup>> {
        let session = &mut self.pool.session().await?;
        let dialect = session.dialect();
        create_missing(session, &self.definitions(dialect), self.ddl).await?;
        let places: Vec<_> = tables.iter().map(|table| self.place(&session.facts, table)).collect();
        let mut names: Vec<_> = places.iter().map(|place| label(&session.facts, place)).collect();
        names.sort();
        let listed = dialect.text(&serde_json::Value::from(names.clone()).to_string());
        let (pipeline, group) = (dialect.text(&self.pipeline), dialect.text(group));
        let holder = format!("'{:016x}'", fastrand::u64(..));
        // In this order, the first assignment sees the old names on every server.
        session
            .run(format!(
                "INSERT INTO {GROUPS} VALUES ({pipeline}, {group}, FALSE, NULL, NULL, 0, 0, {listed}, {holder}) {} \
                 consistent = {GROUPS}.consistent AND {GROUPS}.table_names = {listed}, table_names = {listed}, \
                 holder = {holder}",
                dialect.on_conflict("pipeline, group_name")
            ))
            .await?;
        // A table that comes from another group would move ahead of the rest of that.
        let others = format!("pipeline = {pipeline} AND group_name <> {group}");
        for row in session.run(format!("SELECT group_name, table_names FROM {GROUPS} WHERE {others}")).await?.rows {
            if names.iter().any(|name| lists(&row, name)) {
                let other = dialect.text(&row.text(0));
                let change = "consistent = FALSE, holder = '', table_names = '[]'";
                session.run(format!("UPDATE {GROUPS} SET {change} WHERE {others} AND group_name = {other}")).await?;
            }
        }
        self.grouped.lock().extend(names);
        Ok(Box::new(SqlGroup {
            sink: self.clone(),
            nested: self.pool.nested(),
            row: format!("pipeline = {pipeline} AND group_name = {group}"),
            holder,
            tables: Arc::default(),
            members: places.iter().map(|place| dialect.table(place)).collect(),
            parents: Arc::default(),
            references: Arc::new(GroupReferences::new(places)),
        }))
    }

    async fn statuses(&self) -> Result<Vec<(String, GroupStatus)>> {
        let session = &mut self.pool.session().await?;
        if existing(session, &[GROUPS]).await?.is_empty() {
            return Ok(Vec::new());
        }
        let query = format!(
            "SELECT group_name, consistent, source_micros, parked_rows, rounds FROM {GROUPS} WHERE pipeline = {} \
             ORDER BY group_name",
            session.dialect().text(&self.pipeline)
        );
        let status = |row: &TextRow| {
            let source_time = row.number(2).ok().map(SourceTime);
            Ok((row.text(0), GroupStatus::new(row.flag(1), source_time, row.number(3)?, row.number(4)?)))
        };
        session.run(query).await?.rows.iter().map(status).collect()
    }
}

/// Whether the second cell of `row`, which is a group's `table_names`, has `table`.
fn lists(row: &TextRow, table: &String) -> bool {
    serde_json::from_str::<Vec<String>>(&row.text(1)).map_or(true, |names| names.contains(table))
}

impl SqlGroup {
    fn table(&self, name: &TableName) -> Result<Arc<SqlTable>> {
        self.tables.lock().get(name).cloned().ok_or_else(|| Error::bug(format!("{name} is not open in its group")))
    }
}

#[async_trait]
impl TargetGroup for SqlGroup {
    async fn open(&self, spec: Arc<TableSpec>) -> Result<Arc<dyn SinkTable>> {
        let mut table = open::open(&self.sink, spec.clone(), Access::Write).await?;
        let links = self.sink.flavor.parent_links(&mut table.session().await?, &table.name).await?;
        self.parents.lock().add(&table, links, &self.members)?;
        table.group_references = Some(self.references.clone());
        table.sink.pool = self.nested.clone();
        let table = Arc::new(table);
        self.tables.lock().insert(spec.name().clone(), table.clone());
        Ok(table)
    }

    fn parents(&self, table: &TableName) -> Vec<TableName> {
        self.parents.lock().of(table, |_| true)
    }

    fn cascading_parents(&self, table: &TableName) -> Vec<TableName> {
        self.parents.lock().cascading_into(table)
    }

    async fn withdraw(&self, tables: &[TableName]) -> Result<()> {
        let session = &mut self.sink.pool.session().await?;
        let tables = tables.iter().map(|name| self.table(name)).collect::<Result<Vec<_>>>()?;
        session.run(format!("UPDATE {GROUPS} SET consistent = FALSE WHERE {}", self.row)).await?;
        allow_other_writes(session, tables.iter().map(|table| &table.lock.id).collect::<Vec<_>>()).await
    }

    async fn begin(&self, tables: &[TableName]) -> Result<Box<dyn TargetRound>> {
        let tables = tables.iter().map(|name| self.table(name)).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(SqlRound::begin(self.clone(), &tables).await?))
    }
}
