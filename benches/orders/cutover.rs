//! The outage of a cut-over, from the last write to a usable target, against the backfill of the same tables.

use std::{cell::Cell, time::Duration};

use tokio::time::{interval, sleep};

use crate::{
    change_log,
    measure::{self, Sample},
    support::{Flavor, World},
};

const CHANGES_A_SECOND: u32 = 100;
/// From the end of the rehearsal to the last write.
const LAST_WRITES: Duration = Duration::from_secs(5);

/// `rehearsal` is the flag of the `finish` that runs beforehand, and `trust` a flag of both. From MySQL, changes are captured from the log.
pub async fn run([source, target]: [Flavor; 2], rehearsal: &str, trust: &str, rows: u64) -> Sample {
    let world = World::between(source, target).await;
    let customers = rows.div_ceil(10);
    create(&world, customers, rows).await;
    let flags = source.either("", "--capture log");
    if source != Flavor::Postgres {
        change_log::prepare(&world, &["OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"]).await;
    }
    if target != Flavor::Postgres {
        world.target.execute("SET GLOBAL local_infile = ON").await;
    }
    let backfill = measure::rowtide(world.rowtide(&format!("backfill {flags}"))).seconds;

    let sync = world.spawn(&format!("sync {flags}"));
    let is_over = Cell::new(false);
    let rehearse = async {
        world.run(&format!("finish {rehearsal} {trust} {flags}")).await.succeeds();
        sleep(LAST_WRITES).await;
        is_over.set(true);
    };
    tokio::join!(rehearse, write(&world, rows, &is_over));
    let sample = measure::rowtide(world.rowtide(&format!("finish --apply {trust} {flags}")));

    sync.wait().await.exits_with(1).logs("sealed");
    let digest =
        "SELECT count(*), sum(id), sum(customer_id), sum(amount), sum(length(email)), sum(length(note)) FROM orders";
    assert_eq!(world.source.value(digest).await, world.target.value(digest).await);
    for broken in
        ["UPDATE orders SET customer_id = 0", "UPDATE orders SET amount = -1", "UPDATE customers SET email = 'same'"]
    {
        assert!(world.target.try_execute(broken).await.is_err(), "the target allows: {broken}");
    }
    change_log::set_gtid_mode(&world, &["ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"]).await;
    let figures = vec![(backfill, "s for the backfill"), (sample.seconds / backfill, "x the backfill")];
    Sample { figures, ..sample }
}

async fn create(world: &World, customers: u64, orders: u64) {
    let flavor = world.source_flavor;
    let id = flavor.either("bigserial", "bigint AUTO_INCREMENT");
    let hash = |number: &str| flavor.either(format!("md5(({number})::text)"), format!("md5({number})"));
    let tables = format!(
        "CREATE TABLE customers (id {id} PRIMARY KEY, email varchar(120) NOT NULL UNIQUE);
         CREATE TABLE orders (id {id} PRIMARY KEY, customer_id bigint NOT NULL, status varchar(16) NOT NULL DEFAULT 'new',
             amount numeric(12,2) NOT NULL CHECK (amount >= 0), email varchar(120) NOT NULL, note text,
             updated_at {} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         INSERT INTO customers (email) SELECT concat('customer', n, '@example.com') FROM {};
         INSERT INTO orders (customer_id, amount, email, note, updated_at)
         SELECT 1 + n * {stride} % {customers}, n % 9973, concat('customer', n, '@example.com'), concat({}, {}, {}), '2025-06-01' FROM {};
         CREATE INDEX by_update ON orders (updated_at, id); CREATE INDEX by_customer ON orders (customer_id);
         ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers (id)",
        flavor.instant(6),
        flavor.series(customers),
        hash("n"),
        hash("n + 1"),
        hash("n + 2"),
        flavor.series(orders),
        stride = flavor.either("7919::bigint", "7919"),
    );
    world.source.execute(&tables).await;
    if flavor == Flavor::Postgres {
        world.source.execute(&format!("GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO {}", world.name)).await;
        world.source.execute("VACUUM (FREEZE, ANALYZE)").await;
        world.source.execute("CHECKPOINT").await;
    }
}

async fn write(world: &World, rows: u64, is_over: &Cell<bool>) {
    let mut ticks = interval(Duration::from_secs(1) / CHANGES_A_SECOND);
    for made in (0..).take_while(|_| !is_over.get()) {
        let id = fastrand::u64(1..=rows);
        let change = match made % 4 {
            0 => "INSERT INTO orders (customer_id, amount, email) VALUES (1, 1, 'new@example.com')".to_owned(),
            1 => format!("DELETE FROM orders WHERE id = {id}"),
            _ => format!("UPDATE orders SET amount = amount + 1, updated_at = CURRENT_TIMESTAMP(6) WHERE id = {id}"),
        };
        world.source.execute(&change).await;
        ticks.tick().await;
    }
}
