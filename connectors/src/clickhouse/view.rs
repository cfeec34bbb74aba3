//! The view that shows a table's current rows to readers who do not write `FINAL`.

use rowtide_pipeline::{ROW_KEY_COLUMN, Result, VERSION_COLUMN};
use rowtide_schemas::TableName;

use super::catalog::{self, Existing};
use super::design::Design;
use super::names::DELETED_COLUMN;
use super::syntax::{table, text};
use crate::sql::list;

/// Marks the views that rowtide may drop.
const COMMENT: &str = "The current rows. Kept by rowtide.";
const HIDDEN: [&str; 3] = [VERSION_COLUMN, DELETED_COLUMN, ROW_KEY_COLUMN];

pub(super) fn is_ours(found: &Existing) -> bool {
    found.engine == "View" && found.comment == COMMENT
}

impl Design<'_> {
    /// The statements that are due for a table which stays as `unchanged`, or else is about to be created or altered.
    /// `None` if something else has the view's name.
    pub async fn view_changes(&self, unchanged: Option<&Existing>) -> Result<Option<Vec<String>>> {
        let place = self.names.view();
        let create = format!(
            "CREATE VIEW IF NOT EXISTS {}{} AS (SELECT * EXCEPT ({}) FROM {} FINAL) COMMENT {};",
            table(&place),
            self.sink.engine.on_cluster(),
            list(HIDDEN),
            self.names.quoted,
            text(COMMENT)
        );
        // A view keeps the columns that it was made with.
        let shown = |of: &Existing| -> Vec<_> {
            let columns = of.columns.iter().filter(|column| !column.is_computed && !HIDDEN.contains(&&*column.name));
            columns.map(|column| (column.name.clone(), column.declared.clone())).collect()
        };
        Ok(match catalog::inspect(&self.sink.client, &place).await? {
            None => Some(vec![create]),
            Some(view) if !is_ours(&view) => None,
            Some(view) if unchanged.is_some_and(|table| shown(table) == shown(&view)) => Some(Vec::new()),
            // OR REPLACE would also drop a table that has just taken the name.
            Some(_) => Some(vec![self.drop_view(&place), create]),
        })
    }

    pub fn drop_view(&self, place: &TableName) -> String {
        format!("DROP VIEW IF EXISTS {}{};", table(place), self.sink.engine.on_cluster())
    }
}
