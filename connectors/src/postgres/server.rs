//! What a source says of itself: who it is, whether it is a replica, and its time zones.

use rowtide_pipeline::{Finding, Result, SourceInfo};

use super::{sample, zones};
use crate::source::{Described, TransactionVisibility};
use crate::sql::Session;

pub(super) async fn describe(session: &mut Session) -> Result<Described> {
    let reply = session
        .run(
            "SELECT (SELECT system_identifier FROM pg_control_system()) || '/' || oid, pg_is_in_recovery(), \
             pg_encoding_to_char(encoding) = 'UTF8', EXISTS (SELECT FROM pg_subscription WHERE subdbid = pg_database.oid)
             FROM pg_database WHERE datname = current_database()",
        )
        .await?;
    let row = reply.only_row()?;
    let (is_standby, is_subscriber) = (row.flag(1), row.flag(3));
    let visibility = if !is_standby {
        TransactionVisibility::Locks { prepared: true }
    } else if sample::replayed(session).await?.is_some() {
        TransactionVisibility::Replica
    } else {
        TransactionVisibility::Hidden
    };
    let standby = "the source is a standby, which cannot see the primary's open transactions";
    let blind = match visibility {
        TransactionVisibility::Replica => {
            Some(Finding::warning(standby, "Read from the primary, or keep `lag` above the longest transaction"))
        }
        TransactionVisibility::Hidden => Some(Finding::warning(
            format!("{standby}, and does not tell how far it has replayed"),
            "Read from the primary, or keep `lag` above the longest transaction plus the standby's delay",
        )),
        _ if is_subscriber => Some(Finding::warning(
            "the source is a logical replica, which cannot see its publisher's open transactions",
            "Read from the publisher, or keep `lag` above its longest transaction. Drop a subscription that is unused",
        )),
        _ => None,
    };
    let info = SourceInfo {
        product: session.facts.product.clone(),
        identity: row.text(0),
        default_schema: session.facts.schema.clone(),
        zones: zones::zones(session).await?,
        blind,
        blind_to_prepared: None,
    };
    Ok(Described { info, visibility, can_digest: row.flag(2) })
}
