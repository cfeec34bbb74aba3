//! Holding back a table that may be a withheld one under another name, or whose exclusion may be misspelt.
//!
//! Settings go by names. So the pipeline notes what each *guarded* table looked like: one that is excluded by its name, or
//! that has withheld columns of its own. A new table that looks like it is copied only once the settings name it.

use std::time::Duration;

use rowtide_schemas::TableName;
use xxhash_rust::xxh3::xxh3_64;

use super::planner::Planner;
use crate::catalog::TableInfo;
use crate::config::{TableOptions, TableSpec, has_words, is_near, same_name, withheld_names};
use crate::error::{Error, Result};
use crate::state::{GuardedTable, Notes, edit_notes};

const NOTES_AGE: Duration = Duration::from_secs(1);

fn likeness(table: &TableInfo) -> GuardedTable {
    let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    GuardedTable {
        name: table.name.clone(),
        id: table.own_id().to_owned(),
        columns: xxh3_64(names.join("\0").as_bytes()),
    }
}

fn has_column(table: &TableInfo, name: &str) -> bool {
    table.columns.iter().any(|column| same_name(&column.name, name))
}

fn has_same_id(old: &GuardedTable, table: &TableInfo) -> bool {
    !old.id.is_empty() && old.id == table.own_id() && old.name != table.name
}

impl Planner {
    /// The sections that withhold columns, each by its table's name.
    fn guarding_sections(&self) -> impl Iterator<Item = (&String, &TableOptions)> {
        self.settings().tables.iter().filter(|(_, options)| options.withholds_columns())
    }

    fn guarded_names(&self) -> impl Iterator<Item = &String> {
        self.guarding_sections().map(|(name, _)| name).chain(&self.settings().exclude)
    }

    /// Notes what the guarded tables look like now, and that the `opened` ones are no longer forgotten.
    pub async fn take_notes(&self, catalog: &[TableInfo], opened: &[TableName]) -> Result<()> {
        let selector = self.catalog.selector();
        let guarded = self.guarded_names().filter_map(|name| selector.named(catalog, name).ok().flatten());
        let guarded: Vec<_> = guarded.map(likeness).collect();
        let mut seen = withheld_names(&self.settings().defaults);
        seen.retain(|name| catalog.iter().any(|table| has_column(table, name)));
        if *self.noted.lock() == (guarded.clone(), seen.len()) && opened.is_empty() {
            return Ok(());
        }
        let note = |notes: &mut Notes| {
            notes.forgotten.retain(|name| !opened.contains(name));
            notes.seen_columns.extend(seen.iter().map(|name| name.to_lowercase()));
            for now in &guarded {
                // One that was renamed, to make room for another, must still be known by its id.
                notes.guarded.retain(|old| old.name != now.name || catalog.iter().any(|table| has_same_id(old, table)));
                notes.guarded.push(now.clone());
            }
            notes.guarded.sort_by(|left, right| left.name.cmp(&right.name));
        };
        edit_notes(&*self.servers.store, note).await?;
        *self.noted.lock() = (guarded, seen.len());
        Ok(())
    }

    async fn recent_notes(&self) -> Result<Notes> {
        Ok(self.notes.recent(NOTES_AGE, |_| self.servers.store.notes()).await?.value.clone())
    }

    /// For a table that this pipeline has never copied.
    pub(super) async fn refuse_namesake(&self, catalog: &[TableInfo], table: &TableInfo) -> Result<()> {
        let selector = self.catalog.selector();
        if self.guarded_names().next().is_none() || selector.asks_for(&table.name) {
            return Ok(());
        }
        let refusal = |cause: String| {
            let own = format!("[tables.{:?}]", table.name.to_string());
            Err(Error::needs_person(
                cause,
                format!("Exclude it, or give it a section {own} with its masks, if it needs any"),
            ))
        };
        for written in &self.settings().exclude {
            let is_misspelt = selector.spellings(&table.name).iter().any(|name| is_near(written, name));
            if is_misspelt && !written.contains(['*', '?']) && selector.matching(catalog, written)?.is_empty() {
                return refusal(format!("the exclusion {written:?} matches no table, and may be meant for this one"));
            }
        }
        for old in self.recent_notes().await?.guarded {
            let section = self.guarding_sections().find(|(name, _)| selector.is_name_of(name, &old.name));
            let withheld = section.map(|(_, options)| withheld_names(options)).unwrap_or_default();
            let looks_alike =
                old.columns == likeness(table).columns || withheld.iter().any(|name| has_column(table, name));
            let is_renamed =
                has_same_id(&old, table) || looks_alike && catalog.iter().all(|other| other.name != old.name);
            if is_renamed && self.guarded_names().any(|name| selector.is_name_of(name, &old.name)) {
                return refusal(format!(
                    "it may be {} under a new name, which is excluded or has withheld columns",
                    old.name
                ));
            }
        }
        // A backup, or what an online schema change fills beside the real table.
        for (name, options) in
            self.guarding_sections().filter(|(_, own)| own.masked_names().any(|name| has_column(table, name)))
        {
            let Some(original) = selector.named(catalog, name)? else { continue };
            let shared = original.columns.iter().filter(|column| has_column(table, &column.name)).count();
            let is_copied_clear =
                |name: &String| !self.settings().defaults.masked_names().any(|own| same_name(own, name));
            if has_words(&table.name.name, &original.name.name)
                && shared * 4 >= original.columns.len() * 3
                && options.masked_names().any(is_copied_clear)
            {
                return refusal(format!("it looks like a copy of {}, which has masks", original.name));
            }
        }
        Ok(())
    }

    /// The names that `[defaults]` withholds, and that no table has or has had.
    async fn unknown_columns<'n>(&self, catalog: &[TableInfo], mut names: Vec<&'n String>) -> Result<Vec<&'n String>> {
        names.retain(|name| !catalog.iter().any(|table| has_column(table, name)));
        if !names.is_empty() {
            let seen = self.recent_notes().await?.seen_columns;
            names.retain(|name| !seen.contains(&name.to_lowercase()));
        }
        Ok(names)
    }

    /// A shared mask applies to the tables that have its column. If none has, it is misspelt.
    pub(super) async fn require_masked_columns(&self, catalog: &[TableInfo]) -> Result<()> {
        let masked = self.settings().defaults.masked_names().collect();
        let Some(written) = self.unknown_columns(catalog, masked).await?.pop() else { return Ok(()) };
        let near = catalog.iter().flat_map(|table| &table.columns).find(|column| is_near(written, &column.name));
        Err(Error::usage(
            format!("[defaults] masks the column {written:?}, which no table has"),
            near.map_or("Check its spelling".into(), |near| format!("Did you mean {:?}?", near.name)),
        ))
    }

    /// A shared exclusion may be for tables that are yet to come. So it stops only a table that has nearly that name.
    pub(super) async fn refuse_misspelt_column(&self, catalog: &[TableInfo], spec: &TableSpec) -> Result<()> {
        let clear =
            spec.columns.iter().enumerate().filter(|(at, column)| column.sql.is_none() && !spec.key.contains(at));
        let near =
            |written: &str| clear.clone().map(|(_, column)| &column.source.name).find(|name| is_near(written, name));
        let mut doubtful = withheld_names(&self.settings().defaults);
        doubtful.retain(|written| near(written).is_some());
        let Some(written) = self.unknown_columns(catalog, doubtful).await?.pop() else { return Ok(()) };
        Err(Error::needs_person(
            format!(
                "[defaults] withholds the column {written:?}, which no table has, and this one has {:?}",
                near(written).map_or("", String::as_str)
            ),
            "Correct that name, or remove it",
        ))
    }
}
