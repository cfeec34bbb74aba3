//! What is PostgreSQL's own about a cut-over. The queries beside this file read definitions as JSON.

mod counters;

use async_trait::async_trait;
use rowtide_pipeline::{Error, Result, VERSION_COLUMN};
use rowtide_schemas::{Kind, TableName};
use serde::de::DeserializeOwned;

use super::{POSTGRES, Postgres};
use crate::cutover::{
    ColumnChange, Copied, Counter, CutoverFlavor, Function, IndexDefinition, IndexRole, Manner, Numbered, Plan,
    SchemaDefinition, Stage, Step, TableDefinition, WantedForeignKey, WantedIndex, Way,
};
use crate::sink::SinkFlavor;
use crate::sql::{Dialect, Facts, Session, list};

const MANNER: Manner = Manner {
    has_transactional_ddl: true,
    shares_index_names: true,
    shares_constraint_names: false,
    searches_by_collation: false,
};

/// The objects in the current schema, but for those of extensions and those that are part of another.
const OWN: &str = "own(class, oid) AS (
    SELECT classid::regclass, objid FROM pg_depend d WHERE refclassid = 'pg_namespace'::regclass
    AND refobjid = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
    AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (d.classid, d.objid)
        AND (deptype = 'e' OR deptype = 'i' AND classid <> 'pg_class'::regclass)))";
const VIEWS: &str =
    "SELECT oid FROM own JOIN pg_class USING (oid) WHERE class = 'pg_class'::regclass AND relkind IN ('v', 'm')";

async fn read<T: DeserializeOwned>(session: &mut Session, given: &str, query: &str) -> Result<T> {
    let attached = include_str!("attached.sql");
    let query =
        format!("SET LOCAL standard_conforming_strings = on; WITH {OWN}, given(oid) AS ({given}),\n{attached}{query}");
    let json = session.run(query).await?.only_row()?.text(0);
    serde_json::from_str(&json).map_err(|why| Error::bug(format!("a definition cannot be read: {why}")))
}

#[async_trait]
impl CutoverFlavor for Postgres {
    async fn read_table(&self, session: &mut Session, table: &TableName) -> Result<TableDefinition> {
        let given = format!(
            "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relname = {}",
            POSTGRES.text(&table.schema),
            POSTGRES.text(&table.name)
        );
        read(session, &given, include_str!("table.sql")).await
    }

    async fn read_schema(&self, session: &mut Session) -> Result<SchemaDefinition> {
        read(session, VIEWS, include_str!("schema.sql")).await
    }

    fn grammar(&self) -> Box<dyn sqlparser::dialect::Dialect> {
        Box::new(sqlparser::dialect::PostgreSqlDialect {})
    }

    fn manner(&self) -> &'static Manner {
        &MANNER
    }

    fn settings(&self, facts: &Facts, is_one_transaction: bool) -> [Vec<String>; 2] {
        let set = if is_one_transaction { "SET LOCAL" } else { "SET" };
        let schema = POSTGRES.name(&facts.schema);
        let settings = [
            format!("{set} client_encoding = 'UTF8';"),
            format!("{set} standard_conforming_strings = on;"),
            // Extensions are usually in `public`.
            format!("{set} search_path = {schema}{};", if facts.schema == "public" { "" } else { ", public" }),
            format!("{set} TimeZone = 'UTC';"),
            format!("{set} IntervalStyle = postgres;"),
            // A function may use a table or a view that comes after it.
            format!("{set} check_function_bodies = off;"),
        ];
        [settings.into(), Vec::new()]
    }

    fn spell(&self, _: Dialect, function: Function<'_>) -> Option<String> {
        Some(match function {
            Function::Now { precision, in_utc: true } => format!("(CURRENT_TIMESTAMP({precision}) AT TIME ZONE 'UTC')"),
            Function::Now { precision, .. } => format!("CURRENT_TIMESTAMP({precision})"),
            Function::RandomUuid { as_text } => format!("gen_random_uuid(){}", if as_text { "::text" } else { "" }),
            Function::UuidBytes(text) => format!("decode(replace({text}, '-', ''), 'hex')"),
            Function::Concatenation(parts) => format!("({})", parts.join(" || ")),
            Function::IntegerAsText(number) => format!("({number})::text"),
            Function::NextValue(name) => format!("nextval({})", POSTGRES.text(&POSTGRES.name(name).to_string())),
            Function::Widened(number) => format!("({number} + 0::bigint)"),
            Function::Differs(column, value) => {
                let name = POSTGRES.name(&column.name);
                format!(
                    "{name}::text COLLATE \"C\" IS DISTINCT FROM ({value})::{}::text COLLATE \"C\"",
                    column.declared
                )
            }
        })
    }

    fn counter(&self, plan: &mut Plan<'_>, counter: &Counter<'_>) -> Numbered {
        counters::carry(plan, counter)
    }

    fn column(&self, plan: &mut Plan<'_>, table: &Copied, change: &ColumnChange<'_>) {
        let (bare, column) = (&change.column.column.name, POSTGRES.name(&change.column.column.name));
        let alter = |what: &str| [table.alter(&format!("ALTER COLUMN {column} {what}"))];
        let mut add = |step| plan.add(table, step);
        if let Some((what, value)) = &change.default {
            add(Step::new(Stage::Tables, what, alter(&format!("SET DEFAULT {value}"))));
        }
        if let Some((generated, rule)) = &change.generated {
            let what = format!("{bare} GENERATED ALWAYS AS ({})", generated.expression);
            // Only PostgreSQL 18 has virtual ones.
            let is_virtual = !generated.is_stored && table.is_of_same_engine();
            let ways = is_virtual.then_some(false).into_iter().chain([true]);
            add(Step::new(
                Stage::Tables,
                what,
                ways.map(|is_stored| generate(table, change, &generated.expression, is_stored)),
            )
            .under(rule.clone()));
        }
        if let Some(rule) = &change.required {
            add(Step::new(Stage::Tables, format!("{bare} NOT NULL"), alter("SET NOT NULL")).under(Some(rule.clone())));
        }
        if change.on_update {
            add(Step::new(Stage::Tables, format!("{bare} ON UPDATE CURRENT_TIMESTAMP"), stamp_updates(table, change)));
        }
        if let Some(comment) = change.comment {
            let statement = format!("COMMENT ON COLUMN {}.{column} IS {};", table.names.quoted, POSTGRES.text(comment));
            add(Step::new(Stage::Tables, format!("the comment on {bare:?}"), [Way::run(statement)]));
        }
    }

    fn index(&self, table: &Copied, index: &WantedIndex<'_>, replaced: Option<&IndexDefinition>) -> Vec<Way> {
        let drop = replaced.map(|old| match old.role {
            IndexRole::Plain | IndexRole::Unique => format!("DROP INDEX IF EXISTS {}; ", POSTGRES.name(&old.name)),
            _ => table.names.alter(&format!("DROP CONSTRAINT IF EXISTS {}", POSTGRES.name(&old.name))) + " ",
        });
        let (drop, name) = (drop.unwrap_or_default(), POSTGRES.name(&index.name));
        let constraint = |definition: &str| {
            Way::run(drop.clone() + &table.names.alter(&format!("ADD CONSTRAINT {name} {definition}")))
        };
        let unique = if index.role.is_unique() { "UNIQUE " } else { "" };
        let create = |definition: &str| {
            Way::run(format!("{drop}CREATE {unique}INDEX {name} ON {} {definition};", table.names.quoted))
        };
        let is_constraint = !matches!(index.role, IndexRole::Plain | IndexRole::Unique);
        if let Some(native) = index.native {
            return vec![if is_constraint { constraint(native) } else { create(native) }];
        }
        let filter = index.predicate.as_ref().map(|predicate| format!(" WHERE {predicate}")).unwrap_or_default();
        let parts = list(index.parts.iter().map(|part| part.value() + part.direction()));
        let is_plain =
            index.parts.iter().all(|part| part.column.is_some() && part.prefix.is_none() && !part.is_descending);
        let key = if index.role == IndexRole::Primary { "PRIMARY KEY" } else { "UNIQUE" };
        // A B-tree refuses a long entry, and a hash index takes one column.
        let by_hash = match &index.parts[..] {
            [] => return Vec::new(),
            [only] if index.role.is_unique() => {
                Some(constraint(&format!("EXCLUDE USING hash ({} WITH =){filter}", only.value())))
            }
            [only] => Some(create(&format!("USING hash ({}){filter}", only.sql))),
            _ => None,
        };
        let by_hash = by_hash.map(|way| way.but("some values are too long for a B-tree, so it is a hash index"));
        let usual = if is_constraint && is_plain && filter.is_empty() {
            constraint(&format!("{key} ({parts})"))
        } else {
            create(&format!("({parts}){filter}"))
        };
        [usual].into_iter().chain(by_hash).collect()
    }

    fn rename_index(&self, _: &Copied, from: &str, to: &str) -> Option<Way> {
        (from != to).then(|| Way::run(format!("ALTER INDEX {} RENAME TO {};", POSTGRES.name(from), POSTGRES.name(to))))
    }

    fn check(&self, table: &Copied, name: &str, definition: &str) -> [Option<Way>; 2] {
        ["", " NOT VALID"]
            .map(|end| Some(table.alter(&format!("ADD CONSTRAINT {} {definition}{end}", POSTGRES.name(name)))))
    }

    fn foreign_key(&self, table: &Copied, key: &WantedForeignKey<'_>) -> [Option<Way>; 2] {
        let source = key.source;
        let definition = format!(
            "ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}){} ON UPDATE {} ON DELETE {}{}{}",
            POSTGRES.name(&key.name),
            list(key.columns.iter().map(|found| POSTGRES.name(&found.column.name))),
            key.parent.names.quoted,
            key.parent_columns,
            if source.matches_fully { " MATCH FULL" } else { "" },
            source.on_update,
            source.on_delete,
            if key.set_columns.is_empty() { String::new() } else { format!(" ({})", key.set_columns) },
            key.deferral.map(|deferral| format!(" {deferral}")).unwrap_or_default(),
        );
        ["", " NOT VALID"].map(|end| Some(table.alter(&format!("{definition}{end}"))))
    }

    fn comment(&self, table: &Copied, comment: &str) -> Option<Way> {
        Some(Way::run(format!("COMMENT ON TABLE {} IS {};", table.names.quoted, POSTGRES.text(comment))))
    }

    fn collation(&self, _: &str) -> Option<Way> {
        None
    }
}

/// The server cannot make an ordinary column a generated one, so it is added again.
fn generate(table: &Copied, change: &ColumnChange<'_>, expression: &str, is_stored: bool) -> Way {
    let column = &change.column.column;
    let name = POSTGRES.name(&column.name);
    let storage = if is_stored { "STORED" } else { "VIRTUAL" };
    let null = if column.nullable { "" } else { " NOT NULL" };
    let way = table.alter(&format!(
        "DROP COLUMN {name}, ADD COLUMN {name} {} GENERATED ALWAYS AS ({expression}) {storage}{null}",
        column.declared
    ));
    let later = table
        .source
        .columns
        .iter()
        .skip_while(|own| table.pair(&own.name).is_none_or(|pair| pair.target.column.name != column.name));
    if later.skip(1).any(|own| own.generated.is_none()) { way.but("it becomes the table's last column") } else { way }
}

/// The trigger stamps a row that changes, unless the statement has changed the stamp itself or is rowtide's own.
fn stamp_updates(table: &Copied, change: &ColumnChange<'_>) -> Option<Way> {
    let column = &change.column.column;
    let Kind::Timestamp { precision, .. } = column.kind else { return None };
    let (name, table_name) = (POSTGRES.name(&column.name), &table.names.quoted);
    let function = POSTGRES.name(&Postgres.legal_name(&format!("{}_{}_on_update", table.names.table, column.name)));
    // `table.sql` knows it again by this name.
    let trigger = POSTGRES.name(&format!("on_update_{}", column.name));
    let ordinary =
        table.existing.columns.iter().map(|found| &found.column.name).filter(|name| !name.starts_with("_rowtide_"));
    let generated = |name: &&String| table.source.column(name).is_some_and(|own| own.generated.is_some());
    // A generated column has no value yet when the trigger runs.
    let unset = list(ordinary.filter(generated).map(|name| POSTGRES.text(name)));
    let row = |row: &str| format!("(to_jsonb({row}) - ARRAY[{unset}]::text[])");
    let body = format!(
        "DECLARE new_row jsonb = {}; old_row jsonb = {}; BEGIN \
         IF NEW.{name} IS NOT DISTINCT FROM OLD.{name} AND new_row <> old_row \
         AND new_row -> '{VERSION_COLUMN}' IS NOT DISTINCT FROM old_row -> '{VERSION_COLUMN}' \
         THEN NEW.{name} = statement_timestamp()::timestamptz({precision}); END IF; RETURN NEW; END",
        row("NEW"),
        row("OLD")
    );
    Some(
        Way::run(format!(
            "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS {}; \
         CREATE TRIGGER {trigger} BEFORE UPDATE ON {table_name} FOR EACH ROW EXECUTE FUNCTION {function}();",
            POSTGRES.text(&body)
        ))
        .but("it is a trigger here, which also overrides an UPDATE that sets the column to its old value"),
    )
}
