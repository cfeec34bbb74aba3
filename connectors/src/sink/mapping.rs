//! Which target column each source column goes to, and how keys are spelt there.

use std::fmt::Display;

use rowtide_pipeline::{Error, Result, SpecColumn, TableSpec, VERSION_COLUMN};
use rowtide_schemas::{Column, Key, KeyRange, Kind, Record, TableName};

use super::place::label;
use super::{DELETED_COLUMN, Existing, Sequence, SinkFlavor, SqlSink, TargetColumn, TargetForeignKey};
use crate::names::{refuse_reserved_table, require_distinct_columns};
use crate::sql::{CustomOrder, Dialect, Facts, Ident, KeyColumn, TextRow, WrittenBy, all_of, key_bound, list};
use crate::values::{ColumnCapacity, ColumnConverter, Conversion, Room};

/// The names that a table and its columns have in the target.
pub(crate) struct Names {
    pub table: String,
    /// The same with its schema.
    pub place: TableName,
    /// As rowtide's own tables spell that.
    pub label: String,
    pub quoted: Ident,
    /// By position in the table's spec.
    pub columns: Vec<String>,
    pub constants: Vec<String>,
    /// The constants, then the source's key.
    pub key: Vec<String>,
}

impl Names {
    pub fn of(sink: &SqlSink, facts: &Facts, spec: &TableSpec) -> Result<Self> {
        let columns: Vec<_> = spec.columns.iter().map(|column| sink.flavor.legal_name(&column.target)).collect();
        let constants: Vec<_> = spec.constants.iter().map(|(name, _)| sink.flavor.legal_name(name)).collect();
        let own = [Some(VERSION_COLUMN), spec.rules.mark_deleted.then_some(DELETED_COLUMN)].into_iter().flatten();
        require_distinct_columns(spec, own, columns.iter().chain(&constants), |name| {
            facts.dialect.folded_column(name)
        })?;
        let key = constants.iter().chain(spec.key.iter().map(|&position| &columns[position])).cloned().collect();
        let place = sink.place(facts, spec);
        let table = place.name.clone();
        refuse_reserved_table(&table, &sink.comparable_name(&table))?;
        Ok(Self {
            quoted: facts.dialect.table(&place),
            label: label(facts, &place),
            place,
            table,
            columns,
            constants,
            key,
        })
    }

    pub fn alter(&self, change: &str) -> String {
        format!("ALTER TABLE {} {change};", self.quoted)
    }
}

pub(crate) struct Mapped {
    pub name: Ident,
    pub converter: ColumnConverter,
    pub generated: bool,
    pub insert_only: bool,
    pub set_on_update: bool,
    /// Two different values can be the same key here, so an update must write it too.
    pub respells: bool,
    /// It is in the key, and two of the source's keys can be one here. The second must be parked.
    pub merges_keys: bool,
    pub cast: Option<&'static str>,
    pub order: Option<CustomOrder>,
    pub sequence: Option<Sequence>,
}

pub(crate) struct Mapping {
    pub flavor: &'static dyn SinkFlavor,
    pub dialect: Dialect,
    pub table: Ident,
    /// By position in the table's spec.
    pub columns: Vec<Mapped>,
    pub key: Vec<usize>,
    pub constants: Vec<(Ident, String)>,
    /// rowtide's version column. A table may be guarded by a column of its own instead, or only be compared.
    pub version: Option<Ident>,
    pub own_version: Option<usize>,
    pub deleted_at: Option<Ident>,
    /// Columns that only the target has, and that take a value.
    pub extras: Vec<TargetColumn>,
    /// The copied columns of each unique index besides the key.
    pub unique: Vec<Vec<usize>>,
    /// The foreign keys over copied columns.
    pub parents: Vec<Parent>,
    /// See [`Existing::family`].
    family: Option<String>,
}

/// A foreign key. Copied columns are given by position.
pub(crate) struct Parent {
    pub columns: Vec<usize>,
    pub table: Ident,
    /// The columns that it points at.
    pub names: Vec<Ident>,
    /// The same, if it points at its own table.
    pub own_columns: Option<Vec<usize>>,
}

pub(super) fn has_same_type(dialect: Dialect, spec: &TableSpec, source: &SpecColumn, target: &TargetColumn) -> bool {
    let (source, target) = (&source.source, &target.column);
    spec.source.engine == dialect.engine() && source.declared == target.declared && source.kind == target.kind
}

/// How many of `source`'s values `target` can hold.
pub(super) fn room(dialect: Dialect, spec: &TableSpec, source: &SpecColumn, target: &TargetColumn) -> Room {
    if has_same_type(dialect, spec, source, target) {
        return Room::All;
    }
    match Conversion::between(source, &target.column, &target.capacity) {
        Some(_) if source.source.kind == Kind::Uuid => Room::All,
        Some(_) => Room::Most,
        None => target.capacity.room_for(&source.source.kind),
    }
}

/// The collation of `target`, if it takes values for equal that `source` keeps apart.
pub(crate) fn merging_collation<'t>(
    flavor: &dyn SinkFlavor,
    dialect: Dialect,
    spec: &TableSpec,
    source: &SpecColumn,
    target: &'t TargetColumn,
) -> Option<&'t str> {
    let (collation, Column { kind, declared, .. }) = (target.merging_collation.as_ref()?, &source.source);
    let is_text = !kind.has_one_order() || *kind == Kind::Bytes;
    // Padded values of one length cannot differ in trailing spaces alone.
    let spaces_only = flavor.merges_only_padding(collation) && matches!(kind, Kind::Text { padded: true, .. });
    let is_source_s = spec.source.engine == dialect.engine() && declared.ends_with(&format!(" COLLATE {collation}"));
    let is_in_lower_case =
        matches!(Conversion::between(source, &target.column, &target.capacity), Some(Conversion::Uuid { .. }));
    let is_harmless = spaces_only || is_source_s || is_in_lower_case || has_same_type(dialect, spec, source, target);
    (is_text && !is_harmless).then_some(collation)
}

pub(crate) fn converter(dialect: Dialect, spec: &TableSpec, position: usize, target: &TargetColumn) -> ColumnConverter {
    let source = &spec.columns[position];
    let reparsed = dialect.limits().reparses_own_values
        && matches!(target.capacity, ColumnCapacity::Json { .. } | ColumnCapacity::Float { .. } | ColumnCapacity::Year);
    let capacity = if has_same_type(dialect, spec, source, target) && !reparsed {
        ColumnCapacity::Everything
    } else {
        target.capacity.clone()
    };
    ColumnConverter::between(dialect.0, source, &target.column, capacity, spec.key.contains(&position))
}

impl Mapping {
    pub fn new(
        flavor: &'static dyn SinkFlavor,
        dialect: Dialect,
        spec: &TableSpec,
        names: &Names,
        existing: &Existing,
    ) -> Result<Self> {
        let find = |name: &String| {
            existing.column(dialect, name).ok_or_else(|| {
                Error::needs_person(
                    format!("the target table has no column {name:?}"),
                    "Run `rowtide sync`, or leave the column out with `exclude_columns`",
                )
            })
        };
        let mapped = |(position, name)| {
            let target = find(name)?;
            Ok(Mapped {
                name: dialect.name(&target.column.name),
                converter: ColumnConverter {
                    is_transcoded: existing.is_transcoded,
                    ..converter(dialect, spec, position, target)
                },
                generated: target.generated,
                insert_only: target.insert_only,
                set_on_update: target.set_on_update,
                respells: target.merging_collation.is_some()
                    || matches!(target.column.kind, Kind::Decimal(None) | Kind::Other | Kind::Json { .. }),
                merges_keys: spec.key.contains(&position)
                    && merging_collation(flavor, dialect, spec, &spec.columns[position], target).is_some(),
                cast: target.cast,
                order: target.order.clone(),
                sequence: target.sequence.clone(),
            })
        };
        let constant =
            |(name, (_, value)): (_, &(String, String))| Ok((dialect.name(&find(name)?.column.name), value.clone()));
        let own = |name, wanted: bool| existing.column(dialect, name).filter(|_| wanted).map(|_| dialect.name(name));
        let (version, deleted_at) =
            (own(VERSION_COLUMN, spec.version_column.is_none()), own(DELETED_COLUMN, spec.rules.mark_deleted));
        let is_extra = |found: &&TargetColumn| {
            let name = &found.column.name;
            let is_own = [&version, &deleted_at].into_iter().flatten().any(|own| *own == dialect.name(name));
            !found.generated
                && !is_own
                && !names.columns.iter().chain(&names.constants).any(|known| dialect.same_column(known, name))
        };
        let position = |name: &String| {
            let is_written = existing.column(dialect, name).is_some_and(|found| !found.generated);
            names.columns.iter().position(|own| is_written && dialect.same_column(own, name))
        };
        let unique = existing.indexes.iter().filter(|index| index.unique && !index.is_over(dialect, &names.key));
        let parent = |key: &TargetForeignKey| {
            let positions = |names: &[String]| names.iter().map(position).collect::<Option<Vec<_>>>();
            Some(Parent {
                columns: positions(&key.columns)?,
                table: key.parent.clone(),
                names: key.parent_columns.iter().map(|name| dialect.name(name)).collect(),
                own_columns: if key.parent == names.quoted { Some(positions(&key.parent_columns)?) } else { None },
            })
        };
        let mut columns = names.columns.iter().enumerate().map(mapped).collect::<Result<Vec<_>>>()?;
        // A process may hold thousands of tables.
        columns.shrink_to_fit();
        Ok(Self {
            flavor,
            dialect,
            unique: unique.map(|index| index.columns.iter().filter_map(position).collect()).collect(),
            parents: existing.foreign_keys.iter().filter_map(parent).collect(),
            family: existing.family.clone(),
            table: names.quoted.clone(),
            columns,
            key: spec.key.clone(),
            constants: names.constants.iter().zip(&spec.constants).map(constant).collect::<Result<_>>()?,
            extras: existing.columns.iter().filter(is_extra).cloned().collect(),
            own_version: spec.version_column,
            version,
            deleted_at,
        })
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Mapped> {
        self.key.iter().map(|&position| &self.columns[position])
    }

    /// The target's whole key, constants first.
    pub fn full_key(&self) -> impl Iterator<Item = &Ident> {
        self.constants.iter().map(|(name, _)| name).chain(self.key_columns().map(|column| &column.name))
    }

    /// The columns that take the source's values, with their positions.
    pub fn written(&self) -> impl Iterator<Item = (usize, &Mapped)> {
        self.columns.iter().enumerate().filter(|(_, column)| !column.generated)
    }

    /// The columns of an insert, in the order of each encoded row.
    pub fn column_names(&self) -> Vec<String> {
        let written = self.written().map(|(_, column)| &column.name);
        written
            .chain(self.constants.iter().map(|(name, _)| name))
            .chain(&self.version)
            .map(ToString::to_string)
            .collect()
    }

    pub fn has_children(&self) -> bool {
        self.family.is_some()
    }

    pub fn printed(&self, column: &Mapped) -> String {
        self.dialect.printed(&column.converter.target, &self.table.dot(&column.name).to_string(), WrittenBy::Rowtide)
    }

    /// What to select for a column that only the target has, so that its value can be written again.
    pub fn printed_extra(&self, extra: &TargetColumn) -> String {
        let name = self.dialect.name(&extra.column.name).to_string();
        match self.flavor.behaviour().literal_function {
            Some(function) => format!("{function}({name})"),
            None => self.dialect.read_expression(&extra.column.kind, &name),
        }
    }

    /// The literal for what [`printed_extra`](Self::printed_extra) selected.
    pub fn extra_literal(&self, extra: &TargetColumn, printed: &[u8]) -> String {
        match self.flavor.behaviour().literal_function {
            Some(_) => String::from_utf8_lossy(printed).into_owned(),
            None => self.dialect.literal(&extra.column, &self.dialect.decode(&extra.column.kind, printed)),
        }
    }

    pub fn key_order(&self, direction: &str) -> String {
        list(self.ordered_key().iter().map(|column| format!("{column}{direction}")))
    }

    fn ordered_key(&self) -> Vec<KeyColumn<'_>> {
        self.key_columns()
            .map(|column| KeyColumn {
                sql: self.dialect.ordered(&column.converter.target, &self.table.dot(&column.name)),
                order: column.order.as_ref(),
            })
            .collect()
    }

    /// `None` for a key that the target cannot hold.
    fn key_literals(&self, key: &Key) -> Option<Vec<String>> {
        let literal = |(column, part): (&Mapped, &[u8])| {
            Some(self.dialect.literal(&column.converter.target, &column.converter.fit_exactly(part).ok()?.value))
        };
        self.key_columns().zip(key.parts()).map(literal).collect()
    }

    /// The key in the first cells of `row`.
    pub fn key_in(&self, row: &TextRow) -> Key {
        let part = |(column, cell): (&Mapped, Option<&[u8]>)| {
            column.converter.key_part(&self.dialect.decode(&column.converter.target.kind, cell.unwrap_or_default()))
        };
        Key::new(&self.key_columns().zip(row.0.cells()).map(part).collect::<Vec<_>>())
    }

    /// True of this source's rows in the table that `of` names.
    pub fn own_rows(&self, of: &Ident) -> String {
        let constants =
            self.constants.iter().map(|(name, value)| format!("{} = {}", of.dot(name), self.dialect.text(value)));
        all_of(constants.chain(self.family.iter().map(|family| format!("{of}.{family}"))))
    }

    /// True if `own`, a row of the table, has the key of `other`.
    pub fn same_row(&self, own: &Ident, other: &Ident) -> String {
        let equal = self.key_columns().map(|column| format!("{} = {}", own.dot(&column.name), other.dot(&column.name)));
        all_of(equal.chain([self.own_rows(own)]))
    }

    /// What to compare for a `version`, which is SQL for a value of the version column.
    pub fn rank(&self, version: impl Display) -> String {
        let function = self.own_version.and_then(|own| self.flavor.text_rank(&self.columns[own].converter.source));
        function.map_or_else(|| version.to_string(), |function| format!("{function}({version})"))
    }

    /// True of a row whose version is higher than `record`'s.
    pub fn outranks(&self, record: &Record) -> String {
        let own = || {
            let position = self.own_version?;
            let Mapped { name, converter, .. } = &self.columns[position];
            let version = converter.fit_exactly(record.row.as_ref()?.cells().nth(position)??).ok()?;
            let version = self.dialect.literal(&converter.target, &version.value);
            Some(format!("{} > {}", self.rank(name), self.rank(version)))
        };
        let added = self.version.as_ref().map(|version| format!("{version} > {}", record.version.0));
        added.or_else(own).unwrap_or_else(|| "1 = 0".into())
    }

    pub fn is_live(&self) -> String {
        all_of(self.deleted_at.iter().map(|name| format!("{name} IS NULL")))
    }

    /// True of the rows with `keys`, and of those that a collation takes for them.
    pub fn among<'k>(&self, of: &Ident, keys: impl IntoIterator<Item = &'k Key>) -> String {
        let columns: Vec<_> = self
            .key_columns()
            .map(|column| KeyColumn { sql: of.dot(&column.name).to_string(), order: column.order.as_ref() })
            .collect();
        let keys: Vec<_> = keys.into_iter().filter_map(|key| self.key_literals(key)).collect();
        format!("{} AND {}", self.own_rows(of), self.flavor.any_key(&columns, &keys))
    }

    /// True of the live rows of `range`. A bound that the target cannot hold is left out, which only widens the range.
    pub fn within(&self, range: &KeyRange) -> String {
        let bound = |operator, key: &Option<Key>| {
            Some(key_bound(self.dialect, &self.ordered_key(), operator, &self.key_literals(key.as_ref()?)?))
        };
        let bounds = bound(">", &range.after).into_iter().chain(bound("<=", &range.through));
        all_of([self.own_rows(&self.table), self.is_live()].into_iter().chain(bounds))
    }
}
