//! The CPU time and memory of processes that keep running.

use std::{collections::HashMap, fs};

use procfs::process::{Process, Stat, all_processes};
use tokio::time::Instant;

use crate::support::{Flavor, Session};

pub async fn percent_of_a_core<const N: usize>(processes: [i32; N], during: impl Future<Output = ()>) -> [f64; N] {
    let (before, began) = (processes.map(cpu_seconds), Instant::now());
    during.await;
    std::array::from_fn(|n| 100.0 * (cpu_seconds(processes[n]) - before[n]) / began.elapsed().as_secs_f64())
}

/// What the sessions of `user` cost a server, without the work of its other sessions and of its own threads.
pub async fn percent_for_user(flavor: Flavor, admin: &Session, user: &str, during: impl Future<Output = ()>) -> f64 {
    let server = server(flavor, admin).await;
    let (before, began) = (ticks_by_thread(server), Instant::now());
    during.await;
    let (after, took) = (ticks_by_thread(server), began.elapsed());
    let threads = match flavor {
        Flavor::Postgres => "SELECT pid FROM pg_stat_activity WHERE usename",
        Flavor::MySql => "SELECT thread_os_id FROM performance_schema.threads WHERE processlist_user",
        _ => "SELECT tid FROM information_schema.processlist WHERE user",
    };
    let threads = admin.lines(&format!("{threads} = '{user}'")).await;
    assert!(!threads.is_empty(), "{user} has no session");
    let used = |id: i32| after.get(&id).map_or(0, |after| after - before.get(&id).unwrap_or(&0));
    let ticks: u64 = threads.iter().map(|id| used(id.parse().expect("a thread's id"))).sum();
    100.0 * ticks as f64 / procfs::ticks_per_second() as f64 / took.as_secs_f64()
}

/// Of a process and its children.
fn ticks_by_thread(id: i32) -> HashMap<i32, u64> {
    let is_family = |process: &Process| process.stat().is_ok_and(|stat| stat.pid == id || stat.ppid == id);
    let family = all_processes().expect("the list of processes").flatten().filter(is_family);
    let threads = family.flat_map(|process| process.tasks().into_iter().flatten().flatten());
    threads.filter_map(|thread| Some((thread.tid, thread.stat().map(|stat| stat.utime + stat.stime).ok()?))).collect()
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
