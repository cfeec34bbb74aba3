//! A group whose tables are all open and held: their backfills, and then one round after another.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::time::Instant;

use super::member::{Member, Memory};
use super::round::Summary;
use super::schedule::Schedule;
use crate::config::Settings;
use crate::delivery::TableOpener;
use crate::error::{Class, Result};
use crate::feeds::backfill::complete_backfill;
use crate::feeds::cursor::Sampler;
use crate::feeds::key_file::KeyFile;
use crate::ports::TargetGroup;
use crate::retry::Attempts;
use crate::state::{Backfill, Role, TableState, Urgency};

const BACKFILL_CHECK_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Group<'a> {
    pub name: &'a str,
    pub members: Vec<Member<'a>>,
    pub target: &'a dyn TargetGroup,
    pub opener: &'a TableOpener,
    pub settings: &'a Settings,
    pub sampler: &'a Sampler,
    pub file: &'a Arc<KeyFile>,
    pub guard: &'a dyn Guard,
}

#[async_trait]
pub(crate) trait Guard: Sync {
    /// Fails as `Changed` unless the group has the same tables, and each is in the source as it was when opened.
    async fn require_unchanged(&self) -> Result<()>;

    /// Fails if a target table has been made anew, or its server restored.
    async fn require_same_targets(&self) -> Result<()>;
}

impl Group<'_> {
    /// With `Role::Once` it returns after the first round that has all tables.
    pub async fn run(mut self, role: Role) -> Result<()> {
        let depths = self.put_parents_first();
        if self.members.iter().any(|member| !member.lease.read(TableState::is_backfilled)) {
            let unready = self.members.iter().filter(|member| !member.is_ready());
            let names: Vec<_> = unready.map(|member| member.name().clone()).collect();
            self.opener.retry.run(|| self.target.withdraw(&names)).await?;
        }
        // A single run has no time for an audit beside its round.
        for Member { table, lease, .. } in self.members.iter().filter(|_| role != Role::Follow) {
            let (now, interval) = (table.clock().await?, table.spec.rules.compare_every);
            if lease.read(|state| state.is_comparison_due(interval, now)) {
                lease.update(Urgency::Idle, TableState::request_comparison);
            }
        }
        let mut parts = vec![self.backfill(&depths).boxed(), self.keep_making_rounds(role).boxed()];
        if role == Role::Follow {
            parts.extend(self.members.iter().map(|member| member.keep_auditing().boxed()));
        }
        self.opener.retry.together(parts).await
    }

    /// Gives each member's depth below the tables that it refers to. In a circle, one of them comes first.
    fn put_parents_first(&mut self) -> Vec<usize> {
        let (mut left, mut depths) = (std::mem::take(&mut self.members), Vec::new());
        while !left.is_empty() {
            let names: Vec<_> = left.iter().map(|member| member.name().clone()).collect();
            let has_no_parent_left = |member: &mut Member<'_>| {
                self.target
                    .parents(member.name())
                    .iter()
                    .all(|parent| parent == member.name() || !names.contains(parent))
            };
            let mut level: Vec<_> = left.extract_if(.., has_no_parent_left).collect();
            if level.is_empty() {
                level.push(left.remove(self.in_a_circle(&left)));
            }
            depths.resize(depths.len() + level.len(), depths.last().map_or(0, |depth| depth + 1));
            self.members.extend(level);
        }
        depths
    }

    /// Each of `members` has a parent among them, so following those for long enough ends in a circle.
    fn in_a_circle(&self, members: &[Member<'_>]) -> usize {
        let parent_of = |position: usize| {
            let (own, parents) = (members[position].name(), self.target.parents(members[position].name()));
            members.iter().position(|other| other.name() != own && parents.contains(other.name())).unwrap_or(position)
        };
        members.iter().fold(0, |position, _| parent_of(position))
    }

    /// Copies the tables that have not been in a round. No capture runs beside that: their first round makes up for it.
    async fn backfill(&self, depths: &[usize]) -> Result<()> {
        let unready: Vec<_> = self.members.iter().zip(depths).filter(|(member, _)| !member.is_ready()).collect();
        for level in unready.chunk_by(|(_, left), (_, right)| left == right) {
            let copies = level.iter().map(|(member, _)| finish_backfill(member).boxed());
            self.opener.retry.together(copies.collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    async fn keep_making_rounds(&self, role: Role) -> Result<()> {
        let retry = &self.opener.retry;
        let mut memories: Vec<_> = self.members.iter().map(|_| Memory::new(self.file)).collect();
        let (mut schedule, mut has_begun) = (Schedule::default(), false);
        loop {
            // While a new table is copied, those that readers already rely on go on by themselves.
            let is_whole = self.members.iter().all(Member::is_ready);
            let takes_part = |member: &Member<'_>| {
                is_whole || role == Role::Follow && member.lease.read(|state| state.last_round().is_some())
            };
            let mut members: Vec<_> =
                self.members.iter().zip(&mut memories).filter(|(member, _)| takes_part(member)).collect();
            if members.is_empty() {
                retry.sleep(BACKFILL_CHECK_EVERY).await?;
                continue;
            }
            let requests: Vec<_> = self.members.iter().map(|member| member.lease.requests.borrow().latest).collect();
            let summary = match self.round_with_retries(&mut members).await {
                // A row may be waiting for one of the new table's.
                Err(error) if !is_whole && error.class == Class::NeedsPerson => {
                    while !self.members.iter().all(Member::is_ready) {
                        retry.sleep(BACKFILL_CHECK_EVERY).await?;
                    }
                    continue;
                }
                outcome => outcome?,
            };
            for (member, _) in &members {
                if member.lease.read(|state| state.backfill == Backfill::Finishing) {
                    finish_backfill(member).await?;
                }
            }
            if summary.is_whole {
                if !std::mem::replace(&mut has_begun, true) {
                    tracing::info!(group = self.name, tables = members.len(), "the group is consistent");
                }
                self.answer(&requests).await?;
                if role != Role::Follow {
                    return Ok(());
                }
            }
            let wait = async {
                tokio::select! {
                    biased;
                    () = self.until_requested(), if summary.is_whole => Ok(()),
                    due = self.until_due(&mut schedule, &summary, &mut members) => due,
                }
            };
            retry.unless_stopped(wait).await??;
        }
    }

    async fn round_with_retries(&self, members: &mut [(&Member<'_>, &mut Memory)]) -> Result<Summary> {
        let TableOpener { retry, load, .. } = self.opener;
        let mut attempts = Attempts::default();
        loop {
            retry.unless_stopped(load.until_unpaused()).await?;
            let began = Instant::now();
            // A pause gives the snapshot and the target's locks up.
            let until_paused = async { drop(load.paused.subscribe().wait_for(|paused| *paused).await) };
            let round = async {
                tokio::select! { biased; outcome = Box::pin(self.round(members)) => Some(outcome), () = until_paused => None }
            };
            match retry.unless_stopped(round).await? {
                Some(Ok(summary)) => {
                    tracing::debug!(group = self.name, took = ?began.elapsed(), cost = ?summary.cost, "made a round");
                    return Ok(summary);
                }
                Some(Err(error)) => retry.back_off(&mut attempts, error).await?,
                None => {}
            }
        }
    }

    /// Tells other processes that their `requests` to catch up are met.
    async fn answer(&self, requests: &[u64]) -> Result<()> {
        for (Member { lease, .. }, request) in self.members.iter().zip(requests) {
            if lease.read(|state| state.served < *request) {
                lease.update(Urgency::Soon, |state| state.served = *request);
                self.opener.retry.drain(|| lease.commit()).await?;
            }
        }
        Ok(())
    }

    async fn until_requested(&self) {
        let requested = self.members.iter().map(|Member { lease, .. }| {
            let (mut requests, served) = (lease.requests.subscribe(), lease.read(|state| state.served));
            async move { drop(requests.wait_for(|requests| requests.latest > served).await) }.boxed()
        });
        select_all(requested.collect::<Vec<_>>()).await;
    }
}

async fn finish_backfill(member: &Member<'_>) -> Result<()> {
    complete_backfill(&member.table, member.lease, None).await.map_err(|error| error.about(member.name()))
}
