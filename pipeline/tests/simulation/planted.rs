//! Shows that the simulation can fail. Each bug is planted outside the engine, where it has the same effect.

use crate::checks::Violation;
use crate::failover::Standing;
use crate::restore::{Method, Restore};
use crate::run::simulate;
use crate::scenario::{Scenario, Upheaval};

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
    /// The store accepts a holder's memory over a restored state, and tells no restart.
    StoreHidesItsRestore,
    /// The target's incarnation never changes.
    TargetHidesItsRestore,
    /// A process reads from whichever server answers.
    SourceNotPinned,
    /// A statement of capture reads all that has changed, however few rows were asked for.
    WholeWindowInOneStatement,
    /// `max_rows_per_second` is not set.
    NoRateLimit,
    /// `adaptive = false`.
    NoBackingOff,
    /// `batch_pause` makes capture rest after each page, as bulk work does while it backs off.
    CaptureRests,
    /// A read of the log gives the partition's end as its position.
    PositionAheadOfTheMessages,
    /// A snapshot lists no open xid, and does not say so.
    OpenXidsNotListed,
    /// A scan compares the 32 bits of xids as plain numbers.
    XidsComparedAsNumbers,
    /// Every logged commit passes for visible, as it would if the engine had no gate.
    NoGate,
    /// The log's end leaves out the commits that are visible but cannot be read yet.
    LogEndsAtWhatIsFlushed,
    /// A table that comes to the log does not wait for the commits before its first position.
    StartsBeforeAllIsVisible,
    /// Each statement of a round sees the source as it then is.
    RoundWithoutSnapshot,
    /// A table that has been in a round takes any write, and its group is still said to be consistent.
    GroupTakesOtherWrites,
}

fn assert_caught(bug: Bug, expected: Violation) {
    assert_caught_where(|scenario| !scenario.consumes() && scenario.upheaval.is_none(), bug, expected);
}

/// One of the usual seeds that `fits` must fail with the bug, and pass without it.
fn assert_caught_where(fits: impl Fn(&Scenario) -> bool, bug: Bug, expected: Violation) {
    assert_caught_among(Scenario::of, fits, bug, expected);
}

fn assert_caught_among(scenario: fn(u64) -> Scenario, fits: impl Fn(&Scenario) -> bool, bug: Bug, expected: Violation) {
    let outcome = |seed, bug| simulate(&Scenario { bug, ..scenario(seed) }, false).broken();
    let mut seeds = (0..crate::USUAL_SEEDS).filter(|seed| fits(&scenario(*seed)));
    let seed = seeds.find(|seed| outcome(*seed, Some(bug)) == Some(expected));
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

#[test]
fn passing_over_open_xids_or_a_wraparound_is_caught() {
    for bug in [Bug::OpenXidsNotListed, Bug::XidsComparedAsNumbers] {
        let fits = |scenario: &Scenario| scenario.has_xmin() && scenario.upheaval.is_none();
        assert_caught_where(fits, bug, Violation::ScanPassedUndeliveredChange);
    }
}

#[test]
fn a_log_without_the_gate_or_with_a_wrong_start_or_end_is_caught() {
    for bug in [Bug::NoGate, Bug::LogEndsAtWhatIsFlushed, Bug::StartsBeforeAllIsVisible] {
        let fits = |scenario: &Scenario| scenario.logs && scenario.upheaval.is_none();
        assert_caught_where(fits, bug, Violation::OffsetPassedUndeliveredChange);
    }
}

#[test]
fn a_torn_group_is_caught() {
    let caught =
        |fits: fn(&Scenario) -> bool, bug| assert_caught_among(Scenario::in_rounds, fits, bug, Violation::TornGroup);
    caught(|_| true, Bug::RoundWithoutSnapshot);
    caught(|scenario| scenario.group_is_switched, Bug::GroupTakesOtherWrites);
    caught(Scenario::has_xmin, Bug::OpenXidsNotListed);
    caught(|scenario| scenario.logs, Bug::LogEndsAtWhatIsFlushed);
    caught(|scenario| scenario.key_weight > 3_000 && !scenario.has_xmin(), Bug::NoTransactionTracking);
}

fn restores(scenario: &Scenario, method: Method, with_state: bool) -> bool {
    scenario.upheaval == Some(Upheaval::Target(Restore { method, with_state }))
}

#[test]
fn memory_that_is_stored_over_a_restored_state_is_caught() {
    for consumes in [false, true] {
        let fits = |scenario: &Scenario| restores(scenario, Method::Files, true) && scenario.consumes() == consumes;
        assert_caught_where(fits, Bug::StoreHidesItsRestore, Violation::OffsetPassedUndeliveredChange);
    }
}

#[test]
fn a_target_that_is_restored_alone_and_unnoticed_is_caught() {
    for (method, consumes) in [(Method::Files, false), (Method::Dump, false), (Method::Files, true)] {
        let fits = |scenario: &Scenario| restores(scenario, method, false) && scenario.consumes() == consumes;
        assert_caught_where(fits, Bug::TargetHidesItsRestore, Violation::NeverEqual);
    }
}

#[test]
fn reading_from_a_stranger_is_caught() {
    let fits = |scenario: &Scenario| scenario.upheaval == Some(Upheaval::Source(Standing::Stranger));
    assert_caught_where(fits, Bug::SourceNotPinned, Violation::TookFromAStranger);
}

#[test]
fn taking_a_standby_for_the_primary_is_caught() {
    let fits = |scenario: &Scenario| scenario.upheaval == Some(Upheaval::Source(Standing::Standby));
    assert_caught_where(fits, Bug::SourceNotPinned, Violation::OffsetPassedUndeliveredChange);
}

#[test]
fn passing_the_rate_limit_is_caught() {
    for consumes in [false, true] {
        let fits = |scenario: &Scenario| scenario.rate_limit.is_some() && scenario.consumes() == consumes;
        assert_caught_where(fits, Bug::NoRateLimit, Violation::RateLimitExceeded);
    }
}

#[test]
fn a_consumers_offset_that_passes_a_message_is_caught() {
    for bug in [Bug::OffsetBeforeAcknowledgement, Bug::PositionAheadOfTheMessages] {
        assert_caught_where(Scenario::consumes, bug, Violation::OffsetPassedUndeliveredChange);
    }
}
