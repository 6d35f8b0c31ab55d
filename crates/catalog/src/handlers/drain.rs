//! Begins, watches and stops the emptying of units. `moves` does the copying.

use std::{cmp::Reverse, collections::BTreeSet};

use tensorferry_protocol::{
    Error, ErrorKind, Result, UnitId,
    copies::{Drain, DrainMode, DrainStep},
    events::EventKind,
    limits,
    unit::GRANULE_BYTES,
};
use tensorferry_stored::Record;

use super::{
    checks::quote_some,
    moves::{MissingCopy, space_for},
    notices::size,
    reply::{Handle, MaybeReply, reply},
};
use crate::{catalog::Catalog, event::Caller, state::budget::Budget};

/// A drain stops after this many passes in a row in which every copy failed.
const MOST_FAILED_PASSES: u32 = 4;

impl Catalog {
    fn find_units(&self, names: &[String]) -> Result<BTreeSet<UnitId>> {
        limits::ACTORS.check(names.len())?;
        if names.is_empty() {
            return Err(ErrorKind::InvalidInput.error("name at least one unit to drain"));
        }
        let units = &self.state.units;
        let find = |name: &String| {
            if let Some((unit, _)) = units.members().find(|(_, unit)| unit.name == *name) {
                return Ok(unit);
            }
            limits::check_name("the unit's name", name)?;
            let error = if units.iter().any(|(_, unit)| unit.identity.name == *name) {
                ErrorKind::Unavailable.error(format!("unit {name:?} is gone, with what it held"))
            } else {
                let known: Vec<_> = units.members().map(|(_, unit)| unit.name.clone()).collect();
                let known = if known.is_empty() { "none".into() } else { quote_some(&known) };
                ErrorKind::InvalidInput
                    .error(format!("there is no unit {name:?}; the cluster has {known}"))
            };
            Err(error.about(vec![name.clone()]))
        };
        names.iter().map(find).collect()
    }

    /// The live bytes on these units, and how many of them would find no place elsewhere.
    fn plan_drain(&self, leaving: &BTreeSet<UnitId>) -> (u64, u64) {
        let units = &self.state.units;
        let staying = self.connections.by_unit.iter().filter(|(unit, connection)| {
            connection.is_up() && !leaving.contains(unit) && !units.is_draining(**unit)
        });
        let free_space: Vec<_> =
            staying.map(|(&unit, connection)| (unit, connection.free_bytes)).collect();
        let puts = &self.state.tables.puts;
        // Where the extents of each list of copies would fit even as one, no pass over them is needed.
        let lumps = puts.totals().map(|(copies, totals)| {
            (totals.live_bytes, totals.live_bytes + totals.extents * (GRANULE_BYTES - 1), copies)
        });
        let extents =
            puts.all_live_extents().map(|at| (at.live_bytes, space_for(at.live_bytes), at.copies));
        match self.place(lumps, leaving, free_space.clone()) {
            (held, 0) => (held, 0),
            _ => self.place(extents, leaving, free_space),
        }
    }

    /// Each extent comes as its live bytes, the room that it needs, and its copies.
    fn place<'a>(
        &self,
        extents: impl Iterator<Item = (u64, u64, &'a [UnitId])>,
        leaving: &BTreeSet<UnitId>,
        mut free_space: Vec<(UnitId, u64)>,
    ) -> (u64, u64) {
        let (units, is_leaving) = (&self.state.units, |unit: &UnitId| leaving.contains(unit));
        let separation = self.separation_without(|unit| is_leaving(&unit));
        let domains = self.staying_domains(separation, |unit| is_leaving(&unit));
        let mut extents =
            Vec::from_iter(extents.filter(|(.., copies)| copies.iter().any(is_leaving)));
        extents.sort_by_key(|&(live_bytes, ..)| Reverse(live_bytes));

        let (mut held, mut stranded, mut placed) = (0, 0, Vec::new());
        for (live_bytes, space, copies) in extents {
            placed.clear();
            placed.extend(copies);
            for at in (0..copies.len()).filter(|&at| is_leaving(&copies[at])) {
                held += live_bytes;
                let need = MissingCopy::replacing(Some(copies[at]), &placed, units, separation);
                if need.is_spare(self.settings.replicas, domains) {
                    continue;
                }
                let free_space = free_space.iter_mut().filter(|(unit, _)| need.suits(*unit, units));
                match free_space.max_by_key(|(_, room)| *room) {
                    Some((unit, room)) if *room >= space => {
                        *room -= space;
                        placed[at] = *unit;
                    }
                    _ => stranded += live_bytes,
                }
            }
        }
        (held, stranded)
    }

    fn no_room_to_drain(&self, units: &BTreeSet<UnitId>, (held, stranded): (u64, u64)) -> Error {
        let names: Vec<_> = units.iter().map(|&unit| self.state.units.name(unit).into()).collect();
        let apart = match self.settings.replicas {
            1 => "",
            _ => " away from their other copies",
        };
        let message = format!(
            "unit {} cannot be drained: {stranded} of the {held} bytes there fit on no other \
             unit{apart}; clear rows, or add a unit",
            quote_some(&names)
        );
        ErrorKind::Full.error(message).about(names)
    }

    fn begin_drain(&mut self, units: &BTreeSet<UnitId>, mode: DrainMode) -> Result<Option<u64>> {
        if let Some(&unit) = units.iter().find(|unit| !self.connections.by_unit[unit].is_up()) {
            let name = self.state.units.name(unit);
            let error = ErrorKind::Unavailable.error(format!("unit {name:?} is down"));
            return Err(error.about(vec![name.into()]));
        }
        if self
            .connections
            .by_unit
            .values()
            .any(|connection| connection.is_up() && !connection.reported)
        {
            return Ok(None);
        }
        let (held, stranded) = self.plan_drain(units);
        // A batch that is under way would count both on its source and against its target's room.
        let is_new = units.iter().any(|&unit| !self.state.units.is_draining(unit));
        let evictable = match mode {
            DrainMode::Whole => 0,
            DrainMode::Evicting => self.cached_bytes() * u64::from(self.settings.replicas),
            DrainMode::Urgent => u64::MAX,
        };
        if stranded > evictable && is_new {
            return Err(self.no_room_to_drain(units, (held, stranded)));
        }
        for &unit in units {
            self.drains.stopped.remove(&unit);
            self.drains.modes.insert(unit, mode);
            if !self.state.units.is_draining(unit) {
                let what =
                    format!("takes no more data, and {} move away", size(self.held_by(unit)));
                self.tell_of_unit(EventKind::DrainStarted, unit, &what);
            }
            self.set_draining(unit, true);
        }
        Ok(Some(held))
    }

    fn held_by(&self, unit: UnitId) -> u64 {
        let totals = self.state.tables.puts.totals().filter(|(copies, _)| copies.contains(&unit));
        totals.map(|(_, totals)| totals.live_bytes).sum()
    }

    /// Whether it was emptied so that it could stop. Unlike `drains`, this outlasts a restart.
    pub(super) fn is_drained(&self, unit: UnitId) -> bool {
        self.state.units.is_draining(unit) && self.held_by(unit) == 0
    }

    /// The bytes that would be out of reach without these units.
    fn only_on(&self, units: &BTreeSet<UnitId>) -> u64 {
        let is_up = |unit| self.connections.by_unit.get(unit).is_some_and(|at| at.is_up());
        let totals = self.state.tables.puts.totals().filter(|(copies, _)| {
            copies.iter().any(|unit| units.contains(unit))
                && copies.iter().all(|unit| units.contains(unit) || !is_up(unit))
        });
        totals.map(|(_, totals)| totals.live_bytes).sum()
    }

    fn cached_bytes(&self) -> u64 {
        self.caches.by_name.keys().map(|name| self.state.partitions[name].bytes).sum()
    }

    /// Drops cached rows for the sake of a unit that found no room. Returns whether it could.
    fn evict_for_drain(&mut self, unit: UnitId) -> bool {
        if self.drains.modes.get(&unit).is_none_or(|&mode| mode == DrainMode::Whole) {
            return false;
        }
        let (needed, mut freed) = (self.held_by(unit), 0);
        for name in Vec::from_iter(self.caches.by_name.keys().cloned()) {
            let goes = |_, more| freed + more < needed;
            freed += self.evict(&name, "to make room for a drain", Budget(0), goes);
        }
        freed > 0
    }

    fn set_draining(&mut self, unit: UnitId, draining: bool) {
        if self.state.units.is_draining(unit) != draining {
            self.apply(Record::DrainSet { unit, draining });
            self.drains.emptied.remove(&unit);
            self.drains.modes.retain(|&other, _| draining || other != unit);
            self.connections.view_version += 1;
        }
    }

    fn watch_drain(&self, units: &BTreeSet<UnitId>) -> Result<Option<u64>> {
        if let Some(unit) = units.iter().find(|&&unit| !self.state.units.is_draining(unit)) {
            return Err(self.drains.stopped.get(unit).cloned().unwrap_or_else(|| {
                let name = self.state.units.name(*unit);
                ErrorKind::Conflict.error(format!("unit {name:?} is no longer being drained"))
            }));
        }
        // A checkpoint that is being saved reads from where the extents were.
        let is_saving = || self.checkpoints.unsaved.frees().any(|(unit, _)| units.contains(&unit));
        let is_done = units.is_subset(&self.drains.emptied) && !is_saving();
        Ok(is_done.then_some(0))
    }

    /// After a pass that moved nothing, lets units that cannot be emptied take data again.
    pub(super) fn stop_stuck_drains(&mut self) {
        // A unit that is down either comes back with its room, or is given up.
        if self.connections.by_unit.values().any(|connection| !connection.is_up())
            || self.moves.failure.is_some() && self.moves.stalls < MOST_FAILED_PASSES
        {
            return;
        }
        let stuck = self.state.units.draining().filter(|unit| !self.drains.emptied.contains(unit));
        for unit in stuck.collect::<Vec<_>>() {
            if self.moves.failure.is_none() && self.evict_for_drain(unit) {
                self.moves.stalls = 0;
                continue;
            }
            let error = self.moves.failure.clone().map(|error| error.within("the drain stopped"));
            let error = error.unwrap_or_else(|| {
                let (held, _) = self.plan_drain(&[unit].into());
                self.no_room_to_drain(&[unit].into(), (held, held))
            });
            self.tell_of_unit(EventKind::DrainStopped, unit, &format!("takes data again: {error}"));
            self.drains.stopped.insert(unit, error);
            self.set_draining(unit, false);
        }
    }
}

impl Handle<Drain> for Catalog {
    fn handle_request(&mut self, drain: Drain, _: Caller) -> MaybeReply<Option<u64>> {
        let units = self.find_units(&drain.units)?;
        reply(match drain.step {
            DrainStep::Refresh => {
                self.ask_for_reports();
                Some(0)
            }
            DrainStep::Begin(mode) => self.begin_drain(&units, mode)?,
            DrainStep::Measure => Some(self.only_on(&units)),
            DrainStep::Watch => self.watch_drain(&units)?,
        })
    }
}
