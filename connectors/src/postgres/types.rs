//! PostgreSQL's types as `Kind`s.

use std::collections::HashMap;

use rowtide_pipeline::{Result, UserType};
use rowtide_schemas::{Digits, Kind};

use super::POSTGRES;
use crate::sql::{CustomOrder, Session, list};

const TYPES: &str = "
    SELECT t.oid, t.typname, t.typnamespace = 'pg_catalog'::regnamespace, t.typtype, t.typbasetype, t.typtypmod,
           CASE WHEN t.typinput = 'array_in'::regproc THEN t.typelem ELSE 0 END, t.typdelim,
           format_type(t.oid, NULL), format_type(t.typbasetype, t.typtypmod), quote_ident(n.nspname),
           (SELECT quote_ident(x.extname) FROM pg_depend d JOIN pg_extension x ON x.oid = d.refobjid
            WHERE t.oid >= 16384 AND d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e'),
           CASE t.typtype
             WHEN 'e' THEN (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
           END,
           CASE t.typtype
             WHEN 'c' THEN (SELECT json_agg(json_build_array(atttypid::bigint, quote_ident(attname) || ' ' ||
                 format_type(atttypid, atttypmod)) ORDER BY attnum)
                            FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
             WHEN 'r' THEN (SELECT json_build_array(json_build_array(rngsubtype::bigint,
                 concat('subtype = ', format_type(rngsubtype, NULL),
                        (SELECT ', collation = ' || oid::regcollation FROM pg_collation
                         WHERE oid = rngcollation AND collname IN ('C', 'POSIX')),
                        ', multirange_type_name = ', format_type(rngmultitypid, NULL))))
                            FROM pg_range WHERE rngtypid = t.oid)
           END,
           scale(0::money::numeric),
           (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid),
           (SELECT quote_ident(mn.nspname) FROM pg_range JOIN pg_type m ON m.oid = rngmultitypid
            JOIN pg_namespace mn ON mn.oid = m.typnamespace WHERE rngtypid = t.oid AND NOT pg_type_is_visible(m.oid)),
           own.operators, own.is_usable, NOT pg_type_is_visible(t.oid)
    FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
    LEFT JOIN LATERAL (
        SELECT json_agg(format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) ORDER BY amopstrategy) operators,
               bool_and(has_schema_privilege(oprnamespace, 'USAGE')) is_usable
        FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod AND amname = 'btree'
        JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
        JOIN pg_operator o ON o.oid = amopopr
        WHERE t.oid >= 16384 AND opcintype = t.oid AND opcdefault
        HAVING bool_or(NOT pg_operator_is_visible(o.oid) OR oprname <> ('{<,<=,=,>=,>}'::name[])[amopstrategy])
    ) own ON true
    WHERE t.oid IN ";

struct Type {
    name: String,
    built_in: bool,
    class: String,
    base: u32,
    base_modifier: i32,
    element: u32,
    delimiter: char,
    spelt: String,
    base_spelt: String,
    /// The schemas outside `search_path` that it, and a range's multirange, are in.
    schemas: Vec<String>,
    extension: Option<String>,
    labels: Vec<String>,
    /// A composite's fields, or a range's subtype.
    parts: Vec<(u32, String)>,
    /// A multirange's.
    range: u32,
    order: Option<CustomOrder>,
}

pub(super) struct Types {
    by_oid: HashMap<u32, Type>,
    money_scale: u32,
}

impl Types {
    /// Loads `oids` and the types that they are built from.
    pub async fn load(session: &mut Session, oids: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut types = Self { by_oid: HashMap::new(), money_scale: 2 };
        let mut wanted: Vec<u32> = oids.into_iter().collect();
        loop {
            wanted.retain(|oid| *oid != 0 && !types.by_oid.contains_key(oid));
            wanted.sort_unstable();
            wanted.dedup();
            if wanted.is_empty() {
                return Ok(types);
            }
            for row in session.run(format!("{TYPES}({})", list(wanted.drain(..)))).await?.rows {
                let found = Type {
                    name: row.text(1),
                    built_in: row.flag(2),
                    class: row.text(3),
                    base: row.number(4)?,
                    base_modifier: row.number(5)?,
                    element: row.number(6)?,
                    delimiter: row.text(7).chars().next().unwrap_or(','),
                    spelt: row.text(8),
                    base_spelt: row.text(9),
                    schemas: row.flag(19).then(|| row.text(10)).into_iter().chain(row.optional(16)).collect(),
                    extension: row.optional(11),
                    labels: serde_json::from_str(&row.text(12)).unwrap_or_default(),
                    parts: serde_json::from_str(&row.text(13)).unwrap_or_default(),
                    range: row.number(15).unwrap_or_default(),
                    order: match serde_json::from_str(&row.text(17)) {
                        Ok(operators) if row.flag(18) => Some(CustomOrder::Operators(operators)),
                        Ok(_) => Some(CustomOrder::Cast("text".into())),
                        Err(_) => None,
                    },
                };
                wanted.extend(found.built_from());
                types.money_scale = row.number(14)?;
                types.by_oid.insert(row.number(0)?, found);
            }
        }
    }

    pub fn kind(&self, oid: u32, modifier: i32) -> Kind {
        let Some(found) = self.by_oid.get(&oid) else { return Kind::Other };
        if found.class == "d" {
            return self.kind(found.base, found.base_modifier);
        }
        if let Some(element) = self.by_oid.get(&found.element) {
            // Within an array these are printed in a form of their own, not their kind's.
            let kind = match self.kind(found.element, modifier) {
                Kind::Array { .. } => Kind::Other,
                _ if self.base_name(found.element) == "money" => Kind::Other,
                kind => kind,
            };
            return Kind::Array { element: Box::new(kind), delimiter: element.delimiter };
        }
        let precision = u8::try_from(modifier).unwrap_or(6);
        let length = u32::try_from(modifier - 4).ok();
        match (found.name.as_str(), found.built_in) {
            ("bool", true) => Kind::Bool,
            ("int2", true) => Kind::Int { bits: 16, unsigned: false },
            ("int4", true) => Kind::Int { bits: 32, unsigned: false },
            ("int8", true) => Kind::Int { bits: 64, unsigned: false },
            ("float4", true) => Kind::Float32,
            ("float8", true) => Kind::Float64,
            ("numeric", true) => Kind::Decimal(length.map(numeric_digits)),
            ("money", true) => Kind::Decimal(Some(Digits { whole: 19 - self.money_scale, fraction: self.money_scale })),
            ("text" | "varchar", true) | ("citext", _) => Kind::Text { length, padded: false },
            ("bpchar", true) => Kind::Text { length, padded: length.is_some() },
            ("bytea", true) => Kind::Bytes,
            ("uuid", true) => Kind::Uuid,
            ("date", true) => Kind::Date,
            ("time", true) => Kind::Time { precision },
            ("timestamp", true) => Kind::Timestamp { precision, zoned: false },
            ("timestamptz", true) => Kind::Timestamp { precision, zoned: true },
            ("json", true) => Kind::Json { verbatim: true },
            ("jsonb", true) => Kind::Json { verbatim: false },
            _ => Kind::Other,
        }
    }

    /// The type's name, or for a domain its base type's.
    pub fn base_name(&self, oid: u32) -> &str {
        self.by_oid
            .get(&oid)
            .map_or("", |found| if found.class == "d" { self.base_name(found.base) } else { &found.name })
    }

    /// How to compare a key of this type, unless the bare operators do.
    pub fn order(&self, oid: u32) -> Option<CustomOrder> {
        let found = self.by_oid.get(&oid)?;
        match self.by_oid.get(&found.base) {
            // An enum's operators do not take a domain over it.
            Some(base) if base.class == "e" => Some(CustomOrder::Cast(base.spelt.clone())),
            Some(_) => self.order(found.base),
            None => found.order.clone(),
        }
    }

    /// Whether the type is `oid`, or is built from it, as the extension type `lo` is.
    pub fn holds_oids(&self, oid: u32) -> bool {
        self.by_oid.get(&oid).is_some_and(|found| {
            found.built_in && found.name == "oid" || found.built_from().any(|part| self.holds_oids(part))
        })
    }

    /// Adds the user-defined types that `oid` needs to `needed`, each after those that it is built from.
    pub fn collect_user_types(&self, oid: u32, needed: &mut Vec<UserType>) {
        let Some(found) = self.by_oid.get(&oid).filter(|found| !found.built_in) else { return };
        let name = &found.spelt;
        let parts = || list(found.parts.iter().map(|(_, part)| part));
        let create = match (&found.extension, found.class.as_str()) {
            _ if found.element != 0 => None,
            (Some(extension), _) => {
                let place = found.schemas.first().map(|schema| format!(" SCHEMA {schema}")).unwrap_or_default();
                Some(format!("CREATE EXTENSION IF NOT EXISTS {extension}{place} CASCADE;"))
            }
            (_, "e") => Some(format!(
                "CREATE TYPE {name} AS ENUM ({});",
                list(found.labels.iter().map(|label| POSTGRES.text(label)))
            )),
            // Like a table's, a domain's checks are the source's business.
            (_, "d") => Some(format!("CREATE DOMAIN {name} AS {};", found.base_spelt)),
            (_, "c") => Some(format!("CREATE TYPE {name} AS ({});", parts())),
            (_, "r") => Some(format!("CREATE TYPE {name} AS RANGE ({});", parts())),
            _ => None,
        };
        found.built_from().for_each(|part| self.collect_user_types(part, needed));
        if let Some(create) = create.filter(|_| needed.iter().all(|known| known.name != *name)) {
            let schemas = found.schemas.iter().map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {schema};"));
            needed.push(UserType {
                name: name.clone(),
                create: schemas.chain([create]).collect(),
                labels: found.labels.clone(),
            });
        }
    }
}

impl Type {
    fn built_from(&self) -> impl Iterator<Item = u32> {
        [self.base, self.element, self.range].into_iter().chain(self.parts.iter().map(|(oid, _)| *oid))
    }
}

/// The scale is eleven bits with a sign, and may exceed the precision.
fn numeric_digits(modifier: u32) -> Digits {
    let precision = (modifier >> 16).cast_signed();
    let scale = ((modifier & 0x7ff) ^ 0x400).cast_signed() - 0x400;
    Digits { whole: (precision - scale).max(0).unsigned_abs(), fraction: scale.max(0).unsigned_abs() }
}
