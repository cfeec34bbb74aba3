//! Estimates of how long each kind of change takes to arrive, from a table's size and the source's budget.

use std::time::Duration;

use rowtide_pipeline::{DigestOf, Engine, Estimate, Result, Scope, TableSpec, Tracking, UntrackedChange};
use serde::Serialize;

use crate::terminal::{counted, span};

/// To notice that a counter has moved.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Delays {
    /// By the source's statistics.
    rows: u64,
    /// `None` if they are not looked for.
    deletes: Option<Delay>,
    unstamped: Option<Delay>,
}

#[derive(Clone, Copy, Serialize)]
struct Delay {
    /// For a change in a table that was quiet.
    lone_seconds: f64,
    /// Under steady changes, if this is the only table that has them.
    busy_seconds: f64,
}

impl Delays {
    /// `None` if the source has no statistics of the table, or if its size does not matter.
    pub async fn of(
        spec: &TableSpec,
        tracking: Tracking,
        untracked: &[UntrackedChange],
        engine: &Engine,
        tables: usize,
    ) -> Result<Option<Self>> {
        let Some(scans) = engine.servers.source.scans().filter(|_| !tracking.by_log) else { return Ok(None) };
        let Some(Estimate { rows, scan_keys, hash_rows }) = scans.estimate(spec).await? else { return Ok(None) };
        let paced = |cost: Duration| cost.div_f64(engine.servers.scan_share(engine.settings.source_budget, tables));
        let delay = |lone: Duration, busy: Duration| Delay { lone_seconds: tenths(lone), busy_seconds: tenths(busy) };
        let pause = if tracking.has_fixed_interval || spec.source.is_view { spec.rules.sweep_every } else { NOTICE };
        let by_look = |cost| delay(pause + cost, pause + cost + paced(cost));
        let by_comparison =
            spec.rules.compare_every.map(|every| every + paced(hash_rows)).map(|time| delay(time, time));

        let is_hashed_as_small = tracking.by_hash_if_small
            && rows <= Tracking::SMALL_ROWS
            && scans.can_digest_ranges(spec, DigestOf { scope: Scope::Rows, salt: 0 }).await?;
        let hashes_rows = !tracking.by_cursor && !tracking.by_xmin
            || untracked.iter().any(|change| change.updates)
            || is_hashed_as_small;
        let (deletes, unstamped) = if hashes_rows {
            (Some(by_look(hash_rows)), Some(by_look(hash_rows)))
        } else {
            let by_scan = Some(by_look(scan_keys));
            // Without a unique index there is no manifest, so each look is a sweep.
            let by_sweep = if spec.key_is_enforced() { by_scan } else { Some(by_look(hash_rows)) };
            (
                if spec.rules.sweep { by_sweep } else { by_comparison },
                if tracking.by_xmin { by_scan } else { by_comparison },
            )
        };
        Ok(Some(Self { rows, deletes: deletes.filter(|_| spec.removes_extra_rows()), unstamped }))
    }

    pub fn in_words(&self) -> String {
        let time = |seconds| span(Duration::from_secs_f64(seconds));
        let words = |what: &str, delay: Option<Delay>| match delay
            .map(|delay| (time(delay.lone_seconds), time(delay.busy_seconds)))
        {
            None => format!("{what} is not looked for"),
            Some((lone, busy)) if lone == busy => format!("{what} takes about {lone}"),
            Some((lone, busy)) => format!("{what} takes about {lone}, or {busy} under steady changes"),
        };
        let (deletes, unstamped) = (words("a hard delete", self.deletes), words("an unstamped change", self.unstamped));
        format!("in a running sync and with about {}, {deletes}; {unstamped}", counted(self.rows, "row"))
    }
}

fn tenths(time: Duration) -> f64 {
    (time.as_secs_f64() * 10.0).round() / 10.0
}
