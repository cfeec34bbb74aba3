//! Server URLs. No message made here holds a password, or any text that might be part of one.

use std::fmt;

use percent_encoding::percent_decode_str;
use rowtide_pipeline::{Error, Result};
use url::Url;

use crate::clickhouse;
use crate::servers::{Place, SERVERS, Server};

#[derive(Clone, Copy)]
pub(crate) enum Scheme {
    Sql(&'static Server),
    ClickHouse,
    Kafka,
}

#[derive(Clone)]
pub struct Address {
    pub(crate) scheme: Scheme,
    /// Which of the pipeline's servers this is: `source`, `target` or `state`.
    pub(crate) role: &'static str,
    pub(crate) url: Url,
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        (self.role, &self.url) == (other.role, &other.url)
    }
}

impl Address {
    pub fn parse(role: &'static str, text: &str) -> Result<Self> {
        let form = if text.trim().to_lowercase().starts_with("kafka:") {
            "kafka://user:password@host:9092/prefix, or with ?bootstrap.servers=a:9092,b:9092 for several brokers"
        } else if text.trim().to_lowercase().starts_with("clickhouse") {
            "clickhouse://user:password@host:8123/database, or clickhouses:// for TLS"
        } else {
            "postgres://user:password@host:5432/database or mysql://user:password@host:3306/database"
        };
        let malformed = |why: &dyn fmt::Display| {
            Error::usage(
                format!("the {role} URL is not valid: {why}"),
                format!("Write it as {form}, with any of / ? # @ in the password percent-encoded"),
            )
        };
        let url = Url::parse(text.trim()).map_err(|why| malformed(&why))?;
        let scheme = match SERVERS.iter().find(|server| server.schemes.contains(&url.scheme())) {
            Some(server) if server.place == Place::File => return Ok(Self { scheme: Scheme::Sql(server), role, url }),
            Some(server) => Scheme::Sql(server),
            None if url.scheme() == "kafka" => Scheme::Kafka,
            None if clickhouse::SCHEMES.contains(&url.scheme()) => Scheme::ClickHouse,
            None => {
                let known: Vec<_> =
                    SERVERS.iter().flat_map(|server| server.schemes).chain(clickhouse::SCHEMES).copied().collect();
                return Err(malformed(&format!("its scheme is none of {} and kafka", known.join(", "))));
            }
        };
        // A password with a bare `/`, `?` or `#` spills into the parts that are printed.
        let in_parameter = url.query().unwrap_or_default().split('&').any(holds_a_host);
        if url.cannot_be_a_base() || url.path().contains('@') || in_parameter || url.fragment().is_some() {
            return Err(malformed(&"it has a stray `@` or `#`, or lacks `//`"));
        }
        Ok(Self { scheme, role, url })
    }

    /// The same place, for a pipeline in which it has another part.
    pub fn in_role(&self, role: &'static str) -> Self {
        Self { role, ..self.clone() }
    }

    /// Whether one driver serves both.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self.scheme, other.scheme) {
            (Scheme::Sql(own), Scheme::Sql(other)) => own.name == other.name,
            (Scheme::ClickHouse, Scheme::ClickHouse) | (Scheme::Kafka, Scheme::Kafka) => true,
            _ => false,
        }
    }

    pub fn is_kafka(&self) -> bool {
        matches!(self.scheme, Scheme::Kafka)
    }

    pub fn is_clickhouse(&self) -> bool {
        matches!(self.scheme, Scheme::ClickHouse)
    }

    /// Whether this is a database that rowtide can read tables from.
    pub fn is_readable_database(&self) -> bool {
        matches!(self.scheme, Scheme::Sql(server) if server.source.is_ok())
    }

    /// The file of `sqlite:FILE` or `sqlite://FILE`.
    pub(crate) fn file(&self) -> String {
        decoded(&[self.url.host_str().unwrap_or_default(), self.url.path()].concat())
    }

    pub(crate) fn user(&self) -> Option<String> {
        Some(decoded(self.url.username())).filter(|user| !user.is_empty())
    }

    pub(crate) fn database(&self) -> Option<String> {
        Some(decoded(self.url.path().trim_matches('/'))).filter(|database| !database.is_empty())
    }

    /// The database's name, with only the characters that are safe in a file's name and in a URL.
    pub fn database_in_file_name(&self) -> String {
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let safe = |byte: u8| if is_safe(byte) { char::from(byte).into() } else { format!("-{byte:02x}") };
        self.database().unwrap_or_else(|| "default".into()).bytes().map(safe).collect()
    }

    /// The password in the URL, or else in the file that `password_file` names, or else in the role's variable.
    /// Asked for each new connection, so that a file can be rotated.
    pub(crate) fn password(&self) -> Result<Option<String>> {
        if let Some(password) = self.url.password().map(decoded).or_else(|| self.parameter(&["password"])) {
            return Ok(Some(password));
        }
        let Some(path) = self.parameter(&["password_file"]) else {
            return Ok(std::env::var(format!("ROWTIDE_{}_PASSWORD", self.role.to_uppercase())).ok());
        };
        let text = std::fs::read_to_string(&path).map_err(|why| {
            Error::usage(
                format!("cannot read the {} password file {path:?}: {why}", self.role),
                "Check its path and permissions",
            )
        })?;
        Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()))
    }

    /// The last value given under any of `names`, which match whatever their case and separators.
    pub(crate) fn parameter(&self, names: &[&str]) -> Option<String> {
        let pairs = self.url.query_pairs().filter(|(name, _)| names.iter().any(|known| same_name(known, name)));
        pairs.last().map(|(_, value)| value.into_owned())
    }

    /// A misspelt TLS parameter must not quietly weaken the connection.
    pub(crate) fn refuse_parameters_other_than(&self, known: &[&str]) -> Result<()> {
        let is_known =
            |name: &str| known.iter().chain(&["password", "password_file"]).any(|known| same_name(known, name));
        match self.url.query_pairs().find(|(name, _)| !is_known(name)) {
            None => Ok(()),
            Some((name, _)) => Err(Error::usage(
                format!("the {} URL has the unknown parameter {name:?}", self.role),
                format!("Use one of: {}, password_file", known.join(", ")),
            )),
        }
    }

    /// The URL as it was given, but for its password.
    pub fn without_password(&self) -> String {
        let mut url = self.url.clone();
        url.set_password(None).ok();
        let kept: Vec<_> = self.url.query_pairs().filter(|(name, _)| !is_secret(name)).collect();
        url.set_query(None);
        if !kept.is_empty() {
            url.query_pairs_mut().extend_pairs(kept);
        }
        url.into()
    }

    pub fn has_password(&self) -> bool {
        self.url.password().is_some() || self.url.query_pairs().any(|(name, _)| is_secret(name.as_ref()))
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Whether a raw `name=value` looks like the end of a password and the `@host/database` after it.
fn holds_a_host(parameter: &str) -> bool {
    let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
    let is_path_or_secret =
        ["password", "ssl", "sasl", "socket", "host"].iter().any(|start| name.to_lowercase().starts_with(start));
    name.contains('@') || !is_path_or_secret && value.split_once('@').is_some_and(|(_, rest)| rest.contains('/'))
}

/// Whether a parameter holds a password or a key.
fn is_secret(name: &str) -> bool {
    ["password", "secret", "key.pem", "passphrase"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

fn same_name(left: &str, right: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    letters(left) == letters(right)
}

/// Such as `the source (db:5432/shop)`.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.url.port().map(|port| format!(":{port}")).unwrap_or_default();
        write!(f, "the {} ({}{port}{})", self.role, self.url.host_str().unwrap_or_default(), self.url.path())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_spelling_of_a_url_shows_its_password() {
        for text in [
            "postgres://app:s3cret@db/shop?sslmode=require",
            "postgres://app@db/shop?password=s3cret",
            "postgres://app:12/s3cret@db/shop",
            "postgres://app:12?s3cret@db/shop",
            "postgres://app:12?s3cret=x@db/shop",
            "postgres://app:12#s3cret@db/shop",
            "mysql://app:s3cret@db:port/shop",
            "s3cret:s3cret@db/shop",
            "mysql:app:s3cret",
        ] {
            let shown = match Address::parse("source", text) {
                Ok(address) => format!("{address} {}", address.without_password()),
                Err(error) => error.to_string(),
            };
            assert!(!shown.contains("s3cret"), "{shown}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_password_typed_without_encoding_is_never_shown(password in r"(s3cret|12|[/?#@&=:%\\ é]){1,6}") {
            let shown = match Address::parse("source", &format!("mysql://app:{password}@db/shop")) {
                Ok(address) => format!("{address} {} {:?}", address.without_password(), address.refuse_parameters_other_than(&[])),
                Err(error) => error.to_string(),
            };
            prop_assert!(!shown.contains("s3cret"), "{shown}");
        }

        #[test]
        fn encoded_parts_come_back(user in ".{1,8}", password in ".{1,8}", database in "[^/.]{1,8}") {
            let encoded = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
            let text = format!("postgres://{}:{}@db/{}", encoded(&user), encoded(&password), encoded(&database));
            let address = Address::parse("source", &text).unwrap();
            prop_assert_eq!((address.user(), address.password().unwrap(), address.database()), (Some(user), Some(password), Some(database)));
        }
    }
}
