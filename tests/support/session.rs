//! One connection to any kind of server, which reads everything as text.

use mysql_async::{Opts, OptsBuilder, Value, prelude::Queryable};
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, Row as _, postgres::PgConnectOptions};
use tokio::sync::Mutex;
use url::Url;

use super::{clickhouse::ClickHouse, sqlite::SqliteFile, wait::holds_in_time};

/// A session in UTC. A transaction begun on it stays open until it is ended or the session is dropped.
pub struct Session(Mutex<Connection>);

enum Connection {
    Postgres(PgConnection),
    MySql(mysql_async::Conn),
    Sqlite(Box<SqliteFile>),
    ClickHouse(ClickHouse),
}

pub(super) type RawRow = Vec<Option<Vec<u8>>>;

impl Session {
    pub async fn open(url: &Url) -> Self {
        let server = &url[url::Position::BeforeHost..url::Position::AfterPath];
        let connection = connect(url).await.unwrap_or_else(|error| panic!("cannot connect to {server}: {error}"));
        Self(Mutex::new(connection))
    }

    /// `None` while the server is down.
    pub async fn try_open(url: &Url) -> Option<Self> {
        connect(url).await.ok().map(|connection| Self(Mutex::new(connection)))
    }

    pub async fn is_postgres(&self) -> bool {
        matches!(*self.0.lock().await, Connection::Postgres(_))
    }

    pub async fn is_sqlite(&self) -> bool {
        matches!(*self.0.lock().await, Connection::Sqlite(_))
    }

    pub async fn is_clickhouse(&self) -> bool {
        matches!(*self.0.lock().await, Connection::ClickHouse(_))
    }

    /// Asks the server, because MariaDB stands in for MySQL on a machine that has none.
    pub async fn is_mariadb(&self) -> bool {
        self.value("SELECT version()").await.contains("MariaDB")
    }

    /// Runs one or more statements. PostgreSQL gives all of one call the same `now()`.
    pub async fn execute(&self, sql: &str) {
        self.raw_rows(sql).await;
    }

    /// Like `execute`, but hands back the server's error.
    pub async fn try_execute(&self, sql: &str) -> Result<(), String> {
        self.query(sql).await.map(drop).map_err(|error| error.to_string())
    }

    pub async fn rows(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).expect("text; select binary columns as hex");
        let rows = self.raw_rows(sql).await.into_iter();
        rows.map(|row| row.into_iter().map(|value| value.map(text)).collect()).collect()
    }

    /// Each row as one string such as `1|Ada|NULL`, to compare with an array of literals.
    pub async fn lines(&self, sql: &str) -> Vec<String> {
        self.try_lines(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.2000}"))
    }

    /// Like `lines`, but hands back the server's error.
    pub async fn try_lines(&self, sql: &str) -> Result<Vec<String>, String> {
        let text = |value: Option<Vec<u8>>| {
            value.map_or("NULL".into(), |bytes| String::from_utf8(bytes).expect("text; select binary columns as hex"))
        };
        let rows = self.query(sql).await.map_err(|error| error.to_string())?;
        Ok(rows.into_iter().map(|row| row.into_iter().map(text).collect::<Vec<_>>().join("|")).collect())
    }

    /// The line of a query that returns exactly one row.
    pub async fn value(&self, sql: &str) -> String {
        let mut lines = self.lines(sql).await;
        assert!(lines.len() == 1, "expected one row, got {lines:?} from: {sql}");
        lines.remove(0)
    }

    /// Counts the rows of `orders`, or of `orders WHERE paid`.
    pub async fn count(&self, from: &str) -> u64 {
        self.value(&format!("SELECT count(*) FROM {from}")).await.parse().expect("a count")
    }

    /// Waits until `count(from)` is as expected, also through errors such as a table not created yet.
    pub async fn wait_count(&self, from: &str, expected: u64) {
        let sql = format!("SELECT count(*) FROM {from} HAVING count(*) = {expected}");
        if !holds_in_time(async || self.query(&sql).await.is_ok_and(|rows| !rows.is_empty())).await {
            assert_eq!(self.count(from).await, expected, "gave up waiting for the rows of {from}");
        }
    }

    /// Every value of every table in this database, rowtide's own included, to search in.
    pub async fn dump(&self) -> String {
        let tables = if self.is_postgres().await {
            "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname !~ '^(pg_|information_)'"
        } else if self.is_clickhouse().await {
            "SELECT concat('`', name, '` SETTINGS final = 0') FROM system.tables WHERE database = currentDatabase()"
        } else {
            "SELECT concat('`', table_name, '`') FROM information_schema.tables WHERE table_schema = database()"
        };
        let mut values = Vec::new();
        for table in self.lines(tables).await {
            values.extend(self.raw_rows(&format!("SELECT * FROM {table}")).await.into_iter().flatten().flatten());
        }
        String::from_utf8_lossy(&values.join(&b' ')).into_owned()
    }

    /// Prepares the open PostgreSQL transaction, and returns its name for `COMMIT PREPARED '{name}'`.
    pub async fn prepare_transaction(&self) -> String {
        // These names are shared by all databases, and so by all tests.
        let name = format!("rowtide_{:016x}", fastrand::u64(..));
        self.execute(&format!("PREPARE TRANSACTION '{name}'")).await;
        name
    }

    pub(super) async fn raw_rows(&self, sql: &str) -> Vec<RawRow> {
        self.query(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.2000}"))
    }

    /// Both servers' drivers use their text protocol here, so values arrive as the server prints them.
    async fn query(&self, sql: &str) -> Result<Vec<RawRow>, Box<dyn std::error::Error + Send + Sync>> {
        let mut rows = Vec::new();
        match &mut *self.0.lock().await {
            Connection::Postgres(connection) => {
                for row in sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await? {
                    let text = |index| row.get_unchecked::<Option<String>, _>(index);
                    rows.push((0..row.len()).map(|index| text(index).map(String::into_bytes)).collect());
                }
            }
            Connection::Sqlite(file) => rows = file.query(sql)?,
            Connection::ClickHouse(server) => rows = server.query(sql).await?,
            Connection::MySql(connection) => {
                let bytes = |value| match value {
                    Value::Bytes(bytes) => Some(bytes),
                    _ => None,
                };
                let mut results = connection.query_iter(sql).await?;
                // Reading every result set is what surfaces a later statement's error.
                while !results.is_empty() {
                    for row in results.collect::<mysql_async::Row>().await? {
                        rows.push(row.unwrap().into_iter().map(bytes).collect());
                    }
                }
                results.drop_result().await?;
            }
        }
        Ok(rows)
    }
}

async fn connect(url: &Url) -> Result<Connection, Box<dyn std::error::Error + Send + Sync>> {
    if url.scheme() == "sqlite" {
        return Ok(Connection::Sqlite(Box::new(SqliteFile::at(url.path()))));
    }
    if url.scheme().starts_with("clickhouse") {
        return Ok(Connection::ClickHouse(ClickHouse::at(url)));
    }
    if url.scheme().starts_with("postgres") {
        // PgBouncer refuses that parameter, and the servers' default already prints every digit.
        let options = url.as_str().parse::<PgConnectOptions>()?.extra_float_digits(None);
        return Ok(Connection::Postgres(PgConnection::connect_with(&options).await?));
    }
    let options = OptsBuilder::from_opts(Opts::from_url(&url.as_str().replacen("mariadb://", "mysql://", 1))?)
        .prefer_socket(false)
        .init(vec!["SET NAMES utf8mb4, time_zone = '+00:00'"]);
    Ok(Connection::MySql(mysql_async::Conn::new(options).await?))
}
