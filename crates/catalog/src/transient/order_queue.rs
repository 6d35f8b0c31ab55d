//! Each unit's one queue of orders, in which none overtakes another.

use std::collections::VecDeque;

use tensorferry_protocol::cluster::Order;

/// This many waiting orders are sent at once, urgent or not.
const ORDERS_PER_REPLY: usize = 4096;

/// Orders are numbered from 0 within one registration.
#[derive(Default)]
pub struct OrderQueue {
    /// From the number `done` on, each with how many records must be synced before it goes. Nothing
    /// may be destroyed for a change that a power cut could take back.
    orders: VecDeque<(u64, Order)>,
    done: u64,
    /// Those below this may go.
    released_below: u64,
    /// Just past the last urgent one that may go.
    urgent_below: u64,
    frees_below: u64,
    discards_below: u64,
}

/// Whether it can wait for the next heartbeat.
fn is_routine(order: &Order) -> bool {
    matches!(order, Order::Keep(_) | Order::Check(_) | Order::Count(_))
}

/// Whether it can go before the records that it follows from are synced.
pub fn is_harmless(order: &Order) -> bool {
    is_routine(order) || matches!(order, Order::ReadAhead(_))
}

impl OrderQueue {
    /// Those that the unit may not have carried out yet.
    pub fn iter(&self) -> impl Iterator<Item = &Order> {
        self.orders.iter().map(|(_, order)| order)
    }

    /// The number that the next order will have.
    pub fn end(&self) -> u64 {
        self.done + self.orders.len() as u64
    }

    pub fn is_short(&self) -> bool {
        self.orders.len() < ORDERS_PER_REPLY
    }

    pub fn is_urgent(&self) -> bool {
        self.done < self.urgent_below
    }

    /// Whether the unit's last report may not show all the room that it has been ordered to make.
    pub fn has_frees(&self) -> bool {
        self.done < self.frees_below
    }

    pub fn awaits_sync(&self) -> bool {
        self.released_below < self.end()
    }

    pub fn has_discards(&self) -> bool {
        self.done < self.discards_below
    }

    pub fn push(&mut self, order: Order, records: u64) {
        let end = self.end() + 1;
        if !is_harmless(&order) {
            self.frees_below = end;
        }
        if matches!(order, Order::Discard(_)) {
            self.discards_below = end;
        }
        self.orders.push_back((records, order));
    }

    /// Lets orders go, up to the first that needs more than `synced` records.
    pub fn release(&mut self, synced: u64) {
        while let Some((records, order)) =
            self.orders.get((self.released_below - self.done) as usize)
            && *records <= synced
        {
            self.released_below += 1;
            if !is_routine(order) || self.released_below - self.done >= ORDERS_PER_REPLY as u64 {
                self.urgent_below = self.released_below;
            }
        }
    }

    /// Forgets those that the unit says it has carried out.
    pub fn count_done(&mut self, done: u64) {
        let done = done.clamp(self.done, self.released_below);
        self.orders.drain(..(done - self.done) as usize);
        self.orders.shrink_to(ORDERS_PER_REPLY.max(2 * self.orders.len()));
        self.done = done;
    }

    /// The number of the first that is not done, and what may go from there on.
    pub fn next(&self) -> (u64, Vec<Order>) {
        let count = ORDERS_PER_REPLY.min((self.released_below - self.done) as usize);
        (self.done, self.iter().take(count).cloned().collect())
    }
}
