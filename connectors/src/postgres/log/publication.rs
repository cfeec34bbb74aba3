//! Which tables the log covers, and which may safely be published.
//!
//! The server refuses every UPDATE and DELETE on a published table that has no replica identity. So tables are
//! published one by one, without their children, and only if they have one now and their future partitions will too.

use std::sync::Arc;

use rowtide_pipeline::{Coverage, Result, TableSpec};
use rowtide_schemas::{Column, Kind};

use super::stem;
use crate::postgres::{POSTGRES, catalog};
use crate::source::{LogAccess, untested_key};
use crate::sql::{Session, TextRow};

fn addition(access: LogAccess<'_>, table: &TableSpec) -> String {
    format!("ALTER PUBLICATION {} ADD TABLE ONLY {};", stem(access.pipeline_name), POSTGRES.table(table.name()))
}

fn withdrawal(access: LogAccess<'_>, table: &TableSpec) -> String {
    format!("ALTER PUBLICATION {} DROP TABLE ONLY {};", stem(access.pipeline_name), POSTGRES.table(table.name()))
}

/// What makes the publication anew, unless it sends all that rowtide needs. Widening it could make its tables' updates fail.
pub(super) async fn mending(access: LogAccess<'_>, session: &mut Session) -> Result<Vec<String>> {
    let name = stem(access.pipeline_name);
    let reply = session.run(format!("SELECT {IS_WHOLE} FROM pg_publication p WHERE pubname = '{name}'")).await?;
    let creation = format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true);");
    Ok(match reply.rows.first() {
        None => vec![creation],
        Some(row) if row.flag(0) => Vec::new(),
        Some(_) => vec![format!("DROP PUBLICATION {name};"), creation],
    })
}

const IS_WHOLE: &str = "pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot";

/// How a table stands in the publication.
struct Membership {
    is_published: bool,
    /// A row filter or a column list keeps changes back.
    is_restricted: bool,
    is_whole: bool,
    /// A table that was taken out and put back, or a publication that was altered, has new catalog rows.
    revision: String,
}

async fn membership(access: LogAccess<'_>, session: &mut Session, table: &TableSpec) -> Result<Membership> {
    let query = format!(
        "SELECT puballtables OR r.oid IS NOT NULL, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL,
             {IS_WHOLE}, concat_ws('/', p.oid, p.xmin, r.oid, r.xmin)
         FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = {}::oid WHERE pubname = '{}'",
        POSTGRES.text(table.source.own_id()),
        stem(access.pipeline_name)
    );
    let rows = session.run(query).await?.rows;
    let flag = |at| rows.first().is_some_and(|row| row.flag(at));
    let revision = rows.first().map(|row| row.text(3)).unwrap_or_default();
    Ok(Membership { is_published: flag(0), is_restricted: flag(1), is_whole: flag(2), revision })
}

pub(super) async fn coverage(access: LogAccess<'_>, table: &TableSpec) -> Result<Coverage> {
    let session = &mut access.pool.session().await?;
    if let Some(obstacle) = obstacle(session, table).await? {
        return Ok(obstacle);
    }
    let membership = membership(access, session, table).await?;
    let name = stem(access.pipeline_name);
    Ok(match membership {
        Membership { is_published: false, .. } => {
            Coverage::lacking(&format!("it is not in the publication {name}"), addition(access, table))
        }
        Membership { is_restricted: true, .. } => Coverage::lacking(
            &format!("the publication {name} has a row filter or a column list for it"),
            format!("{} {}", withdrawal(access, table), addition(access, table)),
        ),
        Membership { is_whole: false, .. } => Coverage::lacking(
            &format!("the publication {name} leaves some changes out"),
            "Run what `rowtide schema --for source --capture log` prints",
        ),
        Membership { revision, .. } => {
            let kinds: Vec<_> =
                table.key_columns().map(|column| (&column.source.name, &column.source.declared)).collect();
            let key = xxhash_rust::xxh3::xxh3_64(serde_json::json!(kinds).to_string().as_bytes());
            Coverage::Covered { revision: format!("{}/{revision}/{key:016x}", table.source.id) }
        }
    })
}

/// Why the table must not be published, or would be in vain.
async fn obstacle(session: &mut Session, table: &TableSpec) -> Result<Option<Coverage>> {
    let identity = catalog::names_of("c.oid", "(i.indkey::int2[])[0:i.indnkeyatts - 1]");
    let query = format!(
        "SELECT relkind IN ('r', 'p') AND relpersistence = 'p', relreplident = 'f', {identity}, relreplident = 'd',
             EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
                 AND (relreplident = 'f' OR attnum = ANY (i.indkey))),
             getdatabaseencoding() = 'UTF8', c.oid = {}::oid
         FROM pg_class c LEFT JOIN pg_index i ON indrelid = c.oid AND indisvalid AND indimmediate
             AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)
         WHERE c.oid IN ({})",
        POSTGRES.text(table.source.own_id()),
        catalog::family(&table.source)
    );
    let members = session.run(query).await?.rows;
    let is_identified = |member: &TextRow| {
        let identity: Vec<String> = serde_json::from_str(&member.text(2)).unwrap_or_default();
        // A new partition inherits a primary key, and no other identity.
        let is_inherited = member.flag(3) || !member.flag(6) || !table.source.is_partitioned;
        is_inherited && (member.flag(1) || table.key_names().iter().all(|name| identity.contains(name)))
    };
    let is_utf8 = members.iter().all(|member| member.flag(5));
    let untested = table.key_columns().map(|column| &column.source).find(|column| !is_tested(table, column, is_utf8));
    Ok(if !members.iter().all(|member| member.flag(0)) {
        Some(Coverage::lacking(
            "it, or a partition of it, is not an ordinary logged table",
            "Make it one, or leave it so",
        ))
    } else if !members.iter().all(is_identified) {
        Some(Coverage::lacking(
            "it has no replica identity that holds its key",
            "Give it a primary key that is not deferrable. Until then keep it out of every publication, or updates of it fail",
        ))
    } else if members.iter().any(|member| member.flag(4)) {
        Some(Coverage::lacking(
            "its replica identity has a generated column",
            "Give it a primary key of ordinary columns",
        ))
    } else {
        untested.map(untested_key)
    })
}

/// The log's text is in the database's encoding.
fn is_tested(table: &TableSpec, column: &Column, is_utf8: bool) -> bool {
    let is_enum = || table.source.types.iter().any(|own| own.name == column.declared && !own.labels.is_empty());
    let by_kind = match column.kind {
        Kind::Bool | Kind::Int { .. } | Kind::Uuid | Kind::Bytes => true,
        Kind::Date | Kind::Time { .. } | Kind::Timestamp { .. } => true,
        Kind::Decimal(_) => column.declared.starts_with("numeric"),
        Kind::Text { .. } => is_utf8,
        Kind::Other => is_utf8 && is_enum(),
        _ => false,
    };
    by_kind && (is_utf8 || column.name.is_ascii())
}

pub(super) async fn setup(access: LogAccess<'_>, tables: &[Arc<TableSpec>]) -> Result<Vec<String>> {
    let session = &mut access.pool.session().await?;
    let mut statements = mending(access, session).await?;
    for table in tables {
        if obstacle(session, table).await?.is_some() {
            continue;
        }
        let Membership { is_published, is_restricted, is_whole, .. } = membership(access, session, table).await?;
        statements.extend((is_restricted && is_whole).then(|| withdrawal(access, table)));
        statements.extend((is_restricted || !is_published || !is_whole).then(|| addition(access, table)));
    }
    Ok(statements)
}
