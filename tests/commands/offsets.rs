//! `offsets`, and what `replay` says about where it starts.

use super::synced_shop;
use crate::support::World;

async fn orders_offset(world: &World) -> String {
    let list = world.run("offsets list --json --table orders").await.succeeds().json();
    list["tables"][0]["offset"].as_str().expect("an offset").to_owned()
}

#[tokio::test]
async fn an_offset_that_is_set_back_is_read_from_and_can_be_restored() {
    let world = synced_shop().await;
    let before = orders_offset(&world).await;
    world.rowtide("offsets set --to").arg("2020-01-31 16:30 +02:00").run().await.succeeds();
    assert_eq!(orders_offset(&world).await, "2020-01-31T14:30:00.000000Z");

    let history = world.run("offsets history --json --limit 1").await.succeeds().json();
    assert_eq!(history["checkpoints"][0]["offset"], before);
    world.run("offsets history").await.succeeds().prints(&before);
    world
        .run(&format!("offsets set --checkpoint {}", history["checkpoints"][0]["id"]))
        .await
        .succeeds()
        .logs("skipped");
    assert_eq!(orders_offset(&world).await, before);

    world.target.execute("UPDATE orders SET note = 'spoilt'").await;
    world.run("offsets set --table orders --to 2d").await.succeeds();
    world.run("sync --once --compare-every off").await.succeeds();
    world.assert_equal("orders").await;
}

#[tokio::test]
async fn a_refused_move_leaves_the_offset_where_it_was() {
    let world = synced_shop().await;
    let before = orders_offset(&world).await;
    for (arguments, cause) in [
        ("--to 2099-01-01", "in the future"),
        ("--checkpoint 999", "no checkpoint 999"),
        ("--table tags --to 1h", "no selected table has an offset"),
    ] {
        world.run(&format!("offsets set {arguments}")).await.exits_with(2).logs(cause);
    }
    assert_eq!(orders_offset(&world).await, before);
}

#[tokio::test]
async fn another_source_is_refused_until_it_is_rebound() {
    let (world, restored) = (synced_shop().await, super::shop().await);
    restored.source.execute("UPDATE orders SET note = 'restored'").await;
    let run = |arguments| world.rowtide(arguments).source(&restored.source_url).run();
    run("sync --once").await.exits_with(3).prints("offsets rebind");
    assert_eq!(world.target.count("orders WHERE note = 'restored'").await, 0);

    run("offsets rebind").await.succeeds().prints("public.orders: bound");
    run("sync --once").await.succeeds();
    assert_eq!(world.target.count("orders WHERE note = 'restored'").await, 3);

    // A physical restore keeps the source's identity.
    restored.source.execute("UPDATE orders SET note = 'rewound'").await;
    run("offsets rebind").await.succeeds().prints("already");
    run("sync --once").await.succeeds();
    assert_eq!(world.target.count("orders WHERE note = 'rewound'").await, 3);
}

#[tokio::test]
async fn replay_says_in_utc_where_it_starts_and_what_mends_older_rows() {
    let world = synced_shop().await;
    for since in ["2020-01-31 14:30", "2020-01-31T16:30:00+02:00", "31 Jan 2020 2:30 pm"] {
        let outcome = world.rowtide("replay --since").arg(since).run().await;
        outcome.succeeds().prints("public.orders: starting at 2020-01-31T14:29:59.000000Z (UTC)");
        outcome.prints("public.tags: it has no cursor").prints("verify --repair");
    }
    for (since, rows) in [("-2d", 3), ("2h", 0)] {
        let summary = world.run(&format!("replay --json --table orders --since {since}")).await.succeeds().json();
        assert_eq!(summary["tables"][0]["read"], rows);
    }
    world.run("replay --since 1h --until 2h").await.exits_with(2).logs("is before --since");
    world.run("replay --since 2099-01-01").await.exits_with(2).logs("in the future");
}
