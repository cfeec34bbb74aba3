//! MySQL and MariaDB as sources.

mod keys;
mod random;
mod tables;
mod transactions;
mod types;

use crate::support::World;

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

/// Takes away the grants that show rowtide the server's open transactions.
pub async fn leave_only_select(world: &World) {
    let name = &world.name;
    let sql = format!("REVOKE ALL PRIVILEGES, GRANT OPTION FROM {name}; GRANT SELECT ON {name}.* TO {name}");
    world.source.execute(&sql).await;
}
