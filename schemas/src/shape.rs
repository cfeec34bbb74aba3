//! Names and columns of source tables.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

/// `schema.name`, with double quotes round a part that holds a dot or a quote.
/// No two tables print alike, so the state is keyed by this text.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |text: &str| {
            if text.contains(['.', '"']) || text.ends_with(' ') {
                format!("\"{}\"", text.replace('"', "\"\""))
            } else {
                text.to_owned()
            }
        };
        write!(f, "{}.{}", part(&self.schema), part(&self.name))
    }
}

impl TableName {
    /// Reads back what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let mut quoted = false;
        let (schema, name) = text.split_once(|c| {
            quoted ^= c == '"';
            c == '.' && !quoted
        })?;
        let part = |text: &str| match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(inner) => inner.replace("\"\"", "\""),
            None => text.to_owned(),
        };
        Some(Self { schema: part(schema), name: part(name) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The type as the source spells it.
    pub declared: String,
    pub nullable: bool,
    /// Survives a rename, and is never used again after a drop. Not every source has one.
    pub id: Option<u32>,
}

impl Column {
    /// Whether the two are one column at different times: by name, or by id if it was renamed.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.name == other.name || self.id.is_some() && self.id == other.id
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn any_name_reads_back() {
        for (schema, name) in [("public", "orders"), ("a.b", "c.d"), ("\"", "\".\""), ("s ", "t ")] {
            let table = TableName { schema: schema.into(), name: name.into() };
            assert_eq!(TableName::parse(&table.to_string()), Some(table));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_of_quotes_and_dots_read_back(schema in r#"[."a é]{0,5}"#, name in r#"[."a é]{0,5}"#) {
            TableName::parse(&name);
            let table = TableName { schema, name };
            prop_assert_eq!(TableName::parse(&table.to_string()), Some(table));
        }
    }
}
