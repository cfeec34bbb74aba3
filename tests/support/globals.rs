//! Changing a global setting of the target's server without disturbing other tests.
//!
//! Every world holds a shared lock on its server, and a change takes that lock exclusively. It is a file
//! lock, so it also holds between test processes that share the servers.

use std::{
    fs::File,
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use url::Url;

use super::{Session, World, wait::clean_up};

pub(super) struct ServerLock {
    file: File,
    exclusive: AtomicBool,
}

impl ServerLock {
    pub(super) async fn shared(server: &Url) -> Arc<Self> {
        let name = format!("rowtide-test-{}.lock", server.port().unwrap_or(3306));
        let file = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        let lock = Arc::new(Self { file: file.expect("a lock file"), exclusive: AtomicBool::new(false) });
        lock.take(File::lock_shared).await;
        lock
    }

    async fn make_exclusive(self: &Arc<Self>) {
        if !self.exclusive.swap(true, Ordering::Relaxed) {
            // Letting go first, or two tests that both want the server alone would wait for each other.
            self.take(|file| file.unlock().and_then(|()| file.lock())).await;
        }
    }

    async fn take(self: &Arc<Self>, how: fn(&File) -> io::Result<()>) {
        let lock = Arc::clone(self);
        let taken = tokio::task::spawn_blocking(move || how(&lock.file)).await;
        taken.expect("no panic while locking").expect("the server's lock");
    }
}

/// Restores a global setting when dropped.
#[must_use = "the setting is restored when this is dropped"]
pub struct GlobalGuard {
    server: Url,
    restore: String,
    _lock: Arc<ServerLock>,
}

impl World {
    /// Waits until this is the only world on its server, which it then stays, and sets a global to an SQL
    /// expression: `set_global("sql_mode", "''")`. A test that calls this must have no second world there.
    pub async fn set_global(&self, variable: &str, value: &str) -> GlobalGuard {
        assert!(self.source_lock.is_none(), "two worlds that each hold both servers could wait for each other");
        self.lock.make_exclusive().await;
        let old = self.target.value(&format!("SELECT @@GLOBAL.{variable}")).await;
        // Numeric settings refuse a quoted number.
        let old = if old.parse::<f64>().is_ok() { old } else { format!("'{old}'") };
        self.target.execute(&format!("SET GLOBAL {variable} = {value}")).await;
        GlobalGuard {
            server: self.flavor.admin_url(),
            restore: format!("SET GLOBAL {variable} = {old}"),
            _lock: Arc::clone(&self.lock),
        }
    }
}

impl Drop for GlobalGuard {
    fn drop(&mut self) {
        clean_up(async || Session::open(&self.server).await.execute(&self.restore).await);
    }
}
