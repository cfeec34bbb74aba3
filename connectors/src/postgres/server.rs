//! What a source says of itself: who it is, whether it is a replica, and its time zones.

use rowtide_pipeline::{Finding, Result, SourceInfo};

use crate::source::{Described, Sight};
use crate::sql::Session;

pub(super) async fn describe(session: &mut Session) -> Result<Described> {
    let reply = session
        .run(
            "SELECT (SELECT system_identifier FROM pg_control_system()) || '/' || oid, pg_is_in_recovery(), \
             pg_encoding_to_char(encoding) = 'UTF8'
             FROM pg_database WHERE datname = current_database()",
        )
        .await?;
    // The driver overrides TimeZone, so the server's default cannot be read. initdb gives log_timezone the same value.
    let zones = session
        .run(
            "SELECT current_setting('log_timezone') UNION
             SELECT split_part(setting, '=', 2) FROM pg_db_role_setting, unnest(setconfig) setting
             WHERE setting ILIKE 'timezone=%'
             AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))",
        )
        .await?;
    let row = reply.only_row()?;
    let on_replica = || {
        Finding::warning(
            "the source is a standby, which cannot see the primary's open transactions",
            "Read from the primary, or keep `lag` above the longest transaction",
        )
    };
    let info = SourceInfo {
        product: session.facts.product.clone(),
        identity: row.text(0),
        default_schema: session.facts.schema.clone(),
        zones: zones.rows.iter().map(|row| row.text(0)).collect(),
        blind: row.flag(1).then(on_replica),
        blind_to_prepared: None,
    };
    Ok(Described {
        info,
        sight: if row.flag(1) { Sight::Replica } else { Sight::Locks { prepared: true } },
        can_digest: row.flag(2),
    })
}
