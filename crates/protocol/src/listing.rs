//! Listings of rows and partitions, and conditions on tags.

use std::{cmp::Ordering, ops::Bound};

use serde::{Deserialize, Serialize};

use crate::{Result, RowId, Tag, Tags, codec, limits, request};

/// A condition on one tag. A row without the tag meets only [`TagFilter::absent`].
///
/// Whole and real numbers compare with each other, and text with text. Other values are only equal
/// or not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TagFilter {
    tag: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Test {
    Present,
    Absent,
    Equal(Tag),
    NotEqual(Tag),
    Below(Tag),
    AtMost(Tag),
    Above(Tag),
    AtLeast(Tag),
    /// In the order of [`order_tags`], as is the next.
    OneOf(Vec<Tag>),
    NoneOf(Vec<Tag>),
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident => $test:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(tag: impl Into<String>, value: impl Into<Tag>) -> Self {
            Self { tag: tag.into(), test: Test::$test(value.into()) }
        }
    )*};
}

impl TagFilter {
    /// The row has the tag.
    pub fn present(tag: impl Into<String>) -> Self {
        Self { tag: tag.into(), test: Test::Present }
    }

    /// The row lacks the tag.
    pub fn absent(tag: impl Into<String>) -> Self {
        Self { tag: tag.into(), test: Test::Absent }
    }

    comparisons! {
        /// The tag is `value`.
        equal => Equal,
        /// The tag is there, and is not `value`.
        not_equal => NotEqual,
        /// The tag is less than `value`.
        below => Below,
        /// The tag is `value` or less.
        at_most => AtMost,
        /// The tag is more than `value`.
        above => Above,
        /// The tag is `value` or more.
        at_least => AtLeast,
    }

    /// The tag is one of `values`.
    pub fn one_of(tag: impl Into<String>, values: impl IntoIterator<Item: Into<Tag>>) -> Self {
        Self { tag: tag.into(), test: Test::OneOf(sorted(values)) }
    }

    /// The tag is there, and is none of `values`.
    pub fn none_of(tag: impl Into<String>, values: impl IntoIterator<Item: Into<Tag>>) -> Self {
        Self { tag: tag.into(), test: Test::NoneOf(sorted(values)) }
    }

    /// The name of the tag.
    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// For a comparison, a range in [`order_tags`] that has every value which it accepts.
    #[doc(hidden)]
    pub fn bounds(&self) -> Option<(Bound<&Tag>, Bound<&Tag>)> {
        use Bound::{Included, Unbounded};
        match &self.test {
            Test::Present | Test::Absent | Test::NotEqual(_) => None,
            Test::OneOf(_) | Test::NoneOf(_) => None,
            Test::Equal(value) => Some((Included(value), Included(value))),
            Test::Below(value) | Test::AtMost(value) => Some((Unbounded, Included(value))),
            Test::Above(value) | Test::AtLeast(value) => Some((Included(value), Unbounded)),
        }
    }

    /// Whether a row with this value of the tag meets the condition.
    pub fn accepts(&self, value: Option<&Tag>) -> bool {
        let Some(value) = value else { return self.test == Test::Absent };
        let is = |other, wanted: fn(Ordering) -> bool| compare(value, other).is_some_and(wanted);
        let is_among = |others: &[Tag]| {
            let nearest = others.binary_search_by(|other| order_tags(other, value));
            nearest.is_ok_and(|at| compare(value, &others[at]).is_some_and(Ordering::is_eq))
        };
        match &self.test {
            Test::OneOf(others) => is_among(others),
            Test::NoneOf(others) => !is_among(others),
            Test::Present => true,
            Test::Absent => false,
            Test::Equal(other) => is(other, Ordering::is_eq),
            Test::NotEqual(other) => !is(other, Ordering::is_eq),
            Test::Below(other) => is(other, Ordering::is_lt),
            Test::AtMost(other) => is(other, Ordering::is_le),
            Test::Above(other) => is(other, Ordering::is_gt),
            Test::AtLeast(other) => is(other, Ordering::is_ge),
        }
    }
}

fn sorted(values: impl IntoIterator<Item: Into<Tag>>) -> Vec<Tag> {
    let mut values = Vec::from_iter(values.into_iter().map(Into::into));
    values.sort_by(order_tags);
    values
}

pub fn check_filter(filter: &[TagFilter]) -> Result<()> {
    limits::TAGS_PER_ROW.check(filter.len())?;
    let listed = filter.iter().map(|condition| match &condition.test {
        Test::OneOf(values) | Test::NoneOf(values) => values.len(),
        _ => 0,
    });
    limits::FILTER_VALUES.check(listed.sum())
}

/// A total order that agrees with every comparison a filter can make: numbers, text, then the rest.
pub fn order_tags(left: &Tag, right: &Tag) -> Ordering {
    let class = |tag: &Tag| match tag {
        Tag::Int(_) => 0,
        Tag::Float(number) if !number.is_nan() => 0,
        Tag::Text(_) => 1,
        _ => 2,
    };
    compare(left, right).unwrap_or_else(|| {
        class(left).cmp(&class(right)).then_with(|| codec::encode(left).cmp(&codec::encode(right)))
    })
}

fn compare(left: &Tag, right: &Tag) -> Option<Ordering> {
    match (left, right) {
        (Tag::Int(left), Tag::Int(right)) => Some(left.cmp(right)),
        (Tag::Float(left), Tag::Float(right)) => left.partial_cmp(right),
        // A large whole number rounds on its way to a float, so a tie is settled as whole numbers.
        (Tag::Int(left), Tag::Float(right)) => {
            Some((*left as f64).partial_cmp(right)?.then(i128::from(*left).cmp(&(*right as i128))))
        }
        (Tag::Float(_), Tag::Int(_)) => compare(right, left).map(Ordering::reverse),
        (Tag::Text(left), Tag::Text(right)) => Some(left.cmp(right)),
        _ => (left == right).then_some(Ordering::Equal),
    }
}

/// Lists rows in order of id, as they are at one moment. A partition that does not exist is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct List {
    pub partition: String,
    /// A row must meet all of these.
    pub filter: Vec<TagFilter>,
    /// Only rows that this task has set aside.
    pub set_aside_by: Option<String>,
    /// Only rows that have lost a cell.
    pub lost: bool,
    /// Only rows with a higher id.
    pub after: Option<RowId>,
    pub limit: Option<u64>,
}
request!(List, "list" => Page);

/// Reads on in a listing that did not fit one reply. It is `Stale` if the listing has lapsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextPage {
    pub listing: u64,
    pub page: u32,
}
request!(NextPage, "next_page" => Page);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub rows: Vec<ListedRow>,
    /// Each in order of name.
    pub field_sets: Vec<Vec<String>>,
    /// There may be more even after a page with no rows.
    pub next: Option<NextPage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedRow {
    pub id: RowId,
    pub key: Option<String>,
    pub tags: Tags,
    /// An index into the page's `field_sets`.
    pub fields: u32,
    pub lost: bool,
}

/// Lists the partitions in order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListPartitions;
request!(ListPartitions, "list_partitions" => Vec<PartitionSummary>);

/// The size and state of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionSummary {
    /// The partition's name.
    pub name: String,
    /// Reserved rows count too.
    pub rows: u64,
    /// Of one copy of every cell.
    pub bytes: u64,
    /// Whether it takes no more new rows.
    pub sealed: bool,
}
