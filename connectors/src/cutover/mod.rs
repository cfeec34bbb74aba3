//! The DDL that turns a copy into an application's database.
//!
//! Both servers' `definition`s are read. `plan` finds the `step`s that the target lacks, with `translate` between kinds of
//! server, and `trial` proves them. As only what is lacking is planned, all of it can be run again.

mod columns;
mod constraints;
mod copies;
mod counters;
mod definition;
mod flavor;
mod indexes;
mod plan;
mod step;
mod translate;
mod trial;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rowtide_pipeline::{Class, Error, Framework, Migration, Result, TableSpec};
use rowtide_schemas::TableName;

pub(crate) use self::definition::*;
pub(crate) use self::flavor::*;
use self::plan::Side;
pub(crate) use self::plan::{Copied, NO_COUNTERPART, Plan};
pub(crate) use self::step::{Sql, Stage, Step, Way};
use self::trial::{Halt, Outcome, Trial};
use crate::address::Scheme;
use crate::servers::Server;
use crate::sink::{Names, SqlSink, StatePlace};
use crate::sql::{Pool, Session, Usage};
use crate::{Address, Options, driver};

/// One transaction over more tables could outgrow the server's room for locks.
const MOST_TABLES_AT_ONCE: usize = 400;
/// No table has this name. Under it a rehearsal's checksums are those of the definitions that were prepared.
const PREPARED: TableName = TableName { schema: String::new(), name: String::new() };
/// For a statement that has waited for a lock in vain.
const ATTEMPTS: u32 = 4;

/// What a trial is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Occasion {
    /// Under live writes.
    Rehearsal,
    /// Under live writes, of the steps that a table can have while it is synced. They are then applied.
    Preparation,
    /// The writes have stopped. The statements are printed, and also applied if `applies`.
    Outage { applies: bool },
}

pub struct Cutover {
    pool: Pool,
    sink: SqlSink,
    flavor: &'static dyn CutoverFlavor,
    options: Options,
    tables: Vec<Copied>,
    steps: Vec<Step>,
    /// Those that are known before any trial.
    leftovers: Vec<String>,
    outcome: Outcome,
    /// Why the statements were not tried, if this user may not run them.
    denial: Option<Error>,
    /// Its transaction has run the statements.
    uncommitted: Option<Session>,
}

fn server_of(address: &Address) -> Result<&'static Server> {
    match address.scheme {
        Scheme::Sql(server) => Ok(server),
        Scheme::ClickHouse => Err(crate::clickhouse::no_cutover()),
        Scheme::Kafka => Err(Error::usage("Kafka has no tables to cut over to", "Leave that flag out")),
    }
}

async fn read_side(server: &'static Server, session: &mut Session) -> Result<Side> {
    let schema = server.cutover.read_schema(session).await?;
    let (dialect, schema_name) = (session.dialect(), session.facts.schema.clone());
    Ok(Side { dialect, flavor: server.cutover, sink: server.sink, schema_name, schema })
}

impl Cutover {
    /// Refuses a target that no application can move to. Kafka may lead to one that it can.
    pub fn require_target(target: &Address) -> Result<()> {
        if target.is_kafka() { Ok(()) } else { server_of(target).map(drop) }
    }

    /// Refuses tables outside the target's own schema, whose sequences, indexes and views would be made in the wrong one.
    pub fn require_one_schema(specs: &[Arc<TableSpec>]) -> Result<()> {
        let Some(spec) = specs.iter().find(|spec| spec.target_schema().is_some()) else { return Ok(()) };
        Err(Error::usage(
            format!(
                "a cut-over makes one schema's keys, counters and views, and {} goes to {}",
                spec.name(),
                spec.dotted_target()
            ),
            "Give that schema a pipeline whose two URLs lead to it, or leave its tables out with --exclude",
        ))
    }

    /// Reads both servers, and changes neither.
    pub async fn plan(source: &Address, target: &Address, options: &Options, specs: &[Arc<TableSpec>]) -> Result<Self> {
        Self::require_one_schema(specs)?;
        let (source_server, server) = (server_of(source)?, server_of(target)?);
        let pool = Pool::new(driver(target, Usage::Target)?, 1, options);
        let source_pool = Pool::new(driver(source, Usage::Source)?, 1, options);
        let (mut in_source, mut in_target) = tokio::try_join!(source_pool.session(), pool.session())?;
        let sides = tokio::try_join!(read_side(source_server, &mut in_source), read_side(server, &mut in_target))?;

        let sink = SqlSink::new(server.sink, pool.clone(), StatePlace::InTarget, options);
        let framework = Framework::of(specs.iter().map(|spec| spec.name()));
        let mut tables = Vec::new();
        for (position, spec) in specs.iter().enumerate() {
            let of_source = async {
                if spec.source.is_view {
                    Ok(Default::default())
                } else {
                    sides.0.flavor.read_table(&mut in_source, spec.name()).await
                }
            };
            let of_target = async {
                let table = sink.target_table(&mut in_target, spec, framework).await?;
                Ok((server.cutover.read_table(&mut in_target, &table.names.place).await?, table))
            };
            let (source, (target, table)) =
                tokio::try_join!(of_source, of_target).map_err(|error| error.about(spec.name()))?;
            tables.push(Copied { position, dialect: sides.1.dialect, table, source, target });
        }
        let Plan { steps, mut leftovers, .. } = Plan::make(&sides.0, &sides.1, &tables, framework);
        drop(in_target);
        let prepared = sink.kept_checksums(&PREPARED).await?;
        for table in
            tables.iter().filter(|table| prepared.contains(&table.marks()[0]) && !prepared.contains(&table.marks()[1]))
        {
            leftovers.push(format!(
                "{}: what has changed in its definition since `finish --prepare`: the target keeps the defaults, checks and \
                 indexes that it got then, so compare them with the source's",
                table.spec.name()
            ));
        }
        let (flavor, options, outcome) = (server.cutover, options.clone(), Outcome::default());
        Ok(Self { pool, sink, flavor, options, tables, steps, leftovers, outcome, denial: None, uncommitted: None })
    }

    fn is_one_transaction(&self) -> bool {
        let altered: BTreeSet<_> = self.steps.iter().filter_map(|step| step.table).collect();
        self.flavor.manner().has_transactional_ddl && altered.len() <= MOST_TABLES_AT_ONCE
    }

    /// Finds out which statements run. Nothing lasts of it, unless [`apply`](Self::apply) follows.
    pub async fn try_out(&mut self, occasion: Occasion) -> Result<()> {
        if occasion == Occasion::Preparation {
            self.steps.retain(|step| step.is_early);
        }
        if !self.options.ddl {
            self.denial = Some(Error::usage("DDL is switched off", "Have an administrator run the statements"));
        }
        for attempt in 1.. {
            match self.attempt(occasion).await {
                Ok(()) => break,
                Err(Halt::Denied(error)) => self.denial = Some(error),
                Err(Halt::Failed(error)) if error.class == Class::Transient && attempt < ATTEMPTS => {
                    tracing::warn!(%error, "trying the statements again");
                }
                Err(Halt::Failed(error)) => return Err(error),
            }
        }
        Ok(())
    }

    async fn attempt(&mut self, occasion: Occasion) -> Result<(), Halt> {
        let mut session = self.pool.session().await?;
        session.lift_time_limit();
        let is_one_transaction = self.is_one_transaction();
        let [settings, _] = self.flavor.settings(&session.facts, true);
        let is_live = !matches!(occasion, Occasion::Outage { .. });
        let runs_on_rows = is_one_transaction && self.denial.is_none();
        let mut trial =
            Trial { session: &mut session, tables: &self.tables, is_live, runs_on_rows, outcome: Outcome::default() };
        let mut steps = trial.screen(&self.steps).await?;
        // A rule that is broken would keep the sync from writing those rows.
        steps.retain(|step| step.is_early || occasion != Occasion::Preparation);
        if runs_on_rows {
            trial.outcome.time = Duration::ZERO;
            trial.session.begin(&[settings.concat(), "SELECT 1".into()].concat()).await?;
            trial.in_transaction(steps).await?;
        } else if self.denial.is_none() && !self.flavor.manner().has_transactional_ddl {
            trial.session.run(settings.concat()).await?;
            trial.on_copies(&steps, &self.options.pipeline).await?;
        } else {
            let why =
                self.denial.as_ref().map_or("they alter too many tables for one transaction", |error| &error.cause);
            trial.outcome.notes.push(format!("The rows suit these statements, but they were not tried: {why}."));
            trial.take_on_trust(&steps);
        }
        self.outcome = trial.outcome;
        let applies = matches!(occasion, Occasion::Preparation | Occasion::Outage { applies: true });
        // The seal could not be written beside an open transaction that has the whole database.
        let can_wait = !server_of(self.pool.address())?.sink.behaviour().index_build_blocks_database;
        if runs_on_rows && applies && can_wait && self.outcome.obstacles.is_empty() {
            self.uncommitted = Some(session);
        } else if runs_on_rows {
            session.rollback().await?;
        }
        Ok(())
    }

    /// Fails if the trial has shown that this user may not run the statements.
    pub fn require_privileges(&self) -> Result<()> {
        let next_step = "Leave the flag out, and have an administrator run the statements that are printed";
        let denial = self.denial.clone().filter(|_| !self.outcome.statements.is_empty());
        denial.map_or(Ok(()), |error| {
            Err(error.classed(Class::Refused).about("cannot apply the statements").next(next_step))
        })
    }

    /// Runs what [`try_out`](Self::try_out) has chosen.
    pub async fn apply(&mut self) -> Result<()> {
        self.require_privileges()?;
        if let Some(mut session) = self.uncommitted.take() {
            return Ok(session.commit().await?);
        }
        let [settings, _] = self.flavor.settings(self.pool.facts().await?, true);
        for statement in &self.outcome.statements {
            for attempt in 1.. {
                let mut session = self.pool.session().await?;
                session.lift_time_limit();
                match session.run(format!("{}{statement}", settings.concat())).await {
                    Ok(_) => break,
                    Err(failure) if failure.error.class == Class::Transient && attempt < ATTEMPTS => {}
                    Err(failure) => return Err(failure.error.classed(Class::Refused).about(statement)),
                }
            }
        }
        Ok(())
    }

    /// Applies a [`Preparation`](Occasion::Preparation), and notes for which definitions that was.
    pub async fn prepare(&mut self) -> Result<()> {
        self.apply().await?;
        let mut prepared = self.sink.kept_checksums(&PREPARED).await?;
        for table in self.tables.iter().filter(|table| self.steps.iter().any(|step| step.table == Some(table.position)))
        {
            let [of_name, of_definition] = table.marks();
            if !prepared.contains(&of_name) {
                prepared.extend([of_name, of_definition]);
            }
        }
        self.sink.keep_checksums(&PREPARED, &prepared).await.map(drop)
    }

    /// The statements, with the settings that they need. Empty if nothing is left to do.
    pub async fn script(&self) -> Result<Vec<String>> {
        if self.outcome.statements.is_empty() {
            return Ok(Vec::new());
        }
        let is_one_transaction = self.is_one_transaction();
        let [before, after] = self.flavor.settings(self.pool.facts().await?, is_one_transaction);
        let [begin, commit] =
            ["BEGIN;", "COMMIT;"].map(|word| Vec::from_iter(is_one_transaction.then(|| word.to_owned())));
        Ok([begin, before, self.outcome.statements.clone(), after, commit].concat())
    }

    /// Sentences that each name something of the source's which is not carried over, or not wholly.
    pub fn leftovers(&self) -> Vec<String> {
        let all: BTreeSet<_> = self.leftovers.iter().chain(&self.outcome.leftovers).cloned().collect();
        all.into_iter().collect()
    }

    /// Reasons not to cut over.
    pub fn obstacles(&self) -> &[String] {
        &self.outcome.obstacles
    }

    pub fn notes(&self) -> &[String] {
        &self.outcome.notes
    }

    /// How long the statements will take, by their trial.
    pub fn duration(&self) -> Duration {
        self.outcome.time
    }

    /// Each table with its name in `target`, and those of its columns by position in its spec.
    pub async fn target_names(
        target: &Address,
        options: &Options,
        specs: &[Arc<TableSpec>],
    ) -> Result<Vec<(Arc<TableSpec>, String, Vec<String>)>> {
        let pool = Pool::new(driver(target, Usage::Target)?, 1, options);
        let sink = SqlSink::new(server_of(target)?.sink, pool.clone(), StatePlace::InTarget, options);
        let facts = pool.facts().await?;
        specs
            .iter()
            .map(|spec| Names::of(&sink, facts, spec).map(|names| (spec.clone(), names.table, names.columns)))
            .collect()
    }
}
