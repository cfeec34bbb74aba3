//! The table in which `finish --dry-run` keeps checksums for the last verification. Without it, that is a whole one.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rowtide_pipeline::Result;
use rowtide_schemas::{Key, TableName};

use super::SqlSink;
use crate::sql::{Session, create_missing, existing, own_tables};

pub(super) const TABLE: &str = "_rowtide_rehearsals";
/// A row of so many is within any server's packet.
const CHECKSUMS_IN_A_ROW: usize = 32_768;

/// The values of `pipeline` and `table_id`, as literals.
fn key_of(sink: &SqlSink, session: &Session, table: &TableName) -> [String; 2] {
    [sink.pipeline.clone(), Key::new(&[table.to_string()]).id()].map(|text| session.dialect().text(&text))
}

pub(super) async fn keep(sink: &SqlSink, table: &TableName, checksums: &[u64]) -> Result<bool> {
    let session = &mut sink.pool.session().await?;
    let columns = format!(
        "pipeline VARCHAR(64) NOT NULL, table_id VARCHAR(32) NOT NULL, part INT NOT NULL, checksums {} NOT NULL, \
         PRIMARY KEY (pipeline, table_id, part)",
        session.dialect().long_text()
    );
    if let Err(error) = create_missing(session, &own_tables(session.dialect(), [(TABLE, columns)]), sink.ddl).await {
        tracing::debug!(%table, %error, "the rehearsal's checksums are not kept");
        return Ok(false);
    }
    let [pipeline, id] = key_of(sink, session, table);
    session.begin(&format!("DELETE FROM {TABLE} WHERE pipeline = {pipeline} AND table_id = {id}")).await?;
    for (part, checksums) in checksums.chunks(CHECKSUMS_IN_A_ROW).enumerate() {
        let text =
            BASE64_STANDARD.encode(checksums.iter().flat_map(|checksum| checksum.to_le_bytes()).collect::<Vec<_>>());
        let columns = "pipeline, table_id, part, checksums";
        session.run(format!("INSERT INTO {TABLE} ({columns}) VALUES ({pipeline}, {id}, {part}, '{text}')")).await?;
    }
    session.commit().await?;
    Ok(true)
}

pub(super) async fn kept(sink: &SqlSink, table: &TableName) -> Result<Vec<u64>> {
    let session = &mut sink.pool.session().await?;
    if existing(session, &[TABLE]).await?.is_empty() {
        return Ok(Vec::new());
    }
    let [pipeline, id] = key_of(sink, session, table);
    let query = format!("SELECT checksums FROM {TABLE} WHERE pipeline = {pipeline} AND table_id = {id} ORDER BY part");
    let rows = session.run_if_allowed(&query).await?.unwrap_or_default();
    // A checksum that is lost only has its rows compared.
    let bytes: Vec<_> = rows.iter().flat_map(|row| BASE64_STANDARD.decode(row.text(0)).unwrap_or_default()).collect();
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}
