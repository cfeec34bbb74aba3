//! What a table in a consistent group is guaranteed, and what that rests on.

use rowtide_pipeline::{Finding, OnError, RoundMethod, TableSpec};
use serde::Serialize;

#[derive(Serialize)]
pub struct Membership {
    name: String,
    /// How a round finds the table's changes.
    pub method: &'static str,
    /// False if it rests on stamps.
    exact: bool,
    /// Whether a row that does not fit is parked. Otherwise it holds the group.
    parks: bool,
}

impl Membership {
    pub fn of(spec: &TableSpec, group: &str, method: RoundMethod) -> Self {
        Self {
            name: group.to_owned(),
            method: match method {
                RoundMethod::Log => "log",
                RoundMethod::Xmin => "xmin",
                RoundMethod::Stamps => "cursor",
                _ => "compare",
            },
            exact: method != RoundMethod::Stamps,
            parks: spec.rules.on_error == OnError::Park,
        }
    }

    pub fn in_words(&self) -> String {
        let promise = if self.exact { "exactly" } else { "but that rests on its stamps" };
        let misfit =
            if self.parks { "is parked, and readers are told" } else { "holds the group, in place of being parked" };
        format!("changes together with the group {:?}, {promise}; a row that does not fit {misfit}", self.name)
    }
}

pub fn round_finding(spec: &TableSpec, method: RoundMethod) -> Option<Finding> {
    match method {
        RoundMethod::Stamps => Some(Finding::warning(
            "its consistency rests on its stamps: after an update that skips the stamp, the group shows a state that \
             the source never had until the next comparison",
            "Use --capture log; or set `capture = \"compare\"`, which hashes all its rows in every round",
        )),
        RoundMethod::Hashes if spec.columns.iter().any(|column| column.is_computed()) => {
            Some(Finding::note("it has a computed column, so the source hashes all its rows in every round"))
        }
        RoundMethod::Hashes => Some(Finding::note("the source hashes all its rows in every round")),
        RoundMethod::Comparison => Some(Finding::warning(
            "every round compares all its rows with the target's, and its whole group waits for that",
            "If the table is large, give it a primary key, or name the other tables in [groups]",
        )),
        _ => None,
    }
}
