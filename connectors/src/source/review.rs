//! What `check` learns from the source about one table.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rowtide_pipeline::{
    Cursor, Fetch, Finding, Paging, Read, Result, Selection, SourceConnector, SourceNeed, TableSpec,
};
use rowtide_schemas::{Edge, KeyRange, Kind, SourceTime, Window};

use super::masks::without_hashes;
use super::{Queries, SqlSource, keyless};
use crate::sql::Session;

pub(super) async fn review(source: &SqlSource, table: &TableSpec) -> Result<Vec<Finding>> {
    let plain = without_hashes(&if table.is_keyless() { keyless::without_key(table) } else { table.clone() })?;
    let queries = source.queries(&plain).await?;
    let page = |selection, rows| Read {
        selection,
        limit: Some(rows),
        fetch: Fetch::UpTo(0),
        stamp: false,
        stamp_start: false,
        until: None,
        chunk_rows: rows,
        chunk_bytes: 0,
    };
    if let Err(error) = source.rows.run(queries.select(&page(Selection::Range(KeyRange::default()), 0)).0).await {
        let grant = source.setup(table, SourceNeed::Grant).await?.join(" ");
        return if error.is_about_one_table() {
            Ok(vec![error.next(format!("If a privilege is missing: {grant}")).into()])
        } else {
            Err(error)
        };
    }
    let Some(cursor) = &table.cursor else { return Ok(Vec::new()) };
    let now = source.clock().await?;
    let mut session = source.rows.session().await?;
    let name = &cursor.column.name;
    let mut findings = Vec::new();

    let recent = rowtide_pipeline::recent_window(cursor, now).unwrap_or(Window { from: Edge::Open, to: Edge::Open });
    let selection = match cursor.paging {
        Paging::Keyset => Selection::Keyset(recent),
        Paging::TimeWindow => Selection::Ticks(recent),
        Paging::Stream => Selection::Unordered(recent),
    };
    let (plan, uses_index) = source.flavor.explain(&mut session, &queries.read(&page(selection, 1_000)).0).await?;
    findings.push(match queries.cursor_index() {
        Some(fix) if !uses_index && !cursor.indexed => {
            Finding::warning(format!("no index starts with {name:?}, so each poll reads the whole table: {plan}"), fix)
        }
        _ if !uses_index => Finding::note(format!(
            "the server does not use the cursor's index, which is usual while a table is small: {plan}"
        )),
        _ => Finding::note(format!("query plan: {plan}")),
    });
    if !table.source.is_view
        && !cursor.is_serial()
        && !source.flavor.keeps_cursor_current(&mut session, table, name).await?
    {
        findings.push(Finding::warning(
            format!("nothing in the database keeps {name:?} current; an update that leaves it alone waits for the next scan or comparison"),
            "Set it in a trigger, or make sure that every writer does, bulk updates included",
        ));
    }
    findings.extend(zone_finding(&mut session, &queries, cursor, now).await?);
    Ok(findings)
}

/// A zoneless cursor that is read in the wrong zone has its newest stamp a round offset away from the clock.
async fn zone_finding(
    session: &mut Session,
    queries: &Queries<'_>,
    cursor: &Cursor,
    now: SourceTime,
) -> Result<Option<Finding>> {
    const HOUR: Duration = Duration::from_secs(60 * 60);
    let (Kind::Timestamp { zoned: false, .. }, Some(clock), Some(horizon)) =
        (&cursor.column.kind, now.timestamp(), now.plus(HOUR * 15).timestamp())
    else {
        return Ok(None);
    };
    let column = queries.column(&cursor.column.name);
    let horizon = horizon.strftime("%Y-%m-%d %H:%M:%S");
    let newest =
        session.run(format!("SELECT MAX({column}) FROM {} WHERE {column} < '{horizon}'", queries.from())).await?;
    let Ok(newest) = newest.only_row()?.text(0).parse::<DateTime>() else { return Ok(None) };
    let minutes_ahead = |zone: &TimeZone| newest.duration_since(zone.to_datetime(clock)).as_mins();
    if cursor.zones.iter().any(|zone| (-5..=1).contains(&minutes_ahead(zone))) {
        return Ok(None);
    }
    let from_utc = minutes_ahead(&TimeZone::UTC);
    let offset = (from_utc + 5).div_euclid(15) * 15;
    let ahead_of_all = cursor.zones.iter().all(|zone| minutes_ahead(zone) > 0);
    if !ahead_of_all && (offset < -12 * 60 || offset < from_utc) {
        return Ok(None);
    }
    let offset = format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
    Ok(Some(Finding::warning(
        format!(
            "the cursor's time zone may be wrong: its newest stamp, {newest}, is about now at UTC{offset}, \
             which is not a zone that it is read in"
        ),
        "Set `cursor_zone` to the zone in which the application writes it",
    )))
}
