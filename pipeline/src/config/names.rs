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
        let near = columns.iter().find(|column| is_near(wanted, &column.name));
        let guess = near.map(|near| format!("Did you mean {:?}? ", near.name)).unwrap_or_default();
        Error::usage(
            format!("`{setting}` names the column {wanted:?}, which the table does not have"),
            format!("{guess}Use one of: {}", names.join(", ")),
        )
    })
}

/// Whether a person who wrote one name may have meant the other, letter case aside.
pub(crate) fn same_name(left: &str, right: &str) -> bool {
    left == right || left.to_lowercase() == right.to_lowercase()
}

/// Whether `written` looks like a slip in typing `name`. Names that differ in their numbers alone are a series.
pub(crate) fn is_near(written: &str, name: &str) -> bool {
    let only = |text: &str, keeps: fn(&char) -> bool| text.to_lowercase().chars().filter(keeps).collect::<String>();
    let [left, right] = [written, name].map(|text| only(text, |letter| letter.is_alphanumeric()));
    let is_series = left != right && only(&left, |c| !c.is_numeric()) == only(&right, |c| !c.is_numeric());
    let allowed = match left.chars().count().min(right.chars().count()) {
        ..=2 => 0,
        3..=7 => 1,
        _ => 2,
    };
    !same_name(written, name) && !is_series && strsim::osa_distance(&left, &right) <= allowed
}

/// Whether `name` is `words` with other words or numbers around it, as `old_ssn` and `ssn2` are for `ssn`.
pub(crate) fn has_words(name: &str, words: &str) -> bool {
    let spaced = |text: &str| {
        let mut spaced = String::from(" ");
        for (letter, before) in text.chars().zip(std::iter::once(' ').chain(text.chars())) {
            spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
            spaced.extend(if letter.is_alphabetic() { letter } else { ' ' }.to_lowercase());
        }
        format!(" {} ", spaced.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    spaced(name).contains(&spaced(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_near_and_other_names_are_not() {
        for (written, name) in [("nmae", "name"), ("pasword", "Password"), ("e-mail", "email"), ("snn", "ssn")] {
            assert!(is_near(written, name), "{written}");
        }
        for (written, name) in [("Name", "name"), ("ip", "id"), ("logs_2025", "logs_2026"), ("note", "name")] {
            assert!(!is_near(written, name), "{written}");
        }
    }

    #[test]
    fn words_are_found_whole() {
        assert!(["old_ssn", "ssn2", "newSsn", "_SSN_gho"].iter().all(|name| has_words(name, "ssn")));
        assert!(!has_words("classname", "ssn"));
    }
}
