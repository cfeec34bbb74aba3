//! A table's place in the target, which is its schema and its name there, and how rowtide's own tables spell that.

use rowtide_pipeline::TableSpec;
use rowtide_schemas::TableName;

use super::SqlSink;
use crate::sql::Facts;

/// Begins the label of a table outside the target's own schema. No synced table's name begins so.
pub(crate) const ELSEWHERE: &str = "_rowtide_in ";

impl SqlSink {
    pub(super) fn place(&self, facts: &Facts, table: &TableSpec) -> TableName {
        let legal = |name: &str| {
            let name = self.flavor.legal_table_name(name);
            if facts.folds_table_names { name.to_lowercase() } else { name }
        };
        TableName {
            schema: table.target_schema().map_or_else(|| facts.schema.clone(), legal),
            name: legal(table.target_name()),
        }
    }
}

/// What `_rowtide_targets` and `_rowtide_groups` call the table.
pub(super) fn label(facts: &Facts, TableName { schema, name }: &TableName) -> String {
    let quoted = |part: &str| format!("\"{}\"", part.replace('"', "\"\""));
    if *schema == facts.schema { name.clone() } else { format!("{ELSEWHERE}{}.{}", quoted(schema), quoted(name)) }
}

/// Reads a [`label`] back.
pub(super) fn labelled(facts: &Facts, label: &str) -> TableName {
    let elsewhere = label.strip_prefix(ELSEWHERE).and_then(TableName::parse);
    elsewhere.unwrap_or_else(|| TableName { schema: facts.schema.clone(), name: label.to_owned() })
}
