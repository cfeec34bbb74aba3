//! A target with the version guard and tombstones. It rejects rows, and applies batches late and twice.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{
    Access, Batch, ConstraintsAndDefaults, Difference, Digest, DigestOf, Finding, GroupSink, Incarnation, Mismatch,
    Outcome, Pressure, Rejection, Result, Scope, Sink, SinkTable, SpecColumn, TableSpec, TargetIdentity, TargetPlan,
};
use rowtide_schemas::{Key, KeyRange, Record, Row, Version};
use tokio::time::sleep;

use crate::link::{Link, Server, unmodelled};
use crate::planted::Bug;
use crate::rounds::View;
use crate::scans::row_hash;
use crate::scenario::Scenario;
use crate::source::digest;
use crate::world::{Values, World, id_of, ids_in, key, numbers, table_of};

pub struct Target {
    pub tables: Vec<TargetTable>,
    /// Some values do not fit until a person has mended the table.
    pub is_narrow: bool,
    /// Batches that are yet to be applied, though nobody waits for them.
    pub stragglers: usize,
    /// Rises when the tables may have been restored without the state.
    pub generation: u32,
    pub pressure: Pressure,
    /// How long the answer to a write waits in its process.
    pub reply_time: Duration,
}

#[derive(Clone, Default)]
pub struct TargetTable {
    pub rows: BTreeMap<u32, Held>,
    purged_below: Version,
}

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub version: Version,
    /// `None` is a tombstone.
    pub values: Option<Values>,
}

impl Target {
    pub fn new(scenario: &Scenario) -> Self {
        let tables = vec![TargetTable::default(); scenario.tables];
        Self {
            tables,
            is_narrow: scenario.target_rejects,
            stragglers: 0,
            generation: 0,
            pressure: Pressure::default(),
            reply_time: Duration::ZERO,
        }
    }
}

impl TargetTable {
    pub fn live(&self) -> impl Iterator<Item = (u32, Version, Values)> {
        self.rows.iter().filter_map(|(id, held)| Some((*id, held.version, held.values?)))
    }
}

impl World {
    fn apply(&mut self, table: usize, records: &[Record], replaces: &[(Key, Version)]) -> Outcome {
        let mut outcome = Outcome::default();
        for record in records {
            let id = id_of(&record.key);
            // A row has a further cell only under the planted bug that stamps it after its snapshot.
            let version = record.row.as_ref().and_then(|row| numbers(row).nth(2)).map_or(record.version, Version);
            let new = Held { version, values: record.row.as_ref().map(Values::of) };
            let old = self.target.tables[table].rows.get(&id).copied();
            let is_repair = old.is_some_and(|old| replaces.contains(&(record.key.clone(), old.version)));
            let old_values = old.and_then(|old| old.values);
            if !is_repair && old.is_some_and(|old| self.outranks(old, new)) {
                self.note(format_args!("  target {table}.{id} ignores {new:?}"));
                outcome.stale += 1;
            } else if let Some((reason, waits)) = self.objection(table, old_values, new) {
                self.note(format_args!("  target {table}.{id} rejects {new:?}: {reason}"));
                self.witness.rejected.insert((table, id, record.version), new.values);
                let Record { key, version, .. } = record.clone();
                let reason = reason.into();
                outcome.rejected.push(Rejection { key, version, column: None, reason, waits, payload: None });
            } else {
                self.note(format_args!("  target {table}.{id} = {new:?}"));
                self.check_write(table, id, old, new, is_repair);
                self.target.tables[table].rows.insert(id, new);
                outcome.written += u64::from(new.values.is_some());
                outcome.deleted += u64::from(new.values.is_none() && old_values.is_some());
            }
        }
        self.check_offset(table);
        outcome
    }

    fn outranks(&self, old: Held, new: Held) -> bool {
        match (self.scenario.bug, old.values, new.values) {
            (Some(Bug::GuardOnUpdatedAt), Some(old), Some(new)) if old.stamp > new.stamp => true,
            (Some(Bug::NoTombstones), None, Some(_)) => false,
            _ => old.version > new.version,
        }
    }

    /// Why a record is rejected, and whether waiting can help.
    fn objection(&mut self, table: usize, old: Option<Values>, new: Held) -> Option<(&'static str, bool)> {
        if new.values.is_some() && old.is_none() && new.version < self.target.tables[table].purged_below {
            Some(("it is older than the tombstones", true))
        } else if self.target.is_narrow && new.values.is_some_and(|new| new.value % 5 == 2) {
            Some(("it does not fit", false))
        } else {
            let is_change = old != new.values;
            (self.scenario.target_rejects && is_change && self.mishap(100))
                .then_some(("a foreign key forbids it", true))
        }
    }
}

pub struct OpenTable {
    link: Link,
    table: usize,
    identity: TargetIdentity,
}

impl OpenTable {
    pub fn new(link: Link, table: &TableSpec) -> Self {
        Self { link, table: table_of(table.name()), identity: TargetIdentity::default() }
    }

    fn is_in_round(&self) -> bool {
        matches!(self.link.view, View::Round(_))
    }

    async fn look<T>(&self, look: impl FnOnce(&mut TargetTable) -> T) -> Result<T> {
        self.link.call(Server::Target, |world| look(&mut world.target.tables[self.table])).await
    }

    async fn first_rows(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        let ids = ids_in(range);
        self.look(|table| {
            let within = table.live().filter(|(id, ..)| ids.contains(id));
            within.take(limit).map(|(id, version, _)| (key(id), version)).collect()
        })
        .await
    }

    /// Applies the batch some time from now, even if its process has died by then.
    fn straggle(&self, world: &mut World, batch: &Batch) {
        let (shared, table, delay) = (self.link.world.clone(), self.table, world.millis(1..1_500));
        let (records, replaces) = (batch.records.clone(), batch.replaces.clone());
        world.target.stragglers += 1;
        tokio::spawn(async move {
            sleep(delay).await;
            let world = &mut *shared.lock();
            world.note(format_args!("a batch arrives late"));
            if world.admit_other_write(table).is_ok() {
                world.apply(table, &records, &replaces);
                world.check_group();
            }
            world.target.stragglers -= 1;
        });
    }
}

#[async_trait]
impl SinkTable for OpenTable {
    fn identity(&self) -> &TargetIdentity {
        &self.identity
    }

    async fn write(&self, batch: &Batch) -> Result<Outcome> {
        {
            let world = &mut *self.link.world.lock();
            world.check_rate(&self.link, self.table, batch);
            let acknowledges_early = world.scenario.bug == Some(Bug::OffsetBeforeAcknowledgement);
            if acknowledges_early || !self.is_in_round() && world.mishap(3 * world.scenario.holdups) {
                self.straggle(world, batch);
            }
            if acknowledges_early {
                return Ok(Outcome::default());
            }
        }
        let apply = |world: &mut World| {
            world.note(format_args!("process {} writes for {:?}", self.link.process, batch.purpose));
            if self.is_in_round() {
                return Ok(world.apply(self.table, &batch.records, &batch.replaces));
            }
            world.admit_other_write(self.table)?;
            let outcome = world.apply(self.table, &batch.records, &batch.replaces);
            world.check_group();
            Result::Ok(outcome)
        };
        let outcome = self.link.call(Server::Target, apply).await??;
        let reply_time = self.link.world.lock().target.reply_time;
        if !reply_time.is_zero() {
            sleep(reply_time).await;
        }
        Ok(outcome)
    }

    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        self.look(|table| {
            keys.iter().filter_map(|key| Some((key.clone(), table.rows.get(&id_of(key))?.version))).collect()
        })
        .await
    }

    async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        self.link.world.lock().witness.target_searches += 1;
        self.first_rows(range, limit).await
    }

    async fn row_hashes(&self, range: &KeyRange, limit: usize, _: u32) -> Result<Option<Vec<(Key, u64)>>> {
        self.link.world.lock().witness.target_searches += 1;
        let ids = ids_in(range);
        self.look(|table| {
            let within = table.live().filter(|(id, ..)| ids.contains(id));
            Some(within.take(limit).map(|(id, _, values)| (key(id), row_hash(id, Some(values)))).collect())
        })
        .await
    }

    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        let live = self.first_rows(&KeyRange::default(), usize::MAX).await?;
        Ok(live.into_iter().filter(|(key, _)| keys.contains(key)).collect())
    }

    async fn witnesses(&self) -> Result<Vec<Key>> {
        Ok(self.first_rows(&KeyRange::default(), 4).await?.into_iter().map(|(key, _)| key).collect())
    }

    async fn incarnation(&self) -> Result<Incarnation> {
        self.link.call(Server::Target, |world| world.target_incarnation()).await
    }

    async fn count(&self) -> Result<Option<u64>> {
        self.look(|table| Some(table.live().count() as u64)).await
    }

    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        self.look(|table| {
            let difference = |(key, row): &(Key, Row)| {
                let held = table.rows.get(&id_of(key));
                let mismatch = match held.and_then(|held| held.values) {
                    Some(values) if values == Values::of(row) => return None,
                    Some(_) => Mismatch::Different(Vec::new()),
                    None => Mismatch::Missing,
                };
                Some(Difference {
                    key: key.clone(),
                    mismatch,
                    seen: held.map_or(Version::FOREIGN, |held| held.version),
                })
            };
            rows.iter().filter_map(difference).collect()
        })
        .await
    }

    fn can_digest(&self, _: Scope) -> bool {
        self.link.world.lock().scenario.target_digests
    }

    async fn digest(&self, range: &KeyRange, of: DigestOf) -> Result<Digest> {
        self.link.world.lock().witness.target_searches += 1;
        let ids = ids_in(range);
        self.look(|table| digest(table.live().filter(|row| ids.contains(&row.0)).map(|row| (row.0, row.2)), of)).await
    }

    async fn purge_tombstones(&self, version: Version) -> Result<()> {
        self.look(|table| {
            let purged = table.rows.extract_if(.., |_, held| held.values.is_none() && held.version < version);
            table.purged_below = purged.map(|(_, held)| held.version).fold(table.purged_below, Version::max);
        })
        .await
    }

    async fn finish_backfill(&self) -> Result<()> {
        self.look(|_| ()).await
    }
}

#[async_trait]
impl Sink for Link {
    async fn name_for(&self, table: &TableSpec) -> Result<String> {
        Ok(table.target.clone())
    }

    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>> {
        self.step(Server::Target).await?;
        if matches!(access, Access::Own { .. }) && !self.has_taken_group.is_cancelled() {
            self.world.lock().leave_group(table_of(table.name()))?;
        }
        Ok(Arc::new(OpenTable::new(self.clone(), &table)))
    }

    fn groups(&self) -> Option<&dyn GroupSink> {
        Some(self)
    }

    async fn pressure(&self) -> Result<Pressure> {
        self.call(Server::Target, |world| world.target.pressure).await
    }

    async fn describe(&self) -> Result<(String, Vec<Finding>)> {
        unmodelled()
    }

    async fn plan(&self, _: &TableSpec, _: &[SpecColumn]) -> Result<TargetPlan> {
        unmodelled()
    }

    async fn setup(&self) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn grants(&self) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn remove(&self, _: bool) -> Result<Vec<String>> {
        unmodelled()
    }

    async fn seal(&self, _: bool) -> Result<()> {
        unmodelled()
    }

    async fn cutover(&self, _: &[(Arc<TableSpec>, ConstraintsAndDefaults)]) -> Result<Vec<String>> {
        unmodelled()
    }
}
