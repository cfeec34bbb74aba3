//! Reading one side's keys a page at a time, each with a hash of its row if whole rows are compared.

use std::collections::HashMap;
use std::time::Duration;

use rowtide_schemas::{Key, KeyRange};
use tokio::time::Instant;

use crate::delivery::{KEYS_AT_ONCE, Lane, PAGE_BYTES, Pager, Route, Table};
use crate::error::Result;
use crate::ports::{Content, DigestOf, Scope};

/// Keys with their hashes, which are zero where only keys are compared.
pub(crate) type Entries = Vec<(Key, u64)>;

pub(crate) struct KeyListing {
    /// `None` after the last page.
    rest: Option<KeyRange>,
    page_size: PageSize,
    /// A page without an upper bound has been of no use.
    needs_bound: bool,
}

/// How many keys to ask for, so that a page is neither large nor slow.
#[derive(Clone, Copy)]
pub(crate) struct PageSize(usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(KEYS_AT_ONCE)
    }
}

impl PageSize {
    pub(super) fn keys(self, table: &Table) -> usize {
        table.load.throttle.batch(self.0.min(table.load.batch_rows.max(KEYS_AT_ONCE)))
    }

    pub(super) fn learn<'k>(&mut self, keys: impl ExactSizeIterator<Item = &'k Key>, took: Duration) {
        const PAGE_TIME: Duration = Duration::from_millis(500);
        let count = keys.len();
        let bytes: usize = keys.map(|key| key.packed().len()).sum();
        if count > 0 {
            let in_time = (count as f64 * PAGE_TIME.div_duration_f64(took)) as usize;
            self.0 =
                (PAGE_BYTES * count / bytes.max(1)).min(in_time.max(self.0 / 2)).min(self.0.saturating_mul(4)).max(1);
        }
    }
}

impl KeyListing {
    pub fn new(range: KeyRange, page_size: PageSize) -> Self {
        Self { rest: Some(range), page_size, needs_bound: false }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_none()
    }

    pub fn page_size(&self) -> PageSize {
        self.page_size
    }

    /// The next rows that the target should have, and the source's time spent. `None` if it cannot hash them.
    pub async fn next_in_source(&mut self, table: &Table, of: DigestOf) -> Result<Option<(Entries, Duration)>> {
        let Some(range) = self.rest.clone() else { return Ok(Some(Default::default())) };
        if of.scope == Scope::Keys {
            let mut pager = Pager::new(table, Lane::Bulk, Route::Range(range)).keys_only();
            let rows = pager.next().await?.map(|page| page.rows).unwrap_or_default();
            self.rest = if let Route::Range(rest) = pager.rest() { Some(rest.clone()) } else { None };
            let belonging = rows.into_iter().filter(|found| !matches!(found.content, Content::Excluded));
            return Ok(Some((belonging.map(|found| (found.key, 0)).collect(), pager.take_busy())));
        }
        let Some(scans) = table.source.scans() else { return Ok(None) };
        let limit = self.page_size.keys(table);
        let (hashes, took) = table.ask_timed(|| scans.row_hashes(&table.spec, &range, limit, of.salt)).await?;
        let Some(hashes) = hashes else { return Ok(None) };
        table.retry.unless_stopped(table.load.throttle.pay(hashes.len() as u64, 0, took)).await?;
        self.pass(&range, &hashes, limit, took);
        Ok(Some((hashes.into_iter().filter_map(|(key, hash)| Some((key, hash?))).collect(), took)))
    }

    /// The same, where the `known` keys have been in what is left of the range.
    ///
    /// A server compares each key with the range's end, which for text is a fifth of its work. So while a page of known
    /// keys is left, the statement has no end, and its page counts as far as the last key that is known.
    pub async fn next_among(
        &mut self,
        table: &Table,
        of: DigestOf,
        known: &HashMap<Key, u64>,
    ) -> Result<Option<(Entries, Duration)>> {
        let is_long = of.scope == Scope::Keys && !self.needs_bound && known.len() > table.load.batch_rows;
        let Some(range) = self.rest.clone().filter(|range| is_long && range.through.is_some()) else {
            return self.next_in_source(table, of).await;
        };
        let mut unbounded = Self::new(KeyRange { after: range.after.clone(), through: None }, self.page_size);
        let Some((mut entries, took)) = unbounded.next_in_source(table, of).await? else { return Ok(None) };
        entries.truncate(entries.iter().rposition(|(key, _)| known.contains_key(key)).map_or(0, |last| last + 1));
        match entries.last() {
            Some((last, _)) => self.rest = Some(range.past(last)),
            None => self.needs_bound = true,
        }
        Ok(Some((entries, took)))
    }

    /// The target's next rows. `None` if it cannot hash them.
    pub async fn next_in_target(&mut self, table: &Table, of: DigestOf) -> Result<Option<Entries>> {
        let Some(range) = self.rest.clone() else { return Ok(Some(Vec::new())) };
        let limit = self.page_size.keys(table);
        let began = Instant::now();
        let entries = match of.scope {
            Scope::Rows => table.retry.run(|| table.target.row_hashes(&range, limit, of.salt)).await?,
            Scope::Keys => {
                let keys = table.retry.run(|| table.target.keys(&range, limit)).await?;
                Some(keys.into_iter().map(|(key, _)| (key, 0)).collect())
            }
        };
        entries.iter().for_each(|entries| self.pass(&range, entries, limit, began.elapsed()));
        Ok(entries)
    }

    fn pass<T>(&mut self, range: &KeyRange, page: &[(Key, T)], limit: usize, took: Duration) {
        self.rest = page.last().filter(|_| page.len() == limit).map(|(last, _)| range.past(last));
        self.page_size.learn(page.iter().map(|(key, _)| key), took);
    }
}
