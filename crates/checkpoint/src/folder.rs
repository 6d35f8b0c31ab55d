//! The names in a checkpoint's folder, and the lock on it. Nothing with another name is touched.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use tensorferry_protocol::{ErrorKind, Result, checkpoint::Generation};

use crate::failed;

pub const MANIFEST: &str = "tensorferry-checkpoint.json";
/// Made first, so it also marks a folder whose first save was cut short.
pub const LOCK: &str = "tensorferry-checkpoint.lock";
pub const CATALOG: &str = "catalog.bin";

pub fn generation_path(generation: &Generation) -> PathBuf {
    generation.folder.join(format!("generation-{:016x}", generation.id))
}

pub fn data_path(generation: &Generation, file: u32) -> PathBuf {
    generation_path(generation).join(format!("data-{file}.bin"))
}

pub fn is_checkpoint(folder: &Path) -> bool {
    [MANIFEST, LOCK].iter().any(|name| folder.join(name).is_file())
}

/// Units run in other working directories.
pub fn absolute(folder: &Path) -> Result<PathBuf> {
    if folder.as_os_str().is_empty() {
        return Err(ErrorKind::InvalidInput.error("the name of the checkpoint's folder is empty"));
    }
    let folder = std::path::absolute(folder).map_err(failed("find", folder))?;
    if folder.to_str().is_none() {
        let message = format!("the path {} is not UTF-8", folder.display());
        return Err(ErrorKind::InvalidInput.error(message));
    }
    Ok(folder)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(failed("sync", path))
}

/// Removes what saves have left, except `kept`. What cannot be removed now is tried again later.
pub fn remove_generations(folder: &Path, kept: Option<u64>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let digits = name.to_str().and_then(|name| name.strip_prefix("generation-"));
        let id = digits.filter(|id| id.len() == 16).and_then(|id| u64::from_str_radix(id, 16).ok());
        // This does not follow a link, which could lead out of the checkpoint.
        if id.is_some() && id != kept && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_generation(&entry.path());
        }
    }
}

pub fn remove_generation(path: &Path) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let number = name.strip_prefix("data-").and_then(|rest| rest.strip_suffix(".bin"));
        if name == CATALOG || name == MANIFEST || number.is_some_and(|at| at.parse::<u32>().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    let _ = fs::remove_dir(path);
}

/// Keeps a save away from any other save or load of the same folder.
pub struct Lock(File);

impl Lock {
    pub fn take(
        file: File,
        folder: &Path,
        try_lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Self> {
        match try_lock(&file) {
            Err(TryLockError::WouldBlock) => Err(ErrorKind::Conflict
                .error(format!("another save or load is using {}", folder.display()))),
            // Some cluster file systems have no locks, and must do without.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self(file)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough, as a child that was forked meanwhile shares the lock.
        let _ = self.0.unlock();
    }
}
