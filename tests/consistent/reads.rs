//! What a report sees in the target while processes come and go.

use std::time::Duration;

use tokio::time::sleep;

use super::{ONCE, SYNC, bank::Bank, promise, server_name, transact};
use crate::support::{
    Break, Flavor, OwnServers, Proxy, Signal, World, eventually, on_every_server, on_transactional_pairs,
};

on_transactional_pairs!(no_read_is_torn_under_kills_and_a_second_process);
on_every_server!(reads_are_torn_without_the_flag, a_lost_answer_to_a_commit_tears_nothing);

async fn no_read_is_torn_under_kills_and_a_second_process(world: World) {
    survives_kills(&Bank::open(&world).await, SYNC).await;
}

/// The first process is killed three times. Each time the second takes over, and a new one stands by.
async fn survives_kills(bank: &Bank<'_>, command: &str) {
    let world = bank.world;
    let mut processes = vec![world.spawn(command)];
    let story = async {
        for _ in 0..3 {
            bank.await_reads(1_000).await;
            processes.push(world.spawn(command));
            bank.await_reads(2_000).await;
            let _killed = processes.remove(0).kill().await;
        }
        bank.await_reads(1_000).await;
    };
    bank.during(true, story).await;
    assert!(bank.reads.get() >= 10_000);
    bank.assert_sound().await;
    let last = processes.remove(0).stop().await;
    last.succeeds().never_mentions("backfill").never_mentions("in other ways");
    assert_eq!(promise(world, "default").await, (true, 0));
}

async fn no_read_is_torn_with_the_log(flavor: Flavor) {
    let servers = OwnServers::new();
    let url = servers.start(&format!("{} {}", server_name(flavor), flavor.log_settings())).await;
    let world = servers.world_into(flavor, &url, flavor.either(Flavor::MySql, Flavor::Postgres)).await;
    let bank = Bank::open(&world).await;
    world.set_up_log().await;
    survives_kills(&bank, &format!("{SYNC} --capture log")).await;
}

#[tokio::test]
async fn no_read_is_torn_with_the_wal() {
    no_read_is_torn_with_the_log(Flavor::Postgres).await;
}

#[tokio::test]
async fn no_read_is_torn_with_mysqls_binary_log() {
    no_read_is_torn_with_the_log(Flavor::MySql).await;
}

#[tokio::test]
async fn no_read_is_torn_with_mariadbs_binary_log() {
    no_read_is_torn_with_the_log(Flavor::MariaDb).await;
}

async fn reads_are_torn_without_the_flag(world: World) {
    let bank = Bank::open(&world).await;
    world.run("sync --once").await.succeeds();
    let sync = world.spawn("sync --poll 50ms");
    bank.during(false, eventually("a read is torn", async || bank.torn_reads.get() > 0)).await;
    sync.stop().await.succeeds();
}

async fn a_lost_answer_to_a_commit_tears_nothing(world: World) {
    let (bank, target) = (Bank::open(&world).await, Proxy::to(&world.target_url).await);
    let sync = world.rowtide(SYNC).target(target.plain_url()).spawn();
    let story = async {
        for _ in 0..3 {
            bank.await_reads(200).await;
            target.break_after_commit("source_micros =", Break::default());
            eventually("a round is committed", async || !target.awaits_commit()).await;
        }
        bank.await_reads(200).await;
    };
    bank.during(true, story).await;
    bank.assert_sound().await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_frozen_process_cannot_put_an_older_state_back() {
    let world = World::on(Flavor::Postgres).await;
    world.config("lease = '2s'");
    let bank = Bank::open(&world).await;
    world.run(ONCE).await.succeeds();
    let mut first = world.spawn(SYNC);
    first.wait_for_log("the group is consistent").await;
    let second = world.spawn(SYNC);
    let watch_time = async {
        let mut last = String::new();
        for _ in 0..100 {
            let now = world.target.value("SELECT source_micros FROM _rowtide_groups").await;
            assert!(now >= last, "{now} came after {last}");
            last = now;
            sleep(Duration::from_millis(10)).await;
        }
    };
    let story = async {
        bank.await_reads(100).await;
        first.signal(Signal::STOP);
        eventually("the second takes over", async || second.log().contains("the group is consistent")).await;
        bank.await_reads(100).await;
        first.signal(Signal::CONT);
        watch_time.await;
        bank.await_reads(100).await;
    };
    bank.during(true, story).await;
    bank.assert_sound().await;
}

#[tokio::test]
async fn a_large_mysql_table_rests_on_its_stamps_and_check_says_so() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    let bank = Bank::open(&world).await;
    let series = Flavor::MySql.series(51_000);
    world.source.execute(&format!("INSERT INTO checking SELECT n + 100, 0, '2020-01-01' FROM {series}")).await;
    let check = world.run("check --consistent --json").await.succeeds().json();
    let exact =
        |table: &serde_json::Value| (table["contract"]["target"].clone(), table["contract"]["group"]["exact"].clone());
    let exact: Vec<_> = check["tables"].as_array().unwrap().iter().map(exact).collect();
    assert!(exact.iter().all(|(table, exact)| *exact == (table != "checking")), "{exact:?}");
    world.run("check --consistent").await.succeeds().prints("rests on its stamps");

    let sync = world.spawn(SYNC);
    bank.during(true, async {
        for _ in 0..4 {
            bank.await_reads(20).await
        }
    })
    .await;
    world.source.execute("DELETE FROM checking WHERE id = 5000").await;
    bank.assert_sound().await;
    sync.stop().await.succeeds().logs("only as far as every change moves");

    // An offset that a person has moved forward must not cost half of a transaction.
    let transfer =
        "UPDATE checking SET amount = 0, updated_at = CURRENT_TIMESTAMP(6) WHERE id = 1; UPDATE savings SET amount = 0";
    transact(&world, transfer).await;
    sleep(Duration::from_millis(1_200)).await;
    world.run("offsets set --to now --table checking").await.succeeds();
    world.run(ONCE).await.succeeds();
    world.assert_equal("checking").await;
}
