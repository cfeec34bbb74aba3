//! Casts into PostgreSQL.

use rowtide_pipeline::{CastSet, UserType};

use super::{POSTGRES, Postgres};
use crate::sink::{CastRequest, CastTo, SetRule, SinkFlavor};
use crate::sql::list;

const INSTANT: &str = "timestamp with time zone";
const TIME: &str = "time without time zone";

/// Django's own types for its fields. It never makes a CHAR but for a UUID or an IP address.
const DJANGO: &[SetRule] = &[
    SetRule::to("tinyint(1)", "boolean"),
    SetRule::to("char(32)", "uuid"),
    SetRule::to("char(39)", "inet"),
    SetRule::to("datetime", INSTANT),
    SetRule::to("time", TIME),
    SetRule::to("json", "jsonb"),
    SetRule::to("smallint unsigned", "smallint"),
    SetRule::to("int unsigned", "integer"),
    SetRule::to("bigint unsigned", "bigint"),
];

const RAILS: &[SetRule] = &[SetRule::to("tinyint(1)", "boolean"), SetRule::to("time", TIME)];

const PGLOADER: &[SetRule] = &[
    SetRule::to("tinyint(1)", "boolean"),
    SetRule::to("bit(1)", "boolean"),
    SetRule::to("datetime", INSTANT).without_zero_dates(),
    SetRule::to("timestamp", INSTANT).without_zero_dates(),
    SetRule::to("date", "date").without_zero_dates(),
    SetRule::to("time", TIME),
    SetRule::to("year", "integer"),
    SetRule::to("enum", "enum"),
];

pub(super) fn rules_of(set: CastSet) -> &'static [SetRule] {
    match set {
        CastSet::Django => DJANGO,
        CastSet::Rails => RAILS,
        CastSet::Pgloader => PGLOADER,
    }
}

pub(super) fn type_for(request: &CastRequest<'_>) -> (String, Option<UserType>) {
    let defined = |name: String, create, labels: &[String]| {
        (name.clone(), Some(UserType { name, create: vec![create], labels: labels.to_vec() }))
    };
    match request.to {
        CastTo::Type(citext) if citext.eq_ignore_ascii_case("citext") => {
            type_for(&CastRequest { to: CastTo::CaseInsensitive, ..*request })
        }
        CastTo::Type(declared) => (declared.to_owned(), None),
        // A collation that ignores case cannot serve LIKE before PostgreSQL 18.
        CastTo::CaseInsensitive => defined("citext".into(), "CREATE EXTENSION IF NOT EXISTS citext;".into(), &[]),
        CastTo::Enum(labels) => {
            let (table, column) = request.root;
            let name = POSTGRES.name(&Postgres.legal_name(&format!("{}_{column}", table.name))).to_string();
            let create =
                format!("CREATE TYPE {name} AS ENUM ({});", list(labels.iter().map(|label| POSTGRES.text(label))));
            defined(name, create, labels)
        }
    }
}
