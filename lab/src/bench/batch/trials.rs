//! A batch's put and get, on the nodes of the writer and the reader.

use std::time::Instant;

use bytes::Bytes;
use tensorferry_actors::{
    client::{Client, Role},
    data::{Batch, Column, Query, Rows},
};
use tensorferry_memory::Pool;
use tensorferry_protocol::{ErrorKind, Result};
use tensorferry_transport::message::Deadline;
use tensorferry_workload::pattern;

use super::messages::{Trial, TrialOutcome};
use crate::bench::placed::{PlacedClients, check_memory, used_links};

#[derive(Default)]
pub struct BatchTrials {
    pool: Pool,
}

impl BatchTrials {
    pub async fn put(
        &self,
        clients: &mut PlacedClients,
        trial: Trial,
        deadline: Deadline,
    ) -> Result<TrialOutcome> {
        let (writer, partition) = (client(clients, &trial, deadline)?, &trial.assignment.partition);
        writer.clear_partition(partition).await?;
        let mut batch = Batch::with_keys(keys(&trial));
        for field in 0..trial.batch.fields {
            let buffer = self.pool.take(trial.batch.field_bytes() as usize);
            let mut buffer = buffer.map_err(|error| {
                ErrorKind::Io.error(format!("cannot allocate the batch: {error}"))
            })?;
            pattern::fill(&mut buffer, trial.seed.wrapping_add(field));
            let shapes = trial.batch.row_lengths().map(|length| [length]);
            let column = Column::ragged(trial.batch.dtype, shapes, Bytes::from_owner(buffer))?;
            batch = batch.field(field_name(field), column);
        }
        Ok(timed(&writer, Role::Writer, writer.put(partition, batch)).await?.1)
    }

    pub async fn get(
        &self,
        clients: &mut PlacedClients,
        trial: Trial,
        deadline: Deadline,
    ) -> Result<TrialOutcome> {
        let (reader, partition) = (client(clients, &trial, deadline)?, &trial.assignment.partition);
        let query = Query::keys(keys(&trial)).fields((0..trial.batch.fields).map(field_name));
        let (rows, outcome) = timed(&reader, Role::Reader, reader.get(partition, query)).await?;
        Ok(TrialOutcome { mismatch: verify(&trial, &rows).err(), ..outcome })
    }

    pub fn free_buffers(&self) {
        self.pool.empty();
    }
}

fn client(clients: &mut PlacedClients, trial: &Trial, deadline: Deadline) -> Result<Client> {
    trial.batch.check()?;
    if trial.first {
        check_memory(&trial.assignment.actor, trial.batch.bytes())?;
    }
    Ok(clients.take(&trial.assignment, 1, deadline)?.remove(0))
}

/// Also reports the links that the call used.
async fn timed<T>(
    client: &Client,
    role: Role,
    call: impl Future<Output = Result<T>>,
) -> Result<(T, TrialOutcome)> {
    let before = client.links(role).await?;
    let started = Instant::now();
    let output = call.await?;
    let elapsed = started.elapsed();
    let links = used_links(&before, client.links(role).await?);
    Ok((output, TrialOutcome { elapsed, links, mismatch: None }))
}

fn verify(trial: &Trial, rows: &Rows) -> Result<(), String> {
    for field in 0..trial.batch.fields {
        let name = field_name(field);
        let column = rows.field(&name).ok_or_else(|| format!("{name} is missing"))?;
        let expected =
            trial.batch.row_lengths().map(|length| (Some(trial.batch.dtype), vec![length]));
        if !column.shapes().map(|(dtype, shape)| (dtype, shape.to_vec())).eq(expected) {
            return Err(format!("{name} has other dtypes or shapes than were put"));
        }
        let bytes =
            column.contiguous().filter(|bytes| bytes.len() as u64 == trial.batch.field_bytes());
        let bytes = bytes.ok_or_else(|| format!("{name} has another size than was put"))?;
        pattern::check(bytes, trial.seed.wrapping_add(field))
            .map_err(|mismatch| format!("{name}: {mismatch}"))?;
    }
    Ok(())
}

fn keys(trial: &Trial) -> impl Iterator<Item = String> {
    (0..trial.batch.rows).map(|row| format!("row-{row}"))
}

fn field_name(field: u64) -> String {
    format!("field-{field}")
}
