//! `scripts/soak`. PostgreSQL feeds MySQL and MySQL feeds PostgreSQL, on four servers, so that a target can be restored alone.

mod load;
mod locks;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::{Break, Flavor, Outcome, OwnServers, Process, Proxy, Signal, World, eventually};
use load::{HOT_ROWS, Writer, create_tables, mend_misfits};
use locks::{hold_global_read_lock, hold_table_lock};

fn config(is_logged: bool) -> String {
    let [ledger, items] = if is_logged { ["log"; 2] } else { ["cursor", "auto"] };
    format!(
        "lease = '4s'\nstatement_timeout = '4s'\nbatch_rows = 500\n\
         [defaults]\nlag = '300ms'\n\
         [tables.ledger]\ncapture = '{ledger}'\ndeletes = 'off'\ncompare_every = 'off'\n\
         [tables.items]\ncapture = '{items}'\nsweep_every = '3s'\n"
    )
}

#[derive(Default)]
struct Counts(RefCell<BTreeMap<&'static str, u64>>);

impl Counts {
    fn add(&self, what: &'static str) {
        *self.0.borrow_mut().entry(what).or_default() += 1;
    }
}

/// Two processes that sync one world through proxies.
struct Pipeline<'a> {
    world: &'a World,
    /// The names of the source's server and the target's, with their settings.
    servers: [&'a str; 2],
    is_logged: bool,
    proxies: [Proxy; 2],
    processes: Vec<Process>,
    revisions: BTreeMap<String, u32>,
    /// Kept for the end, so that one fault does not hide the next.
    faults: Vec<String>,
}

impl<'a> Pipeline<'a> {
    async fn start(world: &'a World, servers: [&'a str; 2], is_logged: bool) -> Self {
        world.config(&config(is_logged));
        create_tables(world).await;
        if is_logged {
            world.set_up_log().await;
        }
        let proxies = [Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await];
        let mut pipeline =
            Self { world, servers, is_logged, proxies, processes: vec![], revisions: BTreeMap::new(), faults: vec![] };
        (0..2).for_each(|_| pipeline.add_process());
        pipeline
    }

    fn add_process(&mut self) {
        let [source, target] = &self.proxies;
        self.processes.push(self.world.rowtide("sync").source(&source.url).target(target.plain_url()).spawn());
    }

    fn judge(&mut self, outcome: &Outcome, expected: Option<i32>) {
        if outcome.code != expected || outcome.stderr.contains("is stopped") || outcome.stderr.contains("panicked") {
            self.fault(outcome.to_string());
        }
    }

    fn fault(&mut self, fault: String) {
        println!("FAULT: {fault}");
        self.faults.push(fault);
    }

    async fn replace(&mut self, index: usize) {
        let outcome = self.processes.remove(index).kill().await;
        self.judge(&outcome, None);
        self.add_process();
    }

    /// No process has ended by itself, and no row of the target has become older.
    async fn inspect(&mut self) {
        for index in [1, 0] {
            if !self.processes[index].is_running() {
                self.replace(index).await;
            }
        }
        let (target, sql) = (self.world.target_session().await, "SELECT id, revision FROM ledger");
        if target.try_execute(&format!("{sql} LIMIT 0")).await.is_err() {
            return;
        }
        for line in target.lines(&format!("{sql} WHERE id <= {HOT_ROWS}")).await {
            let (id, revision) = line.split_once('|').expect("two columns");
            let revision = revision.parse().expect("a number");
            if let Some(before) = self.revisions.insert(id.into(), revision).filter(|before| *before > revision) {
                self.fault(format!("ledger row {id} went from revision {before} back to {revision}"));
            }
        }
    }

    /// Copies the target's server, state and all.
    async fn back_up(&self, servers: &OwnServers) {
        let [_, target] = self.servers;
        servers.stop(target).await;
        servers.rearrange(&format!("back-up {target}")).await;
        servers.start(target).await;
    }

    async fn restore(&mut self, servers: &OwnServers) {
        let [_, target] = self.servers;
        servers.crash(target).await;
        servers.rearrange(&format!("restore {target}")).await;
        servers.start(target).await;
        self.revisions.clear();
    }

    async fn disturb(&mut self, servers: &OwnServers, random: &mut Rng) -> &'static str {
        let (index, side) = (random.usize(..2), random.usize(..2));
        let server = self.servers[side];
        let databases = [self.world.source_admin_url(), self.world.target_admin_url()];
        match random.u8(..if self.is_logged { 30 } else { 28 }) {
            0..5 => {
                self.replace(index).await;
                "faults: SIGKILL"
            }
            5..8 => {
                self.processes[index].signal(Signal::STOP);
                sleep(Duration::from_millis(random.u64(..12_000))).await;
                self.processes[index].signal(Signal::CONT);
                "faults: SIGSTOP"
            }
            8..12 => {
                self.proxies[index].go_down();
                sleep(Duration::from_millis(random.u64(..2_000))).await;
                self.proxies[index].restore();
                "faults: connections cut"
            }
            12..14 => {
                self.proxies[index].silence();
                "faults: connections silenced"
            }
            14..17 => {
                self.proxies[1].break_after_commit("", [Break::Cut, Break::Silence][index]);
                eventually("rowtide commits", async || !self.proxies[1].awaits_commit()).await;
                "faults: answers to COMMIT lost"
            }
            17 => {
                servers.stop(server).await;
                servers.start(server).await;
                "faults: server restarts"
            }
            18..20 => {
                servers.crash(server).await;
                servers.start(server).await;
                "faults: server crashes"
            }
            20 => {
                self.back_up(servers).await;
                "faults: restarts for a backup of the target"
            }
            21..23 => {
                self.restore(servers).await;
                "faults: restores of the target"
            }
            23..25 => {
                let mysql = &databases[usize::from(self.world.source_flavor == Flavor::Postgres)];
                hold_global_read_lock(mysql, Duration::from_millis(random.u64(..8_000))).await;
                "faults: global read locks"
            }
            28.. => {
                lose_log(self.world).await;
                "faults: slots dropped and logs reset"
            }
            25..28 => {
                let (table, time) = (["ledger", "items"][index], Duration::from_millis(random.u64(..8_000)));
                hold_table_lock(&databases[side], table, random.bool(), time).await;
                "faults: table locks"
            }
        }
    }
}

async fn lose_log(world: &World) {
    let drop_slot =
        "SELECT pg_terminate_backend(active_pid, 2000), pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    // Either can fail, if a reader or a commit is in the way.
    let _refused = world
        .source_session()
        .await
        .try_execute(world.source_flavor.either(drop_slot, "RESET BINARY LOGS AND GTIDS"))
        .await;
}

fn setting(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} is no whole number")))
}

#[tokio::test]
#[ignore = "takes minutes; scripts/soak runs it"]
async fn nothing_is_lost_by_polling() {
    soak(false).await;
}

#[tokio::test]
#[ignore = "takes minutes; scripts/soak --log runs it"]
async fn nothing_is_lost_from_the_log() {
    soak(true).await;
}

async fn soak(is_logged: bool) {
    let minutes = setting("ROWTIDE_SOAK_MINUTES").unwrap_or(1);
    let seed = setting("ROWTIDE_SOAK_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("soaking for {minutes} min with seed {seed}");
    let (servers, counts, done) = (OwnServers::new(), Counts::default(), Cell::new(false));
    let source = |name, flavor: Flavor| format!("{name} {}", if is_logged { flavor.log_settings() } else { "" });
    let sources = [source("postgres", Flavor::Postgres), source("mysql", Flavor::MySql)];
    let routes = [[&*sources[0], "mysql-target"], [&*sources[1], "postgres-target"]];
    let world = async |[source, target]: [&str; 2]| {
        servers.world(&servers.start(source).await, &servers.start(target).await).await
    };
    let worlds = [world(routes[0]).await, world(routes[1]).await];
    let mut pipelines = [
        Pipeline::start(&worlds[0], routes[0], is_logged).await,
        Pipeline::start(&worlds[1], routes[1], is_logged).await,
    ];
    for pipeline in &pipelines {
        pipeline.world.wait_equal("ledger").await;
        pipeline.back_up(&servers).await;
    }

    let mut random = Rng::with_seed(seed);
    let writers: Vec<_> = (1..=8)
        .map(|number: u64| {
            let (world, new_id) = (&worlds[number as usize % 2], number * 1_000_000_000);
            Writer { world, counts: &counts, random: random.fork(), new_id, is_slow: number > 4 }.run(&done)
        })
        .collect();
    let disturbing = async {
        let began = Instant::now();
        while began.elapsed().as_secs() < minutes * 60 {
            sleep(Duration::from_millis(random.u64(500..6_000))).await;
            let pipeline = &mut pipelines[random.usize(..2)];
            pipeline.inspect().await;
            let fault = pipeline.disturb(&servers, &mut random).await;
            println!("{:>5} s  {fault}", began.elapsed().as_secs());
            counts.add(fault);
        }
        done.set(true);
    };
    tokio::join!(disturbing, join_all(writers));
    counts.0.borrow().iter().for_each(|(what, count)| println!("{count:>8}  {what}"));

    for pipeline in &mut pipelines {
        pipeline.conclude().await;
    }
    assert_eq!(pipelines.iter().map(|pipeline| pipeline.faults.len()).sum::<usize>(), 0, "see the faults above");
}

impl Pipeline<'_> {
    /// The processes that lived through it all must catch up.
    async fn conclude(&mut self) {
        let (world, source, target) =
            (self.world, self.world.source_session().await, self.world.target_session().await);
        self.inspect().await;
        mend_misfits(&source).await.expect("the misfits are mended");
        for table in ["ledger", "items"] {
            if table == "items" {
                // A background sweep rests most of the time. This asks the table's holder for one now.
                world.run("sync --once --table items").await.succeeds();
            }
            source.wait_equal(table, &target, table).await;
            let rows = source.count(table).await;
            println!("{rows:>8}  rows equal in {table}, {:?} to {:?}", world.source_flavor, world.flavor);
        }
        let parked = async || world.run("errors list --json").await.succeeds().json()["parked"] == 0;
        eventually("no row is parked", parked).await;
        while let Some(process) = self.processes.pop() {
            self.judge(&process.stop().await, Some(0));
        }
        println!("{}", world.run("status").await.succeeds().stdout);
    }
}
