//! A broker that belongs to one test.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command},
};

use tempfile::TempDir;

use crate::support::eventually;

pub struct Broker {
    /// Takes settings, and the script's variables, before the first start.
    pub command: Command,
    pub port: u16,
    pub controller_port: u16,
    folder: TempDir,
    child: Option<Child>,
}

/// Below the ports that the system hands out, so that no connection takes it while the broker is down.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

impl Broker {
    pub fn new() -> Self {
        let (folder, port, controller_port) = (TempDir::new().expect("a folder"), free_port(), free_port());
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka"));
        command.arg(folder.path()).args([port, controller_port].map(|port| port.to_string()));
        Self { command, port, controller_port, folder, child: None }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn start(&mut self) {
        let path = self.file("broker.log");
        let log = File::create(&path).expect("a log file");
        let command = self.command.stdout(log.try_clone().expect("a second handle")).stderr(log);
        let child = self.child.insert(command.spawn().expect("scripts/kafka starts"));
        eventually("the broker has started", async || {
            let log = fs::read_to_string(&path).expect("the broker's log");
            assert!(child.try_wait().expect("the broker's status").is_none(), "the broker has ended:\n{log}");
            log.contains("Kafka Server started")
        })
        .await;
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _already_ended = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}
