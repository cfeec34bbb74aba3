//! Where a stream's partitions end, which shows when the stream or the state has lost something.
//!
//! The ends are kept among the stream's entries, under an id of their own: a row for each partition, with the offset as
//! its version.

use rowtide_pipeline::{Class, Error, Result};
use rowtide_schemas::Positions;

use super::sent::Sent;
use crate::sql::{Session, list};

/// Whether any partition ends earlier `now` than it did `before`.
pub(crate) fn has_gone_back(before: &Positions, now: &Positions) -> bool {
    before.iter().any(|(partition, end)| now.get(partition).unwrap_or(&0) < end)
}

/// Fails if any of the `stored` ends is below one that the state had `before`.
pub(crate) fn require_not_restored(before: &Positions, stored: &Positions) -> Result<()> {
    if has_gone_back(before, stored) { Err(restored()) } else { Ok(()) }
}

fn restored() -> Error {
    Error::new(
        Class::Changed,
        "the state has lost some of what was sent, as when it is restored or the topic is claimed anew",
    )
}

/// The methods that take an `instance` do nothing once the claim is another.
impl Sent {
    /// Where the partitions ended after the last confirmed batch. Empty if an older rowtide made the claim.
    pub async fn ends(&self, session: &mut Session) -> Result<Positions> {
        let query = format!("SELECT key_id, version FROM _rowtide_sent WHERE topic_id = {}", self.ends_id);
        session.run(query).await?.rows.iter().map(|row| Ok((row.number(0)?, row.number(1)?))).collect()
    }

    /// Raises the ends over messages that need no entries.
    pub async fn raise_ends(&self, instance: &str, ends: &Positions) -> Result<()> {
        self.under_claim(instance, async |session| self.raise_ends_in(session, ends).await).await
    }

    /// Raises the ends from `known` over messages that were found in the stream, and entered as one or more `batches`.
    pub async fn note_found(&self, instance: &str, batches: &[i64], known: &Positions, ends: &Positions) -> Result<()> {
        self.under_claim(instance, async |session| self.raise_over(session, batches, known, ends).await).await
    }

    /// The same for `batches` that were just sent, which are then confirmed.
    pub async fn confirm(&self, instance: &str, batches: &[i64], known: &Positions, ends: &Positions) -> Result<()> {
        let confirm = async |session: &mut Session| {
            self.raise_over(session, batches, known, ends).await?;
            let (id, numbers) = (&self.id, list(batches));
            session.run(format!("DELETE FROM _rowtide_sending WHERE topic_id = {id} AND batch IN ({numbers})")).await?;
            Ok(())
        };
        self.under_claim(instance, confirm).await
    }

    /// Does `work` in a transaction that has the stream's entries to itself.
    async fn under_claim(&self, instance: &str, work: impl AsyncFnOnce(&mut Session) -> Result<()>) -> Result<()> {
        let mut session = self.pool.session().await?;
        let (id, for_update) = (&self.id, session.dialect().for_update());
        let claim = session.begin(&format!("SELECT instance FROM _rowtide_topics WHERE id = {id}{for_update}")).await?;
        if claim.rows.first().is_some_and(|row| row.text(0) == instance) {
            work(&mut session).await?;
        }
        Ok(session.commit().await?)
    }

    /// Fails as `Changed` if the state has lost one of the `batches`, or its ends are below `known`. Ends that were
    /// raised in such a restored state would hide the messages whose entries it has lost.
    async fn raise_over(
        &self,
        session: &mut Session,
        batches: &[i64],
        known: &Positions,
        ends: &Positions,
    ) -> Result<()> {
        let (id, numbers) = (&self.id, list(batches));
        let count = format!("SELECT COUNT(*) FROM _rowtide_sending WHERE topic_id = {id} AND batch IN ({numbers})");
        if session.run(count).await?.only_row()?.number::<usize>(0)? < batches.len() {
            return Err(restored());
        }
        require_not_restored(known, &self.ends(session).await?)?;
        self.raise_ends_in(session, ends).await
    }

    pub(super) async fn raise_ends_in(&self, session: &mut Session, ends: &Positions) -> Result<()> {
        if ends.is_empty() {
            return Ok(());
        }
        let (dialect, id) = (session.dialect(), &self.ends_id);
        let rows = list(ends.iter().map(|(partition, end)| format!("({id}, '{partition}', {end}, 0)")));
        let (old, new) = ("_rowtide_sent.version", dialect.incoming("version"));
        let statement = format!(
            "INSERT INTO _rowtide_sent (topic_id, key_id, version, batch) VALUES {rows} {} \
             version = CASE WHEN {old} < {new} THEN {new} ELSE {old} END",
            dialect.on_conflict("topic_id, key_id")
        );
        Ok(session.run(statement).await.map(drop)?)
    }
}
