//! The statements that write a table, and how a server behaves under them, where servers differ.

use rowtide_schemas::{Column, Kind};

use super::mapping::{Mapping, Names};
use super::upsert::{Guard, Upsert};
use super::{Existing, TargetColumn, TargetIndex};
use crate::sql::{Dialect, Facts, Ident, KeyColumn};

pub(crate) trait Writing {
    fn behaviour(&self) -> &'static Behaviour;

    /// What stands before the rows of an `INSERT` into the list `columns`.
    fn insert_head(&self, table: &Ident, columns: &str) -> String;
    /// Statements that write a row unless the target holds a higher version of it.
    fn upsert(&self, facts: &Facts, mapping: &Mapping, existing: &Existing, guard: &Guard<'_>) -> Upsert;
    /// The statement that loads lines of fields, with tabs between them. `None` if a column cannot be loaded so.
    fn bulk_statement(&self, mapping: &Mapping) -> Option<String>;
    /// The function that orders values of the `source` kind when they are held as text. Text cannot be a version
    /// without one. It gives NULL for a text that it cannot place, which then outranks nothing.
    fn text_rank(&self, source: &Kind) -> Option<&'static str>;
    /// True of the rows that have one of `keys`, each given as literals.
    fn any_key(&self, columns: &[KeyColumn<'_>], keys: &[Vec<String>]) -> String;

    /// Ends the `CREATE TABLE` of a synced table.
    fn user_table_options(&self, dialect: Dialect) -> &'static str;
    /// What follows a column's type to hide it from `SELECT *`.
    fn invisible(&self, dialect: Dialect) -> &'static str;
    /// What follows a key's type so that it numbers new rows, where adding that later would copy the table.
    /// `is_migrating` if casts show that an application will move here.
    fn numbering(&self, dialect: Dialect, is_migrating: bool) -> &'static str;
    /// A type or collation under which different texts are different keys.
    fn exact_text(&self, dialect: Dialect) -> &'static str;
    /// The statement that makes a table of another engine transactional.
    fn make_transactional(&self, table: &Ident) -> Option<String>;
    /// The values of a column of a `source_engine` table that its default type here has no room for.
    fn odd_values(&self, source_engine: &str, kind: &Kind, is_key: bool) -> Option<&'static str>;
    /// Statements that grant what rowtide needs once all tables exist.
    fn grants(&self, facts: &Facts, schema: &str) -> Vec<String>;

    /// Whether a unique key can cover all of `column`.
    fn can_be_unique(&self, dialect: Dialect, column: &Column) -> bool;
    /// The statement that makes `columns` a unique key.
    fn add_unique(&self, dialect: Dialect, names: &Names, columns: &[String]) -> String;
    /// The statement that drops `index`, if dropping one of its columns would fail or leave it over the others.
    fn drop_index_first(&self, dialect: Dialect, table: &Ident, index: &TargetIndex) -> Option<String>;
    /// What follows `ALTER TABLE name` to give `column` the default `value`. `None` if nothing can.
    fn set_default(&self, dialect: Dialect, column: &TargetColumn, value: &str) -> Option<String>;
    /// Statements after which `column` numbers new rows, from past those that it has. `None` if it cannot.
    fn make_serial(
        &self,
        dialect: Dialect,
        names: &Names,
        existing: &Existing,
        column: &TargetColumn,
    ) -> Option<String>;
}

pub(crate) struct Behaviour {
    /// The type of the version column.
    pub version_type: &'static str,
    /// The type for an instant, to the microsecond.
    pub instant: &'static str,
    /// SQL for the present time, in that type.
    pub current_instant: &'static str,
    /// What begins a transaction so that constraints are checked at once, and not at the commit.
    pub immediate_constraints: &'static str,
    pub deferral: Deferral,
    /// Ends a query that locks its rows against writers only.
    pub for_share: &'static str,
    /// What stands between an insert's columns and its rows, so that it may fill a column that numbers itself.
    pub overriding: &'static str,
    /// What stands before the hexadecimal digits of a binary field in a bulk load.
    pub bulk_bytes_prefix: &'static [u8],
    /// A function that prints any value as its literal, where a column's type does not fix the type of its values.
    pub literal_function: Option<&'static str>,
    /// What a person can do about a row that is longer than a statement may be.
    pub long_row_remedy: &'static str,
    /// It parses a bare number faster than a quoted one.
    pub prefers_bare_integers: bool,
    /// A quoted number may be stored as text, or as a neighbouring double.
    pub needs_number_literals: bool,
    /// It is quicker with many short statements in a round trip than with one long one.
    pub prefers_short_statements: bool,
    /// A session has `@variables`, which outlast a rollback. A large value is sent through them in pieces.
    pub has_variables: bool,
    /// A plain read within a transaction may see an older row than a write would.
    pub reads_must_lock: bool,
    /// A statement that fails ends the transaction, back to its last savepoint.
    pub failure_ends_transaction: bool,
    pub index_build_blocks_writes: bool,
    /// An index build blocks every table, the state's too, so a long one would let the leases expire. A new table
    /// therefore gets its indexes before its rows.
    pub index_build_blocks_database: bool,
    /// An index over a long type needs another definition, so it is made again when a column's type changes.
    pub indexes_depend_on_types: bool,
    /// A column can be dropped although it is in the primary key.
    pub drops_indexed_columns: bool,
    pub can_add_foreign_keys: bool,
    /// A foreign key links only columns of one type, so `=` compares as the key does.
    pub foreign_keys_need_equal_types: bool,
    /// Under a collation that merges keys, the upsert can refuse the second.
    pub parks_merging_keys: bool,
    /// A table's name keeps its ASCII letters' case, but names that differ only in that are one name.
    pub table_names_ignore_case: bool,
}

/// How a server takes a table whose longest possible row is past its limits.
pub(crate) struct WideRows {
    /// What the session must run before the table's DDL.
    pub setting: &'static str,
    /// What `check` says of it.
    pub warning: &'static str,
    pub fix: &'static str,
}

/// How rows that refer to each other in a circle can be written, without the right to alter their foreign keys.
#[derive(Clone, Copy)]
pub(crate) enum Deferral {
    /// Foreign keys are checked when a statement ends, and one statement can change many tables.
    OneStatement,
    /// A session can switch the checks `off` and `on`, by these statements.
    Switch { off: &'static str, on: &'static str },
    /// They are never checked.
    Needless,
}
