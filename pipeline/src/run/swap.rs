//! Refusing a pipeline whose target is its real source, before anything is written there.

use super::engine::Engine;
use crate::catalog::SourceInfo;
use crate::error::{Error, Result};
use crate::lineage::Identifies;
use crate::planning::Planned;
use crate::ports::SourceConnector;
use crate::state::{SourceMatch, Store, StoredTable};

/// `within_source` is whatever state the source's database holds, and `target` is the target, opened as a source.
pub async fn refuse_swap(engine: &Engine, within_source: &dyn Store, target: &dyn SourceConnector) -> Result<()> {
    let retry = &engine.retry;
    let mut bound = retry.run(|| bound_tables(&*engine.servers.store)).await?;
    let is_from = |table: &StoredTable, identity: &str| {
        table.state.binding.as_ref().is_some_and(|binding| binding.fingerprint.source == identity)
    };
    let has_run = bound.iter().any(|table| is_from(table, &engine.info.identity));
    if !has_run || engine.settings.names_schemas() {
        refuse_same_tables(engine, target).await?;
    }
    if has_run {
        return Ok(());
    }
    // A source's user need not be allowed to read such tables, and they may be of a newer format.
    bound.extend(retry.run(|| bound_tables(within_source)).await.unwrap_or_default());
    if bound.is_empty() {
        return Ok(());
    }
    let identity = retry.run(|| target.describe()).await?.identity;
    bound.retain(|table| is_from(table, &identity));
    if bound.is_empty() {
        return Ok(());
    }
    let catalog = retry.run(|| target.catalog()).await?;
    let lineage = retry.run(|| target.lineage(&catalog)).await?;
    // In a chain of pipelines, servers whose identity proves nothing all look alike.
    let was_read_there = |table: &StoredTable| {
        let (name, binding) = (&table.lease.table, table.state.binding.as_ref());
        lineage.identifies != Identifies::Nothing
            || lineage.tables.contains_key(name)
                && binding.is_some_and(|binding| binding.source_match(name, &lineage) != SourceMatch::Other)
    };
    if !bound.iter().any(was_read_there) {
        return Ok(());
    }
    Err(Error::usage(
        "the source and the target are swapped: this pipeline reads from the database that is given as the target",
        "Swap them back. To copy the other way on purpose, use another --name",
    ))
}

/// One database may be both source and target, but no table may be copied onto itself.
async fn refuse_same_tables(engine: &Engine, target: &dyn SourceConnector) -> Result<()> {
    let retry = &engine.retry;
    // A target that cannot be read as a source is not this source.
    let Ok(info) = target.describe().await else { return Ok(()) };
    // Copies of a server keep its identity, but not its run.
    // Where a schema is a database, the identity ends in its name, and the server's other databases are within reach.
    let server =
        |info: &SourceInfo| info.identity.strip_suffix(&info.default_schema).unwrap_or(&info.identity).to_owned();
    if info.identity != engine.info.identity && server(&info) != server(&engine.info)
        || retry.run(|| target.lineage(&[])).await?.run != retry.run(|| engine.servers.source.lineage(&[])).await?.run
    {
        return Ok(());
    }
    let is_its_own_target = |table: &&Planned| {
        table.spec.as_ref().is_ok_and(|spec| {
            spec.target_schema().unwrap_or(&info.default_schema) == table.name.schema
                && spec.target_name() == table.name.name
        })
    };
    match engine.plan().await?.iter().find(is_its_own_target) {
        None => Ok(()),
        Some(table) => Err(Error::usage(
            format!("the source and the target are one database, so {} would be copied onto itself", table.name),
            "Check both URLs. On one server, use --schemas prefix or another `target_schema`",
        )),
    }
}

/// None once the pipeline is sealed, as copying back may then be meant.
async fn bound_tables(store: &dyn Store) -> Result<Vec<StoredTable>> {
    if store.pipeline().await?.is_none_or(|pipeline| pipeline.sealed_at.is_some()) {
        return Ok(Vec::new());
    }
    Ok(store.tables().await?.into_iter().filter(|table| table.state.binding.is_some()).collect())
}
