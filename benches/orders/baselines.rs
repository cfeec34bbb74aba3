//! What the servers' own clients achieve, with no checks, no versions and no state.

use std::{fs::File, path::PathBuf, process::Command};

use crate::{
    bed::Bed,
    measure::{self, Sample},
};

const CREATE: &str = "CREATE TABLE orders (
    id BIGINT PRIMARY KEY, customer_id INT NOT NULL, status VARCHAR(16) NOT NULL, amount DECIMAL(12,2) NOT NULL,
    paid BOOLEAN NOT NULL, email VARCHAR(120) NOT NULL, note LONGTEXT, attributes JSON,
    created_at DATETIME(6) NOT NULL, updated_at DATETIME(6) NOT NULL) CHARSET utf8mb4";
const COLUMNS: [&str; 10] =
    ["id", "customer_id", "status", "amount", "paid", "email", "note", "attributes", "created_at", "updated_at"];
const VALUES: &str = "id, customer_id, status, amount, paid::int, email, note, attributes,
    created_at AT TIME ZONE 'UTC', updated_at AT TIME ZONE 'UTC'";
/// The table's values need no escapes.
const TUPLE: &str = "%s, %s, %L, %s, %s, %L, %L, %L, %L, %L";
const ROWS_IN_A_STATEMENT: u64 = 2_000;

fn copy(condition: &str) -> String {
    format!("COPY (SELECT {VALUES} FROM orders WHERE {condition} ORDER BY id) TO STDOUT")
}

fn load(file: &str) -> String {
    format!("LOAD DATA LOCAL INFILE '{file}' INTO TABLE orders CHARACTER SET utf8mb4")
}

fn halves(bed: &Bed) -> [String; 2] {
    ["<=", ">"].map(|side| format!("id {side} {}", bed.rows / 2))
}

async fn empty_table(bed: &Bed) {
    bed.world.reset_target().await;
    bed.world.target.execute(CREATE).await;
}

/// Writes what the source answers into a file.
fn ready_file(bed: &Bed, name: usize, query: &str) -> PathBuf {
    let path = bed.world.directory().join(format!("ready-{name}"));
    let written = bed
        .world
        .psql()
        .args(["--tuples-only", "--no-align", "--command", query])
        .stdout(File::create(&path).expect("a file"))
        .status();
    assert!(written.expect("psql is on PATH").success(), "psql failed");
    path
}

/// A client that is fed multi-row statements of the rows that meet `condition`, each row followed by `extra`.
fn feeding(bed: &Bed, name: usize, condition: &str, columns: &str, extra: &str, tail: &str) -> Command {
    let query = format!(
        "SELECT 'INSERT INTO orders ({columns}) VALUES ' || string_agg(format('({TUPLE}{extra})', {VALUES}), ',' ORDER BY id) || '{tail};'
         FROM (SELECT *, row_number() OVER (ORDER BY id) AS n FROM orders WHERE {condition}) numbered
         GROUP BY n / {ROWS_IN_A_STATEMENT} ORDER BY min(id)"
    );
    let mut client = bed.mysql();
    client.stdin(File::open(ready_file(bed, name, &query)).expect("the file just written"));
    client
}

pub async fn pipe(bed: &Bed) -> Sample {
    let _setting = bed.world.set_global("local_infile", "ON").await;
    empty_table(bed).await;
    let copy = format!("COPY (SELECT {VALUES} FROM orders) TO STDOUT");
    measure::pipe(bed.world.psql().args(["--command", &copy]), bed.mysql().args(["--execute", &load("/dev/stdin")]))
}

pub async fn floor(bed: &Bed) -> Sample {
    let _setting = bed.world.set_global("local_infile", "ON").await;
    empty_table(bed).await;
    let client = |(name, half): (usize, &String)| {
        let mut client = bed.mysql();
        client.args(["--execute", &load(&ready_file(bed, name, &copy(half)).to_string_lossy())]);
        client
    };
    measure::together(halves(bed).iter().enumerate().map(client).collect())
}

pub async fn inserts(bed: &Bed) -> Sample {
    empty_table(bed).await;
    measure::together(
        halves(bed)
            .iter()
            .enumerate()
            .map(|(name, half)| feeding(bed, name, half, &COLUMNS.join(", "), "", ""))
            .collect(),
    )
}

/// Into a table that rowtide has filled. `changed` picks the source's rows that it lacks.
pub async fn upserts(bed: &Bed, changed: &str) -> Sample {
    let version = bed.world.source.value("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint").await;
    let columns = [&COLUMNS[..], &["_rowtide_version"]].concat();
    let guarded = |column: &&str| {
        format!("{column} = IF(VALUES(_rowtide_version) >= _rowtide_version, VALUES({column}), {column})")
    };
    let tail = format!(" ON DUPLICATE KEY UPDATE {}", columns[1..].iter().map(guarded).collect::<Vec<_>>().join(", "));
    measure::together(vec![feeding(bed, 0, changed, &columns.join(", "), &format!(", {version}"), &tail)])
}
