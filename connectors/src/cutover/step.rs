//! The steps of a cut-over, each with the ways in which it may be done.

use std::fmt::Display;

/// Steps run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// Extensions, functions and sequences.
    Groundwork,
    RowKeys,
    /// Columns, indexes and checks.
    Tables,
    Counters,
    ForeignKeys,
    /// Triggers, views and the like.
    Dependents,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// A noun phrase that names it for people.
    pub what: String,
    pub stage: Stage,
    /// The position of the table that it is about.
    pub table: Option<usize>,
    /// The first that the server takes is used.
    pub ways: Vec<Way>,
    pub rule: Option<Rule>,
    /// It can be done while the table is still synced.
    pub is_early: bool,
    /// It goes over the table's rows.
    pub reads_rows: bool,
    /// It only moves a counter, which is due in any table and must not be left out.
    pub sets_counter: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Way {
    pub sql: Sql,
    /// What it leaves out.
    pub caveat: Option<String>,
    /// What drops it again, where a transaction cannot.
    pub undo: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Sql {
    /// Each ends in a semicolon.
    Statements(String),
    /// A part of the table's one `ALTER TABLE` of this stage.
    Clause(String),
    /// The same, around the name of the table at this position.
    Link(String, usize, String),
}

/// What the rows must satisfy.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    /// Selects a few values that break it. `None` if it follows from the source's own rule and the tables being equal.
    pub query: Option<String>,
    /// What such a value shows.
    pub complaint: &'static str,
    pub breach: Breach,
    /// The step's statement fails if the rows break it.
    pub is_enforced: bool,
}

/// What is done if the rows break a rule.
#[derive(Clone, Debug)]
pub(crate) enum Breach {
    /// The pipeline is not sealed.
    Stop,
    Leave,
    Use(Way),
}

impl Step {
    pub fn new(stage: Stage, what: impl Display, ways: impl IntoIterator<Item = Way>) -> Self {
        Self {
            what: what.to_string(),
            stage,
            table: None,
            ways: ways.into_iter().collect(),
            rule: None,
            is_early: false,
            reads_rows: false,
            sets_counter: false,
        }
    }

    pub fn early(self, is_early: bool) -> Self {
        Self { is_early, ..self }
    }

    pub fn under(self, rule: Option<Rule>) -> Self {
        Self { rule, ..self }
    }
}

impl Way {
    pub fn run(statements: String) -> Self {
        Self::of(Sql::Statements(statements))
    }

    pub fn clause(clause: String) -> Self {
        Self::of(Sql::Clause(clause))
    }

    pub fn of(sql: Sql) -> Self {
        Self { sql, caveat: None, undo: None }
    }

    pub fn but(self, caveat: impl Into<String>) -> Self {
        Self { caveat: Some(caveat.into()), ..self }
    }
}
