//! How much room each unit has, and whether a put's copies can be kept apart in it.

use std::{cmp::Reverse, collections::BTreeMap};

use tensorferry_protocol::{UnitId, cluster::UnitIdentity, replicas::spare_room};

use crate::{catalog::Catalog, transient::unit_connections::UnitConnection};

#[derive(Clone)]
pub struct FreeSpace {
    /// Each unit's failure domain, and its room.
    by_unit: BTreeMap<UnitId, (usize, u64)>,
    by_domain: Vec<u64>,
}

impl Catalog {
    /// For the units that are not draining, and puts of up to `replicas` copies.
    pub(super) fn free_space(
        &self,
        replicas: u32,
        room: impl Fn(&UnitConnection, &UnitIdentity) -> Option<u64>,
    ) -> FreeSpace {
        let (units, separation) = (&self.state.units, self.separation());
        let mut free_space = FreeSpace { by_unit: BTreeMap::new(), by_domain: Vec::new() };
        let mut domains = BTreeMap::new();
        for (&unit, connection) in
            self.connections.by_unit.iter().filter(|(unit, _)| !units.is_draining(**unit))
        {
            let identity = units.member(unit).expect("only members have links");
            let Some(bytes) = room(connection, identity) else { continue };
            // With one copy, any unit is as good as another.
            let (key, next) = ((replicas > 1).then(|| separation.domain(identity)), domains.len());
            free_space.by_unit.insert(unit, (*domains.entry(key).or_insert(next), 0));
            free_space.by_domain.resize(domains.len(), 0);
            free_space.add(unit, bytes);
        }
        free_space
    }
}

impl FreeSpace {
    pub fn total_bytes(&self) -> u64 {
        self.by_domain.iter().copied().fold(0, u64::saturating_add)
    }

    pub fn fit(&self, bytes: u64, replicas: u32) -> bool {
        spare_room(self.by_domain.iter().copied(), bytes.max(1), replicas).is_some()
    }

    /// Whether the unit's domain could take a whole copy, so that more room there is of no use.
    pub fn has_room_for_copy(&self, unit: UnitId, bytes: u64) -> bool {
        self.by_unit.get(&unit).is_some_and(|&(domain, _)| self.by_domain[domain] >= bytes.max(1))
    }

    pub fn fit_without(&self, unreachable: &[UnitId], bytes: u64, replicas: u32) -> bool {
        self.fit(bytes, replicas)
            && (unreachable.is_empty() || self.without(unreachable).fit(bytes, replicas))
    }

    pub fn without(&self, units: &[UnitId]) -> Self {
        let mut free_space = self.clone();
        for (domain, bytes) in units.iter().filter_map(|unit| free_space.by_unit.remove(unit)) {
            free_space.by_domain[domain] = free_space.by_domain[domain].saturating_sub(bytes);
        }
        free_space
    }

    pub fn add(&mut self, unit: UnitId, bytes: u64) {
        if let Some((domain, room)) = self.by_unit.get_mut(&unit) {
            *room = room.saturating_add(bytes);
            self.by_domain[*domain] = self.by_domain[*domain].saturating_add(bytes);
        }
    }

    /// Sets room aside for a put. Its writer may choose otherwise, and a later one then asks again.
    pub fn take(&mut self, bytes: u64, replicas: u32) {
        let mut domains = Vec::from_iter(0..self.by_domain.len());
        domains.sort_by_key(|&domain| Reverse(self.by_domain[domain]));
        let (mut left, mut taken) = (bytes.saturating_mul(replicas.into()), vec![0; domains.len()]);
        for domain in domains {
            taken[domain] = self.by_domain[domain].min(bytes).min(left);
            self.by_domain[domain] -= taken[domain];
            left -= taken[domain];
        }
        for (domain, room) in self.by_unit.values_mut() {
            let part = taken[*domain].min(*room);
            (*room, taken[*domain]) = (*room - part, taken[*domain] - part);
        }
    }
}
