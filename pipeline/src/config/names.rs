//! Finding what a person meant by a name.

use rowtide_schemas::Column;

use crate::error::{Error, Result};

/// The item that is spelt exactly `wanted`, or else the only one that differs in letter case alone.
pub(super) fn find<'a, T>(
    items: impl Iterator<Item = &'a T> + Clone,
    wanted: &str,
    spellings: impl Fn(&T) -> Vec<String>,
) -> Result<Option<&'a T>> {
    if let Some(exact) = items.clone().find(|item| spellings(item).iter().any(|name| name == wanted)) {
        return Ok(Some(exact));
    }
    let lower = wanted.to_lowercase();
    let alike: Vec<_> = items.filter(|item| spellings(item).iter().any(|name| name.to_lowercase() == lower)).collect();
    if alike.len() > 1 {
        let names: Vec<_> = alike.iter().map(|item| spellings(item).swap_remove(0)).collect();
        return Err(Error::usage(
            format!("{wanted:?} could be {}", names.join(" or ")),
            "Spell it in its exact letter case",
        ));
    }
    Ok(alike.first().copied())
}

pub(super) fn find_column<'a>(columns: &'a [Column], wanted: &str) -> Result<Option<&'a Column>> {
    find(columns.iter(), wanted, |column| vec![column.name.clone()])
}

/// The column that the setting named `setting` refers to.
pub(super) fn column<'a>(columns: &'a [Column], wanted: &str, setting: &str) -> Result<&'a Column> {
    find_column(columns, wanted)?.ok_or_else(|| {
        let names: Vec<_> = columns.iter().take(40).map(|column| column.name.as_str()).collect();
        Error::usage(
            format!("`{setting}` names the column {wanted:?}, which the table does not have"),
            format!("Use one of: {}", names.join(", ")),
        )
    })
}
