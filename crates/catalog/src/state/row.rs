//! One row, kept small: a controller holds millions.

use tensorferry_protocol::{RowId, Tag, Tags, listing::TagFilter};
use tensorferry_stored::partitions::Cell;

use super::{
    tables::{NameId, Tables},
    units::Units,
};

#[derive(Clone, Default)]
pub struct Row {
    pub key: Option<Box<str>>,
    /// In order of their names' ids, as are the tags.
    pub cells: Box<[Cell]>,
    pub tags: Box<[(NameId, Tag)]>,
    /// How many rows were made in its partition before it.
    pub ordinal: u64,
    /// In a cache, when it was last used, or when its soft pin ends.
    pub used: u64,
}

impl Row {
    pub fn cell(&self, field: NameId) -> Option<&Cell> {
        let at = self.cells.binary_search_by_key(&field, |cell| cell.field).ok()?;
        Some(&self.cells[at])
    }

    /// Looks at position `hint` first, since neighbouring rows mostly have the same fields.
    pub fn cell_near(&self, field: NameId, hint: &mut usize) -> Option<&Cell> {
        if self.cells.get(*hint).is_none_or(|cell| cell.field != field) {
            *hint = self.cells.binary_search_by_key(&field, |cell| cell.field).ok()?;
        }
        Some(&self.cells[*hint])
    }

    /// Whether both rows have exactly the same fields.
    pub fn has_fields_of(&self, other: &Self) -> bool {
        self.cells.iter().map(|cell| cell.field).eq(other.cells.iter().map(|cell| cell.field))
    }

    pub fn tag(&self, name: &str, tables: &Tables) -> Option<&Tag> {
        let at = self.tags.binary_search_by_key(&tables.name_id(name)?, |tag| tag.0).ok()?;
        Some(&self.tags[at].1)
    }

    pub fn meets(&self, filter: &[TagFilter], tables: &Tables) -> bool {
        filter.iter().all(|filter| filter.accepts(self.tag(filter.tag(), tables)))
    }

    pub fn is_lost(&self, tables: &Tables, units: &Units) -> bool {
        units.any_lost() && self.cells.iter().any(|cell| tables.lost_with(cell, units).is_some())
    }

    /// Its key, or else its id, if it has lost a cell.
    pub fn name_if_lost(&self, id: RowId, tables: &Tables, units: &Units) -> Option<String> {
        self.cells.iter().find_map(|cell| tables.lost_with(cell, units))?;
        Some(self.key.as_deref().map_or_else(|| id.to_string(), str::to_owned))
    }

    /// Roughly what its key and tags take in a message.
    pub fn key_and_tag_bytes(&self, tables: &Tables) -> usize {
        let tags = self.tags.iter().map(|(name, tag)| match tag {
            Tag::Text(text) => tables.names[*name].len() + text.len(),
            Tag::Bytes(bytes) => tables.names[*name].len() + bytes.len(),
            _ => tables.names[*name].len() + 1,
        });
        self.key.as_deref().map_or(0, str::len) + tags.sum::<usize>()
    }

    /// What copying or freeing it counts towards a step.
    pub fn size(&self) -> usize {
        1 + self.cells.len() + self.tags.len()
    }

    pub fn named_tags(&self, tables: &Tables) -> Tags {
        self.tags.iter().map(|(name, tag)| (tables.names[*name].clone(), tag.clone())).collect()
    }

    /// `cells` must be in order of field. Returns the bytes that they replaced.
    pub fn put_cells(&mut self, cells: &[Cell], tables: &mut Tables) -> u64 {
        if self.cells.is_empty() {
            self.cells = cells.into();
            return 0;
        }
        let mut replaced = 0;
        let replace =
            |old: &mut Cell, new| replaced += tables.release(&std::mem::replace(old, new));
        merge(&mut self.cells, cells.iter().copied(), |cell| cell.field, replace);
        replaced
    }

    pub fn put_tags(&mut self, tags: Tags, tables: &mut Tables) {
        let tags: Vec<_> =
            tags.into_iter().map(|(name, tag)| (tables.names.acquire(&name, 1), tag)).collect();
        let replace =
            |old: &mut (NameId, Tag), new| tables.names.release(std::mem::replace(old, new).0);
        merge(&mut self.tags, tags, |tag| tag.0, replace);
    }

    /// Returns the bytes freed.
    pub fn release(&self, tables: &mut Tables) -> u64 {
        self.tags.iter().for_each(|tag| tables.names.release(tag.0));
        self.cells.iter().map(|cell| tables.release(cell)).sum()
    }
}

fn merge<T>(
    sorted: &mut Box<[T]>,
    items: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> NameId,
    mut replace: impl FnMut(&mut T, T),
) {
    let mut added = Vec::new();
    for item in items {
        match sorted.binary_search_by_key(&name(&item), &name) {
            Ok(at) => replace(&mut sorted[at], item),
            Err(_) => added.push(item),
        }
    }
    if !added.is_empty() {
        let mut all = std::mem::take(sorted).into_vec();
        all.reserve_exact(added.len());
        all.append(&mut added);
        all.sort_unstable_by_key(name);
        *sorted = all.into();
    }
}
