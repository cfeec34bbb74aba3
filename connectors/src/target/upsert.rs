//! The guard: a row is written unless the target holds a higher version of it.
//!
//! PostgreSQL says that with a condition. MySQL has none, so every column is assigned conditionally,
//! the version last, because each assignment sees those before it. MySQL also takes a collision in any
//! unique key for a match, so the first assignment fails the statement unless the keys are equal.
//!
//! PostgreSQL's `ON CONFLICT` does not see child tables, and cannot be used with rules or a deferrable key. There, the
//! rows that are present are updated under the same condition, and the others inserted.

use super::Existing;
use super::encode::{Encoded, EncodedRow};
use super::mapping::Mapping;
use crate::sql::{Dialect, Ident, Reply, all_of, list};

pub(super) struct Upsert {
    /// For every row, or with `update` for those that the target lacks.
    pub insert: Frame,
    /// Where PostgreSQL has no `ON CONFLICT`. Writers must then take turns, as no index keeps them apart.
    pub update: Option<Frame>,
}

/// What stands before and after the rows of a statement.
pub(super) struct Frame {
    head: String,
    tail: String,
    counting: Counting,
}

/// How the server counts a statement's rows.
#[derive(Clone, Copy)]
enum Counting {
    /// Each row that it wrote, once.
    Once,
    /// A changed row twice. The summary's numbers are the rows that were sent, those that changed, and the warnings.
    ChangesTwice,
    /// Its history's rows too.
    Unknown,
}

impl Upsert {
    pub fn new(mapping: &Mapping, existing: &Existing, key: &[String], server_version: (u16, u16, u16)) -> Self {
        let mut insert = Frame::insert(mapping, &[]);
        let own_version = mapping.own_version.map(|position| &mapping.columns[position].name);
        let Some(version) = mapping.version.as_ref().or(own_version) else { return Self { insert, update: None } };
        let changing = mapping
            .written()
            .map(|(_, column)| column)
            .filter(|column| !column.insert_only && (!column.slot.is_key || column.respells));
        let mut assigned: Vec<_> = changing.map(|column| &column.name).filter(|name| *name != version).collect();
        // A row that is written again is no longer marked as deleted.
        assigned.extend(&mapping.deleted_at);
        assigned.push(version);
        if mapping.dialect.is_mysql() {
            let by_alias = mapping.dialect == Dialect::MySql && server_version >= (8, 0, 19);
            insert.tail = mysql(mapping, &assigned, version, by_alias);
            insert.counting = if existing.keeps_history { Counting::Unknown } else { Counting::ChangesTwice };
            return Self { insert, update: None };
        }
        let (assignments, guard) = postgres(mapping, &assigned, version);
        if existing.refuses_on_conflict(mapping.dialect, key) {
            return Self { insert, update: Some(Frame::update(mapping, &assignments, &guard)) };
        }
        insert.tail = format!(" ON CONFLICT ({}) DO UPDATE SET {assignments} WHERE {guard}", list(mapping.full_key()));
        Self { insert, update: None }
    }
}

impl Frame {
    /// A plain `INSERT`, with `extra` columns at the end.
    pub fn insert(mapping: &Mapping, extra: &[String]) -> Self {
        let (table, columns) = (&mapping.table, list(mapping.column_names().iter().chain(extra)));
        let head = if mapping.dialect.is_mysql() {
            format!("INSERT INTO {table} ({columns}) VALUES ")
        } else {
            format!("INSERT INTO {table} AS _rowtide_old ({columns}) OVERRIDING SYSTEM VALUE VALUES ")
        };
        Self { head, tail: String::new(), counting: Counting::Once }
    }

    fn update(mapping: &Mapping, assignments: &str, guard: &str) -> Self {
        let (table, names) = (&mapping.table, mapping.column_names());
        let (old, new) = (mapping.dialect.name("_rowtide_old"), mapping.dialect.name("excluded"));
        // A first row of NULLs matches nothing, and gives the literals of the others their types.
        let casts = mapping.written().map(|(_, column)| column.cast).chain(std::iter::repeat(None));
        let nulls = names.iter().zip(casts).map(|(name, cast)| match cast {
            Some(cast) => format!("NULL::{cast}"),
            None => format!("(NULL::{table}).{name}"),
        });
        Self {
            head: format!("UPDATE {table} AS {old} SET {assignments} FROM (VALUES ({}),", list(nulls)),
            tail: format!(") {new} ({}) WHERE {} AND ({guard})", list(&names), mapping.same_row(&old, &new)),
            counting: Counting::Once,
        }
    }

    pub fn bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// One round trip, with a statement for each run of rows.
    pub fn around(&self, encoded: &Encoded<'_>, statements: &[&[&EncodedRow<'_>]]) -> Vec<u8> {
        let values: usize = statements.iter().copied().flatten().map(|row| row.span.len() + 3).sum();
        let mut sql = Vec::with_capacity(values + statements.len() * self.bytes());
        for rows in statements {
            sql.extend_from_slice(self.head.as_bytes());
            for row in *rows {
                sql.push(b'(');
                sql.extend_from_slice(&encoded.text[row.span.clone()]);
                sql.extend_from_slice(b"),");
            }
            sql.pop();
            sql.extend_from_slice(self.tail.as_bytes());
            sql.push(b';');
        }
        sql.pop();
        sql
    }

    /// How many rows those `statements` inserted or changed, if the server's `reply` tells.
    pub fn rows_written(&self, reply: &Reply, statements: &[&[&EncodedRow<'_>]]) -> Option<u64> {
        let mut replies = reply.each();
        statements.iter().map(|rows| self.counting.written(replies.next()?, rows.len() as u64)).sum()
    }
}

impl Counting {
    fn written(self, reply: &Reply, sent: u64) -> Option<u64> {
        match self {
            Self::Once => Some(reply.affected),
            Self::Unknown => None,
            Self::ChangesTwice if reply.affected == 0 || sent == 1 => Some(reply.affected.min(1)),
            Self::ChangesTwice if reply.affected == 2 * sent => Some(sent),
            // The summary's words depend on the server's language, and its numbers do not.
            Self::ChangesTwice => {
                let numbers = reply.info.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
                match numbers.collect::<Vec<u64>>()[..] {
                    [rows, changed, _] if rows == sent => reply.affected.checked_sub(changed),
                    _ => None,
                }
            }
        }
    }
}

/// The assignments, and the condition under which they apply.
fn postgres(mapping: &Mapping, assigned: &[&Ident], version: &Ident) -> (String, String) {
    let held = |name: &Ident| format!("_rowtide_old.{name}");
    let new = |name: &Ident| match &mapping.deleted_at {
        Some(deleted_at) if deleted_at == name => "NULL".to_owned(),
        _ => format!("excluded.{name}"),
    };
    let guard = format!(
        "{0} > {1} OR ({0} < {1}) IS NOT TRUE AND ROW({2})::text <> ROW({3})::text",
        new(version),
        held(version),
        list(assigned.iter().map(|name| held(name))),
        list(assigned.iter().map(|name| new(name))),
    );
    (list(assigned.iter().map(|name| format!("{name} = {}", new(name)))), guard)
}

/// With `by_alias`, it avoids `VALUES()`, of which later servers warn.
fn mysql(mapping: &Mapping, assigned: &[&Ident], version: &Ident, by_alias: bool) -> String {
    let held = |name: &Ident| mapping.table.dot(name);
    let new = |name: &Ident| match &mapping.deleted_at {
        Some(deleted_at) if deleted_at == name => "NULL".to_owned(),
        _ if by_alias => format!("_rowtide_new.{name}"),
        _ => format!("VALUES({name})"),
    };
    let applies = format!("({} < {}) IS NOT TRUE", new(version), held(version));
    let same_key = all_of(mapping.full_key().map(|name| format!("{} = {}", held(name), new(name))));
    // The sum overflows, which is an error in every SQL mode.
    let mut check = Some(format!("~0 + (({same_key}) IS NOT TRUE) > 0 AND "));
    let assignments = assigned.iter().map(|name| {
        format!("{} = IF({}{applies}, {}, {})", held(name), check.take().unwrap_or_default(), new(name), held(name))
    });
    format!("{} ON DUPLICATE KEY UPDATE {}", if by_alias { " AS _rowtide_new" } else { "" }, list(assignments))
}
