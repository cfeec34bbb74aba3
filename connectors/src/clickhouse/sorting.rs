//! The sort key and the partition key.
//!
//! Two rows replace each other only if both keys are equal. So these may depend on no column that a row can change, and
//! the sort key must hold the whole of the row's key.

use rowtide_pipeline::{Arrangement, Error, Index, Result};

use super::catalog::Existing;
use super::design::Design;
use super::errors::UNKNOWN_IDENTIFIER;
use super::syntax::{items, name, text, unquoted};
use crate::sql::list;

impl Design<'_> {
    /// The clauses of a new table.
    pub async fn sorting_clauses(&self, arrangement: &Arrangement) -> Result<String> {
        let (order, partition) = self.wanted_keys(arrangement).await?;
        let partition = partition.map(|key| format!("PARTITION BY {}\n", bracketed(&key))).unwrap_or_default();
        Ok(format!("{partition}ORDER BY {}", bracketed(&order)))
    }

    /// Refuses a table in which two rows could merge, or one be there twice.
    pub async fn require_key(&self, existing: &Existing) -> Result<()> {
        let sorted: Vec<_> = items(&existing.sorting_key).into_iter().map(bare).collect();
        let has_whole_key = self.names.key.iter().all(|column| sorted.contains(column));
        let is_stable = async |key: &str| {
            let is_plain = items(key).into_iter().all(|item| self.names.key.contains(&bare(item)));
            Ok::<_, Error>(is_plain || self.depends_on_key_alone(key).await?)
        };
        if has_whole_key && is_stable(&existing.sorting_key).await? && is_stable(&existing.partition_key).await? {
            return Ok(());
        }
        let partition = Some(&existing.partition_key).filter(|key| !key.is_empty());
        Err(self.make_anew(format!(
            "the target table {:?} is sorted by ({}){}, and so would merge or duplicate rows whose key is ({})",
            self.names.place.name,
            existing.sorting_key,
            partition.map(|key| format!(" and partitioned by {key}")).unwrap_or_default(),
            list(&self.names.key)
        )))
    }

    /// ClickHouse cannot sort or partition a table anew.
    pub async fn require_arrangement(&self, existing: &Existing, arrangement: &Arrangement) -> Result<()> {
        let (order, partition) = self.wanted_keys(arrangement).await?;
        let order = Some(order).filter(|_| !arrangement.order_by.is_empty());
        for (setting, wanted, found) in
            [("order_by", order, &existing.sorting_key), ("partition_by", partition, &existing.partition_key)]
        {
            let Some(wanted) = wanted else { continue };
            // The server prints a list in brackets, or without them.
            let formatted = |key: &str| {
                let query = text(&format!("SELECT ({})", if key.is_empty() { "0" } else { key }));
                format!("replaceRegexpAll(formatQuerySingleLine({query}), '[()]|tuple', '')")
            };
            if !self.sink.client.only_row(&format!("{} = {}", formatted(&wanted), formatted(found))).await?.flag(0) {
                let table = &self.names.place.name;
                return Err(
                    self.make_anew(format!("`{setting}` is ({wanted}), and the target table {table:?} has ({found})"))
                );
            }
        }
        Ok(())
    }

    async fn wanted_keys(&self, arrangement: &Arrangement) -> Result<(String, Option<String>)> {
        if *arrangement != Arrangement::default() {
            self.require_old_keys_deleted()?;
        }
        // A column's name needs no quotes in the settings, however odd it is.
        let expression = |item: &str| {
            let is_column = self
                .names
                .key
                .iter()
                .chain(self.spec.columns.iter().map(|column| &column.target))
                .any(|column| column == item);
            if is_column { name(item) } else { item.trim().to_owned() }
        };
        let mut order: Vec<_> = arrangement.order_by.iter().map(|item| expression(item)).collect();
        let partition = arrangement.partition_by.as_deref().map(expression);
        for (setting, key) in
            order.iter().map(|key| ("order_by", key)).chain(partition.iter().map(|key| ("partition_by", key)))
        {
            let is_stable =
                self.depends_on_key_alone(key).await.map_err(|error| error.about(format!("`{setting}`")))?;
            if !is_stable {
                return Err(Error::needs_person(
                    format!(
                        "`{setting}` has {key}, which needs a column outside the key ({}); a row would be there twice once \
                         that column changes",
                        list(&self.names.key)
                    ),
                    "Use only the key's columns, by their names in the target, or add that column to the table's `key`",
                ));
            }
        }
        let named: Vec<_> = order.iter().flat_map(|item| items(item)).map(bare).collect();
        order.extend(self.names.key.iter().filter(|column| !named.contains(column)).map(|column| name(column)));
        Ok((list(order), partition))
    }

    /// A column that was added to `key` for sorting can change, and the row under its old key must then be found.
    fn require_old_keys_deleted(&self) -> Result<()> {
        let (spec, key) = (self.spec, self.spec.key_names());
        let is_within = |index: &&Index| index.unique && index.columns.iter().all(|column| key.contains(column));
        let narrowest = spec.source.indexes.iter().filter(is_within).map(|index| index.columns.len()).min();
        if spec.rules.sweep || spec.delete_log.is_some() || narrowest.is_none_or(|columns| columns == key.len()) {
            return Ok(());
        }
        Err(Error::needs_person(
            "its `key` has more columns than identify a row, and nothing looks for deletes; a row would be there twice \
             once one of those changes",
            "Set `deletes = \"sweep\"`, or leave those columns out of `key`",
        ))
    }

    /// The server evaluates `expressions` over a table that has no other columns.
    async fn depends_on_key_alone(&self, expressions: &str) -> Result<bool> {
        let is_in_key = |(column, _): &(&String, String)| self.names.key.contains(column);
        let columns = list(self.columns().filter(is_in_key).map(|(column, of)| format!("{} {of}", name(column))));
        match self.sink.client.select(&format!("ignore({expressions}) FROM null({})", text(&columns))).await {
            Err(failure) if failure.has_number(&[UNKNOWN_IDENTIFIER]) => Ok(false),
            reply => Ok(reply.map(|_| true)?),
        }
    }
}

/// The column that an item of a key names, if it names one. Newer servers keep the brackets around a lone item.
fn bare(item: &str) -> String {
    unquoted(item.trim_start_matches('(').trim_end_matches(')'))
}

fn bracketed(list: &str) -> String {
    if items(list).len() > 1 { format!("({list})") } else { list.to_owned() }
}
