//! What is PostgreSQL's own about being a source.

use async_trait::async_trait;
use rowtide_pipeline::{
    ColumnDefault, ConstraintsAndDefaults, DeleteLog, Finding, ForeignKey, Lineage, Observation, Pressure, Result,
    TableInfo, TableSpec, UntrackedChange,
};
use rowtide_schemas::{Column, Number, TableName};

use super::types::Types;
use super::{POSTGRES, Postgres, catalog, lineage, sample, server};
use crate::source::{
    Catalog, Described, NamedEncoding, SourceFlavor, TableDetails, TransactionVisibility, enclosed, foreign_key_change,
};
use crate::sql::{Facts, Session, TextRow, list};

#[async_trait]
impl SourceFlavor for Postgres {
    async fn describe(&self, session: &mut Session) -> Result<Described> {
        server::describe(session).await
    }

    fn identity_and_role(&self, _: &Facts) -> String {
        lineage::identity_and_role()
    }

    async fn lineage(&self, session: &mut Session, catalog: &[TableInfo]) -> Result<Lineage> {
        lineage::lineage(session, catalog).await
    }

    async fn catalog(&self, session: &mut Session, known: Option<NamedEncoding>) -> Result<Catalog> {
        catalog::read(session, known).await
    }

    /// A foreign key's action fires triggers here, so it escapes only a stamp or a soft delete that the application sets.
    async fn untracked_changes(&self, session: &mut Session, table: &TableSpec) -> Result<Vec<UntrackedChange>> {
        let keys = session
            .run(format!(
                "SELECT DISTINCT conname, confdeltype, confupdtype FROM pg_constraint WHERE conrelid IN ({})
                 AND contype = 'f' AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')) ORDER BY 1",
                catalog::family(&table.source)
            ))
            .await?
            .rows;
        let is_stamped = match table.cursor.as_ref().filter(|_| !keys.is_empty()) {
            Some(cursor) => self.keeps_cursor_current(session, table, &cursor.column.name).await?,
            None => false,
        };
        let of_keys = keys.iter().map(|row| {
            let change = foreign_key_change(&row.text(0), action(&row.text(1)), action(&row.text(2)));
            UntrackedChange {
                deletes: change.deletes && table.delete_log.is_none(),
                updates: change.updates && !is_stamped,
                ..change
            }
        });
        // A parent's row triggers do not fire for the rows of its children.
        let of_children = (table.source.gathers_children() && table.delete_log.is_some()).then(|| UntrackedChange {
            cause: "a statement on a table that inherits from it".into(),
            deletes: true,
            updates: false,
        });
        Ok(of_keys.chain(of_children).collect())
    }

    async fn pressure(&self, session: &mut Session) -> Result<Pressure> {
        super::pressure::pressure(session).await
    }

    async fn lock_holders(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        super::locks::holders(session, table).await
    }

    fn column_names(&self, _: &Session, table: &TableName) -> String {
        format!(
            "SELECT attname, attrelid FROM pg_attribute
             WHERE attrelid = to_regclass({}) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            POSTGRES.text(&POSTGRES.table(table).to_string())
        )
    }

    async fn omissions(
        &self,
        session: &mut Session,
        table: &TableSpec,
        details: &TableDetails,
    ) -> Result<Vec<Finding>> {
        let mut findings = columns_of_children(session, table).await?;
        findings.extend(details.large_objects.iter().filter(|name| table.position_of(name).is_some()).map(|name| {
            Finding::warning(
                format!("the column {name:?} is copied as a number; large objects that it refers to are not copied"),
                format!(
                    "Copy them with `pg_dump --large-objects`, or into a computed column with `sql = {:?}`",
                    format!("lo_get({})", POSTGRES.name(name))
                ),
            )
        }));
        Ok(findings)
    }

    async fn type_of(&self, session: &mut Session, table: &TableName, expression: &str) -> Result<Column> {
        let value = format!("pg_typeof((SELECT {} FROM {} LIMIT 0))", enclosed(expression), POSTGRES.table(table));
        let reply = session.run(format!("SELECT {value}::oid, {value}::text")).await?;
        let (oid, declared) = (reply.only_row()?.number(0)?, reply.only_row()?.text(1));
        let declared = if declared == "character" { "bpchar".into() } else { declared };
        Ok(Column {
            name: String::new(),
            kind: Types::load(session, [oid]).await?.kind(oid, -1),
            declared,
            nullable: true,
            id: None,
        })
    }

    async fn observe(&self, session: &mut Session, described: &Described) -> Result<Observation> {
        sample::observe(session, described.visibility == TransactionVisibility::Replica).await
    }

    async fn constraints_and_defaults(
        &self,
        session: &mut Session,
        table: &TableSpec,
    ) -> Result<ConstraintsAndDefaults> {
        let oid = POSTGRES.text(table.source.own_id());
        let foreign_keys = session
            .run(format!(
                "SELECT conname, {}, n.nspname, p.relname, {}, confdeltype, confupdtype
                 FROM pg_constraint JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace n ON n.oid = p.relnamespace
                 WHERE conrelid = {oid} AND contype = 'f' AND conparentid = 0 ORDER BY 1",
                catalog::names_of("conrelid", "conkey"),
                catalog::names_of("confrelid", "confkey"),
            ))
            .await?;
        let defaults = session
            .run(format!(
                "SELECT attname, attidentity <> '', pg_get_expr(adbin, adrelid), attgenerated <> '' FROM pg_attribute
                 LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
                 WHERE attrelid = {oid} AND NOT attisdropped AND (atthasdef OR attidentity <> '') ORDER BY attnum"
            ))
            .await?;
        let others = session
            .run(format!(
                "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {oid} AND contype IN ('c', 'x')
                 UNION ALL
                 SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = {oid} AND NOT tgisinternal UNION ALL
                 SELECT pg_get_indexdef(indexrelid) FROM pg_index JOIN pg_class x ON x.oid = indexrelid \
                 JOIN pg_am am ON am.oid = x.relam
                 WHERE indrelid = {oid} AND (amname <> 'btree' OR indpred IS NOT NULL OR indexprs IS NOT NULL)"
            ))
            .await?;
        let foreign_keys = foreign_keys.rows.iter().map(|row| ForeignKey {
            name: row.text(0),
            columns: serde_json::from_str(&row.text(1)).unwrap_or_default(),
            parent: TableName { schema: row.text(2), name: row.text(3) },
            parent_columns: serde_json::from_str(&row.text(4)).unwrap_or_default(),
            actions: format!("ON DELETE {} ON UPDATE {}", action(&row.text(5)), action(&row.text(6))),
        });
        let defaults = defaults.rows.iter().map(|row| {
            let default = match row.text(2) {
                _ if row.flag(1) => ColumnDefault::Serial,
                sql if row.flag(3) => ColumnDefault::Expression(format!("GENERATED ALWAYS AS ({sql})")),
                sql => column_default(sql),
            };
            (row.text(0), default)
        });
        Ok(ConstraintsAndDefaults {
            foreign_keys: foreign_keys.collect(),
            defaults: defaults.collect(),
            others: others.rows.iter().map(|row| row.text(0)).collect(),
        })
    }

    async fn explain(&self, session: &mut Session, query: &str) -> Result<(String, bool)> {
        let reply = session.run(query.replacen("SELECT", "EXPLAIN (COSTS OFF) SELECT", 1)).await?;
        let lines: Vec<_> = reply.rows.iter().map(|row| row.text(0)).collect();
        let scans: Vec<_> = lines
            .iter()
            .filter(|line| line.contains(" Scan "))
            .map(|line| line.trim_start_matches([' ', '-', '>']))
            .take(3)
            .collect();
        Ok((scans.join("; "), lines.iter().any(|line| line.contains("Index Cond"))))
    }

    async fn keeps_cursor_current(&self, session: &mut Session, table: &TableSpec, cursor: &str) -> Result<bool> {
        // Bits 1, 2 and 16: for each row, before, on update.
        let reply = session
            .run(format!(
                "SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                 WHERE t.tgrelid = {} AND t.tgtype & 19 = 19 AND t.tgenabled <> 'D' \
                 AND strpos(lower(p.prosrc || encode(t.tgargs, 'escape')), lower({})) > 0",
                POSTGRES.text(table.source.own_id()),
                POSTGRES.text(cursor),
            ))
            .await?;
        Ok(!reply.rows.is_empty())
    }

    fn delete_log(&self, _: &Facts, table: &TableSpec, log: &TableName) -> Vec<String> {
        let key: Vec<_> = table.key_columns().map(|column| POSTGRES.name(&column.source.name)).collect();
        let declared =
            table.key_columns().zip(&key).map(|(column, name)| format!("{name} {} NOT NULL", column.source.declared));
        let of = |row: &str| list(key.iter().map(|column| format!("{row}.{column}")));
        let (source, trigger, log, stamp) =
            (POSTGRES.table(table.name()), POSTGRES.name(&log.name), POSTGRES.table(log), DeleteLog::CURSOR);
        // A changed key is logged in its old and its new form, as the change may leave the stamp alone.
        let body = format!(
            "BEGIN IF TG_OP = 'DELETE' THEN INSERT INTO {log} ({columns}) VALUES ({old}); \
             ELSIF ROW({old})::text <> ROW({new})::text THEN INSERT INTO {log} ({columns}) VALUES ({old}), ({new}); \
             END IF; RETURN NULL; END",
            columns = list(&key),
            old = of("OLD"),
            new = of("NEW"),
        );
        vec![
            format!("CREATE TABLE {log} ({}, {stamp} timestamptz NOT NULL DEFAULT clock_timestamp());", list(declared)),
            format!("CREATE INDEX ON {log} ({stamp}, {});", list(&key)),
            format!(
                "CREATE FUNCTION {log}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER \
                 SET search_path = pg_catalog AS {};",
                POSTGRES.text(&body)
            ),
            format!(
                "CREATE TRIGGER {trigger} AFTER DELETE OR UPDATE OF {} ON {source} \
                 FOR EACH ROW EXECUTE FUNCTION {log}();",
                list(&key)
            ),
        ]
    }
}

fn action(code: &str) -> &'static str {
    match code {
        "c" => "CASCADE",
        "n" => "SET NULL",
        "d" => "SET DEFAULT",
        "r" => "RESTRICT",
        _ => "NO ACTION",
    }
}

fn column_default(sql: String) -> ColumnDefault {
    let quoted = sql.strip_prefix('\'').and_then(|rest| rest.rsplit_once("'::")).filter(|(text, cast)| {
        !text.replace("''", "").contains('\'') && cast.chars().all(|c| c.is_alphanumeric() || " _.\"[]".contains(c))
    });
    match sql.as_str() {
        _ if sql.starts_with("nextval(") => ColumnDefault::Serial,
        "now()" | "CURRENT_TIMESTAMP" | "clock_timestamp()" | "LOCALTIMESTAMP" => ColumnDefault::Now,
        "true" => ColumnDefault::Constant("1".into()),
        "false" => ColumnDefault::Constant("0".into()),
        _ if Number::parse(&sql).is_some() => ColumnDefault::Constant(sql),
        _ => match quoted {
            Some((text, _)) => ColumnDefault::Constant(text.replace("''", "'")),
            None => ColumnDefault::Expression(sql),
        },
    }
}

/// A child's rows come with its parent, but the columns that only the child has do not.
async fn columns_of_children(session: &mut Session, table: &TableSpec) -> Result<Vec<Finding>> {
    if !table.source.gathers_children() {
        return Ok(Vec::new());
    }
    let own_columns = session
        .run(format!(
            "SELECT attrelid::regclass, string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
                 WHERE attrelid IN ({}) AND attnum > 0 AND NOT attisdropped
                 AND attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = {}) GROUP BY 1 ORDER BY 1",
            catalog::family(&table.source),
            POSTGRES.text(table.source.own_id())
        ))
        .await?;
    let finding = |row: &TextRow| {
        Finding::warning(
            format!(
                "the rows of its child {} come with it, but these columns are not copied: {}",
                row.text(0),
                row.text(1)
            ),
            "Select the child too, and it is synced as a table of its own",
        )
    };
    Ok(own_columns.rows.iter().map(finding).collect())
}
