//! What is MySQL's own about a cut-over.

mod catalog;
mod columns;
mod definition;

use std::fmt::Display;

use async_trait::async_trait;
use rowtide_pipeline::Result;
use rowtide_schemas::{Kind, TableName};

use super::{MARIADB, MYSQL, MySql, defaults};
use crate::cutover::{
    ColumnChange, Copied, Counter, CutoverFlavor, Function, IndexDefinition, IndexRole, Manner, Numbered, Plan,
    SchemaDefinition, Sql, TableDefinition, WantedForeignKey, WantedIndex, WantedPart, Way,
};
use crate::sql::{Dialect, Facts, Session, list};

const MANNER: Manner = Manner {
    has_transactional_ddl: false,
    shares_index_names: false,
    shares_constraint_names: true,
    searches_by_collation: true,
};

/// `UUID()` is made from the clock, so it could be guessed where the source's could not.
const RANDOM_UUID: &str = "lower(concat_ws('-', hex(random_bytes(4)), hex(random_bytes(2)), \
    concat('4', substr(hex(random_bytes(2)), 2)), \
    concat(hex(8 + ascii(random_bytes(1)) % 4), substr(hex(random_bytes(2)), 2)), hex(random_bytes(6))))";

#[async_trait]
impl CutoverFlavor for MySql {
    async fn read_table(&self, session: &mut Session, table: &TableName) -> Result<TableDefinition> {
        catalog::read_table(session, table).await
    }

    async fn read_schema(&self, session: &mut Session) -> Result<SchemaDefinition> {
        catalog::read_schema(session).await
    }

    fn grammar(&self) -> Box<dyn sqlparser::dialect::Dialect> {
        Box::new(sqlparser::dialect::MySqlDialect {})
    }

    fn manner(&self) -> &'static Manner {
        &MANNER
    }

    /// The mode keeps zero dates and rows numbered zero through a copy of their table. With its checks on, the server would
    /// copy a table to add a foreign key, so the trial looks for orphans itself.
    fn settings(&self, facts: &Facts, _: bool) -> [Vec<String>; 2] {
        let mode = "STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";
        let before = [
            "SET NAMES utf8mb4;".into(),
            format!("USE {};", MYSQL.name(&facts.schema)),
            "SET @rowtide_mode = @@sql_mode, @rowtide_zone = @@time_zone, @rowtide_checks = @@foreign_key_checks;"
                .into(),
            format!("SET sql_mode = '{mode}', time_zone = '+00:00', foreign_key_checks = 0;"),
        ];
        [
            before.into(),
            vec![
                "SET sql_mode = @rowtide_mode, time_zone = @rowtide_zone, foreign_key_checks = @rowtide_checks;".into(),
            ],
        ]
    }

    fn spell(&self, dialect: Dialect, function: Function<'_>) -> Option<String> {
        Some(match function {
            Function::Now { precision, in_utc: true } => format!("UTC_TIMESTAMP({precision})"),
            Function::Now { precision, .. } => format!("CURRENT_TIMESTAMP({precision})"),
            Function::RandomUuid { .. } => RANDOM_UUID.into(),
            Function::UuidBytes(text) => format!("unhex(replace({text}, '-', ''))"),
            Function::Concatenation(parts) => format!("concat({})", list(parts)),
            Function::IntegerAsText(number) => format!("CAST({number} AS CHAR)"),
            Function::NextValue(name) if dialect == MARIADB => format!("nextval({})", MYSQL.name(name)),
            Function::NextValue(_) => return None,
            Function::Widened(number) => number.into(),
            Function::Differs(column, value) => {
                let name = MYSQL.name(&column.name);
                let bytes = |text: &dyn Display| format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)");
                match column.kind {
                    Kind::Text { .. } => format!("NOT ({} <=> {})", bytes(&name), bytes(&value)),
                    Kind::Decimal(Some(digits)) => format!("NOT ({name} <=> ROUND({value}, {}))", digits.fraction),
                    _ => format!("NOT ({name} <=> ({value}))"),
                }
            }
        })
    }

    fn counter(&self, plan: &mut Plan<'_>, counter: &Counter<'_>) -> Numbered {
        columns::counter(plan, counter)
    }

    fn column(&self, plan: &mut Plan<'_>, table: &Copied, change: &ColumnChange<'_>) {
        columns::change(plan, table, change);
    }

    fn index(&self, table: &Copied, index: &WantedIndex<'_>, replaced: Option<&IndexDefinition>) -> Vec<Way> {
        let drop = replaced.map(|old| format!("DROP INDEX {}, ", MYSQL.name(&old.name))).unwrap_or_default();
        let add = |kind: &str, rest: &str| match kind {
            "PRIMARY" => Way::clause(format!("{drop}ADD PRIMARY KEY {rest}")),
            "" => Way::clause(format!("{drop}ADD KEY {} {rest}", MYSQL.name(&index.name))),
            _ => Way::clause(format!("{drop}ADD {kind} KEY {} {rest}", MYSQL.name(&index.name))),
        };
        let mut ways =
            Vec::from_iter(index.native.and_then(|native| native.split_once(' ')).map(|(kind, rest)| add(kind, rest)));
        if index.parts.is_empty() {
            return ways;
        }
        let as_declared = |part: &WantedPart<'_>| {
            format!(
                "{}{}{}",
                part.sql,
                part.prefix.map(|length| format!("({length})")).unwrap_or_default(),
                part.direction()
            )
        };
        let kind = match index.role {
            IndexRole::Primary => "PRIMARY",
            role if role.is_unique() => "UNIQUE",
            _ => "",
        };
        // Rows whose value is NULL are not compared, so that leaves out those which the condition does.
        let filtered = |value: String| match &index.predicate {
            Some(predicate) => format!("(CASE WHEN {predicate} THEN {value} END)"),
            None => value,
        };
        if !index.role.is_unique() {
            let whole = add(kind, &format!("({})", list(index.parts.iter().map(as_declared))));
            let columns = index
                .parts
                .iter()
                .map(|part| part.column.map(|found| (MYSQL.name(&found.column.name), &*found.column.declared)));
            let by_prefix = columns.collect::<Option<Vec<_>>>().and_then(|columns| defaults::index_parts(&columns));
            let all_rows = |way: Way| {
                if index.predicate.is_some() { way.but("it has no condition here, and covers all rows") } else { way }
            };
            ways.extend(
                [whole].into_iter().chain(by_prefix.map(|parts| add(kind, &format!("({parts})")))).map(all_rows),
            );
            return ways;
        }
        let parts = index
            .parts
            .iter()
            .map(|part| if index.predicate.is_some() { filtered(part.value()) } else { as_declared(part) });
        ways.push(add(kind, &format!("({})", list(parts))));
        // An index entry has 3,072 bytes. A hash compares as a binary collation does.
        let hashed = |part: &WantedPart<'_>| match part
            .column
            .filter(|found| !matches!(found.column.kind, Kind::Text { .. } | Kind::Bytes))
        {
            Some(_) => filtered(part.value()),
            None => format!("(unhex(sha2({}, 256)))", filtered(part.value())),
        };
        if table.dialect == MYSQL {
            let caveat =
                "it is too long for an index, so it is over hashes of the values, and serves no search or foreign key";
            ways.push(add("UNIQUE", &format!("({})", list(index.parts.iter().map(hashed)))).but(caveat));
        }
        ways
    }

    fn rename_index(&self, _: &Copied, from: &str, to: &str) -> Option<Way> {
        (from != to && from != "PRIMARY")
            .then(|| Way::clause(format!("RENAME INDEX {} TO {}", MYSQL.name(from), MYSQL.name(to))))
    }

    fn check(&self, _: &Copied, name: &str, definition: &str) -> [Option<Way>; 2] {
        [Some(Way::clause(format!("ADD CONSTRAINT {} {definition}", MYSQL.name(name)))), None]
    }

    fn foreign_key(&self, _: &Copied, key: &WantedForeignKey<'_>) -> [Option<Way>; 2] {
        let source = key.source;
        let mut lost = Vec::from_iter(
            source.deferral.clone().into_iter().chain(source.matches_fully.then(|| "MATCH FULL".into())),
        );
        let mut actions = String::new();
        for (event, action) in [("DELETE", &source.on_delete), ("UPDATE", &source.on_update)] {
            let can_be_null = key.columns.iter().all(|found| found.column.nullable)
                && (event == "UPDATE" || key.set_columns.is_empty());
            match action.as_str() {
                "NO ACTION" => {}
                "SET DEFAULT" => lost.push(format!("ON {event} {action}")),
                "SET NULL" if !can_be_null => lost.push(format!("ON {event} {action}")),
                _ => actions += &format!(" ON {event} {action}"),
            }
        }
        let columns = list(key.columns.iter().map(|found| MYSQL.name(&found.column.name)));
        let head = format!("ADD CONSTRAINT {} FOREIGN KEY ({columns}) REFERENCES ", MYSQL.name(&key.name));
        let way = Way::of(Sql::Link(head, key.parent.position, format!(" ({}){actions}", key.parent_columns)));
        let way = if lost.is_empty() {
            way
        } else {
            way.but(format!("it is made without {}, which the target cannot have", list(lost)))
        };
        [Some(way.clone()), Some(way)]
    }

    fn comment(&self, _: &Copied, comment: &str) -> Option<Way> {
        Some(Way::clause(format!("COMMENT = {}", MYSQL.text(comment))))
    }

    fn collation(&self, collation: &str) -> Option<Way> {
        Some(Way::clause(format!("DEFAULT {collation}")))
    }
}
