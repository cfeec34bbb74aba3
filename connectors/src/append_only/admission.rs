//! The guard: a record is sent unless a version of its key that is at least as high has been.

use std::collections::HashMap;

use rowtide_pipeline::{Batch, Outcome, Purpose, Rejection, Result, TargetIdentity};
use rowtide_schemas::{Record, Version};

use super::sent::{Entry, Sent};
use crate::sql::Locality;

const READ_AGAIN: &str = "it was read before a later message that may not have been sent, and must be read again";

/// A batch that is entered as unconfirmed.
pub(crate) struct Admitted {
    /// The counts and refusals to report once the batch is confirmed.
    pub outcome: Outcome,
    pub number: i64,
}

enum Admission {
    Send,
    Stale,
    /// A higher version may exist, so the record must not be sent. That version may never have been sent either, so
    /// the row must be read again.
    ReadAgain,
}

fn admission(record: &Record, version: Version, entry: Option<&Entry>, purged_below: Version) -> Admission {
    match entry {
        Some(entry) if entry.confirmed && entry.version >= version => Admission::Stale,
        Some(entry) if entry.version > version => Admission::ReadAgain,
        None if record.row.is_some() && version < purged_below => Admission::ReadAgain,
        _ => Admission::Send,
    }
}

impl Sent {
    /// Calls `queue` for each record that must be sent, with its position in the batch and the version to send it under.
    /// If that fails, the record is rejected for that reason. `hashes` are the [hashes](super::hash_of) of the rows.
    ///
    /// The caller must send a stream's batches in the order in which they were admitted.
    pub async fn admit(
        &self,
        target: &TargetIdentity,
        batch: &Batch,
        hashes: &[Option<i64>],
        mut queue: impl FnMut(usize, Version) -> Result<(), String>,
    ) -> Result<Admitted> {
        let mut session = self.pool.session().await?;
        let purged_below = self.lock(&mut session, &target.id).await?;
        let entries = self.entries(&mut session, batch.records.iter().map(|record| &record.key)).await?;
        let replaces: HashMap<_, _> = batch.replaces.iter().map(|(key, seen)| (key, *seen)).collect();
        let mut outcome = Outcome::default();
        let mut entered = Vec::new();
        for (position, record) in batch.records.iter().enumerate() {
            let entry = entries.get(&record.key);
            // Readers of the stream hold the version that is replaced, so only a higher one can replace it.
            let replaced = entry.map(|entry| entry.version).filter(|held| replaces.get(&record.key) == Some(held));
            let version = replaced.map_or(record.version, |Version(held)| Version(held + 1));
            let rejection = |reason| Rejection {
                key: record.key.detached(),
                version: record.version,
                column: None,
                reason,
                waits: false,
                payload: None,
            };
            let deletes_nothing = record.row.is_none() && !entry.map_or(target.adopted, Entry::is_live);
            match admission(record, version, entry, purged_below) {
                Admission::Stale => outcome.stale += 1,
                Admission::ReadAgain => {
                    outcome.rejected.push(Rejection { waits: true, ..rejection(READ_AGAIN.into()) })
                }
                // It is still entered, as a tombstone.
                Admission::Send if deletes_nothing => {
                    outcome.stale += 1;
                    entered.push((&record.key, version, None));
                }
                Admission::Send => match queue(position, version) {
                    Err(reason) => outcome.rejected.push(rejection(reason)),
                    Ok(()) => {
                        outcome.written += u64::from(record.row.is_some());
                        outcome.deleted += u64::from(record.row.is_none());
                        entered.push((&record.key, version, hashes[position]));
                    }
                },
            }
        }
        let locality = if batch.purpose == Purpose::Backfill { Locality::Neighbours } else { Locality::Scattered };
        Ok(Admitted { outcome, number: self.enter(session, &entered, locality).await? })
    }
}
