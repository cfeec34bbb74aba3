//! Reading a text from the left. A method that finds no match takes nothing.

use std::fmt::Display;

#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// `text`, parsed and printed anew. `None` unless `parse` takes all of it.
    pub fn reprint<T: Display>(text: &'a str, parse: fn(&mut Self) -> Option<T>) -> Option<String> {
        let mut scanner = Self(text);
        parse(&mut scanner).filter(|_| scanner.0.is_empty()).map(|parsed| parsed.to_string())
    }

    /// Runs `parse`, and goes back if it fails.
    pub fn attempt<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        parse(&mut ahead).inspect(|_| *self = ahead)
    }

    pub fn expect(&mut self, text: &str) -> Option<()> {
        self.0.strip_prefix(text).map(|rest| self.0 = rest)
    }

    pub fn takes(&mut self, text: &str) -> bool {
        self.expect(text).is_some()
    }

    /// The first of `choices` that comes next.
    pub fn one_of(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.takes(choice))
    }

    /// What `parse` finds after `text`.
    pub fn after<T>(&mut self, text: &str, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.attempt(|ahead| ahead.expect(text).and_then(|()| parse(ahead)))
    }

    /// ASCII letters, digits and underscores.
    pub fn word(&mut self) -> Option<String> {
        let rest = self.0.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let word = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        (!word.is_empty()).then(|| word.to_owned())
    }

    pub fn number(&mut self) -> Option<i64> {
        self.attempt(|ahead| {
            let sign = if ahead.takes("-") { -1 } else { 1 };
            Some(sign * i64::from(ahead.word()?.parse::<u32>().ok()?))
        })
    }

    /// The text between two `quote`s, in which a doubled one stands for itself. With `escapes`, a backslash
    /// must be followed by one of those letters, and the two stand for its character.
    pub fn quoted(&mut self, quote: char, escapes: &[(char, char)]) -> Option<String> {
        let mut rest = self.0.strip_prefix(quote)?.chars();
        let mut text = String::new();
        loop {
            match rest.next()? {
                '\0' => return None,
                '\\' if !escapes.is_empty() => {
                    let letter = rest.next()?;
                    text.push(escapes.iter().find(|(known, _)| *known == letter)?.1);
                }
                c if c != quote => text.push(c),
                _ if rest.as_str().starts_with(quote) => text.push(rest.next()?),
                _ => break,
            }
        }
        self.0 = rest.as_str();
        Some(text)
    }

    /// Any number of items between brackets.
    pub fn bracketed<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.after("(", |ahead| {
            let mut items = Vec::new();
            while !ahead.takes(")") {
                items.push(ahead.after(if items.is_empty() { "" } else { separator }, &item)?);
            }
            Some(items)
        })
    }
}
