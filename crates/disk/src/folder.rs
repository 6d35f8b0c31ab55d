//! A unit's folder on a real disk.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::{
    fs::{FallocateFlags, OFlags, fallocate, fcntl_getfl, fcntl_setfl},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use tensorferry_memory::fork::{self, Process};
use tensorferry_protocol::{DiskId, Error, ErrorKind, Result, random_id};

use crate::Files;

const FORMAT: u32 = 1;
const LABEL: &str = "unit.json";
const DATA: &str = "data";
const INDEX: &str = "index";
/// A file that is about to replace another.
const DRAFT: &str = "draft";
/// A unit that was just killed keeps its lock while the kernel takes its memory back.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    #[serde(default)]
    cluster: String,
    #[serde(default)]
    unit: String,
    #[serde(default)]
    id: u64,
}

pub struct Folder {
    path: PathBuf,
    /// Locked.
    folder: File,
    data: File,
    pub id: DiskId,
    /// The process whose end removes it, if no later run could use what it has.
    remover: Option<Process>,
}

/// Rows are users' data.
fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

fn cannot(what: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| ErrorKind::Io.error(format!("cannot {what}: {error}"))
}

impl Folder {
    /// Locks the unit's own folder, and makes it if there is none.
    pub fn open(path: &Path, cluster: &str, unit: &str) -> Result<Self> {
        Self::open_at(path, cluster, unit)
            .map_err(|error| error.within(format_args!("the disk folder {}", path.display())))
    }

    fn open_at(path: &Path, cluster: &str, unit: &str) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot("make it"))?;
        // The process may change its working directory later.
        let path = std::path::absolute(path).map_err(cannot("find it"))?;
        let folder = File::open(&path).map_err(cannot("open it"))?;
        fork::close_in_children(std::os::fd::AsFd::as_fd(&folder));
        lock(&folder)?;
        let id = match fs::read(path.join(LABEL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                label(&path, &folder, cluster, unit)?
            }
            text => check_label(&text.map_err(cannot("read its label"))?, cluster, unit)?,
        };
        let open = || {
            let data = private().read(true).open(path.join(DATA))?;
            private().open(path.join(INDEX))?;
            folder.sync_all()?;
            // The arena is the cache. A file system that has no direct I/O is used without.
            let _ = fcntl_setfl(&data, fcntl_getfl(&data)? | OFlags::DIRECT);
            Ok(data)
        };
        let data = open().map_err(cannot("open its files"))?;
        Ok(Self { path, folder, data, id, remover: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Has it removed when it is dropped.
    pub fn make_temporary(&mut self) {
        self.remover = Some(Process::current());
    }
}

fn lock(folder: &File) -> Result<()> {
    let started = Instant::now();
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(cannot("lock it")(error)),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                return Err(ErrorKind::Conflict
                    .error("another unit is using it; stop that one, or choose another disk_dir"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn label(path: &Path, folder: &File, cluster: &str, unit: &str) -> Result<DiskId> {
    let mut files = fs::read_dir(path).map_err(cannot("list it"))?.flatten();
    if let Some(file) = files.find(|file| file.file_name() != DRAFT) {
        return Err(ErrorKind::Conflict.error(format!(
            "it has {:?} in it and no {LABEL}, so it is not a unit's; choose another disk_dir",
            file.file_name()
        )));
    }
    let label =
        Label { format: FORMAT, cluster: cluster.into(), unit: unit.into(), id: random_id() };
    let text = serde_json::to_vec_pretty(&label).expect("it is plain data");
    replace(path, folder, LABEL, &text).map_err(cannot("write its label"))?;
    Ok(DiskId(label.id))
}

fn check_label(text: &[u8], cluster: &str, unit: &str) -> Result<DiskId> {
    let label: Label = serde_json::from_slice(text)
        .map_err(|error| ErrorKind::Damaged.error(format!("{LABEL} is damaged: {error}")))?;
    if label.format != FORMAT {
        return Err(ErrorKind::InvalidInput.error(format!(
            "it is in format {}, and this release reads format {FORMAT}; upgrade tensorferry",
            label.format
        )));
    } else if (&*label.cluster, &*label.unit) != (cluster, unit) {
        return Err(ErrorKind::Conflict.error(format!(
            "it belongs to unit {:?} of another cluster, {:?}, and is left alone; choose another \
             disk_dir, or remove it",
            label.unit, label.cluster
        )));
    }
    Ok(DiskId(label.id))
}

fn replace(path: &Path, folder: &File, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut draft = private().truncate(true).open(path.join(DRAFT))?;
    let written = draft.write_all(bytes).and_then(|()| draft.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(path.join(DRAFT)))?;
    fs::rename(path.join(DRAFT), path.join(name))?;
    folder.sync_all()
}

impl Files for Folder {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        // A file that was cut short then fails its checksums, as any other damage does.
        let there = self.data.metadata()?.len().saturating_sub(offset).min(buffer.len() as u64);
        let (there, beyond) =
            buffer.split_at_mut((there - there % crate::pages::PAGE_BYTES) as usize);
        beyond.fill(0);
        self.data.read_exact_at(there, offset)
    }

    fn write(&self, offset: u64, buffer: &[u8]) -> io::Result<()> {
        self.data.write_all_at(buffer, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.data.sync_data()
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<()> {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let end = bytes.end.min(self.data.metadata()?.len());
        match end.checked_sub(bytes.start).filter(|&length| length > 0) {
            Some(length) => match fallocate(&self.data, hole, bytes.start, length) {
                // The space is still used again.
                Err(Errno::OPNOTSUPP) => Ok(()),
                punched => Ok(punched?),
            },
            None => Ok(()),
        }
    }

    fn read_index(&self) -> io::Result<Vec<u8>> {
        fs::read(self.path.join(INDEX))
    }

    /// It is opened by name each time, so that a folder which has been removed is noticed.
    fn append_index(&self, frames: &[u8]) -> io::Result<()> {
        let mut index = OpenOptions::new().append(true).open(self.path.join(INDEX))?;
        index.write_all(frames)?;
        index.sync_data()
    }

    fn replace_index(&self, frames: &[u8]) -> io::Result<()> {
        replace(&self.path, &self.folder, INDEX, frames)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.remover.is_some_and(|process| process.is_current()) {
            [DATA, INDEX, DRAFT, LABEL]
                .iter()
                .for_each(|name| _ = fs::remove_file(self.path.join(name)));
            let _ = fs::remove_dir(&self.path);
        }
    }
}
