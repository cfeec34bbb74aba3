//! A loopback TCP proxy in front of one server, to break connections and to count bytes.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};
use url::Url;

/// It runs on the test's runtime, so the test must await, not block, while traffic should flow.
pub struct Proxy {
    /// The server's URL, leading through the proxy.
    pub url: Url,
    shared: Arc<Shared>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    cuts: watch::Sender<()>,
    refusing: AtomicBool,
    connections: AtomicU64,
    bytes: AtomicU64,
}

impl Proxy {
    pub async fn to(server: &Url) -> Self {
        let usual_port = if server.scheme().starts_with("postgres") { 5432 } else { 3306 };
        let upstream = format!("{}:{}", server.host_str().expect("a host"), server.port().unwrap_or(usual_port));
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let mut url = server.clone();
        url.set_ip_host(address.ip()).and(url.set_port(Some(address.port()))).expect("a URL with a host");

        let shared = Arc::<Shared>::default();
        let listener = tokio::spawn(listen(listener, upstream, Arc::clone(&shared)));
        Self { url, shared, listener }
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Closes every open connection, and each new one until `restore`.
    pub fn go_down(&self) {
        self.shared.refusing.store(true, SeqCst);
        self.cut();
    }

    pub fn restore(&self) {
        self.shared.refusing.store(false, SeqCst);
    }

    /// Connections attempted so far, refused ones included.
    pub fn connections(&self) -> u64 {
        self.shared.connections.load(SeqCst)
    }

    /// Bytes relayed so far, in both directions together.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn listen(listener: TcpListener, upstream: String, shared: Arc<Shared>) {
    // Owned by this task, so that the connections end with it.
    let mut relays = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        shared.connections.fetch_add(1, SeqCst);
        let cuts = shared.cuts.subscribe();
        if !shared.refusing.load(SeqCst) {
            relays.spawn(relay(client, upstream.clone(), cuts, Arc::clone(&shared)));
        }
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: String,
    mut cuts: watch::Receiver<()>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        biased;
        _ = cuts.changed() => Ok(()),
        ended = copy(from_client, to_server, &shared.bytes) => ended,
        ended = copy(from_server, to_client, &shared.bytes) => ended,
    }
}

async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, bytes: &AtomicU64) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return Ok(());
        }
        bytes.fetch_add(length as u64, SeqCst);
        to.write_all(&buffer[..length]).await?;
    }
}
