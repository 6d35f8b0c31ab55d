//! Choosing rows by their tags, to list or to clear them.

use std::sync::Arc;

use tensorferry_protocol::{
    RowId, Tags, controller as wire,
    listing::{List, Page, TagFilter},
    sampler::Grouping,
};

/// Narrows a [listing](super::Client::list_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListOptions(List);

impl ListOptions {
    /// Every row.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only rows whose tags meet this condition, and any others given.
    pub fn filter(mut self, condition: TagFilter) -> Self {
        self.0.filter.push(condition);
        self
    }

    /// Only rows that `task` has [set aside](super::Take::max_attempts).
    pub fn set_aside_by(self, task: impl Into<String>) -> Self {
        Self(List { set_aside_by: Some(task.into()), ..self.0 })
    }

    /// Only rows that have [lost](ListedRow::lost) a cell.
    pub fn lost(self) -> Self {
        Self(List { lost: true, ..self.0 })
    }

    /// Only rows with a higher id. Give the last id of one page to get the next.
    pub fn after(self, id: RowId) -> Self {
        Self(List { after: Some(id), ..self.0 })
    }

    /// At most this many rows.
    pub fn limit(self, rows: usize) -> Self {
        Self(List { limit: Some(rows as u64), ..self.0 })
    }

    pub(crate) fn into_request(self, partition: &str) -> List {
        List { partition: partition.into(), ..self.0 }
    }
}

/// The rows that [`clear_where`](super::Client::clear_where) removes.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClearWhere(wire::ClearWhere);

impl ClearWhere {
    /// Those that meet every condition, and that no task is working on.
    pub fn new(conditions: impl IntoIterator<Item = TagFilter>) -> Self {
        Self(wire::ClearWhere { filter: conditions.into_iter().collect(), ..Default::default() })
    }

    /// A group goes whole if any of its rows meets the conditions, and stays whole if any is spared.
    pub fn groups(self, grouping: Grouping) -> Self {
        Self(wire::ClearWhere { groups: Some(grouping), ..self.0 })
    }

    /// Only rows that have [lost](ListedRow::lost) a cell. This needs no other condition.
    pub fn lost(self) -> Self {
        Self(wire::ClearWhere { lost: true, ..self.0 })
    }

    /// Also rows that are on lease, or that wait for their rank.
    pub fn leased(self) -> Self {
        Self(wire::ClearWhere { leased: true, ..self.0 })
    }

    pub(crate) fn into_request(self, partition: &str) -> wire::ClearWhere {
        wire::ClearWhere { partition: partition.into(), ..self.0 }
    }
}

/// One row of a listing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ListedRow {
    /// The row's id.
    pub id: RowId,
    /// The row's key, if it has one.
    pub key: Option<String>,
    /// The row's tags.
    pub tags: Tags,
    /// The names of the row's fields, in order.
    pub fields: Arc<[String]>,
    /// Whether one of its cells was lost with its unit.
    pub lost: bool,
}

pub(crate) fn rows_of(page: Page) -> impl Iterator<Item = ListedRow> {
    let field_sets: Vec<Arc<[String]>> = page.field_sets.into_iter().map(Into::into).collect();
    page.rows.into_iter().map(move |row| ListedRow {
        id: row.id,
        key: row.key,
        tags: row.tags,
        fields: field_sets[row.fields as usize].clone(),
        lost: row.lost,
    })
}
