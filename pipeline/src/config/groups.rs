//! Which of the selected tables change together.

use std::collections::{BTreeMap, HashMap};

use rowtide_schemas::TableName;

use super::Selector;
use crate::catalog::TableInfo;
use crate::error::{Error, Result};

/// The name of the one group that all selected tables form.
const DEFAULT_GROUP: &str = "default";
const LONGEST_NAME: usize = 64;

impl Selector<'_> {
    /// The group that a selected table is in, if any.
    pub fn group_of(&self, catalog: &[TableInfo], table: &TableName) -> Result<Option<&str>> {
        let mut found = Vec::new();
        for (group, patterns) in &self.settings.groups {
            found.extend(self.matching_any(catalog, patterns)?.contains(&table).then_some(group));
        }
        self.only_group(table, found)
    }

    /// `found` are the groups that name `table`.
    fn only_group<'g>(&self, table: &TableName, mut found: Vec<&'g String>) -> Result<Option<&'g str>> {
        found.dedup();
        match found[..] {
            [] => Ok((self.settings.consistent && self.settings.groups.is_empty()).then_some(DEFAULT_GROUP)),
            [only] => Ok(Some(only)),
            [first, second, ..] => Err(Error::usage(
                format!("{table} is in both of the groups {first:?} and {second:?}"),
                "Merge the two, or take it out of one",
            )),
        }
    }

    /// The selected tables of each group that has any, in the order of their names.
    pub fn groups(&self, catalog: &[TableInfo]) -> Result<BTreeMap<String, Vec<TableName>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        if !self.settings.has_groups() {
            return Ok(groups);
        }
        let mut named = HashMap::<_, Vec<_>>::new();
        for (group, patterns) in &self.settings.groups {
            self.matching_any(catalog, patterns)?
                .into_iter()
                .for_each(|table| named.entry(table).or_default().push(group));
        }
        for table in self.select(catalog)? {
            let found = named.remove(&table.name).unwrap_or_default();
            if let Some(group) = self.only_group(&table.name, found)? {
                groups.entry(group.to_owned()).or_default().push(table.name.clone());
            }
        }
        groups.values_mut().for_each(|tables| tables.sort());
        Ok(groups)
    }

    /// Refuses a group that would silently lack a table which it names.
    pub(super) fn validate_groups(&self, catalog: &[TableInfo], is_gone: impl Fn(&str) -> bool) -> Result<()> {
        for (group, patterns) in &self.settings.groups {
            let refusal =
                |cause: String, next_step| Error::usage(cause, next_step).about(format!("the group {group:?}"));
            if !(1..=LONGEST_NAME).contains(&group.chars().count()) || group.contains(char::is_control) {
                return Err(refusal(format!("a name has 1 to {LONGEST_NAME} printable characters"), "Choose another"));
            }
            if patterns.is_empty() {
                return Err(refusal("it names no table".into(), "List its tables, or remove it"));
            }
            for pattern in patterns {
                if self.matching(catalog, pattern)?.is_empty() && !is_gone(pattern) {
                    return Err(refusal(format!("the source has no table {pattern:?}"), "Check the spelling"));
                }
            }
        }
        self.groups(catalog).map(drop)
    }

    /// A table that `group` names, and that is neither selected nor excluded.
    pub(crate) fn unselected_member<'t>(&self, catalog: &'t [TableInfo], group: &str) -> Result<Option<&'t TableName>> {
        let selected = self.select(catalog)?;
        let named = self.matching_any(catalog, self.settings.groups.get(group).map_or(&[], Vec::as_slice))?;
        let is_left_out = |name: &&TableName| {
            !self.excludes(name) && !name.name.starts_with("_rowtide_") && selected.iter().all(|own| own.name != **name)
        };
        Ok(named.into_iter().find(is_left_out))
    }
}
