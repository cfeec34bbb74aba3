//! A target table as its server describes it.

use rowtide_schemas::Column;

use crate::sql::{Dialect, Ident};
use crate::values::Holds;

#[derive(Debug, Default)]
pub(crate) struct Existing {
    pub columns: Vec<TargetColumn>,
    pub indexes: Vec<TargetIndex>,
    /// What it is, if that cannot roll a write back: a view, or a table of another engine.
    pub unsafe_kind: Option<String>,
    pub triggers: Vec<String>,
    /// The column lists of its foreign keys.
    pub foreign_keys: Vec<Vec<String>>,
    pub signature: String,
}

#[derive(Clone, Debug)]
pub(crate) struct TargetColumn {
    pub column: Column,
    pub holds: Holds,
    /// The server computes it, and refuses a value.
    pub generated: bool,
    /// An insert may leave it out.
    pub has_default: bool,
    /// The server sets it whenever the row changes.
    pub set_on_update: bool,
    /// The server takes a value on insert only.
    pub insert_only: bool,
    /// Its collation, if that makes different texts equal.
    pub merging_collation: Option<String>,
    /// A value must be cast to this type first.
    pub cast: Option<&'static str>,
    pub sequence: Option<Sequence>,
    /// What follows the type in its definition, for servers that change a column only by defining it anew.
    pub attributes: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    pub id: u32,
    pub greatest: i64,
    pub may_set: bool,
}

#[derive(Debug)]
pub(crate) struct TargetIndex {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    /// It is over all rows and whole values, and is checked at once, so an upsert can rely on it.
    pub plain: bool,
}

/// A foreign key, seen from the table that it points at.
#[derive(Debug)]
pub(crate) struct Reference {
    pub child: Ident,
    /// Each of the child's columns, with the parent's.
    pub columns: Vec<(String, String)>,
}

impl Existing {
    pub fn column(&self, dialect: Dialect, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|found| dialect.same_column(&found.column.name, name))
    }

    /// Whether an upsert can find a row by exactly these columns.
    pub fn has_key(&self, dialect: Dialect, key: &[String]) -> bool {
        self.indexes.iter().any(|index| index.unique && index.plain && index.is_over(dialect, key))
    }
}

impl TargetIndex {
    /// In any order.
    pub fn is_over(&self, dialect: Dialect, columns: &[String]) -> bool {
        let has = |name: &String| self.columns.iter().any(|own| dialect.same_column(own, name));
        self.columns.len() == columns.len() && columns.iter().all(has)
    }
}
