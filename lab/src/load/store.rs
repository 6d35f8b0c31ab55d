//! The store as the target of load. Each user has a partition of its own, with a few rows in it.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{StreamExt, future::LocalBoxFuture, stream};
use tensorferry_actors::{
    client::{Client, ClientOptions, Take, Taken},
    data::{Batch, Column, Query, Rows},
};
use tensorferry_memory::Pool;
use tensorferry_protocol::{ActorKind, DType, ErrorKind, Result, RowId};
use tensorferry_workload::{
    Link,
    load::{Fault, Operation, Plan, RequestId, Served, StorePlan, Target, User},
    pattern,
};

use crate::values::{FIELD, MISMATCH, check_value, open_links};

/// A user with this many rows overwrites one when it puts, so a mix of puts cannot fill the store.
pub const ROWS_PER_USER: usize = 4;
const CLEANING_TIME: Duration = Duration::from_secs(10);

pub struct StoreTarget {
    shared: Rc<Shared>,
    run: u64,
    partitions: RefCell<Vec<String>>,
    links: Vec<Link>,
}

struct Shared {
    client: Client,
    plan: StorePlan,
    pool: Pool,
}

struct StoreUser {
    shared: Rc<Shared>,
    partition: String,
    random: fastrand::Rng,
    /// Those whose contents are known. A row leaves while it is overwritten, as that may fail.
    rows: VecDeque<Row>,
    next: Operation,
    /// Of the value that the request under way is about, once that is known.
    size_bytes: Option<u64>,
    /// The next put's payload and its seed.
    value: Option<(Result<Bytes, Fault>, u64)>,
}

struct Row {
    key: String,
    id: RowId,
    bytes: u64,
    seed: u64,
}

impl StoreTarget {
    pub async fn connect(
        options: ClientOptions,
        plan: &Plan,
        store: &StorePlan,
        time: Duration,
    ) -> Result<Self> {
        let mut options = options.name("load").timeout(plan.timeout).connect_timeout(time);
        if let Some(transport) = store.transport {
            options = options.transport(transport);
        }
        let client = Client::connect_with(&options).await?;
        let mut links = open_links(&client, ActorKind::Writer, time).await?;
        links.extend(open_links(&client, ActorKind::Reader, time).await?);
        let shared = Rc::new(Shared { client, plan: store.clone(), pool: Pool::default() });
        Ok(Self { shared, run: plan.run, partitions: RefCell::default(), links })
    }
}

impl Target for StoreTarget {
    fn user(&self, number: u32) -> Box<dyn User> {
        let partition = format!("load-{:016x}-{number}", self.run);
        self.partitions.borrow_mut().push(partition.clone());
        Box::new(StoreUser {
            shared: self.shared.clone(),
            partition,
            random: fastrand::Rng::new(),
            rows: VecDeque::new(),
            next: Operation::Put,
            size_bytes: None,
            value: None,
        })
    }

    fn finish(&self) -> LocalBoxFuture<'_, Vec<Link>> {
        Box::pin(async {
            let (client, end) = (&self.shared.client, Instant::now() + CLEANING_TIME);
            let clear = |partition: String| async move {
                let left = end.saturating_duration_since(Instant::now());
                client.with_timeout(left).clear_partition(&partition).await
            };
            let cleared = stream::iter(self.partitions.take()).map(clear).buffer_unordered(64);
            let outcomes: Vec<_> = cleared.collect().await;
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                tracing::warn!("the partitions load-{:016x}-* are left over: {error}", self.run);
            }
            client.close().await;
            self.links.clone()
        })
    }
}

impl User for StoreUser {
    fn prepare(&mut self) -> Operation {
        self.next = if self.rows.is_empty() { Operation::Put } else { self.draw() };
        self.size_bytes = None;
        if self.next == Operation::Put {
            let Shared { plan, pool, .. } = &*self.shared;
            let (bytes, seed) =
                (plan.sizes[self.random.usize(..plan.sizes.len())], self.random.u64(..));
            self.size_bytes = Some(bytes);
            let value = pool.take(bytes as usize).map(|mut buffer| {
                pattern::fill(&mut buffer, seed);
                Bytes::from_owner(buffer)
            });
            self.value = Some((value.map_err(|error| Fault::new("io", error)), seed));
        }
        self.next
    }

    fn request(&mut self, id: RequestId) -> LocalBoxFuture<'_, Result<Served, Fault>> {
        match self.next {
            Operation::Get => Box::pin(self.get()),
            Operation::Take => Box::pin(self.take()),
            _ => Box::pin(self.put(id)),
        }
    }

    fn size_bytes(&self) -> Option<u64> {
        self.size_bytes
    }
}

impl StoreUser {
    fn draw(&mut self) -> Operation {
        let mix = &self.shared.plan.mix;
        let mut ticket =
            self.random.u64(..mix.iter().map(|&(_, weight)| u64::from(weight)).sum::<u64>());
        for &(operation, weight) in mix {
            match ticket.checked_sub(weight.into()) {
                Some(rest) => ticket = rest,
                None => return operation,
            }
        }
        unreachable!("the ticket is below the sum of the weights")
    }

    async fn put(&mut self, id: RequestId) -> Result<Served, Fault> {
        let (value, seed) = self.value.take().expect("a put was prepared");
        let value = value?;
        let oldest = if self.rows.len() < ROWS_PER_USER { None } else { self.rows.pop_front() };
        let (key, bytes) =
            (oldest.map_or_else(|| id.to_string(), |row| row.key), value.len() as u64);
        let batch =
            Batch::with_keys([&key]).field(FIELD, Column::dense(DType::U8, &[1, bytes], value)?);
        let id = self.shared.client.put(&self.partition, batch).await?.ids()[0];
        self.rows.push_back(Row { key, id, bytes, seed });
        Ok(Served { at: Instant::now(), bytes, stream: None })
    }

    async fn get(&mut self) -> Result<Served, Fault> {
        let index = self.random.usize(..self.rows.len());
        let row = self.rows.remove(index).expect("the index is in range");
        self.size_bytes = Some(row.bytes);
        let query = Query::keys([&row.key]).fields([FIELD]);
        let served = served(&self.shared.client.get(&self.partition, query).await?, Some(&row))?;
        self.rows.insert(index, row);
        Ok(served)
    }

    /// Consumes a row as a pipeline's last stage would: takes it, reads it and clears it.
    async fn take(&mut self) -> Result<Served, Fault> {
        let client = &self.shared.client;
        let taken = client.take(&self.partition, Take::new("load", [FIELD], 1).at_once()).await?;
        let Some(Taken { rows, .. }) = taken.filter(|taken| !taken.rows.is_empty()) else {
            self.rows.clear();
            return Err(Fault::new(ErrorKind::MissingRow.name(), "no row was there to take"));
        };
        let known = self.rows.iter().position(|row| row.id == rows.ids()[0]);
        let row = known.and_then(|index| self.rows.remove(index));
        self.size_bytes = row.as_ref().map(|row| row.bytes);
        client.clear(&self.partition, Query::ids([rows.ids()[0]])).await?;
        served(&rows, row.as_ref())
    }
}

/// Stops the clock, and then checks the one row that was read.
fn served(rows: &Rows, expected: Option<&Row>) -> Result<Served, Fault> {
    let at = Instant::now();
    let value = rows.field(FIELD).and_then(Column::contiguous).unwrap_or_default();
    if let Some(Row { key, bytes, seed, .. }) = expected {
        check_value(value.len() as u64, value, *bytes, *seed)
            .map_err(|cause| Fault::new(MISMATCH, format!("row {key}: {cause}")))?;
    }
    Ok(Served { at, bytes: value.len() as u64, stream: None })
}
