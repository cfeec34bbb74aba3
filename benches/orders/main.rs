//! The benchmark: each scenario in turn on the same servers, several times. Run it with `scripts/bench`.

mod baselines;
mod bed;
mod busy;
mod change_log;
mod clickhouse;
mod cpu;
mod cutover;
mod debezium;
mod idle;
mod kafka;
mod live;
mod measure;
mod report;
mod rounds;
mod scenarios;
mod sizes;
mod sling;
#[path = "../../tests/support/mod.rs"]
mod support;
mod unstamped;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
};

use clap::{Parser, ValueEnum, value_parser};

use crate::{
    bed::{Bed, Variant},
    kafka::BareClient,
    scenarios::Scenario,
};

/// Times rowtide against its baselines, and checks each target against the source.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// Rows in the source table
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    rows: u64,
    /// Runs of each scenario
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// What to run [default: all]
    scenarios: Vec<Scenario>,
    /// Cargo always passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() {
    if env::var_os(BareClient::VARIABLE).is_some() {
        return BareClient::parse().run();
    }
    let options = Options::parse();
    let chosen = |scenario: &&Scenario| {
        options.scenarios.is_empty() && scenario.runs_by_default() || options.scenarios.contains(scenario)
    };
    let mut results: Vec<_> =
        Scenario::value_variants().iter().filter(chosen).map(|&scenario| (scenario, Vec::new())).collect();

    let variants: BTreeSet<_> =
        results.iter().map(|(scenario, _)| scenario.variant()).chain([Variant::Plain]).collect();
    let mut beds = BTreeMap::new();
    for variant in variants {
        eprintln!("loading the table: {variant:?}");
        beds.insert(variant, Bed::load(variant, options.rows).await);
    }
    // Scenarios take turns, so that a machine that slows down slows them all.
    for run in 1..=options.runs {
        for (scenario, samples) in &mut results {
            let sample = scenario.run(&beds[&scenario.variant()]).await;
            eprintln!("run {run}: {scenario} {:.2} s {:.2?}", sample.seconds, sample.figures);
            samples.push(sample);
        }
    }
    report::print(&beds[&Variant::Plain], &results).await;
}
