//! The rows of a table at one moment, each under its key, in a temporary SQLite database.
//!
//! In a table with no key, a row's key is a hash of its cells, or the next free number above it. So equal rows are numbered one after another,
//! and two that differ never share a key. Targets store these keys: changing the hash would replace all their rows.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use rowtide_pipeline::{Chunk, Class, Content, Error, Fetch, Found, Read, Result, Selection};
use rowtide_schemas::{Key, KeyRange, Row, RowBuilder, SourceTime};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params};
use xxhash_rust::xxh3::xxh3_64;

use super::keying::{Keying, key_of};

/// It holds 2 MiB in memory. The rest goes to a file without a name, which lasts as long as the connection.
const SET_UP: &str = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -2048; BEGIN;
    CREATE TABLE rows (hash, cells BLOB NOT NULL)";
const NUMBERED_KEYS: &str = "CREATE TABLE keys (key INTEGER PRIMARY KEY, row INTEGER NOT NULL)";
const OWN_KEYS: &str = "CREATE TABLE keys (key BLOB PRIMARY KEY, row INTEGER NOT NULL) WITHOUT ROWID";

#[derive(Clone)]
pub(crate) struct LocalCopy {
    database: Arc<Mutex<Connection>>,
    /// The source's clock before its rows were read.
    clock: SourceTime,
    keying: Keying,
}

/// Two bits are left free, for the numbers above it.
fn hash_of(row: &Row) -> i64 {
    (xxh3_64(row.packed()) >> 2).cast_signed()
}

fn no_room(why: impl std::fmt::Display) -> Error {
    Error::needs_person(
        format!("it has no key, or a hashed one, and so is read through a temporary file, which failed: {why}"),
        "Set TMPDIR to a folder with room for the table, or name unique columns that have no mask in `key`",
    )
}

impl LocalCopy {
    pub(super) async fn take(
        clock: SourceTime,
        keying: Keying,
        mut chunks: BoxStream<'static, Result<Chunk>>,
    ) -> Result<Self> {
        let copy = Self { database: Arc::new(Mutex::new(Connection::open("").map_err(no_room)?)), clock, keying };
        let is_numbered = matches!(copy.keying, Keying::Numbered);
        let keys = if is_numbered { NUMBERED_KEYS } else { OWN_KEYS };
        copy.with(move |database| database.execute_batch(&format!("{SET_UP}; {keys}"))).await?;
        let mut is_whole = false;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk?;
            is_whole = chunk.last;
            let mut rows = Vec::new();
            for found in chunk.rows {
                match found.content {
                    Content::Row(row) if is_numbered => rows.push((Some(Value::Integer(hash_of(&row))), row)),
                    Content::Row(row) => rows.push((copy.keying.own_key(&row), row)),
                    Content::Excluded => {}
                    Content::Large(bytes) => {
                        return Err(Error::needs_person(
                            format!("it is read whole, and has a row of {bytes} bytes, which is past rowtide's limit"),
                            "Leave its large column out with `exclude_columns`",
                        ));
                    }
                }
            }
            copy.with(move |database| add_rows(database, &rows)).await?;
        }
        if !is_whole {
            return Err(Error::new(Class::Transient, "the source ended a statement early"));
        }
        if is_numbered {
            copy.with(number_rows).await?;
        } else if !copy.with(list_own_keys).await? {
            return Err(Error::needs_person(
                "its hashed key does not identify rows: one is repeated or holds a NULL",
                "Set `key` to columns that are unique together and never NULL",
            ));
        }
        Ok(copy)
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        tokio::task::spawn_blocking(move || work(&database.lock())).await.map_err(no_room)?.map_err(no_room)
    }

    pub async fn nth_key(&self, range: &KeyRange, n: u64) -> Result<Option<Key>> {
        let (after, through) = self.keying.bounds(range);
        let query = "SELECT key FROM keys WHERE key > ? AND key <= ? ORDER BY key LIMIT 1 OFFSET ?";
        self.with(move |database| {
            database
                .query_row(query, params![after, through, n.saturating_sub(1)], |row| row.get(0).map(key_of))
                .optional()
        })
        .await
    }

    pub async fn last_key(&self, range: &KeyRange) -> Result<Option<(Key, u64)>> {
        let bounds = self.keying.bounds(range);
        let query = "SELECT max(key), count(*) FROM keys WHERE key > ? AND key <= ?";
        let (last, count): (Option<Value>, u64) =
            self.with(move |database| database.query_row(query, bounds, |row| row.try_into())).await?;
        Ok(last.map(|last| (key_of(last), count)))
    }

    /// Gives only the first chunk, which is all that a page takes.
    pub(super) async fn read(&self, read: Read) -> Result<Chunk> {
        let (ranges, above) = match &read.selection {
            Selection::Range(range) => (vec![self.keying.bounds(range)], ">"),
            Selection::Keys(keys) => {
                (keys.iter().filter_map(|key| self.keying.stored(key)).map(|key| (key.clone(), key)).collect(), ">=")
            }
            _ => return Err(Error::bug("a table that is read whole was read by a cursor")),
        };
        let columns = match read.fetch {
            Fetch::KeyOnly => "key FROM keys",
            Fetch::UpTo(_) => "key, cells FROM keys JOIN rows ON rows.rowid = row",
        };
        let query = format!("SELECT {columns} WHERE key {above} ? AND key <= ? ORDER BY key");
        let chunk = Chunk { clock: Some(self.clock), ..Chunk::default() };
        let adds_key = matches!(self.keying, Keying::Numbered);
        self.with(move |database| fill(database, chunk, &read, (&query, ranges), adds_key)).await
    }
}

/// Each row comes with its hash, or with its own key.
fn add_rows(database: &Connection, rows: &[(Option<Value>, Row)]) -> rusqlite::Result<()> {
    let mut insert = database.prepare_cached("INSERT INTO rows (hash, cells) VALUES (?, ?)")?;
    rows.iter().try_for_each(|(hash, row)| insert.execute(params![hash, row.packed()]).map(drop))
}

/// False if a key is NULL, or two rows share one.
fn list_own_keys(database: &Connection) -> rusqlite::Result<bool> {
    let listed =
        database.execute("INSERT OR IGNORE INTO keys (key, row) SELECT hash, rowid FROM rows ORDER BY hash", [])?;
    database.query_row("SELECT count(*) = ? FROM rows", [listed], |row| row.get(0))
}

fn number_rows(database: &Connection) -> rusqlite::Result<()> {
    let mut insert = database.prepare("INSERT INTO keys (key, row) VALUES (?, ?)")?;
    let mut select = database.prepare("SELECT hash, rowid FROM rows ORDER BY hash")?;
    let mut rows = select.query([])?;
    let mut key = -1;
    while let Some(row) = rows.next()? {
        key = row.get::<_, i64>(0)?.max(key + 1);
        insert.execute([key, row.get(1)?])?;
    }
    Ok(())
}

/// Runs `query` for each pair of bounds.
fn fill(
    database: &Connection,
    mut chunk: Chunk,
    read: &Read,
    (query, ranges): (&str, Vec<(Value, Value)>),
    adds_key: bool,
) -> rusqlite::Result<Chunk> {
    let mut select = database.prepare_cached(query)?;
    let mut buffer = RowBuilder::default();
    for bounds in ranges {
        let mut rows = select.query(bounds)?;
        while let Some(row) = rows.next()? {
            if read.limit == Some(chunk.rows.len()) {
                return Ok(Chunk { last: true, ..chunk });
            }
            if chunk.is_full(read) {
                return Ok(chunk);
            }
            let key = key_of(row.get(0)?);
            let content = match read.fetch {
                Fetch::KeyOnly => Content::Row(buffer.finish()),
                Fetch::UpTo(most) => match Row::unpack(row.get(1)?) {
                    cells if cells.packed().len() as u64 > most => Content::Large(cells.packed().len() as u64),
                    cells => {
                        cells
                            .cells()
                            .chain(key.parts().filter(|_| adds_key).map(Some))
                            .for_each(|cell| buffer.push(cell));
                        Content::Row(buffer.finish())
                    }
                },
            };
            chunk.push(Found { key, content, writer: None });
        }
    }
    Ok(Chunk { last: true, ..chunk })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn keys_are_the_stored_ones_whatever_the_order_of_the_rows() {
        let row = |cell: Option<&'static [u8]>| Row::from_cells([Some(&b"1"[..]), cell]);
        let (null, empty) = (row(None), row(Some(b"")));
        for rows in [[&null, &empty, &null], [&empty, &null, &null]] {
            let found =
                rows.map(|row| Found { key: Key::new::<&str>(&[]), content: Content::Row(row.clone()), writer: None });
            let chunk = Chunk { rows: found.into(), last: true, ..Chunk::default() };
            let copy =
                LocalCopy::take(SourceTime(0), Keying::Numbered, futures_util::stream::iter([Ok(chunk)]).boxed())
                    .await
                    .unwrap();
            let mut keys = Vec::new();
            while let Some(key) = copy.nth_key(&KeyRange::default(), keys.len() as u64 + 1).await.unwrap() {
                keys.push(key.texts()[0].parse::<i64>().unwrap());
            }
            assert_eq!(keys, [2873590846380195579, 2873590846380195580, 3330623795468405535]);
        }
    }
}
