//! Keeping masked and excluded columns from the target when the source or the settings change.
//!
//! Settings name columns, and a name can be misspelt or changed. Wherever a column may be a withheld one under another
//! name, it is not copied until the settings say what it is.

use rowtide_schemas::{Column, Kind};

use super::columns::leave_out;
use super::names::{find_column, has_words, is_near, same_name};
use super::{Mask, Settings, SpecColumn, TableOptions, TableSpec, VERSION_COLUMN};
use crate::error::{Error, Result};
use crate::finding::Finding;

/// The columns that `options` mask, exclude or compute, be they in a table or not.
pub(crate) fn withheld_names(options: &TableOptions) -> Vec<&String> {
    let replaced = options.column.iter().flatten().filter(|(_, column)| column.is_masked() || column.sql.is_some());
    options.exclude_columns.iter().flatten().chain(replaced.map(|(name, _)| name)).collect()
}

/// Whether the table's `options` say by its name that a column is copied.
fn is_asked_for(options: &TableOptions, name: &str) -> bool {
    let mut named = options.columns.iter().flatten().chain(options.column.iter().flat_map(|columns| columns.keys()));
    named.any(|named| same_name(named, name))
}

fn how_to_decide(spec: &TableSpec, column: &str) -> String {
    let table = spec.name().to_string();
    format!(
        "Mask or exclude {column:?}; or, to copy it as it is, set `mask = \"none\"` under [tables.{table:?}.column.{column:?}]"
    )
}

/// Stops the table if a withheld column may have been renamed or has lost its mask, and leaves doubtful new columns out.
///
/// `options` are the table's own, with the shared ones that apply. `copied` and `all` are its columns when it was last opened.
pub(crate) fn guard_columns(
    spec: &mut TableSpec,
    settings: &Settings,
    options: &TableOptions,
    (copied, all): (&[SpecColumn], &[String]),
) -> Result<()> {
    require_same_masks(spec, options, copied)?;
    let mut withheld = [withheld_names(options), withheld_names(&settings.defaults)].concat();
    // A computed column that only the target has takes the place of none.
    let is_only_computed = |name: &str| {
        spec.columns.iter().any(|column| column.is_computed() && same_name(&column.source.name, name))
            && !spec.source.columns.iter().map(|column| &column.name).chain(all).any(|own| same_name(own, name))
    };
    withheld.retain(|name| !is_only_computed(name));
    let is_undecided = |column: &SpecColumn| {
        column.sql.is_none()
            && !is_asked_for(options, &column.source.name)
            && !copied.iter().any(|old| old.sql.is_none() && old.source.is_same_as(&column.source))
    };
    let was_withheld = |name: &String| {
        withheld.iter().any(|own| same_name(own, name))
            && !copied.iter().any(|old| old.sql.is_none() && old.source.name == *name)
    };
    for (position, old) in all.iter().enumerate().filter(|(_, old)| was_withheld(old)) {
        let is_gone = spec.source.columns.iter().all(|column| column.name != *old);
        // A rename keeps a column's place, whereas one that is added under the old name comes last.
        let has_its_place = |name: &String| spec.source.columns.get(position).is_some_and(|own| own.name == *name);
        let mut new = spec.columns.iter().filter(|column| is_undecided(column)).map(|column| &column.source.name);
        let is_in_source = |name: &String| spec.source.columns.iter().any(|column| column.name == *name);
        let new = new.find(|new| is_in_source(new) && !all.contains(new) && (is_gone || has_its_place(new)));
        let has_moved = !has_its_place(old);
        if let Some(new) = new.or_else(|| replaced_column(spec, options, (copied, all)).filter(|_| has_moved)) {
            let cause = format!("its column {old:?} is masked or excluded, and may have been renamed to {new:?}");
            return Err(Error::needs_person(cause, how_to_decide(spec, new)));
        }
    }
    // A table's own list takes the place of the shared one, but lifts its entries only if it is empty.
    if options.exclude_columns.as_ref().is_some_and(|own| !own.is_empty()) {
        let shared = || settings.defaults.exclude_columns.iter().flatten();
        leave_out(spec, |column| is_undecided(column) && shared().any(|name| same_name(name, &column.source.name)));
    }
    if options.new_columns != Some(true) && !copied.is_empty() {
        let has_masks = spec.columns.iter().any(|column| column.mask().is_some());
        let is_alike = |name: &str| withheld.iter().any(|own| !same_name(own, name) && has_words(name, own));
        leave_out(spec, |column| is_undecided(column) && (has_masks || is_alike(&column.source.name)));
    }
    Ok(())
}

/// A copied column whose name now belongs to another one. That shows in its id, or else in the order of the columns.
fn replaced_column<'s>(
    spec: &'s TableSpec,
    options: &TableOptions,
    (copied, all): (&[SpecColumn], &[String]),
) -> Option<&'s String> {
    let clear = spec.columns.iter().filter(|column| column.sql.is_none()).map(|column| &column.source);
    let now = spec.source.columns.iter().map(|column| &column.name).filter(|name| all.contains(name));
    let then = all.iter().filter(|name| spec.source.columns.iter().any(|column| column.name == **name));
    let reordered: Vec<_> = now.zip(then).filter(|(now, then)| now != then).map(|(now, _)| now).collect();
    let is_replaced = |column: &&Column| match copied.iter().find(|old| old.source.name == column.name) {
        Some(old) if old.source.id.is_some() => old.source.id != column.id,
        old => old.is_some() && reordered.contains(&&column.name),
    };
    clear.filter(is_replaced).map(|column| &column.name).find(|name| !is_asked_for(options, name))
}

/// A command that is run without the configuration must not write the clear values.
fn require_same_masks(spec: &TableSpec, options: &TableOptions, copied: &[SpecColumn]) -> Result<()> {
    let is_lifted = |name: &str| {
        options.column.iter().flatten().any(|(own, column)| same_name(own, name) && column.mask == Some(Mask::None))
    };
    for old in copied.iter().filter(|old| old.mask().is_some()) {
        let mut clear = spec.columns.iter().filter(|column| column.sql.is_none()).map(|column| &column.source);
        if let Some(column) = clear.find(|column| column.is_same_as(&old.source) && !is_lifted(&column.name)) {
            let (name, decide) = (&column.name, how_to_decide(spec, &column.name));
            return Err(if *name == old.source.name {
                let cause = format!("its column {name:?} has been masked, and these settings would copy it as it is");
                Error::needs_person(cause, format!("Check --config. {decide}"))
            } else {
                let cause =
                    format!("its column {:?} is masked, and may have been renamed to {name:?}", old.source.name);
                Error::needs_person(cause, decide)
            });
        }
    }
    Ok(())
}

/// What a person should know of the table's masks and exclusions. `unreadable` columns are left out for another reason.
pub(crate) fn withholding_findings(
    spec: &TableSpec,
    settings: &Settings,
    options: &TableOptions,
    unreadable: &[String],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let clear = || spec.columns.iter().filter(|column| column.sql.is_none()).map(|column| &column.source.name);
    let is_among = |names: &Option<Vec<String>>, name: &str| names.iter().flatten().any(|own| same_name(own, name));
    for name in spec.source.columns.iter().map(|column| &column.name) {
        let is_left_out_as_asked = options.columns.is_some()
            || options.new_columns == Some(false)
            || is_among(&options.exclude_columns, name)
            || is_among(&settings.defaults.exclude_columns, name)
            || unreadable.contains(name)
            || name == VERSION_COLUMN;
        if !is_left_out_as_asked && spec.columns.iter().all(|column| column.source.name != *name) {
            let message = format!("its new column {name:?} is not copied, as it may hold what is masked or excluded");
            findings.push(Finding::warning(message, how_to_decide(spec, name)));
        }
    }
    for added in spec.columns.iter().filter(|column| column.is_computed()).map(|column| &column.source.name) {
        let is_new = matches!(find_column(&spec.source.columns, added), Ok(None));
        if let Some(near) = clear().find(|name| is_new && is_near(added, name)) {
            findings.push(Finding::warning(
                format!("the computed column {added:?} is a new one, and {near:?} is copied as it is"),
                format!("If it is meant to replace {near:?}, correct its name"),
            ));
        }
    }
    for name in
        clear().filter(|name| is_among(&settings.defaults.exclude_columns, name) && !is_asked_for(options, name))
    {
        findings.push(Finding::warning(
            format!(
                "{name:?} is copied although [defaults] excludes it, as the table's own list takes that one's place"
            ),
            "Add it to the table's `exclude_columns`",
        ));
    }
    // Such as a generated column, or one that the application derives.
    for column in spec.columns.iter().filter(|column| column.sql.is_none()).map(|column| &column.source) {
        let is_text = matches!(column.kind, Kind::Text { .. }) && !is_asked_for(options, &column.name);
        if let Some(masked) = options.masked_names().find(|masked| is_text && has_words(&column.name, masked)) {
            let message = format!("{:?} is copied as it is, and is named like the masked {masked:?}", column.name);
            findings.push(Finding::warning(message, how_to_decide(spec, &column.name)));
        }
    }
    let shared_sql = settings.defaults.column.iter().flatten().filter(|(_, column)| column.sql.is_some());
    for (name, _) in shared_sql.filter(|(name, _)| clear().any(|own| same_name(own, name))) {
        findings.push(Finding::warning(
            format!(
                "{name:?} is copied although [defaults] computes it, as the table has `column` settings of its own"
            ),
            "Repeat its `sql` there, or give it a mask, which holds for every table",
        ));
    }
    if spec.has_hashes() && settings.mask_key.as_ref().is_some_and(|key| key.is_short()) {
        findings.push(Finding::warning(
            "the mask key is short, so it can be guessed, and the hashed values with it",
            "Use one such as `openssl rand -hex 32` prints",
        ));
    }
    findings
}
