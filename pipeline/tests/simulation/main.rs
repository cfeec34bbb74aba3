//! The real engine against models of its three servers, in simulated time. See `docs/testing.md`.

mod change_log;
mod checks;
mod comparing;
mod compat;
mod failover;
mod faults;
mod group;
mod heap;
mod idle;
mod leases;
mod link;
mod load;
mod log;
mod looking;
mod planted;
mod recall;
mod restore;
mod rounds;
mod run;
mod scans;
mod scenario;
mod sending;
mod sink;
mod source;
mod store;
mod story;
mod workload;
mod world;

use std::io::Write;
use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;

use run::simulate;
use scenario::Scenario;

const USUAL_SEEDS: u64 = 2_000;
const USUAL_GROUP_SEEDS: u64 = 800;

/// `ROWTIDE_SEEDS` is one seed, or a range such as `0..100000`.
fn chosen_seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("ROWTIDE_SEEDS") else { return 0..usual };
    let number = |part: &str| part.trim().parse().unwrap_or_else(|_| panic!("{text:?} is not a seed, or FIRST..END"));
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "{text:?} holds no seed");
    seeds
}

/// With `ROWTIDE_FAIL_FAST`, the first failure ends all tests. `scripts/mutants` needs to know no more.
fn fails_fast() -> bool {
    std::env::var_os("ROWTIDE_FAIL_FAST").is_some()
}

fn exit_at_the_first_panic() {
    std::panic::set_hook(Box::new(|panic| {
        // Not `eprintln!`, whose text the test harness would hold back.
        writeln!(std::io::stderr(), "{}: {panic}", thread::current().name().unwrap_or_default()).ok();
        std::process::exit(1);
    }));
}

/// With `traced`, also prints every event.
fn passes(scenario: &Scenario, traced: bool) -> bool {
    let seed = scenario.seed;
    let failure = match catch_unwind(|| simulate(scenario, traced)) {
        Ok(ending) => {
            if traced {
                println!("{scenario:#?}\n{}", ending.trace.join("\n"));
            }
            ending.violation.map(|(violation, detail)| format!("{violation:?}: {detail}"))
        }
        Err(_) => Some("a panic".into()),
    };
    let Some(failure) = failure else { return true };
    println!("seed {seed} fails with {failure}");
    assert!(!fails_fast(), "seed {seed} fails with {failure}");
    false
}

#[test]
fn every_seed_keeps_the_promise() {
    assert_all_pass(&chosen_seeds(USUAL_SEEDS), Scenario::of);
}

#[test]
fn every_seed_keeps_a_group_together() {
    assert_all_pass(&chosen_seeds(USUAL_GROUP_SEEDS), Scenario::in_rounds);
}

fn assert_all_pass(seeds: &Range<u64>, scenario: fn(u64) -> Scenario) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let count = seeds.end - seeds.start;
    let failing = |first| {
        seeds.clone().skip(first).step_by(threads).filter(|seed| !passes(&scenario(*seed), count == 1)).collect()
    };
    let failed: Vec<u64> = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|first| scope.spawn(move || -> Vec<u64> { failing(first) })).collect();
        shares.into_iter().flat_map(|share| share.join().expect("panics are caught")).collect()
    });
    if let Some(seed) = failed.iter().min() {
        panic!("{} of {count} seeds fail. `scripts/simulate {seed}` shows every event of the first", failed.len());
    }
    println!("{count} seeds pass");
}

#[test]
fn one_seed_gives_one_trace() {
    let trace = |seed| simulate(&Scenario::of(seed), true).trace;
    let mut previous = Vec::new();
    for seed in chosen_seeds(USUAL_SEEDS).step_by(20) {
        let (first, second) = (trace(seed), trace(seed));
        let parting = first.iter().zip(&second).find(|(first, second)| first != second);
        assert_eq!((parting, first.len()), (None, second.len()), "seed {seed}");
        assert_ne!(first, previous);
        previous = first;
    }
}
