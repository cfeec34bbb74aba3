//! A trial for a server that cannot roll DDL back. It alters empty copies of the tables, and drops them again.
//!
//! Such a server may copy a table to alter it, so all of a table's changes in one stage are one statement.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::plan::Copied;
use super::step::{Sql, Stage, Step, Way};
use super::trial::{Halt, Trial, words_of};
use crate::sql::{Condition, Failure, list};

/// In a rehearsal a copy gets so many rows, by which its statement is timed.
const SAMPLE_ROWS: u64 = 50_000;

/// The items, with the clauses that share a statement together.
pub(super) fn grouped<T: Copy>(items: &[T], of: impl Fn(&T) -> (&Step, &Way)) -> Vec<Vec<T>> {
    let place = |item: &T| {
        let (step, way) = of(item);
        (!matches!(way.sql, Sql::Statements(_))).then_some((step.stage, step.table))
    };
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().rfind(|group| place(item).is_some() && place(&group[0]) == place(item)) {
            Some(group) => group.push(*item),
            None => groups.push(vec![*item]),
        }
    }
    groups
}

/// The steps of one statement, each with its way.
type Chosen<'s> = Vec<(&'s Step, &'s Way)>;

/// What a trial has made, and must drop.
struct Scratch {
    /// Keeps two pipelines' copies apart.
    mark: u64,
    copies: BTreeSet<usize>,
    undo: Vec<String>,
}

impl Scratch {
    fn name(&self, table: &Copied) -> String {
        table.dialect.name(&format!("_rowtide_trial_{:06x}_{}", self.mark, table.position)).to_string()
    }
}

impl Trial<'_> {
    pub async fn on_copies(&mut self, steps: &[Step], pipeline: &str) -> Result<(), Halt> {
        let mark = xxhash_rust::xxh3::xxh3_64(pipeline.as_bytes()) >> 40;
        let mut scratch = Scratch { mark, copies: BTreeSet::new(), undo: Vec::new() };
        let outcome = self.try_all(steps, &mut scratch).await;
        let copies = list(scratch.copies.iter().map(|table| scratch.name(&self.tables[*table])));
        let drops = (!copies.is_empty()).then(|| format!("DROP TABLE IF EXISTS {copies}"));
        for statement in drops.into_iter().chain(scratch.undo.into_iter().rev()) {
            if let Err(failure) = self.session.run(&statement).await {
                tracing::warn!(statement, error = %failure.error, "what the trial made is still there");
            }
        }
        outcome
    }

    async fn try_all(&mut self, steps: &[Step], scratch: &mut Scratch) -> Result<(), Halt> {
        let first_ways: Vec<_> = steps.iter().filter_map(|step| Some((step, step.ways.first()?))).collect();
        let mut refused = Vec::new();
        for group in grouped(&first_ways, |(step, way)| (*step, *way)) {
            let steps: Vec<_> = group.iter().map(|(step, _)| *step).collect();
            match &group[0].1.sql {
                Sql::Statements(_) => refused.extend(self.try_alone(steps[0], scratch).await?),
                _ => self.try_clauses(&steps, scratch).await?,
            }
        }
        // A view may rest on one that comes after it.
        let mut waiting = usize::MAX;
        while refused.len() < waiting {
            waiting = refused.len();
            for (step, _) in std::mem::take(&mut refused) {
                refused.extend(self.try_alone(step, scratch).await?);
            }
        }
        refused.iter().for_each(|(step, words)| self.leave(step, &format!("the target refuses it: {words}")));
        Ok(())
    }

    /// What cannot be undone is not tried.
    async fn try_alone<'s>(
        &mut self,
        step: &'s Step,
        scratch: &mut Scratch,
    ) -> Result<Option<(&'s Step, String)>, Halt> {
        let way = &step.ways[0];
        let statement = self.statement(step, &[way], &|table| table.names.quoted.to_string());
        if way.undo.is_some() {
            if let Err(failure) = self.session.run(&statement).await {
                self.require_own_fault(step, &failure)?;
                return Ok(Some((step, words_of(&failure))));
            }
            scratch.undo.extend(way.undo.clone());
        }
        self.outcome.statements.push(statement);
        self.note_caveat(step, way);
        Ok(None)
    }

    async fn try_clauses(&mut self, steps: &[&Step], scratch: &mut Scratch) -> Result<(), Halt> {
        let Some(table) = steps[0].table.map(|table| &self.tables[table]) else { return Ok(()) };
        let mut statements = vec![steps.iter().map(|step| (*step, &step.ways[0])).collect::<Vec<_>>()];
        if !steps.iter().all(|step| step.sets_counter) {
            if let Some(words) = self.make_copies(table, &statements[0], scratch).await? {
                let name = &table.names.table;
                self.outcome
                    .notes
                    .push(format!("The statement for {name} was not tried, as no copy can be made: {words}."));
            } else if self.alter_copy(table, &statements[0], scratch).await?.is_err() {
                let chosen = self.choose_singly(steps, scratch).await?;
                // Foreign keys are added in place, and a new copy would lack the keys that they need.
                statements = match steps[0].stage {
                    Stage::ForeignKeys => chosen.into_iter().map(|one| vec![one]).collect(),
                    _ => self.fewest_statements(table, chosen, scratch).await?,
                };
            }
        }
        for chosen in statements {
            let ways: Vec<_> = chosen.iter().map(|(_, way)| *way).collect();
            self.outcome.statements.push(self.statement(steps[0], &ways, &|table| table.names.quoted.to_string()));
            chosen.iter().for_each(|(step, way)| self.note_caveat(step, way));
        }
        Ok(())
    }

    /// Some changes cannot share a statement. Those wait for the next, and then all are tried in that form.
    async fn fewest_statements<'s>(
        &mut self,
        table: &Copied,
        mut left: Chosen<'s>,
        scratch: &mut Scratch,
    ) -> Result<Vec<Chosen<'s>>, Halt> {
        let mut statements: Vec<Chosen<'s>> = Vec::new();
        while !left.is_empty() {
            let mut next = std::mem::take(&mut left);
            if !self.runs_after(table, &statements, &next, scratch).await? {
                for one in std::mem::take(&mut next) {
                    next.push(one);
                    if !self.runs_after(table, &statements, &next, scratch).await? {
                        left.extend(next.pop());
                    }
                }
            }
            if next.is_empty() {
                left.drain(..)
                    .for_each(|(step, _)| self.leave(step, "the target refuses it beside the table's other changes"));
            } else {
                statements.push(next);
            }
        }
        self.runs_after(table, &[], &[], scratch).await?;
        for chosen in &statements {
            self.alter_copy(table, chosen, scratch).await?.map_err(|failure| failure.error)?;
        }
        Ok(statements)
    }

    /// Makes the table's copy anew, and says whether the `next` statement runs there after the `earlier` ones.
    async fn runs_after(
        &mut self,
        table: &Copied,
        earlier: &[Chosen<'_>],
        next: &[(&Step, &Way)],
        scratch: &mut Scratch,
    ) -> Result<bool, Halt> {
        scratch.copies.remove(&table.position);
        self.make_copies(table, &[], scratch).await?;
        for chosen in earlier.iter().map(Vec::as_slice).chain([next]).filter(|chosen| !chosen.is_empty()) {
            let ways: Vec<_> = chosen.iter().map(|(_, way)| *way).collect();
            if let Err(failure) =
                self.session.run(self.statement(chosen[0].0, &ways, &|table| scratch.name(table))).await
            {
                return self.require_own_fault(chosen[0].0, &failure).map(|()| false);
            }
        }
        Ok(true)
    }

    async fn choose_singly<'s>(&mut self, steps: &[&'s Step], scratch: &Scratch) -> Result<Chosen<'s>, Halt> {
        let mut chosen = Vec::new();
        'steps: for step in steps {
            let mut first_words = None;
            for way in &step.ways {
                match self.session.run(self.statement(step, &[way], &|table| scratch.name(table))).await {
                    Ok(_) => {
                        chosen.push((*step, way));
                        continue 'steps;
                    }
                    Err(failure) => {
                        self.require_own_fault(step, &failure)?;
                        first_words.get_or_insert(words_of(&failure));
                    }
                }
            }
            self.leave(step, &format!("the target refuses it: {}", first_words.unwrap_or_default()));
        }
        Ok(chosen)
    }

    /// Of `table`, and of the tables that the ways refer to. Gives the server's words if it refuses one.
    async fn make_copies(
        &mut self,
        table: &Copied,
        chosen: &[(&Step, &Way)],
        scratch: &mut Scratch,
    ) -> Result<Option<String>, Halt> {
        let parents = chosen
            .iter()
            .filter_map(|(_, way)| if let Sql::Link(_, parent, _) = way.sql { Some(parent) } else { None });
        for position in parents.chain([table.position]) {
            let (table, name) = (&self.tables[position], scratch.name(&self.tables[position]));
            if !scratch.copies.insert(position) {
                continue;
            }
            let real = table.names.quoted.to_string();
            let drop_row_key = table.drop_row_key.iter().map(|statement| statement.replacen(&real, &name, 1));
            let create = format!(
                "DROP TABLE IF EXISTS {name}; CREATE TABLE {name} LIKE {real}; {}",
                drop_row_key.collect::<String>()
            );
            let Err(failure) = self.session.run(create.trim_end()).await else { continue };
            scratch.copies.remove(&position);
            if failure.is(table.dialect, Condition::AccessDenied) {
                return Err(Halt::Denied(failure.error));
            }
            // A table can be too wide for the server's strict mode.
            return if failure.error.is_about_one_table() { Ok(Some(words_of(&failure))) } else { Err(failure.into()) };
        }
        Ok(None)
    }

    /// Notes whether the server must copy the table for it, and how long the real statement will take.
    async fn alter_copy(
        &mut self,
        table: &Copied,
        chosen: &[(&Step, &Way)],
        scratch: &Scratch,
    ) -> Result<Result<(), Failure>, Halt> {
        let (step, ways) = (chosen[0].0, chosen.iter().map(|(_, way)| *way).collect::<Vec<_>>());
        let in_place = Way::clause("ALGORITHM = INPLACE".into());
        let statement = |ways: &[&Way]| self.statement(step, ways, &|table| scratch.name(table));
        let (plain, in_place) = (statement(&ways), statement(&[&ways[..], &[&in_place]].concat()));
        let is_timed = self.is_live && step.stage == Stage::Tables && chosen.iter().any(|(step, _)| step.reads_rows);
        let scale = if is_timed { self.fill_copy(table, scratch).await? } else { 1.0 };

        let began = Instant::now();
        let mut outcome = self.session.run(in_place).await.map(drop);
        if let Err(failure) = &outcome {
            self.require_own_fault(step, failure)?;
            outcome = self.session.run(plain).await.map(drop);
            if outcome.is_ok() {
                let what = list(
                    chosen
                        .iter()
                        .filter(|(step, _)| step.reads_rows || step.stage == Stage::ForeignKeys)
                        .map(|(step, _)| &step.what),
                );
                self.outcome.notes.push(format!(
                    "The target copies the table {} to alter it, for some of: {what}.",
                    table.names.table
                ));
            }
        }
        self.outcome.time += began.elapsed().mul_f64(if outcome.is_ok() { scale } else { 0.0 });
        if is_timed {
            // Its rows may be on their way, and must not be taken for a fault of the statement.
            self.session.run(format!("TRUNCATE TABLE {}", scratch.name(table))).await?;
        }
        outcome.as_ref().err().map(|failure| self.require_own_fault(step, failure)).transpose()?;
        Ok(outcome)
    }

    /// Gives how many times as many rows the real table has.
    async fn fill_copy(&mut self, table: &Copied, scratch: &Scratch) -> Result<f64, Halt> {
        let columns = table
            .existing
            .columns
            .iter()
            .filter(|found| !found.generated && !found.column.name.starts_with("_rowtide_"));
        let columns = list(columns.map(|found| table.dialect.name(&found.column.name)));
        let (copy, real) = (scratch.name(table), &table.names.quoted);
        let fill = format!("INSERT INTO {copy} ({columns}) SELECT {columns} FROM {real} LIMIT {SAMPLE_ROWS}");
        if self.session.run(fill).await.map_or(true, |reply| reply.affected < SAMPLE_ROWS) {
            return Ok(1.0);
        }
        let rows: u64 = self.session.run(format!("SELECT COUNT(*) FROM {real}")).await?.only_row()?.number(0)?;
        Ok(rows as f64 / SAMPLE_ROWS as f64)
    }
}
