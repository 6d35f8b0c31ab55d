//! The units' disks, which outlive their processes, behind the real tier and format.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use tensorferry_disk::MemoryFiles;
use tensorferry_protocol::{DiskId, random_id};
use tokio::time::sleep;

use super::millis;

thread_local!(static DISKS: RefCell<BTreeMap<String, (DiskId, Arc<MemoryFiles>)>> = RefCell::default());

pub(crate) fn of(unit: &str) -> (DiskId, Arc<MemoryFiles>) {
    let new = || (DiskId(random_id()), Arc::default());
    DISKS.with_borrow_mut(|disks| disks.entry(unit.into()).or_insert_with(new).clone())
}

/// The unit's next run gets an empty one.
pub(super) fn replace(unit: &str) {
    DISKS.with_borrow_mut(|disks| disks.remove(unit));
}

/// Its node may crash before the work, or before it hears of it.
pub(crate) async fn run_job<T>(work: impl FnOnce() -> T) -> T {
    sleep(millis(0..10)).await;
    let outcome = work();
    sleep(millis(0..10)).await;
    outcome
}
