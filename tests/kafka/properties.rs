//! librdkafka's properties in the URL.

use super::Route;
use crate::support::Flavor;

#[tokio::test]
async fn every_compression_is_written_and_read() {
    let route = Route::synced(Flavor::MySql, "compression.type=zstd", 200).await;
    route.world.assert_equal("items").await;
    for codec in ["gzip", "snappy", "none"] {
        // A batch that would not shrink is sent as it is.
        route.world.source.execute(&format!("UPDATE items SET note = repeat('{codec}', 50), updated_at = now()")).await;
        let url = route.topics.url.as_str().replace("zstd", codec);
        route.producer("sync --once --lag 0s").target(url).run().await.succeeds();
    }
    route.consume("sync --once").await.succeeds();
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn messages_larger_than_a_fetch_arrive_from_every_partition() {
    let route = Route::synced(Flavor::Postgres, "compression.type=none", 2_000).await;
    let grow =
        "UPDATE items SET note = repeat('x', CASE WHEN id % 100 = 0 THEN 600000 ELSE 500 END), updated_at = now()";
    route.world.source.execute(grow).await;
    route.sync().await;
    route.world.assert_equal("items").await;
}

#[tokio::test]
async fn a_consumer_follows_in_a_group_that_the_broker_runs() {
    let route = Route::synced(Flavor::MySql, "group.protocol=consumer", 20).await;
    let consumer = route.consumer("sync").spawn();
    route.world.source.execute("UPDATE items SET note = 'second', updated_at = now()").await;
    route.send().await;
    route.world.wait_equal("items").await;
    consumer.stop().await.succeeds().never_mentions("ERROR");

    route.world.source.execute("DELETE FROM items WHERE id = 1").await;
    route.sync().await;
    route.world.assert_equal("items").await;
}
