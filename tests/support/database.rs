//! One database, with an account of the same name for rowtide.

use url::Url;

use super::{Flavor, Session};

pub(super) struct Database<'a> {
    pub flavor: Flavor,
    /// The administrator's URL.
    pub server: &'a Url,
    pub name: &'a str,
}

impl Database<'_> {
    pub fn admin_url(&self) -> Url {
        let mut url = self.server.clone();
        if self.flavor != Flavor::Sqlite {
            url.set_path(self.name);
        }
        url
    }

    pub fn account_url(&self, password: &str) -> Url {
        let mut url = self.admin_url();
        // ClickHouse's engine has no accounts unless it runs as a server.
        if ![Flavor::Sqlite, Flavor::ClickHouse].contains(&self.flavor) {
            url.set_username(self.name).and(url.set_password(Some(password))).expect("a URL with a host");
        }
        url
    }

    /// The account may only read, also tables created later, and see open transactions.
    pub async fn create_source(&self, password: &str) -> Session {
        let (name, admin) = (self.name, self.create(password).await);
        let grants = match self.flavor {
            Flavor::Postgres => format!(
                "REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC;
                 ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name};
                 ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}"
            ),
            _ if admin.is_mariadb().await => {
                format!("GRANT SELECT ON {name}.* TO {name}; GRANT PROCESS ON *.* TO {name}")
            }
            _ => format!(
                "GRANT SELECT ON {name}.* TO {name};
                 GRANT SELECT ON performance_schema.metadata_locks TO {name};
                 GRANT XA_RECOVER_ADMIN ON *.* TO {name}"
            ),
        };
        admin.execute(&grants).await;
        if self.flavor != Flavor::Postgres {
            admin.execute("ALTER DATABASE CHARACTER SET utf8mb4").await;
        }
        admin
    }

    /// The account may do anything in this database, and nothing elsewhere.
    pub async fn create_target(&self, password: &str) -> Session {
        if self.flavor == Flavor::Sqlite {
            return Session::open(self.server).await;
        }
        if self.flavor == Flavor::ClickHouse {
            Session::open(self.server).await.execute(&format!("CREATE DATABASE {}", self.name)).await;
            return Session::open(&self.admin_url()).await;
        }
        let (name, admin) = (self.name, self.create(password).await);
        let grants = self.flavor.either(
            format!(
                "GRANT ALL ON DATABASE {name} TO {name};
                 GRANT ALL ON SCHEMA public TO {name};
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {name};
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {name};
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {name}"
            ),
            format!("GRANT ALL ON {name}.* TO {name}"),
        );
        admin.execute(&grants).await;
        admin
    }

    async fn create(&self, password: &str) -> Session {
        let (name, server) = (self.name, Session::open(self.server).await);
        server.execute(&format!("CREATE DATABASE {name}")).await;
        if self.flavor == Flavor::Postgres && cfg!(debug_assertions) {
            // In a debug build, hashing a password 4,096 times takes longer than most runs' work.
            server
                .execute("SELECT set_config(name, '1', false) FROM pg_settings WHERE name = 'scram_iterations'")
                .await;
        }
        let with = self.flavor.either("PASSWORD", "IDENTIFIED BY");
        server.execute(&format!("CREATE USER {name} {with} '{password}'")).await;
        Session::open(&self.admin_url()).await
    }

    pub async fn remove(&self) {
        // A file goes with the world's directory.
        if self.flavor == Flavor::Sqlite {
            return;
        }
        let (name, server) = (self.name, Session::open(self.server).await);
        if self.flavor == Flavor::ClickHouse {
            return server.execute(&format!("DROP DATABASE {name} SYNC")).await;
        }
        if self.flavor == Flavor::Postgres {
            // Even FORCE won't drop a database that has prepared transactions.
            let prepared = format!("SELECT quote_literal(gid) FROM pg_prepared_xacts WHERE database = '{name}'");
            for transaction in server.lines(&prepared).await {
                Session::open(&self.admin_url()).await.execute(&format!("ROLLBACK PREPARED {transaction}")).await;
            }
            server.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
        } else {
            // A transaction left open or prepared would block the drop for ever.
            let sessions = format!("information_schema.processlist WHERE db = '{name}'");
            for id in server.lines(&format!("SELECT id FROM {sessions}")).await {
                let _already_gone = server.try_execute(&format!("KILL {id}")).await;
            }
            if server.lines("XA RECOVER").await.iter().any(|transaction| transaction.ends_with(name)) {
                server.wait_count(&sessions, 0).await;
                server.execute(&format!("XA ROLLBACK '{name}'")).await;
            }
            server.execute(&format!("DROP DATABASE IF EXISTS {name}")).await;
        }
        server.execute(&format!("DROP USER {name}")).await;
    }
}
