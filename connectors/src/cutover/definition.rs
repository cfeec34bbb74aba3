//! All that a server knows of a table or a schema besides its rows. Expressions are in that server's SQL.

use rowtide_schemas::TableName;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct TableDefinition {
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
    pub checks: Vec<CheckDefinition>,
    pub foreign_keys: Vec<ForeignKeyDefinition>,
    pub comment: Option<String>,
    /// What a column of text gets unless it says otherwise, where each table has its own.
    pub collation: Option<String>,
    /// As a quoted name, where tables have one.
    pub owner: Option<String>,
    /// The ids of the sequences that its defaults use.
    pub sequences: Vec<String>,
    pub objects: Vec<Object>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ColumnDefinition {
    pub name: String,
    pub is_required: bool,
    pub default: Option<String>,
    pub generated: Option<Generated>,
    /// What it is set to whenever its row changes, which is always the current time.
    pub on_update: Option<String>,
    pub numbering: Option<Numbering>,
    pub comment: Option<String>,
    pub ignores_case: bool,
    /// The rest of its definition, which only a server of the same kind understands.
    pub attributes: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Generated {
    pub expression: String,
    pub is_stored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Numbering {
    /// The table's own counter, with its next number if that can be read.
    Counter(Option<i128>),
    /// By its id.
    Sequence(String),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct IndexDefinition {
    pub name: String,
    pub role: IndexRole,
    pub parts: Vec<IndexPart>,
    pub predicate: Option<String>,
    /// Set unless it finds rows by equal values, as for a full-text index.
    pub method: Option<String>,
    /// What a server of another kind cannot be given, in words.
    pub options: Vec<String>,
    /// All that it is made from.
    pub columns: Vec<String>,
    /// Its definition without its own name and its table's.
    pub native: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IndexRole {
    Primary,
    UniqueConstraint,
    Unique,
    Exclusion,
    #[default]
    Plain,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct IndexPart {
    /// One of these two is set.
    pub column: Option<String>,
    pub expression: Option<String>,
    pub prefix: Option<u32>,
    pub is_descending: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct CheckDefinition {
    pub name: String,
    pub expression: String,
    pub columns: Vec<String>,
    /// From `CHECK` on.
    pub native: String,
    /// The server vouches for every row.
    pub is_validated: bool,
    /// Not even new rows are checked.
    pub is_off: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct ForeignKeyDefinition {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: String,
    pub on_update: String,
    /// Those that `on_delete` sets, unless it sets all.
    #[serde(default)]
    pub set_columns: Vec<String>,
    pub matches_fully: bool,
    /// From `DEFERRABLE` on.
    pub deferral: Option<String>,
    pub validation: Validation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Validation {
    /// The server vouches for every row.
    Done,
    /// It is declared to hold for new rows only.
    Skipped,
    /// Any session may have switched the checks off.
    Unknown,
    /// It is declared, and never checked.
    Off,
}

/// Something that is carried only between servers of one kind, and as it is.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object {
    /// A noun phrase. A target that has an object with this label needs nothing.
    pub label: String,
    /// What makes it, if anything can.
    pub statement: Option<String>,
    /// The same, as a part of its table's `ALTER TABLE`.
    pub clause: Option<String>,
    /// What drops it again, where a transaction cannot.
    pub undo: Option<String>,
    /// Tables may need it. Any other object may need them.
    pub comes_first: bool,
    /// The one column that it is about.
    pub column: Option<String>,
    /// Set if it is a table or a view, and so may be among those that are synced.
    pub relation: Option<String>,
    /// Why it has no statement.
    pub why: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct SchemaDefinition {
    /// Those of other schemas too.
    pub sequences: Vec<Sequence>,
    pub objects: Vec<Object>,
    /// What the database's new tables get, where each table has its own.
    pub collation: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Sequence {
    pub id: String,
    pub name: TableName,
    pub data_type: String,
    pub start: i128,
    pub increment: i128,
    pub least: i128,
    pub greatest: i128,
    pub cache: i128,
    pub cycles: bool,
    /// The table and the column that it is dropped with.
    pub owner: Option<(TableName, String)>,
    /// `ALWAYS` or `BY DEFAULT`, for that of an identity column.
    pub identity: Option<String>,
    /// `None` if the user may not read it.
    pub next: Option<i128>,
    /// What lets the user read it.
    #[serde(default)]
    pub grant: String,
}

impl TableDefinition {
    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name == name)
    }
}

impl IndexRole {
    pub fn is_unique(self) -> bool {
        matches!(self, Self::Primary | Self::UniqueConstraint | Self::Unique)
    }
}

impl IndexDefinition {
    /// The columns of an index over all rows and no expression.
    pub fn plain_columns(&self) -> Option<Vec<String>> {
        let is_plain = self.predicate.is_none() && self.method.is_none() && self.role != IndexRole::Exclusion;
        self.parts.iter().map(|part| part.column.clone().filter(|_| is_plain)).collect()
    }
}

impl Object {
    pub fn left(label: String, why: &str) -> Self {
        Self { label, why: Some(why.into()), ..Self::default() }
    }
}
