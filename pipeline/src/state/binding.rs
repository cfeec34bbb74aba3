//! What a stored offset is bound to, so that it is never used for another source, table or selection of rows.

use rowtide_schemas::TableName;
use serde::{Deserialize, Serialize};

use super::provenance::{Provenance, SourceMatch};
use super::scanning::Scanning;
use crate::config::{TableSpec, Value};
use crate::error::{Error, Result};
use crate::lineage::Lineage;
use crate::ports::TargetIdentity;
use crate::waits::Wait;

/// What the offset is good for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub fingerprint: Fingerprint,
    pub source_table: String,
    pub target_table: String,
    pub target_definition: String,
    /// `None` accepts the servers as they are found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    /// The ids of keys that a person has dropped from the error table. Sweeps leave them out until the next comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    #[serde(default, skip_serializing_if = "Scanning::is_unused")]
    pub scanning: Scanning,
    /// As its holder last told it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
}

impl Binding {
    pub(crate) fn new(fingerprint: Fingerprint, spec: &TableSpec, target: &TargetIdentity) -> Self {
        Self {
            fingerprint,
            source_table: spec.source.id.clone(),
            target_table: target.id.clone(),
            target_definition: target.definition.clone(),
            provenance: None,
            dropped: Vec::new(),
            scanning: Scanning::default(),
            wait: None,
        }
    }

    pub(crate) fn source_match(&self, name: &TableName, lineage: &Lineage) -> SourceMatch {
        self.provenance.as_ref().map_or(SourceMatch::Same, |stored| stored.source_match(name, lineage))
    }

    /// Refuses what is surely another source.
    pub(crate) fn admit_lineage(&self, name: &TableName, lineage: &Lineage) -> Result<SourceMatch> {
        match self.source_match(name, lineage) {
            SourceMatch::Other => Err(Error::needs_person(
                "its offset belongs to another source database: the server has restarted or been replaced, and its \
                 tables were made at other times",
                "Check the source URL. After a failover or restore, run `rowtide offsets rebind`; \
                 for a second source, use another --name",
            )),
            source_match => Ok(source_match),
        }
    }
}

/// The parts of an offset's meaning that only a person may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub source: String,
    pub target: String,
    pub key: Vec<String>,
    pub cursor: Option<String>,
    pub cursor_reading: Option<String>,
    pub filter: Option<String>,
    pub soft_delete: Option<String>,
    pub version_column: Option<String>,
    pub constants: Vec<(String, String)>,
}

impl Fingerprint {
    pub(crate) fn of(table: &TableSpec, source_identity: &str) -> Self {
        let cursor = table.cursor.as_ref();
        Self {
            source: source_identity.to_owned(),
            target: table.target.clone(),
            key: table.key_names(),
            cursor: cursor.map(|cursor| cursor.column.name.clone()),
            cursor_reading: cursor
                .and_then(|cursor| cursor.unit.map(|unit| format!("{unit:?}")).or_else(|| cursor.stated_zone.clone())),
            filter: table.filter.clone(),
            soft_delete: table.soft_delete.as_ref().map(|value| match value {
                Value::Column(column) => column.name.clone(),
                Value::Sql(sql) => sql.clone(),
            }),
            version_column: table.version_column.map(|position| table.columns[position].source.name.clone()),
            constants: table.constants.clone(),
        }
    }

    /// Refuses to carry an offset that was stored under `self` over to `now`.
    pub(crate) fn admit(&self, now: &Self) -> Result<()> {
        if self.source != now.source {
            return Err(Error::needs_person(
                format!("its offset belongs to another source database (stored {}, now {})", self.source, now.source),
                "Check the source URL. After a failover or restore, run `rowtide offsets rebind`; \
                 for a second source, use another --name",
            ));
        }
        let parts = |of: &Self| {
            let text = |part: &Option<String>| part.clone().unwrap_or_else(|| "none".into());
            [
                ("target table", of.target.clone()),
                ("key", of.key.join(", ")),
                ("cursor", text(&of.cursor)),
                ("cursor's zone or unit", text(&of.cursor_reading)),
                ("filter", text(&of.filter)),
                ("soft delete", text(&of.soft_delete)),
                ("version column", text(&of.version_column)),
                (
                    "constant",
                    text(
                        &of.constants
                            .iter()
                            .map(|(name, value)| format!("{name} = {value:?}"))
                            .reduce(|all, next| all + ", " + &next),
                    ),
                ),
            ]
        };
        match parts(self).into_iter().zip(parts(now)).find(|(old, new)| old != new) {
            None => Ok(()),
            Some(((part, old), (_, new))) => Err(Error::needs_person(
                // A NUL joins the target's schema and its name.
                format!("the fingerprint of its offset no longer matches: the {part} was {old} and is now {new}")
                    .replace('\0', "."),
                "Change it back, or start over with `rowtide backfill --restart --table NAME`",
            )),
        }
    }
}
