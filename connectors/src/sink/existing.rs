//! A target table as its server describes it.

use rowtide_schemas::{Column, TableName};

use crate::sql::{CustomOrder, Dialect, Ident};
use crate::values::ColumnCapacity;

#[derive(Debug, Default)]
pub(crate) struct Existing {
    pub columns: Vec<TargetColumn>,
    pub indexes: Vec<TargetIndex>,
    /// What it is, if that cannot roll a write back: a view, or a table of another engine.
    pub unsafe_kind: Option<String>,
    /// Also those of its partitions and children.
    pub triggers: Vec<String>,
    pub rules: Vec<String>,
    /// If other tables inherit from it, a condition that is true of its own rows. It begins with a column, so
    /// that a table's name can be put before it.
    pub family: Option<String>,
    /// How many tables it inherits from, directly or not.
    pub ancestors: usize,
    /// The column lists of its deferrable unique keys.
    pub deferrable_keys: Vec<Vec<String>>,
    /// It is system-versioned.
    pub keeps_history: bool,
    /// What must stand before a statement that alters it.
    pub alter_prefix: &'static str,
    /// Its database stores text in another encoding than UTF-8.
    pub is_transcoded: bool,
    pub foreign_keys: Vec<TargetForeignKey>,
    /// The statements that created it and then its indexes and triggers, for servers that alter a table by rebuilding it.
    pub definition: Vec<String>,
    pub signature: String,
}

#[derive(Clone, Debug)]
pub(crate) struct TargetColumn {
    pub column: Column,
    pub capacity: ColumnCapacity,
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
    /// What must follow a literal, to cast it to another type first.
    pub cast: Option<&'static str>,
    pub order: Option<CustomOrder>,
    pub sequence: Option<Sequence>,
    /// What follows the type in its definition, for servers that change a column only by defining it anew.
    pub attributes: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Sequence {
    pub id: u32,
    pub greatest: i64,
    pub may_set: bool,
    /// Gives the statement that moves the sequence with this id up to a value, and never back.
    pub advance: fn(u32, i64) -> String,
}

#[derive(Debug)]
pub(crate) struct TargetIndex {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    /// It is over all rows and whole values, so a row can be found by it.
    pub plain: bool,
}

#[derive(Debug)]
pub(crate) struct TargetForeignKey {
    pub columns: Vec<String>,
    pub parent: Ident,
    pub parent_columns: Vec<String>,
}

/// A foreign key, seen from the table that it points at.
#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub parent: TableName,
    pub child: Ident,
    /// Each of the child's columns, with the parent's.
    pub columns: Vec<(String, String)>,
    /// False if it is known to do nothing to the child when a parent is deleted.
    pub may_act_on_delete: bool,
}

/// A foreign key of a table or of one of its partitions, seen from there.
pub(crate) struct ParentLink {
    /// The table that it points at, or the one that has that as a partition.
    pub table: Ident,
    pub acts_on_update: bool,
    pub is_to_primary_key: bool,
}

impl Existing {
    pub fn column(&self, dialect: Dialect, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|found| dialect.same_column(&found.column.name, name))
    }

    /// Whether an upsert can find a row by exactly these columns.
    pub fn has_key(&self, dialect: Dialect, key: &[String]) -> bool {
        self.indexes.iter().any(|index| index.unique && index.plain && index.is_over(dialect, key))
    }

    /// Whether `ON CONFLICT` over `key` would fail, or miss rows.
    pub fn refuses_on_conflict(&self, dialect: Dialect, key: &[String]) -> bool {
        !self.rules.is_empty()
            || self.family.is_some()
            || self.deferrable_keys.iter().any(|columns| are_same_columns(dialect, columns, key))
    }

    /// Whether something is seen to stand between a statement and the table's rows.
    pub fn is_intercepted(&self) -> bool {
        !self.triggers.is_empty() || !self.rules.is_empty() || self.family.is_some()
    }

    /// `statement`, which alters the table, in a form that the server accepts for it.
    pub fn altering(&self, statement: String) -> String {
        [self.alter_prefix, &statement].concat()
    }
}

impl TargetIndex {
    /// In any order.
    pub fn is_over(&self, dialect: Dialect, columns: &[String]) -> bool {
        are_same_columns(dialect, &self.columns, columns)
    }
}

fn are_same_columns(dialect: Dialect, left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && right.iter().all(|name| left.iter().any(|own| dialect.same_column(own, name)))
}
