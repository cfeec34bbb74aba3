//! The foreign keys among a group's tables, and those that lead into the group or out of it.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use rowtide_pipeline::{Error, Result};
use rowtide_schemas::TableName;

use crate::sink::table::SqlTable;
use crate::sink::{ParentLink, Reference};
use crate::sql::{Ident, Session};

/// Those that point at the group's tables. Each round reads them once, as one table's cost as much as all.
pub(in crate::sink) struct GroupReferences {
    tables: Vec<TableName>,
    found: Mutex<Option<Vec<Reference>>>,
}

impl GroupReferences {
    pub fn new(tables: Vec<TableName>) -> Self {
        Self { tables, found: Mutex::default() }
    }

    pub fn forget(&self) {
        *self.found.lock() = None;
    }

    pub async fn to(&self, table: &SqlTable, session: &mut Session) -> Result<Vec<Reference>> {
        if self.found.lock().is_none() {
            let found = table.sink.flavor.references(session, &self.tables).await?;
            *self.found.lock() = Some(found);
        }
        Ok(self.found.lock().iter().flatten().filter(|link| link.parent == table.name).cloned().collect())
    }
}

/// Each open table's name in the target, and its foreign keys.
#[derive(Default)]
pub(super) struct Parents(BTreeMap<TableName, (Ident, Vec<ParentLink>)>);

impl Parents {
    /// Refuses a table whose rows could be changed from outside the group, which is `tables`.
    pub fn add(&mut self, table: &SqlTable, links: Vec<ParentLink>, tables: &[Ident]) -> Result<()> {
        if let Some(link) = links.iter().find(|link| cascades(link) && !tables.contains(&link.table)) {
            return Err(Error::needs_person(
                format!("an update of {}, which is not in its group, can cascade into it in the target", link.table),
                "Put the two into one group, or make that foreign key ON UPDATE NO ACTION",
            ));
        }
        self.0.insert(table.spec.name().clone(), (table.mapping.table.clone(), links));
        Ok(())
    }

    pub fn of(&self, table: &TableName, holds: impl Fn(&ParentLink) -> bool) -> Vec<TableName> {
        let links = self.0.get(table).map_or(&[][..], |(_, links)| links);
        let is_parent = |other: &Ident| links.iter().any(|link| link.table == *other && holds(link));
        self.0.iter().filter(|(_, (other, _))| is_parent(other)).map(|(name, _)| name.clone()).collect()
    }

    /// rowtide never updates a primary key, but a cascade can, and then goes on from there.
    pub fn cascading_into(&self, table: &TableName) -> Vec<TableName> {
        let (mut reached, mut todo, mut origins) = (BTreeSet::new(), vec![table.clone()], Vec::new());
        while let Some(table) = todo.pop() {
            if reached.insert(table.clone()) {
                origins.extend(self.of(&table, cascades));
                todo.extend(self.of(&table, |link| link.acts_on_update));
            }
        }
        origins
    }
}

fn cascades(link: &ParentLink) -> bool {
    link.acts_on_update && !link.is_to_primary_key
}
