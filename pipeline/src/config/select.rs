//! Which tables a run is about.

use std::collections::{BTreeMap, HashSet};

use rowtide_schemas::TableName;
use wildmatch::WildMatch;

use super::names::{find, same_name};
use super::{Settings, TableOptions};
use crate::catalog::TableInfo;
use crate::error::{Error, Result};

/// Matches the user's table names and globs. A name without a schema is in the default one.
pub struct Selector<'a> {
    pub settings: &'a Settings,
    pub default_schema: &'a str,
}

impl Selector<'_> {
    /// The selected tables. Views are selected only by their full names, and delete logs never.
    pub fn select<'t>(&self, catalog: &'t [TableInfo]) -> Result<Vec<&'t TableInfo>> {
        let mut left_out = self.matching_any(catalog, &self.settings.exclude)?;
        for log in self.settings.tables.values().filter_map(|options| options.delete_log.as_ref()) {
            left_out.extend(self.named(catalog, log)?.map(|table| &table.name));
        }
        let mut included = self.matching_any(catalog, &self.settings.include)?;
        if self.settings.include.is_empty() {
            let ordinary = catalog.iter().filter(|table| !table.is_view && table.name.schema == self.default_schema);
            included.extend(ordinary.map(|table| &table.name));
            for name in self.settings.tables.keys() {
                included.extend(self.named(catalog, name)?.map(|table| &table.name));
            }
        }
        let [included, left_out] = [included, left_out].map(HashSet::<_>::from_iter);
        let wanted = |table: &&TableInfo| {
            included.contains(&table.name)
                && !left_out.contains(&table.name)
                && !table.name.name.starts_with("_rowtide_")
        };
        Ok(catalog.iter().filter(wanted).collect())
    }

    /// Refuses names that match nothing, as they are probably misspelt.
    pub fn validate(&self, catalog: &[TableInfo]) -> Result<()> {
        self.validate_without(catalog, &[])
    }

    /// The same, but names of the tables that are `gone` from the source are no mistake.
    pub(crate) fn validate_without(&self, catalog: &[TableInfo], gone: &[&TableName]) -> Result<()> {
        let is_gone = |pattern: &str| gone.iter().any(|table| self.glob_matches(pattern, table));
        let unknown = |name: &str| {
            let names: Vec<_> = catalog.iter().take(30).map(|table| table.name.to_string()).collect();
            Error::usage(
                format!("the source has no table {name:?}"),
                format!("Check the spelling and the schema. It has: {}", names.join(", ")),
            )
        };
        for pattern in &self.settings.include {
            if self.matching(catalog, pattern)?.is_empty() && !is_gone(pattern) {
                return Err(unknown(pattern));
            }
        }
        let mut sections = BTreeMap::new();
        for name in self.settings.tables.keys() {
            let Some(table) = self.named(catalog, name)? else {
                if is_gone(name) {
                    continue;
                }
                return Err(unknown(name).about(format!("[tables.{name}]")));
            };
            if let Some(other) = sections.insert(&table.name, name) {
                let cause = format!("[tables.{other:?}] and [tables.{name:?}] are both about {}", table.name);
                return Err(Error::usage(cause, "Merge the two sections"));
            }
        }
        for pattern in &self.settings.exclude {
            if self.matching(catalog, pattern)?.is_empty() && !is_gone(pattern) {
                tracing::warn!(pattern, "this exclusion matches no table; check its spelling");
            }
        }
        if self.select(catalog)?.is_empty() && !gone.iter().any(|table| self.asks_for(table)) {
            return Err(Error::usage(
                format!("no table is selected (the source's default schema is {:?})", self.default_schema),
                "Check the database in the source URL, or name tables with --table 'schema.*'",
            ));
        }
        self.validate_groups(catalog, is_gone)
    }

    /// Whether the settings select `table` by its own name, and not merely by a glob or by default.
    pub(crate) fn asks_for(&self, table: &TableName) -> bool {
        let Settings { include, tables, groups, .. } = self.settings;
        let mut names = include.iter().chain(tables.keys()).chain(groups.values().flatten());
        self.admits(table) && names.any(|name| self.is_name_of(name, table))
    }

    pub(crate) fn is_name_of(&self, name: &str, table: &TableName) -> bool {
        self.spellings(table).iter().any(|spelling| same_name(spelling, name))
    }

    /// The table's own section of the configuration.
    pub(crate) fn section(&self, catalog: &[TableInfo], table: &TableName) -> Result<TableOptions> {
        let lower = table.name.to_lowercase();
        for (name, options) in &self.settings.tables {
            let plausible = name.contains('"') || name.to_lowercase().ends_with(&lower);
            if plausible && self.named(catalog, name)?.is_some_and(|found| found.name == *table) {
                return Ok(options.clone());
            }
        }
        Ok(TableOptions::default())
    }

    pub(crate) fn named<'t>(&self, catalog: &'t [TableInfo], name: &str) -> Result<Option<&'t TableInfo>> {
        find(catalog.iter(), name, |table| self.spellings(&table.name))
    }

    /// Selection among tables that are known only from the state.
    pub fn admits(&self, table: &TableName) -> bool {
        let matches = |patterns: &[String]| patterns.iter().any(|pattern| self.glob_matches(pattern, table));
        (self.settings.include.is_empty() || matches(&self.settings.include)) && !matches(&self.settings.exclude)
    }

    pub(crate) fn excludes(&self, table: &TableName) -> bool {
        self.settings.exclude.iter().any(|pattern| self.glob_matches(pattern, table))
    }

    /// Whether a table that is known only by its name may be selected, or be named in the settings.
    pub(crate) fn may_need(&self, table: &TableName) -> bool {
        let sections = &self.settings.tables;
        let mut named = sections.keys().chain(sections.values().filter_map(|options| options.delete_log.as_ref()));
        let is_in_scope = !self.settings.include.is_empty() || table.schema == self.default_schema;
        is_in_scope && self.admits(table) || named.any(|name| self.glob_matches(name, table))
    }

    pub(super) fn matching_any<'t>(&self, catalog: &'t [TableInfo], patterns: &[String]) -> Result<Vec<&'t TableName>> {
        let each: Result<Vec<_>> = patterns.iter().map(|pattern| self.matching(catalog, pattern)).collect();
        Ok(each?.concat())
    }

    pub(crate) fn matching<'t>(&self, catalog: &'t [TableInfo], pattern: &str) -> Result<Vec<&'t TableName>> {
        if let Some(table) = self.named(catalog, pattern)? {
            return Ok(vec![&table.name]);
        }
        let tables = catalog.iter().filter(|table| !table.is_view).map(|table| &table.name);
        Ok(tables.filter(|table| self.glob_matches(pattern, table)).collect())
    }

    fn glob_matches(&self, pattern: &str, table: &TableName) -> bool {
        let matches = |pattern: &str, text: &str| WildMatch::new_case_insensitive(pattern).matches(text);
        let (schema, name) = pattern.split_once('.').unwrap_or((self.default_schema, pattern));
        self.spellings(table).iter().any(|spelling| spelling == pattern)
            || matches(schema, &table.schema) && matches(name, &table.name)
    }

    pub(crate) fn spellings(&self, table: &TableName) -> Vec<String> {
        let TableName { schema, name } = table;
        let mut spellings = vec![table.to_string(), format!("{schema}.{name}"), format!("{schema}.\"{name}\"")];
        if schema == self.default_schema {
            spellings.extend([name.clone(), format!("\"{name}\"")]);
        }
        spellings
    }
}
