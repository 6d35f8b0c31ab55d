//! A journal's disk that is slow, fills up and tears, behind the real framing and replay.

use std::{cell::RefCell, io, path::Path, rc::Rc, time::Duration};

use tensorferry_catalog::{Catalog, CatalogSnapshot, Event, Settings, advance};
use tensorferry_journal::{
    Appender, Log, Options, StreamPosition, ValidFrames, decode_snapshot, encode_snapshot,
};
use tensorferry_protocol::{ErrorKind, Incarnation, Result, cluster::Epoch};
use tensorferry_transport::clock;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{millis, one_in, pick};

thread_local!(pub(super) static DISK: RefCell<Disk> = RefCell::new(Disk::new()));

pub(super) struct Disk {
    /// How many faults are slowing it, and how many are filling it.
    pub slowed: u32,
    pub filled: u32,
    runs: u64,
    snapshot: Vec<u8>,
    log: Log,
    synced_offset: u64,
    power_was_cut: bool,
}

impl Disk {
    fn new() -> Self {
        let (snapshot, log) =
            (encode_snapshot(&CatalogSnapshot::default(), 0), Log { start: 0, bytes: Vec::new() });
        Self {
            slowed: 0,
            filled: 0,
            runs: 0,
            snapshot,
            log,
            synced_offset: 0,
            power_was_cut: false,
        }
    }

    /// Leaves holes in what was not synced.
    pub(super) fn cut_power(&mut self) {
        self.power_was_cut = true;
        let unsynced = &mut self.log.bytes[(self.synced_offset - self.log.start) as usize..];
        unsynced.chunks_mut(64).filter(|_| one_in(2)).for_each(|hole| hole.fill(0));
    }
}

async fn wait_for_disk() {
    let is_slow = DISK.with_borrow(|disk| disk.slowed > 0);
    sleep(millis(if is_slow { 500..4000 } else { 0..30 })).await;
}

/// Checkpoints use real files, on a disk that is as slow as the journal's.
pub(crate) async fn wait_for_files() {
    wait_for_disk().await;
    sleep(millis(0..300)).await;
}

/// What the controller uses of [`tensorferry_journal::Journal`].
pub(crate) struct Journal {
    appender: Appender,
    syncer: Rc<Syncer>,
}

struct Syncer {
    /// Written, and synced.
    marks: RefCell<(StreamPosition, StreamPosition)>,
    hurry: Notify,
}

impl Journal {
    pub(crate) fn open(
        _: &Path,
        settings: Settings,
        _: Options,
        synced: impl Fn(Result<()>) + 'static,
    ) -> Result<(Self, Catalog)> {
        let (mut catalog, end) = DISK.with_borrow_mut(|disk| {
            let (logs, start) = (std::slice::from_ref(&disk.log), disk.log.start);
            let stream =
                ValidFrames::check(logs, start, std::mem::take(&mut disk.power_was_cut)).unwrap();
            let (records, end): (Vec<_>, _) =
                (stream.replay(|at| at.collect()).unwrap(), stream.end);
            let snapshot = decode_snapshot(&disk.snapshot, start).unwrap();
            disk.log.bytes.truncate((end - start) as usize);
            if one_in(2) {
                disk.snapshot = encode_snapshot(&advance(snapshot.clone(), records.clone()), end);
                disk.log = Log { start: end, bytes: Vec::new() };
            }
            disk.runs += 1;
            let epoch = Epoch { catalog: Incarnation(1), number: disk.runs };
            (Catalog::resume(settings, epoch, snapshot, records, clock::now()), end)
        });
        catalog.handle(Event::TakeOver { records_lost: false }, clock::now());
        let start = StreamPosition { records: 0, offset: end };
        let syncer = Rc::new(Syncer { marks: RefCell::new((start, start)), hurry: Notify::new() });
        let mut journal = Self { appender: Appender::new(end), syncer: syncer.clone() };
        journal.append(catalog.drain_records());
        journal.write_frame();
        syncer.note_synced(journal.appender.written());
        catalog.handle(Event::Synced(journal.synced()), clock::now());
        actix::spawn(async move {
            loop {
                let _ = timeout(Duration::from_secs(1), syncer.hurry.notified()).await;
                let (written, before) = *syncer.marks.borrow();
                if written != before {
                    wait_for_disk().await;
                    syncer.note_synced(written);
                    synced(Ok(()));
                }
            }
        });
        Ok((journal, catalog))
    }

    pub(crate) fn append(&mut self, records: Vec<Vec<u8>>) {
        self.appender.append(records);
    }

    pub(crate) fn is_written(&self) -> bool {
        self.appender.is_written()
    }

    pub(crate) fn written(&self) -> u64 {
        self.appender.written().records
    }

    pub(crate) fn synced(&self) -> u64 {
        self.syncer.marks.borrow().1.records
    }

    /// On a full disk, most frames still fit the room that was reserved.
    pub(crate) fn write(&mut self) -> Result<()> {
        if !self.is_written() {
            self.reserve().or_else(|full| if one_in(4) { Err(full) } else { Ok(()) })?;
            self.write_frame();
        }
        Ok(())
    }

    fn write_frame(&mut self) {
        let (written, synced) = &mut *self.syncer.marks.borrow_mut();
        let append = |frame: &[u8], _| {
            DISK.with_borrow_mut(|disk| io::Write::write_all(&mut disk.log.bytes, frame))
        };
        self.appender.write(*synced, append).unwrap();
        *written = self.appender.written();
    }

    pub(crate) fn reserve(&mut self) -> Result<()> {
        match DISK.with_borrow(|disk| disk.filled) {
            0 => Ok(()),
            _ => Err(ErrorKind::Io.error("the journal's disk is full")),
        }
    }

    pub(crate) fn sync_now(&self) {
        self.syncer.hurry.notify_one();
    }

    pub(crate) fn sync_soon(&self) {
        self.sync_now();
    }
}

impl Syncer {
    fn note_synced(&self, mark: StreamPosition) {
        self.marks.borrow_mut().1 = mark;
        DISK.with_borrow_mut(|disk| disk.synced_offset = mark.offset);
    }
}

impl Drop for Journal {
    /// Its process dies in mid-write.
    fn drop(&mut self) {
        let _ = self.appender.write(self.syncer.marks.borrow().1, |frame, _| {
            DISK.with_borrow_mut(|disk| disk.log.bytes.extend(&frame[..pick(0..frame.len() + 1)]));
            Err(io::ErrorKind::Interrupted.into())
        });
    }
}
