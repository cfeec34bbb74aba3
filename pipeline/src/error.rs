//! Failures, classed by what should happen next.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Try the whole operation again.
    Transient,
    /// One of the rows or keys in the statement is at fault.
    Row,
    /// A table is no longer as it was when opened. Open it again.
    Changed,
    /// Stop this table. Whatever a connector does not list is in this class.
    NeedsPerson,
    /// Wrong usage, configuration or credentials. Stop the process.
    Usage,
    /// The pipeline may not run now: it is sealed, paused or held. Stop the process.
    Refused,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub class: Class,
    pub cause: String,
    pub next_step: Option<String>,
}

impl Error {
    pub fn new(class: Class, cause: impl Into<String>) -> Self {
        Self { class, cause: cause.into(), next_step: None }
    }

    pub fn needs_person(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self::new(Class::NeedsPerson, cause).next(next_step)
    }

    pub fn usage(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self::new(Class::Usage, cause).next(next_step)
    }

    /// Something that rowtide itself should have ruled out.
    pub fn bug(cause: impl Into<String>) -> Self {
        Self::needs_person(cause, "Please report this as a bug")
    }

    pub fn interrupted() -> Self {
        Self::new(Class::Interrupted, "interrupted").next("Run it again: it resumes where it stopped")
    }

    /// What a store answers to a claim on a table that `rowtide remove --table` has taken out of the pipeline.
    pub fn forgotten() -> Self {
        Self::new(Class::NeedsPerson, "it has been taken out of this pipeline")
    }

    pub fn next(mut self, next_step: impl Into<String>) -> Self {
        self.next_step = Some(next_step.into());
        self
    }

    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.cause = format!("{subject}: {}", self.cause);
        self
    }

    /// The failure of a group, for one of its tables, which is named beside it.
    pub(crate) fn for_member(&self, table: impl fmt::Display) -> Self {
        let own = self.cause.strip_prefix(&format!("{table}: "));
        Self {
            cause: own.map_or_else(|| format!("its group is stopped: {}", self.cause), str::to_owned),
            ..self.clone()
        }
    }

    pub fn classed(mut self, class: Class) -> Self {
        self.class = class;
        self
    }

    /// Once a process runs, only a change in the source can make a table's settings wrong. That stops it alone.
    pub(crate) fn for_one_table(self) -> Self {
        if self.class == Class::Usage { self.classed(Class::NeedsPerson) } else { self }
    }

    /// Whether it concerns one table alone, so that the others can go on.
    pub fn is_about_one_table(&self) -> bool {
        matches!(self.class, Class::NeedsPerson | Class::Changed | Class::Row)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.next_step.iter().try_for_each(|step| write!(f, ". {step}"))
    }
}

impl std::error::Error for Error {}

/// The refusal of a command that needs stored state.
pub fn never_run() -> Error {
    Error::usage("this pipeline has no stored state", "Check --name and --target, or run `rowtide sync` first")
}

/// A name as one argument of a command that a person may paste into a shell.
pub(crate) fn argument(name: impl fmt::Display) -> String {
    // Only a NUL cannot be quoted, and no name holds one.
    shlex::try_quote(&name.to_string()).unwrap_or_default().into_owned()
}

/// The failure that made the others stop, if any did fail.
pub(crate) fn first_cause(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = outcomes.into_iter().filter_map(Result::err);
    errors.min_by_key(|error| error.class == Class::Interrupted).map_or(Ok(()), Err)
}
