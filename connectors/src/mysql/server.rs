//! What a source says of itself: who it is, whether it is a replica, and its time zones.

use rowtide_pipeline::{Finding, Result, SourceInfo};

use super::sample;
use crate::source::{Described, Sight};
use crate::sql::{Dialect, Session, list};

pub(super) async fn describe(session: &mut Session) -> Result<Described> {
    let facts = session.facts.clone();
    let server = if facts.dialect == Dialect::MySql { "@@server_uuid" } else { "@@server_id" };
    // The zone's name may be one that only its host knows, so its offsets through the year stand for it.
    let offset = |months| {
        let then = format!("UTC_TIMESTAMP() + INTERVAL {months} MONTH");
        format!("TIMESTAMPDIFF(MINUTE, {then}, CONVERT_TZ({then}, '+00:00', @@global.time_zone))")
    };
    let about = session.run(format!("SELECT {server}, @@global.read_only, {}", list([0, 3, 6, 9].map(offset)))).await?;
    let about = about.only_row()?;
    let zone = |minutes: i32| {
        format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
    };
    let mut zones: Vec<_> = (2..6).filter_map(|position| about.number(position).ok()).map(zone).collect();
    zones.sort();
    zones.dedup();

    let sight = if about.flag(1) { Sight::Replica } else { sample::sight(session).await? };
    let xa_grant = format!("GRANT XA_RECOVER_ADMIN ON *.* TO {};", facts.grantee);
    let grant = match facts.dialect {
        Dialect::MySql => {
            format!("GRANT SELECT ON performance_schema.metadata_locks TO {}; {xa_grant}", facts.grantee)
        }
        _ => format!("GRANT PROCESS ON *.* TO {};", facts.grantee),
    };
    let blind = match sight {
        Sight::Replica => Some(Finding::warning(
            "the source is read-only, and so probably a replica, which cannot see the primary's open transactions",
            "Read from the primary, or keep `lag` above the longest transaction and grant REPLICATION CLIENT \
             (MariaDB: REPLICA MONITOR), which shows the replica's delay",
        )),
        Sight::Blind => Some(Finding::warning("the source's user may not see open transactions", grant)),
        _ => None,
    };
    // InnoDB's own list keeps a transaction once it is prepared; the list of locks does not.
    let blind_to_prepared = (sight == Sight::Locks { prepared: false }).then(|| {
        Finding::warning(
            "the source's user may not list prepared XA transactions, so one that outlasts the lag is found only \
             by comparison",
            xa_grant,
        )
    });
    let info = SourceInfo {
        product: facts.product.clone(),
        identity: format!("{}/{}", about.text(0), facts.schema),
        default_schema: facts.schema.clone(),
        zones,
        blind,
        blind_to_prepared,
    };
    Ok(Described { info, sight, can_digest: true })
}
