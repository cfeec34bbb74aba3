//! The table engine that the URL asks for, and the servers on which DDL runs.

use rowtide_pipeline::{Error, Result};

use super::client::Client;
use super::syntax::{name, text};
use crate::Address;
use crate::sql::list;

pub(super) const PARAMETERS: &[&str] = &["engine", "cluster", "keeper_path"];
pub(super) const FAMILY: &str = "ReplacingMergeTree";

/// Without the first two, an insert is acknowledged before it is on disk. Older servers store -0 as 0 in a sparse column.
pub(super) const TABLE_SETTINGS: [&str; 3] =
    ["fsync_after_insert = 1", "fsync_part_directory = 1", "ratio_of_defaults_for_sparse_serialization = 1"];

pub(super) struct Engine {
    /// What precedes [`FAMILY`] in its name.
    variant: &'static str,
    keeper_path: Option<String>,
    cluster: Option<String>,
}

impl Engine {
    pub fn of(address: &Address) -> Result<Self> {
        let [engine, cluster, keeper_path] =
            ["engine", "cluster", "keeper_path"].map(|name| address.parameter(&[name]));
        let engine = engine.unwrap_or_default();
        let is_named = |variant: &&str| {
            engine.eq_ignore_ascii_case(variant) || engine.eq_ignore_ascii_case(&[variant, FAMILY].concat())
        };
        let variant = ["", "Replicated", "Shared"].into_iter().find(is_named).ok_or_else(|| {
            Error::usage(
                format!("the engine {engine:?} cannot keep only the newest version of each row"),
                format!("Choose {FAMILY}, Replicated{FAMILY} or Shared{FAMILY}"),
            )
        })?;
        if variant.is_empty() && (cluster.is_some() || keeper_path.is_some()) {
            return Err(Error::usage(
                "`cluster` and `keeper_path` are for replicated tables, and other servers would not get these rows",
                "Add engine=replicated to the target URL",
            ));
        }
        let tells_tables_apart =
            |path: &String| path.contains("{uuid}") || path.contains("{database}") && path.contains("{table}");
        if !keeper_path.as_ref().is_none_or(tells_tables_apart) {
            return Err(Error::usage(
                "with this `keeper_path`, different tables would be replicas of each other",
                "Put {uuid}, or {database} and {table}, into it",
            ));
        }
        Ok(Self { variant, keeper_path, cluster })
    }

    /// What follows `ENGINE =`.
    pub fn with(&self, columns: &[&str]) -> String {
        let replica = self.keeper_path.iter().flat_map(|path| [text(path), text("{replica}")]);
        format!("{}{FAMILY}({})", self.variant, list(replica.chain(columns.iter().map(|column| (*column).to_owned()))))
    }

    /// What follows the name in a statement of DDL.
    pub fn on_cluster(&self) -> String {
        self.cluster.as_ref().map(|cluster| format!(" ON CLUSTER {}", name(cluster))).unwrap_or_default()
    }

    /// Every row goes to the server that the URL names, so the other shards would stay empty.
    pub async fn require_one_shard(&self, client: &Client) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let shards = format!("uniqExact(shard_num) FROM system.clusters WHERE cluster = {}", text(cluster));
        match client.only_row(&shards).await?.number::<u64>(0)? {
            1 => Ok(()),
            0 => Err(Error::usage(format!("the target has no cluster {cluster:?}"), "See its system.clusters")),
            shards => Err(Error::usage(
                format!("the cluster {cluster:?} has {shards} shards, and rowtide writes to one"),
                "Name a cluster that has only this server's replicas",
            )),
        }
    }
}
