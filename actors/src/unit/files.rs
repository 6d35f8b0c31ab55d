//! Writes extents to a checkpoint's data files, and reads them back, off the unit's own thread.

use std::{ops::Range, sync::Arc};

use actix::{AsyncContext, Context, Handler};
use tensorferry_checkpoint::{DataReader, DataWriter};
use tensorferry_memory::{Arena, Keepalive, Pieces};
use tensorferry_protocol::{
    ErrorKind, Request, Result,
    checkpoint::{LoadExtent, SaveFile},
    limits,
    unit::ExtentRange,
};

use super::{
    actor::{PinGuard, Unit},
    state::NewExtent,
};
use crate::runtime::{Call, Responder, aside};

/// Pinned parts of the arena, handed out front to back.
struct Held {
    arena: Arc<Arena>,
    spans: Pieces<Range<u64>>,
    pin: Keepalive,
}

impl Unit {
    fn held(&mut self, ranges: &[ExtentRange], context: &Context<Self>) -> Result<Held> {
        let (pinned, spans) = self.state.pin(ranges)?;
        let pin = Arc::new(PinGuard::new(pinned, None, context.address()));
        Ok(Held { arena: self.arena.clone(), spans: Pieces::new(spans), pin })
    }

    fn reply_later<R: Request>(
        &self,
        responder: Responder,
        work: impl FnOnce() -> Result<R::Reply> + Send + 'static,
    ) {
        let name = self.state.name().to_owned();
        actix::spawn(async move {
            responder.reply::<R>(
                aside(work).await.map_err(|error| error.within(format_args!("unit {name:?}"))),
            );
        });
    }
}

impl Handler<Call<SaveFile>> for Unit {
    type Result = ();

    fn handle(&mut self, call: Call<SaveFile>, context: &mut Context<Self>) {
        let (request, responder, _) = call.open();
        let held = self.held(&request.ranges, context);
        self.reply_later::<SaveFile>(responder, move || save(&request, held?));
    }
}

fn save(request: &SaveFile, mut held: Held) -> Result<u32> {
    if request.padding.len() != request.ranges.len() {
        return Err(ErrorKind::InvalidInput.error("each range needs its padding"));
    }
    let mut file = DataWriter::create(&request.generation, request.file)?;
    for (&padding, ExtentRange { range, .. }) in request.padding.iter().zip(&request.ranges) {
        file.write(&[0; u8::MAX as usize][..padding.into()])?;
        let spans = held.spans.take((range.end - range.start) as usize);
        for source in held.arena.sources(&spans, &held.pin)? {
            file.write(&source)?;
        }
    }
    drop(held);
    file.finish()
}

impl Handler<Call<LoadExtent>> for Unit {
    type Result = ();

    fn handle(&mut self, call: Call<LoadExtent>, context: &mut Context<Self>) {
        let (request, responder, now) = call.open();
        let bytes = request.ranges.iter().map(|range| range.bytes).fold(0, u64::saturating_add);
        let extent =
            NewExtent { meant_for: request.incarnation, id: request.extent, bytes, has_turn: true };
        let held = (limits::PUT_BYTES.check(bytes as usize))
            .and_then(|()| self.create(extent, now))
            .and_then(|_| {
                self.held(&[ExtentRange { extent: request.extent, range: 0..bytes }], context)
            });
        self.reply_later::<LoadExtent>(responder, move || load(&request, held?));
    }
}

fn load(request: &LoadExtent, mut held: Held) -> Result<Vec<u32>> {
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
