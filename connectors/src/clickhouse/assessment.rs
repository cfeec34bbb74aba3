//! Looking at a table without changing it: whose it is, whether it is safe to write, and the DDL that is due.

use rowtide_pipeline::{Error, Result, SpecColumn};

use super::catalog::{self, Existing};
use super::design::Design;
use super::evolve::History;
use super::types::Type;
use super::{Wishes, view};
use crate::claim::{Claim, Origin};
use crate::sink::changes_key_masks;

/// What opening a table for its owner would do.
pub(super) struct Assessment {
    pub existing: Option<Existing>,
    /// `Err` if this pipeline has yet to take the table, with what it would be taking.
    pub claim: Result<Claim, Origin>,
    /// Why this pipeline may not take the table.
    pub refusal: Option<Error>,
    pub statements: Vec<String>,
    /// These follow `statements`. `None` if something else has the view's name.
    pub view: Option<Vec<String>>,
    /// Of the source's columns, once the statements have run.
    pub types: Vec<Type>,
}

impl Design<'_> {
    pub async fn assess(&self, before: &[SpecColumn]) -> Result<Assessment> {
        let Self { sink, spec, names, .. } = self;
        let Wishes { arrangement, overwrite } = sink.wishes(spec);
        let existing = match catalog::inspect(&sink.client, &names.place).await? {
            Some(existing) if !view::is_ours(&existing) => existing,
            // A table's name counts for more than that of another table's view.
            in_the_way => {
                self.fields(self.types.clone()).await?;
                let mut statements = self.create(&arrangement).await?;
                statements.splice(..0, in_the_way.map(|_| self.drop_view(&names.place)));
                let (view, types) = (self.view_changes(None).await?, self.types.clone());
                return Ok(Assessment {
                    existing: None,
                    claim: Err(Origin::Created),
                    refusal: None,
                    statements,
                    view,
                    types,
                });
            }
        };
        self.require_layout(&existing).await?;
        self.require_arrangement(&existing, &arrangement).await?;

        let claimant = sink.claimant();
        let (mut claim, refusal) = match sink.claim_on(spec).await? {
            Some(claim) if claimant.has_made(&claim, spec, before) => (Ok(claim), None),
            _ if overwrite => (Err(Origin::Overwritten), None),
            _ if !self.has_rows().await? => (Err(Origin::Empty), None),
            other => (Err(Origin::Adopted), (!spec.rules.adopt).then(|| claimant.not_ours(&names.place.name, other))),
        };
        let created_here = claim.as_ref().is_ok_and(|claim| claim.origin == Origin::Created);
        let history = History { columns: if claim.is_ok() { before } else { &[] }, created_here };
        if changes_key_masks(spec, history.columns) && self.has_rows().await? {
            let cause = "the mask of its key has changed, so the target's rows have other keys than they would get now";
            return Err(self.make_anew(cause.into()));
        }
        let (statements, types) =
            self.changes(&existing, history).await.map_err(|error| refusal.clone().unwrap_or(error))?;
        self.fields(types.clone()).await?;
        if self.has_lost_column(&existing, history) {
            claim = claim.and_then(|claim| Err(claim.origin));
        }
        let view = self.view_changes(Some(&existing).filter(|_| statements.is_empty())).await?;
        Ok(Assessment { existing: Some(existing), claim, refusal, statements, view, types })
    }

    /// Tombstones count, as their versions would hide a new owner's rows.
    async fn has_rows(&self) -> Result<bool> {
        let query = format!("1 FROM {} WHERE {} LIMIT 1", self.names.quoted, self.names.own_rows);
        Ok(!self.sink.client.texts(&query).await?.is_empty())
    }
}
