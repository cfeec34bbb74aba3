//! A table's last error, with its times. They are stored at the end of its text, where every version shows them.

use jiff::Timestamp;
use rowtide_schemas::SourceTime;

use super::table_state::TableState;
use crate::error::Error;

const SINCE: &str = " (since ";
const OVER: &str = " (over since ";
/// A table that is opened, and soon fails as before, has had one trouble all along.
const SHORTEST_RECOVERY_SECONDS: u64 = 60;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// The cause and the next step.
    pub text: String,
    /// By rowtide's own clock. `None` if an earlier version stored it.
    pub since: Option<SourceTime>,
    /// When the table was opened again.
    pub over_at: Option<SourceTime>,
}

impl Trouble {
    fn read(stored: &str) -> Self {
        let (rest, over_at) = without_time(stored, OVER);
        let (text, since) = without_time(rest, SINCE);
        Self { text: text.to_owned(), since, over_at }
    }

    fn stored(&self) -> String {
        let times = [(SINCE, self.since), (OVER, self.over_at)];
        let times = times.into_iter().filter_map(|(mark, time)| Some(format!("{mark}{})", time?)));
        std::iter::once(self.text.clone()).chain(times).collect()
    }
}

fn without_time<'t>(text: &'t str, mark: &str) -> (&'t str, Option<SourceTime>) {
    let split = || {
        let (rest, time) = text.strip_suffix(')')?.rsplit_once(mark)?;
        Some((rest, Some(time.parse::<Timestamp>().ok()?.into())))
    };
    split().unwrap_or((text, None))
}

impl TableState {
    /// It is over unless the table is `stopped`.
    pub fn trouble(&self) -> Option<Trouble> {
        self.last_error.as_deref().map(Trouble::read)
    }

    pub(crate) fn mark_stopped(&mut self, error: &Error) {
        let (text, now) = (error.to_string(), SourceTime::from(Timestamp::now()));
        let goes_on = |last: &Trouble| {
            last.text == text && last.over_at.is_none_or(|at| now.since(at).as_secs() < SHORTEST_RECOVERY_SECONDS)
        };
        let since = self.trouble().filter(goes_on).and_then(|last| last.since).or(Some(now));
        self.stopped = true;
        self.last_error = Some(Trouble { text, since, over_at: None }.stored());
    }

    /// The last error stays, for `status`.
    pub(crate) fn mark_running(&mut self) {
        if std::mem::take(&mut self.stopped) {
            let over_at = Some(Timestamp::now().into());
            self.last_error = self.trouble().map(|last| Trouble { over_at, ..last }.stored());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trouble_keeps_its_text_and_its_beginning() {
        let (mut state, error) = (TableState::default(), Error::needs_person("no key (since ever)", "Add one"));
        state.mark_stopped(&error);
        let first = state.trouble().unwrap();
        assert!(first.text == error.to_string() && first.since.is_some() && first.over_at.is_none());
        state.mark_running();
        assert!(state.trouble().is_some_and(|over| over.text == first.text && over.over_at.is_some()));
        state.mark_stopped(&error);
        assert_eq!(state.trouble(), Some(first));
    }
}
