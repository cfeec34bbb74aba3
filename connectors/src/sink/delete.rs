//! Deletes. Each is guarded like an upsert and leaves a tombstone, and none may cascade.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use rowtide_pipeline::Result;
use rowtide_schemas::{Key, Record};

use super::Reference;
use super::read::Projection;
use super::write::Transaction;
use crate::sql::{Fault, all_of, in_statements};

const NOT_REMOVED: &str = "it is deleted in the source, but the target kept it. \
    Disable the trigger or rule that skips the delete, then run `rowtide errors retry`";

/// Which rows count as referring to some keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Referrers {
    All,
    /// Not the rows that have one of those keys themselves, as they are deleted in the same batch.
    OutsideKeys,
}

impl Transaction<'_> {
    /// Needs the exclusive lock.
    pub async fn delete(&mut self, records: &[&Record]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let (table, mapping) = (self.table, &self.table.mapping);
        let keys: Vec<_> = records.iter().map(|record| &record.key).collect();
        let stored = self.stored_rows(&keys, Projection::VersionsToChange).await?;
        self.is_at_savepoint = false;
        let is_outranked =
            |record: &&Record| stored.get(&record.key).is_some_and(|stored| stored.version > record.version);
        let (stale, due): (Vec<&Record>, Vec<&Record>) = records.iter().partition(|record| is_outranked(record));
        self.outcome.stale += stale.len() as u64;

        let mut live: Vec<_> =
            due.iter().copied().filter(|record| stored.get(&record.key).is_some_and(|stored| stored.is_live)).collect();
        self.outcome.stale += (due.len() - live.len()) as u64;
        let mut kept = Vec::new();
        if mapping.deleted_at.is_none() && !live.is_empty() {
            let references = self.references().await?;
            // A row that has to stay may in turn keep its own parent.
            while let Some((child, parents)) = self
                .referenced(
                    &references,
                    &live.iter().map(|record| &record.key).collect::<Vec<_>>(),
                    Referrers::OutsideKeys,
                )
                .await?
            {
                let reason = format!("it is deleted in the source, but rows of {child} still refer to it");
                kept.extend(
                    live.extract_if(.., |record| parents.contains(&record.key))
                        .map(|record| (record, Fault::Reference, reason.clone())),
                );
            }
        }
        let mut refused = Vec::new();
        while !live.is_empty() {
            let before = live.len();
            refused = self.remove_each(&live).await?;
            // MySQL checks row by row, so a parent can go only after its children in the same batch.
            live =
                if refused.len() < before { refused.iter().map(|(record, ..)| *record).collect() } else { Vec::new() };
        }
        kept.extend(refused);

        let staying: HashSet<_> = kept.iter().map(|(record, ..)| &record.key).collect();
        let gone = due.iter().filter(|record| table.has_tombstones() && !staying.contains(&record.key));
        table
            .lock
            .write_tombstones(&mut self.session, &gone.map(|record| (&record.key, record.version)).collect::<Vec<_>>())
            .await?;
        self.is_at_savepoint = false;
        self.outcome
            .rejected
            .extend(kept.into_iter().map(|(record, fault, words)| table.rejection(record, None, words, fault.into())));
        Ok(())
    }

    async fn remove_each<'r>(&mut self, records: &[&'r Record]) -> Result<Vec<(&'r Record, Fault, String)>> {
        let mapping = &self.table.mapping;
        let same_version =
            records.chunk_by(|left, right| left.version == right.version || mapping.deleted_at.is_none());
        let mut todo: Vec<_> =
            same_version.flat_map(|records| in_statements(records, |record| &record.key)).map(<[_]>::to_vec).collect();
        let mut refused = Vec::new();
        while let Some(records) = todo.pop() {
            let records = &records[..];
            let rows = mapping.among(&mapping.table, records.iter().map(|record| &record.key));
            let change = match &mapping.deleted_at {
                None => format!("DELETE FROM {} WHERE {rows}", mapping.table),
                Some(deleted_at) => {
                    let version =
                        mapping.version.iter().map(|version| format!(", {version} = {}", records[0].version.0));
                    // Assigned to themselves, so that ON UPDATE leaves them alone.
                    let stamps = mapping
                        .written()
                        .filter(|(_, column)| column.set_on_update)
                        .map(|(_, column)| format!(", {0} = {0}", column.name));
                    format!(
                        "UPDATE {} SET {deleted_at} = {}{} WHERE {rows}",
                        mapping.table,
                        mapping.flavor.behaviour().current_instant,
                        version.chain(stamps).collect::<String>()
                    )
                }
            };
            match (self.try_change(&change).await?, records) {
                (Ok(reply), _) => {
                    let (kept, gone) = self.still_live(records, reply.affected).await?;
                    if kept.is_empty() {
                        self.outcome.deleted += gone.len() as u64;
                    } else {
                        // Whatever the trigger did instead is taken back.
                        self.undo().await?;
                        refused.extend(kept.into_iter().map(|record| (record, Fault::Value, NOT_REMOVED.into())));
                        todo.extend(Some(gone).filter(|gone| !gone.is_empty()));
                    }
                }
                (Err((fault, words)), [record]) => refused.push((*record, fault, words)),
                (Err(_), _) => todo.extend(records.chunks(records.len().div_ceil(2)).map(<[_]>::to_vec)),
            }
        }
        Ok(refused)
    }

    /// Splits the `records` of a statement that `affected` so many rows into those whose rows are live, and the others.
    async fn still_live<'r>(
        &mut self,
        records: &[&'r Record],
        affected: u64,
    ) -> Result<(Vec<&'r Record>, Vec<&'r Record>)> {
        if affected == records.len() as u64 && !self.is_intercepted {
            return Ok((Vec::new(), records.to_vec()));
        }
        let stored = self
            .stored_rows(&records.iter().map(|record| &record.key).collect::<Vec<_>>(), Projection::Versions)
            .await?;
        Ok(records.iter().partition(|record| stored.get(&record.key).is_some_and(|stored| stored.is_live)))
    }

    /// The foreign keys that point at the table, and that would act on a delete now.
    pub async fn references(&mut self) -> Result<Vec<Reference>> {
        if self.table.ignores_foreign_keys.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        self.table.references(&mut self.session).await
    }

    /// Some of `keys` that other rows refer to, and the table of those rows.
    /// The rows must be locked, so that no new child can be inserted meanwhile.
    pub async fn referenced(
        &mut self,
        references: &[Reference],
        keys: &[&Key],
        referrers: Referrers,
    ) -> Result<Option<(String, HashSet<Key>)>> {
        let (table, mapping) = (self.table, &self.table.mapping);
        let (dialect, alias) = (mapping.dialect, mapping.dialect.name("_rowtide_child"));
        for Reference { child, columns, .. } in references {
            let links = columns.iter().map(|(own, parent)| {
                format!("{} = {}", alias.dot(&dialect.name(own)), mapping.table.dot(&dialect.name(parent)))
            });
            let links = all_of(links);
            let mut parents = HashSet::new();
            for keys in in_statements(keys, |key| key) {
                let among = |of| mapping.among(of, keys.iter().copied());
                let others = if referrers == Referrers::OutsideKeys && *child == mapping.table {
                    format!(" AND NOT ({})", among(&alias))
                } else {
                    String::new()
                };
                let condition = format!(
                    "{} AND EXISTS (SELECT 1 FROM {child} {alias} WHERE {links}{others})",
                    among(&mapping.table)
                );
                parents.extend(
                    self.session
                        .run(table.select(Projection::Versions, &condition))
                        .await?
                        .rows
                        .iter()
                        .map(|row| mapping.key_in(row)),
                );
            }
            if keys.iter().any(|key| parents.contains(*key)) {
                return Ok(Some((child.to_string(), parents)));
            }
        }
        Ok(None)
    }
}
