//! Reads the definitions of a table, and of what else a database has.

use rowtide_pipeline::Result;
use rowtide_schemas::TableName;

use super::definition::parse;
use crate::cutover::{
    ColumnDefinition, IndexDefinition, IndexPart, IndexRole, Numbering, Object, SchemaDefinition, Sequence,
    TableDefinition,
};
use crate::mysql::{MySql, casts, catalog};
use crate::sink::SinkFlavor;
use crate::sql::{Session, words};

const PROGRAM: &str =
    "rowtide does not carry stored programs over; mysqldump --no-data --routines --events prints them";

pub(super) async fn read_table(session: &mut Session, table: &TableName) -> Result<TableDefinition> {
    session.run("SET sql_quote_show_create = 1").await?;
    let mut definition = match catalog::definition(session, table).await {
        Err(error) if error.is_about_one_table() => without_definition(session, table).await?,
        create => parse(table, &create?.unwrap_or_default()),
    };
    let triggers = catalog::triggers(session, table).await?.into_iter();
    definition.objects.extend(triggers.map(|[name, ..]| Object::left(format!("the trigger {name:?}"), PROGRAM)));
    Ok(definition)
}

/// What a user with grants on single columns can see.
async fn without_definition(session: &mut Session, table: &TableName) -> Result<TableDefinition> {
    let found = catalog::tables(session, &catalog::only(session, table)).await?.remove(table).unwrap_or_default();
    let column = |listed: &catalog::Listed| ColumnDefinition {
        name: listed.column.name.clone(),
        is_required: !listed.column.nullable,
        numbering: listed.extra.contains("auto_increment").then_some(Numbering::Counter(None)),
        ..ColumnDefinition::default()
    };
    let indexes = found.indexes.iter().filter(|index| index.plain).map(|index| IndexDefinition {
        name: index.name.clone(),
        role: match (index.name.as_str(), index.unique) {
            ("PRIMARY", _) => IndexRole::Primary,
            (_, true) => IndexRole::Unique,
            _ => IndexRole::Plain,
        },
        parts: index
            .columns
            .iter()
            .map(|name| IndexPart { column: Some(name.clone()), ..IndexPart::default() })
            .collect(),
        columns: index.columns.clone(),
        ..IndexDefinition::default()
    });
    let hidden = "its defaults, checks, generated columns, foreign keys and special indexes".to_owned();
    Ok(TableDefinition {
        columns: found.columns.iter().map(column).collect(),
        indexes: indexes.collect(),
        objects: vec![Object::left(hidden, "the source's user needs SELECT on the whole table to see them")],
        ..TableDefinition::default()
    })
}

pub(super) async fn read_schema(session: &mut Session) -> Result<SchemaDefinition> {
    let (set, collation) = casts::database_characters(session).await?;
    let collation = if set == "utf8mb4" { collation } else { casts::case_insensitive(session).await? };
    let mut schema = SchemaDefinition {
        collation: Some(format!("CHARACTER SET utf8mb4 COLLATE {collation}")),
        ..Default::default()
    };
    let query =
        "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 1";
    let mut any_table = String::new();
    for row in session.run(query).await?.rows.iter().filter(|row| !row.text(0).starts_with("_rowtide_")) {
        let name = TableName { schema: session.facts.schema.clone(), name: row.text(0) };
        let object = match row.text(1).as_str() {
            "SEQUENCE" => {
                schema.sequences.push(sequence(session, name).await?);
                continue;
            }
            "VIEW" => view(session, &name).await?,
            _ => {
                any_table.clone_from(&name.name);
                Object::left(format!("the table {:?}", name.name), "it is not synced")
            }
        };
        schema.objects.push(Object { relation: Some(name.name), ..object });
    }
    let programs =
        "SELECT LOWER(routine_type), routine_name FROM information_schema.routines WHERE routine_schema = DATABASE();
        SELECT 'event', event_name FROM information_schema.events WHERE event_schema = DATABASE()";
    let programs = session.run_if_allowed(programs).await?.unwrap_or_default();
    schema
        .objects
        .extend(programs.iter().map(|row| Object::left(format!("the {} {:?}", row.text(0), row.text(1)), PROGRAM)));
    let any_table = TableName { schema: session.facts.schema.clone(), name: any_table };
    if !MySql.sees_triggers(session, &any_table).await? {
        let why = "the source's user needs TRIGGER, EXECUTE and EVENT to see whether there are any";
        schema.objects.push(Object::left("any triggers, routines and events".into(), why));
    }
    Ok(schema)
}

/// Whoever makes it becomes its definer.
async fn view(session: &mut Session, view: &TableName) -> Result<Object> {
    let (label, name) = (format!("the view {:?}", view.name), session.dialect().name(&view.name));
    let Some(create) =
        session.run_if_allowed(&format!("SHOW CREATE VIEW {name}")).await?.and_then(|rows| rows.first()?.optional(1))
    else {
        let grant =
            format!("GRANT SHOW VIEW ON {}.* TO {};", session.dialect().name(&view.schema), session.facts.grantee);
        return Ok(Object::left(
            label,
            &format!("the source's user may not read it. Run on the source, and finish again: {grant}"),
        ));
    };
    let definer = words(&create).into_iter().find(|word| word.starts_with("DEFINER=")).map(|word| format!(" {word}"));
    let statement = definer.map_or_else(|| create.clone(), |definer| create.replacen(&definer, "", 1));
    Ok(Object {
        label,
        statement: Some(format!("{statement};")),
        undo: Some(format!("DROP VIEW {name}")),
        ..Object::default()
    })
}

async fn sequence(session: &mut Session, name: TableName) -> Result<Sequence> {
    let columns =
        "start_value, increment, minimum_value, maximum_value, cache_size, cycle_option, next_not_cached_value";
    let reply = session.run(format!("SELECT {columns} FROM {}", session.dialect().table(&name))).await?;
    let row = reply.only_row()?;
    Ok(Sequence {
        id: name.to_string(),
        name,
        data_type: "bigint".into(),
        start: row.number(0)?,
        // Zero stands for `auto_increment_increment`.
        increment: Some(row.number(1)?).filter(|increment| *increment != 0).unwrap_or(1),
        least: row.number(2)?,
        greatest: row.number(3)?,
        cache: row.number(4)?,
        cycles: row.flag(5),
        owner: None,
        identity: None,
        next: Some(row.number(6)?),
        grant: String::new(),
    })
}
