//! Shows that the simulation can fail. Each bug is planted outside the engine, where it has the same effect.

use crate::checks::Violation;
use crate::run::simulate;
use crate::scenario::Scenario;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// The target acknowledges a batch when it is sent, and applies it later.
    OffsetBeforeAcknowledgement,
    /// `track_transactions = false`, with the same lag.
    NoTransactionTracking,
    /// The target keeps the row with the later stamp.
    GuardOnUpdatedAt,
    /// Prepared transactions are listed as open ones, so a new one is bounded by the previous sample's clock.
    PreparedBoundTakenTooLate,
    /// Other readers' rows get, as capture's do, the clock after their snapshot as their version.
    TwoReadersStampAfterTheirSnapshots,
    /// The target's guard overlooks deletes.
    NoTombstones,
    /// The store never tells a former holder that it has lost its lease, and accepts its states.
    NoFencing,
}

/// The same seed must pass without the bug.
fn assert_caught(bug: Bug, expected: Violation) {
    let outcome = |seed, bug| simulate(&Scenario { bug, ..Scenario::of(seed) }, false).violation.map(|found| found.0);
    let seed = (0..crate::USUAL_SEEDS).find(|seed| outcome(*seed, Some(bug)) == Some(expected));
    let seed = seed.unwrap_or_else(|| panic!("no seed shows {bug:?} as {expected:?}"));
    println!("seed {seed} shows {bug:?}");
    assert_eq!(outcome(seed, None), None);
}

#[test]
fn an_offset_that_moves_before_the_acknowledgement_is_caught() {
    assert_caught(Bug::OffsetBeforeAcknowledgement, Violation::OffsetPassedUndeliveredChange);
}

#[test]
fn not_tracking_transactions_is_caught() {
    assert_caught(Bug::NoTransactionTracking, Violation::OffsetPassedUndeliveredChange);
}

#[test]
fn a_guard_on_updated_at_is_caught() {
    assert_caught(Bug::GuardOnUpdatedAt, Violation::OffsetPassedUndeliveredChange);
}

#[test]
fn a_prepared_transactions_bound_taken_too_late_is_caught() {
    assert_caught(Bug::PreparedBoundTakenTooLate, Violation::OffsetPassedUndeliveredChange);
}

#[test]
fn two_readers_that_stamp_after_their_snapshots_are_caught() {
    assert_caught(Bug::TwoReadersStampAfterTheirSnapshots, Violation::CapturedStateWentBack);
}

#[test]
fn a_target_without_tombstones_is_caught() {
    assert_caught(Bug::NoTombstones, Violation::VersionWentBack);
}

#[test]
fn a_store_without_fencing_is_caught() {
    assert_caught(Bug::NoFencing, Violation::OffsetWentBack);
}
