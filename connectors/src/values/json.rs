//! JSON that a server would change while parsing it.

use std::collections::BTreeMap;
use std::fmt;

use rowtide_schemas::Number;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Bounds the recursion. MySQL refuses more than 100 levels.
const MOST_LEVELS: usize = 256;

/// A document's meaning: its numbers exact, its spacing and its members' order gone.
#[derive(Debug, PartialEq)]
pub(super) enum Json {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    /// Fails on an object that repeats a name, of which servers keep only the last.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::of(read::<&RawValue>(text)?.get(), MOST_LEVELS)
    }

    fn of(text: &str, levels: usize) -> Result<Self, String> {
        let levels = levels.checked_sub(1).ok_or_else(|| format!("the JSON is more than {MOST_LEVELS} levels deep"))?;
        Ok(match text.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(text == "true"),
            Some(b'"') => Self::Text(read(text)?),
            Some(b'[') => {
                let items = read::<Vec<&RawValue>>(text)?;
                Self::List(items.iter().map(|item| Self::of(item.get(), levels)).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let mut members = BTreeMap::new();
                for (name, value) in read::<Members<'_>>(text)?.0 {
                    if members.insert(name, Self::of(value.get(), levels)?).is_some() {
                        return Err("an object in the JSON repeats a name".into());
                    }
                }
                Self::Object(members)
            }
            _ => Self::Number(Number::parse(text).ok_or("a number in the JSON is out of range")?),
        })
    }
}

pub(super) fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|why| format!("the text is not valid JSON ({why})"))
}

pub(super) fn means_the_same(left: &str, right: &str) -> bool {
    left == right || Json::parse(left).is_ok_and(|left| Json::parse(right) == Ok(left))
}

/// For arrays of floats, which two servers may print with different digits.
pub(super) fn has_the_same_floats(left: &str, right: &str) -> bool {
    const MARKS: [char; 3] = ['[', ']', ','];
    let floats = |text: &str| text.split(MARKS).map(|item| item.trim().parse::<f64>().ok()).collect::<Vec<_>>();
    left.matches(MARKS).eq(right.matches(MARKS)) && floats(left) == floats(right)
}

/// An object's members as they were written, repeated names included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spacing_order_and_spelling_do_not_change_a_document() {
        assert!(means_the_same(r#" {"b":[1.50,"\u00e9"],"a":null}"#, r#"{"a": null, "b": [15e-1, "é"]}"#));
        assert!(!means_the_same("9007199254740993", "9007199254740992"));
        assert!(!means_the_same(r#"{"a":1,"a":2}"#, r#"{"a":2}"#));
    }

    #[test]
    fn a_very_deep_document_is_refused_without_exhausting_the_stack() {
        assert!(Json::parse(&["[".repeat(20_000), "]".repeat(20_000)].concat()).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_valid_json_is_read_and_it_means_what_it_says(text in r#"(null|true|"a"|"a":|"\\ud800"|-?1(e9)?|[\[\]{},é" ]){0,5}"#) {
            let reference = serde_json::from_str::<serde_json::Value>(&text);
            prop_assert!(Json::parse(&text).is_err() || reference.is_ok());
            if let Ok(reference) = reference {
                prop_assert!(means_the_same(&text, &serde_json::to_string_pretty(&reference).unwrap()));
            }
        }
    }
}
