//! The application: two tables, and writers that outlive their server's restarts.
//!
//! `ledger` is left to capture alone, so that no comparison can hide a lost change. `items` has deletes, key changes
//! and misfits too.

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;

use super::Counts;
use crate::support::{Flavor, Session, World};

const FIRST_ROWS: u64 = 5_000;
/// Updates of `ledger` go to the ids up to this one.
pub const HOT_ROWS: u64 = 1_000;

pub async fn create_tables(world: &World) {
    let flavor = world.source_flavor;
    for table in ["ledger", "items"] {
        let sql = format!(
            "CREATE TABLE {table} (id bigint PRIMARY KEY, revision int NOT NULL DEFAULT 0, note text, \
             amount double precision,
                 updated_at {} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
             CREATE INDEX {table}_cursor ON {table} (updated_at, id);
             INSERT INTO {table} (id, note) SELECT n, 'first' FROM {}",
            flavor.instant(6),
            flavor.series(FIRST_ROWS)
        );
        world.source.execute(&sql).await;
    }
}

fn update(table: &str, change: &str, rows: &str) -> String {
    format!("UPDATE {table} SET {change}, revision = revision + 1, updated_at = CURRENT_TIMESTAMP(6) WHERE {rows}")
}

pub async fn mend_misfits(session: &Session) -> Result<(), String> {
    session.try_execute(&update("items", "note = 'mended', amount = 0", "note LIKE 'misfit%'")).await
}

pub struct Writer<'a> {
    pub world: &'a World,
    pub counts: &'a Counts,
    pub random: Rng,
    /// The last id that it has used, in a range of its own.
    pub new_id: u64,
    pub is_slow: bool,
}

impl Writer<'_> {
    pub async fn run(mut self, done: &Cell<bool>) {
        // The statement that commits a transaction which may have been prepared.
        let mut unsettled = None;
        while !done.get() || unsettled.is_some() {
            let Some(session) = Session::try_open(&self.world.source_admin_url()).await else {
                sleep(Duration::from_millis(300)).await;
                continue;
            };
            if let Some(commit) = unsettled.take() {
                let is_unknown = |error: &str| error.contains("does not exist") || error.contains("XAER_NOTA");
                if session.try_execute(String::as_str(&commit)).await.is_err_and(|error| !is_unknown(&error)) {
                    unsettled = Some(commit);
                    continue;
                }
            }
            while !done.get() {
                if self.transaction(&session, &mut unsettled).await.is_err() {
                    self.counts.add("source transactions that failed");
                    break;
                }
                sleep(Duration::from_millis(self.random.u64(..200))).await;
            }
        }
    }

    async fn transaction(&mut self, session: &Session, unsettled: &mut Option<String>) -> Result<(), String> {
        let (flavor, name) = (self.world.source_flavor, format!("'soak{}'", self.new_id));
        let prepares = self.is_slow && self.random.bool();
        let is_xa = prepares && flavor != Flavor::Postgres;
        session.try_execute(&if is_xa { format!("XA START {name}") } else { "BEGIN".into() }).await?;
        let mut kinds = vec!["source commits"];
        for _ in 0..2 {
            let (kind, sql) = self.change();
            session.try_execute(&sql).await?;
            kinds.push(kind);
            self.dawdle().await;
        }
        if prepares {
            let commit = format!("{} {name}", flavor.either("COMMIT PREPARED", "XA COMMIT"));
            *unsettled = Some(commit.clone());
            let prepare =
                flavor.either(format!("PREPARE TRANSACTION {name}"), format!("XA END {name}; XA PREPARE {name}"));
            session.try_execute(&prepare).await?;
            self.dawdle().await;
            session.try_execute(&commit).await?;
            *unsettled = None;
            kinds.push("source commits, prepared");
        } else {
            session.try_execute("COMMIT").await?;
            kinds.extend(self.is_slow.then_some("source commits, slow"));
        }
        if self.random.u8(..) == 0 {
            mend_misfits(session).await?;
        }
        kinds.into_iter().for_each(|kind| self.counts.add(kind));
        Ok(())
    }

    async fn dawdle(&mut self) {
        if self.is_slow {
            sleep(Duration::from_millis(self.random.u64(..2_000))).await;
        }
    }

    fn change(&mut self) -> (&'static str, String) {
        self.new_id += 1;
        let (new_id, old_id) = (self.new_id, self.random.u64(1..=FIRST_ROWS));
        let (note, old_row) = (format!("note = 'é {new_id}'"), format!("id = {old_id}"));
        match self.random.u8(..40) {
            0..12 => ("inserts", format!("INSERT INTO ledger (id, note) VALUES ({new_id}, 'new')")),
            12..18 => ("updates", update("ledger", &note, &format!("id = {}", self.random.u64(1..=HOT_ROWS)))),
            // Often a key that was deleted before.
            18..28 => {
                let flavor = self.world.source_flavor;
                let (ignore, conflict) = flavor.either(("", "ON CONFLICT DO NOTHING"), ("IGNORE", ""));
                ("inserts", format!("INSERT {ignore} INTO items (id, note) VALUES ({old_id}, 'again') {conflict}"))
            }
            28..33 => ("updates", update("items", &format!("amount = {}", self.random.f64()), &old_row)),
            33..37 => ("deletes", format!("DELETE FROM items WHERE {old_row}")),
            37..39 => ("key changes", update("items", &format!("id = {new_id}"), &old_row)),
            _ => {
                let misfit = ["note = 'misfit', amount = 'NaN'", "note = 'misfit \\0'"];
                ("misfits", update("items", self.world.source_flavor.either(misfit[0], misfit[1]), &old_row))
            }
        }
    }
}
