//! Sequences and tables' counters. Each goes on from the source's, so that no id is handed out twice.

use super::definition::{Numbering, Sequence};
use super::flavor::{Counter, CounterUser, Numbered};
use super::plan::{Copied, Pair, Plan};

impl<'a> Plan<'a> {
    pub(super) fn counters(&mut self) {
        let mut users = Vec::new();
        for table in self.tables {
            for column in &table.source.columns {
                let found = column.numbering.as_ref().zip(table.pair(&column.name));
                users.extend(found.map(|(numbering, pair)| (numbering, table, pair)));
            }
        }
        for &(numbering, table, pair) in &users {
            let Numbering::Counter(next) = *numbering else { continue };
            let column = &pair.target.column.name;
            if next.is_none() {
                let why = "it goes on from the highest id, as the source's user may not read the table's definition";
                self.leave(table, format!("the counter of {column:?}"), why);
            }
            let mut name = format!("{}_{column}_seq", table.names.table);
            // Sequences and tables share their names.
            while self.tables.iter().any(|other| other.names.table == name)
                || self.source.schema.sequences.iter().any(|other| other.name.name == name)
            {
                name.push('1');
            }
            let name = self.target.sink.legal_name(&name);
            self.carry(None, name, next, &[(table, pair)]);
        }
        let sequences: Vec<_> =
            self.source.schema.sequences.iter().filter(|sequence| self.is_needed(sequence)).collect();
        for sequence in &sequences {
            let own = users
                .iter()
                .filter(|(numbering, ..)| matches!(numbering, Numbering::Sequence(id) if *id == sequence.id));
            let own: Vec<_> = own.map(|&(_, table, pair)| (table, pair)).collect();
            if sequence.next.is_none() {
                let outcome = if own.is_empty() {
                    "starts anew, and all its numbers will be handed out again"
                } else {
                    "goes on from the highest id, and those of deleted rows may be handed out again"
                };
                self.leftovers.push(format!(
                    "the position of the sequence {}: the source's user may not read it, so it {outcome}. Run on the \
                     source, and finish again: {}",
                    sequence.name, sequence.grant
                ));
            }
            let has_namesake =
                sequences.iter().any(|other| other.id != sequence.id && other.name.name == sequence.name.name);
            let name = match &sequence.name {
                name if has_namesake && name.schema != self.source.schema_name => {
                    format!("{}_{}", name.schema, name.name)
                }
                name => name.name.clone(),
            };
            self.carry(Some(sequence), self.target.sink.legal_name(&name), sequence.next, &own);
        }
    }

    /// One that belongs to a table which is not synced stays behind with that table.
    fn is_needed(&self, sequence: &Sequence) -> bool {
        let is_owner = |table: &Copied| sequence.owner.as_ref().is_some_and(|(owner, _)| owner == table.spec.name());
        sequence.owner.is_none() && sequence.name.schema == self.source.schema_name
            || self.tables.iter().any(|table| is_owner(table) || table.source.sequences.contains(&sequence.id))
    }

    fn carry(
        &mut self,
        sequence: Option<&'a Sequence>,
        name: String,
        next: Option<i128>,
        users: &[(&'a Copied, Pair<'a>)],
    ) {
        let target = self.target;
        let owner = match sequence {
            None => users.first().map(|(table, pair)| (*table, pair.target)),
            Some(sequence) => sequence.owner.as_ref().and_then(|(owner, column)| {
                let table = self.tables.iter().find(|table| table.spec.name() == owner)?;
                Some((table, table.pair(column)?.target))
            }),
        };
        let is_found = |found: &&Sequence| found.name.name == name && found.name.schema == target.schema_name;
        let counter = Counter {
            sequence,
            found: target.schema.sequences.iter().find(is_found),
            users: users
                .iter()
                .map(|&(table, pair)| CounterUser { table, column: pair.target, now: pair.now })
                .collect(),
            name,
            next,
            owner,
        };
        let numbered = target.flavor.counter(self, &counter);
        if let (Numbered::BySequence(name), Some(sequence)) = (&numbered, sequence) {
            self.sequences.insert(sequence.name.to_string(), name.clone());
        }
        self.numbered.extend(users.iter().map(|(table, pair)| ((table.position, pair.position), numbered.clone())));
    }
}
