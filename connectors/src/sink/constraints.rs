//! `Sink::cutover`, for programs that use the library: a table's defaults and keys as DDL. `finish` uses `crate::cutover`.

use std::sync::Arc;

use rowtide_pipeline::{ColumnDefault, ConstraintsAndDefaults, ForeignKey, Result, TableSpec};
use rowtide_schemas::Kind;

use super::mapping::{Names, converter};
use super::row_key::drop_row_key;
use super::{Existing, SinkFlavor, SqlSink};
use crate::sql::{Dialect, list};

struct Copied<'a> {
    spec: &'a TableSpec,
    names: Names,
    existing: Existing,
    flavor: &'static dyn SinkFlavor,
    dialect: Dialect,
}

pub(super) async fn statements(
    sink: &SqlSink,
    tables: &[(Arc<TableSpec>, ConstraintsAndDefaults)],
) -> Result<Vec<String>> {
    let session = &mut sink.pool.session().await?;
    let mut copies = Vec::new();
    for (spec, _) in tables {
        let names = Names::of(sink, &session.facts, spec)?;
        let existing = sink.flavor.inspect(session, &names.place).await?.unwrap_or_default();
        copies.push(Copied { spec, names, existing, flavor: sink.flavor, dialect: session.dialect() });
    }
    let (mut statements, mut foreign_keys) = (Vec::new(), Vec::new());
    for (copy, (_, constraints)) in copies.iter().zip(tables) {
        statements.extend(drop_row_key(copy.flavor, copy.dialect, &copy.names.quoted, &copy.existing));
        statements.extend(copy.unique_keys());
        statements.extend(constraints.defaults.iter().filter_map(|(column, default)| copy.default(column, default)));
        statements.extend(constraints.others.iter().map(|other| copy.by_hand(other)));
        foreign_keys.extend(constraints.foreign_keys.iter().filter_map(|key| copy.foreign_key(key, &copies)));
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
                self.existing
                    .column(self.dialect, name)
                    .is_some_and(|found| !self.flavor.can_be_unique(self.dialect, &found.column))
            };
            Some(if columns.iter().any(is_long) {
                self.by_hand(&format!("UNIQUE ({}), which needs a VARCHAR here", self.quoted(&columns)))
            } else {
                self.existing.altering(self.flavor.add_unique(self.dialect, &self.names, &columns))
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
        let link = parent.and_then(|parent| Some((parent, parent.columns(&key.parent_columns)?)));
        let link = link.filter(|(parent, theirs)| {
            self.flavor.behaviour().can_add_foreign_keys
                && theirs.len() == columns.len()
                && (!self.flavor.behaviour().foreign_keys_need_equal_types
                    || declared(self, &columns) == declared(parent, theirs))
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
        let by_hand = |sql: &str| self.by_hand(&format!("{source} DEFAULT {sql}"));
        let set = |value: String| match self.flavor.set_default(self.dialect, target, &value) {
            Some(change) => self.alter(&change),
            None => by_hand(if let ColumnDefault::Constant(text) = default { text } else { &value }),
        };
        Some(match (default, &target.column.kind) {
            (ColumnDefault::Serial, _) => (self.flavor.make_serial(self.dialect, &self.names, &self.existing, target))
                .unwrap_or_else(|| by_hand("the next number of a sequence")),
            (ColumnDefault::Now, Kind::Timestamp { precision, .. }) => set(format!("(CURRENT_TIMESTAMP({precision}))")),
            (ColumnDefault::Now, Kind::Date) => set("(CURRENT_DATE)".into()),
            (ColumnDefault::Now, _) => by_hand("the current time"),
            (ColumnDefault::Constant(text), kind) => {
                match converter(self.dialect, self.spec, position, target).fit_exactly(text.as_bytes()) {
                    // These are not in the form of the column's cells.
                    _ if matches!(kind, Kind::Bytes | Kind::Timestamp { .. }) => by_hand(text),
                    Ok(fitted) => set(format!("({})", self.dialect.literal(&target.column, &fitted.value))),
                    Err(_) => by_hand(text),
                }
            }
            (ColumnDefault::Expression(sql), _) => by_hand(sql),
        })
    }
}
