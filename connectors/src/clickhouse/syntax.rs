//! Quoting names and values for ClickHouse.

use rowtide_schemas::TableName;

/// A column's, a table's or a database's name.
pub(super) fn name(name: &str) -> String {
    quoted(name, '`')
}

pub(super) fn table(place: &TableName) -> String {
    format!("{}.{}", name(&place.schema), name(&place.name))
}

pub(super) fn text(text: &str) -> String {
    quoted(text, '\'')
}

fn quoted(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace('\\', r"\\").replace(mark, &format!("\\{mark}")))
}

/// What a name or a string stands for, as the server prints it. Anything without quotes stands for itself.
pub(super) fn unquoted(token: &str) -> String {
    let inner = ['`', '"', '\''].into_iter().find_map(|mark| token.strip_prefix(mark)?.strip_suffix(mark));
    let Some(inner) = inner else { return token.to_owned() };
    let mut chars = inner.chars();
    let next = || match chars.next()? {
        '\\' => chars.next().map(|escaped| match escaped {
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            other => other,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

/// Splits a list at the commas that are outside quotes and brackets.
pub(super) fn items(list: &str) -> Vec<&str> {
    let (mut items, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    let mut chars = list.char_indices();
    while let Some((at, next)) = chars.next() {
        match (quote, next) {
            (Some(_), '\\') => drop(chars.next()),
            (Some(mark), _) => quote = Some(mark).filter(|mark| *mark != next),
            (None, '\'' | '`' | '"') => quote = Some(next),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth -= 1,
            (None, ',') if depth == 0 => {
                items.push(list[start..at].trim());
                start = at + 1;
            }
            (None, _) => {}
        }
    }
    items.extend(Some(list[start..].trim()).filter(|last| !last.is_empty()));
    items
}

/// A table expression with these `columns`, each a name and a type, and the RowBinary `rows`.
/// Values that are sent so are never parsed, and so cannot be rounded or read in another time zone.
pub(super) fn inline_rows(columns: &str, rows: &[u8]) -> String {
    format!("format(RowBinary, {}, x'{}')", text(columns), hex::encode(rows))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_names_come_back_out_of_a_list(names in prop::collection::vec(r#"[a,`'"\\() ]{0,6}"#, 1..4)) {
            let list = names.iter().map(|one| name(one)).collect::<Vec<_>>().join(", ");
            prop_assert_eq!(items(&list).into_iter().map(unquoted).collect::<Vec<_>>(), names);
        }
    }
}
