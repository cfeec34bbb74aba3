//! Finds the steps that give the target what the source has, and names what no step can give it.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Deref;

use rowtide_pipeline::{Framework, Misfit, SpecColumn, ZeroDateCast};
use rowtide_schemas::Kind;

use super::definition::{ColumnDefinition, Object, SchemaDefinition, TableDefinition};
use super::flavor::{CutoverFlavor, Numbered};
use super::step::{Stage, Step, Way};
use crate::sink::{Maker, SinkFlavor, TargetColumn, TargetTable};
use crate::sql::Dialect;

pub(crate) const NO_COUNTERPART: &str = "rowtide knows no exact counterpart in the target";
pub(super) const NOT_COPIED: &str = "it rests on a column that is not copied as it is";

/// One of the two servers.
pub(crate) struct Side {
    pub dialect: Dialect,
    pub flavor: &'static dyn CutoverFlavor,
    pub sink: &'static dyn SinkFlavor,
    pub schema_name: String,
    pub schema: SchemaDefinition,
}

/// A synced table on both sides.
pub(crate) struct Copied {
    pub position: usize,
    pub dialect: Dialect,
    pub table: TargetTable,
    pub source: TableDefinition,
    pub target: TableDefinition,
}

/// A copied column on both sides.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub position: usize,
    pub spec: &'a SpecColumn,
    pub target: &'a TargetColumn,
    /// As the target has it now.
    pub now: &'a ColumnDefinition,
}

pub(crate) struct Plan<'a> {
    pub source: &'a Side,
    pub target: &'a Side,
    pub tables: &'a [Copied],
    pub framework: Option<Framework>,
    pub steps: Vec<Step>,
    /// Sentences that each name something which is not carried over.
    pub leftovers: Vec<String>,
    /// What each numbered column needs, by its table's position and its own.
    pub(super) numbered: HashMap<(usize, usize), Numbered>,
    /// The name that each of the source's sequences has in the target, if it is a sequence there.
    pub(super) sequences: HashMap<String, String>,
}

impl Deref for Copied {
    type Target = TargetTable;

    fn deref(&self) -> &TargetTable {
        &self.table
    }
}

impl Copied {
    /// `None` unless the source's column `name` is copied.
    pub fn pair(&self, name: &str) -> Option<Pair<'_>> {
        let position = self.spec.position_of(name)?;
        let target = self.existing.column(self.dialect, &self.names.columns[position])?;
        Some(Pair {
            position,
            spec: &self.spec.columns[position],
            target,
            now: self.target.column(&target.column.name)?,
        })
    }

    pub fn pairs(&self, names: &[String]) -> Option<Vec<Pair<'_>>> {
        names.iter().map(|name| self.pair(name)).collect()
    }

    /// Whether SQL of the source's about these columns means the same in the target.
    pub fn takes_as_is(&self, columns: &[String]) -> bool {
        let is_unchanged = |Pair { spec, target, .. }: &Pair<'_>| {
            let kinds = (&spec.source.kind, &target.column.kind);
            spec.source.name == target.column.name
                && spec.chosen_type().is_none()
                && (kinds.0 == kinds.1 || matches!(kinds, (Kind::Text { .. }, Kind::Text { .. })))
        };
        self.dialect.is_kin_of(&self.spec.source.engine)
            && self.pairs(columns).is_some_and(|pairs| pairs.iter().all(is_unchanged))
    }

    pub fn is_of_same_engine(&self) -> bool {
        self.spec.source.engine == self.dialect.engine()
    }

    /// Whether the target has all of the source's rows, and no others.
    pub fn is_whole(&self) -> bool {
        let spec = &self.spec;
        spec.filter.is_none() && spec.soft_delete.is_none() && spec.constants.is_empty() && self.keeps_no_old_rows()
    }

    pub fn keeps_no_old_rows(&self) -> bool {
        self.spec.rules.deletes && !self.spec.rules.mark_deleted
    }

    /// Whether a view or a routine may read it by a name that the target has not, or has for something else.
    fn is_misnamed_in(&self, object: &Object) -> bool {
        let sql = object.statement.as_deref().unwrap_or_default().to_lowercase();
        let is_in_name = |next: char| next.is_alphanumeric() || next == '_';
        let mentions = |name: &str| {
            sql.match_indices(&name.to_lowercase())
                .any(|(at, found)| !sql[..at].ends_with(is_in_name) && !sql[at + found.len()..].starts_with(is_in_name))
        };
        let table = &self.spec.name().name;
        let mut columns = self.spec.columns.iter().map(|column| &column.source.name).zip(&self.names.columns);
        mentions(table) && (*table != self.names.table || columns.any(|(old, new)| old != new && mentions(old)))
    }

    /// A hash of its name, and one of what `--prepare` carries over.
    pub(super) fn marks(&self) -> [u64; 2] {
        let source = &self.source;
        let columns = source.columns.iter().map(|own| (&own.name, own.is_required, &own.default, &own.on_update));
        let definition = format!("{:?}", (columns.collect::<Vec<_>>(), &source.indexes, &source.checks));
        let name = self.spec.name().to_string();
        [&name, &[name.as_str(), &definition].concat()].map(|text| xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
    }

    pub fn alter(&self, change: &str) -> Way {
        Way::run(self.existing.altering(self.names.alter(change)))
    }
}

impl Pair<'_> {
    /// Whether each value is the source's own, and none stands in for one that did not fit.
    pub fn is_exact(&self) -> bool {
        self.spec.misfit == Misfit::Park && self.spec.zero_date_cast() == ZeroDateCast::None
    }
}

impl<'a> Plan<'a> {
    pub fn make(source: &'a Side, target: &'a Side, tables: &'a [Copied], framework: Option<Framework>) -> Self {
        let mut plan = Self {
            source,
            target,
            tables,
            framework,
            steps: Vec::new(),
            leftovers: Vec::new(),
            numbered: HashMap::new(),
            sequences: HashMap::new(),
        };
        plan.schema_objects();
        plan.counters();
        let new_types = plan.types_for_foreign_keys();
        for table in tables {
            if !table.drop_row_key.is_empty() {
                let drop =
                    Step::new(Stage::RowKeys, "the removal of its row key", [Way::run(table.drop_row_key.join(" "))]);
                plan.steps.push(Step { table: Some(table.position), reads_rows: true, ..drop });
            }
            plan.table_objects(table);
            plan.columns(table, &new_types);
            plan.indexes(table);
            plan.checks(table);
            plan.foreign_keys(table);
        }
        plan.note_exact_text();
        plan.leftovers.push("the owners and privileges of all of it: grant the application what it needs".into());
        plan.steps.sort_by_key(|step| step.stage);
        plan
    }

    pub fn is_between_kin(&self) -> bool {
        self.target.dialect.is_kin_of(self.source.dialect.engine())
    }

    pub fn add(&mut self, table: &Copied, step: Step) {
        if table.maker == Maker::Application && !step.sets_counter {
            self.leave(table, step.what, "the application made the target's table without it");
        } else if step.ways.is_empty() {
            self.leave(table, step.what, NO_COUNTERPART);
        } else {
            self.steps.push(Step { table: Some(table.position), ..step });
        }
    }

    pub fn leave(&mut self, table: &Copied, what: impl Display, why: impl Display) {
        self.leftovers.push(format!("{}: {what}: {why}", table.spec.name()));
    }

    /// A name for an index or a constraint. Where tables share those, one that several have gets its table's before it.
    pub(super) fn own_name(
        &self,
        table: &Copied,
        name: &str,
        is_shared: bool,
        has: impl Fn(&Copied) -> bool,
    ) -> String {
        let is_taken = is_shared && self.tables.iter().any(|other| other.position != table.position && has(other));
        self.target.sink.legal_name(&if is_taken { format!("{}_{name}", table.names.table) } else { name.to_owned() })
    }

    fn schema_objects(&mut self) {
        let is_synced = |name: &String| {
            let mut names = self.tables.iter().map(|table| table.spec.name());
            names.any(|table| table.name == *name && table.schema == self.source.schema_name)
        };
        let objects: Vec<_> = self
            .source
            .schema
            .objects
            .iter()
            .filter(|object| !object.relation.as_ref().is_some_and(is_synced))
            .collect();
        let is_application_s = self.tables.iter().all(|table| table.maker == Maker::Application);
        for object in objects {
            // What can never be made is named also if the target has its like.
            let is_there =
                object.why.is_none() && self.target.schema.objects.iter().any(|found| found.label == object.label);
            let step = match self.step_for(object) {
                _ if is_there => continue,
                Ok(_) if is_application_s => Err("the application made the target's schema without it"),
                Ok(_) if self.tables.iter().any(|table| table.is_misnamed_in(object)) => {
                    Err("it names a table or a column that has another name here")
                }
                step => step,
            };
            match step {
                Ok(step) => self.steps.push(step),
                Err(why) => self.leftovers.push(format!("{}: {why}", object.label)),
            }
        }
    }

    fn table_objects(&mut self, table: &Copied) {
        let spec = &table.spec;
        let keeps_names = spec.name().schema == self.source.schema_name
            && spec.name().name == table.names.table
            && spec.columns.iter().zip(&table.names.columns).all(|(column, name)| column.source.name == *name);
        for object in &table.source.objects {
            let is_there = table.target.objects.iter().any(|found| found.label == object.label);
            match self.step_for(object) {
                _ if is_there => {}
                Ok(_) if !keeps_names && object.clause.is_none() => {
                    self.leave(table, &object.label, "the table or a column has another name here");
                }
                Ok(_) if !table.takes_as_is(object.column.as_slice()) => self.leave(table, &object.label, NOT_COPIED),
                Ok(step) => self.add(table, step),
                Err(why) => self.leave(table, &object.label, why),
            }
        }
        let flavor = self.target.flavor;
        if let Some(comment) = table.source.comment.as_ref().filter(|_| table.target.comment.is_none()) {
            self.add(table, Step::new(Stage::Tables, "its comment", flavor.comment(table, comment)).early(true));
        }
        // rowtide's own is binary. A column that a later migration adds must get what the application expects.
        let of_source = table.source.collation.as_ref().filter(|_| table.is_of_same_engine());
        let collation = of_source.or(self.target.schema.collation.as_ref());
        if let Some(collation) =
            collation.filter(|_| table.maker == Maker::Rowtide && collation != table.target.collation.as_ref())
        {
            self.add(table, Step::new(Stage::Tables, "its default collation", flavor.collation(collation)));
        }
    }

    fn step_for<'o>(&self, object: &'o Object) -> Result<Step, &'o str> {
        if let Some(why) = &object.why {
            return Err(why);
        }
        let (stage, way) = match (&object.statement, &object.clause) {
            _ if !self.is_between_kin() => return Err(NO_COUNTERPART),
            (_, Some(clause)) => (Stage::Tables, Way::clause(clause.clone())),
            (Some(statement), _) if object.comes_first => (Stage::Groundwork, Way::run(statement.clone())),
            (Some(statement), _) => (Stage::Dependents, Way::run(statement.clone())),
            (None, None) => return Err("rowtide cannot make it"),
        };
        Ok(Step::new(stage, &object.label, [Way { undo: object.undo.clone(), ..way }]))
    }

    fn note_exact_text(&mut self) {
        let is_exact = |column: &TargetColumn| {
            matches!(column.column.kind, Kind::Text { .. }) && column.column.declared.ends_with("_bin")
        };
        let tables = self.tables.iter().filter(|table| table.existing.columns.iter().any(is_exact)).count();
        if tables > 0 && self.target.flavor.manner().searches_by_collation && !self.is_between_kin() {
            self.leftovers.push(format!(
                "case-insensitive searches, in {tables} of the tables: their text has a binary collation, so LIKE minds \
                 case; a cast to \"case-insensitive\" changes that"
            ));
        }
    }
}
