//! Filters, computed columns, views, and several sources in one table.

use crate::conformance::orders::{create_orders, stamped};
use crate::support::{Flavor, World, on_every_server};

on_every_server!(
    rows_come_and_go_as_they_meet_the_filter,
    computed_columns_mask_and_add,
    a_view_is_synced_by_its_configured_key,
    sql_that_does_not_work_is_refused_before_anything_is_written,
    two_sources_share_a_table_and_leave_each_other_s_rows_alone,
);

async fn ids(world: &World) -> String {
    world.target.lines("SELECT id FROM orders ORDER BY id").await.join(" ")
}

async fn rows_come_and_go_as_they_meet_the_filter(world: World) {
    create_orders(&world, 8).await;
    world.config("[tables.orders]\nfilter = \"amount > 7 OR note LIKE '% 1' -- the large ones, and the first\"");
    world.run("sync --once --batch-rows 2").await.succeeds();
    assert_eq!(ids(&world).await, "1 6 7 8");

    let changes =
        [stamped("amount = 9", "id = 2"), stamped("amount = 0", "id = 6"), stamped("amount = NULL", "id = 7")];
    world.source.execute(&changes.join(";")).await;
    world.run("sync --once").await.succeeds();
    assert_eq!(ids(&world).await, "1 2 8");
    world.run("verify").await.succeeds();

    // With no stamp, only comparing finds these.
    world.source.execute("UPDATE orders SET amount = 11 - amount WHERE id IN (3, 8)").await;
    world.run("verify").await.exits_with(3);
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.count("orders WHERE id = 8").await, 0, "the sweep respects the filter");
    world.run("verify --repair").await.succeeds();
    assert_eq!(ids(&world).await, "1 2 3");
}

async fn computed_columns_mask_and_add(world: World) {
    create_orders(&world, 2).await;
    world.config(
        r#"[tables.orders.column]
           note.sql = "upper(trim(note))"
           cents.sql = "amount * 100"
           third.sql = "amount / 3"
           day.sql = "CAST(updated_at AS date)"
           large.sql = "CASE WHEN amount > 2 THEN 1 ELSE 0 END"
           nothing.sql = "NULL""#,
    );
    world.run("sync --once").await.succeeds();
    world.source.execute(&stamped("note = ' Ada '", "id = 2")).await;
    world.run("sync --once").await.succeeds();

    let rows = "SELECT note, round(cents), round(third, 2), large, nothing FROM orders ORDER BY id";
    assert_eq!(world.target.lines(rows).await, ["ORDER 1|125|0.42|0|NULL", "ADA|250|0.83|1|NULL"]);
    assert_eq!(world.target.value("SELECT day FROM orders WHERE id = 1").await, "2020-01-01");
    world.run("verify").await.succeeds();
    world.target.execute("UPDATE orders SET cents = 1").await;
    world.run("verify").await.exits_with(3).prints("cents");
}

async fn a_view_is_synced_by_its_configured_key(world: World) {
    create_orders(&world, 6).await;
    let view = "CREATE VIEW pairs AS
        SELECT a.id, concat(a.note, ' after ', b.note) AS notes, greatest(a.updated_at, b.updated_at) AS updated_at
        FROM orders a JOIN orders b ON b.id = a.id - 1";
    world.source.execute(view).await;
    world.run("check --table pairs").await.succeeds().prints("it has no key");
    world.config("include = [\"pairs\"]\n[tables.pairs]\nkey = [\"id\"]");
    world.run("sync --once --batch-rows 2").await.succeeds();
    world.assert_equal("pairs").await;

    world.source.execute(&format!("DELETE FROM orders WHERE id = 5; {}", stamped("note = 'new'", "id = 2"))).await;
    world.run("sync --once").await.succeeds();

    world.assert_equal("pairs").await;
    assert_eq!(world.target.count("pairs").await, 3);
    world.run("verify").await.succeeds();
}

async fn sql_that_does_not_work_is_refused_before_anything_is_written(world: World) {
    create_orders(&world, 2).await;
    for setting in ["filter = \"amont > 1\"", "column.x.sql = \"lower(amont)\"", "filter = \"amont >\""] {
        world.config(&format!("[tables.orders]\n{setting}"));
        world.run("sync --once").await.exits_with(2).logs("amont");
    }
    assert!(world.target.try_execute("SELECT 1 FROM orders").await.is_err());
}

async fn two_sources_share_a_table_and_leave_each_other_s_rows_alone(east: World) {
    let west = World::between(east.source_flavor, Flavor::Postgres).await;
    let run = async |world: &World, arguments: &str| {
        let region = if world.name == east.name { "east" } else { "west" };
        world.config(&format!("name = \"{region}\"\n[tables.orders.column.region]\nconstant = \"{region}\""));
        world.rowtide(arguments).target(&east.target_url).run().await
    };
    let rows = async || east.target.lines("SELECT region, id, note FROM orders ORDER BY region, id").await;
    for world in [&east, &west] {
        create_orders(world, 2).await;
        run(world, "sync --once").await.succeeds();
    }

    east.source.execute(&format!("DELETE FROM orders WHERE id = 1; {}", stamped("note = 'new'", "id = 2"))).await;
    run(&east, "sync --once").await.succeeds();
    assert_eq!(rows().await, ["east|2|new", "west|1|order 1", "west|2|order 2"]);

    // The other source's tombstone for this key must not hold the row back.
    east.target.execute("DELETE FROM orders WHERE region = 'west' AND id = 1").await;
    run(&east, "verify").await.succeeds();
    run(&west, "verify").await.exits_with(3);
    run(&west, "verify --repair").await.succeeds();
    assert_eq!(rows().await, ["east|2|new", "west|1|order 1", "west|2|order 2"]);
}
