//! The error table, as `errors list` shows it.

use std::collections::BTreeSet;

use super::{Difference, World};

#[derive(Debug)]
pub struct Parked {
    /// Its parts joined by `|`, as in a [`Difference`].
    pub key: String,
    /// Empty if no one column is to blame.
    pub column: String,
    pub reason: String,
}

impl World {
    /// Sorted by key, shorter ones first.
    pub async fn parked(&self, table: &str) -> Vec<Parked> {
        let list = self.run("errors list --json --limit 100000").await.succeeds().json();
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let rows = list["rows"].as_array().expect("a list of rows").iter();
        rows.filter(|row| row["table"] == format!("public.{table}"))
            .map(|row| Parked {
                key: row["key"].as_array().expect("a key").iter().map(text).collect::<Vec<_>>().join("|"),
                column: text(&row["column"]),
                reason: text(&row["reason"]),
            })
            .collect()
    }

    /// Exactly these rows, each as `key:column`, are parked and absent from the target. All others are equal.
    pub async fn assert_parked(&self, table: &str, expected: &[&str]) -> Vec<Parked> {
        let parked = self.parked(table).await;
        let found: Vec<_> = parked.iter().map(|row| format!("{}:{}", row.key, row.column)).collect();
        assert_eq!(found, expected, "{parked:#?}");
        let missing = |difference| match difference {
            Difference::Missing { key } => key,
            other => panic!("{table} differs: {other:?}"),
        };
        let missing: BTreeSet<_> = self.differences(table).await.into_iter().map(missing).collect();
        assert_eq!(missing, parked.iter().map(|row| row.key.clone()).collect());
        parked
    }
}
