//! The harness: each test makes a [`World`], runs rowtide in it, and asks the oracle whether both sides agree.
//!
//! Helpers panic on failure, with what is needed to see why. None of them uses rowtide's own code.

#![allow(dead_code, unused_imports, reason = "the tests and the benchmark each use a part")]

mod change_log;
mod clickhouse;
mod database;
mod globals;
mod oracle;
mod outcome;
mod own_servers;
mod parked;
mod process;
mod proxy;
mod server;
mod session;
mod sqlite;
mod versions;
mod wait;
mod world;

pub use globals::GlobalGuard;
pub use oracle::Difference;
pub use outcome::Outcome;
pub use own_servers::OwnServers;
pub use process::{Invocation, Process, Signal};
pub use proxy::{Break, Proxy};
pub use server::{Flavor, certificate_authority};
pub(crate) use server::{
    from_both_mysql_sources, on_both_targets, on_every_pair, on_every_server, on_pairs, on_transactional_pairs,
};
pub use session::Session;
pub use wait::{clean_up, eventually};
pub use world::World;
