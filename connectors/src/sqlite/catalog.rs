//! Describing a table in the file.

use rowtide_pipeline::{Error, Result};
use rowtide_schemas::Column;

use super::definition::Definition;
use super::{SQLITE, types};
use crate::sink::{Existing, TargetColumn, TargetIndex};
use crate::sql::{Session, TextRow};

/// A row of `sqlite_schema`.
pub(super) struct Object {
    kind: String,
    name: String,
    sql: String,
}

/// The table or view, and then its indexes and triggers. Empty if there is none.
pub(super) async fn objects(session: &mut Session, table: &str) -> Result<Vec<Object>> {
    let query = format!(
        "SELECT type, name, sql FROM sqlite_schema WHERE tbl_name = {} COLLATE NOCASE AND sql IS NOT NULL \
         ORDER BY type IN ('index', 'trigger'), rowid",
        SQLITE.text(table)
    );
    let object = |row: &TextRow| Object { kind: row.text(0), name: row.text(1), sql: row.text(2) };
    Ok(session.run(query).await?.rows.iter().map(object).collect())
}

/// All but the plain indexes, which do not decide how rows are written.
pub(super) fn signature(objects: &[Object]) -> Option<String> {
    let deciding = objects.iter().map(|object| object.sql.as_str()).filter(|sql| !sql.starts_with("CREATE INDEX"));
    (!objects.is_empty()).then(|| deciding.collect::<Vec<_>>().join(";"))
}

/// One column of an index.
struct IndexPart {
    index: String,
    is_unique: bool,
    is_partial: bool,
    is_primary: bool,
    /// `None` for an expression.
    column: Option<String>,
    collation: String,
}

async fn index_parts(session: &mut Session, table: &str) -> Result<Vec<IndexPart>> {
    let query = format!(
        "SELECT i.name, i.\"unique\", i.partial, i.origin = 'pk', part.name, part.coll \
         FROM pragma_index_list({}) i, pragma_index_xinfo(i.name) part WHERE part.key ORDER BY i.seq, part.seqno",
        SQLITE.text(table)
    );
    let part = |row: &TextRow| IndexPart {
        index: row.text(0),
        is_unique: row.flag(1),
        is_partial: row.flag(2),
        is_primary: row.flag(3),
        column: row.optional(4),
        collation: row.text(5),
    };
    Ok(session.run(query).await?.rows.iter().map(part).collect())
}

struct ColumnFacts {
    name: String,
    declared: String,
    is_not_null: bool,
    has_default: bool,
    is_primary: bool,
    is_generated: bool,
    is_strict: bool,
}

async fn column_facts(session: &mut Session, table: &str) -> Result<Vec<ColumnFacts>> {
    let query = format!(
        "SELECT name, type, \"notnull\", dflt_value IS NOT NULL, pk > 0, hidden > 0, \
         (SELECT strict FROM pragma_table_list({0})) FROM pragma_table_xinfo({0}) ORDER BY cid",
        SQLITE.text(table)
    );
    let facts = |row: &TextRow| ColumnFacts {
        name: row.text(0),
        declared: row.text(1),
        is_not_null: row.flag(2),
        has_default: row.flag(3),
        is_primary: row.flag(4),
        is_generated: row.flag(5),
        is_strict: row.flag(6),
    };
    Ok(session.run(query).await?.rows.iter().map(facts).collect())
}

pub(super) async fn inspect(session: &mut Session, table: &str) -> Result<Option<Existing>> {
    require_utf8(session).await?;
    let objects = objects(session, table).await?;
    let (Some(own), Some(signature)) = (objects.first(), signature(&objects)) else { return Ok(None) };
    let parts = index_parts(session, table).await?;
    let columns = column_facts(session, table).await?;
    // An INTEGER PRIMARY KEY is the row's own id. It needs no index, and turns a NULL into the next number.
    let has_key_index = parts.iter().any(|part| part.is_primary);
    let row_id = columns.iter().find(|column| column.is_primary && !has_key_index).map(|column| column.name.clone());
    let definition = Definition::parse(&own.sql);
    let column = |(position, facts): (usize, ColumnFacts)| {
        let ColumnFacts { name, declared, .. } = facts;
        let is_row_id = row_id.as_ref() == Some(&name);
        let (kind, capacity) = types::kind_and_capacity(&declared, facts.is_strict);
        let in_keys = parts.iter().filter(|part| part.is_unique && part.column.as_ref() == Some(&name));
        let mut collations = definition.collation(position).into_iter().chain(in_keys.map(|part| &*part.collation));
        TargetColumn {
            capacity,
            generated: facts.is_generated,
            has_default: facts.has_default || is_row_id,
            set_on_update: false,
            insert_only: false,
            merging_collation: collations
                .find(|collation| !collation.eq_ignore_ascii_case("BINARY"))
                .map(str::to_owned),
            cast: None,
            order: None,
            sequence: None,
            attributes: String::new(),
            column: Column { name: name.clone(), kind, declared, nullable: !facts.is_not_null && !is_row_id, id: None },
        }
    };
    let index = |parts: &[IndexPart]| TargetIndex {
        name: parts[0].index.clone(),
        columns: parts.iter().filter_map(|part| part.column.clone()).collect(),
        unique: parts[0].is_unique,
        plain: parts.iter().all(|part| !part.is_partial && part.column.is_some()),
    };
    let by_row_id =
        row_id.clone().map(|name| TargetIndex { name: "rowid".into(), columns: vec![name], unique: true, plain: true });
    let is_ordinary = own.sql.starts_with("CREATE TABLE");
    let triggers = objects.iter().filter(|object| object.kind == "trigger");
    Ok(Some(Existing {
        columns: columns.into_iter().enumerate().map(column).collect(),
        indexes: parts.chunk_by(|left, right| left.index == right.index).map(index).chain(by_row_id).collect(),
        unsafe_kind: (!is_ordinary).then(|| "a view or a virtual table".into()),
        triggers: triggers.map(|trigger| trigger.name.clone()).collect(),
        definition: objects.iter().map(|object| object.sql.clone()).collect(),
        signature,
        ..Existing::default()
    }))
}

/// In UTF-16, SQLite replaces some characters, and reads the bytes of a cast otherwise.
async fn require_utf8(session: &mut Session) -> Result<()> {
    let encoding = session.run("SELECT encoding FROM pragma_encoding").await?.only_row()?.text(0);
    if encoding == "UTF-8" {
        return Ok(());
    }
    Err(Error::usage(
        format!("{} keeps its text in {encoding}", session.address()),
        "Use a file in UTF-8, or a new one",
    ))
}
