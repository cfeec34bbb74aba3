//! The source as one of a group's rounds sees it: the same connector, with a snapshot of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use async_trait::async_trait;
use parking_lot::RwLock;
use rowtide_pipeline::{OpenSnapshot, Result, SnapshotSource, SourceConnector, TableSpec};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::snapshot::{HeldFor, Snapshot};
use super::{Copies, SqlSource};
use crate::sql::keep_alive;

struct RoundSnapshot {
    source: Arc<SqlSource>,
    snapshot: Snapshot,
    _keep_alive: AbortOnDropHandle<()>,
}

#[async_trait]
impl SnapshotSource for SqlSource {
    fn obstacle(&self, table: &TableSpec) -> Option<String> {
        self.details_of(table.name()).outside_snapshots.clone()
    }

    async fn catalog_mark(&self) -> Result<Option<String>> {
        let Some(query) = self.flavor.catalog_mark() else { return Ok(None) };
        Ok(self.control.run(query).await?.only_row()?.optional(0))
    }

    async fn open_snapshot(&self, tables: &[Arc<TableSpec>]) -> Result<Box<dyn OpenSnapshot>> {
        let (time, mut session) = (self.clock().await?, self.rows.session().await?);
        self.pin.check(&mut session).await?;
        let snapshot = Snapshot::begin(self.flavor, session, time, tables, HeldFor::Round).await?;
        let source = Self {
            flavor: self.flavor,
            rows: self.rows.clone(),
            control: self.control.clone(),
            pin: self.pin.clone(),
            replayed: AtomicI64::new(i64::MIN),
            snapshot: OnceCell::new_with(Some(snapshot.clone())),
            details: RwLock::new(self.details.read().clone()),
            copies: Copies::default(),
            mask_key: RwLock::new(self.mask_key.read().clone()),
            pipeline_name: self.pipeline_name.clone(),
        };
        let pinged = snapshot.clone();
        let _keep_alive = keep_alive(move || {
            let snapshot = pinged.clone();
            async move { drop(snapshot.run("SELECT 1".into()).await) }
        });
        Ok(Box::new(RoundSnapshot { source: Arc::new(source), snapshot, _keep_alive }))
    }
}

#[async_trait]
impl OpenSnapshot for RoundSnapshot {
    fn source(&self) -> Arc<dyn SourceConnector> {
        self.source.clone()
    }

    async fn close(&self) -> Result<()> {
        self.snapshot.close().await
    }
}
