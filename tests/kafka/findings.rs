//! What `check` says of topics that can lose messages.

use super::{Route, Topics, broker::Broker};
use crate::items::create_items;
use crate::support::{Flavor, World, eventually};

#[tokio::test]
async fn topics_whose_messages_expire_are_findings_on_both_sides() {
    let route = Route::synced(Flavor::MySql, "", 3).await;
    let check = async || [route.produce("check").await, route.consume("check").await];
    for (table, policy) in [("_rowtide_shapes", "delete"), ("items", "compact,delete")] {
        let topic = route.topics.name(table);
        route.topics.configure(table, "cleanup.policy", policy).await;
        for outcome in check().await {
            outcome.succeeds().prints(&format!("the topic {topic} has cleanup.policy={policy}"));
            outcome.prints(&format!("--alter --topic {topic} --add-config cleanup.policy=compact"));
        }
        route.topics.configure(table, "cleanup.policy", "compact").await;
    }
    for outcome in check().await {
        outcome.succeeds().never_mentions("cleanup.policy").never_mentions("replica");
    }
}

#[tokio::test]
async fn on_several_brokers_a_message_that_only_one_must_have_is_a_finding() {
    let (mut first, world) = (Broker::new(), World::new().await);
    first.start().await;
    let topics = Topics::on(&first.url(), "shop");
    let mut second = first.companion(&topics.cluster_id());
    second.start().await;
    let route = Route { world, topics };
    create_items(&route.world, 3).await;
    eventually("both brokers are listed", async || route.produce("check").await.stdout.contains("one replica")).await;
    let fix = "replication=2&topic-config.min.insync.replicas=2";
    route.produce("check").await.succeeds().prints(fix);

    let route = route.with("replication=2");
    route.produce("check").await.succeeds().prints("shop.items would have min.insync.replicas=1");
    route.send().await;
    for table in ["_rowtide_shapes", "items"] {
        let advice = format!("--topic shop.{table} --add-config min.insync.replicas=2");
        route.produce("check").await.succeeds().prints(&advice);
    }

    // The advice for new topics reaches the topic of shapes too.
    let route = Route { topics: Topics::on(&first.url(), "safe"), ..route }.with(fix);
    route.produce("sync --once").await.succeeds();
    route.produce("check").await.succeeds().never_mentions("replica");
}
