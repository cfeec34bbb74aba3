//! Refusing a trigger on one synced table that writes another, as one that keeps a count does.
//!
//! The source has made those changes already, so the target would get them twice. Reading the written rows back does
//! not show that, so the trigger's own code is searched. The functions that it calls are not.

use std::collections::HashMap;

use parking_lot::Mutex;
use rowtide_pipeline::{Error, Result};
use rowtide_schemas::TableName;

use super::SqlSink;
use super::mapping::Names;
use crate::sql::Session;

pub(crate) struct Trigger {
    pub name: String,
    pub table: TableName,
    pub code: String,
}

/// The tables that this process has opened or planned, with the columns that it writes.
#[derive(Default)]
pub(super) struct SyncedTables(Mutex<HashMap<TableName, Vec<String>>>);

/// Of two such tables, this refuses the one that comes second.
pub(super) async fn refuse(sink: &SqlSink, session: &mut Session, names: &Names) -> Result<()> {
    sink.synced.0.lock().insert(names.place.clone(), names.columns.clone());
    let triggers = sink.flavor.triggers_near(session, &names.place).await?;
    let synced = sink.synced.0.lock();
    for trigger in triggers.iter().filter(|trigger| synced.contains_key(&trigger.table)) {
        let code = words(&trigger.code);
        let is_written = |(table, columns): &(&TableName, &Vec<String>)| {
            **table != trigger.table
                && [*table, &trigger.table].contains(&&names.place)
                && writes(&code, &trigger.table.schema, table, columns)
        };
        if let Some((TableName { name: written, .. }, _)) = synced.iter().find(is_written) {
            return Err(Error::needs_person(
                format!(
                    "the target's trigger {:?} on {:?} writes {written:?}, which is synced too, so it would get those \
                     changes twice",
                    trigger.name, trigger.table.name
                ),
                "Drop the trigger until the cut-over, or leave out the table or columns that it writes. If it has \
                 fired, run `rowtide verify --repair`",
            ));
        }
    }
    Ok(())
}

/// In lower case, without quotes or punctuation, and with a space before and after each word. `;` is a word.
fn words(code: &str) -> String {
    let code = code.to_lowercase().replace(';', " ; ");
    let words = code.split(|c: char| !c.is_alphanumeric() && !"_$;".contains(c)).filter(|word| !word.is_empty());
    words.fold(" ".to_owned(), |all, word| all + word + " ")
}

/// Whether `code`, as [`words`] gives it, adds or removes rows of `table`, or updates one of its `columns`.
/// A name without a schema is taken to be in `schema`.
fn writes(code: &str, schema: &str, table: &TableName, columns: &[String]) -> bool {
    let bare = (table.schema == schema).then(|| table.name.clone());
    let spellings: Vec<_> = bare.into_iter().chain([format!("{}.{}", table.schema, table.name)]).collect();
    let statements = |verb: &str| -> Vec<&str> {
        let beginnings = spellings.iter().flat_map(|name| [format!("{verb} {name}"), format!("{verb} only {name}")]);
        let rest = |beginning: String| code.split(&words(&beginning)).skip(1).collect::<Vec<_>>();
        beginnings.flat_map(rest).collect()
    };
    let sets_a_column = |rest: &&str| {
        let statement = words(rest.split(';').next().unwrap_or_default());
        let Some((_, assignments)) = statement.split_once(" set ") else { return false };
        let assignments = words(assignments.split(" where ").next().unwrap_or_default());
        columns.iter().any(|column| assignments.contains(&words(column)))
    };
    let changes_rows = ["insert into", "ignore into", "replace into", "merge into", "delete from"];
    changes_rows.iter().any(|verb| !statements(verb).is_empty()) || statements("update").iter().any(sets_a_column)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writes_posts(code: &str) -> bool {
        writes(
            &words(code),
            "shop",
            &TableName { schema: "shop".into(), name: "Posts".into() },
            &["id".into(), "replies".into()],
        )
    }

    #[test]
    fn a_write_is_found_however_the_table_is_spelt() {
        assert!(writes_posts("BEGIN UPDATE `Posts` SET replies=replies+1 WHERE id = NEW.post; END"));
        assert!(writes_posts("update only shop.\"Posts\" p\n set replies = 0"));
        assert!(writes_posts("INSERT IGNORE INTO posts(id) VALUES (1)"));
        assert!(writes_posts("DELETE FROM posts"));
    }

    #[test]
    fn reads_other_tables_and_the_target_s_own_columns_do_not_count() {
        assert!(!writes_posts("SELECT replies INTO n FROM posts FOR UPDATE"));
        assert!(!writes_posts("INSERT INTO posts_log VALUES (1); INSERT INTO audit.posts VALUES (1)"));
        assert!(!writes_posts("UPDATE posts SET seen = seen + 1 WHERE id = NEW.post; SET replies = 1"));
    }
}
