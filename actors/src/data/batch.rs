//! The rows of one put.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tensorferry_protocol::{
    ErrorKind, Result, RowId, Tags, check_tags,
    controller::{Destination, Selection},
    limits,
};

use super::{Column, CopyOptions, Lease, LeaseGuard};

/// Rows to put, with their fields and tags. They become visible together, or not at all.
///
/// A row that exists keeps its other fields and tags, and has the ones given here replaced.
#[derive(Clone, Debug)]
#[must_use]
pub struct Batch<D = Bytes> {
    pub(crate) rows: Destination,
    pub(crate) fields: Vec<(String, Column<D>)>,
    pub(crate) tags: Vec<Tags>,
    pub(crate) mode: WriteMode,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WriteMode {
    pub if_absent: bool,
    pub if_present: bool,
    pub pin: bool,
    pub soft_pin: Option<Duration>,
    pub copies: CopyOptions,
    pub describe: bool,
    pub lease: Option<Arc<LeaseGuard>>,
    pub acknowledge: bool,
}

impl<D> Batch<D> {
    /// This many new rows, without keys.
    pub fn new(rows: usize) -> Self {
        Self::to(Destination::New(rows.try_into().unwrap_or(u32::MAX)))
    }

    /// The rows with these keys, which are made if they do not exist. No key may appear twice.
    pub fn with_keys(keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::to(Destination::Rows(Selection::Keys(keys.into_iter().map(Into::into).collect())))
    }

    /// The rows with these ids, which must exist or be reserved. No id may appear twice.
    pub fn with_ids(ids: impl IntoIterator<Item = RowId>) -> Self {
        Self::to(Destination::Rows(Selection::Ids(ids.into_iter().collect())))
    }

    fn to(rows: Destination) -> Self {
        Self { rows, fields: Vec::new(), tags: Vec::new(), mode: WriteMode::default() }
    }

    /// Adds a field, with a cell for each row.
    pub fn field(mut self, name: impl Into<String>, column: Column<D>) -> Self {
        self.fields.push((name.into(), column));
        self
    }

    /// Gives each row its tags, which merge with those that it has.
    pub fn tags(self, tags: impl IntoIterator<Item = Tags>) -> Self {
        Self { tags: tags.into_iter().collect(), ..self }
    }

    /// Leaves alone each row that already has a field or a tag, and reports it as
    /// [skipped](super::Rows::skipped).
    pub fn if_absent(mut self) -> Self {
        self.mode.if_absent = true;
        self
    }

    /// Leaves out each key or id that names no row, and reports it as
    /// [skipped](super::Rows::skipped). So a late write neither fails nor brings a cleared row back.
    pub fn if_present(mut self) -> Self {
        self.mode.if_present = true;
        self
    }

    /// Writes nothing, and fails with [`Stale`](ErrorKind::Stale), if `lease` has ended. So a worker
    /// that has lost its rows cannot overwrite what their next holder wrote.
    pub fn lease(mut self, lease: &Lease) -> Self {
        self.mode.lease = Some(lease.0.clone());
        self
    }

    /// The same as [`lease`](Self::lease), and acknowledges it in the same change.
    pub fn acknowledge(mut self, lease: &Lease) -> Self {
        self.mode.acknowledge = true;
        self.lease(lease)
    }

    /// Pins each row that the put writes, so that a cache never drops it.
    pub fn pin(mut self) -> Self {
        self.mode.pin = true;
        self
    }

    /// In a cache, each row that the put writes counts as in use for this long, so it is evicted
    /// after all others. This replaces any soft pin that the row has, and zero only removes that.
    pub fn soft_pin(mut self, time: Duration) -> Self {
        self.mode.soft_pin = Some(time);
        self
    }

    /// Keeps this many copies on different nodes, or the cluster's `replicas` if that is more. While
    /// too few nodes are up the put waits, unless it has [`min_replicas`](Self::min_replicas).
    pub fn replicas(mut self, copies: u32) -> Self {
        self.mode.copies.replicas = Some(copies);
        self
    }

    /// Lets the put settle for as few copies as this, where the cluster lacks the nodes for its
    /// [`replicas`](Self::replicas), or lacks the room and cannot make it by evicting.
    pub fn min_replicas(mut self, copies: u32) -> Self {
        self.mode.copies.min_replicas = Some(copies);
        self
    }

    /// Tries these nodes first, in order, each given by its name or its address. One that is full,
    /// down or unknown is passed over.
    pub fn prefer_nodes(mut self, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.mode.copies.preferred_nodes = nodes.into_iter().map(Into::into).collect();
        self
    }

    /// Makes the put also return the rows' keys, their merged tags and the fields common to them.
    pub fn describe(mut self) -> Self {
        self.mode.describe = true;
        self
    }

    #[doc(hidden)]
    pub fn map_buffers<E>(self, mut convert: impl FnMut(D) -> E) -> Batch<E> {
        let Self { rows, fields, tags, mode } = self;
        let fields = fields.into_iter().map(|(name, Column { runs, pieces, is_view })| {
            (name, Column { runs, pieces: pieces.into_iter().map(&mut convert).collect(), is_view })
        });
        Batch { rows, fields: fields.collect(), tags, mode }
    }

    /// Refuses what the controller would, before any payload moves.
    pub(crate) fn check(&self) -> Result<()> {
        let rows = self.rows.count();
        let invalid = |text| Err(ErrorKind::InvalidInput.error(text));
        self.mode.copies.check()?;
        limits::ROWS_PER_CALL.check(rows)?;
        limits::FIELDS_PER_ROW.check(self.fields.len())?;
        limits::CELLS_PER_CALL.check(rows * self.fields.len())?;
        if let Destination::Rows(Selection::Keys(keys)) = &self.rows {
            keys.iter().try_for_each(|key| limits::KEY_BYTES.check(key.len()))?;
        }
        if !self.tags.is_empty() && self.tags.len() != rows {
            return invalid(format!("the batch has {rows} rows, but tags for {}", self.tags.len()));
        }
        self.tags.iter().try_for_each(check_tags)?;
        for (name, column) in &self.fields {
            limits::check_name("a field's name", name)?;
            if column.len() != rows {
                return invalid(format!(
                    "the batch has {rows} rows, but field {name:?} has {}",
                    column.len()
                ));
            }
        }
        Ok(())
    }
}

impl<D: AsRef<[u8]>> Batch<D> {
    /// The same batch over borrowed bytes.
    pub(crate) fn borrowed(&self) -> Batch<&[u8]> {
        let fields = self.fields.iter().map(|(name, column)| {
            let pieces = column.pieces.iter().map(AsRef::as_ref).collect();
            (name.clone(), Column { runs: column.runs.clone(), pieces, is_view: false })
        });
        let (rows, tags) = (self.rows.clone(), self.tags.clone());
        Batch { rows, fields: fields.collect(), tags, mode: self.mode.clone() }
    }
}
