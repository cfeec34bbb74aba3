//! What the servers' own clients achieve, with no checks, no versions and no state.

use std::{
    fmt::Display,
    fs::File,
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::{
    bed::{Bed, Variant, mysql},
    measure::{self, Sample},
    support::{Flavor, World},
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

pub fn halves(bed: &Bed) -> [String; 2] {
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
    let mut client = if bed.world.source_flavor == Flavor::Postgres {
        let mut psql = bed.world.psql();
        psql.args(["--tuples-only", "--no-align", "--command", query]);
        psql
    } else {
        let mut mysql = mysql(&bed.world.source_admin_url());
        mysql.args(["--batch", "--skip-column-names", "--execute", query]);
        mysql
    };
    let written = client.stdout(File::create(&path).expect("a file")).status();
    assert!(written.expect("the client is on PATH").success(), "the source's client failed");
    // Or the baseline would pay for writing it out.
    File::open(&path).and_then(|file| file.sync_all()).expect("the file just written");
    path
}

/// A file with a line for each row, in the order of their keys.
pub fn ready_rows(bed: &Bed) -> PathBuf {
    ready_file(bed, 0, &copy("true"))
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

/// The clients at both ends of a pipe, from the source's answer to `query` into `target`.
fn piped(bed: &Bed, query: &str, mut target: Command) -> [Command; 2] {
    let ((output, input), mut source) = (std::io::pipe().expect("a pipe"), bed.world.psql());
    source.args(["--command", query]).stdout(input);
    target.stdin(output);
    [source, target]
}

/// A pipe from the source's answer to `query` into MySQL's `client`.
fn piped_into_mysql(bed: &Bed, query: &str, mut client: Command) -> [Command; 2] {
    client.args(["--execute", &load("/dev/stdin", "orders")]);
    piped(bed, query, client)
}

fn pipe_into(bed: &Bed, client: Command) -> Sample {
    let copy = format!("COPY (SELECT {VALUES} FROM orders) TO STDOUT");
    measure::together(piped_into_mysql(bed, &copy, client).into())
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

/// A client that has the source print the rows that meet `condition`, and send them nowhere. No tool that reads rows as
/// text can spare the source this work, so a baseline that runs beside it bounds them all.
pub fn printing(bed: &Bed, condition: &str) -> Command {
    if bed.world.source_flavor == Flavor::Postgres {
        let mut client = bed.world.psql();
        client.args(["--command", &format!("COPY (SELECT * FROM orders WHERE {condition}) TO '/dev/null'")]);
        return client;
    }
    let mut client = mysql(&bed.world.source_admin_url());
    let line = format!("concat_ws(' ', {})", COLUMNS.join(", "));
    client.args(["--execute", &format!("SELECT sum(length({line})) FROM orders WHERE {condition}")]);
    client.stdout(Stdio::null());
    client
}

/// Two clients that load a ready file each.
pub async fn floor(bed: &Bed) -> Vec<Command> {
    empty_table(bed).await;
    let client = |(name, half): (usize, &String)| {
        let mut client = mysql(&bed.world.target_url);
        client.args(["--execute", &load(ready_file(bed, name, &copy(half)).display(), "orders")]);
        client
    };
    halves(bed).iter().enumerate().map(client).collect()
}

/// As `floor`, but straight from the source: the rows are moved, and nothing looks at them.
pub async fn two_pipes(bed: &Bed) -> Vec<Command> {
    empty_table(bed).await;
    halves(bed).iter().flat_map(|half| piped_into_mysql(bed, &copy(half), mysql(&bed.world.target_url))).collect()
}

async fn empty_postgres_table(bed: &Bed) {
    let definition = include_str!("orders.sql").split_once("INSERT INTO").expect("the table and its rows").0;
    bed.world.reset_target().await;
    bed.world.target.execute(definition).await;
}

fn copy_into_target(bed: &Bed, options: &str) -> Command {
    let (mut client, copy) = (Command::new("psql"), format!("COPY orders FROM STDIN ({options})"));
    client.args(["--no-psqlrc", "--quiet", "--command", &copy, bed.world.target_url.as_str()]);
    // MySQL prints its times without a zone.
    client.env("PGTZ", "UTC");
    client
}

/// As `floor`, into PostgreSQL and a table like the source's.
pub async fn copy_floor(bed: &Bed) -> Vec<Command> {
    empty_postgres_table(bed).await;
    let client = |(name, half): (usize, &String)| {
        let rows = format!("SELECT * FROM orders WHERE {half} ORDER BY id");
        let file = match bed.world.source_flavor {
            Flavor::Postgres => ready_file(bed, name, &format!("COPY ({rows}) TO STDOUT (NULL 'NULL')")),
            _ => ready_file(bed, name, &rows),
        };
        let mut client = copy_into_target(bed, "NULL 'NULL'");
        client.stdin(File::open(file).expect("the file just written"));
        client
    };
    halves(bed).iter().enumerate().map(client).collect()
}

/// From PostgreSQL to itself, with no value printed or parsed.
pub async fn binary_pipes(bed: &Bed) -> Vec<Command> {
    empty_postgres_table(bed).await;
    let ends = |half: &String| {
        let query = format!("COPY (SELECT * FROM orders WHERE {half}) TO STDOUT (FORMAT binary)");
        piped(bed, &query, copy_into_target(bed, "FORMAT binary"))
    };
    halves(bed).iter().flat_map(ends).collect()
}

pub async fn inserts(bed: &Bed) -> Vec<Command> {
    empty_table(bed).await;
    halves(bed).iter().enumerate().map(|(name, half)| feeding(bed, name, half, &COLUMNS.join(", "), "", "")).collect()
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

/// A client for each of `parts`, into a table that rowtide has filled. They pick the source's rows that it lacks.
pub async fn upserts(bed: &Bed, parts: &[String]) -> Vec<Command> {
    let (version, columns, clause) = guard(bed).await;
    let client = |(name, part): (usize, &String)| feeding(bed, name, part, &columns, &format!(", {version}"), &clause);
    parts.iter().enumerate().map(client).collect()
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
