//! Has the units read a checkpoint into new extents, checks it, and only then swaps the catalog.

use std::{ops::Range, path::PathBuf, time::Duration};

use futures::future::join_all;
use tensorferry_checkpoint::{Checkpoint, Opened, cut_into_puts};
use tensorferry_protocol::{
    Error, ErrorKind, ExtentId, Outcome, PutId, Result, UnitId,
    checkpoint::{CHUNK_BYTES, Load, LoadExtent, StagePart},
    cluster::{ClusterView, UnitState, UnitView},
    layout::{Extent, PutData},
    limits::{HEARTBEAT_INTERVAL, MIB, UNIT_PATIENCE},
    session::{ChangeId, SessionChange},
    snapshot::Inspect,
    unit::{Abandon, GRANULE_BYTES},
};
use tensorferry_stored::{self as stored, partitions::PartitionsSnapshot};
use tensorferry_transport::message::Deadline;

use super::{aside, aside_until, on_units};
use crate::{
    controller::STEP_SIZE,
    runtime::row_ids,
    session::{ClientContext, Failed, Operation, Role, retry},
    writer::placement::Placer,
};

/// Each put keeps a sequence open during the load, and every heartbeat lists those.
const MOST_PUTS: u64 = 4096;

pub struct LoadCheckpoint {
    pub folder: PathBuf,
    /// For each request to the controller.
    pub timeout: Duration,
}

/// For each put, its extents: their ranges of the stream, and the positions of their units.
type Places = Vec<Vec<(Range<u64>, Vec<usize>)>>;

impl Operation for LoadCheckpoint {
    const NAME: &'static str = "load_checkpoint";
    type Output = Checkpoint;

    fn role(&self) -> Role {
        Role::Writer
    }

    async fn run(self, context: &ClientContext, deadline: Deadline) -> Result<Checkpoint> {
        let (Self { folder, timeout }, session) = (self, &context.session);
        let soon = || Deadline::traced(timeout.min(deadline.remaining()), deadline.trace);
        let (opened, mut contents) = aside_until(deadline, move || Opened::open(&folder)).await??;
        let load = session.begin(soon()).await?;
        let (bytes, units) =
            (opened.stream_bytes(), session.refresh_view(soon()).await?.cluster.units.len());
        // Enough puts to spread the rows over all units.
        let put_data_bytes = (bytes / (4 * units.max(1) as u64))
            .clamp(MIB as u64, 64 * MIB as u64)
            .max(bytes / MOST_PUTS);
        let (ranges, mut contents) =
            aside(move || Ok((cut_into_puts(&mut contents, bytes, put_data_bytes), contents)))
                .await?;
        let (units, places) = find_room(context, &ranges, soon()).await?;

        // Once these are dropped, the controller has the units discard whatever was not committed.
        let mut sequences = Vec::with_capacity(places.len());
        let mut jobs = Vec::new();
        for extents in places {
            sequences.push(session.begin(soon()).await?);
            let ChangeId { session, sequence, .. } = sequences[sequences.len() - 1].change_id();
            let mut put_data =
                PutData { id: PutId { session, sequence }, extents: Default::default() };
            for (index, (range, copies)) in (0..).zip(extents) {
                jobs.extend(copies.iter().map(|&unit| {
                    let (generation, incarnation) =
                        (opened.generation().clone(), units[unit].identity.incarnation);
                    let (extent, ranges) =
                        (ExtentId { put: put_data.id, index }, opened.locate(range.clone()));
                    (units[unit].id, LoadExtent { generation, incarnation, extent, ranges })
                }));
                let copies = copies.iter().map(|&unit| units[unit].id).collect();
                put_data.extents.push(Extent { bytes: range.end - range.start, copies });
            }
            contents.puts.push(put_data);
        }
        let link = |id: UnitId| {
            context.link(&units.iter().find(|unit| unit.id == id).expect("it was chosen").identity)
        };
        let made: Vec<_> =
            jobs.iter().map(|(unit, job)| (*unit, Abandon { put: job.extent.put })).collect();
        let read = async |unit, job: LoadExtent| {
            let sums = link(unit).address.call(&job, deadline).await?;
            Ok(Vec::from_iter(job.ranges.into_iter().zip(sums)))
        };
        let mut is_in_doubt = false;
        let outcome = async {
            opened.verify(on_units::<_, _, Error, _>(jobs, read).await?.concat())?;
            // The cluster that saved it may have gone on giving out ids.
            contents.next_row = contents.next_row.max(row_ids::above_all_earlier());
            let path = opened.catalog_path().display().to_string();
            let name_file = |error: Error| match error.kind() {
                ErrorKind::Damaged => error.within(&path).about(vec![path.clone()]),
                _ => error,
            };
            let change =
                stage(context, load.change_id(), contents, soon).await.map_err(name_file)?;
            let change = SessionChange { change_id: load.change_id(), change };
            let swapped = session.change(&change, soon()).await;
            swapped.inspect_err(|error| is_in_doubt = error.outcome() == Outcome::Unknown)
        };
        let outcome = outcome.await;
        if outcome.is_err() && !is_in_doubt {
            // One deadline for all. The controller frees what a unit out of reach is left with.
            let patience = Deadline::traced(UNIT_PATIENCE, deadline.trace);
            let abandon = on_units(made, async |unit, abandon| {
                Ok::<_, Error>(link(unit).address.call(&abandon, patience).await)
            });
            let _ = tokio::time::timeout_at(patience.at.into(), abandon).await;
        }
        outcome.map(|()| opened.summary().clone())
    }
}

async fn stage(
    context: &ClientContext,
    load: ChangeId,
    contents: PartitionsSnapshot,
    soon: impl Fn() -> Deadline,
) -> Result<Load> {
    let encode = |part: PartitionsSnapshot| stored::encode(&part);
    let parts = move || Ok(Vec::from_iter(contents.into_parts(STEP_SIZE).into_iter().map(encode)));
    let mut offset = 0;
    for part in aside(parts).await? {
        let mut chunks = part.chunks(CHUNK_BYTES);
        while let Some(bytes) = chunks.next() {
            let request =
                StagePart { load, offset, bytes: bytes.into(), ends_part: chunks.len() == 0 };
            context.session.ask(&request, soon()).await?;
            offset += bytes.len() as u64;
        }
    }
    Ok(Load { stream_bytes: offset })
}

/// Waits a moment if need be, as units may be starting, or freeing what was just cleared.
async fn find_room(
    context: &ClientContext,
    puts: &[Range<u64>],
    deadline: Deadline,
) -> Result<(Vec<UnitView>, Places)> {
    let patience = Deadline::traced(2 * HEARTBEAT_INTERVAL, deadline.trace);
    retry!(patience, async {
        let mut cluster = context.session.refresh_view(deadline).await?.cluster.clone();
        // The view's free bytes may be a second old.
        let inspect = async |unit: &mut UnitView| {
            let brief = Deadline::traced(UNIT_PATIENCE.min(deadline.remaining()), deadline.trace);
            let snapshot = context.link(&unit.identity).address.call(&Inspect, brief).await;
            unit.free_bytes = snapshot.ok().and_then(|at| at.free_bytes()).unwrap_or(0);
        };
        cluster.units.iter_mut().for_each(|unit| unit.free_bytes = 0);
        let up = cluster.units.iter_mut().filter(|unit| unit.state == UnitState::Up);
        join_all(up.map(inspect)).await;
        if let Some(places) = place(puts, &cluster) {
            return Ok((cluster.units, places));
        }
        let needed = puts.last().map_or(0, |last| last.end) * u64::from(cluster.replicas);
        let free: u64 = cluster.units.iter().map(|unit| unit.free_bytes).sum();
        Err(Failed::ForNow(ErrorKind::Full.error(format!(
            "the checkpoint needs {needed} bytes, and {free} are free; the present rows stay \
             until it has loaded, so clear them first, or give the storage units more room"
        ))))
    })
    .await
}

fn place(puts: &[Range<u64>], cluster: &ClusterView) -> Option<Places> {
    let room =
        |put_data: &Range<u64>| (put_data.end - put_data.start).next_multiple_of(GRANULE_BYTES);
    let mut later_bytes: u64 = puts.iter().map(room).sum();
    let mut placer = Placer::new(cluster, 0, |unit| unit.free_bytes, |_| 0);
    let extents = |(home, put_data): (usize, &Range<u64>)| {
        let (mut extents, mut start) = (Vec::new(), put_data.start);
        later_bytes -= room(put_data);
        while start < put_data.end {
            let (bytes, copies) = placer.place(home, put_data.end - start, later_bytes)?;
            extents.push((start..start + bytes, copies.into_vec()));
            start += bytes;
        }
        Some(extents)
    };
    puts.iter().enumerate().map(extents).collect()
}
