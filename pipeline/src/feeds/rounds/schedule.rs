//! When a group's next round is due. A wrong guess costs only time, as every round reads all that has changed.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use rowtide_schemas::TableName;
use tokio::time::{Instant, sleep_until, timeout};

use super::group::Group;
use super::member::{Member, Memory};
use super::round::Summary;
use crate::error::Result;
use crate::planning::RoundMethod;
use crate::ports::Counter;

/// The least time between the starts of two rounds that the log alone feeds.
const LOGGED_ROUND: Duration = Duration::from_millis(50);
/// A quiet group has a round this often at most, which keeps the time that its readers are told current.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Rounds that nothing asked for take no more than one part in this many of the source's time.
const IDLE_PARTS: u32 = 20;

/// The counters of a group's tables, as they were before its last round.
#[derive(Default)]
pub(super) struct Schedule {
    seen: Option<HashMap<TableName, Counter>>,
}

impl Group<'_> {
    pub(super) async fn until_due(
        &self,
        schedule: &mut Schedule,
        last: &Summary,
        members: &mut [(&Member<'_>, &mut Memory)],
    ) -> Result<()> {
        let poll = self.settings.poll;
        let is_logged = members.iter().all(|(member, _)| member.method == RoundMethod::Log);
        if self.settings.budgets_rounds {
            let mut pace = self.opener.load.budget.burst();
            pace.rest(last.cost).await;
            pace.settle().await;
        }
        let earliest = last.begun + if is_logged { poll.min(LOGGED_ROUND) } else { poll };
        sleep_until(earliest.max(Instant::now() + self.settings.load.batch_pause)).await;
        if last.has_found_changes && !is_logged {
            return Ok(());
        }
        let idle_rest = last.cost * IDLE_PARTS;
        let mut next_poll = Instant::now();
        while last.begun.elapsed() < idle_rest.max(HEARTBEAT) {
            for (member, memory) in members.iter_mut() {
                member.hints.map(|hints| hints.collect(&mut memory.later_hints)).transpose()?;
                if !memory.later_hints.is_empty() || member.suspects.len() > 0 {
                    return Ok(());
                }
            }
            if !is_logged && Instant::now() >= next_poll {
                let asked = Instant::now();
                if self.may_have_changed(schedule, last.begun, idle_rest).await {
                    return Ok(());
                }
                next_poll = asked + poll.max(asked.elapsed() * IDLE_PARTS);
            }
            let news = members.iter().filter_map(|(member, _)| member.hints).map(|hints| hints.until_news().boxed());
            let never = std::future::pending().boxed();
            timeout(poll.min(HEARTBEAT), select_all(news.chain([never]).collect::<Vec<_>>())).await.ok();
        }
        Ok(())
    }

    async fn may_have_changed(&self, schedule: &mut Schedule, since: Instant, idle_rest: Duration) -> bool {
        let unchanged_since = self.opener.planner.catalog.commit_mark.unchanged_since(Instant::now()).await;
        if unchanged_since.is_some_and(|unchanged| unchanged <= since) {
            return false;
        }
        // Something was committed, and a counter may be slow to show it.
        if unchanged_since.is_some() && since.elapsed() >= idle_rest {
            return true;
        }
        let Some(scans) = self.opener.servers.source.scans() else { return true };
        let schemas = BTreeSet::from_iter(self.members.iter().map(|member| member.name().schema.clone()));
        // A failure is not reported here, as the next round meets it too.
        let Ok(mut counters) = scans.counters(&Vec::from_iter(schemas)).await else { return true };
        counters.retain(|name, _| self.members.iter().any(|member| member.name() == name));
        let has_moved = schedule.seen.as_ref() != Some(&counters) || counters.values().any(|own| !own.is_settled);
        schedule.seen = Some(counters);
        has_moved
    }
}
