//! The real binary against real servers, as one executable. Run it with `scripts/test`.

mod backfill;
mod capture;
mod commands;
mod deletes;
mod harness;
mod items;
mod oracle;
mod pagila;
mod replay;
mod support;
mod verify;
