//! Rows in order of id. New ids only rise, so pages fill up, where a B-tree's would stay half empty.

use std::collections::BTreeMap;

use tensorferry_protocol::RowId;

use super::row::Row;

const PAGE_ROWS: usize = 64;

#[derive(Default)]
pub struct RowTable {
    /// By the lowest id that each has ever held. None is empty.
    pages: BTreeMap<RowId, Vec<(RowId, Row)>>,
    len: usize,
}

fn position(page: &[(RowId, Row)], id: RowId) -> Option<usize> {
    // Ids in a page are mostly consecutive.
    let guess = id.checked_sub(page[0].0)? as usize;
    if page.get(guess).is_some_and(|row| row.0 == id) {
        return Some(guess);
    }
    page.binary_search_by_key(&id, |row| row.0).ok()
}

impl RowTable {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: RowId) -> Option<&Row> {
        let (_, page) = self.pages.range(..=id).next_back()?;
        position(page, id).map(|at| &page[at].1)
    }

    pub fn get_mut(&mut self, id: RowId) -> Option<&mut Row> {
        let (_, page) = self.pages.range_mut(..=id).next_back()?;
        position(page, id).map(|at| &mut page[at].1)
    }

    /// `id` must be higher than any before it.
    pub fn push(&mut self, id: RowId, row: Row) {
        self.len += 1;
        match self.pages.last_entry() {
            Some(mut page) if page.get().len() < PAGE_ROWS => page.get_mut().push((id, row)),
            last => {
                // Many partitions are tiny, so only the first page grows by steps.
                let mut page = Vec::with_capacity(if last.is_some() { PAGE_ROWS } else { 1 });
                page.push((id, row));
                self.pages.insert(id, page);
            }
        }
    }

    pub fn remove(&mut self, id: RowId) -> Option<Row> {
        let (&first, page) = self.pages.range_mut(..=id).next_back()?;
        let (_, row) = page.remove(position(page, id)?);
        self.len -= 1;
        if page.is_empty() {
            self.pages.remove(&first);
        } else if page.len() * 2 < page.capacity() {
            page.shrink_to_fit();
        }
        Some(row)
    }

    pub fn iter_from(&self, id: RowId) -> impl Iterator<Item = (RowId, &Row)> {
        let first = self.pages.range(..=id).next_back().map_or(id, |(&first, _)| first);
        let rows = self.pages.range(first..).flat_map(|(_, page)| page);
        rows.map(|(id, row)| (*id, row)).skip_while(move |row| row.0 < id)
    }

    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        self.pages.into_values().flatten().map(|(_, row)| row)
    }
}
