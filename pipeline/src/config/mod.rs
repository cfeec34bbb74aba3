//! From what the user asked for, and the source's catalog, to what is done for each table.

mod columns;
mod cursor;
mod inheritance;
mod names;
mod options;
mod plan;
mod select;
mod spec;
mod values;

pub(crate) use columns::leave_out_unreadable;
pub(crate) use inheritance::gather_children;
pub use options::{ColumnOptions, Load, Settings, TableOptions};
pub use plan::plan_table;
pub use select::Selector;
pub use spec::{Cursor, DeleteLog, SpecColumn, TableRules, TableSpec, VERSION_COLUMN, Value};
pub use values::{CursorUnit, Deletes, Every, Indexes, Interval, Misfit, OnError, Paging};
