//! The real binary against real servers, as one executable. Run it with `scripts/test`.

mod backfill;
mod capture;
mod commands;
mod deletes;
mod harness;
mod items;
mod oracle;
mod pagila;
mod parking;
mod replay;
mod schema_changes;
mod support;
mod targets;
mod values;
mod verify;
