//! Statements that may fail for a row's sake, and then undo only themselves.
//!
//! The savepoint is set in a round trip of its own. PostgreSQL refuses some messages as a whole, such as one with a
//! character that its encoding lacks. A savepoint in that message would never be set, and the rollback would also
//! undo the statement before, whose rows are already counted.

use rowtide_pipeline::Result;

use super::write::Transaction;
use crate::sql::{Condition, Fault, Reply};

impl Transaction<'_> {
    /// Runs `sql`. If the server refuses it or alters a value, nothing of it stays.
    pub async fn try_change(&mut self, sql: impl AsRef<[u8]> + Send) -> Result<Result<Reply, (Fault, String)>> {
        self.try_joined(&[sql.as_ref()]).await
    }

    /// The same for the text that `parts` make together.
    pub async fn try_joined(&mut self, parts: &[&[u8]]) -> Result<Result<Reply, (Fault, String)>> {
        if !std::mem::take(&mut self.is_at_savepoint) {
            self.session.run("RELEASE SAVEPOINT rowtide; SAVEPOINT rowtide").await?;
        }
        let fault = match self.session.run_joined(parts).await {
            Ok(reply) => match self.table.sink.flavor.complaint(&mut self.session, &reply).await? {
                None => return Ok(Ok(reply)),
                Some(words) => (Fault::Value, words),
            },
            Err(failure) if failure.is(self.session.dialect(), Condition::RowMatchedTwice) => {
                (Fault::Duplicate, failure.error.cause)
            }
            Err(failure) => failure.fault.ok_or(failure.error)?,
        };
        self.undo().await?;
        Ok(Err(fault))
    }

    /// Takes back the last [`try_change`](Self::try_change).
    pub async fn undo(&mut self) -> Result<()> {
        self.session.run("ROLLBACK TO SAVEPOINT rowtide").await?;
        self.is_at_savepoint = true;
        Ok(())
    }

    /// Why the server refuses `sql`, if it does. Nothing of it stays either way.
    pub async fn rehearse(&mut self, sql: &[&[u8]]) -> Result<Option<(Fault, String)>> {
        let refusal = self.try_joined(sql).await?.err();
        if refusal.is_none() {
            self.undo().await?;
        }
        Ok(refusal)
    }
}
