//! Where a replay starts.

use rowtide_schemas::SourceTime;

#[derive(Clone, Copy, Debug)]
pub enum ReplayFrom {
    Time(SourceTime),
    Checkpoint(u64),
    /// In a log: in one partition, or in each.
    Offset {
        partition: Option<i32>,
        offset: i64,
    },
}
