//! Requests that are kept as data, and everything that is due at some time.

use tensorferry_protocol::{Error, ErrorKind, Outcome};

use crate::{
    catalog::Catalog,
    event::{Peer, Ticket},
    transient::waiting::Wait,
};

impl Catalog {
    pub(crate) fn time_out(&mut self, ticket: Ticket) {
        match self.waiting.wait(ticket) {
            Some(Wait::Orders(unit)) => self.handle_request_poll(unit),
            Some(Wait::Room(waiter)) => {
                let error = self.no_space_error(waiter);
                self.cancel_request(ticket, error);
            }
            Some(Wait::Rows(partition, arrival)) => self.stop_waiting(partition, arrival),
            Some(Wait::Limit(partition, _)) => {
                self.cancel_request(ticket, self.limit_timed_out(&partition));
            }
            Some(Wait::Flush(number)) => self.cancel_request(ticket, self.flush_timed_out(number)),
            None => {}
        }
    }

    /// Ends a kept request with an error, having changed nothing for it.
    pub(super) fn cancel_request(&mut self, ticket: Ticket, error: Error) {
        match self.waiting.wait(ticket) {
            Some(Wait::Orders(unit)) => self.connections.forget_poll(unit),
            Some(Wait::Room(waiter)) => self.space_waiters.set_idle(waiter),
            Some(Wait::Rows(partition, arrival)) => self.row_waiters.remove(&partition, arrival),
            Some(Wait::Limit(partition, arrival)) => {
                self.limit_waiters
                    .get_mut(&partition)
                    .and_then(|line| line.waiting.remove(&arrival));
                // Those behind it may fit.
                self.state.partitions.wake(partition);
            }
            Some(Wait::Flush(number)) => _ = self.flushes.waiting.remove(&number),
            None => {}
        }
        self.waiting.reply(ticket, Err(error));
    }

    pub(crate) fn cancel_requests_of(&mut self, peer: Peer) {
        let tickets = self.waiting.by_peer.range((peer, 0)..=(peer, Ticket::MAX));
        for ticket in Vec::from_iter(tickets.map(|&(_, ticket)| ticket)) {
            self.cancel_request(
                ticket,
                ErrorKind::Interrupted
                    .error("the connection closed")
                    .with_outcome(Outcome::Undelivered),
            );
        }
    }
}
