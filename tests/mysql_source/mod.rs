//! MySQL and MariaDB as sources.

mod keys;
mod random;
mod tables;
mod transactions;
mod types;

/// Runs each `async fn(World)` from both sources into all three targets.
macro_rules! into_every_target {
    ($($test:ident),+ $(,)?) => {$(
        $crate::support::on_pairs!(
            $test,
            mysql_to_postgres: MySql -> Postgres,
            mysql_to_mysql: MySql -> MySql,
            mysql_to_mariadb: MySql -> MariaDb,
            mariadb_to_postgres: MariaDb -> Postgres,
            mariadb_to_mysql: MariaDb -> MySql,
            mariadb_to_mariadb: MariaDb -> MariaDb,
        );
    )+};
}
use into_every_target;
