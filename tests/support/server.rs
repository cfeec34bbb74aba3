//! Where the servers are, as `scripts/servers` announces them.

use std::env;

use url::Url;

/// Which server holds a world's source or target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Postgres,
    MySql,
    MariaDb,
    /// Only as a target: a file in the world's directory.
    Sqlite,
    /// Only as a target.
    ClickHouse,
}

impl Flavor {
    /// The servers that `on_both_targets` covers.
    pub const ALL: [Self; 2] = [Self::MySql, Self::MariaDb];

    pub(super) fn admin_url(self) -> Url {
        announced_url(match self {
            Self::Postgres => "ROWTIDE_TEST_POSTGRES",
            Self::MySql => "ROWTIDE_TEST_MYSQL",
            Self::MariaDb => "ROWTIDE_TEST_MARIADB",
            Self::ClickHouse => "ROWTIDE_TEST_CLICKHOUSE",
            Self::Sqlite => panic!("SQLite has no server"),
        })
    }

    /// One of two spellings.
    pub fn either<T>(self, postgres: T, mysql: T) -> T {
        if self == Self::Postgres { postgres } else { mysql }
    }

    /// The type of an instant, with this many digits of a second.
    pub fn instant(self, precision: u8) -> String {
        format!("{}({precision})", self.either("timestamptz", "timestamp"))
    }

    /// A `FROM` item whose column `n` counts from 1 to `rows`.
    pub fn series(self, rows: u64) -> String {
        if self == Self::Postgres {
            return format!("generate_series(1, {rows}) n");
        }
        let digits = (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL ");
        let places = 0..=rows.saturating_sub(1).max(1).ilog10();
        let sum: Vec<_> = places.clone().map(|place| format!("p{place}.d * {}", 10u64.pow(place))).collect();
        let tables: Vec<_> = places.map(|place| format!("({digits}) p{place}")).collect();
        let sum = sum.join(" + ");
        format!("(SELECT 1 + {sum} n FROM {} WHERE {sum} < {rows}) series", tables.join(", "))
    }
}

/// The path of the authority behind the servers' certificate, which names `127.0.0.1` and not `localhost`.
pub fn certificate_authority() -> String {
    announced("ROWTIDE_TEST_CA")
}

fn announced_url(variable: &str) -> Url {
    Url::parse(&announced(variable)).unwrap_or_else(|error| panic!("{variable} is no URL: {error}"))
}

fn announced(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this through scripts/test"))
}

/// Defines a module whose tests `mysql` and `mariadb` each call the `async fn(World)` of the same name.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! on_both_targets {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::support::{Flavor, World};

            #[tokio::test]
            async fn mysql() {
                super::$test(World::on(Flavor::MySql).await).await;
            }

            #[tokio::test]
            async fn mariadb() {
                super::$test(World::on(Flavor::MariaDb).await).await;
            }
        }
    )+};
}
pub(crate) use on_both_targets;

/// Defines a module with a test for each `name: Source -> Target`, which calls the `async fn(World)` named `$test`.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! on_pairs {
    ($test:ident, $($name:ident: $source:ident -> $target:ident),+ $(,)?) => {
        mod $test {
            use $crate::support::{Flavor, World};
            $(
                #[tokio::test]
                async fn $name() {
                    super::$test(World::between(Flavor::$source, Flavor::$target).await).await;
                }
            )+
        }
    };
}
pub(crate) use on_pairs;

/// Runs each `async fn(World)` on three pairs, in which each server is once the source and once the target.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! on_every_server {
    ($($test:ident),+ $(,)?) => {$(
        $crate::support::on_pairs!(
            $test,
            postgres_to_mariadb: Postgres -> MariaDb,
            mysql_to_postgres: MySql -> Postgres,
            mariadb_to_mysql: MariaDb -> MySql,
        );
    )+};
}
pub(crate) use on_every_server;

/// Runs each `async fn(World)` from MySQL and from MariaDB into PostgreSQL.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! from_both_mysql_sources {
    ($($test:ident),+ $(,)?) => {$(
        $crate::support::on_pairs!($test, mysql: MySql -> Postgres, mariadb: MariaDb -> Postgres);
    )+};
}
pub(crate) use from_both_mysql_sources;

/// Runs each `async fn(World)` from every source into every target.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! on_every_pair {
    ($($test:ident),+ $(,)?) => {$(
        $crate::support::on_transactional_pairs!(
            $test,
            postgres_to_clickhouse: Postgres -> ClickHouse,
            mysql_to_clickhouse: MySql -> ClickHouse,
            mariadb_to_clickhouse: MariaDb -> ClickHouse,
        );
    )+};
}
pub(crate) use on_every_pair;

/// Runs an `async fn(World)` from every source into every target that has transactions, and on any further pairs.
#[allow(unused_macros, reason = "the benchmark has no tests")]
macro_rules! on_transactional_pairs {
    ($test:ident $(, $($further:tt)*)?) => {
        $crate::support::on_pairs!(
            $test,
            postgres_to_postgres: Postgres -> Postgres,
            postgres_to_mysql: Postgres -> MySql,
            postgres_to_mariadb: Postgres -> MariaDb,
            mysql_to_postgres: MySql -> Postgres,
            mysql_to_mysql: MySql -> MySql,
            mysql_to_mariadb: MySql -> MariaDb,
            mariadb_to_postgres: MariaDb -> Postgres,
            mariadb_to_mysql: MariaDb -> MySql,
            mariadb_to_mariadb: MariaDb -> MariaDb,
            postgres_to_sqlite: Postgres -> Sqlite,
            mysql_to_sqlite: MySql -> Sqlite,
            mariadb_to_sqlite: MariaDb -> Sqlite,
            $($($further)*)?
        );
    };
}
pub(crate) use on_transactional_pairs;
