//! Text and bytes that a column would cut, pad or refuse.

use rowtide_schemas::Kind;

use super::{Fit, Limits, TextLimits, Unfit, exact, shown};

pub(super) fn text<'a>(mut text: &'a str, kind: &Kind, limits: TextLimits, server: &Limits) -> Fit<'a> {
    if !server.nul_in_text && text.contains('\0') {
        return Err(Unfit::because("the text holds a NUL character"));
    }
    if limits.pads && text.ends_with(' ') {
        let fills_it = server.prints_padding && text.chars().count() as u64 == limits.chars;
        text = text.trim_end_matches(' ');
        if !fills_it && !matches!(kind, Kind::Text { padded: true, .. }) {
            return Err(Unfit::because("its trailing spaces would be lost").near(cut(text, limits)));
        }
    }
    if text.len() as u64 > limits.chars.min(limits.bytes) && cut(text, limits).len() < text.len() {
        let why = format!("the text is too long, with {} characters in {} bytes", text.chars().count(), text.len());
        return Err(Unfit::because(why).near(cut(text, limits)));
    }
    Ok(exact(text)?.doubted(!limits.unicode && !text.is_ascii()))
}

fn cut(text: &str, limits: TextLimits) -> &str {
    let text = &text[..text.floor_char_boundary(limits.bytes.try_into().unwrap_or(usize::MAX))];
    text.char_indices().nth(limits.chars.try_into().unwrap_or(usize::MAX)).map_or(text, |(end, _)| &text[..end])
}

pub(super) fn bytes(cell: &[u8], most: u64, fixed: bool) -> Fit<'_> {
    let unfit = |how| Unfit::because(format!("the value is too {how}, with {} bytes", cell.len()));
    match cell.len() as u64 {
        length if length > most => Err(unfit("long").near(&cell[..most as usize])),
        length if length < most && fixed => Err(unfit("short")),
        _ => exact(cell),
    }
}

pub(super) fn uuid(text: &str) -> Fit<'_> {
    match uuid_bytes(text) {
        Some(_) => exact(text),
        None => Err(Unfit::because(format!("{:?} is not a UUID in lower case", shown(text)))),
    }
}

/// Only of the one spelling that servers print.
pub(crate) fn uuid_bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.replace('-', "")).ok().filter(|bytes| uuid_text(bytes).as_deref() == Some(text))
}

pub(crate) fn uuid_text(bytes: &[u8]) -> Option<String> {
    let parts = (bytes.len() == 16).then(|| [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])));
    parts.map(|parts| parts.join("-"))
}
