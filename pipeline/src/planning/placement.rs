//! Settling a table's schema with what the target has, and what its producer said.

use std::collections::BTreeSet;

use super::planner::Planner;
use crate::catalog::TableInfo;
use crate::config::{Schemas, TableOptions, TableSpec, target_of};
use crate::error::{Error, Result, argument};
use crate::finding::Finding;
use crate::ports::Arrangement;

const MOST_SCHEMAS_NAMED: usize = 20;

impl Planner {
    pub(super) async fn place(&self, spec: &mut TableSpec, options: &TableOptions) -> Result<()> {
        let origin = match self.servers.source.log() {
            Some(log) => log.origin(spec.name()).await,
            None => None,
        };
        let usual =
            if origin.as_ref().is_some_and(|origin| origin.is_placed) { Schemas::Keep } else { Schemas::Flatten };
        let schemas = self.settings().schemas.unwrap_or(usual);
        let name = origin.map_or_else(|| spec.name().clone(), |origin| origin.name);
        spec.target = target_of(&name, schemas, options, "");
        if spec.target_schema().is_some() {
            let own_schema = self.servers.sink.own_schema().await?.ok_or_else(|| {
                Error::usage("this target has no schemas", "Use --schemas prefix, and no `target_schema`")
            })?;
            spec.target = target_of(&name, schemas, options, &own_schema);
        }
        let arrangement = Arrangement {
            order_by: options.order_by.clone().unwrap_or_default(),
            partition_by: options.partition_by.clone().filter(|key| !key.trim().is_empty()),
        };
        self.servers.sink.arrange(spec.name(), arrangement)
    }

    /// Names the schemas that have tables, of which none is selected.
    pub fn schemas_left_out(&self, catalog: &[TableInfo]) -> Result<Option<Finding>> {
        let tables = catalog.iter().filter(|table| !table.is_view && !table.name.name.starts_with("_rowtide_"));
        let mut schemas: BTreeSet<_> = tables.map(|table| &table.name.schema).collect();
        for table in self.catalog.selector().select(catalog)? {
            schemas.remove(&table.name.schema);
        }
        let Some(first) = schemas.first() else { return Ok(None) };
        let named: Vec<_> = schemas.iter().take(MOST_SCHEMAS_NAMED).map(|schema| format!("{schema:?}")).collect();
        let more = if schemas.len() > named.len() { ", and more" } else { "" };
        Ok(Some(Finding {
            fix: Some(format!(
                "To copy one, add --table {}, and say where it goes with --schemas keep or prefix",
                argument(format!("{first}.*"))
            )),
            ..Finding::note(format!("these schemas are left out: {}{more}", named.join(", ")))
        }))
    }
}

pub(super) fn dotted_target_finding(options: &TableOptions) -> Option<Finding> {
    let target = options.target.as_ref().filter(|_| options.target_schema.is_none())?;
    let (schema, name) = target.split_once('.')?;
    Some(Finding::warning(
        format!("`target` is one name, so the table is called {target:?}, dot and all"),
        format!("For a schema, write `target_schema = {schema:?}` and `target = {name:?}`"),
    ))
}
