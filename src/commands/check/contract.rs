//! What a table is guaranteed, in plain words.

use rowtide_pipeline::{Cursor, Engine, Paging, TableSpec, UntrackedChange, Value};
use rowtide_schemas::Kind;
use serde::Serialize;

use crate::terminal::span;

/// Why a sweep or a comparison has no fixed period.
const BUDGET: &str = "such reads get about 5% of the source's time, so one can take minutes on a large table";

#[derive(Serialize)]
pub struct Contract {
    target: String,
    key: Vec<String>,
    cursor: Option<CursorFacts>,
    rows: String,
    order: String,
    deletes: String,
    delay: String,
    can_miss: String,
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
    pub fn of(spec: &TableSpec, untracked: &[UntrackedChange], engine: &Engine) -> Self {
        let tracked = engine.settings.track_transactions && engine.info.blind.is_none();
        let polled = Self {
            target: spec.target.clone(),
            key: spec.key_names(),
            cursor: spec.cursor.as_ref().map(CursorFacts::of),
            rows: rows(spec),
            order: order(spec),
            deletes: deletes(spec),
            delay: delay(spec, untracked, engine),
            can_miss: can_miss(spec, tracked),
        };
        if engine.servers.source.log().is_none() {
            return polled;
        }
        Self {
            deletes: if spec.rules.deletes { "applied as the producer sends them".into() } else { polled.deletes },
            delay: "a message is applied as soon as its producer has committed it".into(),
            can_miss: "what the producer misses, and edits made in the target, until `verify --repair` from the \
                source database"
                .into(),
            ..polled
        }
    }

    pub fn terms(&self) -> [(&'static str, String); 8] {
        [
            ("target", self.target.clone()),
            ("key", self.key.join(", ")),
            ("cursor", self.cursor.as_ref().map_or("none".into(), CursorFacts::in_words)),
            ("rows", self.rows.clone()),
            ("order", self.order.clone()),
            ("deletes", self.deletes.clone()),
            ("delay", self.delay.clone()),
            ("can miss", self.can_miss.clone()),
        ]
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
            precision: format!("{:#}", jiff::SignedDuration::try_from(cursor.tick()).unwrap_or_default()),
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
    format!("{rows}, with {columns}; one that the target cannot hold exactly is parked")
}

fn order(spec: &TableSpec) -> String {
    let guard = match spec.version_column {
        Some(position) => format!("a row never goes back to a lower {}", spec.columns[position].source.name),
        None => "a row never goes back to an older state".into(),
    };
    format!("{guard}; states between two reads are skipped, and one transaction's rows can arrive apart")
}

fn deletes(spec: &TableSpec) -> String {
    let soft = spec.soft_delete.as_ref().map(|value| match value {
        Value::Column(column) => format!("by the column {}, as quickly as other changes", column.name),
        Value::Sql(sql) => format!("where {sql}, as quickly as other changes"),
    });
    let logged = spec.delete_log.as_ref().map(|log| format!("in the delete log {}", log.name));
    let swept = spec.rules.sweep.then(|| {
        let pause = span(spec.rules.sweep_every);
        format!("by a sweep of the keys, in each `sync --once` and {pause} after the last one ended ({BUDGET}, above all with text keys)")
    });
    let compared = spec.comparison_interval().filter(|_| spec.removes_extra_rows() && !spec.rules.sweep);
    let compared = compared.map(|interval| format!("by the full comparison, at most every {}", span(interval)));
    let ways: Vec<_> = [soft, logged, swept, compared].into_iter().flatten().collect();
    match (ways.is_empty(), spec.rules.mark_deleted) {
        (true, _) => "not followed: deleted rows stay in the target".into(),
        (false, true) => format!("seen {}; the target's row is marked, not removed", ways.join(", and ")),
        (false, false) => format!("seen {}", ways.join(", and ")),
    }
}

fn delay(spec: &TableSpec, untracked: &[UntrackedChange], engine: &Engine) -> String {
    let poll = span(engine.settings.poll);
    let comparison = format!("the next comparison, at most every {}; {BUDGET}", span(spec.rules.sweep_every));
    match &spec.cursor {
        None => format!("a change waits for {comparison}"),
        Some(_) if untracked.iter().any(|change| change.updates) => {
            format!("a change is read about {poll} after its commit, but one by a foreign key waits for {comparison}")
        }
        Some(cursor) if cursor.is_costly() => format!("a change is read {poll} or more after its commit; {BUDGET}"),
        Some(_) => format!("a change is read about {poll} after its commit"),
    }
}

fn can_miss(spec: &TableSpec, tracked: bool) -> String {
    let Some(cursor) = &spec.cursor else { return "nothing: every row is compared".into() };
    let (name, lag) = (&cursor.column.name, span(spec.rules.lag));
    let late = if tracked { String::new() } else { format!(", or a transaction that stays open for over {lag}") };
    let missed = format!("a change that leaves {name} alone or stamps it over {lag} off the source's clock{late}");
    match spec.rules.compare_every {
        Some(interval) => format!("until the next full comparison (at most every {}): {missed}", span(interval)),
        None => format!("until `verify --repair`, as comparison is off: {missed}"),
    }
}
