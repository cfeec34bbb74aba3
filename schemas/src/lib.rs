//! rowtide's plain data. Nothing here does I/O.

mod key;
mod kind;
mod number;
mod offset;
mod record;
mod row;
mod shape;
mod time;
mod wire;

pub use key::{Key, KeyRange};
pub use kind::{Digits, Kind};
pub use number::Number;
pub use offset::{Edge, Offset, OpenTransaction, Pass, Positions, Sample, Window};
pub use record::{Record, Version};
pub use row::{Cell, Row, RowBuilder};
pub use shape::{Column, TableName};
pub use time::SourceTime;
pub use wire::{Envelope, Format, MAX_MESSAGE_BYTES, Shape, Unreadable, decode};

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
