//! PostgreSQL's statements for writing a table.
//!
//! The guard is a condition on `ON CONFLICT DO UPDATE`. That does not see child tables, and cannot be used with rules
//! or a deferrable key. Under a collation that merges keys, it would overwrite another row. There, the rows that are
//! present are updated under the same condition, and the others inserted.

use rowtide_schemas::{Column, Kind};

use super::{POSTGRES, Postgres};
use crate::sink::{
    Behaviour, Counting, Deferral, Existing, Frame, Guard, Mapping, Names, TargetColumn, TargetIndex, Upsert, Writing,
};
use crate::sql::{Dialect, Facts, Ident, KeyColumn, any_key, list};

const BEHAVIOUR: Behaviour = Behaviour {
    version_type: "bigint",
    instant: "timestamptz",
    current_instant: "CURRENT_TIMESTAMP(6)",
    immediate_constraints: "SET CONSTRAINTS ALL IMMEDIATE; ",
    deferral: Deferral::OneStatement,
    for_share: " FOR SHARE",
    overriding: " OVERRIDING SYSTEM VALUE",
    bulk_bytes_prefix: br"\\x",
    literal_function: None,
    long_row_remedy: "Shorten the row in the source",
    prefers_bare_integers: false,
    needs_number_literals: false,
    prefers_short_statements: false,
    has_variables: false,
    reads_must_lock: false,
    failure_ends_transaction: true,
    index_build_blocks_writes: true,
    index_build_blocks_database: false,
    indexes_depend_on_types: false,
    drops_indexed_columns: true,
    can_add_foreign_keys: true,
    foreign_keys_need_equal_types: false,
    parks_merging_keys: true,
    table_names_ignore_case: false,
};

impl Writing for Postgres {
    fn behaviour(&self) -> &'static Behaviour {
        &BEHAVIOUR
    }

    fn insert_head(&self, table: &Ident, columns: &str) -> String {
        format!("INSERT INTO {table} AS _rowtide_old ({columns}){} VALUES ", BEHAVIOUR.overriding)
    }

    fn upsert(&self, _: &Facts, mapping: &Mapping, existing: &Existing, guard: &Guard<'_>) -> Upsert {
        let insert = Frame::insert(mapping, &[]);
        let (assignments, condition) = guarded(mapping, &guard.assigned, guard.version);
        let merges_keys = mapping.key_columns().any(|column| column.merges_keys);
        if merges_keys || existing.refuses_on_conflict(mapping.dialect, guard.key) {
            return Upsert { insert, update: Some(update(mapping, &assignments, &condition)) };
        }
        let tail = format!(" ON CONFLICT ({}) DO UPDATE SET {assignments} WHERE {condition}", list(mapping.full_key()));
        Upsert { insert: Frame { tail, ..insert }, update: None }
    }

    fn bulk_statement(&self, mapping: &Mapping) -> Option<String> {
        let needs_cast = mapping.written().any(|(_, column)| column.cast.is_some());
        (!needs_cast).then(|| format!("COPY {} ({}) FROM STDIN", mapping.table, list(mapping.column_names())))
    }

    fn text_rank(&self, _: &Kind) -> Option<&'static str> {
        None
    }

    fn any_key(&self, columns: &[KeyColumn<'_>], keys: &[Vec<String>]) -> String {
        any_key(columns, keys)
    }

    fn user_table_options(&self, dialect: Dialect) -> &'static str {
        dialect.table_options()
    }

    fn invisible(&self, _: Dialect) -> &'static str {
        ""
    }

    fn numbering(&self, _: Dialect, _: bool) -> &'static str {
        ""
    }

    fn exact_text(&self, _: Dialect) -> &'static str {
        "text"
    }

    fn make_transactional(&self, _: &Ident) -> Option<String> {
        None
    }

    fn odd_values(&self, source_engine: &str, kind: &Kind, _: bool) -> Option<&'static str> {
        match kind {
            _ if source_engine == POSTGRES.engine() => None,
            Kind::Date | Kind::Timestamp { .. } => Some("a zero or invalid date"),
            Kind::Text { .. } | Kind::Json { .. } => Some("a NUL character"),
            _ => None,
        }
    }

    fn grants(&self, Facts { dialect, grantee, .. }: &Facts, schema: &str) -> Vec<String> {
        let schema = dialect.name(schema);
        vec![
            format!("GRANT USAGE ON SCHEMA {schema} TO {grantee};"),
            format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {grantee};"),
            format!("GRANT SELECT, UPDATE ON ALL SEQUENCES IN SCHEMA {schema} TO {grantee};"),
        ]
    }

    fn can_be_unique(&self, _: Dialect, _: &Column) -> bool {
        true
    }

    fn add_unique(&self, dialect: Dialect, names: &Names, columns: &[String]) -> String {
        names.alter(&format!("ADD UNIQUE ({})", list(columns.iter().map(|name| dialect.name(name)))))
    }

    fn drop_index_first(&self, _: Dialect, _: &Ident, _: &TargetIndex) -> Option<String> {
        None
    }

    fn set_default(&self, dialect: Dialect, target: &TargetColumn, value: &str) -> Option<String> {
        Some(format!("ALTER COLUMN {} SET DEFAULT {value}", dialect.name(&target.column.name)))
    }

    fn make_serial(&self, dialect: Dialect, names: &Names, _: &Existing, target: &TargetColumn) -> Option<String> {
        let (table, column) = (&names.quoted, &target.column.name);
        let name = dialect.name(column);
        match target.column.kind {
            Kind::Int { .. } => {
                let add = names.alter(&format!("ALTER COLUMN {name} ADD GENERATED BY DEFAULT AS IDENTITY"));
                let sequence =
                    format!("pg_get_serial_sequence({}, {})", dialect.text(&table.to_string()), dialect.text(column));
                Some(format!("{add} SELECT setval({sequence}, GREATEST(MAX({name}), 1)) FROM {table};"))
            }
            // MySQL's BIGINT UNSIGNED has become a NUMERIC, which cannot be an identity column.
            Kind::Decimal(_) => {
                let sequence = dialect.name(&format!("{}_{column}_seq", names.table));
                let quoted = dialect.text(&sequence.to_string());
                Some(format!(
                    "CREATE SEQUENCE IF NOT EXISTS {sequence}; \
                     SELECT setval({quoted}, GREATEST(MAX({name}), 1)::bigint) FROM {table}; {}",
                    names.alter(&self.set_default(dialect, target, &format!("nextval({quoted})"))?)
                ))
            }
            _ => None,
        }
    }
}

/// The assignments, and the condition under which they apply.
fn guarded(mapping: &Mapping, assigned: &[&Ident], version: &Ident) -> (String, String) {
    let held = |name: &Ident| format!("_rowtide_old.{name}");
    let new = |name: &Ident| match &mapping.deleted_at {
        Some(deleted_at) if deleted_at == name => "NULL".to_owned(),
        _ => format!("excluded.{name}"),
    };
    let guard = format!(
        "{0} > {1} OR ({0} < {1}) IS NOT TRUE AND ROW({2})::text <> ROW({3})::text",
        new(version),
        held(version),
        list(assigned.iter().map(|name| held(name))),
        list(assigned.iter().map(|name| new(name))),
    );
    (list(assigned.iter().map(|name| format!("{name} = {}", new(name)))), guard)
}

fn update(mapping: &Mapping, assignments: &str, guard: &str) -> Frame {
    let (table, names) = (&mapping.table, mapping.column_names());
    let (old, new) = (mapping.dialect.name("_rowtide_old"), mapping.dialect.name("excluded"));
    // A first row of NULLs matches nothing, and gives the literals of the others their types.
    let casts = mapping.written().map(|(_, column)| column.cast).chain(std::iter::repeat(None));
    let nulls = names.iter().zip(casts).map(|(name, cast)| match cast {
        Some(cast) => format!("NULL{cast}"),
        None => format!("(NULL::{table}).{name}"),
    });
    Frame {
        head: format!("UPDATE {table} AS {old} SET {assignments} FROM (VALUES ({}),", list(nulls)),
        tail: format!(") {new} ({}) WHERE {} AND ({guard})", list(&names), mapping.same_row(&old, &new)),
        counting: Counting::Once,
    }
}
