//! The server's settings and the user's rights that reading the log needs.

use rowtide_pipeline::{Class, Error, Finding, Result};

use super::connection;
use super::{publication, slot};
use crate::postgres::POSTGRES;
use crate::source::{LogAccess, hindrance};
use crate::sql::{Pool, TextRow};

const LOGICAL: &str = "ALTER SYSTEM SET wal_level = logical;";
const CAP: &str = "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();";

struct Server(TextRow);

impl Server {
    async fn read(access: LogAccess<'_>) -> Result<Self> {
        let query = "SELECT current_setting('wal_level') = 'logical', pg_is_in_recovery(),
            current_setting('synchronous_standby_names'), current_setting('max_slot_wal_keep_size') = '-1',
            (SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = session_user),
            current_setting('max_replication_slots')::int > (SELECT count(*) FROM pg_replication_slots),
            quote_ident(session_user)";
        access.pool.run(query).await?.rows.pop().map(Self).ok_or_else(|| Error::bug("the server told no settings"))
    }

    fn is_logical(&self) -> bool {
        self.0.flag(0)
    }

    fn is_standby(&self) -> bool {
        self.0.flag(1)
    }

    fn is_uncapped(&self) -> bool {
        self.0.flag(3)
    }

    fn may_replicate(&self) -> bool {
        self.0.flag(4)
    }

    fn has_free_slot(&self) -> bool {
        self.0.flag(5)
    }

    fn grant(&self) -> String {
        format!("ALTER ROLE {} REPLICATION;", self.0.text(6))
    }

    fn standby_names(&self) -> String {
        self.0.text(2)
    }
}

/// Fails if a reader would put the server's commits at risk.
pub(super) async fn require_harmless(pool: &Pool) -> Result<()> {
    let names = pool.run("SHOW synchronous_standby_names").await?.only_row()?.text(0);
    wildcard_standby(&names).map_or(Ok(()), |finding| Err(finding.into_error(Class::NeedsPerson)))
}

/// The server could let a commit return on rowtide's word, with no real standby having it.
fn wildcard_standby(names: &str) -> Option<Finding> {
    names.contains('*').then(|| {
        hindrance(
            "synchronous_standby_names has *, so rowtide's reader of the log would pass for a synchronous standby",
            "Name the standbys in that setting, or leave `capture` at auto",
        )
    })
}

pub(super) async fn review(access: LogAccess<'_>, pipeline: &str) -> Result<Vec<Finding>> {
    let server = Server::read(access).await?;
    if server.is_standby() {
        return Ok(vec![hindrance(
            "the source is a standby, whose log rowtide does not read",
            "Read from the primary",
        )]);
    }
    let name = POSTGRES.text(&slot::name(access, pipeline));
    let slots = format!(
        "SELECT slot_name, slot_name = {name}, pg_size_pretty(pg_current_wal_lsn() - restart_lsn) FROM pg_replication_slots
         WHERE slot_name = {name} OR slot_name LIKE 'rowtide%' AND NOT active AND database = current_database() ORDER BY 1"
    );
    let (own, others): (Vec<_>, Vec<_>) = access.pool.run(slots).await?.rows.into_iter().partition(|slot| slot.flag(1));
    let mending = publication::mending(access, &mut access.pool.session().await?).await?;
    let findings = [
        (!server.is_logical())
            .then(|| hindrance("wal_level is not logical", format!("{LOGICAL} Then restart the server"))),
        try_login(access, &server).await,
        wildcard_standby(&server.standby_names()),
        (own.is_empty() && !server.has_free_slot()).then(|| {
            hindrance("no replication slot is free", "Raise max_replication_slots, or drop a slot that is unused")
        }),
        (!mending.is_empty()).then(|| {
            hindrance(
                "the pipeline's publication is missing, or leaves some changes out",
                format!(
                    "Run what `rowtide schema --for source --capture log` prints, which includes: {}",
                    mending.join(" ")
                ),
            )
        }),
        server.is_uncapped().then(|| {
            Finding::warning(
                "nothing caps the WAL that the slot retains while rowtide is down",
                format!("For example: {CAP}"),
            )
        }),
    ];
    let unread = others.iter().map(|slot| {
        Finding::warning(
            format!("nothing reads another pipeline's slot {}, which retains {} of WAL", slot.text(0), slot.text(2)),
            format!("If that pipeline is gone: {}", slot::removal(&slot.text(0))),
        )
    });
    Ok(findings.into_iter().flatten().chain(unread).collect())
}

/// Only a login shows what pg_hba.conf, a pooler or a hosted server's own roles allow.
async fn try_login(access: LogAccess<'_>, server: &Server) -> Option<Finding> {
    let log_in = async { connection::open(access.pool.address(), "rowtide").await?.run("IDENTIFY_SYSTEM").await };
    let failure = log_in.await.err()?;
    let cause = format!("the replication login fails: {}", failure.error.cause);
    Some(if failure.has_state(&["42501"]) {
        hindrance(cause, server.grant())
    } else if failure.has_state(&["53300"]) {
        Finding::warning(cause, "Raise max_wal_senders")
    } else if failure.error.class == Class::Transient && !failure.has_state(&["08P01"]) {
        Finding::warning(cause, "Check that the server is up")
    } else {
        hindrance(cause, "Connect to the server itself and not to a pooler, and check its pg_hba.conf")
    })
}

/// What needs a restart, or is a matter of judgement, is a comment.
pub(super) async fn setup(access: LogAccess<'_>) -> Result<Vec<String>> {
    let server = Server::read(access).await?;
    let statements = [
        (!server.is_logical()).then(|| format!("-- This needs a restart of the server: {LOGICAL}")),
        server.is_uncapped().then(|| format!("-- Cap the WAL that is kept while rowtide is down, for example: {CAP}")),
        (!server.may_replicate()).then(|| server.grant()),
    ];
    Ok(statements.into_iter().flatten().collect())
}
