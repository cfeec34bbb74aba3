//! What a finished run left behind. Assertions chain, and show all of its output when they fail.

use std::fmt;

#[must_use = "assert how the run ended"]
pub struct Outcome {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        self.exits_with(0)
    }

    #[track_caller]
    pub fn exits_with(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "expected exit code {code} from {self}");
        self
    }

    /// Standard output holds this text.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "expected {text:?} on standard output of {self}");
        self
    }

    /// Standard output holds this text, wherever its lines are broken.
    #[track_caller]
    pub fn prints_wrapped(&self, text: &str) -> &Self {
        let unwrapped = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(unwrapped.contains(text), "expected {text:?} on standard output of {self}");
        self
    }

    /// Standard error holds this text.
    #[track_caller]
    pub fn logs(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error of {self}");
        self
    }

    /// Neither stream holds this text.
    #[track_caller]
    pub fn never_mentions(&self, text: &str) -> &Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "did not expect {text:?} from {self}");
        self
    }

    /// Standard output, parsed.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(json) => json,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr } = self;
        let end = code.map_or("ended by a signal".to_owned(), |code| format!("exit code {code}"));
        write!(f, "`{command}` ({end})\n--- standard output\n{stdout}--- standard error\n{stderr}")
    }
}
