//! Values with limits, checked alike in flags and in the file.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use rowtide_connectors::LEAST_CONNECTIONS;
use rowtide_pipeline::{Interval, Load};
use schemars::JsonSchema;
use serde::Deserialize;

pub type Workers = Count<256>;
pub type BatchRows = Count<1_000_000>;
pub type RowsPerSecond = Count<1_000_000_000>;
pub type Connections = Count<10_000, LEAST_CONNECTIONS>;
pub type Threshold = Count<1_000_000, 0>;
pub type BatchTime = AtLeast<10>;
pub type StatementTimeout = AtLeast<100>;
pub type Poll = AtLeast<1>;
pub type Lease = AtLeast<1_000>;

/// A whole number from `LEAST` to `MOST`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "NumberOrText")]
#[schemars(extend("minimum" = LEAST, "maximum" = MOST))]
pub struct Count<const MOST: u32, const LEAST: u32 = 1>(pub u32);

/// Text too, so that `${VAR}` can give a number.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number")]
enum NumberOrText {
    Number(i64),
    Text(String),
}

impl NumberOrText {
    fn into_text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }
}

/// Text that no message may quote, as the parser would quote a value of another type.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Secret(pub String);

impl TryFrom<toml::Value> for Secret {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.as_str().map(|text| Self(text.to_owned())).ok_or("expected text in quotes")
    }
}

impl<const MOST: u32, const LEAST: u32> FromStr for Count<MOST, LEAST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().replace('_', "").parse().ok().filter(|count| (LEAST..=MOST).contains(count));
        count.map(Self).ok_or_else(|| format!("expected a whole number from {LEAST} to {MOST}, in plain digits"))
    }
}

impl<const MOST: u32, const LEAST: u32> TryFrom<NumberOrText> for Count<MOST, LEAST> {
    type Error = String;

    fn try_from(value: NumberOrText) -> Result<Self, String> {
        value.into_text().parse()
    }
}

/// A number of bytes, with or without a unit.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "NumberOrText")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().replace('_', "").parse::<bytesize::ByteSize>().ok().filter(|size| size.0 >= 1_000);
        size.map(|size| Self(size.0))
            .ok_or_else(|| "expected a size of 1kB or more, such as 500kB, 20MB or 1GiB".into())
    }
}

impl TryFrom<NumberOrText> for Size {
    type Error = String;

    fn try_from(value: NumberOrText) -> Result<Self, String> {
        value.into_text().parse()
    }
}

/// A size from 1MiB to 256MiB.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "NumberOrText")]
pub struct RowSize(pub u64);

impl FromStr for RowSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // 1MB is allowed too, as people write it for 1MiB.
        let size = text.parse::<Size>().ok().filter(|size| (1_000_000..=Load::LARGEST_ROW).contains(&size.0));
        size.map(|size| Self(size.0)).ok_or_else(|| "expected a size from 1MiB to 256MiB".into())
    }
}

impl TryFrom<NumberOrText> for RowSize {
    type Error = String;

    fn try_from(value: NumberOrText) -> Result<Self, String> {
        value.into_text().parse()
    }
}

/// A length of time of `MILLIS` milliseconds or more.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct AtLeast<const MILLIS: u64>(pub Duration);

impl<const MILLIS: u64> FromStr for AtLeast<MILLIS> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (Interval(duration), least) = (text.parse()?, Duration::from_millis(MILLIS));
        if duration >= least { Ok(Self(duration)) } else { Err(format!("expected at least {least:?}")) }
    }
}

impl<const MILLIS: u64> TryFrom<String> for AtLeast<MILLIS> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A percentage, from 0.1% to 100%.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    /// A bare number is refused, as 0.5 could mean a half or half a percent.
    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let share = percent.filter(|percent| (0.1..=100.0).contains(percent)).map(|percent| Self(percent / 100.0));
        share.ok_or_else(|| "expected a percentage from 0.1% to 100%, with its sign, such as 5%".into())
    }
}

impl TryFrom<toml::Value> for Share {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().unwrap_or_default().parse()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct PipelineName(pub String);

impl FromStr for PipelineName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LONGEST: usize = 64;
        let name = text.trim();
        if (1..=LONGEST).contains(&name.chars().count()) && !name.contains(char::is_control) && !name.contains("://") {
            return Ok(Self(name.to_owned()));
        }
        Err(format!("a pipeline's name has 1 to {LONGEST} printable characters, and is no URL"))
    }
}

impl TryFrom<String> for PipelineName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// `HOST:PORT`, or a bare port on loopback.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "NumberOrText")]
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let on_loopback =
            text.trim().trim_start_matches(':').parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
        let address = on_loopback.or_else(|| text.trim().to_socket_addrs().ok()?.next());
        address.map(Self).ok_or_else(|| "expected a port, such as 9187, or an address, such as 0.0.0.0:9187".into())
    }
}

impl TryFrom<toml::Value> for ListenAddress {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}
