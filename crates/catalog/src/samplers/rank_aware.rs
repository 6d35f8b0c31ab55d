//! The same rows again for the same rank and batch, as tensor- and pipeline-parallel peers need.

use tensorferry_protocol::{
    ErrorKind, Result, RowId,
    queue::{Rank, Take},
    sampler::Sampler,
};

use crate::state::task::Task;

/// The rows that this take's rank already has for its batch. Otherwise its sampler chooses.
pub fn recall<'a>(take: &Take, task: &'a Task) -> Result<Option<&'a [RowId]>> {
    let Some(Rank { rank, batch, .. }) = take.rank else { return Ok(None) };
    if let Some(known) = task.batches.get(&(rank, batch)) {
        return Ok(Some(&known.rows));
    }
    if task.has_forgotten(rank, batch) {
        return Err(ErrorKind::Stale.error(format!(
            "the rows of batch {batch} of rank {rank} are gone; go on with a later batch, or reset \
             the task"
        )));
    }
    if let Sampler::Balanced { ranks, .. } = take.sampler
        && let Some(other) = (0..ranks).find(|&other| task.batches.contains_key(&(other, batch)))
    {
        return Err(ErrorKind::Conflict.error(format!(
            "rank {other} has taken batch {batch} with another sampler or number of ranks"
        )));
    }
    Ok(None)
}
