//! Sling, a peer that also needs only SELECT.

use std::{env, ffi::OsString, process::Command};

use crate::{
    bed::Bed,
    measure::{self, Sample},
};

pub fn program() -> Option<OsString> {
    env::var_os("ROWTIDE_TEST_SLING")
}

fn run(bed: &Bed, mode: &str) -> Sample {
    let world = &bed.world;
    let mut sling = Command::new(program().expect("scripts/bench installs Sling"));
    sling
        .args(["run", "--src-conn", "SOURCE", "--src-stream", "public.orders", "--tgt-conn", "TARGET"])
        .args(["--tgt-object", &format!("{}.orders", world.target_name)])
        .args(mode.split(' '))
        .env("SOURCE", format!("{}?sslmode=require", world.source_url))
        .env("TARGET", world.target_url.as_str())
        .env("SLING_DISABLE_TELEMETRY", "true")
        .env("SLING_HOME_DIR", world.directory())
        .env("TZ", "UTC");
    measure::program(sling)
}

pub async fn backfill(bed: &Bed) -> Sample {
    bed.reset_target(true).await;
    run(bed, "--mode full-refresh")
}

/// Leaves the target as Sling's backfill makes it, with the key that its incremental mode needs to be quick.
pub async fn prepare_catch_up(bed: &Bed) {
    let target = &bed.world.target;
    let is_slings =
        "information_schema.tables WHERE table_schema = database() AND table_name = 'orders' AND NOT EXISTS (
        SELECT 1 FROM information_schema.statistics WHERE table_schema = database())";
    if target.count(is_slings).await == 0 {
        backfill(bed).await;
    }
    target.execute("ALTER TABLE orders ADD PRIMARY KEY (id)").await;
}

pub fn catch_up(bed: &Bed) -> Sample {
    run(bed, "--mode incremental --primary-key id --update-key updated_at")
}
