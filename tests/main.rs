//! The real binary against real servers, as one executable. Run it with `scripts/test`.

mod harness;
mod oracle;
mod pagila;
mod support;
