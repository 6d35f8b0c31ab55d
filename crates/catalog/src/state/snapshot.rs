//! The whole state as one value, and back.

use tensorferry_stored::{self as stored, CatalogSnapshot, Record};

use super::{State, budget::Budget, loader::Loader, snapshot_writer::SnapshotWriter, units::Unit};

/// The snapshot after these further records.
pub fn advance(
    snapshot: CatalogSnapshot,
    records: impl IntoIterator<Item = Record>,
) -> CatalogSnapshot {
    State::replay(snapshot, records).snapshot()
}

impl State {
    pub fn snapshot(&self) -> CatalogSnapshot {
        let units = self.units.iter().map(|(_, unit)| {
            let Unit { identity, lost, draining } = unit.clone();
            stored::Unit { identity: identity.into(), lost, draining }
        });
        CatalogSnapshot {
            units: units.collect(),
            sessions: self.sessions.iter().map(|(&id, session)| (id, session.clone())).collect(),
            leases: self.leases.iter().map(|(id, lease)| (id, lease.clone())).collect(),
            version: self.version,
            partitions: SnapshotWriter::new(self).next_part(Budget::UNLIMITED).unwrap_or_default(),
            loads: self.loads.iter().map(|(&id, load)| (id, load.parts())).collect(),
        }
    }

    /// Leaves out the orders, which the run that made the records has given.
    pub fn replay(snapshot: CatalogSnapshot, records: impl IntoIterator<Item = Record>) -> Self {
        let mut state = Self::from_snapshot(snapshot);
        for record in records {
            state.apply(record);
            state.release_some(&mut { Budget::UNLIMITED });
            state.units.orders.clear();
            state.newly_finished.clear();
            while state.partitions.pop_changed().is_some() {}
        }
        state.release_some(&mut { Budget::UNLIMITED });
        state.units.orders.clear();
        state
    }

    pub fn from_snapshot(snapshot: CatalogSnapshot) -> Self {
        let CatalogSnapshot { units, sessions, leases, version, partitions, loads } = snapshot;
        let units = units.into_iter().map(|stored::Unit { identity, lost, draining }| Unit {
            identity: identity.into(),
            lost,
            draining,
        });
        let (units, sessions) = (Vec::from_iter(units).into(), sessions.into_iter().collect());
        let mut state = Self { units, sessions, version, ..Self::default() };
        leases.into_iter().for_each(|(id, lease)| state.leases.insert(id, lease));
        let mut loader = Loader::default();
        loader.add(partitions);
        state.replace_partitions(loader);
        for (id, parts) in loads {
            parts.into_iter().for_each(|part| state.loads.entry(id).or_default().add(part));
        }
        state.units.note_copies(state.tables.puts.copy_lists().flatten());
        state.tables.puts.order_frees(&mut state.units);
        state
    }
}
