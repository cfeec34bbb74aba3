//! Masked and excluded columns: what arrives in their place, and that nothing else ever does.

mod closed;
mod purge;
mod values;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use crate::support::World;

pub const KEY: &str = "a-long-secret-that-nobody-guesses";
/// Every value that must not arrive begins so.
pub const CLEAR: &str = "private-";

/// By OpenSSL, which shares nothing with rowtide's hashing.
pub fn hmac(key: &str, value: &str) -> String {
    let mut openssl = Command::new("openssl");
    openssl.args(["dgst", "-sha256", "-r", "-hmac", key]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut openssl = openssl.spawn().expect("openssl runs");
    openssl.stdin.take().expect("its input").write_all(value.as_bytes()).expect("the value is sent");
    String::from_utf8_lossy(&openssl.wait_with_output().expect("a digest").stdout)[..64].to_owned()
}

/// Whether `text` has `value`, as it is or in hexadecimal digits.
pub fn holds(text: &str, value: &str) -> bool {
    text.contains(value) || text.to_lowercase().contains(&hex::encode(value))
}

async fn create_users(world: &World) {
    let instant = world.source_flavor.instant(6);
    let sql = format!(
        "CREATE TABLE users (id int PRIMARY KEY, name varchar(40) NOT NULL, ssn varchar(40), city varchar(40),
             updated_at {instant} NOT NULL DEFAULT CURRENT_TIMESTAMP(6));
         INSERT INTO users (id, name, ssn, city) VALUES (1, 'private-é', 'private-1', 'Oslo'), (2, 'private-b', NULL, 'Rome')"
    );
    world.source.execute(&sql).await;
}

fn configure(world: &World, settings: &str) {
    world.config(&format!("mask_key = '{KEY}'\n{settings}"));
}

async fn assert_nothing_leaked(world: &World) {
    let target = world.target.dump().await;
    assert!(!holds(&target, CLEAR) && !holds(&target, KEY), "{target}");
}
