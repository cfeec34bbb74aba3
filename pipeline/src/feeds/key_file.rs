//! Where manifests, inboxes and rounds keep their keys, so that memory does not grow with tables or transactions.
//!
//! It is a temporary file without a name, which goes with the process. Its first MiB stays in memory.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use rowtide_schemas::Key;
use tempfile::SpooledTempFile;

use crate::delivery::SIMPLE_KEYS_AT_ONCE;
use crate::error::{Error, Result};
use crate::feeds::compare::Entries;

const IN_MEMORY_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 256 << 10;
/// The file is divided in these, so that 32 bits can address 64 GiB.
const UNIT_BYTES: u32 = 16;

pub(crate) struct KeyFile(Mutex<Space>);

struct Space {
    file: SpooledTempFile,
    /// In units, as are the starts and sizes below.
    end: u32,
    /// The starts of the extents that were given back, by their size.
    free: HashMap<u32, Vec<u32>>,
}

/// Entries that were stored together. Dropping it frees their extent.
pub(crate) struct StoredKeys {
    file: Arc<KeyFile>,
    extent: Extent,
}

/// Where entries are stored, in half the memory of [`StoredKeys`]. Its owner must [free](KeyFile::free) it.
pub(crate) struct Extent {
    /// In units.
    start: u32,
    bytes: u32,
    has_hashes: bool,
}

/// Any number of keys, of which only the last few thousand are in memory. A key may be in it more than once.
pub(crate) struct KeySpool {
    file: Arc<KeyFile>,
    stored: Vec<StoredKeys>,
    last: Entries,
    last_bytes: usize,
    len: u64,
}

/// Extents have few sizes, so that they can be used again. At most a fifth of one is wasted.
fn units_for(bytes: u32) -> u32 {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(UNIT_BYTES)) / UNIT_BYTES
}

impl Extent {
    fn position(&self) -> SeekFrom {
        SeekFrom::Start(u64::from(self.start) * u64::from(UNIT_BYTES))
    }
}

impl Default for KeyFile {
    fn default() -> Self {
        Self(Mutex::new(Space { file: SpooledTempFile::new(IN_MEMORY_BYTES), end: 0, free: HashMap::new() }))
    }
}

impl KeyFile {
    pub fn store(self: &Arc<Self>, entries: &[(Key, u64)]) -> io::Result<StoredKeys> {
        Ok(StoredKeys { file: self.clone(), extent: self.write(entries)? })
    }

    pub fn write(&self, entries: &[(Key, u64)]) -> io::Result<Extent> {
        let has_hashes = entries.iter().any(|(_, hash)| *hash != 0);
        let mut packed = Vec::new();
        for (key, hash) in entries {
            packed.put_u32_le(key.packed().len() as u32);
            packed.put_slice(key.packed());
            if has_hashes {
                packed.put_u64_le(*hash);
            }
        }
        let bytes =
            u32::try_from(packed.len()).ok().filter(|bytes| *bytes < 1 << 30).ok_or(io::ErrorKind::FileTooLarge)?;
        let extent = Extent { start: self.allocate(units_for(bytes))?, bytes, has_hashes };
        let written = {
            let file = &mut self.0.lock().file;
            file.seek(extent.position()).and_then(|_| file.write_all(&packed))
        };
        written.inspect_err(|_| self.free(&extent)).map(|()| extent)
    }

    fn allocate(&self, size: u32) -> io::Result<u32> {
        let space = &mut *self.0.lock();
        if let Some(start) = space.free.get_mut(&size).and_then(Vec::pop) {
            return Ok(start);
        }
        let end = space
            .end
            .checked_add(size)
            .ok_or_else(|| io::Error::other("the keys of all tables are more than 64 GiB"))?;
        Ok(std::mem::replace(&mut space.end, end))
    }

    pub fn free(&self, extent: &Extent) {
        if extent.bytes > 0 {
            self.0.lock().free.entry(units_for(extent.bytes)).or_default().push(extent.start);
        }
    }

    pub fn read(&self, extent: &Extent) -> io::Result<Entries> {
        let mut packed = vec![0; extent.bytes as usize];
        {
            let file = &mut self.0.lock().file;
            file.seek(extent.position())?;
            file.read_exact(&mut packed)?;
        }
        let (mut rest, mut entries) = (&packed[..], Vec::new());
        while rest.has_remaining() {
            let length = rest.get_u32_le() as usize;
            let key = Key::unpack(rest[..length].to_vec());
            rest.advance(length);
            entries.push((key, if extent.has_hashes { rest.get_u64_le() } else { 0 }));
        }
        Ok(entries)
    }
}

impl StoredKeys {
    pub fn load(&self) -> io::Result<Entries> {
        self.file.read(&self.extent)
    }
}

impl KeySpool {
    pub fn new(file: &Arc<KeyFile>) -> Self {
        Self { file: file.clone(), stored: Vec::new(), last: Vec::new(), last_bytes: 0, len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Leaves this one empty.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(&self.file))
    }

    pub fn push(&mut self, key: &Key) -> Result<()> {
        self.last.push((key.detached(), 0));
        self.last_bytes += key.packed().len();
        self.len += 1;
        if self.last.len() >= SIMPLE_KEYS_AT_ONCE || self.last_bytes >= CHUNK_BYTES {
            self.stored.push(self.file.store(&self.last).map_err(no_room)?);
            (self.last, self.last_bytes) = Default::default();
        }
        Ok(())
    }

    pub fn append(&mut self, other: Self) -> Result<()> {
        self.stored.extend(other.stored);
        self.len += other.len - other.last.len() as u64;
        other.last.iter().try_for_each(|(key, _)| self.push(key))
    }

    /// The keys, a few thousand at a time, in order and distinct within each chunk.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Vec<Key>>> + Send {
        Self::chunks_of(vec![self])
    }

    /// The same for the keys of both, of which the few that are in memory come together.
    pub fn chunks_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Result<Vec<Key>>> + Send {
        Self::chunks_of(vec![self, other])
    }

    fn chunks_of(spools: Vec<&Self>) -> impl Iterator<Item = Result<Vec<Key>>> + Send {
        let last: Entries = spools.iter().flat_map(|spool| spool.last.clone()).collect();
        let stored: Vec<_> = spools.into_iter().flat_map(|spool| &spool.stored).collect();
        let chunks = stored.into_iter().map(StoredKeys::load).chain((!last.is_empty()).then_some(Ok(last)));
        chunks.map(|entries| Ok(in_order(entries.map_err(no_room)?.iter().map(|(key, _)| key))))
    }
}

/// Each key once, in an order that lets the same changes lead to the same statements.
pub(crate) fn in_order<'k>(keys: impl Iterator<Item = &'k Key>) -> Vec<Key> {
    let mut keys: Vec<_> = keys.cloned().collect();
    keys.sort_unstable_by(|left, right| left.packed().cmp(right.packed()));
    keys.dedup();
    keys
}

pub(crate) fn no_room(why: io::Error) -> Error {
    Error::needs_person(format!("keys cannot be kept in a temporary file: {why}"), "See that TMPDIR has room")
}

impl Drop for StoredKeys {
    fn drop(&mut self) {
        self.file.free(&self.extent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(count: u64, hash: u64) -> Entries {
        (0..count).map(|n| (Key::new(&[n.to_string(), "é".repeat(n as usize % 7)]), hash * n)).collect()
    }

    #[test]
    fn entries_come_back_from_memory_and_from_the_disk() {
        let file = Arc::new(KeyFile::default());
        let lists = [entries(0, 0), entries(3, 0), entries(100_000, 9), entries(5, 1)];
        let stored = lists.each_ref().map(|list| file.store(list).unwrap());
        assert!(file.0.lock().file.is_rolled());
        assert_eq!(stored.map(|stored| stored.load().unwrap()), lists);
    }

    #[test]
    fn entries_are_kept_past_the_first_four_gibibytes() {
        let file = Arc::new(KeyFile::default());
        let first = file.store(&entries(100_000, 1)).unwrap();
        // The hole takes no room on the disk.
        file.allocate(u32::MAX / UNIT_BYTES).unwrap();
        let second = file.store(&entries(9, 2)).unwrap();
        assert_eq!([first.load().unwrap(), second.load().unwrap()], [entries(100_000, 1), entries(9, 2)]);
    }

    #[test]
    fn a_segment_that_is_stored_again_and_again_does_not_grow_the_file() {
        let file = Arc::new(KeyFile::default());
        let mut stored = file.store(&entries(300, 0)).unwrap();
        for round in 0..1_000 {
            stored = file.store(&entries(295 + round % 10, 0)).unwrap();
        }
        assert!(file.0.lock().end * UNIT_BYTES < 5 * stored.extent.bytes);
    }
}
