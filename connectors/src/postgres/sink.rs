//! What is PostgreSQL's own about being a target.

use async_trait::async_trait;
use rowtide_pipeline::{
    CastSet, Error, Finding, Pressure, Result, SpecColumn, TableSpec, UserType, VERSION_COLUMN, XidSnapshot,
};
use rowtide_schemas::{Column, TableName};

use super::catalog::names_of;
use super::types::Types;
use super::{POSTGRES, Postgres, casts, defaults};
use crate::names::shortened;
use crate::sink::{
    Alteration, CastRequest, ELSEWHERE, Existing, IndexColumn, Names, ParentLink, Reference, Sequence, SetRule,
    SinkFlavor, TargetColumn, TargetForeignKey, TargetIndex, Trigger, WideRows,
};
use crate::sql::{Dialect, Facts, Reply, Session, TextRow, list};
use crate::values::ColumnCapacity;

const NAME_BYTES: usize = 63;
/// Characters of a long text that an index over several columns holds.
const PREFIX: u32 = 191;
/// The codes for a table or an index, a column, and a type.
const ALREADY_EXISTS: &[&str] = &["42P07", "42701", "42710"];
/// Whether tables other than partitions inherit from the table `c`.
const HAS_CHILDREN: &str = "c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)";

/// The table's oid, as SQL.
fn oid(table: &TableName) -> String {
    format!("to_regclass({})", POSTGRES.text(&POSTGRES.table(table).to_string()))
}

/// SQL for the array of a table and of its descendants, as far as `condition` holds of each `inhrelid` on the way.
fn descendants(oid: &str, condition: &str) -> String {
    format!(
        "ARRAY(WITH RECURSIVE tree(member) AS (SELECT {oid}::oid \
         UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member WHERE {condition}) TABLE tree)"
    )
}

/// A child that is a target itself has the rows of another source table. Each statement looks anew, as a child is
/// claimed before it gets its first row.
fn family(oid: &str, schema: &str, has_claims: bool) -> String {
    let unclaimed = format!(
        "NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
         JOIN _rowtide_targets ON table_name = CASE WHEN n.nspname = {} THEN c.relname::text \
         ELSE format('{ELSEWHERE}\"%s\".\"%s\"', replace(n.nspname, '\"', '\"\"'), replace(c.relname, '\"', '\"\"')) END \
         WHERE c.oid = inhrelid)",
        POSTGRES.text(schema)
    );
    format!("tableoid = ANY ({})", descendants(oid, if has_claims { &unclaimed } else { "true" }))
}

/// What follows `FROM` to list the triggers that a write to the table can fire.
fn triggers(oid: &str) -> String {
    format!("pg_trigger WHERE tgrelid = ANY ({}) AND NOT tgisinternal AND tgenabled <> 'D'", descendants(oid, "true"))
}

/// The source's own types, less those whose columns are left out or have another `type`.
fn needed_types(table: &TableSpec) -> Vec<&UserType> {
    let overridden = |name: &str| {
        let mut users =
            table.source.columns.iter().filter(|column| column.declared.trim_end_matches("[]") == name).peekable();
        let is_copied = |column: &Column| {
            let has_its_type =
                |own: &&SpecColumn| own.source.name == column.name && own.source.declared == column.declared;
            table.columns.iter().find(has_its_type).is_some_and(|own| !own.is_computed() && own.chosen_type().is_none())
        };
        users.peek().is_some() && !users.any(is_copied)
    };
    table.source.types.iter().filter(|needed| !overridden(&needed.name)).collect()
}

/// The lock keeps two writers from moving the sequence back.
fn advance_sequence(id: u32, highest: i64) -> String {
    format!(
        "SELECT pg_advisory_xact_lock({id}); \
         SELECT setval({id}, {highest}) WHERE {highest} > COALESCE(pg_sequence_last_value({id}), 0)"
    )
}

fn name_is_taken(table: &str, by: &str, fix: &str) -> Error {
    Error::needs_person(
        format!("the name {table:?} belongs to {by} in the target"),
        format!("{fix}, or choose another `target`"),
    )
}

fn names(row: &TextRow, position: usize) -> Vec<String> {
    serde_json::from_str(&row.text(position)).unwrap_or_default()
}

#[async_trait]
impl SinkFlavor for Postgres {
    async fn xid_snapshot(&self, session: &mut Session, table: &TableName) -> Result<Option<XidSnapshot>> {
        super::heap::snapshot_of_plain_table(session, table).await
    }

    async fn pressure(&self, session: &mut Session) -> Result<Pressure> {
        super::pressure::pressure(session).await
    }

    async fn lock_holders(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        super::locks::holders(session, table).await
    }

    async fn review(&self, session: &mut Session, ddl: bool) -> Result<Vec<Finding>> {
        let may_create =
            session.run("SELECT has_schema_privilege(current_schema(), 'CREATE')").await?.only_row()?.flag(0);
        let grant =
            format!("GRANT CREATE ON SCHEMA {} TO {};", POSTGRES.name(&session.facts.schema), session.facts.grantee);
        let finding = Finding::warning(
            "the target's user cannot create tables",
            format!("Have an administrator run what `rowtide schema` prints, or: {grant}"),
        );
        Ok((ddl && !may_create).then_some(finding).into_iter().collect())
    }

    fn legal_name(&self, name: &str) -> String {
        // The system columns, which only another kind of server lets a user name.
        let is_taken = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"].contains(&name);
        shortened(format!("{name}{}", if is_taken { "_" } else { "" }), |name| name.len() <= NAME_BYTES)
    }

    fn legal_table_name(&self, name: &str) -> String {
        self.legal_name(name)
    }

    fn is_same_type(&self, wanted: &str, declared: &str) -> bool {
        declared.eq_ignore_ascii_case(wanted)
    }

    fn merges_only_padding(&self, _: &str) -> bool {
        false
    }

    async fn inspect(&self, session: &mut Session, table: &TableName) -> Result<Option<Existing>> {
        let Some(signature) = self.signature(session, table).await? else { return Ok(None) };
        let oid = oid(table);
        let columns = session
            .run(format!(
                "SELECT attname, atttypid, atttypmod, format_type(atttypid, atttypmod), attnotnull,
                        attgenerated <> '', atthasdef OR attidentity <> '', attidentity = 'a',
                        (SELECT collname FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
                        seqrelid, seqmax, has_sequence_privilege(seqrelid, 'UPDATE')
                            AND has_sequence_privilege(seqrelid, 'SELECT, USAGE')
                 FROM pg_attribute LEFT JOIN LATERAL (
                     SELECT seqrelid, seqmax FROM pg_sequence WHERE seqincrement > 0 AND seqrelid IN (
                         SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid = attrelid
                             AND refobjsubid = attnum AND deptype = 'i'
                         UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON classid = 'pg_attrdef'::regclass
                             AND objid = d.oid
                         WHERE adrelid = attrelid AND adnum = attnum) LIMIT 1) s ON true
                 WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            ))
            .await?
            .rows;
        let types =
            Types::load(session, columns.iter().filter_map(|row| row.number(1).ok()).collect::<Vec<_>>()).await?;
        let column = |row: &TextRow| {
            let (kind, base) = (types.kind(row.number(1)?, row.number(2)?), types.base_name(row.number(1)?));
            let sequence = |id| {
                Some(Sequence { id, greatest: row.number(10).ok()?, may_set: row.flag(11), advance: advance_sequence })
            };
            Ok(TargetColumn {
                capacity: ColumnCapacity::of(&kind),
                column: Column { name: row.text(0), kind, declared: row.text(3), nullable: !row.flag(4), id: None },
                generated: row.flag(5),
                has_default: row.flag(6),
                set_on_update: false,
                insert_only: row.flag(7),
                merging_collation: row.optional(8).or_else(|| (base == "citext").then(|| base.to_owned())),
                // Money is read by the rules of a locale.
                cast: (base == "money").then_some("::numeric"),
                order: types.order(row.number(1)?),
                sequence: row.number(9).ok().and_then(sequence),
                attributes: String::new(),
            })
        };
        let rest = session
            .run(format!(
                "SELECT 'index', x.relname, {}, indisunique, indpred IS NULL AND indexprs IS NULL, indimmediate
                 FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = {oid} AND indisvalid;
                 SELECT 'foreign', n.nspname, {}, p.relname, {} FROM pg_constraint
                 JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace n ON n.oid = p.relnamespace
                 WHERE conrelid = {oid} AND contype = 'f' AND NOT (conparentid <> 0 AND p.relispartition);
                 SELECT DISTINCT 'trigger', tgname FROM {};
                 SELECT 'rule', rulename FROM pg_rewrite WHERE ev_class = {oid} AND ev_type <> '1';
                 SELECT 'table', relkind, {HAS_CHILDREN}, to_regclass('_rowtide_targets') IS NOT NULL,
                        current_setting('server_encoding') <> 'UTF8', (
                            WITH RECURSIVE above(member) AS (
                                SELECT c.oid UNION SELECT inhparent FROM pg_inherits, above WHERE inhrelid = member)
                            SELECT count(*) - 1 FROM above)
                 FROM pg_class c WHERE c.oid = {oid}",
                names_of("indrelid", "(indkey::int2[])[:indnkeyatts - 1]"),
                names_of("conrelid", "conkey"),
                names_of("confrelid", "confkey"),
                triggers(&oid),
            ))
            .await?
            .rows;
        let each = |what: &'static str| rest.iter().filter(move |row| row.text(0) == what);
        let Some(about) = each("table").next() else { return Ok(None) };
        if matches!(about.cell(1), Some(b"S" | b"c")) {
            return Err(name_is_taken(&table.name, "a sequence or a type", "Rename that"));
        }
        let foreign_key = |row: &TextRow| TargetForeignKey {
            columns: names(row, 2),
            parent: POSTGRES.table(&TableName { schema: row.text(1), name: row.text(3) }),
            parent_columns: names(row, 4),
        };
        let is_deferrable_key = |row: &&TextRow| row.flag(3) && row.flag(4) && !row.flag(5);
        Ok(Some(Existing {
            columns: columns.iter().map(column).collect::<Result<_>>()?,
            indexes: each("index")
                .map(|row| TargetIndex {
                    name: row.text(1),
                    columns: names(row, 2),
                    unique: row.flag(3),
                    plain: row.flag(4),
                })
                .collect(),
            unsafe_kind: (!matches!(about.cell(1), Some(b"r" | b"p"))).then(|| "a view or a foreign table".into()),
            triggers: each("trigger").map(|row| row.text(1)).collect(),
            rules: each("rule").map(|row| row.text(1)).collect(),
            family: about.flag(2).then(|| family(&oid, &session.facts.schema, about.flag(3))),
            deferrable_keys: each("index").filter(is_deferrable_key).map(|row| names(row, 2)).collect(),
            ancestors: about.number(5)?,
            keeps_history: false,
            alter_prefix: "",
            is_transcoded: about.flag(4),
            foreign_keys: each("foreign").map(foreign_key).collect(),
            definition: Vec::new(),
            signature,
        }))
    }

    async fn signature(&self, session: &mut Session, table: &TableName) -> Result<Option<String>> {
        let query = format!(
            "SELECT c.oid,
                    (SELECT string_agg(concat_ws(' ', attname, atttypid, atttypmod, attcollation, attnotnull,
                            attgenerated, attidentity, atthasdef,
                            (SELECT coalesce(hashtextextended(string_agg(quote_literal(enumlabel), '' ORDER BY oid), 0), 0) FROM pg_enum
                             WHERE enumtypid IN (atttypid, (SELECT typelem FROM pg_type WHERE oid = atttypid)))),
                            ',' ORDER BY attnum)
                     FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
                    (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM pg_constraint WHERE conrelid = c.oid),
                    (SELECT string_agg(indexrelid::text, ',' ORDER BY indexrelid) FROM pg_index
                        WHERE indrelid = c.oid AND indisunique),
                    CASE WHEN relhastriggers OR relhasrules OR relhassubclass THEN concat(
                        (SELECT string_agg(DISTINCT ';trigger ' || tgname, '') FROM {}),
                        (SELECT string_agg(DISTINCT ';rule ' || rulename, '') FROM pg_rewrite WHERE ev_class = c.oid),
                        CASE WHEN {HAS_CHILDREN} THEN ';children' END) END
             FROM pg_class c WHERE c.oid = {} AND relkind NOT IN ('i', 'I')",
            triggers("c.oid"),
            oid(table)
        );
        let signature = |row: &TextRow| [0, 1, 2, 3].map(|position| row.text(position)).join(";") + &row.text(4);
        Ok(session.run(query).await?.rows.first().map(signature))
    }

    async fn sees_triggers(&self, _: &mut Session, _: &TableName) -> Result<bool> {
        Ok(true)
    }

    async fn triggers_near(&self, session: &mut Session, table: &TableName) -> Result<Vec<Trigger>> {
        let (schema, table) = (POSTGRES.text(&table.schema), POSTGRES.text(&table.name));
        let query = format!(
            "SELECT DISTINCT tgname, c.relname, p.prosrc, n.nspname FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
             JOIN pg_class c ON c.oid = coalesce(pg_partition_root(tgrelid), tgrelid)
             JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') 
               AND ((n.nspname, c.relname) = ({schema}, {table}) OR strpos(lower(p.prosrc), lower({table})) > 0)"
        );
        let trigger = |row: &TextRow| Trigger {
            name: row.text(0),
            table: TableName { schema: row.text(3), name: row.text(1) },
            code: row.text(2),
        };
        Ok(session.run(query).await?.rows.iter().map(trigger).collect())
    }

    fn has_schemas(&self) -> bool {
        true
    }

    async fn missing_schema(&self, session: &mut Session, schema: &str) -> Result<Option<String>> {
        let found =
            session.run(format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", POSTGRES.text(schema))).await?;
        Ok(found.rows.is_empty().then(|| format!("CREATE SCHEMA IF NOT EXISTS {};", POSTGRES.name(schema))))
    }

    /// The server names the key of a table `a` as `a_pkey`, and that is then no name for a table.
    async fn free_name(&self, session: &mut Session, table: &TableName) -> Result<String> {
        let oid = oid(table);
        let is_own_key = format!(
            "EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
             WHERE indexrelid = {oid} AND indisprimary AND attname = '{VERSION_COLUMN}')"
        );
        let (index, name) = (POSTGRES.table(table), &table.name);
        let mark = xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 40;
        let rename = format!(
            "ALTER INDEX {index} RENAME TO {};",
            POSTGRES.name(&self.legal_name(&format!("{name}_{mark:06x}")))
        );
        let reply = session.run(format!("SELECT {oid} IS NOT NULL AND NOT {is_own_key}")).await?;
        // The table itself may have been made since it was looked for.
        if reply.only_row()?.flag(0) && self.signature(session, table).await?.is_none() {
            return Err(name_is_taken(&table.name, "an index", &format!("Run `{rename}`")));
        }
        if !name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("_pkey") {
            return Ok(String::new());
        }
        // The other table may be created at any moment until this one is.
        Ok(format!("DO {};\n", POSTGRES.text(&format!("BEGIN IF {is_own_key} THEN {rename} END IF; END"))))
    }

    fn incarnation(&self, _: &Facts, table: &TableName) -> String {
        super::lineage::incarnation(table)
    }

    async fn references(&self, session: &mut Session, tables: &[TableName]) -> Result<Vec<Reference>> {
        let query = format!(
            "SELECT n.nspname, c.relname, {}, {}, confdeltype NOT IN ('a', 'r'), p.relname,
                    (SELECT nspname FROM pg_namespace WHERE oid = p.relnamespace)
             FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
             JOIN pg_class p ON p.oid IN (confrelid, pg_partition_root(confrelid))
             WHERE p.oid IN ({}) AND contype = 'f' AND conparentid = 0",
            names_of("conrelid", "conkey"),
            names_of("confrelid", "confkey"),
            list(tables.iter().map(oid)),
        );
        let reference = |row: &TextRow| Reference {
            parent: TableName { schema: row.text(6), name: row.text(5) },
            child: POSTGRES.table(&TableName { schema: row.text(0), name: row.text(1) }),
            columns: names(row, 2).into_iter().zip(names(row, 3)).collect(),
            may_act_on_delete: row.flag(4),
        };
        Ok(session.run(query).await?.rows.iter().map(reference).collect())
    }

    async fn parent_links(&self, session: &mut Session, table: &TableName) -> Result<Vec<ParentLink>> {
        let query = format!(
            "SELECT DISTINCT n.nspname, p.relname, confupdtype NOT IN ('a', 'r'), indisprimary
             FROM pg_constraint JOIN pg_index ON indexrelid = conindid
             JOIN pg_class p ON p.oid = coalesce(pg_partition_root(confrelid), confrelid)
             JOIN pg_namespace n ON n.oid = p.relnamespace
             WHERE conrelid = ANY ({}) AND contype = 'f'",
            descendants(&oid(table), "true")
        );
        let link = |row: &TextRow| ParentLink {
            table: POSTGRES.table(&TableName { schema: row.text(0), name: row.text(1) }),
            acts_on_update: row.flag(2),
            is_to_primary_key: row.flag(3),
        };
        Ok(session.run(query).await?.rows.iter().map(link).collect())
    }

    fn default_types(&self, _: &Facts, table: &TableSpec) -> Result<Vec<String>> {
        defaults::types(table)
    }

    fn fit_row(&self, _: &mut [&mut String], _: &[&str]) -> Option<&'static WideRows> {
        None
    }

    async fn missing_types(&self, session: &mut Session, table: &TableSpec) -> Result<Vec<String>> {
        let mut statements = Vec::new();
        for needed in needed_types(table) {
            let query = format!(
                "SELECT oid, (SELECT json_agg(enumlabel) FROM pg_enum WHERE enumtypid = t.oid) FROM pg_type t \
                 WHERE oid = to_regtype({})",
                POSTGRES.text(&needed.name)
            );
            let Some(labels) = session.run(query).await?.rows.first().map(|row| names(row, 1)) else {
                statements.extend(needed.create.iter().cloned());
                continue;
            };
            // From the last, so that each can be placed before its successor.
            for (position, label) in needed
                .labels
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, label)| !labels.is_empty() && !labels.contains(label))
            {
                let before = needed
                    .labels
                    .get(position + 1)
                    .map(|next| format!(" BEFORE {}", POSTGRES.text(next)))
                    .unwrap_or_default();
                statements.push(format!(
                    "ALTER TYPE {} ADD VALUE IF NOT EXISTS {}{before};",
                    needed.name,
                    POSTGRES.text(label)
                ));
            }
        }
        Ok(statements)
    }

    async fn defines_types_alike(&self, session: &mut Session, table: &TableSpec) -> Result<bool> {
        let types = needed_types(table);
        // Any other column is judged by its own type in the target.
        let has_parts = |needed: &&UserType| {
            needed.labels.is_empty() && needed.create.iter().any(|statement| statement.starts_with("CREATE TYPE"))
        };
        if types.iter().any(has_parts) { super::namesakes::are_alike(session, &types).await } else { Ok(true) }
    }

    fn alter(&self, names: &Names, _: &Existing, alterations: Vec<Alteration>) -> Vec<String> {
        let statement = |alteration| match alteration {
            Alteration::Statement(statement) => statement,
            Alteration::Retype(column, new_type) => names.alter(&retype(&column, &new_type)),
            Alteration::MakeNullable(column) => names.alter(&make_nullable(&column)),
        };
        alterations.into_iter().map(statement).collect()
    }

    /// A B-tree refuses a row whose entry is long. A hash index takes any value, but only of one column.
    fn create_index(&self, names: &Names, name: &str, columns: &[IndexColumn<'_>]) -> Option<String> {
        let part = |IndexColumn { name, is_long, .. }: &IndexColumn<'_>| match is_long {
            true => format!("substr({name}, 1, {PREFIX})"),
            false => name.to_string(),
        };
        let over = match columns {
            [only] if only.is_long => format!("USING hash ({})", only.name),
            _ => format!("({})", list(columns.iter().map(part))),
        };
        let name = POSTGRES.name(&self.index_name(names, name));
        Some(format!("CREATE INDEX IF NOT EXISTS {name} ON {} {over};", names.quoted))
    }

    /// Index names are shared by a whole schema, so each gets a mark of its table.
    fn index_name(&self, names: &Names, name: &str) -> String {
        let mark = xxhash_rust::xxh3::xxh3_64(names.quoted.to_string().as_bytes()) >> 40;
        self.legal_name(&format!("{name}_{mark:06x}"))
    }

    fn cast_set(&self, _: Dialect, set: CastSet) -> &'static [SetRule] {
        casts::rules_of(set)
    }

    async fn cast_type(&self, _: &mut Session, request: &CastRequest<'_>) -> Result<(String, Option<UserType>)> {
        Ok(casts::type_for(request))
    }

    async fn define(&self, session: &mut Session, statement: &str) -> Result<()> {
        session.lift_time_limit();
        // Two tables may both find a type missing. One lock makes the later see what the earlier has made.
        let in_turn = if statement.starts_with("CREATE INDEX") || statement.starts_with("ALTER TABLE") {
            ""
        } else {
            "SELECT pg_advisory_xact_lock(hashtext('rowtide')); "
        };
        match session.run(format!("{in_turn}{statement}")).await {
            Err(failure) if failure.has_state(ALREADY_EXISTS) => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    async fn complaint(&self, _: &mut Session, _: &Reply) -> Result<Option<String>> {
        Ok(None)
    }
}

/// What follows `ALTER TABLE name` to give `column` another type.
fn retype(column: &TargetColumn, new_type: &str) -> String {
    format!("ALTER COLUMN {0} TYPE {new_type} USING {0}::{new_type}", POSTGRES.name(&column.column.name))
}

/// What follows `ALTER TABLE name` to let `column` be NULL.
fn make_nullable(column: &TargetColumn) -> String {
    format!("ALTER COLUMN {} DROP NOT NULL", POSTGRES.name(&column.column.name))
}
