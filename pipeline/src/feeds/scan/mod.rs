//! Looking at a table in the source alone, to find what no cursor shows.
//!
//! `xmin` finds written rows exactly, and has an offset. A *manifest* is what the last look saw of the table's keys, cut
//! into segments with a digest each; where a digest has moved, listing that segment tells which keys came and went.
//! Manifests only make changes arrive sooner: they last as long as their process, and sweeps and comparisons stand
//! behind them. `activity` says when a look is worth making.

mod activity;
mod block_manifest;
mod listing_choice;
mod look;
mod range_manifest;
mod scanner;
mod suspects;
mod xmin;
mod xmin_rule;

pub(crate) use activity::{ActivityWatcher, Reason, Seen, Wish};
pub(crate) use block_manifest::BlockManifest;
pub(crate) use look::{Hurry, Look};
pub(crate) use range_manifest::RangeManifest;
pub(crate) use scanner::{Findings, Scanner};
pub(crate) use xmin::{Steps, xids_tell_nothing};
pub(crate) use xmin_rule::{is_within_reach, xids_between};
