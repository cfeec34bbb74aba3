//! Locks that an administrator or a backup takes, for which the application and rowtide must wait.

use std::time::Duration;

use tokio::time::sleep;
use url::Url;

use crate::support::Session;

/// Holds every write of a MySQL server back, as a backup does.
pub async fn hold_global_read_lock(server: &Url, time: Duration) {
    hold(server, "FLUSH TABLES WITH READ LOCK", time).await;
}

/// Holds back the writes of one table, or with `exclusive` its reads too.
pub async fn hold_table_lock(database: &Url, table: &str, exclusive: bool, time: Duration) {
    let lock = match (database.scheme(), exclusive) {
        ("postgres", true) => format!("BEGIN; LOCK TABLE {table}"),
        ("postgres", false) => format!("BEGIN; LOCK TABLE {table} IN SHARE MODE"),
        (_, true) => format!("LOCK TABLES {table} WRITE"),
        (_, false) => format!("LOCK TABLES {table} READ"),
    };
    hold(database, &lock, time).await;
}

/// The lock ends with its session. A request that fails, as in a deadlock, has still made others queue behind it.
async fn hold(url: &Url, lock: &str, time: Duration) {
    let session = Session::open(url).await;
    let is_postgres = session.is_postgres().await;
    session.execute(if is_postgres { "SET lock_timeout = '10s'" } else { "SET lock_wait_timeout = 10" }).await;
    match session.try_execute(lock).await {
        Ok(()) => sleep(time).await,
        Err(error) => println!("         {lock} was not granted: {error}"),
    }
}
