//! The column that rowtide adds as the key of a table whose source has none.
//!
//! An application cannot fill it, so it is made in a way that lets `finish` and `remove` drop it again.

use rowtide_pipeline::{Error, ROW_KEY_COLUMN, Result};

use super::evolve::TableDesign;
use super::{Existing, SinkFlavor};
use crate::sql::{Dialect, Ident};

impl TableDesign<'_> {
    /// MariaDB hides only a column that has a default.
    pub(super) fn row_key_definition(&self) -> String {
        let hidden = self.flavor.invisible(self.dialect);
        format!("{} {} NOT NULL DEFAULT 0{hidden}", self.dialect.name(ROW_KEY_COLUMN), self.types[self.spec.key[0]])
    }

    /// Whether the key is a unique index of its own, and not the table's primary key.
    pub(super) fn has_key_apart(&self) -> bool {
        self.spec.has_row_key() && !self.flavor.behaviour().drops_indexed_columns
    }

    pub(super) fn lacks_row_key(&self, existing: &Existing) -> bool {
        self.spec.has_row_key() && !existing.has_key(self.dialect, &self.names.key)
    }

    /// The statements that give an empty table the key.
    pub(super) fn add_row_key(&self, existing: &Existing) -> Vec<String> {
        let column = existing.column(self.dialect, ROW_KEY_COLUMN).is_none();
        let column = column.then(|| self.names.alter(&format!("ADD COLUMN {}", self.row_key_definition())));
        column.into_iter().chain([self.flavor.add_unique(self.dialect, self.names, &self.names.key)]).collect()
    }

    /// Refuses a table that is keyed in another way than its source now asks for.
    pub(super) fn require_same_keying(&self, existing: &Existing) -> Result<()> {
        let table = &self.names.table;
        if self.lacks_row_key(existing) {
            return Err(Error::needs_person(
                format!("it has no key, and the rows of the target table {table:?} were not numbered by rowtide"),
                "Empty or drop the target table and run `rowtide sync`, or name unique columns in `key`",
            ));
        }
        let is_fed = self.names.columns.iter().any(|name| name == ROW_KEY_COLUMN);
        if !is_fed && existing.column(self.dialect, ROW_KEY_COLUMN).is_some() {
            return Err(Error::needs_person(
                format!("the target table {table:?} was made for a source without a key"),
                "Drop the target table, so that it is made anew",
            ));
        }
        Ok(())
    }
}

/// The statements that drop the column from `table`, if it has it.
pub(super) fn drop_row_key(
    flavor: &dyn SinkFlavor,
    dialect: Dialect,
    table: &Ident,
    existing: &Existing,
) -> Vec<String> {
    if existing.column(dialect, ROW_KEY_COLUMN).is_none() {
        return Vec::new();
    }
    let over_it = existing.indexes.iter().filter(|index| index.columns.iter().any(|name| name == ROW_KEY_COLUMN));
    let statements = over_it.filter_map(|index| flavor.drop_index_first(dialect, table, index));
    let column = format!("ALTER TABLE {table} DROP COLUMN {ROW_KEY_COLUMN};");
    statements.chain([column]).map(|statement| existing.altering(statement)).collect()
}
