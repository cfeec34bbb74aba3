//! What the engine asks of a target.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use rowtide_schemas::{Key, KeyRange, Record, Row, TableName, Version};

use super::heap::XidSnapshot;
use super::log::Payload;
use super::migration::Migration;
use super::pressure::Pressure;
use super::rounds::GroupSink;
use crate::catalog::ConstraintsAndDefaults;
use crate::config::{SpecColumn, TableSpec};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::lineage::Incarnation;

/// A target. It implements the first five methods, and of the others those that it has a use for.
///
/// Every method may be called again after a failure whose outcome is unknown.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Product and version, and findings about the server as a whole.
    async fn describe(&self) -> Result<(String, Vec<Finding>)>;

    /// The name that the table gets, in a form that is equal for names the target cannot tell apart.
    async fn name_for(&self, table: &TableSpec) -> Result<String>;

    /// What [`open`](Self::open) would do, without doing it. `before` is the table's columns when it was last opened.
    async fn plan(&self, table: &TableSpec, before: &[SpecColumn]) -> Result<TargetPlan>;

    /// Creates or alters the table as far as `access` allows, or refuses it.
    async fn open(&self, table: Arc<TableSpec>, access: Access<'_>) -> Result<Arc<dyn SinkTable>>;

    /// While sealed, every write of this pipeline fails, whichever process makes it.
    async fn seal(&self, sealed: bool) -> Result<()>;

    async fn pressure(&self) -> Result<Pressure> {
        Ok(Pressure::default())
    }

    /// Whether it wants few and large writes, and so keeps a backfill's batches waiting for each other.
    fn gathers(&self) -> bool {
        false
    }

    /// The size past which a backfill's batch is written no faster, and only takes more memory.
    fn bulk_bytes(&self) -> Option<usize> {
        None
    }

    /// The sessions whose locks hold up a write of the source's `table`, in words. `None` if none is seen.
    async fn lock_holders(&self, _table: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    /// Where a table with no [`target_schema`](TableSpec::target_schema) goes. `None` if this target has no schemas.
    async fn own_schema(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tells how the table's rows are to be stored, which holds whenever it is next planned or opened.
    fn arrange(&self, _table: &TableName, arrangement: Arrangement) -> Result<()> {
        if arrangement == Arrangement::default() {
            return Ok(());
        }
        Err(Error::usage(
            "`order_by` and `partition_by` are for ClickHouse tables, and this target has none",
            "Leave them out, or move them to the configuration of the consumer that writes to ClickHouse",
        ))
    }

    /// Who last took the table's place in the target, if that is known.
    async fn owner(&self, _table: &TableSpec) -> Result<Option<Owner>> {
        Ok(None)
    }

    /// The target columns that still hold clear values of the table's masked or excluded columns. `once_clear` names those
    /// that are known to have been copied as they were.
    async fn exposed_columns(&self, _table: &TableSpec, once_clear: &[String]) -> Result<Vec<String>> {
        Ok(once_clear.to_vec())
    }

    /// The statements that erase the clear values of these exposed `columns`, after running them if `really`.
    async fn purge(&self, _table: &TableSpec, _columns: &[String], _really: bool) -> Result<Vec<String>> {
        Err(Error::needs_person("this target cannot erase values", "Remove the table from it, and sync again"))
    }

    /// As [`remove`](Self::remove), for one of the source's tables.
    async fn remove_table(&self, _table: &TableName, _really: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn groups(&self) -> Option<&dyn GroupSink> {
        None
    }

    fn migration(&self) -> Option<&dyn Migration> {
        None
    }

    /// What [`SinkTable::incarnation`] would give, but before [`open`](Self::open) has altered the table.
    async fn incarnation_of(&self, _table: &TableSpec) -> Result<Option<Incarnation>> {
        Ok(None)
    }

    /// Names the state that this pipeline has, by its `id`, which is empty before its first run. Two pipelines with
    /// one name and a state each must not take each other's tables for their own.
    fn serve(&self, _state: &str) {}

    /// Statements that create rowtide's own tables, each ending in a semicolon.
    async fn setup(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Statements that grant what rowtide needs once all tables exist.
    async fn grants(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The statements that remove what this pipeline has added, after running them if `really`.
    async fn remove(&self, _really: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The defaults and keys that an application would still need: statements, and SQL comments for the rest.
    /// `rowtide_connectors::Cutover` carries far more, and tries it first.
    async fn cutover(&self, _tables: &[(Arc<TableSpec>, ConstraintsAndDefaults)]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// A table's settings of these names, in the target's SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arrangement {
    pub order_by: Vec<String>,
    pub partition_by: Option<String>,
}

/// The pipeline that writes a target table, and from where.
#[derive(Clone, Debug)]
pub struct Owner {
    pub pipeline: String,
    pub source_table: TableName,
}

#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// For the holder of the table's lease. `before` is the table's columns when it was last opened.
    Own { before: &'a [SpecColumn] },
    /// Write rows into a table that this pipeline has already set up.
    Write,
    /// Only compare. The table need not be rowtide's.
    Read,
}

#[derive(Debug, Default)]
pub struct TargetPlan {
    /// Each ends in a semicolon.
    pub statements: Vec<String>,
    /// Run after the backfill.
    pub indexes: Vec<String>,
    pub findings: Vec<Finding>,
}

/// One open table of a target. Methods that have a default are optional.
#[async_trait]
pub trait SinkTable: Send + Sync {
    fn identity(&self) -> &TargetIdentity;

    /// Whether the rows that the source lacks are removed also if rowtide did not write them.
    fn is_overwritten(&self) -> bool {
        false
    }

    /// Applies each record unless the target holds a higher version of its key, as a row or a
    /// tombstone. Returns only once that is durable. Records that cannot be applied exactly are
    /// left out and named; the rest are applied.
    async fn write(&self, batch: &Batch) -> Result<Outcome>;

    /// The batch in a smaller form, which is then written in its place. A sink that [gathers](Sink::gathers) is asked for
    /// it in a backfill, so that many batches can wait for one write.
    fn pack(self: Arc<Self>, _batch: &Batch) -> Result<Option<Box<dyn Packed>>> {
        Ok(None)
    }

    /// Waits while the sink's own work, such as building an index, would hold a [`write`](Self::write) up.
    async fn until_writable(&self) {}

    /// For each [retried](Purpose::Retry) batch since the last call, the rows that a unique value kept out. Rows that
    /// have swapped values can land only in one batch.
    fn take_collisions(&self) -> Vec<Vec<Key>> {
        Vec::new()
    }

    /// The highest version held of each key that has a row or a tombstone.
    async fn versions(&self, keys: &[Key]) -> Result<HashMap<Key, Version>>;

    /// The first `limit` live rows of `range`, in the target's own order.
    async fn keys(&self, range: &KeyRange, limit: usize) -> Result<Vec<(Key, Version)>>;

    /// Those of `keys` that have a live row.
    async fn live_among(&self, keys: &[Key]) -> Result<Vec<(Key, Version)>>;

    /// The sentinel keys: a few from each end of the table, whose disappearance shows that it was emptied.
    /// Fails as `Changed` if the table was dropped or altered.
    async fn witnesses(&self) -> Result<Vec<Key>>;

    async fn incarnation(&self) -> Result<Incarnation> {
        Ok(Incarnation::default())
    }

    /// The live rows, by one plain statement that uses no key. `None` if it cannot count.
    async fn count(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Those of `rows` that the target lacks or holds with other values.
    async fn differences(&self, rows: &[(Key, Row)]) -> Result<Vec<Difference>>;

    /// Whether a key range means the same rows here as in the source, and [`digest`](Self::digest) can render them.
    fn can_digest(&self, _scope: Scope) -> bool {
        false
    }

    /// For [`Scope::Keys`], over the rows that rowtide wrote. Asked only if [`can_digest`](Self::can_digest).
    async fn digest(&self, _range: &KeyRange, _of: DigestOf) -> Result<Digest> {
        Err(Error::bug("a target that has no digests was asked for one"))
    }

    /// As [`keys`](Self::keys), each with the hash that its row adds to a digest. `None` if the rows cannot be hashed.
    async fn row_hashes(&self, _range: &KeyRange, _limit: usize, _salt: u32) -> Result<Option<Vec<(Key, u64)>>> {
        Ok(None)
    }

    /// As [`keys`](Self::keys), each with a number that changes when its row does. `None` if there is no such number.
    async fn checksums(&self, _range: &KeyRange, _limit: usize) -> Result<Option<Vec<(Key, u64)>>> {
        Ok(None)
    }

    /// As [`Scans::digest_all_keys`](super::Scans::digest_all_keys), and equal to that if the keys are.
    async fn digest_all_keys(&self, _salt: u32) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// `None` unless each row tells which transaction wrote it. The history also changes when the table is made anew.
    async fn xid_snapshot(&self) -> Result<Option<XidSnapshot>> {
        Ok(None)
    }

    /// As [`Heap::keys_written`](super::Heap::keys_written).
    async fn keys_written(&self, _lowest_xid: u64, _limit: usize) -> Result<Option<Vec<Key>>> {
        Ok(None)
    }

    /// Forgets tombstones below `version`.
    async fn purge_tombstones(&self, version: Version) -> Result<()>;

    /// What is cheaper once the rows are in: indexes, and sequences moved past the keys.
    async fn finish_backfill(&self) -> Result<()> {
        Ok(())
    }
}

/// A batch that needs its rows no longer.
#[async_trait]
pub trait Packed: Send + Sync {
    /// The memory that it holds.
    fn bytes(&self) -> usize;

    /// As [`SinkTable::write`].
    async fn write(&self) -> Result<Outcome>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetIdentity {
    /// Stored in the target, and made anew when the table is. State is bound to it.
    pub id: String,
    /// Changes with the table's definition, after which parked rows may fit.
    pub definition: String,
    /// It had rows of its own when this pipeline first wrote to it.
    pub adopted: bool,
}

/// Records with distinct keys.
#[derive(Debug)]
pub struct Batch {
    pub records: Vec<Record>,
    pub purpose: Purpose,
    /// Versions that were seen in the target before the records were read, and yet are higher,
    /// as after a jump of the clock. A record replaces exactly that version.
    pub replaces: Vec<(Key, Version)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The keys are probably new, and in order.
    Backfill,
    Change,
    /// Parked rows, which may be waiting for each other.
    Retry,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub written: u64,
    /// The target already held that version or a higher one.
    pub stale: u64,
    pub deleted: u64,
    pub rejected: Vec<Rejection>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub key: Key,
    pub version: Version,
    pub column: Option<String>,
    pub reason: String,
    /// Waiting can help, as when a parent row has yet to arrive.
    pub waits: bool,
    /// The message that brought it, if a log did.
    pub payload: Option<Payload>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub key: Key,
    pub mismatch: Mismatch,
    /// The version that the target held.
    pub seen: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Missing,
    Extra,
    /// In these source columns.
    Different(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Keys,
    Rows,
}

#[derive(Clone, Copy, Debug)]
pub struct DigestOf {
    pub scope: Scope,
    /// Below 2^30, and new for each comparison, so that a collision does not last.
    pub salt: u32,
}

/// Equal digests mean equal rows. Unequal ones prove nothing: two servers may spell a value differently.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest {
    pub rows: u64,
    pub hash: String,
}
