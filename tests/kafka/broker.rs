//! A broker that belongs to one test.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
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

/// With their numbers in Kafka's protocol.
#[derive(Clone, Copy)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    TransactionalId = 5,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Describe = 8,
    DescribeConfigs = 10,
}

/// Below the ports that the system hands out, so that no connection takes it while the broker is down.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

impl Broker {
    pub fn new() -> Self {
        Self::at(free_port())
    }

    /// A second broker for this one's cluster, which has the id `cluster`.
    pub fn companion(&self, cluster: &str) -> Self {
        let mut other = Self::new();
        other.command.env("KAFKA_CLUSTER_ID", cluster).args([
            "process.roles=broker",
            "node.id=2",
            &format!("listeners=PLAINTEXT://127.0.0.1:{}", other.port),
            &format!("controller.quorum.voters=1@127.0.0.1:{}", self.controller_port),
        ]);
        other
    }

    pub fn at(port: u16) -> Self {
        let (folder, controller_port) = (TempDir::new().expect("a folder"), free_port());
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka"));
        command.arg(folder.path()).args([port, controller_port].map(|port| port.to_string()));
        Self { command, port, controller_port, folder, child: None }
    }

    pub fn url(&self) -> String {
        format!("kafka://127.0.0.1:{}", self.port)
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

    /// Sends a `CreateAcls` request of version 1, which the driver has no call for.
    pub fn allow(&self, user: &str, resource: Resource, prefix: &str, operations: &[Operation]) {
        const PREFIXED: u8 = 4;
        const ALLOW: u8 = 3;
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let mut broker = TcpStream::connect(("127.0.0.1", self.port)).expect("a connection");
        for operation in operations {
            let header_and_count = [vec![0, 30, 0, 1, 0, 0, 0, 0], text("test"), vec![0, 0, 0, 1]].concat();
            let what = [vec![resource as u8], text(prefix), vec![PREFIXED]].concat();
            let who = [text(&format!("User:{user}")), text("*"), vec![*operation as u8, ALLOW]].concat();
            let request = [header_and_count, what, who].concat();
            broker.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).expect("a request");
            let mut length = [0; 4];
            broker.read_exact(&mut length).expect("an answer");
            let mut answer = vec![0; u32::from_be_bytes(length) as usize];
            broker.read_exact(&mut answer).expect("an answer");
            assert_eq!(answer[12..14], [0, 0], "the rule is refused");
        }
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
