//! Which faults a deployment's rows outlast.

use std::collections::BTreeSet;

use tensorferry_protocol::ActorKind;

use crate::{Deployment, host_and_port, is_loopback, quoted_list};

const UNFLUSHED: &str = "rows put since the last flush() may be lost, by name; set sync = true";

pub struct Survival {
    pub fault: &'static str,
    /// Whether no acknowledged row is lost.
    pub survives: bool,
    /// What happens, or what would help.
    pub detail: String,
}

impl Deployment {
    pub fn survival(&self) -> [Survival; 5] {
        let (cluster, home) = (&self.cluster, &self.controller_node().name);
        let holders =
            BTreeSet::from_iter(self.actors_of(ActorKind::Storage).map(|unit| &unit.node));
        let host = |name: &str| {
            let address = &self.node(name).ok()?.address;
            (!is_loopback(address)).then(|| host_and_port(address).0)
        };
        let hosts = BTreeSet::from_iter(holders.iter().map(|node| host(node)));
        let has_copies = cluster.replicas > 1;
        let journal = match cluster.state_dir {
            Some(_) => "its journal",
            None => "the journal that up, render and Ray give it; by hand, set state_dir",
        };
        let units = self.actors_of(ActorKind::Storage);
        let in_memory = Vec::from_iter(units.clone().filter(|unit| unit.disk.is_none()));
        let has_disks = in_memory.len() < units.count();
        let all_on_disk = has_disks && in_memory.is_empty();
        let from_disk = |synced: String| match cluster.sync {
            true => (true, synced),
            false => (false, UNFLUSHED.into()),
        };

        let client = (true, "its puts are whole or absent, and its leases come back".into());
        let node = match (has_copies, holders.len() > cluster.replicas as usize) {
            (false, _) if all_on_disk => {
                from_disk("its rows come back from its disk when it restarts".into())
            }
            (false, _) => (false, "its rows are lost, by name; set replicas = 2".into()),
            (true, true) => (true, "calls turn to other copies, which are rebuilt".into()),
            (true, false) => {
                (true, "reads turn to other copies; puts wait until it is back".into())
            }
        };
        let controller = if cluster.declines_journal {
            (false, "every row is lost; remove state_dir = false".into())
        } else if in_memory.iter().any(|unit| unit.node == *home) && !has_copies {
            (false, format!("the rows on its node {home:?} are lost; set replicas = 2"))
        } else if holders.contains(home) && !has_copies {
            from_disk(format!("calls wait until it restarts from its disks and {journal}"))
        } else {
            (true, format!("calls wait until it restarts from {journal}"))
        };
        let host = if !has_copies && all_on_disk {
            (false, "the rows on it come back only if its disks do; set replicas = 2".into())
        } else if !has_copies {
            (false, "the rows on it are lost, by name; set replicas = 2".into())
        } else if hosts.len() < 2 {
            (false, "every copy is on one host; put units on another".into())
        } else if cluster.declines_journal {
            (false, "the controller's takes every row with it; remove state_dir = false".into())
        } else {
            (true, "as for a node; the controller's must come back with its journal".into())
        };
        let power = if !has_disks {
            (false, "rows are in memory only; give the units a disk, or save checkpoints".into())
        } else if !all_on_disk {
            let names = quoted_list(in_memory.iter().map(|unit| &*unit.name));
            (false, format!("the rows on {names} are in memory only; give every unit a disk"))
        } else if cluster.declines_journal {
            (false, "the disks are of no use without a journal; remove state_dir = false".into())
        } else {
            from_disk(format!("the cluster restarts from its disks and {journal}"))
        };
        [
            ("a client dies", client),
            ("a storage node dies", node),
            ("the controller dies", controller),
            ("a host dies", host),
            ("a power cut", power),
        ]
        .map(|(fault, (survives, detail))| Survival { fault, survives, detail })
    }
}
