//! A server's own settings and limits change no value, and hide no difference.

use crate::support::{Flavor, World};

#[tokio::test]
async fn postgres_reads_arrays_and_xml_as_they_were_printed() {
    let world = World::on(Flavor::Postgres).await;
    let database = format!("ALTER DATABASE {}", world.target_name);
    world.target.execute(&format!("{database} SET array_nulls = off; {database} SET xmloption = document")).await;
    let table =
        "CREATE TABLE t (id int PRIMARY KEY, words text[], part xml); INSERT INTO t VALUES (1, '{NULL}', 'a<b/>')";
    world.source.execute(table).await;

    world.run("sync --once").await.succeeds();

    assert_eq!(world.target.lines("SELECT words::text, part::text FROM t").await, ["{NULL}|a<b/>"]);
}
