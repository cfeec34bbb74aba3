//! What is SQLite's own about a cut-over. It can add indexes to a table, and nothing else.

use async_trait::async_trait;
use rowtide_pipeline::Result;
use rowtide_schemas::TableName;

use super::sink::index_name;
use super::{SQLITE, Sqlite, catalog};
use crate::cutover::{
    ColumnChange, ColumnDefinition, Copied, Counter, CutoverFlavor, Function, IndexDefinition, IndexPart, IndexRole,
    Manner, Numbered, Plan, SchemaDefinition, TableDefinition, WantedForeignKey, WantedIndex, Way,
};
use crate::sink::{TargetColumn, TargetIndex};
use crate::sql::{Dialect, Facts, Session, list};

const MANNER: Manner = Manner {
    has_transactional_ddl: true,
    shares_index_names: true,
    shares_constraint_names: false,
    searches_by_collation: false,
};
const CANNOT_ADD: &str = "SQLite cannot add that to a table";

#[async_trait]
impl CutoverFlavor for Sqlite {
    async fn read_table(&self, session: &mut Session, table: &TableName) -> Result<TableDefinition> {
        let existing = catalog::inspect(session, &table.name).await?.unwrap_or_default();
        let column =
            |found: &TargetColumn| ColumnDefinition { name: found.column.name.clone(), ..ColumnDefinition::default() };
        let index = |found: &TargetIndex| IndexDefinition {
            name: found.name.clone(),
            role: match (found.unique, found.name == "rowid" || found.name.starts_with("sqlite_autoindex_")) {
                (true, true) => IndexRole::Primary,
                (true, false) => IndexRole::Unique,
                (false, _) => IndexRole::Plain,
            },
            parts: found
                .columns
                .iter()
                .map(|name| IndexPart { column: Some(name.clone()).filter(|_| found.plain), ..IndexPart::default() })
                .collect(),
            ..IndexDefinition::default()
        };
        let (columns, indexes) =
            (existing.columns.iter().map(column).collect(), existing.indexes.iter().map(index).collect());
        Ok(TableDefinition { columns, indexes, ..TableDefinition::default() })
    }

    async fn read_schema(&self, _: &mut Session) -> Result<SchemaDefinition> {
        Ok(SchemaDefinition::default())
    }

    fn grammar(&self) -> Box<dyn sqlparser::dialect::Dialect> {
        Box::new(sqlparser::dialect::SQLiteDialect {})
    }

    fn manner(&self) -> &'static Manner {
        &MANNER
    }

    fn settings(&self, _: &Facts, _: bool) -> [Vec<String>; 2] {
        Default::default()
    }

    fn spell(&self, _: Dialect, function: Function<'_>) -> Option<String> {
        if let Function::Widened(number) = function { Some(number.into()) } else { None }
    }

    fn counter(&self, plan: &mut Plan<'_>, counter: &Counter<'_>) -> Numbered {
        let why = "only an integer key numbers itself here, and from the highest id that is left";
        plan.leftovers.push(format!("the counter {:?}: {why}", counter.name));
        Numbered::Already
    }

    fn column(&self, plan: &mut Plan<'_>, table: &Copied, change: &ColumnChange<'_>) {
        let others = [
            (change.generated.is_some(), "GENERATED"),
            (change.required.is_some(), "NOT NULL"),
            (change.on_update, "ON UPDATE CURRENT_TIMESTAMP"),
            (change.comment.is_some(), "COMMENT"),
        ];
        let others = others
            .iter()
            .filter(|(is_due, _)| *is_due)
            .map(|(_, what)| format!("{} {what}", change.column.column.name));
        change
            .default
            .iter()
            .map(|(what, _)| what.clone())
            .chain(others)
            .for_each(|what| plan.leave(table, what, CANNOT_ADD));
    }

    fn index(&self, table: &Copied, index: &WantedIndex<'_>, replaced: Option<&IndexDefinition>) -> Vec<Way> {
        // Its functions know only ASCII's letters.
        if index.parts.is_empty() || index.parts.iter().any(|part| part.column.is_none()) {
            return Vec::new();
        }
        let drop = replaced.map(|old| format!("DROP INDEX {}; ", SQLITE.name(&old.name))).unwrap_or_default();
        let unique = if index.role.is_unique() { "UNIQUE " } else { "" };
        let name = if index.name.starts_with("sqlite_") {
            index_name(&table.names, &index.name)
        } else {
            SQLITE.name(&index.name)
        };
        let parts = list(index.parts.iter().map(|part| part.value() + part.direction()));
        let filter = index.predicate.as_ref().map(|predicate| format!(" WHERE {predicate}")).unwrap_or_default();
        vec![Way::run(format!(
            "{drop}CREATE {unique}INDEX {name} ON {} ({parts}){filter};",
            SQLITE.name(&table.names.table)
        ))]
    }

    fn rename_index(&self, _: &Copied, _: &str, _: &str) -> Option<Way> {
        None
    }

    fn check(&self, _: &Copied, _: &str, _: &str) -> [Option<Way>; 2] {
        [None, None]
    }

    fn foreign_key(&self, _: &Copied, _: &WantedForeignKey<'_>) -> [Option<Way>; 2] {
        [None, None]
    }

    fn comment(&self, _: &Copied, _: &str) -> Option<Way> {
        None
    }

    fn collation(&self, _: &str) -> Option<Way> {
        None
    }
}
