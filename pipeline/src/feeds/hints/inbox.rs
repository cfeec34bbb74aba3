//! One table's hints, from when they pass the gate until a position after them is stored.
//!
//! They are kept that long so that a table which is opened again can go on from its stored position. All but the latest
//! are in a temporary file, so a large transaction needs little memory, and a slow table holds up no other.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rowtide_schemas::{Key, Sample};
use tokio::time::Instant;

use crate::feeds::key_file::{KeyFile, StoredKeys};
use crate::ports::{Hint, LogPosition};

/// A parcel with so many bytes of keys goes to the file.
const PARCEL_BYTES: usize = 16 << 10;
const OVERFLOW: &str = "its hints do not fit in the temporary file; see that TMPDIR has room";

/// How far the log's hints have reached the inboxes.
#[derive(Clone, Default)]
pub(super) struct Reached {
    pub position: Arc<LogPosition>,
    pub mark: Option<Arc<Mark>>,
}

/// Every commit that was visible at `sample` has been passed on.
pub(super) struct Mark {
    pub sample: Sample,
    /// When the sample was begun.
    pub begun: Instant,
}

struct Parcel {
    before: Reached,
    /// The offset that was reached before the last of the parcels that it was merged from.
    merged_until: u64,
    content: Content,
}

enum Content {
    /// With their bytes.
    Keys(Vec<(Key, u64)>, usize),
    Stored(StoredKeys),
    Doubt(&'static str),
}

#[derive(Default)]
pub(super) struct Inbox {
    parcels: VecDeque<Parcel>,
    /// How many of them the table's holder has taken.
    taken: usize,
    /// It has every hint after this offset.
    pub since: u64,
}

/// The hints that a table's holder takes at once.
#[derive(Default)]
pub(super) struct Taken {
    pub keys: Vec<Key>,
    pub doubt: Option<&'static str>,
    /// What holds once these and all earlier ones are delivered.
    pub reached: Reached,
    pub is_all: bool,
}

impl Inbox {
    pub fn since(offset: u64) -> Self {
        Self { since: offset, ..Self::default() }
    }

    /// `before` is how far the log had reached before this hint.
    pub fn push(&mut self, hint: Hint, before: &Reached, file: &Arc<KeyFile>) {
        let is_open = self.parcels.len() > self.taken;
        let last = self.parcels.back_mut().filter(|_| is_open).map(|parcel| &mut parcel.content);
        let content = match (last, hint) {
            // The comparison that it leads to begins later, and so covers this hint too.
            (Some(Content::Doubt(_)), Hint::Doubt(_)) => return,
            (_, Hint::Doubt(reason)) => Content::Doubt(reason),
            (Some(last @ Content::Keys(..)), Hint::Key(key)) => {
                if last.add(key, file).is_err() {
                    self.overflow();
                }
                return;
            }
            (_, Hint::Key(key)) => Content::Keys(vec![(key.clone(), 0)], key.packed().len()),
        };
        if !is_open {
            self.merge_taken(file);
        }
        self.parcels.push_back(Parcel { before: before.clone(), merged_until: before.position.offset, content });
    }

    /// Parcels that were taken while small pile up during a long transaction, or behind a hidden commit.
    fn merge_taken(&mut self, file: &Arc<KeyFile>) {
        let in_memory = self.parcels.iter().rev().map_while(|parcel| match &parcel.content {
            Content::Keys(entries, bytes) => Some((entries, bytes + size_of::<Parcel>())),
            _ => None,
        });
        if in_memory.clone().map(|(_, bytes)| bytes).sum::<usize>() < PARCEL_BYTES {
            return;
        }
        let (count, entries) = (in_memory.clone().count(), in_memory.flat_map(|(entries, _)| entries.clone()));
        let content = file.store(&entries.collect::<Vec<_>>()).map_or(Content::Doubt(OVERFLOW), Content::Stored);
        let merged_until = self.parcels.back().map_or(0, |last| last.merged_until);
        self.taken -= count - 1;
        self.parcels.truncate(self.taken);
        if let Some(first) = self.parcels.back_mut() {
            (first.merged_until, first.content) = (merged_until, content);
        }
    }

    /// One doubt takes the place of all that is not taken yet.
    fn overflow(&mut self) {
        self.parcels.truncate(self.taken + 1);
        self.parcels.back_mut().into_iter().for_each(|parcel| parcel.content = Content::Doubt(OVERFLOW));
    }

    /// Takes about `most` keys, or fewer up to a doubt. `latest` is how far the log has reached.
    pub fn take(&mut self, most: usize, latest: &Reached) -> Taken {
        let mut taken = Taken::default();
        let mut bytes = 0;
        while let Some(parcel) = self.parcels.get(self.taken)
            && taken.keys.len() < most
            && bytes < 16 * PARCEL_BYTES
            && taken.doubt.is_none()
        {
            self.taken += 1;
            let entries = match &parcel.content {
                Content::Keys(entries, _) => Ok(entries.clone()),
                Content::Stored(stored) => stored.load().map_err(|_| OVERFLOW),
                Content::Doubt(reason) => Err(*reason),
            };
            taken.doubt = entries.as_ref().err().copied();
            for (key, _) in entries.unwrap_or_default() {
                bytes += key.packed().len();
                taken.keys.push(key);
            }
        }
        let next = self.parcels.get(self.taken);
        Taken { reached: next.map_or(latest, |parcel| &parcel.before).clone(), is_all: next.is_none(), ..taken }
    }

    /// The table's holder has stored `offset`. It took that from here, and so has delivered every parcel from before it.
    pub fn forget_before(&mut self, offset: u64) {
        while self.taken > 0 && self.parcels.pop_front_if(|parcel| parcel.merged_until < offset).is_some() {
            (self.taken, self.since) = (self.taken - 1, offset);
        }
    }

    /// A new holder takes all hints again.
    pub fn rewind(&mut self) {
        self.taken = 0;
    }
}

impl Content {
    fn add(&mut self, key: Key, file: &Arc<KeyFile>) -> io::Result<()> {
        if let Self::Keys(entries, bytes) = self {
            *bytes += key.packed().len();
            entries.push((key, 0));
            if *bytes >= PARCEL_BYTES {
                *self = Self::Stored(file.store(entries)?);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Reached {
        Reached { position: Arc::new(LogPosition { offset, ..LogPosition::default() }), mark: None }
    }

    fn keys(ids: std::ops::Range<u32>) -> Vec<Key> {
        ids.map(|id| Key::new(&[id.to_string()])).collect()
    }

    #[test]
    fn a_position_is_reached_only_with_the_last_of_its_hints() {
        let (mut inbox, file) = (Inbox::default(), Arc::default());
        keys(0..20_000).into_iter().for_each(|key| inbox.push(Hint::Key(key), &at(10), &file));

        let (first, mut rest) = (inbox.take(1, &at(20)), inbox.take(usize::MAX, &at(20)));

        assert_eq!((first.reached.position.offset, first.is_all), (10, false));
        assert_eq!((rest.reached.position.offset, rest.is_all), (20, true));
        rest.keys.splice(..0, first.keys);
        assert_eq!(rest.keys, keys(0..20_000));
    }

    #[test]
    fn hints_are_kept_for_the_next_holder_until_a_later_position_is_stored() {
        let (mut inbox, file) = (Inbox::default(), Arc::default());
        for (key, before) in keys(0..3).into_iter().zip([10, 20, 30]) {
            inbox.push(Hint::Key(key), &at(before), &file);
            inbox.take(1, &at(before + 10));
        }
        inbox.forget_before(20);
        inbox.rewind();
        assert_eq!((inbox.since, inbox.take(9, &at(40)).keys), (20, keys(1..3)));
    }

    #[test]
    fn hints_that_are_taken_one_by_one_go_to_the_file_too() {
        let (mut inbox, file) = (Inbox::default(), Arc::default());
        for (key, before) in keys(0..20_000).into_iter().zip(1..) {
            inbox.push(Hint::Key(key), &at(before), &file);
            inbox.take(1, &at(before + 1));
        }
        assert!(inbox.parcels.iter().filter(|parcel| matches!(parcel.content, Content::Keys(..))).count() < 300);

        inbox.forget_before(10_001);
        inbox.rewind();
        let kept: std::collections::HashSet<_> = (0..9).flat_map(|_| inbox.take(usize::MAX, &at(0)).keys).collect();
        assert!(keys(10_000..20_000).iter().all(|key| kept.contains(key)) && kept.len() < 10_300);
    }

    #[test]
    fn a_doubt_stands_for_the_hints_that_could_not_be_kept() {
        let (mut inbox, file) = (Inbox::default(), Arc::default());
        keys(0..5_000).into_iter().for_each(|key| inbox.push(Hint::Key(key), &at(10), &file));
        inbox.overflow();
        let taken = inbox.take(9, &at(20));
        assert_eq!((taken.keys, taken.doubt, taken.reached.position.offset), (Vec::new(), Some(OVERFLOW), 20));
    }
}
