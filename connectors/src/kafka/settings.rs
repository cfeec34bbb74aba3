//! What a `kafka://` URL says.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rowtide_pipeline::{Error, Result};
use rowtide_schemas::Format;

use crate::Address;
use crate::names::shortened;

/// Properties that a URL may not override, because the delivery guarantee depends on them.
const FIXED: [&str; 9] = [
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "transactional.id",
    "isolation.level",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.partition.eof",
    "allow.auto.create.topics",
];
/// The settings of a topic that say whether an acknowledged message outlasts a broker.
pub(super) const DURABILITY: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];
const LONGEST_PREFIX: usize = 100;
const LONGEST_TOPIC: usize = 240;

pub(super) struct Settings {
    pub address: Address,
    pub prefix: String,
    pub format: Format,
    pub partitions: i32,
    /// `-1` is the broker's default.
    pub replication: i32,
    pub group: Option<String>,
    /// For topics that rowtide creates.
    pub topic_config: Vec<(String, String)>,
    properties: Vec<(String, String)>,
}

fn is_topic_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

impl Settings {
    pub fn new(address: &Address) -> Result<Self> {
        let invalid = |why: String, next_step: &str| Error::usage(format!("the {} URL {why}", address.role), next_step);
        let prefix = address
            .database()
            .filter(|prefix| prefix.len() <= LONGEST_PREFIX && prefix.chars().all(is_topic_character));
        let prefix = prefix.ok_or_else(|| {
            invalid(
                "has no usable topic prefix".into(),
                "End it with one of letters, digits, `.`, `_` and `-`, as in kafka://host:9092/shop",
            )
        })?;
        let mut settings = Self {
            address: address.clone(),
            prefix,
            format: Format::Binary,
            partitions: 4,
            replication: -1,
            group: None,
            topic_config: Vec::new(),
            properties: Vec::new(),
        };
        for (name, value) in address.url.query_pairs() {
            let (name, value) = (name.to_lowercase(), value.into_owned());
            let count = || {
                value
                    .parse()
                    .ok()
                    .filter(|count| (1..=10_000).contains(count))
                    .ok_or_else(|| invalid(format!("has {name}={value}"), "Give a number from 1 to 10000"))
            };
            match (name.as_str(), name.strip_prefix("topic-config.")) {
                ("format", _) if value.eq_ignore_ascii_case("json") => settings.format = Format::Json,
                ("format", _) if value.eq_ignore_ascii_case("binary") => settings.format = Format::Binary,
                ("format", _) => {
                    return Err(invalid(format!("has the unknown format {value:?}"), "Use binary or json"));
                }
                ("partitions", _) => settings.partitions = count()?,
                ("replication", _) => settings.replication = count()?,
                ("group" | "group.id", _) => settings.group = Some(value),
                ("password" | "password_file", _) => {}
                (_, Some(name)) => settings.topic_config.push((name.to_owned(), value)),
                _ if FIXED.contains(&name.trim_start_matches("topic.")) => {
                    return Err(invalid(
                        format!("sets {name}, which rowtide must choose to lose nothing"),
                        "Remove it",
                    ));
                }
                _ => settings.properties.push((name, value)),
            }
        }
        match settings.client(&[])?.create_native_config() {
            // Never the value, which may be a secret.
            Err(KafkaError::ClientConfig(_, _, name, _)) => Err(invalid(
                format!("has the parameter {name:?}, which is unknown or has an invalid value"),
                "Use format, partitions, replication, group, topic-config.NAME, password_file, \
                 or one of librdkafka's properties",
            )),
            _ => Ok(settings),
        }
    }

    /// `defaults`, overridden by the URL's properties. The password file is read again each time.
    pub fn client(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.broker());
        let usual = [
            ("client.id", "rowtide"),
            ("allow.auto.create.topics", "false"),
            ("socket.nagle.disable", "true"),
            ("socket.keepalive.enable", "true"),
            // The driver waits half of this between two connections, also at each client's start.
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "1000"),
            ("enable.metrics.push", "false"),
        ];
        for (name, value) in usual.iter().chain(defaults) {
            config.set(*name, *value);
        }
        if let Some(user) = self.address.user() {
            config
                .set("security.protocol", "sasl_ssl")
                .set("sasl.mechanisms", "SCRAM-SHA-512")
                .set("sasl.username", user);
        }
        if let Some(password) = self.address.password()? {
            config.set("sasl.password", password);
        }
        for (name, value) in &self.properties {
            // Two names for one property would be applied in any order.
            let name = match name.as_str() {
                "sasl.mechanism" => "sasl.mechanisms",
                "compression.type" => "compression.codec",
                "fetch.message.max.bytes" => "max.partition.fetch.bytes",
                "metadata.broker.list" => "bootstrap.servers",
                "queue.buffering.max.ms" => "linger.ms",
                name => name,
            };
            config.set(name, value);
        }
        Ok(config)
    }

    pub fn broker(&self) -> String {
        let url = &self.address.url;
        format!("{}:{}", url.host_str().unwrap_or("localhost"), url.port().unwrap_or(9092))
    }

    /// Whether the broker, and not the members, runs a group (`group.protocol=consumer`).
    pub fn broker_runs_groups(&self) -> bool {
        let protocol = self.properties.iter().rfind(|(name, _)| name == "group.protocol");
        protocol.is_some_and(|(_, protocol)| protocol.eq_ignore_ascii_case("consumer"))
    }

    /// The topic of shapes is as durable as the tables' topics, and takes none of their other settings.
    pub fn shapes_config(&self) -> Vec<(String, String)> {
        self.topic_config.iter().filter(|(name, _)| DURABILITY.contains(&name.as_str())).cloned().collect()
    }

    pub fn shapes_topic(&self) -> String {
        format!("{}._rowtide_shapes", self.prefix)
    }

    /// Other characters than a topic may have are spelt by their numbers.
    pub fn topic(&self, table: &str) -> String {
        let spelt =
            table.chars().map(|c| if is_topic_character(c) { c.into() } else { format!("_u{:04x}", u32::from(c)) });
        shortened(format!("{}.{}", self.prefix, spelt.collect::<String>()), |name| name.len() <= LONGEST_TOPIC)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_table_has_a_legal_topic_of_its_own_under_the_prefix(table in r"[a._/*^ \x00é🌊]{0,90}") {
            let settings = Settings::new(&Address::parse("target", "kafka://127.0.0.1/shop").unwrap()).unwrap();
            let topic = settings.topic(&table);
            prop_assert!(topic.starts_with("shop.") && topic.len() <= 249);
            prop_assert!(topic.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)));
            prop_assert_ne!(topic, settings.topic(&format!("{table}é")));
        }
    }
}
