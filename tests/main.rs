//! The real binary against real servers, as one executable. Run it with `scripts/test`.

mod commands;
mod harness;
mod oracle;
mod pagila;
mod support;
