//! No id is handed out twice.

use super::{cut_over, finish};
use crate::support::{Flavor, World, on_both_targets, on_pairs};

on_pairs!(
    the_next_id_is_the_source_s,
    postgres_to_postgres: Postgres -> Postgres,
    postgres_to_mysql: Postgres -> MySql,
    postgres_to_mariadb: Postgres -> MariaDb,
    mysql_to_postgres: MySql -> Postgres,
    mariadb_to_mysql: MariaDb -> MySql,
);
on_both_targets!(sequences_that_mysql_lacks_are_made_on_mariadb_and_named_on_mysql);

const SEQUENCES: &str = "
    CREATE SEQUENCE shared; CREATE SEQUENCE alone START 100 INCREMENT 10; CREATE SEQUENCE invoices; CREATE SEQUENCE optional;
    CREATE TABLE a (id bigint PRIMARY KEY DEFAULT nextval('shared'), code text DEFAULT 'INV-' || nextval('invoices'),
                    n int DEFAULT nextval('optional'));
    CREATE TABLE b (id bigint PRIMARY KEY DEFAULT nextval('shared'));
    INSERT INTO a DEFAULT VALUES; INSERT INTO b DEFAULT VALUES; INSERT INTO a (n) VALUES (NULL); SELECT nextval('alone')";

async fn the_next_id_is_the_source_s(world: World) {
    let id = world.source_flavor.either("serial", "int AUTO_INCREMENT");
    let source = format!(
        "CREATE TABLE t (id {id} PRIMARY KEY, n int); CREATE TABLE emptied (id {id} PRIMARY KEY, n int);
         INSERT INTO t (n) VALUES (1), (2), (3), (4), (5); DELETE FROM t WHERE id > 2;
         INSERT INTO emptied (n) VALUES (1); DELETE FROM emptied"
    );
    cut_over(&world, &source, "").await.succeeds();

    world.target.execute("INSERT INTO t (n) VALUES (6); INSERT INTO emptied (n) VALUES (2)").await;
    assert_eq!(world.target.lines("SELECT id FROM t WHERE n = 6 UNION ALL SELECT id FROM emptied").await, ["6", "2"]);

    // Running it again must not take the counter back.
    world.target.execute("DELETE FROM t WHERE id = 6").await;
    world.run("finish --apply").await.succeeds();
    world.target.execute("INSERT INTO t (n) VALUES (7)").await;
    assert_eq!(world.target.value("SELECT id FROM t WHERE n = 7").await, "7");
}

#[tokio::test]
async fn every_use_of_a_sequence_goes_on_as_in_the_source() {
    let world = World::on(Flavor::Postgres).await;
    let others = "CREATE SEQUENCE down INCREMENT -1; SELECT nextval('down'); CREATE SEQUENCE unused; SELECT setval('unused', 50, false);
                  CREATE TABLE c (id int GENERATED ALWAYS AS IDENTITY (START 7 INCREMENT 3) PRIMARY KEY); INSERT INTO c DEFAULT VALUES";
    cut_over(&world, &format!("{SEQUENCES}; {others}"), "").await.succeeds();

    let next = "INSERT INTO b DEFAULT VALUES RETURNING id; INSERT INTO a DEFAULT VALUES RETURNING id, code, n;
                INSERT INTO c DEFAULT VALUES RETURNING id; SELECT nextval('alone'), nextval('down'), nextval('unused')";
    assert_eq!(world.target.lines(next).await, world.source.lines(next).await);
}

async fn sequences_that_mysql_lacks_are_made_on_mariadb_and_named_on_mysql(world: World) {
    let outcome = cut_over(&world, SEQUENCES, "").await;

    world.target.execute("INSERT INTO b () VALUES (); INSERT INTO a () VALUES ()").await;
    assert_eq!(world.target.value("SELECT max(id) FROM b").await, "4");
    let added = world.target.value("SELECT id, code, n FROM a WHERE id > 3").await;
    if world.target_is_mariadb().await {
        assert_eq!((added.as_str(), &*world.target.value("SELECT nextval(alone)").await), ("5|INV-3|2", "110"));
    } else {
        assert_eq!(added, "4|NULL|NULL");
        outcome.leaves("2 tables share").leaves("\"alone\"").leaves("code DEFAULT").leaves("the default of a.n");
    }
    assert_eq!(world.target.value("SELECT n FROM a WHERE id = 3").await, "NULL");
}

#[tokio::test]
async fn a_sequence_of_mariadb_s_is_carried_and_never_left_pointing_at_the_source() {
    for flavor in [Flavor::Postgres, Flavor::MariaDb] {
        let world = World::between(Flavor::MariaDb, flavor).await;
        let source = "CREATE SEQUENCE s NOCACHE; CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval(s), n int);
                      INSERT INTO t (n) VALUES (1), (2); DELETE FROM t WHERE id = 2";
        cut_over(&world, source, "").await.succeeds();
        assert_eq!(world.target.value("INSERT INTO t (n) VALUES (3) RETURNING id").await, "3");
        assert_eq!(world.source.value("SELECT nextval(s)").await, "3");
    }
}

#[tokio::test]
async fn a_sequence_that_may_not_be_read_is_named_with_its_grant() {
    let world = World::on(Flavor::Postgres).await;
    world.source.execute("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (4)").await;
    world.run("sync --once").await.succeeds();

    finish(&world).await.leaves("GRANT SELECT ON ALL SEQUENCES");
    assert_eq!(world.target.value("INSERT INTO t DEFAULT VALUES RETURNING id").await, "5");
}
