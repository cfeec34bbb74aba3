//! What is MySQL's own about being a source.

use async_trait::async_trait;
use rowtide_pipeline::{
    ColumnDefault, ConstraintsAndDefaults, DeleteLog, Finding, ForeignKey, Index, Lineage, Observation, Pressure,
    Result, TableInfo, TableSpec, UntrackedChange,
};
use rowtide_schemas::{Column, Kind, Number, TableName};

use super::catalog::{self, Listed};
use super::types::Type;
use super::{MYSQL, MySql, lineage, sample, server};
use crate::source::{Catalog, Described, NamedEncoding, SourceFlavor, TableDetails, enclosed, foreign_key_change};
use crate::sql::{Dialect, Facts, Session, list};

#[async_trait]
impl SourceFlavor for MySql {
    async fn describe(&self, session: &mut Session) -> Result<Described> {
        server::describe(session).await
    }

    fn identity_and_role(&self, facts: &Facts) -> String {
        lineage::identity_and_role(facts)
    }

    async fn lineage(&self, session: &mut Session, catalog: &[TableInfo]) -> Result<Lineage> {
        lineage::lineage(session, catalog).await
    }

    async fn catalog(&self, session: &mut Session, _: Option<NamedEncoding>) -> Result<Catalog> {
        let engine = session.dialect().engine();
        let info = |(name, table): (TableName, catalog::Table)| {
            let indexes = table.indexes.into_iter().filter(|index| !index.columns.is_empty());
            TableInfo {
                name,
                // Nothing that every user may read outlasts an ALTER TABLE.
                id: String::new(),
                engine: engine.into(),
                is_view: table.is_view,
                is_partitioned: false,
                columns: table.columns.into_iter().map(|listed| listed.column).collect(),
                indexes: indexes
                    .map(|index| Index {
                        primary: index.name == "PRIMARY",
                        name: index.name,
                        columns: index.columns,
                        unique: index.unique,
                    })
                    .collect(),
                types: Vec::new(),
            }
        };
        let (tables, locked) = catalog::unlocked_tables(session, catalog::USER_TABLES).await?;
        let mut catalog = Catalog::default();
        for (name, table) in &tables {
            let numbered = table.columns.iter().filter(|listed| listed.extra.contains("auto_increment"));
            let details = TableDetails {
                outside_snapshots: table.lacks_snapshots().then(|| format!("a table of the {} engine", table.engine)),
                numbered: numbered.map(|listed| listed.column.name.clone()).collect(),
                ..TableDetails::default()
            };
            catalog.details.tables.insert(name.clone(), details.into());
        }
        catalog.listing.tables = tables.into_iter().map(info).filter(|table| !table.columns.is_empty()).collect();
        catalog.listing.locked = locked;
        Ok(catalog)
    }

    /// InnoDB carries out a foreign key's action by itself. It fires no trigger, and skips `ON UPDATE CURRENT_TIMESTAMP`.
    async fn untracked_changes(&self, session: &mut Session, table: &TableSpec) -> Result<Vec<UntrackedChange>> {
        Ok(match catalog::actions(session, table.name()).await? {
            Some(keys) => {
                keys.iter().map(|[name, on_delete, on_update]| foreign_key_change(name, on_delete, on_update)).collect()
            }
            None => vec![UntrackedChange {
                cause: "any foreign key, which grants on single columns would hide,".into(),
                deletes: true,
                updates: true,
            }],
        })
    }

    async fn pressure(&self, session: &mut Session) -> Result<Pressure> {
        super::pressure::pressure(session).await
    }

    async fn lock_holders(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        super::locks::holders(session, table).await
    }

    fn column_names(&self, session: &Session, table: &TableName) -> String {
        let only = super::catalog::only(session, table);
        format!("SELECT column_name, NULL FROM information_schema.columns WHERE {only} ORDER BY ordinal_position")
    }

    async fn omissions(&self, session: &mut Session, table: &TableSpec, _: &TableDetails) -> Result<Vec<Finding>> {
        if !catalog::hides_columns(session, table.name()).await? {
            return Ok(Vec::new());
        }
        let visible = list(table.source.columns.iter().map(|column| format!("{:?}", column.name)));
        let (name, grantee) = (session.dialect().table(table.name()), &session.facts.grantee);
        Ok(vec![Finding::warning(
            format!("some columns are not copied, as the source's user may read only these: {visible}"),
            format!("If the others are needed: GRANT SELECT ON {name} TO {grantee};"),
        )])
    }

    async fn type_of(&self, session: &mut Session, table: &TableName, expression: &str) -> Result<Column> {
        let dialect = session.dialect();
        let reply =
            session.run(format!("SELECT {} FROM {} LIMIT 0", enclosed(expression), dialect.table(table))).await?;
        let declared = reply.first_type.unwrap_or_default();
        Ok(Column {
            name: String::new(),
            kind: Type::parse(&declared).kind(dialect),
            declared,
            nullable: true,
            id: None,
        })
    }

    async fn observe(&self, session: &mut Session, described: &Described) -> Result<Observation> {
        sample::observe(session, described.visibility).await
    }

    async fn constraints_and_defaults(
        &self,
        session: &mut Session,
        table: &TableSpec,
    ) -> Result<ConstraintsAndDefaults> {
        let (dialect, only) = (session.dialect(), catalog::only(session, table.name()));
        let (definition, hidden) = match catalog::definition(session, table.name()).await {
            // It takes a grant on the whole table.
            Err(error) if error.is_about_one_table() => (String::new(), true),
            definition => (definition?.unwrap_or_default(), false),
        };
        let foreign_key = |link: catalog::Link| {
            let line = definition
                .split_once(&format!("CONSTRAINT {} FOREIGN KEY", dialect.name(&link.name)))
                .and_then(|(_, rest)| rest.lines().next());
            let actions = line
                .and_then(|line| line.rsplit_once(')'))
                .map_or("", |(_, actions)| actions.trim_matches([' ', ',']))
                .to_owned();
            let (columns, parent_columns) = link.columns.into_iter().unzip();
            ForeignKey { name: link.name, columns, parent: link.parent, parent_columns, actions }
        };
        let columns = catalog::tables(session, &only).await?.remove(table.name()).unwrap_or_default().columns;
        let is_special = |line: &&str| {
            line.starts_with("FULLTEXT")
                || line.starts_with("SPATIAL")
                || [" CHECK (", " ON UPDATE current", " ON UPDATE CURRENT", " GENERATED ALWAYS "]
                    .iter()
                    .any(|mark| line.contains(mark))
        };
        let special = definition
            .lines()
            .map(|line| line.trim_matches([' ', ',']))
            .filter(is_special)
            .filter(|line| !line.contains("CHECK (json_valid("));
        let triggers = catalog::triggers(session, table.name()).await?;
        Ok(ConstraintsAndDefaults {
            foreign_keys: catalog::links(session, &only).await?.into_iter().map(foreign_key).collect(),
            defaults: columns
                .iter()
                .filter_map(|listed| Some((listed.column.name.clone(), column_default(dialect, listed)?)))
                .collect(),
            others: special
                .map(str::to_owned)
                .chain(triggers.iter().map(|trigger| format!("TRIGGER {}", trigger.join(" "))))
                .chain(hidden.then(|| {
                    "any checks, generated columns and foreign-key actions, which the source's user may not see".into()
                }))
                .collect(),
        })
    }

    async fn explain(&self, session: &mut Session, query: &str) -> Result<(String, bool)> {
        // MySQL has a column for partitions before the others, and a setting for the format.
        let (format, at) = if session.dialect() == MYSQL { ("FORMAT=TRADITIONAL ", 4) } else { ("", 3) };
        let reply = session.run(format!("EXPLAIN {format}{query}")).await?;
        let row = reply.only_row()?;
        let plan = row
            .optional(at + 2)
            .map_or_else(|| "a scan of the table".to_owned(), |index| format!("{} of the index {index}", row.text(at)));
        Ok((plan, row.text(at) == "range"))
    }

    async fn keeps_cursor_current(&self, session: &mut Session, table: &TableSpec, cursor: &str) -> Result<bool> {
        let only = catalog::only(session, table.name());
        let columns = catalog::tables(session, &only).await?.remove(table.name()).unwrap_or_default().columns;
        let sets_it = |[_, timing, event, body]: &[String; 4]| {
            timing == "BEFORE" && event == "UPDATE" && body.to_lowercase().contains(&cursor.to_lowercase())
        };
        Ok(columns.iter().any(|listed| listed.column.name == cursor && listed.extra.contains("on update"))
            || catalog::triggers(session, table.name()).await?.iter().any(sets_it))
    }

    fn delete_log(&self, facts: &Facts, table: &TableSpec, log: &TableName) -> Vec<String> {
        let (dialect, stamp) = (facts.dialect, DeleteLog::CURSOR);
        let key: Vec<_> = table.key_columns().map(|column| dialect.name(&column.source.name)).collect();
        let declared =
            table.key_columns().zip(&key).map(|(column, name)| format!("{name} {} NOT NULL", column.source.declared));
        let (source, quoted, columns) = (dialect.table(table.name()), dialect.table(log), list(&key));
        let of = |row| list(key.iter().map(|column| format!("{row}.{column}")));
        let bytes = |row| list(key.iter().map(|column| format!("CAST({row}.{column} AS BINARY)")));
        let if_changed = |row| format!("SELECT {} FROM DUAL WHERE ({}) <> ({})", of(row), bytes("OLD"), bytes("NEW"));
        let trigger = |event: &str, keys: String| {
            let name = dialect.table(&TableName {
                schema: table.name().schema.clone(),
                name: format!("{}_{}", log.name, event.to_lowercase()),
            });
            format!(
                "CREATE TRIGGER {name} AFTER {event} ON {source} FOR EACH ROW INSERT INTO {quoted} ({columns}) {keys};"
            )
        };
        vec![
            format!(
                "CREATE TABLE {quoted} (rowtide_entry bigint AUTO_INCREMENT PRIMARY KEY, {}, \
                 {stamp} timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6), INDEX ({stamp}));",
                list(declared)
            ),
            trigger("DELETE", format!("SELECT {}", of("OLD"))),
            // A changed key is logged in its old and its new form, as the change may leave the stamp alone.
            trigger("UPDATE", format!("{} UNION ALL {}", if_changed("OLD"), if_changed("NEW"))),
        ]
    }
}

/// MariaDB quotes a constant; MySQL marks what is not one.
fn column_default(dialect: Dialect, listed: &Listed) -> Option<ColumnDefault> {
    if listed.extra.contains("auto_increment") {
        return Some(ColumnDefault::Serial);
    }
    let default = listed.default.clone()?;
    if let (Kind::Bits { length }, Some(bits)) = (&listed.column.kind, default.strip_prefix("b'")) {
        return Some(ColumnDefault::Constant(format!("{:0>1$}", bits.trim_end_matches('\''), *length as usize)));
    }
    let quoted =
        default.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).filter(|text| !text.contains('\\'));
    Some(match quoted {
        _ if default.to_lowercase().starts_with("current_timestamp") => ColumnDefault::Now,
        _ if Number::parse(&default).is_some() || dialect == MYSQL && !listed.extra.contains("default_generated") => {
            ColumnDefault::Constant(default)
        }
        Some(text) => ColumnDefault::Constant(text.replace("''", "'")),
        None => ColumnDefault::Expression(default),
    })
}
