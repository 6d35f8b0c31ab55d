//! Takes in a checkpoint's snapshot a part at a time, and then swaps every partition at once.

use tensorferry_protocol::{
    ErrorKind, Result, SessionId,
    checkpoint::{Load, StagePart},
    events::EventKind,
    layout::PutData,
    limits,
    readable::count,
};
use tensorferry_stored::{self as stored, Record, partitions::PartitionsSnapshot};

use super::{
    checks::checkpoint_lapsed,
    load_checks::check_part,
    reply::{Handle, HandleChange, MaybeDecision, MaybeReply, NewChange, done, reply},
};
use crate::{catalog::Catalog, event::Caller, transient::checkpoints::IncomingStream};

impl Catalog {
    pub(crate) fn drop_ended_loads(&mut self) {
        let sessions = &self.state.sessions;
        self.checkpoints.loads.retain(|(id, sequence), _| {
            sessions.get(id).is_some_and(|at| !at.is_settled(*sequence))
        });
    }

    /// Returns the put's size.
    fn check_loaded_put(&self, put_data: &PutData, session: SessionId) -> Result<u64> {
        if put_data.id.session != session
            || self.is_settled_or_closed(session, put_data.id.sequence)
        {
            return Err(ErrorKind::InvalidInput.error("a put was not written for this load"));
        }
        self.check_put_data(put_data)
    }

    fn stage_part(&mut self, load: (SessionId, u64), stream: &mut IncomingStream) -> Result<()> {
        let part: PartitionsSnapshot = stored::decode(&std::mem::take(&mut stream.part))?;
        let sizes = part.puts.iter().map(|put_data| self.check_loaded_put(put_data, load.0));
        let earlier = |name: &str| self.state.loads.get(&load)?.loader.partitions.get(name);
        check_part(&mut stream.checked, (&part, sizes.collect::<Result<_>>()?), earlier)?;
        self.apply(Record::LoadStaged { load, part });
        Ok(())
    }
}

impl Handle<StagePart> for Catalog {
    fn handle_request(&mut self, request: StagePart, caller: Caller) -> MaybeReply<()> {
        let StagePart { load, offset, bytes, ends_part } = request;
        self.admit(load, caller.peer)?;
        self.refusal().map_or(Ok(()), Err)?;
        limits::CONTENTS_BYTES.check((offset as usize).saturating_add(bytes.len()))?;
        let load = (load.session, load.sequence);
        // An error leaves it out, and so ends the load.
        let mut stream = match self.checkpoints.loads.remove(&load) {
            Some(stream) if offset <= stream.bytes => stream,
            None if offset == 0 && !self.state.loads.contains_key(&load) => {
                IncomingStream::default()
            }
            _ => return Err(checkpoint_lapsed()),
        };
        // Bytes that come twice are there already.
        if offset == stream.bytes {
            stream.bytes += bytes.len() as u64;
            stream.part.extend(bytes);
            if ends_part {
                self.stage_part(load, &mut stream)?;
            }
        }
        self.checkpoints.loads.insert(load, stream);
        reply(())
    }
}

impl HandleChange<Load> for Catalog {
    fn handle_change(&mut self, request: Load, change: NewChange) -> MaybeDecision<()> {
        let load = (change.change_id.session, change.change_id.sequence);
        let stream = self.checkpoints.loads.remove(&load);
        let is_whole =
            stream.is_some_and(|at| at.bytes == request.stream_bytes && at.part.is_empty());
        let staged =
            self.state.loads.get(&load).filter(|_| is_whole).ok_or_else(checkpoint_lapsed)?;
        // A unit may have left since the first part.
        for put_data in staged.loader.puts() {
            self.check_loaded_put(&put_data, load.0)?;
        }
        let (client, before) = (self.client_name(load.0), count(self.row_count(), "row"));
        self.apply(Record::LoadFinished(load));
        let rows = count(self.row_count(), "row");
        let message = format!("{client:?} loaded a checkpoint of {rows}, in place of {before}");
        self.notices.add(EventKind::CheckpointLoaded, &client, message);
        self.release_some(self.step());
        self.review_all_caches();
        done()
    }
}
