//! Busy servers: capture keeps up, and long reads resume.
