//! The settings and grants that reading the binary log needs, and the tables that it covers.

use std::collections::HashMap;

use rowtide_pipeline::{Class, Coverage, Finding, Result, Severity, TableSpec};

use super::position::{Place, status_query};
use super::{stream, values};
use crate::mysql::replication::{self, Role};
use crate::mysql::{MYSQL, catalog};
use crate::source::{LogAccess, foreign_key_change, hindrance, untested_key};
use crate::sql::Session;

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', 'gtid_mode',
    'binlog_row_image', 'log_replica_updates', 'log_slave_updates', 'log_bin_compress', 'binlog_transaction_compression',
    'binlog_storage_engine')";

fn grant(session: &Session) -> String {
    format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {};", session.facts.grantee)
}

async fn settings(session: &mut Session) -> Result<Vec<Finding>> {
    let rows = session.run(VARIABLES).await?.rows;
    let variables: HashMap<_, _> = rows.iter().map(|row| (row.text(0).to_lowercase(), row.text(1))).collect();
    let is = |name: &str, value: &str| variables.get(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
    let role = replication::role(session).await?;
    let logs_replicated = is("log_replica_updates", "ON") || is("log_slave_updates", "ON");
    let findings = [
        (!is("log_bin", "ON")).then(|| hindrance("the binary log is off", "Set log_bin in the server's configuration, and restart it")),
        (!is("binlog_format", "ROW")).then(|| {
            hindrance(
                "binlog_format is not ROW, so the log does not name the changed rows",
                "Set binlog_format = ROW in the server's configuration and with SET GLOBAL; sessions that are open keep the old one",
            )
        }),
        (session.dialect() == MYSQL && !is("gtid_mode", "ON")).then(|| {
            hindrance(
                "gtid_mode is not ON, so nothing tells when a logged commit is visible",
                "Switch GTIDs on as MySQL's manual describes. Run with enforce_gtid_consistency = WARN first, as ON refuses some statements",
            )
        }),
        (role == Role::Member).then(|| hindrance("the source is a cluster in which several members take writes", "Leave `capture` at auto")),
        (matches!(role, Role::Replica | Role::ReadOnly) && !logs_replicated).then(|| {
            hindrance("the source is a replica that does not log what it applies", "Set log_slave_updates, or read from the primary")
        }),
        is("binlog_storage_engine", "innodb").then(|| hindrance("the binary log is kept in InnoDB, whose form rowtide does not read", "Leave `capture` at auto")),
        is("log_bin_compress", "ON")
            .then(|| hindrance("log_bin_compress is on, and rowtide cannot read such events", "SET GLOBAL log_bin_compress = OFF;")),
        is("binlog_row_image", "MINIMAL").then(|| {
            Finding::warning(
                "binlog_row_image is MINIMAL, so a change that leaves part of the key out has its table compared",
                "Set binlog_row_image = FULL",
            )
        }),
        is("binlog_transaction_compression", "ON").then(|| {
            Finding::warning(
                "binlog_transaction_compression is on, so each transaction must fit in rowtide's memory",
                "If some change millions of rows, switch it off",
            )
        }),
    ];
    Ok(findings.into_iter().flatten().collect())
}

pub(super) async fn require_settings(session: &mut Session) -> Result<()> {
    let first = settings(session).await?.into_iter().find(|finding| finding.severity == Severity::Error);
    first.map_or(Ok(()), |finding| Err(finding.into_error(Class::NeedsPerson)))
}

pub(super) async fn review(access: LogAccess<'_>) -> Result<Vec<Finding>> {
    let mut session = access.pool.session().await?;
    let (mut findings, grant) = (settings(&mut session).await?, grant(&session));
    let status = session.run_if_allowed(status_query(&session)).await?;
    drop(session);
    let refusal = match status.as_ref().map(|rows| rows.first()) {
        None => Some("the user may not ask where the binary log ends".into()),
        Some(None) => None,
        Some(Some(end)) => match stream::try_login(access, Place::new(end.text(0), end.number(1)?)).await {
            Err(failure) if matches!(failure.error.class, Class::Transient | Class::Refused) => {
                return Err(failure.error);
            }
            outcome => outcome.err().map(|failure| format!("the binary log cannot be read: {}", failure.error.cause)),
        },
    };
    findings.extend(refusal.map(|cause| hindrance(cause, grant)));
    Ok(findings)
}

/// Settings are comments, as a change of them can need a restart, or affect the application.
pub(super) async fn setup(session: &mut Session) -> Result<Vec<String>> {
    let comment = |finding: &Finding| format!("-- {}. {}", finding.message, finding.fix.as_deref().unwrap_or_default());
    Ok(settings(session).await?.iter().map(comment).chain([grant(session)]).collect())
}

pub(super) async fn coverage(session: &mut Session, table: &TableSpec) -> Result<Coverage> {
    let name = table.name();
    if let Some(column) = table.key_columns().map(|column| &column.source).find(|column| !values::is_tested(column)) {
        return Ok(untested_key(column));
    }
    // Without all its columns, their places in a row are unknown.
    let hides_columns = catalog::hides_columns(session, name).await?;
    let Some(keys) = catalog::actions(session, name).await?.filter(|_| !hides_columns) else {
        let grant = format!("GRANT SELECT ON {} TO {};", session.dialect().table(name), session.facts.grantee);
        return Ok(Coverage::lacking("the user may read only some of its columns", grant));
    };
    let mut changes = keys.iter().map(|[name, on_delete, on_update]| foreign_key_change(name, on_delete, on_update));
    if let Some(change) = changes.find(|change| change.deletes || change.updates) {
        let why = format!("what {} does is not logged", change.cause);
        return Ok(Coverage::lacking(&why, "Have the application or a trigger make these changes, or leave it so"));
    }
    let only = catalog::only(session, name);
    let listed = catalog::tables(session, &only).await?.remove(name).unwrap_or_default();
    let is_generated = |listed: &catalog::Listed| {
        listed.extra.contains(" generated") && table.key_names().contains(&listed.column.name)
    };
    let shows_generated_keys = "SHOW VARIABLES LIKE 'show\\_gipk\\_%'";
    let may_hide_key = !table.source.indexes.iter().any(|index| index.primary)
        && session.run(shows_generated_keys).await?.rows.iter().any(|row| row.text(1) == "OFF");
    let status = session.run_if_allowed(status_query(session)).await?.unwrap_or_default();
    let lists =
        |at: usize| status.first().is_some_and(|row| row.text(at).split(',').any(|schema| schema == name.schema));
    let is_filtered = lists(3) || !lists(2) && status.first().is_some_and(|row| !row.text(2).is_empty());
    Ok(if !listed.engine.eq_ignore_ascii_case("InnoDB") {
        Coverage::lacking("it is not an InnoDB table", "Convert it, or leave it so")
    } else if may_hide_key {
        Coverage::lacking(
            "it may have a generated primary key that the server does not show",
            "Set show_gipk_in_create_table_and_information_schema = ON",
        )
    } else if is_filtered {
        Coverage::lacking("its database is not logged", "See binlog_do_db and binlog_ignore_db")
    } else if listed.columns.iter().any(is_generated) {
        Coverage::lacking("its key has a generated column", "Give it a primary key of ordinary columns")
    } else if listed.columns.iter().any(|listed| listed.column_type.contains("mariadb-5.3")) {
        Coverage::lacking("it has a time column in an old format", "Rebuild it with ALTER TABLE ... FORCE")
    } else {
        let place = |name: &String| table.source.columns.iter().enumerate().find(|(_, column)| column.name == *name);
        let key: Vec<_> =
            table.key_names().iter().filter_map(place).map(|(at, column)| (at, &column.declared)).collect();
        let hash = xxhash_rust::xxh3::xxh3_64(serde_json::json!(key).to_string().as_bytes());
        Coverage::Covered { revision: format!("{hash:016x}") }
    })
}
