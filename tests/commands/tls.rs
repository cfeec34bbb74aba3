//! TLS to both servers. Their certificate names `127.0.0.1`, and not `localhost`.

use url::Url;

use super::{add_orders, assert_target_is_untouched};
use crate::support::{World, certificate_authority, on_both_targets};

on_both_targets!(rows_travel_over_verified_connections, a_certificate_that_cannot_be_trusted_is_refused);

const SOURCE_PARAMETERS: [&str; 3] = ["sslmode", "verify-full", "sslrootcert"];
const TARGET_PARAMETERS: [&str; 3] = ["ssl-mode", "VERIFY_IDENTITY", "ssl-ca"];

fn verifying(url: &Url, [mode, strictest, authority]: [&str; 3], knows_authority: bool) -> Url {
    let mut url = url.clone();
    url.query_pairs_mut().append_pair(mode, strictest);
    if knows_authority {
        url.query_pairs_mut().append_pair(authority, &certificate_authority());
    }
    url
}

async fn rows_travel_over_verified_connections(world: World) {
    add_orders(&world, 3).await;
    world.target.execute(&format!("ALTER USER {} REQUIRE SSL", world.name)).await;
    let source = verifying(&world.source_url, SOURCE_PARAMETERS, true);
    let sync =
        world.rowtide("sync").source(source).target(verifying(&world.target_url, TARGET_PARAMETERS, true)).spawn();
    world.target.wait_count("orders", 3).await;

    let sessions = format!(
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = '{}'",
        world.name
    );
    assert_eq!(world.source.value(&sessions).await, "t");
    sync.stop().await.succeeds();
}

async fn a_certificate_that_cannot_be_trusted_is_refused(world: World) {
    add_orders(&world, 3).await;
    let servers = [("source", &world.source_url, SOURCE_PARAMETERS), ("target", &world.target_url, TARGET_PARAMETERS)];
    for (role, url, parameters) in servers {
        let mut other_name = verifying(url, parameters, true);
        other_name.set_host(Some("localhost")).expect("a URL with a host");
        for url in [verifying(url, parameters, false), other_name] {
            let outcome = world.rowtide(&format!("sync --{role}")).arg(url.as_str()).run().await;
            outcome.exits_with(2).logs(&format!("the {role}")).logs("certificate");
        }
    }
    assert_target_is_untouched(&world).await;
}
