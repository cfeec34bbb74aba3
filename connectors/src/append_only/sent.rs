//! The tables that hold what was sent, and their statements. They call a stream a topic, as the first stored format did.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use rowtide_pipeline::{Class, Error, Result};
use rowtide_schemas::{Key, Positions, Row, TableName, Version};

use crate::sql::{self, Dialect, Insert, Locality, Parameter, Pool, Session, TextRow, existing, list, own_tables};

const KEYS_AT_ONCE: usize = 1_000;
/// A longer key is indexed by its hash.
const SHORT_KEY_BYTES: usize = 96;
/// A batch's number is its time in milliseconds, followed by this many random bits.
const RANDOM_BITS: u32 = 20;
/// How long `purge` spares a batch without entries. It may still be under way, and its row shows
/// that the state was not restored meanwhile.
const KEEP_BATCHES: SignedDuration = SignedDuration::from_hours(24);

pub(crate) fn definitions(dialect: Dialect) -> Vec<(&'static str, String)> {
    let text = dialect.long_text();
    let sending = "topic_id VARCHAR(16) NOT NULL, batch BIGINT NOT NULL, PRIMARY KEY (topic_id, batch)";
    let sent = format!(
        "topic_id VARCHAR(16) NOT NULL, key_id VARCHAR(200) NOT NULL, long_key {text}, version BIGINT NOT NULL, \
         row_hash BIGINT, batch BIGINT NOT NULL, PRIMARY KEY (topic_id, key_id)"
    );
    let topics = "id VARCHAR(16) NOT NULL, pipeline VARCHAR(64) NOT NULL, topic VARCHAR(255) NOT NULL, \
        source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL, adopted SMALLINT NOT NULL, \
        shape VARCHAR(16) NOT NULL, purged_below BIGINT NOT NULL, sealed SMALLINT NOT NULL, PRIMARY KEY (id)";
    own_tables(dialect, [("_rowtide_sending", sending), ("_rowtide_sent", &sent), ("_rowtide_topics", topics)])
}

#[derive(Clone)]
pub(crate) struct Claim {
    pub pipeline: String,
    /// With its key, which gives the entries their meaning.
    pub source_table: String,
    pub instance: String,
    /// The stream has messages that are not entered here.
    pub adopted: bool,
    /// The fingerprint of the shape that was published last.
    pub shape: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub version: Version,
    /// `None` for a delete.
    pub hash: Option<i64>,
    pub confirmed: bool,
}

impl Entry {
    pub fn is_live(&self) -> bool {
        self.hash.is_some() || !self.confirmed
    }
}

pub(crate) fn hash_of(row: &Row) -> i64 {
    xxhash_rust::xxh3::xxh3_64(row.packed()).cast_signed()
}

fn first_number_at(time: Timestamp) -> i64 {
    time.as_millisecond() << RANDOM_BITS
}

fn is_long(key: &Key) -> bool {
    key.packed().len() > SHORT_KEY_BYTES
}

/// Short keys keep their order, so that a backfill appends to the index.
fn id_of(key: &Key) -> String {
    if is_long(key) {
        return format!("x{}", key.id());
    }
    // `hex::encode` collects one character at a time, which shows in a backfill's profile.
    let mut digits = vec![0; 2 * key.packed().len()];
    hex::encode_to_slice(key.packed(), &mut digits).expect("two digits for each byte");
    String::from_utf8(digits).expect("digits are text")
}

/// The statements that remove `pipeline`'s entries and claims.
pub(crate) async fn removal(session: &mut Session, pipeline: &str, ddl: bool) -> Result<Vec<String>> {
    let name = session.dialect().text(pipeline);
    let own = format!("SUBSTR(topic_id, 1, 12) IN (SELECT id FROM _rowtide_topics WHERE pipeline = {name})");
    let entries = ["_rowtide_sent", "_rowtide_sending"].map(|table| (table, own.clone()));
    sql::removal(session, pipeline, "_rowtide_topics", &entries, ddl).await
}

/// The same for the streams of one source table.
pub(crate) async fn removal_of(session: &mut Session, pipeline: &str, table: &TableName) -> Result<Vec<String>> {
    if sql::existing(session, &["_rowtide_topics"]).await?.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = session.dialect();
    let claims = format!("SELECT id, source_table FROM _rowtide_topics WHERE pipeline = {}", dialect.text(pipeline));
    let mut statements = Vec::new();
    for claim in session.run(claims).await?.rows {
        if claim.text(1).rsplit_once(' ').is_some_and(|(name, _)| name == table.to_string()) {
            let id = dialect.text(&claim.text(0));
            let entries = ["_rowtide_sent", "_rowtide_sending"];
            statements.extend(entries.map(|own| format!("DELETE FROM {own} WHERE SUBSTR(topic_id, 1, 12) = {id};")));
            statements.push(format!("DELETE FROM _rowtide_topics WHERE id = {id};"));
        }
    }
    Ok(statements)
}

/// One stream's entries.
pub(crate) struct Sent {
    pub pool: Pool,
    /// As a literal.
    pub(super) id: String,
    /// The same for the rows that hold the partitions' ends.
    pub(super) ends_id: String,
    /// What the target calls a stream, for messages.
    noun: &'static str,
}

impl Sent {
    /// `target` identifies the server that has the stream.
    pub fn new(pool: Pool, noun: &'static str, target: &str, stream: &str) -> Self {
        let id = &Key::new(&[target, stream]).id()[..12];
        Self { pool, id: format!("'{id}'"), ends_id: format!("'{id}ends'"), noun }
    }

    pub async fn claim(&self) -> Result<Option<Claim>> {
        let mut session = self.pool.session().await?;
        if existing(&mut session, &["_rowtide_topics"]).await?.is_empty() {
            return Ok(None);
        }
        let reply = session
            .run(format!(
                "SELECT pipeline, source_table, instance, adopted, shape FROM _rowtide_topics WHERE id = {}",
                self.id
            ))
            .await?;
        Ok(reply.rows.first().map(|row| Claim {
            pipeline: row.text(0),
            source_table: row.text(1),
            instance: row.text(2),
            adopted: row.flag(3),
            shape: row.text(4),
        }))
    }

    /// Stores a new claim. Another table's entries go. This table's stay, but if their messages are gone they
    /// become unconfirmed: consumers may still hold those rows, and must hear of their deletes.
    pub async fn take(&self, stream: &str, claim: &Claim, ends: &Positions) -> Result<()> {
        let is_same_table = self.claim().await?.is_some_and(|old| old.source_table == claim.source_table);
        let (mut session, id) = (self.pool.session().await?, &self.id);
        let texts = list(
            [&claim.pipeline, stream, &claim.source_table, &claim.instance].map(|text| session.dialect().text(text)),
        );
        session.begin(&format!("DELETE FROM _rowtide_topics WHERE id = {id}")).await?;
        if !is_same_table {
            session.run(format!("DELETE FROM _rowtide_sent WHERE topic_id = {id}")).await?;
        } else if !claim.adopted {
            session.run(format!("DELETE FROM _rowtide_sending WHERE topic_id = {id}")).await?;
            session.run(format!("INSERT INTO _rowtide_sending VALUES ({id}, 0)")).await?;
            session.run(format!("UPDATE _rowtide_sent SET batch = 0 WHERE topic_id = {id}")).await?;
        }
        session.run(format!("DELETE FROM _rowtide_sent WHERE topic_id = {}", self.ends_id)).await?;
        self.raise_ends_in(&mut session, ends).await?;
        session
            .run(format!("INSERT INTO _rowtide_topics VALUES ({id}, {texts}, {}, '', 0, 0)", u8::from(claim.adopted)))
            .await?;
        Ok(session.commit().await?)
    }

    /// See [`Sink::seal`](rowtide_pipeline::Sink::seal). It applies to all of the pipeline's streams.
    pub async fn seal(session: &mut Session, pipeline: &str, sealed: bool) -> Result<()> {
        sql::seal(session, "_rowtide_topics", pipeline, sealed).await
    }

    pub async fn note_shape(&self, fingerprint: u64) -> Result<()> {
        self.pool
            .run(format!("UPDATE _rowtide_topics SET shape = '{fingerprint:016x}' WHERE id = {}", self.id))
            .await
            .map(drop)
    }

    /// Begins a transaction that has the stream's entries to itself.
    /// Gives the version below which deletes are forgotten.
    pub async fn lock(&self, session: &mut Session, instance: &str) -> Result<Version> {
        let query = format!(
            "SELECT instance, sealed, purged_below FROM _rowtide_topics WHERE id = {}{}",
            self.id,
            session.dialect().for_update()
        );
        match session.begin(&query).await?.rows.first().filter(|row| row.text(0) == instance) {
            None => Err(Error::new(
                Class::Changed,
                format!("the {} was replaced, or taken over by another pipeline", self.noun),
            )),
            Some(row) if row.flag(1) => Err(Error::new(Class::Refused, "this pipeline was sealed by `rowtide finish`")
                .next("`rowtide finish --undo` opens it again")),
            Some(row) => row.number(2).map(Version),
        }
    }

    fn is_unconfirmed(&self) -> String {
        format!("batch IN (SELECT batch FROM _rowtide_sending WHERE topic_id = {})", self.id)
    }

    fn select(&self, condition: &str) -> String {
        format!(
            "SELECT COALESCE(long_key, key_id), version, row_hash, {} FROM _rowtide_sent \
             WHERE topic_id = {} AND {condition}",
            self.is_unconfirmed(),
            self.id
        )
    }

    pub async fn entries<'k>(
        &self,
        session: &mut Session,
        keys: impl IntoIterator<Item = &'k Key>,
    ) -> Result<HashMap<Key, Entry>> {
        let mut keys: Vec<_> = keys.into_iter().collect();
        keys.sort_unstable_by_key(|key| (is_long(key), key.packed()));
        let mut entries = HashMap::new();
        if keys.len() > KEYS_AT_ONCE && self.has_none_around(session, &keys).await? {
            return Ok(entries);
        }
        for keys in keys.chunks(KEYS_AT_ONCE) {
            if self.has_none_around(session, keys).await? {
                continue;
            }
            let ids: Vec<_> = keys.iter().copied().map(id_of).collect();
            for row in session.run(self.select(&format!("key_id IN ('{}')", ids.join("','")))).await?.rows {
                let (key, found) = entry(&row)?;
                entries.insert(key, found);
            }
        }
        Ok(entries)
    }

    /// A backfill's keys lie where there are no entries yet, which one probe shows. `keys` are sorted, with long ones last.
    /// Also false where no probe can be made.
    async fn has_none_around(&self, session: &mut Session, keys: &[&Key]) -> Result<bool> {
        let [first, _, .., last] = keys else { return Ok(false) };
        // The ids of long keys have no order, but all lie between these letters, and above those of short keys.
        let bound = |key, if_long: &str| if is_long(key) { if_long.to_owned() } else { id_of(key) };
        let (first, last) = (bound(first, "x"), bound(last, "y"));
        let probe = self.select(&format!("key_id BETWEEN '{first}' AND '{last}' LIMIT 1"));
        Ok(session.dialect().sorts_text_by_bytes() && session.run(probe).await?.rows.is_empty())
    }

    /// The first `limit` live entries past `after`, in an order of their own.
    pub async fn page(&self, after: Option<&Key>, limit: usize) -> Result<Vec<(Key, Entry)>> {
        let (after, unconfirmed) = (after.map(id_of).unwrap_or_default(), self.is_unconfirmed());
        let query = self.select(&format!(
            "key_id > '{after}' AND (row_hash IS NOT NULL OR {unconfirmed}) ORDER BY key_id LIMIT {limit}"
        ));
        self.pool.run(query).await?.rows.iter().map(entry).collect()
    }

    /// Enters a batch as unconfirmed, and commits. Gives its number.
    pub async fn enter(
        &self,
        mut session: Session,
        entries: &[(&Key, Version, Option<i64>)],
        locality: Locality,
    ) -> Result<i64> {
        let (id, dialect, batch) =
            (&self.id, session.dialect(), first_number_at(Timestamp::now()) + fastrand::i64(0..1 << RANDOM_BITS));
        let renew =
            list(["version", "row_hash", "batch"].map(|column| format!("{column} = {}", dialect.incoming(column))));
        session.run(format!("INSERT INTO _rowtide_sending VALUES ({id}, {batch})")).await?;
        let tail = format!("{} {renew}", dialect.on_conflict("topic_id, key_id"));
        let row = |&(key, Version(version), hash): &(&Key, Version, Option<i64>)| {
            let long_key = is_long(key).then(|| hex::encode(key.packed()));
            [
                Parameter::Text(id_of(key)),
                long_key.map_or(Parameter::Null, Parameter::Text),
                Parameter::Integer(version),
                hash.map_or(Parameter::Null, Parameter::Integer),
            ]
        };
        let head = "INSERT INTO _rowtide_sent (topic_id, batch, key_id, long_key, version, row_hash) VALUES";
        session.insert(Insert::new(head, format!("{id}, {batch}"), entries.iter().map(row), &tail, locality)).await?;
        session.commit().await?;
        Ok(batch)
    }

    /// Forgets the deletes below `version`, and the old batches whose keys have all been sent since.
    pub async fn purge(&self, Version(below): Version) -> Result<()> {
        let (mut session, id) = (self.pool.session().await?, &self.id);
        let old = format!(
            "FROM _rowtide_sent WHERE topic_id = {id} AND row_hash IS NULL AND version < {below} AND NOT {}",
            self.is_unconfirmed()
        );
        if let Ok(newest) = session.run(format!("SELECT MAX(version) {old}")).await?.only_row()?.number::<i64>(0) {
            let higher = format!("CASE WHEN purged_below < {newest} THEN {newest} ELSE purged_below END");
            session.begin(&format!("UPDATE _rowtide_topics SET purged_below = {higher} WHERE id = {id}")).await?;
            session.run(format!("DELETE {old} AND version <= {newest}")).await?;
            session.commit().await?;
        }
        let young = first_number_at(Timestamp::now() - KEEP_BATCHES);
        let unused =
            format!("batch < {young} AND batch NOT IN (SELECT batch FROM _rowtide_sent WHERE topic_id = {id})");
        Ok(session.run(format!("DELETE FROM _rowtide_sending WHERE topic_id = {id} AND {unused}")).await.map(drop)?)
    }
}

fn entry(row: &TextRow) -> Result<(Key, Entry)> {
    let key = Key::unpack(hex::decode(row.cell(0).unwrap_or_default()).unwrap_or_default());
    Ok((key, Entry { version: Version(row.number(1)?), hash: row.number(2).ok(), confirmed: !row.flag(3) }))
}
