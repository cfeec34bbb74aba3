//! Where the servers are, as `scripts/servers` announces them.

use std::env;

use url::Url;

/// Which server holds a world's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    MySql,
    MariaDb,
}

impl Flavor {
    pub const ALL: [Self; 2] = [Self::MySql, Self::MariaDb];

    pub(super) fn admin_url(self) -> Url {
        announced_url(match self {
            Self::MySql => "ROWTIDE_TEST_MYSQL",
            Self::MariaDb => "ROWTIDE_TEST_MARIADB",
        })
    }
}

pub(super) fn postgres_admin_url() -> Url {
    announced_url("ROWTIDE_TEST_POSTGRES")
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
