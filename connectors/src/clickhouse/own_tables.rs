//! rowtide's own tables: which pipeline each table belongs to, and whether the server has restarted.

use rowtide_pipeline::{Error, Incarnation, Result, TableSpec};
use rowtide_schemas::TableName;

use super::catalog::{self, Existing};
use super::engine::{FAMILY, TABLE_SETTINGS};
use super::errors::UNKNOWN_TABLE;
use super::syntax::{self, name, text};
use super::{ClickHouseSink, names};
use crate::claim::{Claim, Origin, shared_with_namesake};
use crate::sql::{TextRow, list};

/// Of the rows with one id, the last that was inserted counts.
const CLAIMS: &str = "_rowtide_targets";
/// It is kept in memory, so a restart empties it. The server has no other exact sign of one.
const RUNS: &str = "_rowtide_runs";
const CLAIM_COLUMNS: [&str; 6] = ["id", "table_name", "pipeline", "source_table", "instance", "origin"];

impl ClickHouseSink {
    /// Each with the statement that creates it.
    pub(super) fn own_tables(&self) -> [(&'static str, String); 2] {
        let (cluster, engine) = (self.engine.on_cluster(), self.engine.with(&[]));
        let columns = list(CLAIM_COLUMNS.map(|column| format!("{column} String")));
        let claims = format!("({columns})\nENGINE = {engine} ORDER BY id SETTINGS {}", list(TABLE_SETTINGS));
        [(CLAIMS, claims), (RUNS, "(token String) ENGINE = Memory".into())].map(|(name, definition)| {
            (name, format!("CREATE TABLE IF NOT EXISTS {}{cluster} {definition};", self.own(name)))
        })
    }

    pub(super) async fn create_own_tables(&self) -> Result<()> {
        for (name, statement) in self.own_tables() {
            let place = TableName { schema: self.client.database.clone(), name: name.into() };
            if catalog::without_columns(&self.client, &place).await?.is_some() {
                continue;
            }
            if !self.ddl {
                return Err(Error::usage(
                    format!("the target lacks rowtide's table {name}, and DDL is switched off"),
                    "Have an administrator run what `rowtide schema` prints",
                ));
            }
            self.client.run(&statement).await?;
        }
        Ok(())
    }

    pub(super) async fn claim_on(&self, spec: &TableSpec) -> Result<Option<Claim>> {
        Ok(self.claims(&format!("id = {}", text(&self.claim_id(spec)))).await?.pop().map(|(_, claim)| claim))
    }

    pub(super) async fn store_claim(&self, spec: &TableSpec, claim: &Claim) -> Result<()> {
        let (id, table) = (self.claim_id(spec), names::place(&self.client.database, spec).to_string());
        let values = [&id, &table, &claim.pipeline, &claim.source_table, &claim.instance, claim.origin.word()];
        let insert = format!("INSERT INTO {CLAIMS} ({}) VALUES ({})", list(CLAIM_COLUMNS), list(values.map(text)));
        Ok(self.client.run(&insert).await?)
    }

    /// The statements that give up this pipeline's claims on `table`, or on all, after running them if `really`.
    /// The tables and their views stay, as readers need both.
    pub(super) async fn remove_claims(&self, table: Option<&TableName>, really: bool) -> Result<Vec<String>> {
        let (claimant, claims) = (self.claimant(), self.claims("1").await?);
        if table.is_none() && claims.iter().any(|(_, claim)| claimant.is_namesake_of(claim)) {
            return Err(shared_with_namesake());
        }
        let is_meant = |claim: &Claim| {
            let is_own = claim.pipeline == self.pipeline && !claimant.is_namesake_of(claim);
            is_own && table.is_none_or(|table| claim.source_table == table.to_string())
        };
        let ids: Vec<_> = claims.iter().filter(|(_, claim)| is_meant(claim)).map(|(id, _)| text(id)).collect();
        let statements = match ids.len() {
            0 => Vec::new(),
            all if all == claims.len() && table.is_none() && self.ddl => [RUNS, CLAIMS]
                .map(|name| format!("DROP TABLE IF EXISTS {}{} SYNC;", self.own(name), self.engine.on_cluster()))
                .into(),
            _ => vec![format!("ALTER TABLE {} DELETE WHERE id IN ({});", self.own(CLAIMS), list(ids))],
        };
        self.run_all(statements, really).await
    }

    /// The run gets its token here, if it has none yet and `may_write`.
    pub(super) async fn incarnation(&self, table: Option<&Existing>, may_write: bool) -> Result<Incarnation> {
        let Some(table) = table else { return Ok(Incarnation::default()) };
        // Any replica may answer, and each has its own runs, and may have its own id for the table.
        if table.engine != FAMILY {
            return Ok(Incarnation::default());
        }
        let read = async || {
            Ok::<_, Error>(self.own_rows(&format!("min(token) FROM {RUNS}")).await?.pop().map(|row| row.text(0)))
        };
        let mut run = read().await?;
        if may_write && run.as_ref().is_some_and(String::is_empty) {
            // Tokens sort by age, so that a second process does not replace the first one's.
            let token = "concat(toString(now64(9, 'UTC')), ' ', hex(rand64()))";
            self.client.run(&format!("INSERT INTO {RUNS} SELECT {token}")).await?;
            run = read().await?;
        }
        Ok(Incarnation { table: table.uuid.clone(), run: run.unwrap_or_default() })
    }

    /// With its database, for a statement that a person may run.
    fn own(&self, table: &str) -> String {
        format!("{}.{table}", name(&self.client.database))
    }

    fn claim_id(&self, spec: &TableSpec) -> String {
        let place = names::place(&self.client.database, spec);
        // Without its own database's name, so that a claim outlasts a restore under another.
        Claim::id(&if place.schema == self.client.database { place.name } else { syntax::table(&place) }, spec)
    }

    async fn claims(&self, condition: &str) -> Result<Vec<(String, Claim)>> {
        let rows = self.own_rows(&format!("{} FROM {CLAIMS} FINAL WHERE {condition}", list(CLAIM_COLUMNS))).await?;
        let claim = |row: &TextRow| Claim {
            pipeline: row.text(2),
            source_table: row.text(3),
            instance: row.text(4),
            origin: Origin::named(&row.text(5)),
            is_grouped: false,
        };
        Ok(rows.iter().map(|row| (row.text(0), claim(row))).collect())
    }

    /// A table that does not exist yet has none.
    async fn own_rows(&self, query: &str) -> Result<Vec<TextRow>> {
        match self.client.texts(query).await {
            Err(failure) if failure.has_number(&[UNKNOWN_TABLE]) => Ok(Vec::new()),
            rows => Ok(rows?),
        }
    }
}
