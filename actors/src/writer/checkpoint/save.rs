//! Reads a snapshot of the catalog, has each unit write its share, and then switches the manifest.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tensorferry_checkpoint::{Checkpoint, Draft, Layout, PlannedFile};
use tensorferry_protocol::{
    Error, ErrorKind, ExtentId, Result, UnitId,
    checkpoint::{BeginSave, EndSave, Generation, PendingSave, ReadSnapshot, SaveFile, Saved},
    events::EventKind,
    limits, readable,
    session::{ChangeId, SessionChange},
};
use tensorferry_stored::partitions::PartitionsSnapshot;
use tensorferry_transport::message::Deadline;

use super::{aside, aside_until, on_units};
use crate::session::{ClientContext, Failed, Operation, Role, Sequence, View, retry};

pub struct SaveCheckpoint {
    pub folder: PathBuf,
    pub metadata: String,
    /// For each request to the controller.
    pub timeout: Duration,
}

impl Operation for SaveCheckpoint {
    const NAME: &'static str = "save_checkpoint";
    type Output = Checkpoint;

    fn role(&self) -> Role {
        Role::Reader
    }

    async fn run(self, context: &ClientContext, deadline: Deadline) -> Result<Checkpoint> {
        let folder = self.folder.display().to_string();
        let saved = self.save(context, deadline).await;
        let (kind, what) = match &saved {
            Ok(Checkpoint { rows, bytes, .. }) => {
                let (rows, size) = (readable::count(*rows, "row"), readable::bytes(*bytes as f64));
                (EventKind::CheckpointSaved, format!("saved {rows} ({size}) to {folder}"))
            }
            // The message may name rows, which no event does.
            Err(error) => {
                let cause = match error.kind() {
                    ErrorKind::Lost => {
                        "some rows are lost; write them again, or run `clear --lost`".into()
                    }
                    ErrorKind::Io => error.to_string(),
                    kind => kind.name().into(),
                };
                (EventKind::CheckpointFailed, format!("could not save to {folder}: {cause}"))
            }
        };
        context.session.tell(kind, &what, Deadline::traced(Duration::ZERO, deadline.trace)).await;
        saved
    }
}

impl SaveCheckpoint {
    async fn save(self, context: &ClientContext, deadline: Deadline) -> Result<Checkpoint> {
        let (Self { folder, metadata, timeout }, session) = (self, &context.session);
        let soon = || Deadline::traced(timeout.min(deadline.remaining()), deadline.trace);
        session.open(soon()).await?;
        let draft = aside_until(deadline, move || Draft::begin(&folder, metadata)).await??;
        // The controller holds the snapshot until the sequence is dropped, if it is not told sooner.
        let (sequence, pending) = begin(context, soon()).await?;
        let save = sequence.change_id();
        let contents = read_snapshot(context, save, soon).await?;

        let view = session.see(pending.view);
        let cluster = view.cluster.clone();
        let shunned = shunned(context, &view, &[]);
        let plan =
            move || Layout::new(PartitionsSnapshot::from_parts(&contents)?, &cluster, &shunned);
        let files = Files { context, save, generation: draft.generation(), deadline };
        let written = async { files.write_all(aside(plan).await?, view, soon).await }.await;
        let at_once = Deadline::traced(Duration::ZERO, deadline.trace);
        let _ = session.ask(&EndSave { save }, at_once).await;
        drop(sequence);
        let (layout, sums) = match written {
            Ok(written) => written,
            Err(error) => {
                let _ = aside_until(deadline, move || drop(draft)).await;
                return Err(error);
            }
        };
        aside_until(deadline, move || draft.publish(&layout, &sums)).await.map_err(|error| {
            ErrorKind::OutcomeUnknown
                .error(format!("the save happened wholly or not at all: {error}"))
        })?
    }
}

/// A snapshot changes nothing that outlives its sequence, so no failure here leaves anything in doubt.
async fn begin(context: &ClientContext, deadline: Deadline) -> Result<(Sequence, PendingSave)> {
    retry!(deadline, async {
        let sequence = context.session.begin(deadline).await?;
        let change_id = sequence.change_id();
        match context.session.ask(&SessionChange { change_id, change: BeginSave }, deadline).await {
            Ok(pending) => Ok((sequence, pending)),
            Err(error) if error.kind() == ErrorKind::SessionClosed => {
                context.session.forget(change_id.session);
                Err(Failed::ForNow(error))
            }
            Err(error) => Err(error.into()),
        }
    })
    .await
}

async fn read_snapshot(
    context: &ClientContext,
    save: ChangeId,
    soon: impl Fn() -> Deadline,
) -> Result<Vec<u8>> {
    let mut stream = Vec::new();
    loop {
        let request = ReadSnapshot { save, offset: stream.len() as u64 };
        let bytes = context.session.ask(&request, soon()).await?;
        if bytes.is_empty() {
            return Ok(stream);
        }
        stream.extend(bytes);
        limits::CONTENTS_BYTES.check(stream.len())?;
    }
}

/// Each copy gets two tries, since a unit that seemed silent may only have been slow.
fn can_turn_elsewhere(view: &View, failed: &[UnitId]) -> bool {
    let replicas = view.cluster.replicas as usize;
    replicas > 1 && failed.len() < 2 * replicas
}

enum Failure {
    /// It is out of reach, or no longer has the bytes. Another copy may do.
    Unit(UnitId, Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<(UnitId, Error)> for Failure {
    fn from((unit, error): (UnitId, Error)) -> Self {
        match error.is_link_failure() || error.kind() == ErrorKind::Stale {
            true => Self::Unit(unit, error),
            false => Self::Other(error),
        }
    }
}

/// How many ranges of each extent are in files that have yet to be written.
struct Unsaved(Mutex<HashMap<ExtentId, u32>>);

impl Unsaved {
    fn of(layout: &Layout) -> Self {
        let mut counts = HashMap::new();
        for range in layout.files.iter().flat_map(|file| &file.ranges) {
            *counts.entry(range.extent).or_default() += 1;
        }
        Self(Mutex::new(counts))
    }

    /// Returns the extents that this file completes.
    fn finish(&self, file: &PlannedFile) -> Vec<ExtentId> {
        let mut counts = self.0.lock();
        let is_last = |extent: &ExtentId| {
            let count = counts.get_mut(extent).expect("every range was counted");
            *count -= 1;
            *count == 0
        };
        file.ranges.iter().map(|range| range.extent).filter(is_last).collect()
    }
}

/// The data files of one save.
struct Files<'a> {
    context: &'a ClientContext,
    save: ChangeId,
    generation: &'a Generation,
    deadline: Deadline,
}

impl Files<'_> {
    /// Returns the layout as it was written, and each file's checksum.
    async fn write_all(
        &self,
        mut layout: Layout,
        mut view: Arc<View>,
        soon: impl Fn() -> Deadline,
    ) -> Result<(Layout, Vec<u32>)> {
        let (sums, mut failed) = (Mutex::new(BTreeMap::new()), Vec::new());
        let unsaved = Unsaved::of(&layout);
        loop {
            let due = (0..).zip(&layout.files).filter(|(_, planned)| planned.bytes > 0);
            let due = due.filter(|(file, _)| !sums.lock().contains_key(file));
            let jobs = due.map(|(file, planned)| (planned.unit, file)).collect();
            let write = async |_, file: u32| {
                let planned = &layout.files[file as usize];
                let sum = self.write(file, planned, &view, failed.len()).await?;
                sums.lock().insert(file, sum);
                // If this is lost, the extents are only kept until the end.
                let saved = Saved { save: self.save, extents: unsaved.finish(planned) };
                let at_once = Deadline::traced(Duration::ZERO, self.deadline.trace);
                let _ = self.context.session.ask(&saved, at_once).await;
                Ok(())
            };
            match on_units(jobs, write).await {
                Ok(_) => break,
                Err(Failure::Unit(unit, _)) if can_turn_elsewhere(&view, &failed) => {
                    failed.push(unit);
                }
                Err(Failure::Unit(_, error) | Failure::Other(error)) => return Err(error),
            }
            view = self.context.session.refresh_view(soon()).await?;
            let (cluster, shunned) = (view.cluster.clone(), shunned(self.context, &view, &failed));
            let written = sums.lock().keys().copied().collect();
            layout = aside(move || layout.reassign(&written, &cluster, &shunned)).await?;
        }
        let sum = |file| sums.lock().get(&file).copied().unwrap_or(0);
        let sums = (0..layout.files.len() as u32).map(sum).collect();
        Ok((layout, sums))
    }

    async fn write(
        &self,
        file: u32,
        planned: &PlannedFile,
        view: &View,
        failures: usize,
    ) -> Result<u32, Failure> {
        let (id, generation) = (planned.unit, self.generation.clone());
        let (padding, ranges) = (planned.padding.clone(), planned.ranges.clone());
        let request = SaveFile { generation, file, padding, ranges };
        let link =
            self.context.link(&view.unit(id).expect("the layout chose among these").identity);
        let call = async {
            link.address.call(&request, self.deadline).await.map_err(|error| (id, error).into())
        };
        self.context.read_watchdog(view, |unit| unit == id, failures).guard(call).await
    }
}

/// The units to use only for what no other has. A unit fails with its whole node.
fn shunned(context: &ClientContext, view: &View, failed: &[UnitId]) -> Vec<UnitId> {
    let units = &view.cluster.units;
    let failed = failed.iter().filter_map(|&unit| view.unit(unit));
    let of_failed_nodes = failed
        .flat_map(|failed| units.iter().filter(|at| at.identity.node == failed.identity.node));
    let suspects = units.iter().filter(|at| context.session.suspects.contains(&at.identity));
    of_failed_nodes.chain(suspects).map(|unit| unit.id).collect()
}
