//! A round's transaction. Its connection is lent to the group's tables, whose batches become savepoints in it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use rowtide_pipeline::{Class, Error, GroupStatus, Result, TargetRound};
use rowtide_schemas::{Key, Record, TableName};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::deferred::Deferred;
use super::unique_values::free_unique_values;
use super::{GROUPS, SqlGroup};
use crate::sink::table::SqlTable;
use crate::sink::table_lock::{CHECKED, GROUPED, TableLock};
use crate::sql::{Session, keep_alive, list};

pub(super) struct SqlRound {
    group: SqlGroup,
    /// It has no connection until the commit. The mutex is never contended, and only lets the round be shared.
    session: Mutex<Session>,
    rounds_before: u64,
    deferred: Deferred,
    _keep_alive: AbortOnDropHandle<()>,
}

impl Drop for SqlRound {
    fn drop(&mut self) {
        self.group.nested.close_idle();
    }
}

impl SqlRound {
    pub async fn begin(group: SqlGroup, tables: &[Arc<SqlTable>]) -> Result<Self> {
        let mut session = group.sink.pool.session().await?;
        let (SqlGroup { row, holder, .. }, for_update) = (&group, session.dialect().for_update());
        let lock = format!("SELECT rounds FROM {GROUPS} WHERE {row} AND holder = {holder}{for_update}");
        let held = session.begin(&lock).await?;
        let Some(rounds_before) = held.rows.first().map(|row| row.number(0)).transpose()? else {
            return Err(Error::new(Class::Changed, "another process has taken the group, or the target was restored"));
        };
        // Every other writer has its table's row locked, so this waits for them.
        let ids = list(tables.iter().map(|table| &table.lock.id));
        session
            .run(format!("UPDATE _rowtide_targets SET sealed = {GROUPED} WHERE id IN ({ids}) AND sealed = 0"))
            .await?;
        let claims = session.run(format!("SELECT {CHECKED}, id FROM _rowtide_targets WHERE id IN ({ids})")).await?.rows;
        for table in tables {
            let own = claims.iter().find(|row| row.text(4) == table.lock.id.trim_matches('\''));
            table.ignores_foreign_keys.store(false, Ordering::Relaxed);
            TableLock::check(own, &table.identity.id, true)?;
        }
        group.references.forget();
        session.lend(&group.nested);
        let nested = group.nested.clone();
        let _keep_alive = keep_alive(move || {
            let nested = nested.clone();
            async move { drop(nested.run("SELECT 1").await) }
        });
        let deferred = Deferred::new(group.sink.flavor.behaviour().deferral, group.nested.clone());
        Ok(Self { group, session: Mutex::new(session), rounds_before, deferred, _keep_alive })
    }
}

#[async_trait]
impl TargetRound for SqlRound {
    fn rounds_before(&self) -> u64 {
        self.rounds_before
    }

    async fn set_savepoint(&mut self) -> Result<()> {
        self.group.nested.run("SAVEPOINT rowtide_round").await.map(drop)
    }

    async fn roll_back_to_savepoint(&mut self) -> Result<()> {
        self.group.nested.run("ROLLBACK TO SAVEPOINT rowtide_round").await.map(drop)
    }

    async fn free_unique_values(&mut self, table: &TableName, keys: &[Key]) -> Result<()> {
        free_unique_values(&*self.group.table(table)?, keys).await
    }

    async fn write_deferred(&mut self, table: &TableName, records: Vec<Record>) -> Result<()> {
        self.deferred.write(self.group.table(table)?, records).await
    }

    async fn check_deferred(&mut self) -> Result<Option<String>> {
        self.deferred.check().await
    }

    async fn commit(&mut self, status: &GroupStatus) -> Result<()> {
        let session = self.session.get_mut();
        session.take_back(&self.group.nested).await?;
        let GroupStatus { is_consistent, source_time, parked_rows, rounds, .. } = status;
        let (time, micros) = match source_time.and_then(|time| Some((time.timestamp()?, time.0))) {
            Some((time, micros)) => (time.strftime("'%Y-%m-%d %H:%M:%S%.6f'").to_string(), micros.to_string()),
            None => ("NULL".into(), "NULL".into()),
        };
        session
            .run(format!(
                "UPDATE {GROUPS} SET consistent = {is_consistent}, source_time = {time}, source_micros = {micros}, \
                 parked_rows = {parked_rows}, rounds = {rounds} WHERE {}",
                self.group.row
            ))
            .await?;
        Ok(session.commit().await?)
    }
}
