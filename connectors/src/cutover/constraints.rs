//! Checks and foreign keys.

use rowtide_pipeline::CastSet;
use rowtide_schemas::Kind;

use super::columns::NewTypes;
use super::definition::{CheckDefinition, ForeignKeyDefinition, Validation};
use super::flavor::WantedForeignKey;
use super::plan::{Copied, NO_COUNTERPART, NOT_COPIED, Pair, Plan};
use super::step::{Breach, Rule, Stage, Step};
use super::translate::Translator;
use crate::sink::{Maker, labels_of, spellings_of};
use crate::sql::{all_of, list};

const ONLY_NEW_ROWS: &str = "it is not enforced for the rows that are there";

/// A check in the target's SQL.
struct WantedCheck {
    what: String,
    name: String,
    condition: String,
    /// From `CHECK` on.
    definition: String,
    is_implied: bool,
    is_early: bool,
}

/// Both ends of a foreign key.
struct Ends<'a> {
    columns: Vec<Pair<'a>>,
    parent: &'a Copied,
    parent_columns: Vec<Pair<'a>>,
}

impl<'a> Plan<'a> {
    pub(super) fn checks(&mut self, table: &Copied) {
        for check in &table.source.checks {
            let what = format!("the check {:?} ({})", check.name, check.expression);
            let Some(pairs) = table.pairs(&check.columns) else {
                self.leave(table, what, NOT_COPIED);
                continue;
            };
            let has_it =
                |other: &Copied| other.source.checks.iter().any(|found| found.name.eq_ignore_ascii_case(&check.name));
            // MariaDB keeps each table's checks apart.
            let is_shared = self.target.flavor.manner().shares_constraint_names && !table.is_of_same_engine();
            let name = self.own_name(table, &check.name, is_shared, has_it);
            let is_over_them = |columns: &[String]| pairs.iter().map(|pair| &pair.target.column.name).eq(columns);
            let is_it = |found: &CheckDefinition| match table.maker {
                Maker::Application => found.native == check.native,
                _ => found.name == name || table.maker == Maker::Person && found.native == check.native,
            };
            if table.target.checks.iter().any(is_it) {
                continue;
            }
            if let Some(own) = table
                .target
                .checks
                .iter()
                .find(|found| table.maker == Maker::Application && is_over_them(&found.columns))
            {
                self.leave(
                    table,
                    what,
                    format!("the application made its own check there, which is {}", own.expression),
                );
                continue;
            }
            let takes_as_is = table.takes_as_is(&check.columns) && (table.is_of_same_engine() || !check.is_off);
            let (condition, definition) = match Translator::new(self, table).condition(&check.expression) {
                _ if takes_as_is => (check.expression.clone(), check.native.clone()),
                Some(condition) if !check.is_off => (condition.clone(), format!("CHECK ({condition})")),
                _ => {
                    self.leave(table, what, NO_COUNTERPART);
                    continue;
                }
            };
            let holds_as_declared = check.is_validated && pairs.iter().all(Pair::is_exact)
                || check.is_off
                || check.native.ends_with(" NOT VALID");
            let is_implied = takes_as_is && table.is_of_same_engine() && holds_as_declared;
            let is_early = check.is_validated && !check.columns.iter().any(|name| table.will_generate(name));
            self.add_check(table, WantedCheck { what, name, condition, definition, is_implied, is_early });
        }
        if table.maker == Maker::Rowtide && !self.is_between_kin() {
            table
                .source
                .columns
                .iter()
                .filter_map(|column| table.pair(&column.name))
                .for_each(|pair| self.limits_of_type(table, pair));
        }
    }

    /// What the source's type refuses, and the target's would take.
    fn limits_of_type(&mut self, table: &Copied, pair: Pair<'_>) {
        let (source, target) = (&pair.spec.source, &pair.target.column);
        let (labels, column) = (labels_of(&table.spec.source, source), table.dialect.name(&target.name));
        let is_text = matches!(target.kind, Kind::Text { .. }) && !target.declared.starts_with("enum(");
        let (what, suffix, condition) = match (&source.kind, &target.kind) {
            _ if is_text && !labels.is_empty() => {
                self.leave(
                    table,
                    format!("the order of the labels of {:?}", source.name),
                    "it is text here; a cast to \"enum\" carries it",
                );
                (
                    "labels",
                    "labels",
                    format!("{column} IN ({})", list(labels.iter().map(|label| table.dialect.text(label)))),
                )
            }
            (Kind::Int { unsigned: true, .. }, Kind::Int { unsigned: false, .. } | Kind::Decimal(_)) => {
                ("sign", "unsigned", format!("{column} >= 0"))
            }
            _ if spellings_of(source, false).iter().any(|spelling| spelling == "set") => {
                return self.leave(
                    table,
                    format!("the labels of {:?}, a {}", source.name, source.declared),
                    NO_COUNTERPART,
                );
            }
            _ => return,
        };
        let name = self.target.sink.legal_name(&format!("{}_{}_{suffix}", table.names.table, target.name));
        // Django declares such a check itself, and expects to find only one.
        let is_declared = suffix == "unsigned"
            && table
                .source
                .checks
                .iter()
                .any(|check| check.columns == [source.name.as_str()] && check.expression.contains(">= 0"));
        if !is_declared && table.target.checks.iter().all(|found| found.name != name) {
            let (what, definition) = (format!("the {what} of {:?}", source.name), format!("CHECK ({condition})"));
            let is_early = !table.will_generate(&source.name);
            self.add_check(table, WantedCheck { what, name, condition, definition, is_implied: false, is_early });
        }
    }

    fn add_check(&mut self, table: &Copied, check: WantedCheck) {
        let [way, lenient] = self.target.flavor.check(table, &check.name, &check.definition);
        let rule = Rule {
            query: (!check.is_implied).then(|| table.keys_where(&format!("NOT ({})", check.condition))),
            complaint: "it does not hold of the row",
            breach: lenient.map_or(Breach::Leave, |way| Breach::Use(way.but(ONLY_NEW_ROWS))),
            is_enforced: true,
        };
        let step = Step::new(Stage::Tables, check.what, way).early(check.is_early).under(Some(rule));
        self.add(table, Step { reads_rows: true, ..step });
    }

    fn ends(&self, table: &'a Copied, key: &ForeignKeyDefinition) -> Result<Ends<'a>, &'static str> {
        let parent =
            self.tables.iter().find(|parent| *parent.spec.name() == key.parent).ok_or("that table is not synced")?;
        if parent.names.constants != table.names.constants {
            return Err("the two tables have other constant columns");
        }
        let (columns, parent_columns) =
            table.pairs(&key.columns).zip(parent.pairs(&key.parent_columns)).ok_or(NOT_COPIED)?;
        Ok(Ends { columns, parent, parent_columns })
    }

    /// Where a foreign key links only columns of one type, the child takes its parent's, which holds all its values.
    pub(super) fn types_for_foreign_keys(&self) -> NewTypes {
        let mut types = NewTypes::new();
        let needs_equal_types = self.target.sink.behaviour().foreign_keys_need_equal_types;
        for table in self.tables.iter().filter(|table| needs_equal_types && table.maker == Maker::Rowtide) {
            for key in &table.source.foreign_keys {
                let Some(ends) = self.ends(table, key).ok().filter(|ends| ends.has_no_orphans(table, key)) else {
                    continue;
                };
                for (child, parent) in ends.columns.iter().zip(&ends.parent_columns) {
                    let (own, wanted) = (&child.target.column, &parent.target.column);
                    let can_take_it = match (&own.kind, &wanted.kind) {
                        (Kind::Int { .. }, Kind::Int { .. }) => own.kind != wanted.kind,
                        (Kind::Text { length: None, .. }, Kind::Text { length: Some(_), .. }) => true,
                        (Kind::Bytes, Kind::Bytes) => {
                            own.declared.ends_with("blob") && !wanted.declared.ends_with("blob")
                        }
                        _ => false,
                    };
                    types.extend(can_take_it.then(|| ((table.position, child.position), wanted.declared.clone())));
                }
            }
        }
        types
    }

    pub(super) fn foreign_keys(&mut self, table: &'a Copied) {
        for key in &table.source.foreign_keys {
            let (columns, parent_columns) = (list(&key.columns), list(&key.parent_columns));
            let what = format!("{:?} FOREIGN KEY ({columns}) REFERENCES {} ({parent_columns})", key.name, key.parent);
            match self.ends(table, key) {
                Ok(_) if key.validation == Validation::Off => self.leave(table, what, "the source does not enforce it"),
                Ok(ends) => self.foreign_key(table, key, &ends, what),
                Err(why) => self.leave(table, what, why),
            }
        }
    }

    fn foreign_key(&mut self, table: &Copied, key: &ForeignKeyDefinition, ends: &Ends<'_>, what: String) {
        let (dialect, parent) = (table.dialect, ends.parent);
        let names = |pairs: &[Pair<'_>]| -> Vec<String> {
            table
                .names
                .constants
                .iter()
                .cloned()
                .chain(pairs.iter().map(|pair| pair.target.column.name.clone()))
                .collect()
        };
        let (columns, parent_columns) = (names(&ends.columns), names(&ends.parent_columns));
        let has_it =
            |other: &Copied| other.source.foreign_keys.iter().any(|found| found.name.eq_ignore_ascii_case(&key.name));
        let name = self.own_name(table, &key.name, self.target.flavor.manner().shares_constraint_names, has_it);
        let is_there = |found: &&ForeignKeyDefinition| {
            found.columns == columns
                && found.parent.name == parent.names.table
                && found.parent_columns == parent_columns
                && (found.name == name || table.maker != Maker::Rowtide)
        };
        if let Some(found) = table.target.foreign_keys.iter().find(is_there) {
            let actions = |key: &ForeignKeyDefinition| {
                format!("ON DELETE {} ON UPDATE {}", key.on_delete, key.on_update).replace("RESTRICT", "NO ACTION")
            };
            if actions(found) != actions(key) {
                self.leave(
                    table,
                    format!("{} of {what}", actions(key)),
                    format!("the target's has {}", actions(found)),
                );
            }
            return;
        }
        let quoted = |names: &[String]| list(names.iter().map(|name| dialect.name(name)));
        let set_columns = table.pairs(&key.set_columns).unwrap_or_default();
        // Django deletes in any order where the server can defer, and so makes all its own foreign keys so.
        let is_django = self.framework.is_some_and(|framework| framework.casts == CastSet::Django);
        let of_django = (is_django && !self.is_between_kin() && !self.source.flavor.manner().has_transactional_ddl)
            .then_some("DEFERRABLE INITIALLY DEFERRED");
        let wanted = WantedForeignKey {
            name,
            source: key,
            columns: columns.iter().filter_map(|name| table.existing.column(dialect, name)).collect(),
            parent,
            parent_columns: quoted(&parent_columns),
            set_columns: list(set_columns.iter().map(|pair| dialect.name(&pair.target.column.name))),
            deferral: key.deferral.as_deref().or(of_django),
        };
        let [way, lenient] = self.target.flavor.foreign_key(table, &wanted);

        let of_child: Vec<_> = columns.iter().map(|name| format!("c.{}", dialect.name(name))).collect();
        let equal = of_child.iter().zip(&parent_columns).map(|(own, name)| format!("p.{} = {own}", dialect.name(name)));
        let query = format!(
            "SELECT {} FROM {} c WHERE {} AND NOT EXISTS (SELECT 1 FROM {} p WHERE {}) LIMIT 5",
            list(&of_child),
            table.names.quoted,
            all_of(of_child.iter().map(|own| format!("{own} IS NOT NULL"))),
            parent.names.quoted,
            all_of(equal),
        );
        let rule = Rule {
            query: Some(query).filter(|_| !ends.has_no_orphans(table, key)),
            complaint: "no parent in the target has the value",
            breach: lenient.clone().map_or(Breach::Leave, |way| {
                let caveat =
                    way.caveat.iter().map(String::as_str).chain([ONLY_NEW_ROWS]).collect::<Vec<_>>().join("; ");
                Breach::Use(way.but(caveat))
            }),
            is_enforced: self.target.flavor.manner().has_transactional_ddl,
        };
        self.add(
            table,
            match key.validation {
                Validation::Skipped => Step::new(Stage::ForeignKeys, what, lenient),
                _ => Step::new(Stage::ForeignKeys, what, way).under(Some(rule)),
            },
        );
    }
}

impl Ends<'_> {
    /// Whether that follows from the source's own foreign key, once the tables are equal.
    fn has_no_orphans(&self, table: &Copied, key: &ForeignKeyDefinition) -> bool {
        let minds_case = |table: &Copied, names: &[String]| {
            names.iter().filter_map(|name| table.source.column(name)).all(|column| !column.ignores_case)
        };
        key.validation == Validation::Done
            && table.keeps_no_old_rows()
            && !table.spec.source.gathers_children()
            && self.parent.is_whole()
            && self.columns.iter().chain(&self.parent_columns).all(Pair::is_exact)
            && minds_case(table, &key.columns)
            && minds_case(self.parent, &key.parent_columns)
    }
}
