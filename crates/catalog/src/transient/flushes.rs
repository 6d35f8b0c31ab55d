//! The calls that wait for every disk.

use std::collections::BTreeMap;

use crate::event::Ticket;

#[derive(Default)]
pub struct Flushes {
    pub last_number: u64,
    /// By number.
    pub waiting: BTreeMap<u64, Ticket>,
}
