//! Passwords and client certificates.

use std::{fs, os::unix::fs::PermissionsExt};

use url::Url;

use super::{change_and_await, create_items};
use crate::support::{OwnServers, Proxy, World, eventually};

fn without_password(url: &Url) -> Url {
    let mut url = url.clone();
    url.set_password(None).expect("a URL with a host");
    url
}

#[tokio::test]
async fn password_files_are_read_again_and_no_password_is_shown_or_stored() {
    let world = World::new().await;
    create_items(&world, 3).await;
    let (pgpass, file) = (world.directory().join("pgpass"), world.directory().join("password"));
    let write = |password: &str| {
        // The first line lacks fields.
        fs::write(&pgpass, format!("*:{password}\n*:*:*:{}:{password}\n", world.name)).unwrap();
        fs::set_permissions(&pgpass, fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(&file, format!("{password}\r\n")).unwrap();
    };
    write(&world.password);
    let (source, target) = (Proxy::to(&world.source_url).await, Proxy::to(&world.target_url).await);
    let sync = world.rowtide("sync --log-level debug").env("PGPASSFILE", pgpass.to_string_lossy());
    let sync = sync.source(without_password(&source.url));
    let mut sync = sync.target(format!("{}?password_file=password", without_password(&target.url))).spawn();
    world.wait_equal("items").await;

    source.go_down();
    target.go_down();
    sync.wait_for_log("retrying").await;
    write("secret-rotated");
    world.source.execute(&format!("ALTER USER {} PASSWORD 'secret-rotated'", world.name)).await;
    world.target.execute(&format!("ALTER USER {} IDENTIFIED BY 'secret-rotated'", world.name)).await;
    source.restore();
    target.restore();
    change_and_await(&world, 1, "second").await;
    sync.stop().await.succeeds().never_mentions("secret-");

    let once = world.rowtide("sync --once --log-level debug");
    let once = once.source(without_password(&world.source_url)).target(without_password(&world.target_url));
    let once = once.env("ROWTIDE_SOURCE_PASSWORD", "secret-rotated").env("ROWTIDE_TARGET_PASSWORD", "secret-rotated");
    once.run().await.succeeds().never_mentions("secret-");
    for table in world.target.lines("SHOW TABLES").await {
        let rows = world.target.lines(&format!("SELECT * FROM {table}")).await;
        assert!(!rows.concat().contains("secret-"), "{table} holds a password");
    }
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_a_misspelt_parameter_never() {
    let world = World::new().await;
    create_items(&world, 3).await;
    for (role, url, misspelt) in [("source", &world.source_url, "sslmod"), ("target", &world.target_url, "ssl-mod")] {
        let proxy = Proxy::to(url).await;
        let run = |url: String| world.rowtide(&format!("sync --{role}")).arg(url).run();
        run(format!("{}?{misspelt}=required", proxy.url)).await.exits_with(2).logs(misspelt);
        assert_eq!(proxy.connections(), 0);
        run(format!("{}?password=secret-wrong", without_password(&proxy.url)))
            .await
            .exits_with(2)
            .never_mentions("secret-");
        assert_eq!(proxy.connections(), 1);
    }
}

#[tokio::test]
async fn servers_that_ask_for_a_client_certificate_get_it_and_another_authority_is_refused() {
    let servers = OwnServers::new();
    let world = servers.world(&servers.start("postgres").await, &servers.start("mariadb").await).await;
    create_items(&world, 3).await;
    let folder = servers.credentials().await;
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| folder.join(name).display().to_string());
    let rule = "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n";
    fs::write(world.source.value("SHOW hba_file").await, rule).unwrap();
    world.source.execute(&format!("ALTER SYSTEM SET ssl_ca_file = '{ca}'")).await;
    world.source.execute("SELECT pg_reload_conf()").await;
    eventually("the rule holds", async || world.source.value("SHOW ssl_ca_file").await == ca).await;
    world.target.execute(&format!("ALTER USER {} REQUIRE X509", world.name)).await;

    let source = |ca: &str| format!("{}?sslrootcert={ca}&sslcert={cert}&sslkey={key}", world.source_url);
    let target = |ca: &str| format!("{}?ssl-ca={ca}&ssl-cert={cert}&ssl-key={key}", world.target_url);
    let run = |source: String, target: String| world.rowtide("sync --once").source(source).target(target).run();
    run(world.source_url.to_string(), target(&ca)).await.exits_with(2).logs("the source");
    run(source(&ca), world.target_url.to_string()).await.exits_with(2).logs("the target");
    let other = crate::support::certificate_authority();
    run(source(&other), target(&ca)).await.exits_with(2).logs("the source").logs("certificate");
    run(source(&ca), target(&other)).await.exits_with(2).logs("the target").logs("certificate");

    run(source(&ca), target(&ca)).await.succeeds();
    world.assert_equal("items").await;
}

#[tokio::test]
async fn a_password_of_many_iterations_and_odd_characters_logs_in() {
    let world = World::new().await;
    create_items(&world, 3).await;
    // Before PostgreSQL 16 the number is fixed. The ligature and the soft hyphen are normalised on both sides.
    world.source.try_execute("SET scram_iterations = 120000").await.ok();
    let password = "\u{fb01}ne\u{ad} é";
    world.source.execute(&format!("ALTER ROLE {} PASSWORD '{password}'", world.name)).await;
    let mut url = world.source_url.clone();
    url.set_password(Some(password)).unwrap();

    world.rowtide("sync --once").source(url).env("PGHOSTADDR", "").run().await.succeeds();

    world.assert_equal("items").await;
}
