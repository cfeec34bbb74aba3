//! Tables of several schemas: `--schemas` and `target_schema`.

use crate::support::{Flavor, Session, World, clean_up, on_every_server};

/// Each schema gets a table `events`, whose one row has the same key and the schema's name.
pub async fn create_events(world: &World, schemas: [&str; 2]) {
    for schema in schemas {
        let sql = format!(
            "CREATE SCHEMA {schema}; CREATE TABLE {schema}.events (id int PRIMARY KEY, origin varchar(64));
             CREATE INDEX by_origin ON {schema}.events (origin); INSERT INTO {schema}.events VALUES (1, '{schema}')"
        );
        world.source.execute(&sql).await;
    }
}

/// Schemas that are named after a world. On MySQL they are databases beside its own, which need grants and removal.
struct OwnSchemas<'w> {
    world: &'w World,
    names: [String; 2],
}

impl<'w> OwnSchemas<'w> {
    async fn of(world: &'w World) -> Self {
        let names = ["crm", "ops"].map(|schema| format!("{}_{schema}", world.name));
        for name in &names {
            if world.source_flavor != Flavor::Postgres {
                world.source.execute(&format!("GRANT SELECT ON {name}.* TO {}", world.name)).await;
            }
            if world.flavor != Flavor::Postgres {
                world.target.execute(&format!("GRANT ALL ON {name}.* TO {}", world.target_name)).await;
            }
        }
        create_events(world, [&names[0], &names[1]]).await;
        Self { world, names }
    }

    async fn assert_equal(&self) {
        for name in &self.names {
            let rows = format!("SELECT id, origin FROM {name}.events ORDER BY id");
            assert_eq!(self.world.target.lines(&rows).await, self.world.source.lines(&rows).await);
        }
    }
}

impl Drop for OwnSchemas<'_> {
    fn drop(&mut self) {
        let (urls, names) = ([self.world.source_admin_url(), self.world.target_admin_url()], &self.names);
        clean_up(async || {
            for url in urls.iter().filter(|url| !url.scheme().starts_with("postgres")) {
                for name in names {
                    Session::open(url).await.execute(&format!("DROP DATABASE IF EXISTS {name}")).await;
                }
            }
        });
    }
}

on_every_server!(keep_makes_the_same_schemas);
async fn keep_makes_the_same_schemas(world: World) {
    let schemas = OwnSchemas::of(&world).await;
    let [crm, ops] = &schemas.names;
    world.config(&format!("include = ['{crm}.*', '{ops}.*']\nschemas = 'keep'"));
    world.run("check").await.succeeds();
    world.run("sync --once").await.succeeds();
    schemas.assert_equal().await;

    // The tombstone of one table's key must not touch the other's.
    let changes = format!(
        "INSERT INTO {crm}.events VALUES (2, 'new'); DELETE FROM {crm}.events WHERE id = 1;
         ALTER TABLE {ops}.events ADD note text; UPDATE {ops}.events SET origin = 'changed'"
    );
    world.source.execute(&changes).await;
    world.run("sync --once --consistent").await.succeeds();
    schemas.assert_equal().await;
    world.target.execute(&format!("UPDATE {ops}.events SET origin = 'edited'")).await;
    world.run("verify").await.exits_with(3);
    world.run("verify --repair").await.succeeds();
    world.run("finish").await.exits_with(2).logs("a cut-over makes one schema's");
    world.run("remove --yes").await.succeeds();
    assert_eq!(world.target.value(&format!("SELECT * FROM {ops}.events")).await, "1|changed|NULL");
}

#[tokio::test]
async fn tables_that_collide_are_pointed_to_the_flag_and_prefix_parts_them() {
    let world = World::on(Flavor::Sqlite).await;
    create_events(&world, ["crm", "ops"]).await;
    world.run("check --table *.events").await.exits_with(3).prints_wrapped("--schemas keep or --schemas prefix");
    world.run("sync --once --table *.events --schemas keep").await.exits_with(2).logs("this target has no schemas");
    world.run("sync --once --table *.events --schemas prefix").await.succeeds();
    assert_eq!(world.differences_between("crm.events", "crm_events").await, []);
    assert_eq!(world.differences_between("ops.events", "ops_events").await, []);
}

#[tokio::test]
async fn check_names_the_schemas_left_out_and_target_schema_places_one_table() {
    let world = World::on(Flavor::Postgres).await;
    create_events(&world, ["crm", "ops"]).await;
    world.config("[tables.'crm.events']\ntarget = 'crm.events'");
    let check = world.run("check").await;
    check.succeeds().prints_wrapped(r#"these schemas are left out: "ops""#);
    check.prints_wrapped(r#"write `target_schema = "crm"` and `target = "events"`"#);

    world.config("[tables.'crm.events']\ntarget_schema = 'Odd \"one\".x'\n[tables.'ops.events']");
    world.run("sync --once").await.succeeds();
    assert_eq!(world.target.value(r#"SELECT origin FROM "Odd ""one"".x".events"#).await, "crm");
    assert_eq!(world.target.value("SELECT origin FROM public.events").await, "ops");
}

#[tokio::test]
async fn keep_never_copies_a_database_onto_itself() {
    let world = World::between(Flavor::MariaDb, Flavor::MariaDb).await;
    world.source.execute("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)").await;
    let sync = world.rowtide("sync --once --schemas keep --adopt").target(world.target_admin_url()).run().await;
    sync.exits_with(2).logs("onto itself");
    assert_eq!(world.source.value("SELECT * FROM items").await, "1");
}
