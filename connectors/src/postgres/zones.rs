//! The time zones that a database's sessions get by default.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use parking_lot::Mutex;
use rowtide_pipeline::{Class, Result, SourceInfo};
use tokio::time::timeout;

use super::login::log_in;
use super::{POSTGRES, PgDriver};
use crate::sql::{Session, Usage, unreachable_server};

const LOG_IN_WITHIN: Duration = Duration::from_secs(10);

/// Each zone, and whether it is set for this user alone. `log_timezone` is what `timezone` was when the cluster was
/// made, and is often the zone of the applications' hosts.
const SETTINGS: &str = "
    SELECT current_setting('log_timezone'), false UNION
    SELECT substr(setting, length('timezone=') + 1), setrole = (SELECT oid FROM pg_roles WHERE rolname = session_user)
    FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE setting ILIKE 'timezone=%'
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))";

const CONFIGURATION: &str = "
    SELECT concat(pg_postmaster_start_time(), (
            SELECT string_agg(s::text, ' ' ORDER BY setdatabase, setrole) FROM pg_db_role_setting s
            WHERE setconfig::text ILIKE '%timezone=%'
              AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))),
        (extract(epoch FROM pg_conf_load_time()) * 1000000)::bigint";

/// Names from the IANA database, offsets east of UTC, and [`SourceInfo::UNKNOWN_ZONE`] if one could not be read.
pub(super) async fn zones(session: &mut Session) -> Result<Vec<String>> {
    let settings = session.run(SETTINGS).await?.rows;
    let mut zones = Vec::new();
    // The user's own setting hides the server's.
    let is_hidden = settings.iter().any(|setting| setting.flag(1));
    let default = if is_hidden { None } else { server_default(session).await? };
    zones.extend(default.is_none().then(|| SourceInfo::UNKNOWN_ZONE.to_owned()));
    for name in settings.iter().map(|setting| setting.text(0)).chain(default) {
        zones.extend(standard_forms(session, name).await?);
    }
    zones.sort();
    zones.dedup();
    Ok(zones)
}

/// What a source's default zone was, and under which configuration.
#[derive(Clone)]
struct Known {
    zone: String,
    /// The server's start, and its settings for databases and roles.
    server: String,
    /// When the configuration files were last read, in microseconds. Sessions differ a little in this.
    loaded: i64,
}

/// Other sessions ask for UTC at login, after which only a superuser can read the server's own setting. So this takes
/// a login that asks for nothing, which is made again only after the configuration has changed.
async fn server_default(session: &mut Session) -> Result<Option<String>> {
    static BY_ADDRESS: Mutex<BTreeMap<String, Known>> = Mutex::new(BTreeMap::new());
    let reply = session.run(CONFIGURATION).await?;
    let server = reply.only_row()?.text(0);
    let loaded = reply.only_row()?.number(1)?;
    let address = session.address().clone();
    let known = BY_ADDRESS.lock().get(&address.to_string()).cloned();
    if known.as_ref().is_some_and(|known| known.server == server && known.loaded >= loaded) {
        return Ok(known.map(|known| known.zone));
    }
    let options = PgDriver::new(&address, Usage::Source)?.options()?;
    let logged_in = timeout(LOG_IN_WITHIN, log_in(&address, &options, &[])).await;
    let zone = match logged_in.map_err(|silence| unreachable_server(&address, &silence))? {
        Ok((mut wire, zone)) => {
            wire.close().await.ok();
            zone
        }
        Err(failure) if failure.code.is_none() && failure.error.class == Class::Transient => return Err(failure.error),
        Err(failure) => {
            tracing::debug!(error = %failure.error, "the login for the default time zone was refused");
            None
        }
    };
    // A server that has no room for one more connection is asked again next time.
    let Some(zone) = zone else { return Ok(known.map(|known| known.zone)) };
    BY_ADDRESS.lock().insert(address.to_string(), Known { zone: zone.clone(), server, loaded });
    Ok(Some(zone))
}

/// PostgreSQL has spellings of its own, in which `+03:00` is west of UTC and `3` is east. So unless this host knows
/// the name, the offsets that the server gives it through the year stand for it. A name that the server refuses stays.
async fn standard_forms(session: &mut Session, name: String) -> Result<Vec<String>> {
    if TimeZone::get(&name).is_ok() {
        return Ok(vec![name]);
    }
    let offsets = format!(
        "SET LOCAL TimeZone = {};
         SELECT DISTINCT to_char(now() + n * interval '1 week', 'TZH:TZM') FROM generate_series(-1, 52) n",
        POSTGRES.text(&name)
    );
    let offsets = session.run_if_allowed(&offsets).await?;
    Ok(offsets.map_or_else(|| vec![name], |rows| rows.iter().map(|row| row.text(0)).collect()))
}
