//! Answers to what the engine asks about a source's tables, besides their rows.

use async_trait::async_trait;
use rowtide_pipeline::{Finding, Introspection, Listing, Result, TableSpec, UntrackedChange};
use rowtide_schemas::{KeyRange, TableName};

use super::SqlSource;
use crate::sql::{Condition, TextRow, list};

/// What a foreign key with these actions, in standard SQL, does to its table's rows.
pub(crate) fn foreign_key_change(name: &str, on_delete: &str, on_update: &str) -> UntrackedChange {
    let acts = |action: &str| action == "CASCADE" || action.starts_with("SET ");
    let actions = [("DELETE", on_delete), ("UPDATE", on_update)].into_iter().filter(|(_, action)| acts(action));
    let actions = list(actions.map(|(event, action)| format!("ON {event} {action}")));
    UntrackedChange {
        cause: format!("the foreign key {name:?} ({actions})"),
        deletes: on_delete == "CASCADE",
        updates: on_delete.starts_with("SET ") || acts(on_update),
    }
}

#[async_trait]
impl Introspection for SqlSource {
    async fn list_tables(&self) -> Result<Listing> {
        let known = self.details.read().encoding.clone();
        let session = &mut self.control.session().await?;
        let catalog = self.flavor.catalog(session, known).await?;
        self.pin.check(session).await?;
        let mut details = self.details.write();
        details.encoding = catalog.details.encoding;
        // A table that is renamed away for a moment may still be open, and keeps its details.
        details.tables.extend(catalog.details.tables);
        Ok(catalog.listing)
    }

    async fn is_gone(&self, table: &TableName) -> Result<bool> {
        let mut session = self.rows.session().await?;
        match session.run(format!("SELECT 1 FROM {} LIMIT 0", session.dialect().table(table))).await {
            Err(failure) if failure.error.is_about_one_table() => {
                Ok(failure.is(session.dialect(), Condition::NoSuchTable))
            }
            outcome => Ok(outcome.map(|_| false)?),
        }
    }

    fn unreadable_columns(&self, table: &TableName) -> Vec<String> {
        self.details_of(table).unreadable.clone()
    }

    fn numbered_columns(&self, table: &TableName) -> Vec<String> {
        self.details_of(table).numbered.clone()
    }

    async fn untracked_changes(&self, table: &TableSpec) -> Result<Vec<UntrackedChange>> {
        self.flavor.untracked_changes(&mut self.control.session().await?, table).await
    }

    async fn omissions(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        let details = self.details_of(table.name());
        let mut findings = self.flavor.omissions(&mut self.control.session().await?, table, &details).await?;
        let left_out: Vec<_> = details.unreadable.iter().filter(|name| table.position_of(name).is_none()).collect();
        if !left_out.is_empty() {
            let names = list(left_out.iter().map(|name| format!("{name:?}")));
            findings.push(Finding::warning(
                format!("these columns are not copied, as the source's user may not read them: {names}"),
                format!("If they are needed: {}", self.grant(table.name()).await?),
            ));
        }
        Ok(findings)
    }

    async fn faulty_key_in(&self, table: &TableSpec, range: &KeyRange) -> Result<Option<String>> {
        let queries = self.queries(table).await?;
        let shown = |row: &TextRow| {
            list(table.key_columns().enumerate().map(|(part, column)| {
                let cell = row.cell(part).map(|printed| queries.decode(&column.source.kind, printed));
                cell.map_or_else(|| "NULL".into(), |cell| String::from_utf8_lossy(&cell).into_owned())
            }))
        };
        Ok(self.ask(queries.faulty_key(range)).await?.rows.first().map(|row| format!("({})", shown(row))))
    }
}
