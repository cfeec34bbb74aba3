//! What a table is guaranteed, in plain words.

use rowtide_pipeline::{Cursor, Engine, Paging, RoundMethod, TableSpec, Tracking, UntrackedChange, Value};
use rowtide_schemas::Kind;
use serde::Serialize;

use super::delays::Delays;
use super::group::Membership;
use crate::terminal::span;

#[derive(Serialize)]
pub struct Contract {
    target: String,
    key: Vec<String>,
    cursor: Option<CursorFacts>,
    /// The ways in which inserts and updates are found.
    pub capture: Vec<&'static str>,
    rows: String,
    order: String,
    deletes: String,
    delay: String,
    estimate: Option<Delays>,
    can_miss: String,
    /// Set if it is in a consistent group.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Membership>,
}

#[derive(Serialize)]
struct CursorFacts {
    column: String,
    #[serde(rename = "type")]
    declared: String,
    nullable: bool,
    indexed: bool,
    paging: &'static str,
    precision: String,
    /// The zones that it is read in. Empty if its values are instants.
    zones: Vec<String>,
}

impl Contract {
    pub fn of(
        spec: &TableSpec,
        tracking: Tracking,
        untracked: &[UntrackedChange],
        estimate: Option<Delays>,
        engine: &Engine,
    ) -> Self {
        let tracked = engine.settings.track_transactions && engine.info.blind.is_none();
        let polled = Self {
            target: spec.dotted_target(),
            key: spec.key_names(),
            cursor: spec.cursor.as_ref().map(CursorFacts::of),
            capture: match (tracking.by_cursor, tracking.by_xmin) {
                (true, true) => vec!["cursor", "xmin"],
                (true, false) => vec!["cursor"],
                (false, true) => vec!["xmin"],
                (false, false) => vec!["compare"],
            },
            rows: format!("{}; one that the target cannot hold exactly is parked", rows(spec)),
            order: order(spec),
            deletes: deletes(spec, tracking),
            delay: delay(spec, tracking, untracked, engine),
            estimate,
            can_miss: can_miss(spec, tracking, tracked),
            group: None,
        };
        if tracking.by_log {
            return polled.by_log(spec);
        }
        if engine.servers.source.log().is_none() {
            return polled;
        }
        Self {
            deletes: if spec.rules.deletes { "applied as the producer sends them".into() } else { polled.deletes },
            capture: vec!["messages"],
            delay: "a message is applied as soon as its producer has committed it".into(),
            can_miss: "what the producer misses, and edits made in the target, until `verify --repair` from the \
                source database"
                .into(),
            ..polled
        }
    }

    fn by_log(self, spec: &TableSpec) -> Self {
        let marked = if spec.rules.mark_deleted { "; the target's row is marked, not removed" } else { "" };
        let by_sql = if spec.has_expressions() { ", or one in what its SQL reads besides the row" } else { "" };
        Self {
            capture: vec!["log"],
            deletes: if spec.rules.deletes {
                format!("seen in the log, as quickly as other changes{marked}")
            } else {
                self.deletes
            },
            delay: "a change is read as soon as the log has shown it and it is visible".into(),
            can_miss: until_compared(spec, &format!("a change that its session keeps out of the log{by_sql}")),
            ..self
        }
    }

    pub fn in_group(self, spec: &TableSpec, group: &str, method: RoundMethod) -> Self {
        let membership = Membership::of(spec, group, method);
        let is_as_alone = matches!(method, RoundMethod::Log | RoundMethod::Stamps);
        Self {
            capture: vec![membership.method],
            rows: rows(spec),
            order: "a row never goes back to an older state, and one transaction's rows arrive together".into(),
            deletes: "found in each round, together with other changes".into(),
            delay: "a change arrives with the next round of its group".into(),
            estimate: None,
            can_miss: if is_as_alone { self.can_miss } else { until_compared(spec, "an edit made in the target") },
            group: Some(membership),
            ..self
        }
    }

    pub fn terms(&self) -> Vec<(&'static str, String)> {
        let estimate = self.estimate.as_ref().map(|delays| ("estimate", delays.in_words()));
        let terms = [
            ("target", self.target.clone()),
            ("key", self.key.join(", ")),
            ("cursor", self.cursor.as_ref().map_or("none".into(), CursorFacts::in_words)),
            ("capture", self.capture.join(", and behind it ")),
            ("rows", self.rows.clone()),
            ("order", self.order.clone()),
            ("deletes", self.deletes.clone()),
            ("delay", self.delay.clone()),
        ];
        let group = self.group.as_ref().map(|group| ("group", group.in_words()));
        terms.into_iter().chain(estimate).chain(group).chain([("can miss", self.can_miss.clone())]).collect()
    }
}

impl CursorFacts {
    fn of(cursor: &Cursor) -> Self {
        let zoneless = matches!(cursor.column.kind, Kind::Timestamp { zoned: false, .. } | Kind::Date);
        let known = cursor.zones.iter().filter(|_| zoneless).filter_map(|zone| zone.iana_name().map(str::to_owned));
        let mut zones: Vec<_> = cursor.stated_zone.clone().map_or_else(|| known.collect(), |stated| vec![stated]);
        zones.dedup();
        Self {
            column: cursor.column.name.clone(),
            declared: cursor.column.declared.clone(),
            nullable: cursor.column.nullable,
            indexed: cursor.indexed,
            paging: match cursor.paging {
                Paging::Keyset => "keyset",
                Paging::TimeWindow => "time-window",
                Paging::Stream => "stream",
            },
            precision: match jiff::SignedDuration::try_from(cursor.tick()).unwrap_or_default() {
                _ if cursor.is_serial() => "one id".into(),
                tick => format!("{tick:#}"),
            },
            zones,
        }
    }

    fn in_words(&self) -> String {
        let Self { column, declared, precision, zones, paging, .. } = self;
        let nullable = if self.nullable { "nullable" } else { "never NULL" };
        let indexed = if self.indexed { "indexed" } else { "not indexed" };
        let zones = if zones.is_empty() { String::new() } else { format!(", read as time in {}", zones.join(" or ")) };
        format!("{column} ({declared}): {nullable}, {indexed}, in steps of {precision}{zones}; {paging} paging")
    }
}

fn rows(spec: &TableSpec) -> String {
    let rows = spec.filter.as_ref().map_or("every row".into(), |filter| format!("the rows where {filter}"));
    let (copied, all) = (spec.columns.iter().filter(|column| column.sql.is_none()).count(), spec.source.columns.len());
    let columns = if copied == all { "all columns".into() } else { format!("{copied} of {all} columns as they are") };
    let masked = spec.columns.iter().filter(|column| column.mask().is_some()).map(|column| column.source.name.as_str());
    let masked = Some(masked.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty());
    format!("{rows}, with {columns}{}", masked.map(|names| format!(", and masks for {names}")).unwrap_or_default())
}

fn order(spec: &TableSpec) -> String {
    let guard = match spec.version_column {
        Some(position) => format!("a row never goes back to a lower {}", spec.columns[position].source.name),
        None => "a row never goes back to an older state".into(),
    };
    format!("{guard}; states between two reads are skipped, and one transaction's rows can arrive apart")
}

/// When a table is looked at.
fn looks(spec: &TableSpec, tracking: Tracking) -> String {
    if tracking.has_fixed_interval || spec.source.is_view {
        format!("{} after the last", span(spec.rules.sweep_every))
    } else {
        "when the source's counters move, as far as --source-budget allows".into()
    }
}

fn deletes(spec: &TableSpec, tracking: Tracking) -> String {
    let soft = spec.soft_delete.as_ref().map(|value| match value {
        Value::Column(column) => format!("by the column {}, as quickly as other changes", column.name),
        Value::Sql(sql) => format!("where {sql}, as quickly as other changes"),
    });
    let logged = spec.delete_log.as_ref().map(|log| format!("in the delete log {}", log.name));
    let swept = spec
        .rules
        .sweep
        .then(|| format!("by a sweep of the keys in each `sync --once`, and by a scan {}", looks(spec, tracking)));
    let compared = spec.comparison_interval().filter(|_| spec.removes_extra_rows() && !spec.rules.sweep);
    let compared = compared.map(|interval| format!("by the full comparison, at most every {}", span(interval)));
    let ways: Vec<_> = [soft, logged, swept, compared].into_iter().flatten().collect();
    match (ways.is_empty(), spec.rules.mark_deleted) {
        (true, _) => "not followed: deleted rows stay in the target".into(),
        (false, true) => format!("seen {}; the target's row is marked, not removed", ways.join(", and ")),
        (false, false) => format!("seen {}", ways.join(", and ")),
    }
}

fn delay(spec: &TableSpec, tracking: Tracking, untracked: &[UntrackedChange], engine: &Engine) -> String {
    let poll = span(engine.settings.poll_interval());
    let scan = format!("the next scan, {}", looks(spec, tracking));
    let Some(cursor) = spec.cursor.as_ref().filter(|_| tracking.by_cursor) else {
        let why = if spec.cursor.is_none() { "it has no cursor column, so " } else { "" };
        return format!("{why}a change waits for {scan}");
    };
    let polled = if cursor.is_costly() {
        format!("is read {poll} or more after its commit, as far as --source-budget allows")
    } else {
        format!("is read about {poll} after its commit")
    };
    let (name, lag) = (&cursor.column.name, span(spec.rules.lag));
    let scanned = match tracking.by_xmin {
        true if cursor.is_serial() => "an update".into(),
        true => format!("one that leaves {name} alone or stamps it over {lag} off the source's clock"),
        false if untracked.iter().any(|change| change.updates) => "one by a foreign key".into(),
        false => String::new(),
    };
    let exception = if scanned.is_empty() { scanned } else { format!(", but {scanned} waits for {scan}") };
    format!("{} {polled}{exception}", if cursor.is_serial() { "a new row" } else { "a change" })
}

fn can_miss(spec: &TableSpec, tracking: Tracking, tracked: bool) -> String {
    let missed = match spec.cursor.as_ref().filter(|_| tracking.by_cursor) {
        _ if tracking.by_xmin && spec.has_expressions() => "a change in what its SQL reads besides the row".into(),
        _ if tracking.by_xmin => return "nothing: xmin shows every row that is written".into(),
        None => return "nothing: every row is compared".into(),
        Some(cursor) => {
            let (name, lag) = (&cursor.column.name, span(spec.rules.lag));
            let late =
                if tracked { String::new() } else { format!(", or a transaction that stays open for over {lag}") };
            if cursor.is_serial() {
                format!("any update, or a new row whose {name} is lower than an earlier transaction's{late}")
            } else {
                format!("a change that leaves {name} alone or stamps it over {lag} off the source's clock{late}")
            }
        }
    };
    until_compared(spec, &missed)
}

fn until_compared(spec: &TableSpec, missed: &str) -> String {
    match spec.rules.compare_every {
        Some(interval) => format!("until the next full comparison (at most every {}): {missed}", span(interval)),
        None => format!("until `verify --repair`, as comparison is off: {missed}"),
    }
}
