//! What is SQLite's own about being a target.

use std::path::Path;

use async_trait::async_trait;
use rowtide_pipeline::{CastSet, Error, Finding, Pressure, Result, SpecColumn, TableSpec, UserType, XidSnapshot};
use rowtide_schemas::{Kind, TableName};

use super::{SQLITE, Sqlite, catalog, functions, rebuild, types};
use crate::sink::{
    Alteration, CastRequest, CastTo, Existing, IndexColumn, Names, ParentLink, Reference, SetRule, SinkFlavor, Trigger,
    WideRows,
};
use crate::sql::{Dialect, Facts, Ident, Reply, Session, TextRow, list};

#[async_trait]
impl SinkFlavor for Sqlite {
    /// Readers never wait for a writer, so there is nobody to back off for.
    async fn pressure(&self, _: &mut Session) -> Result<Pressure> {
        Ok(Pressure::default())
    }

    async fn xid_snapshot(&self, _: &mut Session, _: &TableName) -> Result<Option<XidSnapshot>> {
        Ok(None)
    }

    /// A file does not say who has locked it.
    async fn lock_holders(&self, _: &mut Session, _: &TableName) -> Result<Option<String>> {
        Ok(None)
    }

    async fn review(&self, session: &mut Session, _: bool) -> Result<Vec<Finding>> {
        let file = session.address().file();
        let folder = Path::new(&file).parent().filter(|folder| !folder.as_os_str().is_empty());
        let missing = folder.filter(|folder| !folder.is_dir()).map(|folder| {
            Error::needs_person(
                format!("the target's folder {folder:?} does not exist"),
                "Create it, or check --target",
            )
        });
        Ok(missing.map(Finding::from).into_iter().collect())
    }

    fn legal_name(&self, name: &str) -> String {
        name.to_owned()
    }

    /// Names that begin with `sqlite_` are SQLite's own.
    fn legal_table_name(&self, name: &str) -> String {
        let mark = if name.to_ascii_lowercase().starts_with("sqlite_") { "_" } else { "" };
        [mark, name].concat()
    }

    fn is_same_type(&self, wanted: &str, declared: &str) -> bool {
        declared.eq_ignore_ascii_case(wanted)
    }

    fn merges_only_padding(&self, collation: &str) -> bool {
        collation.eq_ignore_ascii_case("RTRIM")
    }

    async fn inspect(&self, session: &mut Session, table: &TableName) -> Result<Option<Existing>> {
        catalog::inspect(session, &table.name).await
    }

    async fn signature(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        Ok(catalog::signature(&catalog::objects(session, &table.name).await?))
    }

    async fn sees_triggers(&self, _: &mut Session, _: &TableName) -> Result<bool> {
        Ok(true)
    }

    async fn triggers_near(&self, session: &mut Session, table: &TableName) -> Result<Vec<Trigger>> {
        let query = format!(
            "SELECT name, iif(tbl_name = {0} COLLATE NOCASE, {0}, tbl_name), sql FROM sqlite_schema \
             WHERE type = 'trigger' AND instr(lower(sql), lower({0})) > 0",
            SQLITE.text(&table.name)
        );
        // Without its conflict clause, a statement is spelt as on other servers.
        let plain = |code: String| {
            let clauses = ["or rollback", "or abort", "or replace", "or fail", "or ignore"];
            clauses.iter().fold(code.to_lowercase(), |code, clause| code.replace(&format!(" {clause} "), " "))
        };
        let trigger = |row: &TextRow| Trigger {
            name: row.text(0),
            table: TableName { schema: table.schema.clone(), name: row.text(1) },
            code: plain(row.text(2)),
        };
        Ok(session.run(query).await?.rows.iter().map(trigger).collect())
    }

    fn has_schemas(&self) -> bool {
        false
    }

    async fn missing_schema(&self, _: &mut Session, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn free_name(&self, session: &mut Session, table: &TableName) -> Result<String> {
        let query = format!(
            "SELECT 1 FROM sqlite_schema WHERE type = 'index' AND name = {} COLLATE NOCASE",
            SQLITE.text(&table.name)
        );
        if session.run(query).await?.rows.is_empty() {
            return Ok(String::new());
        }
        Err(Error::needs_person(
            format!("the name {:?} belongs to an index in the target", table.name),
            "Drop that index, or choose another `target`",
        ))
    }

    /// A new table usually gets another place in the schema, or another first page.
    fn incarnation(&self, _: &Facts, table: &TableName) -> String {
        format!(
            "(SELECT rowid || ' ' || rootpage || {} FROM sqlite_schema WHERE type = 'table' AND name = {} COLLATE NOCASE)",
            functions::DISTURBED_RUN,
            SQLITE.text(&table.name)
        )
    }

    /// rowtide's connections do not enforce foreign keys.
    async fn references(&self, _: &mut Session, _: &[TableName]) -> Result<Vec<Reference>> {
        Ok(Vec::new())
    }

    async fn parent_links(&self, _: &mut Session, _: &TableName) -> Result<Vec<ParentLink>> {
        Ok(Vec::new())
    }

    fn default_types(&self, _: &Facts, table: &TableSpec) -> Result<Vec<String>> {
        let declared = |(position, column): (usize, &SpecColumn)| match column.source.kind {
            // A version must compare as a number.
            Kind::Decimal(_) | Kind::Int { bits: 64, unsigned: true } if table.version_column == Some(position) => {
                "NUMERIC"
            }
            ref kind => types::default_type(kind),
        };
        Ok(table.columns.iter().enumerate().map(declared).map(str::to_owned).collect())
    }

    fn fit_row(&self, _: &mut [&mut String], _: &[&str]) -> Option<&'static WideRows> {
        None
    }

    async fn missing_types(&self, _: &mut Session, _: &TableSpec) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn defines_types_alike(&self, _: &mut Session, _: &TableSpec) -> Result<bool> {
        Ok(true)
    }

    fn alter(&self, names: &Names, existing: &Existing, alterations: Vec<Alteration>) -> Vec<String> {
        rebuild::statements(names, existing, alterations)
    }

    fn create_index(&self, names: &Names, name: &str, columns: &[IndexColumn<'_>]) -> Option<String> {
        let (index, table) = (index_name(names, name), SQLITE.name(&names.table));
        Some(format!(
            "CREATE INDEX IF NOT EXISTS {index} ON {table} ({});",
            list(columns.iter().map(|column| &column.name))
        ))
    }

    /// Tables and indexes share one set of names, so each index gets a mark of its table.
    fn index_name(&self, names: &Names, name: &str) -> String {
        let mark = xxhash_rust::xxh3::xxh3_64(names.table.as_bytes()) >> 40;
        self.legal_table_name(&format!("{name}_{mark:06x}"))
    }

    fn cast_set(&self, _: Dialect, _: CastSet) -> &'static [SetRule] {
        &[]
    }

    async fn cast_type(&self, _: &mut Session, request: &CastRequest<'_>) -> Result<(String, Option<UserType>)> {
        let declared = match request.to {
            CastTo::Type(declared) => declared,
            CastTo::Enum(_) => "TEXT",
            CastTo::CaseInsensitive => "TEXT COLLATE NOCASE",
        };
        Ok((declared.into(), None))
    }

    async fn define(&self, session: &mut Session, statement: &str) -> Result<()> {
        session.lift_time_limit();
        Ok(session.run(statement).await.map(drop)?)
    }

    async fn complaint(&self, _: &mut Session, _: &Reply) -> Result<Option<String>> {
        Ok(None)
    }
}

pub(super) fn index_name(names: &Names, name: &str) -> Ident {
    SQLITE.name(&Sqlite.index_name(names, name))
}
