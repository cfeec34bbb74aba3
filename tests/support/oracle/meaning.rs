//! One spelling for each value. Text that isn't what its type promises is kept as it is, and so differs.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};

use super::{array, kind::Kind};

pub fn of_postgres(kind: &Kind, text: &str) -> String {
    match kind {
        Kind::Boolean => u8::from(text == "t").to_string(),
        Kind::Real => double(&f64::from(text.parse::<f32>().expect("a real")).to_string()),
        Kind::Instant => clock(text.strip_suffix("+00").unwrap_or(text)),
        Kind::Array { .. } => of_either(kind, &as_json(kind, text)),
        _ => of_either(kind, text),
    }
}

pub fn of_mysql(kind: &Kind, bytes: &[u8]) -> String {
    match (kind, str::from_utf8(bytes)) {
        (Kind::Bytes, _) => bytes.iter().fold(r"\x".to_owned(), |hex, byte| hex + &format!("{byte:02x}")),
        (_, Ok(text)) => of_either(kind, text),
        // PostgreSQL's text never holds a NUL, so this equals nothing.
        (_, Err(_)) => format!("\0{}", bytes.escape_ascii()),
    }
}

/// An array stays in PostgreSQL's own syntax.
pub fn of_sqlite(kind: &Kind, text: &str) -> String {
    if matches!(kind, Kind::Array { .. }) { of_postgres(kind, text) } else { of_either(kind, text) }
}

/// An array that is given as a JSON list of its elements' texts, as ClickHouse prints those.
pub fn of_elements(array: &Kind, element: &Kind, list: &str) -> String {
    let as_postgres_prints = |text: String| match (element, text.as_str()) {
        (Kind::Boolean, flag) => if flag == "1" { "t" } else { "f" }.into(),
        (Kind::Clock, _) => clock(&text),
        (Kind::Instant, _) => clock(&text) + "+00",
        (Kind::Double, "nan" | "inf" | "-inf") => text.replace("nan", "NaN").replace("inf", "Infinity"),
        _ => text,
    };
    let texts: Vec<Option<String>> = serde_json::from_str(list).expect("a list of texts");
    let item = |text: Option<String>| text.map_or("null".into(), |text| as_json(element, &as_postgres_prints(text)));
    of_either(array, &format!("[{}]", texts.into_iter().map(item).collect::<Vec<_>>().join(",")))
}

fn of_either(kind: &Kind, text: &str) -> String {
    match kind {
        Kind::Decimal | Kind::Money => decimal(text),
        Kind::Real | Kind::Double => double(text),
        Kind::Clock | Kind::Instant => clock(text),
        // The servers may print one double with different digits.
        Kind::Array { element, .. } if matches!(**element, Kind::Real | Kind::Double) => json(text, double),
        Kind::Json | Kind::Array { .. } => json(text, decimal),
        Kind::Bits => format!("b{}", text.trim_start_matches('0')),
        Kind::Boolean | Kind::Bytes | Kind::RealElement | Kind::Text => text.to_owned(),
    }
}

/// The JSON that an array, or one of its elements, should become.
fn as_json(kind: &Kind, text: &str) -> String {
    match kind {
        Kind::Array { element, delimiter } => array::to_json(text, *delimiter, |text| as_json(element, text)),
        Kind::Boolean => (text == "t").to_string(),
        Kind::Decimal | Kind::Real | Kind::Double | Kind::Json => text.to_owned(),
        Kind::RealElement => f64::from(text.parse::<f32>().expect("a real")).to_string(),
        _ => Value::from(text).to_string(),
    }
}

/// Works on the digits, so that no precision is lost.
fn decimal(text: &str) -> String {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    let (true, Ok(exponent)) = (is_number, exponent.parse::<i32>()) else {
        return text.to_owned();
    };

    let trailing_zeros = digits.len() - digits.trim_end_matches('0').len();
    let exponent = i64::from(exponent) + trailing_zeros as i64 - fraction.len() as i64;
    match (digits.trim_matches('0'), exponent) {
        ("", _) => "0".to_owned(),
        // Keys show in differences, where tests expect 100 rather than 1e2.
        (digits, 0..=20) => format!("{sign}{digits}{}", "0".repeat(exponent as usize)),
        (digits, _) => format!("{sign}{digits}e{exponent}"),
    }
}

fn double(text: &str) -> String {
    // Adding zero turns -0 into 0, which it equals.
    text.parse::<f64>().map_or_else(|_| text.to_owned(), |number| format!("{:?}", number + 0.0))
}

fn clock(text: &str) -> String {
    let trimmed = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    trimmed.to_owned()
}

/// Numbers stay text until `number` sees them: parsing them as doubles would hide lost digits.
fn json(text: &str, number: fn(&str) -> String) -> String {
    let text = text.trim();
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        let items: Vec<_> = items.iter().map(|item| json(item.get(), number)).collect();
        format!("[{}]", items.join(","))
    } else if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        let member =
            |(name, value): (String, &RawValue)| format!("{}:{}", Value::from(name), json(value.get(), number));
        format!("{{{}}}", members.into_iter().map(member).collect::<Vec<_>>().join(","))
    } else if let Ok(string) = serde_json::from_str::<String>(text) {
        Value::from(string).to_string()
    } else {
        number(text)
    }
}
