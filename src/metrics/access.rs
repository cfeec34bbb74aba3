//! Who may see rows' keys, and the reasons that quote data.

use std::net::IpAddr;

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, FORWARDED, HOST};
use axum::http::uri::Authority;
use subtle::ConstantTimeEq;

pub(super) struct Access {
    pub is_on_loopback: bool,
    pub token: Option<String>,
}

impl Access {
    pub fn trusts(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|header| header.as_bytes().strip_prefix(b"Bearer "));
        let has_token =
            self.token.as_ref().zip(given).is_some_and(|(token, given)| token.as_bytes().ct_eq(given).into());
        // A web page can have its own name resolve to loopback, and a proxy passes on requests from anywhere.
        let is_proxied = headers.contains_key(FORWARDED) || headers.contains_key("x-forwarded-for");
        has_token || self.is_on_loopback && !is_proxied && names_loopback(headers)
    }
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let Some(authority) = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trusts(is_on_loopback: bool, token: Option<&str>, headers: &[(&'static str, &str)]) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Access { is_on_loopback, token: token.map(str::to_owned) }.trusts(&headers)
    }

    #[test]
    fn off_loopback_only_the_token_counts() {
        let local = ("host", "localhost:9187");
        assert!(!trusts(false, None, &[local]) && !trusts(false, None, &[local, ("authorization", "Bearer ")]));
        assert!(!trusts(false, Some("right"), &[local, ("authorization", "Bearer righ")]));
        assert!(trusts(false, Some("right"), &[("host", "db.example"), ("authorization", "Bearer right")]));
    }

    #[test]
    fn on_loopback_the_host_must_be_its_own() {
        assert!(["localhost:1", "127.0.0.1:1", "[::1]:1"].iter().all(|host| trusts(true, None, &[("host", host)])));
        assert!(!["db.example", "localhost.example", "127.0.0.1.example"].iter().any(|host| trusts(
            true,
            None,
            &[("host", host)]
        )));
        assert!(!trusts(true, None, &[]) && !trusts(true, None, &[("host", "localhost"), ("x-forwarded-for", "::1")]));
    }
}
