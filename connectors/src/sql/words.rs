//! Splits the definitions that MySQL and MariaDB print, without looking into quotes, brackets or comments.

/// The parts of `text` between the separators that stand outside all of those.
fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let (mut depth, mut quote) = (0usize, None);
    let mut letters = text.char_indices();
    while let Some((at, letter)) = letters.next() {
        match (quote, letter) {
            (Some('\''), '\\') => drop(letters.next()),
            (Some(open), _) => quote = Some(open).filter(|open| *open != letter),
            (None, '\'' | '`') => quote = Some(letter),
            (None, '(') => depth += 1,
            (None, '/') if text[at..].starts_with("/*") => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            (None, '*') if text[at..].starts_with("*/") => depth = depth.saturating_sub(1),
            (None, _) if depth == 0 && is_separator(letter) => {
                parts.push(&text[start..at]);
                start = at + letter.len_utf8();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts.into_iter().map(str::trim).filter(|part| !part.is_empty()).collect()
}

pub(crate) fn words(text: &str) -> Vec<&str> {
    split(text, |letter| letter.is_ascii_whitespace())
}

/// The items of `(a, b)`.
pub(crate) fn items(bracketed: &str) -> Vec<&str> {
    let inner = bracketed.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    split(inner.unwrap_or(bracketed), |letter| letter == ',')
}

/// The names of `` `a`.`b` ``.
pub(crate) fn dotted_names(text: &str) -> Vec<String> {
    split(text, |letter| letter == '.').into_iter().map(unquoted).collect()
}

/// The texts of `('a', 'b')`, or the names of such a list.
pub(crate) fn quoted_list(bracketed: &str) -> Vec<String> {
    items(bracketed).into_iter().map(unquoted).collect()
}

/// What a quoted name or text stands for.
pub(crate) fn unquoted(word: &str) -> String {
    let within = |quote| word.strip_prefix(quote).and_then(|rest: &str| rest.strip_suffix(quote));
    let Some(text) = within('\'') else {
        return within('`').map_or_else(|| word.to_owned(), |name| name.replace("``", "`"));
    };
    let mut letters = text.chars();
    let mut next = || {
        Some(match letters.next()? {
            '\'' => letters.next()?,
            '\\' => match letters.next()? {
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                'Z' => '\x1a',
                other => other,
            },
            letter => letter,
        })
    };
    std::iter::from_fn(&mut next).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mysql::MYSQL;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_or_text_leads_out_of_its_word(text in r"(['`\\,.() \né]|/\*|\*/){1,10}") {
            let list = format!("({}, {})", MYSQL.name(&text), MYSQL.text(&text));
            let line = format!("KEY {list} /*!80000 INVISIBLE */");
            prop_assert_eq!(words(&line), ["KEY", &list, "/*!80000 INVISIBLE */"]);
            prop_assert_eq!(quoted_list(&list), [text.clone(), text]);
        }
    }
}
