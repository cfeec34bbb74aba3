//! What the topic of shapes says: one announcement for each shape of a table, and the table that they add up to.

use std::collections::{BTreeMap, HashMap};

use rowtide_pipeline::{Class, Error, Index, Origin, Result, SpecColumn, TableInfo, TableSpec, UserType};
use rowtide_schemas::{Column, Kind, Shape, TableName};
use serde::{Deserialize, Serialize};

use super::grammar;

const FORMAT: u32 = 1;

/// All that a consumer needs to create a table and read its messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Announcement {
    format: u32,
    /// What the table is called in targets.
    name: String,
    /// The schema that the producer has put it in, with which `name` then begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    schema: Option<String>,
    pub topic: String,
    /// New whenever the topic is.
    pub instance: String,
    engine: String,
    pub shape: Shape,
    indexes: Vec<Index>,
    types: Vec<UserType>,
}

pub(super) fn shape_of(spec: &TableSpec) -> Shape {
    let column = |(position, column): (usize, &SpecColumn)| Column {
        name: column.target.clone(),
        nullable: column.source.nullable && !spec.key.contains(&position),
        ..column.source.clone()
    };
    Shape::new(spec.name().clone(), spec.columns.iter().enumerate().map(column).collect(), spec.key.clone())
}

impl Announcement {
    pub fn new(spec: &TableSpec, topic: &str, instance: &str) -> Self {
        let renamed = |index: &Index| {
            let columns =
                index.columns.iter().map(|name| Some(spec.columns[spec.position_to_index(name)?].target.clone()));
            Some(Index { columns: columns.collect::<Option<_>>()?, primary: false, ..index.clone() })
        };
        Self {
            format: FORMAT,
            name: spec.dotted_target(),
            schema: spec.target_schema().map(str::to_owned),
            topic: topic.to_owned(),
            instance: instance.to_owned(),
            engine: spec.source.engine.clone(),
            shape: shape_of(spec),
            indexes: spec.source.indexes.iter().filter_map(renamed).collect(),
            types: spec.source.types.clone(),
        }
    }

    /// The same, with all its SQL parsed and printed again, or else what is wrong with it.
    pub fn reprinted(&self) -> Result<Self, String> {
        let columns = self.shape.columns.iter().map(|column| grammar::column(&self.engine, column));
        let shape = Shape { columns: columns.collect::<Result<_, _>>()?, ..self.shape.clone() };
        let types = self.types.iter().map(grammar::user_type).collect::<Result<_, _>>()?;
        Ok(Self { shape, types, ..self.clone() })
    }

    /// What stands for a shape that is refused, so that its table is still listed and none of its SQL is kept.
    fn without_sql(mut self) -> Self {
        self.types.clear();
        for column in &mut self.shape.columns {
            (column.kind, column.declared) = (Kind::Other, "text".into());
        }
        self
    }

    pub fn origin(&self) -> Origin {
        let placed =
            self.schema.as_ref().and_then(|schema| Some((schema, self.name.strip_prefix(schema)?.strip_prefix('.')?)));
        let (schema, name) = placed.unwrap_or((&self.shape.table.schema, &self.name));
        // A NUL would let the name choose a schema.
        let name = TableName { schema: schema.replace('\0', "_"), name: name.replace('\0', "_") };
        Origin { name, is_placed: placed.is_some() }
    }

    /// Keyed so that compaction keeps each shape once.
    pub fn message(&self) -> (String, Vec<u8>) {
        (format!("{} {:016x}", self.topic, self.shape.fingerprint), serde_json::to_vec(self).unwrap_or_default())
    }
}

/// A table's shapes so far.
#[derive(Clone, Debug)]
pub(super) struct History {
    pub latest: Announcement,
    pub shapes: HashMap<u64, Shape>,
    /// Why the latest shape is refused.
    pub fault: Option<String>,
}

impl History {
    /// The table as it is now. A column is nullable if any older message may leave it so.
    pub fn table(&self, prefix: &str) -> TableInfo {
        let Announcement { name, instance, engine, shape, indexes, types, .. } = self.latest.clone();
        let key = Index {
            name: "PRIMARY".into(),
            columns: shape.key_columns().map(|column| column.name.clone()).collect(),
            unique: true,
            primary: true,
        };
        let mut columns = shape.columns;
        for (_, column) in columns.iter_mut().enumerate().filter(|(position, _)| !shape.key.contains(position)) {
            column.nullable |= self
                .shapes
                .values()
                .any(|old| position_in(old, column).is_none_or(|position| old.columns[position].nullable));
        }
        TableInfo {
            name: TableName { schema: prefix.to_owned(), name },
            id: instance,
            engine,
            is_view: false,
            is_partitioned: false,
            columns,
            indexes: [vec![key], indexes].concat(),
            types,
        }
    }
}

/// Where messages of `shape` have `column`: under its id, which outlasts a rename, or else under its name.
pub(super) fn position_in(shape: &Shape, column: &Column) -> Option<usize> {
    let by_id = shape.columns.iter().position(|old| {
        old.id.is_some() && old.id == column.id && shape.columns.iter().all(|other| other.name != column.name)
    });
    by_id.or_else(|| shape.columns.iter().position(|old| old.name == column.name))
}

/// Takes a message of the topic of shapes into its table's history.
pub(super) fn add(histories: &mut BTreeMap<String, History>, value: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    if let Some(Head { format }) = serde_json::from_slice(value).ok().filter(|head: &Head| head.format > FORMAT) {
        let cause = format!("a table's shape has format {format}, and this rowtide knows formats up to {FORMAT}");
        return Err(Error::new(Class::Refused, cause).next("Upgrade rowtide"));
    }
    let Some(latest) = serde_json::from_slice::<Announcement>(value).ok().filter(|found| found.shape.is_sound()) else {
        tracing::warn!("the topic of shapes has a message that is not rowtide's; it is passed over");
        return Ok(());
    };
    let mut shapes = histories.remove(&latest.name).map(|old| old.shapes).unwrap_or_default();
    let (latest, fault) = match latest.reprinted() {
        Ok(latest) => {
            shapes.insert(latest.shape.fingerprint, latest.shape.clone());
            (latest, None)
        }
        Err(fault) => (latest.without_sql(), Some(fault)),
    };
    histories.insert(latest.name.clone(), History { latest, shapes, fault });
    Ok(())
}
