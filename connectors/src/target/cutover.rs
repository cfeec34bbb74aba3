//! The DDL that turns a replica into an application's database.

use std::sync::Arc;

use rowtide_pipeline::{ColumnDefault, ForeignKey, Result, TableSpec, Trimmings};
use rowtide_schemas::Kind;

use super::mapping::{Names, slot};
use super::{Existing, SqlSink, TargetColumn};
use crate::sql::{Dialect, list};

struct Copied<'a> {
    spec: &'a TableSpec,
    names: Names,
    existing: Existing,
    dialect: Dialect,
}

pub(super) async fn statements(sink: &SqlSink, tables: &[(Arc<TableSpec>, Trimmings)]) -> Result<Vec<String>> {
    let session = &mut sink.pool.session().await?;
    let mut copies = Vec::new();
    for (spec, _) in tables {
        let names = Names::of(sink, &session.facts, spec)?;
        let existing = sink.flavor.inspect(session, &names.table).await?.unwrap_or_default();
        copies.push(Copied { spec, names, existing, dialect: session.dialect() });
    }
    let (mut statements, mut foreign_keys) = (Vec::new(), Vec::new());
    for (copy, (_, trimmings)) in copies.iter().zip(tables) {
        statements.extend(copy.unique_keys());
        statements.extend(trimmings.defaults.iter().filter_map(|(column, default)| copy.default(column, default)));
        statements.extend(trimmings.others.iter().map(|other| copy.by_hand(other)));
        foreign_keys.extend(trimmings.foreign_keys.iter().filter_map(|key| copy.foreign_key(key, &copies)));
    }
    // Last, as they need the parents' unique keys.
    statements.extend(foreign_keys);
    Ok(statements)
}

impl Copied<'_> {
    fn alter(&self, change: &str) -> String {
        self.existing.altering(self.names.alter(change))
    }

    /// A comment, on one line whatever names it holds.
    fn by_hand(&self, what: &str) -> String {
        format!("-- {} in the source also has: {what}", self.spec.name()).replace(['\r', '\n'], " ")
    }

    /// The target's names for these source columns, after the constants. `None` unless all are copied.
    fn columns(&self, source: &[String]) -> Option<Vec<String>> {
        let copied = source.iter().map(|name| Some(self.names.columns[self.spec.position_of(name)?].clone()));
        self.names.constants.iter().cloned().map(Some).chain(copied).collect()
    }

    fn quoted(&self, names: &[String]) -> String {
        list(names.iter().map(|name| self.dialect.name(name)))
    }

    fn unique_keys(&self) -> impl Iterator<Item = String> {
        self.spec.source.indexes.iter().filter(|index| index.unique).filter_map(|index| {
            let columns =
                self.columns(&index.columns).filter(|columns| !self.existing.has_key(self.dialect, columns))?;
            let is_long = |name: &String| {
                let kind = self.existing.column(self.dialect, name).map(|found| &found.column);
                kind.is_some_and(|column| {
                    ["longtext", "longblob", "json"].iter().any(|long| column.declared.starts_with(long))
                })
            };
            Some(if self.dialect == Dialect::MySql && columns.iter().any(is_long) {
                self.by_hand(&format!("UNIQUE ({}), which needs a VARCHAR here", self.quoted(&columns)))
            } else {
                self.alter(&format!("ADD UNIQUE ({})", self.quoted(&columns)))
            })
        })
    }

    fn foreign_key(&self, key: &ForeignKey, copies: &[Self]) -> Option<String> {
        let columns = self
            .columns(&key.columns)
            .filter(|columns| self.existing.foreign_keys.iter().all(|key| key.columns != *columns))?;
        let parent = copies.iter().find(|copy| *copy.spec.name() == key.parent);
        let declared = |copy: &Self, names: &[String]| -> Vec<_> {
            names
                .iter()
                .map(|name| {
                    Some(copy.existing.column(self.dialect, name)?.column.declared.split('(').next()?.to_owned())
                })
                .collect()
        };
        // MySQL links only columns of one type.
        let link = parent.and_then(|parent| Some((parent, parent.columns(&key.parent_columns)?)));
        let link = link.filter(|(parent, theirs)| {
            theirs.len() == columns.len()
                && (!self.dialect.is_mysql() || declared(self, &columns) == declared(parent, theirs))
        });
        Some(match link {
            Some((parent, theirs)) => self.alter(&format!(
                "ADD FOREIGN KEY ({}) REFERENCES {} ({}) {}",
                self.quoted(&columns),
                parent.names.quoted,
                self.quoted(&theirs),
                key.actions
            )),
            None => self.by_hand(&format!(
                "FOREIGN KEY ({}) REFERENCES {} ({})",
                list(&key.columns),
                key.parent,
                list(&key.parent_columns)
            )),
        })
    }

    fn default(&self, source: &str, default: &ColumnDefault) -> Option<String> {
        let position = self.spec.position_of(source)?;
        let target = self.existing.column(self.dialect, &self.names.columns[position]);
        let target = target.filter(|target| !target.has_default && !target.generated)?;
        let (name, is_mysql) = (self.dialect.name(&target.column.name), self.dialect.is_mysql());
        // MySQL gives such a column a default only as part of its whole definition.
        let declared = target.column.declared.split(' ').next().unwrap_or_default();
        let redefines = self.dialect == Dialect::MySql && (declared.ends_with("text") || declared == "json");
        let set = |value: String| {
            let attributes = target.attributes.replacen(" DEFAULT NULL", "", 1);
            self.alter(&match redefines {
                true => format!("MODIFY {name} {declared}{attributes} DEFAULT {value}"),
                false => format!("ALTER COLUMN {name} SET DEFAULT {value}"),
            })
        };
        let by_hand = |sql: &str| self.by_hand(&format!("{source} DEFAULT {sql}"));
        Some(match (default, &target.column.kind) {
            (ColumnDefault::Serial, Kind::Int { .. })
                if !is_mysql || self.names.key.first() == Some(&target.column.name) =>
            {
                self.serial(target)
            }
            // MySQL's BIGINT UNSIGNED has become a NUMERIC, which cannot be an identity column.
            (ColumnDefault::Serial, Kind::Decimal(_)) if !is_mysql => {
                let (table, sequence) =
                    (&self.names.quoted, format!("{}_{}_seq", self.names.table, target.column.name));
                let sequence = self.dialect.name(&sequence);
                let quoted = self.dialect.text(&sequence.to_string());
                format!(
                    "CREATE SEQUENCE IF NOT EXISTS {sequence}; \
                     SELECT setval({quoted}, GREATEST(MAX({name}), 1)::bigint) FROM {table}; {}",
                    set(format!("nextval({quoted})"))
                )
            }
            (ColumnDefault::Serial, _) => by_hand("the next number of a sequence"),
            (ColumnDefault::Now, Kind::Timestamp { precision, .. }) => set(format!("(CURRENT_TIMESTAMP({precision}))")),
            (ColumnDefault::Now, Kind::Date) => set("(CURRENT_DATE)".into()),
            (ColumnDefault::Now, _) => by_hand("the current time"),
            (ColumnDefault::Constant(text), kind) => {
                match slot(self.dialect, self.spec, position, target).fit_exactly(text.as_bytes()) {
                    // These are not in the form of the column's cells.
                    _ if matches!(kind, Kind::Bytes | Kind::Timestamp { .. }) => by_hand(text),
                    Ok(fitted) => set(format!("({})", self.dialect.literal(&target.column, &fitted.value))),
                    Err(_) => by_hand(text),
                }
            }
            (ColumnDefault::Expression(sql), _) => by_hand(sql),
        })
    }

    fn serial(&self, target: &TargetColumn) -> String {
        let (name, table) = (self.dialect.name(&target.column.name), &self.names.quoted);
        if self.dialect.is_mysql() {
            // Without that mode, a row numbered zero would get a new number.
            let modify = self.alter(&format!("MODIFY {name} {} NOT NULL AUTO_INCREMENT", target.column.declared));
            return format!("SET SESSION sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO'); {modify}");
        }
        let sequence = format!(
            "pg_get_serial_sequence({}, {})",
            self.dialect.text(&table.to_string()),
            self.dialect.text(&target.column.name)
        );
        let add = self.alter(&format!("ALTER COLUMN {name} ADD GENERATED BY DEFAULT AS IDENTITY"));
        format!("{add} SELECT setval({sequence}, GREATEST(MAX({name}), 1)) FROM {table};")
    }
}
