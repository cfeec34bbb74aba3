//! The guard and the comparisons for a target that can only be appended to.
//!
//! Such a target cannot be asked what it holds. So the version and a hash of what was last sent for each key are kept
//! beside the state, and stand in for its rows. Each table has a *stream* in the target, of one or more partitions.
//!
//! A sink [admits](Sent::admit) a batch, which enters it as unconfirmed; then sends it; then [confirms](Sent::confirm) it.
//! An unconfirmed entry may or may not be in the stream, so it counts as a live row that differs.

#![cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports, reason = "no other target is append-only"))]

mod admission;
mod comparison;
mod ends;
mod sent;

pub(crate) use admission::Admitted;
pub(crate) use ends::{has_gone_back, require_not_restored};
pub(crate) use sent::{Claim, Sent, definitions, hash_of, removal, removal_of};
