//! Masks: what stands in a target for a column's clear values.
//!
//! A masked column counts as a computed one, whose `sql` is a comment that names the mask. So the mask is stored with the
//! table's columns, a change of it leads to a backfill, and a source that knows no masks fails on the column.

use std::fmt;

use hmac::{Hmac, Mac};
use rowtide_schemas::{Column, Kind};
use sha2::Sha256;

use super::{ColumnOptions, Mask, SpecColumn, TableSpec};
use crate::error::{Error, Result};

/// What `redact` writes for any value but NULL.
pub const REDACTED: &str = "[redacted]";
const MARK: &str = "/* mask ";
const LENGTH: u32 = MaskKey::HASH_LENGTH as u32;

/// The secret of the `hash` mask. It is kept only as the hash function's state, so it cannot be printed.
#[derive(Clone)]
pub struct MaskKey {
    keyed: Hmac<Sha256>,
    is_short: bool,
}

impl MaskKey {
    /// A hash has so many hexadecimal digits.
    pub const HASH_LENGTH: usize = 64;
    /// A key of fewer characters may be guessed.
    pub const ADVISED_LENGTH: usize = 16;

    /// `None` if `secret` is blank. White space around it is no part of it, as a file's last line end would be.
    pub fn new(secret: &str) -> Option<Self> {
        let secret = Some(secret.trim()).filter(|secret| !secret.is_empty())?;
        let is_short = secret.chars().count() < Self::ADVISED_LENGTH;
        Some(Self { keyed: Hmac::new_from_slice(secret.as_bytes()).ok()?, is_short })
    }

    /// The HMAC-SHA-256 of a cell, in a spelling that is the same for equal values of like types.
    pub fn hash(&self, kind: &Kind, cell: &[u8]) -> String {
        let padding = match kind {
            Kind::Text { padded: true, .. } => cell.iter().rev().take_while(|byte| **byte == b' ').count(),
            _ => 0,
        };
        hex::encode(
            self.keyed.clone().chain_update(kind.key_form(&cell[..cell.len() - padding])).finalize().into_bytes(),
        )
    }

    pub(super) fn is_short(&self) -> bool {
        self.is_short
    }

    /// Shows that the key has changed. It tells no more of the key than any masked value does.
    fn id(&self) -> String {
        self.hash(&Kind::Bytes, b"\0rowtide's mask key")[..8].to_owned()
    }
}

impl fmt::Debug for MaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MaskKey({})", self.id())
    }
}

impl SpecColumn {
    /// `None` unless it is masked.
    pub fn mask(&self) -> Option<Mask> {
        self.sql.as_ref()?.strip_prefix(MARK)?.strip_suffix(" */")?.split(' ').next()?.parse().ok()
    }

    /// Whether the user's SQL gives its values.
    pub fn is_computed(&self) -> bool {
        self.sql.is_some() && self.mask().is_none()
    }

    /// `is_key` and `is_version` tell what the column does for its rows. `before` are the columns when it was last opened.
    pub(super) fn apply_mask(
        &mut self,
        options: &ColumnOptions,
        key: Option<&MaskKey>,
        (is_key, is_version): (bool, bool),
        before: &[SpecColumn],
        engine: &str,
    ) -> Result<()> {
        let name = &self.source.name;
        let refusal =
            |why: &str, fix| Err(Error::usage(format!("the column {name:?} cannot be masked so: {why}"), fix));
        let words = match (options.mask, key) {
            (None | Some(Mask::None), _) => return Ok(()),
            _ if options.sql.is_some() => {
                return refusal(
                    "it is computed",
                    "Give it either `sql` or a mask; `mask = \"none\"` lifts a shared one",
                );
            }
            _ if is_version => return refusal("it guards the rows' versions", "Leave `version_column` out"),
            (Some(Mask::Hash), Some(key)) => format!("hash {}", key.id()),
            (Some(Mask::Hash), None) => {
                return refusal(
                    "there is no key to hash with",
                    "Set ROWTIDE_MASK_KEY, or `mask_key`, to a long secret",
                );
            }
            _ if is_key => return refusal("it identifies rows, and they would all be one", "Use `mask = \"hash\"`"),
            (Some(Mask::Null), _) => "null".into(),
            (Some(Mask::Redact), _) => "redact".into(),
        };
        self.sql = Some(format!("{MARK}{words} */"));
        // A type with room stays, so that no target, and no consumer's, has to be altered.
        let has_room = |old: &&Column| matches!(old.kind, Kind::Text { length, padded: false } if length.is_none_or(|most| most >= LENGTH));
        let roomy = before.iter().map(|old| &old.source).find(|old| old.is_same_as(&self.source)).filter(has_room);
        match (options.mask, roomy) {
            (Some(Mask::Null), _) => self.source.nullable = true,
            (_, Some(old)) => (self.source.kind, self.source.declared) = (old.kind.clone(), old.declared.clone()),
            _ => {
                // As the server's catalog spells it.
                let varchar = if engine == "postgres" { "character varying" } else { "varchar" };
                self.source.kind = Kind::Text { length: Some(LENGTH), padded: false };
                self.source.declared = format!("{varchar}({LENGTH})");
            }
        }
        Ok(())
    }
}

impl TableSpec {
    /// Whether one of the `copied` columns was hashed with another key than it is now.
    pub(crate) fn has_other_mask_key(&self, copied: &[SpecColumn]) -> bool {
        let hashes = |columns: &[SpecColumn]| columns.iter().find(|own| own.mask() == Some(Mask::Hash))?.sql.clone();
        hashes(&self.columns).zip(hashes(copied)).is_some_and(|(now, then)| now != then)
    }

    pub fn has_hashes(&self) -> bool {
        self.columns.iter().any(|column| column.mask() == Some(Mask::Hash))
    }

    pub fn has_hashed_key(&self) -> bool {
        self.key_columns().any(|column| column.mask().is_some())
    }

    /// Whether the source cannot find a row by its key in the target, so that each look reads all rows.
    pub fn is_read_whole(&self) -> bool {
        self.is_keyless() || self.has_hashed_key()
    }

    /// As [`position_of`](Self::position_of), or else the column of its hashes, which are joined on as its values were.
    pub fn position_to_index(&self, name: &str) -> Option<usize> {
        let is_hashed = |column: &SpecColumn| column.source.name == name && column.mask() == Some(Mask::Hash);
        self.position_of(name).or_else(|| self.columns.iter().position(is_hashed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_the_hmac_of_rfc_4231() {
        let hash = MaskKey::new("Jefe\n").unwrap().hash(&Kind::Bytes, b"what do ya want for nothing?");
        assert_eq!(hash, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    }

    #[test]
    fn equal_values_of_like_types_have_one_hash() {
        let key = MaskKey::new("secret").unwrap();
        let text = |padded| Kind::Text { length: Some(4), padded };
        assert_eq!(key.hash(&text(true), b"ab  "), key.hash(&text(false), b"ab"));
        assert_ne!(key.hash(&text(false), b"ab  "), key.hash(&text(false), b"ab"));
        assert_eq!(key.hash(&Kind::Decimal(None), b"7.00"), key.hash(&Kind::Int { bits: 32, unsigned: false }, b"7"));
        assert!(!format!("{key:?}").contains("secret"));
    }
}
