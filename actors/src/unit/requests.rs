//! What writers and readers ask of a unit.

use std::time::Instant;

use actix::{AsyncContext, Context, Handler};
use bytes::Bytes;
use tensorferry_memory::{Caching, total_bytes};
use tensorferry_protocol::{
    ErrorKind, HoldId, Request, Result, codec,
    copies::ListLiveRanges,
    limits::{INLINE_BYTES, NAME_BYTES},
    snapshot::{ActorSnapshot, Inspect},
    unit::{Abandon, ExtentRange, Fetch, Introduce, Pin, Release, Reserve, Spans, StoreInline},
};
use tensorferry_transport::{
    Access, ChannelOffer, OpenChannel, PinnedRange, message::PeerId, rdma::Negotiate,
};

use super::{
    actor::{PinGuard, Unit},
    state::NewExtent,
};
use crate::runtime::Call;

pub(crate) struct RequestContext<'a> {
    now: Instant,
    peer: PeerId,
    payload_in: &'a Bytes,
    payload_out: Bytes,
    context: &'a mut Context<Unit>,
}

pub(crate) trait Handle<R: Request> {
    fn serve(&mut self, request: R, call: &mut RequestContext) -> Result<R::Reply>;
}

impl<R: Request> Handler<Call<R>> for Unit
where
    Unit: Handle<R>,
{
    type Result = ();

    fn handle(&mut self, call: Call<R>, context: &mut Context<Self>) {
        let (request, responder, now) = call.open();
        let (peer, payload_in) = (responder.peer(), &responder.payload);
        let mut call = RequestContext { now, peer, payload_in, payload_out: Bytes::new(), context };
        let reply = self.serve(request, &mut call).map(|reply| codec::encode(&reply));
        let reply =
            reply.map_err(|error| error.within(format_args!("unit {:?}", self.state.name())));
        let payload = call.payload_out;
        responder.reply_encoded(reply.as_deref(), payload);
    }
}

impl Handle<StoreInline> for Unit {
    fn serve(&mut self, store: StoreInline, call: &mut RequestContext) -> Result<()> {
        let payload = call.payload_in;
        check_inline(payload.len())?;
        let (StoreInline { incarnation, extent, has_turn }, bytes) = (store, payload.len() as u64);
        let spans = self
            .create(NewExtent { meant_for: incarnation, id: extent, bytes, has_turn }, call.now)?;
        self.clients.count_inline(call.peer, bytes, call.now);
        self.arena.copy_in(&spans, &[&payload[..]], Caching::Keep)
    }
}

impl Handle<Fetch> for Unit {
    fn serve(&mut self, fetch: Fetch, call: &mut RequestContext) -> Result<()> {
        let spans = self.state.store().locate(&fetch.ranges)?;
        check_inline(total_bytes(&spans))?;
        let mut payload = vec![0; total_bytes(&spans)];
        self.arena.copy_out(&spans, &mut [&mut payload[..]], Caching::Keep)?;
        self.metrics.sent(payload.len() as u64);
        self.clients.count_inline(call.peer, payload.len() as u64, call.now);
        call.payload_out = payload.into();
        Ok(())
    }
}

impl Handle<Introduce> for Unit {
    fn serve(&mut self, Introduce { client }: Introduce, call: &mut RequestContext) -> Result<()> {
        NAME_BYTES.check(client.len())?;
        self.clients.name(call.peer, client, call.now);
        Ok(())
    }
}

impl Handle<Reserve> for Unit {
    fn serve(&mut self, reserve: Reserve, call: &mut RequestContext) -> Result<Spans> {
        let Reserve { incarnation, hold, extent, bytes, has_turn } = reserve;
        self.create(NewExtent { meant_for: incarnation, id: extent, bytes, has_turn }, call.now)?;
        let whole = [ExtentRange { extent, range: 0..bytes }];
        self.hold(hold, &whole, Access::Write, call).inspect_err(|_| self.state.abandon(extent.put))
    }
}

impl Handle<Pin> for Unit {
    fn serve(&mut self, pin: Pin, call: &mut RequestContext) -> Result<Spans> {
        let access = if pin.view { Access::View } else { Access::Read };
        let spans = self.hold(pin.hold, &pin.ranges, access, call)?;
        self.metrics.sent(total_bytes(&spans) as u64);
        Ok(spans)
    }
}

impl Handle<Release> for Unit {
    fn serve(&mut self, release: Release, _: &mut RequestContext) -> Result<()> {
        self.gateway.release(release.hold);
        Ok(())
    }
}

impl Handle<Abandon> for Unit {
    fn serve(&mut self, abandon: Abandon, _: &mut RequestContext) -> Result<()> {
        self.state.abandon(abandon.put);
        self.report_if_due();
        Ok(())
    }
}

impl Handle<ListLiveRanges> for Unit {
    fn serve(
        &mut self,
        outline: ListLiveRanges,
        _: &mut RequestContext,
    ) -> Result<Vec<ExtentRange>> {
        self.state.check_incarnation(outline.incarnation)?;
        Ok(self.state.store().outline(&outline.ranges))
    }
}

impl Handle<OpenChannel> for Unit {
    fn serve(&mut self, request: OpenChannel, call: &mut RequestContext) -> Result<ChannelOffer> {
        self.gateway.open(request, call.peer)
    }
}

impl Handler<Call<Negotiate>> for Unit {
    type Result = ();

    fn handle(&mut self, call: Call<Negotiate>, _: &mut Context<Self>) {
        let (request, responder, _) = call.open();
        let answer = self.gateway.negotiate(&self.rdma, request, responder.peer());
        actix::spawn(async move { responder.reply::<Negotiate>(answer.await) });
    }
}

impl Handle<Inspect> for Unit {
    fn serve(&mut self, _: Inspect, call: &mut RequestContext) -> Result<ActorSnapshot> {
        let (memory, served) =
            (Some(self.state.store().snapshot()), self.clients.snapshot(call.now));
        Ok(ActorSnapshot { memory, served, ..self.metrics.snapshot() })
    }
}

impl Unit {
    pub(super) fn create(&mut self, extent: NewExtent, now: Instant) -> Result<Spans> {
        let spans = self.state.create(extent, now)?;
        self.warmer.stay_ahead_of(self.state.store().high_water());
        self.metrics.received(total_bytes(&spans) as u64);
        Ok(spans)
    }

    fn hold(
        &mut self,
        id: HoldId,
        ranges: &[ExtentRange],
        access: Access,
        call: &RequestContext,
    ) -> Result<Spans> {
        let (pinned, spans) = self.state.pin(ranges)?;
        let holding = self.clients.hold(call.peer, total_bytes(&spans) as u64, access, call.now);
        let pin = Box::new(PinGuard::new(pinned, Some(holding), call.context.address()));
        self.gateway.grant(id, PinnedRange { access, spans: spans.clone(), pin })?;
        Ok(spans)
    }
}

fn check_inline(bytes: usize) -> Result<()> {
    if bytes > INLINE_BYTES {
        return Err(
            ErrorKind::LimitExceeded.error(format!("{bytes} bytes cannot ride in a message"))
        );
    }
    Ok(())
}
