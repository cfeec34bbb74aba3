//! What is timed. A scenario prepares the target itself, so any selection of them can run.
//!
//! To add one: a variant, its arm in `run`, and its baseline.

use std::{env, fmt, time::Duration};

use clap::ValueEnum;

use crate::{
    baselines,
    bed::Bed,
    measure::{self, Sample},
    support::Proxy,
};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// psql's COPY piped into mysql's LOAD DATA
    Pipe,
    /// Two LOAD DATA at once, from ready files
    Floor,
    /// Two clients at once, fed ready multi-row INSERTs
    Inserts,
    /// rowtide backfill, with local_infile on
    Backfill,
    /// rowtide backfill, with local_infile off
    BackfillNoInfile,
    /// rowtide verify, on equal tables
    Verify,
    /// rowtide sync --once, caught up and with nothing to delete
    Sweep,
    /// One client fed ready guarded upserts, after a fifth of the rows has changed
    Upserts,
    /// rowtide sync --once, after a fifth of the rows has changed
    CatchUp,
    /// rowtide backfill into Kafka, and then from Kafka into the target
    Kafka,
}

const BACKFILL: &str = "backfill --indexes none";
const SWEEP: &str = "sync --once --indexes none --compare-every off";
const CATCH_UP: &str = "sync --once --indexes none --compare-every off --deletes off";
const CHANGED: &str = "id % 5 = 0";

impl Scenario {
    /// The scenarios whose times this one's is divided by.
    pub fn baselines(self) -> &'static [Self] {
        match self {
            Self::Pipe | Self::Floor | Self::Inserts | Self::Upserts => &[],
            Self::Backfill => &[Self::Pipe, Self::Floor],
            Self::BackfillNoInfile => &[Self::Inserts],
            Self::Verify | Self::Sweep | Self::Kafka => &[Self::Backfill],
            Self::CatchUp => &[Self::Upserts],
        }
    }

    pub async fn run(self, bed: &Bed) -> Sample {
        match self {
            Self::Pipe => baselines::pipe(bed).await,
            Self::Floor => baselines::floor(bed).await,
            Self::Inserts => baselines::inserts(bed).await,
            Self::Upserts => {
                change_rows(bed).await;
                baselines::upserts(bed, CHANGED).await
            }
            Self::CatchUp => {
                change_rows(bed).await;
                measure::rowtide(bed.world.rowtide(CATCH_UP))
            }
            Self::Kafka => through_kafka(bed).await,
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

async fn through_kafka(bed: &Bed) -> Sample {
    let (world, run) = (&bed.world, fastrand::u32(..));
    let topics = format!("{}/bench{run}", env::var("ROWTIDE_TEST_KAFKA").expect("scripts/bench starts a broker"));
    let _setting = world.set_global("local_infile", "ON").await;
    world.reset_target().await;
    let produced = measure::rowtide(world.rowtide(&format!("{BACKFILL} --state sqlite:{run}.sqlite")).target(&topics));
    produced.then(measure::rowtide(world.rowtide(BACKFILL).source(&topics)))
}

async fn change_rows(bed: &Bed) {
    catch_up(bed).await;
    let source = &bed.world.source;
    source.execute(&format!("UPDATE orders SET amount = amount + 1, updated_at = now() WHERE {CHANGED}")).await;
    source.execute("VACUUM (FREEZE, ANALYZE) orders").await;
    source.execute("CHECKPOINT").await;
    // Past the lag, or the next scenario would read these rows again.
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// Leaves the target written by rowtide and with nothing pending, reusing an earlier scenario's work.
async fn catch_up(bed: &Bed) {
    if bed.world.target.lines(r"SHOW TABLES LIKE '\_rowtide%'").await.is_empty()
        || bed.world.rowtide(CATCH_UP).run().await.code != Some(0)
    {
        bed.world.reset_target().await;
        measure::rowtide(bed.world.rowtide(CATCH_UP));
    }
}
