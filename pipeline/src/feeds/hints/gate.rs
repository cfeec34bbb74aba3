//! Holds each hint back until a snapshot sees its transaction.
//!
//! Both servers log a commit before they show it, and a commit that waits for a standby can stay hidden for hours. A key
//! that was read meanwhile would come in its old state, and no later hint would name it. So a hint passes only after the
//! source has said that its commit is visible. Later commits may overtake it, but the position that can be stored stays
//! before it.

use rowtide_schemas::TableName;

use crate::ports::{Commit, Hint, LogEntry, LogPosition};

pub(super) type Hints = Vec<(TableName, Hint)>;

pub(super) struct Gate {
    /// In the log's order.
    held: Vec<Held>,
    current: Commit,
    /// The last one that was read.
    position: LogPosition,
}

/// Hints of one commit.
struct Held {
    commit: Commit,
    before: LogPosition,
    hints: Hints,
}

impl Gate {
    pub fn at(position: LogPosition) -> Self {
        Self { held: Vec::new(), current: Commit::default(), position }
    }

    pub fn take(&mut self, entry: LogEntry) {
        match entry {
            LogEntry::Begin(commit) => self.current = commit,
            LogEntry::Position(position) if position.offset > self.position.offset => self.position = position,
            LogEntry::Position(_) => {}
            LogEntry::Hint(table, hint) => match self.held.last_mut().filter(|last| last.commit == self.current) {
                Some(last) => last.hints.push((table, hint)),
                None => self.held.push(Held {
                    commit: self.current.clone(),
                    before: self.position.clone(),
                    hints: vec![(table, hint)],
                }),
            },
        }
    }

    pub fn held_commits(&self) -> Vec<Commit> {
        self.held.iter().map(|held| held.commit.clone()).collect()
    }

    pub fn copy_held(&self) -> Hints {
        self.held.iter().flat_map(|held| held.hints.clone()).collect()
    }

    pub fn held_hints(&self) -> usize {
        self.held.iter().map(|held| held.hints.len()).sum()
    }

    /// Takes the source's answer about each of [`held_commits`](Self::held_commits), and gives the hints that may pass.
    pub fn release(&mut self, are_visible: Vec<bool>) -> Hints {
        let mut answers = are_visible.into_iter();
        self.held.extract_if(.., |_| answers.next() == Some(true)).flat_map(|held| held.hints).collect()
    }

    /// How far the log has been read.
    pub fn offset(&self) -> u64 {
        self.position.offset
    }

    /// Every hint before this has passed.
    pub fn cleared(&self) -> &LogPosition {
        self.held.first().map_or(&self.position, |held| &held.before)
    }
}

#[cfg(test)]
mod tests {
    use rowtide_schemas::Key;

    use super::*;

    #[test]
    fn a_hidden_commit_is_overtaken_and_keeps_the_position_back() {
        let mut gate = Gate::at(LogPosition::default());
        for number in 1..=3 {
            gate.take(LogEntry::Begin(Commit { number, ..Commit::default() }));
            let table = TableName { schema: "shop".into(), name: number.to_string() };
            gate.take(LogEntry::Hint(table, Hint::Key(Key::new(&["7"]))));
            gate.take(LogEntry::Position(LogPosition { offset: number * 10, ..LogPosition::default() }));
        }
        let tables = |hints: Hints| hints.into_iter().map(|(table, _)| table.name).collect::<Vec<_>>();

        assert_eq!(tables(gate.release(vec![true, false, true])), ["1", "3"]);
        assert_eq!((gate.cleared().offset, gate.offset(), gate.held_hints()), (10, 30, 1));
        assert_eq!(tables(gate.release(vec![true])), ["2"]);
        assert_eq!(gate.cleared().offset, 30);
    }
}
