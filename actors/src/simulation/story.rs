//! One run: faults under a workload, and then a recovery after which everything must add up.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    hash::Hasher,
    path::Path,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tempfile::TempDir;
use tensorferry_protocol::{
    back_pressure::{PartitionLimit, SetLimit},
    cluster::Flush,
    controller::ClearPartition,
    listing::{List, ListPartitions},
    queue::{Retention, SetRetention},
};
use tensorferry_transport::message::simulated::Process;
use tokio::{
    sync::{Mutex, oneshot},
    time::{Instant, sleep},
};

use super::{
    cluster::{Cluster, NODES, TIMEOUT, UsedBytes, connect},
    ledger::{Contents, Ledger, marks_of},
    millis, one_in, pick,
    workload::{CACHE, QUEUE, QUEUE_LIMIT, TASK, Worker},
};
use crate::{
    client::thread::ClientThread,
    data::Query,
    reader::Get,
    session::{Apply, Ask, ListRows},
    writer::{LoadCheckpoint, SaveCheckpoint},
};

pub(super) const CLIENTS: [&str; 3] = ["p", "q", "r"];
/// Where checkpoints go, since a save syncs each of its files.
const IN_MEMORY: &str = "/dev/shm";
const FAULT_TIME: Duration = Duration::from_secs(60);
/// By then whatever was in doubt has been decided, and whatever is garbage has been freed.
const SETTLING_TIME: Duration = Duration::from_secs(20);

pub(super) struct Story {
    pub cluster: Cluster,
    pub checkpoint: TempDir,
    pub has_saved: Cell<bool>,
    /// Held by a fault that kills units.
    pub killing: Mutex<()>,
    ledger: Rc<RefCell<Ledger>>,
    clients: RefCell<Vec<Rc<ClientProcess>>>,
    /// Whether a cache keeps the store full. No copy could be rebuilt then.
    has_cache: bool,
}

struct ClientProcess {
    process: Arc<Process>,
    client: Arc<ClientThread>,
    was_stopped: Rc<Cell<bool>>,
}

/// Does something over and over, with pauses, until `end`.
async fn repeat(end: Instant, pause_millis: usize, step: impl AsyncFn()) {
    loop {
        sleep(millis(1..pause_millis)).await;
        if Instant::now() >= end {
            return;
        }
        step().await;
    }
}

/// Returns a digest of all that the clients were told, and when.
pub(super) async fn tell() -> u64 {
    let cluster = Cluster::start().await;
    let story = Story {
        has_cache: cluster.replicas == 1 && one_in(2),
        cluster,
        checkpoint: TempDir::new_in(IN_MEMORY).unwrap(),
        has_saved: Cell::new(false),
        killing: Mutex::default(),
        ledger: Rc::new(RefCell::new(Ledger::new())),
        clients: RefCell::default(),
    };
    story.begin().await;
    let end = Instant::now() + FAULT_TIME;
    story.cluster.network.lose_one_in(Some(pick(100..1000) as u32));
    tokio::join!(
        biased;
        repeat(end, 5000, async || story.disturb().await),
        repeat(end, 5000, async || story.disturb().await),
        repeat(end, 9000, async || story.disturb().await),
        repeat(end, 15_000, async || story.replace_node().await),
        repeat(end, 6000, async || story.save().await),
        repeat(end, 40_000, async || {
            if story.cluster.has_disks && story.cluster.syncs && one_in(2) {
                story.kill_all().await;
            } else if !story.cluster.home_has_unit {
                story.kill_and_restart(0).await;
            }
        }),
    );
    story.cluster.network.lose_one_in(None);
    story.recover().await;
    story.cluster.network.close();
    let ledger = story.ledger.borrow();
    let consumed = ledger.queue.values().filter(|fate| fate.is_consumed).count();
    assert!(consumed > 0 && ledger.history.len() > 1, "the clients did no work");
    ledger.digest.finish()
}

impl Story {
    async fn begin(&self) {
        let cache = Retention::Cache { expire_after: None, capacity_bytes: None };
        for (partition, retention) in
            [(QUEUE, Retention::UntilConsumedBy(vec![TASK.into()])), (CACHE, cache)]
        {
            let change = SetRetention { partition: partition.into(), retention };
            self.cluster.insist(|| Apply(change.clone())).await;
        }
        let limit = PartitionLimit { max_rows: Some(QUEUE_LIMIT), max_bytes: None };
        self.cluster.insist(|| Apply(SetLimit { partition: QUEUE.into(), limit })).await;
        for name in CLIENTS {
            let client = self.start_client(name).await;
            self.clients.borrow_mut().push(client);
        }
    }

    /// Each has a new partition, as a dead client's last change may still be on its way.
    async fn start_client(&self, name: &str) -> Rc<ClientProcess> {
        let (ledger, was_stopped) = (self.ledger.clone(), Rc::<Cell<bool>>::default());
        let partition = format!("own-{}", ledger.borrow().partitions.len());
        ledger.borrow_mut().partitions.insert(partition.clone(), [Contents::new()].into());
        let ((connected, client), stopped, has_cache) =
            (oneshot::channel(), was_stopped.clone(), self.has_cache);
        let process = self.cluster.network.start(name, async move {
            let worker =
                Worker { client: connect().await, ledger, was_stopped: stopped, is_calm: false };
            let _ = connected.send(worker.client.clone());
            let end = Instant::now() + 100 * FAULT_TIME;
            tokio::join!(
                biased;
                repeat(end, 800, async || worker.keep(&partition).await),
                repeat(end, 1500, async || worker.produce().await),
                repeat(end, 20_000, async || worker.look_after_queue().await),
                repeat(end, 300, async || _ = worker.consume().await),
                repeat(end, 500, async || {
                    if has_cache {
                        worker.fill_cache().await;
                    }
                }),
            );
        });
        Rc::new(ClientProcess { process, client: client.await.unwrap(), was_stopped })
    }

    pub(super) async fn stop_client(&self, index: usize, time: Duration) {
        let client = self.clients.borrow()[index].clone();
        client.was_stopped.set(true);
        client.process.stop_for(time).await;
    }

    /// Ends a client in the middle of its calls, and starts another.
    pub(super) async fn replace_client(&self, index: usize, closes: bool) {
        let new = self.start_client(CLIENTS[index]).await;
        let old = std::mem::replace(&mut self.clients.borrow_mut()[index], new);
        if closes {
            old.client.close().await;
        }
        old.process.kill();
    }

    async fn recover(&self) {
        let cluster = &self.cluster;
        for client in self.clients.take() {
            client.client.close().await;
            client.process.kill();
        }
        if cluster.has_disks {
            cluster.insist(|| Ask(Flush)).await;
            self.kill_all().await;
        }
        sleep(SETTLING_TIME).await;
        cluster.wait_until_whole().await;
        let (client, ledger) = (cluster.operator.clone(), self.ledger.clone());
        let worker = Worker { client, ledger, was_stopped: Rc::default(), is_calm: true };
        let partitions = Vec::from_iter(self.ledger.borrow().partitions.keys().cloned());
        for partition in partitions {
            let found = worker.check(&partition).await.unwrap();
            assert!(
                self.ledger.borrow().partitions[&partition].contains(&found),
                "a change to {partition} is torn"
            );
        }
        worker.look_after_queue().await;
        while worker.consume().await {}
        let (missing, excused) =
            (self.ledger.borrow().backlog(), self.ledger.borrow().maybe_undelivered);
        assert!(missing.len() <= excused, "rows {missing:?} were put and never reached a consumer");

        let earlier = self.has_saved.get().then(|| self.checkpoint.path());
        let last = TempDir::new_in(IN_MEMORY).unwrap();
        self.save_while_a_node_dies(last.path()).await;
        if cluster.has_disks && cluster.replicas > 1 {
            self.flip_bits().await;
        }
        let rows = self.read_and_clear_all().await;
        assert_eq!(self.load(last.path()).await, rows, "the checkpoint differs from the store");
        if let Some(folder) = earlier {
            for (partition, contents) in self.load(folder).await {
                let is_own = partition != QUEUE && partition != CACHE && !contents.is_empty();
                let state = (partition, contents);
                assert!(
                    !is_own || self.ledger.borrow().history.contains(&state),
                    "{state:?} never was"
                );
            }
        }
    }

    /// With nothing else amiss, it must turn to the other copies.
    async fn save_while_a_node_dies(&self, folder: &Path) {
        let save =
            SaveCheckpoint { folder: folder.into(), metadata: String::new(), timeout: TIMEOUT };
        let death = async {
            if self.cluster.replicas > 1 {
                let node = pick(1..NODES.len());
                self.cluster.doom(node).await;
                sleep(millis(0..1000)).await;
                self.kill_and_restart(node).await;
            }
        };
        let (saved, ()) =
            tokio::join!(biased; self.cluster.operator.run(save, 10 * TIMEOUT, None), death);
        saved.expect("a save failed although every row had a copy left");
        self.cluster.wait_until_whole().await;
    }

    async fn load(&self, folder: &Path) -> BTreeMap<String, Contents> {
        let load = LoadCheckpoint { folder: folder.into(), timeout: TIMEOUT };
        self.cluster.operator.run(load, 10 * TIMEOUT, None).await.unwrap();
        self.read_and_clear_all().await
    }

    /// Checks every byte in the store, and that none is left afterwards. Returns what was there, by
    /// key or else by id.
    async fn read_and_clear_all(&self) -> BTreeMap<String, Contents> {
        let (cluster, mut found) = (&self.cluster, BTreeMap::new());
        for partition in cluster.insist(|| Ask(ListPartitions)).await.into_iter().map(|at| at.name)
        {
            let list = List { partition: partition.clone(), ..List::default() };
            // Steps are so small here that each row is a page.
            let pages = cluster.operator.run(ListRows(list), 20 * TIMEOUT, None).await.unwrap();
            let rows = pages.iter().flat_map(|page| &page.rows);
            let locate = Query::ids(rows.clone().map(|row| row.id)).into_locate(&partition);
            let read =
                cluster.operator.run(Get { locate, located: None }, TIMEOUT, None).await.unwrap();
            let names = rows.map(|row| row.key.clone().unwrap_or_else(|| row.id.to_string()));
            cluster.insist(|| Apply(ClearPartition { partition: partition.clone() })).await;
            found.insert(partition, names.zip(marks_of(&read)).collect());
        }
        sleep(TIMEOUT).await;
        assert_eq!(cluster.insist(|| UsedBytes).await, 0, "the units have leaked memory");
        found
    }
}
