//! What one kind of server does its own way in a cut-over, and what it is asked for.

use async_trait::async_trait;
use rowtide_pipeline::Result;
use rowtide_schemas::{Column, TableName};

use super::definition::{
    ColumnDefinition, ForeignKeyDefinition, Generated, IndexDefinition, IndexRole, SchemaDefinition, Sequence,
    TableDefinition,
};
use super::plan::{Copied, Plan};
use super::step::{Rule, Way};
use crate::sink::TargetColumn;
use crate::sql::{Dialect, Facts, Session};

#[async_trait]
pub(crate) trait CutoverFlavor: Send + Sync {
    async fn read_table(&self, session: &mut Session, table: &TableName) -> Result<TableDefinition>;
    /// Of the session's own schema.
    async fn read_schema(&self, session: &mut Session) -> Result<SchemaDefinition>;
    /// The grammar of its expressions.
    fn grammar(&self) -> Box<dyn sqlparser::dialect::Dialect>;

    fn manner(&self) -> &'static Manner;
    /// The settings that the statements need, and what puts a session's own back afterwards.
    fn settings(&self, facts: &Facts, is_one_transaction: bool) -> [Vec<String>; 2];
    /// `None` if the server has no exact counterpart.
    fn spell(&self, dialect: Dialect, function: Function<'_>) -> Option<String>;

    /// Adds the steps that make the counter and move it on. Says what each of its columns then needs.
    fn counter(&self, plan: &mut Plan<'_>, counter: &Counter<'_>) -> Numbered;
    fn column(&self, plan: &mut Plan<'_>, table: &Copied, change: &ColumnChange<'_>);
    /// `replaced` is dropped with it.
    fn index(&self, table: &Copied, index: &WantedIndex<'_>, replaced: Option<&IndexDefinition>) -> Vec<Way>;
    /// `None` if the index can keep its name.
    fn rename_index(&self, table: &Copied, from: &str, to: &str) -> Option<Way>;
    /// `definition` begins with `CHECK`. The second way passes over the rows that are there.
    fn check(&self, table: &Copied, name: &str, definition: &str) -> [Option<Way>; 2];
    /// The same two ways.
    fn foreign_key(&self, table: &Copied, key: &WantedForeignKey<'_>) -> [Option<Way>; 2];
    fn comment(&self, table: &Copied, comment: &str) -> Option<Way>;
    fn collation(&self, collation: &str) -> Option<Way>;
}

pub(crate) struct Manner {
    /// DDL can be rolled back. Otherwise it is tried on copies of the tables.
    pub has_transactional_ddl: bool,
    /// Whether the tables of a schema share one set of names for their indexes, and for their constraints.
    pub shares_index_names: bool,
    pub shares_constraint_names: bool,
    /// Its text is searched without regard to case only if the column's collation says so.
    pub searches_by_collation: bool,
}

/// What servers spell differently in an expression.
#[derive(Clone, Copy)]
pub(crate) enum Function<'a> {
    /// The time of the session's zone, or of UTC.
    Now {
        precision: u8,
        in_utc: bool,
    },
    /// As text in lower case with hyphens, unless the server has a type for it and `as_text` is false.
    RandomUuid {
        as_text: bool,
    },
    /// From that text.
    UuidBytes(&'a str),
    /// NULL if any part is.
    Concatenation(&'a [String]),
    IntegerAsText(&'a str),
    NextValue(&'a str),
    /// An integer, as one that has room for any result of two.
    Widened(&'a str),
    /// True if the column would get another value from the expression, be that only in letter case.
    Differs(&'a Column, &'a str),
}

/// A sequence, or a table's own counter.
pub(crate) struct Counter<'a> {
    /// `None` for a table's own.
    pub sequence: Option<&'a Sequence>,
    /// Its name in the target, should it be a sequence there.
    pub name: String,
    pub next: Option<i128>,
    /// The columns that take its numbers as they are.
    pub users: Vec<CounterUser<'a>>,
    /// The column that it is dropped with.
    pub owner: Option<(&'a Copied, &'a TargetColumn)>,
    /// The target's sequence of that name.
    pub found: Option<&'a Sequence>,
}

pub(crate) struct CounterUser<'a> {
    pub table: &'a Copied,
    pub column: &'a TargetColumn,
    /// As the target has it now.
    pub now: &'a ColumnDefinition,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Numbered {
    /// The counter's own steps have seen to it, or nothing can.
    Already,
    /// The table's own counter.
    ByTable,
    /// A default that takes from the sequence of this name.
    BySequence(String),
}

/// What a column lacks. Expressions are in the target's SQL.
pub(crate) struct ColumnChange<'a> {
    pub column: &'a TargetColumn,
    pub now: &'a ColumnDefinition,
    /// What it is called for people, and its expression.
    pub default: Option<(String, String)>,
    pub generated: Option<(Generated, Option<Rule>)>,
    pub on_update: bool,
    pub required: Option<Rule>,
    pub is_numbered: bool,
    pub comment: Option<&'a str>,
    pub attributes: Option<&'a [String]>,
    /// The type of the column that it refers to, where a foreign key needs that.
    pub new_type: Option<&'a str>,
}

pub(crate) struct WantedIndex<'a> {
    pub name: String,
    pub role: IndexRole,
    /// Set if it can be made as the source spells it.
    pub native: Option<&'a str>,
    /// Empty if it can be made in no other way.
    pub parts: Vec<WantedPart<'a>>,
    pub predicate: Option<String>,
}

pub(crate) struct WantedPart<'a> {
    /// A column's name, or an expression in brackets.
    pub sql: String,
    pub column: Option<&'a TargetColumn>,
    pub prefix: Option<u32>,
    pub is_descending: bool,
}

pub(crate) struct WantedForeignKey<'a> {
    pub name: String,
    pub source: &'a ForeignKeyDefinition,
    pub columns: Vec<&'a TargetColumn>,
    pub parent: &'a Copied,
    /// As lists of quoted names.
    pub parent_columns: String,
    pub set_columns: String,
    pub deferral: Option<&'a str>,
}

impl WantedPart<'_> {
    /// What a unique index compares.
    pub fn value(&self) -> String {
        self.prefix.map_or_else(|| self.sql.clone(), |length| format!("(substr({}, 1, {length}))", self.sql))
    }

    pub fn direction(&self) -> &'static str {
        if self.is_descending { " DESC" } else { "" }
    }
}
