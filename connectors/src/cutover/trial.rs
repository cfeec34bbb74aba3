//! Proves that each step will run, and chooses its way.
//!
//! Queries show whether the rows satisfy a step's rule. Then the server is given the step itself: in a transaction on
//! the real tables if it can roll DDL back, and else on copies of them (`copies.rs`).

use std::time::Duration;

use rowtide_pipeline::{Class, Error, Result};
use tokio::time::{Instant, sleep};

use super::plan::Copied;
use super::step::{Breach, Rule, Sql, Stage, Step, Way};
use crate::sql::{Condition, Failure, Fault, Session, TextRow, list};

/// Under live writes, a row that breaks a rule gets this long to be joined by the others of its transaction.
const SETTLE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const LONGEST_VALUE: usize = 60;

pub(super) struct Trial<'a> {
    pub session: &'a mut Session,
    pub tables: &'a [Copied],
    /// The source is still being written, so the target is not in any one state of it.
    pub is_live: bool,
    /// The steps will be run on the real tables.
    pub runs_on_rows: bool,
    pub outcome: Outcome,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub statements: Vec<String>,
    pub leftovers: Vec<String>,
    /// Reasons not to seal.
    pub obstacles: Vec<String>,
    pub notes: Vec<String>,
    /// How long the statements will take, as far as that is known.
    pub time: Duration,
}

/// Why a trial has ended early.
pub(super) enum Halt {
    /// The user may not run the statements, so somebody else will.
    Denied(Error),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.error)
    }
}

impl Trial<'_> {
    fn about(&self, step: &Step, text: &str) -> String {
        match step.table {
            Some(table) => format!("{}: {}: {text}", self.tables[table].spec.name(), step.what),
            None => format!("{}: {text}", step.what),
        }
    }

    pub fn leave(&mut self, step: &Step, why: &str) {
        let sentence = self.about(step, why);
        if step.sets_counter { self.outcome.obstacles.push(sentence) } else { self.outcome.leftovers.push(sentence) }
    }

    pub fn note_caveat(&mut self, step: &Step, way: &Way) {
        self.outcome.leftovers.extend(way.caveat.as_ref().map(|caveat| self.about(step, caveat)));
    }

    /// The steps that are left once each rule has been looked into.
    pub async fn screen(&mut self, steps: &[Step]) -> Result<Vec<Step>> {
        let mut screened = Vec::new();
        for step in steps {
            // The run itself shows more, but under live writes it cannot tell a breach from rows that are on their way.
            let is_due = |rule: &&Rule| !self.runs_on_rows || self.is_live && rule.is_enforced;
            match step.rule.as_ref().filter(is_due) {
                Some(rule) => screened.extend(self.tested(step, rule).await?),
                None => screened.push(step.clone()),
            }
        }
        Ok(screened)
    }

    async fn tested(&mut self, step: &Step, rule: &Rule) -> Result<Option<Step>> {
        let Some(query) = &rule.query else { return Ok(Some(step.clone())) };
        match self.breach_in(query, rule.is_enforced).await {
            Ok(None) => Ok(Some(step.clone())),
            Ok(Some(value)) => Ok(self.after_breach(step, &format!("{} ({value})", rule.complaint))),
            Err(error) if !error.is_about_one_table() => Err(error),
            // It may need a function that an earlier step makes.
            Err(_) if self.runs_on_rows && rule.is_enforced => Ok(Some(step.clone())),
            Err(error) => {
                self.leave(step, &format!("the target cannot test it: {}", error.cause));
                Ok(None)
            }
        }
    }

    async fn breach_in(&mut self, query: &str, may_wait: bool) -> Result<Option<String>> {
        let shown = |row: &TextRow| {
            list(
                row.0
                    .cells()
                    .map(|cell| format!("{:.LONGEST_VALUE$}", String::from_utf8_lossy(cell.unwrap_or(b"NULL")))),
            )
        };
        let began = Instant::now();
        let mut values: Vec<_> = self.session.run(query).await?.rows.iter().map(shown).collect();
        self.outcome.time += began.elapsed();
        let settled = Instant::now() + SETTLE;
        while self.is_live && !values.is_empty() && (may_wait || !self.runs_on_rows) && Instant::now() < settled {
            sleep(LOOK_AGAIN).await;
            let later: Vec<_> = self.session.run(query).await?.rows.iter().map(shown).collect();
            values.retain(|value| later.contains(value));
        }
        Ok(values.into_iter().next())
    }

    /// What is left of a step whose rule the rows break.
    fn after_breach(&mut self, step: &Step, how: &str) -> Option<Step> {
        match step.rule.as_ref().map_or(&Breach::Leave, |rule| &rule.breach) {
            Breach::Use(way) => {
                let caveat = format!("{how}, so {}", way.caveat.as_deref().unwrap_or_default());
                return Some(Step { ways: vec![way.clone().but(caveat)], rule: None, is_early: false, ..step.clone() });
            }
            Breach::Leave => self.leave(step, how),
            Breach::Stop => {
                let remedy =
                    "Make those values differ in the source, or give the column a `type` that keeps them apart";
                self.outcome.obstacles.push(self.about(step, &format!("{how}. {remedy}")));
            }
        }
        None
    }

    /// Takes each step's first way, for a user who may not try it.
    pub fn take_on_trust(&mut self, steps: &[Step]) {
        let chosen: Vec<_> = steps.iter().filter_map(|step| Some((step, step.ways.first()?))).collect();
        chosen.iter().for_each(|(step, way)| self.note_caveat(step, way));
        for group in super::copies::grouped(&chosen, |(step, way)| (*step, *way)) {
            let ways: Vec<_> = group.iter().map(|(_, way)| *way).collect();
            self.outcome.statements.push(self.statement(group[0].0, &ways, &|table| table.names.quoted.to_string()));
        }
    }

    /// One statement for `ways`, which are one step's, or clauses about one table. `name_of` gives a table's name.
    pub fn statement(&self, step: &Step, ways: &[&Way], name_of: &dyn Fn(&Copied) -> String) -> String {
        let text = |way: &&Way| match &way.sql {
            Sql::Statements(text) | Sql::Clause(text) => text.clone(),
            Sql::Link(head, parent, tail) => format!("{head}{}{tail}", name_of(&self.tables[*parent])),
        };
        let texts: Vec<_> = ways.iter().map(text).collect();
        match step.table.filter(|_| ways.iter().any(|way| !matches!(way.sql, Sql::Statements(_)))) {
            Some(table) => {
                let table = &self.tables[table];
                table.existing.altering(format!("ALTER TABLE {} {};", name_of(table), texts.join(", ")))
            }
            None => texts.concat(),
        }
    }

    /// Runs the steps within the session's open transaction.
    pub async fn in_transaction(&mut self, steps: Vec<Step>) -> Result<(), Halt> {
        let mut refused = Vec::new();
        for step in steps {
            let mut step = Some(step);
            if let Some((untested, rule)) =
                step.as_ref().and_then(|step| Some((step, step.rule.as_ref().filter(|rule| !rule.is_enforced)?)))
            {
                self.session.run("SAVEPOINT rowtide").await?;
                step = self.tested(untested, rule).await?;
                self.session.run("ROLLBACK TO SAVEPOINT rowtide; RELEASE SAVEPOINT rowtide").await?;
            }
            if let Some(step) = step {
                refused.extend(self.attempt(step).await?);
            }
        }
        // A view or a function may rest on one that comes after it.
        let mut waiting = usize::MAX;
        while refused.len() < waiting {
            waiting = refused.len();
            for (step, words) in std::mem::take(&mut refused) {
                match step.stage {
                    Stage::Groundwork | Stage::Dependents => refused.extend(self.attempt(step).await?),
                    _ => refused.push((step, words)),
                }
            }
        }
        refused.iter().for_each(|(step, words)| self.leave(step, &format!("the target refuses it: {words}")));
        Ok(())
    }

    /// Gives the step back, with the server's words, if none of its ways runs.
    async fn attempt(&mut self, step: Step) -> Result<Option<(Step, String)>, Halt> {
        let mut first_words = None;
        for way in &step.ways {
            let statement = self.statement(&step, &[way], &|table| table.names.quoted.to_string());
            let began = Instant::now();
            // By itself, as a statement that cannot be parsed would take it along.
            self.session.run("SAVEPOINT rowtide").await?;
            let failure = self.session.run(format!("{statement}\nRELEASE SAVEPOINT rowtide")).await.err();
            self.outcome.time += began.elapsed();
            if let Some(failure) = failure {
                self.require_own_fault(&step, &failure)?;
                self.session.run("ROLLBACK TO SAVEPOINT rowtide; RELEASE SAVEPOINT rowtide").await?;
                let is_between_rows = matches!(failure.fault, Some((Fault::Duplicate | Fault::Reference, _)));
                let is_stop = step.rule.as_ref().is_some_and(|rule| matches!(rule.breach, Breach::Stop));
                let breaks_rule = step.rule.is_some() && (is_between_rows || failure.fault.is_some() && !is_stop);
                match (breaks_rule, self.is_live && is_between_rows) {
                    // The rule was screened, so these rows are on their way.
                    (true, true) => {}
                    (true, false) => {
                        let Some(rest) = self.after_breach(&step, &words_of(&failure)) else { return Ok(None) };
                        return Box::pin(self.attempt(rest)).await;
                    }
                    (false, _) => {
                        first_words.get_or_insert(words_of(&failure));
                        continue;
                    }
                }
            }
            self.outcome.statements.push(statement);
            self.note_caveat(&step, way);
            return Ok(None);
        }
        Ok(Some((step, first_words.unwrap_or_default())))
    }

    /// Halts unless the failure says something about the step.
    pub fn require_own_fault(&self, step: &Step, failure: &Failure) -> Result<(), Halt> {
        let is_optional = step.stage == Stage::Dependents || step.table.is_none() && !step.sets_counter;
        if failure.is(self.session.dialect(), Condition::AccessDenied) && !is_optional {
            return Err(Halt::Denied(failure.error.clone()));
        }
        if failure.error.class == Class::Transient { Err(Halt::Failed(failure.error.clone())) } else { Ok(()) }
    }
}

/// The server's own, without its address.
pub(super) fn words_of(failure: &Failure) -> String {
    let cause = &failure.error.cause;
    cause.split_once("): ").filter(|_| failure.fault.is_none()).map_or(&**cause, |(_, words)| words).to_owned()
}
