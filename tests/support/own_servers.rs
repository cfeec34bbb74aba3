//! Servers that belong to one test, which may therefore stop and reconfigure them. `scripts/faults.sh` has their names.

use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
};

use url::Url;

use super::{Flavor, World};

pub struct OwnServers(Arc<Mutex<Child>>);

impl OwnServers {
    pub fn new() -> Self {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers"));
        script.args(["--for", "faults"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(Arc::new(Mutex::new(script.spawn().expect("scripts/servers starts"))))
    }

    /// Takes a name, and perhaps settings after it. Gives the administrator's URL.
    pub async fn start(&self, server: &str) -> Url {
        self.ask(format!("start {server}")).await.parse().expect("a URL")
    }

    pub async fn stop(&self, server: &str) {
        self.ask(format!("stop {server}")).await;
    }

    pub async fn crash(&self, server: &str) {
        self.ask(format!("crash {server}")).await;
    }

    /// Does one of the things that `scripts/faults.sh` can do to stopped servers, such as `restore postgres`.
    pub async fn rearrange(&self, request: &str) {
        self.ask(request.into()).await;
    }

    /// The folder of `ca.pem`, `server.pem` and `server.key`.
    pub async fn credentials(&self) -> PathBuf {
        self.ask("credentials".into()).await.into()
    }

    /// A world between two URLs that `start` gave.
    pub async fn world(&self, source: &Url, target: &Url) -> World {
        let flavor = |url: &Url| if url.scheme() == "postgres" { Flavor::Postgres } else { Flavor::MySql };
        let mut world = World::at([source, target].map(flavor), [source.clone(), target.clone()]).await;
        world.cleans_up = [false; 2];
        world
    }

    /// A world from a URL that `start` gave, into the shared server of a kind.
    pub async fn world_into(&self, flavor: Flavor, source: &Url, target: Flavor) -> World {
        let mut world = World::at([flavor, target], [source.clone(), target.admin_url()]).await;
        world.cleans_up = [false, true];
        world
    }

    /// A world from the shared PostgreSQL, into a URL that `start` gave.
    pub async fn world_from_postgres(&self, flavor: Flavor, target: &Url) -> World {
        let mut world = World::at([Flavor::Postgres, flavor], [Flavor::Postgres.admin_url(), target.clone()]).await;
        world.cleans_up = [true, false];
        world
    }

    async fn ask(&self, request: String) -> String {
        let script = Arc::clone(&self.0);
        let ask = move || {
            let (mut script, mut answer) = (script.lock().expect("no earlier failure"), String::new());
            writeln!(script.stdin.as_mut().expect("a pipe"), "{request}").expect("scripts/servers listens");
            BufReader::new(script.stdout.as_mut().expect("a pipe")).read_line(&mut answer).expect("an answer");
            assert!(!answer.is_empty(), "scripts/servers could not {request}");
            answer.trim_end().to_owned()
        };
        tokio::task::spawn_blocking(ask).await.expect("an answer")
    }
}

impl Drop for OwnServers {
    fn drop(&mut self) {
        // Waiting closes the script's input, at which it removes the servers.
        let _ended = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).wait();
    }
}
