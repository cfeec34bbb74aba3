//! Every value arrives whole, or its row is parked.

mod catalog;
mod misfits;
mod names;
mod overrides;
mod random;
mod sizes;

use crate::support::{Outcome, World};

/// The first key of the rows that [`by_both_paths`] sends in statements.
const LATER: usize = 100;

/// Sends `values` of one type through a backfill, with keys from 1, and again as changes, with keys from 101.
/// The values at the positions `parked`, counted from 1, must be parked both times, and all others equal.
async fn by_both_paths(world: &World, table: &str, declared: &str, values: &[&str], parked: &[usize]) {
    let insert = |first: usize| {
        let rows: Vec<_> = values.iter().zip(first + 1..).map(|(value, id)| format!("({id}, {value})")).collect();
        format!("INSERT INTO {table} VALUES {}", rows.join(", "))
    };
    let setup = format!(
        "CREATE TABLE {table} (id int PRIMARY KEY, v {declared}, updated_at timestamptz NOT NULL DEFAULT now());
         INSERT INTO {table} SELECT generate_series(51, 90); {}; UPDATE {table} SET updated_at = '2020-01-01'",
        insert(0)
    );
    world.source.execute(&setup).await;
    let (sync, code) =
        (format!("sync --once --log-level debug --table {table}"), if parked.is_empty() { 0 } else { 3 });
    let backfill = world.run(&sync).await;
    assert_eq!(loaded_in_bulk(backfill.exits_with(code)), 40 + values.len() - parked.len(), "{backfill}");
    world.source.execute(&insert(LATER)).await;
    assert_eq!(loaded_in_bulk(world.run(&sync).await.exits_with(code)), 0);

    let keys = [0, LATER].into_iter().flat_map(|first| parked.iter().map(move |id| format!("{}:v", first + id)));
    world.assert_parked(table, &keys.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>()).await;
}

/// By the log of a run with `--log-level debug`.
fn loaded_in_bulk(run: &Outcome) -> usize {
    written_with(run, "bulk=true")
}

fn written_with(run: &Outcome, field: &str) -> usize {
    let batches = run.stderr.lines().filter(|line| line.contains("wrote a batch") && line.contains(field));
    let rows = |line: &str| line.split(' ').find_map(|field| field.strip_prefix("rows=")?.parse::<usize>().ok());
    batches.map(|line| rows(line).expect("a count of rows")).sum()
}
