//! Writes extents to a checkpoint's data files, and reads them back, off the unit's own thread.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use actix::{Addr, AsyncContext, Context, Handler};
use tensorferry_checkpoint::{DataReader, DataWriter};
use tensorferry_disk::Pin;
use tensorferry_memory::{Arena, Keepalive, Pieces};
use tensorferry_protocol::{
    ErrorKind, Request, Result,
    checkpoint::{LoadExtent, SaveFile},
    limits,
    unit::{Spans, take_front},
};
use tensorferry_transport::clock;

use super::{
    actor::{PinGuard, Unit, on_unit},
    state::NewExtent,
    waiting::{flushed, until},
};
use crate::runtime::{Call, Responder, aside};

/// Pinned parts of the arena, handed out front to back.
struct Held {
    arena: Arc<Arena>,
    spans: Pieces<Range<u64>>,
    pin: Keepalive,
}

impl Unit {
    fn held(&self, (pin, spans): (Pin, Spans), context: &Context<Self>) -> Held {
        let pin = Arc::new(PinGuard::new(pin, None, context.address()));
        Held { arena: self.arena.clone(), spans: Pieces::new(spans), pin }
    }

    fn reply_later<R: Request>(
        &self,
        responder: Responder,
        work: impl Future<Output = Result<R::Reply>> + 'static,
    ) {
        let name = self.state.name().to_owned();
        actix::spawn(async move {
            responder.reply::<R>(
                work.await.map_err(|error| error.within(format_args!("unit {name:?}"))),
            );
        });
    }
}

impl Handler<Call<SaveFile>> for Unit {
    type Result = ();

    fn handle(&mut self, call: Call<SaveFile>, context: &mut Context<Self>) {
        let (request, responder, _) = call.open();
        let step_bytes = self.state.identity().largest_transfer();
        self.reply_later::<SaveFile>(responder, save(context.address(), request, step_bytes));
    }
}

async fn save(unit: Addr<Unit>, request: SaveFile, step_bytes: u64) -> Result<u32> {
    let SaveFile { generation, file: number, ranges, padding } = request;
    if padding.len() != ranges.len() {
        return Err(ErrorKind::InvalidInput.error("each range needs its padding"));
    } else if ranges.iter().any(|at| at.range.start > at.range.end) {
        return Err(ErrorKind::InvalidInput.error("a range ends before it starts"));
    }
    let (mut ranges, mut padding, mut file) =
        (VecDeque::from(ranges), VecDeque::from(padding), None);
    loop {
        let (step, _) = take_front(&mut ranges, step_bytes);
        let lengths = step.iter().map(|at| (at.range.end - at.range.start) as usize);
        let cells = Vec::from_iter(padding.drain(..step.len()).zip(lengths));
        if padding.len() < ranges.len() {
            // The rest of a range that was cut.
            padding.push_front(0);
        }
        let mut held = until(&unit, move |unit, progress, context| {
            Ok(unit.load(&step, progress)?.map(|loaded| unit.held(loaded, context)))
        })
        .await?;
        let (generation, earlier) = (generation.clone(), file.take());
        let written = aside(move || {
            let mut file = earlier.map_or_else(|| DataWriter::create(&generation, number), Ok)?;
            for (padding, bytes) in cells {
                file.write(&[0; u8::MAX as usize][..padding.into()])?;
                for source in held.arena.sources(&held.spans.take(bytes), &held.pin)? {
                    file.write(&source)?;
                }
            }
            Ok(file)
        })
        .await?;
        if ranges.is_empty() {
            return aside(|| written.finish()).await;
        }
        file = Some(written);
    }
}

impl Handler<Call<LoadExtent>> for Unit {
    type Result = ();

    fn handle(&mut self, call: Call<LoadExtent>, context: &mut Context<Self>) {
        let (request, responder, _) = call.open();
        self.reply_later::<LoadExtent>(responder, load(context.address(), request));
    }
}

async fn load(unit: Addr<Unit>, request: LoadExtent) -> Result<Vec<u32>> {
    let bytes = request.ranges.iter().map(|range| range.bytes).fold(0, u64::saturating_add);
    limits::PUT_BYTES.check(bytes as usize)?;
    let (meant_for, id) = (request.incarnation, request.extent);
    let held = until(&unit, move |unit, _, context| {
        let extent = NewExtent { meant_for, id, bytes, has_turn: true };
        let Some(spans) = unit.create(extent, clock::now())? else { return Ok(None) };
        let pin = unit.state.pin_new(id, bytes)?;
        Ok(Some(unit.held((pin, spans), context)))
    })
    .await?;
    let sums = aside(move || read(&request, held)).await?;
    // The rows that a load replaces may be on the disk, so these must be too.
    let mark = on_unit(&unit, move |unit, _| unit.state.persist(&[id], clock::now())).await??;
    flushed(&unit, mark).await.map(|()| sums)
}

fn read(request: &LoadExtent, mut held: Held) -> Result<Vec<u32>> {
    let mut sums = Vec::with_capacity(request.ranges.len());
    for range in &request.ranges {
        let mut file = DataReader::open(&request.generation, range.file, range.offset)?;
        for mut target in held.arena.targets(&held.spans.take(range.bytes as usize), &held.pin)? {
            file.read(&mut target)?;
        }
        sums.push(file.finish());
    }
    Ok(sums)
}
