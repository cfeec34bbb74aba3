//! The CPU time and memory of processes that keep running.

use std::fs;

use procfs::process::{Process, Stat, all_processes};
use tokio::time::Instant;

use crate::support::{Flavor, Session};

pub async fn percent_of_a_core<const N: usize>(processes: [i32; N], during: impl Future<Output = ()>) -> [f64; N] {
    let (before, began) = (processes.map(cpu_seconds), Instant::now());
    during.await;
    std::array::from_fn(|n| 100.0 * (cpu_seconds(processes[n]) - before[n]) / began.elapsed().as_secs_f64())
}

/// The id of the server's main process.
pub async fn server(flavor: Flavor, session: &Session) -> i32 {
    if flavor == Flavor::Postgres {
        return stat(session.value("SELECT pg_backend_pid()").await.parse().expect("a process id")).ppid;
    }
    let id = fs::read_to_string(session.value("SELECT @@pid_file").await).expect("the server runs on this machine");
    id.trim().parse().expect("a process id")
}

pub fn peak_bytes(id: i32) -> u64 {
    Process::new(id).and_then(|process| process.status()).expect("the process runs").vmhwm.expect("a peak") * 1024
}

fn stat(id: i32) -> Stat {
    Process::new(id).and_then(|process| process.stat()).expect("the process runs on this machine")
}

/// Of a process and its children, ended or running.
fn cpu_seconds(id: i32) -> f64 {
    let stats = all_processes().expect("the list of processes").filter_map(|process| process.ok()?.stat().ok());
    let family = stats.filter(|stat| stat.pid == id || stat.ppid == id);
    let ticks: u64 = family.map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned()).sum();
    ticks as f64 / procfs::ticks_per_second() as f64
}
