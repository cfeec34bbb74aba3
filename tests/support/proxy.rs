//! A loopback TCP proxy in front of one server, to break connections and to count bytes.

use std::{
    io,
    sync::{
        Arc, Mutex, OnceLock,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Break {
    #[default]
    Cut,
    /// The connection stays open at both ends, and nothing arrives.
    Silence,
}

#[derive(Default)]
struct Shared {
    breaks: watch::Sender<Break>,
    trap: Mutex<Option<(String, Break)>>,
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
        self.shared.breaks.send_replace(Break::Cut);
    }

    /// Makes every open connection a black hole. New ones work.
    pub fn silence(&self) {
        self.shared.breaks.send_replace(Break::Silence);
    }

    /// Lets the next `COMMIT` that follows `marker` reach the server, and loses its answer. Needs `plain_url`.
    pub fn break_after_commit(&self, marker: &str, how: Break) {
        *self.shared.trap.lock().expect("no panic") = Some((marker.into(), how));
    }

    pub fn awaits_commit(&self) -> bool {
        self.shared.trap.lock().expect("no panic").is_some()
    }

    /// `url` without TLS.
    pub fn plain_url(&self) -> String {
        let off = if self.url.scheme().starts_with("postgres") { "sslmode=disable" } else { "ssl-mode=disabled" };
        format!("{}?{off}", self.url)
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
        let breaks = shared.breaks.subscribe();
        if !shared.refusing.load(SeqCst) {
            relays.spawn(relay(client, upstream.clone(), breaks, Arc::clone(&shared)));
        }
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: String,
    mut breaks: watch::Receiver<Break>,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (has_marker, doom) = (AtomicBool::new(false), OnceLock::new());
    let on_request = |request: &[u8]| {
        let mut trap = shared.trap.lock().expect("no panic");
        if let Some((marker, how)) = trap.as_ref() {
            let request = String::from_utf8_lossy(request);
            has_marker.fetch_or(request.contains(marker), SeqCst);
            if request.trim_end_matches('\0').ends_with("COMMIT") && has_marker.swap(false, SeqCst) {
                doom.get_or_init(|| *how);
                *trap = None;
            }
        }
        None
    };
    let broken = tokio::select! {
        biased;
        _ = breaks.changed() => Some(*breaks.borrow()),
        ended = copy(from_client, to_server, &shared.bytes, on_request) => ended?,
        ended = copy(from_server, to_client, &shared.bytes, |_| doom.get().copied()) => ended?,
    };
    if broken == Some(Break::Silence) {
        swallow(client).await?;
        // As on a real network, the server does not learn that the client has given up.
        swallow(server).await?;
    }
    Ok(())
}

async fn swallow(mut stream: TcpStream) -> io::Result<()> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

/// Relays until the end, or until `inspect` asks for a break in place of the bytes that it was shown.
async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    bytes: &AtomicU64,
    inspect: impl Fn(&[u8]) -> Option<Break>,
) -> io::Result<Option<Break>> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let broken = inspect(&buffer[..length]);
        if length == 0 || broken.is_some() {
            return Ok(broken);
        }
        bytes.fetch_add(length as u64, SeqCst);
        to.write_all(&buffer[..length]).await?;
    }
}
