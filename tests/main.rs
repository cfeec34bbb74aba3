//! The real binary against real servers, as one executable. Run it with `scripts/test`.

mod backfill;
mod capture;
mod commands;
mod conformance;
mod deletes;
mod formats;
mod harness;
mod items;
mod kafka;
mod mysql_source;
mod operations;
mod oracle;
mod pagila;
mod paging;
mod parking;
mod postgres_target;
mod replay;
mod schema_changes;
mod selection;
mod server_settings;
mod snapshot;
mod support;
mod targets;
mod values;
mod verify;
