//! A broker that wants TLS and a SCRAM password, and has access rules.

use std::{fs, process::Command};

use super::broker::Operation::{Create, Describe, DescribeConfigs, Read, Write};
use super::broker::{Broker, Resource, free_port};
use crate::items::create_items;
use crate::support::World;

#[tokio::test]
async fn rows_travel_over_tls_with_scram_and_no_password_is_printed() {
    let (mut broker, world, port) = (Broker::new(), World::new().await, free_port());
    let password = format!("kafka-{}", world.password);
    let [key, certificate, both, password_file] =
        ["key", "certificate", "both", "password"].map(|name| broker.file(name));
    let mut openssl = Command::new("openssl");
    openssl
        .args("req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1".split(' '));
    let made = openssl.arg("-keyout").arg(&key).arg("-out").arg(&certificate).output().expect("openssl runs");
    assert!(made.status.success(), "{made:?}");
    fs::write(&both, [&key, &certificate].map(|file| fs::read(file).expect("a PEM file")).concat())
        .expect("a key store");
    fs::write(&password_file, format!("{password}\r\n")).expect("a password file");

    let (plain, controller) = (broker.port, broker.controller_port);
    broker.command.env("KAFKA_SCRAM_USER", "app").env("KAFKA_SCRAM_PASSWORD", &password).args([
        &format!("listeners=PLAINTEXT://127.0.0.1:{plain},CONTROLLER://127.0.0.1:{controller},SASL_SSL://127.0.0.1:{port}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms=SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        "ssl.keystore.type=PEM",
        &format!("ssl.keystore.location={}", both.display()),
    ]);
    broker.start().await;
    // What the manual lists. The producers of `lone.` and `blind.` have no consumer's rights, and the second cannot read.
    for (prefix, reads) in [("shop.", true), ("lone.", true), ("blind.", false)] {
        broker.allow("app", Resource::Topic, prefix, &[Write, Describe, DescribeConfigs, Create]);
        broker.allow("app", Resource::Topic, prefix, if reads { &[Read] } else { &[] });
        broker.allow("app", Resource::TransactionalId, &format!("{prefix}rowtide."), &[Write, Describe]);
    }
    broker.allow("app", Resource::Group, "shop.", &[Read, Describe]);
    create_items(&world, 20).await;

    let trust = format!("ssl.ca.location={}", certificate.display());
    let url = format!("kafka://app:{password}@127.0.0.1:{port}/shop?{trust}");
    let by_file = format!("kafka://app@127.0.0.1:{port}/shop?{trust}&password_file={}", password_file.display());
    let by_properties = format!(
        "kafka://127.0.0.1:{port}/shop?{trust}&security.protocol=SASL_SSL&sasl.mechanism=SCRAM-SHA-512&sasl.username=app&sasl.password={password}"
    );
    world.rowtide("sync --once --log-level debug").target(&url).run().await.succeeds().never_mentions(&password);
    let consumer = world.rowtide("sync --log-level debug").source(by_file).spawn();
    world.wait_equal("items").await;
    consumer.stop().await.succeeds().never_mentions(&password);
    for command in ["init --print", "check --log-level debug"] {
        world.rowtide(command).source(&by_properties).run().await.succeeds().never_mentions(&password);
    }

    for prefix in ["lone", "blind"] {
        let producer = |command| {
            world
                .rowtide(&format!("{command} --state sqlite:{prefix}"))
                .target(url.replace("/shop?", &format!("/{prefix}?")))
        };
        for command in ["sync --once", "check", "verify"] {
            producer(command).run().await.succeeds();
        }
    }

    let refused = async |url: String, words| {
        world
            .rowtide("sync --log-level debug")
            .source(url)
            .run()
            .await
            .exits_with(2)
            .logs(words)
            .never_mentions(&password);
    };
    tokio::join!(
        refused(url.replace(&password, &format!("{password}x")), "Check the user, the password"),
        refused(url.replace(&trust, ""), "ssl.ca.location"),
        refused(url.replace(&certificate.display().to_string(), "missing.pem"), "ssl.ca.location"),
    );
}
