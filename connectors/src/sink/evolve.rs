//! The DDL that makes a target table fit its source.
//! It drops no column, and narrows only to a `type` that a person chose.

use rowtide_pipeline::{Error, Index, Misfit, Result, SpecColumn, TableSpec, VERSION_COLUMN, ZeroDateCast};
use rowtide_schemas::Kind;

use super::mapping::{Names, room};
use super::{Behaviour, DELETED_COLUMN, Existing, SinkFlavor, TargetColumn, TargetIndex, WideRows};
use crate::sql::{Dialect, Facts, list};
use crate::target_errors::{no_column, renamed_column};
use crate::values::Room;

pub(super) const RUN_THE_MIGRATION: &str = "If the application has migrated the source, run that migration's SQL on the \
    target too. Its list of migrations is copied, and so may already call that one applied";

pub(super) struct TableDesign<'a> {
    pub flavor: &'a dyn SinkFlavor,
    pub dialect: Dialect,
    pub spec: &'a TableSpec,
    pub names: &'a Names,
    /// By position in the table's spec.
    pub types: Vec<String>,
    /// Set if its rows may be too wide for the server.
    pub wide_rows: Option<&'static WideRows>,
}

/// A change to an existing table.
pub(crate) enum Alteration {
    /// One that all servers spell alike.
    Statement(String),
    /// The column, and its new type.
    Retype(TargetColumn, String),
    MakeNullable(TargetColumn),
}

/// What is known of an existing table's past.
#[derive(Clone, Copy)]
pub(super) struct TableHistory<'a> {
    /// Its source's columns when it was last opened.
    pub columns: &'a [SpecColumn],
    pub created_here: bool,
    /// It gets rowtide's own columns, and no other change.
    pub is_application_s: bool,
}

impl<'a> TableDesign<'a> {
    pub fn new(
        flavor: &'a dyn SinkFlavor,
        facts: &Facts,
        spec: &'a TableSpec,
        names: &'a Names,
        existing: Option<&Existing>,
    ) -> Result<Self> {
        let dialect = facts.dialect;
        let defaults = flavor.default_types(facts, spec)?.into_iter().zip(&spec.columns);
        let mut types: Vec<_> = defaults
            .map(|(default, column)| match column.cast() {
                // Its type is fitted to the server's limits on a key.
                Some(_) if flavor.behaviour().indexes_depend_on_types => default,
                _ => column.chosen_type().map_or(default, str::to_owned),
            })
            .collect();

        // Columns that stay as they are take their room in the row first.
        let constants: Vec<_> = spec.constants.iter().map(|(_, value)| constant_type(value)).collect();
        let mut staying: Vec<_> = existing.iter().flat_map(|existing| &existing.columns).collect();
        let (mut free, mut fixed) = (Vec::new(), Vec::new());
        for (position, (wanted, column)) in types.iter_mut().zip(&spec.columns).enumerate() {
            let found =
                staying.iter().position(|found| dialect.same_column(&found.column.name, &names.columns[position]));
            if found.is_some_and(|found| staying[found].capacity.room_for(&column.source.kind) > Room::Some) {
                continue;
            }
            found.map(|found| staying.swap_remove(found));
            // A table that the source's server holds as it is needs no change.
            let is_chosen = column.chosen_type().is_some() && column.cast().is_none();
            if spec.key.contains(&position) || is_chosen || spec.source.engine == dialect.engine() {
                fixed.push(wanted.as_str());
            } else {
                free.push(wanted);
            }
        }
        fixed.extend(staying.iter().map(|found| found.column.declared.as_str()));
        fixed.extend(constants.iter().filter(|_| existing.is_none()).map(String::as_str));
        let wide_rows = flavor.fit_row(&mut free, &fixed);
        Ok(Self { flavor, dialect, spec, names, types, wide_rows })
    }

    fn may_be_null(&self, position: usize) -> bool {
        let column = &self.spec.columns[position];
        let gets_nulls = column.misfit == Misfit::Null || column.zero_date_cast() == ZeroDateCast::ToNull;
        !self.spec.key.contains(&position) && (column.source.nullable || gets_nulls)
    }

    /// rowtide's own columns, with their definitions.
    fn own_columns(&self) -> impl Iterator<Item = (&'static str, String)> {
        let hidden = self.flavor.invisible(self.dialect);
        let Behaviour { instant, version_type, .. } = self.flavor.behaviour();
        let version = self
            .spec
            .version_column
            .is_none()
            .then(|| (VERSION_COLUMN, format!("{version_type} NOT NULL DEFAULT 0{hidden}")));
        self.spec.rules.mark_deleted.then(|| (DELETED_COLUMN, format!("{instant} NULL"))).into_iter().chain(version)
    }

    fn constant_columns(&self) -> impl Iterator<Item = String> {
        let constants = self.names.constants.iter().zip(&self.spec.constants);
        constants.map(|(name, (_, value))| format!("{} {} NOT NULL", self.dialect.name(name), constant_type(value)))
    }

    fn key(&self) -> String {
        list(self.names.key.iter().map(|name| self.dialect.name(name)))
    }

    /// `numbering` follows the type of the key's first column, if that is an integer.
    pub fn create(&self, numbering: &str) -> String {
        let column = |(position, name): (usize, &String)| {
            if self.spec.has_row_key() && self.spec.key == [position] {
                return self.row_key_definition();
            }
            let null = if self.may_be_null(position) { "NULL" } else { "NOT NULL" };
            let source = &self.spec.columns[position];
            let is_integer = matches!(source.source.kind, Kind::Int { .. }) && source.chosen_type().is_none();
            let numbering = if is_integer && self.names.key.first() == Some(name) { numbering } else { "" };
            format!("{} {} {null}{numbering}", self.dialect.name(name), self.types[position])
        };
        let mut lines: Vec<_> =
            self.constant_columns().chain(self.names.columns.iter().enumerate().map(column)).collect();
        lines.extend(self.own_columns().map(|(name, definition)| format!("{} {definition}", self.dialect.name(name))));
        lines.extend((!self.has_key_apart()).then(|| format!("PRIMARY KEY ({})", self.key())));
        format!(
            "CREATE TABLE IF NOT EXISTS {} (\n  {}\n){};",
            self.names.quoted,
            lines.join(",\n  "),
            self.flavor.user_table_options(self.dialect)
        )
    }

    /// Refuses a table that rows cannot be found in by their key.
    pub fn require_key(&self, existing: &Existing) -> Result<()> {
        self.require_same_keying(existing)?;
        if existing.has_key(self.dialect, &self.names.key) {
            return Ok(());
        }
        let has_all = self.names.key.iter().all(|name| existing.column(self.dialect, name).is_some());
        Err(Error::needs_person(
            format!(
                "the target table {:?} has no primary or unique key on exactly ({})",
                self.names.table,
                list(&self.names.key)
            ),
            format!(
                "{}Run: {}",
                if has_all { "" } else { "Add those columns. " },
                existing.altering(self.flavor.add_unique(self.dialect, self.names, &self.names.key))
            ),
        ))
    }

    /// The statements that are due. Fails, naming the statement, if one is due that only a person should run.
    pub fn changes(&self, existing: &Existing, history: TableHistory<'_>) -> Result<Vec<String>> {
        let mut alterations = Vec::new();
        let mut row_key = Vec::new();
        for (position, name) in self.names.columns.iter().enumerate() {
            match existing.column(self.dialect, name) {
                _ if self.spec.key == [position] && self.lacks_row_key(existing) => {
                    row_key = self.add_row_key(existing)
                }
                None if history.is_application_s => return Err(self.not_migrated(&format!("has no column {name:?}"))),
                None => alterations.push(Alteration::Statement(self.add(position, existing, history)?)),
                Some(target) if target.generated => {}
                Some(target) => alterations.extend(self.adapt(position, target, existing, history)?),
            }
        }
        let is_fed = |name: &str| {
            self.names.columns.iter().chain(&self.names.constants).any(|fed| self.dialect.same_column(fed, name))
        };
        for target in existing
            .columns
            .iter()
            .filter(|target| !target.column.nullable && !target.generated && !is_fed(&target.column.name))
        {
            let name = &target.column.name;
            let alteration = Alteration::MakeNullable(target.clone());
            let was_fed =
                history.columns.iter().any(|old| self.dialect.same_column(&self.flavor.legal_name(&old.target), name));
            if was_fed || history.created_here && !target.has_default {
                alterations.push(alteration);
            } else if !target.has_default {
                return Err(Error::needs_person(
                    format!(
                        "the target's column {name:?} is NOT NULL without a default, and no source column fills it"
                    ),
                    format!("Give it a default, or run: {}", existing.altering(self.spell(existing, alteration))),
                ));
            }
        }
        if let Some(Alteration::Retype(target, _) | Alteration::MakeNullable(target)) = alterations
            .iter()
            .find(|alteration| history.is_application_s && !matches!(alteration, Alteration::Statement(_)))
        {
            return Err(self.not_migrated(&format!("its column {:?} no longer matches the source", target.column.name)));
        }
        alterations.extend(row_key.into_iter().map(Alteration::Statement));
        for (name, definition) in self.own_columns().filter(|(name, _)| existing.column(self.dialect, name).is_none()) {
            let add = self.names.alter(&format!("ADD COLUMN {} {definition}", self.dialect.name(name)));
            alterations.push(Alteration::Statement(add));
        }
        Ok(self.flavor.alter(self.names, existing, alterations))
    }

    fn not_migrated(&self, how: &str) -> Error {
        Error::needs_person(
            format!("the target table {:?} is the application's own, and {how}", self.names.table),
            format!("{RUN_THE_MIGRATION}. Or leave the column out with `exclude_columns`"),
        )
    }

    /// The SQL for one alteration, for a person to run.
    fn spell(&self, existing: &Existing, alteration: Alteration) -> String {
        self.flavor.alter(self.names, existing, vec![alteration]).join(" ")
    }

    fn add(&self, position: usize, existing: &Existing, history: TableHistory<'_>) -> Result<String> {
        let (column, name) = (&self.spec.columns[position], self.dialect.name(&self.names.columns[position]));
        let former = history
            .columns
            .iter()
            .find(|old| old.source.is_same_as(&column.source))
            .and_then(|old| existing.column(self.dialect, &self.flavor.legal_name(&old.target)));
        if let Some(former) = former {
            let rename =
                self.names.alter(&format!("RENAME COLUMN {} TO {name}", self.dialect.name(&former.column.name)));
            return Err(renamed_column(&former.column.name, &column.target, &existing.altering(rename)));
        }
        let statement = self.names.alter(&format!("ADD COLUMN {name} {} NULL", self.types[position]));
        if history.columns.is_empty() && !history.created_here {
            return Err(no_column(&column.target, &existing.altering(statement)));
        }
        Ok(statement)
    }

    fn adapt(
        &self,
        position: usize,
        target: &TargetColumn,
        existing: &Existing,
        history: TableHistory<'_>,
    ) -> Result<Vec<Alteration>> {
        let (column, wanted) = (&self.spec.columns[position], &self.types[position]);
        let old = history.columns.iter().find(|old| old.target == column.target);
        let mut alterations = Vec::new();
        let mut target = target.clone();
        if let Some(old) =
            old.filter(|old| is_retyped(old, column) && !self.flavor.is_same_type(wanted, &target.column.declared))
            && self.follows(old, column, wanted, &target, existing, history)?
        {
            let is_stale = |index: &&Index| {
                let is_carried = |found: &TargetIndex| found.name == self.index_name(index) && !found.unique;
                index.columns.contains(&column.source.name) && existing.indexes.iter().any(is_carried)
            };
            let indexes = self.carried(Some(existing)).map(|(index, _)| index);
            let stale: Vec<_> = indexes
                .filter(|_| history.created_here && self.flavor.behaviour().indexes_depend_on_types)
                .filter(is_stale)
                .collect();
            let drop = |index: &&Index| {
                self.names.alter(&format!("DROP INDEX {}", self.dialect.name(&self.index_name(index))))
            };
            alterations.extend(stale.iter().map(drop).map(Alteration::Statement));
            alterations.push(Alteration::Retype(target.clone(), wanted.clone()));
            alterations.extend(stale.iter().filter_map(|index| self.index(index, None)).map(Alteration::Statement));
            target.column.declared.clone_from(wanted);
        }
        if old.is_none() && history.created_here && !history.columns.is_empty() {
            self.require_room_for_return(position, &target, existing)?;
        }
        let was_required = history.created_here || old.is_some_and(|old| !old.source.nullable);
        if self.may_be_null(position) && !target.column.nullable && was_required {
            alterations.push(Alteration::MakeNullable(target));
        }
        Ok(alterations)
    }

    /// Whether the target column should take the type `wanted`, now that its source has changed from `old` to `new`.
    fn follows(
        &self,
        old: &SpecColumn,
        new: &SpecColumn,
        wanted: &str,
        target: &TargetColumn,
        existing: &Existing,
        history: TableHistory<'_>,
    ) -> Result<bool> {
        let room = |column: &SpecColumn| room(self.dialect, self.spec, column, target);
        if new.chosen_type().is_some() {
            let is_due = old.chosen_type() != new.chosen_type() && history.created_here;
            // The server's own conversion of the stored values would be another one, or none.
            if is_due && new.cast().is_some() && old.source.declared == new.source.declared {
                return Err(Error::needs_person(
                    format!(
                        "a cast makes the column {:?} a {wanted}, and it was created as {}",
                        new.target, target.column.declared
                    ),
                    format!(
                        "Drop the target table, and it is made anew and filled again: DROP TABLE {};",
                        self.names.quoted
                    ),
                ));
            }
            return Ok(is_due);
        }
        if old.source.declared == new.source.declared {
            return Ok(false);
        }
        // The values are all about to be replaced, so it does not matter what the server's conversion makes of them.
        if new.mask().is_some() && old.mask() != new.mask() && (history.created_here || room(new) > Room::Some) {
            return Ok(
                room(new) == Room::Some || !matches!(target.column.kind, Kind::Text { .. }) && history.created_here
            );
        }
        if new.source.kind.widens(&old.source.kind) {
            let keeps_types = history.created_here && self.spec.source.engine == self.dialect.engine();
            return Ok(keeps_types || room(new) == Room::Some && (history.created_here || room(old) > Room::Some));
        }
        if !history.created_here && room(new) > Room::Some {
            return Ok(false);
        }
        let (name, from, to) = (&new.source.name, &old.source.declared, &new.source.declared);
        Err(self.retype_by_hand(format!("the column {name:?} changed from {from} to {to}"), target, wanted, existing))
    }

    /// A column that was dropped and added again meets the target column that it left behind.
    fn require_room_for_return(&self, position: usize, target: &TargetColumn, existing: &Existing) -> Result<()> {
        let (column @ SpecColumn { source, .. }, wanted) = (&self.spec.columns[position], &self.types[position]);
        let has_room = target.capacity.room_for(&source.kind) > Room::Some
            || self.flavor.is_same_type(wanted, &target.column.declared);
        if has_room || column.chosen_type().is_some() {
            return Ok(());
        }
        Err(self.retype_by_hand(
            format!("the column {:?} came back as {}", source.name, source.declared),
            target,
            wanted,
            existing,
        ))
    }

    fn retype_by_hand(&self, cause: String, target: &TargetColumn, wanted: &str, existing: &Existing) -> Error {
        let attributes = if target.column.nullable { "" } else { " NOT NULL" };
        let column = TargetColumn { attributes: attributes.into(), ..target.clone() };
        let statement = self.spell(existing, Alteration::Retype(column, wanted.to_owned()));
        Error::needs_person(
            cause,
            format!("Keep the old type with the column's `type` setting, or run on the target: {statement}"),
        )
    }
}

fn constant_type(value: &str) -> String {
    format!("varchar({})", value.chars().count().max(64))
}

/// Whether a column of the key has gained or lost its hash since `before`, or has that of another mask key.
pub(crate) fn changes_key_masks(spec: &TableSpec, before: &[SpecColumn]) -> bool {
    spec.key_columns().any(|new| before.iter().any(|old| old.target == new.target && old.sql != new.sql))
}

pub(crate) fn is_retyped(old: &SpecColumn, new: &SpecColumn) -> bool {
    old.source.declared != new.source.declared || old.target_type != new.target_type
}
