//! Chooses a table's manifest, and makes each look: xmin, the manifest, and then the suspects.

use std::sync::Arc;

use rowtide_schemas::{KeyRange, SourceTime};

use super::block_manifest::BlockManifest;
use super::look::Look;
use super::range_manifest::RangeManifest;
use super::suspects::{Evidence, Suspects};
use super::xmin::HeapScan;
use crate::delivery::Table;
use crate::error::Result;
use crate::feeds::cursor::CaptureReader;
use crate::feeds::key_file::KeyFile;
use crate::planning::Tracking;
use crate::ports::{DigestOf, Scope};
use crate::state::HeldLease;

pub(crate) struct Scanner<'a> {
    table: &'a Arc<Table>,
    lease: &'a HeldLease,
    reader: &'a CaptureReader,
    manifest: Option<Manifest>,
    /// The manifest has had its first look.
    is_listed: bool,
    suspects: Suspects,
}

enum Manifest {
    Blocks(BlockManifest),
    Ranges(RangeManifest),
}

pub(crate) struct Findings {
    /// The source's clock before the look.
    pub began: SourceTime,
    /// The manifest is new or was overwhelmed, so only the target can tell what else differs.
    pub needs_audit: bool,
}

impl Manifest {
    fn scope(&self) -> Scope {
        match self {
            Self::Blocks(_) => Scope::Keys,
            Self::Ranges(manifest) => manifest.of.scope,
        }
    }

    fn rows(&self) -> u64 {
        match self {
            Self::Blocks(manifest) => manifest.rows(),
            Self::Ranges(manifest) => manifest.rows(),
        }
    }
}

impl<'a> Scanner<'a> {
    /// One that only follows xmin, if the table does.
    pub fn new(table: &'a Arc<Table>, lease: &'a HeldLease, reader: &'a CaptureReader) -> Self {
        Self { table, lease, reader, manifest: None, is_listed: false, suspects: Suspects::default() }
    }

    /// What its manifest covers, if it has one.
    pub fn scope(&self) -> Option<Scope> {
        self.manifest.as_ref().map(Manifest::scope)
    }

    /// Starts the manifest that suits the table as it is now, if any does.
    pub async fn choose_manifest(&mut self, file: &Arc<KeyFile>) -> Result<()> {
        let table = self.table;
        let spec = &*table.spec;
        self.set_manifest(None);
        if !spec.can_have_manifest() {
            return Ok(());
        }
        let manifest = if table.relies_on_comparison() {
            self.by_ranges(file, Scope::Rows).await?
        } else if table.tracking.by_hash_if_small
            && let Some(of_rows) = self.by_ranges(file, Scope::Rows).await?
            && self.is_small().await?
        {
            Some(of_rows)
        } else if !spec.rules.sweep {
            None
        } else if table.source.heap().is_some_and(|heap| heap.has_xmin(spec)) && !spec.has_conditions() {
            Some(Manifest::Blocks(BlockManifest::new(file.clone())))
        } else {
            self.by_ranges(file, Scope::Keys).await?
        };
        self.set_manifest(manifest);
        Ok(())
    }

    async fn by_ranges(&self, file: &Arc<KeyFile>, scope: Scope) -> Result<Option<Manifest>> {
        let table = self.table;
        let Some(scans) = table.source.scans() else { return Ok(None) };
        let of = DigestOf { scope, salt: fastrand::u32(..1 << 30) };
        let can_digest = table.retry.run(|| scans.can_digest_ranges(&table.spec, of)).await?;
        Ok(can_digest.then(|| Manifest::Ranges(RangeManifest::new(file.clone(), of))))
    }

    async fn is_small(&self) -> Result<bool> {
        let (table, all) = (self.table, KeyRange::default());
        let source = table.rows()?;
        Ok(table.ask(|| source.nth_key(&table.spec, &all, Tracking::SMALL_ROWS + 1)).await?.is_none())
    }

    /// Whether its rows are hashed because it was small, and it no longer is by far.
    pub fn has_outgrown_manifest(&self) -> bool {
        let is_large =
            |manifest: &Manifest| manifest.scope() == Scope::Rows && manifest.rows() > 2 * Tracking::SMALL_ROWS;
        !self.table.relies_on_comparison() && self.manifest.as_ref().is_some_and(is_large)
    }

    fn set_manifest(&mut self, manifest: Option<Manifest>) {
        self.table.written_keys.set_wanted(manifest.is_some());
        self.manifest = manifest;
        self.is_listed = false;
        self.suspects = Suspects::default();
    }

    /// Makes a whole look. `catch_up` has the cursor deliver what it can, so that nothing is written twice.
    pub async fn look(&mut self, look: &mut Look<'_>, catch_up: impl Future<Output = Result<()>>) -> Result<Findings> {
        let table = self.table;
        let began = table.clock().await?;
        let written = table.written_keys.take();
        let rows_before = self.manifest.as_ref().map(Manifest::rows);
        let heap_scan = HeapScan { table, lease: self.lease, reader: self.reader, began };
        match &mut self.manifest {
            Some(Manifest::Blocks(manifest)) => heap_scan.run(look, Some(manifest)).await?,
            _ if table.tracking.by_xmin => heap_scan.run(look, None).await?,
            _ => {}
        }
        if let Some(Manifest::Ranges(manifest)) = &mut self.manifest {
            manifest.update(look).await?;
        }
        if let Some(error) = look.failure.take() {
            tracing::warn!(
                table = %table.name(), %error,
                "its keys cannot be kept in a temporary file, so deletes take longer; see that TMPDIR has room"
            );
            self.set_manifest(None);
        }
        let Some(manifest) = &self.manifest else { return Ok(Findings { began, needs_audit: false }) };
        let is_new = !std::mem::replace(&mut self.is_listed, true);
        let is_complete = written.is_some() && !look.has_overflowed;
        let written = written.unwrap_or_default();
        if table.tracking.by_cursor && look.changed.iter().any(|key| !written.contains(key)) {
            catch_up.await?;
        }
        if look.has_overflowed {
            // Some of a mass delete would pass for a few rows.
            look.gone.clear();
        }
        let evidence = Evidence { scope: manifest.scope(), written, rows_before, rows_now: manifest.rows() };
        let is_settled = self.suspects.check(look, evidence).await?;
        Ok(Findings { began, needs_audit: is_new || !is_complete || !is_settled })
    }

    /// Checks only the keys that were written since the last look. True if an audit is needed.
    pub async fn check_written_keys(&mut self, look: &mut Look<'_>) -> Result<bool> {
        let (Some(manifest), Some(written)) = (&self.manifest, self.table.written_keys.take()) else { return Ok(true) };
        let evidence = Evidence { scope: manifest.scope(), written, rows_before: None, rows_now: manifest.rows() };
        Ok(!self.suspects.check(look, evidence).await?)
    }
}
