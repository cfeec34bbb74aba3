//! Reading a table by ranges of `ctid`, and finding its rows by `xmin`.
//!
//! A partitioned table is read through its parent, which needs no grant on the partitions. A range of blocks then
//! stands for that range of each of them.

use std::ops::Range;

use async_trait::async_trait;
use rowtide_pipeline::{Class, Error, Layout, Result, TableInfo, Wanted, XidSnapshot};
use rowtide_schemas::{Key, TableName};

use super::{POSTGRES, Postgres, catalog, lineage};
use crate::source::{HeapReading, Queries};
use crate::sql::{Session, TextRow, all_of, list};

/// The xids that are open in other databases, by their lower 32 bits. Those cannot write a row here.
const ELSEWHERE: &str = "
    SELECT string_agg(xid::text, ' ') FROM (
        SELECT backend_xid AS xid FROM pg_stat_get_activity(NULL)
        WHERE datid <> (SELECT oid FROM pg_database WHERE datname = current_database())
        UNION ALL SELECT transaction FROM pg_prepared_xacts WHERE database <> current_database()) open";

/// A crash can take back xids that reached no disk, and need not restart the postmaster. It does reset the statistics.
fn snapshot_query() -> String {
    format!(
        "SELECT pg_current_snapshot(), pg_is_in_recovery(), md5(concat_ws('/', {}, {}, \
         (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver))), \
         CASE WHEN pg_current_snapshot()::text NOT LIKE '%:' THEN ({ELSEWHERE}) END",
        lineage::identity_and_role(),
        lineage::run()
    )
}

/// A snapshot's `xmin`, its `xmax` and its open xids.
pub(super) fn parse_snapshot(text: &str) -> Result<(u64, u64, Vec<u64>)> {
    let numbers: Option<Vec<u64>> = text.split_terminator([':', ',']).map(|xid| xid.parse().ok()).collect();
    match numbers.as_deref() {
        Some([xmin, xmax, open @ ..]) => Ok((*xmin, *xmax, open.to_vec())),
        _ => Err(Error::bug(format!("the server answered {text:?} where a snapshot was due"))),
    }
}

fn snapshot_in(row: &TextRow) -> Result<XidSnapshot> {
    let (xmin, xmax, mut open) = parse_snapshot(&row.text(0))?;
    // When a listed transaction ends, every row that was written since it began is sent again.
    let elsewhere: Vec<u32> = row.text(3).split(' ').filter_map(|xid| xid.parse().ok()).collect();
    open.retain(|xid| !elsewhere.contains(&(*xid as u32)));
    // A standby knows the open transactions, but lists none.
    Ok(XidSnapshot { history: row.text(2), xmin, xmax, open: (!row.flag(1)).then_some(open) })
}

/// For a target's table. `None` if it has parts, as one could be swapped without any row being written.
pub(super) async fn snapshot_of_plain_table(session: &mut Session, table: &TableName) -> Result<Option<XidSnapshot>> {
    let query = format!(
        "{}, oid || ':' || relfilenode FROM pg_class WHERE oid = to_regclass({}) AND relkind = 'r' AND NOT relhassubclass",
        snapshot_query(),
        POSTGRES.text(&POSTGRES.table(table).to_string())
    );
    let rows = session.run_if_allowed(&query).await?.unwrap_or_default();
    let Some(row) = rows.first() else { return Ok(None) };
    let snapshot = snapshot_in(row)?;
    Ok(Some(XidSnapshot { history: format!("{}/{}", snapshot.history, row.text(4)), ..snapshot }))
}

/// Rows hold 32 bits of an xid, which only `age` orders. The subquery has it computed once.
pub(super) fn age_of(xid: u64) -> String {
    format!("(SELECT age('{}'::xid))", xid as u32)
}

/// Selects `items` from each segment, which is numbered from one in `_rowtide_place`.
fn in_each(queries: &Queries<'_>, segments: &[Range<u32>], items: &str, rest: &str) -> String {
    let bounds =
        |block: fn(&Range<u32>) -> u32| list(segments.iter().map(|blocks| format!("\"({},0)\"", block(blocks))));
    let ctid = queries.column("ctid");
    format!(
        "unnest('{{{}}}'::tid[], '{{{}}}'::tid[]) WITH ORDINALITY _rowtide_segment(_rowtide_low, _rowtide_high, _rowtide_place), \
         LATERAL (SELECT {items} FROM {} WHERE {ctid} >= _rowtide_low AND {ctid} < _rowtide_high{rest}) _rowtide_found",
        bounds(|blocks| blocks.start),
        bounds(|blocks| blocks.end),
        queries.from()
    )
}

/// A `ctid` is unique only within a partition.
fn address(queries: &Queries<'_>) -> String {
    let ctid = queries.column("ctid");
    if queries.table.source.is_partitioned {
        format!("{}::text || {ctid}::text", queries.column("tableoid"))
    } else {
        format!("{ctid}::text")
    }
}

#[async_trait]
impl HeapReading for Postgres {
    async fn xid_snapshot(&self, session: &mut Session) -> Result<XidSnapshot> {
        snapshot_in(session.run(snapshot_query()).await?.only_row()?)
    }

    async fn layout(&self, session: &mut Session, table: &TableInfo) -> Result<(XidSnapshot, Layout)> {
        let files = format!(
            "SELECT oid || ':' || relfilenode, pg_relation_size(oid) / current_setting('block_size')::int, \
             CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages END \
             FROM pg_class WHERE oid IN ({}) AND relkind = 'r' ORDER BY oid",
            catalog::family(table)
        );
        // The name may have passed to another table, whose blocks the statements would then read.
        let name = POSTGRES.text(&POSTGRES.table(&table.name).to_string());
        let reply = session.run(format!("{}, to_regclass({name})::oid; {files}", snapshot_query())).await?;
        let (first, files) = (reply.only_row()?, &reply.rows[1..]);
        if first.text(4) != table.own_id() {
            return Err(Error::new(Class::Changed, "the source table was dropped or replaced"));
        }
        let names: Vec<_> = files.iter().map(|file| file.text(0)).collect();
        let layout = Layout {
            files: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(names.join(" ").as_bytes())),
            // A partition that was dropped just now has no size.
            blocks: files.iter().map(|file| file.number(1).unwrap_or(0)).collect(),
            rows_per_block: files.iter().filter_map(|file| file.number(2).ok()).reduce(f64::max),
        };
        Ok((snapshot_in(first)?, layout))
    }

    fn survey(&self, queries: &Queries<'_>, segments: &[Range<u32>], wanted: &Wanted) -> String {
        let age = format!("age({})", queries.column("xmin"));
        let written = format!("{age} <= {} AND {age} > {}", age_of(wanted.xids.start), age_of(wanted.xids.end));
        let rows =
            queries.belongs().map_or_else(|| "count(*)".into(), |belongs| format!("count(*) FILTER (WHERE {belongs})"));
        let cursor = queries.table.cursor.iter().map(|cursor| &cursor.column);
        let undelivered = cursor.flat_map(|cursor| wanted.delivered.iter().map(move |part| (cursor, part))).map(
            |(cursor, (ended_below, window))| {
                format!("({age} > {} AND {}) IS NOT TRUE", age_of(*ended_below), queries.in_window(cursor, window))
            },
        );
        // One aggregate, so that most rows are tested once. It is NULL unless a row is written.
        let address = if wanted.addresses {
            format!("CASE WHEN {} THEN {} || ' ' ELSE '' END", all_of(undelivered), address(queries))
        } else {
            "''".into()
        };
        let items = format!("{rows} AS rows, string_agg({address}, '') FILTER (WHERE {written}) AS addresses");
        format!(
            "{}SELECT _rowtide_place - 1, rows, addresses IS NOT NULL, addresses FROM {}",
            self.by_blocks(),
            in_each(queries, segments, &items, "")
        )
    }

    fn keys_in(&self, queries: &Queries<'_>, segments: &[Range<u32>]) -> String {
        // OFFSET keeps the subquery from being turned into a join.
        let rest = format!(" AND {} OFFSET 0", all_of(queries.belongs()));
        let found = in_each(queries, segments, &queries.printed_key(), &rest);
        format!("{}SELECT _rowtide_found.*, _rowtide_place - 1 FROM {found}", self.by_blocks())
    }

    fn at_addresses(&self, queries: &Queries<'_>, addresses: &[Key]) -> String {
        let addresses: Vec<_> = addresses.iter().flat_map(Key::texts).collect();
        let array = |items: &mut dyn Iterator<Item = &str>| {
            POSTGRES.text(&format!("{{{}}}", list(items.map(|item| format!("\"{item}\"")))))
        };
        let ctids =
            array(&mut addresses.iter().map(|address| address.trim_start_matches(|c: char| c.is_ascii_digit())));
        let at_ctids = format!("{} = ANY({ctids}::tid[])", queries.column("ctid"));
        if !queries.table.source.is_partitioned {
            return at_ctids;
        }
        format!(
            "{at_ctids} AND {} = ANY({}::text[])",
            address(queries),
            array(&mut addresses.iter().map(String::as_str))
        )
    }

    /// The planner would take a whole scan for cheaper in a table that was small when it was last analysed.
    fn by_blocks(&self) -> &'static str {
        "SET LOCAL enable_tidscan = on; SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off; \
         SET LOCAL enable_bitmapscan = off; SET LOCAL max_parallel_workers_per_gather = 0; "
    }
}
