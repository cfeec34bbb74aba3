//! Each table's state and lease. Each change is one short transaction.

use async_trait::async_trait;
use rowtide_pipeline::{CatchUp, Class, Error, Lease, Result, StoredTable, TableState, TableStore};
use rowtide_schemas::TableName;

use super::format::{pipeline_entry, pipeline_query};
use super::restore_guard::Save;
use super::{PipelineScope, SqlStore, from_json, table_name};
use crate::sql::{Execution, Session, TextRow, run_removal};

const STORED_TABLE: &str = "SELECT table_name, fence, revision, owner, state, saves FROM _rowtide_tables";

#[async_trait]
impl TableStore for SqlStore {
    async fn tables(&self) -> Result<Vec<StoredTable>> {
        let query = format!("{STORED_TABLE} WHERE pipeline = {} ORDER BY table_name", self.scope().await?.pipeline);
        self.pool.run(query).await?.rows.iter().map(stored_table).collect()
    }

    async fn table(&self, table: &TableName) -> Result<Option<StoredTable>> {
        let query = format!("{STORED_TABLE} WHERE {}", self.scope().await?.table(table));
        self.pool.run(query).await?.rows.first().map(stored_table).transpose()
    }

    async fn claim(&self, table: &TableName, worker: &str) -> Result<Option<StoredTable>> {
        let scope = self.scope().await?;
        let (this, worker) = (scope.table(table), scope.dialect.text(worker));
        let mut session = self.pool.session().await?;
        if session.run(format!("SELECT 1 FROM _rowtide_tables WHERE {this}")).await?.rows.is_empty() {
            let entry = session.run(pipeline_query(&scope)).await?.rows.first().map(pipeline_entry).transpose()?;
            if entry.is_some_and(|entry| entry.notes.has_forgotten(table)) {
                self.restore_guard.forget(&(table.clone(), None));
                return Err(Error::forgotten());
            }
            if self.restore_guard.may_come_back(table) {
                return Err(Error::new(Class::Changed, format!("the state of {table} is gone")));
            }
            let keep = scope.dialect.on_conflict("pipeline, table_name");
            let values = format!("({}, {}, '{{}}')", scope.pipeline, scope.name(table));
            let insert = format!(
                "INSERT INTO _rowtide_tables (pipeline, table_name, state) \
                 VALUES {values} {keep} fence = _rowtide_tables.fence"
            );
            session.run(insert).await?;
        }
        let run = begin(&mut session).await?;
        let locked =
            session.run(format!("{STORED_TABLE} WHERE {this}{}", scope.dialect.for_update_skip_locked())).await?;
        let mut claimed = None;
        if let Some(stored) = locked.rows.first().map(stored_table).transpose()? {
            let take = format!(
                "UPDATE _rowtide_tables SET owner = {worker}, fence = fence + 1 WHERE {this} \
                 AND (owner = {worker} OR {})",
                scope.unowned()
            );
            if session.run(take).await?.affected == 1 {
                self.restore_guard.claimed((table.clone(), None), run, worker, locked.only_row()?.number(5)?);
                claimed =
                    Some(StoredTable { lease: Lease { fence: stored.lease.fence + 1, ..stored.lease }, ..stored });
            } else {
                self.restore_guard.forget(&(table.clone(), None));
            }
        }
        session.commit().await?;
        Ok(claimed)
    }

    async fn save(&self, states: &[(Lease, TableState)]) -> Result<Vec<bool>> {
        let scope = self.scope().await?;
        let mut in_key_order: Vec<_> = states.iter().enumerate().collect();
        in_key_order.sort_by_key(|(_, (lease, _))| &lease.table);
        let (mut accepted, mut saves) = (vec![false; states.len()], Vec::new());
        let mut session = self.pool.session().await?;
        let run = begin(&mut session).await?;
        for (position, (lease, state)) in in_key_order {
            let leased = (lease.table.clone(), None);
            let Some(save) = self.restore_guard.begin_save(&leased, &run) else { continue };
            let (state, current) = (scope.json(state)?, current(&scope, lease, &save));
            let update = format!("UPDATE _rowtide_tables SET state = {state}, {} WHERE {current}", save.assignment);
            accepted[position] = session.run(update).await?.affected == 1;
            saves.extend(accepted[position].then_some((leased, save)));
        }
        session.commit().await?;
        saves.iter().for_each(|(leased, save)| self.restore_guard.confirm(leased, save));
        Ok(accepted)
    }

    async fn edit(&self, table: &TableName, revision: u64, state: &TableState) -> Result<bool> {
        let scope = self.scope().await?;
        let update = format!(
            "UPDATE _rowtide_tables SET state = {}, revision = revision + 1 WHERE {} AND revision = {revision}",
            scope.json(state)?,
            scope.table(table)
        );
        Ok(self.pool.run(update).await?.affected == 1)
    }

    async fn request(&self, table: &TableName, depth: CatchUp) -> Result<u64> {
        let this = self.scope().await?.table(table);
        // In this order, both assignments see the old number on every server.
        let also = if depth == CatchUp::Thorough { "requested_thorough = requested + 1, " } else { "" };
        let mut session = self.pool.session().await?;
        session.run(format!("UPDATE _rowtide_tables SET {also}requested = requested + 1 WHERE {this}")).await?;
        session.run(format!("SELECT requested FROM _rowtide_tables WHERE {this}")).await?.only_row()?.number(0)
    }

    async fn remove_table(&self, table: &TableName, really: bool) -> Result<Vec<String>> {
        let this = self.scope().await?.table(table);
        // Its own row last, so that a removal which was cut short can be run again.
        let tables = ["_rowtide_errors", "_rowtide_checkpoints", "_rowtide_ranges", "_rowtide_tables"];
        let statements = tables.map(|own| format!("DELETE FROM {own} WHERE {this};")).into();
        run_removal(&mut self.pool.session().await?, statements, Execution::run_if(really)).await
    }
}

/// The condition of a compare-and-set: true while `lease` is the table's current one.
pub(super) fn current(scope: &PipelineScope, Lease { table, fence, revision }: &Lease, save: &Save) -> String {
    format!("{} AND fence = {fence} AND revision = {revision} AND {}", scope.table(table), save.condition)
}

/// Begins a transaction, and gives its server's run: an id that changes when the server restarts.
pub(super) async fn begin(session: &mut Session) -> Result<String> {
    Ok(session.begin(&format!("SELECT {}", session.facts.run)).await?.only_row()?.text(0))
}

pub(super) fn lease(row: &TextRow) -> Result<Lease> {
    Ok(Lease { table: table_name(&row.text(0))?, fence: row.number(1)?, revision: row.number(2)? })
}

fn stored_table(row: &TextRow) -> Result<StoredTable> {
    Ok(StoredTable { lease: lease(row)?, owner: row.optional(3), state: from_json(&row.text(4))? })
}
