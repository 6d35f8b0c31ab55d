//! What must outlive a controller. Only [`State::apply`] changes it.

pub mod cells;
mod commit;
mod interner;
pub mod parcels;
pub mod partition;
pub mod record;
pub mod row;
mod row_table;
pub mod session;
pub mod units;

use std::collections::BTreeMap;

use foldhash::HashMap;
use tensorferry_protocol::{RowId, SessionId};

use cells::Cells;
use partition::Partition;
use record::Record;
use row::Row;
use session::Session;
use units::Units;

#[derive(Default)]
pub struct State {
    pub next_row: RowId,
    pub partitions: BTreeMap<String, Partition>,
    pub cells: Cells,
    pub units: Units,
    pub sessions: HashMap<SessionId, Session>,
}

impl State {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::SessionOpened { session, client } => {
                self.sessions.insert(session, Session::new(client));
            }
            Record::SessionClosed(session) => {
                self.sessions.remove(&session);
            }
            Record::Settled { session, settled } => {
                if let Some(session) = self.sessions.get_mut(&session) {
                    session.settle(&settled);
                }
            }
            Record::Replied { stamp, reply } => {
                if let Some(session) = self.sessions.get_mut(&stamp.session) {
                    session.remember(stamp, reply);
                }
            }
            Record::UnitJoined(identity) => self.units.join(identity),
            Record::UnitLost(unit) => self.units.lose(unit),
            Record::Committed { commit, ids, skipped } => self.commit(commit, &ids, &skipped),
            Record::Reserved { partition, count } => {
                let partition = self.partitions.entry(partition).or_default();
                for id in self.next_row..self.next_row + u64::from(count) {
                    partition.insert(id, Row::default());
                }
                self.next_row += u64::from(count);
            }
            Record::RowsCleared { partition, ids } => {
                if let Some(partition) = self.partitions.get_mut(&partition) {
                    ids.iter().for_each(|&id| partition.remove(id, &mut self.cells));
                }
            }
            Record::FieldsCleared { partition, ids, fields } => {
                let mut fields: Vec<_> =
                    fields.iter().filter_map(|field| self.cells.name_id(field)).collect();
                fields.sort_unstable();
                if let Some(partition) = self.partitions.get_mut(&partition) {
                    ids.iter().for_each(|&id| partition.strip(id, &fields, &mut self.cells));
                }
            }
            Record::PartitionCleared(partition) => {
                if let Some(partition) = self.partitions.remove(&partition) {
                    partition.release(&mut self.cells);
                }
            }
        }
        self.cells.parcels.order_frees(&mut self.units);
    }
}
