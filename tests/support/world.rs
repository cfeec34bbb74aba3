//! A source database, a target database and a working directory that belong to one test.

use std::{fs, path::Path, process::Command, sync::Arc};

use tempfile::TempDir;
use url::Url;

use super::{Flavor, Session, globals::ServerLock, server::postgres_admin_url, wait::clean_up};

pub struct World {
    /// An administrator's session on the source database.
    pub source: Session,
    /// An administrator's session on the target database.
    pub target: Session,
    /// How rowtide connects: as a role with only SELECT, also on tables and schemas created later.
    pub source_url: Url,
    /// How rowtide connects: as a user with every privilege on this database, and no other.
    pub target_url: Url,
    /// The name of both databases, and of rowtide's account on both servers.
    pub name: String,
    /// The password of rowtide's accounts.
    pub password: String,
    pub flavor: Flavor,
    pub(super) lock: Arc<ServerLock>,
    directory: TempDir,
}

impl World {
    /// A world whose target is on MySQL.
    pub async fn new() -> Self {
        Self::on(Flavor::MySql).await
    }

    pub async fn on(flavor: Flavor) -> Self {
        let name = format!("rowtide_test_{:012x}", fastrand::u64(..1 << 48));
        let password = format!("secret-{:016x}", fastrand::u64(..));
        let (postgres, mysql) = (postgres_admin_url(), flavor.admin_url());
        let lock = ServerLock::shared(&mysql).await;

        Session::open(&postgres).await.execute(&format!("CREATE DATABASE {name}")).await;
        let source = Session::open(&in_database(&postgres, &name)).await;
        let reader = format!(
            "CREATE ROLE {name} LOGIN PASSWORD '{password}';
             REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC;
             ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name};
             ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}"
        );
        source.execute(&reader).await;

        let target = Session::open(&mysql).await;
        let writer = format!(
            "CREATE DATABASE {name};
             CREATE USER {name} IDENTIFIED BY '{password}';
             GRANT ALL ON {name}.* TO {name};
             USE {name}"
        );
        target.execute(&writer).await;

        let as_rowtide = |server: &Url| {
            let mut url = in_database(server, &name);
            url.set_username(&name).and(url.set_password(Some(&password))).expect("a URL with a host");
            url
        };
        let (source_url, target_url) = (as_rowtide(&postgres), as_rowtide(&mysql));
        let directory = TempDir::new().expect("a working directory");
        Self { source, target, source_url, target_url, name, password, flavor, lock, directory }
    }

    /// Asks the server, because MariaDB stands in for MySQL on a machine that has none.
    pub async fn target_is_mariadb(&self) -> bool {
        self.target.value("SELECT version()").await.contains("MariaDB")
    }

    pub fn source_admin_url(&self) -> Url {
        in_database(&postgres_admin_url(), &self.name)
    }

    pub fn target_admin_url(&self) -> Url {
        in_database(&self.flavor.admin_url(), &self.name)
    }

    /// Another administrator's session on the source, to write concurrently or hold a transaction.
    pub async fn source_session(&self) -> Session {
        Session::open(&self.source_admin_url()).await
    }

    pub async fn target_session(&self) -> Session {
        Session::open(&self.target_admin_url()).await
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
        let name = &self.name;
        self.target.execute(&format!("DROP DATABASE {name}; CREATE DATABASE {name}; USE {name}")).await;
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
        clean_up(async || {
            drop_source(&self.name).await;
            drop_target(&self.name, self.flavor).await;
        });
    }
}

async fn drop_source(name: &str) {
    let server = Session::open(&postgres_admin_url()).await;
    // Even FORCE won't drop a database that has prepared transactions.
    let prepared = format!("SELECT quote_literal(gid) FROM pg_prepared_xacts WHERE database = '{name}'");
    for transaction in server.lines(&prepared).await {
        let database = Session::open(&in_database(&postgres_admin_url(), name)).await;
        database.execute(&format!("ROLLBACK PREPARED {transaction}")).await;
    }
    server.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
    server.execute(&format!("DROP ROLE {name}")).await;
}

async fn drop_target(name: &str, flavor: Flavor) {
    let server = Session::open(&flavor.admin_url()).await;
    // A transaction left open would block the drop for ever.
    for id in server.lines(&format!("SELECT id FROM information_schema.processlist WHERE db = '{name}'")).await {
        let _already_gone = server.try_execute(&format!("KILL {id}")).await;
    }
    server.execute(&format!("DROP DATABASE IF EXISTS {name}; DROP USER {name}")).await;
}

fn in_database(server: &Url, database: &str) -> Url {
    let mut url = server.clone();
    url.set_path(database);
    url
}
