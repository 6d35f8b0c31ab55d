//! Registers units, notices their silence, and hands them their orders.

use std::time::Duration;

use tensorferry_protocol::{
    ErrorKind, Result, UnitId,
    cluster::{
        ClusterView, Order, Orders, PollOrders, RegisterUnit, Registration, UnitState, UnitView,
        ViewCluster,
    },
    codec,
    events::EventKind,
    limits::{self, HEARTBEAT_INTERVAL},
    replicas::Separation,
};
use tensorferry_stored::Record;

use super::{
    notices::size,
    reply::{Encoded, Handle, MaybeReply, reply},
};
use crate::{
    catalog::Catalog,
    event::{Caller, Peer},
    state::units::Unit,
    transient::{
        unit_connections::UnitConnection,
        waiting::{Timer, Wait},
    },
};

/// How often units report their free bytes while a put waits for room.
const CROWDED_INTERVAL: Duration = Duration::from_millis(50);
/// How old the free bytes in a shared view may be. It is some fifty times what making one takes.
const VIEW_AGE_PER_UNIT: Duration = Duration::from_micros(20);

impl Catalog {
    pub fn view(&self) -> ClusterView {
        let units = self.state.units.members().map(|(id, identity)| {
            let connection = &self.connections.by_unit[&id];
            let state = match (connection.is_up(), self.state.units.is_draining(id)) {
                (false, _) => UnitState::Down,
                (true, true) => UnitState::Draining,
                (true, false) => UnitState::Up,
            };
            UnitView { id, state, free_bytes: connection.free_bytes, identity: identity.clone() }
        });
        let mut units: Vec<_> = units.collect();
        units.sort_by(|left, right| left.identity.name.cmp(&right.identity.name));
        ClusterView {
            version: self.connections.view_version,
            placement: self.settings.placement,
            replicas: self.settings.replicas,
            sync: self.settings.sync,
            units,
        }
    }

    /// Encoded. When a unit comes or goes, every client asks for the view, so they share one.
    pub(super) fn recent_view(&mut self) -> &[u8] {
        let (version, now) = (self.connections.view_version, self.now);
        self.connections.encoded_view.take_if(|view| view.0 != version || view.1 <= now);
        if self.connections.encoded_view.is_none() {
            let until = now + VIEW_AGE_PER_UNIT * self.connections.by_unit.len() as u32;
            self.connections.encoded_view = Some((version, until, codec::encode(&self.view())));
        }
        self.connections.encoded_view.as_ref().map_or(&[], |view| &view.2)
    }

    pub(super) fn separation(&self) -> Separation {
        self.separation_without(|_| false)
    }

    pub(super) fn separation_without(&self, is_leaving: impl Fn(UnitId) -> bool) -> Separation {
        let units = &self.state.units;
        let staying =
            units.members().filter(|&(unit, _)| !units.is_draining(unit) && !is_leaving(unit));
        Separation::among(staying.map(|(_, identity)| identity), self.settings.replicas)
    }

    pub(super) fn note_report(&mut self, unit: UnitId, free_bytes: u64, peer: Peer) {
        let (silence, term, now) = (self.unit_silence(), self.connections.view_version, self.now);
        let connection = self
            .connections
            .by_unit
            .entry(unit)
            .or_insert_with(|| UnitConnection { term, ..UnitConnection::default() });
        if connection.peer != Some(peer) {
            self.connections.by_peer.insert((peer, unit));
        }
        let was_down = connection.peer.replace(peer).is_none();
        let is_back = was_down && connection.heard.is_some();
        self.connections.view_version += u64::from(was_down);
        (connection.heard, connection.free_bytes, connection.reported) =
            (Some(now), free_bytes, true);
        // One in the controller's own process is silent only while the controller is starved too.
        let is_remote = self.state.units.get(unit).is_some_and(|at| at.identity.address.is_some());
        if is_remote && !std::mem::replace(&mut connection.timer_is_set, true) {
            self.waiting.set_timer(now + silence, Timer::Unit(unit));
        }
        if is_back {
            self.tell_of_unit(EventKind::UnitBack, unit, "reports again, with its rows");
        }
    }

    pub(crate) fn extend_connections(&mut self, time: Duration) {
        for connection in self.connections.by_unit.values_mut() {
            connection.heard = connection.heard.map(|heard| self.now.min(heard + time));
        }
    }

    pub(crate) fn check_unit(&mut self, unit: UnitId) {
        let (silence, now) = (self.unit_silence(), self.now);
        let Some(connection) = self.connections.by_unit.get_mut(&unit) else { return };
        match connection.heard.map(|heard| heard + silence) {
            Some(silent_at) if silent_at > now => {
                self.waiting.set_timer(silent_at, Timer::Unit(unit))
            }
            _ => {
                connection.timer_is_set = false;
                if connection.peer.take().is_some() {
                    self.connections.view_version += 1;
                    self.await_silent_unit(unit);
                    let what = format!("is down: it has been silent for {silence:?}");
                    self.tell_of_unit(EventKind::UnitDown, unit, &what);
                }
            }
        }
    }

    pub(crate) fn lose_connections(&mut self, peer: Peer) {
        let heard = self.connections.by_peer.range((peer, UnitId(0))..=(peer, UnitId(u32::MAX)));
        for (_, unit) in Vec::from_iter(heard.copied()) {
            self.connections.by_peer.remove(&(peer, unit));
            let connection = self.connections.by_unit.get_mut(&unit);
            if connection.and_then(|at| at.peer.take_if(|own| *own == peer)).is_some() {
                self.connections.view_version += 1;
                self.await_disconnected_unit(unit);
                if !self.is_drained(unit) {
                    self.tell_of_unit(EventKind::UnitDown, unit, "is down: its connection closed");
                }
            }
        }
    }

    /// Of a unit that has not been given up.
    pub(crate) fn registration(&self, unit: UnitId) -> Registration {
        Registration { unit, epoch: self.epoch, term: self.connections.by_unit[&unit].term }
    }

    pub(super) fn is_current(&self, registration: Registration) -> bool {
        self.state.units.is_member(registration.unit)
            && registration == self.registration(registration.unit)
    }

    pub(crate) fn wake_units(&mut self) {
        while let Some(unit) = self.connections.to_wake.pop() {
            self.handle_request_poll(unit);
        }
    }

    pub(super) fn handle_request_poll(&mut self, unit: UnitId) {
        if let Some(connection) = self.connections.by_unit.get_mut(&unit)
            && let Some(ticket) = connection.poll.take()
        {
            self.waiting.reply(
                ticket,
                Ok(codec::encode(&connection.next_orders(self.space_waiters.keeps_room()))),
            );
        }
    }

    /// Ends every waiting poll, since the next one brings the unit's free bytes.
    pub(super) fn ask_for_reports(&mut self) {
        self.connections.by_unit.values_mut().for_each(|connection| connection.reported = false);
        self.connections.to_wake.extend(self.connections.by_unit.keys());
    }

    pub(super) fn give_up_unit(&mut self, unit: UnitId, cause: &str) {
        if self.is_drained(unit) {
            self.tell_of_unit(EventKind::UnitLeft, unit, "was drained, and has stopped");
        } else {
            self.tell_of_unit(EventKind::UnitGivenUp, unit, &format!("is given up: {cause}"));
            self.notices.failed_units.push(self.state.units.name(unit).into());
        }
        self.drop_unit(unit);
    }

    pub(super) fn drop_unit(&mut self, unit: UnitId) {
        self.apply(Record::UnitLost(unit));
        self.connections.spilled.remove(&unit);
        self.moves.abandon(unit);
        self.checkpoints.unsaved.forget_unit(unit);
        self.connections.view_version += 1;
        if let Some(ticket) =
            self.connections.by_unit.remove(&unit).and_then(|connection| connection.poll)
        {
            self.cancel_request(
                ticket,
                ErrorKind::Stale.error("the controller has given this unit up"),
            );
        }
    }

    fn register(&mut self, request: RegisterUnit, peer: Peer) -> Result<UnitId> {
        self.check_succession(request.followed)?;
        limits::check_name("the unit's name", &request.identity.name)?;
        self.check_origin(&request)?;
        let RegisterUnit { identity, free_bytes, .. } = request;
        let units = &self.state.units;
        let known = units.iter().find(|(_, Unit { identity: other, .. })| {
            other.name == identity.name && other.incarnation == identity.incarnation
        });
        let namesake = units.members().find(|(_, unit)| unit.name == identity.name).map(|at| at.0);
        let unit = match known {
            Some((_, unit)) if unit.lost && namesake.is_some() => {
                return Err(ErrorKind::Conflict.error(format!(
                    "another unit has since joined as {:?}; start this one again, under a name of \
                     its own",
                    identity.name
                )));
            }
            Some((id, unit)) if unit.lost => {
                // Its copies count again, except those that were freed or replaced meanwhile.
                self.apply(Record::UnitReturned(id));
                self.note_report(id, free_bytes, peer);
                self.send_inventory(|unit| unit == id);
                self.join_flushes(id);
                self.tell_of_unit(EventKind::UnitBack, id, "is taken back, with its rows");
                id
            }
            Some((id, _)) => id,
            None if identity.disk.is_some() => {
                self.join_with_disk(identity, namesake, (free_bytes, peer))
            }
            None => {
                let id = units.next_id();
                if let Some(older) = namesake {
                    self.give_up_unit(older, "it was started again, empty");
                }
                let what = format!("joined, with {}", size(identity.capacity_bytes));
                self.apply(Record::UnitJoined(identity.into()));
                self.tell_of_unit(EventKind::UnitJoined, id, &what);
                id
            }
        };
        self.note_report(unit, free_bytes, peer);
        self.begin_audits();
        Ok(unit)
    }
}

impl Handle<ViewCluster> for Catalog {
    fn handle_request(&mut self, _: ViewCluster, _: Caller) -> MaybeReply<ClusterView> {
        Ok(Some(Encoded::from_bytes(self.recent_view().to_vec())))
    }
}

impl Handle<RegisterUnit> for Catalog {
    fn handle_request(
        &mut self,
        request: RegisterUnit,
        caller: Caller,
    ) -> MaybeReply<Registration> {
        let unit = self.register(request, caller.peer)?;
        reply(self.registration(unit))
    }
}

impl Handle<PollOrders> for Catalog {
    fn handle_request(&mut self, poll: PollOrders, caller: Caller) -> MaybeReply<Orders> {
        let PollOrders { registration, done, free_bytes, mut undecided, mismatch, disk, .. } = poll;
        let (unit, keep_room) = (registration.unit, self.space_waiters.keeps_room());
        if !self.is_current(registration) {
            return Err(ErrorKind::Stale.error("the controller does not know this registration"));
        }
        self.note_report(unit, free_bytes, caller.peer);
        let connection = self.connections.by_unit.get_mut(&unit).expect("it was just heard");
        (connection.pinned_bytes, connection.largest_pin) = (poll.pinned_bytes, poll.largest_pin);
        connection.orders.count_done(done);
        if let Some(older) = connection.poll.take() {
            let nothing = Orders { first: done, orders: Vec::new(), keep_room };
            self.waiting.reply(older, Ok(codec::encode(&nothing)));
        }
        connection.poll = Some(caller.ticket);
        // While its discards are held up, the unit lists the same puts again.
        if connection.orders.has_discards() {
            undecided.clear();
        }
        if connection.orders.is_urgent() || connection.keeps_room != keep_room {
            self.connections.to_wake.push(unit);
        }
        let pause =
            if self.space_waiters.has_waiters() { CROWDED_INTERVAL } else { HEARTBEAT_INTERVAL };
        let deadline = caller.deadline.min(self.now + pause);
        self.waiting.keep(Caller { deadline, ..caller }, Wait::Orders(unit));

        // A put that was committed has its `Keep` or `Retain` ahead in the queue.
        undecided.retain(|put_data| self.is_settled_or_closed(put_data.session, put_data.sequence));
        undecided.into_iter().for_each(|put_data| self.order(unit, Order::Discard(put_data)));
        self.repair_mismatch(unit, mismatch);
        disk.into_iter().for_each(|report| self.note_disk_report(unit, done, report));
        Ok(None)
    }
}
