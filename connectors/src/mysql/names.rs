//! Names that PostgreSQL allows and MySQL does not.

use crate::names::shortened;

const NAME_CHARS: usize = 64;
/// A file's name has up to 255 bytes, and the server adds an ending.
const FILE_NAME_BYTES: usize = 245;
/// InnoDB's own columns and index.
const RESERVED: [&str; 5] = ["db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id", "gen_clust_index"];

pub(super) fn of_column(name: &str) -> String {
    let mark = if RESERVED.contains(&&*name.to_lowercase()) { "_" } else { "" };
    shortened(spelt(name) + mark, |name| name.chars().count() <= NAME_CHARS)
}

/// A table's name is also its file's, in which other characters than letters and digits are spelt out.
pub(super) fn of_table(name: &str) -> String {
    let in_file = |c: char| match c.len_utf8() {
        1 if c.is_alphanumeric() || c == '_' => 1,
        2 if c.is_alphabetic() => 3,
        _ => 5,
    };
    let mark = if name.starts_with("#mysql50#") { "_" } else { "" };
    shortened([mark, &spelt(name)].concat(), |name| {
        name.chars().count() <= NAME_CHARS && name.chars().map(in_file).sum::<usize>() <= FILE_NAME_BYTES
    })
}

/// A name cannot end in white space, or hold a character beyond the basic plane.
fn spelt(name: &str) -> String {
    let is_illegal = |at: usize, c: char| c > '\u{ffff}' || matches!(c, ' ' | '\t'..='\r') && at + 1 == name.len();
    let spell = |(at, c)| if is_illegal(at, c) { format!("_u{:04x}", u32::from(c)) } else { c.into() };
    name.char_indices().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_becomes_a_legal_one_that_stays(name in "(#mysql50#|DB_ROW_ID)?[a .\té潮🌊]{0,80}") {
            for legal_name in [of_column, of_table] {
                let legal = legal_name(&name);
                prop_assert!(legal.encode_utf16().count() == legal.chars().count() && legal.chars().count() <= 64);
                prop_assert!(!legal.ends_with([' ', '\t']));
                prop_assert_ne!(legal_name(&format!("{name}a")), legal_name(&format!("{name}b")));
                prop_assert_eq!(legal_name(&legal), legal);
            }
        }
    }
}
