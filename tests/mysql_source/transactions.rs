//! Both ways of seeing open transactions, and what happens with neither.
//!
//! These servers show every database's transactions, so other tests' can cause extra reads here, but no fewer.

use super::leave_only_select;
use crate::conformance::orders::{TIGHT, create_orders, outlast_the_lag, stamped};
use crate::support::{Flavor, OwnServers, World, from_both_mysql_sources};

const WEAKER: &str = "the guarantee is weaker";
const XA_GRANT: &str = "GRANT XA_RECOVER_ADMIN";

/// Runs each `async fn(World)` with each grant that shows transactions.
macro_rules! with_each_sight {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn mysql_by_metadata_locks() {
                $test(World::between(Flavor::MySql, Flavor::Postgres).await).await;
            }

            #[tokio::test]
            async fn mysql_by_innodb_status() {
                let world = World::between(Flavor::MySql, Flavor::Postgres).await;
                leave_only_select(&world).await;
                world.source.execute(&format!("GRANT PROCESS ON *.* TO {}", world.name)).await;
                $test(world).await;
            }

            #[tokio::test]
            async fn mariadb_by_innodb_status() {
                $test(World::between(Flavor::MariaDb, Flavor::Postgres).await).await;
            }
        }
    )+};
}

with_each_sight!(
    each_of_a_connection_s_slow_transactions_arrives,
    a_statement_that_waited_for_a_metadata_lock_arrives,
    a_query_that_waited_to_read_and_then_wrote_arrives,
    a_statement_arrives_whose_trigger_ran_long_queries,
    a_prepared_transaction_arrives_after_its_connection_has_gone,
);
from_both_mysql_sources!(without_a_grant_the_lag_and_then_comparison_stand_in);

/// Takes the offset past every stamp made so far.
async fn catch_up(world: &World) {
    outlast_the_lag().await;
    world.run(&format!("sync --once {TIGHT}")).await.succeeds().never_mentions(WEAKER);
}

async fn each_of_a_connection_s_slow_transactions_arrives(world: World) {
    create_orders(&world, 5).await;
    catch_up(&world).await;
    let writer = world.begin(&stamped("note = 'first'", "id = 1")).await;
    catch_up(&world).await;
    catch_up(&world).await;

    // No sample finds this connection idle.
    writer.execute(&format!("COMMIT; BEGIN; {}", stamped("note = 'second'", "id = 2"))).await;
    catch_up(&world).await;
    assert_eq!(world.target.value("SELECT note FROM orders WHERE id = 1").await, "first");
    writer.execute("COMMIT").await;
    catch_up(&world).await;
    world.assert_equal("orders").await;
}

async fn a_statement_that_waited_for_a_metadata_lock_arrives(world: World) {
    create_orders(&world, 5).await;
    catch_up(&world).await;
    let (locker, writer) = (world.source_session().await, world.source_session().await);
    locker.execute("LOCK TABLES orders READ").await;
    writer.execute("BEGIN").await;
    // A prefix that only MariaDB has, and that makes the statement look harmless.
    let prefix = if writer.is_mariadb().await { "SET STATEMENT lock_wait_timeout = 600 FOR " } else { "" };
    let update = prefix.to_owned() + &stamped("note = 'waited'", "id = 1");

    tokio::join!(writer.execute(&update), async {
        let waiting = "information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table%'";
        world.source.wait_count(waiting, 1).await;
        catch_up(&world).await;
        catch_up(&world).await;
        locker.execute("UNLOCK TABLES").await;
    });
    catch_up(&world).await;
    writer.execute("COMMIT").await;
    catch_up(&world).await;

    world.assert_equal("orders").await;
}

/// Runs `statement`, and takes the offset past its stamp while it waits. `release` ends the wait.
async fn arrives_after_waiting(world: &World, statement: &str, release: impl Future<Output = ()>) {
    let writer = world.source_session().await;
    let id = writer.value("SELECT CONNECTION_ID()").await;
    tokio::join!(writer.execute(statement), async {
        world.source.wait_count(&format!("information_schema.processlist WHERE id = {id} AND info <> ''"), 1).await;
        catch_up(world).await;
        catch_up(world).await;
        release.await;
    });
    catch_up(world).await;
    world.assert_equal("orders").await;
}

async fn a_query_that_waited_to_read_and_then_wrote_arrives(world: World) {
    create_orders(&world, 5).await;
    world.config("include = ['orders']");
    let write = stamped("note = 'written by a query'", "id = 1");
    let function = format!("CREATE FUNCTION f() RETURNS int DETERMINISTIC BEGIN {write}; RETURN 1; END");
    world.source.execute(&format!("CREATE TABLE other (id int); INSERT INTO other VALUES (1); {function}")).await;
    catch_up(&world).await;
    let locker = world.source_session().await;
    locker.execute("LOCK TABLES other WRITE").await;

    arrives_after_waiting(&world, "SELECT f() FROM other", locker.execute("UNLOCK TABLES")).await;
}

async fn a_statement_arrives_whose_trigger_ran_long_queries(world: World) {
    create_orders(&world, 5).await;
    let [first, second] = [1, 2].map(|number| format!("'{} {number}'", world.name));
    let queries = format!("SELECT GET_LOCK({first}, 600) INTO @a; SELECT GET_LOCK({second}, 600) INTO @b");
    world
        .source
        .execute(&format!("CREATE TRIGGER slow BEFORE INSERT ON orders FOR EACH ROW BEGIN {queries}; END"))
        .await;
    world.source.execute(&format!("SELECT GET_LOCK({first}, 0), GET_LOCK({second}, 0)")).await;
    catch_up(&world).await;

    let release = async {
        // MySQL gives a statement's age in whole seconds, which is otherwise left to the lag.
        world
            .source
            .wait_count("information_schema.processlist WHERE db = DATABASE() AND info LIKE '%@a' AND time > 0", 1)
            .await;
        world.source.execute(&format!("SELECT RELEASE_LOCK({first})")).await;
        catch_up(&world).await;
        catch_up(&world).await;
        world.source.execute(&format!("SELECT RELEASE_LOCK({second})")).await;
    };
    arrives_after_waiting(&world, "INSERT INTO orders (id) VALUES (6)", release).await;
}

#[tokio::test]
async fn an_update_that_waited_behind_a_global_read_lock_arrives() {
    let servers = OwnServers::new();
    let target = servers.start("postgres").await;
    let (mysql, mariadb) = (servers.start("mysql").await, servers.start("mariadb").await);
    for (server, by_status) in [(&mysql, false), (&mysql, true), (&mariadb, true)] {
        let world = servers.world(server, &target).await;
        if by_status {
            leave_only_select(&world).await;
            world.source.execute(&format!("GRANT PROCESS ON *.* TO {}", world.name)).await;
        }
        create_orders(&world, 5).await;
        catch_up(&world).await;
        let locker = world.source_session().await;
        locker.execute("FLUSH TABLES WITH READ LOCK").await;

        arrives_after_waiting(&world, &stamped("note = 'waited'", "id = 1"), locker.execute("UNLOCK TABLES")).await;
    }
}

async fn a_prepared_transaction_arrives_after_its_connection_has_gone(world: World) {
    create_orders(&world, 5).await;
    catch_up(&world).await;
    let (name, writer) = (&world.name, world.source_session().await);
    let id = writer.value("SELECT CONNECTION_ID()").await;
    writer.execute(&format!("XA START '{name}'; {}", stamped("note = 'prepared'", "id = 1"))).await;
    catch_up(&world).await;
    writer.execute(&format!("XA END '{name}'; XA PREPARE '{name}'")).await;
    drop(writer);
    world.source.wait_count(&format!("information_schema.processlist WHERE id = {id}"), 0).await;
    catch_up(&world).await;
    catch_up(&world).await;

    world.source.execute(&format!("XA COMMIT '{name}'")).await;
    catch_up(&world).await;

    world.assert_equal("orders").await;
    world.run("check").await.succeeds().never_mentions(XA_GRANT);
}

#[tokio::test]
async fn a_user_who_cannot_see_prepared_transactions_is_told_the_grant() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    if world.source.is_mariadb().await {
        // It has no such privilege: anyone may list them.
        return;
    }
    create_orders(&world, 5).await;
    world.source.execute(&format!("REVOKE XA_RECOVER_ADMIN ON *.* FROM {}", world.name)).await;

    world.run("sync --once").await.succeeds().logs(XA_GRANT);
    world.run("check").await.succeeds().prints(XA_GRANT);
}

async fn without_a_grant_the_lag_and_then_comparison_stand_in(world: World) {
    create_orders(&world, 5).await;
    leave_only_select(&world).await;
    let commit_late = async |id: u32, flags: &str| {
        let once = format!("sync --once {flags}");
        let writer = world.begin(&stamped("note = 'late'", &format!("id = {id}"))).await;
        outlast_the_lag().await;
        world.run(&once).await.succeeds().logs(WEAKER);
        writer.execute("COMMIT").await;
        world.run(&once).await.succeeds();
    };

    commit_late(1, "--compare-every off").await;
    world.assert_equal("orders").await;

    commit_late(2, TIGHT).await;
    assert_eq!(world.target.value("SELECT note FROM orders WHERE id = 2").await, "order 2");
    world.run("sync --once --lag 10ms --compare-every 1ms").await.succeeds();
    world.assert_equal("orders").await;

    let check = world.run("check").await;
    let line = check.succeeds().stdout.lines().find(|line| line.contains("GRANT ")).expect("a grant");
    world.source.execute(&line[line.find("GRANT ").expect("a grant")..]).await;
    world.run("sync --once").await.succeeds().never_mentions(WEAKER);
}
