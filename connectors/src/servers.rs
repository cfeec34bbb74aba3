//! The SQL servers that rowtide knows. This is the only place outside their own folders that names them.

use std::sync::Arc;

use rowtide_pipeline::Result;

use crate::cutover::CutoverFlavor;
use crate::source::SourceFlavor;
use crate::sql::{Driver, Usage};
use crate::{Address, mysql, postgres, sink, sqlite};

pub(crate) const SERVERS: &[Server] = &[postgres::SERVER, mysql::SERVER, sqlite::SERVER];

/// Any server can be a target, and hold the state.
pub(crate) struct Server {
    pub name: &'static str,
    pub schemes: &'static [&'static str],
    pub place: Place,
    pub driver: fn(&Address, Usage) -> Result<Arc<dyn Driver>>,
    /// `Err` says why it cannot be a source.
    pub source: Result<&'static dyn SourceFlavor, &'static str>,
    pub sink: &'static dyn sink::SinkFlavor,
    pub cutover: &'static dyn CutoverFlavor,
    /// See [`before_exit`](crate::before_exit).
    pub before_exit: Option<fn()>,
}

/// What a URL names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    File,
}
