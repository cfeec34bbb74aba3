//! Exit codes.

use std::process::ExitCode;

use rowtide_pipeline::{Class, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Running it again loses nothing.
    Failed = 1,
    /// Nothing was written.
    Usage = 2,
    /// Rows differ or are parked, or a table cannot be synced.
    Incomplete = 3,
}

impl Exit {
    pub fn complete_if(complete: bool) -> Self {
        if complete { Self::Done } else { Self::Incomplete }
    }
}

impl From<&Error> for Exit {
    /// A failure that ends a whole command leaves it unfinished, even if it concerns one table.
    fn from(error: &Error) -> Self {
        if error.class == Class::Usage { Self::Usage } else { Self::Failed }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
