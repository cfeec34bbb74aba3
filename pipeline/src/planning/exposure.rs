//! Clear values that reached the target before their column was masked or excluded.

use super::planner::Planner;
use crate::config::{SpecColumn, TableSpec};
use crate::error::Result;
use crate::state::{ClearColumn, Notes, TableState, edit_notes};

/// The target columns that `state` copied as they were, and whose sources `spec` withholds.
pub(crate) fn newly_withheld(spec: &TableSpec, state: &TableState) -> Vec<String> {
    let is_withheld = |old: &&SpecColumn| {
        let now = spec.columns.iter().find(|column| column.source.is_same_as(&old.source));
        old.sql.is_none()
            && spec.source.columns.iter().any(|column| column.is_same_as(&old.source))
            && now.is_none_or(|now| now.mask().is_some())
    };
    state.columns.iter().filter(is_withheld).map(|old| old.target.clone()).collect()
}

impl Planner {
    /// Must come before the table's state is bound to `spec`, which forgets what was copied.
    pub async fn note_withheld(&self, spec: &TableSpec, state: &TableState, target_table: &str) -> Result<()> {
        let columns = newly_withheld(spec, state);
        if columns.is_empty() || state.binding.as_ref().is_some_and(|binding| binding.target_table != target_table) {
            return Ok(());
        }
        tracing::warn!(
            table = %spec.name(), columns = columns.join(", "),
            "the target may keep clear values from before these were masked or excluded; see `rowtide purge`"
        );
        let noted = |column: &String| ClearColumn {
            table: spec.name().clone(),
            target_table: target_table.to_owned(),
            column: column.clone(),
        };
        edit_notes(&*self.servers.store, |notes| notes.once_clear.extend(columns.iter().map(noted))).await
    }

    /// The target columns that still hold such values.
    pub async fn exposed_columns(&self, spec: &TableSpec, state: &TableState, notes: &Notes) -> Result<Vec<String>> {
        let is_current = |noted: &&ClearColumn| {
            noted.table == *spec.name()
                && state.binding.as_ref().is_none_or(|binding| binding.target_table == noted.target_table)
                && spec.columns.iter().all(|column| column.target != noted.column || column.mask().is_some())
        };
        let mut once_clear = newly_withheld(spec, state);
        once_clear.extend(notes.once_clear.iter().filter(is_current).map(|noted| noted.column.clone()));
        once_clear.sort();
        once_clear.dedup();
        let is_copied_whole = spec.source.columns.iter().all(|column| spec.position_of(&column.name).is_some());
        if is_copied_whole && once_clear.is_empty() {
            Ok(Vec::new())
        } else {
            self.servers.sink.exposed_columns(spec, &once_clear).await
        }
    }
}
