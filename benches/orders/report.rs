//! Prints the results.

use std::thread;

use comfy_table::{Table, presets::ASCII_MARKDOWN};

use crate::{bed::Bed, measure::Sample, scenarios::Scenario};

const MIB: f64 = 1024.0 * 1024.0;

pub async fn print(bed: &Bed, results: &[(Scenario, Vec<Sample>)]) {
    let mut table = Table::new();
    table.load_preset(ASCII_MARKDOWN).set_header(["Scenario", "Time", "Ratio", "CPU", "Peak memory", "Also"]);
    for (scenario, samples) in results {
        let time = median(samples.iter().map(|sample| sample.seconds));
        let cpu = median(samples.iter().filter_map(|sample| sample.cpu_seconds));
        let peak = samples.iter().filter_map(|sample| sample.peak_bytes).max();
        let figures = samples[0].figures.iter().enumerate().filter_map(|(position, (_, words))| {
            Some(format!("{:.2} {words}", median(samples.iter().map(|sample| sample.figures[position].0))?))
        });
        let longest = samples.iter().filter_map(|sample| sample.longest_delay).reduce(f64::max);
        let figures = figures.chain(longest.map(|seconds| format!("{seconds:.2} s longest delay")));
        let baselines = results.iter().filter(|(other, _)| scenario.baselines().contains(other));
        let ratios = baselines.filter_map(|(baseline, theirs)| {
            let ratio = median(samples.iter().zip(theirs).map(|(ours, theirs)| ours.seconds / theirs.seconds))?;
            Some(format!("{ratio:.2} x {baseline}"))
        });
        let cells = [
            Some(scenario.to_string()),
            time.map(|seconds| format!("{seconds:.2} s")),
            Some(ratios.collect::<Vec<_>>().join(", ")),
            cpu.map(|seconds| format!("{seconds:.2} s")),
            peak.map(|bytes| format!("{:.0} MiB", bytes as f64 / MIB)),
            Some(figures.collect::<Vec<_>>().join(", ")),
        ];
        table.add_row(cells.map(Option::unwrap_or_default));
    }

    println!(
        "{} rows ({:.0} MiB), PostgreSQL {} to {}, {} cores\n\n{table}\n",
        bed.rows,
        bed.table_bytes().await / MIB,
        bed.world.source.value("SHOW server_version").await,
        bed.world.target.value("SELECT concat(if(version() LIKE '%MariaDB%', '', 'MySQL '), version())").await,
        thread::available_parallelism().map_or(1, usize::from),
    );
    println!(
        "Medians of all runs, each ratio taken within its run. CPU and memory are the program's own; \
         memory and delay are the highest seen."
    );
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(f64::midpoint(values[last / 2], values[last.div_ceil(2)]))
}
