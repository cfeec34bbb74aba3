//! Talking SQL to any server: connections, quoting, and conditions on keys.

mod cells;
mod dialect;
mod digest;
mod keys;
mod own_tables;
mod pool;
mod reply;

pub(crate) use cells::{decode, read_expression};
pub(crate) use dialect::{Dialect, Ident};
pub(crate) use digest::{Digested, digest_query, read_digest};
pub(crate) use keys::{all_of, any_key, in_statements, key_bound, ordered};
pub(crate) use own_tables::{create_missing, existing};
pub(crate) use pool::{Connection, Driver, Facts, Pool, Session, Usage};
pub(crate) use reply::{Failure, Fault, Reply, TextRow, is_tls_refusal, unreachable_server};

/// Items separated by commas.
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
