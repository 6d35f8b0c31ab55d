//! Which units get which rows.

use std::hash::{DefaultHasher, Hash, Hasher};

use smallvec::SmallVec;
use tensorferry_protocol::{
    Placement,
    controller::{Destination, Selection},
    unit::GRANULE_BYTES,
};

use crate::data::Batch;

/// A batch is spread over one more unit for each this many bytes.
const BYTES_PER_UNIT: u64 = 1 << 20;

/// A unit, as far as placement cares.
pub(crate) struct Candidate<'a> {
    pub node: &'a str,
    /// 0 if it takes no data.
    pub room_bytes: u64,
    pub distance: u8,
}

pub(crate) struct Placer<'a> {
    pub policy: Placement,
    pub replicas: usize,
    /// Varies which unit comes first.
    pub turn: usize,
    pub units: Vec<Candidate<'a>>,
}

/// Consecutive rows, and the unit that they are meant for.
#[derive(Debug, PartialEq)]
pub(super) struct Share {
    pub rows: u32,
    pub home: usize,
}

impl Placer<'_> {
    /// Shares out a batch's rows, in order. There must be a unit.
    pub(super) fn share<D>(&self, batch: &Batch<D>) -> Vec<Share> {
        let count = self.units.len() as u64;
        match (self.policy, &batch.rows) {
            (Placement::Hash, Destination::Rows(Selection::Ids(ids))) => {
                group(ids.iter().map(|id| id % count))
            }
            (Placement::Hash, Destination::Rows(Selection::Keys(keys))) => {
                group(keys.iter().map(|key| {
                    let mut hasher = DefaultHasher::new();
                    key.hash(&mut hasher);
                    hasher.finish() % count
                }))
            }
            _ => self.spread(batch),
        }
    }

    fn spread<D>(&self, batch: &Batch<D>) -> Vec<Share> {
        let rank = |unit: &Candidate| (unit.room_bytes == 0, self.penalty(unit));
        let best = self.units.iter().map(rank).min();
        let homes: SmallVec<[usize; 16]> =
            (0..self.units.len()).filter(|&unit| Some(rank(&self.units[unit])) == best).collect();
        let home = |part: u64| homes[(self.turn + part as usize) % homes.len()];

        let rows = batch.rows.count();
        let total: u64 = batch.fields.iter().map(|(_, column)| column.size_bytes()).sum();
        let parts = (total / BYTES_PER_UNIT).min(homes.len() as u64);
        if parts <= 1 {
            return vec![Share { rows: rows as u32, home: home(0) }];
        }
        let mut sizes = vec![0; rows];
        for (_, column) in &batch.fields {
            sizes.iter_mut().zip(column.forms()).for_each(|(size, form)| *size += form.bytes());
        }
        let mut before = 0;
        group(sizes.into_iter().map(|size| {
            // A row goes where its middle falls.
            let part = ((before + size / 2) / total.div_ceil(parts)).min(parts - 1);
            before += size;
            home(part) as u64
        }))
    }

    /// Finds units on different nodes for as much of `bytes` as they have room for, and takes that
    /// room. None if there are too few.
    pub(crate) fn place(&mut self, home: usize, bytes: u64) -> Option<(u64, SmallVec<[usize; 4]>)> {
        let count = self.units.len();
        let mut copies = SmallVec::<[usize; 4]>::new();
        for _ in 0..self.replicas {
            let is_free = |&unit: &usize| {
                let Candidate { node, room_bytes, .. } = self.units[unit];
                room_bytes >= GRANULE_BYTES
                    && copies.iter().all(|&copy| self.units[copy].node != node)
            };
            // The first from `home` on that takes it whole, or else the one that takes most.
            let best =
                (home..home + count).map(|unit| unit % count).filter(is_free).min_by_key(|&unit| {
                    let unit = &self.units[unit];
                    (self.penalty(unit), bytes.saturating_sub(unit.room_bytes))
                });
            copies.push(best?);
        }
        let room = copies.iter().map(|&unit| self.units[unit].room_bytes).min()?;
        let bytes = bytes.min(room / GRANULE_BYTES * GRANULE_BYTES);
        for &unit in &copies {
            self.units[unit].room_bytes -= bytes.next_multiple_of(GRANULE_BYTES);
        }
        Some((bytes, copies))
    }

    fn penalty(&self, unit: &Candidate) -> u8 {
        if self.policy == Placement::Local { unit.distance } else { 0 }
    }
}

fn group(homes: impl Iterator<Item = u64>) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::new();
    for home in homes.map(|home| home as usize) {
        match shares.last_mut() {
            Some(last) if last.home == home => last.rows += 1,
            _ => shares.push(Share { rows: 1, home }),
        }
    }
    shares
}
