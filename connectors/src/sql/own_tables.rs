//! The `_rowtide_*` tables. Once they exist, nothing here needs the right to create them.

use std::fmt::Display;

use rowtide_pipeline::{Class, Error, Result};

use super::{Dialect, Session, list};

/// Each table's name and the statement that creates it, given its name and columns.
pub(crate) fn own_tables<const N: usize>(
    dialect: Dialect,
    tables: [(&'static str, impl Display); N],
) -> Vec<(&'static str, String)> {
    let options = dialect.table_options();
    tables.map(|(name, columns)| (name, format!("CREATE TABLE IF NOT EXISTS {name} ({columns}){options};"))).into()
}

/// Those of `names` that exist.
pub(crate) async fn existing(session: &mut Session, names: &[&str]) -> Result<Vec<String>> {
    let dialect = session.dialect();
    let (schema, names) = (dialect.text(&session.facts.schema), list(names.iter().map(|name| dialect.text(name))));
    let query = dialect.existing_tables(&schema, &names);
    Ok(session.run(query).await?.rows.iter().map(|row| row.text(0)).collect())
}

/// Creates the missing ones among `tables`, given by name and statement.
pub(crate) async fn create_missing(session: &mut Session, tables: &[(&str, String)], ddl: bool) -> Result<()> {
    let found = existing(session, &tables.iter().map(|(name, _)| *name).collect::<Vec<_>>()).await?;
    for (name, statement) in tables.iter().filter(|(name, _)| !found.iter().any(|found| found == name)) {
        let next_step = "Have an administrator run what `rowtide schema` prints";
        if !ddl {
            return Err(Error::usage(format!("the table {name} does not exist, and DDL is switched off"), next_step));
        }
        if let Err(failure) = session.run(statement).await {
            // PostgreSQL fails the later of two processes that create one table at once.
            if failure.error.class == Class::Transient || existing(session, &[name]).await?.is_empty() {
                let error = failure.error.about(format!("cannot create {name}"));
                return Err(if error.is_about_one_table() {
                    error.classed(Class::Refused).next(next_step)
                } else {
                    error
                });
            }
        }
    }
    Ok(())
}

/// Seals or opens the pipeline's rows in `claims`. It waits for the writes that are under way, as they lock those rows.
pub(crate) async fn seal(session: &mut Session, claims: &str, pipeline: &str, sealed: bool) -> Result<()> {
    if !existing(session, &[claims]).await?.is_empty() {
        let (pipeline, sealed) = (session.dialect().text(pipeline), u8::from(sealed));
        session.run(format!("UPDATE {claims} SET sealed = {sealed} WHERE pipeline = {pipeline}")).await?;
    }
    Ok(())
}
