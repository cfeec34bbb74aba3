//! Reading PostgreSQL's array syntax, and converting it to JSON arrays and back.

use rowtide_schemas::{Kind, Number};
use serde_json::value::RawValue;

use super::{json, shown};

#[derive(Debug, PartialEq)]
pub(crate) enum Token {
    Open,
    Close,
    Delimiter,
    Null,
    Element(String),
}

pub(crate) fn tokens(array: &str, delimiter: char) -> impl Iterator<Item = Token> {
    let mut chars = array.chars().peekable();
    std::iter::from_fn(move || {
        let mut text = String::new();
        Some(match chars.next()? {
            '{' => Token::Open,
            '}' => Token::Close,
            first if first == delimiter => Token::Delimiter,
            '"' => {
                while let Some(next) = chars.next().filter(|next| *next != '"') {
                    text.extend(if next == '\\' { chars.next() } else { Some(next) });
                }
                Token::Element(text)
            }
            first => {
                text.push(first);
                text.extend(std::iter::from_fn(|| chars.next_if(|next| *next != delimiter && *next != '}')));
                if text == "NULL" { Token::Null } else { Token::Element(text) }
            }
        })
    })
}

/// Numbers, booleans and JSON elements stay what they are; all others become strings.
pub(super) fn to_json(array: &str, element: &Kind, delimiter: char) -> Result<String, String> {
    if !array.starts_with('{') {
        return Err("the array does not start at index 1, which JSON cannot say".into());
    }
    let mut json = String::with_capacity(array.len() + array.len() / 2);
    for token in tokens(array, delimiter) {
        match token {
            Token::Open => json.push('['),
            Token::Close => json.push(']'),
            Token::Delimiter => json.push_str(", "),
            Token::Null => json.push_str("null"),
            Token::Element(text) => json.push_str(&element_json(&text, element)?),
        }
    }
    Ok(json)
}

fn element_json(text: &str, kind: &Kind) -> Result<String, String> {
    match kind {
        Kind::Bool => Ok((text == "t").to_string()),
        Kind::Int { .. } | Kind::Decimal(_) | Kind::Float32 | Kind::Float64 => match Number::parse(text) {
            Some(_) => Ok(text.to_owned()),
            None => Err(format!("the array holds {}, which is no JSON number", shown(text))),
        },
        Kind::Json { .. } if text.trim() == "null" => {
            Err("the array holds a JSON null, which would look like a NULL element".into())
        }
        Kind::Json { .. } => Ok(text.to_owned()),
        _ => Ok(serde_json::Value::from(text).to_string()),
    }
}

pub(super) fn from_json(json: &str, element: &Kind, delimiter: char) -> Result<String, String> {
    const MOST_DIMENSIONS: usize = 6;
    nested(json, if matches!(element, Kind::Json { .. }) { 1 } else { MOST_DIMENSIONS }, element, delimiter)
}

fn nested(json: &str, dimensions: usize, element: &Kind, delimiter: char) -> Result<String, String> {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let item = |item: &&RawValue| match item.get() {
        "null" => Ok("NULL".to_owned()),
        list if list.starts_with('[') && dimensions > 1 => nested(list, dimensions - 1, element, delimiter),
        text if text.starts_with('"') && !matches!(element, Kind::Json { .. }) => {
            Ok(quoted(&json::read::<String>(text)?))
        }
        other => Ok(quoted(other)),
    };
    let items: Result<Vec<_>, String> = json::read::<Vec<&RawValue>>(json)?.iter().map(item).collect();
    Ok(format!("{{{}}}", items?.join(&delimiter.to_string())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: Kind = Kind::Text { length: None, padded: false };

    #[test]
    fn null_its_name_and_nothing_stay_apart() {
        assert_eq!(
            to_json(r#"{"x,y",NULL,"NULL","","a\\\"b",é}"#, &TEXT, ',').unwrap(),
            r#"["x,y", null, "NULL", "", "a\\\"b", "é"]"#
        );
        assert_eq!(
            to_json("{{1,2},{3,NULL}}", &Kind::Int { bits: 32, unsigned: false }, ',').unwrap(),
            "[[1, 2], [3, null]]"
        );
        assert_eq!(
            to_json("{(1,1),(0,0);(2,2),(1,1)}", &Kind::Other, ';').unwrap(),
            r#"["(1,1),(0,0)", "(2,2),(1,1)"]"#
        );
    }

    #[test]
    fn what_json_cannot_say_is_refused() {
        assert!(to_json("[0:1]={a,b}", &TEXT, ',').is_err());
        assert!(to_json("{NaN}", &Kind::Float64, ',').is_err());
        assert!(to_json(r#"{"null"}"#, &Kind::Json { verbatim: false }, ',').is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_strings_come_back(items in prop::collection::vec(prop::option::of(r#"(NULL|[{}",\\ \né])*"#), 0..5)) {
            let array = from_json(&serde_json::to_string(&items).unwrap(), &TEXT, ',').unwrap();
            let back: Vec<Option<String>> = serde_json::from_str(&to_json(&array, &TEXT, ',').unwrap()).unwrap();
            prop_assert_eq!(back, items);
        }

        #[test]
        fn broken_syntax_neither_panics_nor_swells(text in r#"\{[{}",\\aé\x01]{0,30}"#) {
            prop_assert!(to_json(&text, &TEXT, ',').unwrap().len() <= 8 * text.len());
        }
    }
}
