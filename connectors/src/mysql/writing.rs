//! MySQL's and MariaDB's statements for writing a table.
//!
//! Their upsert takes no condition. So the guard assigns every column conditionally, the version last, because each
//! assignment sees those before it. A collision in any unique key counts as a match, so the first assignment fails the
//! statement unless the keys are equal.

use rowtide_schemas::{Column, Kind};

use super::{MARIADB, MYSQL, MySql};
use crate::postgres::POSTGRES;
use crate::sink::{
    Behaviour, Counting, Deferral, Existing, Frame, Guard, Mapping, Names, TargetColumn, TargetIndex, Upsert, Writing,
};
use crate::sql::{Dialect, Facts, Ident, KeyColumn, all_of, any_key, list};

const BEHAVIOUR: Behaviour = Behaviour {
    version_type: "bigint",
    instant: "datetime(6)",
    current_instant: "CURRENT_TIMESTAMP(6)",
    immediate_constraints: "",
    deferral: Deferral::Switch { off: "SET foreign_key_checks = 0", on: "SET foreign_key_checks = 1" },
    for_share: " LOCK IN SHARE MODE",
    overriding: "",
    bulk_bytes_prefix: b"",
    literal_function: None,
    long_row_remedy: "Raise the target's max_allowed_packet",
    prefers_bare_integers: true,
    needs_number_literals: false,
    prefers_short_statements: true,
    has_variables: true,
    // Under REPEATABLE READ, which a binary log of statements requires.
    reads_must_lock: true,
    failure_ends_transaction: false,
    index_build_blocks_writes: false,
    index_build_blocks_database: false,
    indexes_depend_on_types: true,
    drops_indexed_columns: true,
    can_add_foreign_keys: true,
    foreign_keys_need_equal_types: true,
    parks_merging_keys: true,
    table_names_ignore_case: false,
};

impl Writing for MySql {
    fn behaviour(&self) -> &'static Behaviour {
        &BEHAVIOUR
    }

    fn insert_head(&self, table: &Ident, columns: &str) -> String {
        format!("INSERT INTO {table} ({columns}) VALUES ")
    }

    fn upsert(&self, facts: &Facts, mapping: &Mapping, existing: &Existing, guard: &Guard<'_>) -> Upsert {
        let by_alias = facts.dialect == MYSQL && facts.version >= (8, 0, 19);
        let tail = guarded(mapping, &guard.assigned, guard.version, by_alias);
        let counting = if existing.keeps_history { Counting::Unknown } else { Counting::ChangesTwice };
        Upsert { insert: Frame { tail, counting, ..Frame::insert(mapping, &[]) }, update: None }
    }

    fn bulk_statement(&self, mapping: &Mapping) -> Option<String> {
        let mut names = mapping.column_names();
        let mut conversions = Vec::new();
        for (number, ((_, column), name)) in mapping.written().zip(&mut names).enumerate() {
            let converted = match column.converter.target.kind {
                Kind::Bytes => format!("UNHEX(@v{number})"),
                Kind::Bits { .. } => format!("CAST(CONV(@v{number}, 2, 10) AS UNSIGNED)"),
                _ => continue,
            };
            conversions.push(format!("{name} = {converted}"));
            *name = format!("@v{number}");
        }
        let conversions = if conversions.is_empty() { String::new() } else { format!(" SET {}", list(conversions)) };
        Some(format!(
            "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET utf8mb4 ({}){conversions}",
            mapping.table,
            list(names)
        ))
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

    fn invisible(&self, dialect: Dialect) -> &'static str {
        if dialect == MYSQL { " /*!80023 INVISIBLE */" } else { " INVISIBLE" }
    }

    /// By default MariaDB loads such a table one statement at a time, which a mere replica should not pay for.
    fn numbering(&self, dialect: Dialect, is_migrating: bool) -> &'static str {
        if dialect == MYSQL || is_migrating { " AUTO_INCREMENT" } else { "" }
    }

    fn exact_text(&self, dialect: Dialect) -> &'static str {
        if dialect == MYSQL {
            "CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin"
        } else {
            "CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin"
        }
    }

    fn make_transactional(&self, table: &Ident) -> Option<String> {
        Some(format!("ALTER TABLE {table} ENGINE=InnoDB;"))
    }

    fn odd_values(&self, source_engine: &str, kind: &Kind, is_key: bool) -> Option<&'static str> {
        Some(match kind {
            _ if source_engine != POSTGRES.engine() => return None,
            Kind::Text { length: None, .. } | Kind::Bytes | Kind::Other if is_key => {
                "a key that is too long for an index"
            }
            Kind::Decimal(digits)
                if digits.is_none_or(|digits| digits.fraction > 30 || digits.whole + digits.fraction > 65) =>
            {
                "NaN, infinity, or more than 35 digits before the point or 30 after it"
            }
            Kind::Decimal(_) | Kind::Float32 | Kind::Float64 => "NaN or infinity",
            Kind::Date | Kind::Timestamp { .. } => "infinity, a year BC or a year past 9999",
            Kind::Json { .. } | Kind::Array { .. } => "a number that a double would round, or very deep nesting",
            _ => return None,
        })
    }

    fn grants(&self, Facts { dialect, grantee, .. }: &Facts, schema: &str) -> Vec<String> {
        vec![format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {}.* TO {grantee};", dialect.name(schema))]
    }

    fn can_be_unique(&self, dialect: Dialect, column: &Column) -> bool {
        dialect == MARIADB || !["longtext", "longblob", "json"].iter().any(|long| column.declared.starts_with(long))
    }

    fn add_unique(&self, dialect: Dialect, names: &Names, columns: &[String]) -> String {
        names.alter(&format!("ADD UNIQUE ({})", list(columns.iter().map(|name| dialect.name(name)))))
    }

    fn drop_index_first(&self, dialect: Dialect, table: &Ident, index: &TargetIndex) -> Option<String> {
        (index.columns.len() > 1).then(|| format!("ALTER TABLE {table} DROP INDEX {};", dialect.name(&index.name)))
    }

    fn set_default(&self, dialect: Dialect, target: &TargetColumn, value: &str) -> Option<String> {
        let name = dialect.name(&target.column.name);
        let declared = target.column.declared.split(' ').next().unwrap_or_default();
        // MySQL gives such a column a default only as part of its whole definition.
        if dialect == MYSQL && (declared.ends_with("text") || declared == "json") {
            let attributes = target.attributes.replacen(" DEFAULT NULL", "", 1);
            return Some(format!("MODIFY {name} {declared}{attributes} DEFAULT {value}"));
        }
        Some(format!("ALTER COLUMN {name} SET DEFAULT {value}"))
    }

    fn make_serial(
        &self,
        dialect: Dialect,
        names: &Names,
        existing: &Existing,
        target: &TargetColumn,
    ) -> Option<String> {
        let Column { name, kind, declared, .. } = &target.column;
        if !matches!(kind, Kind::Int { .. }) || names.key.first() != Some(name) {
            return None;
        }
        let modify = names.alter(&format!("MODIFY {} {declared} NOT NULL AUTO_INCREMENT", dialect.name(name)));
        // Without that mode, a row numbered zero would get a new number.
        Some(format!(
            "SET SESSION sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO'); {}",
            existing.altering(modify)
        ))
    }
}

/// With `by_alias`, it avoids `VALUES()`, of which later servers warn.
fn guarded(mapping: &Mapping, assigned: &[&Ident], version: &Ident, by_alias: bool) -> String {
    let held = |name: &Ident| mapping.table.dot(name);
    let new = |name: &Ident| match &mapping.deleted_at {
        Some(deleted_at) if deleted_at == name => "NULL".to_owned(),
        _ if by_alias => format!("_rowtide_new.{name}"),
        _ => format!("VALUES({name})"),
    };
    let applies = format!("({} < {}) IS NOT TRUE", new(version), held(version));
    let equal = mapping.full_key().map(|name| format!("{} = {}", held(name), new(name)));
    let merging = mapping.key_columns().filter(|column| column.merges_keys).map(|column| &column.name);
    let identical = merging.map(|name| format!("CAST({} AS BINARY) = CAST({} AS BINARY)", held(name), new(name)));
    let same_key = all_of(equal.chain(identical));
    // The sum overflows, which is an error in every SQL mode.
    let mut check = Some(format!("~0 + (({same_key}) IS NOT TRUE) > 0 AND "));
    let assignments = assigned.iter().map(|name| {
        format!("{} = IF({}{applies}, {}, {})", held(name), check.take().unwrap_or_default(), new(name), held(name))
    });
    format!("{} ON DUPLICATE KEY UPDATE {}", if by_alias { " AS _rowtide_new" } else { "" }, list(assignments))
}
