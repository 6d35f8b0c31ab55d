//! The calls about the cluster as a whole: checkpoints, flushes, drains and copies.

use std::{path::Path, time::Duration};

use tensorferry_checkpoint::Checkpoint;
use tensorferry_protocol::{
    Result,
    cluster::Flush,
    copies::{DrainMode, Redundancy, ViewRedundancy},
};

use super::Client;
use crate::{
    session::Ask,
    writer::{CHECKPOINT_TIME, DrainUnits, LoadCheckpoint, SaveCheckpoint},
};

impl Client {
    /// Saves every partition as it is now, with `metadata`, while other calls go on.
    ///
    /// `folder` must have the same path on every node that has a storage unit, and be a checkpoint,
    /// be empty or not exist. A checkpoint in it is replaced atomically. The client's timeout does
    /// not limit the time spent on the disk. After any error but `OutcomeUnknown`, the folder has
    /// its old checkpoint.
    pub async fn save_checkpoint(
        &self,
        folder: impl AsRef<Path>,
        metadata: &str,
    ) -> Result<Checkpoint> {
        let (folder, metadata) = (folder.as_ref().into(), metadata.into());
        self.run_for(SaveCheckpoint { folder, metadata, timeout: self.timeout }, CHECKPOINT_TIME)
            .await
    }

    /// Replaces every partition with those of a checkpoint, or changes nothing. Only after
    /// `OutcomeUnknown` is it not known which.
    ///
    /// The units may differ in number and size from those that saved it. They need room for it
    /// beside the present rows, which stay until it has been read and checked.
    pub async fn load_checkpoint(&self, folder: impl AsRef<Path>) -> Result<Checkpoint> {
        let load = LoadCheckpoint { folder: folder.as_ref().into(), timeout: self.timeout };
        self.run_for(load, CHECKPOINT_TIME).await
    }

    /// Returns once all that was acknowledged before it, to any client, is on disk. With a
    /// `state_dir`, that then outlives a crash of the whole cluster.
    ///
    /// It is [`Conflict`](tensorferry_protocol::ErrorKind::Conflict) if some rows are on units with
    /// no disk, and `Lost` if rows outside caches have been lost. All others are on disk even then.
    pub async fn flush(&self) -> Result<()> {
        self.run(Ask(Flush)).await
    }

    /// Moves everything off these storage units while other calls go on, and returns how many
    /// bytes they held. They then take no data until they are restarted, and can be stopped.
    ///
    /// It is [`Full`](tensorferry_protocol::ErrorKind::Full), and changes nothing, if their data would not fit on
    /// the other units. The client's timeout does not limit the copying, and dropping the call
    /// does not stop it.
    pub async fn drain(&self, units: &[&str]) -> Result<u64> {
        self.drain_as(units.iter().map(|&unit| unit.into()).collect(), DrainMode::Whole).await
    }

    #[doc(hidden)]
    pub async fn drain_as(&self, units: Vec<String>, mode: DrainMode) -> Result<u64> {
        self.run_for(DrainUnits { units, mode, timeout: self.timeout }, Duration::MAX).await
    }

    /// How much data lacks copies just now. Stop a node only while none does.
    pub async fn redundancy(&self) -> Result<Redundancy> {
        self.run(Ask(ViewRedundancy)).await
    }
}
