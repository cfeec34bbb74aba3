//! The table that a source's table needs in ClickHouse.

use rowtide_pipeline::{Arrangement, Error, Result, TableSpec, VERSION_COLUMN};

use super::ClickHouseSink;
use super::casts::wanted_type;
use super::catalog::{self, Existing};
use super::engine::{FAMILY, TABLE_SETTINGS};
use super::names::{DELETED_COLUMN, Names};
use super::syntax::name;
use super::types::{Base, Type};
use crate::sql::list;

pub(super) struct Design<'a> {
    pub sink: &'a ClickHouseSink,
    pub spec: &'a TableSpec,
    pub names: Names,
    /// By position in the table's spec.
    pub types: Vec<Type>,
}

impl<'a> Design<'a> {
    pub async fn new(sink: &'a ClickHouseSink, spec: &'a TableSpec) -> Result<Self> {
        refuse_settings(spec)?;
        let mut types = Vec::new();
        for column in &spec.columns {
            types.push(wanted_type(&sink.client, spec, column).await?);
        }
        Ok(Self { sink, spec, names: Names::of(&sink.client.database, spec)?, types })
    }

    /// The constants and the source's columns, with their types.
    pub fn columns(&self) -> impl Iterator<Item = (&String, String)> {
        let constants = self.spec.constants.iter().map(|(name, _)| (name, "LowCardinality(String)".into()));
        constants.chain(self.spec.columns.iter().zip(&self.types).map(|(column, of)| (&column.target, of.to_string())))
    }

    /// The statements that make the table, and its database if that is missing.
    pub async fn create(&self, arrangement: &Arrangement) -> Result<Vec<String>> {
        let (engine, database) = (&self.sink.engine, &self.names.place.schema);
        let mut lines: Vec<_> = self.columns().map(|(column, of)| format!("{} {of}", name(column))).collect();
        lines.extend([format!("{VERSION_COLUMN} Int64"), format!("{DELETED_COLUMN} UInt8")]);
        let table = format!(
            "CREATE TABLE IF NOT EXISTS {}{} (\n  {}\n) ENGINE = {}\n{}\nSETTINGS {};",
            self.names.quoted,
            engine.on_cluster(),
            lines.join(",\n  "),
            engine.with(&[VERSION_COLUMN, DELETED_COLUMN]),
            self.sorting_clauses(arrangement).await?,
            list(TABLE_SETTINGS)
        );
        if *database == self.sink.client.database || catalog::has_database(&self.sink.client, database).await? {
            return Ok(vec![table]);
        }
        Ok(vec![format!("CREATE DATABASE IF NOT EXISTS {}{};", name(database), engine.on_cluster()), table])
    }

    /// Refuses a table in which the newest version of a row would not win.
    pub async fn require_layout(&self, existing: &Existing) -> Result<()> {
        let base = |column| Some(&existing.column(column)?.of.as_ref().filter(|of| !of.nullable)?.base);
        let is_guarded = existing.engine.ends_with(FAMILY)
            && existing.clauses.contains(&format!("{VERSION_COLUMN}, {DELETED_COLUMN}) "))
            && matches!(base(VERSION_COLUMN), Some(Base::Int { bits: 64, .. }))
            && matches!(base(DELETED_COLUMN), Some(Base::Int { bits: 8, unsigned: true } | Base::Bool));
        if !is_guarded {
            return Err(Error::needs_person(
                format!(
                    "the target {:?} is a {}, and rowtide needs a {FAMILY}({VERSION_COLUMN}, {DELETED_COLUMN}) whose \
                     two columns are an Int64 and a UInt8",
                    self.names.place.name, existing.engine
                ),
                "Name another `target`, or drop that table and let rowtide create it",
            ));
        }
        self.require_key(existing).await
    }

    pub fn alter(&self, change: &str) -> String {
        format!("ALTER TABLE {}{} {change};", self.names.quoted, self.sink.engine.on_cluster())
    }

    /// For what ClickHouse cannot alter.
    pub fn make_anew(&self, cause: String) -> Error {
        let (table, cluster) = (&self.names.quoted, self.sink.engine.on_cluster());
        Error::needs_person(
            cause,
            format!("Drop the target table, and it is made anew and filled again: DROP TABLE {table}{cluster} SYNC;"),
        )
    }
}

fn refuse_settings(spec: &TableSpec) -> Result<()> {
    if spec.rules.mark_deleted {
        return Err(Error::usage(
            "ClickHouse cannot mark a row as deleted and keep its values, as each write replaces the whole row",
            "Let deletes apply, or switch them off",
        ));
    }
    if spec.version_column.is_some() {
        return Err(Error::usage(
            "`version_column` cannot guard a ClickHouse table, as a delete has no value for it",
            "Leave it out",
        ));
    }
    Ok(())
}
