//! What was known of both servers when a table was last opened, to notice what has happened to them since.

use std::collections::BTreeSet;

use rowtide_schemas::TableName;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::{SourceInfo, TableInfo};
use crate::config::TableSpec;
use crate::lineage::{Identifies, Incarnation, Lineage, Revision};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub source_run: String,
    pub revision: Option<Revision>,
    /// The oldest other table, and when it was made. While that stands, the database is the same one.
    pub anchor: Option<(TableName, String)>,
    /// Whether open transactions were hidden.
    pub blind: bool,
    /// The default zones that the server has had in this run, if the cursor may be written in them.
    pub zones: Vec<String>,
    pub target: Incarnation,
}

/// How a source with the stored identity relates to the one that the table came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SourceMatch {
    Same,
    /// Either its tables were altered, or the database was made anew.
    Unproven,
    Other,
}

impl Provenance {
    pub(crate) fn of(
        spec: &TableSpec,
        source: &SourceInfo,
        zones: Vec<String>,
        lineage: &Lineage,
        target: Incarnation,
    ) -> Self {
        let name = spec.name();
        let others = lineage.tables.iter().filter(|(other, _)| other.schema == name.schema && *other != name);
        let anchor = (lineage.identifies != Identifies::Database)
            .then(|| others.min_by_key(|(_, revision)| &revision.created))
            .flatten();
        Self {
            source_run: lineage.run.clone(),
            revision: revision_of(&spec.source, lineage),
            anchor: anchor.map(|(name, revision)| (name.clone(), revision.created.clone())),
            blind: source.blind.is_some(),
            zones,
            target,
        }
    }

    /// The zones for a cursor whose zone is a guess. A session keeps the default that it began with, so a former
    /// default counts until the server restarts.
    pub(crate) fn zones_after(stored: Option<&Self>, source: &SourceInfo, lineage: &Lineage) -> Vec<String> {
        let former = stored.filter(|stored| stored.source_run == lineage.run).map_or(&[][..], |stored| &stored.zones);
        let zones: BTreeSet<_> = source.zones.iter().chain(former).cloned().collect();
        zones.into_iter().collect()
    }

    pub(crate) fn source_match(&self, name: &TableName, now: &Lineage) -> SourceMatch {
        let own = self.revision.as_ref().map(|revision| (name, &revision.created));
        let evidence: Vec<_> = own.into_iter().chain(self.anchor.as_ref().map(|(name, at)| (name, at))).collect();
        let stands = |(name, created): &(&TableName, &String)| {
            now.tables.get(name).is_some_and(|revision| revision.created == **created)
        };
        match now.identifies {
            Identifies::Database => SourceMatch::Same,
            _ if evidence.is_empty() || evidence.iter().any(stands) => SourceMatch::Same,
            Identifies::Nothing if now.run != self.source_run => SourceMatch::Other,
            _ => SourceMatch::Unproven,
        }
    }

    /// Whether the source's server and table are as they were.
    pub(crate) fn is_current(&self, table: &TableInfo, now: &Lineage) -> bool {
        self.source_run == now.run && revision_of(table, now).is_none_or(|revision| self.revision == Some(revision))
    }
}

/// Renaming an enum's label changes the rows of a table without touching it.
fn revision_of(table: &TableInfo, lineage: &Lineage) -> Option<Revision> {
    let Revision { created, changed } = lineage.tables.get(&table.name)?;
    let labels = table.types.iter().flat_map(|own| &own.labels);
    let parts: Vec<_> = std::iter::once(changed).chain(labels).map(String::as_str).collect();
    Some(Revision { created: created.clone(), changed: format!("{:016x}", xxh3_64(parts.join("\0").as_bytes())) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(name: &str) -> TableName {
        TableName { schema: "shop".into(), name: name.into() }
    }

    fn source_match(identifies: Identifies, run: &str, [own, anchor]: [&str; 2]) -> SourceMatch {
        let revision = |created: &str| Revision { created: created.into(), changed: String::new() };
        let stored = Provenance {
            source_run: "first".into(),
            revision: Some(revision("2")),
            anchor: Some((name("old"), "1".into())),
            ..Provenance::default()
        };
        let tables = [(name("own"), revision(own)), (name("old"), revision(anchor))].into();
        stored.source_match(&name("own"), &Lineage { run: run.into(), identifies, tables })
    }

    #[test]
    fn one_table_that_stands_proves_the_database() {
        assert_eq!(source_match(Identifies::Nothing, "second", ["2", "9"]), SourceMatch::Same);
        assert_eq!(source_match(Identifies::Nothing, "second", ["9", "1"]), SourceMatch::Same);
    }

    #[test]
    fn without_one_it_depends_on_what_the_identity_proves() {
        assert_eq!(source_match(Identifies::Database, "second", ["9", "9"]), SourceMatch::Same);
        assert_eq!(source_match(Identifies::Server, "second", ["9", "9"]), SourceMatch::Unproven);
        assert_eq!(source_match(Identifies::Nothing, "first", ["9", "9"]), SourceMatch::Unproven);
        assert_eq!(source_match(Identifies::Nothing, "second", ["9", "9"]), SourceMatch::Other);
    }
}
