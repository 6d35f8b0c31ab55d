//! Applies each kind of record.

use std::rc::Rc;

use roaring::RoaringTreemap;
use tensorferry_protocol::{SessionId, queue::AckMode};
use tensorferry_stored::{CommittedRows, Lease, Record, Session};

use super::{
    State, budget::Budget, loader::Loader, partition::Partition, ready::ReadyQuery,
    ready_sets::ReadySource, row::Row,
};

impl State {
    pub fn apply(&mut self, record: Record) {
        self.rows_changed += match &record {
            Record::Committed(CommittedRows { ids, .. })
            | Record::RowsCleared { ids, .. }
            | Record::FieldsCleared { ids, .. } => ids.len(),
            Record::Reserved { count, .. } => *count as usize,
            _ => 0,
        };
        match record {
            Record::SessionOpened { session, client } => {
                self.sessions.insert(session, Session::new(client));
            }
            Record::SessionClosed(session) => self.close_session(session),
            Record::Settled { session, settled } => {
                self.sessions.entry(session).and_modify(|session| session.settle(&settled));
                self.end_settled_leases(session, settled.below);
                self.drop_ended_loads(session);
            }
            Record::Decided { session, sequence, settled_below, result } => {
                let known = self.sessions.entry(session);
                known.and_modify(|at| at.remember(sequence, settled_below, result));
                self.end_settled_leases(session, settled_below);
                self.drop_ended_loads(session);
            }
            Record::UnitJoined(identity) => self.units.join(identity.into()),
            Record::UnitLost(unit) | Record::UnitReturned(unit) => {
                self.units.set_lost(unit, matches!(record, Record::UnitLost(_)));
                self.partitions.drop_ready_sets(&mut self.garbage);
            }
            Record::DiskInherited { earlier, later } => {
                self.tables.puts.pass_copies(earlier, later);
                self.partitions.drop_ready_sets(&mut self.garbage);
            }
            Record::DrainSet { unit, draining } => self.units.set_draining(unit, draining),
            Record::Moved { extents, from, to } => {
                if self.tables.puts.move_copies(&extents, (from, to), &mut self.units) {
                    self.partitions.drop_ready_sets(&mut self.garbage);
                }
            }
            Record::CopiesLost { unit, extents } => {
                let lost = self.units.lost_copy_on(unit);
                self.tables.puts.move_copies(&extents, (Some(unit), lost), &mut self.units);
                self.partitions.drop_ready_sets(&mut self.garbage);
            }
            Record::Committed(rows) => self.commit(rows),
            Record::Reserved { partition, count } => self.reserve(&partition, count),
            Record::RowsCleared { partition, ids } => {
                if let Some(partition) = self.partitions.change(&partition) {
                    partition.remove(&ids, &mut self.tables);
                }
            }
            Record::FieldsCleared { partition, ids, fields } => {
                if let Some(partition) = self.partitions.change(&partition) {
                    partition.strip(&ids, &fields, &mut self.tables);
                    partition.note_changes(&ids);
                }
            }
            Record::PartitionCleared(partition) => self.clear_partition(&partition),
            Record::Taken {
                lease,
                hold,
                partition,
                task,
                rank,
                choice,
                needs_confirmation,
                terms,
                finishes_batch,
            } => {
                let unfilled = Lease {
                    partition: self.partitions.open(&partition).name.clone(),
                    task,
                    rows: Vec::new(),
                    rank,
                    needs_acknowledgement: hold == AckMode::UntilAcknowledged,
                    needs_confirmation,
                    terms,
                    finishes_batch,
                };
                self.take(lease, unfilled, choice);
            }
            Record::LeaseConfirmed(lease) => self.confirm_lease(lease),
            Record::LeaseEnded { lease, acknowledged } => self.end_lease(lease, acknowledged),
            Record::LeaseFailed(lease) => self.fail_lease(lease),
            Record::LeaseTimeoutSet(id, timeout) => {
                self.leases.all.entry(id).and_modify(|lease| lease.terms.timeout = Some(timeout));
            }
            Record::TagsMet { partition, task, tags } => {
                self.partitions
                    .open(&partition)
                    .tasks
                    .entry(task)
                    .or_default()
                    .tags_met
                    .extend(tags);
            }
            Record::LeftBehind { partition, task, rows } => {
                self.partitions.open(&partition).tasks.entry(task).or_default().left_behind = rows;
            }
            Record::SetAsideReset { partition, task } => {
                self.version += 1;
                if let Some(partition) = self.partitions.change(&partition) {
                    partition.reset_set_aside(task.as_deref(), self.version);
                }
            }
            Record::LimitSet { partition, limit } => self.partitions.open(&partition).limit = limit,
            Record::TaskReset(reset) => {
                self.leases.forget(&reset.partition, reset.task.as_deref());
                self.version += 1;
                if let Some(partition) = self.partitions.change(&reset.partition) {
                    partition.reset(&reset, self.version, &mut self.garbage);
                }
            }
            Record::Sealed(partition) => self.partitions.open(&partition).sealed = true,
            Record::RetentionSet { partition, retention } => {
                let partition = self.partitions.open(&partition);
                partition.retention = retention;
                partition.free_all_consumed(&mut self.tables);
            }
            Record::RetentionChanged { partition, retention } => {
                self.partitions.open(&partition).retention = retention;
            }
            Record::MetadataSet { partition, value } => {
                self.partitions.open(&partition).metadata = value;
            }
            Record::PinsSet { partition, ids, pinned } => {
                let (rows, ids) = (&mut self.partitions.open(&partition).pinned, ids.into_iter());
                match pinned {
                    true => rows.extend(ids),
                    false => *rows -= RoaringTreemap::from_iter(ids),
                }
            }
            Record::Loaded(snapshot) => {
                let mut loader = Loader::default();
                loader.add(snapshot);
                self.load(loader);
            }
            Record::LoadStaged { load, part } => self.loads.entry(load).or_default().add(part),
            Record::LoadFinished(load) => {
                let loader =
                    self.loads.remove(&load).unwrap_or_default().into_loader(&mut self.garbage);
                self.load(loader);
            }
            Record::RowIdsStarted(first) => self.next_row = first,
            Record::RecordsLost => self.skip_lost_records(),
        }
        self.tables.puts.order_frees(&mut self.units);
    }

    /// Works on a ready set. Returns whether it is up to date, or has no partition.
    pub fn prepare_ready_set(
        &mut self,
        (partition, query): (&str, &Rc<ReadyQuery>),
        (step_size, in_use): (usize, usize),
        budget: &mut Budget,
    ) -> bool {
        let Some(partition) = self.partitions.get_transient_mut(partition) else { return true };
        let (Partition { rows, tasks, ready_sets, .. }, tables, units) =
            (partition, &self.tables, &self.units);
        let source = ReadySource { rows, tasks, tables, units, step_size, in_use };
        ready_sets.prepare(query, source, budget, &mut self.garbage)
    }

    fn close_session(&mut self, session: SessionId) {
        self.sessions.remove(&session);
        self.end_all_leases(session);
        self.drop_ended_loads(session);
    }

    /// Makes sure that no retry repeats a lost change, and that no number is given out again.
    fn skip_lost_records(&mut self) {
        const MORE_THAN_WERE_LOST: u64 = 1 << 32;
        let mut sessions: Vec<_> = self.sessions.keys().copied().collect();
        sessions.sort_unstable();
        sessions.into_iter().for_each(|session| self.close_session(session));
        self.next_row += MORE_THAN_WERE_LOST;
        self.version += MORE_THAN_WERE_LOST;
    }

    fn reserve(&mut self, partition: &str, count: u32) {
        let partition = self.partitions.open(partition);
        let ids: Vec<_> = (self.next_row..).take(count as usize).collect();
        ids.iter().for_each(|&id| partition.insert(id, Row::default()));
        partition.note_changes(&ids);
        self.next_row += u64::from(count);
    }
}
