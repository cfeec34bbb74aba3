//! Recognising a dead process on this host, so that a restart need not wait out its own lease.

use std::fs;

/// Names this process. Empty where there is no `/proc`.
pub(super) fn this_process() -> String {
    host().map(|host| format!("{host} {}", std::process::id())).unwrap_or_default()
}

/// True only if `process` ran on this host and is certainly gone.
pub(super) fn is_dead(process: &str) -> bool {
    let Some((its_host, pid)) = process.rsplit_once(' ') else { return false };
    if host().as_deref() != Some(its_host) {
        return false;
    }
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        // A killed process stays listed, as a zombie, until its parent collects it.
        Ok(stat) => stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('Z')),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}

/// Process ids mean the same within one boot and namespace. `/proc` may hide other users' processes.
fn host() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let user = status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?;
    Some(format!("{} {} {user}", boot.trim(), namespace.display()))
}
