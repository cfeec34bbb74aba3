//! rowtide's engine. It knows no driver and no SQL: connectors implement [`Source`], [`Sink`] and [`StateStore`].

mod backfill;
mod board;
mod capture;
mod catalog;
mod compare;
mod config;
mod consume;
mod engine;
mod error;
mod finding;
mod flow;
mod introspection;
mod kinship;
mod latest;
mod lineage;
mod log;
mod pressure;
mod retry;
mod run;
mod sink;
mod source;
mod state;
mod stopwatch;
mod table;
mod temporary;

pub use board::{Board, Progress};
pub use capture::recent_window;
pub use catalog::locked_table;
pub use compare::{Listed, Verdict};
pub use config::*;
pub use engine::{Connectors, Engine, Planned, never_run};
pub use error::{Class, Error, Result};
pub use finding::{Finding, Severity};
pub use introspection::{Introspection, Listing, UntrackedChange};
pub use lineage::{Identifies, Incarnation, Lineage, Revision};
pub use log::{Group, Log, Message, Payload, Share, Stretch};
pub use pressure::Pressure;
pub use run::*;
pub use sink::*;
pub use source::*;
pub use state::{
    Backfill, Checkpoint, Lease, ParkedRow, PipelineState, RangeLease, RangeProgress, Requests, Role, StateStore,
    StoredTable, TableState, Tally, WorkerInfo, edit_pipeline,
};
pub use stopwatch::{Activity, Stopwatch};
