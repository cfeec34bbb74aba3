//! What is MySQL's own about being a target.

use std::collections::BTreeSet;

use async_trait::async_trait;
use rowtide_pipeline::{CastSet, Class, Error, Finding, Pressure, Result, TableSpec, UserType, XidSnapshot};
use rowtide_schemas::TableName;

use super::catalog::{self, Listed};
use super::types::Type;
use super::{MARIADB, MYSQL, MySql, casts, defaults, names};
use crate::sink::{
    Alteration, CastRequest, Existing, IndexColumn, Names, ParentLink, Reference, SetRule, SinkFlavor, TargetColumn,
    TargetForeignKey, Trigger, WideRows,
};
use crate::sql::{Dialect, Facts, Reply, Session, TextRow, list};

/// InnoDB refuses a table whose longest row would not fit a page. Under this it refuses only such a row.
const ALLOW_WIDE_TABLES: &str = "SET SESSION innodb_strict_mode = OFF;";
const WIDE_ROWS: WideRows = WideRows {
    setting: ALLOW_WIDE_TABLES,
    warning: "its longest possible row may not fit an InnoDB page; a row that does not is parked",
    fix: "To let rowtide create it on MySQL, grant SESSION_VARIABLES_ADMIN; or leave columns out with \
          `exclude_columns`",
};
const ROW_TOO_LARGE: u16 = 1118;
/// Warnings about the statement and not its values: deprecated syntax, and unsafety for a binary log of statements.
const HARMLESS_WARNINGS: [&str; 3] = ["1287", "1592", "1681"];

async fn trigger_names(session: &mut Session, table: &TableName) -> Result<Vec<String>> {
    let mut names: Vec<_> = catalog::triggers(session, table).await?.into_iter().map(|[name, ..]| name).collect();
    names.sort();
    Ok(names)
}

#[async_trait]
impl SinkFlavor for MySql {
    async fn xid_snapshot(&self, _: &mut Session, _: &TableName) -> Result<Option<XidSnapshot>> {
        Ok(None)
    }

    async fn pressure(&self, session: &mut Session) -> Result<Pressure> {
        super::pressure::pressure(session).await
    }

    async fn lock_holders(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        super::locks::holders(session, table).await
    }

    async fn review(&self, session: &mut Session, ddl: bool) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        if !session.facts.can_load {
            let note = Finding::note(
                "the target has local_infile off, so backfills use statements, which are slower than its bulk loader",
            );
            findings.push(Finding { fix: Some("SET GLOBAL local_infile = ON".into()), ..note });
        }
        // Preparing a statement checks its privileges and changes nothing.
        let probe = "PREPARE rowtide FROM 'CREATE TABLE IF NOT EXISTS _rowtide_probe (id int PRIMARY KEY)'; \
            DEALLOCATE PREPARE rowtide";
        match session.run(probe).await.map_err(Error::from) {
            Err(error) if !error.is_about_one_table() => return Err(error),
            Err(error) if ddl => findings.push(Finding::warning(
                format!("the target's user cannot create tables ({})", error.cause),
                "Grant CREATE, ALTER and INDEX, or have an administrator run what `rowtide schema` prints",
            )),
            _ => {}
        }
        Ok(findings)
    }

    fn legal_name(&self, name: &str) -> String {
        names::of_column(name)
    }

    fn legal_table_name(&self, name: &str) -> String {
        names::of_table(name)
    }

    /// `wanted` may leave its character set out.
    fn is_same_type(&self, wanted: &str, declared: &str) -> bool {
        let bare = declared.split_once(" CHARACTER SET ").map_or(declared, |(bare, _)| bare);
        // MariaDB shows a display width.
        let widthless = bare
            .split_once("int(")
            .map(|(size, rest)| format!("{size}int{}", rest.split_once(')').unwrap_or_default().1));
        [declared, bare].into_iter().chain(widthless.as_deref()).any(|spelling| spelling.eq_ignore_ascii_case(wanted))
    }

    fn merges_only_padding(&self, collation: &str) -> bool {
        collation.ends_with("_bin")
    }

    async fn inspect(&self, session: &mut Session, table: &TableName) -> Result<Option<Existing>> {
        let (dialect, name) = (session.dialect(), table.clone());
        let only = catalog::only(session, &name);
        let Some(table) = catalog::tables(session, &only).await?.remove(&name) else { return Ok(None) };
        let Some(definition) = catalog::definition(session, &name).await? else { return Ok(None) };
        let column = |listed: Listed| {
            let declared = Type::parse(&listed.column.declared);
            let start = format!("\n  {} {}", dialect.name(&listed.column.name), listed.column_type);
            let attributes =
                definition.split_once(&start).and_then(|(_, rest)| rest.lines().next()).unwrap_or_default();
            TargetColumn {
                capacity: declared.capacity(dialect),
                generated: ["virtual generated", "stored generated"].iter().any(|mark| listed.extra.contains(mark)),
                has_default: listed.default.is_some() || listed.extra.contains("auto_increment"),
                set_on_update: listed.extra.contains("on update"),
                insert_only: false,
                merging_collation: declared.merging_collation().map(str::to_owned),
                cast: None,
                order: None,
                sequence: None,
                attributes: attributes.trim_end_matches(',').to_owned(),
                column: listed.column,
            }
        };
        let unsafe_kind = match table.engine.as_str() {
            _ if table.is_view => Some("a view".to_owned()),
            "InnoDB" => None,
            engine => Some(format!("a table of the {engine} engine")),
        };
        let foreign_key = |link: catalog::Link| {
            let (columns, parent_columns) = link.columns.into_iter().unzip();
            TargetForeignKey { columns, parent: dialect.table(&link.parent), parent_columns }
        };
        let triggers = trigger_names(session, &name).await?;
        let keeps_history =
            definition.lines().any(|line| line.starts_with(')') && line.contains(" WITH SYSTEM VERSIONING"));
        // The server adds the end of a row's period to every unique key. All current rows have the same.
        let mut indexes = table.indexes;
        let is_row_end = |name: &String| {
            let start = format!("  {} ", dialect.name(name));
            definition.lines().any(|line| line.starts_with(&start) && line.contains(" GENERATED ALWAYS AS ROW END"))
        };
        indexes.iter_mut().filter(|_| keeps_history).for_each(|index| index.columns.retain(|name| !is_row_end(name)));
        Ok(Some(Existing {
            columns: table.columns.into_iter().map(column).collect(),
            indexes,
            unsafe_kind,
            keeps_history,
            alter_prefix: if keeps_history { "SET STATEMENT system_versioning_alter_history = KEEP FOR " } else { "" },
            foreign_keys: catalog::links(session, &only).await?.into_iter().map(foreign_key).collect(),
            signature: signature(&definition, &triggers),
            triggers,
            ..Existing::default()
        }))
    }

    async fn signature(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        let Some(definition) = catalog::definition(session, table).await? else { return Ok(None) };
        Ok(Some(signature(&definition, &trigger_names(session, table).await?)))
    }

    async fn triggers_near(&self, session: &mut Session, table: &TableName) -> Result<Vec<Trigger>> {
        let own_schema = &table.schema;
        let (schema, table) = (session.dialect().text(own_schema), session.dialect().text(&table.name));
        let query = format!(
            "SELECT trigger_name, event_object_table, action_statement FROM information_schema.triggers
             WHERE event_object_schema = {schema}
               AND (event_object_table = {table} OR LOCATE(LOWER({table}), LOWER(action_statement)) > 0)"
        );
        let trigger = |row: &TextRow| Trigger {
            name: row.text(0),
            table: TableName { schema: own_schema.clone(), name: row.text(1) },
            code: row.text(2),
        };
        Ok(session.run(query).await?.rows.iter().map(trigger).collect())
    }

    /// A privilege that comes from a role is not listed, which errs on the safe side.
    async fn sees_triggers(&self, session: &mut Session, table: &TableName) -> Result<bool> {
        let granted = "privilege_type = 'TRIGGER' AND REPLACE(grantee, '''', '') = CURRENT_USER()";
        let query = format!(
            "SELECT 1 FROM information_schema.user_privileges WHERE {granted}
             UNION SELECT 1 FROM information_schema.schema_privileges WHERE {granted} AND {} LIKE table_schema
             UNION SELECT 1 FROM information_schema.table_privileges WHERE {granted} AND {}",
            session.dialect().text(&table.schema),
            catalog::only(session, table)
        );
        Ok(!session.run(query).await?.rows.is_empty())
    }

    fn has_schemas(&self) -> bool {
        true
    }

    async fn missing_schema(&self, session: &mut Session, schema: &str) -> Result<Option<String>> {
        let query = format!(
            "SELECT schema_name FROM information_schema.schemata WHERE schema_name = {}",
            session.dialect().text(schema)
        );
        let is_missing = session.run(query).await?.rows.iter().all(|row| row.text(0) != schema);
        Ok(is_missing.then(|| format!("CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4;", MYSQL.name(schema))))
    }

    async fn free_name(&self, _: &mut Session, _: &TableName) -> Result<String> {
        Ok(String::new())
    }

    fn incarnation(&self, facts: &Facts, table: &TableName) -> String {
        super::lineage::incarnation(facts, table)
    }

    async fn references(&self, session: &mut Session, tables: &[TableName]) -> Result<Vec<Reference>> {
        let dialect = session.dialect();
        let schemas: BTreeSet<_> = tables.iter().map(|table| &table.schema).chain([&session.facts.schema]).collect();
        let schemas = list(schemas.into_iter().map(|schema| dialect.text(schema)));
        let names = list(tables.iter().map(|table| dialect.text(&table.name)));
        // MariaDB would open every table of the server to look further, as it does for a list of several schemas.
        let nearby = if dialect == MARIADB { format!(" AND table_schema IN ({schemas})") } else { String::new() };
        let condition =
            format!("referenced_table_schema IN ({schemas}) AND referenced_table_name IN ({names}){nearby}");
        let mut links = catalog::links(session, &condition).await?;
        links.retain(|link| tables.contains(&link.parent));
        let reference = |link: catalog::Link| Reference {
            parent: link.parent,
            child: dialect.table(&link.child),
            columns: link.columns,
            may_act_on_delete: true,
        };
        Ok(links.into_iter().map(reference).collect())
    }

    async fn parent_links(&self, session: &mut Session, table: &TableName) -> Result<Vec<ParentLink>> {
        let dialect = session.dialect();
        let query = format!(
            "SELECT unique_constraint_schema, referenced_table_name, update_rule NOT IN ('RESTRICT', 'NO ACTION'),
                    unique_constraint_name = 'PRIMARY'
             FROM information_schema.referential_constraints WHERE constraint_schema = {} AND table_name = {}",
            dialect.text(&table.schema),
            dialect.text(&table.name)
        );
        let link = |row: &TextRow| ParentLink {
            table: dialect.table(&TableName { schema: row.text(0), name: row.text(1) }),
            acts_on_update: row.flag(2),
            is_to_primary_key: row.flag(3),
        };
        Ok(session.run(query).await?.rows.iter().map(link).collect())
    }

    fn default_types(&self, facts: &Facts, table: &TableSpec) -> Result<Vec<String>> {
        defaults::types(facts, table)
    }

    fn fit_row(&self, free: &mut [&mut String], fixed: &[&str]) -> Option<&'static WideRows> {
        (!defaults::fit_row(free, fixed)).then_some(&WIDE_ROWS)
    }

    async fn missing_types(&self, _: &mut Session, _: &TableSpec) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn defines_types_alike(&self, _: &mut Session, _: &TableSpec) -> Result<bool> {
        Ok(true)
    }

    fn alter(&self, names: &Names, _: &Existing, alterations: Vec<Alteration>) -> Vec<String> {
        let statement = |alteration| match alteration {
            Alteration::Statement(statement) => statement,
            Alteration::Retype(column, new_type) => names.alter(&retype(&column, &new_type)),
            Alteration::MakeNullable(column) => names.alter(&make_nullable(&column)),
        };
        alterations.into_iter().map(statement).collect()
    }

    fn create_index(&self, names: &Names, name: &str, columns: &[IndexColumn<'_>]) -> Option<String> {
        let columns: Vec<_> = columns.iter().map(|column| (column.name.clone(), column.declared)).collect();
        Some(format!("CREATE INDEX {} ON {} ({});", MYSQL.name(name), names.quoted, defaults::index_parts(&columns)?))
    }

    fn index_name(&self, _: &Names, name: &str) -> String {
        name.to_owned()
    }

    fn cast_set(&self, dialect: Dialect, set: CastSet) -> &'static [SetRule] {
        casts::rules_of(dialect, set)
    }

    async fn cast_type(&self, session: &mut Session, request: &CastRequest<'_>) -> Result<(String, Option<UserType>)> {
        Ok((casts::type_for(session, request).await?, None))
    }

    async fn define(&self, session: &mut Session, statement: &str) -> Result<()> {
        session.lift_time_limit();
        let too_large = match session.run(statement).await {
            Err(failure) if failure.has_number(&[ROW_TOO_LARGE]) => failure.error,
            outcome => return Ok(outcome.map(drop)?),
        };
        if session.run(ALLOW_WIDE_TABLES).await.is_err() {
            let cause = format!(
                "its rows may be too wide for an InnoDB page ({}), and this user lacks SESSION_VARIABLES_ADMIN to \
                 switch innodb_strict_mode off",
                too_large.cause
            );
            return Err(Error::new(Class::NeedsPerson, cause));
        }
        let outcome = session.run(statement).await;
        session.run("SET innodb_strict_mode = DEFAULT").await?;
        Ok(outcome.map(drop)?)
    }

    async fn complaint(&self, session: &mut Session, reply: &Reply) -> Result<Option<String>> {
        if reply.warnings == 0 {
            return Ok(None);
        }
        let warnings = session.run("SHOW WARNINGS").await?.rows;
        let real = warnings.iter().find(|warning| !HARMLESS_WARNINGS.contains(&warning.text(1).as_str()));
        let unlisted =
            || (warnings.is_empty()).then(|| "the server warned of the row, and max_error_count hides why".to_owned());
        Ok(real.map(|warning| warning.text(2)).or_else(unlisted))
    }
}

/// MySQL takes the default of a TEXT or BLOB column only in brackets.
fn with_default_as_expression(attributes: &str) -> String {
    let Some(start) = attributes.find('\'').filter(|start| attributes[..*start].ends_with(" DEFAULT ")) else {
        return attributes.to_owned();
    };
    // Quotes inside the literal are doubled, so it ends at a space after an even number of them.
    let (before, rest) = attributes.split_at(start);
    let mut spaces = rest.match_indices(' ').map(|(at, _)| at);
    let end = spaces.find(|at| rest[..*at].matches('\'').count() % 2 == 0).unwrap_or(rest.len());
    format!("{before}({}){}", &rest[..end], &rest[end..])
}

/// The definition, less plain indexes and the next automatic number, and the triggers.
fn signature(definition: &str, triggers: &[String]) -> String {
    let lines = definition.lines().filter(|line| !line.starts_with("  KEY ")).map(|line| line.trim_end_matches(','));
    lines
        .flat_map(|line| line.split(' '))
        .filter(|word| !word.starts_with("AUTO_INCREMENT="))
        .chain(triggers.iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(" ")
}

/// What follows `ALTER TABLE name` to give `column` another type.
fn retype(column: &TargetColumn, new_type: &str) -> String {
    let lower = new_type.to_lowercase();
    let (wanted, mut attributes) = (Type::parse(&lower), column.attributes.as_str());
    let is_text = wanted.name.ends_with("char") || wanted.name.ends_with("text");
    if !is_text || lower.contains(" character set ") {
        for clause in [" CHARACTER SET ", " COLLATE "] {
            attributes = attributes
                .strip_prefix(clause)
                .map_or(attributes, |rest| &rest[rest.find(' ').unwrap_or(rest.len())..]);
        }
    }
    let is_long = wanted.long_bytes().is_some();
    let attributes = if is_long { with_default_as_expression(attributes) } else { attributes.to_owned() };
    format!("MODIFY {} {new_type}{attributes}", MYSQL.name(&column.column.name))
}

/// What follows `ALTER TABLE name` to let `column` be NULL.
fn make_nullable(column: &TargetColumn) -> String {
    retype(
        &TargetColumn { attributes: column.attributes.replacen(" NOT NULL", " NULL", 1), ..column.clone() },
        &column.column.declared,
    )
}
