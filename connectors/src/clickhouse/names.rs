//! The names that a table and its columns have in ClickHouse.

use rowtide_pipeline::{Result, TableSpec, VERSION_COLUMN};
use rowtide_schemas::TableName;

use super::syntax::{self, name, text};
use crate::names::{refuse_reserved_table, require_distinct_columns, shortened};

/// 1 in a tombstone, which `FINAL` hides together with every older version of its row.
pub(super) const DELETED_COLUMN: &str = "_rowtide_deleted";
pub(super) const VIEW_SUFFIX: &str = "_current";
/// A dropped table waits in a file whose name has its database's name, its own and a UUID.
const MOST_FILE_BYTES: usize = 200;

pub(super) struct Names {
    pub place: TableName,
    pub quoted: String,
    /// The constants, then the source's key.
    pub key: Vec<String>,
    /// True of this source's rows.
    pub own_rows: String,
}

impl Names {
    pub fn of(own_database: &str, spec: &TableSpec) -> Result<Self> {
        let constants = || spec.constants.iter().map(|(name, _)| name);
        let targets = spec.columns.iter().map(|column| &column.target).chain(constants());
        require_distinct_columns(spec, [VERSION_COLUMN, DELETED_COLUMN], targets, str::to_owned)?;
        let place = place(own_database, spec);
        refuse_reserved_table(&place.name, &place.name)?;
        let conditions =
            spec.constants.iter().map(|(column, value)| format!(" AND {} = {}", name(column), text(value)));
        Ok(Self {
            quoted: syntax::table(&place),
            place,
            key: constants().chain(spec.key_columns().map(|column| &column.target)).cloned().collect(),
            own_rows: format!("1{}", conditions.collect::<String>()),
        })
    }

    pub fn view(&self) -> TableName {
        TableName { schema: self.place.schema.clone(), name: format!("{}{VIEW_SUFFIX}", self.place.name) }
    }
}

pub(super) fn place(own_database: &str, spec: &TableSpec) -> TableName {
    let schema = spec.target_schema().unwrap_or(own_database).to_owned();
    let room = MOST_FILE_BYTES.saturating_sub(file_bytes(&schema) + VIEW_SUFFIX.len()).max(32);
    TableName { name: shortened(spec.target_name().to_owned(), |name| file_bytes(name) <= room), schema }
}

/// In a file's name, the server spells every other byte with three.
fn file_bytes(name: &str) -> usize {
    name.bytes().map(|byte| if byte.is_ascii_alphanumeric() || byte == b'_' { 1 } else { 3 }).sum()
}
