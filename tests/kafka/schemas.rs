//! Tables of one name in several schemas.

use super::Route;
use crate::schemas::create_events;
use crate::support::Flavor;

#[tokio::test]
async fn a_consumer_keeps_the_producers_schemas_unless_it_is_told_otherwise() {
    let route = Route::to(Flavor::Postgres).await.with("partitions=1");
    let world = &route.world;
    create_events(world, ["crm", "ops"]).await;
    route.produce("sync --once --table *.events --schemas keep").await.succeeds();
    assert_eq!(route.topics.messages("crm.events").len(), 1);
    route.consume("sync --once").await.succeeds();
    for table in ["crm.events", "ops.events"] {
        let rows = format!("SELECT id, origin FROM {table}");
        assert_eq!(world.target.lines(&rows).await, world.source.lines(&rows).await);
    }

    let other = route.other_target(Flavor::MySql).await;
    route.consumer_for(&other, "sync --once --schemas prefix").run().await.succeeds();
    assert_eq!(other.differences_between("crm.events", "crm_events").await, []);
    assert_eq!(other.differences_between("ops.events", "ops_events").await, []);
}
