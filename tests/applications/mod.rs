//! Real applications move to another server under live writes, and then pass their own checks there.
//!
//! `scripts/applications` describes their commands.

use std::process::Command;

use url::Url;

use crate::support::{Flavor, Invocation, Process, World, eventually, on_pairs};

macro_rules! in_both_directions {
    ($($test:ident),+ $(,)?) => {$(
        on_pairs!($test, postgres_to_mysql: Postgres -> MySql, mysql_to_postgres: MySql -> Postgres);
    )+};
}

in_both_directions!(
    django_moves_into_rowtides_tables,
    django_moves_into_its_own_tables,
    rails_moves_into_rowtides_tables,
    rails_moves_into_its_own_tables,
);

async fn django_moves_into_rowtides_tables(world: World) {
    DJANGO.moves(&world, Tables::Rowtides).await;
}

async fn django_moves_into_its_own_tables(world: World) {
    DJANGO.moves(&world, Tables::Own).await;
}

async fn rails_moves_into_rowtides_tables(world: World) {
    RAILS.moves(&world, Tables::Rowtides).await;
}

async fn rails_moves_into_its_own_tables(world: World) {
    RAILS.moves(&world, Tables::Own).await;
}

#[tokio::test]
async fn django_moves_back() {
    let world = World::between(Flavor::MySql, Flavor::Postgres).await;
    let (old, new) = (&world.source_admin_url(), &world.target_url);
    let highest_id = DJANGO.cut_over(&world, Tables::Rowtides, &format!("finish --apply --reverse={old}")).await;

    DJANGO.run(new, &format!("exercise {highest_id}")).await;
    let highest_id = stop_writing(DJANGO.start_writing(new).await).await;
    // Only a row that the old database holds can show that deletes go back.
    world.target.execute("DELETE FROM shop_order WHERE id = 1").await;
    assert_eq!(world.source.count("shop_order WHERE id = 1").await, 1);

    for arguments in ["sync --once", "finish --apply"] {
        world.rowtide(arguments).source(new).target(old).run().await.succeeds();
    }
    DJANGO.assert_reads_the_same(&world).await;
    DJANGO.run(old, &format!("exercise {highest_id}")).await;
}

/// Who creates the target's tables.
#[derive(Clone, Copy)]
enum Tables {
    Rowtides,
    /// The application's migrations, which also leave rows there.
    Own,
}

struct Application {
    /// For `scripts/applications`, and for `--casts`.
    name: &'static str,
    /// A table to which `write` keeps adding rows.
    orders: &'static str,
    /// What the casts cannot tell from MySQL's catalog.
    config_from_mysql: Option<&'static str>,
}

const DJANGO: Application = Application {
    name: "django",
    orders: "shop_order",
    // On MySQL, a `DurationField` is a plain bigint.
    config_from_mysql: Some("[[cast]]\nfrom = \"bigint\"\nto = \"interval\"\ncolumn = \"duration\"\n"),
};

const RAILS: Application = Application { name: "rails", orders: "orders", config_from_mysql: None };

impl Application {
    async fn moves(&self, world: &World, tables: Tables) {
        let highest_id = self.cut_over(world, tables, "finish --apply").await;
        self.run(&world.target_url, &format!("exercise {highest_id}")).await;
        self.run(&world.target_url, "migrate-later").await;
    }

    /// Syncs under live writes, stops them, and runs `finish`. Returns the highest id that an order ever had.
    async fn cut_over(&self, world: &World, tables: Tables, finish: &str) -> u64 {
        let source = &world.source_admin_url();
        self.run(source, "migrate").await;
        self.run(source, "seed").await;
        if world.source_flavor == Flavor::Postgres {
            world.source.execute(&format!("GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO {}", world.name)).await;
        }
        let arguments = match tables {
            Tables::Rowtides => {
                if let Some(config) = self.config_from_mysql.filter(|_| world.source_flavor != Flavor::Postgres) {
                    world.config(config);
                }
                format!("sync --casts {}", self.name)
            }
            Tables::Own => {
                // The server's default is latin1, which no application would choose.
                if world.flavor != Flavor::Postgres {
                    world.target.execute("ALTER DATABASE CHARACTER SET utf8mb4").await;
                }
                self.run(&world.target_url, "migrate").await;
                "sync --overwrite".to_owned()
            }
        };

        let writer = self.start_writing(source).await;
        let mut sync = world.spawn(&arguments);
        wait_until_all_follow(world, &mut sync).await;
        let newest = world.source.value(&format!("SELECT max(id) FROM {}", self.orders)).await;
        let later = format!("{} WHERE id > {newest}", self.orders);
        eventually("an order placed after the backfill arrives", async || world.target.count(&later).await > 0).await;
        world.run("finish --dry-run").await.succeeds();

        let highest_id = stop_writing(writer).await;
        world.run(finish).await.succeeds();
        self.assert_reads_the_same(world).await;
        highest_id
    }

    async fn assert_reads_the_same(&self, world: &World) {
        let source = self.run(&world.source_admin_url(), "dump").await;
        let target = self.run(&world.target_url, "dump").await;
        assert!(source.lines().any(|row| row.starts_with(self.orders)), "no orders in:\n{source}");
        for (source, target) in source.lines().zip(target.lines()) {
            assert_eq!(source, target);
        }
        assert_eq!(source.lines().count(), target.lines().count());
    }

    async fn start_writing(&self, database: &Url) -> Process {
        let mut writer = self.command(database, "write").spawn();
        writer.wait_for_log("writing\n").await;
        writer
    }

    /// The standard output of a command that must succeed.
    async fn run(&self, database: &Url, arguments: &str) -> String {
        self.command(database, arguments).run().await.succeeds().stdout.clone()
    }

    fn command(&self, database: &Url, arguments: &str) -> Invocation {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/applications"));
        command.arg(self.name).args(arguments.split_whitespace());
        Invocation(command).env("DATABASE_URL", database)
    }
}

/// Returns the highest id that an order ever had. That order is deleted.
async fn stop_writing(writer: Process) -> u64 {
    writer.stop().await.succeeds().stdout.trim().parse().expect("an id")
}

async fn wait_until_all_follow(world: &World, sync: &mut Process) {
    // `status` lists only the tables that `sync` has reached.
    let schema = world.source_flavor.either("public", world.name.as_str());
    let expected = world.source.count(&format!("information_schema.tables WHERE table_schema = '{schema}'")).await;
    eventually("every table is followed", async || {
        assert!(sync.is_running(), "sync has ended");
        let status = world.run("status --json").await;
        if status.code != Some(0) {
            return false;
        }
        let report = status.json();
        let tables = report["tables"].as_array().expect("a list of tables");
        assert!(tables.iter().all(|table| table["phase"] != "stopped"), "{report:#}");
        tables.iter().filter(|table| table["phase"] == "following").count() as u64 == expected
    })
    .await;
}
