//! Debezium as a peer: its PostgreSQL connector into the broker, and its JDBC connector from there into the target.

use std::{
    env, fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{baselines, bed::Bed, cpu::peak_bytes, measure::Sample};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/debezium");
const GIVE_UP: Duration = Duration::from_secs(1_800);

struct Worker<'a> {
    bed: &'a Bed,
    process: Child,
    log: PathBuf,
}

/// From the worker's start.
pub async fn backfill(bed: &Bed) -> Sample {
    baselines::empty_table(bed).await;
    let mut worker = Worker::start(bed, "initial");
    let began = Instant::now();
    worker.until_target_has("orders", bed.rows).await;
    worker.end(began.elapsed()).await
}

/// From the commit of `update`, with the worker already running.
pub async fn catch_up(bed: &Bed, update: &str) -> Sample {
    baselines::pipe(bed).await;
    let mut worker = Worker::start(bed, "no_data");
    bed.world.source.wait_count("pg_stat_replication WHERE state = 'streaming'", 1).await;
    worker.drain().await;
    bed.world.source.execute(update).await;
    let began = Instant::now();
    worker.drain().await;
    worker.end(began.elapsed()).await
}

impl<'a> Worker<'a> {
    fn start(bed: &'a Bed, snapshot: &str) -> Self {
        assert!(Command::new(SCRIPT).status().expect("the script runs").success(), "Debezium cannot be installed");
        let (world, name) = (&bed.world, format!("debezium{}", fastrand::u32(..)));
        let (source, target) = (world.source_admin_url(), &world.target_url);
        let reader = format!(
            "name={name}-source
             connector.class=io.debezium.connector.postgresql.PostgresConnector
             database.hostname=127.0.0.1\ndatabase.port={}\ndatabase.user={}\ndatabase.password={}\ndatabase.dbname={}
             plugin.name=pgoutput\nslot.name=debezium\npublication.name=debezium\npublication.autocreate.mode=filtered
             table.include.list=public.orders\ntopic.prefix={name}\nsnapshot.mode={snapshot}
             topic.creation.default.partitions=1\ntopic.creation.default.replication.factor=1
             max.batch.size=8192\nmax.queue.size=32768\npoll.interval.ms=50",
            source.port().expect("a port"),
            source.username(),
            source.password().unwrap_or_default(),
            world.name
        );
        let writer = format!(
            "name={name}-sink
             connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
             connection.url=jdbc:mysql://127.0.0.1:{}/{}?rewriteBatchedStatements=true&connectionTimeZone=UTC
             connection.username={}\nconnection.password={}
             topics={name}.public.orders\ncollection.name.format=orders
             insert.mode=upsert\nprimary.key.mode=record_key\ndelete.enabled=true\nbatch.size=5000",
            target.port().expect("a port"),
            world.target_name,
            target.username(),
            world.password
        );
        let folder = world.directory().join(&name);
        fs::create_dir(&folder).expect("a folder");
        let files = [("source", reader), ("sink", writer)].map(|(role, settings)| {
            let file = folder.join(format!("{role}.properties"));
            fs::write(&file, settings).map(|()| file).expect("a writable folder")
        });
        let broker = env::var("ROWTIDE_TEST_KAFKA").expect("scripts/bench starts a broker");
        let log = folder.join("log");
        let mut command = Command::new(SCRIPT);
        command.arg(&folder).arg(broker.trim_start_matches("kafka://")).args(files).env("TZ", "UTC");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(&log).expect("a log"));
        Self { bed, process: command.spawn().expect("the script runs"), log }
    }

    /// The topic has one partition, so all is delivered once a later change is.
    async fn drain(&mut self) {
        let tag = fastrand::i32(..0);
        self.bed.world.source.execute(&format!("UPDATE orders SET customer_id = {tag} WHERE id = 1")).await;
        self.until_target_has(&format!("orders WHERE id = 1 AND customer_id = {tag}"), 1).await;
    }

    async fn until_target_has(&mut self, from: &str, rows: u64) {
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            if self.bed.world.target.count(from).await == rows {
                return;
            }
            let rest = (asked.elapsed() * 20).max(Duration::from_millis(100));
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let has_failed = log.contains("unrecoverable exception") || !matches!(self.process.try_wait(), Ok(None));
            assert!(!has_failed && began.elapsed() < GIVE_UP, "Debezium has failed:\n{log}");
            sleep(rest).await;
        }
    }

    async fn end(self, took: Duration) -> Sample {
        let (bed, peak_bytes) = (self.bed, Some(peak_bytes(self.process.id().cast_signed())));
        drop(self);
        let source = &bed.world.source;
        source.wait_count("pg_replication_slots WHERE slot_name = 'debezium' AND NOT active", 1).await;
        source.execute("SELECT pg_drop_replication_slot('debezium'); DROP PUBLICATION debezium").await;
        bed.tidy_source().await;
        Sample { seconds: took.as_secs_f64(), peak_bytes, ..Sample::default() }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let _already_ended = self.process.kill().and_then(|()| self.process.wait());
    }
}
