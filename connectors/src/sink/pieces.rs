//! Large values that go ahead of their statement in pieces, each into a variable of the session.
//!
//! A driver copies a statement twice while it sends it, which for a value of 100 MiB is most of the process's memory.

use rowtide_pipeline::Result;
use rowtide_schemas::Kind;

use super::write::Transaction;
use crate::sql::{Inexact, list};

const PIECE_BYTES: usize = 1 << 20;
/// A smaller value stays in its statement.
const LEAST_BYTES: usize = 4 * PIECE_BYTES;

#[derive(Default)]
pub(super) struct Pieces<'a>(Vec<Piece<'a>>);

enum Piece<'a> {
    Text(&'a str),
    Binary(&'a [u8]),
}

impl<'a> Pieces<'a> {
    /// Cuts `value` up, and gives the expression that joins it again. `None` if it should be a literal.
    pub fn add(&mut self, kind: &Kind, value: &'a [u8]) -> Option<String> {
        let first = self.0.len();
        match kind {
            _ if value.len() < LEAST_BYTES => return None,
            Kind::Bytes => self.0.extend(value.chunks(PIECE_BYTES).map(Piece::Binary)),
            Kind::Text { .. } | Kind::Json { .. } if Inexact::parse(kind, value).is_none() => {
                let mut rest = str::from_utf8(value).ok()?;
                while !rest.is_empty() {
                    let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                    self.0.push(Piece::Text(piece));
                    rest = after;
                }
            }
            _ => return None,
        }
        Some(format!("CONCAT({})", list((first..self.0.len()).map(variable))))
    }

    pub fn bytes(&self) -> usize {
        let bytes = |piece: &Piece<'_>| match piece {
            Piece::Text(text) => text.len(),
            Piece::Binary(bytes) => bytes.len(),
        };
        self.0.iter().map(bytes).sum()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Transaction<'_> {
    pub async fn send_pieces(&mut self, pieces: &Pieces<'_>) -> Result<()> {
        let dialect = self.session.dialect();
        for (number, piece) in pieces.0.iter().enumerate() {
            let mut sql = format!("SET {} = ", variable(number)).into_bytes();
            match piece {
                Piece::Text(text) => dialect.push_text(&mut sql, text.as_bytes()),
                Piece::Binary(bytes) => dialect.push_bytes(&mut sql, bytes),
            }
            self.session.run(sql).await?;
        }
        Ok(())
    }

    /// Frees the server's memory of them.
    pub async fn forget_pieces(&mut self, pieces: &Pieces<'_>) -> Result<()> {
        if !pieces.0.is_empty() {
            let assignments = (0..pieces.0.len()).map(|number| format!("{} = NULL", variable(number)));
            self.session.run(format!("SET {}", list(assignments))).await?;
        }
        Ok(())
    }
}

fn variable(number: usize) -> String {
    format!("@_rowtide_piece{number}")
}
