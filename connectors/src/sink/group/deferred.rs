//! Rows whose foreign keys are checked only once all of them are written.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rowtide_pipeline::{Batch, Purpose, Result, SinkTable};
use rowtide_schemas::Record;

use super::one_statement;
use crate::sink::table::SqlTable;
use crate::sink::{Deferral, Reference};
use crate::sql::{Ident, Pool, Session, all_of};

pub(super) struct Deferred {
    deferral: Deferral,
    pool: Pool,
    /// Those that have had records since the last check.
    tables: Vec<Arc<SqlTable>>,
}

/// A foreign key, with each of the child's columns beside the parent's.
pub(super) struct Link {
    pub child: Ident,
    pub parent: Ident,
    pub columns: Vec<(Ident, Ident)>,
    pub may_act_on_delete: bool,
}

impl Deferred {
    pub fn new(deferral: Deferral, pool: Pool) -> Self {
        Self { deferral, pool, tables: Vec::new() }
    }

    pub async fn write(&mut self, table: Arc<SqlTable>, records: Vec<Record>) -> Result<()> {
        let known = self.tables.iter().position(|other| Arc::ptr_eq(other, &table));
        let number = known.unwrap_or(self.tables.len());
        self.tables.extend(known.is_none().then(|| table.clone()));
        let (off, on) = match self.deferral {
            Deferral::OneStatement => return one_statement::stage(&table, number, known.is_none(), &records).await,
            Deferral::Switch { off, on } => (off, on),
            Deferral::Needless => return Ok(()),
        };
        // After a failure the connection is closed, and its setting goes with it.
        self.pool.run(off).await?;
        table.ignores_foreign_keys.store(true, Ordering::Relaxed);
        table.write(&Batch { records, purpose: Purpose::Retry, replaces: Vec::new() }).await?;
        table.ignores_foreign_keys.store(false, Ordering::Relaxed);
        self.pool.run(on).await.map(drop)
    }

    /// Why the rows cannot stay, if they cannot.
    pub async fn check(&mut self) -> Result<Option<String>> {
        let (tables, session) = (std::mem::take(&mut self.tables), &mut self.pool.session().await?);
        match self.deferral {
            Deferral::OneStatement => one_statement::apply(session, &tables).await,
            Deferral::Switch { .. } => find_orphan(session, &tables).await,
            Deferral::Needless => Ok(None),
        }
    }
}

/// The server has checked nothing, and nothing tells which rows referred to one that is gone. So all rows are looked at.
async fn find_orphan(session: &mut Session, tables: &[Arc<SqlTable>]) -> Result<Option<String>> {
    let mut queries = Vec::new();
    for table in tables {
        let mapping = &table.mapping;
        let to_parents = mapping.parents.iter().map(|link| {
            let own = link.columns.iter().map(|position| mapping.columns[*position].name.clone());
            Link {
                child: mapping.table.clone(),
                parent: link.table.clone(),
                columns: own.zip(link.names.clone()).collect(),
                may_act_on_delete: false,
            }
        });
        let to_parents: Vec<_> = to_parents.collect();
        for Link { child, parent, columns, .. } in to_parents.into_iter().chain(links_to(session, table).await?) {
            let is_set = all_of(columns.iter().map(|(own, _)| format!("c.{own} IS NOT NULL")));
            let matches = all_of(columns.iter().map(|(own, other)| format!("c.{own} = p.{other}")));
            let orphan = format!("{is_set} AND NOT EXISTS (SELECT 1 FROM {parent} p WHERE {matches})");
            let query = (format!("SELECT 1 FROM {child} c WHERE {orphan} LIMIT 1"), child);
            if !queries.contains(&query) {
                queries.push(query);
            }
        }
    }
    for (query, child) in queries {
        if !session.run(query).await?.rows.is_empty() {
            return Ok(Some(format!("a row of {child} would lack the row that it refers to")));
        }
    }
    Ok(None)
}

/// The foreign keys that point at `table`.
pub(super) async fn links_to(session: &mut Session, table: &SqlTable) -> Result<Vec<Link>> {
    let (dialect, parent) = (session.dialect(), &table.mapping.table);
    let references = table.references(session).await?;
    let link = |reference: Reference| Link {
        may_act_on_delete: reference.may_act_on_delete,
        child: reference.child,
        parent: parent.clone(),
        columns: reference.columns.iter().map(|(own, other)| (dialect.name(own), dialect.name(other))).collect(),
    };
    Ok(references.into_iter().map(link).collect())
}
