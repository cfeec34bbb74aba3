//! A review of many tables on one screen: each kind of finding once, with the tables that have it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rowtide_pipeline::{Finding, Severity};

use super::{Review, label_of};
use crate::terminal::{clipped, counted};

pub const MOST_LINES: usize = 40;
const INDENT: usize = 8;

/// The findings that say the same of different tables or columns.
struct Kind<'r> {
    first: &'r Finding,
    /// Empty for a finding about the whole pipeline.
    tables: Vec<&'r str>,
}

pub fn lines(review: &Review) -> Vec<String> {
    let mut lines = Vec::from_iter(review.hidden.is_none().then(|| ways_of_capture(review)));
    let kinds = kinds(review);
    // First every kind gets one line. What room is left then lets the gravest be shown whole.
    let mut room = MOST_LINES.saturating_sub(kinds.len() + 2);
    for kind in kinds.iter().take(MOST_LINES - 3) {
        let whole = kind.whole();
        match room
            .checked_sub(whole.lines().count() - 1)
            .filter(|_| kind.first.severity > Severity::Note || kind.tables.is_empty())
        {
            Some(left) => {
                room = left;
                lines.push(whole);
            }
            None => lines.push(kind.headline(1)),
        }
    }
    lines.extend(
        kinds
            .len()
            .checked_sub(MOST_LINES - 2)
            .map(|more| format!("and {} of finding", counted(more + 1, "more kind"))),
    );
    lines
}

fn ways_of_capture(review: &Review) -> String {
    let mut ways = BTreeMap::<_, usize>::new();
    for contract in review.tables.iter().filter_map(|table| table.contract.as_ref()) {
        *ways.entry(contract.capture.join(" and ")).or_default() += 1;
    }
    let ways: Vec<_> = ways.iter().map(|(way, tables)| format!("{} by {way}", counted(tables, "table"))).collect();
    clipped("Capture: ", INDENT, &ways.join("; "), 2) + "\n"
}

/// The gravest first, and among those the commonest.
fn kinds(review: &Review) -> Vec<Kind<'_>> {
    let mut by_gist = BTreeMap::<_, Kind<'_>>::new();
    for table in &review.tables {
        for finding in &table.findings {
            let kind =
                by_gist.entry((finding.severity, gist(finding))).or_insert(Kind { first: finding, tables: Vec::new() });
            kind.tables.push(&table.table);
            kind.tables.dedup();
        }
    }
    let general = review.findings.iter().map(|first| Kind { first, tables: Vec::new() });
    let mut kinds: Vec<_> = general.chain(by_gist.into_values()).collect();
    kinds.sort_by_key(|kind| (Reverse(kind.first.severity), !kind.tables.is_empty(), Reverse(kind.tables.len())));
    kinds
}

/// A finding's first words, less names, numbers and asides. Errors are told apart by all their words.
fn gist(finding: &Finding) -> Vec<String> {
    let is_error = finding.severity == Severity::Error;
    let unquoted: String = finding.message.replace("\\\"", "").split('"').step_by(2).collect();
    let plain: String = unquoted.split(['(', ')']).step_by(2).collect();
    let clause = if is_error { &plain } else { plain.split([':', ';']).next().unwrap_or_default() };
    let words = clause
        .split_whitespace()
        .filter(|word| word.chars().all(|letter| letter.is_alphabetic() || "',".contains(letter)));
    words.take(if is_error { usize::MAX } else { 6 }).map(str::to_owned).collect()
}

impl Kind<'_> {
    fn headline(&self, most_lines: usize) -> String {
        let subject = match self.tables[..] {
            [] => String::new(),
            [only] => format!("{only}: "),
            _ => format!("{} tables: ", self.tables.len()),
        };
        let label = format!("{:INDENT$}", label_of(self.first.severity));
        clipped(&label, INDENT, &(subject + &self.first.message), most_lines)
    }

    /// Its message and its fix are those of the first table.
    fn whole(&self) -> String {
        let tables = (self.tables.len() > 1).then(|| clipped("    in  ", INDENT, &self.tables.join(", "), 1));
        let fix = self.first.fix.as_ref().map(|fix| clipped("    fix ", INDENT, fix, 3));
        [self.headline(3)].into_iter().chain(tables).chain(fix).collect::<Vec<_>>().join("\n")
    }
}
