//! Takes a snapshot for a checkpoint, and writes it out as its client asks for it.

use tensorferry_protocol::{
    Error, ErrorKind,
    checkpoint::{BeginSave, CHUNK_BYTES, EndSave, PendingSave, ReadSnapshot, Saved},
};
use tensorferry_stored::{self as stored, ChangeResult};

use super::{
    checks::{checkpoint_lapsed, quote_some},
    reply::{Handle, HandleChange, MaybeDecision, MaybeReply, NewChange, decided, reply},
};
use crate::{
    catalog::Catalog,
    event::Caller,
    state::snapshot_writer::SnapshotWriter,
    transient::{checkpoints::OutgoingStream, unsaved_extents::SaveId},
};

fn lost(partition: &str, rows: &[String]) -> Error {
    let message = format!(
        "in partition {partition:?}, row {} was lost with its unit; write it again or clear it, \
         as `tensorferry clear --lost` does for all such rows",
        quote_some(rows)
    );
    ErrorKind::Lost.error(message).about(rows.to_vec())
}

impl Catalog {
    pub(crate) fn drop_ended_saves(&mut self) {
        let mut ended = Vec::from_iter(self.checkpoints.saves.keys().copied());
        ended.retain(|&(session, sequence)| self.is_settled_or_closed(session, sequence));
        ended.into_iter().for_each(|save| self.end_save(save));
    }

    fn end_save(&mut self, save: SaveId) {
        let stream = self.checkpoints.saves.remove(&save);
        stream.into_iter().for_each(|stream| self.state.garbage.add(stream.writer.into_garbage()));
        for (unit, order) in self.checkpoints.unsaved.end(save) {
            self.enqueue(unit, order);
        }
    }
}

impl HandleChange<BeginSave> for Catalog {
    fn handle_change(&mut self, _: BeginSave, change: NewChange) -> MaybeDecision<PendingSave> {
        let save = (change.change_id.session, change.change_id.sequence);
        let writer = SnapshotWriter::without_leases(&self.state);
        self.checkpoints.saves.insert(save, OutgoingStream { writer, part: Vec::new(), offset: 0 });
        self.checkpoints.unsaved.begin(save);
        decided(ChangeResult::Done, PendingSave { view: self.view() })
    }
}

impl Handle<ReadSnapshot> for Catalog {
    fn handle_request(&mut self, request: ReadSnapshot, _: Caller) -> MaybeReply<Vec<u8>> {
        let (ReadSnapshot { save, offset }, step) = (request, self.step());
        let stream = self.checkpoints.saves.get_mut(&(save.session, save.sequence));
        let stream =
            stream.filter(|stream| stream.offset <= offset).ok_or_else(checkpoint_lapsed)?;
        if offset == stream.offset + stream.part.len() as u64 {
            let part = stream.writer.next_part(step).map(|part| stored::encode(&part));
            (stream.offset, stream.part) = (offset, part.unwrap_or_default());
        }
        if let Some((partition, rows)) = &stream.writer.lost_rows {
            return Err(lost(partition, rows));
        }
        let rest =
            stream.part.get((offset - stream.offset) as usize..).ok_or_else(checkpoint_lapsed)?;
        reply(rest[..rest.len().min(CHUNK_BYTES)].to_vec())
    }
}

impl Handle<Saved> for Catalog {
    fn handle_request(&mut self, Saved { save, extents }: Saved, _: Caller) -> MaybeReply<()> {
        let save = (save.session, save.sequence);
        for (unit, order) in self.checkpoints.unsaved.note_saved(save, &extents) {
            self.enqueue(unit, order);
        }
        reply(())
    }
}

impl Handle<EndSave> for Catalog {
    fn handle_request(&mut self, EndSave { save }: EndSave, _: Caller) -> MaybeReply<()> {
        self.end_save((save.session, save.sequence));
        reply(())
    }
}
