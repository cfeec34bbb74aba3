//! Running the real binary.

use std::{
    env,
    ffi::OsStr,
    fs,
    process::{Child, Command, Stdio},
    thread,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use super::{
    Outcome, World,
    wait::{PATIENCE, holds_in_time},
};

impl World {
    /// Runs rowtide to its end: `run("sync --once")`.
    pub async fn run(&self, arguments: &str) -> Outcome {
        self.rowtide(arguments).run().await
    }

    /// Starts rowtide, and leaves it running.
    pub fn spawn(&self, arguments: &str) -> Process {
        self.rowtide(arguments).spawn()
    }

    /// A command line, split at white space, to adjust before it is run.
    pub fn rowtide(&self, arguments: &str) -> Invocation {
        let program = env::var_os("ROWTIDE_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_rowtide").into());
        self.build_at(program, arguments)
    }

    /// As `rowtide`, for another build.
    pub fn build_at(&self, program: impl AsRef<OsStr>, arguments: &str) -> Invocation {
        let mut command = Command::new(program);
        // The developer's own settings must not reach the tests.
        for (variable, _) in env::vars_os() {
            if ["ROWTIDE_", "PG", "RUST_LOG"].iter().any(|prefix| variable.to_string_lossy().starts_with(prefix)) {
                command.env_remove(variable);
            }
        }
        command.args(arguments.split_whitespace()).current_dir(self.directory());
        // Neither UTC nor any server's zone, so that relying on one shows.
        command.env("TZ", "Pacific/Chatham");
        Invocation(command).source(&self.source_url).target(&self.target_url)
    }
}

#[must_use]
pub struct Invocation(pub Command);

impl Invocation {
    /// Adds one argument, which may hold spaces.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, variable: &str, value: impl AsRef<str>) -> Self {
        self.0.env(variable, value.as_ref());
        self
    }

    pub fn without_env(mut self, variable: &str) -> Self {
        self.0.env_remove(variable);
        self
    }

    pub fn source(self, url: impl AsRef<str>) -> Self {
        self.env("ROWTIDE_SOURCE", url)
    }

    pub fn target(self, url: impl AsRef<str>) -> Self {
        self.env("ROWTIDE_TARGET", url)
    }

    pub async fn run(self) -> Outcome {
        self.spawn().wait().await
    }

    pub fn spawn(mut self) -> Process {
        // Files rather than pipes: they never fill up, and can be read at any time.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a file for output"));
        let handle = |file: &NamedTempFile| file.reopen().expect("a second handle");
        let arguments: Vec<_> = self.0.get_args().map(OsStr::to_string_lossy).collect();
        let command = format!("rowtide {}", arguments.join(" "));
        let child = self.0.stdin(Stdio::null()).stdout(handle(&stdout)).stderr(handle(&stderr)).spawn();
        Process { command, child: child.expect("rowtide starts"), stdout, stderr }
    }
}

/// A running rowtide. Dropping it kills it, and prints its log if the test is failing.
#[must_use = "the process is killed when this is dropped"]
pub struct Process {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("the process's status").is_none()
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    /// Its standard output so far.
    pub fn output(&self) -> String {
        read(&self.stdout)
    }

    pub async fn wait_for_log(&mut self, text: &str) {
        holds_in_time(async || !self.is_running() || self.log().contains(text)).await;
        assert!(self.log().contains(text), "`{}` never logged {text:?}", self.command);
    }

    /// Fails if the process has ended by itself, which the test did not expect.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "`{}` had already ended", self.command);
        kill_process(Pid::from_child(&self.child), signal).expect("the signal is sent");
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn stop(mut self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait().await
    }

    /// Sends SIGKILL, unless it has ended already, and waits for the end.
    pub async fn kill(mut self) -> Outcome {
        self.child.kill().expect("the signal is sent");
        self.wait().await
    }

    pub async fn wait(mut self) -> Outcome {
        let ended = holds_in_time(async || !self.is_running()).await;
        assert!(ended, "`{}` was still running after {PATIENCE:?}", self.command);
        Outcome {
            command: self.command.clone(),
            code: self.child.wait().expect("the process's status").code(),
            stdout: read(&self.stdout),
            stderr: self.log(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _already_ended = self.child.kill();
        if let Ok(status) = self.child.wait()
            && thread::panicking()
        {
            eprintln!("--- log of `{}` ({status})\n{}", self.command, self.log());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("the process's output")).into_owned()
}
