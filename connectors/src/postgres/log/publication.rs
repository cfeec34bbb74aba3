//! Which tables the log covers, and which may safely be published.
//!
//! The server refuses every UPDATE and DELETE on a published table that has no replica identity. So tables are
//! published one by one, without their children, and only if they have one now and their future partitions will too.

use std::sync::Arc;

use rowtide_pipeline::{Coverage, Result, TableSpec};
use rowtide_schemas::{Column, Kind};

use super::stem;
use crate::postgres::{POSTGRES, catalog};
use crate::source::{LogAccess, hindrance, untested_key};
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
    let (family, membership) = (family(session, table).await?, membership(access, session, table).await?);
    let name = stem(access.pipeline_name);
    let is_since_18 = session.facts.version.0 >= 18;
    let is_broken =
        |member: &&Member| member.is_leaf && (!member.has_identity() || member.has_generated && is_since_18);
    if let Some(broken) = family.iter().find(is_broken).filter(|_| membership.is_published && membership.is_whole) {
        let cause = format!(
            "updates and deletes of {} fail, as it is in the publication {name} and has no usable replica identity",
            broken.name
        );
        return Ok(Coverage::Uncovered(hindrance(cause, withdrawal(access, table))));
    }
    Ok(match membership {
        _ if let Some(obstacle) = obstacle(table, &family) => obstacle,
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
            let key: Vec<_> =
                table.key_columns().map(|column| (&column.source.name, &column.source.declared)).collect();
            let attachments: Vec<_> = family.iter().map(|member| &member.attachment).collect();
            let hash = xxhash_rust::xxh3::xxh3_64(serde_json::json!((key, attachments)).to_string().as_bytes());
            Coverage::Covered { revision: format!("{}/{revision}/{hash:016x}", table.source.id) }
        }
    })
}

/// A table, or one of its partitions.
struct Member {
    name: String,
    is_root: bool,
    is_leaf: bool,
    is_logged: bool,
    /// Its replica identity is the whole row, its primary key, or neither.
    is_full: bool,
    is_default: bool,
    /// The columns of the index that is its replica identity.
    identity: Vec<String>,
    /// In its replica identity.
    has_generated: bool,
    is_utf8: bool,
    /// Changes when it is detached and attached again. Nothing was published of it meanwhile.
    attachment: String,
}

impl Member {
    fn has_identity(&self) -> bool {
        self.is_full || !self.identity.is_empty()
    }
}

async fn family(session: &mut Session, table: &TableSpec) -> Result<Vec<Member>> {
    let identity = catalog::names_of("c.oid", "(i.indkey::int2[])[0:i.indnkeyatts - 1]");
    let query = format!(
        "SELECT c.oid::regclass, c.oid = {}::oid, relkind = 'r', relkind IN ('r', 'p') AND relpersistence = 'p',
             relreplident = 'f', relreplident = 'd', {identity},
             EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
                 AND (relreplident = 'f' OR attnum = ANY (i.indkey))),
             getdatabaseencoding() = 'UTF8', (SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition)
         FROM pg_class c LEFT JOIN pg_index i ON indrelid = c.oid AND indisvalid AND indimmediate
             AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)
         WHERE c.oid IN ({}) ORDER BY c.oid",
        POSTGRES.text(table.source.own_id()),
        catalog::family(&table.source)
    );
    let member = |row: &TextRow| Member {
        name: row.text(0),
        is_root: row.flag(1),
        is_leaf: row.flag(2),
        is_logged: row.flag(3),
        is_full: row.flag(4),
        is_default: row.flag(5),
        identity: serde_json::from_str(&row.text(6)).unwrap_or_default(),
        has_generated: row.flag(7),
        is_utf8: row.flag(8),
        attachment: row.text(9),
    };
    Ok(session.run(query).await?.rows.iter().map(member).collect())
}

/// Why the table must not be published, or would be in vain.
fn obstacle(table: &TableSpec, family: &[Member]) -> Option<Coverage> {
    let is_identified = |member: &Member| {
        // A new partition inherits a primary key, and no other identity.
        let is_inherited = member.is_default || !member.is_root || !table.source.is_partitioned;
        is_inherited && (member.is_full || table.key_names().iter().all(|name| member.identity.contains(name)))
    };
    let is_utf8 = family.iter().all(|member| member.is_utf8);
    let mut key = table.key_columns().map(|column| &column.source);
    let (why, fix) = if let Some(member) = family.iter().find(|member| !member.is_logged) {
        (format!("{} is not an ordinary logged table", member.name), "Make it one, or leave it so")
    } else if let Some(member) = family.iter().find(|member| !is_identified(member)) {
        let fix =
            "It needs a primary key that is not deferrable, and REPLICA IDENTITY DEFAULT. Do not publish it before";
        (format!("{} has no replica identity that holds its key", member.name), fix)
    } else if family.iter().any(|member| member.has_generated) {
        let fix = "It needs a primary key of ordinary columns, and REPLICA IDENTITY DEFAULT";
        ("its replica identity has a generated column".into(), fix)
    } else if !is_utf8 && table.key_columns().any(|column| is_encoded(&column.source)) {
        (
            "its key, or a name in it, is text in another encoding than UTF-8".into(),
            "Key it by integers, or leave it so",
        )
    } else {
        return key.find(|column| !is_tested(table, column)).map(untested_key);
    };
    Some(Coverage::lacking(&why, fix))
}

/// The log's text is in the database's encoding.
fn is_encoded(column: &Column) -> bool {
    matches!(column.kind, Kind::Text { .. } | Kind::Other) || !column.name.is_ascii()
}

fn is_tested(table: &TableSpec, column: &Column) -> bool {
    match column.kind {
        Kind::Bool | Kind::Int { .. } | Kind::Text { .. } | Kind::Uuid | Kind::Bytes => true,
        Kind::Date | Kind::Time { .. } | Kind::Timestamp { .. } => true,
        // Money is printed with a currency sign.
        Kind::Decimal(_) => column.declared.starts_with("numeric"),
        Kind::Other => table.source.types.iter().any(|own| own.name == column.declared && !own.labels.is_empty()),
        _ => false,
    }
}

pub(super) async fn setup(access: LogAccess<'_>, tables: &[Arc<TableSpec>]) -> Result<Vec<String>> {
    let session = &mut access.pool.session().await?;
    let mut statements = mending(access, session).await?;
    for table in tables {
        if obstacle(table, &family(session, table).await?).is_some() {
            continue;
        }
        let Membership { is_published, is_restricted, is_whole, .. } = membership(access, session, table).await?;
        statements.extend((is_restricted && is_whole).then(|| withdrawal(access, table)));
        statements.extend((is_restricted || !is_published || !is_whole).then(|| addition(access, table)));
    }
    Ok(statements)
}
