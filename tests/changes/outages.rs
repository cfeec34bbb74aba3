//! A target that is up, and takes no rows for a while.

use crate::operations::{change, create_items};
use crate::support::{Flavor, Session, World, on_every_server};

on_every_server!(a_full_disk_is_waited_out);

/// Filling a real disk takes a mount, and so root. A trigger gives the same error code.
async fn a_full_disk_is_waited_out(world: World) {
    create_items(&world, 3).await;
    let mut sync = world.spawn("sync");
    world.wait_equal("items").await;
    let (function, action) = world.flavor.either(
        (
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';",
            "EXECUTE FUNCTION refuse()",
        ),
        ("", "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114"),
    );
    let fill = format!("{function} CREATE TRIGGER filled BEFORE UPDATE ON _rowtide_workers FOR EACH ROW {action}");
    world.target.execute(&fill).await;

    world.source.execute(&change(1, "second")).await;
    sync.wait_for_log("Make room").await;

    world.target.execute(world.flavor.either("DROP TRIGGER filled ON _rowtide_workers", "DROP TRIGGER filled")).await;
    world.source.execute(&change(2, "second")).await;
    world.wait_equal("items").await;
    sync.stop().await.succeeds();
}

#[tokio::test]
async fn a_database_that_refuses_connections_or_is_away_is_waited_for() {
    let mut world = World::on(Flavor::Postgres).await;
    create_items(&world, 3).await;
    let mut sync = world.spawn("sync");
    world.wait_equal("items").await;
    let (name, server) = (world.target_name.clone(), Session::open(&world.source_admin_url()).await);

    server.execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await;
    server
        .execute(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"))
        .await;
    world.source.execute(&change(1, "second")).await;
    sync.wait_for_log("allows connections").await;

    server.execute(&format!("ALTER DATABASE {name} RENAME TO {name}_away")).await;
    sync.wait_for_log("does not exist").await;
    server
        .execute(&format!("ALTER DATABASE {name}_away RENAME TO {name}; ALTER DATABASE {name} ALLOW_CONNECTIONS true"))
        .await;
    world.reconnect().await;
    world.wait_equal("items").await;
    sync.stop().await.succeeds().never_mentions("is stopped");
}
