//! Tables that an online schema change makes beside the real one, and drops or renames when it is done.

use rowtide_schemas::TableName;

use crate::{Engine, Result};

impl Engine {
    /// Whether `table` is gone from the source and was named like such a table. Any other table that vanishes may be
    /// an accident, and needs a person.
    pub async fn was_temporary(&self, table: &TableName) -> Result<bool> {
        let catalog = self.recent_catalog().await?;
        let neighbours = catalog.value.iter().map(|other| &other.name).filter(|other| other.schema == table.schema);
        Ok(looks_temporary(&table.name, neighbours.map(|other| other.name.as_str()))
            && self.source.is_gone(table).await?)
    }
}

/// Tools add words to the real table's name, as in `_orders_gho`, `orders_new` and `lhmn_orders`, or use a prefix.
fn looks_temporary<'a>(name: &str, mut neighbours: impl Iterator<Item = &'a str>) -> bool {
    let words = format!("_{name}_");
    name.starts_with(['_', '#']) || neighbours.any(|other| other != name && words.contains(&format!("_{other}_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_table_is_named_after_a_real_one() {
        let looks = |name| looks_temporary(name, ["orders", "t"].into_iter());
        assert!(["_orders_gho", "orders_new", "lhmn_orders", "_vt_hld_1", "#sql-1a"].into_iter().all(looks));
        assert!(!["orders", "tags", "reorders"].into_iter().any(looks));
    }
}
