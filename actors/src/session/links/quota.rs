//! Bounds how much of a unit a client's transfers hold. Nothing can take shared memory back from a
//! client that is stopped, so it must never have much.

use tensorferry_protocol::{ErrorKind, Result, cluster::UnitIdentity, limits::TRANSFER_SHARE};
use tensorferry_transport::message::Deadline;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A semaphore cannot count the bytes of a large unit one by one.
const PARTS: u32 = 1 << 20;

pub(crate) struct Quota {
    bytes: u64,
    parts: Semaphore,
}

impl Quota {
    pub(super) fn of(unit: &UnitIdentity) -> Self {
        let bytes = (unit.memory_bytes() / TRANSFER_SHARE).max(1);
        Self { bytes, parts: Semaphore::new(PARTS as usize) }
    }

    /// Waits for a transfer's turn, oldest first. One that is larger than the quota goes alone.
    pub(crate) async fn turn(&self, bytes: u64, deadline: Deadline) -> Result<SemaphorePermit<'_>> {
        let share = u128::from(bytes.min(self.bytes)) * u128::from(PARTS);
        let parts = share.div_ceil(self.bytes.into()) as u32;
        if let Ok(turn) = self.parts.try_acquire_many(parts) {
            return Ok(turn);
        }
        let turn = tokio::time::timeout_at(deadline.at.into(), self.parts.acquire_many(parts));
        Box::pin(turn).await.ok().and_then(Result::ok).ok_or_else(|| {
            ErrorKind::TimedOut.error("this client's earlier transfers lasted past the deadline")
        })
    }
}
