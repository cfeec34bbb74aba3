//! Casts into MySQL and MariaDB.

use rowtide_pipeline::{CastSet, Result};
use rowtide_schemas::Kind;

use super::MYSQL;
use crate::sink::{CastRequest, CastTo, SetRule};
use crate::sql::{Dialect, Session};

/// Both frameworks leave searches that ignore case to the collation.
const VARCHAR: SetRule = SetRule::to("character varying", "case-insensitive");
const TEXT: SetRule = SetRule::to("text", "case-insensitive");
const CITEXT: SetRule = SetRule::to("citext", "case-insensitive");

const DJANGO_ON_MYSQL: &[SetRule] = &[
    SetRule::to("uuid", "char(32)"),
    SetRule::to("interval", "bigint"),
    SetRule::to("inet", "char(39)"),
    VARCHAR,
    TEXT,
    CITEXT,
];

/// Django 5 needs MariaDB's own type, and the versions before it can use that too.
const DJANGO_ON_MARIADB: &[SetRule] = &[
    SetRule::to("uuid", "uuid"),
    SetRule::to("interval", "bigint"),
    SetRule::to("inet", "char(39)"),
    VARCHAR,
    TEXT,
    CITEXT,
];

/// A Rails `string` has no length on PostgreSQL, and 255 here unless it states one.
const STRING: &str = "Rails string";
const RAILS: &[SetRule] = &[SetRule::to("character varying", STRING), TEXT, CITEXT];

pub(super) fn rules_of(dialect: Dialect, set: CastSet) -> &'static [SetRule] {
    match set {
        CastSet::Django if dialect == MYSQL => DJANGO_ON_MYSQL,
        CastSet::Django => DJANGO_ON_MARIADB,
        CastSet::Rails => RAILS,
        // pgloader goes only the other way.
        CastSet::Pgloader => &[],
    }
}

pub(super) async fn type_for(session: &mut Session, request: &CastRequest<'_>) -> Result<String> {
    let dialect = session.dialect();
    Ok(match request.to {
        CastTo::Type("uuid") if dialect != MYSQL && session.facts.version < (10, 7, 0) => "char(32)".into(),
        // A later migration's foreign key needs the collation that its own new column gets.
        CastTo::Type(fixed @ ("char(32)" | "char(39)")) => {
            let (set, collation) = database_characters(session).await?;
            format!("{fixed} CHARACTER SET {set} COLLATE {collation}")
        }
        CastTo::Enum(labels) => {
            format!("enum({})", labels.iter().map(|label| dialect.text(label)).collect::<Vec<_>>().join(","))
        }
        CastTo::CaseInsensitive | CastTo::Type(STRING) => {
            let usual = match (&request.source.kind, request.to) {
                (Kind::Text { length: Some(length), .. }, _) => format!("varchar({length})"),
                (_, CastTo::Type(STRING)) => "varchar(255)".into(),
                _ => "longtext".into(),
            };
            format!("{usual} CHARACTER SET utf8mb4 COLLATE {}", case_insensitive(session).await?)
        }
        CastTo::Type(declared) => declared.to_owned(),
    })
}

/// The database's own collation, if that holds any text and ignores case.
pub(super) async fn case_insensitive(session: &mut Session) -> Result<String> {
    let (set, collation) = database_characters(session).await?;
    let usual = if session.dialect() == MYSQL { "utf8mb4_0900_ai_ci" } else { "utf8mb4_general_ci" };
    Ok(if set == "utf8mb4" && collation.ends_with("_ci") { collation } else { usual.into() })
}

pub(super) async fn database_characters(session: &mut Session) -> Result<(String, String)> {
    let query = "SELECT default_character_set_name, default_collation_name FROM information_schema.schemata \
        WHERE schema_name = DATABASE()";
    let reply = session.run(query).await?;
    Ok((reply.only_row()?.text(0), reply.only_row()?.text(1)))
}
