//! What a source says of itself: who it is, whether it is a replica, and its time zones.

use rowtide_pipeline::{Finding, Result, SourceInfo};

use super::replication::{self, Role};
use super::{MYSQL, sample};
use crate::source::{Described, TransactionVisibility};
use crate::sql::{Session, list};

pub(super) async fn describe(session: &mut Session) -> Result<Described> {
    let facts = session.facts.clone();
    let server = if facts.dialect == MYSQL { "@@server_uuid" } else { "@@server_id" };
    let server = session.run(format!("SELECT {server}")).await?.only_row()?.text(0);
    let zones = zones(session).await?;
    let role = replication::role(session).await?;
    let visibility = match role {
        Role::Replica | Role::ReadOnly => TransactionVisibility::Replica,
        Role::Primary | Role::Member => sample::visibility(session).await?,
    };
    let xa_grant = format!("GRANT XA_RECOVER_ADMIN ON *.* TO {};", facts.grantee);
    let grant = if facts.dialect == MYSQL {
        format!("GRANT SELECT ON performance_schema.metadata_locks TO {}; {xa_grant}", facts.grantee)
    } else {
        format!("GRANT PROCESS ON *.* TO {};", facts.grantee)
    };
    let on_replica = |what: &str| {
        Finding::warning(
            format!("the source is {what}, which cannot see the primary's open transactions"),
            "Read from the primary, or keep `lag` above the longest transaction and grant REPLICATION CLIENT \
             (MariaDB: REPLICA MONITOR), which shows the replica's delay",
        )
    };
    let blind = match role {
        Role::Replica => Some(on_replica("a replica")),
        Role::ReadOnly => Some(on_replica("read-only, and so probably a replica")),
        Role::Member => Some(Finding::warning(
            "the source is a member of a cluster, and like a replica cannot see the other members' open transactions",
            "Keep `lag` above the longest transaction on any other member",
        )),
        Role::Primary if visibility == TransactionVisibility::Hidden => {
            Some(Finding::warning("the source's user may not see open transactions", grant))
        }
        Role::Primary => None,
    };
    // InnoDB's own list keeps a transaction once it is prepared; the list of locks does not.
    let blind_to_prepared = (visibility == TransactionVisibility::Locks { prepared: false }).then(|| {
        Finding::warning(
            "the source's user may not list prepared XA transactions, so one that outlasts the lag is found only \
             by comparison",
            xa_grant,
        )
    });
    let info = SourceInfo {
        product: facts.product.clone(),
        identity: format!("{server}/{}", facts.schema),
        default_schema: facts.schema.clone(),
        zones,
        blind,
        blind_to_prepared,
    };
    Ok(Described { info, visibility, can_digest: true })
}

/// The default zone's name may be one that only its host knows, so its offsets through the year stand for it.
async fn zones(session: &mut Session) -> Result<Vec<String>> {
    let offset = |months| {
        let then = format!("UTC_TIMESTAMP() + INTERVAL {months} MONTH");
        format!("TIMESTAMPDIFF(MINUTE, {then}, CONVERT_TZ({then}, '+00:00', @@global.time_zone))")
    };
    let reply = session.run(format!("SELECT {}", list((0..12).map(offset)))).await?;
    let offsets = reply.only_row()?;
    let zone = |month| match offsets.number::<i32>(month) {
        Ok(east) => format!("{}{:02}:{:02}", if east < 0 { '-' } else { '+' }, east.abs() / 60, east.abs() % 60),
        Err(_) => SourceInfo::UNKNOWN_ZONE.to_owned(),
    };
    let mut zones: Vec<_> = (0..12).map(zone).collect();
    zones.sort();
    zones.dedup();
    Ok(zones)
}
