//! An open ClickHouse table.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{
    Batch, Difference, Digest, DigestOf, Error, Incarnation, Mismatch, Outcome, Packed, Result, Scope, SinkTable,
    TableSpec, TargetIdentity, VERSION_COLUMN,
};
use rowtide_schemas::{Key, KeyRange, Row, Version};

use super::catalog;
use super::field::Field;
use super::inserter::Inserter;
use super::mapping::{Mapping, column_of};
use super::syntax::items;
use super::{ClickHouseSink, digest};
use crate::claim::taken_over;
use crate::sink::SENTINEL_KEYS_AT_EACH_END;
use crate::sql::list;
use crate::target_errors::dropped_or_altered;

pub(super) struct ClickHouseTable {
    pub sink: ClickHouseSink,
    pub spec: Arc<TableSpec>,
    pub mapping: Mapping,
    pub identity: TargetIdentity,
    pub sorting_key: String,
    pub is_overwritten: bool,
    pub may_write: bool,
    pub may_refuse_rows: bool,
    pub inserter: Inserter,
}

impl ClickHouseTable {
    /// Rows of the key, a 64-bit `number`, and the values of `fields`. The `clauses` follow the table's name.
    pub async fn select(&self, number: &str, fields: &[Field], clauses: &str) -> Result<Vec<Row>> {
        let Self { mapping, sink, .. } = self;
        let values: String = fields.iter().map(|field| format!(", {}", column_of(field))).collect();
        let query = format!("{}, {number}{values} FROM {} {clauses}", mapping.key_list(), mapping.names.quoted);
        let reply = sink.client.select(&query).await?;
        let keys = mapping.key_fields().zip(&reply.types);
        let values = fields.iter().zip(reply.types.iter().skip(mapping.key.len() + 1));
        if !keys.chain(values).all(|(field, found)| field.of.is_like(found)) {
            return Err(dropped_or_altered());
        }
        Ok(reply.rows)
    }

    async fn numbered_keys(&self, number: &str, clauses: &str) -> Result<Vec<(Key, Version)>> {
        Ok(self.select(number, &[], clauses).await?.iter().map(|row| self.mapping.numbered_key_in(row)).collect())
    }

    /// The first live rows of `range`, each with a `number`.
    async fn first_of(&self, range: &KeyRange, limit: usize, number: &str) -> Result<Vec<(Key, Version)>> {
        let (rows, order) = (self.mapping.within(range), self.mapping.key_list());
        self.numbered_keys(number, &format!("FINAL WHERE {rows} ORDER BY {order} LIMIT {limit}")).await
    }

    /// The source's names of the columns in which `stored` is not what writing `row` would leave there.
    fn unequal_columns(&self, row: &Row, stored: &Row) -> Vec<String> {
        let mut expected = Vec::new();
        let values = row.cells().zip(stored.cells().skip(self.mapping.key.len() + 1));
        let unequal =
            self.mapping.fields.iter().zip(values).zip(&self.spec.columns).filter(|((field, (cell, held)), _)| {
                expected.clear();
                // A key is stored in its one spelling, by which the row has just been found.
                !field.converter.is_key && (field.push(&mut expected, *cell).is_err() || *held != Some(&expected))
            });
        unequal.map(|(_, column)| column.source.name.clone()).collect()
    }
}

#[async_trait]
impl SinkTable for ClickHouseTable {
    fn identity(&self) -> &TargetIdentity {
        &self.identity
    }

    fn is_overwritten(&self) -> bool {
        self.is_overwritten
    }

    async fn write(&self, batch: &Batch) -> Result<Outcome> {
        self.apply(batch).await
    }

    fn pack(self: Arc<Self>, batch: &Batch) -> Result<Option<Box<dyn Packed>>> {
        self.packed(batch)
    }

    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        if keys.is_empty() {
            return Ok(HashMap::new());
        }
        let clauses = format!("WHERE {} GROUP BY {}", self.mapping.among(keys), self.mapping.key_list());
        Ok(self.numbered_keys(&format!("max({VERSION_COLUMN})"), &clauses).await?.into_iter().collect())
    }

    async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        self.first_of(range, limit, VERSION_COLUMN).await
    }

    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.numbered_keys(VERSION_COLUMN, &format!("FINAL WHERE {}", self.mapping.among(keys))).await
    }

    async fn witnesses(&self) -> Result<Vec<Key>> {
        let Self { sink, mapping, .. } = self;
        let found = catalog::without_columns(&sink.client, &mapping.names.place).await?;
        if found.is_none_or(|found| found.definition != self.identity.definition) {
            return Err(dropped_or_altered());
        }
        // No insert can check the claim, so that is done here.
        if self.may_write && sink.claim_on(&self.spec).await?.is_none_or(|claim| claim.instance != self.identity.id) {
            return Err(taken_over());
        }
        let mut keys = Vec::new();
        for direction in ["", " DESC"] {
            // Without FINAL, which would read the whole table backwards. A tombstone is as good a witness as a row.
            let order = list(items(&self.sorting_key).iter().map(|item| format!("{item}{direction}")));
            let rows = &mapping.names.own_rows;
            let clauses = format!("WHERE {rows} ORDER BY {order} LIMIT {SENTINEL_KEYS_AT_EACH_END}");
            for (key, _) in self.numbered_keys(VERSION_COLUMN, &clauses).await? {
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
        Ok(keys)
    }

    async fn incarnation(&self) -> Result<Incarnation> {
        let found = catalog::without_columns(&self.sink.client, &self.mapping.names.place).await?;
        self.sink.incarnation(found.as_ref(), self.may_write).await
    }

    async fn count(&self) -> Result<Option<u64>> {
        let names = &self.mapping.names;
        let query = format!("count() FROM {} FINAL WHERE {}", names.quoted, names.own_rows);
        self.sink.client.only_row(&query).await?.number(0).map(Some)
    }

    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        let mapping = &self.mapping;
        let clauses = format!("FINAL WHERE {}", mapping.among(rows.iter().map(|(key, _)| key)));
        let stored = self.select(VERSION_COLUMN, &mapping.fields, &clauses).await?;
        let by_key = |row| {
            let (key, version) = mapping.numbered_key_in(row);
            (key, (version, row))
        };
        let stored: HashMap<_, _> = stored.iter().map(by_key).collect();
        let missing: Vec<_> =
            rows.iter().map(|(key, _)| key).filter(|key| !stored.contains_key(key)).cloned().collect();
        let tombstones = self.versions(&missing).await?;
        let difference = |(key, row): &(Key, Row)| {
            let (mismatch, seen) = match stored.get(key) {
                None => (Mismatch::Missing, tombstones.get(key).copied().unwrap_or_default()),
                Some((seen, stored)) => {
                    let columns = Some(self.unequal_columns(row, stored)).filter(|columns| !columns.is_empty())?;
                    (Mismatch::Different(columns), *seen)
                }
            };
            Some(Difference { key: key.clone(), mismatch, seen })
        };
        Ok(rows.iter().filter_map(difference).collect())
    }

    fn can_digest(&self, scope: Scope) -> bool {
        self.mapping.key_fields().all(Field::keeps_order)
            && digest::row_hash(&self.mapping, DigestOf { scope, salt: 0 }).is_some()
    }

    async fn digest(&self, range: &KeyRange, of: DigestOf) -> Result<Digest> {
        let hash =
            digest::row_hash(&self.mapping, of).ok_or_else(|| Error::bug("the target cannot digest this table"))?;
        let mut rows = self.mapping.within(range);
        if of.scope == Scope::Keys {
            rows += &format!(" AND {VERSION_COLUMN} != {}", Version::FOREIGN.0);
        }
        let query =
            format!("count(), groupBitXor(toUInt64({hash})) FROM {} FINAL WHERE {rows}", self.mapping.names.quoted);
        let row = self.sink.client.only_row(&query).await?;
        Ok(Digest { rows: row.number(0)?, hash: row.text(1) })
    }

    async fn row_hashes(&self, range: &KeyRange, limit: usize, salt: u32) -> Result<Option<Vec<(Key, u64)>>> {
        let Some(hash) = digest::row_hash(&self.mapping, DigestOf { scope: Scope::Rows, salt }) else {
            return Ok(None);
        };
        let rows = self.first_of(range, limit, &format!("toUInt64({hash})")).await?;
        Ok(Some(rows.into_iter().map(|(key, Version(hash))| (key, hash as u64)).collect()))
    }

    /// They stay. Parts are rewritten one by one, so removing a tombstone could show the row that it hides again.
    async fn purge_tombstones(&self, _: Version) -> Result<()> {
        Ok(())
    }
}
