//! An open target table.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{
    Batch, Class, Difference, Digest, DigestOf, Error, Incarnation, Outcome, Purpose, Result, Scope, SinkTable,
    TableSpec, TargetIdentity, XidSnapshot,
};
use rowtide_schemas::{Key, KeyRange, Row, TableName, Version};
use tokio::sync::RwLock;

use super::bulk::BulkLoadBackoff;
use super::group::GroupReferences;
use super::mapping::Mapping;
use super::read::Projection;
use super::table_lock::TableLock;
use super::upsert::Upsert;
use super::{Reference, SqlSink};
use crate::sql::{Session, read_digest};
use crate::target_errors::dropped_or_altered;

pub(crate) const SENTINEL_KEYS_AT_EACH_END: usize = 4;

/// Which rows are read back, because a trigger or a rule may skip or rewrite them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadBack {
    Never,
    /// The user cannot see triggers, and rowtide made the table without any. One may have been added since it was filled.
    AfterBackfill,
    Always,
}

/// What stands for a table's signature in its identity.
pub(super) fn definition_of(signature: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(signature.as_bytes()))
}

pub(super) struct SqlTable {
    pub sink: SqlSink,
    pub spec: Arc<TableSpec>,
    pub mapping: Mapping,
    pub lock: TableLock,
    pub identity: TargetIdentity,
    pub is_overwritten: bool,
    pub name: TableName,
    pub upsert: Upsert,
    pub bulk_backoff: BulkLoadBackoff,
    /// Some tables draw a harmless warning from every statement. Only the last statement's warnings can be read, so
    /// they get one statement in each round trip.
    pub has_warned: AtomicBool,
    pub read_back: ReadBack,
    /// A unique value has kept a row out, so a retry may have to swap rows.
    pub has_collided: AtomicBool,
    /// The keys of such rows in each retried batch, until the engine takes them.
    pub collisions: Mutex<Vec<Vec<Key>>>,
    /// Set if it is written in rounds.
    pub group_references: Option<Arc<GroupReferences>>,
    /// Its round has switched the checks of foreign keys off for the moment.
    pub ignores_foreign_keys: AtomicBool,
    /// Taken before `lock`, in the same mode, so that this process's writers queue here and not under the server's lock
    /// timeout.
    pub local_lock: RwLock<()>,
    /// Statements that are due once the rows are in.
    pub indexes: Vec<String>,
    /// Held exclusively while an index build blocks writes, for the same reason.
    pub index_build: RwLock<()>,
}

impl SqlTable {
    pub async fn session(&self) -> Result<Session> {
        self.sink.pool.session().await
    }

    /// Whether deletes leave tombstones. Without a claim, their table may not even exist.
    pub fn has_tombstones(&self) -> bool {
        self.mapping.version.is_some() && !self.identity.id.is_empty()
    }

    /// The foreign keys that point at it.
    pub async fn references(&self, session: &mut Session) -> Result<Vec<Reference>> {
        match &self.group_references {
            Some(group) => group.to(self, session).await,
            None => self.sink.flavor.references(session, std::slice::from_ref(&self.name)).await,
        }
    }

    pub fn note_collisions(&self, keys: Vec<Key>, purpose: Purpose) {
        if !keys.is_empty() {
            self.has_collided.store(true, Ordering::Relaxed);
            self.collisions.lock().extend((purpose == Purpose::Retry).then_some(keys));
        }
    }
}

#[async_trait]
impl SinkTable for SqlTable {
    fn identity(&self) -> &TargetIdentity {
        &self.identity
    }

    fn is_overwritten(&self) -> bool {
        self.is_overwritten
    }

    async fn write(&self, batch: &Batch) -> Result<Outcome> {
        let _not_indexing = self.index_build.read().await;
        super::write::write(self, batch).await
    }

    async fn until_writable(&self) {
        drop(self.index_build.read().await);
    }

    fn take_collisions(&self) -> Vec<Vec<Key>> {
        std::mem::take(&mut self.collisions.lock())
    }

    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        let (session, keys) = (&mut self.session().await?, keys.iter().collect::<Vec<_>>());
        let stored = self.stored_rows(session, &keys, Projection::Versions).await?;
        let mut versions: HashMap<_, _> = stored.into_iter().map(|(key, stored)| (key, stored.version)).collect();
        if self.has_tombstones() {
            for (key, tombstones) in self.lock.tombstones(session, &keys).await? {
                let version = versions.entry(key.clone()).or_default();
                *version = tombstones.max(*version);
            }
        }
        Ok(versions)
    }

    async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        let condition = format!("{} ORDER BY {} LIMIT {limit}", self.mapping.within(range), self.mapping.key_order(""));
        let reply = self.session().await?.run(self.select(Projection::Versions, &condition)).await?;
        reply.rows.into_iter().map(|row| self.read_stored_row(row).map(|(key, stored)| (key, stored.version))).collect()
    }

    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        let stored = self
            .stored_rows(&mut self.session().await?, &keys.iter().collect::<Vec<_>>(), Projection::Versions)
            .await?;
        Ok(keys
            .iter()
            .filter_map(|key| Some((key.clone(), stored.get(key).filter(|stored| stored.is_live)?.version)))
            .collect())
    }

    async fn witnesses(&self) -> Result<Vec<Key>> {
        let (session, mapping) = (&mut self.session().await?, &self.mapping);
        let signature = self.sink.flavor.signature(session, &self.name).await?;
        if signature.is_none_or(|signature| definition_of(&signature) != self.identity.definition) {
            return Err(dropped_or_altered());
        }
        let end = |direction| {
            let (own, order) = (mapping.own_rows(&mapping.table), mapping.key_order(direction));
            self.select(Projection::Versions, &format!("{own} ORDER BY {order} LIMIT {SENTINEL_KEYS_AT_EACH_END}"))
        };
        let mut keys = Vec::new();
        for key in
            session.run(format!("{}; {}", end(""), end(" DESC"))).await?.rows.iter().map(|row| mapping.key_in(row))
        {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }

    async fn incarnation(&self) -> Result<Incarnation> {
        self.sink.incarnation(&mut self.session().await?, &self.name).await
    }

    async fn count(&self) -> Result<Option<u64>> {
        self.session().await?.plain_count(&self.counted()).await.map(Some)
    }

    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        self.compare(&mut self.session().await?, rows).await
    }

    fn can_digest(&self, scope: Scope) -> bool {
        self.mapping.key_columns().all(|column| column.converter.keeps_order())
            && self.digest_query(&KeyRange::default(), DigestOf { scope, salt: 0 }).is_some()
    }

    async fn digest(&self, range: &KeyRange, of: DigestOf) -> Result<Digest> {
        let query = self.digest_query(range, of).ok_or_else(|| Error::bug("the target cannot digest this table"))?;
        read_digest(&self.sink.pool.run(query).await?)
    }

    async fn row_hashes(&self, range: &KeyRange, limit: usize, salt: u32) -> Result<Option<Vec<(Key, u64)>>> {
        self.list_with(self.row_hash(salt), range, limit).await
    }

    async fn checksums(&self, range: &KeyRange, limit: usize) -> Result<Option<Vec<(Key, u64)>>> {
        self.list_with(self.checksum(), range, limit).await
    }

    async fn digest_all_keys(&self, salt: u32) -> Result<Option<Digest>> {
        let Some(query) = self.digest_of_all_keys(salt) else { return Ok(None) };
        read_digest(&self.session().await?.run_long(query).await?).map(Some)
    }

    async fn xid_snapshot(&self) -> Result<Option<XidSnapshot>> {
        self.sink.flavor.xid_snapshot(&mut self.session().await?, &self.name).await
    }

    async fn keys_written(&self, lowest_xid: u64, limit: usize) -> Result<Option<Vec<Key>>> {
        let mapping = &self.mapping;
        let Some(written) = mapping.dialect.written_since(&mapping.table, lowest_xid) else { return Ok(None) };
        let condition = format!("{written} AND {} LIMIT {limit}", mapping.within(&KeyRange::default()));
        let reply = self.session().await?.run_long(self.select(Projection::Versions, &condition)).await?;
        Ok(Some(reply.rows.iter().map(|row| mapping.key_in(row)).collect()))
    }

    async fn purge_tombstones(&self, version: Version) -> Result<()> {
        while self.has_tombstones() && self.lock.purge_some(&mut self.session().await?, version).await? {}
        Ok(())
    }

    async fn finish_backfill(&self) -> Result<()> {
        for statement in &self.indexes {
            let _alone = if self.sink.flavor.behaviour().index_build_blocks_writes {
                Some(self.index_build.write().await)
            } else {
                None
            };
            match self.sink.flavor.define(&mut self.session().await?, statement).await {
                // An earlier attempt made it.
                Err(error) if error.class == Class::Changed => {}
                Err(error) if error.is_about_one_table() => {
                    tracing::warn!(
                        table = %self.spec.name(),
                        statement,
                        error = error.cause,
                        "an index was not carried over"
                    );
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
