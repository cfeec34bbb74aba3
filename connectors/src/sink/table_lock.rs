//! A target table's row in `_rowtide_targets`, which says who owns the table and serves as its lock; and its tombstones.
//!
//! Every write locks this row first, exclusively if it deletes and shared if not. So no upsert can
//! look for a tombstone, miss it, and then land after the delete that made it.

use std::collections::HashMap;

use rowtide_pipeline::{Class, Error, Result, TableSpec};
use rowtide_schemas::{Key, Version};

use super::{Mapping, SqlSink};
use crate::claim::{Claim, Origin, taken_over};
use crate::sql::{Dialect, Session, TextRow, existing, list, own_tables};

const KEYS_AT_ONCE: usize = 1_000;
/// The values of `sealed`, besides 0. Nobody may write; or only a round of the table's group may.
const SEALED: u8 = 1;
pub(super) const GROUPED: u8 = 2;
/// The columns that [`TableLock::check`] reads.
pub(super) const CHECKED: &str = "instance, sealed, newest_tombstone, purged_below";

pub(super) fn definitions(dialect: Dialect) -> Vec<(&'static str, String)> {
    let tombstones = "target_id VARCHAR(16) NOT NULL, key_id VARCHAR(32) NOT NULL, version BIGINT NOT NULL, \
        PRIMARY KEY (target_id, key_id), UNIQUE (target_id, version, key_id)";
    let targets = "id VARCHAR(16) NOT NULL, table_name VARCHAR(300) NOT NULL, pipeline VARCHAR(64) NOT NULL, \
        source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL, origin VARCHAR(16) NOT NULL, \
        newest_tombstone BIGINT NOT NULL, purged_below BIGINT NOT NULL, sealed SMALLINT NOT NULL, PRIMARY KEY (id)";
    own_tables(dialect, [("_rowtide_tombstones", tombstones), ("_rowtide_targets", targets)])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LockMode {
    Shared,
    Exclusive,
}

/// What a writer reads as it takes the lock. A record that is newer than both needs no search for its tombstone.
#[derive(Clone, Copy, Debug)]
pub(super) struct TombstoneBounds {
    pub newest_tombstone: Version,
    pub purged_below: Version,
}

pub(super) struct TableLock {
    /// As a literal.
    pub id: String,
    pub table: String,
}

impl TableLock {
    pub fn new(table: &str, spec: &TableSpec) -> Self {
        Self { id: format!("'{}'", Claim::id(table, spec)), table: table.to_owned() }
    }

    pub async fn claim(&self, session: &mut Session) -> Result<Option<Claim>> {
        if existing(session, &["_rowtide_targets"]).await?.is_empty() {
            return Ok(None);
        }
        let query = format!(
            "SELECT pipeline, source_table, instance, origin, sealed = {GROUPED} FROM _rowtide_targets WHERE id = {}",
            self.id
        );
        Ok(session.run(query).await?.rows.first().map(|row| Claim {
            pipeline: row.text(0),
            source_table: row.text(1),
            instance: row.text(2),
            origin: Origin::named(&row.text(3)),
            is_grouped: row.flag(4),
        }))
    }

    pub async fn set_origin(&self, session: &mut Session, origin: Origin) -> Result<()> {
        session.run(format!("UPDATE _rowtide_targets SET origin = '{}' WHERE id = {}", origin.word(), self.id)).await?;
        Ok(())
    }

    /// Takes the table over. Its tombstones go, as they were made by another source's clock or for another table.
    pub async fn take(&self, session: &mut Session, sink: &SqlSink, spec: &TableSpec, origin: Origin) -> Result<Claim> {
        let claim = sink.claimant().claim(spec, origin);
        let (id, dialect) = (&self.id, session.dialect());
        let texts = [self.table.as_str(), &claim.pipeline, &claim.source_table, &claim.instance, origin.word()];
        let texts = list(texts.map(|text| dialect.text(text)));
        session.begin(&format!("DELETE FROM _rowtide_targets WHERE id = {id}")).await?;
        session.run(format!("DELETE FROM _rowtide_tombstones WHERE target_id = {id}")).await?;
        session.run(format!("INSERT INTO _rowtide_targets VALUES ({id}, {texts}, 0, 0, 0)")).await?;
        session.commit().await?;
        Ok(claim)
    }

    /// The statement that takes the lock. Give its row to [`check`](Self::check).
    pub fn statement(&self, mapping: &Mapping, mode: LockMode) -> String {
        let mode = match mode {
            LockMode::Shared => mapping.flavor.behaviour().for_share,
            LockMode::Exclusive => mapping.dialect.for_update(),
        };
        format!("SELECT {CHECKED} FROM _rowtide_targets WHERE id = {}{mode}", self.id)
    }

    /// Fails unless the table is still claimed by `instance`, and may be written. `is_round` tells who asks.
    pub fn check(locked: Option<&TextRow>, instance: &str, is_round: bool) -> Result<TombstoneBounds> {
        let Some(row) = locked.filter(|row| row.text(0) == instance) else {
            return Err(taken_over());
        };
        match row.number(1)? {
            SEALED => {
                return Err(Error::new(Class::Refused, "this pipeline was sealed by `rowtide finish`")
                    .next("If the target is still only a copy, `rowtide finish --undo` opens it again"));
            }
            GROUPED if !is_round => {
                return Err(Error::needs_person("it has joined a consistent group meanwhile", "Run this again"));
            }
            _ => {}
        }
        Ok(TombstoneBounds { newest_tombstone: Version(row.number(2)?), purged_below: Version(row.number(3)?) })
    }

    pub async fn tombstones<'k>(&self, session: &mut Session, keys: &[&'k Key]) -> Result<HashMap<&'k Key, Version>> {
        let mut found = HashMap::new();
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let by_id: HashMap<_, _> = keys.iter().map(|key| (key.id(), *key)).collect();
            let ids = list(by_id.keys().map(|id| format!("'{id}'")));
            let query = format!(
                "SELECT key_id, version FROM _rowtide_tombstones WHERE target_id = {} AND key_id IN ({ids})",
                self.id
            );
            for row in session.run(query).await?.rows {
                let version = Version(row.number(1)?);
                found.extend(by_id.get(&row.text(0)).map(|key| (*key, version)));
            }
        }
        Ok(found)
    }

    /// Needs the exclusive lock.
    pub async fn write_tombstones(&self, session: &mut Session, deleted: &[(&Key, Version)]) -> Result<()> {
        let Some(Version(newest)) = deleted.iter().map(|(_, version)| *version).max() else { return Ok(()) };
        let (id, dialect) = (&self.id, session.dialect());
        let greatest = dialect.greatest();
        let keep_higher = format!(
            "{} version = {greatest}(_rowtide_tombstones.version, {})",
            dialect.on_conflict("target_id, key_id"),
            dialect.incoming("version")
        );
        for deleted in deleted.chunks(KEYS_AT_ONCE) {
            let rows = list(deleted.iter().map(|(key, version)| format!("({id}, '{}', {})", key.id(), version.0)));
            session.run(format!("INSERT INTO _rowtide_tombstones VALUES {rows} {keep_higher}")).await?;
        }
        session
            .run(format!(
                "UPDATE _rowtide_targets SET newest_tombstone = {greatest}(newest_tombstone, {newest}) WHERE id = {id}"
            ))
            .await?;
        Ok(())
    }

    /// Removes the key's tombstone if it is exactly `version`.
    pub fn remove_tombstone(&self, key: &Key, version: Version) -> String {
        format!(
            "DELETE FROM _rowtide_tombstones WHERE target_id = {} AND key_id = '{}' AND version = {}",
            self.id,
            key.id(),
            version.0
        )
    }

    /// Forgets the oldest tombstones below `version`, in one short transaction. False once none is left.
    pub async fn purge_some(&self, session: &mut Session, Version(below): Version) -> Result<bool> {
        let id = &self.id;
        let oldest = format!(
            "SELECT key_id, version FROM _rowtide_tombstones WHERE target_id = {id} AND version < {below} \
             ORDER BY version LIMIT {KEYS_AT_ONCE}"
        );
        let oldest = session.run(oldest).await?.rows;
        let Some(last) = oldest.last().map(|row| row.number::<i64>(1)).transpose()? else { return Ok(false) };
        let greatest = session.dialect().greatest();
        let ids = list(oldest.iter().map(|row| session.dialect().text(&row.text(0))));
        session
            .begin(&format!(
                "UPDATE _rowtide_targets SET purged_below = {greatest}(purged_below, {last}) WHERE id = {id}"
            ))
            .await?;
        session
            .run(format!(
                "DELETE FROM _rowtide_tombstones WHERE target_id = {id} AND key_id IN ({ids}) AND version <= {last}"
            ))
            .await?;
        session.commit().await?;
        Ok(true)
    }
}
