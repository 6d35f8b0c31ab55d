//! Requests that wait for a partition to change. Each change wakes only that partition's.

use std::{cmp::Reverse, collections::BinaryHeap, rc::Rc, sync::Arc, time::Duration};

use tensorferry_protocol::{
    Error, ErrorKind, Outcome, Result, RowId, SessionId, codec,
    controller::{FieldChoice, Located},
    limits,
    queue::{AwaitFields, ReadyRows, Take, Taken, ViewReady},
    sampler::Sampler,
};
use tensorferry_stored::{ChangeResult, Record};

use super::{
    checks::{check_fields, check_partition, check_selection, check_wanted},
    located_rows::RowDetail,
    reply::{Decision, Encoded, Handle, MaybeReply, reply},
};
use crate::{
    catalog::Catalog,
    event::Caller,
    samplers,
    state::ready::{FieldIds, ReadyQuery},
    transient::{
        row_waiters::{Awaited, RowWaiter, Turn, Unserved},
        waiting::Wait,
    },
};

impl Catalog {
    /// Keeps a request for `wait`, or with none only until its ready set is up to date.
    pub(super) fn keep_waiter(
        &mut self,
        awaited: Awaited,
        why: Unserved,
        caller: Caller,
        wait: Option<Duration>,
    ) {
        let (partition, alike) = match &awaited {
            Awaited::Take { take, query, .. } => {
                let Take { wanted, count, at_least, sampler, rank, hold, .. } = take;
                (
                    &wanted.partition,
                    codec::encode(&(
                        0,
                        &*query.key,
                        count,
                        at_least,
                        sampler,
                        rank.is_some(),
                        hold,
                    )),
                )
            }
            Awaited::Ready { request, query, version } => (
                &request.wanted.partition,
                codec::encode(&(1, &*query.key, request.at_least, version)),
            ),
            Awaited::Fields(request) => (&request.partition, Vec::new()),
            Awaited::Clear { request, .. } => (&request.partition, Vec::new()),
        };
        let partition = Arc::<str>::from(partition.as_str());
        let turn = match why {
            _ if wait.is_none() => Turn::Overdue,
            Unserved::RowLacksFields(position) => Turn::ForRow(position),
            Unserved::BatchLacksFields => Turn::Alone,
            _ => Turn::InGroup(alike.into()),
        };
        self.jobs.awaited_sets.extend((why == Unserved::Preparing).then(|| partition.clone()));
        let end = wait.and_then(|wait| self.now.checked_add(wait));
        let deadline = end.map_or(caller.deadline, |end| end.min(caller.deadline));
        let waiter = RowWaiter { caller, since: self.now, awaited };
        let arrival = self.row_waiters.insert(partition.clone(), waiter, turn);
        self.waiting.keep(Caller { deadline, ..caller }, Wait::Rows(partition, arrival));
    }

    pub(super) fn cancel_change(&mut self, change: (SessionId, u64), why: &str) {
        if let Some(&ticket) = self.row_waiters.changes.get(&change) {
            // Another copy of it may yet be carried out.
            self.cancel_request(
                ticket,
                ErrorKind::Stale.error(why).with_outcome(Outcome::Undelivered),
            );
        }
    }

    /// Ends the waiting changes that their clients have given up, or whose sessions have closed.
    pub(super) fn cancel_abandoned_changes(&mut self, session: SessionId, error: Error) {
        let own = self.row_waiters.changes.range((session, 0)..=(session, u64::MAX));
        let abandoned = own.filter(|(take, _)| self.is_settled_or_closed(session, take.1));
        for ticket in Vec::from_iter(abandoned.map(|(_, &ticket)| ticket)) {
            self.cancel_request(ticket, error.clone());
        }
    }

    pub(super) fn note_rows_written(&mut self, name: &str, ids: &[RowId]) {
        if let Some(waiters) = self.row_waiters.by_partition.get_mut(name)
            && waiters.waits_for_rows()
            && let Some(partition) = self.state.partitions.get(name)
        {
            let key = |id| partition.rows.get(id)?.key.as_deref();
            ids.iter().for_each(|&id| waiters.wake_for_row(id, key(id)));
        }
    }

    pub(crate) fn wake_row_waiters(&mut self) {
        if std::mem::take(&mut self.state.partitions.all_rows_changed) {
            self.row_waiters.by_partition.values_mut().for_each(|at| at.wake_for_all_rows());
        }
        while let Some(partition) = self.state.partitions.pop_changed() {
            self.wake_partition(&partition);
            self.serve_limit_waiters(&partition);
        }
    }

    /// Looks at the oldest of each group and at those that are alone, in order of arrival.
    fn wake_partition(&mut self, partition: &Arc<str>) {
        let Some(waiters) = self.row_waiters.by_partition.get(partition) else { return };
        let oldest = waiters.groups.values().filter_map(|group| group.arrivals.first());
        // Each with whether its whole group is being checked for leases.
        let mut turns =
            BinaryHeap::from_iter(oldest.chain(&waiters.alone).map(|&at| Reverse((at, false))));
        while let Some(Reverse((arrival, mut is_checking))) = turns.pop() {
            let Some((_, turn)) = self.waiter(partition, arrival) else { continue };
            let served = self.serve(partition, arrival);
            let Turn::InGroup(key) = turn else { continue };
            let waiters = self.row_waiters.by_partition.get_mut(partition);
            let Some(group) = waiters.and_then(|at| at.groups.get_mut(&key)) else { continue };
            match served {
                Err(Unserved::Preparing | Unserved::TooFewRows) => continue,
                Err(Unserved::AwaitsLeases(version)) if !is_checking => {
                    is_checking = group.checked_for_leases.replace(version) != Some(version);
                    if !is_checking {
                        continue;
                    }
                }
                _ => {}
            }
            turns.extend(
                group.arrivals.range(arrival + 1..).next().map(|&at| Reverse((at, is_checking))),
            );
        }
    }

    fn waiter(&self, partition: &str, arrival: u64) -> Option<(Rc<RowWaiter>, Turn)> {
        self.row_waiters.by_partition.get(partition)?.all.get(&arrival).cloned()
    }

    fn set_turn(&mut self, partition: &str, arrival: u64, turn: Turn) {
        self.row_waiters
            .by_partition
            .get_mut(partition)
            .into_iter()
            .for_each(|at| at.set_turn(arrival, turn.clone()));
    }

    /// Answers a waiter if it can be served, or if its wait is over.
    fn serve(&mut self, partition: &Arc<str>, arrival: u64) -> Result<(), Unserved> {
        let Some((waiter, turn)) = self.waiter(partition, arrival) else { return Ok(()) };
        let reply = match (self.try_serve(&waiter.awaited, &turn), turn) {
            (Ok(reply), _) => reply,
            (Err(Unserved::Preparing), _) => {
                self.jobs.awaited_sets.insert(partition.clone());
                return Err(Unserved::Preparing);
            }
            (Err(_), Turn::Overdue) => {
                self.note_in_vain(&waiter.awaited, waiter.since);
                self.give_up_waiting(&waiter.awaited)
            }
            (Err(why), _) => {
                match why {
                    Unserved::RowLacksFields(at) => {
                        self.set_turn(partition, arrival, Turn::ForRow(at))
                    }
                    Unserved::BatchLacksFields => self.set_turn(partition, arrival, Turn::Alone),
                    _ => {}
                }
                return Err(why);
            }
        };
        self.row_waiters.remove(partition, arrival);
        self.waiting.reply(waiter.caller.ticket, reply);
        Ok(())
    }

    fn try_serve(&mut self, awaited: &Awaited, turn: &Turn) -> Result<Result<Vec<u8>>, Unserved> {
        Ok(match awaited {
            Awaited::Take { change_id, .. } | Awaited::Clear { change_id, .. }
                if self.is_settled_or_closed(change_id.session, change_id.sequence) =>
            {
                Err(ErrorKind::Stale.error("the call was abandoned"))
            }
            Awaited::Clear { request, change_id } => {
                let decision = self.try_clear_where(request)?;
                self.remember(*change_id, decision).map(Vec::from)
            }
            Awaited::Take { take, query, change_id } => {
                let decision = self.try_take(take, query, *change_id)?;
                self.remember(*change_id, decision).map(Vec::from)
            }
            Awaited::Ready { request, query, version } => {
                let checked = self.check_ready_rows(request, query, *version)?;
                checked.and_then(|()| self.ready_rows(request, query)).map(Vec::from)
            }
            Awaited::Fields(request) => {
                self.check_fields_came(
                    request,
                    if let Turn::ForRow(from) = turn { *from } else { 0 },
                )?;
                Ok(codec::encode(&()))
            }
        })
    }

    /// The reply to a request that was not served in time.
    fn give_up_waiting(&mut self, awaited: &Awaited) -> Result<Vec<u8>> {
        match awaited {
            // The client is told that nothing was taken, so no late copy may take anything.
            Awaited::Take { take, query, change_id } => {
                let decision = match take.wait {
                    Some(_) => {
                        // A rank that waited for its batch's fields has not looked at its set.
                        self.prepare_ready_set(&take.wanted.partition, query);
                        Err(self.take_timed_out(take, query))
                    }
                    None => Ok(Decision::new(ChangeResult::NotYet, <Taken>::NotYet)),
                };
                self.remember(*change_id, decision).map(Vec::from)
            }
            Awaited::Ready { request, query, .. } => self.ready_rows(request, query).map(Vec::from),
            Awaited::Fields(request) => Err(self.fields_timed_out(request)),
            Awaited::Clear { .. } => unreachable!("it waits only while it is being prepared"),
        }
    }

    /// A wait that is over goes on, up to its call's deadline, while rows may only seem to be missing.
    pub(super) fn stop_waiting(&mut self, partition: Arc<str>, arrival: u64) {
        let Some((waiter, _)) = self.waiter(&partition, arrival) else { return };
        self.set_turn(&partition, arrival, Turn::Overdue);
        if self.serve(&partition, arrival).is_ok() {
            return;
        }
        if self.now < waiter.caller.deadline {
            return self.waiting.keep(waiter.caller, Wait::Rows(partition, arrival));
        }
        let error = ErrorKind::TimedOut.error(format!(
            "the controller is still going through the rows of partition {partition:?}; ask again"
        ));
        if let Some(change_id) = waiter.awaited.change_id() {
            self.apply(Record::decided(change_id, (&error).into()));
        }
        self.cancel_request(waiter.caller.ticket, error);
    }

    pub(super) fn task_version(&self, partition: &str, task: &str) -> u64 {
        let task = self.state.partitions.get(partition).and_then(|at| at.tasks.get(task));
        task.map_or(0, |task| task.version)
    }

    fn check_ready_rows(
        &mut self,
        request: &ViewReady,
        query: &Rc<ReadyQuery>,
        version: u64,
    ) -> Result<Result<()>, Unserved> {
        let name = request.wanted.partition.as_str();
        self.prepare_ready_set(name, query).then_some(()).ok_or(Unserved::Preparing)?;
        let found = self.state.partitions.get(name).and_then(|partition| {
            let set = partition.ready_sets.get(query)?;
            Some((set.ready.len(), partition.sealed && set.pending.is_empty()))
        });
        let ((ready, is_complete), now) =
            (found.unwrap_or_default(), self.task_version(name, &query.task));
        // A claim does not say which tags it went by, so only a task that has had nothing is told.
        if is_complete && ready == 0 && now == 0 {
            return Ok(self.find_unknown_tag(name, query)?.map_or(Ok(()), Err));
        }
        let is_due = ready >= request.at_least.into() || is_complete || now != version;
        is_due.then_some(Ok(())).ok_or(Unserved::TooFewRows)
    }

    fn ready_rows(&self, request: &ViewReady, query: &ReadyQuery) -> Result<Encoded<ReadyRows>> {
        let name = request.wanted.partition.as_str();
        let Some(partition) = self.state.partitions.get(name) else {
            return Encoded::of(&ReadyRows::default());
        };
        let set = partition.ready_sets.get(query).expect("it was just prepared");
        let limit = request.limit.map_or(usize::MAX, |limit| limit as usize);
        let ids: Vec<_> = set.ready.iter().take(limit.min(limits::ROWS_PER_CALL.most)).collect();
        let task = partition.tasks.get(&query.task);
        let state = task.map(|task| task.state.clone()).unwrap_or_default();
        let version = task.map_or(0, |task| task.version);
        let complete = partition.sealed && set.pending.is_empty();
        if !request.describe {
            let located = Located { ids, ..Located::default() };
            return Encoded::of(&ReadyRows { located, state, version, complete });
        }
        let fields = FieldChoice::Exactly(request.wanted.fields.clone());
        let located = self.describe(name, &ids, &fields, RowDetail::All);
        Encoded::of_equivalent(&ReadyRows { located, state, version, complete })
    }

    /// The rows before `from` had their fields, but may have been cleared since, so they come last.
    fn check_fields_came(&self, request: &AwaitFields, from: usize) -> Result<(), Unserved> {
        let (tables, units) = (&self.state.tables, &self.state.units);
        let partition = self.state.partitions.get(request.partition.as_str());
        let fields = FieldIds::new(&request.fields, tables);
        let lacks = |&position: &usize| {
            let row = partition.and_then(|partition| partition.selected(&request.rows, position));
            row.is_none_or(|(_, row)| !fields.all_in(row, tables, units))
        };
        let lacking = (from..request.rows.count()).chain(0..from).find(lacks);
        lacking.map_or(Ok(()), |position| Err(Unserved::RowLacksFields(position)))
    }
}

impl Handle<ViewReady> for Catalog {
    fn handle_request(&mut self, request: ViewReady, caller: Caller) -> MaybeReply<ReadyRows> {
        check_wanted(&request.wanted)?;
        let query = samplers::query(&request.wanted, &Sampler::Sequential);
        let version = self.task_version(&request.wanted.partition, &query.task);
        let wait = Some(request.wait).filter(|wait| !wait.is_zero());
        match self.check_ready_rows(&request, &query, version) {
            Err(why) if why == Unserved::Preparing || wait.is_some() => {
                self.keep_waiter(Awaited::Ready { request, query, version }, why, caller, wait);
                Ok(None)
            }
            Ok(Err(refusal)) => Err(refusal),
            Ok(Ok(())) => self.ready_rows(&request, &query).map(Some),
            Err(_) => {
                let rows = self.ready_rows(&request, &query);
                self.note_in_vain(&Awaited::Ready { request, query, version }, self.now);
                rows.map(Some)
            }
        }
    }
}

impl Handle<AwaitFields> for Catalog {
    fn handle_request(&mut self, request: AwaitFields, caller: Caller) -> MaybeReply<()> {
        check_partition(&request.partition)?;
        check_selection(&request.rows)?;
        check_fields(request.fields.iter())?;
        let Err(why) = self.check_fields_came(&request, 0) else { return reply(()) };
        let wait = Some(request.wait);
        self.keep_waiter(Awaited::Fields(request), why, caller, wait);
        Ok(None)
    }
}
