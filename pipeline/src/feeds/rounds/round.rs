//! One round, from the target's transaction and the source's snapshot to the commit.
//!
//! The transaction begins first, and waits for every other write to its tables. So whatever the target holds was read
//! before the snapshot, and if that is not the row's state in the snapshot, the row has changed since the offsets.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::{Sample, SourceTime};
use tokio::time::Instant;

use super::changes::{Search, Span};
use super::group::Group;
use super::member::{Member, Memory, Moment, Owed, Part};
use super::settle::settle;
use super::writer::{Attempt, Writer};
use crate::delivery::LoadControl;
use crate::error::{Error, Result};
use crate::feeds::compare::Foreign;
use crate::feeds::scan::Hurry;
use crate::planning::{RoundMethod, Tracking};
use crate::ports::{GroupStatus, LogPosition, Scope, SourceConnector, TargetRound, XidSnapshot};
use crate::state::Urgency;

/// What a committed round tells of when the next is due.
pub(super) struct Summary {
    /// All that was committed before this is in the target.
    pub begun: Instant,
    pub has_found_changes: bool,
    /// The source's time.
    pub cost: Duration,
    /// It had all of the group's tables.
    pub is_whole: bool,
}

/// The source as a round sees it.
struct View<'a> {
    source: Arc<dyn SourceConnector>,
    load: Arc<LoadControl>,
    /// Taken before the snapshot.
    sample: &'a Sample,
    /// Taken after the snapshot, if a table rests on its stamps. It lacks each transaction that the snapshot sees.
    later_sample: Option<Sample>,
    /// The source's clock after the snapshot was taken.
    clock: SourceTime,
    xids: Option<XidSnapshot>,
    rounds_before: u64,
}

impl Group<'_> {
    /// Takes these of the group's tables, parents first, to a fresh snapshot.
    pub(super) async fn round(&self, members: &mut [(&Member<'_>, &mut Memory)]) -> Result<Summary> {
        let opener = self.opener;
        for (member, memory) in members.iter_mut() {
            member.enlist(self.name).await?;
            member.lease.confirm().await?;
            member.prepare(memory, self.file).await?;
        }
        let names: Vec<_> = members.iter().map(|(member, _)| member.name().clone()).collect();
        let specs: Vec<_> = members.iter().map(|(member, _)| member.table.spec.clone()).collect();
        // A first sample can take seconds, so it is taken before the target is locked.
        let sample = self.sampler.since(Instant::now()).await?;
        // Later, a restore shows in the number of the target's last round. That does not count what a backfill wrote.
        if members
            .iter()
            .any(|(member, _)| member.lease.read(|state| state.last_round().is_none_or(|last| last.number == 0)))
        {
            self.guard.require_same_targets().await?;
        }
        let mut transaction = self.target.begin(&names).await?;
        let mut positions = Vec::new();
        for (member, memory) in members.iter_mut() {
            memory.hints.append(&mut memory.later_hints)?;
            positions.push(member.hints.map(|hints| hints.collect(&mut memory.hints)).transpose()?);
        }

        let is_open = opener.progress.note_snapshot(self.name);
        let snapshot = opener.planner.require_rounds()?.0.open_snapshot(&specs).await?;
        let (source, opened) = (snapshot.source(), Instant::now());
        members.iter().find_map(|(member, _)| member.hints).inspect(|hints| hints.request_mark());
        let xids = match source.heap().filter(|_| members.iter().any(|(member, _)| member.table.tracking.by_xmin)) {
            Some(heap) => Some(heap.xid_snapshot().await?),
            None => None,
        };
        let later_sample = match members.iter().any(|(member, _)| member.method == RoundMethod::Stamps) {
            true => Some(self.sampler.since(opened).await?.value.clone()),
            false => None,
        };
        let view = View {
            later_sample,
            source,
            load: Arc::new(opener.load.for_round()),
            sample: &sample.value,
            clock: opener.servers.source.clock().await?,
            xids,
            rounds_before: transaction.rounds_before(),
        };
        for (member, memory) in members.iter_mut() {
            if let Some(hints) = member.hints {
                hints.collect_until(opened, &mut memory.later_hints, &mut memory.hints).await?;
            }
        }
        let mut parts = Vec::new();
        for ((member, memory), position) in members.iter_mut().zip(positions) {
            let part = self.bring_up(member, memory, &view, position).await;
            parts.push(part.map_err(|error| error.about(member.name()))?);
        }
        let mut writers: Vec<_> = parts.iter_mut().map(|(writer, _)| writer).collect();
        settle(&mut *transaction, &mut writers).await?;
        self.undo_cascades(&mut *transaction, &mut writers).await?;
        // DDL can change rows in ways that no round would find. Any that waits for the snapshot is the next round's affair.
        let checked = Instant::now();
        self.guard.require_unchanged().await?;
        let cost = checked.elapsed();
        snapshot.close().await?;
        drop(is_open);

        let is_whole = members.len() == self.members.len();
        let status = GroupStatus {
            is_consistent: is_whole && !self.settings.partial_groups.iter().any(|group| group == self.name),
            source_time: Some(sample.value.time),
            parked_rows: parts.iter().map(|(writer, _)| writer.written.parked.len() as u64).sum(),
            rounds: view.rounds_before + 1,
        };
        transaction.commit(&status).await?;
        drop(transaction);

        let (begun, xids) = (sample.begun, view.xids.as_ref());
        let moment = Moment { group: self.name, number: status.rounds, sample: view.sample, begun, xids };
        let mut summary = Summary { begun, has_found_changes: false, cost, is_whole };
        for ((member, memory), (writer, part)) in members.iter_mut().zip(parts) {
            summary.has_found_changes |= writer.written.tally.read > 0;
            summary.cost += writer.busy;
            member.record(memory, writer.written, part, &moment).await.map_err(|error| error.about(member.name()))?;
        }
        Ok(summary)
    }

    /// A foreign key of the target's may have carried a parent's new value into rows that were right as they were.
    async fn undo_cascades(&self, transaction: &mut dyn TargetRound, writers: &mut [&mut Writer]) -> Result<()> {
        let mut written = vec![0; writers.len()];
        // What is put right can cascade in its turn, at most once for each table.
        for _ in 0..=writers.len() {
            let now: Vec<_> = writers.iter().map(|writer| writer.written.tally.written).collect();
            let moved = writers.iter().zip(now.iter().zip(&written)).filter(|(_, (now, before))| now > before);
            let moved: Vec<_> = moved.map(|(writer, _)| writer.table.name().clone()).collect();
            written = now;
            let is_hit = |writer: &&mut &mut Writer| {
                self.target.cascading_parents(writer.table.name()).iter().any(|parent| moved.contains(parent))
            };
            let hit: Vec<_> = writers.iter_mut().filter(is_hit).collect();
            if hit.is_empty() {
                return Ok(());
            }
            for writer in hit {
                let (table, hurry) = (writer.table.clone(), Hurry::default());
                let mut search = Search::new(&table, writer, RoundMethod::Comparison, &hurry, self.file);
                search
                    .compare(Scope::Rows, Foreign::in_table(&table))
                    .await
                    .map_err(|error| error.about(table.name()))?;
            }
            settle(transaction, writers).await?;
        }
        Err(Error::needs_person(
            "the target's foreign keys keep changing rows that were just written",
            "Make them ON UPDATE NO ACTION, as rowtide brings the changed rows itself",
        ))
    }

    /// Sends all that differs in one table, but for the rows that it postpones.
    async fn bring_up(
        &self,
        member: &Member<'_>,
        memory: &mut Memory,
        view: &View<'_>,
        position: Option<Arc<LogPosition>>,
    ) -> Result<(Writer, Part)> {
        let (lease, method) = (member.lease, member.method);
        let tracking = Tracking { by_xmin: method == RoundMethod::Xmin, ..member.table.tracking };
        let table = member.table.in_round(view.source.clone(), member.target.clone(), tracking, view.load.clone());
        let version = lease.update(Urgency::Idle, |state| state.next_version(view.clock));
        let mut writer = Writer::new(table.clone(), version, memory.parked.clone(), self.file);

        let mut owed = member.owed(view.rounds_before);
        if let Some(reason) = memory.hints.doubt.or(memory.later_hints.doubt).filter(|_| owed == Owed::Nothing) {
            tracing::info!(table = %member.name(), reason, "the log does not name the changed rows; comparing");
            owed = Owed::Comparison(Foreign::in_table(&member.table));
        }
        if method == RoundMethod::Log && owed == Owed::Nothing {
            for keys in memory.hints.keys.chunks_with(&memory.later_hints.keys) {
                writer.send_keys(&keys?, Attempt::First).await?;
            }
        }
        for keys in memory.once_parked.iter().chain([&memory.extra]) {
            writer.send_spool(keys, Attempt::First).await?;
        }
        writer.send_keys(&memory.take_waiting(), Attempt::Again).await?;

        let span = lease.read(|state| Span {
            samples: state.offset.as_ref().map(|offset| offset.sample().clone()).zip(view.later_sample.as_ref()),
            xids: state.scanning().and_then(|own| Some(own.xmin.as_ref()?.snapshot.clone())).zip(view.xids.as_ref()),
            clock: view.clock,
        });
        // If this round fails, nothing tells which state its manifest or the target is left in.
        let last = memory.manifest.take().filter(|_| memory.round == view.rounds_before);
        let hurry = Hurry::default();
        let mut search = Search::new(&table, &mut writer, method, &hurry, self.file);
        let manifest = search.run(&span, owed, last).await?;
        let (spent, foreign_rows) = (search.look.pace.spent(), search.foreign_rows);
        writer.busy += spent;
        Ok((writer, Part { owed, manifest, position, foreign_rows }))
    }
}
