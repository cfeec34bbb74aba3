//! Setting a source up for `--capture log`.

use super::{Flavor, World};

impl Flavor {
    /// What `OwnServers` must start a server of this kind with, for its log to be read.
    pub fn log_settings(self) -> &'static str {
        match self {
            Self::Postgres => "--wal_level=logical",
            Self::MySql => "--gtid-mode=ON --enforce-gtid-consistency=ON",
            _ => "--log-bin=binlog --binlog-format=ROW --log-slave-updates",
        }
    }
}

impl World {
    /// Runs what `schema` prints for the source, as an administrator would.
    pub async fn set_up_log(&self) {
        let script = self.run("schema --for source --capture log --json").await.succeeds().json();
        let statements = script["source"].as_array().expect("statements").iter().filter_map(|text| text.as_str());
        for statement in statements.filter(|statement| !statement.starts_with("--")) {
            self.source.execute(statement).await;
        }
    }
}
