//! What commands ask about consistent groups, and how they change a table that takes only rounds.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_schemas::TableName;

use super::engine::Engine;
use super::report::TableErrors;
use super::sync::sync;
use crate::config::{Capture, Settings, TableSpec};
use crate::error::Result;
use crate::planning::{Planned, RoundMethod};
use crate::ports::GroupStatus;
use crate::state::{Role, TableState, edit};

impl Engine {
    /// The selected tables of each group. Refuses servers that cannot keep them together, and a group that lacks a table.
    pub async fn require_groups(&self, planned: &[Planned]) -> Result<BTreeMap<String, Vec<TableName>>> {
        if !self.settings.has_groups() {
            return Ok(BTreeMap::new());
        }
        let planner = &self.opener.planner;
        planner.require_rounds()?;
        let catalog = self.retry.run(|| planner.catalog.any()).await?;
        let stored = self.retry.run(|| self.servers.stored_tables()).await?;
        let mut groups = self.selector().groups(&catalog.value)?;
        for (group, tables) in &mut groups {
            planner.require_whole_group(&catalog.value, &stored, group)?;
            tables.retain(|name| planned.iter().any(|table| table.name == *name));
        }
        groups.retain(|_, tables| !tables.is_empty());
        Ok(groups)
    }

    /// How a round would find the table's changes. Fails if it cannot be in a group.
    pub async fn round_method(&self, table: &TableSpec) -> Result<RoundMethod> {
        self.opener.planner.require_groupable(table)?;
        let tracking = self.tracking(table).await?;
        self.retry.run(|| self.opener.planner.round_method(table, tracking)).await
    }

    /// What the target tells its readers of each group.
    pub async fn group_statuses(&self) -> Result<Vec<(String, GroupStatus)>> {
        let Some(groups) = self.servers.sink.groups() else { return Ok(Vec::new()) };
        groups.statuses().await
    }
}

/// Takes the tables that are in a group out of `planned`. Each has its state edited by `ask`, and then its whole group has
/// a round, be that in a running `sync` or here.
pub(super) async fn through_rounds(
    engine: &Arc<Engine>,
    planned: &mut Vec<Planned>,
    ask: impl Fn(&TableName, &mut TableState),
) -> Result<TableErrors> {
    let grouped: Vec<_> = planned.extract_if(.., |table| table.group().is_some()).collect();
    if grouped.is_empty() {
        return Ok(TableErrors::new());
    }
    let (store, retry) = (&*engine.servers.store, &engine.retry);
    let mut groups: BTreeMap<_, _> =
        grouped.iter().filter_map(Planned::group).map(|name| (name.to_owned(), Vec::new())).collect();
    for table in &grouped {
        retry.run(|| edit(store, &table.name, |state| ask(&table.name, state))).await?;
    }
    let catalog = retry.run(|| engine.opener.planner.catalog.any()).await?;
    let mut flags = engine.settings.flags.clone();
    for stored in retry.run(|| store.tables()).await? {
        let (name, state) = (stored.lease.table, stored.state);
        let is_in_source = catalog.value.iter().any(|table| table.name == name);
        if let Some(tables) = state.group().and_then(|group| groups.get_mut(group)).filter(|_| is_in_source) {
            tables.push(name.to_string());
            // Otherwise a command that lacks the flag would cost the group its place in the log.
            if state.log_offset().is_some() && !engine.settings.mentions_log() {
                flags.capture = Some(Capture::Log);
            }
        }
    }
    // The state lacks the tables that have been in no round yet. A group that is consistent has none of those.
    let statuses = retry.run(|| engine.group_statuses()).await?;
    let is_whole = |group: &String| statuses.iter().any(|(name, status)| name == group && status.is_consistent);
    let partial_groups = groups.keys().filter(|group| !is_whole(group)).cloned().collect();
    let include = groups.values().flatten().cloned().collect();
    let settings = Settings { include, exclude: Vec::new(), groups, partial_groups, flags, ..engine.settings.clone() };
    let reports = sync(&engine.sibling(settings).await?, Role::Once).await?;
    let is_asked = |name: &TableName| grouped.iter().any(|table| table.name == *name);
    Ok(reports.into_iter().filter(|report| is_asked(&report.name)).map(|report| (report.name, report.error)).collect())
}
