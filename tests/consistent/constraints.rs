//! A target whose own foreign keys and unique indexes see only the end of a round.

use super::{ONCE, assert_round_lands, create_family, promise, transact};
use crate::support::{Flavor, World, on_pairs};

const FAMILY: [&str; 2] = ["parents", "children"];

macro_rules! into_every_target {
    ($($test:ident),+ $(,)?) => {$(
        on_pairs!(
            $test,
            postgres: Postgres -> Postgres,
            mysql: Postgres -> MySql,
            mariadb: MySql -> MariaDb,
            sqlite: Postgres -> Sqlite,
        );
    )+};
}
into_every_target!(circles_and_swaps_land_without_parking, a_swap_across_many_batches_lands);
on_pairs!(a_broken_end_state_holds_the_group_and_nothing_cascades, postgres: Postgres -> Postgres, mysql: Postgres -> MySql);
on_pairs!(a_first_copy_lands_in_tables_that_refer_to_each_other, postgres: MySql -> Postgres, mysql: Postgres -> MySql);

/// The two tables refer to each other, by columns that cannot be NULL and keys that cannot be deferred.
async fn constrain(world: &World, action: &str) {
    let unique = "CREATE UNIQUE INDEX one_name ON parents (name); CREATE UNIQUE INDEX one_place ON children (place)";
    world.target.execute(unique).await;
    if world.flavor != Flavor::Sqlite {
        let keys = format!(
            "ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents (id) ON DELETE {action};
             ALTER TABLE parents ADD FOREIGN KEY (child_id) REFERENCES children (id)"
        );
        world.target.execute(&keys).await;
    }
}

async fn circles_and_swaps_land_without_parking(world: World) {
    create_family(&world, 20).await;
    world.run(ONCE).await.succeeds();
    constrain(&world, "CASCADE").await;
    let changes = [
        "INSERT INTO parents VALUES (21, 'new', 21); INSERT INTO children VALUES (21, 21, 21)",
        "DELETE FROM parents WHERE id = 1; DELETE FROM children WHERE id = 1",
        "UPDATE parents SET name = concat('name', 5 - id) WHERE id IN (2, 3); UPDATE children SET place = 9 - place WHERE id IN (4, 5)",
        // A new parent takes the name and the child of one that is deleted.
        "DELETE FROM parents WHERE id = 6; INSERT INTO parents VALUES (22, 'name6', 6); UPDATE children SET parent_id = 22 WHERE id = 6",
        // All of these at once, with a new circle that takes the unique values of a deleted one.
        "DELETE FROM parents WHERE id = 7; DELETE FROM children WHERE id = 7; INSERT INTO parents VALUES (23, 'name7', 23);
         INSERT INTO children VALUES (23, 23, 7); UPDATE children SET place = 100 - place; UPDATE children SET place = place - 79",
    ];
    for change in changes {
        transact(&world, change).await;
        assert_round_lands(&world, &FAMILY).await;
    }
    let status = world.run("status --json").await.succeeds().json();
    assert!(status["tables"].as_array().expect("tables").iter().all(|table| table["rejected"] == 0), "{status}");
}

async fn a_swap_across_many_batches_lands(world: World) {
    create_family(&world, 120).await;
    world.config("batch_rows = 10");
    world.run(ONCE).await.succeeds();
    constrain(&world, "RESTRICT").await;
    transact(&world, "UPDATE children SET place = 121 - place; UPDATE parents SET name = concat('name', id % 120 + 1)")
        .await;
    assert_round_lands(&world, &FAMILY).await;
}

#[tokio::test]
async fn a_swap_lands_behind_an_index_over_an_expression_and_a_check() {
    let world = World::on(Flavor::Postgres).await;
    create_family(&world, 3).await;
    world.run(ONCE).await.succeeds();
    let constraints = "CREATE UNIQUE INDEX ON parents (lower(name)); ALTER TABLE parents ADD CHECK (name LIKE '%name%');
        ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED";
    world.target.execute(constraints).await;
    transact(&world, "UPDATE parents SET name = 'name' || 4 - id").await;
    assert_round_lands(&world, &FAMILY).await;
}

async fn a_broken_end_state_holds_the_group_and_nothing_cascades(world: World) {
    create_family(&world, 5).await;
    world.run(ONCE).await.succeeds();
    constrain(&world, "CASCADE").await;
    let notes = "CREATE TABLE notes (parent_id int, FOREIGN KEY (parent_id) REFERENCES parents (id) ON DELETE CASCADE)";
    let grant = world.flavor.either(format!("GRANT SELECT ON notes TO {}", world.target_name), "DO 0".into());
    world.target.execute(&format!("{notes}; INSERT INTO notes VALUES (1); {grant}")).await;
    let swap = "UPDATE parents SET name = concat('name', 5 - id) WHERE id IN (2, 3)";
    transact(&world, &format!("DELETE FROM parents WHERE id = 1; DELETE FROM children WHERE id = 1; {swap}")).await;

    world.run(ONCE).await.exits_with(3).prints("still refer").prints("last good state");
    assert_eq!(
        world.target.lines("SELECT name FROM parents WHERE id <= 3 ORDER BY id").await,
        ["name1", "name2", "name3"]
    );
    assert_eq!((world.target.count("notes").await, promise(&world, "default").await), (1, (true, 0)));

    world.config("[defaults]\non_error = 'park'");
    world.run(ONCE).await.exits_with(3);
    assert_eq!(world.target.count("parents WHERE name NOT IN ('name1', 'name2', 'name3', 'name4', 'name5')").await, 0);
    let parked = world.target.count("_rowtide_errors").await;
    assert!(parked >= 2);
    assert_eq!((world.target.count("notes").await, promise(&world, "default").await), (1, (true, parked)));

    world.target.execute("DELETE FROM notes").await;
    assert_round_lands(&world, &FAMILY).await;
}

async fn a_first_copy_lands_in_tables_that_refer_to_each_other(world: World) {
    create_family(&world, 300).await;
    let mut create = "CREATE TABLE parents (id int PRIMARY KEY, name varchar(40) NOT NULL, child_id int NOT NULL);
        CREATE TABLE children (id int PRIMARY KEY, parent_id int NOT NULL, place int NOT NULL)"
        .to_owned();
    if world.flavor == Flavor::Postgres {
        create = format!("SET ROLE {}; {create}; RESET ROLE", world.target_name);
    }
    world.target.execute(&create).await;
    constrain(&world, "RESTRICT").await;
    assert_round_lands(&world, &FAMILY).await;
}

on_pairs!(an_update_that_cascades_leaves_the_children_right, postgres: Postgres -> Postgres, mysql: Postgres -> MySql);
on_pairs!(a_parent_is_replaced_under_the_value_that_its_children_have, postgres: Postgres -> Postgres, mysql: Postgres -> MySql);
on_pairs!(postponed_deletes_are_no_mass_delete, postgres: Postgres -> Postgres);

/// In the target, the children refer to their parents' `child_id`, which is no key.
async fn refer_by_code(world: &World, action: &str) {
    create_family(world, 3).await;
    world.run(ONCE).await.succeeds();
    let keys = format!(
        "CREATE UNIQUE INDEX one_code ON parents (child_id);
         ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents (child_id) {action}"
    );
    world.target.execute(&keys).await;
    world.run(ONCE).await.succeeds();
}

async fn an_update_that_cascades_leaves_the_children_right(world: World) {
    refer_by_code(&world, "ON UPDATE CASCADE").await;
    let shift = "UPDATE parents SET child_id = child_id + 1; UPDATE children SET parent_id = parent_id + 1";
    transact(&world, &format!("DELETE FROM children WHERE id > 1; DELETE FROM parents WHERE id = 3; {shift}")).await;
    assert_round_lands(&world, &FAMILY).await;
}

async fn a_parent_is_replaced_under_the_value_that_its_children_have(world: World) {
    refer_by_code(&world, "").await;
    transact(&world, "UPDATE parents SET id = 9 WHERE id = 1").await;
    assert_round_lands(&world, &FAMILY).await;
}

async fn postponed_deletes_are_no_mass_delete(world: World) {
    create_family(&world, 2_000).await;
    world.config("[tables.parents]\nfilter = 'id > 0'");
    world.run(ONCE).await.succeeds();
    world.target.execute("ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents").await;
    world.run(ONCE).await.succeeds();
    transact(&world, "DELETE FROM parents WHERE id <= 800; DELETE FROM children WHERE id <= 800").await;
    assert_round_lands(&world, &FAMILY).await;
}

on_pairs!(one_to_one_links_and_referenced_values_are_swapped, postgres: Postgres -> Postgres, mysql: Postgres -> MySql);
on_pairs!(a_cascade_through_a_key_is_undone_and_one_from_outside_is_refused, postgres: Postgres -> Postgres, mysql: Postgres -> MariaDb);

async fn one_to_one_links_and_referenced_values_are_swapped(world: World) {
    refer_by_code(&world, "ON UPDATE CASCADE").await;
    world
        .source
        .execute("CREATE TABLE toys (id int PRIMARY KEY, child_id int); INSERT INTO toys VALUES (1, 1), (2, 2)")
        .await;
    world.run(ONCE).await.succeeds();
    let keys = "CREATE UNIQUE INDEX only_child ON children (parent_id); ALTER TABLE toys ADD FOREIGN KEY (child_id) REFERENCES children (id)";
    world.target.execute(keys).await;
    for swap in
        ["UPDATE children SET parent_id = 3 - parent_id WHERE id < 3", "UPDATE parents SET child_id = 4 - child_id"]
    {
        transact(&world, swap).await;
        assert_round_lands(&world, &["parents", "children", "toys"]).await;
    }
}

async fn a_cascade_through_a_key_is_undone_and_one_from_outside_is_refused(world: World) {
    let tables = "CREATE TABLE p (id int PRIMARY KEY, code int NOT NULL); INSERT INTO p VALUES (1, 7);
        CREATE TABLE c (code int, n int, PRIMARY KEY (code, n)); INSERT INTO c VALUES (7, 1);
        CREATE TABLE g (id int PRIMARY KEY, code int, n int); INSERT INTO g VALUES (1, 7, 1)";
    world.source.execute(tables).await;
    world.run(ONCE).await.succeeds();
    let keys = "CREATE UNIQUE INDEX one_code ON p (code); ALTER TABLE c ADD FOREIGN KEY (code) REFERENCES p (code) ON UPDATE CASCADE;
        ALTER TABLE g ADD FOREIGN KEY (code, n) REFERENCES c (code, n) ON UPDATE CASCADE";
    world.target.execute(keys).await;
    world.run(ONCE).await.succeeds();
    for change in [
        "UPDATE p SET code = 8; INSERT INTO p VALUES (2, 7); INSERT INTO c VALUES (8, 1)",
        "UPDATE p SET code = 9 WHERE id = 2; INSERT INTO p VALUES (3, 7)",
    ] {
        transact(&world, change).await;
        assert_round_lands(&world, &["p", "c", "g"]).await;
    }
    world.config("[groups]\none = ['p']\ntwo = ['c', 'g']");
    world.run("sync --once").await.exits_with(3).prints("which is not in its group, can cascade");
}

#[tokio::test]
async fn a_key_that_points_at_a_partition_does_not_cascade() {
    let world = World::on(Flavor::Postgres).await;
    create_family(&world, 2).await;
    let tables = "CREATE TABLE parents (id int PRIMARY KEY, name varchar(40), child_id int) PARTITION BY RANGE (id);
        CREATE TABLE rest PARTITION OF parents DEFAULT;
        CREATE TABLE children (id int PRIMARY KEY, parent_id int REFERENCES rest ON DELETE CASCADE, place int)";
    world.target.execute(&format!("SET ROLE {}; {tables}; RESET ROLE", world.target_name)).await;
    assert_round_lands(&world, &FAMILY).await;
    world.source.execute("DELETE FROM parents WHERE id = 1").await;
    world.run(ONCE).await.exits_with(3).prints("still refer");
    world.assert_equal("children").await;
}
