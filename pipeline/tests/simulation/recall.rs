//! What one process has seen of the rows that it holds leases on, as in `connectors/src/state/recall.rs`.

use std::collections::BTreeMap;

/// A table, or one of its backfill's ranges.
pub type Leased = (usize, Option<u32>);

#[derive(Clone, Default)]
pub struct Recall(BTreeMap<Leased, Seen>);

#[derive(Clone)]
struct Seen {
    run: u32,
    owner: String,
    /// The count of saves that the row is known to have reached.
    confirmed: u64,
    sent: u64,
}

impl Recall {
    pub fn claimed(&mut self, leased: Leased, run: u32, owner: &str, saves: u64) {
        self.0.insert(leased, Seen { run, owner: owner.into(), confirmed: saves, sent: saves });
    }

    /// False if the store has restarted since the claim, or the row has gone back to fewer `saves`.
    pub fn still_holds(&self, leased: Leased, run: u32, saves: u64) -> bool {
        self.0.get(&leased).is_none_or(|seen| seen.run == run && saves >= seen.confirmed)
    }

    /// After a restore, another process can hold the row under the same fence.
    pub fn is_another(&self, leased: Leased, owner: &str) -> bool {
        self.0.get(&leased).is_some_and(|seen| seen.owner != owner)
    }

    /// The count that the next save gives the row.
    pub fn next_count(&mut self, leased: Leased) -> u64 {
        let seen = self.0.get_mut(&leased).expect("it was claimed");
        seen.sent += 1;
        seen.sent
    }

    /// Only once the save's answer has arrived.
    pub fn confirm(&mut self, leased: Leased, count: u64) {
        self.0.entry(leased).and_modify(|seen| seen.confirmed = count);
    }
}
