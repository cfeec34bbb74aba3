//! Rows, packed into shared buffers so that a page costs a few allocations.

use bytes::{BufMut, Bytes, BytesMut};

/// One value in the form that its [`Kind`](crate::Kind) describes, or SQL NULL.
pub type Cell<'a> = Option<&'a [u8]>;

const NULL: u32 = u32::MAX;
const BUFFER_BYTES: usize = 64 * 1024;

/// The cells of one row, each stored as a little-endian length and that many bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Row(Bytes);

impl Row {
    pub fn from_cells<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        // Enough for most keys and short rows, which then take one allocation.
        let mut packed = BytesMut::with_capacity(24);
        cells.into_iter().for_each(|cell| pack(&mut packed, cell));
        Self(packed.freeze())
    }

    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let mut rest: &[u8] = &self.0;
        std::iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk()?;
            let length = u32::from_le_bytes(*length);
            if length == NULL {
                rest = tail;
                return Some(None);
            }
            let (cell, tail) = tail.split_at_checked(length as usize)?;
            rest = tail;
            Some(Some(cell))
        })
    }

    pub fn packed(&self) -> &[u8] {
        &self.0
    }

    /// Reads back what [`packed`](Self::packed) gave.
    pub fn unpack(packed: Vec<u8>) -> Self {
        Self(packed.into())
    }

    /// A copy that does not keep its page's buffer alive.
    pub(crate) fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

/// Builds many rows in one buffer.
#[derive(Default)]
pub struct RowBuilder(BytesMut);

impl RowBuilder {
    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        self.reserve(size_of::<u32>() + cell.map_or(0, <[u8]>::len));
        pack(&mut self.0, cell);
    }

    /// Pushes a cell of `length` zeros, and gives it to be filled.
    pub fn push_zeros(&mut self, length: usize) -> &mut [u8] {
        self.reserve(size_of::<u32>() + length);
        self.0.put_u32_le(length as u32);
        let start = self.0.len();
        self.0.resize(start + length, 0);
        &mut self.0[start..]
    }

    /// Makes room for so many `bytes`. A row that outgrows its room is copied, which is costly for a large one.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        if self.0.capacity() - self.0.len() < bytes {
            self.0.reserve(bytes + BUFFER_BYTES);
        }
    }

    /// The cells pushed since the last call.
    #[inline]
    pub fn finish(&mut self) -> Row {
        Row(self.0.split().freeze())
    }
}

#[inline]
fn pack(buffer: &mut BytesMut, cell: Cell<'_>) {
    // No supported server sends a value of 4 GiB, so the length cannot wrap.
    buffer.extend_from_slice(&cell.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes());
    buffer.extend_from_slice(cell.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn rows_from_one_builder_keep_their_cells_apart() {
        let long = vec![7; 3 * BUFFER_BYTES];
        let rows: [Vec<Cell<'_>>; 3] = [vec![None, Some(b"")], vec![Some(b"a"), Some(&long)], vec![]];
        let mut builder = RowBuilder::default();
        let built = rows.each_ref().map(|cells| {
            cells.iter().for_each(|cell| builder.push(*cell));
            builder.finish()
        });
        for (row, cells) in built.iter().zip(&rows) {
            assert_eq!(&row.cells().collect::<Vec<_>>(), cells);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_cells_come_back(cells in any::<[Option<Vec<u8>>; 4]>()) {
            let cells = || cells.iter().map(Option::as_deref);
            prop_assert!(Row::from_cells(cells()).cells().eq(cells()));
        }

        #[test]
        fn damaged_packing_gives_no_more_than_it_holds(packed in prop::collection::vec(prop::sample::select(&[0u8, 0, 0, 1, 255][..]), 0..24)) {
            prop_assert!(packed.starts_with(Row::from_cells(Row::unpack(packed.clone()).cells()).packed()));
        }
    }
}
