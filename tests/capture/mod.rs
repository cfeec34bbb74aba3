//! Following changes by their cursor.

mod crashes;
mod idle;
mod leases;
mod overlap;
mod stamps;
mod tables;
mod transactions;
