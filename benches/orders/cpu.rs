//! The CPU time and memory of processes that keep running.

use std::{cell::Cell, collections::HashMap, fs, time::Duration};

use futures_util::FutureExt;
use procfs::process::{Process, Stat, all_processes};
use tokio::time::{Instant, sleep};

use crate::support::{Flavor, Session};

const SESSIONS_READ_EVERY: Duration = Duration::from_secs(5);

pub async fn percent_of_a_core<const N: usize>(processes: [i32; N], during: impl Future<Output = ()>) -> [f64; N] {
    let (before, began) = (processes.map(cpu_seconds), Instant::now());
    during.await;
    std::array::from_fn(|n| 100.0 * (cpu_seconds(processes[n]) - before[n]) / began.elapsed().as_secs_f64())
}

/// What the sessions of `user` cost a server, without the work of its other sessions and of its own threads.
pub async fn percent_for_user(flavor: Flavor, admin: &Session, user: &str, during: impl Future<Output = ()>) -> f64 {
    let server = server(flavor, admin).await;
    let threads = match flavor {
        Flavor::Postgres => "SELECT pid FROM pg_stat_activity WHERE usename",
        Flavor::MySql => "SELECT thread_os_id FROM performance_schema.threads WHERE processlist_user",
        _ => "SELECT tid FROM information_schema.processlist WHERE user",
    };
    let (before, began) = (ticks_by_thread(server), Instant::now());
    let (mut used, is_over) = (HashMap::new(), Cell::new(false));
    let watch = async {
        // An idle session is closed after a while, and its time would go with it.
        let mut read_at = began;
        loop {
            let is_last = is_over.get();
            if is_last || read_at.elapsed() >= SESSIONS_READ_EVERY {
                read_at = Instant::now();
                let now = ticks_by_thread(server);
                for id in admin.lines(&format!("{threads} = '{user}'")).await {
                    let id: i32 = id.parse().expect("a thread's id");
                    used.extend(now.get(&id).map(|now| (id, now - before.get(&id).unwrap_or(&0))));
                }
            }
            if is_last {
                return read_at - began;
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let ((), took) = tokio::join!(during.map(|()| is_over.set(true)), watch);
    assert!(!used.is_empty(), "{user} has no session");
    100.0 * used.values().sum::<u64>() as f64 / procfs::ticks_per_second() as f64 / took.as_secs_f64()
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
