//! Following changes by their cursor.

mod crashes;
mod leases;
mod overlap;
mod stamps;
mod tables;
mod transactions;
