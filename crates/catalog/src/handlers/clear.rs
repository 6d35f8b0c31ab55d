//! Removes rows, fields and partitions.

use roaring::RoaringTreemap;
use tensorferry_protocol::{
    ErrorKind, Result,
    controller::{Clear, ClearPartition, ClearWhere, Cleared},
    events::EventKind,
    listing::{TagFilter, check_filter},
    readable::count,
};
use tensorferry_stored::{ChangeResult, Record};

use super::{
    checks::{check_fields, check_partition},
    reply::{Decision, HandleChange, MaybeDecision, NewChange, decided},
};
use crate::{
    catalog::Catalog,
    state::{
        State,
        partition::Partition,
        ready::{Arrangement, ReadyQuery},
    },
    transient::row_waiters::{Awaited, Unserved},
};

impl HandleChange<Clear> for Catalog {
    fn handle_change(&mut self, request: Clear, _: NewChange) -> MaybeDecision<Cleared> {
        let Clear { partition, rows, fields } = request;
        check_fields(fields.as_deref().unwrap_or_default().iter())?;
        let (ids, absent) = self.find_ids(&partition, &rows)?;
        if !ids.is_empty() {
            self.apply(match fields {
                Some(fields) => Record::FieldsCleared { partition, ids, fields },
                None => Record::RowsCleared { partition, ids },
            });
        }
        decided(ChangeResult::Cleared { absent: absent.clone() }, Cleared { absent })
    }
}

impl Catalog {
    /// The rows are found in steps, as a task's ready rows are, and then removed in one.
    pub(super) fn try_clear_where(
        &mut self,
        request: &ClearWhere,
    ) -> Result<Result<Decision<u64>>, Unserved> {
        let name = request.partition.as_str();
        let matching = ReadyQuery::of_all_rows(request.filter.clone(), None);
        let grouped = request.groups.as_ref().map(|grouping| {
            let filter = Vec::from_iter(grouping.tag().map(TagFilter::present));
            ReadyQuery::of_all_rows(filter, Some(Arrangement::Groups(grouping.clone())))
        });
        if !grouped.iter().chain([&matching]).all(|query| self.prepare_ready_set(name, query)) {
            return Err(Unserved::Preparing);
        }
        let mut ids = RoaringTreemap::new();
        if let Some(partition) = self.state.partitions.get(name) {
            let set = |query| partition.ready_sets.get(query).ok_or(Unserved::Preparing);
            let groups =
                grouped.as_deref().map(set).transpose()?.and_then(|set| set.groups.as_ref());
            // Each of `rows`, with the rest of its group.
            let whole = |rows: &RoaringTreemap| {
                let Some(groups) = groups else { return rows.clone() };
                let mut whole = RoaringTreemap::new();
                for id in rows {
                    if whole.insert(id) {
                        whole.extend(groups.members_with(id).into_iter().flatten());
                    }
                }
                whole
            };
            let (ready, State { tables, units, .. }) = (&set(&matching)?.ready, &self.state);
            let is_lost =
                |&id: &_| partition.rows.get(id).is_some_and(|at| at.is_lost(tables, units));
            ids = match request.lost {
                true => whole(&ready.iter().filter(is_lost).collect()),
                false => whole(ready),
            };
            // Going by a misspelt tag would split the real groups.
            if let Some((tag, grouped)) =
                request.groups.as_ref().and_then(|at| at.tag()).zip(grouped.as_deref())
                && !ids.is_empty()
                && set(grouped)?.ready.is_empty()
            {
                return Ok(Err(self.unknown_tag(name, tag.into(), "has rows to clear by group")));
            }
            if !request.leased {
                ids -= whole(&self.in_use_among(partition, &ids));
            }
        }
        let count = ids.len();
        if count > 0 {
            self.apply(Record::RowsCleared {
                partition: name.into(),
                ids: ids.into_iter().collect(),
            });
        }
        Ok(Ok(Decision::new(ChangeResult::Number(count), count)))
    }

    /// Those that a task has on lease, or has kept for a rank or a peer that is yet to read them.
    fn in_use_among(&self, partition: &Partition, ids: &RoaringTreemap) -> RoaringTreemap {
        let mut in_use = RoaringTreemap::new();
        for name in ids.min().into_iter().flat_map(|first| partition.takers.since(first)) {
            let task = &partition.tasks[name];
            let leases = self.state.leases.of_task(&partition.name, name);
            let read =
                leases.filter(|at| !at.may_go_back() && at.rank.is_none_or(|at| at.peers == 1));
            let read = RoaringTreemap::from_iter(read.flat_map(|lease| &lease.rows));
            in_use |= (ids & &task.taken) - &task.finished - &task.set_aside - read;
        }
        in_use
    }
}

impl HandleChange<ClearWhere> for Catalog {
    fn handle_change(&mut self, request: ClearWhere, attempt: NewChange) -> MaybeDecision<u64> {
        let NewChange { change_id, caller } = attempt;
        check_partition(&request.partition)?;
        check_filter(&request.filter)?;
        if request.filter.is_empty() && !request.lost {
            let message = "clear_where needs a condition; to remove every row, clear the partition";
            return Err(ErrorKind::InvalidInput.error(message));
        }
        if request.groups.as_ref().is_some_and(|groups| groups.size() == 0) {
            return Err(ErrorKind::InvalidInput.error("a group must have at least 1 row"));
        }
        self.cancel_change((change_id.session, change_id.sequence), "the call was sent again");
        let decision = self.try_clear_where(&request);
        if let Err(why) = decision {
            self.keep_waiter(Awaited::Clear { request, change_id }, why, caller, None);
        }
        decision.ok().transpose()
    }
}

impl HandleChange<ClearPartition> for Catalog {
    fn handle_change(&mut self, request: ClearPartition, change: NewChange) -> MaybeDecision<u64> {
        check_partition(&request.partition)?;
        let Some(stored) = self.state.partitions.get(request.partition.as_str()) else {
            return decided(ChangeResult::Number(0), 0);
        };
        let rows = stored.rows.len() as u64;
        let (client, name) = (self.client_name(change.change_id.session), &request.partition);
        let message = format!("{client:?} cleared partition {name:?}, with {}", count(rows, "row"));
        self.notices.add(EventKind::PartitionCleared, name, message);
        self.forget_cache(&request.partition);
        self.apply(Record::PartitionCleared(request.partition));
        self.release_some(self.step());
        decided(ChangeResult::Number(rows), rows)
    }
}
