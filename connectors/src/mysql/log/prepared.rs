//! The hints of XA transactions, from when they are prepared and logged until they are committed.

use std::collections::{BTreeSet, HashMap};

use rowtide_pipeline::{LogEntry, Watched};
use rowtide_schemas::TableName;

use super::position::Place;

/// Of all prepared transactions together. Beyond that, their tables are compared.
const MOST_HINTS: usize = 100_000;

pub(super) struct Prepared {
    /// As the log spells it.
    pub name: String,
    start: Place,
    hints: Vec<LogEntry>,
    /// Tables that it has written, whose hints are not all kept.
    passed_over: BTreeSet<TableName>,
}

#[derive(Default)]
pub(super) struct PreparedTransactions(HashMap<String, Prepared>);

impl Prepared {
    pub fn at(start: Place) -> Self {
        Self { name: String::new(), start, hints: Vec::new(), passed_over: BTreeSet::new() }
    }

    /// `others` is the number that other transactions hold.
    pub fn hold(&mut self, hints: Vec<LogEntry>, others: usize) {
        for entry in hints {
            match entry {
                LogEntry::Hint(table, _) if self.hints.len() + others >= MOST_HINTS => self.pass_over(table),
                entry => self.hints.push(entry),
            }
        }
    }

    pub fn pass_over(&mut self, table: TableName) {
        self.passed_over.insert(table);
    }

    pub fn hints(mut self, tables: &Watched) -> Vec<LogEntry> {
        let reason = "an XA transaction's keys were not kept";
        self.hints.extend(tables.doubts(reason, |table| self.passed_over.contains(table.name())));
        self.hints
    }
}

impl PreparedTransactions {
    pub fn add(&mut self, prepared: Prepared) {
        self.0.insert(prepared.name.clone(), prepared);
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn commit(&mut self, name: &str, tables: &Watched) -> Vec<LogEntry> {
        match self.0.remove(name) {
            Some(prepared) => prepared.hints(tables),
            None => tables.doubts("an XA transaction was prepared before the log was first read", |_| true),
        }
    }

    pub fn hints(&self) -> usize {
        self.0.values().map(|prepared| prepared.hints.len()).sum()
    }

    /// Where the next process must start, to learn of them all again.
    pub fn earliest(&self) -> Option<&Place> {
        self.0.values().map(|prepared| &prepared.start).min_by_key(|start| start.offset())
    }
}
