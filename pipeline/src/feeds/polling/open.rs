//! Opening a polled table: planning it, checking both servers against the stored state, and storing what was found.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowtide_schemas::{KeyRange, Offset};
use tokio::sync::watch;
use tokio::time::Instant;

use super::audits::Audits;
use super::binding::{Opened, bind_to_opened, require_same_row_keys};
use super::runner::{Shared, TableRunner};
use crate::delivery::TableOpener;
use crate::error::{Error, Result};
use crate::feeds::compare::require_most_rows;
use crate::feeds::cursor::{CaptureReader, read_mark};
use crate::feeds::scan::Hurry;
use crate::planning::{CatalogReading, Tracking};
use crate::ports::Access;
use crate::state::{Backfill, Fingerprint, HeldLease, Provenance, SourceMatch, TableState, Urgency};

impl<'a> TableRunner<'a> {
    /// A table that `is_grouped` is to change only in rounds.
    pub async fn open(
        opener: &TableOpener,
        shared: &'a Shared,
        lease: &'a HeldLease,
        catalog: &CatalogReading,
        is_grouped: bool,
    ) -> Result<Self> {
        let TableOpener { planner, retry, .. } = opener;
        let name = &lease.lease.table;
        let sampler = &shared.poller.sampler;
        let stored = lease.read(TableState::clone);
        let (before, binding) = (stored.columns.clone(), stored.binding.clone());
        let mut spec = retry.run(|| planner.plan_one(catalog, name, &stored)).await.map_err(Error::for_one_table)?;
        if let Some(log) = spec.delete_log.as_ref().filter(|log| log.spec.is_none()) {
            return Err(Error::needs_person(
                format!("its delete log {} does not exist", log.name),
                "Run the statements that `rowtide schema` prints for the source",
            ));
        }
        let fingerprint = Fingerprint::of(&spec, &planner.info.identity);
        binding.iter().try_for_each(|binding| binding.fingerprint.admit(&fingerprint))?;
        let lineage = retry.run(|| planner.catalog.lineage_since(catalog.begun)).await?;
        let source_match = binding.as_ref().map(|binding| binding.admit_lineage(name, &lineage.value)).transpose()?;
        let mut zones = Vec::new();
        if let Some(cursor) = Arc::make_mut(&mut spec).cursor.as_mut().filter(|cursor| cursor.zone_is_guessed()) {
            let stored = binding.as_ref().and_then(|binding| binding.provenance.as_ref());
            zones = Provenance::zones_after(stored, &planner.info, &lineage.value);
            cursor.guess_zone_among(&zones);
        }
        planner.reserve_target(&spec).await?;
        // Reading no rows proves the privileges before anything is created.
        let nothing = KeyRange::default();
        let rows = opener.servers.source.require_rows()?;
        if let Some(scans) = opener.servers.source.scans().filter(|_| spec.is_read_whole()) {
            scans.forget_copy(name);
        }
        if !spec.is_read_whole() || binding.is_none() {
            retry.run(|| rows.nth_key(&spec, &nothing, 1)).await?;
        }

        if binding.is_some() {
            lease.read(|state| sampler.resume(state.offset.iter().map(Offset::sample)));
        }
        let tracking = opener.tracking(&spec).await?;
        let hints = shared.subscribe(&spec, tracking, lease, retry).await?;
        let tracking = if hints.is_some() { Tracking::BY_LOG } else { tracking };
        let former = stored.former_columns(&spec.source);
        let access = Access::Own { before: &former };
        let table = opener.open_tracked(spec.clone(), tracking, access, Some(lease.clone())).await?;
        require_most_rows(&table, source_match.unwrap_or(SourceMatch::Same)).await?;
        let incarnation = retry.run(|| table.target.incarnation()).await?;
        let mut provenance = Provenance::of(&table.spec, &planner.info, zones, &lineage.value, incarnation);
        // A locked table tells nothing. What was stored stays, so that the DDL which holds the lock is still noticed.
        provenance.revision = provenance.revision.or_else(|| binding.as_ref()?.provenance.as_ref()?.revision.clone());
        // Its sentinel keys are its first and last, so only an empty table has none.
        let target_is_empty = retry.run(|| table.target.witnesses()).await?.is_empty();
        if !target_is_empty {
            require_same_row_keys(&table.spec, &before)?;
        }
        let opened_at = Instant::now();
        let serial_mark = match &table.spec.cursor {
            Some(cursor) if cursor.is_serial() => Some(read_mark(&table, sampler).await?),
            _ => None,
        };
        let sample = match serial_mark.as_ref().filter(|_| binding.is_none()) {
            // A transaction that is older than the first mark would have the whole table read again.
            Some(mark) => retry.run(|| sampler.clear_of(mark.time)).await?,
            None => retry.run(|| sampler.since(opened_at)).await?,
        };
        let xids = if table.tracking.by_xmin { Some(retry.run(|| sampler.xid_snapshot()).await?) } else { None };
        let target = table.target.identity();
        retry.run(|| planner.note_withheld(&table.spec, &stored, &target.id)).await?;
        let opened = Opened {
            spec: &table.spec,
            fingerprint,
            provenance,
            target,
            target_is_empty,
            sample: &sample.value,
            xids,
            serial_mark,
            hints: hints.as_ref(),
            is_grouped,
        };
        if let Some(reason) = lease.update(Urgency::Soon, |state| bind_to_opened(state, opened)) {
            tracing::info!(table = %name, reason, "backfilling again");
        }
        let mut runner = Self {
            target_was_altered: binding.is_some_and(|binding| binding.target_definition != target.definition),
            is_first_copy: false,
            owes_comparison: AtomicBool::default(),
            table: table.clone(),
            lease,
            shared,
            planner: planner.clone(),
            planned: spec,
            hints,
            reader: CaptureReader::default(),
            hurry: Hurry::default(),
            audits: Audits::default(),
            caught_up: watch::Sender::default(),
        };
        runner.check_sentinel_keys().await?;
        runner.is_first_copy = target_is_empty && lease.read(|state| state.backfill == Backfill::Due);
        lease.update(Urgency::Soon, |state| {
            state.mark_running();
            // Rows were checked against the old definition until the change was noticed.
            if runner.target_was_altered && (is_grouped || table.spec.rules.compare_every.is_some()) {
                state.request_comparison();
            }
            if table.target.is_overwritten() && state.foreign_rows > 0 {
                state.request_comparison();
            }
            shared.bound.hold_back(state);
            runner.owes_comparison = state.owes_comparison().into();
        });
        retry.drain(|| lease.commit()).await?;
        if let Some(offset) = lease.read(|state| state.scanning()?.xmin.clone()) {
            let mut turn = runner.reader.turn().await;
            turn.raise_xmin_floor(offset.snapshot.xmin);
            turn.end();
        }
        Ok(runner)
    }
}
