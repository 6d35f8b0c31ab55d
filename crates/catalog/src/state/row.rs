//! One row, kept small: a controller holds millions.

use tensorferry_protocol::{Tag, Tags, listing::TagFilter};

use super::cells::{Cell, Cells, NameId};

#[derive(Default)]
pub struct Row {
    pub key: Option<Box<str>>,
    /// In order of their names' ids, as are the tags.
    pub cells: Box<[Cell]>,
    pub tags: Box<[(NameId, Tag)]>,
    /// How many rows were made in its partition before it.
    pub ordinal: u64,
    /// In a cache, when it was last used.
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

    pub fn tag(&self, name: &str, store: &Cells) -> Option<&Tag> {
        let at = self.tags.binary_search_by_key(&store.name_id(name)?, |tag| tag.0).ok()?;
        Some(&self.tags[at].1)
    }

    pub fn meets(&self, filter: &[TagFilter], store: &Cells) -> bool {
        filter.iter().all(|filter| filter.accepts(self.tag(filter.tag(), store)))
    }

    /// Roughly what its key and tags take in a message.
    pub fn label_bytes(&self, store: &Cells) -> usize {
        let tags = self.tags.iter().map(|(name, tag)| match tag {
            Tag::Text(text) => store.names[*name].len() + text.len(),
            Tag::Bytes(bytes) => store.names[*name].len() + bytes.len(),
            _ => store.names[*name].len() + 1,
        });
        self.key.as_deref().map_or(0, str::len) + tags.sum::<usize>()
    }

    pub fn named_tags(&self, store: &Cells) -> Tags {
        self.tags.iter().map(|(name, tag)| (store.names[*name].clone(), tag.clone())).collect()
    }

    /// `cells` must be in order of field. Returns the bytes that they replaced.
    pub fn put_cells(&mut self, cells: &[Cell], store: &mut Cells) -> u64 {
        if self.cells.is_empty() {
            self.cells = cells.into();
            return 0;
        }
        let mut replaced = 0;
        let place = |old: &mut Cell, new| replaced += store.release(&std::mem::replace(old, new));
        merge(&mut self.cells, cells.iter().copied(), |cell| cell.field, place);
        replaced
    }

    pub fn put_tags(&mut self, tags: Tags, store: &mut Cells) {
        let tags: Vec<_> =
            tags.into_iter().map(|(name, tag)| (store.names.acquire(&name, 1), tag)).collect();
        let place =
            |old: &mut (NameId, Tag), new| store.names.release(std::mem::replace(old, new).0);
        merge(&mut self.tags, tags, |tag| tag.0, place);
    }

    /// Returns the bytes freed.
    pub fn release(self, store: &mut Cells) -> u64 {
        self.tags.iter().for_each(|tag| store.names.release(tag.0));
        self.cells.iter().map(|cell| store.release(cell)).sum()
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
