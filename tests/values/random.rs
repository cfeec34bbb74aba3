//! Random values of every type, and of arrays of it, through real servers.

use std::collections::BTreeSet;

use proptest::{
    strategy::{Strategy, ValueTree},
    string::string_regex,
    test_runner::TestRunner,
};

use super::{
    catalog::{INTERNAL, TYPES, Type, USER_TYPES},
    loaded_in_bulk,
};
use crate::support::{Difference, Flavor, World, on_both_targets, on_pairs};

on_pairs!(
    random_values_of_every_type_are_equal_or_parked,
    mysql: Postgres -> MySql,
    mariadb: Postgres -> MariaDb,
    clickhouse: Postgres -> ClickHouse,
);
on_both_targets!(doubles_inside_json_arrive);

const ROWS: usize = 120;
const TYPES_IN_A_TABLE: usize = 24;

/// Each type has a column, and another for an array of it.
struct Table {
    name: String,
    types: &'static [Type],
}

async fn create_tables(world: &World) -> Vec<Table> {
    world.source.execute(USER_TYPES).await;
    let named = |(number, types)| Table { name: format!("t{number}"), types };
    let tables: Vec<_> = TYPES.chunks(TYPES_IN_A_TABLE).enumerate().map(named).collect();
    for Table { name, types } in &tables {
        let columns =
            types.iter().enumerate().map(|(n, Type { source, .. })| format!("v{n} {source}, a{n} {source}[],"));
        let columns: String = columns.collect();
        world
            .source
            .execute_fitted(&format!("CREATE TABLE {name} (id int PRIMARY KEY, {columns} updated_at timestamptz)"))
            .await;
    }
    tables
}

/// Every fourth row may have one odd value. The others must arrive.
fn is_odd(id: usize) -> bool {
    id.is_multiple_of(4)
}

/// Inserts or overwrites the rows `ids`.
async fn fill(world: &World, runner: &mut TestRunner, table: &Table, ids: std::ops::Range<usize>, stamp: &str) {
    let compiled = |pattern| string_regex(pattern).expect("a pattern");
    let patterns: Vec<_> = table.types.iter().map(|of| (compiled(of.ordinary), of.odd.map(compiled))).collect();
    let risky: Vec<_> = (0..patterns.len()).filter(|position| patterns[*position].1.is_some()).collect();
    // No ClickHouse array can be NULL.
    let no_array = if world.flavor == Flavor::ClickHouse { "'{}'" } else { "NULL" };
    let mut rows = Vec::new();
    for id in ids.clone() {
        let odd_one = risky.get(id / 4 % risky.len().max(1)).filter(|_| is_odd(id));
        let mut row = format!("({id}, ");
        for (position, (Type { source, .. }, (ordinary, odd))) in table.types.iter().zip(&patterns).enumerate() {
            let pattern = odd.as_ref().filter(|_| odd_one == Some(&position)).unwrap_or(ordinary);
            let value = format!("$v${}$v$::{source}", pattern.new_tree(runner).expect("a value").current());
            // JSON has no number for a long decimal, and no second kind of null.
            let fits_json = !matches!(*source, "numeric" | "numeric(80,40)") && !value.starts_with("$v$null");
            // `ARRAY[...]` would take these for a further dimension.
            let is_array = matches!(*source, "int2vector" | "oidvector" | "tags");
            row += &match (id + position) % 7 {
                0 => format!("NULL, {no_array}, "),
                1 => format!("{value}, '{{}}', "),
                _ if (fits_json || odd_one == Some(&position)) && !is_array => {
                    format!("{value}, ARRAY[{value}, NULL], ")
                }
                _ => format!("{value}, {no_array}, "),
            };
        }
        rows.push(format!("{row}{stamp})"));
    }
    let (name, rows, (first, end)) = (&table.name, rows.join(",\n"), (ids.start, ids.end));
    let replace = format!("DELETE FROM {name} WHERE id >= {first} AND id < {end}; INSERT INTO {name} VALUES {rows}");
    world.source.execute_fitted(&replace).await;
}

/// Returns the keys of the parked rows.
async fn assert_equal_or_parked(world: &World, table: &Table) -> BTreeSet<String> {
    let parked = world.parked(&table.name).await;
    let unexpected: Vec<_> = parked.iter().filter(|row| !is_odd(row.key.parse().expect("a number"))).collect();
    assert!(unexpected.is_empty(), "ordinary rows of {} are parked: {unexpected:#?}", table.name);
    let parked: BTreeSet<_> = parked.into_iter().map(|row| row.key).collect();
    let mut differing = BTreeSet::new();
    for difference in world.differences(&table.name).await {
        match &difference {
            Difference::Missing { key } | Difference::Value { key, .. } if parked.contains(key) => {
                differing.insert(key.clone());
            }
            _ => panic!("{} differs in a row that is not parked: {difference:?}", table.name),
        }
    }
    assert_eq!(differing, parked);
    parked
}

async fn random_values_of_every_type_are_equal_or_parked(world: World) {
    let (tables, runner) = (create_tables(&world).await, &mut TestRunner::deterministic());
    for table in &tables {
        fill(&world, runner, table, 0..ROWS, "'2020-01-01'").await;
    }
    let is_clickhouse = world.flavor == Flavor::ClickHouse;
    if is_clickhouse {
        // These arrays may be NULL, and differ in their dimensions.
        let at = TYPES.iter().position(|of| of.source == "tags").expect("the type");
        let (table, column) = (at / TYPES_IN_A_TABLE, at % TYPES_IN_A_TABLE);
        world.config(&format!("[tables.t{table}.column]\nv{column}.type = 'String'"));
    }
    let backfill = world.run("sync --once --log-level debug").await;
    backfill.exits_with(3);
    let mut arrived = 0;
    for table in &tables {
        arrived += ROWS - assert_equal_or_parked(&world, table).await.len();
    }
    assert!(is_clickhouse || loaded_in_bulk(&backfill) == arrived, "{backfill}");

    // Half of these overwrite a row, and half are new.
    for table in &tables {
        fill(&world, runner, table, ROWS / 2..ROWS * 3 / 2, "now()").await;
    }
    assert_eq!(loaded_in_bulk(world.run("sync --once --log-level debug").await.exits_with(3)), 0);
    for table in &tables {
        let parked: String = assert_equal_or_parked(&world, table).await.iter().map(|id| format!("{id}, ")).collect();
        world.source.execute(&format!("DELETE FROM {} WHERE id IN ({parked}-1)", table.name)).await;
    }

    // rowtide's own comparison agrees with the oracle.
    world.run("errors retry").await.succeeds();
    world.run("verify").await.succeeds();
}

#[tokio::test]
async fn every_built_in_type_has_its_default() {
    let world = World::new().await;
    let tables = create_tables(&world).await;
    let untried = "SELECT string_agg(typname, ' ' ORDER BY typname) FROM pg_type t
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') \
        AND typinput <> 'array_in'::regproc
        AND NOT EXISTS (SELECT FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                        WHERE atttypid = t.oid AND attnum > 0 AND relnamespace = 'public'::regnamespace)";
    assert_eq!(world.source.value(untried).await, INTERNAL);

    world.run("sync --once").await.succeeds();

    for Table { name, types } in tables {
        let columns = format!(
            "SELECT column_type FROM information_schema.columns WHERE table_schema = DATABASE()
             AND table_name = '{name}' AND column_name RLIKE '^[va][0-9]' ORDER BY ordinal_position"
        );
        let json = if world.target_is_mariadb().await { "longtext" } else { "json" };
        let expected = types.iter().flat_map(|of| [of.target, "json"]).map(|target| target.replace("json", json));
        let widthless = |found: &String| {
            if found.contains("int(") && found != "tinyint(1)" {
                found.split('(').take(1).collect()
            } else {
                found.clone()
            }
        };
        let found: Vec<String> = world.target.lines(&columns).await.iter().map(widthless).collect();
        assert_eq!(found, expected.collect::<Vec<_>>());
    }
}

/// MySQL's JSON parser gets about one in ten of these wrong, as PostgreSQL spells them.
async fn doubles_inside_json_arrive(world: World) {
    let rows = |first: u32| {
        format!(
            "INSERT INTO t SELECT id, ARRAY(SELECT (random() - 0.5) * 10 ^ (n - 20) + id * 0 \
             FROM generate_series(1, 40) n),
             jsonb_build_object('lat', random() * 90, 'lon', random() * -180) \
             FROM generate_series({first}, {first} + 99) id"
        )
    };
    let table = "CREATE TABLE t (id int PRIMARY KEY, vector float8[], place jsonb); SELECT setseed(0.5)";
    world.source.execute(table).await;
    for first in [0, 100] {
        world.source.execute(&rows(first)).await;
        world.run("sync --once").await.succeeds();
        world.assert_equal("t").await;
    }
    world.run("verify").await.succeeds();
}
