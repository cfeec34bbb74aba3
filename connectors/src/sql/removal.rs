//! Taking one pipeline out of rowtide's own tables.

use rowtide_pipeline::Result;

use super::{Session, existing};

/// Statements that remove the pipeline from `root`, whose rows name their pipeline, and from `others`,
/// each given with the condition that picks its rows. The last pipeline takes the tables with it.
pub(crate) async fn removal(
    session: &mut Session,
    pipeline: &str,
    root: &str,
    others: &[(&str, String)],
    ddl: bool,
) -> Result<Vec<String>> {
    if existing(session, &[root]).await?.is_empty() {
        return Ok(Vec::new());
    }
    let pipeline = session.dialect().text(pipeline);
    let is_last =
        ddl && session.run(format!("SELECT 1 FROM {root} WHERE pipeline <> {pipeline} LIMIT 1")).await?.rows.is_empty();
    // The root last, so that a removal which was cut short can be run again.
    let tables = others.iter().cloned().chain([(root, format!("pipeline = {pipeline}"))]);
    let found = existing(session, &others.iter().map(|(name, _)| *name).chain([root]).collect::<Vec<_>>()).await?;
    let statement = |(name, rows)| {
        if is_last { format!("DROP TABLE {name};") } else { format!("DELETE FROM {name} WHERE {rows};") }
    };
    Ok(tables.filter(|(name, _)| found.iter().any(|found| found == name)).map(statement).collect())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Execution {
    DryRun,
    Run,
}

impl Execution {
    pub fn run_if(wanted: bool) -> Self {
        if wanted { Self::Run } else { Self::DryRun }
    }
}

/// Gives the statements back, after running them unless this is a dry run.
pub(crate) async fn run_removal(
    session: &mut Session,
    statements: Vec<String>,
    execution: Execution,
) -> Result<Vec<String>> {
    session.lift_time_limit();
    for statement in statements.iter().filter(|_| execution == Execution::Run) {
        session.run(statement).await?;
    }
    Ok(statements)
}
