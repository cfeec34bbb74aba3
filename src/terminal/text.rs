//! Spelling values for people. Names and keys are users' data, and must not pass for anything else.

use std::fmt;
use std::time::Duration;

use comfy_table::{Table, presets};
use jiff::SignedDuration;
use rowtide_schemas::SourceTime;
use serde::{Serialize, Serializer};

/// RFC 3339 in UTC: to the microsecond in JSON, and to the second for people.
#[derive(Clone, Copy)]
pub struct Time(pub SourceTime);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.timestamp() {
            Some(timestamp) => write!(f, "{timestamp:.0}"),
            None => self.0.fmt(f),
        }
    }
}

/// Such as `200ms` or `1h 30m`. From a second up, fractions are left out.
pub fn span(duration: Duration) -> String {
    let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
    format!("{:#}", SignedDuration::from_millis(if millis < 1_000 { millis } else { millis - millis % 1_000 }))
}

/// Such as `1 row` or `2 rows`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// With line ends and terminal escapes spelt out.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The columns of a usual terminal.
pub const WIDTH: usize = 80;

/// `text` after `label`, in lines that fit. The later ones are indented by `indent`.
pub fn wrapped(label: &str, indent: usize, text: &str) -> String {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options.initial_indent(label).subsequent_indent(&indent))
}

/// As [`wrapped`], but it ends in dots after `most` lines.
pub fn clipped(label: &str, indent: usize, text: &str, most: usize) -> String {
    let whole = wrapped(label, indent, text);
    let mut lines: Vec<_> = whole.lines().map(str::to_owned).collect();
    if lines.len() > most {
        lines.truncate(most);
        let last = &mut lines[most - 1];
        while textwrap::core::display_width(last) > WIDTH - 3 {
            last.pop();
        }
        last.push_str("...");
    }
    lines.join("\n")
}

pub fn sql_comment(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(|line| format!("-- {}", printable(line))).collect();
    lines.join("\n")
}

/// Aligned columns under a header.
pub fn columns<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_end_leads_out_of_a_comment() {
        assert_eq!(sql_comment("a\nDROP b;\rDROP c;"), "-- a\n-- DROP b;\\rDROP c;");
    }
}
