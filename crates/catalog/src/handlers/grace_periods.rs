//! Gives up units that stay away.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tensorferry_protocol::{UnitId, copies::ReportStopped, limits::UNIT_SILENCE};

use super::reply::{Handle, MaybeReply, reply};
use crate::{
    catalog::Catalog,
    event::Caller,
    transient::{grace_periods::GracePeriod, waiting::Timer},
};

/// How long a unit whose connection closed has to redial.
const UNIT_REDIAL: Duration = Duration::from_secs(1);
/// How many more times a unit is waited for while most nodes are away too.
const MOST_EXTENSIONS: u32 = 4;

impl Catalog {
    /// After this long without a poll, a unit is down.
    pub(super) fn unit_silence(&self) -> Duration {
        UNIT_SILENCE.min(self.settings.unit_timeout / 2)
    }

    /// The rest of the timeout counts from now, as the pause may have been the controller's own.
    pub(super) fn await_silent_unit(&mut self, unit: UnitId) {
        self.await_unit(unit, self.now + (self.settings.unit_timeout - self.unit_silence()));
    }

    pub(super) fn await_disconnected_unit(&mut self, unit: UnitId) {
        let time = match (self.state.units.is_draining(unit), self.state.units.has_disk(unit)) {
            (true, _) => Duration::ZERO,
            // Its rows outlive its process.
            (false, true) => self.settings.unit_timeout,
            (false, false) => UNIT_REDIAL,
        };
        self.await_unit(unit, self.now + time);
    }

    pub(crate) fn await_unit(&mut self, unit: UnitId, due: Instant) {
        if let Some(old) =
            self.grace_periods.insert(unit, GracePeriod { due, extensions: 0, was_cut_off: false })
        {
            self.waiting.cancel_timer(old.due, Timer::GracePeriod(unit));
        }
        self.waiting.set_timer(due, Timer::GracePeriod(unit));
    }

    pub(crate) fn extend_grace_periods(&mut self, time: Duration) {
        for (&unit, grace_period) in &mut self.grace_periods {
            self.waiting.cancel_timer(grace_period.due, Timer::GracePeriod(unit));
            grace_period.due += time;
            self.waiting.set_timer(grace_period.due, Timer::GracePeriod(unit));
        }
    }

    pub(crate) fn check_grace_period(&mut self, unit: UnitId) {
        let Some(GracePeriod { extensions, was_cut_off, .. }) = self.grace_periods.remove(&unit)
        else {
            return;
        };
        if self.connections.by_unit.get(&unit).is_none_or(|connection| connection.peer.is_some()) {
            return;
        }
        // Rows would be called lost when it is more likely the controller that is cut off. Once
        // that mends, the units need time to redial.
        let is_alone = self.misses_most_nodes();
        if (is_alone || was_cut_off)
            && extensions < MOST_EXTENSIONS
            && !self.state.units.is_draining(unit)
        {
            let due = self.now + self.settings.unit_timeout;
            self.grace_periods.insert(
                unit,
                GracePeriod { due, extensions: extensions + 1, was_cut_off: is_alone },
            );
            self.waiting.set_timer(due, Timer::GracePeriod(unit));
        } else {
            self.give_up_unit(unit, "it did not come back in time");
        }
    }

    fn misses_most_nodes(&self) -> bool {
        let (mut all, mut away) = (BTreeSet::new(), BTreeSet::new());
        for (unit, identity) in self.state.units.members() {
            all.insert(&identity.node);
            if !self.connections.by_unit[&unit].is_up() {
                away.insert(&identity.node);
            }
        }
        away.len() > 1 && 2 * away.len() > all.len()
    }
}

impl Handle<ReportStopped> for Catalog {
    fn handle_request(&mut self, report: ReportStopped, _: Caller) -> MaybeReply<()> {
        let names = BTreeSet::from_iter(report.units);
        let gone = self.state.units.members().filter(|(_, unit)| names.contains(&unit.name));
        let gone: Vec<_> = gone.map(|(unit, _)| unit).collect();
        gone.into_iter().for_each(|unit| self.give_up_unit(unit, "its node has stopped"));
        reply(())
    }
}
