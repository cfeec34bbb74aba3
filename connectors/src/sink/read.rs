//! Reading target rows, to compare them with the source's.

use std::collections::HashMap;

use rowtide_pipeline::{Class, Difference, DigestOf, Mismatch, Result, Scope};
use rowtide_schemas::{Column, Key, KeyRange, Kind, Row, Version};

use super::mapping::Mapped;
use super::table::SqlTable;
use crate::sql::{
    Digested, Session, TextRow, WrittenBy, digest_query, in_statements, list, plain_key_digest, row_hash,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Projection {
    Versions,
    /// Also locks the rows.
    VersionsToChange,
    Values,
    /// The columns that only the target has.
    Extras,
}

impl Projection {
    fn locks(self) -> bool {
        matches!(self, Self::VersionsToChange | Self::Extras)
    }
}

pub(super) struct StoredRow {
    pub version: Version,
    pub is_live: bool,
    /// No index keeps a key from being in both a table and its child.
    pub is_there_twice: bool,
    row: TextRow,
    first_value: usize,
}

impl StoredRow {
    /// What was looked at besides the key and the version, as the server printed it.
    pub fn values(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.row.0.cells().skip(self.first_value)
    }
}

impl SqlTable {
    pub fn select(&self, projection: Projection, condition: &str) -> String {
        let mapping = &self.mapping;
        let unstamped = if mapping.own_version.is_some() { Version::UNSTAMPED } else { Version::FOREIGN };
        let mut items: Vec<_> = mapping.key_columns().map(|column| mapping.printed(column)).collect();
        items.push(mapping.version.as_ref().map_or_else(|| unstamped.0.to_string(), ToString::to_string));
        items.push(mapping.is_live());
        match projection {
            Projection::Values => items.extend(mapping.written().map(|(_, column)| mapping.printed(column))),
            Projection::Extras => items.extend(mapping.extras.iter().map(|extra| mapping.printed_extra(extra))),
            Projection::Versions | Projection::VersionsToChange => {}
        }
        let lock = if projection.locks() { mapping.dialect.for_update() } else { "" };
        format!("SELECT {} FROM {} WHERE {condition}{lock}", list(items), mapping.table)
    }

    pub fn read_stored_row(&self, row: TextRow) -> Result<(Key, StoredRow)> {
        let parts = self.mapping.key.len();
        let key = self.mapping.key_in(&row);
        Ok((
            key,
            StoredRow {
                version: Version(row.number(parts)?),
                is_live: row.flag(parts + 1),
                is_there_twice: false,
                first_value: parts + 2,
                row,
            },
        ))
    }

    /// The rows under `keys`, by the key that each really has: a collation may find a row under another.
    pub async fn stored_rows(
        &self,
        session: &mut Session,
        keys: &[&Key],
        projection: Projection,
    ) -> Result<HashMap<Key, StoredRow>> {
        let behaviour = self.mapping.flavor.behaviour();
        if session.is_nested() && behaviour.failure_ends_transaction {
            return self.stored_rows_in_transaction(session, keys, projection).await;
        }
        self.look_up(session, keys, projection, "", None).await
    }

    /// As [`stored_rows`](Self::stored_rows), within a transaction that writes.
    pub async fn stored_rows_in_transaction(
        &self,
        session: &mut Session,
        keys: &[&Key],
        projection: Projection,
    ) -> Result<HashMap<Key, StoredRow>> {
        let behaviour = self.mapping.flavor.behaviour();
        if behaviour.reads_must_lock {
            return self
                .look_up(
                    session,
                    keys,
                    projection,
                    if projection.locks() { "" } else { self.mapping.dialect.for_update() },
                    None,
                )
                .await;
        }
        let may_fail = |Mapped { converter, .. }: &Mapped| {
            converter.is_transcoded || matches!(converter.target.kind, Kind::Other | Kind::Array { .. })
        };
        if keys.is_empty() || !behaviour.failure_ends_transaction || !self.mapping.key_columns().any(may_fail) {
            return self.look_up(session, keys, projection, "", None).await;
        }
        session.run("SAVEPOINT rowtide_read").await?;
        let next_savepoint = "; RELEASE SAVEPOINT rowtide_read; SAVEPOINT rowtide_read";
        let stored =
            self.look_up(session, keys, projection, next_savepoint, Some("ROLLBACK TO SAVEPOINT rowtide_read"));
        let stored = stored.await?;
        if session.is_nested() {
            // A round reads many times, and its savepoints would pile up.
            session.run("RELEASE SAVEPOINT rowtide_read").await?;
        }
        Ok(stored)
    }

    /// `end` follows each query, and `recovery` is run after one that fails.
    async fn look_up(
        &self,
        session: &mut Session,
        keys: &[&Key],
        projection: Projection,
        end: &str,
        recovery: Option<&str>,
    ) -> Result<HashMap<Key, StoredRow>> {
        let mut stored = HashMap::new();
        let mut todo: Vec<_> = in_statements(keys, |key| key).collect();
        while let Some(keys) = todo.pop() {
            match session
                .run(self.select(projection, &self.mapping.among(&self.mapping.table, keys.iter().copied())) + end)
                .await
            {
                Ok(reply) => {
                    let mut found = HashMap::<_, StoredRow>::with_capacity(reply.rows.len());
                    for row in reply.rows {
                        let (key, row) = self.read_stored_row(row)?;
                        found.entry(key).and_modify(|first| first.is_there_twice = true).or_insert(row);
                    }
                    stored.extend(found);
                }
                // A key that the column cannot even be compared with is not there.
                Err(failure) if failure.error.class == Class::Row => {
                    if let Some(recovery) = recovery {
                        session.run(recovery).await?;
                    }
                    todo.extend(keys.chunks(keys.len().div_ceil(2)).filter(|_| keys.len() > 1));
                }
                Err(failure) => return Err(failure.error),
            }
        }
        Ok(stored)
    }

    /// The positions of the columns in which `stored`, looked at with its values, is not `row`.
    pub fn unequal_columns(&self, row: &Row, stored: &StoredRow) -> Vec<usize> {
        let pairs = row.cells().zip(&self.mapping.columns).enumerate().filter(|(_, (_, column))| !column.generated);
        let unequal = pairs.zip(stored.values()).filter(|((_, (cell, Mapped { converter, .. })), printed)| {
            !converter.agrees(
                *cell,
                printed.map(|printed| self.mapping.dialect.decode(&converter.target.kind, printed)).as_deref(),
            )
        });
        unequal.map(|((position, _), _)| position).collect()
    }

    pub async fn compare(&self, session: &mut Session, rows: &[(Key, Row)]) -> Result<Vec<Difference>> {
        let (mut differences, mut missing) = (Vec::new(), Vec::new());
        for rows in in_statements(rows, |(key, _)| key) {
            let stored = self
                .stored_rows(session, &rows.iter().map(|(key, _)| key).collect::<Vec<_>>(), Projection::Values)
                .await?;
            for (key, row) in rows {
                let Some(stored) = stored.get(key) else {
                    missing.push(key);
                    continue;
                };
                let names: Vec<_> = self
                    .unequal_columns(row, stored)
                    .into_iter()
                    .map(|position| self.spec.columns[position].source.name.clone())
                    .collect();
                let mismatch = if stored.is_live { Mismatch::Different(names) } else { Mismatch::Missing };
                if mismatch != Mismatch::Different(Vec::new()) {
                    differences.push(Difference { key: key.clone(), mismatch, seen: stored.version });
                }
            }
        }
        let tombstones =
            if self.has_tombstones() { self.lock.tombstones(session, &missing).await? } else { HashMap::new() };
        differences.extend(missing.into_iter().map(|key| Difference {
            key: key.clone(),
            mismatch: Mismatch::Missing,
            seen: tombstones.get(key).copied().unwrap_or_default(),
        }));
        Ok(differences)
    }

    fn digested(&self, scope: Scope) -> Vec<Digested<'_>> {
        let mapping = &self.mapping;
        let columns: Vec<_> = match scope {
            Scope::Rows => mapping.columns.iter().collect(),
            Scope::Keys => mapping.key_columns().collect(),
        };
        let digested = columns.into_iter().map(|Mapped { name, converter, .. }| {
            let value = mapping.dialect.digested(&converter.target, &name.to_string(), WrittenBy::Rowtide);
            match converter.conversion.and_then(|conversion| conversion.undo_in_server(&value)) {
                Some(value) => {
                    Digested { value, kind: &Kind::Text { length: None, padded: false }, spelt_as: &converter.source }
                }
                None => Digested { value, kind: &converter.target.kind, spelt_as: &converter.source },
            }
        });
        digested.collect()
    }

    pub fn digest_query(&self, range: &KeyRange, of: DigestOf) -> Option<String> {
        let mapping = &self.mapping;
        let mut condition = mapping.within(range);
        if of.scope == Scope::Keys {
            condition.extend(mapping.version.iter().map(|version| format!(" AND {version} <> {}", Version::FOREIGN.0)));
        }
        digest_query(mapping.dialect, &self.digested(of.scope), of, &format!("{} WHERE {condition}", mapping.table))
    }

    /// What follows `FROM` for all live rows.
    pub fn counted(&self) -> String {
        format!("{} WHERE {}", self.mapping.table, self.mapping.within(&KeyRange::default()))
    }

    /// `None` unless the digest is sure to agree with the source's just when the keys do.
    pub fn digest_of_all_keys(&self, salt: u32) -> Option<String> {
        let key = self.digested(Scope::Keys);
        let is_exact = |column: &Digested<'_>| match (column.spelt_as, column.kind) {
            // It would be rounded.
            (Kind::Int { .. }, Kind::Decimal(digits)) => digits.as_ref().is_some_and(|digits| digits.fraction == 0),
            (Kind::Float32 | Kind::Float64 | Kind::Json { .. } | Kind::Array { .. } | Kind::Other, _) => false,
            _ => true,
        };
        plain_key_digest(self.mapping.dialect, &key, salt, &self.counted()).filter(|_| key.iter().all(is_exact))
    }

    pub fn row_hash(&self, salt: u32) -> Option<String> {
        row_hash(self.mapping.dialect.0, &self.digested(Scope::Rows), DigestOf { scope: Scope::Rows, salt })
    }

    /// It takes in the version, so that a row which was changed and changed back counts as changed.
    pub fn checksum(&self) -> Option<String> {
        let mapping = &self.mapping;
        let values = mapping.columns.iter().map(|column| (column.name.to_string(), &column.converter.target));
        let version =
            Column { name: String::new(), kind: Kind::Other, declared: String::new(), nullable: false, id: None };
        let values: Vec<_> = values.chain(mapping.version.iter().map(|name| (name.to_string(), &version))).collect();
        mapping.dialect.checksum(&mapping.table, &values)
    }

    /// The first keys of `range`, each with the number that the SQL `hash` gives.
    pub async fn list_with(
        &self,
        hash: Option<String>,
        range: &KeyRange,
        limit: usize,
    ) -> Result<Option<Vec<(Key, u64)>>> {
        let mapping = &self.mapping;
        // MySQL would sort the rows with their documents, and one of those can outgrow its sort buffer.
        let is_sorted = |Mapped { name, converter, .. }: &Mapped| {
            mapping.dialect.ordered(&converter.target, name) != name.to_string()
        };
        let Some(hash) = hash.filter(|_| !mapping.key_columns().any(is_sorted)) else { return Ok(None) };
        let query = format!(
            "SELECT {}, {hash} FROM {} WHERE {} ORDER BY {} LIMIT {limit}",
            list(mapping.key_columns().map(|column| mapping.printed(column))),
            mapping.table,
            mapping.within(range),
            mapping.key_order("")
        );
        // A row that the server could not hash equals no other.
        let hash_in = |row: &TextRow| row.number(mapping.key.len()).unwrap_or_else(|_| fastrand::u64(..));
        Ok(Some(self.sink.pool.run(query).await?.rows.iter().map(|row| (mapping.key_in(row), hash_in(row))).collect()))
    }
}
