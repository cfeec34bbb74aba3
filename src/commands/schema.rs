//! `rowtide schema`. What it prints runs as it is on one server; the other servers' statements are comments.

use clap::{Args, ValueEnum};
use rowtide_pipeline::{Engine, Finding, Planned, Result, Severity, SourceNeed, TargetPlan};
use serde::Serialize;

use crate::app::{App, Patience};
use crate::cli::{Consistency, Format, Tuning};
use crate::exit::Exit;
use crate::terminal::{Report, sql_comment};

#[derive(Args)]
pub struct Schema {
    /// The server that the output will be run on
    #[arg(long = "for", value_name = "SERVER", default_value = "target", ignore_case = true)]
    server: Server,
    #[command(flatten)]
    pub consistency: Consistency,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Server {
    Target,
    Source,
    State,
}

#[derive(Serialize)]
struct Script {
    #[serde(skip)]
    server: Server,
    target: Vec<String>,
    source: Vec<String>,
    /// Empty if the state is kept in the target, unless it was asked for.
    state: Vec<String>,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    table: String,
    #[serde(flatten)]
    finding: Finding,
}

impl Schema {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        let engine = app.engine(Patience::Report).await?;
        let mut script = Script {
            server: self.server,
            target: Vec::new(),
            source: Vec::new(),
            state: Vec::new(),
            problems: Vec::new(),
        };
        match self.server {
            Server::State => script.state = engine.servers.store.setup().await?,
            Server::Source => script.add_source(&engine, &engine.plan_over(Vec::new()).await?).await?,
            Server::Target => {
                let mut planned = engine.plan().await?;
                engine.refuse_shared_targets(&mut planned).await?;
                let holds_state =
                    if app.config.separate_state()?.is_some() { &mut script.state } else { &mut script.target };
                *holds_state = engine.servers.store.setup().await?;
                script.add_source(&engine, &planned).await?;
                script.add_target(&engine, &planned).await?;
            }
        }
        for Problem { table, finding } in &script.problems {
            tracing::error!(table, error = finding.message, fix = finding.fix, "this table cannot be synced as it is");
        }
        script.print(self.format).map(|()| Exit::complete_if(script.problems.is_empty()))
    }
}

impl Script {
    async fn add_source(&mut self, engine: &Engine, planned: &[Planned]) -> Result<()> {
        for table in planned {
            let spec = match &table.spec {
                Ok(spec) => spec,
                Err(error) => {
                    self.problems.push(Problem { table: table.name.to_string(), finding: error.clone().into() });
                    continue;
                }
            };
            let lacks_index = !spec.source.is_view
                && !engine.wants_log(spec).await?
                && spec.cursor.as_ref().is_some_and(|cursor| !cursor.indexed);
            let lacks_log = spec.delete_log.as_ref().is_some_and(|log| log.spec.is_none());
            let needs =
                [(SourceNeed::CursorIndex, lacks_index), (SourceNeed::DeleteLog, lacks_log), (SourceNeed::Grant, true)];
            for (need, _) in needs.into_iter().filter(|(_, applies)| *applies) {
                self.source.extend(engine.servers.source.setup(spec, need).await?);
            }
            if let Some(log) = spec.delete_log.as_ref().and_then(|log| log.spec.as_ref()) {
                self.source.extend(engine.servers.source.setup(log, SourceNeed::Grant).await?);
            }
        }
        self.source.extend(engine.log_setup(planned).await?);
        Ok(())
    }

    async fn add_target(&mut self, engine: &Engine, planned: &[Planned]) -> Result<()> {
        self.target.extend(engine.servers.sink.setup().await?);
        if let Some(groups) = engine.servers.sink.groups().filter(|_| engine.settings.has_groups()) {
            self.target.extend(groups.setup().await?);
        }
        for table in planned {
            let Ok(spec) = &table.spec else { continue };
            let before = table.stored.as_ref().map(|stored| stored.state.former_columns(&spec.source));
            let plan = match engine.servers.sink.plan(spec, &before.unwrap_or_default()).await {
                Err(error) if error.is_about_one_table() => {
                    TargetPlan { findings: vec![error.into()], ..TargetPlan::default() }
                }
                plan => plan?,
            };
            self.target.extend(plan.statements.into_iter().chain(plan.indexes));
            let errors = plan.findings.into_iter().filter(|finding| finding.severity == Severity::Error);
            self.problems.extend(errors.map(|finding| Problem { table: table.name.to_string(), finding }));
        }
        self.target.extend(engine.servers.sink.grants().await?);
        Ok(())
    }
}

impl Report for Script {
    fn lines(&self) -> Vec<String> {
        let problem = |Problem { table, finding }: &Problem| {
            let fix = finding.fix.as_deref().unwrap_or_default();
            sql_comment(&format!("{table} cannot be synced as it is: {}. {fix}", finding.message))
        };
        let mut lines: Vec<_> = self.problems.iter().map(problem).collect();
        let parts = [
            (Server::Source, "source", &self.source),
            (Server::State, "state", &self.state),
            (Server::Target, "target", &self.target),
        ];
        for (server, name, statements) in parts.into_iter().filter(|(.., statements)| !statements.is_empty()) {
            if server == self.server {
                lines.push(format!("-- On the {name} database:"));
                lines.extend(statements.iter().cloned());
            } else {
                lines.push(format!("-- On the {name} database (`rowtide schema --for {name}` prints these alone):"));
                lines.extend(statements.iter().map(|statement| sql_comment(statement)));
            }
            lines.push(String::new());
        }
        lines
    }
}
