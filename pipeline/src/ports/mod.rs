//! The traits that connectors implement, and what passes through them. Those of a state store are in `state`.

mod change_log;
mod heap;
mod introspection;
mod log;
mod migration;
mod pressure;
mod rounds;
mod rows;
mod scans;
mod sink;
mod source;

pub use change_log::{ChangeLog, Commit, Coverage, Hint, LogEntry, LogPosition, LogRequest, LogStream, Slot, Watched};
pub use heap::{Heap, Layout, Surveyed, Wanted, XidSnapshot};
pub use introspection::{Introspection, Listing, UntrackedChange};
pub use log::{Group, Log, Message, Origin, Payload, Share, Stretch};
pub use migration::{ColumnIntent, Intent, Migration};
pub use pressure::Pressure;
pub use rounds::{GroupSink, GroupStatus, OpenSnapshot, SnapshotSource, TargetGroup, TargetRound};
pub use rows::{Chunk, Content, Fetch, Found, Observation, Read, RowSource, Selection};
pub use scans::{Counter, Estimate, RowHashes, Scans};
pub use sink::{
    Access, Arrangement, Batch, Difference, Digest, DigestOf, Mismatch, Outcome, Owner, Packed, Purpose, Rejection,
    Scope, Sink, SinkTable, TargetIdentity, TargetPlan,
};
pub use source::{ChangeProbe, Expressions, Masking, Snapshots, SourceConnector, SourceNeed};
