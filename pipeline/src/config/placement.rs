//! Where a table goes in the target: its name there, and its schema if that is not the target's own.

use rowtide_schemas::TableName;

use super::{Schemas, TableOptions, TableSpec};

/// No name holds it, so it can join a schema and a name in [`TableSpec::target`].
const SEPARATOR: char = '\0';

/// The value for [`TableSpec::target`]. `own_schema` is the target's, if it is known.
pub(crate) fn target_of(origin: &TableName, schemas: Schemas, options: &TableOptions, own_schema: &str) -> String {
    let name = options.target.clone().unwrap_or_else(|| match schemas {
        Schemas::Prefix => format!("{}_{}", origin.schema, origin.name),
        Schemas::Flatten | Schemas::Keep => origin.name.clone(),
    });
    let schema = options.target_schema.as_ref().or((schemas == Schemas::Keep).then_some(&origin.schema));
    match schema.filter(|schema| !schema.is_empty() && *schema != own_schema) {
        Some(schema) => format!("{schema}{SEPARATOR}{name}"),
        None => name,
    }
}

impl TableSpec {
    /// `None` for the schema that the target's URL leads to.
    pub fn target_schema(&self) -> Option<&str> {
        self.target.split_once(SEPARATOR).map(|(schema, _)| schema)
    }

    /// Without its schema.
    pub fn target_name(&self) -> &str {
        self.target.split_once(SEPARATOR).map_or(&self.target, |(_, name)| name)
    }

    /// As a person would write it: `orders`, or `sales.orders`.
    pub fn dotted_target(&self) -> String {
        self.target.replace(SEPARATOR, ".")
    }
}
