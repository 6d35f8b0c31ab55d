//! What is done to the cluster. Several of these run at once.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::{
    cluster::{NODES, TIMEOUT, unit_name},
    disk::{DISK, Disk},
    millis, one_in, pick,
    story::{CLIENTS, Story},
    unit_disk,
};
use crate::writer::{DrainUnits, SaveCheckpoint};
use tensorferry_protocol::copies::DrainMode;

/// Half are brief, and the others last about as long as the controller's patience, or longer.
fn fault_time() -> Duration {
    let patience = TIMEOUT.as_millis() as usize;
    if one_in(2) { millis(50..2500) } else { millis(patience - 1000..3 * patience) }
}

async fn afflict_disk(count: fn(&mut Disk) -> &mut u32) {
    DISK.with_borrow_mut(|disk| *count(disk) += 1);
    sleep(fault_time()).await;
    DISK.with_borrow_mut(|disk| *count(disk) -= 1);
}

impl Story {
    /// A fault that destroys no data, so any number of them may overlap.
    pub(super) async fn disturb(&self) {
        let (cluster, network) = (&self.cluster, &self.cluster.network);
        let everyone = Vec::from_iter(NODES.into_iter().chain(CLIENTS));
        let [one, other] = [(); 2].map(|()| everyone[pick(0..everyone.len())]);
        let (client, time) = (pick(0..CLIENTS.len()), fault_time());
        match pick(0..if cluster.has_disks { 12 } else { 10 }) {
            0 | 1 => cluster.node(pick(0..NODES.len())).stop_for(time).await,
            2 | 3 => self.stop_client(client, time).await,
            4 => network.cut(one, other, time).await,
            5 => {
                let ways = everyone.iter().flat_map(|&other| [(one, other), (other, one)]);
                join_all(ways.map(|(from, to)| network.cut(from, to, time))).await;
            }
            6 | 7 => self.replace_client(client, one_in(2)).await,
            8 => afflict_disk(|disk| &mut disk.slowed).await,
            9 => afflict_disk(|disk| &mut disk.filled).await,
            _ => {
                let (_, files) = unit_disk::of(&unit_name(pick(0..NODES.len())));
                files.set_full(true);
                sleep(time).await;
                files.set_full(false);
            }
        }
    }

    /// Kills a node that has a unit. Copies survive only one such death at a time.
    pub(super) async fn replace_node(&self) {
        let cluster = &self.cluster;
        let node = pick(usize::from(!cluster.home_has_unit)..NODES.len());
        let _alone = self.killing.lock().await;
        cluster.wait_until_whole().await;
        let keeps_disk = cluster.has_disks && !one_in(4);
        if cluster.replicas == 1 && !(keeps_disk && cluster.syncs) || one_in(3) {
            let drain = DrainUnits {
                units: vec![unit_name(node)],
                mode: DrainMode::Whole,
                timeout: TIMEOUT,
            };
            if cluster.operator.run(drain, 10 * TIMEOUT, None).await.is_err()
                && cluster.replicas == 1
            {
                return;
            }
        }
        cluster.doom(node).await;
        if !keeps_disk {
            unit_disk::replace(&unit_name(node));
        }
        self.kill_and_restart(node).await;
    }

    pub(super) async fn kill_and_restart(&self, node: usize) {
        let cluster = &self.cluster;
        cluster.node(node).kill();
        sleep(millis(1..if one_in(4) { 10_000 } else { 1500 })).await;
        if node == 0 && cluster.syncs && one_in(2) {
            DISK.with_borrow_mut(Disk::cut_power);
        }
        unit_disk::of(&unit_name(node)).1.cut_power(|| one_in(2));
        cluster.restart(node);
    }

    /// Every node dies at once, and they come back in any order.
    pub(super) async fn kill_all(&self) {
        let _alone = self.killing.lock().await;
        for node in 0..NODES.len() {
            self.cluster.doom(node).await;
        }
        join_all((0..NODES.len()).map(|node| self.kill_and_restart(node))).await;
    }

    /// On one unit, which then starts with nothing in memory.
    pub(super) async fn flip_bits(&self) {
        let node = pick(1..NODES.len());
        let (_, files) = unit_disk::of(&unit_name(node));
        self.cluster.doom(node).await;
        self.cluster.node(node).kill();
        (0..20).for_each(|_| files.flip_data_bit(|end| pick(0..end)));
        if one_in(2) {
            files.flip_index_bit(|end| pick(0..end));
        }
        self.cluster.restart(node);
        self.cluster.wait_until_whole().await;
    }

    pub(super) async fn save(&self) {
        let save = SaveCheckpoint {
            folder: self.checkpoint.path().into(),
            metadata: String::new(),
            timeout: TIMEOUT,
        };
        if self.cluster.operator.run(save, 10 * TIMEOUT, None).await.is_ok() {
            self.has_saved.set(true);
        }
    }
}
