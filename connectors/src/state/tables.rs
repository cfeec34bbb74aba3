//! The state's tables.

use crate::sql::{Dialect, own_tables};

/// Each table's name and the statement that creates it. `_rowtide_pipelines` comes last: once it exists, all do.
pub(super) fn definitions(dialect: Dialect) -> Vec<(&'static str, String)> {
    let text = dialect.long_text();
    let of_table = "pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL";
    let count = "BIGINT NOT NULL DEFAULT 0";
    let tables = [
        (
            "_rowtide_workers",
            format!(
                "pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL, \
                 process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals {count}, \
                 backing_off VARCHAR(200), PRIMARY KEY (pipeline, id)"
            ),
        ),
        (
            "_rowtide_tables",
            format!(
                "{of_table}, owner VARCHAR(32), fence {count}, revision {count}, saves {count}, requested {count}, \
                 requested_thorough {count}, state {text} NOT NULL, PRIMARY KEY (pipeline, table_name)"
            ),
        ),
        (
            "_rowtide_ranges",
            format!(
                "{of_table}, number INTEGER NOT NULL, backfill BIGINT NOT NULL, owner VARCHAR(32), fence {count}, \
                 saves {count}, copied {count}, remaining {text}, PRIMARY KEY (pipeline, table_name, number)"
            ),
        ),
        (
            "_rowtide_checkpoints",
            format!(
                "pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL, table_name VARCHAR(300) NOT NULL, \
                 sample {text} NOT NULL, PRIMARY KEY (pipeline, id, table_name)"
            ),
        ),
        (
            "_rowtide_errors",
            format!(
                "{of_table}, key_id VARCHAR(32) NOT NULL, row_key {text} NOT NULL, version BIGINT NOT NULL, \
                 column_name {text}, reason {text} NOT NULL, waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, \
                 last_seen BIGINT NOT NULL, attempts BIGINT NOT NULL, message_partition INTEGER, \
                 message_offset BIGINT, message {text}, PRIMARY KEY (pipeline, table_name, key_id)"
            ),
        ),
        (
            "_rowtide_pipelines",
            format!(
                "pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state {text} NOT NULL, PRIMARY KEY (pipeline)"
            ),
        ),
    ];
    own_tables(dialect, tables)
}
