//! Opening a target table. Its owner first claims it and runs the DDL that is due.

use std::sync::Arc;

use rowtide_pipeline::{Access, Class, Error, Result, TableSpec};

use super::SqlSink;
use super::assessment::{Assessment, assess, require_safe};
use super::evolve::TableDesign;
use super::mapping::{Mapping, Names};
use super::table::{ReadBack, SqlTable, definition_of};
use super::table_lock::{self, TableLock};
use super::upsert::Upsert;
use crate::claim::{Claim, Origin, identity, not_set_up};
use crate::sql::{Session, create_missing};
use crate::target_errors::{ddl_failed, ddl_is_off};

pub(super) async fn open(sink: &SqlSink, spec: Arc<TableSpec>, access: Access<'_>) -> Result<SqlTable> {
    let session = &mut sink.pool.session().await?;
    let (dialect, names) = (session.dialect(), Names::of(sink, &session.facts, &spec)?);
    let lock = TableLock::new(&names.label, &spec);
    let has_like_types = sink.flavor.defines_types_alike(session, &spec).await?;
    let (mut claim, mut unchanged) = (None, None);
    if let Access::Own { before } = access {
        let assessment = assess(sink, session, &spec, &names, before).await?;
        claim = Some(claim_and_alter(sink, session, &spec, &lock, &assessment).await?);
        // Which children are a parent's own depends on the claims, whose table may only now exist.
        unchanged =
            assessment.existing.filter(|existing| assessment.statements.is_empty() && existing.family.is_none());
    }
    let existing = match unchanged {
        Some(existing) => existing,
        None => sink.require_table(session, &names).await?,
    };
    let design = TableDesign::new(sink.flavor, &session.facts, &spec, &names, Some(&existing))?;
    design.require_key(&existing)?;
    let claim = match claim {
        Some(claim) => Some(claim),
        None => lock.claim(session).await?.filter(|claim| claim.pipeline == sink.pipeline),
    };
    let mapping = Mapping::new(sink.flavor, dialect, &spec, &names, &existing)?;
    let origin = claim.as_ref().map(|claim| claim.origin);
    let is_overwritten = origin == Some(Origin::Overwritten) || sink.intent(&spec).overwrite;
    if !matches!(access, Access::Read) {
        require_safe(sink.flavor, dialect, &spec, &names, &existing, is_overwritten)?;
        if claim.is_none() || mapping.version.is_none() && mapping.own_version.is_none() {
            return Err(not_set_up());
        }
    }
    let indexes =
        if sink.ddl && origin == Some(Origin::Created) { design.indexes(Some(&existing)) } else { Vec::new() };
    let read_back = match origin {
        _ if existing.is_intercepted() || !has_like_types => ReadBack::Always,
        _ if matches!(access, Access::Read) || sink.flavor.sees_triggers(session, &names.place).await? => {
            ReadBack::Never
        }
        Some(Origin::Created) => ReadBack::AfterBackfill,
        _ => ReadBack::Always,
    };
    let identity = identity(claim, definition_of(&existing.signature));
    Ok(SqlTable {
        sink: sink.clone(),
        upsert: Upsert::new(&session.facts, &mapping, &existing, &names.key),
        spec,
        mapping,
        lock,
        identity,
        is_overwritten,
        name: names.place,
        indexes,
        bulk_backoff: Default::default(),
        has_warned: Default::default(),
        read_back,
        has_collided: Default::default(),
        collisions: Default::default(),
        group_references: None,
        ignores_foreign_keys: Default::default(),
        local_lock: Default::default(),
        index_build: Default::default(),
    })
}

async fn claim_and_alter(
    sink: &SqlSink,
    session: &mut Session,
    spec: &TableSpec,
    lock: &TableLock,
    assessment: &Assessment,
) -> Result<Claim> {
    assessment.refusal.clone().map_or(Ok(()), Err)?;
    if !sink.ddl && !assessment.statements.is_empty() {
        return Err(ddl_is_off(&assessment.statements));
    }
    let own_tables = table_lock::definitions(session.dialect());
    sink.own_tables.get_or_try_init(|| create_missing(session, &own_tables, sink.ddl)).await?;
    if let Some(claim) = lock.claim(session).await?.filter(|claim| claim.is_grouped) {
        let is_unchanged = assessment.claim.is_ok() && assessment.statements.is_empty();
        sink.leave_group(session, &claim.pipeline, lock, is_unchanged).await?;
    }
    // The claim comes first, so that a crash cannot leave a new table under the old one's identity.
    let claim = match &assessment.claim {
        Ok(claim) if sink.intent(spec).overwrite && claim.origin.yields_to_overwrite() => {
            lock.set_origin(session, Origin::Overwritten).await?;
            Claim { origin: Origin::Overwritten, ..claim.clone() }
        }
        Ok(claim) => claim.clone(),
        Err(origin) => lock.take(session, sink, spec, *origin).await.map_err(raced)?,
    };
    for statement in &assessment.statements {
        tracing::debug!(table = %spec.name(), statement, "changing the target");
        sink.flavor.define(session, statement).await.map_err(|error| ddl_failed(error, statement))?;
    }
    Ok(claim)
}

/// Another process has claimed the table at the same moment.
fn raced(error: Error) -> Error {
    if error.class == Class::Row { error.classed(Class::Changed) } else { error }
}
