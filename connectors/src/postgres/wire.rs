//! The messages of PostgreSQL's simple protocol, over one socket.
//!
//! The drivers cannot open a replication connection, and they copy every row and every statement. Here a row is read
//! where it lies in the buffer, and a long statement is sent in small pieces.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut, BytesMut};
use postgres_protocol::message::frontend;
use rowtide_schemas::{Cell, RowBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::errors::{classify, classify_state};
use super::socket::Stream;
use crate::Address;
use crate::sql::{Failure, Fault, Reply, TextRow, unreachable_server};

const BUFFER_BYTES: usize = 128 << 10;
/// An input buffer that is too large by more than this is replaced, which frees the memory of a large row.
const SPARE_BYTES: usize = 1 << 20;
/// A message's type and length.
const HEADER_BYTES: usize = 5;

pub(super) struct Wire {
    pub address: Address,
    socket: Stream,
    input: Vec<u8>,
    /// The part of `input` that has been received and not yet handed out.
    unread: Range<usize>,
    output: BytesMut,
    /// The answer to the last query has not been read to its end.
    is_busy: bool,
}

impl Wire {
    pub fn new(address: &Address, socket: Stream) -> Self {
        let address = address.clone();
        Self { address, socket, input: Vec::new(), unread: 0..0, output: BytesMut::new(), is_busy: false }
    }

    /// Runs statements or a replication command. One that starts a stream has no rows.
    pub async fn run(&mut self, sql: &str) -> Result<Vec<TextRow>, Failure> {
        self.query(&[sql.as_bytes()]).await?;
        Ok(self.reply().await?.rows)
    }

    /// Sends the text that `parts` make together. If the call is dropped, the connection must be dropped too.
    pub async fn query(&mut self, parts: &[&[u8]]) -> Result<(), Failure> {
        let length = i32::try_from(HEADER_BYTES + parts.iter().map(|part| part.len()).sum::<usize>())
            .map_err(|_| Failure::of_row(Fault::Value, "the statement is longer than 2 GiB".into()))?;
        while self.is_busy {
            self.next_message().await?;
        }
        self.is_busy = true;
        self.output.put_u8(b'Q');
        self.output.put_i32(length);
        for part in parts {
            self.write(part).await?;
        }
        self.output.put_u8(0);
        self.flush().await
    }

    /// The rest of the answer to a query.
    pub async fn reply(&mut self) -> Result<Reply, Failure> {
        let (mut reply, mut row, mut builder) = (Reply::default(), DataRow::default(), RowBuilder::default());
        loop {
            match self.receive().await? {
                (b'Z' | b'W', _) => return Ok(reply),
                (b'C', tag) => reply.affected = affected_rows(tag),
                (b'D', body) if row.split(body) => {
                    reply.push_row((0..row.cells.len()).map(|position| row.cell(body, position)), &mut builder);
                }
                (b'D', _) => return Err(self.broken(&DataRow::CUT_SHORT)),
                _ => {}
            }
        }
    }

    /// Runs a `COPY ... FROM STDIN` over `data`.
    pub async fn copy_in(&mut self, sql: &str, data: &[u8]) -> Result<Reply, Failure> {
        self.query(&[sql.as_bytes()]).await?;
        while self.receive().await?.0 != b'G' {
            if !self.is_busy {
                return Err(self.broken(&"it did not ask for the rows to copy"));
            }
        }
        for piece in data.chunks(BUFFER_BYTES) {
            self.output.put_u8(b'd');
            self.output.put_u32((size_of::<u32>() + piece.len()) as u32);
            self.write(piece).await?;
        }
        frontend::copy_done(&mut self.output);
        self.flush().await?;
        self.reply().await
    }

    /// What a dropped call has left unsent goes out with the next.
    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<(), Failure> {
        write(&mut self.output).map_err(|error| self.broken(&error))?;
        self.flush().await
    }

    pub async fn close(&mut self) -> Result<(), Failure> {
        frontend::terminate(&mut self.output);
        self.flush().await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        for piece in bytes.chunks(BUFFER_BYTES) {
            self.output.put_slice(piece);
            if self.output.len() >= BUFFER_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let sent = async {
            self.socket.write_all_buf(&mut self.output).await?;
            self.socket.flush().await
        };
        sent.await.map_err(|error| self.broken(&error))
    }

    /// The next message's type and body. Dropping the call loses nothing.
    pub async fn receive(&mut self) -> Result<(u8, &[u8]), Failure> {
        let (kind, body) = self.next_message().await?;
        let body = &self.input[body];
        if kind == b'E' { Err(self.server_error(body)) } else { Ok((kind, body)) }
    }

    async fn next_message(&mut self) -> Result<(u8, Range<usize>), Failure> {
        loop {
            let length = match self.input[self.unread.clone()].first_chunk::<HEADER_BYTES>() {
                None => HEADER_BYTES,
                Some(&[_, a, b, c, d]) => match usize::try_from(i32::from_be_bytes([a, b, c, d])) {
                    Ok(length @ 4..) => length + 1,
                    _ => return Err(self.broken(&"it does not speak PostgreSQL's protocol")),
                },
            };
            if self.unread.len() >= length {
                let start = self.unread.start;
                self.unread.start += length;
                self.is_busy &= self.input[start] != b'Z';
                return Ok((self.input[start], start + HEADER_BYTES..start + length));
            }
            self.make_room(length);
            match self.socket.read(&mut self.input[self.unread.end..]).await {
                Ok(0) => return Err(self.broken(&"the connection was closed")),
                Ok(bytes) => self.unread.end += bytes,
                // The refusal of a client's certificate comes after the handshake.
                Err(error) => return Err(classify(&self.address, error.into())),
            }
        }
    }

    /// Moves what is unread to the start of a buffer that has room for a message of `length`.
    fn make_room(&mut self, length: usize) {
        let (needed, kept) = (length.max(BUFFER_BYTES), self.unread.len());
        if !(needed..=needed + SPARE_BYTES).contains(&self.input.len()) {
            let former = std::mem::replace(&mut self.input, vec![0; needed]);
            self.input[..kept].copy_from_slice(&former[self.unread.clone()]);
        } else if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
        }
        self.unread = 0..kept;
    }

    pub fn broken(&self, why: &dyn std::fmt::Display) -> Failure {
        unreachable_server(&self.address, why).into()
    }

    fn server_error(&self, fields: &[u8]) -> Failure {
        let field = |code: u8| {
            let found = fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[code]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        classify_state(&self.address, &field(b'C'), field(b'M'), Some(&field(b'R')))
    }
}

/// Where the cells of the last row lie in its message.
#[derive(Default)]
pub(super) struct DataRow {
    cells: Vec<Option<Range<usize>>>,
}

impl DataRow {
    pub const CUT_SHORT: &str = "a row was cut short";

    /// False if `body` is not a whole row.
    #[inline]
    pub fn split(&mut self, body: &[u8]) -> bool {
        self.cells.clear();
        let mut rest = body;
        let Ok(count) = rest.try_get_u16() else { return false };
        for _ in 0..count {
            let Ok(length) = rest.try_get_i32() else { return false };
            // A negative length stands for NULL.
            let (length, start) = (usize::try_from(length).ok(), body.len() - rest.len());
            let Some(after) = rest.get(length.unwrap_or(0)..) else { return false };
            self.cells.push(length.map(|length| start..start + length));
            rest = after;
        }
        true
    }

    #[inline]
    pub fn cell<'a>(&self, body: &'a [u8], position: usize) -> Cell<'a> {
        body.get(self.cells.get(position)?.clone()?)
    }
}

/// The last word of a tag such as `INSERT 0 5`. A command that counts nothing has none.
fn affected_rows(tag: &[u8]) -> u64 {
    let tag = String::from_utf8_lossy(tag);
    tag.trim_end_matches('\0').rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_row_gives_its_cells_back_and_no_part_of_it_passes_for_whole(cells in any::<[Option<Vec<u8>>; 3]>()) {
            let mut body = vec![0, 3];
            for cell in &cells {
                body.put_i32(cell.as_ref().map_or(-1, |cell| cell.len() as i32));
                body.put_slice(cell.as_deref().unwrap_or_default());
            }
            let mut row = DataRow::default();
            prop_assert!(row.split(&body));
            prop_assert!((0..3).all(|position| row.cell(&body, position) == cells[position].as_deref()));
            prop_assert!((0..body.len()).all(|end| !row.split(&body[..end])));
        }
    }
}
