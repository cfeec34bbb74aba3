//! SQLite's statements for writing a table. The guard is a condition on `ON CONFLICT DO UPDATE`.

use rowtide_schemas::{Column, Kind};

use super::sink::index_name;
use super::{SQLITE, Sqlite};
use crate::sink::{
    Behaviour, Deferral, Existing, Frame, Guard, Mapping, Names, TargetColumn, TargetIndex, Upsert, Writing,
};
use crate::sql::{Dialect, Facts, Ident, KeyColumn, any_key, list};

const BEHAVIOUR: Behaviour = Behaviour {
    version_type: "INTEGER",
    instant: "TEXT",
    current_instant: "strftime('%Y-%m-%d %H:%M:%f')",
    immediate_constraints: "",
    deferral: Deferral::Needless,
    for_share: "",
    overriding: "",
    bulk_bytes_prefix: b"",
    literal_function: Some("rowtide_literal"),
    long_row_remedy: "Shorten the row in the source",
    prefers_bare_integers: true,
    needs_number_literals: true,
    prefers_short_statements: true,
    has_variables: false,
    reads_must_lock: false,
    failure_ends_transaction: false,
    index_build_blocks_writes: true,
    index_build_blocks_database: true,
    indexes_depend_on_types: false,
    drops_indexed_columns: false,
    can_add_foreign_keys: false,
    foreign_keys_need_equal_types: false,
    parks_merging_keys: false,
    table_names_ignore_case: true,
};

impl Writing for Sqlite {
    fn behaviour(&self) -> &'static Behaviour {
        &BEHAVIOUR
    }

    /// `OR ABORT` overrides the table's own conflict clauses, which could skip a row or delete another without a word.
    fn insert_head(&self, table: &Ident, columns: &str) -> String {
        format!("INSERT OR ABORT INTO {table} AS _rowtide_old ({columns}) VALUES ")
    }

    fn upsert(&self, _: &Facts, mapping: &Mapping, _: &Existing, guard: &Guard<'_>) -> Upsert {
        let assignment = |name: &&Ident| match &mapping.deleted_at {
            Some(deleted_at) if deleted_at == *name => format!("{name} = NULL"),
            _ => format!("{name} = excluded.{name}"),
        };
        let tail = format!(
            " ON CONFLICT ({}) DO UPDATE SET {} WHERE ({} < {}) IS NOT 1",
            list(mapping.full_key()),
            list(guard.assigned.iter().map(assignment)),
            mapping.rank(format_args!("excluded.{}", guard.version)),
            mapping.rank(format_args!("_rowtide_old.{}", guard.version)),
        );
        Upsert { insert: Frame { tail, ..Frame::insert(mapping, &[]) }, update: None }
    }

    fn bulk_statement(&self, _: &Mapping) -> Option<String> {
        None
    }

    fn text_rank(&self, source: &Kind) -> Option<&'static str> {
        matches!(source, Kind::Date | Kind::Timestamp { .. }).then_some("rowtide_time_rank")
    }

    /// A chain of `OR`s would be deeper than SQLite allows. Without the `SELECT`, it would not use the key's index.
    fn any_key(&self, columns: &[KeyColumn<'_>], keys: &[Vec<String>]) -> String {
        if columns.len() == 1 || keys.is_empty() {
            return any_key(columns, keys);
        }
        let rows = list(keys.iter().map(|key| format!("({})", list(key))));
        format!("({}) IN (SELECT * FROM (VALUES {rows}))", list(columns))
    }

    /// With row ids, so that an integer key numbers itself after a cut-over.
    fn user_table_options(&self, _: Dialect) -> &'static str {
        ""
    }

    fn invisible(&self, _: Dialect) -> &'static str {
        ""
    }

    fn numbering(&self, _: Dialect, _: bool) -> &'static str {
        ""
    }

    fn exact_text(&self, _: Dialect) -> &'static str {
        "TEXT COLLATE BINARY"
    }

    fn make_transactional(&self, _: &Ident) -> Option<String> {
        None
    }

    fn odd_values(&self, _: &str, kind: &Kind, _: bool) -> Option<&'static str> {
        matches!(kind, Kind::Float32 | Kind::Float64).then_some("NaN or -0")
    }

    fn grants(&self, _: &Facts, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn can_be_unique(&self, _: Dialect, _: &Column) -> bool {
        true
    }

    fn add_unique(&self, _: Dialect, names: &Names, columns: &[String]) -> String {
        let index = index_name(names, &format!("{}_key", columns.join("_")));
        let columns = list(columns.iter().map(|name| SQLITE.name(name)));
        format!("CREATE UNIQUE INDEX {index} ON {} ({columns});", SQLITE.name(&names.table))
    }

    fn drop_index_first(&self, dialect: Dialect, _: &Ident, index: &TargetIndex) -> Option<String> {
        Some(format!("DROP INDEX {};", dialect.name(&index.name)))
    }

    fn set_default(&self, _: Dialect, _: &TargetColumn, _: &str) -> Option<String> {
        None
    }

    fn make_serial(&self, _: Dialect, _: &Names, _: &Existing, _: &TargetColumn) -> Option<String> {
        None
    }
}
