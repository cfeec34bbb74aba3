//! Talking SQL to any server: connections, quoting, and conditions on keys.

mod cells;
mod dialect;
mod digest;
mod grammar;
mod inexact;
mod insert;
mod keys;
mod own_tables;
mod pool;
mod removal;
mod reply;
mod scanner;
mod session;
mod time_limit;
mod words;

pub(crate) use cells::{Cells, WrittenBy};
pub(crate) use dialect::{Dialect, Escapes, Ident, Syntax, push_hex, push_quoted};
pub(crate) use digest::{Digested, Digests, digest_query, plain_key_digest, read_digest, row_hash};
pub(crate) use grammar::TypeGrammar;
pub(crate) use inexact::{INEXACT_MARK, Inexact};
pub(crate) use insert::{Insert, Locality, Parameter};
pub(crate) use keys::{CustomOrder, KeyColumn, all_of, any_key, in_statements, key_bound};
pub(crate) use own_tables::{create_missing, existing, own_tables, seal};
pub(crate) use pool::{Bind, BulkLoad, Connection, Context, Driver, Facts, History, Pool, Scan, Usage};
pub(crate) use removal::{Execution, removal, run_removal};
pub(crate) use reply::{
    Code, Condition, Failure, Fault, RAISE_TIME_LIMIT, Reply, TextRow, is_tls_refusal, unreachable_server,
};
pub(crate) use scanner::Scanner;
pub(crate) use session::Session;
pub(crate) use time_limit::{GRACE, IDLE_SECONDS, TimeLimit, keep_alive};
pub(crate) use words::{dotted_names, items, quoted_list, unquoted, words};

/// Items separated by commas.
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
