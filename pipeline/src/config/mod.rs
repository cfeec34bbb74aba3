//! From what the user asked for, and the source's catalog, to what is done for each table.

mod casts;
mod columns;
mod cursor;
mod groups;
mod inheritance;
mod key;
mod masks;
mod names;
mod options;
mod placement;
mod plan;
mod select;
mod spec;
mod values;
mod withheld;

pub use casts::{Cast, CastRule, Framework, ZeroDateCast};
pub(crate) use columns::leave_out_unreadable;
pub(crate) use cursor::not_a_cursor;
pub(crate) use inheritance::gather_children;
pub(crate) use key::no_key;
pub use masks::{MaskKey, REDACTED};
pub(crate) use names::{has_words, is_near, same_name};
pub use options::{ColumnOptions, Load, Settings, TableOptions};
pub(crate) use placement::target_of;
pub use plan::plan_table;
pub(crate) use plan::table_options;
pub use select::Selector;
pub use spec::{Cursor, DeleteLog, ROW_KEY_COLUMN, SpecColumn, TableRules, TableSpec, VERSION_COLUMN, Value};
pub use values::{
    Capture, CastSet, CursorUnit, Deletes, Every, Indexes, Interval, Mask, Misfit, OnError, Paging, Schemas, ZeroDates,
};
pub(crate) use withheld::{guard_columns, withheld_names, withholding_findings};
