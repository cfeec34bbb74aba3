//! Keeping a *group* of tables at one state of the source.
//!
//! Between *rounds* the group's target tables equal the source at one snapshot. A `round` takes the next snapshot, reads
//! in it a superset of the keys that have changed since the last, and applies them in one transaction of the target.
//! Extra keys are harmless, as they too are read in the snapshot. So the offsets, which only say where to look, may be
//! stored after the commit, and a round whose outcome is unknown is simply followed by another.
//!
//! Each `member` of the group has its `changes` found in its own way, and given to its `writer`. Rows that the target's
//! constraints keep out for the moment are left to `settle`. `schedule` says when the next round is due, and `audit`
//! compares the tables meanwhile.

mod audit;
mod changes;
mod group;
mod member;
mod reader;
mod round;
mod schedule;
mod settle;
mod writer;

pub(crate) use group::{Group, Guard};
pub(crate) use member::Member;
