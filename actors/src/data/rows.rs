//! What a put or a get returns.

use std::borrow::Cow;

use bytes::Bytes;
use tensorferry_protocol::{
    ErrorKind, Result, RowId, Tags, controller::Located, layout::ColumnLayout,
};

use super::{Column, Number};

/// Rows in the order that was asked for, with their fields.
///
/// `D` is `()` where there are no bytes to return: after a put, a `describe` or a `get_into`.
#[derive(Clone, Debug)]
pub struct Rows<D = Bytes> {
    pub(crate) ids: Vec<RowId>,
    pub(crate) keys: Vec<Option<String>>,
    tags: Vec<Tags>,
    pub(crate) skipped: Vec<usize>,
    pub(crate) attempts: Vec<u32>,
    pub(crate) too_large: Vec<usize>,
    pub(crate) fields: Vec<(String, Column<D>)>,
}

impl<D> Default for Rows<D> {
    fn default() -> Self {
        Self::described(Located::default())
    }
}

impl Rows {
    /// One field's [elements](Column::values).
    pub fn values<T: Number>(&self, field: &str) -> Result<Cow<'_, [T]>> {
        let missing = || {
            ErrorKind::MissingField
                .error(format!("field {field:?} was not read"))
                .about(vec![field.into()])
        };
        self.field(field)
            .ok_or_else(missing)?
            .values()
            .map_err(|error| error.within(format_args!("field {field:?}")))
    }
}

impl<D> Rows<D> {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Each row's id.
    pub fn ids(&self) -> &[RowId] {
        &self.ids
    }

    /// Each row's key. Empty unless tags were asked for.
    pub fn keys(&self) -> &[Option<String>] {
        &self.keys
    }

    /// Each row's tags. Empty unless they were asked for.
    pub fn tags(&self) -> &[Tags] {
        &self.tags
    }

    /// Positions in the request that [`Query::skip_missing`](super::Query::skip_missing) or
    /// [`Batch::if_present`](super::Batch::if_present) left out of these rows, or that
    /// [`Batch::if_absent`](super::Batch::if_absent) left unchanged.
    pub fn skipped(&self) -> &[usize] {
        &self.skipped
    }

    /// After a take: for each row, one more than the number of the task's leases on it that failed.
    pub fn attempts(&self) -> &[u32] {
        &self.attempts
    }

    /// Positions in a `get_rows_into` or `get_scattered` whose row did not fit its buffers, or ends
    /// before a range that was wanted. Those buffers are untouched.
    pub fn too_large(&self) -> &[usize] {
        &self.too_large
    }

    /// The field of this name.
    pub fn field(&self, name: &str) -> Option<&Column<D>> {
        self.fields().find_map(|(field, column)| (field == name).then_some(column))
    }

    /// The fields, in the order asked for, or else by name.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&str, &Column<D>)> {
        self.fields.iter().map(|(name, column)| (name.as_str(), column))
    }

    /// Takes the fields out.
    pub fn into_fields(self) -> Vec<(String, Column<D>)> {
        self.fields
    }

    pub(crate) fn checked<T: Number>(self) -> Result<Self> {
        for (field, column) in self.fields() {
            column.check::<T>().map_err(|error| error.within(format_args!("field {field:?}")))?;
        }
        Ok(self)
    }

    /// The rows that the controller described, with no bytes yet.
    pub(crate) fn described(located: Located) -> Self {
        let column = |ColumnLayout { field, runs }| {
            let mut column = Column::<D>::new();
            for run in runs {
                match column.runs.last_mut() {
                    Some((rows, cell_type)) if *cell_type == run.cell_type => *rows += run.rows,
                    _ => column.runs.push((run.rows, run.cell_type)),
                }
            }
            (field, column)
        };
        Self {
            ids: located.ids,
            keys: located.keys,
            tags: located.tags,
            skipped: located.skipped.into_iter().map(|position| position as usize).collect(),
            attempts: Vec::new(),
            too_large: Vec::new(),
            fields: located.columns.into_iter().map(column).collect(),
        }
    }
}
