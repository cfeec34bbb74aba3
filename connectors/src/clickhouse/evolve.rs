//! The DDL that makes an existing table fit its source. It drops no column, and converts none with loss.

use rowtide_pipeline::{Error, Result, SpecColumn};

use super::casts::wanted_type;
use super::catalog::{Existing, Found};
use super::design::Design;
use super::engine::TABLE_SETTINGS;
use super::mapping::type_in;
use super::syntax::name;
use super::types::{Base, Type};
use crate::sink::is_retyped;
use crate::sql::list;
use crate::target_errors::{no_column, renamed_column};

/// What is known of an existing table's past.
#[derive(Clone, Copy)]
pub(super) struct History<'a> {
    /// Its source's columns when it was last opened.
    pub columns: &'a [SpecColumn],
    pub created_here: bool,
}

impl History<'_> {
    fn column(&self, target: &str) -> Option<&SpecColumn> {
        self.columns.iter().find(|old| old.target == target)
    }
}

impl Design<'_> {
    /// The statements that are due, and the type that each column has after them. Fails, naming the statement, if one is
    /// due that only a person should run.
    pub async fn changes(&self, existing: &Existing, history: History<'_>) -> Result<(Vec<String>, Vec<Type>)> {
        let (mut changes, mut types) = (Vec::new(), Vec::new());
        for (column, wanted) in self.spec.columns.iter().zip(&self.types) {
            if existing.column(&column.target).is_none() {
                // The stored rows get a zero there. Those that will not be sent again must get a NULL instead.
                let are_all_sent = history.created_here && self.spec.constants.is_empty() && self.spec.rules.deletes;
                let new = if are_all_sent { wanted.clone() } else { wanted.clone().or_null() };
                changes.push(self.add(column, &new, existing, history)?);
                types.push(new);
                continue;
            }
            let found = type_in(existing, &column.target)?;
            let new = self.adapted(column, wanted, &found, history).await?;
            changes.extend((new != found).then(|| self.modify(&column.target, &new)));
            types.push(new);
        }
        // Rows that are written from now on must not seem to have a zero in a column that the source has lost.
        let is_left = |old: &&SpecColumn| self.columns().all(|(fed, _)| *fed != old.target);
        for old in history.columns.iter().filter(is_left) {
            if let Some(Found { of: Some(found), is_computed: false, .. }) = existing.column(&old.target) {
                let new = found.clone().or_null();
                changes.extend((new != *found).then(|| self.modify(&old.target, &new)));
            }
        }
        let is_unset = |setting: &&str| !existing.clauses.contains(setting);
        let unset: Vec<_> = TABLE_SETTINGS.into_iter().filter(is_unset).collect();
        changes.extend((!unset.is_empty()).then(|| self.alter(&format!("MODIFY SETTING {}", list(unset)))));
        Ok((changes, types))
    }

    /// Whether somebody has dropped a column that was filled. It comes back with zeros, so every row must be sent again.
    pub fn has_lost_column(&self, existing: &Existing, history: History<'_>) -> bool {
        let is_lost = |target: &String| existing.column(target).is_none() && history.column(target).is_some();
        self.spec.columns.iter().any(|column| is_lost(&column.target))
    }

    fn modify(&self, column: &str, new: &Type) -> String {
        self.alter(&format!("MODIFY COLUMN {} {new}", name(column)))
    }

    fn add(&self, column: &SpecColumn, wanted: &Type, existing: &Existing, history: History<'_>) -> Result<String> {
        let former = history.columns.iter().find(|old| old.source.is_same_as(&column.source));
        if let Some(former) = former.and_then(|old| existing.column(&old.target)) {
            let rename = self.alter(&format!("RENAME COLUMN {} TO {}", name(&former.name), name(&column.target)));
            return Err(renamed_column(&former.name, &column.target, &rename));
        }
        let statement = self.alter(&format!("ADD COLUMN IF NOT EXISTS {} {wanted}", name(&column.target)));
        if history.columns.is_empty() && !history.created_here {
            return Err(no_column(&column.target, &statement));
        }
        Ok(statement)
    }

    /// The type that the column should have, which is `found` if no change is due.
    async fn adapted(&self, column: &SpecColumn, wanted: &Type, found: &Type, history: History<'_>) -> Result<Type> {
        let old = history.column(&column.target);
        let is_due = match old {
            Some(old) if !is_retyped(old, column) => false,
            // A type that a person chose stays, unless it had room for all that the source had.
            Some(old) if !history.created_here => {
                column.chosen_type().is_none()
                    && found.base.holds(&wanted_type(&self.sink.client, self.spec, old).await?.base)
            }
            Some(_) => true,
            // A column that was dropped and added again meets the one that it left behind.
            None => history.created_here && !history.columns.is_empty(),
        };
        let is_chosen = column.chosen_type().is_some();
        let has_room = found.base.holds(&wanted.base) && (!is_chosen || wanted.base.holds(&found.base));
        // A mask's values are about to replace all others, whatever the conversion makes of those.
        let is_lossless = wanted.base.holds(&found.base) || column.mask().is_some() && wanted.base == Base::String;
        let new = if !is_due || has_room {
            found
        } else if self.names.key.contains(&column.target) {
            let cause =
                format!("the key column {:?} is a {found}, and ClickHouse cannot make it a {wanted}", column.target);
            return Err(self.make_anew(cause));
        } else if is_lossless {
            wanted
        } else {
            let cause = format!("the column {:?} should now be a {wanted}, and it is a {found}", column.target);
            // Only the source that finds a column missing fills it again.
            if !self.spec.constants.is_empty() {
                return Err(self.make_anew(cause));
            }
            return Err(Error::needs_person(
                cause,
                format!(
                    "Keep the old type with the column's `type` setting, or drop it, so that it is added and filled \
                     again: {}",
                    self.alter(&format!("DROP COLUMN {}", name(&column.target)))
                ),
            ));
        };
        let was_required = history.created_here || old.is_some_and(|old| !old.source.nullable);
        Ok(if found.nullable || wanted.nullable && was_required { new.clone().or_null() } else { new.clone() })
    }
}
