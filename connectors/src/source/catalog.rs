//! What a source's catalog says beyond each table's `TableInfo`.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_pipeline::Listing;
use rowtide_schemas::TableName;

use super::Encoding;
use crate::sql::CustomOrder;

/// One reading of the catalog.
#[derive(Default)]
pub(crate) struct Catalog {
    pub listing: Listing,
    pub details: CatalogDetails,
}

/// A database's encoding, by name, with its limits if it has any.
pub(crate) type NamedEncoding = (String, Option<Arc<Encoding>>);

#[derive(Clone, Default)]
pub(crate) struct CatalogDetails {
    pub encoding: Option<NamedEncoding>,
    pub tables: HashMap<TableName, Arc<TableDetails>>,
}

/// What decides how a table is read. The default suits an ordinary table.
#[derive(Debug, Default)]
pub(crate) struct TableDetails {
    /// Whether `xmin` may not be read, or means nothing for some of its rows.
    pub hides_writers: bool,
    /// What it is, if a transaction's snapshot does not cover its rows.
    pub outside_snapshots: Option<String>,
    /// Whether other tables inherit from it.
    pub has_children: bool,
    /// By the column's name.
    pub orders: HashMap<String, CustomOrder>,
    /// Columns that the user has no grant for.
    pub unreadable: Vec<String>,
    /// Columns that have a counter of their own.
    pub numbered: Vec<String>,
    /// Columns that can refer to large objects.
    pub large_objects: Vec<String>,
    pub encoding: Option<Arc<Encoding>>,
}
