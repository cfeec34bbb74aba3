//! The keywords and lengths of time that settings take, read alike from flags and from the file.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// An enum that is read from a word in any letter case.
macro_rules! keywords {
    ($name:ident { $($variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().replace('_', "-").as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($word),*].join(", "))),
                }
            }
        }

        from_string!($name, { "type": "string", "enum": [$($word),*] });
    };
}

/// Reads the type from a string, which `$schema` describes to editors.
macro_rules! from_string {
    ($name:ident, $schema:tt) => {
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

keywords!(Indexes { SourceConnector = "source", None = "none", });
keywords!(Capture { Auto = "auto", Cursor = "cursor", Xmin = "xmin", Compare = "compare", Log = "log", });
keywords!(Deletes { Sweep = "sweep", Off = "off", });
keywords!(OnError { Park = "park", Stop = "stop", });
keywords!(Misfit { Park = "park", Null = "null", Clamp = "clamp", });
keywords!(Mask { Hash = "hash", Null = "null", Redact = "redact", None = "none", });
keywords!(Schemas { Flatten = "flatten", Keep = "keep", Prefix = "prefix", });
keywords!(CastSet { Django = "django", Rails = "rails", Pgloader = "pgloader", });
keywords!(ZeroDates { Park = "park", Null = "null", });
keywords!(Paging { Keyset = "keyset", TimeWindow = "time-window", Stream = "stream", });
// An offset's fingerprint stores these variants' names, so they must stay.
keywords!(CursorUnit { Seconds = "seconds", Milliseconds = "milliseconds", Microseconds = "microseconds", });

/// A length of time with its unit, such as `200ms`, `1h 30m` or `7 days`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Interval(pub Duration);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelt = text.trim().to_lowercase();
        if spelt == "0" {
            return Ok(Self(Duration::ZERO));
        }
        let span = spelt.parse::<Span>().ok();
        let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let duration = signed.and_then(|signed| signed.try_into().ok());
        duration.map(Self).ok_or_else(|| {
            format!("{text:?} is not a length of time. Give a number and a unit, such as 200ms, 5s, 10m, 1h or 7d")
        })
    }
}

/// An [`Interval`], or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Every(pub Option<Duration>);

impl FromStr for Every {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        text.parse().map(|Interval(duration)| Self(Some(duration))).map_err(|why| format!("{why}, or off"))
    }
}

from_string!(Interval, { "type": "string", "examples": ["200ms", "1h 30m"] });
from_string!(Every, { "type": "string", "examples": ["1h", "off"] });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_read_as_people_type_them() {
        for (text, millis) in [("200ms", 200), ("1.5s", 1_500), (" 2 Minutes", 120_000), ("1d", 86_400_000), ("0", 0)] {
            assert_eq!(text.parse(), Ok(Interval(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn intervals_without_one_meaning_are_refused() {
        for text in ["5", "-1s", "1 month", "soon", ""] {
            assert!(text.parse::<Interval>().is_err(), "{text}");
        }
    }
}
