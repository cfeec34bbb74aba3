//! Opening a table. Its owner first claims it and runs the DDL that is due.

use std::sync::Arc;

use rowtide_pipeline::{Access, Class, Error, Result, SpecColumn, TableSpec};

use super::design::Design;
use super::mapping::Mapping;
use super::table::ClickHouseTable;
use super::{ClickHouseSink, catalog, view};
use crate::claim::{Claim, Origin, identity, not_set_up};
use crate::target_errors::{ddl_failed, ddl_is_off, no_table};

pub(super) async fn open(sink: &ClickHouseSink, spec: Arc<TableSpec>, access: Access<'_>) -> Result<ClickHouseTable> {
    let design = Design::new(sink, &spec).await?;
    if let Access::Own { before } = access {
        claim_and_alter(&design, before).await?;
    }
    let existing = catalog::inspect(&sink.client, &design.names.place).await?.filter(|found| !view::is_ours(found));
    let existing = existing.ok_or_else(|| no_table(&design.names.place.name))?;
    design.require_layout(&existing).await?;
    let claim = sink.claim_on(&spec).await?.filter(|claim| claim.pipeline == sink.pipeline);
    let may_write = !matches!(access, Access::Read);
    if may_write && claim.is_none() {
        return Err(not_set_up());
    }
    let origin = claim.as_ref().map(|claim| claim.origin);
    Ok(ClickHouseTable {
        sink: sink.clone(),
        identity: identity(claim, existing.definition.clone()),
        is_overwritten: origin == Some(Origin::Overwritten) || sink.wishes(&spec).overwrite,
        may_write,
        may_refuse_rows: existing.has_constraints || existing.columns.iter().any(|column| column.name.contains('.')),
        mapping: Mapping::new(design, &existing).await?,
        sorting_key: existing.sorting_key,
        inserter: Default::default(),
        spec,
    })
}

async fn claim_and_alter(design: &Design<'_>, before: &[SpecColumn]) -> Result<()> {
    let Design { sink, spec, .. } = *design;
    // One table's view may want another table's name.
    let _alone = sink.defining.lock().await;
    let assessment = design.assess(before).await?;
    assessment.refusal.map_or(Ok(()), Err)?;
    if !sink.ddl && !assessment.statements.is_empty() {
        return Err(ddl_is_off(&assessment.statements));
    }
    sink.engine.require_one_shard(&sink.client).await?;
    sink.create_own_tables().await?;
    // The claim comes first, so that a crash cannot leave a new table under the old one's identity.
    match assessment.claim {
        Ok(claim) if sink.wishes(spec).overwrite && claim.origin.yields_to_overwrite() => {
            sink.store_claim(spec, &Claim { origin: Origin::Overwritten, ..claim }).await?;
        }
        Ok(_) => {}
        Err(origin) => sink.store_claim(spec, &sink.claimant().claim(spec, origin)).await?,
    }
    for statement in assessment.statements.iter().chain(assessment.view.iter().flatten().filter(|_| sink.ddl)) {
        tracing::debug!(table = %spec.name(), statement, "changing the target");
        // Opening the table again would only meet the same refusal.
        let lasting =
            |error: Error| if error.class == Class::Changed { error.classed(Class::NeedsPerson) } else { error };
        sink.client.run(statement).await.map_err(|failure| ddl_failed(lasting(failure.error), statement))?;
    }
    Ok(())
}
