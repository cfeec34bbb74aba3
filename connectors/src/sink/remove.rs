//! Removing what a pipeline has added to the target. No statement here touches a user's rows.

use rowtide_pipeline::{Class, Error, Result, VERSION_COLUMN};

use super::row_key::drop_row_key;
use super::{SqlSink, rehearsals};
use crate::sql::{Execution, existing, removal, run_removal};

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
            let cause = "a pipeline of the same name, but with another --state, writes to this target";
            return Err(Error::new(Class::Refused, cause).next("Give that pipeline's --state, or leave its tables be"));
        }
    }
    // First, so that no reader relies on a group while its tables are altered.
    statements.extend(removal(session, &sink.pipeline, "_rowtide_groups", &[], sink.ddl).await?);
    statements.extend(removal(session, &sink.pipeline, rehearsals::TABLE, &[], sink.ddl).await?);
    if sink.ddl && has_claims {
        // A table that other pipelines merge their rows into keeps its version column.
        let alone = format!(
            "SELECT table_name FROM _rowtide_targets GROUP BY table_name HAVING MIN(pipeline) = {pipeline} \
             AND MAX(pipeline) = {pipeline} ORDER BY 1"
        );
        let mut drops = Vec::new();
        for name in session.run(alone).await?.rows.iter().map(|row| row.text(0)) {
            let found = sink.flavor.inspect(session, &name).await?;
            if let Some(found) = found.filter(|table| table.column(facts.dialect, VERSION_COLUMN).is_some()) {
                let table = facts.dialect.name(&facts.schema).dot(&facts.dialect.name(&name));
                // A child can drop the column only after its parents, and may have lost it with theirs.
                let if_left = if found.ancestors > 0 { "IF EXISTS " } else { "" };
                let drop = format!("ALTER TABLE {table} DROP COLUMN {if_left}{VERSION_COLUMN};");
                let row_key = drop_row_key(sink.flavor, facts.dialect, &table, &found);
                drops.extend(row_key.into_iter().chain([found.altering(drop)]).map(|drop| (found.ancestors, drop)));
            }
        }
        drops.sort_by_key(|(ancestors, _)| *ancestors);
        statements.extend(drops.into_iter().map(|(_, drop)| drop));
    }
    let tombstones =
        ("_rowtide_tombstones", format!("target_id IN (SELECT id FROM _rowtide_targets WHERE pipeline = {pipeline})"));
    statements.extend(removal(session, &sink.pipeline, "_rowtide_targets", &[tombstones], sink.ddl).await?);
    run_removal(session, statements, execution).await
}
