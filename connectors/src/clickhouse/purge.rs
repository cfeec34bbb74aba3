//! Finding the clear values that a table keeps of masked and excluded columns, and erasing them. Versions that `FINAL`
//! hides count too, as anybody can read those until the server merges them away.

use rowtide_pipeline::{Mask, MaskKey, REDACTED, Result, VERSION_COLUMN};

use super::catalog::{self, Existing};
use super::design::Design;
use super::syntax::{name, text};
use super::types::Base;
use crate::claim::Origin;
use crate::sink::suspects;

impl Design<'_> {
    pub async fn exposed_columns(&self, once_clear: &[String]) -> Result<Vec<String>> {
        let Self { sink, spec, names, .. } = self;
        let Some(existing) = self.versioned_table().await? else { return Ok(Vec::new()) };
        let is_created = sink.claim_on(spec).await?.is_some_and(|claim| claim.origin == Origin::Created);
        let mut exposed = Vec::new();
        for column in suspects(spec, is_created, once_clear) {
            let Some(rows) = self.clear_rows(&existing, column).filter(|_| !exposed.contains(column)) else { continue };
            if !sink.client.texts(&format!("1 FROM {} WHERE {rows} LIMIT 1", names.quoted)).await?.is_empty() {
                exposed.push(column.clone());
            }
        }
        Ok(exposed)
    }

    /// The statements that set the clear values of `columns` to NULL, or to what is empty in a type without NULL.
    pub async fn purge(&self, columns: &[String]) -> Result<Vec<String>> {
        let Some(existing) = self.versioned_table().await? else { return Ok(Vec::new()) };
        let erase = |(column, rows): (&String, String)| {
            if self.names.key.contains(column) {
                return Err(self.make_anew(format!("the clear values of {column:?} are in the target's key")));
            }
            let (table, column) = (&self.names.quoted, name(column));
            Ok(format!("ALTER TABLE {table} UPDATE {column} = defaultValueOfArgumentType({column}) WHERE {rows};"))
        };
        columns.iter().filter_map(|column| Some((column, self.clear_rows(&existing, column)?))).map(erase).collect()
    }

    async fn versioned_table(&self) -> Result<Option<Existing>> {
        let found = catalog::inspect(&self.sink.client, &self.names.place).await?;
        Ok(found.filter(|table| table.column(VERSION_COLUMN).is_some()))
    }

    /// What is true of this source's rows that have a clear value in `column`. `None` if it is meant to have those.
    fn clear_rows(&self, existing: &Existing, column: &str) -> Option<String> {
        let (found, value) = (existing.column(column).filter(|found| !found.is_computed)?, name(column));
        let is_text = found.of.as_ref().is_some_and(|of| of.base == Base::String);
        let is_unmasked = match self.spec.columns.iter().find(|fed| fed.target == column).map(|fed| fed.mask()) {
            Some(None) => return None,
            None if self.spec.constants.iter().any(|(constant, _)| constant == column) => return None,
            Some(Some(Mask::Hash)) if is_text => format!("length({value}) != {}", MaskKey::HASH_LENGTH),
            Some(Some(Mask::Redact)) if is_text => format!("{value} != {}", text(REDACTED)),
            _ => "1".into(),
        };
        let is_set = if found.of.as_ref().is_some_and(|of| of.nullable) {
            format!("{value} IS NOT NULL")
        } else {
            format!("{value} != defaultValueOfArgumentType({value})")
        };
        // A row that rowtide has never written is the application's.
        Some(format!("{} AND {VERSION_COLUMN} > 0 AND {is_set} AND {is_unmasked}", self.names.own_rows))
    }
}
