//! A row that does not fit its target.

use super::{ONCE, SYNC, assert_round_lands, create_family, promise, transact};
use crate::support::{Flavor, World, eventually, on_pairs};

on_pairs!(it_holds_its_group_and_is_named, mysql: Postgres -> MySql, postgres: MySql -> Postgres);
on_pairs!(parked_rows_are_counted_for_the_readers, mysql: Postgres -> MySql, postgres: MariaDb -> Postgres);

const TOO_LONG: &str =
    "UPDATE parents SET name = 'far too long a name' WHERE id = 2; UPDATE children SET place = 7 WHERE id = 2";

async fn set_length(world: &World, length: u32) {
    let change = world.flavor.either("ALTER COLUMN name TYPE", "MODIFY name");
    world.target.execute(&format!("ALTER TABLE parents {change} varchar({length})")).await;
}

async fn create_narrow_family(world: &World, more: &str) {
    create_family(world, 3).await;
    let declared = world.flavor.either("character varying(8)", "varchar(8)");
    world.config(&format!("{more}[tables.parents.column.name]\ntype = '{declared}'"));
    world.run(ONCE).await.succeeds();
}

async fn it_holds_its_group_and_is_named(world: World) {
    create_narrow_family(&world, "").await;
    transact(&world, TOO_LONG).await;

    world.run(ONCE).await.exits_with(3).prints("parents: row (2), column \"name\"").prints("on_error = \"park\"");
    assert_eq!(world.target.count("children WHERE place = 7").await, 0);
    world.run("status").await.succeeds().prints("children: last error: its group is stopped");
    assert_eq!((promise(&world, "default").await, world.target.count("_rowtide_errors").await), ((true, 0), 0));

    let mut sync = world.spawn(SYNC);
    sync.wait_for_log("this group is stopped").await;
    world.source.execute("UPDATE parents SET name = 'short' WHERE id = 2").await;
    world.wait_equal("children").await;
    world.assert_equal("parents").await;
    sync.stop().await.succeeds();
}

async fn parked_rows_are_counted_for_the_readers(world: World) {
    create_narrow_family(&world, "[defaults]\non_error = 'park'\n").await;
    let sync = world.spawn(SYNC);
    transact(&world, &format!("{TOO_LONG}; INSERT INTO parents VALUES (4, 'another long name', 1)")).await;
    world.wait_equal("children").await;
    assert_eq!(promise(&world, "default").await, (true, 2));
    world.run("status").await.succeeds().prints("apart from 2 parked rows");
    world.target.wait_count("_rowtide_errors", 2).await;
    world.run("errors drop --table parents").await.exits_with(2).logs("is in the group");

    world.source.execute("DELETE FROM parents WHERE id = 4").await;
    eventually("the deleted row no longer counts", async || promise(&world, "default").await == (true, 1)).await;
    sync.stop().await.succeeds();
    world.run(ONCE).await.exits_with(3);
    assert_eq!(promise(&world, "default").await, (true, 1));

    world.config("[defaults]\non_error = 'park'");
    set_length(&world, 40).await;
    world.run("errors retry").await.succeeds();
    assert_eq!(promise(&world, "default").await, (true, 0));
    assert_round_lands(&world, &["parents", "children"]).await;
}

#[tokio::test]
async fn a_row_of_several_megabytes_is_part_of_its_round() {
    let world = World::on(Flavor::Sqlite).await;
    world.source.execute("CREATE TABLE files (id int PRIMARY KEY, body text)").await;
    world.run(ONCE).await.succeeds();
    world
        .source
        .execute("INSERT INTO files SELECT n, repeat(md5(n::text), n * 30000) FROM generate_series(0, 4) n")
        .await;
    assert_round_lands(&world, &["files"]).await;
}
