//! Removing what a pipeline has added to the target. No statement here touches a user's rows.

use rowtide_pipeline::{Result, VERSION_COLUMN};
use rowtide_schemas::TableName;

use super::place::labelled;
use super::row_key::drop_row_key;
use super::table_lock::GROUPED;
use super::{SqlSink, group, rehearsals};
use crate::claim::shared_with_namesake;
use crate::sql::{Execution, Session, existing, removal, run_removal};

pub(super) async fn remove(sink: &SqlSink, execution: Execution) -> Result<Vec<String>> {
    let session = &mut sink.pool.session().await?;
    let (facts, pipeline) = (session.facts.clone(), session.dialect().text(&sink.pipeline));
    let mut statements = Vec::new();
    let has_claims = !existing(session, &["_rowtide_targets"]).await?.is_empty();
    let state_id = sink.state_id.lock().clone();
    if let Some(own) = state_id.filter(|_| has_claims) {
        let own = facts.dialect.text(&format!("{own}:%"));
        let of_namesake = format!(
            "SELECT 1 FROM _rowtide_targets WHERE pipeline = {pipeline} AND instance LIKE '%:%' \
             AND instance NOT LIKE {own} LIMIT 1"
        );
        if !session.run(of_namesake).await?.rows.is_empty() {
            return Err(shared_with_namesake());
        }
    }
    // First, so that no reader relies on a group while its tables are altered.
    statements.extend(removal(session, &sink.pipeline, "_rowtide_groups", &[], sink.ddl).await?);
    statements.extend(removal(session, &sink.pipeline, rehearsals::TABLE, &[], sink.ddl).await?);
    if sink.ddl && has_claims {
        statements.extend(own_columns(sink, session, &format!("pipeline = {pipeline}")).await?);
    }
    let tombstones =
        ("_rowtide_tombstones", format!("target_id IN (SELECT id FROM _rowtide_targets WHERE pipeline = {pipeline})"));
    statements.extend(removal(session, &sink.pipeline, "_rowtide_targets", &[tombstones], sink.ddl).await?);
    run_removal(session, statements, execution).await
}

pub(super) async fn remove_table(sink: &SqlSink, table: &TableName, execution: Execution) -> Result<Vec<String>> {
    let session = &mut sink.pool.session().await?;
    if existing(session, &["_rowtide_targets"]).await?.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect();
    let text = |text: &str| dialect.text(text);
    let mut claims = format!("pipeline = {} AND source_table = {}", text(&sink.pipeline), text(&table.to_string()));
    if let Some(state) = sink.state_id.lock().as_ref() {
        claims += &format!(" AND (instance LIKE {} OR instance NOT LIKE '%:%')", text(&format!("{state}:%")));
    }
    let mut statements = Vec::new();
    for claim in session
        .run(format!("SELECT table_name FROM _rowtide_targets WHERE {claims} AND sealed = {GROUPED}"))
        .await?
        .rows
    {
        statements.extend(group::withdrawals(session, &sink.pipeline, &claim.text(0)).await?);
    }
    if sink.ddl {
        statements.extend(own_columns(sink, session, &claims).await?);
    }
    statements.push(format!(
        "DELETE FROM _rowtide_tombstones WHERE target_id IN (SELECT id FROM _rowtide_targets WHERE {claims});"
    ));
    statements.push(format!("DELETE FROM _rowtide_targets WHERE {claims};"));
    run_removal(session, statements, execution).await
}

/// The statements that drop rowtide's columns from the tables of these `claims`. A table that others merge their rows
/// into keeps them.
async fn own_columns(sink: &SqlSink, session: &mut Session, claims: &str) -> Result<Vec<String>> {
    let facts = session.facts.clone();
    let alone = format!(
        "SELECT table_name FROM _rowtide_targets GROUP BY table_name HAVING MIN(CASE WHEN {claims} THEN 1 ELSE 0 END) = 1 \
         ORDER BY 1"
    );
    let mut drops = Vec::new();
    for place in session.run(alone).await?.rows.iter().map(|row| labelled(&facts, &row.text(0))) {
        let found = sink.flavor.inspect(session, &place).await?;
        if let Some(found) = found.filter(|table| table.column(facts.dialect, VERSION_COLUMN).is_some()) {
            let table = facts.dialect.table(&place);
            // A child can drop the column only after its parents, and may have lost it with theirs.
            let if_left = if found.ancestors > 0 { "IF EXISTS " } else { "" };
            let drop = format!("ALTER TABLE {table} DROP COLUMN {if_left}{VERSION_COLUMN};");
            let row_key = drop_row_key(sink.flavor, facts.dialect, &table, &found);
            drops.extend(row_key.into_iter().chain([found.altering(drop)]).map(|drop| (found.ancestors, drop)));
        }
    }
    drops.sort_by_key(|(ancestors, _)| *ancestors);
    Ok(drops.into_iter().map(|(_, drop)| drop).collect())
}
