//! What `check` reports.

use serde::Serialize;

use crate::error::{Class, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Note,
    Warning,
    /// The table cannot be synced as it is.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn note(message: impl Into<String>) -> Self {
        Self { severity: Severity::Note, message: message.into(), fix: None }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into(), fix: Some(fix.into()) }
    }

    pub fn into_error(self, class: Class) -> Error {
        Error { class, cause: self.message, next_step: self.fix }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        Self { severity: Severity::Error, message: error.cause, fix: error.next_step }
    }
}
