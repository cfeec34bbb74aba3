//! Tells the target how a table is to be cast and taken over.

use std::collections::HashMap;

use rowtide_schemas::TableName;

use super::planner::Planner;
use crate::catalog::{ForeignKey, TableInfo};
use crate::config::{CastRule, CastSet, Framework, SpecColumn, TableSpec, plan_table, table_options};
use crate::error::{Error, Result};
use crate::ports::{ColumnIntent, Intent};

/// Ends a search through foreign keys that lead in a circle.
const LONGEST_CHAIN: usize = 8;

impl Planner {
    pub(super) async fn settle_intent(
        &self,
        catalog: &[TableInfo],
        spec: &mut TableSpec,
        before: &[SpecColumn],
    ) -> Result<()> {
        let (settings, selector) = (self.settings(), self.catalog.selector());
        let overwrite = table_options(&selector, catalog, &spec.source)?.overwrite == Some(true);
        let Some(migration) = self.servers.sink.migration() else {
            if settings.has_casts() || overwrite {
                return Err(Error::usage(
                    "casts and `overwrite` say how a database keeps rows, and this target is none",
                    "Move the casts to the consumer's configuration, and leave `overwrite` out",
                ));
            }
            return Ok(());
        };
        if overwrite {
            self.require_removable_rows(spec)?;
        }
        let is_inverse = before.iter().any(|old| old.cast().is_some_and(|cast| cast.is_inverse));
        let has_casts = settings.has_casts() && !is_inverse;
        if !has_casts {
            keep_casts(spec, before);
        }
        let numbered = self.servers.source.introspection().map(|source| source.numbered_columns(spec.name()));
        let first_of_key = spec.key_columns().next().filter(|column| column.sql.is_none());
        let intent = Intent {
            casts: settings.casts.filter(|_| has_casts),
            has_casts,
            columns: if has_casts { self.column_intents(catalog, spec).await? } else { Vec::new() },
            overwrite,
            framework: Framework::of(catalog.iter().map(|table| &table.name).filter(|name| {
                // The selector is slow beside this test, and there may be thousands of tables.
                (name.name.ends_with("_migrations") || name.name.ends_with("_metadata")) && selector.admits(name)
            })),
            is_numbered: numbered.zip(first_of_key).is_some_and(|(names, key)| names.contains(&key.source.name)),
        };
        migration.settle(spec, &intent).await
    }

    fn require_removable_rows(&self, spec: &TableSpec) -> Result<()> {
        if self.servers.source.log().is_some() {
            return Err(Error::usage(
                "`overwrite` must ask the source which rows it lacks, and Kafka cannot say",
                "Empty the target's tables, or use --adopt",
            ));
        }
        if !spec.removes_extra_rows() {
            return Err(Error::usage(
                "`overwrite` removes the rows that the source lacks, and this table's deletes are off",
                "Set `deletes = \"sweep\"`, or use --adopt",
            ));
        }
        Ok(())
    }

    /// A column gets the rules of the columns that it refers to as well, so that both ends of a foreign key agree.
    async fn column_intents(&self, catalog: &[TableInfo], spec: &TableSpec) -> Result<Vec<ColumnIntent<'_>>> {
        let settings = self.settings();
        let follows_keys = !settings.cast_rules.is_empty() || settings.casts == Some(CastSet::Pgloader);
        let mut keys = HashMap::new();
        let mut intents = Vec::new();
        for column in &spec.columns {
            let mut root = (spec.name().clone(), column.source.name.clone());
            let mut chain = vec![root.clone()];
            while follows_keys && chain.len() < LONGEST_CHAIN {
                if !keys.contains_key(&root.0) {
                    keys.insert(root.0.clone(), self.foreign_keys(catalog, &root.0).await?);
                }
                let Some(parent) = keys[&root.0].iter().find_map(|key| referred_to(key, &root.1)) else { break };
                root = parent;
                chain.push(root.clone());
            }
            let admits = |rule: &&CastRule| chain.iter().any(|(table, column)| rule.admits(table, column));
            intents.push(ColumnIntent { rules: settings.cast_rules.iter().filter(admits).collect(), root });
        }
        Ok(intents)
    }

    async fn foreign_keys(&self, catalog: &[TableInfo], table: &TableName) -> Result<Vec<ForeignKey>> {
        let selector = self.catalog.selector();
        let table = catalog.iter().find(|found| found.name == *table);
        let spec = table.and_then(|table| plan_table(&selector, &self.info, catalog, table, &HashMap::new(), &[]).ok());
        let Some((source, spec)) = self.servers.source.rows().zip(spec) else { return Ok(Vec::new()) };
        Ok(source.constraints_and_defaults(&spec).await?.foreign_keys)
    }
}

fn referred_to(key: &ForeignKey, column: &str) -> Option<(TableName, String)> {
    let position = key.columns.iter().position(|name| name == column)?;
    Some((key.parent.clone(), key.parent_columns.get(position)?.clone()))
}

/// A command that names no casts goes on with those that the table has.
fn keep_casts(spec: &mut TableSpec, before: &[SpecColumn]) {
    for old in before {
        let Some(cast) = old.cast() else { continue };
        let is_same = |column: &&mut SpecColumn| {
            column.source.name == old.source.name && (cast.is_inverse || column.source.declared == old.source.declared)
        };
        if let Some(column) = spec.columns.iter_mut().find(is_same).filter(|column| column.target_type.is_none()) {
            column.set_cast(&cast);
        }
    }
}
