//! Which units hold each put's bytes, and how many of those bytes rows still use.

use std::{ops::Range, rc::Rc};

use foldhash::HashMap;
use smallvec::SmallVec;
use tensorferry_protocol::{
    ExtentId, PutId, UnitId,
    cluster::Order,
    layout::{Extent, PutData},
};

use super::{interner::Interner, slots::Slots, units::Units};

#[derive(Clone)]
struct StoredExtent {
    /// Where in the put it ends. It starts where the one before it ends.
    end: u64,
    live_bytes: u64,
    copies: u32,
}

#[derive(Clone)]
struct StoredPut {
    id: PutId,
    extents: SmallVec<[StoredExtent; 1]>,
}

/// The live extents that have one list of copies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub extents: u64,
    pub live_bytes: u64,
}

#[derive(Clone, Default)]
pub struct Puts {
    slots: Slots<StoredPut>,
    /// Slots, only while extents are being moved. It may be out of date.
    by_id: Rc<HashMap<PutId, u32>>,
    copies: Interner<Vec<UnitId>>,
    /// By the number in `copies`, so that neither `status` nor an audit goes through all extents.
    totals: Rc<Vec<Totals>>,
    /// By slot and extent: what the record being applied has released so far.
    freed_ranges: Vec<(u32, u32, Range<u64>)>,
    freed_extents: Vec<(u32, u32)>,
}

impl Puts {
    /// The extents that `range` touches, each with the part of it, counted from its own start.
    fn pieces(&self, slot: u32, range: Range<u64>) -> SmallVec<[(usize, Range<u64>); 2]> {
        let mut pieces = SmallVec::new();
        if range.is_empty() {
            return pieces;
        }
        let extents = &self.slots[slot].extents;
        let mut index = extents.partition_point(|extent| extent.end <= range.start);
        let mut at = range.start;
        while at < range.end {
            let start = index.checked_sub(1).map_or(0, |before| extents[before].end);
            let end = extents[index].end.min(range.end);
            pieces.push((index, at - start..end - start));
            (index, at) = (index + 1, end);
        }
        pieces
    }

    /// Adds a put of which nothing is in use yet.
    pub fn insert(&mut self, put_data: &PutData) -> u32 {
        let mut end = 0;
        let extents = put_data.extents.iter().map(|extent| {
            end += extent.bytes;
            let copies = self.copies.acquire(extent.copies.as_slice(), 1);
            StoredExtent { end, live_bytes: 0, copies }
        });
        self.slots.insert(StoredPut { id: put_data.id, extents: extents.collect() })
    }

    pub fn retain(&mut self, slot: u32, range: Range<u64>) {
        for (index, piece) in self.pieces(slot, range) {
            self.change((slot, index), |extent| extent.live_bytes += piece.end - piece.start);
        }
    }

    /// Returns the extent's live bytes after the change.
    fn change(
        &mut self,
        (slot, index): (u32, usize),
        change: impl FnOnce(&mut StoredExtent),
    ) -> u64 {
        let (extent, totals) =
            (&mut self.slots[slot].extents[index], Rc::make_mut(&mut self.totals));
        if extent.live_bytes > 0 {
            totals[extent.copies as usize].extents -= 1;
            totals[extent.copies as usize].live_bytes -= extent.live_bytes;
        }
        change(extent);
        if extent.live_bytes > 0 {
            totals.resize(totals.len().max(extent.copies as usize + 1), Totals::default());
            totals[extent.copies as usize].extents += 1;
            totals[extent.copies as usize].live_bytes += extent.live_bytes;
        }
        extent.live_bytes
    }

    /// Frees the extents of a new put that no cell turned out to use.
    pub fn free_unused(&mut self, slot: u32) {
        let extents = (0..).zip(&self.slots[slot].extents);
        let unused = extents.filter(|(_, extent)| extent.live_bytes == 0);
        self.freed_extents.extend(unused.map(|(index, _)| (slot, index)));
    }

    pub fn release(&mut self, slot: u32, range: Range<u64>) {
        for (index, piece) in self.pieces(slot, range) {
            match self.change((slot, index), |extent| extent.live_bytes -= piece.end - piece.start)
            {
                0 => self.freed_extents.push((slot, index as u32)),
                _ => self.freed_ranges.push((slot, index as u32, piece)),
            }
        }
    }

    /// Turns what was released into as few orders as will do.
    pub fn order_frees(&mut self, units: &mut Units) {
        if self.freed_ranges.is_empty() && self.freed_extents.is_empty() {
            return;
        }
        let mut ranges = std::mem::take(&mut self.freed_ranges);
        ranges.retain(|&(slot, index, _)| self.extent(slot, index).live_bytes > 0);
        ranges.sort_unstable_by_key(|(slot, index, range)| (*slot, *index, range.start));
        ranges.dedup_by(|next, last| {
            let adjacent = (next.0, next.1, next.2.start) == (last.0, last.1, last.2.end);
            if adjacent {
                last.2.end = next.2.end;
            }
            adjacent
        });
        for (slot, index, range) in ranges {
            self.order(slot, index, units, |extent| Order::FreeRange(extent, range.clone()));
        }

        let mut extents = std::mem::take(&mut self.freed_extents);
        for &(slot, index) in &extents {
            self.order(slot, index, units, Order::Free);
        }
        extents.sort_unstable();
        extents.dedup_by_key(|(slot, _)| *slot);
        for (slot, _) in extents {
            if self.slots[slot].extents.iter().all(|extent| extent.live_bytes == 0) {
                let extents = self.slots.remove(slot).extents;
                extents.iter().for_each(|extent| self.copies.release(extent.copies));
            }
        }
    }

    fn extent(&self, slot: u32, index: u32) -> &StoredExtent {
        &self.slots[slot].extents[index as usize]
    }

    fn order(&self, slot: u32, index: u32, units: &mut Units, order: impl Fn(ExtentId) -> Order) {
        let id = ExtentId { put: self.slots[slot].id, index };
        for &unit in &self.copies[self.extent(slot, index).copies] {
            units.order(unit, order(id));
        }
    }

    pub fn lost_with(&self, slot: u32, range: Range<u64>, units: &Units) -> Option<UnitId> {
        self.pieces(slot, range).into_iter().find_map(|(index, _)| {
            let copies = &self.copies[self.extent(slot, index as u32).copies];
            copies.iter().all(|&unit| !units.is_member(unit)).then(|| copies[0])
        })
    }

    pub fn is_live(&self, slot: u32, index: u32) -> bool {
        self.extent(slot, index).live_bytes > 0
    }

    pub fn as_stored(&self, slot: u32) -> PutData {
        let put_data = &self.slots[slot];
        let mut start = 0;
        let extents = put_data.extents.iter().map(|extent| Extent {
            bytes: extent.end - std::mem::replace(&mut start, extent.end),
            copies: SmallVec::from_slice(&self.copies[extent.copies]),
        });
        PutData { id: put_data.id, extents: extents.collect() }
    }

    /// The put as readers see it, without copies that were lost.
    pub fn describe(&self, slot: u32, units: &Units) -> PutData {
        let mut put_data = self.as_stored(slot);
        for extent in put_data.extents.iter_mut().filter(|_| units.any_lost()) {
            extent.copies.retain(|unit| units.is_member(*unit));
        }
        put_data
    }
}

/// A slot and an index. Once its extent is freed, it may come to name another.
pub type ExtentSlot = (u32, u32);

/// An extent that some row uses.
pub struct LiveExtent<'a> {
    pub id: ExtentId,
    pub slot: ExtentSlot,
    pub bytes: u64,
    pub live_bytes: u64,
    pub copies: &'a [UnitId],
}

impl Puts {
    pub fn live_extent(&self, (slot, index): ExtentSlot) -> Option<LiveExtent<'_>> {
        let put_data = self.slots.get(slot)?;
        let extent = put_data.extents.get(index as usize).filter(|at| at.live_bytes > 0)?;
        let start = index.checked_sub(1).map_or(0, |before| put_data.extents[before as usize].end);
        Some(LiveExtent {
            id: ExtentId { put: put_data.id, index },
            slot: (slot, index),
            bytes: extent.end - start,
            live_bytes: extent.live_bytes,
            copies: &self.copies[extent.copies],
        })
    }

    /// The live extents of the puts in these slots.
    pub fn live_extents(&self, slots: Range<u32>) -> impl Iterator<Item = LiveExtent<'_>> {
        slots.flat_map(move |slot| {
            let count = self.slots.get(slot).map_or(0, |put| put.extents.len() as u32);
            (0..count).filter_map(move |index| self.live_extent((slot, index)))
        })
    }

    /// For each list of copies that some live extent has.
    pub fn totals(&self) -> impl Iterator<Item = (&[UnitId], Totals)> {
        let used = (0..).zip(self.totals.iter()).filter(|(_, totals)| totals.extents > 0);
        used.map(|(list, totals)| (self.copies[list].as_slice(), *totals))
    }

    pub fn all_live_extents(&self) -> impl Iterator<Item = LiveExtent<'_>> {
        self.live_extents(0..self.slots.end())
    }

    pub fn slot_count(&self) -> u32 {
        self.slots.end()
    }

    /// The extents in which a cell lies, each with the range that the cell has of it.
    pub fn extents_under(
        &self,
        slot: u32,
        range: Range<u64>,
    ) -> impl Iterator<Item = (LiveExtent<'_>, Range<u64>)> {
        self.pieces(slot, range).into_iter().map(move |(index, piece)| {
            (self.live_extent((slot, index as u32)).expect("a cell uses it"), piece)
        })
    }

    /// Every different list of copies that some extent has.
    pub fn copy_lists(&self) -> impl Iterator<Item = &[UnitId]> {
        self.copies.values().map(Vec::as_slice)
    }

    /// Puts `to` among the copies of live extents, in the place of `from`. Returns whether any of
    /// them had no copy left.
    pub fn move_copies(
        &mut self,
        extents: &[ExtentId],
        (from, to): (Option<UnitId>, UnitId),
        units: &mut Units,
    ) -> bool {
        // Puts would pay to keep an index up to date, so a replay builds it when it is found wanting.
        if extents.iter().any(|&id| self.find(id).is_none()) {
            self.by_id = Rc::new(self.slots.iter().map(|(slot, put)| (put.id, slot)).collect());
        }
        let mut was_lost = false;
        for &id in extents {
            let Some(slot) = self.find(id) else { continue };
            let old = self.extent(slot, id.index).copies;
            let mut copies = self.copies[old].clone();
            was_lost |= !copies.iter().any(|&unit| units.is_member(unit));
            match copies.iter_mut().find(|unit| Some(**unit) == from) {
                Some(unit) => units.order(std::mem::replace(unit, to), Order::Free(id)),
                None => copies.push(to),
            }
            let copies = self.copies.acquire(copies.as_slice(), 1);
            self.change((slot, id.index as usize), |extent| extent.copies = copies);
            self.copies.release(old);
        }
        was_lost
    }

    /// Gives all of `earlier`'s copies to a unit that has none.
    pub fn pass_copies(&mut self, earlier: UnitId, later: UnitId) {
        self.copies.rewrite(|copies| {
            copies.iter_mut().filter(|unit| **unit == earlier).for_each(|unit| *unit = later);
        });
    }

    fn find(&self, id: ExtentId) -> Option<u32> {
        let slot = *self.by_id.get(&id.put)?;
        self.live_extent((slot, id.index)).filter(|extent| extent.id == id).map(|_| slot)
    }

    pub fn into_garbage(self) -> impl Iterator<Item = usize> {
        self.slots.into_garbage()
    }

    /// Says where the extents that the next record names lie, which spares it a pass over all puts.
    pub fn index_only(&mut self, extents: impl Iterator<Item = (ExtentId, ExtentSlot)>) {
        self.by_id = Rc::new(extents.map(|(id, (slot, _))| (id.put, slot)).collect());
    }
}
