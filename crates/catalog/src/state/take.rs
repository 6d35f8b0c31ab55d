//! Applies takes, and ends their leases.

use tensorferry_protocol::SessionId;
use tensorferry_stored::{Lease, LeaseId, TakenRows, partitions::RankBatch};

use super::State;

impl State {
    /// `lease` has no rows yet.
    pub(super) fn take(&mut self, id: LeaseId, lease: Lease, choice: TakenRows) {
        self.version += 1;
        let (partition, name) = (self.partitions.open(&lease.partition), &lease.task);
        if !partition.tasks.contains_key(name) {
            partition.tasks.insert(name.clone(), Default::default());
        }
        let task = partition.tasks.get_mut(name).expect("it was just made");
        task.version = self.version;
        let (shares, consumes, dealt) = match choice {
            TakenRows::Rows(rows) => (vec![rows], true, false),
            TakenRows::Claimed { rows, state } => {
                task.state = state;
                (vec![rows], true, false)
            }
            TakenRows::Drawn(rows) => {
                task.draws += rows.len() as u64;
                (vec![rows], false, false)
            }
            TakenRows::Dealt(shares) => (shares, true, true),
            TakenRows::Again => (Vec::new(), false, false),
        };
        if consumes {
            task.taken.extend(shares.iter().flatten());
            partition.ready_sets.note_taken(name, shares.iter().flatten().copied());
            partition.takers.note(name, shares.iter().flatten().copied());
        }
        let rows = match lease.rank {
            None => shares.into_iter().next().filter(|_| consumes).unwrap_or_default(),
            Some(own) => {
                for (rank, rows) in (if dealt { 0 } else { own.rank }..=u32::MAX).zip(shares) {
                    let readers = Default::default();
                    let batch = RankBatch { rows, consumes, dealt, holders: 0, readers };
                    task.remember(rank, own.batch, batch, &partition.rows);
                }
                let batch = task.batches.get_mut(&(own.rank, own.batch)).expect("it was dealt");
                batch.holders += 1;
                if batch.consumes { batch.rows.clone() } else { Vec::new() }
            }
        };
        self.leases.insert(id, Lease { rows, ..lease });
    }

    pub(super) fn confirm_lease(&mut self, id: LeaseId) {
        if let Some(lease) = self.leases.all.get_mut(&id) {
            lease.needs_confirmation = false;
            // The end of a sealed partition may have been waiting for this.
            self.partitions.change(&lease.partition);
        }
    }

    pub(super) fn end_lease(&mut self, id: LeaseId, acknowledged: bool) {
        let Some(mut lease) = self.leases.remove(id) else { return };
        let Some(partition) = self.partitions.change(&lease.partition) else { return };
        let Some(task) = partition.tasks.get_mut(&lease.task) else { return };
        let (name, before) = (std::mem::take(&mut lease.task), task.finished_ever);
        let (rows, are_finished) = task.end_lease(lease, acknowledged);
        if task.finished_ever > before {
            self.newly_finished.push((name, task.finished_ever - before));
        }
        self.rows_changed += rows.len();
        match are_finished {
            true => partition.free_consumed(rows, &mut self.tables),
            false => partition.note_changes(&rows),
        }
    }

    /// Ends a lease, and counts an attempt at its rows.
    pub(super) fn fail_lease(&mut self, id: LeaseId) {
        if let Some(lease) = self.leases.get(id)
            && let Some(partition) = self.partitions.change(&lease.partition)
            && let Some(task) = partition.tasks.get_mut(&lease.task)
        {
            task.count_failure(&lease.rows, lease.terms.max_attempts);
        }
        self.end_lease(id, false);
    }

    /// Ends the leases that lasted only until their sequences were settled.
    pub(super) fn end_settled_leases(&mut self, session: SessionId, below: u64) {
        let Some(known) = self.sessions.get(&session) else { return };
        let until_settled = self.leases.until_settled.range((session, 0)..(session, below));
        let settled: Vec<_> = until_settled.copied().filter(|id| known.is_settled(id.1)).collect();
        settled.into_iter().for_each(|id| self.let_lease_lapse(id));
    }

    pub(super) fn end_all_leases(&mut self, session: SessionId) {
        let own = self.leases.of_session(session);
        let mut own: Vec<_> = own.map(|(id, lease)| (lease.may_go_back(), id)).collect();
        // A rank's batch stays once a peer has read it, so the readers come first.
        own.sort_unstable();
        own.into_iter().for_each(|(_, id)| self.let_lease_lapse(id));
    }

    fn let_lease_lapse(&mut self, id: LeaseId) {
        match &self.leases.all[&id] {
            lease if lease.needs_acknowledgement => self.fail_lease(id),
            lease => self.end_lease(id, !lease.may_go_back()),
        }
    }
}
