//! The authentication plugins of MariaDB and MySQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::{fs, io, path::Path, process::Command};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::{change_and_await, create_items};
use crate::support::{Flavor, OwnServers, Proxy, World};

/// The test servers come without plugins.
fn mariadb_plugins() -> String {
    let script = "set -e; source scripts/packages.sh; from_debian mariadb-server";
    let found =
        Command::new("bash").args(["-c", script]).current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("bash runs");
    assert!(found.status.success(), "{found:?}");
    format!("{}/usr/lib/mysql/plugin", String::from_utf8_lossy(&found.stdout).trim_end())
}

fn with_password(url: &Url, password: Option<&str>) -> Url {
    let mut url = url.clone();
    url.set_password(password).expect("a URL with a host");
    url
}

#[tokio::test]
async fn an_ed25519_account_logs_in() {
    let servers = OwnServers::new();
    let start = format!("mariadb --plugin-dir={} --plugin-load-add=auth_ed25519", mariadb_plugins());
    let server = servers.start(&start).await;
    let world = servers.world(&server, &server).await;
    create_items(&world, 3).await;
    let (password, target) = (&world.password, &world.target_name);
    for user in [&world.name, target] {
        world.source.execute(&format!("ALTER USER {user} IDENTIFIED VIA ed25519 USING PASSWORD('{password}')")).await;
    }
    // One first login in 256 is refused: see docs/servers.md.
    let mut outcome = world.run("sync --once").await;
    if outcome.stderr.contains("error 1045") {
        outcome = world.run("sync --once").await;
    }
    outcome.succeeds();
    world.assert_equal("items").await;
    for wrong in [Some("secret-wrong"), None] {
        let url = with_password(&world.target_url, wrong);
        world.rowtide("sync").target(url).run().await.exits_with(2).logs("password").never_mentions("panicked");
    }

    let both = format!("ed25519 USING PASSWORD('other') OR mysql_native_password USING PASSWORD('{password}')");
    world.source.execute(&format!("ALTER USER {target} IDENTIFIED VIA {both}")).await;
    world.run("sync").await.exits_with(2).logs("first authentication plugin");
}

#[tokio::test]
async fn a_plugin_that_the_driver_lacks_is_named() {
    let world = World::new().await;
    create_items(&world, 3).await;
    for (plugin, words) in [("dialog", "\"dialog\", which rowtide lacks"), ("mysql_clear_password", "clear text")] {
        let url = asking_for(plugin, &world, Arc::default()).await;
        world.rowtide("sync").target(url).run().await.exits_with(2).logs(words).logs("ed25519");
    }
}

/// parsec came with MariaDB 11.6, which is newer than the test servers.
#[tokio::test]
async fn a_parsec_account_logs_in() {
    let world = World::on(Flavor::MariaDb).await;
    create_items(&world, 3).await;
    let url = asking_for("parsec", &world, Arc::default()).await;
    world.rowtide("sync --once").target(&url).run().await.succeeds();
    world.assert_equal("items").await;
    for wrong in [Some("secret-wrong"), None] {
        world.rowtide("sync").target(with_password(&url, wrong)).run().await.exits_with(2).logs("password");
    }
}

#[tokio::test]
async fn a_challenge_that_ends_in_zero_does_not_fail_the_login() {
    let mut world = World::on(Flavor::MariaDb).await;
    create_items(&world, 3).await;
    // MariaDB's ed25519 is the standard one for a password of 32 bytes.
    world.password = "p".repeat(32);
    world.target.execute(&format!("ALTER USER {} IDENTIFIED BY '{}'", world.target_name, world.password)).await;
    for plugin in [ED25519, "parsec"] {
        // rowtide recovers from a spoilt first login only with parsec.
        let to_spoil = Arc::new(AtomicU8::new((plugin != ED25519).into()));
        let url = asking_for(plugin, &world, Arc::clone(&to_spoil)).await;
        let proxy = Proxy::to(&with_password(&url, Some(&world.password))).await;
        let sync = world.rowtide("sync").target(&proxy.url).spawn();
        world.wait_equal("items").await;
        change_and_await(&world, 1, plugin).await;
        to_spoil.store(2, SeqCst);
        proxy.cut();
        change_and_await(&world, 2, plugin).await;
        assert_eq!(to_spoil.load(SeqCst), 0, "both logins were spoilt");
        sync.stop().await.succeeds();
    }
}

const ED25519: &str = "client_ed25519";

/// A way to the target on which a client must first satisfy `plugin`. Only ed25519 and parsec can be satisfied.
/// The next `to_spoil` challenges end in zero, as one in 256 does on a real server.
async fn asking_for(plugin: &'static str, world: &World, to_spoil: Arc<AtomicU8>) -> Url {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let mut url = world.target_url.clone();
    let server = format!("{}:{}", url.host_str().expect("a host"), url.port().unwrap_or(3306));
    let address = listener.local_addr().expect("a bound address");
    url.set_ip_host(address.ip()).and(url.set_port(Some(address.port()))).expect("a URL with a host");
    url.set_query(Some("ssl-mode=disabled"));
    let seed = if plugin == ED25519 { world.password.clone().into_bytes() } else { parsec_seed(&world.password) };
    // The account's Ed25519 key, in PKCS #8.
    let key = [hex::decode("302e020100300506032b657004220420").expect("hex"), seed].concat();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let is_spoilt = to_spoil.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
            let last_byte = u8::from(!is_spoilt);
            let nonce = std::array::from_fn(|at| if at == 31 { last_byte } else { fastrand::u8(..) });
            tokio::spawn(log_in(client, server.clone(), plugin, key.clone(), nonce));
        }
    });
    url
}

const SALT: [u8; 18] = *b"eighteen bytes ...";

async fn log_in(mut client: TcpStream, server: String, plugin: &str, key: Vec<u8>, nonce: [u8; 32]) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    send(&mut client, 0, &receive(&mut server).await?).await?;
    let response = receive(&mut client).await?;
    send(&mut client, 2, &[&[0xfe], plugin.as_bytes(), &[0], &nonce].concat()).await?;
    let (mut answer, mut sequence) = (receive(&mut client).await?, 4);
    if plugin != ED25519 {
        // PBKDF2, with 1,024 rounds.
        send(&mut client, sequence, &[&b"\x01P\x00"[..], &SALT].concat()).await?;
        (answer, sequence) = (receive(&mut client).await?, 6);
    }
    let (client_nonce, signature) = answer.split_at(answer.len().saturating_sub(64));
    if signature != sign(&key, &[&nonce, client_nonce].concat()) {
        return send(&mut client, sequence, b"\xff\x15\x04#28000Access denied").await;
    }
    send(&mut server, 1, &response).await?;
    send(&mut client, sequence, &receive(&mut server).await?).await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut payload = vec![0; (stream.read_u32_le().await? & 0xff_ffff) as usize];
    stream.read_exact(&mut payload).await.map(|_| payload)
}

async fn send(stream: &mut TcpStream, sequence: u32, payload: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(payload.len() as u32 | sequence << 24).to_le_bytes(), payload].concat()).await
}

fn openssl(folder: &Path, arguments: &str) -> Vec<u8> {
    let ran = Command::new("openssl").args(arguments.split(' ')).current_dir(folder).output().expect("openssl runs");
    assert!(ran.status.success(), "{ran:?}");
    ran.stdout
}

fn parsec_seed(password: &str) -> Vec<u8> {
    let options =
        ["digest:SHA512", "iter:1024", &format!("pass:{password}"), &format!("hexsalt:{}", hex::encode(SALT))];
    openssl(Path::new("."), &format!("kdf -binary -keylen 32 -kdfopt {} PBKDF2", options.join(" -kdfopt ")))
}

/// Ed25519 gives one signature for a key and a message.
fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().expect("a folder");
    fs::write(folder.path().join("key"), key).and(fs::write(folder.path().join("message"), message)).expect("files");
    openssl(folder.path(), "pkeyutl -sign -rawin -keyform DER -inkey key -in message")
}
