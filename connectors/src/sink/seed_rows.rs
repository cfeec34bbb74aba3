//! Emptying the tables that are about to be overwritten, and that hold only what an application's migrations put there.
//!
//! A table keeps its rows if they are many, if it has columns that no source fills, or if a table that keeps its rows
//! refers to it. A comparison then removes those that the source lacks.

use std::sync::Arc;

use rowtide_pipeline::{Class, Error, Result, TableSpec, VERSION_COLUMN};

use super::assessment::assess;
use super::{Deferral, Names, SqlSink, cross_writes};
use crate::claim::Origin;
use crate::sql::{Session, existing, list};

const MOST_SEED_ROWS: u64 = 10_000;

pub(super) async fn remove(sink: &SqlSink, tables: &[Arc<TableSpec>]) -> Result<()> {
    let session = &mut sink.pool.session().await?;
    let overwritten = sink.overwritten(session, tables).await?;
    if overwritten.is_empty() {
        return Ok(());
    }
    let claims_before = claims(session).await?;
    let mut seeded = Vec::new();
    for (spec, names) in overwritten {
        match may_be_emptied(sink, session, spec, &names).await {
            Err(error) if !error.is_about_one_table() => return Err(error),
            Ok(true) => seeded.push(names),
            // Opening the table reports what is wrong with it.
            Ok(false) | Err(_) => {}
        }
    }
    if seeded.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = seeded.iter().map(|names| names.place.clone()).collect();
    let mut references = Vec::new();
    for reference in sink.flavor.references(session, &names).await? {
        let rows = session.run_if_allowed(&format!("SELECT 1 FROM {} LIMIT 1", reference.child)).await?;
        references.extend(rows.is_none_or(|rows| !rows.is_empty()).then_some(reference));
    }
    while let Some(from_outside) =
        references.iter().position(|link| seeded.iter().all(|names| names.quoted != link.child))
    {
        let parent = references.swap_remove(from_outside).parent;
        seeded.retain(|names| names.place != parent);
    }
    if seeded.is_empty() {
        return Ok(());
    }

    let deletes: Vec<_> = seeded.iter().map(|names| format!("DELETE FROM {}", names.quoted)).collect();
    let statements = match sink.flavor.behaviour().deferral {
        Deferral::OneStatement => {
            format!(
                "WITH {} SELECT 1",
                list(deletes.iter().enumerate().map(|(n, delete)| format!("d{n} AS ({delete})")))
            )
        }
        Deferral::Switch { off, on } => format!("{off}; {}; {on}", deletes.join("; ")),
        Deferral::Needless => deletes.join("; "),
    };
    let tables = list(seeded.iter().map(|names| &names.table));
    session.lift_time_limit();
    match session.begin(&statements).await {
        Err(error) if error.class != Class::Transient => {
            tracing::warn!(tables, %error, "the seed rows were not removed")
        }
        outcome => {
            outcome?;
            // A table is claimed before it gets its first row. So with no new claim, these were all seed rows.
            if claims(session).await? != claims_before {
                return Err(Error::new(Class::Transient, "another process has begun to overwrite the tables"));
            }
            session.commit().await?;
            tracing::info!(tables, "emptied these tables, to overwrite them");
        }
    }
    Ok(())
}

async fn claims(session: &mut Session) -> Result<Vec<String>> {
    if existing(session, &["_rowtide_targets"]).await?.is_empty() {
        return Ok(Vec::new());
    }
    Ok(session
        .run("SELECT instance FROM _rowtide_targets ORDER BY 1")
        .await?
        .rows
        .iter()
        .map(|row| row.text(0))
        .collect())
}

async fn may_be_emptied(sink: &SqlSink, session: &mut Session, spec: &TableSpec, names: &Names) -> Result<bool> {
    let dialect = session.dialect();
    let Some(existing) = sink.flavor.inspect(session, &names.place).await? else { return Ok(false) };
    let is_fed = |name: &str| name == VERSION_COLUMN || names.columns.iter().any(|fed| dialect.same_column(fed, name));
    let has_own_columns = existing.columns.iter().any(|found| !found.generated && !is_fed(&found.column.name));
    if has_own_columns || !spec.constants.is_empty() || existing.family.is_some() || existing.unsafe_kind.is_some() {
        return Ok(false);
    }
    let count = format!("SELECT COUNT(*) FROM (SELECT 1 FROM {} LIMIT {}) few", names.quoted, MOST_SEED_ROWS + 1);
    let rows: u64 = session.run(count).await?.only_row()?.number(0)?;
    if spec.is_keyless() {
        cross_writes::refuse(sink, session, names).await?;
        // Rows that rowtide has not numbered cannot be found again, however many they are.
        let missing = names.columns.iter().filter(|name| existing.column(dialect, name).is_none());
        return Ok(rows > 0 && sink.ddl && missing.eq(&names.key));
    }
    if !(1..=MOST_SEED_ROWS).contains(&rows) {
        return Ok(false);
    }
    let assessment = assess(sink, session, spec, names, &[]).await?;
    Ok(assessment.claim.err() == Some(Origin::Overwritten) && (sink.ddl || assessment.statements.is_empty()))
}
