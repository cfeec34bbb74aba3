//! Types that have one name in the source and the target, and may be defined otherwise.
//!
//! A composite's text gives its fields by position, and the server rounds each to its type without a word.

use rowtide_pipeline::{Error, Result, UserType};

use super::POSTGRES;
use super::types::Types;
use crate::sql::Session;

/// Whether the target defines each of the source's `types` as the source does, or not at all.
/// Fails for a composite whose values would land in other fields.
pub(super) async fn are_alike(session: &mut Session, types: &[&UserType]) -> Result<bool> {
    let mut are_alike = true;
    // An enum takes a label whole or refuses it.
    for theirs in types.iter().filter(|theirs| theirs.labels.is_empty()) {
        let found = session.run(format!("SELECT to_regtype({})::oid", POSTGRES.text(&theirs.name))).await?;
        let Ok(oid) = found.only_row()?.number(0) else { continue };
        let mut own = Vec::new();
        Types::load(session, [oid]).await?.collect_user_types(oid, &mut own);
        let Some(own) = own.last() else { continue };
        if let Some(fields) = fields_of(theirs)
            && fields_of(own).is_some_and(|own| !names(own).eq(names(fields)))
        {
            return Err(Error::needs_person(
                format!(
                    "the target's type {} has other fields than the source's, or has them in another order",
                    theirs.name
                ),
                format!("Alter it to have ({fields}), or give its columns the `type` text"),
            ));
        }
        are_alike &= own.create.last() == theirs.create.last();
    }
    Ok(are_alike)
}

/// A composite's fields, each with its type.
fn fields_of(composite: &UserType) -> Option<&str> {
    composite.create.last()?.strip_prefix(&format!("CREATE TYPE {} AS (", composite.name))?.strip_suffix(");")
}

fn names(fields: &str) -> impl Iterator<Item = &str> {
    split_outside_quotes(fields, ',').filter_map(|field| split_outside_quotes(field.trim_start(), ' ').next())
}

/// Brackets count as quotes, for the comma in `numeric(5,1)`.
fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut in_brackets) = (false, false);
    text.split(move |letter| {
        is_quoted ^= letter == '"';
        in_brackets ^= !is_quoted && matches!(letter, '(' | ')');
        letter == separator && !is_quoted && !in_brackets
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_among_quotes_and_modifiers() {
        let fields = r#"a numeric(5,1), "b, (c" timestamp(0) without time zone, d "x,y"[]"#;
        assert_eq!(names(fields).collect::<Vec<_>>(), ["a", r#""b, (c""#, "d"]);
    }
}
