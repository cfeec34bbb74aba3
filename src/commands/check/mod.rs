//! `rowtide check`. It only reads, on both servers.

mod casts;
mod contract;
mod delays;
mod group;
mod summary;

use clap::Args;
use rowtide_pipeline::{
    Engine, Error, Finding, Planned, Result, Severity, TableSpec, Tracking, UntrackedChange, exposures,
};
use serde::Serialize;

use crate::app::{App, Patience};
use crate::cli::{Consistency, Format, Tuning};
use crate::exit::Exit;
use crate::terminal::{Report, counted, printable};
use casts::cast_findings;
pub(super) use casts::possible_durations;
use contract::Contract;
use delays::Delays;
use group::round_finding;

#[derive(Args)]
pub struct Check {
    /// Show every table's contract and findings; a short report, or one on tables that --table names, has them anyway
    #[arg(long)]
    details: bool,
    /// Show only what keeps a table from being synced
    #[arg(long)]
    errors_only: bool,
    #[command(flatten)]
    pub consistency: Consistency,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    pub tuning: Tuning,
}

#[derive(Serialize)]
struct Review {
    /// No finding is an error.
    ok: bool,
    source: String,
    target: String,
    findings: Vec<Finding>,
    tables: Vec<TableReview>,
    #[serde(skip)]
    wants_details: bool,
    /// The warnings that --errors-only has left out.
    #[serde(skip)]
    hidden: Option<usize>,
}

#[derive(Serialize)]
struct TableReview {
    table: String,
    /// `None` if the table cannot be planned.
    contract: Option<Contract>,
    findings: Vec<Finding>,
}

impl Check {
    pub async fn run(&self, app: &App) -> Result<Exit> {
        let engine = app.engine_to_fill(Patience::Report).await?;
        let (target, mut findings) = engine.servers.sink.describe().await?;
        findings.extend(pipeline_findings(&engine).await?);
        let mut planned = engine.plan().await?;
        engine.refuse_shared_targets(&mut planned).await?;
        findings.extend(engine.review_log(&planned).await?);
        let specs: Vec<_> = planned.iter().filter_map(|table| table.spec.as_deref().ok()).collect();
        findings.extend(cast_findings(&engine.settings, &specs, app.config.is_across_kinds()));
        findings.extend(engine.schemas_left_out().await?);
        let exposed = exposures(&engine, &planned).await?;
        let groups = engine.require_groups(&planned).await?;
        let mut tables = Vec::new();
        for table in &planned {
            let group = groups.iter().find(|(_, tables)| tables.contains(&table.name)).map(|(name, _)| name.as_str());
            let mut review = review_table(&engine, table, group, planned.len()).await?;
            let exposure = exposed.iter().find(|exposure| exposure.table == table.name);
            review
                .findings
                .extend(exposure.map(|exposure| Finding { severity: Severity::Warning, ..exposure.error().into() }));
            review.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
            tables.push(review);
        }
        let is_named = |pattern: &String| !pattern.contains(['*', '?']);
        let named = &app.config.named_tables;
        let wants_details = self.details || !named.is_empty() && named.iter().all(is_named);
        let source = engine.info.product.clone();
        let mut review = Review { ok: true, source, target, findings, tables, wants_details, hidden: None };
        review.ok = review.count(Severity::Error) == 0;
        if self.errors_only {
            review.keep_only_errors();
        }
        review.print(self.format).map(|()| Exit::complete_if(review.ok))
    }
}

async fn pipeline_findings(engine: &Engine) -> Result<Vec<Finding>> {
    let pipeline = engine.servers.store.pipeline().await?.unwrap_or_default();
    let untracked = || Finding::warning("open transactions are not tracked", "Remove `track_transactions = false`");
    let sealed = |at| Finding::warning(format!("the pipeline was sealed at {at}"), "`rowtide finish --undo` opens it");
    let findings = [
        engine.info.blind.clone(),
        engine.info.blind_to_prepared.clone(),
        (!engine.settings.track_transactions).then(untracked),
        pipeline.sealed_at.map(sealed),
        pipeline.paused.then(|| Finding::warning("the pipeline is paused", "Run `rowtide resume`")),
    ];
    Ok(findings.into_iter().flatten().collect())
}

async fn review_table(engine: &Engine, table: &Planned, group: Option<&str>, tables: usize) -> Result<TableReview> {
    let state = table.stored.as_ref().map(|stored| &stored.state);
    let mut findings = Vec::new();
    let mut contract = None;
    match &table.spec {
        Err(error) => findings.push(error.clone().into()),
        Ok(spec) => {
            let before = &state.map(|state| state.former_columns(&spec.source)).unwrap_or_default();
            let tracking = engine.tracking(spec).await?;
            let (mut untracked, mut estimate) = (Vec::new(), None);
            // What its cursor lacks does not matter while that is not polled.
            let polled = if tracking.by_log { &TableSpec { cursor: None, ..(**spec).clone() } } else { &**spec };
            findings.extend(or_finding(source_findings(engine, polled).await)?);
            findings.extend(or_finding(engine.servers.sink.plan(spec, before).await.map(|plan| plan.findings))?);
            findings.extend(table.admit_offset(&engine.info).err().map(Finding::from));
            findings.extend(or_finding(engine.admit_lineage(table).await.map(|()| Vec::new()))?);
            findings.extend(or_finding(engine.obstacle_to_log(spec).await.map(Vec::from_iter))?);
            if engine.servers.source.log().is_none() {
                findings.extend(setting_findings(spec, tracking));
            }
            if findings.iter().all(|finding| finding.severity != Severity::Error) {
                untracked = engine.untracked_changes(spec).await?;
                findings.extend(untracked.iter().map(|change| untracked_finding(spec, change)));
                findings.extend(or_finding(engine.omissions(spec).await)?);
                estimate = Delays::of(&spec.following(&untracked), tracking, &untracked, engine, tables).await?;
            }
            contract = Some(Contract::of(&spec.following(&untracked), tracking, &untracked, estimate, engine));
            if let Some(group) = group {
                let review = engine.round_method(spec).await.map(|method| {
                    contract = contract.take().map(|alone| alone.in_group(spec, group, method));
                    Vec::from_iter(round_finding(spec, method))
                });
                findings.extend(or_finding(review)?);
            }
        }
    }
    if let Some(trouble) = state.filter(|state| state.stopped).and_then(|state| state.trouble()) {
        findings
            .push(Finding::warning(format!("the last run stopped it: {}", trouble.text), "Mend that, and sync again"));
    }
    Ok(TableReview { table: table.name.to_string(), contract, findings })
}

/// One table's failure is a finding, and the other tables are still checked.
fn or_finding(findings: Result<Vec<Finding>>) -> Result<Vec<Finding>> {
    findings.or_else(|error| if error.is_about_one_table() { Ok(vec![error.into()]) } else { Err(error) })
}

async fn source_findings(engine: &Engine, spec: &TableSpec) -> Result<Vec<Finding>> {
    let mut findings = engine.servers.source.review(spec).await?;
    findings.extend(spec.cursor.as_ref().and_then(|cursor| engine.info.zone_finding(cursor)));
    if spec.source.gathers_children() {
        findings.push(Finding::note("it brings the rows of the tables that inherit from it and are not selected"));
    }
    if !spec.key_is_enforced() && findings.iter().all(|finding| finding.severity != Severity::Error) {
        findings.push(match engine.servers.source.require_rows()?.faulty_key(spec).await? {
            Some(key) => {
                let cause = format!("the key {key} is NULL or belongs to several rows");
                Error::needs_person(cause, "Name other columns in `key`").into()
            }
            None => Finding::warning(
                "the key is unique today, but the source does not keep it so",
                if spec.source.gathers_children() {
                    "Keep the keys of its children apart, or select the children as tables of their own"
                } else {
                    "Add a unique index over NOT NULL columns"
                },
            ),
        });
    }
    Ok(findings)
}

fn untracked_finding(spec: &TableSpec, change: &UntrackedChange) -> Finding {
    let cause = &change.cause;
    let how_often = "in each `sync --once`, and whenever it has changed";
    match &spec.cursor {
        _ if change.deletes && spec.version_column.is_some() => Finding::warning(
            format!("{cause} can delete rows unseen, and they stay in the target"),
            "Set `deletes = \"sweep\"`",
        ),
        Some(cursor) if change.updates => Finding::warning(
            format!(
                "{cause} can change rows without moving {:?}, so the whole table is compared {how_often}",
                cursor.column.name
            ),
            "If the table is large, raise `sweep_every`, or have the application or a trigger make these changes",
        ),
        _ => Finding::note(format!("{cause} can delete rows unseen, so the keys are also swept {how_often}")),
    }
}

fn setting_findings(spec: &TableSpec, tracking: Tracking) -> Vec<Finding> {
    let missing_log = spec.delete_log.as_ref().filter(|log| log.spec.is_none()).map(|log| {
        let cause = format!("its delete log {} does not exist", log.name);
        Error::needs_person(cause, "Run what `rowtide schema --for source` prints").into()
    });
    let cursor = match &spec.cursor {
        _ if spec.is_keyless() && !spec.rules.deletes => Some(Finding::warning(
            "it has no key and deletes are off, so an update adds a row to the target and leaves the old one",
            "Name its unique columns in `key`, or set `deletes = \"sweep\"`",
        )),
        _ if spec.is_keyless() => Some(Finding::warning(
            "it has no key, so each look for changes reads the whole table, and the target gets a column for a key",
            "If the table is large, name its unique columns in `key`, or a serial id in `cursor` if it only grows",
        )),
        _ if spec.has_hashed_key() => Some(Finding::warning(
            "its key is hashed, so each look for changes reads the whole table",
            "If the table is large, leave its key clear, or name other unique columns in `key`",
        )),
        None if tracking.by_xmin || tracking.by_log => None,
        None => Some(Finding::warning(
            "it has no cursor column, so each look for changes compares the whole table",
            "If the table is large, add an indexed `updated_at`, or name its stamp with `cursor`",
        )),
        Some(cursor) if cursor.column.nullable && tracking.by_cursor && !cursor.is_serial() => Some(Finding::warning(
            format!("the cursor {:?} can be NULL, and no poll sees such a row", cursor.column.name),
            "Make the column NOT NULL, with the current time as its default",
        )),
        Some(_) => None,
    };
    let own_version = spec.version_column.map(|position| {
        Finding::note(format!(
            "writes are guarded by {:?}, which must rise with every change; deletes are unversioned, \
             and the sweep is off unless asked for",
            spec.columns[position].source.name
        ))
    });
    [missing_log, cursor, own_version].into_iter().flatten().collect()
}

impl Review {
    fn count(&self, severity: Severity) -> usize {
        let all = self.findings.iter().chain(self.tables.iter().flat_map(|table| &table.findings));
        all.filter(|finding| finding.severity == severity).count()
    }

    fn keep_only_errors(&mut self) {
        self.hidden = Some(self.count(Severity::Warning));
        for findings in self.tables.iter_mut().map(|table| &mut table.findings).chain([&mut self.findings]) {
            findings.retain(|finding| finding.severity == Severity::Error);
        }
    }

    fn details(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.findings.iter().flat_map(finding_lines).collect();
        for table in self.tables.iter().filter(|table| self.hidden.is_none() || !table.findings.is_empty()) {
            lines.extend([String::new(), printable(&table.table)]);
            let terms = table.contract.iter().filter(|_| self.hidden.is_none()).flat_map(Contract::terms);
            lines.extend(terms.map(|(label, text)| labelled(label, &text)));
            lines.extend(table.findings.iter().flat_map(finding_lines));
        }
        lines
    }
}

impl Report for Review {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("Source: {}", self.source), format!("Target: {}", self.target)];
        let details = self.details();
        let is_short = self.wants_details || details.len() <= summary::MOST_LINES;
        lines.extend(if is_short { details } else { summary::lines(self) });
        let (errors, warnings) =
            (self.count(Severity::Error), self.hidden.unwrap_or_else(|| self.count(Severity::Warning)));
        let tables = counted(self.tables.len(), "table");
        lines.push(format!("\n{tables} checked: {}, {}.", counted(errors, "error"), counted(warnings, "warning")));
        lines.extend((!is_short).then(|| "For all of it add --details; for one table, --table NAME.".into()));
        lines
    }
}

fn label_of(severity: Severity) -> &'static str {
    match severity {
        Severity::Note => "note",
        Severity::Warning => "WARNING",
        Severity::Error => "ERROR",
    }
}

fn finding_lines(finding: &Finding) -> impl Iterator<Item = String> {
    [labelled(label_of(finding.severity), &finding.message)]
        .into_iter()
        .chain(finding.fix.iter().map(|fix| labelled("  fix", fix)))
}

fn labelled(label: &str, text: &str) -> String {
    format!("  {label:<9} {}", printable(text))
}
