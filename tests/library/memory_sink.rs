//! A sink that keeps one table, with an integer key, in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use rowtide_pipeline::{
    Access, Batch, Difference, Digest, DigestOf, Error, Finding, Mismatch, Outcome, Pressure, Result, Scope, Sink,
    SinkTable, SpecColumn, TableSpec, TargetIdentity, TargetPlan, Trimmings,
};
use rowtide_schemas::{Key, KeyRange, Record, Row, Version};

/// By key. A record without a row is a tombstone.
type Records = BTreeMap<i64, Record>;

#[derive(Default)]
pub struct MemorySink(Arc<Mutex<Records>>);

impl MemorySink {
    /// Each row as one string, such as `1|Ada`.
    pub fn lines(&self) -> Vec<String> {
        let line = |row: &Row| {
            let cells: Vec<_> = row.cells().map(|cell| String::from_utf8_lossy(cell.unwrap_or(b"NULL"))).collect();
            cells.join("|")
        };
        self.0.lock().expect("no panic").values().filter_map(|record| record.row.as_ref().map(line)).collect()
    }
}

#[async_trait]
impl Sink for MemorySink {
    async fn describe(&self) -> Result<(String, Vec<Finding>)> {
        Ok(("memory".into(), Vec::new()))
    }

    async fn pressure(&self) -> Result<Pressure> {
        Ok(Pressure { lock_waits: 0, active_sessions: 0, replica_lag: Default::default() })
    }

    async fn name_for(&self, table: &TableSpec) -> Result<String> {
        Ok(table.target.clone())
    }

    async fn plan(&self, _: &TableSpec, _: &[SpecColumn]) -> Result<TargetPlan> {
        Ok(TargetPlan { statements: Vec::new(), indexes: Vec::new(), findings: Vec::new() })
    }

    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>> {
        let is_writable = match access {
            Access::Own { before: _ } | Access::Write => true,
            Access::Read => false,
        };
        let identity = TargetIdentity { id: table.target.clone(), definition: "rows".into(), adopted: false };
        Ok(Arc::new(MemoryTable { records: self.0.clone(), identity, is_writable }))
    }

    async fn setup(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn grants(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn seal(&self, _: bool) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, _: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn cutover(&self, _: &[(Arc<TableSpec>, Trimmings)]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

struct MemoryTable {
    records: Arc<Mutex<Records>>,
    identity: TargetIdentity,
    is_writable: bool,
}

fn number(key: &Key) -> i64 {
    key.texts()[0].parse().expect("an integer key")
}

fn if_live(record: &Record) -> Option<(Key, Version)> {
    record.row.as_ref().map(|_| (record.key.clone(), record.version))
}

impl MemoryTable {
    fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().expect("no panic")
    }
}

#[async_trait]
impl SinkTable for MemoryTable {
    fn identity(&self) -> &TargetIdentity {
        &self.identity
    }

    async fn write(&self, Batch { records, purpose: _, replaces }: &Batch) -> Result<Outcome> {
        assert!(self.is_writable);
        let mut held = self.records();
        let mut outcome = Outcome { written: 0, stale: 0, deleted: 0, rejected: Vec::new() };
        for record in records {
            let outranks =
                |old: &Record| old.version >= record.version && !replaces.contains(&(record.key.clone(), old.version));
            if held.get(&number(&record.key)).is_some_and(outranks) {
                outcome.stale += 1;
                continue;
            }
            *(if record.row.is_some() { &mut outcome.written } else { &mut outcome.deleted }) += 1;
            held.insert(number(&record.key), record.clone());
        }
        Ok(outcome)
    }

    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>> {
        let held = self.records();
        Ok(keys.iter().filter_map(|key| Some((key.clone(), held.get(&number(key))?.version))).collect())
    }

    async fn keys(&self, KeyRange { after, through }: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>> {
        let first = after.as_ref().map_or(i64::MIN, |key| number(key) + 1);
        let last = through.as_ref().map_or(i64::MAX, number);
        let held = self.records();
        let in_range = held.range(first..).take_while(|(id, _)| **id <= last);
        Ok(in_range.filter_map(|(_, record)| if_live(record)).take(limit).collect())
    }

    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>> {
        let held = self.records();
        Ok(keys.iter().filter_map(|key| if_live(held.get(&number(key))?)).collect())
    }

    async fn witnesses(&self) -> Result<Vec<Key>> {
        Ok(self.keys(&KeyRange::default(), 2).await?.into_iter().map(|(key, _)| key).collect())
    }

    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        let held = self.records();
        let difference = |(key, row): &(Key, Row)| {
            let record = held.get(&number(key));
            let mismatch = match record.and_then(|record| record.row.as_ref()) {
                None => Mismatch::Missing,
                Some(stored) if stored != row => Mismatch::Different(Vec::new()),
                Some(_) => return None,
            };
            Some(Difference { key: key.clone(), mismatch, seen: record.map_or(Version::FOREIGN, |held| held.version) })
        };
        Ok(rows.iter().filter_map(difference).collect())
    }

    fn can_digest(&self, _: Scope) -> bool {
        false
    }

    async fn digest(&self, _: &KeyRange, _: DigestOf) -> Result<Digest> {
        Err(Error::bug("this sink has no digests"))
    }

    async fn purge_tombstones(&self, version: Version) -> Result<()> {
        self.records().retain(|_, record| record.row.is_some() || record.version >= version);
        Ok(())
    }

    async fn finish_backfill(&self) -> Result<()> {
        Ok(())
    }
}
