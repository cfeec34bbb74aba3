//! Tables that an online schema change makes beside the real one, and drops or renames when it is done.

use rowtide_schemas::TableName;

use super::planner::Planner;
use crate::error::Result;

impl Planner {
    /// Whether `table` is gone from the source and was named like such a table. Any other table that vanishes may be
    /// an accident, and needs a person.
    pub async fn was_temporary(&self, table: &TableName) -> Result<bool> {
        let Some(source) = self.servers.source.introspection() else { return Ok(false) };
        let catalog = self.catalog.recent().await?;
        let neighbours = catalog.value.iter().map(|other| &other.name).filter(|other| other.schema == table.schema);
        Ok(looks_temporary(&table.name, neighbours.map(|other| other.name.as_str())) && source.is_gone(table).await?)
    }
}

/// Tools add words to the real table's name, as in `_orders_gho`, `orders_new` and `lhmn_orders`, or use a prefix.
fn looks_temporary<'a>(name: &str, mut neighbours: impl Iterator<Item = &'a str>) -> bool {
    const ADDED: [&str; 12] =
        ["new", "old", "tmp", "temp", "shadow", "ghost", "gho", "ghc", "del", "osc", "lhmn", "lhma"];
    let is_added = |word: &str| ADDED.contains(&word) || word.bytes().all(|byte| byte.is_ascii_digit());
    let words = format!("_{}_", name.to_lowercase());
    let is_named_after = |other: &str| {
        let Some((before, after)) = words.split_once(&format!("_{}_", other.to_lowercase())) else { return false };
        let added = || before.split('_').chain(after.split('_'));
        added().all(is_added) && added().any(|word| ADDED.contains(&word))
    };
    name.starts_with(['_', '#']) || neighbours.any(is_named_after)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_table_is_named_after_a_real_one() {
        let looks = |name| looks_temporary(name, ["orders", "t"].into_iter());
        assert!(["_orders_gho", "orders_new", "lhma_2026_01_31_orders", "_vt_hld_1", "#sql-1a"].into_iter().all(looks));
        assert!(!["orders", "tags", "reorders", "open_orders", "orders_2026"].into_iter().any(looks));
    }
}
