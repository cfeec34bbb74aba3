//! Digests of many rows, computed inside a server.
//!
//! Each row is written as one text from which its values could be read back, in a spelling fixed by
//! the source column's kind. So equal digests mean equal rows. Where two servers spell a value
//! differently (some floats, JSON escapes), the digests differ and the rows are compared one by one.

use rowtide_pipeline::{Digest, DigestOf, Result, Scope};
use rowtide_schemas::Kind;

use super::{Dialect, Reply};

/// A server's SQL for digests.
pub(crate) trait Digests {
    /// The type to cast to for a signed integer of 64 bits.
    fn signed_integer(&self) -> &'static str;
    /// Pieces that spell a column's value as every server does. NULL ones count as empty. `None` if there are none.
    fn digest_pieces(&self, column: &Digested<'_>) -> Option<Vec<String>>;
    /// The first 60 bits of the SHA-256 of the joined `pieces` in UTF-8, as a number. `None` if the server has none.
    /// MD5 would be quicker, but is missing from any server in FIPS mode.
    fn digest_hash(&self, pieces: &[String]) -> Option<String>;
}

/// One column of a digest.
pub(crate) struct Digested<'a> {
    pub value: String,
    /// Its kind in this server.
    pub kind: &'a Kind,
    /// Its kind in the source.
    pub spelt_as: &'a Kind,
}

/// `None` if a column cannot be spelt as the source spells it. `from` follows `FROM`.
pub(crate) fn digest_query(dialect: Dialect, columns: &[Digested<'_>], of: DigestOf, from: &str) -> Option<String> {
    Some(format!("SELECT COUNT(*), COALESCE(BIT_XOR({}), 0) FROM {from}", row_hash(dialect.0, columns, of)?))
}

/// A digest of all keys, whose count is as good as [`Dialect::plain_count`].
pub(crate) fn plain_key_digest(dialect: Dialect, key: &[Digested<'_>], salt: u32, from: &str) -> Option<String> {
    let query = digest_query(dialect, key, DigestOf { scope: Scope::Keys, salt }, from)?;
    Some(format!("{}{query}", dialect.without_indexes()))
}

/// What one row adds to a digest: a number that is not negative.
pub(crate) fn row_hash(server: &dyn Digests, columns: &[Digested<'_>], of: DigestOf) -> Option<String> {
    let hash = match columns {
        [Digested { value, spelt_as: Kind::Int { .. }, kind: Kind::Int { .. } | Kind::Decimal(_) }] => {
            // Several times cheaper than a hash. XOR keeps the squares from cancelling as sums would.
            let modulus = of.salt | 1 << 29;
            let signed = server.signed_integer();
            let mixed = format!("(CAST({value} % {modulus} AS {signed}) + {modulus})");
            format!("{mixed} * {mixed} % 1099511627689")
        }
        _ => {
            let mut parts = vec![of.salt.to_string()];
            for column in columns {
                parts.push("','".into());
                parts.extend(server.digest_pieces(column)?);
            }
            server.digest_hash(&parts)?
        }
    };
    Some(hash)
}

pub(crate) fn read_digest(reply: &Reply) -> Result<Digest> {
    let row = reply.only_row()?;
    // A server may only warn when a row's text outgrows `max_allowed_packet`, and leave the row out.
    // Such a digest equals no other.
    let hash = if reply.warnings == 0 { row.text(1) } else { format!("unsure {}", fastrand::u128(..)) };
    Ok(Digest { rows: row.number(0)?, hash })
}
