//! Measures one run.

use std::{
    fs,
    process::{Command, Stdio},
    time::Instant,
};

use tempfile::NamedTempFile;
use wait4::Wait4;

use crate::support::Invocation;

#[derive(Default)]
pub struct Sample {
    pub seconds: f64,
    /// The program's own, user and system together.
    pub cpu_seconds: Option<f64>,
    pub peak_bytes: Option<u64>,
    /// The longest that a change took to show.
    pub longest_delay: Option<f64>,
    /// Each with the words that follow it.
    pub figures: Vec<(f64, &'static str)>,
}

pub fn rowtide(Invocation(command): Invocation) -> Sample {
    program(command)
}

pub fn program(mut command: Command) -> Sample {
    let log = NamedTempFile::new().expect("a log file");
    let handle = || log.as_file().try_clone().expect("a second handle");
    command.stdin(Stdio::null()).stdout(handle()).stderr(handle());

    let began = Instant::now();
    let ended = command.spawn().and_then(|mut child| child.wait4()).expect("the program runs");
    let seconds = began.elapsed().as_secs_f64();
    assert!(
        ended.status.success(),
        "{} ended with {}:\n{}",
        command.get_program().display(),
        ended.status,
        fs::read_to_string(&log).unwrap_or_default()
    );
    Sample {
        seconds,
        cpu_seconds: Some((ended.rusage.utime + ended.rusage.stime).as_secs_f64()),
        peak_bytes: Some(ended.rusage.maxrss),
        ..Sample::default()
    }
}

/// Times clients that run at once.
pub fn together(clients: Vec<Command>) -> Sample {
    let began = Instant::now();
    let running: Vec<_> =
        clients.into_iter().map(|mut client| client.spawn().expect("the client is on PATH")).collect();
    for mut client in running {
        assert!(client.wait().expect("the client's status").success(), "a client failed");
    }
    Sample { seconds: began.elapsed().as_secs_f64(), ..Sample::default() }
}

impl Sample {
    /// Of two processes, the one after the other.
    pub fn then(self, next: Self) -> Self {
        Self {
            seconds: self.seconds + next.seconds,
            cpu_seconds: self.cpu_seconds.zip(next.cpu_seconds).map(|(first, second)| first + second),
            peak_bytes: self.peak_bytes.max(next.peak_bytes),
            ..Sample::default()
        }
    }
}
