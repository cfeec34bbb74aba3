//! What is timed. A scenario prepares the target itself, so any selection of them can run.
//!
//! To add one: a variant, its arm in `run`, and its baseline.

use std::fmt;

use clap::ValueEnum;

use crate::{
    bed::Bed,
    measure::{self, Sample},
    support::Proxy,
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// psql's COPY piped into mysql's LOAD DATA
    Pipe,
    /// rowtide backfill, with local_infile on
    Backfill,
    /// rowtide backfill, with local_infile off
    BackfillNoInfile,
    /// rowtide verify, on equal tables
    Verify,
    /// rowtide sync --once, caught up and with nothing to delete
    Sweep,
}

const BACKFILL: &str = "backfill --indexes none";
const SWEEP: &str = "sync --once --indexes none --compare-every off";

impl Scenario {
    /// The scenario whose time this one's is divided by.
    pub fn baseline(self) -> Option<Self> {
        match self {
            Self::Pipe => None,
            Self::Backfill | Self::BackfillNoInfile => Some(Self::Pipe),
            Self::Verify | Self::Sweep => Some(Self::Backfill),
        }
    }

    pub async fn run(self, bed: &Bed) -> Sample {
        match self {
            Self::Pipe => pipe(bed).await,
            Self::Backfill => backfill(bed, "ON").await,
            Self::BackfillNoInfile => backfill(bed, "OFF").await,
            Self::Verify => verify(bed).await,
            Self::Sweep => {
                catch_up(bed).await;
                measure::rowtide(bed.world.rowtide(SWEEP))
            }
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

async fn pipe(bed: &Bed) -> Sample {
    let create = "CREATE TABLE orders (
        id BIGINT PRIMARY KEY, customer_id INT NOT NULL, status VARCHAR(16) NOT NULL, amount DECIMAL(12,2) NOT NULL,
        paid BOOLEAN NOT NULL, email VARCHAR(120) NOT NULL, note LONGTEXT, attributes JSON,
        created_at DATETIME(6) NOT NULL, updated_at DATETIME(6) NOT NULL) CHARSET utf8mb4";
    let copy = "COPY (SELECT id, customer_id, status, amount, paid::int, email, note, attributes,
        created_at AT TIME ZONE 'UTC', updated_at AT TIME ZONE 'UTC' FROM orders) TO STDOUT";
    let load = "LOAD DATA LOCAL INFILE '/dev/stdin' INTO TABLE orders CHARACTER SET utf8mb4";

    let _setting = bed.world.set_global("local_infile", "ON").await;
    bed.world.reset_target().await;
    bed.world.target.execute(create).await;
    measure::pipe(bed.world.psql().args(["--command", copy]), bed.mysql().args(["--execute", load]))
}

async fn backfill(bed: &Bed, local_infile: &str) -> Sample {
    let _setting = bed.world.set_global("local_infile", local_infile).await;
    bed.world.reset_target().await;
    measure::rowtide(bed.world.rowtide(BACKFILL))
}

async fn verify(bed: &Bed) -> Sample {
    let world = &bed.world;
    catch_up(bed).await;
    let timed = measure::rowtide(world.rowtide("verify"));
    // Bytes are counted in a second run, so that the proxies don't slow the timed one.
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);
    measure::rowtide(world.rowtide("verify").source(&source.url).target(&target.url));
    Sample { moved_bytes: Some(source.bytes() + target.bytes()), ..timed }
}

/// Leaves the target written by rowtide and with nothing pending, reusing an earlier scenario's work.
async fn catch_up(bed: &Bed) {
    if bed.world.target.lines(r"SHOW TABLES LIKE '\_rowtide%'").await.is_empty() {
        bed.world.reset_target().await;
    }
    measure::rowtide(bed.world.rowtide(SWEEP));
}
