//! The state store's statements. Each change is one short transaction.

use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{
    Checkpoint, Class, Error, Lease, ParkedRow, PipelineState, RangeLease, RangeProgress, Rejection, Requests, Result,
    StateStore, StoredTable, TableState, WorkerInfo,
};
use rowtide_schemas::{Key, KeyRange, Sample, SourceTime, TableName, Version};

use super::format::{FORMAT, pipeline_query, pipeline_state};
use super::restore_guard::Save;
use super::{PipelineScope, SqlStore, from_json, table_name, tables};
use crate::kafka;
use crate::sql::{Execution, Session, TextRow, create_missing, existing, list, removal, run_removal};

/// About a week of one checkpoint a minute.
const CHECKPOINTS_KEPT: u64 = 10_000;
const SAMPLES_AT_ONCE: usize = 20;
const STORED_TABLE: &str = "SELECT table_name, fence, revision, owner, state, saves FROM _rowtide_tables";

#[async_trait]
impl StateStore for SqlStore {
    async fn pipeline(&self) -> Result<Option<PipelineState>> {
        let scope = self.scope().await?;
        let mut session = self.pool.session().await?;
        if existing(&mut session, &["_rowtide_pipelines"]).await?.is_empty() {
            return Ok(None);
        }
        session.run(pipeline_query(&scope)).await?.rows.first().map(pipeline_state).transpose()
    }

    async fn create(&self) -> Result<()> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let mut session = self.pool.session().await?;
        create_missing(&mut session, &tables::definitions(dialect), self.ddl).await?;
        let (keep, id) = (dialect.on_conflict("pipeline"), fastrand::u64(..));
        let insert = format!(
            "INSERT INTO _rowtide_pipelines VALUES ({pipeline}, {FORMAT}, '{{\"id\":\"{id:016x}\"}}') \
             {keep} format = _rowtide_pipelines.format"
        );
        session.run(insert).await?;
        Ok(())
    }

    async fn set_pipeline(&self, state: &PipelineState) -> Result<()> {
        let scope = self.scope().await?;
        self.pool
            .run(format!(
                "UPDATE _rowtide_pipelines SET state = {} WHERE pipeline = {}",
                scope.json(state)?,
                scope.pipeline
            ))
            .await
            .map(drop)
    }

    async fn replace_pipeline(&self, old: &PipelineState, new: &PipelineState) -> Result<bool> {
        let scope = self.scope().await?;
        let (pipeline, mut session) = (&scope.pipeline, self.pool.session().await?);
        let lock = format!("SELECT format, state FROM _rowtide_pipelines WHERE pipeline = {pipeline}");
        let stored = session.begin(&(lock + scope.dialect.for_update())).await?;
        let is_unchanged = stored.rows.first().map(pipeline_state).transpose()?.as_ref() == Some(old);
        if is_unchanged {
            session
                .run(format!("UPDATE _rowtide_pipelines SET state = {} WHERE pipeline = {pipeline}", scope.json(new)?))
                .await?;
        }
        session.commit().await?;
        Ok(is_unchanged)
    }

    async fn setup(&self) -> Result<Vec<String>> {
        let dialect = self.pool.dialect().await?;
        let for_kafka = if self.for_kafka { kafka::state_tables(dialect) } else { Vec::new() };
        Ok(tables::definitions(dialect).into_iter().chain(for_kafka).map(|(_, statement)| statement).collect())
    }

    async fn remove(&self, really: bool) -> Result<Vec<String>> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let mut others: Vec<_> = tables::definitions(dialect)
            .into_iter()
            .map(|(name, _)| (name, format!("pipeline = {pipeline}")))
            .collect();
        others.pop();
        let session = &mut self.pool.session().await?;
        let statements = removal(session, &self.pipeline, "_rowtide_pipelines", &others, self.ddl).await?;
        run_removal(session, statements, Execution::run_if(really)).await
    }

    async fn now(&self) -> Result<SourceTime> {
        self.pool.now().await
    }

    async fn incarnation(&self) -> Result<String> {
        let mut session = self.pool.session().await?;
        Ok(session.run(format!("SELECT {}", session.facts.run)).await?.only_row()?.text(0))
    }

    async fn register(&self, worker: &WorkerInfo, lifetime: Duration) -> Result<()> {
        let scope = self.scope().await?;
        let PipelineScope { dialect, pipeline } = &scope;
        let (id, role, process) = (dialect.text(&worker.id), scope.json(&worker.role)?, dialect.text(&worker.process));
        let insert = format!(
            "INSERT INTO _rowtide_workers VALUES ({pipeline}, {id}, {role}, {process}, {} + {}, 0, NULL)",
            dialect.now(),
            lifetime.as_micros()
        );
        self.heartbeat.run(insert).await.map(drop)
    }

    async fn renew(
        &self,
        worker: &str,
        lifetime: Duration,
        backing_off: Option<&str>,
    ) -> Result<Option<PipelineState>> {
        let scope = self.scope().await?;
        let (pipeline, worker, now) = (&scope.pipeline, scope.dialect.text(worker), scope.dialect.now());
        let backing_off = scope.dialect.optional_text(backing_off);
        let mut session = self.heartbeat.session().await?;
        let renewal = format!(
            "UPDATE _rowtide_workers SET expires_at = {now} + {}, renewals = renewals + 1, \
             backing_off = {backing_off} WHERE pipeline = {pipeline} AND id = {worker}",
            lifetime.as_micros()
        );
        if session.run(renewal).await?.affected == 0 {
            return Ok(None);
        }
        let state = session.run(pipeline_query(&scope)).await?.rows.first().map(pipeline_state);
        // A dump makes a table before it fills it.
        state.ok_or_else(|| Error::new(Class::Changed, "this pipeline's state is gone"))?.map(Some)
    }

    async fn held(&self, worker: &str) -> Result<Vec<(Lease, Requests)>> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        // Before the query, which a later save would not be in.
        let known = self.restore_guard.snapshot();
        let mut session = self.heartbeat.session().await?;
        let query = format!(
            "SELECT table_name, fence, revision, requested, requested_thorough, saves, (SELECT {}) \
             FROM _rowtide_tables WHERE pipeline = {pipeline} AND owner = {}",
            session.facts.run,
            dialect.text(worker)
        );
        let mut held = Vec::new();
        for row in session.run(query).await?.rows {
            let (lease, saves) = (lease(&row)?, row.number(5)?);
            if known.get(&(lease.table.clone(), None)).is_none_or(|seen| seen.still_holds(&row.text(6), saves)) {
                held.push((lease, Requests { latest: row.number(3)?, thorough: row.number(4)? }));
            }
        }
        Ok(held)
    }

    async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let query = format!(
            "SELECT id, role, process, expires_at - {}, renewals, backing_off FROM _rowtide_workers \
             WHERE pipeline = {pipeline} ORDER BY id",
            dialect.now()
        );
        let worker = |row: &TextRow| {
            Ok(WorkerInfo {
                id: row.text(0),
                role: from_json(&row.text(1))?,
                process: row.text(2),
                micros_left: row.number(3)?,
                renewals: row.number(4)?,
                backing_off: row.optional(5),
            })
        };
        self.pool.run(query).await?.rows.iter().map(worker).collect()
    }

    async fn dismiss(&self, worker: &str, only_expired: bool) -> Result<()> {
        let PipelineScope { dialect, pipeline } = self.scope().await?;
        let expired = if only_expired { format!(" AND expires_at < {}", dialect.now()) } else { String::new() };
        self.pool
            .run(format!(
                "DELETE FROM _rowtide_workers WHERE pipeline = {pipeline} AND id = {}{expired}",
                dialect.text(worker)
            ))
            .await
            .map(drop)
    }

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
                self.restore_guard.claimed((table.clone(), None), run, locked.only_row()?.number(5)?);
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

    async fn request(&self, table: &TableName, thorough: bool) -> Result<u64> {
        let this = self.scope().await?.table(table);
        // In this order, both assignments see the old number on every server.
        let also = if thorough { "requested_thorough = requested + 1, " } else { "" };
        let mut session = self.pool.session().await?;
        session.run(format!("UPDATE _rowtide_tables SET {also}requested = requested + 1 WHERE {this}")).await?;
        session.run(format!("SELECT requested FROM _rowtide_tables WHERE {this}")).await?.only_row()?.number(0)
    }

    async fn add_checkpoint(&self, samples: &[(TableName, Sample)]) -> Result<()> {
        let scope = self.scope().await?;
        let pipeline = &scope.pipeline;
        let mut session = self.pool.session().await?;
        let id: u64 = session
            .begin(&format!("SELECT COALESCE(MAX(id), 0) + 1 FROM _rowtide_checkpoints WHERE pipeline = {pipeline}"))
            .await?
            .only_row()?
            .number(0)?;
        let keep = scope.dialect.on_conflict("pipeline, id, table_name");
        for samples in samples.chunks(SAMPLES_AT_ONCE) {
            let rows: Result<Vec<_>> = samples
                .iter()
                .map(|(table, sample)| {
                    Ok(format!("({pipeline}, {id}, {}, {})", scope.name(table), scope.json(sample)?))
                })
                .collect();
            session
                .run(format!(
                    "INSERT INTO _rowtide_checkpoints VALUES {} {keep} id = _rowtide_checkpoints.id",
                    list(rows?)
                ))
                .await?;
        }
        session
            .run(format!(
                "DELETE FROM _rowtide_checkpoints WHERE pipeline = {pipeline} AND id <= {}",
                id.saturating_sub(CHECKPOINTS_KEPT)
            ))
            .await?;
        Ok(session.commit().await?)
    }

    async fn checkpoints(&self, id: Option<u64>, limit: u64) -> Result<Vec<Checkpoint>> {
        let own = format!("FROM _rowtide_checkpoints WHERE pipeline = {}", self.scope().await?.pipeline);
        let chosen = id.map_or_else(
            || format!("id > (SELECT MAX(id) {own}) - {}", limit.min(CHECKPOINTS_KEPT)),
            |id| format!("id = {id}"),
        );
        let reply =
            self.pool.run(format!("SELECT id, table_name, sample {own} AND {chosen} ORDER BY id, table_name")).await?;
        reply
            .rows
            .iter()
            .map(|row| {
                Ok(Checkpoint {
                    id: row.number(0)?,
                    table: table_name(&row.text(1))?,
                    sample: from_json(&row.text(2))?,
                })
            })
            .collect()
    }

    async fn set_ranges(&self, lease: &Lease, backfill: i64, ranges: &[KeyRange]) -> Result<bool> {
        let scope = self.scope().await?;
        let mut session = self.pool.session().await?;
        let (leased, run) = ((lease.table.clone(), None), begin(&mut session).await?);
        let Some(save) = self.restore_guard.begin_save(&leased, &run) else { return Ok(false) };
        let lock = format!("SELECT 1 FROM _rowtide_tables WHERE {}", current(&scope, lease, &save));
        let held = !session.run(lock + scope.dialect.for_update()).await?.rows.is_empty();
        if held {
            session.run(format!("DELETE FROM _rowtide_ranges WHERE {}", scope.table(&lease.table))).await?;
            for (number, range) in ranges.iter().enumerate() {
                let values = format!(
                    "{}, {}, {number}, {backfill}, {}",
                    scope.pipeline,
                    scope.name(&lease.table),
                    scope.json(range)?
                );
                let insert = format!(
                    "INSERT INTO _rowtide_ranges (pipeline, table_name, number, backfill, remaining) VALUES ({values})"
                );
                session.run(insert).await?;
            }
        }
        session.commit().await?;
        Ok(held)
    }

    async fn claim_range(&self, table: &TableName, backfill: i64, worker: &str) -> Result<Option<RangeLease>> {
        let scope = self.scope().await?;
        let of_backfill = format!("{} AND backfill = {backfill}", scope.table(table));
        let mut session = self.pool.session().await?;
        let free = format!(
            "SELECT number, fence, remaining, copied, saves FROM _rowtide_ranges WHERE {of_backfill} \
             AND remaining IS NOT NULL AND {} ORDER BY number LIMIT 1{}",
            scope.unowned(),
            scope.dialect.for_update_skip_locked(),
        );
        let mut claimed = None;
        let run = begin(&mut session).await?;
        if let Some(row) = session.run(free).await?.rows.first() {
            let (number, fence) = (row.number(0)?, row.number::<u64>(1)? + 1);
            session
                .run(format!(
                    "UPDATE _rowtide_ranges SET owner = {}, fence = {fence} WHERE {of_backfill} AND number = {number}",
                    scope.dialect.text(worker)
                ))
                .await?;
            self.restore_guard.claimed((table.clone(), Some(number)), run, row.number(4)?);
            claimed = Some(RangeLease {
                backfill,
                number,
                fence,
                remaining: Some(from_json(&row.text(2))?),
                copied: row.number(3)?,
            });
        }
        session.commit().await?;
        Ok(claimed)
    }

    async fn save_range(&self, table: &TableName, range: &RangeLease) -> Result<bool> {
        let scope = self.scope().await?;
        let RangeLease { backfill, number, fence, copied, .. } = range;
        let remaining =
            range.remaining.as_ref().map_or_else(|| Ok("NULL".into()), |remaining| scope.json(remaining))?;
        let mut session = self.pool.session().await?;
        let (leased, run) = ((table.clone(), Some(*number)), begin(&mut session).await?);
        let Some(save) = self.restore_guard.begin_save(&leased, &run) else { return Ok(false) };
        let update = format!(
            "UPDATE _rowtide_ranges SET remaining = {remaining}, copied = {copied}, {} WHERE {} \
             AND backfill = {backfill} AND number = {number} AND fence = {fence} AND {}",
            save.assignment,
            scope.table(table),
            save.condition
        );
        let accepted = session.run(update).await?.affected == 1;
        session.commit().await?;
        if accepted {
            self.restore_guard.confirm(&leased, &save);
        }
        Ok(accepted)
    }

    async fn release_ranges(&self, table: &TableName, worker: &str) -> Result<()> {
        let scope = self.scope().await?;
        self.pool
            .run(format!(
                "UPDATE _rowtide_ranges SET owner = NULL WHERE {} AND owner = {} AND remaining IS NOT NULL",
                scope.table(table),
                scope.dialect.text(worker)
            ))
            .await
            .map(drop)
    }

    async fn range_progress(&self, table: &TableName, backfill: i64) -> Result<RangeProgress> {
        let this = self.scope().await?.table(table);
        let query = format!(
            "SELECT COUNT(*), COUNT(remaining), COALESCE(SUM(copied), 0) FROM _rowtide_ranges WHERE {this} \
             AND backfill = {backfill}"
        );
        let reply = self.pool.run(query).await?;
        let row = reply.only_row()?;
        Ok(RangeProgress { ranges: row.number(0)?, unfinished: row.number(1)?, copied: row.number(2)? })
    }

    async fn park(&self, table: &TableName, rows: &[Rejection]) -> Result<()> {
        self.errors(table).await?.park(rows).await
    }

    async fn unpark(&self, table: &TableName, keys: &[(Key, Version)]) -> Result<()> {
        // The write that landed these rows may have been taken back since.
        if !self.restore_guard.is_of_run(&(table.clone(), None), &self.incarnation().await?) {
            return Ok(());
        }
        self.errors(table).await?.unpark(keys).await
    }

    async fn count_parked(&self, table: &TableName, limit: u64) -> Result<u64> {
        self.errors(table).await?.count(limit).await
    }

    async fn waiting_tables(&self) -> Result<Vec<TableName>> {
        let pipeline = self.scope().await?.pipeline;
        let query =
            format!("SELECT DISTINCT table_name FROM _rowtide_errors WHERE pipeline = {pipeline} AND waits = 1");
        self.pool.run(query).await?.rows.iter().map(|row| table_name(&row.text(0))).collect()
    }

    async fn parked(
        &self,
        table: &TableName,
        only_waiting: bool,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<ParkedRow>> {
        self.errors(table).await?.page(only_waiting, after, limit).await
    }

    async fn parked_among(&self, table: &TableName, keys: &[Key]) -> Result<Vec<ParkedRow>> {
        self.errors(table).await?.among(keys).await
    }
}

/// The condition of a compare-and-set: true while `lease` is the table's current one.
fn current(scope: &PipelineScope, Lease { table, fence, revision }: &Lease, save: &Save) -> String {
    format!("{} AND fence = {fence} AND revision = {revision} AND {}", scope.table(table), save.condition)
}

/// Begins a transaction, and gives the run of the server that has it.
async fn begin(session: &mut Session) -> Result<String> {
    Ok(session.begin(&format!("SELECT {}", session.facts.run)).await?.only_row()?.text(0))
}

fn lease(row: &TextRow) -> Result<Lease> {
    Ok(Lease { table: table_name(&row.text(0))?, fence: row.number(1)?, revision: row.number(2)? })
}

fn stored_table(row: &TextRow) -> Result<StoredTable> {
    Ok(StoredTable { lease: lease(row)?, owner: row.optional(3), state: from_json(&row.text(4))? })
}
