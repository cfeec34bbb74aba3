//! Money that moves between three tables, and a report that adds them up in the target.

use std::{cell::Cell, time::Duration};

use tokio::time::sleep;

use crate::support::{Session, World};

pub const TABLES: [&str; 3] = ["checking", "savings", "cheques"];
const READS_AT_ONCE: usize = 50;
const ACCOUNTS: u32 = 10;
const TOTAL: u32 = 2 * ACCOUNTS * 1_000;

pub struct Bank<'a> {
    pub world: &'a World,
    /// Reads that were made while the target promised consistency, or all reads if it promises nothing.
    pub reads: Cell<u32>,
    pub torn_reads: Cell<u32>,
    /// How often the report saw other rows than the time before.
    pub changes_seen: Cell<u32>,
    is_closed: Cell<bool>,
}

impl<'a> Bank<'a> {
    /// Only `checking` has a cursor. `cheques` gets inserts and deletes.
    pub async fn open(world: &'a World) -> Self {
        let (series, instant) = (world.source_flavor.series(ACCOUNTS.into()), world.source_flavor.instant(6));
        let sql = format!(
            "CREATE TABLE checking (id int PRIMARY KEY, amount int NOT NULL, updated_at {instant} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
             CREATE INDEX checking_cursor ON checking (updated_at, id);
             CREATE TABLE savings (id int PRIMARY KEY, amount int NOT NULL);
             CREATE TABLE cheques (code varchar(20) PRIMARY KEY, amount int NOT NULL);
             INSERT INTO checking (id, amount) SELECT n, 1000 FROM {series};
             INSERT INTO savings SELECT n, 1000 FROM {series}"
        );
        world.source.execute(&sql).await;
        let zero = || Cell::new(0);
        Self { world, reads: zero(), torn_reads: zero(), changes_seen: zero(), is_closed: Cell::new(false) }
    }

    /// Runs `story` while money moves and the report is read. With `trusts_only_promises`, a read counts only if the
    /// target says in the same statement that it is consistent.
    pub async fn during(&self, trusts_only_promises: bool, story: impl Future<Output = ()>) {
        self.is_closed.set(false);
        let story = async {
            story.await;
            self.is_closed.set(true);
        };
        tokio::join!(self.trade(0), self.trade(1), self.report(trusts_only_promises), story);
    }

    /// Returns once the report has counted so many more reads, and has seen the rows change twice.
    pub async fn await_reads(&self, reads: u32) {
        let (reads, changes) = (self.reads.get() + reads, self.changes_seen.get() + 2);
        for _ in 0..12_000 {
            if self.reads.get() >= reads && self.changes_seen.get() >= changes {
                return;
            }
            sleep(Duration::from_millis(10)).await;
        }
        panic!("the report has had {} reads, and saw {} changes", self.reads.get(), self.changes_seen.get());
    }

    /// Each teller has accounts of its own. The second one's transactions are slow.
    async fn trade(&self, teller: u32) {
        let (session, mut random) = (self.world.source_session().await, fastrand::Rng::with_seed(teller.into()));
        let mut cheques = self.cheques_of(&session, teller).await;
        while !self.is_closed.get() {
            let [from, to] = [(); 2].map(|()| random.u32(..ACCOUNTS / 2) * 2 + teller + 1);
            let pay = |amount: i32| {
                format!(
                    "UPDATE checking SET amount = amount - {amount}, updated_at = CURRENT_TIMESTAMP(6) WHERE id = {from}"
                )
            };
            let save = |amount: i32| format!("UPDATE savings SET amount = amount + {amount} WHERE id = {to}");
            let (amount, mut after) = (random.i32(1..100), cheques.clone());
            let (first, second) = match random.u8(..3) {
                0 => {
                    let code = format!("{teller}-{}", fastrand::u32(..));
                    after.push((code.clone(), amount));
                    (pay(amount), format!("INSERT INTO cheques VALUES ('{code}', {amount})"))
                }
                1 if !after.is_empty() => {
                    let (code, amount) = after.swap_remove(random.usize(..after.len()));
                    (format!("DELETE FROM cheques WHERE code = '{code}'"), save(amount))
                }
                _ => (pay(amount), save(amount)),
            };
            session.execute(&format!("BEGIN; {first}; SAVEPOINT later")).await;
            sleep(Duration::from_millis(if teller == 1 { random.u64(..400) } else { 0 })).await;
            let commits = random.u8(..10) > 0;
            session.execute(&format!("{second}; {}", if commits { "COMMIT" } else { "ROLLBACK" })).await;
            if commits {
                cheques = after;
            }
            sleep(Duration::from_millis(15)).await;
        }
    }

    async fn cheques_of(&self, session: &Session, teller: u32) -> Vec<(String, i32)> {
        let lines = session.lines(&format!("SELECT code, amount FROM cheques WHERE code LIKE '{teller}-%'")).await;
        let cheque =
            |line: &String| line.split_once('|').and_then(|(code, amount)| Some((code.into(), amount.parse().ok()?)));
        lines.iter().filter_map(cheque).collect()
    }

    async fn report(&self, trusts_only_promises: bool) {
        let session = self.world.target_session().await;
        let sums = TABLES.map(|table| format!("(SELECT COALESCE(SUM(amount), 0) FROM {table})"));
        let promised = if trusts_only_promises { " FROM _rowtide_groups WHERE consistent" } else { "" };
        // Each statement has a snapshot of its own.
        let queries = format!("SELECT {}, {}{promised};", sums.join(" + "), sums[0]).repeat(READS_AT_ONCE);
        let mut last = String::new();
        while !self.is_closed.get() {
            // A table can be missing, or be altered under a statement.
            for line in session.try_lines(&queries).await.unwrap_or_default() {
                self.reads.set(self.reads.get() + 1);
                self.torn_reads.set(self.torn_reads.get() + u32::from(!line.starts_with(&format!("{TOTAL}|"))));
                self.changes_seen.set(self.changes_seen.get() + u32::from(line != last));
                last = line;
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// No read was torn, and the target ends equal.
    pub async fn assert_sound(&self) {
        assert_eq!(self.torn_reads.get(), 0, "of {} reads", self.reads.get());
        for table in TABLES {
            self.world.wait_equal(table).await;
        }
    }
}
