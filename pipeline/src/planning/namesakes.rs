//! Holding back a table that may be a withheld one under another name, or whose exclusion may be misspelt.
//!
//! Settings go by names. So the pipeline notes what each *guarded* table looked like: one that is excluded by its name, or
//! that has withheld columns of its own. A new table that looks like it is copied only once the settings name it.

use std::time::Duration;

use rowtide_schemas::{Column, TableName};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::planner::Planner;
use crate::catalog::TableInfo;
use crate::config::{SpecColumn, TableOptions, TableSpec, has_words, is_near, same_name, withheld_names};
use crate::error::{Error, Result};
use crate::state::{GuardedTable, Notes, TableState, edit_notes};

const NOTES_AGE: Duration = Duration::from_secs(1);
const COPY_WORDS: [&str; 11] = ["backup", "bak", "copy", "del", "gho", "lhmn", "new", "old", "shadow", "temp", "tmp"];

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

fn doubt(table: &TableInfo, cause: String) -> Error {
    let section = format!("[tables.{:?}]", table.name.to_string());
    Error::needs_person(cause, format!("Exclude it, or give it a section {section} with its masks, if it needs any"))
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
        // A reading from before would not know them.
        self.notes.since(Instant::now(), |_| self.servers.store.notes()).await?;
        *self.noted.lock() = (guarded, seen.len());
        Ok(())
    }

    async fn recent_notes(&self) -> Result<Notes> {
        Ok(self.notes.recent(NOTES_AGE, |_| self.servers.store.notes()).await?.value.clone())
    }

    /// For any table: one with withheld columns may have taken its name.
    pub(super) async fn refuse_usurper(&self, table: &TableInfo) -> Result<()> {
        let selector = self.catalog.selector();
        if self.guarding_sections().next().is_none() || self.has_section(&table.name) {
            return Ok(());
        }
        let is_guarded = |old: &TableName| self.guarding_sections().any(|(name, _)| selector.is_name_of(name, old));
        match self.recent_notes().await?.guarded.iter().find(|old| has_same_id(old, table) && is_guarded(&old.name)) {
            Some(old) => Err(doubt(table, format!("it is {} under a new name, which has withheld columns", old.name))),
            None => Ok(()),
        }
    }

    fn has_section(&self, table: &TableName) -> bool {
        self.settings().tables.keys().any(|name| self.catalog.selector().is_name_of(name, table))
    }

    /// For a table that this pipeline has never copied.
    pub(super) async fn refuse_namesake(&self, catalog: &[TableInfo], table: &TableInfo) -> Result<()> {
        let selector = self.catalog.selector();
        if self.guarded_names().next().is_none() || self.has_section(&table.name) {
            return Ok(());
        }
        let refusal = |cause| Err(doubt(table, cause));
        // To select it by its name says that it is not the excluded table, but nothing of its columns.
        let is_unasked = !selector.asks_for(&table.name);
        for written in &self.settings().exclude {
            let is_misspelt = selector.spellings(&table.name).iter().any(|name| is_near(written, name));
            if is_unasked
                && is_misspelt
                && !written.contains(['*', '?'])
                && selector.matching(catalog, written)?.is_empty()
            {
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
            let is_excluded = self.settings().exclude.iter().any(|name| selector.is_name_of(name, &old.name));
            if is_renamed && (section.is_some() || is_excluded && is_unasked) {
                return refusal(format!(
                    "it may be {} under a new name, which is excluded or has withheld columns",
                    old.name
                ));
            }
        }
        for name in self.guarded_names() {
            let Some(original) = selector.named(catalog, name)? else { continue };
            let options = self.settings().tables.get(name).filter(|_| !selector.excludes(&original.name));
            if options.is_none() && !is_unasked {
                continue;
            }
            let is_shared = |name: &String| self.settings().defaults.masked_names().any(|own| same_name(own, name));
            let has_masks = options.is_some_and(|own| !own.masked_names().all(is_shared));
            let is_cut = options.is_some_and(|own| own.columns.is_some() || own.exclude_columns.is_some());
            if (has_masks || is_cut) && self.catalog.inherits(table, original) {
                return refusal(format!("it inherits from {}, which has withheld columns", original.name));
            }
            // A backup, or what an online schema change fills beside the real table. Without masks the name must say
            // so, as `orders_archive` may well be wanted where `orders` is not.
            let shared = original.columns.iter().filter(|column| has_column(table, &column.name)).count();
            let is_named_as_copy = COPY_WORDS.iter().any(|word| has_words(&table.name.name, word));
            if has_words(&table.name.name, &original.name.name)
                && shared * 4 >= original.columns.len() * 3
                && (has_masks || is_named_as_copy)
            {
                return refusal(format!(
                    "it looks like a copy of {}, which is excluded or has withheld columns",
                    original.name
                ));
            }
        }
        Ok(())
    }

    /// A command that has found no configuration file must not copy the columns which that file withholds.
    pub(super) async fn require_file(&self, spec: &TableSpec, state: &TableState) -> Result<()> {
        let was_left_out = |column: &Column| {
            state.source_columns.contains(&column.name)
                && !state.columns.iter().any(|old| old.source.is_same_as(column))
        };
        for SpecColumn { source: column, .. } in &spec.columns {
            if self.settings().lacks_file
                && was_left_out(column)
                && self.recent_notes().await?.has_withheld(spec.name(), &column.name)
            {
                return Err(Error::needs_person(
                    format!("its column {:?} has been left out, and no configuration file is found", column.name),
                    "Give --config. To copy every column, give it a file that excludes none",
                ));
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
