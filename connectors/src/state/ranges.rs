//! The key ranges of backfills, and their leases.

use async_trait::async_trait;
use rowtide_pipeline::{Lease, RangeLease, RangeProgress, RangeStore, Result};
use rowtide_schemas::{KeyRange, TableName};

use super::table_states::{begin, current};
use super::{SqlStore, from_json};

#[async_trait]
impl RangeStore for SqlStore {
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
            self.restore_guard.claimed((table.clone(), Some(number)), run, scope.dialect.text(worker), row.number(4)?);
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
}
