//! Comparing two sides that share no order of keys, and so no ranges.
//!
//! Each side is listed in its own order. A key's bytes choose its bucket, to which the source adds a hash and from which
//! the target takes one away. A bucket that ends at zero holds the same rows on both sides, so only the keys of the other
//! buckets need looking up.

use std::collections::HashMap;
use std::time::Duration;

use rowtide_schemas::{Key, KeyRange};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::listing::{KeyListing, PageSize};
use crate::delivery::Table;
use crate::error::Result;
use crate::ports::DigestOf;

pub(super) struct Buckets {
    of: DigestOf,
    source: KeyListing,
    target: KeyListing,
    /// Those that are not zero.
    balances: HashMap<u16, u64>,
    /// The source's, and the target's.
    pub rows: [u64; 2],
}

impl Buckets {
    pub fn new(of: DigestOf) -> Self {
        let whole = || KeyListing::new(KeyRange::default(), PageSize::default());
        Self { of, source: whole(), target: whole(), balances: HashMap::new(), rows: [0; 2] }
    }

    pub fn is_filled(&self) -> bool {
        self.source.is_done() && self.target.is_done()
    }

    /// Enters a page of each side, and gives the source's time spent. `None` if a side cannot hash its rows.
    pub async fn fill(&mut self, table: &Table) -> Result<Option<Duration>> {
        let pages =
            tokio::try_join!(self.source.next_in_source(table, self.of), self.target.next_in_target(table, self.of))?;
        let (Some((source, busy)), Some(target)) = pages else { return Ok(None) };
        for (side, entries) in [source, target].into_iter().enumerate() {
            self.rows[side] += entries.len() as u64;
            for (key, row_hash) in entries {
                let hash = xxh3_64_with_seed(key.packed(), row_hash ^ !u64::from(self.of.salt));
                let bucket = self.bucket_of(&key);
                let balance = self.balances.entry(bucket).or_default();
                *balance = if side == 0 { balance.wrapping_add(hash) } else { balance.wrapping_sub(hash) };
            }
        }
        if self.is_filled() {
            self.balances.retain(|_, balance| *balance != 0);
        }
        Ok(Some(busy))
    }

    pub fn are_all_equal(&self) -> bool {
        self.balances.is_empty()
    }

    /// Whether so many differ that reading every row in order is quicker than looking theirs up.
    pub fn mostly_differ(&self) -> bool {
        self.balances.len() > usize::from(u16::MAX / 2)
    }

    pub fn may_differ(&self, key: &Key) -> bool {
        self.balances.contains_key(&self.bucket_of(key))
    }

    fn bucket_of(&self, key: &Key) -> u16 {
        xxh3_64_with_seed(key.packed(), self.of.salt.into()) as u16
    }
}
