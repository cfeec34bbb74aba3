//! What any target asks of names: that they are not too long, not shared, and not rowtide's own.

use std::collections::HashMap;

use rowtide_pipeline::{Error, Result, TableSpec};

/// `targets` are the names of the table's columns and then of its constants. `own` are those that rowtide adds.
pub(crate) fn require_distinct_columns<'a>(
    spec: &'a TableSpec,
    own: impl IntoIterator<Item = &'a str>,
    targets: impl Iterator<Item = &'a String>,
    folded: impl Fn(&str) -> String,
) -> Result<()> {
    let sources =
        spec.columns.iter().map(|column| &column.source.name).chain(spec.constants.iter().map(|(name, _)| name));
    let mut taken: HashMap<_, _> = own.into_iter().map(|name| (name.to_owned(), name)).collect();
    for (name, source) in targets.zip(sources) {
        if let Some(other) = taken.insert(folded(name), source) {
            return Err(Error::needs_person(
                format!("the columns {other:?} and {source:?} would share the target column {name:?}"),
                format!(
                    "Give one another name with `target = \"...\"` under [tables.{:?}.column.{source:?}]",
                    spec.name().to_string()
                ),
            ));
        }
    }
    Ok(())
}

/// `folded` is `name` as the server compares it.
pub(crate) fn refuse_reserved_table(name: &str, folded: &str) -> Result<()> {
    if !folded.starts_with("_rowtide_") {
        return Ok(());
    }
    Err(Error::needs_person(
        format!("the target name {name:?} is kept for rowtide's own tables"),
        "Choose another `target`",
    ))
}

/// `name` if it `fits`, or else its start and a hash that keeps it apart from others with that start.
pub(crate) fn shortened(mut name: String, fits: impl Fn(&str) -> bool) -> String {
    if fits(&name) {
        return name;
    }
    let mark = format!("_{:08x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 32);
    while !fits(&[&*name, &mark].concat()) {
        name.pop();
    }
    name + &mark
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shortened_names_fit_and_stay_apart(name in "[aé🌊]{0,60}") {
            let [left, right] = ["a", "b"].map(|end| shortened(name.clone() + end, |name| name.len() <= 63));
            prop_assert!(left.len() <= 63 && left != right);
            prop_assert_eq!(left == name.clone() + "a", name.len() < 63);
        }
    }
}
