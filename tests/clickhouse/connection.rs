//! Logins, TLS and error replies, against a whole server. That is too old to be a target, so a run that gets as far as
//! being refused for its age has logged in.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use crate::items::create_items;
use crate::support::{Flavor, OwnServers, World};

const LOGGED_IN: &str = "Use ClickHouse 24.3 or later";

#[tokio::test]
async fn passwords_a_private_authority_and_errors_in_the_middle_of_an_answer() {
    let (world, servers) = (World::on(Flavor::ClickHouse).await, OwnServers::new());
    create_items(&world, 10).await;
    let mut secure = servers.start("clickhouse18").await;
    let http_port = secure.fragment().and_then(|port| port.parse().ok());
    secure.set_fragment(None);
    let mut plain: Url = secure.as_str().replacen("clickhouses", "clickhouse", 1).parse().expect("a URL");
    plain.set_port(http_port).expect("a URL with a host");
    let password = secure.password().expect("a password");
    let trusting = format!("?sslrootcert={}", servers.credentials().await.join("ca.pem").display());

    for (url, why) in [
        (plain.to_string(), LOGGED_IN),
        (format!("{secure}{trusting}"), LOGGED_IN),
        (format!("{secure}{trusting}").replace(password, "wrong"), "Check the user and the password"),
        (plain.as_str().replace("analyst", "nobody"), "Check the user and the password"),
        (secure.to_string(), "sslrootcert"),
        (format!("{secure}{trusting}").replace("127.0.0.1", "localhost"), "not valid for name"),
        (format!("{plain}{trusting}"), "has no TLS"),
    ] {
        world.rowtide("sync --once").target(url).run().await.exits_with(2).logs(why).never_mentions(&password[..24]);
    }

    // A failed insert must not count as done, nor a failed read as one that found no more rows.
    for (command, marker) in [("sync --once", "query=INSERT"), ("verify", " FINAL WHERE 1")] {
        let url = failing_midway(&world.target_url, marker, &plain).await;
        world.rowtide(command).target(url).run().await.exits_with(3).prints_wrapped("throwIf");
        world.run("sync --once").await.succeeds();
        world.assert_equal("items").await;
    }
}

/// A way to `target`, on which each request that holds `marker` gets the answer of `other` to a query that fails
/// long after its `200 OK`.
async fn failing_midway(target: &Url, marker: &'static str, other: &Url) -> Url {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let mut url = target.clone();
    let own = listener.local_addr().expect("an address");
    url.set_ip_host(own.ip()).and(url.set_port(Some(own.port()))).expect("a URL with a host");
    let [target, other_server] =
        [target, other].map(|url| url[url::Position::BeforeHost..url::Position::AfterPort].to_owned());
    let failing = format!(
        "GET /?user=analyst&password={}&query=SELECT+throwIf(number=3000000)+FROM+system.numbers+FORMAT+RowBinary \
         HTTP/1.1\r\nConnection: close\r\n\r\n",
        other.password().expect("a password")
    );
    let relay = move |mut client: TcpStream| {
        let (target, other_server, failing) = (target.clone(), other_server.clone(), failing.clone());
        async move {
            let (mut server, mut request, mut answer) =
                (TcpStream::connect(target).await?, vec![0; 1 << 16], vec![0; 1 << 16]);
            loop {
                tokio::select! {
                    length = server.read(&mut answer) => match length? {
                        0 => return Ok(()),
                        length => client.write_all(&answer[..length]).await?,
                    },
                    length = client.read(&mut request) => match &request[..length?] {
                        [] => return Ok(()),
                        request if String::from_utf8_lossy(request).contains(marker) => break,
                        request => server.write_all(request).await?,
                    },
                }
            }
            let mut other = TcpStream::connect(other_server).await?;
            other.write_all(failing.as_bytes()).await?;
            answer.clear();
            other.read_to_end(&mut answer).await?;
            assert!(answer.starts_with(b"HTTP/1.1 200 OK"));
            client.write_all(&answer).await?;
            client.read_to_end(&mut request).await.map(drop)
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client));
        }
    });
    url
}
