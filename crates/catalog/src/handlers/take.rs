//! Hands rows to tasks.

use std::rc::Rc;

use tensorferry_protocol::{
    ErrorKind, Result, RowId,
    controller::{FieldChoice, Locate, Selection},
    limits,
    queue::{AckMode, Claim, ReadyFilter, Take, Taken},
    session::ChangeId,
};
use tensorferry_stored::{ChangeResult, Lease, Record, TakenRows};

use super::{
    checks::{check_partition, check_task, check_wanted, missing_rows},
    leases::check_terms,
    located_rows::RowDetail,
    reply::{Decision, Encoded, HandleChange, MaybeDecision, NewChange, decided},
};
use crate::{
    catalog::Catalog,
    samplers::{self, Candidates},
    state::ready::ReadyQuery,
    transient::row_waiters::{Awaited, Unserved},
};

impl Catalog {
    fn check_ack_mode(&self, partition: &str, task: &str, hold: AckMode) -> Result<bool> {
        let frees = self.state.partitions.get(partition).is_some_and(|at| at.waits_for(task));
        if frees && hold == AckMode::Nothing {
            return Err(ErrorKind::Conflict.error(format!(
                "partition {partition:?} frees rows that task {task:?} has consumed, so they could \
                 not be read afterwards; take them with a lease"
            )));
        }
        Ok(frees)
    }

    /// Decides on a take if it can. If it cannot yet, nothing has changed.
    pub(super) fn try_take(
        &mut self,
        take: &Take,
        query: &Rc<ReadyQuery>,
        change_id: ChangeId,
    ) -> Result<Result<Decision<Taken>>, Unserved> {
        let (name, task) = (take.wanted.partition.as_str(), &take.wanted.task);
        let frees = match self.check_ack_mode(name, task, take.hold) {
            Ok(frees) => frees,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let known = self.state.partitions.get(name).and_then(|at| at.tasks.get(task));
        let (rows, ids) = match known.map_or(Ok(None), |at| samplers::recall(take, at)) {
            Err(refusal) => return Ok(Err(refusal)),
            Ok(Some(ids)) => match self.can_be_read(name, ids, &take.wanted.fields) {
                Ok(true) => (TakenRows::Again, ids.to_vec()),
                Ok(false) => return Err(Unserved::BatchLacksFields),
                Err(refusal) => return Ok(Err(refusal)),
            },
            Ok(None) => match self.choose(take, query, change_id)? {
                Some(rows) => {
                    let ids = rows.share(take.rank).to_vec();
                    (rows, ids)
                }
                None => {
                    self.retrying.end(name, task);
                    return self.end_of_partition(name, query);
                }
            },
        };
        let (is_new, count) = (rows != TakenRows::Again, ids.len());
        let decision = self.hand_out(take, (rows, ids), frees, change_id);
        if is_new && decision.is_ok() {
            self.note_tags_met(name, query);
            self.read_ahead(take, query, count);
        }
        Ok(decision)
    }

    /// As in [`Taken::Rows`].
    pub(super) fn failures(&self, wanted: &ReadyFilter, ids: &[RowId]) -> Vec<u32> {
        let partition = self.state.partitions.get(wanted.partition.as_str());
        let task = partition.and_then(|at| at.tasks.get(&wanted.task));
        let Some(task) = task.filter(|task| !task.failures.is_empty()) else { return Vec::new() };
        ids.iter().map(|id| task.failures.get(id).copied().unwrap_or(0)).collect()
    }

    /// None at the end of a sealed partition.
    fn choose(
        &mut self,
        take: &Take,
        query: &Rc<ReadyQuery>,
        change_id: ChangeId,
    ) -> Result<Option<TakenRows>, Unserved> {
        let (name, task) = (take.wanted.partition.as_str(), &take.wanted.task);
        self.prepare_ready_set(name, query).then_some(()).ok_or(Unserved::Preparing)?;
        let partition = self.state.partitions.get(name).ok_or(Unserved::TooFewRows)?;
        let set = partition.ready_sets.get(query).expect("it was just prepared");
        let last = partition.sealed && set.pending.is_empty();
        let draws = partition.tasks.get(task).map_or(0, |task| task.draws);
        let (rows, tables) = (&partition.rows, &self.state.tables);
        let at_least = take.at_least.map(|rows| rows as usize);
        let candidates = Candidates { set, rows, tables, last, at_least, draws };
        match samplers::choose(take, &candidates) {
            None if !last => Err(Unserved::TooFewRows),
            None if self.may_come_back(take, change_id) => {
                Err(Unserved::AwaitsLeases(self.task_version(name, task)))
            }
            chosen => Ok(chosen),
        }
    }

    fn hand_out(
        &mut self,
        take: &Take,
        (rows, ids): (TakenRows, Vec<RowId>),
        frees: bool,
        change_id: ChangeId,
    ) -> Result<Decision<Taken>> {
        let ReadyFilter { partition: name, task, fields, .. } = &take.wanted;
        let located =
            self.describe(name, &ids, &FieldChoice::Exactly(fields.clone()), RowDetail::All);
        let failures = self.failures(&take.wanted, &ids);
        let reply = Encoded::of_equivalent(&Taken::Rows { located, frees, failures })?;
        if let Some((own, waiters)) =
            take.rank.zip(self.row_waiters.by_partition.get_mut(name.as_str()))
        {
            match rows {
                TakenRows::Again => {}
                TakenRows::Dealt(_) => waiters.wake_for_batch(own.batch, 0..=u32::MAX),
                _ => waiters.wake_for_batch(own.batch, own.rank..=own.rank),
            }
        }
        let lease = (change_id.session, change_id.sequence);
        self.apply(Record::Taken {
            lease,
            hold: take.hold,
            partition: name.clone(),
            task: task.clone(),
            rank: take.rank,
            choice: rows,
            needs_confirmation: take.needs_confirmation(),
            terms: take.terms,
            finishes_batch: take.rank.is_some(),
        });
        self.start_lease_time(lease);
        self.retrying.end(name, task);
        self.touch(name, &ids);
        Ok(Decision { result: ChangeResult::Taken { ids, frees }, reply: Ok(reply) })
    }

    /// A peer may want fields that the first to ask did not, and then waits for them.
    fn can_be_read(&self, name: &str, ids: &[RowId], fields: &[String]) -> Result<bool> {
        let request = Locate {
            partition: name.into(),
            rows: Selection::Ids(ids.into()),
            fields: FieldChoice::Exactly(fields.into()),
            skip_missing: false,
            with_tags: false,
        };
        match self.locate(&request) {
            Err(error) if error.kind() == ErrorKind::MissingField => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Whether the end must wait for rows that are leased or on their way. A client that holds a
    /// lease itself is not kept waiting, since two such would wait for each other. Nor is a rank,
    /// which its peers wait for.
    fn may_come_back(&self, take: &Take, change_id: ChangeId) -> bool {
        let (leases, ReadyFilter { partition, task, .. }) = (&self.state.leases, &take.wanted);
        let is_own = |(_, lease): (_, &Lease)| {
            lease.needs_acknowledgement && *lease.partition == **partition && lease.task == *task
        };
        take.rank.is_none()
            && leases.held_by(partition, task).next().is_some()
            && !leases.of_session(change_id.session).any(is_own)
    }
}

impl HandleChange<Take> for Catalog {
    fn handle_change(&mut self, take: Take, attempt: NewChange) -> MaybeDecision<Taken> {
        let NewChange { change_id, caller } = attempt;
        check_wanted(&take.wanted)?;
        check_terms(take.terms, take.hold)?;
        samplers::check(&take)?;
        self.cancel_change((change_id.session, change_id.sequence), "the call was sent again");
        let query = samplers::query(&take.wanted, &take.sampler);
        match (self.try_take(&take, &query, change_id), take.wait) {
            (Ok(decision), _) => decision.map(Some),
            (Err(why), None) if why != Unserved::Preparing => {
                self.note_in_vain(&Awaited::Take { take, query, change_id }, self.now);
                decided(ChangeResult::NotYet, Taken::NotYet)
            }
            (Err(why), wait) => {
                self.keep_waiter(Awaited::Take { take, query, change_id }, why, caller, wait);
                Ok(None)
            }
        }
    }
}

impl HandleChange<Claim> for Catalog {
    fn handle_change(
        &mut self,
        claim: Claim,
        NewChange { change_id, .. }: NewChange,
    ) -> MaybeDecision<bool> {
        let Claim { partition, task, ids: mut rows, version, state, hold, terms } = claim;
        check_partition(&partition)?;
        check_task(&task)?;
        check_terms(terms, hold)?;
        limits::ROWS_PER_CALL.check(rows.len())?;
        limits::SAMPLER_STATE_BYTES.check(state.len())?;
        self.check_ack_mode(&partition, &task, hold)?;
        let stored = self.state.partitions.get(partition.as_str());
        let known = stored.and_then(|stored| stored.tasks.get(&task));
        if version != known.map_or(0, |task| task.version) {
            return decided(ChangeResult::Claimed(false), false);
        }
        let missing = rows.iter().filter(|&&id| stored.and_then(|at| at.rows.get(id)).is_none());
        let missing: Vec<_> = missing.map(RowId::to_string).collect();
        if !missing.is_empty() {
            return Err(missing_rows(&partition, &Selection::Ids(rows), missing));
        }
        rows.retain(|&id| known.is_none_or(|task| !task.taken.contains(id)));
        let (lease, choice) =
            ((change_id.session, change_id.sequence), TakenRows::Claimed { rows, state });
        let needs_confirmation = hold != AckMode::UntilAcknowledged;
        self.retrying.end(&partition, &task);
        self.apply(Record::Taken {
            lease,
            hold,
            partition,
            task,
            rank: None,
            choice,
            needs_confirmation,
            terms,
            finishes_batch: false,
        });
        self.start_lease_time(lease);
        decided(ChangeResult::Claimed(true), true)
    }
}
