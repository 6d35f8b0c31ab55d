//! Checks a commit in full, so that applying it cannot fail half way.

use smallvec::SmallVec;
use tensorferry_protocol::{
    Error, ErrorKind, PutId, Result, RowId, SessionId, UnitId, check_tags, codec,
    controller::{Commit, Committed, Destination, FieldChoice, ReserveRows, Selection},
    layout::{ColumnLayout, PutData},
    lease::Fence,
    limits,
    queue::Retention,
    session::ChangeId,
    shortcut::Withdraw,
};
use tensorferry_stored::{ChangeResult, Record};

use super::{
    checks::{
        check_fields, check_partition, check_selection, first_repeat, missing_rows, row_name,
    },
    located_rows::RowDetail,
    reply::{Decision, HandleChange, MaybeDecision, NewChange, decided},
};
use crate::{catalog::Catalog, state::row::Row, transient::limit_waiters::Size};

fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::InvalidInput.error(message)
}

fn check_rows(commit: &Commit) -> Result<()> {
    let count = commit.rows.count();
    limits::ROWS_PER_CALL.check(count)?;
    limits::CELLS_PER_CALL.check(count.saturating_mul(commit.columns.len()))?;
    if !commit.tags.is_empty() && commit.tags.len() != count {
        return Err(invalid(format!(
            "the put has {count} rows, but tags for {}",
            commit.tags.len()
        )));
    }
    commit.tags.iter().try_for_each(check_tags)?;
    if commit.if_present && (commit.if_absent || matches!(commit.rows, Destination::New(_))) {
        return Err(invalid("if_present needs keys or ids, and does not go with if_absent"));
    }
    let Destination::Rows(rows) = &commit.rows else { return Ok(()) };
    check_selection(rows)?;
    let repeat = match rows {
        Selection::Keys(keys) => first_repeat(keys.iter()).cloned(),
        Selection::Ids(ids) => first_repeat(ids.iter()).map(RowId::to_string),
    };
    repeat.map_or(Ok(()), |row| {
        Err(invalid(format!("the put names row {row:?} twice")).about(vec![row]))
    })
}

fn check_columns(columns: &[ColumnLayout], rows: usize, put_data_bytes: u64) -> Result<()> {
    check_fields(columns.iter().map(|column| &column.field))?;
    if let Some(field) = first_repeat(columns.iter().map(|column| &column.field)) {
        return Err(invalid(format!("the put names field {field:?} twice")));
    }
    let mut ranges = SmallVec::<[(u64, u64); 16]>::new();
    for ColumnLayout { field, runs } in columns {
        let cells: u64 = runs.iter().map(|run| u64::from(run.rows)).sum();
        if cells != rows as u64 {
            return Err(invalid(format!("field {field:?} has {cells} cells for {rows} rows")));
        }
        for run in runs {
            run.cell_type.check().map_err(|error| error.within(format_args!("field {field:?}")))?;
            let end = run.offset.saturating_add(run.bytes());
            match run.bytes() {
                0 => {}
                _ if run.put_data == 0 && end <= put_data_bytes => ranges.push((run.offset, end)),
                _ => return Err(invalid(format!("field {field:?} lies outside the put's bytes"))),
            }
        }
    }
    // Clearing one of two cells that share bytes would free the other's.
    ranges.sort_unstable();
    if ranges.windows(2).any(|pair| pair[0].1 > pair[1].0) {
        return Err(invalid("two cells of the put overlap"));
    }
    Ok(())
}

impl Catalog {
    /// Returns the put's size.
    pub(super) fn check_put_data(&self, put_data: &PutData) -> Result<u64> {
        if put_data.extents.is_empty() {
            return Err(invalid("the put has no extent"));
        }
        let separation = self.separation();
        for extent in &put_data.extents {
            if extent.bytes == 0 || extent.copies.is_empty() {
                return Err(invalid("an extent is empty or has no copy"));
            }
            if first_repeat(extent.copies.iter()).is_some() {
                return Err(invalid("an extent has two copies on one unit"));
            }
            let units = &self.state.units;
            let is_leaving = |unit: &&UnitId| !units.is_member(**unit) || units.is_draining(**unit);
            if let Some(&unit) = extent.copies.iter().find(is_leaving) {
                let name = units.name(unit);
                let message = format!("the put wrote to unit {name:?}, which is gone or draining");
                return Err(ErrorKind::Stale.error(message).about(vec![name.into()]));
            }
            let replicas = self.settings.replicas as usize;
            let members = extent.copies.iter().filter_map(|&unit| units.member(unit));
            let domains = members.map(|unit| separation.domain(unit));
            if extent.copies.len() < replicas
                || first_repeat(SmallVec::<[_; 4]>::from_iter(domains).into_iter()).is_some()
            {
                let apart = separation.plural();
                let message = format!("the put did not write to {replicas} different {apart}");
                return Err(ErrorKind::Stale.error(message));
            }
        }
        let bytes = put_data.extents.iter().map(|extent| extent.bytes).fold(0, u64::saturating_add);
        limits::PUT_BYTES.check(bytes as usize)?;
        Ok(bytes)
    }

    /// Each row's id, and the positions that are left alone.
    fn choose_rows(&self, commit: &Commit) -> Result<(Vec<RowId>, Vec<u32>)> {
        let mut next = self.state.next_row;
        let rows = match &commit.rows {
            Destination::New(count) => {
                return Ok(((next..next + u64::from(*count)).collect(), Vec::new()));
            }
            Destination::Rows(rows) => rows,
        };
        let partition = self.state.partitions.get(commit.partition.as_str());
        let mut ids = Vec::with_capacity(rows.count());
        let (mut skipped, mut missing) = (Vec::new(), Vec::new());
        for position in 0..rows.count() {
            match partition.and_then(|partition| partition.selected(rows, position)) {
                Some((id, row)) => {
                    ids.push(id);
                    if commit.if_absent && self.is_present(row) {
                        skipped.push(position as u32);
                    } else {
                        self.check_growth(row, commit, position).map_err(|error| {
                            error.within(format_args!("row {:?}", row_name(rows, position)))
                        })?;
                    }
                }
                None if commit.if_present => {
                    ids.push(0);
                    skipped.push(position as u32);
                }
                None if matches!(rows, Selection::Ids(_)) => missing.push(row_name(rows, position)),
                None => {
                    ids.push(next);
                    next += 1;
                }
            }
        }
        if !missing.is_empty() {
            return Err(missing_rows(&commit.partition, rows, missing));
        }
        Ok((ids, skipped))
    }

    /// A row that has lost a cell counts as absent, so that it can be written again.
    fn is_present(&self, row: &Row) -> bool {
        let is_lost = |cell| self.state.tables.lost_with(cell, &self.state.units).is_some();
        !(row.cells.is_empty() && row.tags.is_empty() || row.cells.iter().any(is_lost))
    }

    fn check_growth(&self, row: &Row, commit: &Commit, position: usize) -> Result<()> {
        let tables = &self.state.tables;
        if row.cells.len() + commit.columns.len() > limits::FIELDS_PER_ROW.most {
            let has = |field: &str| tables.name_id(field).and_then(|id| row.cell(id)).is_some();
            let new = commit.columns.iter().filter(|column| !has(&column.field));
            limits::FIELDS_PER_ROW.check(row.cells.len() + new.count())?;
        }
        let Some(tags) = commit.tags.get(position) else { return Ok(()) };
        let new = tags.keys().filter(|name| row.tag(name, tables).is_none());
        limits::TAGS_PER_ROW.check(row.tags.len() + new.count())
    }
}

impl Catalog {
    /// Whether a put that has yet to write its bytes could be committed just now.
    pub(super) fn check_unwritten(&self, commit: &Commit, session: SessionId) -> Result<()> {
        self.check_commit(commit, session, Ok(u64::MAX)).map(drop)
    }

    /// A cache would drop all its rows for such a put, and then the put's own.
    fn check_cache_capacity(&self, commit: &Commit) -> Result<()> {
        let partition = &commit.partition;
        let retention = self.state.partitions.get(partition.as_str()).map(|at| &at.retention);
        let Some(&Retention::Cache { capacity_bytes: Some(capacity), .. }) = retention else {
            return Ok(());
        };
        let bytes = commit.bytes();
        if bytes <= capacity {
            return Ok(());
        }
        Err(ErrorKind::Full.error(format!(
            "the put has {bytes} bytes, and the cache {partition:?} holds {capacity}; put less at \
             once, or raise its capacity_bytes"
        )))
    }

    /// `bytes` is what [`Self::check_put_data`] found. Returns the put's size, each row's id, and
    /// the positions that are left alone.
    fn check_commit(
        &self,
        commit: &Commit,
        session: SessionId,
        bytes: Result<u64>,
    ) -> Result<(u64, Vec<RowId>, Vec<u32>)> {
        check_partition(&commit.partition)?;
        check_rows(commit)?;
        commit.fence.map(|fence| self.check_held(fence.lease)).transpose()?;
        let bytes = bytes?;
        check_columns(&commit.columns, commit.rows.count(), bytes)?;
        self.check_cache_capacity(commit)?;
        let (ids, skipped) = self.choose_rows(commit)?;
        let rows = ids.iter().filter(|&&id| id >= self.state.next_row).count() as u64;
        if rows > 0 && !commit.if_present {
            self.check_unsealed(&commit.partition)?;
            self.check_commit_limit(commit, session, rows)?;
        }
        if commit.describe {
            // The reply has what the rows hold now and what the put adds, less what it replaces.
            let mut old = existing(commit, &ids, &skipped);
            old.retain(|&id| id < self.state.next_row);
            let present =
                self.describe(&commit.partition, &old, &FieldChoice::Common, detail_for(commit));
            let added = (&commit.tags, &commit.columns, &commit.put_data);
            codec::measure_reply(&(present, added, &ids, &ids, &skipped))?;
        }
        Ok((bytes, ids, skipped))
    }
}

/// Leaves out the rows that `if_present` did.
fn existing(commit: &Commit, ids: &[RowId], skipped: &[u32]) -> Vec<RowId> {
    if commit.if_present { not_skipped(ids, skipped) } else { ids.into() }
}

fn not_skipped(ids: &[RowId], skipped: &[u32]) -> Vec<RowId> {
    let kept = (0..).zip(ids).filter(|(position, _)| skipped.binary_search(position).is_err());
    kept.map(|(_, &id)| id).collect()
}

/// A writer knows the keys that it gave.
fn detail_for(commit: &Commit) -> RowDetail {
    let is_keyed = matches!(commit.rows, Destination::Rows(Selection::Keys(_)));
    if is_keyed { RowDetail::Tags } else { RowDetail::All }
}

impl HandleChange<Commit> for Catalog {
    fn handle_change(&mut self, commit: Commit, attempt: NewChange) -> MaybeDecision<Committed> {
        let ChangeId { session, sequence, .. } = attempt.change_id;
        let put_data = commit.put_data.as_ref();
        if put_data.is_some_and(|put_data| put_data.id != PutId { session, sequence }) {
            return Err(invalid("the bytes were written for another commit"));
        }
        let bytes = put_data.map_or(Ok(0), |put_data| self.check_put_data(put_data));
        let (bytes, ids, skipped) = match self.check_commit(&commit, session, bytes) {
            Ok(checked) => checked,
            Err(error) => {
                // The refusal is recorded first, so that no retry can commit what is discarded.
                self.apply(Record::decided(attempt.change_id, (&error).into()));
                put_data.inspect(|put_data| self.discard(put_data));
                return Err(error);
            }
        };
        let (partition, with_tags) = (commit.partition.clone(), commit.describe);
        let with_keys = with_tags && detail_for(&commit) == RowDetail::All;
        let (fence, turn) = (commit.fence, commit.turn);
        let soft_pin = commit.soft_pin.map(|time| (not_skipped(&ids, &skipped), time));
        let (ids, every_id) = (existing(&commit, &ids, &skipped), ids);
        self.apply(Record::committed(commit, every_id, skipped.clone()));
        self.end_turn(&partition, turn.map(|turn| (session, turn)));
        self.use_reserved_space(session, bytes);
        self.tell_room();
        self.touch(&partition, &ids);
        if let Some((ids, time)) = soft_pin {
            self.soft_pin(&partition, &ids, time);
        }
        self.note_rows_written(&partition, &ids);
        let written = ids.len();
        let result = ChangeResult::Committed { ids, skipped, with_tags, with_keys };
        let reply = self.reply_to_commit(result.clone(), &partition);
        if let Some(Fence { lease, acknowledge: true }) = fence {
            self.apply(Record::LeaseEnded { lease, acknowledged: true });
        }
        self.trim_cache(&partition, written);
        Ok(Some(Decision { result, reply }))
    }
}

impl HandleChange<Withdraw> for Catalog {
    /// A commit that did arrive has left its reply, so this is not reached.
    fn handle_change(&mut self, _: Withdraw, _: NewChange) -> MaybeDecision<Committed> {
        Err(ErrorKind::Stale.error("the put was withdrawn after its connection broke"))
    }
}

impl HandleChange<ReserveRows> for Catalog {
    fn handle_change(&mut self, request: ReserveRows, attempt: NewChange) -> MaybeDecision<RowId> {
        let ReserveRows { partition, count, turn } = request;
        check_partition(&partition)?;
        limits::ROWS_PER_CALL.check(count as usize)?;
        self.check_unsealed(&partition)?;
        let turn = turn.map(|turn| (attempt.change_id.session, turn));
        self.check_limit(&partition, Size { rows: count.into(), bytes: 0 }, turn)?;
        self.end_turn(&partition, turn);
        let first = self.state.next_row;
        self.apply(Record::Reserved { partition: partition.clone(), count });
        let ids = Vec::from_iter(first..self.state.next_row);
        self.touch(&partition, &ids);
        self.note_rows_written(&partition, &ids);
        decided(ChangeResult::Number(first), first)
    }
}
