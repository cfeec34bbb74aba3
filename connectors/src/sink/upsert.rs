//! The guard: a row is written unless the target holds a higher version of it.
//!
//! Each server says that in its own way, in the `writing.rs` of its folder.

use super::Existing;
use super::encode::{Encoded, EncodedRow};
use super::mapping::Mapping;
use crate::sql::{Facts, Ident, Reply, list};

pub(crate) struct Upsert {
    /// For every row, or with `update` for those that the target lacks.
    pub insert: Frame,
    /// A separate UPDATE, set only if the server has no upsert for this table. Writers must then take turns, as no
    /// index keeps them apart.
    pub update: Option<Frame>,
}

/// What an upsert does to a row that is there.
pub(crate) struct Guard<'a> {
    /// The names of the key's columns, unquoted.
    pub key: &'a [String],
    /// The columns that are assigned, with the version last.
    pub assigned: Vec<&'a Ident>,
    pub version: &'a Ident,
}

/// What stands before and after the rows of a statement.
pub(crate) struct Frame {
    pub head: String,
    pub tail: String,
    pub counting: Counting,
}

/// How the server counts a statement's rows.
#[derive(Clone, Copy)]
pub(crate) enum Counting {
    /// Each row that it wrote, once.
    Once,
    /// A changed row twice. The summary's numbers are the rows that were sent, those that changed, and the warnings.
    ChangesTwice,
    /// Its history's rows too.
    Unknown,
}

impl Upsert {
    pub fn new(facts: &Facts, mapping: &Mapping, existing: &Existing, key: &[String]) -> Self {
        let own_version = mapping.own_version.map(|position| &mapping.columns[position].name);
        let Some(version) = mapping.version.as_ref().or(own_version) else {
            return Self { insert: Frame::insert(mapping, &[]), update: None };
        };
        let changing = mapping
            .written()
            .map(|(_, column)| column)
            .filter(|column| !column.insert_only && (!column.converter.is_key || column.respells));
        let mut assigned: Vec<_> = changing.map(|column| &column.name).filter(|name| *name != version).collect();
        // A row that is written again is no longer marked as deleted.
        assigned.extend(&mapping.deleted_at);
        assigned.push(version);
        mapping.flavor.upsert(facts, mapping, existing, &Guard { key, assigned, version })
    }
}

impl Frame {
    /// A plain `INSERT`, with `extra` columns at the end.
    pub fn insert(mapping: &Mapping, extra: &[String]) -> Self {
        let head = mapping.flavor.insert_head(&mapping.table, &list(mapping.column_names().iter().chain(extra)));
        Self { head, tail: String::new(), counting: Counting::Once }
    }

    pub fn bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// The parts of one round trip, with a statement for each run of rows.
    pub(super) fn around<'a>(&'a self, encoded: &'a Encoded<'_>, statements: &[&[&EncodedRow<'_>]]) -> Vec<&'a [u8]> {
        let mut parts: Vec<&[u8]> = Vec::new();
        for rows in statements {
            parts.extend([self.head.as_bytes(), b"("]);
            for row in *rows {
                parts.extend([&encoded.text[row.span.clone()], b"),("]);
            }
            parts.pop();
            parts.extend([b")", self.tail.as_bytes(), b";"]);
        }
        parts.pop();
        parts
    }

    /// How many rows those `statements` inserted or changed, if the server's `reply` tells.
    pub(super) fn rows_written(&self, reply: &Reply, statements: &[&[&EncodedRow<'_>]]) -> Option<u64> {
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
