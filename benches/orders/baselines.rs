//! What the servers' own clients achieve, with no checks, no versions and no state.

use std::{fmt::Display, fs::File, path::PathBuf, process::Command};

use crate::{
    bed::{Bed, Variant, mysql},
    measure::{self, Sample},
    support::World,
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

fn load(file: impl Display, table: &str) -> String {
    format!("LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table} CHARACTER SET utf8mb4")
}

fn halves(bed: &Bed) -> [String; 2] {
    ["<=", ">"].map(|side| format!("id {side} {}", bed.rows / 2))
}

pub async fn empty_table(bed: &Bed) {
    let key = if bed.variant == Variant::UuidKeys { "CHAR(36) CHARSET ascii" } else { "BIGINT" };
    bed.reset_target(true).await;
    bed.world.target.execute(&CREATE.replacen("BIGINT", key, 1)).await;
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
    // Or the baseline would pay for writing it out.
    File::open(&path).and_then(|file| file.sync_all()).expect("the file just written");
    path
}

/// A client that is fed multi-row statements of the rows that meet `condition`, each row followed by `extra`.
fn feeding(bed: &Bed, name: usize, condition: &str, columns: &str, extra: &str, tail: &str) -> Command {
    let query = format!(
        "SELECT 'INSERT INTO orders ({columns}) VALUES ' || string_agg(format('({TUPLE}{extra})', {VALUES}), ',' \
         ORDER BY id) || '{tail};'
         FROM (SELECT *, row_number() OVER (ORDER BY id) AS n FROM orders WHERE {condition}) numbered
         GROUP BY n / {ROWS_IN_A_STATEMENT} ORDER BY min(id)"
    );
    let mut client = mysql(&bed.world.target_url);
    client.stdin(File::open(ready_file(bed, name, &query)).expect("the file just written"));
    client
}

fn pipe_into(bed: &Bed, mut client: Command) -> Sample {
    let copy = format!("COPY (SELECT {VALUES} FROM orders) TO STDOUT");
    measure::pipe(
        bed.world.psql().args(["--command", &copy]),
        client.args(["--execute", &load("/dev/stdin", "orders")]),
    )
}

pub async fn pipe(bed: &Bed) -> Sample {
    empty_table(bed).await;
    pipe_into(bed, mysql(&bed.world.target_url))
}

/// Copies the table of `bed` into the source of `world`.
pub async fn fill_mysql_source(bed: &Bed, world: &World) {
    world.source.execute(&format!("SET GLOBAL local_infile = ON; {CREATE}")).await;
    pipe_into(bed, mysql(&world.source_admin_url()));
    world.source.execute("CREATE INDEX by_update ON orders (updated_at, id)").await;
}

pub async fn floor(bed: &Bed) -> Sample {
    empty_table(bed).await;
    let client = |(name, half): (usize, &String)| {
        let mut client = mysql(&bed.world.target_url);
        client.args(["--execute", &load(ready_file(bed, name, &copy(half)).display(), "orders")]);
        client
    };
    measure::together(halves(bed).iter().enumerate().map(client).collect())
}

/// Into PostgreSQL, and a table like the source's.
pub async fn copy_floor(bed: &Bed) -> Sample {
    let definition = include_str!("orders.sql").split_once("INSERT INTO").expect("the table and its rows").0;
    bed.world.reset_target().await;
    bed.world.target.execute(definition).await;
    let client = |(name, half): (usize, &String)| {
        let file = ready_file(bed, name, &format!("COPY (SELECT * FROM orders WHERE {half} ORDER BY id) TO STDOUT"));
        let mut client = Command::new("psql");
        client.args(["--no-psqlrc", "--quiet", "--command", "COPY orders FROM STDIN", bed.world.target_url.as_str()]);
        client.stdin(File::open(file).expect("the file just written"));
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

/// A version for now, the columns with the version's, and the clause that guards them.
async fn guard(bed: &Bed) -> (String, String, String) {
    let version = bed.world.source.value("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint").await;
    let columns = [&COLUMNS[..], &["_rowtide_version"]].concat();
    let guarded = |column: &&str| {
        format!(
            "orders.{column} = IF(VALUES(_rowtide_version) >= orders._rowtide_version, VALUES({column}), \
             orders.{column})"
        )
    };
    let clause =
        format!(" ON DUPLICATE KEY UPDATE {}", columns[1..].iter().map(guarded).collect::<Vec<_>>().join(", "));
    (version, columns.join(", "), clause)
}

/// Into a table that rowtide has filled. `changed` picks the source's rows that it lacks.
pub async fn upserts(bed: &Bed, changed: &str) -> Sample {
    let (version, columns, clause) = guard(bed).await;
    measure::together(vec![feeding(bed, 0, changed, &columns, &format!(", {version}"), &clause)])
}

/// As `upserts`, through a temporary table.
pub async fn staged(bed: &Bed, changed: &str) -> Sample {
    let (version, columns, clause) = guard(bed).await;
    bed.world.target.execute("SET GLOBAL local_infile = ON").await;
    let statements = format!(
        "{}; {}; INSERT INTO orders ({columns}) SELECT *, {version} FROM stage{clause}",
        CREATE.replace("TABLE orders", "TEMPORARY TABLE stage"),
        load(ready_file(bed, 0, &copy(changed)).display(), "stage"),
    );
    let mut client = mysql(&bed.world.target_url);
    client.args(["--execute", &statements]);
    measure::together(vec![client])
}
