//! The regular comparison of a table in a group. It runs beside the rounds, so that no snapshot is held for it.
//!
//! It writes nothing. What seems to differ is read in the next round, like any key that may have changed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::{Key, Version};

use super::member::Member;
use crate::delivery::{Priority, SIMPLE_KEYS_AT_ONCE};
use crate::error::Result;
use crate::feeds::compare::Comparison;
use crate::planning::RoundMethod;
use crate::ports::{Difference, Mismatch, Scope};
use crate::state::Urgency;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Keys on their way to the next round.
#[derive(Default)]
pub(crate) struct Suspects {
    waiting: Mutex<Vec<Key>>,
    /// A round has taken some, and is yet to be committed.
    are_in_round: AtomicBool,
}

impl Suspects {
    pub fn take(&self) -> Vec<Key> {
        let mut waiting = self.waiting.lock();
        self.are_in_round.fetch_or(!waiting.is_empty(), Ordering::SeqCst);
        std::mem::take(&mut waiting)
    }

    pub fn note_committed(&self) {
        self.are_in_round.store(false, Ordering::SeqCst);
    }

    pub fn len(&self) -> usize {
        self.waiting.lock().len()
    }
}

impl Member<'_> {
    /// Ends only with an error, or at once if there is nothing to do.
    pub(super) async fn keep_auditing(&self) -> Result<()> {
        let table = &self.table;
        let Some(interval) = table.spec.rules.compare_every.filter(|_| self.method != RoundMethod::Comparison) else {
            return Ok(());
        };
        loop {
            table.retry.sleep((interval / 4).clamp(CHECK_EVERY, LONGEST_SLEEP)).await?;
            // A comparison that is owed is made within a round.
            if self
                .lease
                .read(|state| state.last_round().is_none() || !state.is_backfilled() || state.owes_comparison())
            {
                continue;
            }
            let began = table.clock().await?;
            if self.lease.read(|state| state.is_comparison_due(Some(interval), began)) {
                let foreign_rows = self.audit().await?;
                self.lease.update(Urgency::Idle, |state| state.note_comparison(began, foreign_rows));
            }
        }
    }

    /// Gives how many rows only the target has.
    async fn audit(&self) -> Result<u64> {
        let table = &self.table;
        let mut pace = table.load.budget.pace(Priority::Background);
        let (mut comparison, mut foreign_rows) = (Comparison::new(table, Scope::Rows), 0);
        while let Some((mut differences, busy)) = comparison.next().await? {
            let is_foreign =
                |found: &mut Difference| found.mismatch == Mismatch::Extra && found.seen == Version::FOREIGN;
            foreign_rows += differences.extract_if(.., is_foreign).count() as u64;
            self.suspects.waiting.lock().extend(differences.into_iter().map(|found| found.key));
            table.retry.unless_stopped(pace.rest(busy)).await?;
            self.until_suspects_are_at_most(SIMPLE_KEYS_AT_ONCE).await?;
        }
        self.until_suspects_are_at_most(0).await?;
        // A crash before that commit loses them, and the comparison must then still be due.
        while self.suspects.are_in_round.load(Ordering::SeqCst) {
            table.retry.sleep(CHECK_EVERY / 10).await?;
        }
        Ok(foreign_rows)
    }

    async fn until_suspects_are_at_most(&self, keys: usize) -> Result<()> {
        while self.suspects.len() > keys {
            self.table.retry.sleep(CHECK_EVERY / 10).await?;
        }
        Ok(())
    }
}
