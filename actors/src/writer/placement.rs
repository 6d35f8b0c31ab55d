//! Which units get which rows.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use smallvec::SmallVec;
use tensorferry_protocol::{
    HostId, Placement,
    cluster::{ClusterView, UnitView},
    controller::{Destination, Selection},
    replicas::{FailureDomain, spare_room},
    unit::GRANULE_BYTES,
};

use crate::data::Batch;

/// A batch is spread over one more unit for each this many bytes.
const BYTES_PER_UNIT: u64 = 1 << 20;

/// Positions among the placer's units.
pub(crate) type Copies = SmallVec<[usize; 4]>;

/// A unit, as far as placement cares.
#[derive(Clone)]
pub(super) struct Candidate<'a> {
    pub domain: FailureDomain<'a>,
    pub host: HostId,
    /// In whole granules. 0 if it takes no data.
    pub room_bytes: u64,
    pub largest_extent: u64,
    pub distance: u8,
    /// Its node's place among those that the put prefers. Lower is better.
    pub preference: usize,
}

#[derive(Clone)]
pub(crate) struct Placer<'a> {
    pub(super) policy: Placement,
    pub(super) replicas: u32,
    /// Varies which unit comes first.
    pub(super) turn: usize,
    pub(super) units: Vec<Candidate<'a>>,
}

/// Consecutive rows, and the unit that they are meant for.
#[derive(Debug, PartialEq)]
pub(super) struct Share {
    pub rows: u32,
    pub home: usize,
}

impl<'a> Placer<'a> {
    pub(crate) fn new(
        cluster: &'a ClusterView,
        turn: usize,
        room_bytes: impl Fn(&UnitView) -> u64,
        distance: impl Fn(&UnitView) -> u8,
    ) -> Self {
        let separation = cluster.separation();
        let units = cluster.units.iter().map(|unit| Candidate {
            domain: separation.domain(&unit.identity),
            host: unit.identity.host,
            room_bytes: room_bytes(unit) / GRANULE_BYTES * GRANULE_BYTES,
            largest_extent: unit.identity.largest_transfer(),
            distance: distance(unit),
            preference: 0,
        });
        Self { policy: cluster.placement, replicas: cluster.replicas, turn, units: units.collect() }
    }

    /// For a put with wishes of its own. `preferences` has one for each unit.
    pub(super) fn for_put(
        mut self,
        replicas: u32,
        preferences: impl Iterator<Item = usize>,
    ) -> Self {
        self.units.iter_mut().zip(preferences).for_each(|(unit, place)| unit.preference = place);
        Self { replicas, ..self }
    }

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
        let rank = |unit: &Candidate| (unit.room_bytes == 0, unit.preference, self.penalty(unit));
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
            sizes
                .iter_mut()
                .zip(column.cell_types())
                .for_each(|(size, cell_type)| *size += cell_type.bytes());
        }
        let mut before = 0;
        group(sizes.into_iter().map(|size| {
            // A row goes where its middle falls.
            let part = ((before + size / 2) / total.div_ceil(parts)).min(parts - 1);
            before += size;
            home(part) as u64
        }))
    }

    /// Finds units in different failure domains for the front of `bytes`, and takes their room. It
    /// leaves a way to place the rest and `later_bytes` too, so it fails only if there is none.
    pub(crate) fn place(
        &mut self,
        home: usize,
        bytes: u64,
        later_bytes: u64,
    ) -> Option<(u64, Copies)> {
        let wanted = bytes.next_multiple_of(GRANULE_BYTES);
        let left = wanted + later_bytes;
        let mut copies = self.nearest(home, wanted)?;
        let mut room = self.shared_room(&copies).min(wanted);
        if self.replicas > 1 && room < left && !self.leaves_room(&copies, room, left) {
            copies = self.roomiest();
            room =
                self.most_that_leaves_room(&copies, self.shared_room(&copies).min(wanted), left)?;
        }
        room = copies.iter().map(|&unit| self.units[unit].largest_extent).fold(room, u64::min);
        copies.iter().for_each(|&unit| self.units[unit].room_bytes -= room);
        Some((bytes.min(room), copies))
    }

    /// For each copy, the first unit from `home` on that takes it whole, or else that takes most.
    fn nearest(&self, home: usize, bytes: u64) -> Option<Copies> {
        let (count, mut copies) = (self.units.len(), Copies::new());
        for _ in 0..self.replicas {
            let chosen = || copies.iter().map(|&copy| &self.units[copy]);
            let from_home = (home..home + count).map(|at| (at % count, &self.units[at % count]));
            let free = from_home.filter(|(_, unit)| {
                unit.room_bytes > 0 && chosen().all(|other| other.domain != unit.domain)
            });
            let (best, _) = free.min_by_key(|(_, unit)| {
                let on_its_host = chosen().filter(|other| other.host == unit.host).count();
                let lacking_bytes = bytes.saturating_sub(unit.room_bytes);
                (unit.preference, on_its_host, self.penalty(unit), lacking_bytes)
            })?;
            copies.push(best);
        }
        Some(copies)
    }

    /// The roomiest unit of each of the roomiest domains.
    fn roomiest(&self) -> Copies {
        let mut domains = Vec::from_iter(self.rooms_after(&[], 0));
        domains.sort_by_key(|&(_, room)| Reverse(room));
        let best = domains.iter().take(self.replicas as usize).filter_map(|(domain, _)| {
            let units = (0..self.units.len()).filter(|&unit| self.units[unit].domain == *domain);
            units.max_by_key(|&unit| self.units[unit].room_bytes)
        });
        best.collect()
    }

    fn shared_room(&self, copies: &[usize]) -> u64 {
        copies.iter().map(|&unit| self.units[unit].room_bytes).min().unwrap_or(0)
    }

    /// Each domain's room, were `copies` to take `bytes`.
    fn rooms_after(&self, copies: &[usize], bytes: u64) -> BTreeMap<FailureDomain<'a>, u64> {
        let mut rooms = BTreeMap::new();
        for (at, unit) in self.units.iter().enumerate() {
            let taken = if copies.contains(&at) { bytes } else { 0 };
            *rooms.entry(unit.domain).or_default() += unit.room_bytes - taken;
        }
        rooms
    }

    /// Whether the rest of `left_bytes` still fits once `copies` have taken `bytes` of it.
    fn leaves_room(&self, copies: &[usize], bytes: u64, left_bytes: u64) -> bool {
        let rooms = self.rooms_after(copies, bytes).into_values();
        spare_room(rooms, left_bytes - bytes, self.replicas).is_some()
    }

    fn most_that_leaves_room(&self, copies: &[usize], most: u64, left_bytes: u64) -> Option<u64> {
        let (mut fits, mut too_many) = (0, most / GRANULE_BYTES + 1);
        while fits + 1 < too_many {
            let granules = fits.midpoint(too_many);
            match self.leaves_room(copies, granules * GRANULE_BYTES, left_bytes) {
                true => fits = granules,
                false => too_many = granules,
            }
        }
        (fits > 0).then_some(fits * GRANULE_BYTES)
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
