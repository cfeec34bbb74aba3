//! Parsers quote the input that they refuse, and a misplaced URL holds a password.

/// Hides, in each line, everything from the first word that may be part of a connection string to the last.
pub fn hide(message: &str) -> String {
    let suspect = |word: &&str| ["://", "@", "password="].iter().any(|mark| word.to_lowercase().contains(mark));
    let hide_line = |line: &str| {
        let mut words: Vec<_> = line.split(' ').collect();
        if let (Some(first), Some(last)) = (words.iter().position(suspect), words.iter().rposition(suspect)) {
            words.splice(first..=last, ["(hidden, as it may hold a password)"]);
        }
        words.join(" ")
    };
    message.lines().map(hide_line).collect::<Vec<_>>().join("\n")
}
