//! The caller's buffers for a get that spreads each row over several.

use std::ops::Range;

/// Where the bytes of each row of a query go, in the query's order.
///
/// A row's bytes are its cells back to back.
#[derive(Debug)]
pub struct Scatter<B> {
    pub(crate) buffers: Vec<B>,
    pub(crate) rows: Vec<RowBuffers>,
}

/// Which of the buffers are one row's, and what goes into them.
#[derive(Clone, Debug)]
pub enum RowBuffers {
    /// The next so many take the whole row, one after another.
    Whole(usize),
    /// One buffer for each of these offsets in the row.
    Ranges(Vec<u64>),
}

impl<B> Default for Scatter<B> {
    fn default() -> Self {
        Self { buffers: Vec::new(), rows: Vec::new() }
    }
}

impl<B> Scatter<B> {
    /// With no rows yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a row that is read whole. It fills `buffers` in order, for as far as it reaches.
    pub fn push_row(&mut self, buffers: impl IntoIterator<Item = B>) {
        let before = self.buffers.len();
        self.buffers.extend(buffers);
        self.rows.push(RowBuffers::Whole(self.buffers.len() - before));
    }

    /// Adds a row that is read in part. Each buffer is filled from its offset in the row.
    pub fn push_ranges(&mut self, ranges: impl IntoIterator<Item = (u64, B)>) {
        let (offsets, buffers): (_, Vec<_>) = ranges.into_iter().unzip();
        self.buffers.extend(buffers);
        self.rows.push(RowBuffers::Ranges(offsets));
    }

    /// All the buffers, in the order in which they were added.
    pub fn into_buffers(self) -> Vec<B> {
        self.buffers
    }
}

impl RowBuffers {
    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Whole(count) => *count,
            Self::Ranges(offsets) => offsets.len(),
        }
    }

    /// The range of a row of `row_bytes` for each buffer, given their sizes. Otherwise it says what
    /// is amiss, as the end of a sentence.
    pub(crate) fn ranges(
        &self,
        row_bytes: u64,
        sizes: impl Iterator<Item = u64>,
        ranges: &mut Vec<Range<u64>>,
    ) -> Result<(), String> {
        ranges.clear();
        match self {
            Self::Whole(count) => {
                let mut room = 0;
                for size in sizes {
                    ranges.push(row_bytes.min(room)..row_bytes.min(room + size));
                    room += size;
                }
                match count {
                    _ if row_bytes <= room => Ok(()),
                    1 => Err(format!("its buffer has {room}")),
                    _ => Err(format!("its buffers have {room}")),
                }
            }
            Self::Ranges(offsets) => {
                let range = |(&offset, size): (&u64, u64)| offset..offset.saturating_add(size);
                ranges.extend(offsets.iter().zip(sizes).map(range));
                let outside = ranges.iter().find(|range| range.end > row_bytes);
                outside.map_or(Ok(()), |range| Err(format!("bytes {range:?} are wanted")))
            }
        }
    }
}
