//! Busy servers: capture keeps up, and long reads resume.

mod backing_off;
mod mass_updates;
