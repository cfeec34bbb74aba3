//! A row's identity, spelt the same whichever server it was read from.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Row, RowBuilder};

/// The key columns' values, each passed through [`Kind::key_form`](crate::Kind::key_form).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Part>", into = "Vec<Part>")]
pub struct Key(Row);

impl Key {
    pub fn new<P: AsRef<[u8]>>(parts: &[P]) -> Self {
        Self(Row::from_cells(parts.iter().map(|part| Some(part.as_ref()))))
    }

    /// The cells pushed into `builder` since it last finished.
    pub fn built(builder: &mut RowBuilder) -> Self {
        Self(builder.finish())
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.cells().map(Option::unwrap_or_default)
    }

    pub fn packed(&self) -> &[u8] {
        self.0.packed()
    }

    /// Reads back what [`packed`](Self::packed) gave.
    pub fn unpack(packed: Vec<u8>) -> Self {
        Self(Row::unpack(packed))
    }

    /// The fixed-size name under which tombstones and parked rows store this key.
    pub fn id(&self) -> String {
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(self.packed()))
    }

    /// A copy that does not keep its page's buffer alive.
    pub fn detached(&self) -> Self {
        Self(self.0.detached())
    }

    /// Each part as a person would type it; binary parts in hexadecimal.
    pub fn texts(&self) -> Vec<String> {
        let text = |part: &[u8]| match Part::from(part) {
            Part::Text(text) => text,
            Part::Binary { hex } => format!("\\x{}", hex::encode(hex)),
        };
        self.parts().map(text).collect()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |text: &String| {
            let plain = |c: char| c.is_alphanumeric() || "-_.:@".contains(c);
            if !text.is_empty() && text.chars().all(plain) { text.clone() } else { format!("{text:?}") }
        };
        write!(f, "({})", self.texts().iter().map(shown).collect::<Vec<_>>().join(", "))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Part {
    Text(String),
    Binary {
        #[serde(with = "hex")]
        hex: Vec<u8>,
    },
}

impl From<&[u8]> for Part {
    fn from(bytes: &[u8]) -> Self {
        match std::str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text.to_owned()),
            _ => Self::Binary { hex: bytes.to_vec() },
        }
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary { hex } => hex,
        }
    }
}

impl From<Vec<Part>> for Key {
    fn from(parts: Vec<Part>) -> Self {
        Self::new(&parts)
    }
}

impl From<Key> for Vec<Part> {
    fn from(key: Key) -> Self {
        key.parts().map(Part::from).collect()
    }
}

/// The keys above `after`, up to and including `through`, in one server's order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub through: Option<Key>,
}

impl KeyRange {
    /// The part of this range up to and including `key`.
    pub fn up_to(&self, key: &Key) -> Self {
        Self { after: self.after.clone(), through: Some(key.detached()) }
    }

    /// The part of this range above `key`.
    pub fn past(&self, key: &Key) -> Self {
        Self { after: Some(key.detached()), through: self.through.clone() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_and_binary_keys_survive_json() {
        let key = Key::new(&[&b"caf\xc3\xa9"[..], b"\xff\x00", b""]);
        let json = serde_json::to_string(&key).unwrap();
        assert_eq!(json, r#"["café",{"hex":"ff00"},""]"#);
        assert_eq!(serde_json::from_str::<Key>(&json).unwrap(), key);
    }

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(Key::new(&["ab", "c"]).id(), Key::new(&["a", "bc"]).id());
    }

    #[test]
    fn spaces_and_line_ends_show_when_printed() {
        assert_eq!(Key::new(&["7", "k ", "a\nb"]).to_string(), r#"(7, "k ", "a\nb")"#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_key_survives_packing_and_json(parts in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..4), 0..4)) {
            let key = Key::unpack(Key::new(&parts).packed().to_vec());
            prop_assert!(key.parts().eq(&parts));
            prop_assert!(!key.to_string().contains(char::is_control));
            prop_assert_eq!(serde_json::from_str::<Key>(&serde_json::to_string(&key).unwrap()).unwrap(), key);
        }
    }
}
