//! Whether a server's rows come from transactions that ran elsewhere, by whatever the user may see.

use std::collections::HashMap;
use std::time::Duration;

use rowtide_pipeline::Result;

use super::{MARIADB, MYSQL};
use crate::sql::{Session, TextRow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Primary,
    /// It applies another server's log, and may be behind.
    Replica,
    /// Nothing shows where its rows come from, but they cannot come from its own clients.
    ReadOnly,
    /// Of a Galera cluster, or of a replication group in which every member takes writes.
    Member,
}

/// Any user may read these. A server leaves out those that it does not have.
const VARIABLES: &str = "
    SHOW GLOBAL VARIABLES WHERE variable_name IN ('read_only', 'innodb_read_only', 'wsrep_on', 'log_bin_basename',
        'group_replication_group_name', 'group_replication_single_primary_mode');
    SHOW GLOBAL STATUS WHERE variable_name = 'Slaves_running'";

struct Variables(HashMap<String, String>);

impl Variables {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// `read_only` has several ways to be on.
    fn is_on(&self, name: &str) -> bool {
        !["", "OFF", "0"].contains(&self.get(name))
    }

    fn role(&self) -> Role {
        if self.is_on("slaves_running") {
            Role::Replica
        } else if self.is_on("read_only") || self.is_on("innodb_read_only") {
            Role::ReadOnly
        } else if self.is_on("wsrep_on")
            || self.is_on("group_replication_group_name") && !self.is_on("group_replication_single_primary_mode")
        {
            Role::Member
        } else {
            Role::Primary
        }
    }
}

pub(super) async fn role(session: &mut Session) -> Result<Role> {
    let rows = session.run(VARIABLES).await?.rows;
    let variables = Variables(rows.iter().map(|row| (row.text(0).to_lowercase(), row.text(1))).collect());
    let is_replica = replica_delay(session).await?.is_some()
        || session.dialect() == MYSQL && is_applying(session, &variables).await?;
    Ok(if is_replica { Role::Replica } else { variables.role() })
}

/// For a MySQL user who may not ask for the replica's status.
async fn is_applying(session: &mut Session, variables: &Variables) -> Result<bool> {
    /// The function below needs a channel's name, as the server has named channels.
    const SEVERAL_CHANNELS: u16 = 3079;
    // With PROCESS, the applier's threads show. A group's primary has such threads too.
    let threads = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' LIMIT 1";
    if !variables.is_on("group_replication_group_name") && !session.run(threads).await?.rows.is_empty() {
        return Ok(true);
    }
    // Anyone may wait for a position. The answer is NULL unless the applier runs and the primary's log has
    // this name, which is usually the default or the replica's own.
    let wait = if session.facts.version < (8, 0, 26) { "MASTER_POS_WAIT" } else { "SOURCE_POS_WAIT" };
    let own_log = variables.get("log_bin_basename").rsplit(['/', '\\']).next().unwrap_or_default();
    let answers = [own_log, "binlog", "mysql-bin", "mysql-bin-changelog"]
        .map(|log| format!("{wait}({}, 0, 0.001)", MYSQL.text(&format!("{log}.000001"))));
    match session.run(format!("SELECT COALESCE({})", answers.join(", "))).await {
        Ok(reply) => Ok(reply.only_row()?.cell(0).is_some()),
        Err(failure) if failure.error.is_about_one_table() => Ok(failure.has_number(&[SEVERAL_CHANNELS])),
        Err(failure) => Err(failure.error),
    }
}

/// `None` if the server is no replica or the user may not ask; `Some(None)` if it has stopped replicating.
pub(super) async fn replica_delay(session: &mut Session) -> Result<Option<Option<Duration>>> {
    let channels = channels(session).await?;
    let delays: Option<Vec<u64>> = channels.iter().map(|channel| channel.behind).collect();
    Ok((!channels.is_empty()).then(|| delays?.into_iter().max().map(Duration::from_secs)))
}

/// A replica's connection to a primary. Times are in seconds.
pub(super) struct Channel {
    /// `None` while it is stopped.
    pub behind: Option<u64>,
    /// How far it is set to stay behind.
    pub intended: u64,
}

pub(super) async fn channels(session: &mut Session) -> Result<Vec<Channel>> {
    // Each statement, and the places of the two times in its rows.
    let (status, behind, intended) = match session.facts.version {
        // Without `ALL`, it leaves out named connections.
        _ if session.dialect() == MARIADB => ("SHOW ALL SLAVES STATUS", 34, 49),
        version if version < (8, 0, 22) => ("SHOW SLAVE STATUS", 32, 42),
        _ => ("SHOW REPLICA STATUS", 32, 42),
    };
    let channel =
        |row: &TextRow| Channel { behind: row.number(behind).ok(), intended: row.number(intended).unwrap_or_default() };
    Ok(session.run_if_allowed(status).await?.unwrap_or_default().iter().map(channel).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role_with(settings: &str) -> Role {
        let pairs = settings.split(' ').filter_map(|setting| setting.split_once('='));
        Variables(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()).role()
    }

    #[test]
    fn clusters_and_groups_are_known_by_their_settings() {
        let group = "group_replication_group_name=8a94f357 group_replication_single_primary_mode";
        assert_eq!(role_with("read_only=OFF wsrep_on=OFF slaves_running=0"), Role::Primary);
        assert_eq!(role_with("read_only=OFF wsrep_on=ON"), Role::Member);
        assert_eq!(role_with(&format!("read_only=OFF {group}=OFF")), Role::Member);
        assert_eq!(role_with(&format!("read_only=OFF {group}=ON")), Role::Primary);
        assert_eq!(role_with(&format!("read_only=ON {group}=ON")), Role::ReadOnly);
        assert_eq!(role_with("read_only=OFF innodb_read_only=ON"), Role::ReadOnly);
        assert_eq!(role_with("read_only=NO_LOCK"), Role::ReadOnly);
    }
}
