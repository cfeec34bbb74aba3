//! Chooses how a round finds the changed rows of each table in a group, and refuses the tables that cannot be in one.

use rowtide_schemas::{KeyRange, TableName};

use super::planner::Planner;
use super::tracking::Tracking;
use crate::catalog::TableInfo;
use crate::config::TableSpec;
use crate::error::{Error, Result};
use crate::ports::{DigestOf, GroupSink, Scope, SnapshotSource};
use crate::state::StoredTable;

/// All but `Stamps` are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoundMethod {
    Log,
    Xmin,
    /// By its cursor, so a change that skips the stamp is missed until a comparison finds it.
    Stamps,
    /// The source hashes every row, and those are read whose hash is not that of the last round.
    Hashes,
    /// Every row is compared with the target's.
    Comparison,
}

impl Planner {
    /// Refuses a pair of servers that cannot keep tables together.
    pub fn require_rounds(&self) -> Result<(&dyn SnapshotSource, &dyn GroupSink)> {
        let refusal = |why| {
            let cause = format!("tables cannot be kept consistent with each other, as {why}");
            Error::usage(cause, "Sync from one database into another, or leave out --consistent and [groups]")
        };
        let source = self.servers.source.snapshot_source();
        Ok((
            source.ok_or_else(|| refusal("this source has no snapshot that covers several tables"))?,
            self.servers.sink.groups().ok_or_else(|| refusal("this target has no transaction over several tables"))?,
        ))
    }

    pub fn require_groupable(&self, spec: &TableSpec) -> Result<()> {
        let (why, fix) = if let Some(what) = self.require_rounds()?.0.obstacle(spec) {
            (format!("it is {what}, which no snapshot covers"), "Make it an ordinary table")
        } else if spec.version_column.is_some() {
            ("`version_column` could keep a row's latest state out".into(), "Leave that setting out")
        } else if !spec.rules.deletes {
            ("with deletes off the target keeps rows that the source has lost".into(), "Set `deletes = \"sweep\"`")
        } else {
            return Ok(());
        };
        Err(Error::needs_person(
            format!("it cannot be in a consistent group: {why}"),
            format!("{fix}, or name the other tables in [groups]"),
        ))
    }

    /// Refuses to go on without a table that the group's readers may rely on. It would stand still while they were
    /// told that all is well.
    pub fn require_whole_group(&self, catalog: &[TableInfo], stored: &[StoredTable], group: &str) -> Result<()> {
        let selector = self.catalog.selector();
        if let Some(table) = selector.unselected_member(catalog, group)? {
            let cause = format!("{table} is in the group {group:?}, and is not selected");
            return Err(Error::usage(cause, "Select all tables of a group, or none"));
        }
        let selected = selector.select(catalog)?;
        let is_left_out = |name: &&TableName| {
            catalog.iter().any(|table| table.name == **name) && selected.iter().all(|table| table.name != **name)
        };
        let members = stored.iter().filter(|table| table.state.group() == Some(group));
        let Some(table) = members.map(|table| &table.lease.table).find(is_left_out) else { return Ok(()) };
        Err(Error::usage(
            format!("{table} has been in the group {group:?}, and is not selected"),
            "Select it too. To take it out, first run `rowtide sync --once` on it alone, without --consistent or [groups]",
        ))
    }

    pub async fn round_method(&self, spec: &TableSpec, tracking: Tracking) -> Result<RoundMethod> {
        if spec.is_read_whole() || !spec.key_is_enforced() {
            return Ok(RoundMethod::Comparison);
        }
        // The user's SQL can read other tables or the clock, so its value can change in a row that was not written.
        let is_computed = spec.columns.iter().any(|column| column.is_computed());
        if tracking.by_log && !is_computed {
            return Ok(RoundMethod::Log);
        }
        if tracking.by_xmin && !is_computed {
            return Ok(RoundMethod::Xmin);
        }
        if self.may_rest_on_stamps(spec, tracking).await? && !self.is_small(spec).await? {
            return Ok(RoundMethod::Stamps);
        }
        let Some(scans) = self.servers.source.scans() else { return Ok(RoundMethod::Comparison) };
        let can_hash = scans.can_digest_ranges(spec, DigestOf { scope: Scope::Rows, salt: 0 }).await?;
        Ok(if can_hash { RoundMethod::Hashes } else { RoundMethod::Comparison })
    }

    /// No table of a source that has xmin rests on its stamps, so that all groups from there are exact.
    async fn may_rest_on_stamps(&self, spec: &TableSpec, tracking: Tracking) -> Result<bool> {
        Ok(self.servers.source.heap().is_none()
            && tracking.by_cursor
            && spec.stamp().is_some()
            && self.untracked_changes(spec, tracking).await?.iter().all(|change| !change.updates))
    }

    async fn is_small(&self, spec: &TableSpec) -> Result<bool> {
        let (rows, all) = (self.servers.source.require_rows()?, KeyRange::default());
        Ok(rows.nth_key(spec, &all, Tracking::SMALL_ROWS + 1).await?.is_none())
    }
}
