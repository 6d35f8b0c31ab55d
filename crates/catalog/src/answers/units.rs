//! Registers units, notices their silence, and hands them their orders.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use tensorferry_protocol::{
    ErrorKind, Result, UnitId,
    cluster::{
        ClusterView, Epoch, Order, Orders, PollOrders, RegisterUnit, Registration, UnitState,
        UnitView, ViewCluster,
    },
    codec,
    limits::{self, HEARTBEAT_INTERVAL, UNIT_SILENCE},
};

use super::waiting::{Timer, Wait};
use crate::{Answers, Caller, Catalog, Peer, Record, Ticket, state::units::Unit};

/// This many waiting orders are sent at once, urgent or not.
const ORDERS_PER_REPLY: usize = 4096;
/// How often units report their free bytes while a put waits for room.
const CROWDED_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct UnitLink {
    /// None while the unit is down.
    peer: Option<Peer>,
    heard: Option<Instant>,
    timer_is_set: bool,
    pub free_bytes: u64,
    /// Whether `free_bytes` is younger than the last request for a report.
    pub reported: bool,
    poll: Option<Ticket>,
    /// Not yet counted as done. The front one has the number `done`.
    orders: VecDeque<Order>,
    done: u64,
    urgent_below: u64,
}

impl UnitLink {
    pub fn is_up(&self) -> bool {
        self.peer.is_some()
    }

    pub fn has_urgent_orders(&self) -> bool {
        self.done < self.urgent_below
    }

    fn push(&mut self, order: Order) {
        if !matches!(order, Order::Keep(_)) || self.orders.len() >= ORDERS_PER_REPLY {
            self.urgent_below = self.done + self.orders.len() as u64 + 1;
        }
        self.orders.push_back(order);
    }

    fn next_orders(&self) -> Orders {
        let orders = self.orders.iter().take(ORDERS_PER_REPLY).cloned().collect();
        Orders { first: self.done, orders }
    }
}

pub struct UnitLinks {
    /// Of every unit that is not lost.
    pub by_unit: BTreeMap<UnitId, UnitLink>,
    pub view_version: u64,
}

impl UnitLinks {
    pub fn new(epoch: Epoch) -> Self {
        // Versions go on rising across restarts without being stored.
        Self { by_unit: BTreeMap::new(), view_version: (epoch.number << 32) + 1 }
    }

    pub fn forget_poll(&mut self, unit: UnitId) {
        self.by_unit.entry(unit).and_modify(|link| link.poll = None);
    }
}

impl Catalog {
    pub fn view(&self) -> ClusterView {
        let units = self.state.units.members().map(|(id, identity)| {
            let link = &self.links.by_unit[&id];
            let state = if link.is_up() { UnitState::Up } else { UnitState::Down };
            UnitView { id, state, free_bytes: link.free_bytes, identity: identity.clone() }
        });
        let mut units: Vec<_> = units.collect();
        units.sort_by(|left, right| left.identity.name.cmp(&right.identity.name));
        ClusterView {
            version: self.links.view_version,
            placement: self.settings.placement,
            replicas: self.settings.replicas,
            units,
        }
    }

    fn hear_unit(&mut self, unit: UnitId, free_bytes: u64, peer: Peer, now: Instant) {
        let link = self.links.by_unit.entry(unit).or_default();
        self.links.view_version += u64::from(link.peer.replace(peer).is_none());
        (link.heard, link.free_bytes, link.reported) = (Some(now), free_bytes, true);
        if !std::mem::replace(&mut link.timer_is_set, true) {
            self.waiting.set(now + UNIT_SILENCE, Timer::Unit(unit));
        }
    }

    pub(crate) fn check_unit(&mut self, unit: UnitId, now: Instant) {
        let Some(link) = self.links.by_unit.get_mut(&unit) else { return };
        match link.heard.map(|heard| heard + UNIT_SILENCE) {
            Some(silent_at) if silent_at > now => self.waiting.set(silent_at, Timer::Unit(unit)),
            _ => {
                link.timer_is_set = false;
                self.links.view_version += u64::from(link.peer.take().is_some());
            }
        }
    }

    pub(crate) fn lose_links(&mut self, peer: Peer) {
        for link in self.links.by_unit.values_mut() {
            self.links.view_version += u64::from(link.peer.take_if(|own| *own == peer).is_some());
        }
    }

    /// Queues what applied records ask of the units, and wakes those with urgent orders.
    pub(crate) fn dispatch_orders(&mut self) {
        self.durability.withhold(&mut self.state.units.orders);
        let mut urgent = Vec::new();
        let is_held = self.checkpoints.hold_memory();
        let deferred = &mut self.checkpoints.deferred;
        let released = if is_held { Vec::new() } else { std::mem::take(deferred) };
        for (unit, order) in released.into_iter().chain(self.state.units.orders.drain(..)) {
            if is_held && !matches!(order, Order::Keep(_)) {
                deferred.push((unit, order));
                continue;
            }
            if let Some(link) = self.links.by_unit.get_mut(&unit) {
                link.push(order);
                if link.has_urgent_orders() && link.poll.is_some() && urgent.last() != Some(&unit) {
                    urgent.push(unit);
                }
            }
        }
        self.state.units.orders.shrink_to(ORDERS_PER_REPLY);
        urgent.into_iter().for_each(|unit| self.answer_poll(unit));
    }

    pub(super) fn answer_poll(&mut self, unit: UnitId) {
        if let Some(link) = self.links.by_unit.get_mut(&unit)
            && let Some(ticket) = link.poll.take()
        {
            self.waiting.reply(ticket, Ok(codec::encode(&link.next_orders())));
        }
    }

    /// Ends every waiting poll, since the next one brings the unit's free bytes.
    pub(super) fn ask_for_reports(&mut self) {
        self.links.by_unit.values_mut().for_each(|link| link.reported = false);
        let units: Vec<_> = self.links.by_unit.keys().copied().collect();
        units.into_iter().for_each(|unit| self.answer_poll(unit));
    }

    pub(super) fn give_up_unit(&mut self, unit: UnitId) {
        self.apply(Record::UnitLost(unit));
        self.links.view_version += 1;
        if let Some(ticket) = self.links.by_unit.remove(&unit).and_then(|link| link.poll) {
            self.dismiss(ticket, ErrorKind::Stale.error("the controller has given this unit up"));
        }
    }

    fn register(&mut self, request: RegisterUnit, peer: Peer, now: Instant) -> Result<UnitId> {
        let RegisterUnit { identity, free_bytes, followed } = request;
        self.check_succession(followed)?;
        limits::check_name("the unit's name", &identity.name)?;
        let units = &self.state.units;
        let known = units.iter().find(|(_, Unit { identity: other, .. })| {
            other.name == identity.name && other.incarnation == identity.incarnation
        });
        let unit = match known {
            Some((_, unit)) if unit.lost => {
                return Err(ErrorKind::Conflict.error(format!(
                    "the controller has given up unit {:?}, or another unit has since joined under \
                     that name; start it again, under a name of its own",
                    identity.name
                )));
            }
            Some((id, _)) => id,
            None => {
                let id = units.next_id();
                let older = units.members().find(|(_, unit)| unit.name == identity.name);
                if let Some((older, _)) = older {
                    self.give_up_unit(older);
                }
                self.apply(Record::UnitJoined(identity));
                id
            }
        };
        self.hear_unit(unit, free_bytes, peer, now);
        self.follow_up(now);
        Ok(unit)
    }

    fn poll(&mut self, poll: PollOrders, caller: Caller, now: Instant) -> Result<Option<Orders>> {
        let Registration { unit, epoch } = poll.registration;
        if epoch != self.epoch || !self.state.units.is_member(unit) {
            return Err(ErrorKind::Stale.error("the controller does not know this registration"));
        }
        self.hear_unit(unit, poll.free_bytes, caller.peer, now);
        let mut over = poll.undecided;
        over.retain(|parcel| self.is_over(parcel.session, parcel.sequence));

        let link = self.links.by_unit.entry(unit).or_default();
        let newly_done = poll.done.saturating_sub(link.done).min(link.orders.len() as u64);
        link.orders.drain(..newly_done as usize);
        link.orders.shrink_to(ORDERS_PER_REPLY.max(2 * link.orders.len()));
        link.done += newly_done;
        if let Some(older) = link.poll.take() {
            let nothing = Orders { first: link.done, orders: Vec::new() };
            self.waiting.reply(older, Ok(codec::encode(&nothing)));
        }
        // A parcel that was committed has its `Keep` or `Retain` ahead in the queue. While a backlog
        // drains the unit lists the same parcels in each poll, so they wait for the last.
        if link.orders.len() < ORDERS_PER_REPLY {
            over.into_iter().for_each(|parcel| link.push(Order::Discard(parcel)));
        }
        let reply = link.has_urgent_orders().then(|| link.next_orders());
        if reply.is_none() {
            link.poll = Some(caller.ticket);
            let pause = if self.line.is_crowded() { CROWDED_INTERVAL } else { HEARTBEAT_INTERVAL };
            let deadline = caller.deadline.min(now + pause);
            self.waiting.keep(Caller { deadline, ..caller }, Wait::Orders(unit));
        }
        self.follow_up(now);
        Ok(reply)
    }
}

impl Answers<ViewCluster> for Catalog {
    fn answer(&mut self, _: ViewCluster, _: Caller, _: Instant) -> Option<Result<ClusterView>> {
        Some(Ok(self.view()))
    }
}

impl Answers<RegisterUnit> for Catalog {
    fn answer(
        &mut self,
        request: RegisterUnit,
        caller: Caller,
        now: Instant,
    ) -> Option<Result<Registration>> {
        let unit = self.register(request, caller.peer, now);
        Some(unit.map(|unit| Registration { unit, epoch: self.epoch }))
    }
}

impl Answers<PollOrders> for Catalog {
    fn answer(&mut self, poll: PollOrders, caller: Caller, now: Instant) -> Option<Result<Orders>> {
        self.poll(poll, caller, now).transpose()
    }
}
