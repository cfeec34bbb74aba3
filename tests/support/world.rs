//! A source database, a target database and a working directory that belong to one test.

use std::{fs, path::Path, process::Command, sync::Arc};

use tempfile::TempDir;
use url::Url;

use super::{Flavor, Session, database::Database, globals::ServerLock, wait::clean_up};

pub struct World {
    /// An administrator's session on the source database.
    pub source: Session,
    /// An administrator's session on the target database.
    pub target: Session,
    /// How rowtide connects: with only SELECT, also on later tables, and the least grant that shows transactions.
    pub source_url: Url,
    /// How rowtide connects: as a user with every privilege on this database, and no other.
    pub target_url: Url,
    /// The name of the source database, and of rowtide's account there. An XA transaction takes this name too.
    pub name: String,
    /// The same for the target. It differs from `name` only if both are on one server.
    pub target_name: String,
    /// The password of rowtide's accounts.
    pub password: String,
    /// The target's server.
    pub flavor: Flavor,
    pub source_flavor: Flavor,
    pub(super) lock: Arc<ServerLock>,
    /// Keeps other tests from changing the globals of a source on a second MySQL server.
    pub(super) source_lock: Option<Arc<ServerLock>>,
    /// Administrators' URLs of the source's server and the target's.
    servers: [Url; 2],
    /// Whether the source is removed at the end, and whether the target is.
    pub(super) cleans_up: [bool; 2],
    directory: TempDir,
}

impl World {
    /// A world whose target is on MySQL.
    pub async fn new() -> Self {
        Self::on(Flavor::MySql).await
    }

    /// A world whose source is on PostgreSQL.
    pub async fn on(flavor: Flavor) -> Self {
        Self::between(Flavor::Postgres, flavor).await
    }

    pub async fn between(source_flavor: Flavor, flavor: Flavor) -> Self {
        let directory = TempDir::new().expect("a working directory");
        let target = match flavor {
            Flavor::Sqlite => {
                format!("sqlite:{}", directory.path().join("target.sqlite").display()).parse().expect("a URL")
            }
            _ => flavor.admin_url(),
        };
        Self::within(directory, [source_flavor, flavor], [source_flavor.admin_url(), target]).await
    }

    pub(super) async fn at(flavors: [Flavor; 2], servers: [Url; 2]) -> Self {
        Self::within(TempDir::new().expect("a working directory"), flavors, servers).await
    }

    async fn within(directory: TempDir, [source_flavor, flavor]: [Flavor; 2], servers: [Url; 2]) -> Self {
        let name = format!("rowtide_test_{:012x}", fastrand::u64(..1 << 48));
        let password = format!("secret-{:016x}", fastrand::u64(..));
        let one_server = servers[0] == servers[1];
        let target_name = if one_server { format!("{name}_copy") } else { name.clone() };
        let lock = ServerLock::shared(&servers[1]).await;
        let mut source_lock = None;
        if !one_server && source_flavor != Flavor::Postgres {
            source_lock = Some(ServerLock::shared(&servers[0]).await);
        }

        let from = Database { flavor: source_flavor, server: &servers[0], name: &name };
        let to = Database { flavor, server: &servers[1], name: &target_name };
        Self {
            source: from.create_source(&password).await,
            target: to.create_target(&password).await,
            source_url: from.account_url(&password),
            target_url: to.account_url(&password),
            name,
            target_name,
            password,
            flavor,
            source_flavor,
            lock,
            source_lock,
            servers,
            cleans_up: [true; 2],
            directory,
        }
    }

    fn source_database(&self) -> Database<'_> {
        Database { flavor: self.source_flavor, server: &self.servers[0], name: &self.name }
    }

    fn target_database(&self) -> Database<'_> {
        Database { flavor: self.flavor, server: &self.servers[1], name: &self.target_name }
    }

    pub async fn target_is_mariadb(&self) -> bool {
        self.target.is_mariadb().await
    }

    pub fn source_admin_url(&self) -> Url {
        self.source_database().admin_url()
    }

    pub fn target_admin_url(&self) -> Url {
        self.target_database().admin_url()
    }

    /// Another administrator's session on the source, to write concurrently or hold a transaction.
    pub async fn source_session(&self) -> Session {
        Session::open(&self.source_admin_url()).await
    }

    pub async fn target_session(&self) -> Session {
        Session::open(&self.target_admin_url()).await
    }

    /// Opens `source` and `target` again, after a server's restart.
    pub async fn reconnect(&mut self) {
        (self.source, self.target) = (self.source_session().await, self.target_session().await);
    }

    /// A new source session that has run `sql` in a transaction, and holds that open.
    pub async fn begin(&self, sql: &str) -> Session {
        let session = self.source_session().await;
        session.execute("BEGIN").await;
        session.execute(sql).await;
        session
    }

    /// An administrator's `psql` on the source, for what only it can run, such as a dump.
    pub fn psql(&self) -> Command {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", self.source_admin_url().as_str()]);
        psql
    }

    /// Drops everything in the target, rowtide's state included.
    pub async fn reset_target(&self) {
        let name = &self.target_name;
        let reset = self.flavor.either(
            format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION {name}"),
            format!("DROP DATABASE {name}; CREATE DATABASE {name}; USE {name}"),
        );
        self.target.execute(&reset).await;
    }

    /// rowtide's working directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Writes the `rowtide.toml` that rowtide finds by default.
    pub fn config(&self, toml: &str) {
        fs::write(self.directory().join("rowtide.toml"), toml).expect("a writable working directory");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let databases = [self.source_database(), self.target_database()].into_iter().zip(self.cleans_up);
        clean_up(async || {
            for (database, _) in databases.filter(|(_, is_removed)| *is_removed) {
                database.remove().await;
            }
        });
    }
}
