//! Which parts of which extents are in memory, and which of those may be dropped.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use smallvec::SmallVec;
use tensorferry_memory::{ExtentStore, Pinned};
use tensorferry_protocol::{
    Error, ExtentId, PutId, Result, SessionId,
    unit::{ExtentRange, GRANULE_BYTES, Spans},
};

/// No two runs have the same.
pub type RunId = u64;

/// Consecutive bytes of one extent that were put, or read back, together.
struct Run {
    extent: ExtentId,
    range: Range<u64>,
    state: RunState,
    pins: u32,
    /// Its place among the idle, if it is there.
    idle_since: Option<u64>,
}

pub enum RunState {
    /// The disk lacks it.
    Dirty,
    Clean,
    /// With the number of reads that have yet to end.
    Loading(usize),
    Failed(Box<Error>),
}

#[derive(Debug)]
#[must_use]
pub struct CachePin {
    memory: Pinned,
    runs: SmallVec<[RunId; 2]>,
}

pub struct Cache {
    /// Has each run as an extent of its own, so that parts of it can be freed and pinned.
    pub memory: ExtentStore,
    runs: HashMap<RunId, Run>,
    /// By their extents and first bytes. None of these overlap.
    findable: BTreeMap<(ExtentId, u64), RunId>,
    /// Those that are clean and not pinned, least recently used first.
    idle: BTreeMap<u64, RunId>,
    last_number: u64,
    /// Whether it has ever had to make room.
    pub has_dropped: bool,
}

fn in_memory(run: RunId) -> ExtentId {
    ExtentId { put: PutId { session: SessionId(0), sequence: run }, index: 0 }
}

/// What a run of these bytes takes. They keep their alignment, which views rely on.
pub fn memory_for(range: &Range<u64>) -> u64 {
    (range.start % GRANULE_BYTES + (range.end - range.start)).next_multiple_of(GRANULE_BYTES)
}

impl Run {
    /// Where those of `range` that it has lie in its own memory.
    fn own(&self, range: &Range<u64>) -> Range<u64> {
        let origin = self.range.start / GRANULE_BYTES * GRANULE_BYTES;
        range.start.max(self.range.start) - origin..range.end.min(self.range.end) - origin
    }
}

impl Cache {
    pub fn new(memory_bytes: u64) -> Self {
        let (runs, findable, idle) = Default::default();
        Self {
            memory: ExtentStore::new(memory_bytes),
            runs,
            findable,
            idle,
            last_number: 0,
            has_dropped: false,
        }
    }

    fn overlapping(
        &self,
        extent: ExtentId,
        range: &Range<u64>,
    ) -> impl Iterator<Item = (RunId, &Run)> {
        let before = self.findable.range((extent, 0)..=(extent, range.start)).next_back();
        let start = before.map_or(range.start, |((_, start), _)| *start);
        let runs = self.findable.range((extent, start)..(extent, range.end));
        runs.map(|(_, id)| (*id, &self.runs[id])).filter(|(_, run)| run.range.end > range.start)
    }

    /// The parts of `range` that are in no run.
    pub fn gaps(&self, extent: ExtentId, range: &Range<u64>) -> SmallVec<[Range<u64>; 1]> {
        let (mut gaps, mut from) = (SmallVec::new(), range.start);
        for (_, run) in self.overlapping(extent, range) {
            gaps.extend(Some(from..run.range.start).filter(|gap| !gap.is_empty()));
            from = run.range.end;
        }
        gaps.extend(Some(from..range.end).filter(|gap| !gap.is_empty()));
        gaps
    }

    /// Drops idle runs, but for those that have some of `spared`, until `bytes` are free.
    pub fn make_room(&mut self, bytes: u64, spared: &[ExtentRange]) -> bool {
        let runs = spared.iter().flat_map(|at| self.overlapping(at.extent, &at.range));
        let spared = Vec::from_iter(runs.map(|(id, _)| id));
        spared.iter().for_each(|&id| self.add_pin(id));
        while self.memory.free_bytes() < bytes
            && let Some((_, &oldest)) = self.idle.first_key_value()
        {
            self.drop_run(oldest);
            self.has_dropped = true;
        }
        spared.into_iter().for_each(|id| self.remove_pin(id));
        self.memory.free_bytes() >= bytes
    }

    /// There must be [room](Self::make_room).
    pub fn add(&mut self, extent: ExtentId, range: Range<u64>, state: RunState) -> RunId {
        self.last_number += 1;
        let (id, run) = (self.last_number, Run { extent, range, state, pins: 0, idle_since: None });
        let own = run.own(&run.range);
        self.memory.create_kept(in_memory(id), own.end).expect("room was made");
        self.memory.free_range(in_memory(id), 0..own.start);
        self.findable.insert((extent, run.range.start), id);
        self.runs.insert(id, run);
        id
    }

    /// Where the ranges lie. Every byte must be in a run.
    fn in_runs(&self, ranges: &[ExtentRange]) -> SmallVec<[ExtentRange; 2]> {
        let parts = ranges.iter().flat_map(|ExtentRange { extent, range }| {
            let runs = self.overlapping(*extent, range);
            runs.map(|(id, run)| ExtentRange { extent: in_memory(id), range: run.own(range) })
        });
        parts.collect()
    }

    pub fn locate(&self, ranges: &[ExtentRange]) -> Result<Spans> {
        self.memory.locate(&self.in_runs(ranges))
    }

    pub fn pin(&mut self, ranges: &[ExtentRange]) -> Result<(CachePin, Spans)> {
        let parts = self.in_runs(ranges);
        let (memory, spans) = self.memory.pin(&parts)?;
        let mut runs = SmallVec::from_iter(parts.iter().map(|part| part.extent.put.sequence));
        runs.dedup();
        runs.iter().for_each(|&id| self.add_pin(id));
        Ok((CachePin { memory, runs }, spans))
    }

    pub fn unpin(&mut self, CachePin { memory, runs }: CachePin) {
        self.memory.unpin(memory);
        runs.into_iter().for_each(|id| self.remove_pin(id));
    }

    /// None while some of the pinned bytes are still being read.
    pub fn loaded(&self, pin: &CachePin) -> Option<Result<()>> {
        let mut outcome = Some(Ok(()));
        for id in &pin.runs {
            match &self.runs[id].state {
                RunState::Failed(error) => return Some(Err((**error).clone())),
                RunState::Loading(_) => outcome = None,
                RunState::Dirty | RunState::Clean => {}
            }
        }
        outcome
    }

    /// Ends one of a run's reads, and unpins it.
    pub fn end_read(&mut self, id: RunId, pin: CachePin, outcome: Result<()>) {
        let run = self.runs.get_mut(&id).expect("it is pinned");
        match (&mut run.state, outcome) {
            (RunState::Loading(1), Ok(())) => run.state = RunState::Clean,
            (RunState::Loading(reads), Ok(())) => *reads -= 1,
            (_, Ok(())) => {}
            (_, Err(error)) => {
                run.state = RunState::Failed(Box::new(error));
                self.drop_run(id);
            }
        }
        self.unpin(pin);
    }

    /// For an extent that has reached the disk.
    pub fn mark_clean(&mut self, extent: ExtentId) {
        for id in
            SmallVec::<[_; 2]>::from_iter(self.overlapping(extent, &(0..u64::MAX)).map(|at| at.0))
        {
            self.runs.entry(id).and_modify(|run| run.state = RunState::Clean);
            self.settle(id);
        }
    }

    pub fn free(&mut self, extent: ExtentId, range: &Range<u64>) {
        let runs = self.overlapping(extent, range).map(|(id, run)| (id, run.own(range)));
        for (id, own) in SmallVec::<[_; 2]>::from_iter(runs) {
            self.memory.free_range(in_memory(id), own);
            if !self.memory.contains(in_memory(id)) {
                self.drop_run(id);
            }
        }
    }

    /// A later copy of the extent must not find its runs, even while they are pinned.
    pub fn forget(&mut self, extent: ExtentId) {
        let runs =
            SmallVec::<[_; 2]>::from_iter(self.overlapping(extent, &(0..u64::MAX)).map(|at| at.0));
        runs.into_iter().for_each(|id| self.drop_run(id));
    }

    fn is_findable(&self, id: RunId) -> bool {
        let run = &self.runs[&id];
        self.findable.get(&(run.extent, run.range.start)) == Some(&id)
    }

    fn drop_run(&mut self, id: RunId) {
        if self.is_findable(id) {
            let run = &self.runs[&id];
            self.findable.remove(&(run.extent, run.range.start));
        }
        self.memory.free(in_memory(id));
        self.settle(id);
    }

    fn add_pin(&mut self, id: RunId) {
        let run = self.runs.get_mut(&id).expect("it was just found");
        run.pins += 1;
        run.idle_since.take().map(|since| self.idle.remove(&since));
    }

    fn remove_pin(&mut self, id: RunId) {
        self.runs.entry(id).and_modify(|run| run.pins -= 1);
        self.settle(id);
    }

    /// A run that nobody pins becomes the most recently used, or goes if it has no memory left.
    fn settle(&mut self, id: RunId) {
        let is_findable = self.is_findable(id);
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.pins == 0) else { return };
        run.idle_since.take().map(|since| self.idle.remove(&since));
        if !self.memory.contains(in_memory(id)) {
            if is_findable {
                self.findable.remove(&(run.extent, run.range.start));
            }
            self.runs.remove(&id);
        } else if matches!(run.state, RunState::Clean) {
            self.last_number += 1;
            run.idle_since = Some(self.last_number);
            self.idle.insert(self.last_number, id);
        }
    }
}
